//! The scheduled loads and the materialized views, with how each last ran.

use egui::{Label, RichText, Ui};
use lakelens_core::quantity::{counted, instant};
use lakelens_core::{JobStatus, interval_text};

use super::Dialog;
use crate::command::Command;
use crate::views::Cx;
use crate::widgets::controls::{self, from_right};
use crate::widgets::theme::{self, palette};
use crate::widgets::{icons, surfaces};

const EXAMPLES: &str = "COPY INTO main.events FROM 'inbox/*.csv' EVERY 5 MINUTES;\n\n\
    CREATE MATERIALIZED VIEW main.units REFRESH EVERY 1 HOUR AS\nSELECT region, sum(units) AS units FROM retail.purchases GROUP BY ALL;";

pub struct JobList;

impl Dialog for JobList {
    fn title(&self) -> String {
        "Jobs".into()
    }

    fn width(&self) -> f32 {
        680.0
    }

    fn body_ui(&mut self, ui: &mut Ui, cx: &mut Cx) {
        match cx.watcher.jobs() {
            None => _ = controls::muted(ui, "Loading…"),
            Some(Err(error)) => controls::error_notice(ui, &error),
            Some(Ok(all)) if all.is_empty() => {
                controls::muted(
                    ui,
                    "No jobs yet. A job loads new files into a table, or refreshes a materialized view:",
                );
                controls::sql_preview(ui, EXAMPLES);
                if controls::button(ui, icons::CODE, "Open these in a tab").clicked() {
                    cx.commands.extend([Command::CloseDialog, Command::OpenInNewTab(EXAMPLES.into())]);
                }
            }
            Some(Ok(all)) => {
                controls::muted(ui, "They run while this window is open, or under lakelens watch.");
                all.iter().for_each(|status| surfaces::card(ui, |ui| job_ui(ui, cx, status)));
            }
        }
    }

    fn buttons_ui(&mut self, ui: &mut Ui, cx: &mut Cx) {
        cx.on_click(controls::primary_button(ui, "", "Done"), || Command::CloseDialog);
    }
}

fn job_ui(ui: &mut Ui, cx: &mut Cx, status @ JobStatus { job, is_running }: &JobStatus) {
    let (colors, name, zone) = (palette(ui), job.table_name(), cx.lakelens.time_zone());
    ui.horizontal(|ui| {
        from_right(ui, |ui| {
            let mut button = |ui: &mut Ui, icon, label: &str, verb: &str| {
                cx.on_click(controls::icon_button(ui, icon, &format!("{label} job {}", job.id)), || {
                    Command::RunQuietly(format!("{verb} JOB {}", job.id))
                });
            };
            button(ui, icons::CLOSE, "Remove", "DROP");
            match job.every_seconds {
                Some(_) if job.is_paused => button(ui, icons::PLAY, "Resume", "RESUME"),
                Some(_) => button(ui, icons::PAUSE, "Pause", "PAUSE"),
                None => {}
            }
            let run = ui.add_enabled_ui(!is_running, |ui| controls::button(ui, "", "Run now")).inner;
            cx.on_click(run, || Command::RunQuietly(format!("RUN JOB {}", job.id)));
            surfaces::badge(ui, status.state());
            ui.with_layout(egui::Layout::left_to_right(egui::Align::Center), |ui| {
                ui.label(RichText::new(if job.is_view { icons::VIEW } else { icons::FILE }).color(colors.keyword));
                ui.add(Label::new(RichText::new(name.to_string()).font(theme::strong(13.0))).truncate());
            });
        });
    });
    ui.add(
        Label::new(RichText::new(controls::one_line(&job.sql, 300)).font(theme::cell()).color(colors.muted)).truncate(),
    );
    let last = job.last_run.as_ref().map_or("Not run yet".into(), |run| {
        let rows = if run.message.is_some() { format!(", {}", counted(run.rows, "row")) } else { String::new() };
        format!("Last run {}{rows}", instant(run.started_ms, &zone))
    });
    let next =
        job.next_run_ms().filter(|_| job.last_run.is_some()).map(|next| format!("Next run {}", instant(next, &zone)));
    let every = job.every_seconds.map(|seconds| format!("Every {}", interval_text(seconds)));
    ui.label(
        RichText::new(Vec::from_iter(every.into_iter().chain([last]).chain(next)).join("  ·  "))
            .small()
            .color(colors.muted),
    );
    if let Some(error) = job.last_run.as_ref().and_then(|run| run.error.as_ref()) {
        controls::notice(ui, icons::WARNING, colors.danger, error, None);
    }
}
