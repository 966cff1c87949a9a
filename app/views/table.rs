//! A table tab: its size, its schema and its first rows.

use egui::{Align, Frame, Label, Layout, Margin, Panel, RichText, Ui};
use egui_extras::{Column, TableBuilder};
use lakelens_core::TableInfo;
use lakelens_core::quantity::{bytes, counted, grouped};

use super::{Cx, padded, results, run_strip, strip};
use crate::command::Command;
use crate::state::{Run, TableTab};
use crate::widgets::controls::{self, from_right};
use crate::widgets::icons;
use crate::widgets::theme::{self, GUTTER, ROW_HEIGHT, palette};

pub fn table_ui(ui: &mut Ui, cx: &mut Cx, table: &TableTab, preview: Option<&mut Run>) {
    let colors = palette(ui);
    Panel::top("table summary")
        .resizable(false)
        .frame(Frame::new().fill(colors.canvas).inner_margin(Margin::symmetric(20, 16)))
        .show(ui, |ui| {
            ui.horizontal(|ui| {
                ui.heading(&table.name.id.name);
                ui.label(
                    RichText::new(format!("{}.{}", table.name.connection, table.name.id.namespace.join("."))).weak(),
                );
                from_right(ui, |ui| {
                    if let Some(info) = table.info.value() {
                        cx.on_click(controls::primary_button(ui, icons::CODE, "Query"), || {
                            Command::RunInNewTab(info.preview_sql.clone())
                        });
                    }
                    cx.on_click(controls::icon_button(ui, icons::REFRESH, "Reload table"), || Command::Run);
                });
            });
            table.info.value().filter(|info| !info.is_view).into_iter().for_each(|info| facts_ui(ui, info));
        });
    let Some(info) = table.info.value() else {
        return match table.info.error() {
            Some(error) => padded(ui, |ui| controls::error_notice(ui, error)),
            None => controls::empty_state(ui, icons::TABLE, "Loading…", "Asking the catalog for this table."),
        };
    };
    let caption = |ui: &mut Ui, title: &str, detail: String| {
        ui.label(RichText::new(title).font(theme::strong(12.5)));
        ui.label(RichText::new(detail).size(12.0).color(colors.muted));
    };
    Panel::left("schema").default_size(300.0).size_range(200.0..=600.0).frame(Frame::new().fill(colors.canvas)).show(
        ui,
        |ui| {
            strip(ui, Panel::top("schema title"), 36.0, colors.chrome, |ui| {
                caption(ui, "Schema", counted(info.columns.len() as u64, "column"))
            });
            Frame::new().inner_margin(Margin::symmetric(GUTTER as i8, 6)).show(ui, |ui| schema_ui(ui, info));
        },
    );
    if let Some(run) = preview {
        strip(ui, Panel::top("preview title"), 36.0, colors.chrome, |ui| {
            caption(ui, "Preview", run.whole_result().map(|result| counted(result.rows(), "row")).unwrap_or_default());
            if run.is_running() {
                run_strip::phase_ui(ui, &run.job.progress());
            }
        });
        results::results_ui(ui, cx, run);
    }
}

fn facts_ui(ui: &mut Ui, info: &TableInfo) {
    let delete_files = info.delete_files.filter(|files| *files > 0);
    let facts = [
        (if delete_files.is_some() { "Rows before deletes" } else { "Rows" }, info.rows.map(grouped)),
        ("Size", info.bytes.map(bytes)),
        ("Data files", info.data_files.map(grouped)),
        ("Delete files", delete_files.map(grouped)),
        ("Snapshots", Some(grouped(info.snapshots))),
        ("Partitioned by", Some(info.partitioning.join(", ")).filter(|fields| !fields.is_empty())),
        ("Last commit", info.updated.clone()),
        ("Format", Some(format!("v{}", info.format_version))),
    ];
    ui.add_space(2.0);
    egui::ScrollArea::horizontal().id_salt("facts").show(ui, |ui| {
        ui.horizontal_top(|ui| {
            ui.spacing_mut().item_spacing = egui::vec2(32.0, 3.0);
            for (caption, value) in facts.into_iter().filter_map(|(caption, value)| Some((caption, value?))) {
                ui.vertical(|ui| {
                    ui.label(RichText::new(caption).small().weak());
                    ui.label(RichText::new(value).font(theme::strong(14.0)));
                });
            }
        });
    });
    ui.add(Label::new(RichText::new(&info.location).font(theme::cell()).weak()).truncate().selectable(true));
}

fn schema_ui(ui: &mut Ui, info: &TableInfo) {
    let colors = palette(ui);
    ui.spacing_mut().item_spacing.y = 0.0;
    let table = TableBuilder::new(ui)
        .cell_layout(Layout::left_to_right(Align::Center))
        .auto_shrink(false)
        .column(Column::exact(16.0))
        .columns(Column::remainder().clip(true), 2);
    table.body(|body| {
        body.rows(ROW_HEIGHT, info.columns.len(), |mut row| {
            let column = &info.columns[row.index()];
            row.col(|ui| {
                _ = ui.label(RichText::new(icons::for_type(&column.type_name)).font(theme::icon()).color(colors.faint))
            });
            row.col(|ui| {
                let name = ui.add(Label::new(&column.name).truncate());
                column.comment.as_ref().map(|comment| name.on_hover_text(comment));
            });
            let type_name = format!("{}{}", column.type_name, if column.is_required { " not null" } else { "" });
            row.col(|ui| {
                _ = from_right(ui, |ui| {
                    ui.add(Label::new(RichText::new(type_name).font(theme::cell()).color(colors.muted)).truncate())
                })
            });
        });
    });
}
