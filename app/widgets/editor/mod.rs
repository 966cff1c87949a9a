//! The SQL editor: its text and selection, and how they are drawn.

mod edits;
mod highlight;
pub mod suggestions;

use std::ops::Range;

use egui::text::{CCursor, CCursorRange};
use egui::text_edit::TextEditState;
use egui::{
    Align2, EventFilter, Frame, Galley, Id, Margin, Pos2, Rect, ScrollArea, Stroke, TextBuffer, TextEdit, Ui, pos2,
    vec2,
};
use lakelens_core::Position;

use self::highlight::Highlighter;
pub use self::highlight::highlighted;
use super::theme::{self, palette};

const LINE_HEIGHT: f32 = 20.0;
const GUTTER_WIDTH: i8 = 52;

/// All positions are byte offsets.
#[derive(Default)]
pub struct Editor {
    text: String,
    /// Goes up with every edit.
    revision: u64,
    selection: Range<usize>,
    /// Whether code, and not the user, has moved the selection since the last frame.
    must_show_selection: bool,
    shown_cursors: Option<CCursorRange>,
    highlighter: Highlighter,
    pub wants_focus: bool,
}

/// What to mark in the text.
#[derive(Default)]
pub struct Marks<'a> {
    pub error: Option<Position>,
    /// The statement that would run.
    pub statement: Option<Range<usize>>,
    pub matches: &'a [Range<usize>],
}

pub struct EditorOutput {
    pub is_edited: bool,
    pub has_focus: bool,
    /// The text cursor on the screen.
    pub cursor: Rect,
}

impl Editor {
    pub fn new(text: String) -> Self {
        Self { selection: text.len()..text.len(), text, wants_focus: true, ..Self::default() }
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    pub fn revision(&self) -> u64 {
        self.revision
    }

    pub fn selection(&self) -> Range<usize> {
        self.selection.clone()
    }

    pub fn select(&mut self, range: Range<usize>) {
        (self.selection, self.must_show_selection) = (range, true);
    }

    /// Leaves the cursor after the new text.
    pub fn replace(&mut self, range: Range<usize>, text: &str) {
        self.select(range.start + text.len()..range.start + text.len());
        self.text.replace_range(range, text);
        self.revision += 1;
    }

    fn cursor_at(&self, offset: usize) -> CCursor {
        CCursor::new(self.text[..self.text.floor_char_boundary(offset)].chars().count())
    }

    pub fn ui(&mut self, ui: &mut Ui, id: Id, marks: &Marks) -> EditorOutput {
        let (size, must_scroll) = (ui.available_size(), std::mem::take(&mut self.must_show_selection));
        if must_scroll {
            let mut state = TextEditState::load(ui.ctx(), id).unwrap_or_default();
            let range = CCursorRange::two(self.cursor_at(self.selection.start), self.cursor_at(self.selection.end));
            state.cursor.set_char_range(Some(range));
            state.store(ui.ctx(), id);
        }
        let scrolled = ScrollArea::both().id_salt(id).auto_shrink(false).show_viewport(ui, |ui, viewport| {
            let lines = (viewport.top() / LINE_HEIGHT) as usize..(viewport.bottom() / LINE_HEIGHT) as usize + 1;
            let mut layouter = |ui: &Ui, text: &dyn TextBuffer, _wrap_width: f32| {
                ui.painter().layout_job(self.highlighter.job(ui, text.as_str(), lines.clone()))
            };
            let below_text = ui.painter().add(egui::Shape::Noop);
            let output = TextEdit::multiline(&mut self.text)
                .id(id)
                .code_editor()
                .event_filter(EventFilter { tab: true, horizontal_arrows: true, vertical_arrows: true, escape: true })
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
            self.revision += u64::from(response.changed());
            if let Some(cursors) =
                output.cursor_range.filter(|cursors| response.changed() || Some(*cursors) != self.shown_cursors)
            {
                let offset = |cursor: CCursor| {
                    self.text.char_indices().nth(cursor.index.0).map_or(self.text.len(), |(offset, _)| offset)
                };
                let [start, end] = cursors.sorted_cursors().map(offset);
                (self.selection, self.shown_cursors) = (start..end, Some(cursors));
            }

            let page = Page { editor: self, galley: &output.galley, origin: output.galley_pos };
            if must_scroll {
                ui.scroll_to_rect(page.place(self.selection.end).expand2(vec2(60.0, LINE_HEIGHT)), None);
            }
            page.paint_gutter(ui, lines.clone(), marks);
            ui.painter().set(below_text, page.backgrounds(ui, lines, marks, response.has_focus()));
            EditorOutput {
                is_edited: response.changed(),
                has_focus: response.has_focus(),
                cursor: page.place(self.selection.end),
            }
        });
        scrolled.inner
    }
}

/// The text as it was laid out in this frame.
struct Page<'a> {
    editor: &'a Editor,
    galley: &'a Galley,
    origin: Pos2,
}

