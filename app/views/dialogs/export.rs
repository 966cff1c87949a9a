//! Writes a kept result to a file, without running its query again.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use egui::Ui;
use lakelens_core::quantity::counted;
use lakelens_core::{Format, ResultSet, quote_text};

use super::Dialog;
use super::statement::StatementRunner;
use crate::state::Remote;
use crate::views::Cx;
use crate::widgets::theme::palette;
use crate::widgets::{controls, icons};

const FORMATS: [(Format, &str); 4] = [
    (Format::Csv, "CSV"),
    (Format::Spreadsheet, "CSV for Excel"),
    (Format::JsonLines, "JSON lines"),
    (Format::Parquet, "Parquet"),
];

pub struct Export {
    result: Arc<ResultSet>,
    format: Format,
    path: String,
    picked: Remote<Option<PathBuf>>,
    /// The path that was last looked at, and whether a file is there.
    existing: (String, Remote<bool>),
    runner: StatementRunner,
}

impl Export {
    pub fn new(result: Arc<ResultSet>) -> Self {
        let path = std::env::home_dir().unwrap_or_default().join("result.csv").display().to_string();
        Self {
            result,
            format: Format::Csv,
            path,
            picked: Remote::default(),
            existing: Default::default(),
            runner: StatementRunner::default(),
        }
    }

    fn extension(&self) -> &'static str {
        if self.format == Format::Spreadsheet { Format::Csv.name() } else { self.format.name() }
    }

    fn sql(&self) -> Option<String> {
        let path = Some(self.path.trim()).filter(|path| !path.is_empty())?;
        Some(format!("COPY {} TO {} (FORMAT {})", self.result.name(), quote_text(path), self.format.name()))
    }

    fn would_replace(&self) -> bool {
        self.existing.1.value() == Some(&true) && !self.runner.is_busy_or_done()
    }

    /// A typed extension picks the format, so that a `.parquet` file never holds CSV by accident.
    fn follow_extension(&mut self) {
        let named =
            Path::new(self.path.trim()).extension().and_then(|extension| Format::named(extension.to_str()?).ok());
        self.format = named.filter(|format| format.name() != self.extension()).unwrap_or(self.format);
    }

    fn form_ui(&mut self, ui: &mut Ui, cx: &mut Cx) {
        if controls::form_row(ui, "Format", |ui| controls::segmented(ui, &mut self.format, &FORMATS)) {
            self.path = Path::new(self.path.trim()).with_extension(self.extension()).display().to_string();
        }
        controls::form_row(ui, "File", |ui| {
            controls::from_right(ui, |ui| {
                // Without a desktop portal the picker returns at once, so the field is always there too.
                if controls::button(ui, "", "Browse…").clicked() {
                    let path = Path::new(&self.path);
                    let picker = rfd::FileDialog::new()
                        .set_directory(path.parent().unwrap_or(path))
                        .set_file_name(path.file_name().unwrap_or_default().to_string_lossy());
                    self.picked.load(cx.lakelens.background(move || Ok(picker.save_file())));
                }
                if controls::field(ui, "File", &mut self.path, "Where to write").changed() {
                    self.follow_extension();
                }
            });
        });
    }
}

impl Dialog for Export {
    fn title(&self) -> String {
        format!("Export {}", counted(self.result.rows(), "row"))
    }

    fn width(&self) -> f32 {
        580.0
    }

    fn body_ui(&mut self, ui: &mut Ui, cx: &mut Cx) {
        if self.picked.poll()
            && let Some(Some(path)) = self.picked.value()
        {
            self.path = path.display().to_string();
            self.follow_extension();
        }
        ui.add_enabled_ui(!self.runner.is_busy_or_done(), |ui| self.form_ui(ui, cx));
        if self.existing.0 != self.path {
            let path = lakelens_core::expand_home(self.path.trim());
            self.existing = (self.path.clone(), Remote::new(cx.lakelens.background(move || Ok(path.is_file()))));
        }
        self.existing.1.poll();
        if self.would_replace() {
            controls::notice(
                ui,
                icons::WARNING,
                palette(ui).warning,
                "This file exists. It is replaced once the new one is complete.",
                None,
            );
        }
        self.runner.status_ui(ui, cx, self.sql().as_deref());
    }

    fn buttons_ui(&mut self, ui: &mut Ui, cx: &mut Cx) {
        let sql = self.sql().filter(|_| !self.existing.1.is_pending());
        self.runner.buttons_ui(ui, cx, if self.would_replace() { "Replace" } else { "Export" }, sql);
    }

    fn escape(&mut self, cx: &mut Cx) {
        self.runner.cancel_or_close(cx);
    }
}
