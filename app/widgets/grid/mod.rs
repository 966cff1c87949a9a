//! The result grid. It paints only the cells in view, so its cost does not grow with the result.

mod columns;
mod header;
mod input;
mod paint;

use std::ops::Range;

use arrow::datatypes::Schema;
use egui::{Rangef, Rect, Role, Sense, Ui, UiBuilder, WidgetInfo, pos2, vec2};
use lakelens_core::quantity::grouped;
use lakelens_core::{Format, Page, Selection};

pub use self::columns::Columns;
use super::scroll_bar::{THICKNESS, scroll_bar};
use super::theme::ROW_HEIGHT;

pub const HEADER_HEIGHT: f32 = 42.0;
const PADDING: f32 = 10.0;
const CHAR_WIDTH: f32 = 7.25;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ColumnAction {
    /// Steps through the orders. With `adds`, the other sort keys stay.
    CycleSort {
        adds: bool,
    },
    Sort {
        is_descending: bool,
    },
    TogglePin,
    Hide,
    Profile,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GridAction {
    /// `None` is the column of the selected cell.
    Column(Option<usize>, ColumnAction),
    ShowAllColumns,
    Copy {
        format: Format,
        has_header: bool,
    },
    KeepValue,
    Inspect,
}

pub const COLUMN_ACTIONS: [(&str, ColumnAction); 5] = [
    ("Sort ascending", ColumnAction::Sort { is_descending: false }),
    ("Sort descending", ColumnAction::Sort { is_descending: true }),
    ("Pin or unpin column", ColumnAction::TogglePin),
    ("Hide column", ColumnAction::Hide),
    ("Profile column", ColumnAction::Profile),
];

pub const CELL_ACTIONS: [(&str, GridAction); 7] = [
    ("Copy", GridAction::Copy { format: Format::Tsv, has_header: false }),
    ("Copy as TSV with header", GridAction::Copy { format: Format::Tsv, has_header: true }),
    ("Copy as CSV", GridAction::Copy { format: Format::Csv, has_header: true }),
    ("Copy as JSON", GridAction::Copy { format: Format::Json, has_header: true }),
    ("Copy as Markdown", GridAction::Copy { format: Format::Markdown, has_header: true }),
    ("Keep rows with this value", GridAction::KeepValue),
    ("Inspect cell", GridAction::Inspect),
];

/// A row, and a place among the columns as they are shown.
type Spot = (u64, usize);

pub struct Grid {
    pub columns: Columns,
    /// In rows. An `f64` holds any row count exactly enough.
    top: f64,
    left: f64,
    /// The corner that stays put, and the one that the keys move.
    selected: Option<(Spot, Spot)>,
    pub wants_focus: bool,
}

/// The part of the result that is in view.
pub struct Viewport {
    pub rows: Range<u64>,
    pub places: Vec<usize>,
}

/// Where things are in this frame.
#[derive(Clone, Copy)]
struct Geometry {
    area: Rect,
    /// The cells, without the header and the row numbers.
    body: Rect,
    rows: u64,
    rows_in_view: f64,
    /// The width left for the columns that scroll.
    room: f64,
}

impl Grid {
    pub fn new(schema: &Schema) -> Self {
        Self { columns: Columns::new(schema), top: 0.0, left: 0.0, selected: None, wants_focus: false }
    }

    /// For other rows with the same columns.
    pub fn restart(&mut self) {
        (self.top, self.selected) = (0.0, None);
    }

    pub fn clear_selection(&mut self) {
        self.selected = None;
    }

    /// The row and the result's column that the keys would move from.
    pub fn cursor(&self) -> Option<(u64, usize)> {
        let (_, (row, place)) = self.selected?;
        Some((row, *self.columns.order().get(place)?))
    }

    fn selected_spots(&self) -> Option<(Range<u64>, Range<usize>)> {
        let (a, b) = self.selected?;
        Some((a.0.min(b.0)..a.0.max(b.0) + 1, a.1.min(b.1)..a.1.max(b.1) + 1))
    }

    pub fn selection(&self) -> Option<Selection> {
        let (rows, places) = self.selected_spots()?;
        Some(Selection { rows, columns: self.columns.order().get(places)?.to_vec() })
    }

    /// `order` has the sorted columns, and whether each is descending.
    pub fn ui(
        &mut self,
        ui: &mut Ui,
        rows: u64,
        page: Option<&Page>,
        order: &[(usize, bool)],
    ) -> (Viewport, Vec<GridAction>) {
        page.into_iter().for_each(|page| self.columns.fit(page));
        let (area, response) = ui.allocate_exact_size(ui.available_size(), Sense::click_and_drag());
        response.widget_info(|| WidgetInfo::labeled(Role::Grid, true, "Result rows"));
        if std::mem::take(&mut self.wants_focus) {
            response.request_focus();
        }
        let gutter = grouped(rows).len().max(2) as f32 * CHAR_WIDTH + 2.0 * PADDING;
        let body = Rect::from_min_max(area.min + vec2(gutter, HEADER_HEIGHT), area.max);
        let rows_in_view = f64::from((body.height() - THICKNESS).max(ROW_HEIGHT) / ROW_HEIGHT);
        let room = (f64::from(body.width() - THICKNESS) - self.columns.pinned_width()).max(1.0);
        let (geometry, mut actions) = (Geometry { area, body, rows, rows_in_view, room }, Vec::new());

        self.pointer(ui, &response, &geometry, &mut actions);
        if response.has_focus() && rows > 0 {
            self.keyboard(ui, response.id, &geometry, &mut actions);
        }
        self.top = self.top.min(rows as f64 - rows_in_view).max(0.0);
        self.left = self.left.min(self.columns.scrolling_width() - room).max(0.0);

        let spans = self.spans(body);
        let in_view = self.top as u64..rows.min((self.top + rows_in_view) as u64 + 2);
        self.paint_rows(ui, &response, &geometry, in_view.clone(), &spans, page);
        self.header_ui(ui, response.id, &geometry, &spans, order, &mut actions);

        let down = Rect::from_min_max(pos2(body.right() - THICKNESS, body.top()), body.max - vec2(0.0, THICKNESS));
        let across = Rect::from_min_max(pos2(body.left(), body.bottom() - THICKNESS), body.max - vec2(THICKNESS, 0.0));
        scroll_bar(ui, response.id.with("down"), down, 1, &mut self.top, rows_in_view, rows as f64);
        scroll_bar(ui, response.id.with("across"), across, 0, &mut self.left, room, self.columns.scrolling_width());
        (Viewport { rows: in_view, places: spans.iter().map(|span| span.place).collect() }, actions)
    }

    fn spans(&self, body: Rect) -> Vec<Span> {
        let (pinned, divide) = (self.columns.pinned(), self.columns.pinned_width());
        let scrolling = self.columns.place_at(divide + self.left).max(pinned)
            ..=self.columns.place_at(self.left + f64::from(body.width()));
        let span = |place: usize| {
            let (shift, start) = if place < pinned { (0.0, 0.0) } else { (self.left, divide) };
            let [left, right] = self.columns.edges(place).map(|edge| body.left() + (edge - shift) as f32);
            Span { place, x: Rangef::new(left, right), clip_left: body.left() + start as f32 }
        };
        (0..pinned).chain(scrolling).filter(|place| *place < self.columns.order().len()).map(span).collect()
    }
}

/// A column in view. Those that scroll slide under the pinned ones.
struct Span {
    place: usize,
    x: Rangef,
    clip_left: f32,
}

fn clipped(ui: &mut Ui, rect: Rect) -> Ui {
    let mut child = ui.new_child(UiBuilder::new().max_rect(rect));
    child.shrink_clip_rect(rect);
    child
}
