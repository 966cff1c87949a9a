//! What a run gave: its rows, a chart of them, its plan and its messages.

mod cell;
mod chart;
mod plan;
mod profile;
mod rows;

use egui::{Panel, RichText, ScrollArea, Ui};
use lakelens_core::quantity::{counted, duration};
use lakelens_core::{Error, ErrorKind, Phase};

use super::{Cx, padded, run_strip, strip};
use crate::command::{Command, TabCommand};
use crate::state::{Pane, Run, Scope};
use crate::widgets::controls::{self, empty_state, from_right};
use crate::widgets::icons;
use crate::widgets::surfaces;
use crate::widgets::theme::{self, palette};

const PANES: [(Pane, &str); 4] =
    [(Pane::Results, "Results"), (Pane::Chart, "Chart"), (Pane::Plan, "Plan"), (Pane::Messages, "Messages")];

/// `can_correct` says whether the editor still holds the text that ran.
pub fn run_ui(ui: &mut Ui, cx: &mut Cx, run: &mut Run, can_correct: bool) {
    let colors = palette(ui);
    strip(ui, Panel::top("panes"), 40.0, colors.chrome, |ui| {
        surfaces::section_tabs(ui, &mut run.pane, &PANES);
        if let Some(shown) = run.shown.as_mut().filter(|_| matches!(run.pane, Pane::Results | Pane::Chart)) {
            from_right(ui, |ui| rows::tools_ui(ui, shown, run.pane == Pane::Results));
        }
    });
    strip(ui, Panel::bottom("run"), 32.0, colors.chrome, |ui| run_strip::run_strip_ui(ui, cx.lakelens, run));
    problem_ui(ui, cx, run, can_correct);
    match run.pane {
        Pane::Results => rows_ui(ui, cx, run),
        Pane::Chart => match run.shown.as_mut().filter(|shown| shown.result.is_complete()) {
            Some(shown) => chart::chart_ui(ui, cx, shown),
            None => empty_state(
                ui,
                icons::CHART,
                "No chart yet",
                "A chart covers the whole result, so it needs a query that has ended with rows.",
            ),
        },
        Pane::Plan => plan::plan_ui(ui, run),
        Pane::Messages => messages_ui(ui, cx, run),
    }
}

/// A grid for one of the inspector's sections.
pub fn section_rows_ui(ui: &mut Ui, cx: &mut Cx, run: &mut Run, title: &str) {
    strip(ui, Panel::top("section rows"), 40.0, palette(ui).chrome, |ui| {
        ui.add_space(8.0);
        ui.label(RichText::new(title).font(theme::strong(12.5)));
        run.whole_result().map(|result| controls::muted(ui, counted(result.rows(), "row")));
        if run.is_running() {
            run_strip::phase_ui(ui, &run.job.progress());
        }
        run.shown.iter_mut().for_each(|shown| from_right(ui, |ui| rows::tools_ui(ui, shown, true)));
    });
    problem_ui(ui, cx, run, false);
    rows_ui(ui, cx, run);
}

fn problem_ui(ui: &mut Ui, cx: &mut Cx, run: &Run, can_correct: bool) {
    let (outcome, shown) = (run.job.outcome(), run.shown.as_ref());
    let error = outcome.clone().and_then(Result::err).filter(|error| error.kind != ErrorKind::Cancelled);
    let error = error.or_else(|| shown?.arrange_error.clone().or(shown?.page.error().cloned()));
    // A place in SQL that is not on screen would mislead.
    let error = error.map(|error| Error { position: error.position.filter(|_| can_correct), ..error });
    let is_partial =
        outcome.is_some() && shown.is_some_and(|shown| shown.original.rows() > 0 && !shown.original.is_complete());
    let notes: Vec<_> = run.reports.iter().flat_map(|report| &report.progress.notes).map(String::as_str).collect();
    if !notes.is_empty() && run.pane != Pane::Chart {
        strip(ui, Panel::top("notes"), 28.0, palette(ui).canvas, |ui| {
            ui.add_space(4.0);
            ui.label(RichText::new(icons::INFO).font(theme::icon()).color(palette(ui).muted));
            ui.add(egui::Label::new(RichText::new(notes.join("  ·  ")).color(palette(ui).muted)).truncate());
        });
    }
    if error.is_none() && !is_partial {
        return;
    }
    ScrollArea::vertical().id_salt("problem").max_height(ui.available_height() * 0.7).show(ui, |ui| {
        padded(ui, |ui| {
            error.iter().for_each(|error| error_ui(ui, cx, error, can_correct));
            if is_partial {
                controls::notice(
                    ui,
                    icons::WARNING,
                    palette(ui).warning,
                    "These are only the rows that came before the query stopped.",
                    None,
                );
            }
        });
    });
}

