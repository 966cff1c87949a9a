//! A query tab: its toolbar, the editor, and below them the run.

use egui::{Frame, Id, Key, Modifiers, Panel, RichText, Ui};
use lakelens_core::{Connection, ConnectionKind};

use super::{Cx, find_bar, results, strip};
use crate::command::{Command, TabCommand, keys_of};
use crate::state::{QueryTab, Run, Scope};
use crate::widgets::controls::{self, from_right};
use crate::widgets::editor::Marks;
use crate::widgets::editor::suggestions::suggestions_ui;
use crate::widgets::icons;
use crate::widgets::surfaces;
use crate::widgets::theme::{self, BAR_HEIGHT, palette};

const CLUSTER: &str = "The cluster";

pub fn editor_id(tab: Id) -> Id {
    tab.with("editor")
}

pub fn query_ui(ui: &mut Ui, cx: &mut Cx, id: Id, query: &mut QueryTab, run: Option<&mut Run>, saved: &[Connection]) {
    let (colors, statement) = (palette(ui), query.statement_among_several(cx.lakelens));
    strip(ui, Panel::top("toolbar").show_separator_line(false), BAR_HEIGHT + 4.0, colors.canvas, |ui| {
        toolbar_ui(ui, cx, query, run.as_deref(), saved)
    });
    if let Some(find) = &mut query.find {
        strip(ui, Panel::top("find"), BAR_HEIGHT, colors.chrome, |ui| {
            find_bar::find_bar_ui(ui, cx, find, &mut query.editor)
        });
    }

    let (height, is_current) = (ui.available_height(), query.revision_run == query.editor.revision());
    let panel = Panel::top("editor")
        .resizable(true)
        .size_range(60.0..=(height - 140.0).max(60.0))
        .frame(Frame::new().fill(colors.canvas));
    cx.remembered(ui, panel, ("editor height", 1), (height * 0.38).min(360.0), |ui, cx| {
        let error = run.as_ref().and_then(|run| run.job.outcome()?.err()?.position).filter(|_| is_current);
        let statement = statement.filter(|_| query.editor.selection().is_empty());
        editor_ui(ui, cx, editor_id(id), query, Marks { error, statement, matches: &[] });
    });
    match run {
        Some(run) => results::run_ui(ui, cx, run, is_current),
        None => first_steps_ui(ui, cx),
    }
}

