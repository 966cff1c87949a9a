//! The shared end of a dialog that runs a statement: its text, its progress and its buttons.

use egui::Ui;
use lakelens_core::quantity::counted;
use lakelens_core::{Caller, ErrorKind};

use crate::command::Command;
use crate::state::{Branch, Run};
use crate::views::{Cx, run_strip};
use crate::widgets::theme::palette;
use crate::widgets::{controls, icons};

#[derive(Default)]
pub struct StatementRunner {
    run: Option<Run>,
    sql: String,
}

impl StatementRunner {
    pub fn is_running(&self) -> bool {
        self.run.as_ref().is_some_and(Run::is_running)
    }

    fn has_succeeded(&self) -> bool {
        self.run.as_ref().is_some_and(|run| matches!(run.job.outcome(), Some(Ok(()))))
    }

    pub fn has_failed_at(&self, sql: Option<&str>) -> bool {
        sql == Some(&self.sql) && self.run.as_ref().is_some_and(|run| matches!(run.job.outcome(), Some(Err(_))))
    }

    /// Whether the form above should be locked.
    pub fn is_busy_or_done(&self) -> bool {
        self.is_running() || self.has_succeeded()
    }

    pub fn status_ui(&mut self, ui: &mut Ui, cx: &mut Cx, sql: Option<&str>) {
        sql.into_iter().for_each(|sql| controls::sql_preview(ui, sql));
        // A failure says nothing about a form that has been changed since.
        if !self.is_busy_or_done() && sql != Some(&self.sql) {
            self.run = None;
        }
        let Some(run) = &mut self.run else { return };
        let outcome = run.job.outcome();
        cx.commands
            .extend(run.poll(cx.lakelens).iter().map(|connection| Command::Refresh(Some(Branch::root(connection)))));
        match outcome {
            None => {
                let progress = run.job.progress();
                ui.horizontal(|ui| {
                    run_strip::phase_ui(ui, &progress);
                    controls::muted(ui, counted(progress.rows, "row"));
                });
                ui.ctx().request_repaint_after(cx.progress_interval);
            }
            Some(Ok(())) => {
                let notes = run.reports.last().map(|report| report.progress.notes.join("\n")).unwrap_or_default();
                let message = run.reports.last().and_then(|report| report.message.as_deref());
                controls::notice(
                    ui,
                    icons::PASSED,
                    palette(ui).accent,
                    message.unwrap_or("Done"),
                    Some(notes.as_str()).filter(|notes| !notes.is_empty()),
                );
            }
            Some(Err(error)) if error.kind == ErrorKind::Cancelled => {
                controls::notice(ui, icons::INFO, palette(ui).muted, "Cancelled before anything was saved.", None)
            }
            Some(Err(error)) => controls::error_notice(ui, &lakelens_core::Error { position: None, ..error }),
        }
    }

    /// `sql` is `None` until the form is filled in.
    pub fn buttons_ui(&mut self, ui: &mut Ui, cx: &mut Cx, verb: &str, sql: Option<String>) {
        if self.has_succeeded() {
            cx.on_click(controls::primary_button(ui, "", "Done"), || Command::CloseDialog);
            if let Some(undo) = self.run.as_ref().and_then(|run| run.reports.last()?.undo.clone())
                && controls::button(ui, icons::UNDO, "Undo").on_hover_text(&undo).clicked()
            {
                cx.commands.extend([Command::CloseDialog, Command::RunInNewTab(undo)]);
            }
            return;
        }
        let start =
            ui.add_enabled_ui(sql.is_some() && !self.is_running(), |ui| controls::primary_button(ui, "", verb)).inner;
        let is_entered = start.enabled() && controls::is_entered(ui) && !verb.starts_with("Replace");
        if controls::button(ui, "", "Cancel").clicked() {
            self.cancel_or_close(cx);
        } else if let Some(sql) = sql.filter(|_| start.clicked() || is_entered) {
            self.sql.clone_from(&sql);
            self.run = Some(Run::start(cx.lakelens, sql, Caller::User, None));
        }
    }

    pub fn cancel_or_close(&self, cx: &mut Cx) {
        match self.run.as_ref().filter(|run| run.is_running()) {
            Some(run) => run.job.cancel(),
            None => cx.commands.push(Command::CloseDialog),
        }
    }
}
