//! The columns of the table that Save as table will write, and the choices of how a new one is laid out.

use egui::{DragValue, Label, RichText, ScrollArea, Ui, vec2};
use lakelens_core::{PreviewColumn, quote_name, quote_text};

use crate::widgets::controls::{self, form_row};
use crate::widgets::theme::{self, palette};
use crate::widgets::{icons, surfaces};

const ROW_HEIGHT: f32 = 30.0;
const VISIBLE_ROWS: f32 = 5.5;
const WIDTHS: [f32; 3] = [190.0, 130.0, 176.0];

#[derive(Clone, Copy, PartialEq, Eq)]
enum Transform {
    Value,
    Year,
    Month,
    Day,
    Hour,
    Bucket,
    Truncate,
}

impl Transform {
    fn name(self) -> &'static str {
        ["value", "year", "month", "day", "hour", "bucket", "truncate"][self as usize]
    }

    fn all_for(type_name: &str) -> &'static [Self] {
        use Transform::*;
        match type_name.split(['(', '<', '[']).next().unwrap_or_default() {
            "timestamp" | "timestamptz" => &[Year, Month, Day, Hour, Value, Bucket],
            "date" => &[Value, Year, Month, Bucket],
            "int" | "long" | "decimal" | "string" | "binary" => &[Value, Bucket, Truncate],
            "time" | "uuid" | "fixed" => &[Value, Bucket],
            "boolean" => &[Value],
            _ => &[],
        }
    }
}

/// Columns are known by their names in the query, and kept in the order in which they were chosen.
#[derive(Default)]
pub struct TableDesign {
    /// With the number of buckets, or the width.
    partitions: Vec<(String, Transform, u32)>,
    /// With whether it is descending.
    order: Vec<(String, bool)>,
    properties: Vec<(String, String)>,
}

impl TableDesign {
    /// The clauses of a `CREATE TABLE`, each on a new line.
    pub fn clauses(&self) -> String {
        let partitions = self.partitions.iter().map(|(column, transform, number)| match transform {
            Transform::Value => quote_name(column),
            Transform::Bucket | Transform::Truncate => {
                format!("{}({number}, {})", transform.name(), quote_name(column))
            }
            _ => format!("{}({})", transform.name(), quote_name(column)),
        });
        let order = self
            .order
            .iter()
            .map(|(column, is_descending)| quote_name(column) + if *is_descending { " DESC" } else { "" });
        let properties = self.properties.iter().filter(|(key, _)| !key.trim().is_empty());
        let properties =
            properties.map(|(key, value)| format!("{} = {}", quote_text(key.trim()), quote_text(value.trim())));
        let clauses: [(_, Vec<_>); 3] = [
            ("PARTITIONED BY", partitions.collect()),
            ("ORDER BY", order.collect()),
            ("TBLPROPERTIES", properties.collect()),
        ];
        clauses
            .iter()
            .filter(|(_, items)| !items.is_empty())
            .map(|(words, items)| format!("\n{words} ({})", items.join(", ")))
            .collect()
    }

    pub fn columns_ui(&mut self, ui: &mut Ui, columns: &[PreviewColumn], is_new: bool) {
        surfaces::card(ui, |ui| {
            ui.horizontal(|ui| {
                let captions = ["Column", "Type", if is_new { "Partition by" } else { "Filled from" }];
                captions
                    .into_iter()
                    .zip(WIDTHS)
                    .for_each(|(caption, width)| cell(ui, width, 16.0, |ui| surfaces::caption(ui, caption)));
                is_new.then(|| surfaces::caption(ui, "Sort"));
            });
            (ui.spacing_mut().item_spacing.y, ui.spacing_mut().interact_size.y) = (0.0, 24.0);
            let height = ROW_HEIGHT * VISIBLE_ROWS.min(columns.len() as f32);
            let list = ScrollArea::vertical()
                .id_salt("columns")
                .auto_shrink([false, true])
                .max_height(height)
                .min_scrolled_height(height);
            list.show_rows(ui, ROW_HEIGHT, columns.len(), |ui, listed| {
                columns[listed].iter().for_each(|column| _ = ui.horizontal(|ui| self.column_ui(ui, column, is_new)));
            });
        });
    }

