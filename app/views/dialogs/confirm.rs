//! Questions before something is removed.

use egui::{Label, Ui};
use lakelens_core::{DropQuestion, Job};

use super::Dialog;
use crate::command::Command;
use crate::state::Remote;
use crate::views::Cx;
use crate::widgets::theme::palette;
use crate::widgets::{controls, icons};

/// Shown while a job waits at a `DROP TABLE`, whichever tab it came from.
pub struct ConfirmDrop<'a> {
    pub job: &'a Job,
    pub question: DropQuestion,
}

impl Dialog for ConfirmDrop<'_> {
    fn title(&self) -> String {
        format!("Drop {}?", self.question.table)
    }

    fn width(&self) -> f32 {
        440.0
    }

    fn body_ui(&mut self, ui: &mut Ui, _: &mut Cx) {
        if self.question.deletes_files {
            controls::notice(
                ui,
                icons::WARNING,
                palette(ui).danger,
                "This also deletes the table's files.",
                Some("It cannot be undone."),
            );
        } else {
            controls::notice(
                ui,
                icons::INFO,
                palette(ui).warning,
                "This removes the table from the catalog.",
                Some("Lakelens asks the catalog to leave its files in storage."),
            );
        }
    }

    fn buttons_ui(&mut self, ui: &mut Ui, cx: &mut Cx) {
        if controls::danger_button(ui, "Drop table").clicked() {
            self.job.answer(true);
        }
        if controls::button(ui, "", "Keep it").clicked() {
            self.escape(cx);
        }
    }

    fn escape(&mut self, _: &mut Cx) {
        self.job.answer(false);
    }
}

pub struct RemoveConnection {
    name: String,
    removal: Remote<()>,
}

impl RemoveConnection {
    pub fn new(name: String) -> Self {
        Self { name, removal: Remote::default() }
    }
}

impl Dialog for RemoveConnection {
    fn title(&self) -> String {
        format!("Remove {}?", self.name)
    }

    fn width(&self) -> f32 {
        440.0
    }

    fn body_ui(&mut self, ui: &mut Ui, cx: &mut Cx) {
        if self.removal.poll() && self.removal.value().is_some() {
            cx.commands.extend([Command::CloseDialog, Command::ConnectionsChanged(None)]);
        }
        ui.add(Label::new("Lakelens forgets this connection and its secrets. Its tables are not touched.").wrap());
        self.removal.error().into_iter().for_each(|error| controls::error_notice(ui, error));
    }

    fn buttons_ui(&mut self, ui: &mut Ui, cx: &mut Cx) {
        if controls::danger_button(ui, "Remove").clicked() {
            self.removal.load(cx.lakelens.remove_connection(self.name.clone()));
        }
        cx.on_click(controls::button(ui, "", "Cancel"), || Command::CloseDialog);
    }
}
