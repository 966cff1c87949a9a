//! Buttons, fields and notices in the house style. Each has an accessible name.

use egui::text::{CCursor, CCursorRange, LayoutJob, TextWrapping};
use egui::{
    Align, Align2, Button, Color32, FontId, Frame, Label, Layout, Margin, Rect, Response, RichText, Role, Sense,
    Stroke, TextEdit, Ui, WidgetInfo, vec2,
};

use super::icons;
use super::theme::{self, CONTROL_HEIGHT, RADIUS, palette};

fn captioned(icon: &str, label: &str) -> String {
    if icon.is_empty() { label.to_owned() } else { format!("{icon}  {label}") }
}

fn named(response: Response, label: &str) -> Response {
    response.widget_info(|| WidgetInfo::labeled(Role::Button, response.enabled(), label));
    response
}

pub fn button(ui: &mut Ui, icon: &str, label: &str) -> Response {
    named(ui.add(Button::new(captioned(icon, label))), label)
}

pub fn primary_button(ui: &mut Ui, icon: &str, label: &str) -> Response {
    filled_button(ui, icon, label, palette(ui).accent)
}

/// Whether Enter has just ended the typing in a field, which stands for the form's main button.
pub fn is_entered(ui: &Ui) -> bool {
    ui.input(|input| input.key_pressed(egui::Key::Enter)) && ui.memory(|memory| memory.focused().is_none())
}

pub fn danger_button(ui: &mut Ui, label: &str) -> Response {
    filled_button(ui, "", label, palette(ui).danger)
}

fn filled_button(ui: &mut Ui, icon: &str, label: &str, fill: Color32) -> Response {
    let text = RichText::new(captioned(icon, label)).font(theme::strong(13.0)).color(palette(ui).on_accent);
    let response = ui.add(Button::new(text).fill(fill).stroke(Stroke::new(1.0, fill)));
    if response.hovered() {
        ui.painter().rect_filled(response.rect, RADIUS, palette(ui).on_accent.gamma_multiply(0.12));
    }
    if response.has_focus() {
        ui.painter().rect_stroke(
            response.rect.expand(2.0),
            RADIUS + 2,
            Stroke::new(1.5, fill),
            egui::StrokeKind::Outside,
        );
    }
    named(response, label)
}

/// Shows only an icon; `label` is its tooltip and its accessible name.
pub fn icon_button(ui: &mut Ui, icon: &str, label: &str) -> Response {
    let (rect, response) = ui.allocate_exact_size(vec2(CONTROL_HEIGHT, CONTROL_HEIGHT), Sense::click());
    paint_icon_button(ui, rect, response, icon, theme::icon(), label)
}

/// An [`icon_button`] that stays lit while it is on. Returns whether it was switched.
pub fn toggle_button(ui: &mut Ui, icon: &str, label: &str, is_on: &mut bool) -> bool {
    let below = ui.painter().add(egui::Shape::Noop);
    let response = icon_button(ui, icon, label);
    *is_on ^= response.clicked();
    if *is_on {
        ui.painter().set(below, egui::Shape::rect_filled(response.rect, RADIUS, palette(ui).selection));
    }
    response.widget_info(|| WidgetInfo::selected(Role::Button, true, *is_on, label));
    response.clicked()
}

/// A small [`icon_button`] inside a row or a tab.
pub fn icon_button_at(ui: &Ui, rect: Rect, id: egui::Id, icon: &str, label: &str) -> Response {
    paint_icon_button(ui, rect, ui.interact(rect, id, Sense::click()), icon, theme::small(), label)
}

fn paint_icon_button(ui: &Ui, rect: Rect, response: Response, icon: &str, font: FontId, label: &str) -> Response {
    let (colors, is_lit) = (palette(ui), response.hovered() || response.has_focus());
    if is_lit {
        ui.painter().rect_filled(rect, RADIUS, colors.hover);
    }
    ui.painter().text(
        rect.center(),
        Align2::CENTER_CENTER,
        icon,
        font,
        if is_lit { colors.text } else { colors.muted },
    );
    named(response, label).on_hover_text(label)
}

/// A text field as wide as the room left.
pub fn field(ui: &mut Ui, label: &str, text: &mut String, hint: &str) -> Response {
    ui.add(line_edit(text, hint)).accessible_name(label)
}

pub fn line_edit<'a>(text: &'a mut String, hint: &str) -> TextEdit<'a> {
    TextEdit::singleline(text).hint_text(hint.to_owned()).margin(Margin::symmetric(8, 6)).desired_width(f32::INFINITY)
}

/// So that typing replaces what the field holds.
pub fn focus_and_select(ui: &Ui, field: &Response, text: &str) {
    let mut state = TextEdit::load_state(ui.ctx(), field.id).unwrap_or_default();
    state.cursor.set_char_range(Some(CCursorRange::two(CCursor::new(0), CCursor::new(text.chars().count()))));
    state.store(ui.ctx(), field.id);
    field.request_focus();
}

