//! The table inspector. Only its preview reads any of the table's rows.

mod layout;
mod overview;
mod schema;
mod snapshots;

use egui::{Frame, Margin, Panel, RichText, Ui};

use super::{Cx, padded, results};
use crate::command::{Command, TabCommand};
use crate::state::{Run, Scope, Section, TableTab};
use crate::widgets::controls::{self, from_right};
use crate::widgets::icons;
use crate::widgets::surfaces;
use crate::widgets::theme::palette;

const SECTIONS: [(Section, &str); 8] = [
    (Section::Overview, "Overview"),
    (Section::Schema, "Schema"),
    (Section::Snapshots, "Snapshots"),
    (Section::Partitions, "Partitions"),
    (Section::Files, "Files"),
    (Section::Properties, "Properties"),
    (Section::Health, "Health"),
    (Section::Preview, "Preview"),
];

pub fn table_ui(ui: &mut Ui, cx: &mut Cx, table: &mut TableTab, run: Option<&mut Run>) {
    let frame = Frame::new().fill(palette(ui).canvas).inner_margin(Margin { left: 12, right: 20, top: 14, bottom: 0 });
    Panel::top("table title").resizable(false).frame(frame).show(ui, |ui| title_ui(ui, cx, table));
    let Some(info) = table.info.value() else {
        return match table.info.error() {
            Some(error) => padded(ui, |ui| results::error_ui(ui, cx, error, false)),
            None => controls::empty_state(ui, icons::TABLE, "Loading…", "Asking the catalog for this table."),
        };
    };
    let run = run.filter(|_| table.shown_sql == table.section_sql());
    match table.section {
        Section::Overview => page(ui, |ui| overview::overview_ui(ui, cx, &table.name, info)),
        Section::Schema => page(ui, |ui| schema::schema_ui(ui, info)),
        Section::Snapshots => page(ui, |ui| snapshots::snapshots_ui(ui, cx, table, info)),
        Section::Properties => page(ui, |ui| overview::properties_ui(ui, info)),
        Section::Preview => run.into_iter().for_each(|run| results::section_rows_ui(ui, cx, run, "First rows")),
        Section::Partitions | Section::Files | Section::Health => layout::layout_ui(ui, cx, table, run),
    }
}

fn page(ui: &mut Ui, contents: impl FnOnce(&mut Ui)) {
    Frame::new().inner_margin(Margin { left: 20, right: 20, top: 18, bottom: 0 }).show(ui, contents);
}

fn title_ui(ui: &mut Ui, cx: &mut Cx, table: &mut TableTab) {
    ui.horizontal(|ui| {
        ui.add_space(8.0);
        ui.heading(&table.name.id.name);
        ui.label(RichText::new(format!("{}.{}", table.name.connection, table.name.id.namespace.join("."))).weak());
        from_right(ui, |ui| {
            if let Some(info) = table.info.value() {
                cx.on_click(controls::primary_button(ui, icons::CODE, "Query"), || {
                    Command::RunInNewTab(info.preview_sql.clone())
                });
            }
            cx.on_click(controls::icon_button(ui, icons::REFRESH, "Reload table"), || {
                TabCommand::Run(Scope::All).into()
            });
        });
    });
    let is_view = table.info.value().is_some_and(|info| info.is_view);
    let sections: Vec<_> = SECTIONS
        .into_iter()
        .filter(|(section, _)| !is_view || matches!(section, Section::Overview | Section::Preview))
        .collect();
    ui.allocate_ui_with_layout(
        egui::vec2(ui.available_width(), 36.0),
        egui::Layout::left_to_right(egui::Align::Center),
        |ui| {
            if surfaces::section_tabs(ui, &mut table.section, &sections) {
                ui.ctx().request_repaint();
            }
        },
    );
}
