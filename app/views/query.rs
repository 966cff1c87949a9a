//! A query tab: its toolbar, the editor, and below them the run.

use egui::{Frame, Panel, RichText, Ui};

use super::{Cx, results, run_strip, strip};
use crate::command::{self, Command};
use crate::state::{QueryTab, Run};
use crate::widgets::controls::{self, from_right};
use crate::widgets::icons;
use crate::widgets::theme::{BAR_HEIGHT, palette};

pub fn query_ui(ui: &mut Ui, cx: &mut Cx, id: egui::Id, query: &mut QueryTab, run: Option<&mut Run>) {
    let colors = palette(ui);
    let shortcut = ui.ctx().format_shortcut(&command::RUN);
    strip(ui, Panel::top("toolbar"), BAR_HEIGHT + 4.0, colors.canvas, |ui| {
        if run.as_deref().is_some_and(Run::is_running) {
            cx.on_click(controls::button(ui, icons::STOP, "Cancel"), || Command::Cancel);
            ui.label(RichText::new("Esc").small().weak());
        } else {
            let label = if query.editor.has_selection() { "Run selection" } else { "Run" };
            cx.on_click(controls::primary_button(ui, icons::PLAY, label), || Command::Run);
            ui.label(RichText::new(&shortcut).small().weak());
        }
        from_right(ui, |ui| {
            if run.as_deref().and_then(Run::whole_result).is_none() {
                ui.disable();
            }
            let reason = "Run a query to its end first";
            cx.on_click(controls::button(ui, icons::TABLE, "Save as table…").on_disabled_hover_text(reason), || {
                Command::SaveAsTable
            });
            cx.on_click(controls::button(ui, icons::EXPORT, "Export…").on_disabled_hover_text(reason), || {
                Command::Export
            });
        });
    });

    let height = ui.available_height();
    let editor = Panel::top("editor")
        .resizable(true)
        .default_size((height * 0.48).min(390.0))
        .size_range(60.0..=(height - 110.0).max(60.0));
    editor.frame(Frame::new().fill(colors.canvas)).show(ui, |ui| {
        let error =
            run.as_ref().and_then(|run| run.job.outcome()?.err()?.position).filter(|_| !query.is_edited_since_run);
        query.is_edited_since_run |= query.editor.ui(ui, id.with("editor"), error);
    });

    match run {
        Some(run) => {
            strip(ui, Panel::top("run"), 36.0, colors.chrome, |ui| run_strip::run_strip_ui(ui, cx.lakelens, run));
            results::results_ui(ui, cx, run);
        }
        None => {
            controls::empty_state(ui, icons::TABLE, "No results yet", &format!("Press {shortcut} to run the query."))
        }
    }
}
