//! The grid's rows.

use std::ops::Range;

use egui::{Align, Rect, Response, Role, Sense, Stroke, StrokeKind, Ui, WidgetInfo, vec2};
use lakelens_core::Page;
use lakelens_core::quantity::grouped;

use super::{CHAR_WIDTH, Geometry, Grid, PADDING, Span, clipped};
use crate::widgets::controls::{one_line, paint_line};
use crate::widgets::theme::{self, ROW_HEIGHT, palette};

impl Grid {
    pub(super) fn paint_rows(
        &self,
        ui: &mut Ui,
        grid: &Response,
        geometry: &Geometry,
        rows: Range<u64>,
        spans: &[Span],
        page: Option<&Page>,
    ) {
        let (colors, Geometry { area, body, .. }) = (palette(ui), *geometry);
        let line_of = |row: u64| {
            let top = (body.top() + (row as f64 - self.top) as f32 * ROW_HEIGHT).round();
            Rect::from_x_y_ranges(area.x_range(), top..=top + ROW_HEIGHT)
        };
        let (selected_rows, selected_places) = self.selected_spots().unwrap_or_default();
        let lines = clipped(ui, area.with_min_y(body.top()));
        for row in rows.clone() {
            if row % 2 == 1 {
                lines.painter().rect_filled(line_of(row), 0, colors.stripe);
            }
            let (number, color) =
                (grouped(row + 1), if selected_rows.contains(&row) { colors.accent } else { colors.faint });
            paint_line(
                &lines,
                line_of(row).with_max_x(body.left() - PADDING),
                Align::Max,
                &number,
                theme::cell(),
                color,
            );
        }
        let bottom = rows.end.checked_sub(1).map_or(body.top(), |last| line_of(last).bottom());
        for Span { place, x, clip_left } in spans {
            let (cells, index) = (clipped(ui, body.with_min_x(*clip_left)), self.columns.order()[*place]);
            for row in rows.clone() {
                let rect = Rect::from_x_y_ranges(*x, line_of(row).y_range());
                if selected_rows.contains(&row) && selected_places.contains(place) {
                    cells.painter().rect_filled(rect, 0, colors.selection);
                }
                if self.selected.is_some_and(|(_, cursor)| cursor == (row, *place)) {
                    let stroke = Stroke::new(1.0, if grid.has_focus() { colors.accent } else { colors.outline });
                    cells.painter().rect_stroke(rect, 2, stroke, StrokeKind::Inside);
                }
                let Some(value) = page.and_then(|page| page.cell(row, index)) else { continue };
                // A cell can hold megabytes.
                let text = one_line(value.unwrap_or("NULL"), (x.span() / CHAR_WIDTH) as usize + 40);
                let color = if value.is_some() { colors.text } else { colors.faint };
                let font = if value.is_some() { theme::cell() } else { theme::small() };
                paint_line(&cells, rect.shrink2(vec2(PADDING, 0.0)), self.columns.all[index].align, &text, font, color);
                cells
                    .interact(rect, grid.id.with((row, index)), Sense::hover())
                    .widget_info(|| WidgetInfo::labeled(Role::Cell, true, &text));
            }
            let color =
                if place + 1 == self.columns.pinned() { colors.outline } else { colors.line.gamma_multiply(0.6) };
            cells.painter().vline(x.max - 0.5, body.top()..=bottom, Stroke::new(1.0, color));
        }
        lines.painter().vline(body.left() - 0.5, body.top()..=bottom, Stroke::new(1.0, colors.line));
    }
}