fn toolbar_ui(ui: &mut Ui, cx: &mut Cx, query: &mut QueryTab, run: Option<&Run>, saved: &[Connection]) {
    if run.is_some_and(Run::is_running) {
        cx.on_click(controls::button(ui, icons::STOP, "Cancel"), || TabCommand::Cancel.into());
        ui.label(RichText::new("Esc").small().weak());
    } else {
        let label = if query.editor.selection().is_empty() { "Run" } else { "Run selection" };
        let run = controls::primary_button(ui, icons::PLAY, label).on_hover_text(keys_of(ui.ctx(), "Run"));
        cx.on_click(run, || TabCommand::Run(Scope::AtCursor).into());
        let run_all = controls::button(ui, "", "Run all").on_hover_text(keys_of(ui.ctx(), "Run all"));
        cx.on_click(run_all, || TabCommand::Run(Scope::All).into());
    }
    ui.scope(|ui| {
        ui.spacing_mut().item_spacing.x = 0.0;
        for (icon, name) in [
            (icons::FORMAT, "Format"),
            (icons::SEARCH, "Find and replace"),
            (icons::OPEN, "Open…"),
            (icons::SAVE, "Save"),
        ] {
            cx.command_button(ui, icon, name);
        }
    });
    let servers: Vec<_> = saved
        .iter()
        .filter(|saved| saved.kind == ConnectionKind::ClickHouse)
        .map(|saved| (Some(saved.name.clone()), saved.name.clone()))
        .chain(
            Some(cx.lakelens.settings().cluster).filter(|url| !url.is_empty()).map(|url| (Some(url), CLUSTER.into())),
        )
        .collect();
    if !servers.is_empty() || query.runs_on.is_some() {
        const HERE: &str = "This computer";
        let shown = query.cluster().map(|_| CLUSTER.into()).or(query.runs_on.clone()).unwrap_or(HERE.into());
        controls::labelled_choice(
            ui,
            "Run on",
            &shown,
            &mut query.runs_on,
            [(None, HERE.into())].into_iter().chain(servers),
        );
    }
    from_right(ui, |ui| {
        if run.and_then(Run::whole_result).is_none() {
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
}

fn editor_ui(ui: &mut Ui, cx: &mut Cx, id: Id, query: &mut QueryTab, marks: Marks) {
    let QueryTab { editor, completion, find, .. } = query;
    // The list takes its keys before the editor sees them.
    if let count @ 1.. = completion.listed().len() {
        let pressed = |key| ui.input_mut(|input| input.modifiers.is_none() && input.consume_key(Modifiers::NONE, key));
        if let steps @ 1.. =
            usize::from(pressed(Key::ArrowDown)) + (count - 1).max(1) * usize::from(pressed(Key::ArrowUp))
        {
            (completion.chosen, completion.is_deliberate) = ((completion.chosen + steps) % count, true);
        }
        let is_typing = ui.input(|input| input.events.iter().any(|event| matches!(event, egui::Event::Text(_))));
        if !is_typing && (pressed(Key::Tab) || (completion.is_deliberate && pressed(Key::Enter))) {
            completion.accept(editor, completion.chosen);
        }
    }
    find.iter_mut().for_each(|find| find.search(editor));
    let output = editor.ui(ui, id, &Marks { matches: find.as_ref().map_or(&[], |find| &find.matches), ..marks });
    let has_typed = ui.input(|input| input.events.iter().any(|event| matches!(event, egui::Event::Text(_))));
    if output.is_edited && (has_typed || completion.word.is_some()) {
        completion.update(editor, false);
    }
    completion.poll(cx.lakelens, editor);
    if let Some(word) = completion.word.clone().filter(|_| !completion.listed().is_empty()) {
        let typed = ui.painter().layout_no_wrap(editor.text()[word].into(), theme::code(), egui::Color32::PLACEHOLDER);
        let start = output.cursor.translate(egui::vec2(-typed.size().x, 0.0));
        if let Some(clicked) = suggestions_ui(ui, start, &completion.listed(), completion.chosen) {
            completion.accept(editor, clicked);
        }
    }
    if !output.has_focus && !ui.input(|input| input.pointer.any_down()) && !editor.wants_focus {
        completion.word = None;
    }
}

fn first_steps_ui(ui: &mut Ui, cx: &mut Cx) {
    let keys = |name| keys_of(ui.ctx(), name);
    let steps = [
        (
            icons::PLAY,
            "Run this query",
            format!("{} runs the statement at the cursor", keys("Run")),
            TabCommand::Run(Scope::AtCursor).into(),
        ),
        (
            icons::CLOUD,
            "Add a connection",
            "S3 Tables, Glue, SeaweedFS or any REST catalog".into(),
            Command::NewConnection,
        ),
        (icons::OPEN, "Open a file", "Or drop one anywhere on this window".into(), Command::ChooseFile),
    ];
    let area = ui.available_rect_before_wrap();
    let size = egui::vec2(((area.width() - 72.0) / 3.0).min(230.0), 112.0);
    for (place, (icon, title, detail, command)) in steps.into_iter().enumerate() {
        let centre = area.center() + egui::vec2((place as f32 - 1.0) * (size.x + 14.0), -12.0);
        cx.on_click(
            surfaces::card_button(ui, egui::Rect::from_center_size(centre, size), icon, title, &detail),
            || command,
        );
    }
    let hint = format!(
        "{}  commands      {}  go to table      {}  history",
        keys_of(ui.ctx(), "Commands"),
        keys_of(ui.ctx(), "Go to table…"),
        keys_of(ui.ctx(), "History…")
    );
    ui.painter().text(
        area.center() + egui::vec2(0.0, 70.0),
        egui::Align2::CENTER_CENTER,
        hint,
        theme::small(),
        palette(ui).faint,
    );
}