/// A text field with a menu of known values beside it, when there are any.
pub fn field_with_choices(ui: &mut Ui, label: &str, text: &mut String, hint: &str, choices: &[String]) {
    from_right(ui, |ui| {
        if !choices.is_empty() {
            egui::Popup::menu(&icon_button(ui, icons::CARET_DOWN, &format!("Choose a {}", label.to_lowercase())))
                .align(egui::RectAlign::BOTTOM_END)
                .show(|ui| {
                    egui::ScrollArea::vertical().max_height(280.0).show(ui, |ui| {
                        choices.iter().for_each(|choice| _ = menu_choice(ui, text, choice.clone(), choice));
                    });
                });
        }
        // A fixed id keeps the focus when the menu appears.
        ui.add(line_edit(text, hint).id(egui::Id::unique(("choices", label)))).accessible_name(label);
    });
}

/// One row of a form: a caption, then its controls.
pub fn form_row<R>(ui: &mut Ui, caption: &str, controls: impl FnOnce(&mut Ui) -> R) -> R {
    const CAPTION_WIDTH: f32 = 124.0;
    let row = ui.horizontal(|ui| {
        let (rect, _) = ui.allocate_exact_size(vec2(CAPTION_WIDTH, CONTROL_HEIGHT), Sense::hover());
        ui.painter().text(rect.left_center(), Align2::LEFT_CENTER, caption, theme::body(), palette(ui).muted);
        controls(ui)
    });
    row.inner
}

pub fn form_field(ui: &mut Ui, label: &str, text: &mut String, hint: &str) -> Response {
    form_row(ui, label, |ui| field(ui, label, text, hint))
}

/// Lays `controls` out from the right edge; the last one added takes what is left.
pub fn from_right<R>(ui: &mut Ui, controls: impl FnOnce(&mut Ui) -> R) -> R {
    ui.with_layout(Layout::right_to_left(Align::Center), controls).inner
}

/// Inside [`from_right`], fills the room that is left.
pub fn from_left<R>(ui: &mut Ui, controls: impl FnOnce(&mut Ui) -> R) -> R {
    ui.with_layout(Layout::left_to_right(Align::Center), controls).inner
}

/// A row of choices, of which one is lit. Returns whether the choice changed.
pub fn segmented<T: PartialEq + Copy>(ui: &mut Ui, value: &mut T, choices: &[(T, &str)]) -> bool {
    let (colors, before) = (palette(ui), *value);
    let (rect, _) = ui.allocate_exact_size(vec2(ui.available_width(), CONTROL_HEIGHT + 2.0), Sense::hover());
    ui.painter().rect(rect, RADIUS, colors.canvas, Stroke::new(1.0, colors.outline), egui::StrokeKind::Inside);
    let (inner, count) = (rect.shrink(3.0), choices.len() as f32);
    for (index, (choice, label)) in choices.iter().enumerate() {
        let segment = Rect::from_min_size(
            inner.min + vec2(inner.width() / count * index as f32, 0.0),
            vec2(inner.width() / count, inner.height()),
        );
        let response = ui.interact(segment, ui.scope_id().with(("segment", label)), Sense::click());
        if response.clicked() {
            *value = *choice;
        }
        let is_chosen = *value == *choice;
        response.widget_info(|| WidgetInfo::selected(Role::RadioButton, true, is_chosen, label));
        if is_chosen || response.hovered() || response.has_focus() {
            ui.painter().rect_filled(segment, RADIUS - 2, if is_chosen { colors.selection } else { colors.hover });
        }
        let (font, color) =
            if is_chosen { (theme::strong(13.0), colors.accent) } else { (theme::body(), colors.muted) };
        ui.painter().text(segment.center(), Align2::CENTER_CENTER, label, font, color);
    }
    *value != before
}

pub fn muted(ui: &mut Ui, text: impl Into<String>) -> Response {
    ui.label(RichText::new(text).color(palette(ui).muted))
}

/// The start of `text`, with its line breaks and other controls made harmless.
pub fn one_line(text: &str, max_chars: usize) -> String {
    let harmless = |character: char| match character {
        '\n' => '↵',
        control if control.is_control() => ' ',
        other => other,
    };
    text.chars().take(max_chars).map(harmless).collect()
}

/// Paints one line inside `rect`, ending in an ellipsis if it does not fit. Returns its width.
pub fn paint_line(ui: &Ui, rect: Rect, align: Align, text: &str, font: FontId, color: Color32) -> f32 {
    let mut job = LayoutJob::simple_singleline(text.to_owned(), font, color);
    job.wrap = TextWrapping::truncate_at_width(rect.width().max(0.0));
    let galley = ui.painter().layout_job(job);
    let place = Align2([align, Align::Center]).align_size_within_rect(galley.size(), rect);
    ui.painter().galley(place.min, galley, color);
    place.width()
}

