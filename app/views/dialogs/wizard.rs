//! The connection wizard: a form for each kind of catalog, and a test that says which step fails.

use std::sync::mpsc::{Receiver, channel};

use egui::{Label, RichText, Ui};
use lakelens_core::{Auth, Connection, ConnectionKind, Imported, Lakelens, Preset, SecretSlot, Step, StepOutcome};

use super::Dialog;
use super::wizard_keys::KeysForm;
use crate::command::Command;
use crate::state::Remote;
use crate::views::Cx;
use crate::widgets::controls::{self, form_field, form_row};
use crate::widgets::icons;
use crate::widgets::theme::{self, palette};

pub struct Wizard {
    form: Connection,
    is_editing: bool,
    pasted: String,
    preset: Option<Preset>,
    importable: Remote<Vec<(String, lakelens_core::Result<Imported>)>>,
    keys: KeysForm,
    buckets: Remote<Vec<String>>,
    test: Option<Test>,
    saving: Remote<()>,
    /// Set when something new appears at the bottom, which may be out of view.
    wants_scroll: bool,
}

struct Test {
    /// What was tested. Once the form differs, the ticks no longer apply.
    connection: Connection,
    task: Remote<()>,
    incoming: Receiver<StepOutcome>,
    outcomes: Vec<StepOutcome>,
}

impl Wizard {
    pub fn new(lakelens: &Lakelens, saved: Option<Connection>) -> Self {
        let (is_editing, form) = (saved.is_some(), saved.unwrap_or_default());
        let keys = KeysForm::new(lakelens, &form, is_editing);
        Self {
            form,
            is_editing,
            pasted: String::new(),
            preset: None,
            importable: if is_editing { Remote::default() } else { Remote::new(lakelens.pyiceberg_catalogs(None)) },
            keys,
            buckets: Remote::default(),
            test: None,
            saving: Remote::default(),
            wants_scroll: false,
        }
    }

    /// The form, without stray spaces and without what its current kind does not show.
    fn connection(&self) -> Connection {
        let mut connection = self.form.clone();
        let Connection {
            name,
            uri,
            warehouse,
            prefix,
            region,
            s3_endpoint,
            client_id,
            token_uri,
            scope,
            signing_name,
            profile,
            access_key_id,
            ..
        } = &mut connection;
        if self.keys.has_own_keys {
            profile.clear()
        } else {
            access_key_id.clear()
        }
        for text in [
            name,
            uri,
            warehouse,
            prefix,
            region,
            s3_endpoint,
            client_id,
            token_uri,
            scope,
            signing_name,
            profile,
            access_key_id,
        ] {
            *text = text.trim().to_owned();
        }
        connection.fill_from_service();
        if connection.kind.is_database() {
            [&mut connection.host, &mut connection.database, &mut connection.user]
                .into_iter()
                .for_each(|text| *text = text.trim().into());
            (connection.writable, connection.has_password) = (false, self.keys.has_password(&self.form));
        }
        connection
    }

