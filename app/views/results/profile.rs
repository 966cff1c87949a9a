//! A column's profile in the side panel.

use std::sync::Arc;

use egui::{Align, Role, ScrollArea, Sense, Ui, WidgetInfo, vec2};
use lakelens_core::quantity::grouped;
use lakelens_core::{ChartKind, Profile};

use super::rows::column_title_ui;
use crate::state::Shown;
use crate::views::Cx;
use crate::widgets::controls::{self, one_line, paint_line};
use crate::widgets::plot::plot_ui;
use crate::widgets::surfaces;
use crate::widgets::theme::{self, palette};

pub(super) fn profile_ui(ui: &mut Ui, cx: &mut Cx, shown: &mut Shown) {
    shown.profiled = shown.grid.cursor().map_or(shown.profiled, |(_, column)| column);
    ui.horizontal(|ui| column_title_ui(ui, shown, shown.profiled));
    if !shown.result.is_complete() {
        controls::muted(ui, "A profile covers the whole result, so it needs a query that has ended.");
        return;
    }
    let profile = shown.profile.get(shown.profiled, |column| cx.lakelens.profile(Arc::clone(&shown.result), *column));
    match (profile.value(), profile.error()) {
        (Some(profile), _) => _ = ScrollArea::vertical().auto_shrink(false).show(ui, |ui| figures_ui(ui, profile)),
        (_, Some(error)) => controls::error_notice(ui, error),
        _ => _ = controls::muted(ui, "Reading every row…"),
    }
}

fn figures_ui(ui: &mut Ui, profile: &Profile) {
    let share = |count: u64| format!("{} ({:.1}%)", grouped(count), count as f64 * 100.0 / profile.rows.max(1) as f64);
    ui.spacing_mut().item_spacing.y = 0.0;
    let mut facts =
        vec![("Rows", grouped(profile.rows)), ("Nulls", share(profile.nulls)), ("Distinct", grouped(profile.distinct))];
    facts.extend(profile.range.iter().flat_map(|range| ["Least", "Greatest"].into_iter().zip(range.clone())));
    facts.iter().for_each(|(name, value)| line_ui(ui, name, value, None));
    if let Some(histogram) = profile.histogram.as_ref().filter(|_| profile.distinct > 1) {
        ui.add_space(10.0);
        plot_ui(ui, ("profile", &histogram.x_title, profile.rows), histogram, ChartKind::Histogram, 120.0, false);
    }
    if let Some((_, most)) = profile.top_values.first().filter(|(_, most)| *most > 1) {
        ui.add_space(10.0);
        surfaces::caption(ui, "Top values");
        ui.add_space(4.0);
        for (value, rows) in &profile.top_values {
            line_ui(
                ui,
                if value.is_empty() { "(empty text)" } else { value },
                &grouped(*rows),
                Some(*rows as f32 / *most as f32),
            );
        }
    }
}

/// A name on the left and a figure on the right, over a bar if it has a `share`.
fn line_ui(ui: &mut Ui, name: &str, figure: &str, share: Option<f32>) {
    let (colors, (rect, response)) =
        (palette(ui), ui.allocate_exact_size(vec2(ui.available_width(), 23.0), Sense::hover()));
    response.widget_info(|| WidgetInfo::labeled(Role::Label, true, format!("{name}: {figure}")));
    let mut text = rect;
    if let Some(share) = share {
        ui.painter().rect_filled(
            rect.with_max_x(rect.left() + rect.width() * share).shrink2(vec2(0.0, 1.5)),
            3,
            colors.selection,
        );
        text = rect.shrink2(vec2(6.0, 0.0));
    }
    let used = paint_line(
        ui,
        text.with_min_x(text.left() + 70.0),
        Align::Max,
        &one_line(figure, 80),
        theme::cell(),
        colors.text,
    );
    let color = if share.is_some() { colors.text } else { colors.muted };
    paint_line(ui, text.with_max_x(text.right() - used - 8.0), Align::Min, &one_line(name, 80), theme::body(), color);
}
