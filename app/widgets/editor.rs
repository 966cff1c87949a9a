//! The SQL editor: highlighting, line numbers, and a mark where an error is.

use egui::text::{CCursor, LayoutJob};
use egui::{Align2, FontId, Frame, Margin, Rect, ScrollArea, Stroke, TextBuffer, TextEdit, Ui, pos2, vec2};
use egui_extras::syntax_highlighting::{CodeTheme, TokenType, highlight};
use lakelens_core::Position;

use super::theme::{self, palette};

const LINE_HEIGHT: f32 = 20.0;
const GUTTER_WIDTH: i8 = 52;

#[derive(Default)]
pub struct Editor {
    pub text: String,
    /// The selected characters, when there are any.
    selection: Option<std::ops::Range<usize>>,
    pub wants_focus: bool,
}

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
        *code.format_mut(token) = egui::TextFormat::simple(font.clone(), color);
    }
    highlight(ui.ctx(), ui.style(), &code, sql, "sql")
}

impl Editor {
    pub fn new(text: String) -> Self {
        Self { text, selection: None, wants_focus: true }
    }

    pub fn has_selection(&self) -> bool {
        self.selection.is_some()
    }

    /// The selection, or else all. What comes before it is blanked, so that positions still hold.
    pub fn script(&self) -> String {
        let Some(selection) = &self.selection else { return self.text.clone() };
        self.text
            .chars()
            .take(selection.end)
            .enumerate()
            .map(|(index, c)| if index < selection.start && c != '\n' { ' ' } else { c })
            .collect()
    }

    /// Returns whether the text was edited.
    pub fn ui(&mut self, ui: &mut Ui, id: egui::Id, error: Option<Position>) -> bool {
        let size = ui.available_size();
        let mut layouter = |ui: &Ui, text: &dyn TextBuffer, _wrap_width: f32| {
            let mut job = highlighted(ui, text.as_str(), theme::code());
            job.sections.iter_mut().for_each(|section| section.format.line_height = Some(LINE_HEIGHT));
            ui.painter().layout_job(job)
        };
        let scrolled = ScrollArea::both().id_salt(id).auto_shrink(false).show(ui, |ui| {
            let output = TextEdit::multiline(&mut self.text)
                .id(id)
                .code_editor()
                .hint_text("SELECT * FROM local.retail.purchases")
                .frame(Frame::new().inner_margin(Margin { left: GUTTER_WIDTH, right: 12, top: 10, bottom: 10 }))
                .desired_width(size.x)
                .desired_rows(1)
                .min_size(size)
                .layouter(&mut layouter)
                .show(ui);
            let response = (*output.response).clone().accessible_name("SQL editor");
            if std::mem::take(&mut self.wants_focus) {
                response.request_focus();
            }
            if response.has_focus() {
                let range =
                    output.cursor_range.filter(|range| !range.is_empty()).map(|range| range.as_sorted_char_range());
                self.selection = range.map(|range| range.start.0..range.end.0);
            } else if !ui.input(|input| input.pointer.any_down() || input.pointer.any_released()) {
                // A selection that no longer shows must not decide what runs; a click on Run still sees it.
                self.selection = None;
            }

            let colors = palette(ui);
            for (index, row) in output.galley.rows.iter().enumerate() {
                let anchor = pos2(output.galley_pos.x - 16.0, output.galley_pos.y + row.rect().top());
                if ui.is_rect_visible(Rect::from_min_size(anchor, vec2(1.0, LINE_HEIGHT))) {
                    let color = if error.is_some_and(|error| error.line == index as u64 + 1) {
                        colors.danger
                    } else {
                        colors.faint
                    };
                    ui.painter().text(anchor + vec2(0.0, 1.0), Align2::RIGHT_TOP, index + 1, theme::cell(), color);
                }
            }
            if let Some(word) = error.map(|error| word_at(&self.text, error)) {
                let [start, end] = [word.start, word.end].map(|index| {
                    output.galley.pos_from_cursor(CCursor::new(index)).translate(output.galley_pos.to_vec2())
                });
                ui.painter().hline(
                    start.left()..=end.left().max(start.left() + 8.0),
                    start.bottom() - 2.0,
                    Stroke::new(1.5, colors.danger),
                );
            }
            response.changed()
        });
        scrolled.inner
    }
}

/// The characters of the name that starts at `position`.
fn word_at(text: &str, position: Position) -> std::ops::Range<usize> {
    let before: usize = text.split('\n').take(position.line as usize - 1).map(|line| line.chars().count() + 1).sum();
    let start = before + position.column as usize - 1;
    start..start + text.chars().skip(start).take_while(|c| c.is_alphanumeric() || "_.\"".contains(*c)).count()
}
