//! Pieces that group and head other things: cards, captions, badges and rows of tabs.

use egui::{
    Align, Align2, Frame, Margin, Rect, Response, RichText, Role, Sense, Stroke, StrokeKind, Ui, WidgetInfo, vec2,
};

use super::controls::paint_line;
use super::theme::{self, RADIUS, palette};

pub fn caption(ui: &mut Ui, text: &str) {
    ui.add(egui::Label::new(RichText::new(text).font(theme::strong(12.0)).color(palette(ui).muted)).truncate());
}

pub fn badge(ui: &mut Ui, text: &str) {
    let frame = Frame::new().fill(palette(ui).selection).corner_radius(8).inner_margin(Margin::symmetric(7, 0));
    frame.show(ui, |ui| ui.label(RichText::new(text).small().color(palette(ui).accent)));
}

pub fn card(ui: &mut Ui, contents: impl FnOnce(&mut Ui)) {
    let frame = Frame::new().fill(palette(ui).chrome).stroke(Stroke::new(1.0, palette(ui).line));
    frame.corner_radius(RADIUS + 2).inner_margin(Margin::symmetric(14, 11)).show(ui, |ui| {
        ui.set_width(ui.available_width());
        (ui.spacing_mut().item_spacing, ui.spacing_mut().interact_size.y) = (vec2(10.0, 4.0), 0.0);
        contents(ui);
    });
}

/// A row of large figures, each under its caption.
pub fn figure_cards(ui: &mut Ui, figures: &[(&str, String)]) {
    ui.columns(figures.len(), |columns| {
        for (ui, (caption, figure)) in columns.iter_mut().zip(figures) {
            card(ui, |ui| {
                ui.style_mut().wrap_mode = Some(egui::TextWrapMode::Truncate);
                ui.label(RichText::new(*caption).small().color(palette(ui).muted));
                ui.label(RichText::new(figure).font(theme::strong(19.0)));
            });
        }
    });
}

pub fn card_button(ui: &Ui, rect: Rect, icon: &str, title: &str, detail: &str) -> Response {
    let (colors, response) = (palette(ui), ui.interact(rect, ui.scope_id().with(title), Sense::click()));
    response.widget_info(|| WidgetInfo::labeled(Role::Button, true, title));
    let edge = if response.hovered() || response.has_focus() { colors.accent } else { colors.line };
    ui.painter().rect(rect, RADIUS + 4, colors.chrome, Stroke::new(1.0, edge), StrokeKind::Inside);
    let corner = rect.min + vec2(16.0, 14.0);
    ui.painter().text(corner, Align2::LEFT_TOP, icon, egui::FontId::proportional(20.0), colors.accent);
    ui.painter().text(corner + vec2(0.0, 32.0), Align2::LEFT_TOP, title, theme::strong(13.5), colors.text);
    let detail =
        ui.painter().layout(detail.into(), egui::FontId::proportional(12.0), colors.muted, rect.width() - 32.0);
    ui.painter().galley(corner + vec2(0.0, 53.0), detail, colors.muted);
    response
}

/// Words in a row, the chosen one underlined at the row's foot. Returns whether the choice changed.
pub fn section_tabs<T: PartialEq + Copy>(ui: &mut Ui, value: &mut T, choices: &[(T, &str)]) -> bool {
    let (colors, before, spacing) = (palette(ui), *value, std::mem::replace(&mut ui.spacing_mut().item_spacing.x, 2.0));
    for (choice, label) in choices {
        let width = ui.painter().layout_no_wrap((*label).into(), theme::strong(13.0), colors.text).size().x;
        let (rect, response) = ui.allocate_exact_size(vec2(width + 17.0, ui.available_height()), Sense::click());
        if response.clicked() {
            *value = *choice;
        }
        let is_chosen = *value == *choice;
        response.widget_info(|| WidgetInfo::selected(Role::Tab, true, is_chosen, label));
        if response.hovered() || response.has_focus() {
            ui.painter().rect_filled(rect.shrink2(vec2(0.0, 6.0)), RADIUS, colors.hover);
        }
        let (font, color) = if is_chosen { (theme::strong(13.0), colors.text) } else { (theme::body(), colors.muted) };
        paint_line(ui, rect, Align::Center, label, font, color);
        if is_chosen {
            ui.painter().rect_filled(rect.shrink2(vec2(8.0, 0.0)).with_min_y(rect.bottom() - 2.0), 1, colors.accent);
        }
    }
    ui.spacing_mut().item_spacing.x = spacing;
    *value != before
}
