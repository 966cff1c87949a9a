//! Writes a kept result to a file, without running its query again.

use std::sync::Arc;

use egui::Ui;
use lakelens_core::quantity::counted;
use lakelens_core::{Format, ResultSet, quote_name, quote_text};

use super::Dialog;
use super::path_field::PathField;
use super::statement::StatementRunner;
use crate::views::Cx;
use crate::widgets::controls;

const FORMATS: [(Format, &str); 10] = [
    (Format::Csv, "CSV"),
    (Format::Spreadsheet, "CSV for Excel"),
    (Format::Xlsx, "Excel workbook"),
    (Format::Parquet, "Parquet"),
    (Format::JsonLines, "JSON lines"),
    (Format::Json, "JSON"),
    (Format::Tsv, "TSV"),
    (Format::Arrow, "Arrow"),
    (Format::Avro, "Avro"),
    (Format::Markdown, "Markdown"),
];

pub struct Export {
    result: Arc<ResultSet>,
    format: Format,
    path: PathField,
    partition_by: Option<String>,
    runner: StatementRunner,
}

impl Export {
    pub fn new(result: Arc<ResultSet>) -> Self {
        Self {
            result,
            format: Format::Csv,
            path: PathField::to_save("result.csv"),
            partition_by: None,
            runner: StatementRunner::default(),
        }
    }

    fn sql(&self) -> Option<String> {
        let path = Some(self.path.text.trim()).filter(|path| !path.is_empty())?;
        let partitions = self
            .partition_by
            .as_ref()
            .map(|column| format!(", PARTITION_BY ({})", quote_name(column)))
            .unwrap_or_default();
        Some(format!("COPY {} TO {} (FORMAT {}{partitions})", self.result.name(), quote_text(path), self.format.name()))
    }

    fn would_replace(&mut self, cx: &Cx) -> bool {
        self.path.exists(cx.lakelens) == Some(true) && !self.runner.is_busy_or_done()
    }

    fn form_ui(&mut self, ui: &mut Ui, cx: &mut Cx) {
        let before = (self.format, self.partition_by.is_some());
        controls::form_row(ui, "Format", |ui| {
            ui.vertical(|ui| {
                FORMATS.chunks(5).for_each(|formats| _ = controls::segmented(ui, &mut self.format, formats))
            })
        });
        // A typed extension picks the format, so that a `.parquet` file never holds CSV by accident.
        if self.path.ui(ui, cx.lakelens, "File", "A path or s3://bucket/key. End it in .gz or .zst to compress") {
            self.format = Format::of_path(self.path.text.trim())
                .filter(|named| named.extension() != self.format.extension())
                .unwrap_or(self.format);
            return self.partitions_ui(ui);
        }
        self.partitions_ui(ui);
        if (self.format, self.partition_by.is_some()) != before {
            let (folder, name) =
                self.path.text.trim().split_at(self.path.text.trim().rfind(['/', '\\']).map_or(0, |slash| slash + 1));
            let extension =
                if self.partition_by.is_some() { String::new() } else { format!(".{}", self.format.extension()) };
            self.path.text = format!("{folder}{}{extension}", name.split('.').next().unwrap_or_default());
        }
    }

    fn partitions_ui(&mut self, ui: &mut Ui) {
        const WHOLE: &str = "Nothing: write one file";
        let columns =
            self.result.schema().fields().iter().map(|field| (Some(field.name().clone()), field.name().clone()));
        let shown = self.partition_by.clone().unwrap_or(WHOLE.into());
        controls::form_row(ui, "Partition by", |ui| {
            controls::choice(
                ui,
                "Partition by",
                &shown,
                ui.available_width(),
                &mut self.partition_by,
                std::iter::once((None, WHOLE.into())).chain(columns),
            )
        });
    }
}

impl Dialog for Export {
    fn title(&self) -> String {
        format!("Export {}", counted(self.result.rows(), "row"))
    }

    fn width(&self) -> f32 {
        690.0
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