    fn form_ui(&mut self, ui: &mut Ui, cx: &Cx) {
        if !self.is_editing {
            let hint = "Paste a table bucket ARN, a URL or the path of a .pyiceberg.yaml";
            let names_file = |pasted: &str| [".yaml", ".yml"].iter().any(|end| pasted.trim().ends_with(end));
            match (controls::field(ui, "ARN or URL", &mut self.pasted, hint).changed(), names_file(&self.pasted)) {
                (true, true) => {
                    self.importable = Remote::new(
                        cx.lakelens.pyiceberg_catalogs(Some(lakelens_core::expand_home(self.pasted.trim()))),
                    )
                }
                (true, false) => _ = self.form.fill_from(&self.pasted),
                (false, true) => {
                    self.importable.error().into_iter().for_each(|error| controls::error_notice(ui, error))
                }
                (false, false) => {}
            }
            self.import_ui(ui);
        }
        let kinds = ConnectionKind::ALL.map(|kind| (kind, kind.label()));
        let lakes = kinds.iter().filter(|(kind, _)| !kind.is_database()).count();
        if kinds
            .chunks(lakes)
            .fold(false, |is_picked, kinds| controls::segmented(ui, &mut self.form.kind, kinds) | is_picked)
        {
            self.keys.has_own_keys |= self.form.kind == ConnectionKind::SeaweedFs && !self.is_editing;
        }
        ui.add_space(2.0);
        form_field(ui, "Name", &mut self.form.name, "Used in SQL, as in name.namespace.table");
        match self.form.kind {
            ConnectionKind::S3Tables | ConnectionKind::Glue => self.aws_ui(ui, cx),
            ConnectionKind::SeaweedFs => {
                form_field(ui, "Catalog URL", &mut self.form.uri, "http://127.0.0.1:8181");
                form_field(ui, "S3 endpoint", &mut self.form.s3_endpoint, "http://127.0.0.1:8333");
                form_field(ui, "Table bucket", &mut self.form.warehouse, "analytics");
                self.keys.aws_keys_ui(ui, &mut self.form, "Credentials");
            }
            ConnectionKind::Rest => self.rest_ui(ui),
            ConnectionKind::ClickHouse | ConnectionKind::Postgres | ConnectionKind::MySql => {
                return self.database_ui(ui);
            }
            ConnectionKind::S3 => {
                form_field(ui, "Bucket", &mut self.form.warehouse, "s3://bucket, or s3://bucket/folder");
                form_field(ui, "S3 endpoint", &mut self.form.s3_endpoint, "AWS, unless another is given");
                form_field(ui, "Region", &mut self.form.region, "The bucket's own");
                self.keys.aws_keys_ui(ui, &mut self.form, "Credentials");
            }
        }
        form_row(ui, "Access", |ui| {
            controls::segmented(ui, &mut self.form.writable, &[(false, "Read-only"), (true, "Read and write")])
        });
    }

    fn import_ui(&mut self, ui: &mut Ui) {
        self.importable.poll();
        let Some(catalogs) = self.importable.value() else { return };
        ui.horizontal_wrapped(|ui| {
            controls::muted(ui, "From PyIceberg:");
            for (name, imported) in catalogs {
                let button = ui.add_enabled_ui(imported.is_ok(), |ui| controls::button(ui, icons::PLUS, name)).inner;
                match imported {
                    Ok(imported) if button.clicked() => self.form = self.keys.adopt(&self.form, imported),
                    Ok(_) => {}
                    Err(reason) => _ = button.on_disabled_hover_text(&reason.message),
                }
            }
        });
    }

    fn aws_ui(&mut self, ui: &mut Ui, cx: &Cx) {
        self.keys.aws_keys_ui(ui, &mut self.form, "Credentials");
        form_field(ui, "Region", &mut self.form.region, "The profile's region");
        if self.form.kind == ConnectionKind::Glue {
            form_field(
                ui,
                "Catalog id",
                &mut self.form.warehouse,
                "111122223333, or 111122223333:s3tablescatalog/bucket",
            );
        } else {
            form_row(ui, "Table bucket", |ui| {
                controls::from_right(ui, |ui| {
                    if ui
                        .add_enabled_ui(!self.buckets.is_pending(), |ui| controls::button(ui, "", "Find buckets"))
                        .inner
                        .clicked()
                    {
                        let connection = self.connection();
                        self.buckets
                            .load(cx.lakelens.table_buckets(connection.clone(), self.keys.secrets(&connection)));
                    }
                    let found = self.buckets.value().map_or(&[][..], Vec::as_slice);
                    controls::field_with_choices(
                        ui,
                        "Table bucket",
                        &mut self.form.warehouse,
                        "arn:aws:s3tables:region:account:bucket/name",
                        found,
                    );
                });
            });
            if self.buckets.poll()
                && self.form.warehouse.is_empty()
                && let Some(first) = self.buckets.value().and_then(|found| found.first())
            {
                self.form.fill_from(first);
            }
            self.buckets.error().into_iter().for_each(|error| controls::error_notice(ui, error));
            if self.buckets.value().is_some_and(Vec::is_empty) {
                controls::notice(
                    ui,
                    icons::INFO,
                    palette(ui).muted,
                    "This account has no table buckets in this region.",
                    None,
                );
            }
        }
        let has_own_endpoints = !self.form.uri.is_empty() || !self.form.s3_endpoint.is_empty();
        more_ui(ui, "Private endpoints", has_own_endpoints, |ui| {
            form_field(ui, "Catalog URL", &mut self.form.uri, "The region's own");
            form_field(ui, "S3 endpoint", &mut self.form.s3_endpoint, "The region's own");
        });
    }

