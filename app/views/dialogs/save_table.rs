//! Saves a kept result as an Iceberg table, or appends it to one.

use std::sync::Arc;

use egui::Ui;
use lakelens_core::quantity::counted;
use lakelens_core::{Connection, LOCAL, Lakelens, Listing, ResultSet, quote_name};

use super::Dialog;
use super::statement::StatementRunner;
use crate::state::Remote;
use crate::views::Cx;
use crate::widgets::controls;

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
    appends: bool,
    runner: StatementRunner,
}

impl SaveTable {
    pub fn new(lakelens: &Lakelens, source: Source, saved: &[Connection]) -> Self {
        Self {
            table: source.suggested_name.clone(),
            source,
            connections: std::iter::once((LOCAL.into(), true))
                .chain(
                    saved
                        .iter()
                        .filter(|saved| saved.kind != lakelens_core::ConnectionKind::S3)
                        .map(|saved| (saved.name.clone(), saved.writable)),
                )
                .collect(),
            connection: LOCAL.into(),
            namespaces: Remote::new(lakelens.list(LOCAL.into(), Vec::new())),
            namespace: String::new(),

            appends: false,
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
        Some(match self.known_namespaces().iter().any(|known| [known.as_str()] == levels[..]) {
            _ if self.appends => format!("INSERT INTO {table} BY NAME\n{rows}"),
            true => format!("CREATE TABLE {table} AS\n{rows}"),
            false => format!("CREATE SCHEMA IF NOT EXISTS {namespace};\nCREATE TABLE {table} AS\n{rows}"),
        })
    }

    fn form_ui(&mut self, ui: &mut Ui, cx: &mut Cx) {
        controls::form_row(ui, "Save as", |ui| {
            controls::segmented(ui, &mut self.appends, &[(false, "A new table"), (true, "More rows in a table")])
        });
        controls::form_row(ui, "Connection", |ui| {
            let menu = controls::drop_down("connection")
                .width(ui.available_width())
                .selected_text(self.connection.as_str())
                .show_ui(ui, |ui| {
                    for (name, is_writable) in &self.connections {
                        let choice = ui
                            .add_enabled_ui(*is_writable, |ui| {
                                ui.selectable_value(&mut self.connection, name.clone(), name.as_str())
                            })
                            .inner;
                        if choice.on_disabled_hover_text("This connection is read-only").changed() {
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
    }
}

impl Dialog for SaveTable {
    fn title(&self) -> String {
        format!("Save {} as an Iceberg table", self.source.description)
    }

    fn body_ui(&mut self, ui: &mut Ui, cx: &mut Cx) {
        if self.namespaces.poll()
            && self.namespace.is_empty()
            && let [only] = self.known_namespaces()
        {
            self.namespace = only.clone();
        }
        ui.add_enabled_ui(!self.runner.is_busy_or_done(), |ui| self.form_ui(ui, cx));
        self.namespaces.error().into_iter().for_each(|error| controls::error_notice(ui, error));
        self.runner.status_ui(ui, cx, self.sql().as_deref());
    }

    fn buttons_ui(&mut self, ui: &mut Ui, cx: &mut Cx) {
        self.runner.buttons_ui(ui, cx, if self.appends { "Append" } else { "Create table" }, self.sql());
    }

    fn is_writing(&self) -> bool {
        self.runner.is_running()
    }

    fn escape(&mut self, cx: &mut Cx) {
        self.runner.cancel_or_close(cx);
    }
}
