//! Colours SQL. In a long script only the lines near the view get theirs, which keeps each frame's layout cheap.

use std::ops::Range;

use egui::text::LayoutJob;
use egui::{Color32, FontId, TextFormat, Ui};
use egui_extras::syntax_highlighting::{CodeTheme, TokenType, highlight};

use super::LINE_HEIGHT;
use crate::widgets::theme::{self, palette};

/// The coloured lines move in steps of this many, so that scrolling rarely lays the text out again.
const STEP_LINES: usize = 64;

pub fn highlighted(ui: &Ui, sql: &str, font: FontId) -> LayoutJob {
    let colors = palette(ui);
    let mut code = CodeTheme::dark(font.size);
    for (token, color) in [
        (TokenType::Comment, colors.faint),
        (TokenType::Keyword, colors.keyword),
        (TokenType::Literal, colors.text),
        (TokenType::StringLiteral, colors.string),
        (TokenType::Punctuation, colors.muted),
        (TokenType::Whitespace, colors.text),
        (TokenType::Function, colors.function),
    ] {
        *code.format_mut(token) = TextFormat::simple(font.clone(), color);
    }
    highlight(ui.ctx(), ui.style(), &code, sql, "sql")
}

#[derive(Default)]
pub(super) struct Highlighter {
    /// The text and the theme's plain colour that the rest was made from.
    source: (String, Color32),
    line_starts: Vec<usize>,
    colors: Vec<(Range<usize>, Color32)>,
}

impl Highlighter {
    pub fn bytes_of(&self, lines: Range<usize>) -> Range<usize> {
        let start = |line: usize| self.line_starts.get(line).copied().unwrap_or(self.source.0.len());
        start(lines.start)..start(lines.end)
    }

    pub fn job(&mut self, ui: &Ui, text: &str, lines: Range<usize>) -> LayoutJob {
        let plain = palette(ui).text;
        if (self.source.0.as_str(), self.source.1) != (text, plain) {
            let sections = highlighted(ui, text, theme::code()).sections.into_iter();
            self.colors =
                sections.map(|part| (part.byte_range.start.0..part.byte_range.end.0, part.format.color)).collect();
            self.line_starts =
                std::iter::once(0).chain(text.match_indices('\n').map(|(offset, _)| offset + 1)).collect();
            self.source = (text.to_owned(), plain);
        }
        let near = self
            .bytes_of(lines.start.saturating_sub(1) / STEP_LINES * STEP_LINES..lines.end.next_multiple_of(STEP_LINES));
        let mut job = LayoutJob::default();
        let mut append = |range: Range<usize>, color| {
            job.append(
                &text[range],
                0.0,
                TextFormat { line_height: Some(LINE_HEIGHT), ..TextFormat::simple(theme::code(), color) },
            );
        };
        append(0..near.start, plain);
        let first = self.colors.partition_point(|(range, _)| range.end <= near.start);
        for (range, color) in self.colors[first..].iter().take_while(|(range, _)| range.start < near.end) {
            append(range.start.max(near.start)..range.end.min(near.end), *color);
        }
        append(near.end..text.len(), plain);
        job
    }
}
