//! Asks at launch for the secrets that are kept nowhere.

use egui::{Label, Ui};
use lakelens_core::{Connection, Lakelens, Secret, SecretSlot};

use super::Dialog;
use crate::command::Command;
use crate::views::Cx;
use crate::widgets::controls;

pub struct EnterSecrets(Vec<(Connection, SecretSlot, String)>);

impl EnterSecrets {
    /// `None` when nothing is missing.
    pub fn new(lakelens: &Lakelens, saved: &[Connection]) -> Option<Self> {
        let missing = saved.iter().flat_map(|saved| {
            lakelens.missing_secrets(saved).into_iter().map(|slot| (saved.clone(), slot, String::new()))
        });
        Some(Self(missing.collect())).filter(|dialog| !dialog.0.is_empty())
    }
}

impl Dialog for EnterSecrets {
    fn title(&self) -> String {
        "Sign in".into()
    }

    fn body_ui(&mut self, ui: &mut Ui, _: &mut Cx) {
        ui.add(Label::new("These secrets are kept only in memory, until Lakelens closes.").wrap());
        for (connection, slot, text) in &mut self.0 {
            let label = connection.secret_label(*slot);
            controls::form_row(ui, &connection.name, |ui| {
                ui.add(controls::line_edit(text, label).password(true))
                    .accessible_name(format!("{label} for {}", connection.name));
            });
        }
    }

    fn buttons_ui(&mut self, ui: &mut Ui, cx: &mut Cx) {
        if controls::primary_button(ui, "", "Continue").clicked() || controls::is_entered(ui) {
            for (connection, slot, text) in self.0.iter().filter(|(.., text)| !text.trim().is_empty()) {
                cx.lakelens.supply_secrets(connection, vec![(*slot, Secret::new(text.trim()))]);
            }
            cx.commands.extend([Command::CloseDialog, Command::Refresh(None)]);
        }
        cx.on_click(controls::button(ui, "", "Not now"), || Command::CloseDialog);
    }
}
