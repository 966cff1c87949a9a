//! Draws a chart in the house style.

use std::ops::RangeInclusive;

use chrono::{DateTime, Datelike, NaiveDate};
use egui::{Rangef, RichText, Role, Ui, WidgetInfo};
use egui_plot::{AxisHints, Bar, BarChart, Corner, GridInput, GridMark, HoverPosition, Legend, Line, Plot, Points};
use lakelens_core::quantity::counted;
use lakelens_core::{Chart, ChartKind};

use super::controls::one_line;
use super::theme::{self, palette};

const DAY: f64 = 86_400.0;
/// The room for a label under the axis.
const LABEL_WIDTH: f32 = 84.0;

/// A chart without `is_main` has no titles, and can be neither moved nor zoomed.
pub fn plot_ui(ui: &mut Ui, id: impl egui::AsIdSalt, chart: &Chart, kind: ChartKind, height: f32, is_main: bool) {
    let (colors, width) = (palette(ui), ui.available_width() - 60.0);
    let slot = width / chart.categories.len().max(1) as f32;
    let longest = chart.categories.iter().map(|name| name.chars().count()).max().unwrap_or(0) as f32 * 6.6 + 12.0;
    let every = (longest.min(LABEL_WIDTH * 1.4) / slot).ceil().max(1.0);
    let x_text = move |x: f64, step: f64| match chart.categories.get(x.round().max(0.0) as usize) {
        Some(name) => name.clone(),
        None if chart.is_time => time_text(x, step),
        None => number_text(x, step),
    };
    let x_marks = move |input: GridInput| match chart.categories.len() {
        0 => marks(input.bounds, f64::from(width / LABEL_WIDTH), chart.is_time),
        count => (0..count)
            .step_by(every as usize)
            .map(|place| GridMark { value: place as f64, step_size: every.into() })
            .collect(),
    };
    let title = |text: &str| RichText::new(if is_main { text } else { "" }).font(theme::small()).color(colors.muted);
    let axis = |hints: AxisHints<'static>| {
        hints.tick_label_font(theme::small()).tick_label_color(colors.muted).label_spacing(Rangef::new(1.0, 2.0))
    };
    let x_axis =
        axis(AxisHints::new_x()).label(title(&chart.x_title)).formatter(move |mark, _: &RangeInclusive<f64>| {
            let (text, room) = (
                x_text(mark.value, mark.step_size),
                if chart.categories.is_empty() { 40 } else { (slot * every / 6.8) as usize },
            );
            if text.chars().count() > room { format!("{}…", one_line(&text, room.saturating_sub(1))) } else { text }
        });
    let y_axis = axis(AxisHints::new_y())
        .label(title(&chart.y_title))
        .min_thickness(40.0)
        .formatter(|mark, _| number_text(mark.value, mark.step_size));
    let has_bars = matches!(kind, ChartKind::Bar | ChartKind::Histogram);
    let mut plot = Plot::new(id)
        .height(height)
        .show_background(false)
        .show_crosshair(false)
        .show_grid([kind == ChartKind::Scatter, true])
        .grid_color(colors.line)
        .grid_fade(0.0)
        .grid_spacing(Rangef::new(1.0, 2.0))
        .custom_x_axes(vec![x_axis])
        .custom_y_axes(vec![y_axis])
        .x_grid_spacer(x_marks)
        .y_grid_spacer(move |input| marks(input.bounds, f64::from(height / 56.0).max(2.5), false))
        .set_margin_fraction(egui::vec2(0.02, 0.05))
        .allow_zoom(is_main && !has_bars)
        .allow_drag(is_main && !has_bars)
        .allow_boxed_zoom(is_main && !has_bars)
        .allow_axis_zoom_drag(false)
        .allow_scroll(false)
        .label_formatter(move |hovered| match hovered {
            HoverPosition::NearDataPoint { plot_name, position, .. } => Some(
                format!("{plot_name}\n{}\n{}", x_text(position.x, 0.0), number_text(position.y, 0.0)).trim().to_owned(),
            ),
            HoverPosition::Elsewhere { .. } => None,
        });
    if chart.series.len() > 1 {
        plot = plot.legend(Legend::default().position(Corner::LeftTop).background_alpha(0.85));
    }
    let shown = plot.show(ui, |plot| {
        for ((name, points), color) in chart.series.iter().zip(colors.series) {
            match kind {
                ChartKind::Line if points.len() > 1 => {
                    // A band would fill the wedge before two points that share a pixel's width.
                    plot.line(Line::new(name, points.clone()).color(color).width(1.6).allow_band(false))
                }
                ChartKind::Line | ChartKind::Scatter => {
                    let radius = if points.len() > 1000 { 1.6 } else { 3.0 };
                    plot.points(Points::new(name, points.clone()).color(color.gamma_multiply(0.8)).radius(radius));
                }
                ChartKind::Bar | ChartKind::Histogram => {
                    let (width, half) =
                        (chart.bar_width * if kind == ChartKind::Bar { 1.0 } else { 0.9 }, chart.bar_width / 2.0);
                    let label = |x: f64| {
                        if kind == ChartKind::Bar {
                            x_text(x, 0.0)
                        } else {
                            format!("{} to {}", x_text(x - half, 0.0), x_text(x + half, 0.0))
                        }
                    };
                    let bar = |&[x, y]: &[f64; 2]| {
                        Bar::new(x, y).name(label(x)).width(width).fill(color).stroke(egui::Stroke::NONE)
                    };
                    let tip = |bar: &Bar, _: &BarChart| format!("{}\n{}", bar.name, number_text(bar.value, 0.0));
                    plot.bar_chart(
                        BarChart::new(name, points.iter().map(bar).collect()).element_formatter(Box::new(tip)),
                    );
                }
            }
        }
    });
    let marks = counted(
        chart.series.iter().map(|(_, points)| points.len() as u64).sum(),
        if has_bars { "bar" } else { "point" },
    );
    shown.response.widget_info(|| {
        WidgetInfo::labeled(Role::Image, true, format!("Chart of {} by {}, {marks}", chart.y_title, chart.x_title))
    });
}

