//! The parts of the window. Each draws from the state, and queues commands for all else.

pub mod bars;
pub mod dialogs;
pub mod query;
mod results;
mod run_strip;
pub mod sidebar;
pub mod table;

use egui::{Color32, Frame, Margin, Panel, Ui};
use lakelens_core::Lakelens;

use crate::command::Command;
use crate::widgets::theme::GUTTER;

/// How often the figures of a running job are drawn.
pub const PROGRESS_INTERVAL: std::time::Duration = std::time::Duration::from_millis(100);

/// What every view gets.
pub struct Cx<'a> {
    pub lakelens: &'a Lakelens,
    pub commands: &'a mut Vec<Command>,
}

impl Cx<'_> {
    fn on_click(&mut self, response: egui::Response, command: impl FnOnce() -> Command) {
        if response.clicked() {
            self.commands.push(command());
        }
    }
}

/// A strip of fixed height, with its contents centred in one line.
fn strip(ui: &mut Ui, panel: Panel, height: f32, fill: Color32, contents: impl FnOnce(&mut Ui)) {
    let frame = Frame::new().fill(fill).inner_margin(Margin::symmetric(GUTTER as i8, 0));
    panel.exact_size(height).resizable(false).frame(frame).show(ui, |ui| ui.horizontal_centered(contents));
}

fn padded(ui: &mut Ui, contents: impl FnOnce(&mut Ui)) {
    Frame::new().inner_margin(GUTTER).show(ui, contents);
}
