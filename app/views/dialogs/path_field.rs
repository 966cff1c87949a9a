//! A path to type or to browse for. Without a desktop portal the picker returns at once, so the field is always there.

use std::path::{Path, PathBuf};

use egui::Ui;
use lakelens_core::{Lakelens, expand_home};

use crate::state::{Keyed, Remote};
use crate::widgets::theme::palette;
use crate::widgets::{controls, icons};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    Open,
    Save,
    Folder,
}

pub struct PathField {
    pub text: String,
    purpose: Purpose,
    picked: Remote<Option<PathBuf>>,
    existing: Keyed<String, bool>,
    wants_focus: bool,
}

impl PathField {
    pub fn new(purpose: Purpose, path: Option<&Path>) -> Self {
        let text = path.map(|path| path.display().to_string()).unwrap_or_default();
        Self {
            text,
            purpose,
            picked: Remote::default(),
            existing: Keyed::default(),
            wants_focus: purpose != Purpose::Folder,
        }
    }

    /// A file of this name in the user's home folder.
    pub fn to_save(name: &str) -> Self {
        Self::new(Purpose::Save, Some(&std::env::home_dir().unwrap_or_default().join(name)))
    }

    pub fn path(&self) -> Option<PathBuf> {
        Some(self.text.trim()).filter(|text| !text.is_empty()).map(expand_home)
    }

    /// Returns whether the path changed.
    pub fn ui(&mut self, ui: &mut Ui, lakelens: &Lakelens, label: &str, hint: &str) -> bool {
        let picked = self.picked.poll().then(|| self.picked.value()?.clone()).flatten();
        picked.iter().for_each(|path| self.text = path.display().to_string());
        let field = controls::form_row(ui, label, |ui| {
            controls::from_right(ui, |ui| {
                if controls::icon_button(ui, icons::OPEN, &format!("Browse for the {}", label.to_lowercase())).clicked()
                {
                    self.browse(lakelens);
                }
                controls::field(ui, label, &mut self.text, hint)
            })
        });
        if std::mem::take(&mut self.wants_focus) {
            controls::focus_and_select(ui, &field, &self.text);
        }
        field.changed() || picked.is_some()
    }

    fn browse(&mut self, lakelens: &Lakelens) {
        let (path, purpose) = (self.path().unwrap_or_default(), self.purpose);
        let picker = rfd::FileDialog::new().set_directory(path.parent().unwrap_or(&path));
        self.picked.load(lakelens.background(move || {
            Ok(match purpose {
                Purpose::Open => picker.pick_file(),
                Purpose::Save => {
                    picker.set_file_name(path.file_name().unwrap_or_default().to_string_lossy()).save_file()
                }
                Purpose::Folder => picker.pick_folder(),
            })
        }));
    }

    /// Whether a file is there; `None` until that is known.
    pub fn exists(&mut self, lakelens: &Lakelens) -> Option<bool> {
        let path = self.path()?;
        self.existing.get(self.text.clone(), |_| lakelens.file_exists(path.display().to_string())).value().copied()
    }

    pub fn warn_of_replacing(ui: &mut Ui) {
        controls::notice(
            ui,
            icons::WARNING,
            palette(ui).warning,
            "This file exists. It is replaced once the new one is complete.",
            None,
        );
    }
}
