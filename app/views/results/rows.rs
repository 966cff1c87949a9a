//! The grid with its filter, its menu of columns and its side panel.

use egui::{Frame, Panel, Popup, PopupCloseBehavior, RichText, ScrollArea, Ui};
use lakelens_core::quantity::{bytes, grouped};

use super::{cell, profile};
use crate::command::Command;
use crate::state::{Shown, Side};
use crate::views::{Cx, strip};
use crate::widgets::controls::{self, empty_state, from_right, icon_button};
use crate::widgets::grid::HEADER_HEIGHT;
use crate::widgets::icons;
use crate::widgets::surfaces;
use crate::widgets::theme::palette;

/// From right to left.
pub(super) fn tools_ui(ui: &mut Ui, shown: &mut Shown, has_grid: bool) {
    ui.spacing_mut().item_spacing.x = 2.0;
    if has_grid {
        grid_tools_ui(ui, shown);
    }
    filter_ui(ui, shown);
}

fn grid_tools_ui(ui: &mut Ui, shown: &mut Shown) {
    let mut has_side = shown.side.is_some();
    if controls::toggle_button(ui, icons::SIDE_PANEL, "Side panel", &mut has_side) {
        shown.side = has_side.then_some(Side::Column);
    }
    Popup::menu(&icon_button(ui, icons::COLUMNS, "Columns"))
        .close_behavior(PopupCloseBehavior::CloseOnClickOutside)
        .show(|ui| {
            let count = shown.grid.columns.all.len();
            ScrollArea::vertical().max_height(320.0).show_rows(
                ui,
                ui.spacing().interact_size.y,
                count,
                |ui, listed| {
                    for index in listed {
                        let mut is_shown = !shown.grid.columns.all[index].is_hidden;
                        if ui.checkbox(&mut is_shown, shown.grid.columns.all[index].name.clone()).changed() {
                            shown.grid.columns.change(|all| all[index].is_hidden = !is_shown);
                            shown.grid.clear_selection();
                        }
                    }
                },
            );
        });
}

fn filter_ui(ui: &mut Ui, shown: &mut Shown) {
    let is_switched =
        controls::toggle_button(ui, icons::CODE, "Filter by a SQL condition", &mut shown.arrangement.is_condition);
    let hint = if shown.arrangement.is_condition { "amount > 100, then Enter" } else { "Filter rows" };
    let funnel = RichText::new(format!("{} ", icons::FILTER)).color(palette(ui).faint);
    let width = (ui.available_width() - 130.0).clamp(60.0, 240.0);
    let field = ui
        .add(controls::line_edit(&mut shown.arrangement.filter, hint).prefix(funnel).desired_width(width))
        .accessible_name("Filter rows");
    // Half of a condition is only an error.
    let is_typed = field.changed() && (!shown.arrangement.is_condition || shown.arrangement.filter.is_empty());
    if is_switched || is_typed || field.lost_focus() {
        shown.arrange();
    }
    ui.add_space(6.0);
    if shown.arranging.is_some() {
        controls::muted(ui, "Arranging…");
    } else if !shown.applied.filter.trim().is_empty() {
        controls::muted(ui, format!("{} of {}", grouped(shown.result.rows()), grouped(shown.original.rows())));
    }
}

pub(super) fn rows_ui(ui: &mut Ui, cx: &mut Cx, shown: &mut Shown) {
    if shown.side.is_some() {
        let panel = Panel::right("side")
            .size_range(240.0..=(ui.available_width() * 0.6).max(240.0))
            .frame(Frame::new().fill(palette(ui).chrome));
        cx.remembered(ui, panel, ("side panel width", 0), 320.0, |ui, cx| side_ui(ui, cx, shown));
    }
    let (area, rows) = (ui.available_rect_before_wrap(), shown.result.rows());
    let (view, actions) = shown.grid.ui(ui, rows, shown.page.value(), &shown.arrangement.order);
    shown.fetch(cx.lakelens, view);
    for action in actions {
        shown.act(cx.lakelens, action);
        ui.ctx().request_repaint();
    }
    if shown.copying.poll() {
        let copied = shown.copying.value().inspect(|text| ui.ctx().copy_text((*text).clone()));
        let copied = copied.map(|text| Ok(format!("Copied {}", bytes(text.len() as u64))));
        cx.commands.extend(copied.or(shown.copying.error().cloned().map(Err)).map(Command::Notify));
    }
    if rows == 0 {
        let mut below_header =
            ui.new_child(egui::UiBuilder::new().max_rect(area.with_min_y(area.top() + HEADER_HEIGHT)));
        match shown.original.rows() {
            0 => empty_state(&mut below_header, icons::SEARCH, "No rows", "The query ran, and nothing matched."),
            _ => empty_state(
                &mut below_header,
                icons::FILTER,
                "No rows pass the filter",
                "Change it, or clear it to see them all.",
            ),
        }
    }
}

fn side_ui(ui: &mut Ui, cx: &mut Cx, shown: &mut Shown) {
    let mut side = shown.side.unwrap_or(Side::Cell);
    let mut is_open = true;
    strip(ui, Panel::top("side title"), HEADER_HEIGHT, palette(ui).chrome, |ui| {
        surfaces::section_tabs(ui, &mut side, &[(Side::Cell, "Cell"), (Side::Column, "Column")]);
        is_open = !from_right(ui, |ui| icon_button(ui, icons::CLOSE, "Close the side panel")).clicked();
    });
    shown.side = is_open.then_some(side);
    Frame::new().inner_margin(12).show(ui, |ui| {
        ui.take_available_space();
        match side {
            Side::Cell => cell::cell_ui(ui, cx, shown),
            Side::Column => profile::profile_ui(ui, cx, shown),
        }
    });
}

/// A column's name and type, above what the side panel says of it.
pub(super) fn column_title_ui(ui: &mut Ui, shown: &Shown, column: usize) {
    let column = &shown.grid.columns.all[column];
    ui.add(egui::Label::new(RichText::new(&column.name).font(crate::widgets::theme::strong(14.0))).truncate());
    ui.add(egui::Label::new(RichText::new(&column.type_name).small().weak()).truncate());
}
