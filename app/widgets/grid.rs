//! The result grid. It paints only the cells in view, so its cost does not grow with the result.

use std::ops::Range;

use arrow::datatypes::Schema;
use egui::{
    Align, CursorIcon, EventFilter, Id, Key, Rect, Role, Sense, Stroke, StrokeKind, Ui, UiBuilder, WidgetInfo, pos2,
    vec2,
};
use lakelens_core::quantity::grouped;
use lakelens_core::{Page, column_type_name};

use super::controls::paint_line;
use super::scroll_bar::{THICKNESS, scroll_bar};
use super::theme::{self, ROW_HEIGHT, palette};

const HEADER_HEIGHT: f32 = 42.0;
const PADDING: f32 = 10.0;
const CHAR_WIDTH: f32 = 7.25;
const MIN_WIDTH: f32 = 56.0;
const MAX_FITTED_WIDTH: f32 = 380.0;
/// No column is wide enough for more, and a cell can hold megabytes.
const MAX_CHARS_SHOWN: usize = 400;

struct Column {
    name: String,
    type_name: String,
    align: Align,
    width: f32,
    /// Whether its values, or the user, have set the width.
    is_fitted: bool,
}

pub struct Grid {
    columns: Vec<Column>,
    /// In rows. An `f64` holds any row count exactly enough.
    top: f64,
    left: f64,
    selected: Option<(u64, usize)>,
}

/// The part of the result that is in view.
pub struct Viewport {
    pub rows: Range<u64>,
    pub columns: Range<usize>,
}

impl Grid {
    pub fn new(schema: &Schema) -> Self {
        let column = |field: &arrow::datatypes::FieldRef| {
            let type_name = column_type_name(field);
            let width =
                (field.name().chars().count() as f32 * 7.8).max(type_name.len().min(24) as f32 * 6.4) + 2.0 * PADDING;
            let align = if field.data_type().is_numeric() { Align::Max } else { Align::Min };
            Column {
                name: field.name().clone(),
                type_name,
                align,
                width: width.clamp(MIN_WIDTH, MAX_FITTED_WIDTH),
                is_fitted: false,
            }
        };
        Self { columns: schema.fields().iter().map(column).collect(), top: 0.0, left: 0.0, selected: None }
    }

    pub fn ui(&mut self, ui: &mut Ui, rows: u64, page: Option<&Page>) -> Viewport {
        page.into_iter().for_each(|page| self.fit_widths(page));
        let (area, response) = ui.allocate_exact_size(ui.available_size(), Sense::click());
        response.widget_info(|| WidgetInfo::labeled(Role::Grid, true, "Results"));
        let gutter = grouped(rows).len().max(2) as f32 * CHAR_WIDTH + 2.0 * PADDING;
        let body = Rect::from_min_max(area.min + vec2(gutter, HEADER_HEIGHT), area.max);
        let rows_in_view = f64::from((body.height() - THICKNESS).max(ROW_HEIGHT) / ROW_HEIGHT);
        let (view_width, total_width) = (f64::from(body.width() - THICKNESS), self.offset_of(self.columns.len()));

        if response.contains_pointer() {
            let wheel = ui.input(|input| input.smooth_scroll_delta());
            self.top -= f64::from(wheel.y / ROW_HEIGHT);
            self.left -= f64::from(wheel.x);
        }
        if let Some(pointer) = response.interact_pointer_pos().filter(|pointer| body.contains(*pointer)) {
            let row = (self.top + f64::from((pointer.y - body.top()) / ROW_HEIGHT)) as u64;
            self.selected = self
                .column_at(self.left + f64::from(pointer.x - body.left()))
                .filter(|_| row < rows)
                .map(|column| (row, column));
            response.request_focus();
        }
        if response.has_focus() && rows > 0 {
            self.keyboard(ui, response.id, rows, (rows_in_view, view_width), page);
        }
        self.top = self.top.min(rows as f64 - rows_in_view).max(0.0);
        self.left = self.left.min(total_width - view_width).max(0.0);

        let first_column = self.column_at(self.left).unwrap_or(0);
        let last_column =
            self.column_at(self.left + f64::from(body.width())).map_or(self.columns.len(), |column| column + 1);
        let view = Viewport {
            rows: self.top as u64..rows.min((self.top + rows_in_view) as u64 + 2),
            columns: first_column..last_column,
        };
        self.paint_rows(ui, response.id, (area, body), &view, page);
        self.header_ui(ui, response.id, (area, body), &view);

        let down = Rect::from_min_max(pos2(body.right() - THICKNESS, body.top()), body.max - vec2(0.0, THICKNESS));
        let across = Rect::from_min_max(pos2(body.left(), body.bottom() - THICKNESS), body.max - vec2(THICKNESS, 0.0));
        scroll_bar(ui, response.id.with("down"), down, 1, &mut self.top, rows_in_view, rows as f64);
        scroll_bar(ui, response.id.with("across"), across, 0, &mut self.left, view_width, total_width);
        view
    }

