//! The bar for finding and replacing text in the editor.

use egui::{Key, Ui};

use super::Cx;
use crate::command::TabCommand;
use crate::state::Find;
use crate::widgets::controls::{self, from_right, icon_button};
use crate::widgets::editor::Editor;
use crate::widgets::icons;

pub fn find_bar_ui(ui: &mut Ui, cx: &mut Cx, find: &mut Find, editor: &mut Editor) {
    let width = ((ui.available_width() - 440.0) / 2.0).clamp(70.0, 220.0);
    ui.spacing_mut().item_spacing.x = 4.0;
    let field = ui
        .add(controls::line_edit(&mut find.text, "Find").desired_width(width).return_key(None))
        .accessible_name("Find");
    if std::mem::take(&mut find.wants_focus) {
        controls::focus_and_select(ui, &field, &find.text);
    }
    let (is_entered, is_shifted) =
        (field.has_focus() && ui.input(|input| input.key_pressed(Key::Enter)), ui.input(|input| input.modifiers.shift));
    if controls::toggle_button(ui, icons::CASE, "Match case", &mut find.matches_case) || field.changed() {
        find.step(editor, 0);
    }
    if icon_button(ui, icons::CARET_UP, "Previous match").clicked() || (is_entered && is_shifted) {
        find.step(editor, -1);
    }
    if icon_button(ui, icons::CARET_DOWN, "Next match").clicked() || (is_entered && !is_shifted) {
        find.step(editor, 1);
    }
    find.search(editor);
    let count = match (find.current(editor), find.matches.len()) {
        _ if find.text.is_empty() => String::new(),
        (_, 0) => "No matches".into(),
        (Some(current), count) => format!("{} of {count}", current + 1),
        (None, count) => format!("{count} found"),
    };
    ui.add_sized([78.0, 20.0], egui::Label::new(egui::RichText::new(count).small().weak()));
    ui.add(controls::line_edit(&mut find.replacement, "Replace with").desired_width(width))
        .accessible_name("Replace with");
    if controls::button(ui, "", "Replace").clicked() {
        find.replace(editor);
    }
    if controls::button(ui, "", "Replace all").clicked() {
        find.replace_all(editor);
    }
    from_right(ui, |ui| cx.on_click(icon_button(ui, icons::CLOSE, "Close the find bar"), || TabCommand::Escape.into()));
}
