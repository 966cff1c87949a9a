//! The parts of the window. Each draws from the state, and queues commands for all else.

pub mod bars;
pub mod dialogs;
pub mod file;
mod find_bar;
pub mod query;
mod results;
mod run_strip;
pub mod sidebar;
pub mod table;
pub mod toast;

use std::collections::BTreeMap;
use std::time::Duration;

use egui::{Color32, Frame, Margin, Panel, Ui};
use lakelens_core::{Lakelens, Watcher};

use crate::command::{Command, NAMED, keys_of};
use crate::widgets::controls;
use crate::widgets::theme::GUTTER;

/// What every view gets.
pub struct Cx<'a> {
    pub lakelens: &'a Lakelens,
    pub watcher: &'a Watcher,
    pub commands: &'a mut Vec<Command>,
    /// Of panels, kept between launches.
    pub sizes: &'a mut BTreeMap<String, f32>,
    /// How often the figures of a running job are drawn.
    pub progress_interval: Duration,
}

impl Cx<'_> {
    /// An icon for the command with this name, which also tells its keys.
    fn command_button(&mut self, ui: &mut Ui, icon: &str, name: &str) {
        let button =
            controls::icon_button(ui, icon, name).on_hover_text(egui::RichText::new(keys_of(ui.ctx(), name)).weak());
        self.commands.extend(
            NAMED.into_iter().filter(|(known, ..)| button.clicked() && *known == name).map(|(.., command)| command),
        );
    }

    /// Shows a panel at the size it last had along `axis`.
    fn remembered(
        &mut self,
        ui: &mut Ui,
        panel: Panel,
        (name, axis): (&str, usize),
        default: f32,
        contents: impl FnOnce(&mut Ui, &mut Self),
    ) {
        let size = self.sizes.get(name).copied().unwrap_or(default);
        let shown = panel.default_size(size).show(ui, |ui| contents(ui, self)).response.rect.size()[axis];
        if ui.input(|input| input.pointer.any_down()) && (shown - size).abs() > 1.0 {
            self.sizes.insert(name.into(), shown);
        }
    }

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
