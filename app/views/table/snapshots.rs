//! A table's commits on a timeline. What each offers is a query that opens in a tab.

use egui::{Label, RichText, ScrollArea, Sense, Stroke, Ui, vec2};
use lakelens_core::quantity::{counted, grouped, instant};
use lakelens_core::{SnapshotInfo, TableInfo};

use crate::command::Command;
use crate::state::TableTab;
use crate::views::Cx;
use crate::widgets::controls::{self, from_right};
use crate::widgets::icons;
use crate::widgets::surfaces;
use crate::widgets::theme::{self, palette};

const ENTRY_HEIGHT: f32 = 54.0;

pub(super) fn snapshots_ui(ui: &mut Ui, cx: &mut Cx, table: &TableTab, info: &TableInfo) {
    if info.snapshots.is_empty() {
        return controls::empty_state(
            ui,
            icons::HISTORY,
            "No snapshots yet",
            "The first rows that are written make one.",
        );
    }
    surfaces::caption(
        ui,
        &format!("{}, newest first, in {}", counted(info.snapshots.len() as u64, "snapshot"), cx.lakelens.time_zone()),
    );
    ui.spacing_mut().item_spacing.y = 0.0;
    ScrollArea::vertical().auto_shrink(false).show_rows(ui, ENTRY_HEIGHT, info.snapshots.len(), |ui, listed| {
        for index in listed {
            let layout = egui::Layout::left_to_right(egui::Align::Center);
            ui.allocate_ui_with_layout(vec2(ui.available_width(), ENTRY_HEIGHT), layout, |ui| {
                marker_ui(ui, info.snapshots[index].is_current, index > 0, index + 1 < info.snapshots.len());
                ui.push_id(index, |ui| entry_ui(ui, cx, table, &info.snapshots[index]));
            });
        }
    });
}

fn marker_ui(ui: &mut Ui, is_current: bool, has_newer: bool, has_older: bool) {
    let (colors, (rect, _)) = (palette(ui), ui.allocate_exact_size(vec2(20.0, ENTRY_HEIGHT), Sense::hover()));
    let dot = rect.center() - vec2(0.0, 9.0);
    let extent = if has_newer { rect.top() } else { dot.y }..=if has_older { rect.bottom() } else { dot.y };
    ui.painter().vline(dot.x, extent, Stroke::new(1.5, colors.outline));
    let (fill, edge) = if is_current { (colors.accent, colors.accent) } else { (colors.canvas, colors.faint) };
    ui.painter().circle(dot, 4.5, fill, Stroke::new(1.5, edge));
}

fn entry_ui(ui: &mut Ui, cx: &mut Cx, table: &TableTab, snapshot: &SnapshotInfo) {
    let (colors, id) = (palette(ui), snapshot.id);
    from_right(ui, |ui| {
        ui.add_space(8.0);
        let changes = controls::button(ui, icons::CHANGES, "Rows changed")
            .on_hover_text("The rows added and removed since the previous snapshot");
        cx.on_click(changes, || {
            Command::RunInNewTab(format!(
                "SELECT *\nFROM {} FOR VERSION AS OF {id}\nLIMIT 10000",
                table.metadata_table("changes")
            ))
        });
        cx.on_click(controls::button(ui, icons::HISTORY, "Query as of here"), || {
            Command::RunInNewTab(format!("SELECT *\nFROM {} FOR VERSION AS OF {id}\nLIMIT 100", table.name))
        });
        if snapshot.is_ancestor && !snapshot.is_current {
            let button = controls::icon_button(ui, icons::UNDO, "Roll back to here");
            cx.on_click(button, || {
                Command::OpenInNewTab(format!("ALTER TABLE {} ROLLBACK TO SNAPSHOT {id}", table.name))
            });
        }
        ui.vertical(|ui| {
            (ui.spacing_mut().interact_size.y, ui.spacing_mut().item_spacing) = (18.0, vec2(10.0, 1.0));
            ui.style_mut().wrap_mode = Some(egui::TextWrapMode::Truncate);
            ui.add_space(9.0);
            ui.horizontal(|ui| {
                ui.label(
                    RichText::new(instant(snapshot.timestamp_ms, &cx.lakelens.time_zone())).font(theme::strong(13.0)),
                );
                controls::muted(ui, &snapshot.operation);
                for (sign, rows, color) in
                    [("+", snapshot.added_rows, colors.string), ("−", snapshot.removed_rows, colors.danger)]
                {
                    (rows > 0).then(|| ui.label(RichText::new(format!("{sign}{}", grouped(rows))).color(color)));
                }
                for name in
                    snapshot.is_current.then_some("current").into_iter().chain(snapshot.refs.iter().map(String::as_str))
                {
                    surfaces::badge(ui, name);
                }
            });
            let total =
                snapshot.total_rows.map(|rows| format!("{} in all  ·  ", counted(rows, "row"))).unwrap_or_default();
            ui.add(Label::new(RichText::new(format!("{total}{id}")).small().weak()).selectable(true));
        });
    });
}
