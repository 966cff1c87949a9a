//! Colours SQL. In a long script only the lines near the view get theirs, which keeps each frame's layout cheap.

use std::ops::Range;

use egui::text::LayoutJob;
use egui::{Color32, FontId, TextFormat, Ui};
use egui_extras::syntax_highlighting::{CodeTheme, TokenType, highlight};

use super::LINE_HEIGHT;
use crate::widgets::theme::{self, palette};

/// The coloured lines move in steps of this many, so that scrolling rarely lays the text out again.
const STEP_LINES: usize = 64;
/// A text in quotes is known for one only when its end is seen.
const LOOK_AHEAD_LINES: usize = 2 * STEP_LINES;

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
    /// From the start of the text, as far as it has been shown since the first edit.
    colors: Vec<(Range<usize>, Color32)>,
}

impl Highlighter {
    pub fn bytes_of(&self, lines: Range<usize>) -> Range<usize> {
        let start = |line: usize| self.line_starts.get(line).copied().unwrap_or(self.source.0.len());
        start(lines.start)..start(lines.end)
    }

    fn color_up_to(&mut self, ui: &Ui, end: usize) {
        if self.colors.last().map_or(0, |(range, _)| range.end) >= end {
            return;
        }
        // What follows may close a quote, or go on with the last piece.
        let is_open = |piece: &[u8]| b"'\"".contains(&piece[0]) && !piece[1..].ends_with(&piece[..1]);
        let open = self.colors.iter().position(|(range, _)| is_open(&self.source.0.as_bytes()[range.clone()]));
        self.colors.truncate(open.unwrap_or(self.colors.len().saturating_sub(1)));
        let start = self.colors.last().map_or(0, |(range, _)| range.end);
        let sections = highlighted(ui, &self.source.0[start..end], theme::code()).sections.into_iter();
        self.colors.extend(
            sections.map(|part| (start + part.byte_range.start.0..start + part.byte_range.end.0, part.format.color)),
        );
    }

    pub fn job(&mut self, ui: &Ui, text: &str, lines: Range<usize>) -> LayoutJob {
        let plain = palette(ui).text;
        if (self.source.0.as_str(), self.source.1) != (text, plain) {
            let same = self.source.0.bytes().zip(text.bytes()).take_while(|(old, new)| old == new).count();
            let kept = if self.source.1 == plain { text[..text.floor_char_boundary(same)].rfind('\n') } else { None };
            self.colors.truncate(self.colors.partition_point(|(range, _)| Some(range.end) <= kept));
            self.line_starts =
                std::iter::once(0).chain(text.match_indices('\n').map(|(offset, _)| offset + 1)).collect();
            self.source = (text.to_owned(), plain);
        }
        let near = self
            .bytes_of(lines.start.saturating_sub(1) / STEP_LINES * STEP_LINES..lines.end.next_multiple_of(STEP_LINES));
        self.color_up_to(ui, self.bytes_of(0..(lines.end + LOOK_AHEAD_LINES).next_multiple_of(STEP_LINES)).end);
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn edits_and_scrolling_give_the_colours_of_a_fresh_start() {
        let filler = "SELECT 'é', sum(a) FROM t; -- note\n".repeat(400);
        let texts =
            ["", "/* open", "/* shut */", "'open", "'shut'", "é"].map(|middle| format!("{filler}{middle}\n{filler}"));
        let (ctx, mut kept) = (egui::Context::default(), Highlighter::default());
        let mut output = ctx.run_ui(Default::default(), |ui| {
            for (text, line) in texts.iter().flat_map(|text| [0, 390, 500, 700].map(|line| (text, line))) {
                let colors = |job: LayoutJob| -> Vec<_> {
                    job.sections
                        .iter()
                        .flat_map(|part| (part.byte_range.start.0..part.byte_range.end.0).map(|_| part.format.color))
                        .collect()
                };
                let fresh = Highlighter::default().job(ui, text, line..line + 20);
                assert!(colors(kept.job(ui, text, line..line + 20)) == colors(fresh), "line {line}");
            }
        });
        output.textures_delta.clear();
    }
}