    fn database_ui(&mut self, ui: &mut Ui) {
        form_field(ui, "Host", &mut self.form.host, "db.example.com");
        let (mut port, usual) = (
            self.form.port.map(|port| port.to_string()).unwrap_or_default(),
            Connection { port: None, ..self.form.clone() }.effective_port(),
        );
        if form_field(ui, "Port", &mut port, &usual.to_string()).changed() {
            self.form.port = port.parse().ok().or(self.form.port.filter(|_| !port.is_empty()));
        }
        form_field(ui, "Database", &mut self.form.database, "The user's own");
        form_field(ui, "User", &mut self.form.user, "");
        self.keys.secret_ui(ui, &mut self.form, SecretSlot::Catalog);
        form_row(ui, "Encryption", |ui| {
            controls::segmented(ui, &mut self.form.uses_tls, &[(true, "TLS"), (false, "No encryption")])
        });
        if self.form.uses_tls {
            form_field(
                ui,
                "Authority file",
                &mut self.form.ca_file,
                "The system's authorities, unless a PEM file is named",
            );
        }
    }

    fn rest_ui(&mut self, ui: &mut Ui) {
        let services: Vec<_> =
            [(None, "Any")].into_iter().chain(Preset::ALL.map(|preset| (Some(preset), preset.label))).collect();
        if form_row(ui, "Service", |ui| controls::segmented(ui, &mut self.preset, &services)) {
            self.preset.into_iter().for_each(|preset| preset.apply(&mut self.form));
        }
        form_field(ui, "Catalog URL", &mut self.form.uri, "https://example.com/api/catalog");
        form_field(
            ui,
            "Warehouse",
            &mut self.form.warehouse,
            self.preset.map_or("If the catalog has several", |preset| preset.warehouse_hint),
        );
        form_row(ui, "Sign in", |ui| {
            controls::segmented(ui, &mut self.form.auth, &Auth::ALL.map(|auth| (auth, auth.label())))
        });
        match self.form.auth {
            Auth::None => {}
            Auth::Bearer => self.keys.secret_ui(ui, &mut self.form, SecretSlot::Catalog),
            Auth::OAuth2 => {
                form_field(ui, "Client id", &mut self.form.client_id, "");
                self.keys.secret_ui(ui, &mut self.form, SecretSlot::Catalog);
                form_field(ui, "Scope", &mut self.form.scope, "catalog");
                form_field(ui, "Token URL", &mut self.form.token_uri, "The catalog's own");
            }
            Auth::SigV4 => _ = form_field(ui, "Signing name", &mut self.form.signing_name, "execute-api"),
        }
        more_ui(ui, "Storage, keys and prefix", self.form.auth == Auth::SigV4, |ui| {
            form_field(ui, "S3 endpoint", &mut self.form.s3_endpoint, "What the catalog says, else AWS");
            form_field(ui, "Region", &mut self.form.region, "What the catalog says");
            self.keys.aws_keys_ui(ui, &mut self.form, "Keys");
            form_field(ui, "Prefix", &mut self.form.prefix, "What the catalog says");
        });
    }
}

/// Settings that most people leave alone.
fn more_ui(ui: &mut Ui, title: &str, is_needed: bool, contents: impl FnOnce(&mut Ui)) {
    let id = ui.scope_id().with(title);
    let is_open = is_needed || ui.data(|data| data.get_temp(id)).unwrap_or(false);
    let opens = is_open || form_row(ui, "", |ui| ui.link(title)).clicked();
    ui.data_mut(|data| data.insert_temp(id, opens));
    if is_open {
        contents(ui);
    }
}

