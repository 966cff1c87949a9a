//! One line of the engine's figures for a run: live while it goes, final once it ends.

use egui::{Color32, Label, RichText, Role, Sense, Ui, WidgetInfo, vec2};
use lakelens_core::quantity::{bytes, counted, duration, grouped};
use lakelens_core::{ErrorKind, Lakelens, Progress};

use crate::state::Run;
use crate::widgets::controls::{from_left, from_right, paint_bar};
use crate::widgets::icons;
use crate::widgets::theme::{self, palette};

pub fn run_strip_ui(ui: &mut Ui, lakelens: &Lakelens, run: &Run) {
    let (colors, progress) = (palette(ui), run.job.progress());
    ui.spacing_mut().item_spacing.x = 14.0;
    match run.job.outcome() {
        None => phase_ui(ui, &progress),
        Some(Ok(())) => headline(
            ui,
            icons::PASSED,
            colors.accent,
            &run.shown.as_ref().map_or("Done".into(), |shown| counted(shown.original.rows(), "row")),
        ),
        Some(Err(error)) if error.kind == ErrorKind::Cancelled => {
            headline(ui, icons::SKIPPED, colors.muted, "Cancelled")
        }
        Some(Err(_)) => headline(ui, icons::FAILED, colors.danger, "Failed"),
    }
    from_right(ui, |ui| {
        memory_ui(ui, lakelens.memory_limit(), run, &progress);
        from_left(ui, |ui| {
            ui.add(
                Label::new(RichText::new(figures(&progress, run.is_running())).size(12.0).color(colors.muted))
                    .truncate(),
            );
        });
    });
}

pub fn phase_ui(ui: &mut Ui, progress: &Progress) {
    let label = progress.fraction.map_or(progress.phase.label().into(), |fraction| {
        format!("{} {:.0}%", progress.phase.label(), (fraction * 100.0).floor())
    });
    gauge(ui, "Progress", 96.0, progress.fraction, palette(ui).accent);
    ui.label(RichText::new(label).font(theme::strong(12.5)));
}

fn headline(ui: &mut Ui, icon: &str, color: Color32, text: &str) {
    ui.scope(|ui| {
        ui.spacing_mut().item_spacing.x = 6.0;
        ui.label(RichText::new(icon).font(theme::icon()).color(color));
        ui.label(RichText::new(text).font(theme::strong(12.5)));
    });
}

fn figures(progress: &Progress, is_running: bool) -> String {
    let mut parts = vec![duration(progress.elapsed)];
    if is_running && progress.rows > 0 {
        parts.push(format!("{} so far", counted(progress.rows, "row")));
    }
    if progress.files_read + progress.files_pruned > 0 {
        parts.push(format!("{} read, {} pruned", counted(progress.files_read, "file"), grouped(progress.files_pruned)));
    }
    if progress.rows_scanned > 0 {
        parts.push(format!("{} scanned", counted(progress.rows_scanned, "row")));
    }
    if progress.bytes_fetched > 0 {
        let rate = progress.bytes_fetched as f64 / progress.elapsed.as_secs_f64().max(0.001);
        parts.push(format!("{} at {}/s", bytes(progress.bytes_fetched), bytes(rate as u64)));
    }
    parts.join("  ·  ")
}

fn memory_ui(ui: &mut Ui, limit: u64, run: &Run, progress: &Progress) {
    let colors = palette(ui);
    let (used, caption) =
        if run.is_running() { (progress.memory_bytes, "Memory") } else { (progress.peak_memory_bytes, "Peak") };
    let has_spilled = progress.spilled_bytes > 0;
    ui.spacing_mut().item_spacing.x = 8.0;
    gauge(
        ui,
        "Memory in use",
        48.0,
        Some(used as f32 / limit as f32),
        if has_spilled { colors.warning } else { colors.accent },
    );
    ui.label(RichText::new(format!("{caption} {}", bytes(used))).size(12.0).color(colors.muted))
        .on_hover_text(format!("What the query's operators hold, of {}", bytes(limit)));
    if has_spilled {
        let free = run
            .spill_room
            .as_ref()
            .and_then(|room| room.value())
            .map(|free| format!(", {} free", bytes(free.saturating_sub(progress.spilled_bytes))));
        let spiller = progress.spiller.as_ref().map(|name| format!(" in {}", name.to_lowercase())).unwrap_or_default();
        let text = match run.is_running() {
            true => format!("Spilling {}{spiller}{}", bytes(progress.spilled_bytes), free.unwrap_or_default()),
            false => format!("Spilled {}{spiller}", bytes(progress.spilled_bytes)),
        };
        ui.add_space(6.0);
        ui.label(RichText::new(text).font(theme::strong(12.0)).color(colors.warning))
            .on_hover_text("The query outgrew the memory limit, and went on using the disk");
        ui.label(RichText::new(icons::DISK).font(theme::icon()).color(colors.warning));
    }
}

fn gauge(ui: &mut Ui, label: &str, width: f32, fraction: Option<f32>, color: Color32) {
    let (rect, response) = ui.allocate_exact_size(vec2(width, 5.0), Sense::hover());
    response.widget_info(|| WidgetInfo {
        value: fraction.map(|fraction| f64::from(fraction) * 100.0),
        ..WidgetInfo::labeled(Role::ProgressIndicator, true, label)
    });
    paint_bar(ui, rect, fraction, color);
}