    fn column_ui(&mut self, ui: &mut Ui, column: &PreviewColumn, is_new: bool) {
        let text = |ui: &mut Ui, text: RichText| _ = ui.add(Label::new(text).truncate());
        cell(ui, WIDTHS[0], ROW_HEIGHT, |ui| {
            text(ui, RichText::new(&column.name));
            if let Some(old) = column.source.as_ref().filter(|source| is_new && **source != column.name) {
                text(ui, RichText::new(format!("was {old}")).small().weak());
            }
        });
        cell(ui, WIDTHS[1], ROW_HEIGHT, |ui| {
            text(ui, RichText::new(&column.type_name).font(theme::cell()).color(palette(ui).muted))
        });
        match (&column.source, is_new) {
            (Some(source), true) => {
                cell(ui, WIDTHS[2], ROW_HEIGHT, |ui| self.partition_ui(ui, source, &column.type_name));
                (!column.type_name.contains('<')).then(|| self.order_ui(ui, source));
            }
            (Some(source), false) => text(ui, RichText::new(source)),
            (None, _) => text(ui, RichText::new("Left empty").color(palette(ui).warning)),
        }
    }

    fn partition_ui(&mut self, ui: &mut Ui, column: &str, type_name: &str) {
        let (place, possible) =
            (self.partitions.iter().position(|(other, ..)| other == column), Transform::all_for(type_name));
        let mut chosen = place.map(|place| self.partitions[place].1);
        let name = |choice: Option<Transform>| choice.map_or("no", Transform::name);
        let choices =
            [None].into_iter().chain(possible.iter().copied().map(Some)).map(|choice| (choice, name(choice).into()));
        if !possible.is_empty()
            && controls::choice(ui, &format!("Partition by {column}"), name(chosen), 96.0, &mut chosen, choices)
        {
            self.partitions.retain(|(other, ..)| other != column);
            self.partitions.extend(chosen.map(|transform| (column.into(), transform, 16)));
        } else if let Some((_, transform @ (Transform::Bucket | Transform::Truncate), number)) =
            place.map(|place| &mut self.partitions[place])
        {
            ui.add(DragValue::new(number).range(1..=1_000_000))
                .accessible_name(format!("Size of the {} of {column}", transform.name()));
        }
    }

    fn order_ui(&mut self, ui: &mut Ui, column: &str) {
        let mut chosen = self.order.iter().find(|(other, _)| other == column).map(|(_, is_descending)| *is_descending);
        let name = |choice: Option<bool>| {
            choice.map_or("no", |is_descending| if is_descending { "descending" } else { "ascending" })
        };
        let choices = [None, Some(false), Some(true)].into_iter().map(|choice| (choice, name(choice).into()));
        if controls::choice(ui, &format!("Sort by {column}"), name(chosen), 112.0, &mut chosen, choices) {
            self.order.retain(|(other, _)| other != column);
            self.order.extend(chosen.map(|is_descending| (column.into(), is_descending)));
        }
    }

    pub fn properties_ui(&mut self, ui: &mut Ui) {
        let mut number = 0;
        self.properties.retain_mut(|(key, value)| {
            number += 1;
            form_row(ui, "Property", |ui| {
                cell(ui, 270.0, ui.available_height(), |ui| {
                    _ = controls::field(ui, &format!("Property {number}"), key, "write.target-file-size-bytes")
                });
                controls::from_right(ui, |ui| {
                    let is_removed =
                        controls::icon_button(ui, icons::CLOSE, &format!("Remove property {number}")).clicked();
                    controls::field(ui, &format!("Value of property {number}"), value, "Value");
                    !is_removed
                })
            })
        });
        if ui.link("Add a property").clicked() {
            self.properties.push(Default::default());
        }
    }
}

fn cell(ui: &mut Ui, width: f32, height: f32, contents: impl FnOnce(&mut Ui)) {
    ui.allocate_ui_with_layout(vec2(width, height), egui::Layout::left_to_right(egui::Align::Center), |ui| {
        ui.set_min_size(vec2(width, height));
        contents(ui);
    });
}
