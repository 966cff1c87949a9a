//! The list of suggestions under the editor's cursor. egui's own is placed under the whole field.

use egui::{Align, Area, Frame, Id, Order, Rect, Role, Sense, Ui, WidgetInfo, vec2};
use lakelens_core::{Suggestion, SuggestionKind};

use crate::widgets::controls::paint_line;
use crate::widgets::icons;
use crate::widgets::theme::{self, RADIUS, palette};

const ROWS: usize = 8;

/// Returns the one that was clicked.
pub fn suggestions_ui(ui: &Ui, word_start: Rect, all: &[&Suggestion], chosen: usize) -> Option<usize> {
    let (colors, first, mut clicked) = (palette(ui), (chosen + 1).saturating_sub(ROWS), None);
    let area = Area::new(Id::unique("suggestions")).order(Order::Foreground).fade_in(false);
    area.fixed_pos(word_start.left_bottom() + vec2(-34.0, 2.0)).show(ui.ctx(), |ui| {
        Frame::menu(ui.style()).inner_margin(4).show(ui, |ui| {
            ui.spacing_mut().item_spacing.y = 0.0;
            for (index, suggestion) in all.iter().enumerate().skip(first).take(ROWS) {
                let (rect, response) = ui.allocate_exact_size(vec2(340.0, 24.0), Sense::CLICK);
                response
                    .widget_info(|| WidgetInfo::selected(Role::ListBoxOption, true, index == chosen, &suggestion.name));
                if index == chosen || response.hovered() {
                    ui.painter().rect_filled(
                        rect,
                        RADIUS - 2,
                        if index == chosen { colors.selection } else { colors.hover },
                    );
                }
                let (icon, color) = match suggestion.kind {
                    SuggestionKind::Column => (icons::for_type(&suggestion.detail), colors.accent),
                    SuggestionKind::Table => (icons::TABLE, colors.keyword),
                    SuggestionKind::Namespace => (icons::FOLDER, colors.muted),
                    SuggestionKind::Function => (icons::FUNCTION, colors.function),
                    SuggestionKind::Keyword => (icons::CODE, colors.faint),
                };
                paint_line(ui, rect.with_max_x(rect.left() + 28.0), Align::Center, icon, theme::body(), color);
                let text = rect.with_min_x(rect.left() + 29.0).with_max_x(rect.right() - 8.0);
                let used = paint_line(ui, text, Align::Min, &suggestion.name, theme::code(), colors.text) + 12.0;
                paint_line(
                    ui,
                    text.with_min_x(text.left() + used),
                    Align::Max,
                    &suggestion.detail,
                    theme::small(),
                    colors.faint,
                );
                clicked = clicked.or(response.clicked().then_some(index));
            }
        });
    });
    clicked
}