    fn fit_widths(&mut self, page: &Page) {
        for index in page.columns.clone().filter(|_| !page.rows.is_empty()) {
            let column = &mut self.columns[index];
            if !std::mem::replace(&mut column.is_fitted, true) {
                let width =
                    |text: &str| text.chars().take(60).map(|c| if c < '\u{2e80}' { 1 } else { 2 }).sum::<usize>();
                let longest = page.rows.clone().filter_map(|row| page.cell(row, index)?).map(width).max().unwrap_or(0);
                // Later rows tend to hold longer numbers.
                column.width =
                    column.width.max((longest + 2) as f32 * CHAR_WIDTH + 2.0 * PADDING).min(MAX_FITTED_WIDTH);
            }
        }
    }

    fn offset_of(&self, column: usize) -> f64 {
        self.columns[..column].iter().map(|column| f64::from(column.width)).sum()
    }

    fn column_at(&self, mut offset: f64) -> Option<usize> {
        self.columns.iter().position(|column| {
            offset -= f64::from(column.width);
            offset < 0.0
        })
    }

    fn keyboard(&mut self, ui: &Ui, id: Id, rows: u64, (rows_in_view, view_width): (f64, f64), page: Option<&Page>) {
        ui.memory_mut(|memory| {
            memory.set_focus_lock_filter(
                id,
                EventFilter { horizontal_arrows: true, vertical_arrows: true, ..EventFilter::default() },
            )
        });
        let (mut row, mut column) = self.selected.unwrap_or((self.top as u64, 0));
        let (leap, last_column) = (rows_in_view as u64, self.columns.len() - 1);
        for event in ui.input(|input| input.events.clone()) {
            (row, column) = match event {
                egui::Event::Copy => {
                    page.and_then(|page| page.cell(row, column))
                        .into_iter()
                        .for_each(|text| ui.ctx().copy_text(text.unwrap_or_default().to_owned()));
                    continue;
                }
                egui::Event::Key { key, pressed: true, .. } => match key {
                    Key::ArrowUp => (row.saturating_sub(1), column),
                    Key::ArrowDown => (row + 1, column),
                    Key::PageUp => (row.saturating_sub(leap), column),
                    Key::PageDown => (row + leap, column),
                    Key::Home => (0, column),
                    Key::End => (rows - 1, column),
                    Key::ArrowLeft => (row, column.saturating_sub(1)),
                    Key::ArrowRight => (row, last_column.min(column + 1)),
                    _ => continue,
                },
                _ => continue,
            };
            row = row.min(rows - 1);
            self.selected = Some((row, column));
            self.top = self.top.max(row as f64 + 1.0 - rows_in_view).min(row as f64);
            self.left = self.left.max(self.offset_of(column + 1) - view_width).min(self.offset_of(column));
        }
    }

    /// The left and right edge of each column in view.
    fn spans(&self, body: Rect, view: &Viewport) -> Vec<(usize, egui::Rangef)> {
        let mut left = body.left() + (self.offset_of(view.columns.start) - self.left) as f32;
        let span = |index: usize| {
            let start = left;
            left += self.columns[index].width;
            (index, egui::Rangef::new(start, left))
        };
        view.columns.clone().map(span).collect()
    }