impl Test {
    /// Returns whether there is news.
    fn poll(&mut self) -> bool {
        let (has_ended, before) = (self.task.poll(), self.outcomes.len());
        self.outcomes.extend(self.incoming.try_iter());
        has_ended || self.outcomes.len() > before
    }

    fn ui(&self, ui: &mut Ui) {
        let colors = palette(ui);
        ui.separator();
        ui.scope(|ui| {
            (ui.spacing_mut().item_spacing.y, ui.spacing_mut().interact_size.y) = (0.0, 22.0);
            for (index, step) in Step::ALL.iter().enumerate() {
                let (icon, color, verdict, detail) = match self.outcomes.get(index) {
                    Some(StepOutcome::Passed(detail)) => (icons::PASSED, colors.accent, "passed", detail.as_str()),
                    Some(StepOutcome::Skipped(reason)) => (icons::SKIPPED, colors.muted, "skipped", reason.as_str()),
                    Some(StepOutcome::Failed(_)) => (icons::FAILED, colors.danger, "failed", ""),
                    None if index == self.outcomes.len() && self.task.is_pending() => {
                        (icons::PENDING, colors.accent, "running", "trying…")
                    }
                    None => (icons::PENDING, colors.faint, "not run", ""),
                };
                ui.horizontal(|ui| {
                    ui.label(RichText::new(icon).font(theme::icon()).color(color)).widget_info(|| {
                        egui::WidgetInfo::labeled(egui::Role::Image, true, format!("{}: {verdict}", step.label()))
                    });
                    ui.label(RichText::new(step.label()).color(if index < self.outcomes.len() {
                        colors.text
                    } else {
                        colors.muted
                    }));
                    ui.add(Label::new(RichText::new(detail).weak()).truncate());
                });
            }
        });
        self.task.error().into_iter().for_each(|error| controls::error_notice(ui, error));
    }
}

impl Dialog for Wizard {
    fn title(&self) -> String {
        if self.is_editing { "Edit connection" } else { "Connect a catalog" }.into()
    }

    fn width(&self) -> f32 {
        660.0
    }

    fn body_ui(&mut self, ui: &mut Ui, cx: &mut Cx) {
        self.keys.poll(&mut self.form);
        self.form_ui(ui, cx);
        let current = Connection { name: String::new(), writable: false, ..self.connection() };
        self.test.take_if(|test| test.connection != current);
        if let Some(test) = &mut self.test {
            self.wants_scroll |= test.poll();
            test.ui(ui);
        }
        if self.saving.poll() {
            self.wants_scroll = true;
            if self.saving.value().is_some() {
                cx.commands.extend([Command::CloseDialog, Command::ConnectionsChanged(Some(self.connection().name))]);
            }
        }
        self.saving.error().into_iter().for_each(|error| controls::error_notice(ui, error));
        if std::mem::take(&mut self.wants_scroll) {
            ui.scroll_to_cursor(Some(egui::Align::Max));
        }
    }

    fn buttons_ui(&mut self, ui: &mut Ui, cx: &mut Cx) {
        let connection = self.connection();
        if controls::primary_button(ui, "", "Save").clicked() || controls::is_entered(ui) {
            self.saving.load(cx.lakelens.save_connection(connection.clone(), self.keys.secrets(&connection)));
        }
        cx.on_click(controls::button(ui, "", "Cancel"), || Command::CloseDialog);
        if ui
            .with_layout(egui::Layout::left_to_right(egui::Align::Center), |ui| {
                controls::button(ui, icons::PLAY, "Test")
            })
            .inner
            .clicked()
        {
            let (sender, incoming) = channel();
            let task =
                cx.lakelens.test_connection(connection.clone(), self.keys.secrets(&connection), move |outcome| {
                    sender.send(outcome).unwrap_or_default()
                });
            let connection = Connection { name: String::new(), writable: false, ..connection };
            self.test = Some(Test { connection, task: Remote::new(task), incoming, outcomes: Vec::new() });
            (self.saving, self.wants_scroll) = (Remote::default(), true);
        }
    }
}
