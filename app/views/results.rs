//! What a run gave: its error, what its statements did, and its rows.

use egui::{ScrollArea, Ui};
use lakelens_core::ErrorKind;

use super::{Cx, padded};
use crate::command::Command;
use crate::state::Run;
use crate::widgets::controls::{self, empty_state};
use crate::widgets::icons;
use crate::widgets::theme::palette;

/// Above a grid, messages scroll in this much room.
const MESSAGES_HEIGHT: f32 = 120.0;

pub fn results_ui(ui: &mut Ui, cx: &mut Cx, run: &mut Run) {
    let outcome = run.job.outcome();
    let error = outcome.clone().and_then(Result::err).or_else(|| run.shown.as_ref()?.page.error().cloned());
    let has_rows = run.shown.as_ref().is_some_and(|shown| shown.result.rows() > 0 || shown.result.is_complete());
    let is_partial = outcome.is_some() && has_rows && run.whole_result().is_none();
    let is_cancelled = error.as_ref().is_some_and(|error| error.kind == ErrorKind::Cancelled);
    let messages: Vec<_> = run.reports.iter().filter_map(|report| report.message.as_deref()).collect();

    if !messages.is_empty() || is_partial || (error.is_some() && !is_cancelled) {
        ScrollArea::vertical()
            .id_salt("messages")
            .max_height(if has_rows { MESSAGES_HEIGHT } else { f32::INFINITY })
            .stick_to_bottom(true)
            .show(ui, |ui| {
                padded(ui, |ui| {
                    if !messages.is_empty() {
                        controls::notice(ui, icons::PASSED, palette(ui).accent, &messages.join("\n"), None);
                    }
                    if let Some(error) = error.as_ref().filter(|_| !is_cancelled) {
                        controls::error_notice(ui, error);
                        if error.kind == ErrorKind::NeedsSecret {
                            cx.on_click(controls::button(ui, icons::LOCK, "Enter secrets…"), || {
                                Command::EnterSecrets
                            });
                        }
                    }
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
    } else if !has_rows {
        match &outcome {
            None => {}
            Some(Err(_)) => empty_state(ui, icons::SKIPPED, "Stopped before any rows", "Nothing was changed."),
            Some(Ok(())) => empty_state(ui, icons::INFO, "Nothing to run", "Type a statement in the editor."),
        }
    }

    if let Some(shown) = run.shown.as_mut().filter(|_| has_rows) {
        let (area, rows) = (ui.available_rect_before_wrap(), shown.result.rows());
        let view = shown.grid.ui(ui, rows, shown.page.value());
        shown.fetch(cx.lakelens, view);
        if rows == 0 {
            let mut below_header = ui.new_child(egui::UiBuilder::new().max_rect(area.with_min_y(area.top() + 42.0)));
            below_header.painter().rect_filled(below_header.max_rect(), 0, palette(ui).canvas);
            empty_state(&mut below_header, icons::SEARCH, "No rows", "The query ran, and nothing matched.");
        }
    }
}
