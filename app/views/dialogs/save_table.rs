//! Saves a kept result as an Iceberg table, or puts it into one.

use std::sync::Arc;
use std::time::{Duration, Instant};

use egui::Ui;
use lakelens_core::quantity::counted;
use lakelens_core::{Connection, LOCAL, Lakelens, Listing, ResultSet, SaveMode, WritePreview, quote_name};

use super::Dialog;
use super::statement::StatementRunner;
use super::table_design::TableDesign;
use crate::state::Remote;
use crate::views::Cx;
use crate::widgets::theme::palette;
use crate::widgets::{controls, icons};

/// The catalog is not asked about a name until typing has paused.
const PREVIEW_DELAY: Duration = Duration::from_millis(200);

/// The rows to save.
pub struct Source {
    /// What goes after `FROM`.
    sql: String,
    description: String,
    suggested_name: String,
    /// Keeps it readable while the dialog is open.
    _result: Option<Arc<ResultSet>>,
}

impl Source {
    pub fn result(result: Arc<ResultSet>) -> Self {
        Self {
            sql: result.name().into(),
            description: counted(result.rows(), "row"),
            suggested_name: String::new(),
            _result: Some(result),
        }
    }

    pub fn file(call: String, name: &str) -> Self {
        let stem = name
            .split('.')
            .next()
            .unwrap_or_default()
            .to_lowercase()
            .replace(|c: char| !c.is_ascii_alphanumeric(), "_");
        Self { sql: call, description: name.into(), suggested_name: stem.trim_matches('_').into(), _result: None }
    }
}

pub struct SaveTable {
    source: Source,
    /// Each connection's name, and whether it is writable.
    connections: Vec<(String, bool)>,
    connection: String,
    namespaces: Remote<Listing>,
    namespace: String,
    table: String,
    mode: SaveMode,
    design: TableDesign,
    /// The columns as a new table would have them, for while there is no preview.
    plain: Remote<WritePreview>,
    preview: Remote<WritePreview>,
    /// The statement that `preview` is of, and when it is to be asked for if it has not been.
    previewed: (Option<String>, Option<Instant>),
    runner: StatementRunner,
}

impl SaveTable {
    pub fn new(lakelens: &Lakelens, source: Source, saved: &[Connection]) -> Self {
        Self {
            table: source.suggested_name.clone(),
            plain: Remote::new(
                lakelens.preview_write(format!("CREATE OR REPLACE TABLE {LOCAL}.main.preview AS FROM {}", source.sql)),
            ),
            source,
            connections: std::iter::once((LOCAL.into(), true))
                .chain(
                    saved
                        .iter()
                        .filter(|saved| saved.kind != lakelens_core::ConnectionKind::S3 && !saved.kind.is_database())
                        .map(|saved| (saved.name.clone(), saved.writable)),
                )
                .collect(),
            connection: LOCAL.into(),
            namespaces: Remote::new(lakelens.list(LOCAL.into(), Vec::new())),
            namespace: String::new(),
            mode: SaveMode::Create,
            design: TableDesign::default(),
            preview: Remote::default(),
            previewed: (None, None),
            runner: StatementRunner::default(),
        }
    }

    fn known_namespaces(&self) -> &[String] {
        self.namespaces.value().map_or(&[], |listing| &listing.namespaces)
    }

    fn sql(&self) -> Option<String> {
        let levels: Vec<_> = self.namespace.split('.').map(str::trim).collect();
        if levels.iter().chain([&self.table.trim()]).any(|part| part.is_empty()) || self.namespaces.is_pending() {
            return None;
        }
        let namespace = std::iter::once(self.connection.as_str())
            .chain(levels.iter().copied())
            .map(quote_name)
            .collect::<Vec<_>>()
            .join(".");
        let (table, rows) =
            (format!("{namespace}.{}", quote_name(self.table.trim())), format!("SELECT * FROM {}", self.source.sql));
        let is_known =
            self.mode == SaveMode::Append || self.known_namespaces().iter().any(|known| [known.as_str()] == levels[..]);
        let statement = self.mode.statement(&table, &self.design.clauses(), &rows);
        Some(if is_known { statement } else { format!("CREATE SCHEMA IF NOT EXISTS {namespace};\n{statement}") })
    }

    fn follow_form(&mut self, ui: &Ui, lakelens: &Lakelens) {
        if self.sql() != self.previewed.0 {
            self.previewed = (self.sql(), Some(Instant::now() + PREVIEW_DELAY));
        }
        match self.previewed.clone() {
            (None, _) => self.preview = Remote::default(),
            (Some(_), Some(due)) if due > Instant::now() => ui.ctx().request_repaint_after(PREVIEW_DELAY),
            (Some(sql), Some(_)) => {
                self.previewed.1 = None;
                self.preview.load(lakelens.preview_write(sql));
            }
            (Some(_), None) => {}
        }
        self.plain.poll();
        self.preview.poll();
    }