/// The error, and a button for the next step where there is an obvious one.
pub fn error_ui(ui: &mut Ui, cx: &mut Cx, error: &Error, can_correct: bool) {
    controls::error_notice(ui, error);
    let (icon, label, command) = match (error.kind, error.suggestion()) {
        (_, Some(name)) if can_correct => {
            (icons::FORMAT, format!("Change to {name}"), TabCommand::Correct(name.into()).into())
        }
        (ErrorKind::NeedsSecret, _) => (icons::LOCK, "Enter secrets…".into(), Command::EnterSecrets),
        (ErrorKind::OutOfMemory, _) => (icons::SETTINGS, "Change the memory limit…".into(), Command::Settings),
        (ErrorKind::Auth | ErrorKind::Network | ErrorKind::Server, _) => {
            (icons::REFRESH, "Try again".into(), TabCommand::Run(Scope::AtCursor).into())
        }
        _ => return,
    };
    cx.on_click(controls::button(ui, icon, &label), || command);
}

fn rows_ui(ui: &mut Ui, cx: &mut Cx, run: &mut Run) {
    if let Some(earlier) = &mut run.earlier {
        ui.multiply_opacity(0.4);
        return rows::rows_ui(ui, cx, earlier);
    }
    match (
        run.shown.as_mut().filter(|shown| shown.original.rows() > 0 || shown.original.is_complete()),
        run.job.outcome(),
    ) {
        (Some(shown), _) => {
            // A statement after the last query may have changed something.
            if let Some(message) = run.reports.last().and_then(|report| report.message.as_deref()) {
                padded(ui, |ui| controls::notice(ui, icons::PASSED, palette(ui).accent, message, None));
            }
            rows::rows_ui(ui, cx, shown);
        }
        (None, _) if run.reports.iter().any(|report| report.message.is_some()) => messages_ui(ui, cx, run),
        (None, None) => empty_state(
            ui,
            icons::PENDING,
            match run.job.progress().phase {
                Phase::Writing | Phase::Committing => "Writing the rows",
                _ => "Waiting for the first rows",
            },
            "The plan shows what the query is doing. Esc cancels it.",
        ),
        (None, Some(Err(error))) if error.kind == ErrorKind::Cancelled => {
            empty_state(ui, icons::SKIPPED, "Stopped before any rows", "Nothing was changed.")
        }
        (None, Some(Err(_))) => {}
        (None, Some(Ok(()))) => empty_state(ui, icons::INFO, "Nothing to run", "Type a statement in the editor."),
    }
}

fn messages_ui(ui: &mut Ui, cx: &mut Cx, run: &Run) {
    if run.reports.is_empty() {
        return empty_state(ui, icons::INFO, "No messages", "Each statement that finishes is listed here.");
    }
    padded(ui, |ui| {
        ScrollArea::vertical().id_salt("messages").auto_shrink(false).stick_to_bottom(true).show(ui, |ui| {
            for report in &run.reports {
                ui.horizontal(|ui| {
                    ui.label(RichText::new(icons::PASSED).font(theme::icon()).color(palette(ui).accent));
                    from_right(ui, |ui| {
                        controls::muted(ui, duration(report.progress.elapsed));
                        if let Some(undo) = &report.undo {
                            cx.on_click(controls::button(ui, icons::UNDO, "Undo").on_hover_text(undo), || {
                                Command::RunInNewTab(undo.clone())
                            });
                        }
                        let text = report
                            .message
                            .clone()
                            .unwrap_or_else(|| format!("Returned {}", counted(report.progress.rows, "row")));
                        controls::from_left(ui, |ui| ui.add(egui::Label::new(text).wrap().selectable(true)));
                    });
                });
            }
        });
    });
}
