//! Dialogs. One that changes something shows the statement it will run, and runs it as a job.

pub mod confirm;
pub mod export;
pub mod file;
pub mod jobs;
mod path_field;
pub mod picker;
pub mod pickers;
pub mod save_table;
pub mod secrets;
pub mod settings;
mod statement;
mod table_design;
pub mod wizard;
mod wizard_keys;

use egui::{Frame, Id, Key, Modal, Modifiers, Ui};

use super::Cx;
use crate::widgets::controls::from_right;
use crate::widgets::theme::palette_of;

pub trait Dialog {
    /// Without one, the dialog is only its body.
    fn title(&self) -> String;

    fn width(&self) -> f32 {
        540.0
    }

    fn body_ui(&mut self, ui: &mut Ui, cx: &mut Cx);

    /// The buttons, from right to left.
    fn buttons_ui(&mut self, ui: &mut Ui, cx: &mut Cx);

    fn is_writing(&self) -> bool {
        false
    }

    /// Esc was pressed.
    fn escape(&mut self, cx: &mut Cx) {
        cx.commands.push(crate::command::Command::CloseDialog);
    }
}

pub fn dialog_ui(ctx: &egui::Context, cx: &mut Cx, dialog: &mut dyn Dialog) {
    let (id, style, title) = (Id::unique("dialog"), ctx.global_style(), dialog.title());
    let was_menu_open = egui::Popup::is_any_open(ctx);
    let room = ctx.content_rect().height();
    // Pinned near the top, so that fields stay put when the dialog grows.
    let top = (room * 0.5 - 330.0).clamp(16.0, 120.0);
    let area = Modal::default_area(id).anchor(egui::Align2::CENTER_TOP, [0.0, top]).default_height(room);
    let modal = Modal::new(id)
        .area(area)
        .backdrop_color(palette_of(ctx).backdrop)
        .frame(Frame::window(&style).inner_margin(if title.is_empty() { 8 } else { 20 }))
        .show(ctx, |ui| {
            ui.set_width(dialog.width());
            if title.is_empty() {
                return dialog.body_ui(ui, cx);
            }
            ui.heading(&title);
            ui.add_space(6.0);
            let body_room = room - 2.0 * top - 124.0;
            egui::ScrollArea::vertical()
                .max_height(body_room)
                .min_scrolled_height(body_room)
                .show(ui, |ui| dialog.body_ui(ui, cx));
            ui.add_space(8.0);
            ui.horizontal(|ui| from_right(ui, |ui| dialog.buttons_ui(ui, cx)));
        });
    let is_dismissed = title.is_empty() && modal.backdrop_response.clicked();
    if is_dismissed || (!was_menu_open && ctx.input_mut(|input| input.consume_key(Modifiers::NONE, Key::Escape))) {
        dialog.escape(cx);
    }
}
