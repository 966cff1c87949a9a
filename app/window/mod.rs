//! The window: it lays out the views, and takes in what background work has finished.

mod commands;
mod launch;
mod libraries;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use egui::{CentralPanel, Context, Frame, Ui, ViewportCommand};
use lakelens_core::{Home, LOCAL, Lakelens, SAMPLE_QUERY, SavedTab, Task, Watcher};
pub(crate) use launch::run;

use crate::command::{self, Command};
use crate::state::{Branch, Content, Keeper, Tabs, Tree};
use crate::views::dialogs::confirm::{ConfirmDrop, ConfirmStop};
use crate::views::dialogs::{Dialog, dialog_ui};
use crate::views::toast::Toast;
use crate::views::{self, Cx};
use crate::widgets::theme;

pub struct Window {
    lakelens: Lakelens,
    watcher: Watcher,
    tree: Tree,
    tabs: Tabs,
    keeper: Keeper,
    dialog: Option<Box<dyn Dialog>>,
    /// Asks about closing the window, above any other dialog.
    closing: Option<ConfirmStop>,
    toast: Option<Toast>,
    /// Background work whose answer is the next thing to do.
    errands: Vec<Task<Option<Command>>>,
    /// Scripts being read from disk.
    opening: Vec<Task<(lakelens_core::ScriptFile, String)>>,
    zoom: f32,
    /// How often the figures of a running job are drawn.
    progress_interval: Duration,
    has_asked_for_secrets: bool,
    is_quitting: bool,
}

impl eframe::App for Window {
    /// Runs while the window is hidden too.
    fn logic(&mut self, ctx: &Context, _: &mut eframe::Frame) {
        self.keep_tabs(ctx);
    }

    fn ui(&mut self, ui: &mut Ui, _: &mut eframe::Frame) {
        self.show(ui);
    }

    fn on_exit(&mut self) {
        if let Err(error) = self.keeper.finish(&self.lakelens, &self.tabs) {
            eprintln!("The tabs cannot be kept: {error}");
        }
    }
}

impl Window {
    /// Brings back the last launch's tabs, and opens one for each of `files`.
    pub fn new(
        ctx: &Context,
        home: Home,
        memory_limit: Option<usize>,
        files: Vec<PathBuf>,
    ) -> lakelens_core::Result<Self> {
        theme::install(ctx);
        let repainted = ctx.clone();
        let lakelens = Lakelens::open(home, memory_limit, Arc::new(move || repainted.request_repaint()))?;
        theme::follow(ctx, &lakelens.settings());
        let (mut tree, mut tabs) = (Tree::default(), Tabs::default());
        tree.connections.load(lakelens.connections());
        tree.stale_views.load(lakelens.stale_views());
        tree.open(&lakelens, Branch::root(LOCAL));
        tree.open(&lakelens, Branch::root(LOCAL).child("retail"));

        let restored = lakelens.restore_workspace();
        let workspace = restored.clone().unwrap_or_default();
        workspace.tabs.iter().cloned().for_each(|saved| tabs.restore(saved));
        if tabs.all.is_empty() {
            tabs.restore(SavedTab::new("Returns by product".into(), SAMPLE_QUERY.trim_end().into(), None));
        }
        tabs.select(workspace.tabs.iter().position(|tab| Some(&tab.id) == workspace.active_tab.as_ref()).unwrap_or(0));
        let mut window = Self {
            zoom: lakelens.settings().zoom,
            watcher: lakelens.watch(),
            lakelens,
            tree,
            tabs,
            keeper: Keeper::new(workspace),
            dialog: None,
            closing: None,
            toast: restored.err().map(|error| Toast::new(Err(error))),
            errands: Vec::new(),
            opening: Vec::new(),
            progress_interval: Duration::from_millis(100),
            has_asked_for_secrets: false,
            is_quitting: false,
        };
        files.into_iter().for_each(|path| window.carry_out(ctx, Command::OpenFile(path)));
        Ok(window)
    }

