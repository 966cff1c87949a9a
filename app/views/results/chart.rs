//! A chart of the result, with the controls that choose what it shows.

use std::sync::Arc;

use arrow::datatypes::{Field, Schema};
use egui::{ColorImage, Frame, Id, Margin, Panel, Rect, RichText, Ui};
use lakelens_core::{ChartKind, ChartSpec, is_quantity};

use crate::command::Command;
use crate::state::Shown;
use crate::views::{Cx, padded, strip};
use crate::widgets::controls::{self, empty_state, from_right};
use crate::widgets::icons;
use crate::widgets::plot::plot_ui;
use crate::widgets::theme::palette;

const KINDS: [(ChartKind, &str); 4] = [
    (ChartKind::Bar, "Bar"),
    (ChartKind::Line, "Line"),
    (ChartKind::Scatter, "Scatter"),
    (ChartKind::Histogram, "Histogram"),
];

pub(super) fn chart_ui(ui: &mut Ui, cx: &mut Cx, shown: &mut Shown) {
    let mut wants_image = false;
    strip(ui, Panel::top("chart controls").show_separator_line(false), 48.0, palette(ui).canvas, |ui| {
        from_right(ui, |ui| {
            let can_save = shown.chart.value().is_some();
            wants_image = ui
                .add_enabled_ui(can_save, |ui| controls::icon_button(ui, icons::IMAGE, "Save as PNG…"))
                .inner
                .clicked();
            controls::from_left(ui, |ui| {
                egui::ScrollArea::horizontal()
                    .show(ui, |ui| controls_ui(ui, shown.result.schema(), &mut shown.chart_spec));
            });
        });
    });
    let spec = shown.chart_spec.clone();
    let (chart, area) = (
        shown.chart.get(spec.clone(), |spec| cx.lakelens.chart(Arc::clone(&shown.result), spec.clone())),
        ui.available_rect_before_wrap(),
    );
    match (chart.value(), chart.error()) {
        (Some(chart), _) if chart.series.iter().all(|(_, points)| points.is_empty()) => {
            empty_state(ui, icons::CHART, "Nothing to draw", "These columns have no values. Choose others.");
        }
        (Some(chart), _) => {
            Frame::new().inner_margin(Margin { left: 12, right: 20, top: 6, bottom: 6 }).show(ui, |ui| {
                chart.note.as_ref().map(|note| ui.label(RichText::new(note).small().weak()));
                plot_ui(ui, (shown.result.name(), format!("{spec:?}")), chart, spec.kind, ui.available_height(), true);
            });
        }
        (_, Some(error)) => padded(ui, |ui| controls::error_notice(ui, error)),
        _ => empty_state(ui, icons::CHART, "Reading every row…", "The chart covers the whole result."),
    }
    cx.commands.extend(capture(ui, area, wants_image).map(Command::SaveImage));
}

/// Asks for the pixels of `area`, and returns them in a later frame.
fn capture(ui: &Ui, area: Rect, is_asked: bool) -> Option<Arc<ColorImage>> {
    let (ctx, id, scale) = (ui.ctx().clone(), Id::unique("chart image"), ui.pixels_per_point());
    if is_asked {
        ui.ctx().request_screenshot(move |screen| {
            let image = Some(Arc::new(screen.region(&area.shrink(1.0), Some(scale))));
            ctx.data_mut(|data| _ = data.insert_temp(id, image));
            ctx.request_repaint();
        });
    }
    ui.data_mut(|data| data.remove_temp(id)).flatten()
}

fn controls_ui(ui: &mut Ui, schema: &Schema, spec: &mut ChartSpec) {
    let mut kind = spec.kind;
    if ui.allocate_ui(egui::vec2(320.0, 30.0), |ui| controls::segmented(ui, &mut kind, &KINDS)).inner {
        *spec = ChartSpec::of_kind(schema, kind);
    }
    let columns = |none: Option<&str>, fits: fn(&Field) -> bool| -> Vec<(Option<usize>, String)> {
        let fitting = schema.fields().iter().enumerate().filter(|(_, field)| fits(field));
        none.map(|label| (None, label.into()))
            .into_iter()
            .chain(fitting.map(|(index, field)| (Some(index), field.name().clone())))
            .collect()
    };
    let mut x = Some(spec.x);
    choice_ui(ui, "X", &mut x, columns(None, if kind == ChartKind::Bar { |_| true } else { is_quantity }));
    spec.x = x.unwrap_or(0);
    if kind != ChartKind::Histogram {
        choice_ui(
            ui,
            "Y",
            &mut spec.y,
            columns((kind != ChartKind::Scatter).then_some("Row count"), |field| field.data_type().is_numeric()),
        );
    }
    if spec.y.is_some() && matches!(kind, ChartKind::Bar | ChartKind::Line) {
        choice_ui(ui, "As", &mut spec.aggregate, ChartSpec::AGGREGATES.map(|name| (name, name.into())).into());
    }
    if matches!(kind, ChartKind::Line | ChartKind::Scatter) {
        choice_ui(ui, "Split by", &mut spec.split, columns(Some("None"), |field| !field.data_type().is_floating()));
    }
}

fn choice_ui<T: PartialEq + Copy>(ui: &mut Ui, name: &str, value: &mut T, choices: Vec<(T, String)>) {
    let shown = choices.iter().find(|(choice, _)| choice == value).map_or("Choose".into(), |(_, label)| label.clone());
    controls::labelled_choice(ui, name, &shown, value, choices.into_iter());
}
