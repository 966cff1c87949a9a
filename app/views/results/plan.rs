//! The operator tree, with what each step has done so far.

use egui::{Align, Color32, Rect, Role, ScrollArea, Sense, Stroke, Ui, WidgetInfo, vec2};
use lakelens_core::PlanStep;
use lakelens_core::quantity::{bytes, duration, grouped};

use crate::state::Run;
use crate::widgets::controls::{empty_state, paint_bar, paint_line};
use crate::widgets::icons;
use crate::widgets::theme::{self, GUTTER, palette};

const LINE: f32 = 28.0;
const FIGURE_WIDTH: f32 = 88.0;
const BAR_WIDTH: f32 = 64.0;

pub(super) fn plan_ui(ui: &mut Ui, run: &Run) {
    let (colors, steps, is_running) = (palette(ui), run.job.plan(), run.is_running());
    let Some((costliest, longest)) = steps.iter().map(|step| step.time).enumerate().max_by_key(|(_, time)| *time)
    else {
        return empty_state(ui, icons::PLAN, "No plan", "A plan shows here once a query has started to run.");
    };
    ui.spacing_mut().item_spacing.y = 0.0;
    let (header, _) = ui.allocate_exact_size(vec2(ui.available_width(), LINE), Sense::hover());
    let titles = ["Rows", "Time", if is_running { "Memory" } else { "Peak memory" }, "Spilled"];
    for (title, cell) in titles.into_iter().zip(cells(header)) {
        paint_line(ui, cell, Align::Max, title, theme::small(), colors.faint);
    }
    paint_line(ui, header.shrink2(vec2(GUTTER + 8.0, 0.0)), Align::Min, "Step", theme::small(), colors.faint);
    ui.painter().hline(header.x_range(), header.bottom() - 0.5, Stroke::new(1.0, colors.line));
    let deepest = steps.iter().map(|step| step.depth).max().unwrap_or(0).max(1);
    let indent = (header.width() * 0.22 / deepest as f32).min(14.0);
    ScrollArea::vertical().auto_shrink(false).show_rows(ui, LINE, steps.len(), |ui, listed| {
        for index in listed {
            let share = steps[index].time.as_secs_f32() / longest.as_secs_f32().max(1e-9);
            step_ui(ui, &steps[index], indent, share, index == costliest && !longest.is_zero(), is_running);
        }
    });
}

/// The places of rows, time, memory and spill. The time's bar lies between the second and the third.
fn cells(line: Rect) -> [Rect; 4] {
    [3.0 * FIGURE_WIDTH + BAR_WIDTH, 2.0 * FIGURE_WIDTH + BAR_WIDTH, FIGURE_WIDTH, 0.0].map(|inset| {
        let right = line.right() - GUTTER - 8.0 - inset;
        Rect::from_x_y_ranges(right - FIGURE_WIDTH..=right, line.y_range())
    })
}

fn step_ui(ui: &mut Ui, step: &PlanStep, indent: f32, share: f32, is_costliest: bool, is_running: bool) {
    let (colors, (line, response)) =
        (palette(ui), ui.allocate_exact_size(vec2(ui.available_width(), LINE), Sense::hover()));
    let size = |count: u64| if count == 0 { String::new() } else { bytes(count) };
    let memory = size(if is_running { step.memory_bytes } else { step.peak_memory_bytes });
    let figures = [grouped(step.rows), duration(step.time), memory, size(step.spilled_bytes)];
    response.widget_info(|| {
        let spill = if step.spilled_bytes > 0 { ", spills" } else { "" };
        WidgetInfo::labeled(
            Role::TreeItem,
            true,
            format!("{}: {} rows{spill}{}", step.name, figures[0], if is_costliest { ", costliest" } else { "" }),
        )
    });
    let fill = if is_costliest {
        colors.warning.gamma_multiply(0.08)
    } else if response.hovered() {
        colors.chrome
    } else {
        Color32::TRANSPARENT
    };
    ui.painter().rect_filled(line, 0, fill);
    let (cells, start) = (cells(line), line.left() + GUTTER + 8.0);
    for level in 0..step.depth {
        ui.painter().vline(start + level as f32 * indent + 3.5, line.y_range(), Stroke::new(1.0, colors.line));
    }
    let text = line.with_min_x(start + step.depth as f32 * indent).with_max_x(cells[0].left());
    let (name, color) = if is_costliest {
        (format!("{}  {}", step.name, icons::COSTLIEST), colors.warning)
    } else {
        (step.name.clone(), colors.text)
    };
    let used = paint_line(ui, text, Align::Min, &name, theme::strong(12.5), color) + 10.0;
    paint_line(ui, text.with_min_x(text.left() + used), Align::Min, &step.detail, theme::small(), colors.faint);
    for (place, (figure, cell)) in figures.iter().zip(cells).enumerate() {
        paint_line(ui, cell, Align::Max, figure, theme::cell(), if place == 3 { colors.warning } else { colors.text });
    }
    let bar = Rect::from_min_size(cells[1].right_center() + vec2(10.0, -2.0), vec2(BAR_WIDTH - 14.0, 4.0));
    paint_bar(ui, bar, Some(share), if is_costliest { colors.warning } else { colors.accent });
    if !step.detail.is_empty() {
        response.on_hover_text(&step.detail);
    }
}