    fn current_preview(&self) -> Option<&WritePreview> {
        self.preview.value().filter(|_| self.previewed == (self.sql(), None) && !self.preview.is_pending())
    }

    fn consequence_ui(&self, ui: &mut Ui) {
        if let Some(error) = self.preview.error().or(self.namespaces.error()).or(self.plain.error()) {
            return controls::error_notice(ui, &lakelens_core::Error { position: None, ..error.clone() });
        }
        let Some(old) = self.preview.value().and_then(|preview| preview.existing.as_ref()) else { return };
        let rows = old.rows.map_or("rows".into(), |rows| counted(rows, "row"));
        let partitions = match old.partitioning.as_slice() {
            [] => String::new(),
            fields => format!(", partitioned by {}", fields.join(", ")),
        };
        if self.mode == SaveMode::Replace {
            let message =
                format!("This replaces its {rows} and {}{partitions}.", counted(old.columns.len() as u64, "column"));
            controls::notice(
                ui,
                icons::WARNING,
                palette(ui).warning,
                &message,
                Some("They stay in its history, and Undo brings them back."),
            );
        } else {
            controls::notice(
                ui,
                icons::INFO,
                palette(ui).muted,
                &format!("This adds to its {rows}{partitions}."),
                None,
            );
        }
    }

    fn form_ui(&mut self, ui: &mut Ui, cx: &mut Cx) {
        controls::form_row(ui, "Save as", |ui| {
            controls::segmented(
                ui,
                &mut self.mode,
                &[
                    (SaveMode::Create, "A new table"),
                    (SaveMode::Append, "More rows in a table"),
                    (SaveMode::Replace, "A replacement"),
                ],
            )
        });
        controls::form_row(ui, "Connection", |ui| {
            let menu = controls::drop_down("connection")
                .width(ui.available_width())
                .selected_text(self.connection.as_str())
                .show_ui(ui, |ui| {
                    for (name, is_writable) in &self.connections {
                        let choice = ui
                            .add_enabled_ui(*is_writable, |ui| {
                                controls::menu_choice(ui, &mut self.connection, name.clone(), name)
                            })
                            .inner;
                        if choice.on_disabled_hover_text("This connection is read-only").changed() {
                            // One of the last connection's would be created here by accident.
                            if self.namespaces.value().is_some_and(|old| old.namespaces.contains(&self.namespace)) {
                                self.namespace.clear();
                            }
                            self.namespaces = Remote::new(cx.lakelens.list(name.clone(), Vec::new()));
                        }
                    }
                });
            menu.response.accessible_name("Connection");
        });
        controls::form_row(ui, "Namespace", |ui| {
            let known = self.namespaces.value().map_or(&[][..], |listing| &listing.namespaces);
            controls::field_with_choices(ui, "Namespace", &mut self.namespace, "An existing one, or a new name", known);
        });
        controls::form_field(ui, "Table name", &mut self.table, "daily_sales");
        if let Some(preview) = self.preview.value().or(self.plain.value()) {
            self.design.columns_ui(ui, &preview.columns, self.mode != SaveMode::Append);
        }
        if self.mode != SaveMode::Append {
            self.design.properties_ui(ui);
        }
    }
}

impl Dialog for SaveTable {
    fn title(&self) -> String {
        format!("Save {} as an Iceberg table", self.source.description)
    }

    fn width(&self) -> f32 {
        700.0
    }

    fn body_ui(&mut self, ui: &mut Ui, cx: &mut Cx) {
        if self.namespaces.poll()
            && self.namespace.is_empty()
            && let [only] = self.known_namespaces()
        {
            self.namespace = only.clone();
        }
        if !self.runner.is_busy_or_done() {
            self.form_ui(ui, cx);
            self.follow_form(ui, cx.lakelens);
            (!self.runner.has_failed_at(self.sql().as_deref())).then(|| self.consequence_ui(ui));
        }
        self.runner.status_ui(ui, cx, self.sql().as_deref());
    }

    fn buttons_ui(&mut self, ui: &mut Ui, cx: &mut Cx) {
        let verb = ["Create table", "Append", "Replace table"][self.mode as usize];
        // Nothing is replaced before the user could see what.
        let sql = self.sql().filter(|_| self.mode != SaveMode::Replace || self.current_preview().is_some());
        self.runner.buttons_ui(ui, cx, verb, sql);
    }

    fn is_writing(&self) -> bool {
        self.runner.is_running()
    }

    fn escape(&mut self, cx: &mut Cx) {
        self.runner.cancel_or_close(cx);
    }
}
