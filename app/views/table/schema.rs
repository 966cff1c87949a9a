//! A table's columns, and how they came to be.

use egui::{Align, Label, Layout, RichText, ScrollArea, Ui};
use egui_extras::{Column, TableBuilder};
use lakelens_core::TableInfo;
use lakelens_core::quantity::counted;

use crate::widgets::icons;
use crate::widgets::surfaces;
use crate::widgets::theme::{self, ROW_HEIGHT, palette};

pub(super) fn schema_ui(ui: &mut Ui, info: &TableInfo) {
    ui.spacing_mut().item_spacing.x = 28.0;
    ui.columns_const(|[columns, history]| {
        columns_ui(columns, info);
        history.with_layout(Layout::top_down(Align::Min), |ui| {
            surfaces::caption(ui, "History");
            ScrollArea::vertical().id_salt("schema history").auto_shrink(false).show(ui, |ui| {
                for (id, changes) in &info.schema_changes {
                    surfaces::card(ui, |ui| {
                        ui.label(RichText::new(format!("Schema {id}")).small().weak());
                        changes.iter().for_each(|change| _ = ui.add(Label::new(change).wrap()));
                    });
                }
            });
        });
    });
}

pub(super) fn columns_ui(ui: &mut Ui, info: &TableInfo) {
    let (colors, name_width) = (palette(ui), (ui.available_width() * 0.42).min(260.0));
    surfaces::caption(ui, &counted(info.columns.len() as u64, "column"));
    ui.spacing_mut().item_spacing = egui::vec2(8.0, 0.0);
    let table = TableBuilder::new(ui)
        .cell_layout(Layout::left_to_right(Align::Center))
        .auto_shrink(false)
        .striped(true)
        .column(Column::exact(18.0))
        .column(Column::exact(name_width).clip(true))
        .column(Column::remainder().clip(true));
    table.body(|body| {
        body.rows(ROW_HEIGHT, info.columns.len(), |mut row| {
            let column = &info.columns[row.index()];
            row.col(|ui| {
                _ = ui.label(RichText::new(icons::for_type(&column.type_name)).font(theme::icon()).color(colors.faint))
            });
            row.col(|ui| _ = ui.add(Label::new(&column.name).truncate().selectable(true)));
            row.col(|ui| {
                let type_name = format!("{}{}", column.type_name, if column.is_required { " not null" } else { "" });
                ui.add(Label::new(RichText::new(type_name).font(theme::cell()).color(colors.muted)).truncate());
                column.comment.as_ref().map(|comment| ui.add(Label::new(RichText::new(comment).weak()).truncate()));
            });
        });
    });
}
