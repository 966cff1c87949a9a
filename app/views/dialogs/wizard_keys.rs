//! The wizard's credentials: AWS keys, typed secrets, and where those are kept.

use egui::Ui;
use lakelens_core::{Connection, Imported, Lakelens, Secret, SecretSlot, SecretSource, Secrets};

use crate::state::Remote;
use crate::widgets::controls::{self, form_row};

pub struct KeysForm {
    /// Whether the connection has its own key pair, rather than the AWS chain's.
    pub has_own_keys: bool,
    /// By [`SecretSlot`].
    typed: [String; 2],
    /// They count until others are typed.
    imported: Secrets,
    is_editing: bool,
    profiles: Remote<Vec<String>>,
    has_keychain: Remote<bool>,
}

impl KeysForm {
    pub fn new(lakelens: &Lakelens, connection: &Connection, is_editing: bool) -> Self {
        Self {
            has_own_keys: !connection.access_key_id.is_empty(),
            typed: Default::default(),
            is_editing,
            imported: Vec::new(),
            profiles: Remote::new(lakelens.aws_profiles()),
            has_keychain: Remote::new(lakelens.has_keychain()),
        }
    }

    pub fn poll(&mut self, connection: &mut Connection) {
        self.profiles.poll();
        if self.has_keychain.poll() && self.has_keychain.value() == Some(&true) {
            let settled = if self.is_editing { connection.secret_slots() } else { Vec::new() };
            for slot in [SecretSlot::Catalog, SecretSlot::AccessKey].into_iter().filter(|slot| !settled.contains(slot))
            {
                *connection.secret_source_mut(slot) = SecretSource::Keychain;
            }
        }
    }

    /// The imported connection, whose secrets are kept where those of `form` would be.
    pub fn adopt(&mut self, form: &Connection, imported: &Imported) -> Connection {
        let (catalog_secret, secret_access_key) = (form.catalog_secret.clone(), form.secret_access_key.clone());
        (self.has_own_keys, self.typed) = (!imported.connection.access_key_id.is_empty(), Default::default());
        self.imported.clone_from(&imported.secrets);
        Connection { catalog_secret, secret_access_key, ..imported.connection.clone() }
    }

    /// An empty field means none, unless one was saved before.
    pub fn has_password(&self, form: &Connection) -> bool {
        matches!(form.catalog_secret, SecretSource::Env(_))
            || !self.typed[SecretSlot::Catalog as usize].is_empty()
            || (self.is_editing && form.has_password)
    }

    pub fn secrets(&self, connection: &Connection) -> Secrets {
        let secret = |slot: SecretSlot| match self.typed[slot as usize].trim() {
            "" => self.imported.iter().find(|(other, _)| *other == slot).cloned(),
            typed => Some((slot, Secret::new(typed))),
        };
        connection.secret_slots().into_iter().filter_map(secret).collect()
    }

    pub fn aws_keys_ui(&mut self, ui: &mut Ui, connection: &mut Connection, caption: &str) {
        form_row(ui, caption, |ui| {
            controls::segmented(
                ui,
                &mut self.has_own_keys,
                &[(false, "AWS profile or environment"), (true, "Access key")],
            )
        });
        if self.has_own_keys {
            controls::form_field(ui, "Access key id", &mut connection.access_key_id, "");
            return self.secret_ui(ui, connection, SecretSlot::AccessKey);
        }
        form_row(ui, "Profile", |ui| {
            let known = self.profiles.value().map_or(&[][..], Vec::as_slice);
            controls::field_with_choices(ui, "Profile", &mut connection.profile, "The standard AWS chain", known);
        });
    }

    pub fn secret_ui(&mut self, ui: &mut Ui, connection: &mut Connection, slot: SecretSlot) {
        let label = connection.secret_label(slot);
        let source = connection.secret_source_mut(slot);
        let name = |source: &SecretSource| match source {
            SecretSource::Keychain => "Keep in keychain",
            SecretSource::Env(_) => "Read a variable",
            SecretSource::Prompt => "Ask at launch",
        };
        form_row(ui, label, |ui| {
            controls::from_right(ui, |ui| {
                let menu = controls::drop_down(label).width(150.0).selected_text(name(source)).show_ui(ui, |ui| {
                    for choice in [SecretSource::Keychain, SecretSource::Env(String::new()), SecretSource::Prompt] {
                        let is_possible = choice != SecretSource::Keychain || self.has_keychain.value() == Some(&true);
                        let is_chosen = name(&choice) == name(source);
                        let item = ui.add_enabled(is_possible, egui::Button::selectable(is_chosen, name(&choice)));
                        if item.on_disabled_hover_text("This desktop has no keychain").clicked() && !is_chosen {
                            *source = choice;
                            ui.close();
                        }
                    }
                });
                menu.response.accessible_name(format!("Where the {} is kept", label.to_lowercase()));
                match source {
                    SecretSource::Env(variable) => {
                        controls::field(ui, &format!("{label} variable"), variable, "The variable's name")
                    }
                    _ => {
                        let hint = match self.imported.iter().any(|(other, _)| *other == slot) {
                            true => "From the file",
                            false if self.is_editing => "Unchanged",
                            false => "",
                        };
                        ui.add(controls::line_edit(&mut self.typed[slot as usize], hint).password(true))
                            .accessible_name(label)
                    }
                };
            });
        });
    }
}
