//! Questions before something is removed.

use egui::{Label, Ui};
use lakelens_core::{DropQuestion, Job, Lakelens, Task};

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

type Remove = dyn Fn(&Lakelens) -> Task<()>;

pub struct ConfirmRemoval {
    title: String,
    consequence: &'static str,
    remove: Box<Remove>,
    removal: Remote<()>,
}

impl ConfirmRemoval {
    pub fn of_connection(name: String) -> Self {
        Self {
            title: format!("Remove {name}?"),
            consequence: "Lakelens forgets this connection and its secrets. Its tables are not touched.",
            remove: Box::new(move |lakelens| lakelens.remove_connection(name.clone())),
            removal: Remote::default(),
        }
    }

    pub fn of_history() -> Self {
        Self {
            title: "Remove all of the history?".into(),
            consequence: "Lakelens forgets the queries that you have run. Your tabs stay.",
            remove: Box::new(Lakelens::clear_history),
            removal: Remote::default(),
        }
    }
}

impl Dialog for ConfirmRemoval {
    fn title(&self) -> String {
        self.title.clone()
    }

    fn width(&self) -> f32 {
        440.0
    }

    fn body_ui(&mut self, ui: &mut Ui, cx: &mut Cx) {
        if self.removal.poll() && self.removal.value().is_some() {
            cx.commands.extend([Command::CloseDialog, Command::ConnectionsChanged(None)]);
        }
        ui.add(Label::new(self.consequence).wrap());
        self.removal.error().into_iter().for_each(|error| controls::error_notice(ui, error));
    }

    fn buttons_ui(&mut self, ui: &mut Ui, cx: &mut Cx) {
        if controls::danger_button(ui, "Remove").clicked() {
            self.removal.load((self.remove)(cx.lakelens));
        }
        cx.on_click(controls::button(ui, "", "Cancel"), || Command::CloseDialog);
    }
}

/// Shown when a tab or the window is closed in the middle of a write.
pub struct ConfirmStop {
    pub what: &'static str,
    pub command: Command,
}

impl Dialog for ConfirmStop {
    fn title(&self) -> String {
        format!("Close {} during a write?", self.what)
    }

    fn width(&self) -> f32 {
        440.0
    }

    fn body_ui(&mut self, ui: &mut Ui, _: &mut Cx) {
        ui.add(
            Label::new("Closing stops the write. Its table or file gets all of the new rows, or none of them.").wrap(),
        );
    }

    fn buttons_ui(&mut self, ui: &mut Ui, cx: &mut Cx) {
        cx.on_click(controls::primary_button(ui, "", "Keep writing"), || Command::CloseDialog);
        if controls::button(ui, "", "Stop and close").clicked() {
            cx.commands.extend([Command::CloseDialog, self.command.clone()]);
        }
    }
}
