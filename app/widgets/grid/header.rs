//! The grid's header: names, sort marks, menus and the grips that resize.

use egui::{Align, CursorIcon, Id, Popup, Rect, Role, Sense, Stroke, Ui, WidgetInfo, vec2};

use super::{COLUMN_ACTIONS, ColumnAction, Geometry, Grid, GridAction, PADDING, Span, clipped};
use crate::widgets::controls::{icon_button_at, paint_line};
use crate::widgets::icons;
use crate::widgets::theme::{self, palette};

const MARK: f32 = 18.0;

impl Grid {
    pub(super) fn header_ui(
        &mut self,
        ui: &mut Ui,
        id: Id,
        geometry: &Geometry,
        spans: &[Span],
        order: &[(usize, bool)],
        actions: &mut Vec<GridAction>,
    ) {
        let (colors, strip) = (palette(ui), geometry.area.with_max_y(geometry.body.top()));
        let edge = Stroke::new(1.0, colors.line);
        ui.painter().vline(geometry.body.left() - 0.5, strip.y_range(), edge);
        for Span { place, x, clip_left } in spans {
            let (header, index) = (clipped(ui, strip.with_min_x(*clip_left)), self.columns.order()[*place]);
            let (column, rect) = (&self.columns.all[index], Rect::from_x_y_ranges(*x, strip.y_range()));
            let title = header.interact(rect, id.with(("header", index)), Sense::click());
            title.widget_info(|| WidgetInfo::labeled(Role::ColumnHeader, true, &column.name));
            let menu_id = id.with(("menu", index));
            let is_lit = header.rect_contains_pointer(rect)
                || title.has_focus()
                || Popup::is_id_open(ui.ctx(), menu_id.with("popup"));
            if is_lit {
                header.painter().rect_filled(rect, 0, colors.chrome);
            }

            // The marks sit on the side that the text leaves free.
            let (name, type_name) = rect.shrink2(vec2(PADDING, 5.0)).split_top_bottom_at_fraction(0.55);
            let (mark_x, name) = match column.align {
                Align::Max => (rect.left() + 12.0, name.with_min_x(rect.left() + MARK + 4.0)),
                _ => (rect.right() - 15.0, name.with_max_x(rect.right() - MARK - 6.0)),
            };
            let mark = |line: Rect| Rect::from_center_size(egui::pos2(mark_x, line.center().y), vec2(MARK, MARK));
            paint_line(&header, name, column.align, &column.name, theme::strong(12.5), colors.text);
            paint_line(&header, type_name, column.align, &column.type_name, theme::small(), colors.faint);
            let icon = match order.iter().find(|(sorted, _)| *sorted == index) {
                Some((_, true)) => icons::DESCENDING,
                Some((_, false)) => icons::ASCENDING,
                None if column.is_pinned => icons::PIN,
                None => "",
            };
            header.painter().vline(x.max - 0.5, strip.y_range(), edge);
            let mut menu = |ui: &mut Ui| {
                let chosen = COLUMN_ACTIONS.iter().filter(|(label, _)| ui.button(*label).clicked());
                actions.extend(chosen.map(|(_, action)| GridAction::Column(Some(index), *action)));
            };
            let shows_caret = is_lit || ui.memory(|memory| memory.has_focus(menu_id));
            if !shows_caret {
                paint_line(&header, mark(name), Align::Center, icon, theme::body(), colors.accent);
            }
            let caret = match (shows_caret, icon) {
                (false, _) => "",
                (true, "") => icons::CARET_DOWN,
                (true, icon) => icon,
            };
            Popup::menu(&icon_button_at(&header, mark(name), menu_id, caret, &format!("Menu of {}", column.name)))
                .show(&mut menu);
            title.context_menu(menu);
            if title.clicked() {
                actions.push(GridAction::Column(
                    Some(index),
                    ColumnAction::CycleSort { adds: ui.input(|input| input.modifiers.shift) },
                ));
            }
            title.on_hover_text(format!("{}\n{}", column.name, column.type_name));

            let grip = header.interact(
                Rect::from_x_y_ranges(x.max - 5.0..=x.max, strip.y_range()),
                id.with(("grip", index)),
                Sense::DRAG,
            );
            if grip.on_hover_and_drag_cursor(CursorIcon::ResizeColumn).dragged() {
                self.columns.widen(index, ui.input(|input| input.pointer.delta().x));
            }
        }
        ui.painter().hline(strip.x_range(), strip.bottom() - 0.5, edge);
    }
}
