//! A table's main figures, and its properties.

use crate::command::Command;
use egui::{Label, RichText, ScrollArea, Ui};
use lakelens_core::quantity::{bytes, grouped, instant};
use lakelens_core::{TableInfo, TableName, ViewDefinition, interval_text};

use super::schema;
use crate::views::Cx;
use crate::widgets::surfaces;
use crate::widgets::theme;
use crate::widgets::{controls, icons};

fn materialized_ui(ui: &mut Ui, cx: &mut Cx, name: &TableName, view: &ViewDefinition) {
    let jobs = cx.watcher.jobs().and_then(Result::ok).unwrap_or_default();
    let is_on = jobs.iter().any(|status| status.job.table == name.parts() && view.is_run_by(&status.job));
    let schedule =
        view.every_seconds.map_or("on request".into(), |seconds| format!("every {}", interval_text(seconds)));
    ui.horizontal(|ui| {
        let state =
            if is_on { format!("refreshed {schedule}") } else { "which does not run until you switch it on".into() };
        controls::muted(ui, format!("A materialized view, {state}."));
        controls::from_right(ui, |ui| match is_on {
            true => cx.on_click(controls::button(ui, icons::REFRESH, "Refresh the view"), || {
                Command::RunInNewTab(format!("REFRESH MATERIALIZED VIEW {name}"))
            }),
            false => cx.on_click(controls::button(ui, icons::PLAY, "Switch on"), || {
                Command::RunQuietly(format!("ALTER MATERIALIZED VIEW {name} ENABLE"))
            }),
        });
    });
    ScrollArea::vertical().id_salt("definition").max_height(110.0).show(ui, |ui| controls::sql_preview(ui, &view.sql));
    ui.add_space(6.0);
}

pub(super) fn overview_ui(ui: &mut Ui, cx: &mut Cx, name: &TableName, info: &TableInfo) {
    info.materialized.iter().for_each(|view| materialized_ui(ui, cx, name, view));
    if !info.is_view {
        let delete_files = info.delete_files.filter(|files| *files > 0);
        let figures = [
            (if delete_files.is_some() { "Rows before deletes" } else { "Rows" }, info.rows.map(grouped)),
            ("Size", info.bytes.map(bytes)),
            ("Data files", info.data_files.map(grouped)),
            ("Delete files", delete_files.map(grouped)),
            ("Snapshots", Some(grouped(info.snapshots.len() as u64))),
        ];
        surfaces::figure_cards(
            ui,
            &Vec::from_iter(figures.into_iter().filter_map(|(caption, value)| Some((caption, value?)))),
        );
        ui.add_space(6.0);
        let (current, zone) = (info.snapshots.iter().find(|snapshot| snapshot.is_current), cx.lakelens.time_zone());
        let facts = [
            (
                "Last commit",
                current.map_or("None yet".into(), |snapshot| {
                    format!("{} {zone}, {}", instant(snapshot.timestamp_ms, &zone), snapshot.operation)
                }),
            ),
            (
                "Partitioned by",
                if info.partitioning.is_empty() { "Nothing".into() } else { info.partitioning.join(", ") },
            ),
            ("Format", format!("Iceberg v{}", info.format_version)),
            ("Location", info.location.clone()),
        ];
        ui.scope(|ui| {
            ui.spacing_mut().item_spacing.y = -3.0;
            facts.into_iter().for_each(|(name, value)| {
                _ = controls::form_row(ui, name, |ui| ui.add(Label::new(value).truncate().selectable(true)))
            });
        });
        ui.add_space(8.0);
    }
    schema::columns_ui(ui, info);
}

pub(super) fn properties_ui(ui: &mut Ui, info: &TableInfo) {
    if info.properties.is_empty() {
        return controls::empty_state(
            ui,
            icons::SETTINGS,
            "No properties",
            "The table uses Iceberg's defaults. TBLPROPERTIES sets others when a table is created.",
        );
    }
    ScrollArea::vertical().auto_shrink(false).show(ui, |ui| {
        let half = ui.available_width() / 2.0;
        egui::Grid::new("properties").num_columns(2).spacing([32.0, 0.0]).max_col_width(half).show(ui, |ui| {
            for (name, value) in &info.properties {
                ui.add(
                    Label::new(RichText::new(name).font(theme::cell()).color(theme::palette(ui).muted))
                        .extend()
                        .selectable(true),
                );
                ui.add(
                    Label::new(RichText::new(controls::one_line(value, 2000)).font(theme::cell()))
                        .truncate()
                        .selectable(true),
                );
                ui.end_row();
            }
        });
    });
}