impl Page<'_> {
    fn place(&self, offset: usize) -> Rect {
        self.galley.pos_from_cursor(self.editor.cursor_at(offset)).translate(self.origin.to_vec2())
    }

    fn paint_gutter(&self, ui: &Ui, lines: Range<usize>, marks: &Marks) {
        let (colors, cursor) = (palette(ui), self.place(self.editor.selection.end));
        for (index, row) in self.galley.rows.iter().enumerate().take(lines.end).skip(lines.start.saturating_sub(1)) {
            let anchor = pos2(self.origin.x - 18.0, self.origin.y + row.rect().top());
            let color = match marks.error {
                Some(error) if error.line == index as u64 + 1 => colors.danger,
                _ if (cursor.top() - anchor.y).abs() < 2.0 => colors.muted,
                _ => colors.faint.gamma_multiply(0.75),
            };
            ui.painter().text(anchor + vec2(0.0, 1.0), Align2::RIGHT_TOP, index + 1, theme::cell(), color);
        }
        if let Some(statement) = &marks.statement {
            let extent = self.place(statement.start).top()..=self.place(statement.end).bottom() - 2.0;
            ui.painter().vline(self.origin.x - 9.0, extent, Stroke::new(2.0, colors.accent.gamma_multiply(0.6)));
        }
        if let Some(word) = marks.error.map(|error| self.editor.word_at(error)) {
            let [start, end] = [word.start, word.end].map(|offset| self.place(offset));
            ui.painter().hline(
                start.left()..=end.left().max(start.left() + 8.0),
                start.bottom() - 2.0,
                Stroke::new(1.5, colors.danger),
            );
        }
    }

    /// The matches in view and, since egui hides it without the focus, the selection that Run would take.
    fn backgrounds(&self, ui: &Ui, lines: Range<usize>, marks: &Marks, has_focus: bool) -> Vec<egui::Shape> {
        const MAX_MATCHES_MARKED: usize = 150;
        let (colors, in_view, text) = (palette(ui), self.editor.highlighter.bytes_of(lines), &self.editor.text);
        let first = marks.matches.partition_point(|found| found.end < in_view.start);
        let matches =
            marks.matches[first..].iter().take_while(|found| found.start < in_view.end).take(MAX_MATCHES_MARKED);
        let mut ranges: Vec<_> = matches.map(|found| (found.clone(), colors.warning.gamma_multiply(0.25))).collect();
        let selection = self.editor.selection.start.max(in_view.start)..self.editor.selection.end.min(in_view.end);
        let mut start = selection.start;
        for line in text.get(selection).filter(|_| !has_focus).unwrap_or_default().split_inclusive('\n') {
            ranges.push((start..start + line.trim_end_matches('\n').len(), colors.accent.gamma_multiply(0.3)));
            start += line.len();
        }
        let shape = |(range, color): (Range<usize>, _)| {
            egui::Shape::rect_filled(
                self.place(range.start).union(self.place(range.end)).translate(vec2(0.0, -1.0)),
                2,
                color,
            )
        };
        ranges.into_iter().map(shape).collect()
    }
}