/// At most about `count` round values within `bounds`.
fn marks((low, high): (f64, f64), count: f64, is_time: bool) -> Vec<GridMark> {
    let least = (high - low) / count.max(1.0);
    if !least.is_normal() {
        return Vec::new();
    }
    if is_time && least > 14.0 * DAY {
        let months = [1, 2, 3, 6, 12, 24, 60, 120, 600, 1200]
            .into_iter()
            .find(|months| f64::from(*months) * 30.0 * DAY >= least)
            .unwrap_or(12_000);
        let month_of =
            |x: f64| DateTime::from_timestamp(x as i64, 0).map_or(0, |time| time.year() * 12 + time.month0() as i32);
        let start_of = |month: i32| {
            Some(
                NaiveDate::from_ymd_opt(month / 12, month as u32 % 12 + 1, 1)?
                    .and_hms_opt(0, 0, 0)?
                    .and_utc()
                    .timestamp() as f64,
            )
        };
        let starts = (month_of(low) / months..=month_of(high) / months).filter_map(|index| start_of(index * months));
        return starts.map(|value| GridMark { value, step_size: f64::from(months) * 30.5 * DAY }).collect();
    }
    let steps: Vec<_> = match is_time && least > 1.0 {
        true => vec![5.0, 15.0, 60.0, 300.0, 900.0, 3600.0, 10_800.0, 21_600.0, DAY, 2.0 * DAY, 7.0 * DAY, 14.0 * DAY],
        false => [1.0, 2.0, 5.0, 10.0].map(|digit| digit * 10f64.powf(least.log10().floor())).into(),
    };
    let step_size = steps.into_iter().find(|step| *step >= least).unwrap_or(least);
    ((low / step_size).ceil() as i64..=(high / step_size).floor() as i64)
        .map(|index| GridMark { value: index as f64 * step_size, step_size })
        .collect()
}

/// As exact as marks `step` apart need. A step of 0 is for a tooltip.
fn time_text(seconds: f64, step: f64) -> String {
    let pattern = match step / DAY {
        360.0.. => "%Y",
        28.0.. => "%b %Y",
        1.0.. => "%b %-d",
        0.0 if seconds % DAY == 0.0 => "%Y-%m-%d",
        0.0 => "%Y-%m-%d %H:%M:%S",
        _ if seconds % DAY == 0.0 => "%b %-d",
        _ if step >= 60.0 => "%H:%M",
        _ => "%H:%M:%S%.f",
    };
    DateTime::from_timestamp_millis((seconds * 1000.0).round() as i64)
        .map(|time| time.format(pattern).to_string())
        .unwrap_or_default()
}

fn number_text(value: f64, step: f64) -> String {
    let units = [(1e12, "T"), (1e9, "B"), (1e6, "M"), (1e3, "k")];
    let (unit, suffix) =
        units.into_iter().find(|(unit, _)| value.abs() >= *unit && step >= unit / 10.0).unwrap_or((1.0, ""));
    // Twelve digits hide the noise of binary fractions.
    let rounded: f64 = format!("{:.11e}", value / unit).parse().unwrap_or(value);
    if rounded == 0.0 || (1e-6..1e15).contains(&rounded.abs()) {
        format!("{}{suffix}", rounded + 0.0)
    } else {
        format!("{rounded:e}{suffix}")
    }
}
