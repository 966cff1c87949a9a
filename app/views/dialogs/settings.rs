//! The settings. They take effect together, when saved.

use egui::Ui;
use lakelens_core::quantity::{bytes, parse_bytes};
use lakelens_core::{CacheUsage, Error, ErrorKind, Lakelens, Result, Settings, Theme};

use super::Dialog;
use super::path_field::{PathField, Purpose};
use crate::command::Command;
use crate::state::Remote;
use crate::views::Cx;
use crate::widgets::controls::{self, form_field, form_row, from_right};
use crate::widgets::surfaces;
use crate::widgets::theme;

const THEMES: [(Theme, &str); 3] = [(Theme::System, "System"), (Theme::Light, "Light"), (Theme::Dark, "Dark")];
const ZOOMS: [(f32, &str); 6] =
    [(0.8, "80%"), (0.9, "90%"), (1.0, "100%"), (1.1, "110%"), (1.25, "125%"), (1.5, "150%")];

pub struct SettingsForm {
    settings: Settings,
    /// The memory, spill and cache limits as typed.
    limits: [String; 3],
    spill_folder: PathField,
    cache_folder: PathField,
    usage: Remote<CacheUsage>,
    saving: Remote<()>,
    error: Option<Error>,
}

fn limits(settings: &Settings) -> [Option<u64>; 3] {
    [settings.memory_limit_bytes, settings.spill_limit_bytes, Some(settings.cache_limit_bytes)]
}

impl SettingsForm {
    pub fn new(lakelens: &Lakelens) -> Self {
        let settings = lakelens.settings();
        Self {
            limits: limits(&settings).map(|limit| limit.map(bytes).unwrap_or_default()),
            spill_folder: PathField::new(Purpose::Folder, settings.spill_folder.as_deref()),
            cache_folder: PathField::new(Purpose::Folder, settings.cache_folder.as_deref()),
            usage: Remote::new(lakelens.cache(false)),
            saving: Remote::default(),
            error: None,
            settings,
        }
    }

    fn as_typed(&self) -> Result<Settings> {
        let limit = |index: usize, name: &str| match (self.limits[index].trim(), limits(&self.settings)[index]) {
            ("", _) => Ok(None),
            // The text is rounded, so it counts only once it is edited.
            (text, Some(exact)) if text == bytes(exact) => Ok(Some(exact)),
            (text, _) => parse_bytes(text)
                .map(|size| Some(size as u64))
                .map_err(|why| ErrorKind::Invalid.error(format!("{name}: {why}"))),
        };
        Ok(Settings {
            memory_limit_bytes: limit(0, "Memory limit")?,
            spill_limit_bytes: limit(1, "Spill limit")?,
            cache_limit_bytes: limit(2, "Cache limit")?.unwrap_or(Settings::default().cache_limit_bytes),
            spill_folder: self.spill_folder.path(),
            cache_folder: self.cache_folder.path(),
            time_zone: self.settings.time_zone.trim().into(),
            cluster: self.settings.cluster.trim().into(),
            ..self.settings.clone()
        })
    }
}

impl Dialog for SettingsForm {
    fn title(&self) -> String {
        "Settings".into()
    }

    fn body_ui(&mut self, ui: &mut Ui, cx: &mut Cx) {
        self.usage.poll();
        if self.saving.poll() && self.saving.value().is_some() {
            theme::follow(ui.ctx(), &cx.lakelens.settings());
            cx.commands.push(Command::CloseDialog);
        }
        let default_folder = cx.lakelens.home().cache.display().to_string();
        surfaces::caption(ui, "Appearance");
        form_row(ui, "Theme", |ui| controls::segmented(ui, &mut self.settings.theme, &THEMES));
        form_row(ui, "Zoom", |ui| controls::segmented(ui, &mut self.settings.zoom, &ZOOMS));
        form_field(ui, "Time zone", &mut self.settings.time_zone, "Europe/Paris, or +05:30");
        ui.add_space(4.0);
        surfaces::caption(ui, "Queries spill to disk beyond the memory limit");
        form_field(ui, "Memory limit", &mut self.limits[0], "60% of this machine's memory");
        self.spill_folder.ui(ui, cx.lakelens, "Spill folder", &default_folder);
        form_field(ui, "Spill limit", &mut self.limits[1], "The disk's free space");
        form_field(ui, "Cluster", &mut self.settings.cluster, "A scheduler's URL, for a tab's Run on menu");
        ui.add_space(4.0);
        surfaces::caption(ui, "The cache keeps parts of remote tables on this disk");
        self.cache_folder.ui(ui, cx.lakelens, "Cache folder", &default_folder);
        form_field(ui, "Cache limit", &mut self.limits[2], "10 GiB, or 0 for no cache");
        form_row(ui, "Cache in use", |ui| {
            ui.label(self.usage.value().map_or("…".into(), |usage| bytes(usage.used_bytes)));
            if from_right(ui, |ui| controls::button(ui, "", "Clear cache")).clicked() {
                self.usage.load(cx.lakelens.cache(true));
            }
        });
        if let Some(error) = self.error.as_ref().or(self.saving.error()).or(self.usage.error()) {
            controls::error_notice(ui, error);
            ui.scroll_to_cursor(None);
        }
    }

    fn buttons_ui(&mut self, ui: &mut Ui, cx: &mut Cx) {
        if controls::primary_button(ui, "", "Save").clicked() || controls::is_entered(ui) {
            let typed = self.as_typed();
            self.error = typed.as_ref().err().cloned();
            typed
                .into_iter()
                .for_each(|typed| self.saving.load(cx.lakelens.change_settings(|settings| *settings = typed)));
        }
        cx.on_click(controls::button(ui, "", "Cancel"), || Command::CloseDialog);
    }
}
