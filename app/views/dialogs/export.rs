//! Writes a kept result to a file, without running its query again.

use std::path::Path;
use std::sync::Arc;

use egui::Ui;
use lakelens_core::quantity::counted;
use lakelens_core::{Format, ResultSet, quote_text};

use super::Dialog;
use super::path_field::PathField;
use super::statement::StatementRunner;
use crate::views::Cx;
use crate::widgets::controls;

const FORMATS: [(Format, &str); 4] = [
    (Format::Csv, "CSV"),
    (Format::Spreadsheet, "CSV for Excel"),
    (Format::JsonLines, "JSON lines"),
    (Format::Parquet, "Parquet"),
];

pub struct Export {
    result: Arc<ResultSet>,
    format: Format,
    path: PathField,
    runner: StatementRunner,
}

impl Export {
    pub fn new(result: Arc<ResultSet>) -> Self {
        Self { result, format: Format::Csv, path: PathField::to_save("result.csv"), runner: StatementRunner::default() }
    }

    fn extension(&self) -> &'static str {
        if self.format == Format::Spreadsheet { Format::Csv.name() } else { self.format.name() }
    }

    fn sql(&self) -> Option<String> {
        let path = Some(self.path.text.trim()).filter(|path| !path.is_empty())?;
        Some(format!("COPY {} TO {} (FORMAT {})", self.result.name(), quote_text(path), self.format.name()))
    }

    fn would_replace(&mut self, cx: &Cx) -> bool {
        self.path.exists(cx.lakelens) == Some(true) && !self.runner.is_busy_or_done()
    }

    /// A typed extension picks the format, so that a `.parquet` file never holds CSV by accident.
    fn follow_extension(&mut self) {
        let named =
            Path::new(self.path.text.trim()).extension().and_then(|extension| Format::named(extension.to_str()?).ok());
        self.format = named.filter(|format| format.name() != self.extension()).unwrap_or(self.format);
    }

    fn form_ui(&mut self, ui: &mut Ui, cx: &mut Cx) {
        if controls::form_row(ui, "Format", |ui| controls::segmented(ui, &mut self.format, &FORMATS)) {
            self.path.text = Path::new(self.path.text.trim()).with_extension(self.extension()).display().to_string();
        }
        if self.path.ui(ui, cx.lakelens, "File", "Where to write") {
            self.follow_extension();
        }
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
        ui.add_enabled_ui(!self.runner.is_busy_or_done(), |ui| self.form_ui(ui, cx));
        if self.would_replace(cx) {
            PathField::warn_of_replacing(ui);
        }
        self.runner.status_ui(ui, cx, self.sql().as_deref());
    }

    fn buttons_ui(&mut self, ui: &mut Ui, cx: &mut Cx) {
        let sql = self.sql().filter(|_| self.path.exists(cx.lakelens).is_some());
        let verb = if self.would_replace(cx) { "Replace" } else { "Export" };
        self.runner.buttons_ui(ui, cx, verb, sql);
    }

    fn is_writing(&self) -> bool {
        self.runner.is_running()
    }

    fn escape(&mut self, cx: &mut Cx) {
        self.runner.cancel_or_close(cx);
    }
}