    fn paint_rows(&self, ui: &mut Ui, id: Id, (area, body): (Rect, Rect), view: &Viewport, page: Option<&Page>) {
        let (colors, spans) = (palette(ui), self.spans(body, view));
        let (lines, cells) = (clipped(ui, area.with_min_y(body.top())), clipped(ui, body));
        for row in view.rows.clone() {
            let top = (body.top() + (row as f64 - self.top) as f32 * ROW_HEIGHT).round();
            let line = Rect::from_x_y_ranges(area.x_range(), top..=top + ROW_HEIGHT);
            if row % 2 == 1 {
                lines.painter().rect_filled(line, 0, colors.stripe);
            }
            paint_line(
                &lines,
                line.with_max_x(body.left() - PADDING),
                Align::Max,
                &grouped(row + 1),
                theme::cell(),
                colors.faint,
            );
            for (column, span) in &spans {
                let rect = Rect::from_x_y_ranges(*span, line.y_range());
                if self.selected == Some((row, *column)) {
                    cells.painter().rect(
                        rect,
                        2,
                        colors.selection,
                        Stroke::new(1.0, colors.accent),
                        StrokeKind::Inside,
                    );
                }
                let Some(value) = page.and_then(|page| page.cell(row, *column)) else { continue };
                let text: String = value
                    .unwrap_or("NULL")
                    .chars()
                    .take(MAX_CHARS_SHOWN)
                    .map(|c| {
                        if c == '\n' {
                            '↵'
                        } else if c.is_control() {
                            ' '
                        } else {
                            c
                        }
                    })
                    .collect();
                let color = if value.is_some() { colors.text } else { colors.faint };
                paint_line(
                    &cells,
                    rect.shrink2(vec2(PADDING, 0.0)),
                    self.columns[*column].align,
                    &text,
                    theme::cell(),
                    color,
                );
                cells
                    .interact(rect, id.with((row, column)), Sense::hover())
                    .widget_info(|| WidgetInfo::labeled(Role::Cell, true, &text));
            }
        }
        for (_, span) in spans {
            cells.painter().vline(span.max, body.y_range(), Stroke::new(1.0, colors.line.gamma_multiply(0.6)));
        }
        lines.painter().vline(body.left(), body.y_range(), Stroke::new(1.0, colors.line));
    }

    fn header_ui(&mut self, ui: &mut Ui, id: Id, (area, body): (Rect, Rect), view: &Viewport) {
        let (colors, strip) = (palette(ui), area.with_max_y(body.top()));
        let edge = Stroke::new(1.0, colors.line);
        ui.painter().hline(strip.x_range(), strip.bottom() - 0.5, edge);
        ui.painter().vline(body.left(), strip.y_range(), edge);
        let header = clipped(ui, strip.with_min_x(body.left()));
        for (index, span) in self.spans(body, view) {
            let (column, rect) = (&mut self.columns[index], Rect::from_x_y_ranges(span, strip.y_range()));
            let (name, type_name) = rect.shrink2(vec2(PADDING, 5.0)).split_top_bottom_at_fraction(0.55);
            paint_line(&header, name, column.align, &column.name, theme::strong(12.5), colors.text);
            paint_line(&header, type_name, column.align, &column.type_name, theme::small(), colors.faint);
            header.painter().vline(span.max, strip.y_range(), edge);
            let title = header.interact(rect, id.with(("header", index)), Sense::hover());
            title.widget_info(|| WidgetInfo::labeled(Role::ColumnHeader, true, &column.name));
            title.on_hover_text(format!("{}\n{}", column.name, column.type_name));

            let grip = header.interact(
                Rect::from_x_y_ranges(span.max - 6.0..=span.max, strip.y_range()),
                id.with(("grip", index)),
                Sense::DRAG,
            );
            if grip.on_hover_and_drag_cursor(CursorIcon::ResizeColumn).dragged() {
                (column.width, column.is_fitted) =
                    ((column.width + ui.input(|input| input.pointer.delta().x)).max(MIN_WIDTH), true);
            }
        }
    }
}

fn clipped(ui: &mut Ui, rect: Rect) -> Ui {
    let mut child = ui.new_child(UiBuilder::new().max_rect(rect));
    child.shrink_clip_rect(rect);
    child
}