    pub fn show(&mut self, ui: &mut Ui) {
        let ctx = ui.ctx().clone();
        let mut commands = self.poll(&ctx);
        let question =
            self.tabs.all.iter().enumerate().find_map(|(index, tab)| Some((index, tab.run.as_ref()?.job.question()?)));
        if self.dialog.is_none() && self.closing.is_none() && question.is_none() && !egui::Popup::is_any_open(&ctx) {
            commands.extend(command::pressed(&ctx));
            commands.extend(ctx.input(|input| {
                Vec::from_iter(input.raw.dropped_files.iter().map(|file| Command::OpenFile(file.path().into())))
            }));
        }

        let cx = &mut Cx {
            lakelens: &self.lakelens,
            watcher: &self.watcher,
            commands: &mut commands,
            sizes: &mut self.keeper.sizes,
            progress_interval: self.progress_interval,
        };
        views::bars::status_ui(ui, cx, self.tree.saved(), self.tabs.current().shown());
        let shown_table =
            if let Content::Table(table) = &self.tabs.current().content { Some(&table.name) } else { None };
        views::sidebar::sidebar_ui(ui, cx, &mut self.tree, shown_table);
        CentralPanel::no_frame().frame(Frame::new().fill(theme::palette(ui).canvas)).show(ui, |ui| {
            ui.spacing_mut().item_spacing.y = 0.0;
            views::bars::tabs_ui(ui, cx, &self.tabs);
            ui.reset_style();
            let tab = self.tabs.current();
            match &mut tab.content {
                Content::Query(query) => {
                    views::query::query_ui(ui, cx, tab.id, query, tab.run.as_mut(), self.tree.saved())
                }
                Content::File(file) => views::file::file_ui(ui, cx, &tab.title, file, tab.run.as_mut()),
                Content::Table(table) => views::table::table_ui(ui, cx, table, tab.run.as_mut()),
            }
        });
        if let Some(dialog) =
            self.closing.as_mut().map(|closing| closing as &mut dyn Dialog).or(self.dialog.as_deref_mut())
        {
            dialog_ui(&ctx, cx, dialog);
        } else if let Some((run, question)) =
            question.and_then(|(index, question)| Some((self.tabs.all[index].run.as_ref()?, question)))
        {
            dialog_ui(&ctx, cx, &mut ConfirmDrop { job: &run.job, question });
        }
        self.toast.take_if(|toast| !toast.ui(&ctx));

        if !commands.is_empty() {
            ctx.request_repaint();
        } else if self.tabs.current().is_running() {
            ctx.request_repaint_after(self.progress_interval);
        }
        commands.into_iter().for_each(|command| self.carry_out(&ctx, command));
        self.keep_tabs(&ctx);
    }

    /// Takes in what background work has finished, also for tabs that are not showing.
    fn poll(&mut self, ctx: &Context) -> Vec<Command> {
        let changed = self.tabs.all.iter_mut().flat_map(|tab| tab.poll(&self.lakelens));
        let changed = changed.chain(self.watcher.take_ended().into_iter().map(|job| job.table_name().connection));
        let mut commands: Vec<_> =
            changed.map(|connection| Command::Refresh(Some(Branch::root(&connection)))).collect();
        if self.tree.connections.poll() && !std::mem::replace(&mut self.has_asked_for_secrets, true) {
            commands.push(Command::EnterSecrets);
        }
        self.tree.poll(&self.lakelens);
        self.errands.retain(|errand| {
            errand
                .poll()
                .map(|answer| commands.extend(answer.unwrap_or_else(|error| Some(Command::Notify(Err(error))))))
                .is_none()
        });
        // In turn, so that the tabs open in the order of their files.
        while let Some(answer) = self.opening.first().and_then(Task::poll) {
            self.opening.remove(0);
            match answer {
                Ok((file, text)) => self.tabs.open_script(file, text),
                Err(error) => commands.push(Command::Notify(Err(error))),
            }
        }

        let zoom = ctx.zoom_factor();
        if std::mem::replace(&mut self.zoom, zoom) != zoom && zoom != self.lakelens.settings().zoom {
            self.change_settings(move |settings| settings.zoom = zoom);
        }
        let size = ctx.content_rect().size() * zoom;
        self.keeper.sizes.extend(launch::SIZE_NAMES.map(String::from).into_iter().zip([size.x, size.y]));
        let is_writing = || {
            self.watcher.is_writing()
                || self.tabs.all.iter().any(crate::state::Tab::is_writing)
                || self.dialog.as_ref().is_some_and(|dialog| dialog.is_writing())
        };
        if ctx.input(|input| input.viewport().close_requested()) && !self.is_quitting && is_writing() {
            ctx.send_viewport_cmd(ViewportCommand::CancelClose);
            self.closing = Some(ConfirmStop { what: "Lakelens", command: Command::Quit });
        }
        commands
    }

    fn keep_tabs(&mut self, ctx: &Context) {
        if let Err(error) = self.keeper.poll(ctx, &self.lakelens, &self.tabs) {
            self.toast = Some(Toast::new(Err(error)));
        }
    }
}