/// A tinted box with an icon, a message and, below it, what to do.
pub fn notice(ui: &mut Ui, icon: &str, color: Color32, message: &str, advice: Option<&str>) {
    let frame = Frame::new()
        .fill(color.gamma_multiply(0.09))
        .stroke(Stroke::new(1.0, color.gamma_multiply(0.35)))
        .corner_radius(RADIUS)
        .inner_margin(Margin::symmetric(12, 10));
    frame.show(ui, |ui| {
        ui.set_width(ui.available_width());
        ui.spacing_mut().interact_size.y = 0.0;
        ui.horizontal_top(|ui| {
            ui.label(RichText::new(icon).font(theme::icon()).color(color));
            ui.vertical(|ui| {
                ui.spacing_mut().item_spacing.y = 4.0;
                ui.add(Label::new(message).wrap().selectable(true));
                advice.map(|advice| {
                    ui.add(Label::new(RichText::new(advice).color(palette(ui).muted)).wrap().selectable(true))
                });
            });
        });
    });
}

pub fn error_notice(ui: &mut Ui, error: &lakelens_core::Error) {
    let place = error
        .position
        .map(|position| format!(" (line {}, column {})", position.line, position.column))
        .unwrap_or_default();
    match error.kind {
        lakelens_core::ErrorKind::CommitUnknown => {
            notice(ui, icons::WARNING, palette(ui).warning, &error.message, error.hint.as_deref())
        }
        _ => notice(ui, icons::FAILED, palette(ui).danger, &format!("{}{place}", error.message), error.hint.as_deref()),
    }
}

/// Fills an area that has nothing to show: what it is, and the next step.
pub fn empty_state(ui: &mut Ui, icon: &str, title: &str, advice: &str) {
    ui.vertical_centered(|ui| {
        ui.add_space((ui.available_height() / 2.0 - 52.0).max(8.0));
        ui.label(RichText::new(icon).size(28.0).color(palette(ui).faint));
        ui.label(RichText::new(title).font(theme::strong(14.0)));
        muted(ui, advice);
    });
}

/// A thin bar. With no fraction, a short piece sweeps along it.
pub fn paint_bar(ui: &Ui, rect: Rect, fraction: Option<f32>, color: Color32) {
    let radius = rect.height() / 2.0;
    ui.painter().rect_filled(rect, radius, palette(ui).outline.gamma_multiply(0.7));
    let sweep = (ui.input(|input| input.time) * 0.7).fract() as f32 * 1.3;
    let (start, end) = fraction.map_or((sweep - 0.3, sweep), |fraction| (0.0, fraction));
    let [left, right] = [start, end].map(|part| rect.left() + rect.width() * part.clamp(0.0, 1.0));
    ui.painter().rect_filled(Rect::from_x_y_ranges(left..=right, rect.y_range()), radius, color);
}

/// A statement that is about to run, for the user to read and copy.
pub fn sql_preview(ui: &mut Ui, sql: &str) {
    let colors = palette(ui);
    Frame::new().fill(colors.canvas).stroke(Stroke::new(1.0, colors.line)).corner_radius(RADIUS).inner_margin(10).show(
        ui,
        |ui| {
            ui.set_width(ui.available_width());
            ui.add(Label::new(super::editor::highlighted(ui, sql, theme::cell())).wrap().selectable(true));
        },
    );
}

/// egui's own has a solid triangle, unlike every other caret here.
pub fn drop_down(id: &str) -> egui::ComboBox<'static> {
    egui::ComboBox::from_id_salt(id).icon(|ui, place, _, _| {
        let color = ui.visuals().weak_text_color();
        ui.painter().text(place.center(), Align2::CENTER_CENTER, icons::CARET_DOWN, theme::icon(), color);
    })
}

/// A menu of `choices` that shows `shown` while it is closed. Returns whether one was picked.
pub fn choice<T: PartialEq>(
    ui: &mut Ui,
    name: &str,
    shown: &str,
    width: f32,
    value: &mut T,
    choices: impl Iterator<Item = (T, String)>,
) -> bool {
    let menu = drop_down(name).width(width).height(320.0).selected_text(shown).show_ui(ui, |ui| {
        choices.map(|(choice, label)| menu_choice(ui, value, choice, &label).changed()).collect::<Vec<_>>()
    });
    menu.response.accessible_name(name);
    menu.inner.is_some_and(|picked| picked.contains(&true))
}

/// egui closes a menu on a click, but not on Enter.
pub fn menu_choice<T: PartialEq>(ui: &mut Ui, value: &mut T, choice: T, label: &str) -> Response {
    let item = ui.selectable_value(value, choice, label);
    if item.clicked() {
        ui.close();
    }
    item
}

/// A small [`choice`] after its name. In a wrapping row the two stay together.
pub fn labelled_choice<T: PartialEq>(
    ui: &mut Ui,
    name: &str,
    shown: &str,
    value: &mut T,
    choices: impl Iterator<Item = (T, String)>,
) -> bool {
    let shown = one_line(shown, 18);
    let width =
        ui.painter().layout_no_wrap(format!("{name}{shown}"), theme::body(), Color32::PLACEHOLDER).size().x + 60.0;
    let pair = ui.allocate_ui_with_layout(vec2(width, CONTROL_HEIGHT), Layout::left_to_right(Align::Center), |ui| {
        muted(ui, name);
        let is_picked = choice(ui, name, &shown, 40.0, value, choices);
        ui.add_space(4.0);
        is_picked
    });
    pair.inner
}
