//! The window: it lays out the views, and carries out their commands.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::anyhow;
use egui::{CentralPanel, Context, Frame, Theme, Ui};
use lakelens_core::{Home, LOCAL, Lakelens, SAMPLE_QUERY};

use crate::command::{Command, SHORTCUTS};
use crate::state::{Branch, Content, Tabs, Tree};
use crate::views::dialogs::confirm::{ConfirmDrop, RemoveConnection};
use crate::views::dialogs::export::Export;
use crate::views::dialogs::save_table::SaveTable;
use crate::views::dialogs::secrets::EnterSecrets;
use crate::views::dialogs::settings::Settings;
use crate::views::dialogs::wizard::Wizard;
use crate::views::dialogs::{Dialog, dialog_ui};
use crate::views::{self, Cx, PROGRESS_INTERVAL};
use crate::widgets::theme;

pub struct Window {
    lakelens: Lakelens,
    tree: Tree,
    tabs: Tabs,
    dialog: Option<Box<dyn Dialog>>,
    has_asked_for_secrets: bool,
}

pub(crate) fn run(files: &[PathBuf], memory_limit: Option<usize>) -> anyhow::Result<()> {
    let script = |path: &PathBuf| {
        anyhow::ensure!(
            path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("sql")),
            "Only .sql files can be opened: {}",
            path.display()
        );
        Ok((path.file_name().unwrap_or_default().to_string_lossy().into_owned(), crate::read_script(path)?))
    };
    let (scripts, home) = (files.iter().map(script).collect::<anyhow::Result<Vec<_>>>()?, Home::locate()?);
    let viewport = egui::ViewportBuilder::default()
        .with_app_id("lakelens")
        .with_inner_size([1360.0, 820.0])
        .with_min_inner_size([860.0, 520.0])
        .with_icon(eframe::icon_data::from_png_bytes(include_bytes!("../assets/icon.png"))?);
    let create = |creation: &eframe::CreationContext| {
        Ok(Box::new(Window::new(&creation.egui_ctx, home, memory_limit, scripts)?) as _)
    };
    eframe::run_native("Lakelens", eframe::NativeOptions { viewport, ..Default::default() }, Box::new(create))
        .map_err(|error| anyhow!("Cannot open the window: {error}\n`lakelens query` works without one."))
}

impl eframe::App for Window {
    fn ui(&mut self, ui: &mut Ui, _: &mut eframe::Frame) {
        self.show(ui);
    }
}

impl Window {
    /// Each of `scripts`, a title and its SQL, gets a tab. Without any, the sample query does.
    pub fn new(
        ctx: &Context,
        home: Home,
        memory_limit: Option<usize>,
        scripts: Vec<(String, String)>,
    ) -> lakelens_core::Result<Self> {
        theme::install(ctx);
        let repainted = ctx.clone();
        let lakelens = Lakelens::open(home, memory_limit, Arc::new(move || repainted.request_repaint()))?;
        let (mut tree, mut tabs) = (Tree::default(), Tabs::default());
        tree.connections.load(lakelens.connections());
        tree.open(&lakelens, Branch::root(LOCAL));
        tree.open(&lakelens, Branch::root(LOCAL).child("retail"));
        if scripts.is_empty() {
            tabs.open_query(Some("Returns by product".into()), SAMPLE_QUERY.trim_end().into());
        }
        scripts.into_iter().for_each(|(title, sql)| tabs.open_query(Some(title), sql));
        Ok(Self { lakelens, tree, tabs, dialog: None, has_asked_for_secrets: false })
    }

    pub fn show(&mut self, ui: &mut Ui) {
        let ctx = ui.ctx().clone();
        let mut commands = self.poll();
        let question =
            self.tabs.all.iter().enumerate().find_map(|(index, tab)| Some((index, tab.run.as_ref()?.job.question()?)));
        if self.dialog.is_none() && question.is_none() && !egui::Popup::is_any_open(&ctx) {
            commands.extend(
                SHORTCUTS
                    .into_iter()
                    .filter(|(keys, _)| ctx.input_mut(|input| input.consume_shortcut(keys)))
                    .map(|(_, command)| command),
            );
        }

        let cx = &mut Cx { lakelens: &self.lakelens, commands: &mut commands };
        views::bars::status_ui(ui, cx, self.tree.saved());
        let shown_table =
            if let Content::Table(table) = &self.tabs.current().content { Some(&table.name) } else { None };
        views::sidebar::sidebar_ui(ui, cx, &mut self.tree, shown_table);
        CentralPanel::no_frame().frame(Frame::new().fill(theme::palette(ui).canvas)).show(ui, |ui| {
            ui.spacing_mut().item_spacing.y = 0.0;
            views::bars::tabs_ui(ui, cx, &self.tabs);
            ui.reset_style();
            let tab = self.tabs.current();
            match &mut tab.content {
                Content::Query(query) => views::query::query_ui(ui, cx, tab.id, query, tab.run.as_mut()),
                Content::Table(table) => views::table::table_ui(ui, cx, table, tab.run.as_mut()),
            }
        });
        if let Some(dialog) = &mut self.dialog {
            dialog_ui(&ctx, cx, dialog.as_mut());
        } else if let Some((run, question)) =
            question.and_then(|(index, question)| Some((self.tabs.all[index].run.as_ref()?, question)))
        {
            dialog_ui(&ctx, cx, &mut ConfirmDrop { job: &run.job, question });
        }

        if !commands.is_empty() {
            ctx.request_repaint();
        } else if self.tabs.current().is_running() {
            ctx.request_repaint_after(PROGRESS_INTERVAL);
        }
        commands.into_iter().for_each(|command| self.carry_out(&ctx, command));
    }

    /// Takes in what background work has finished, also for tabs that are not showing.
    fn poll(&mut self) -> Vec<Command> {
        let changed = self.tabs.all.iter_mut().flat_map(|tab| tab.poll(&self.lakelens));
        let mut commands: Vec<_> =
            changed.map(|connection| Command::Refresh(Some(Branch::root(&connection)))).collect();
        if self.tree.connections.poll() && !std::mem::replace(&mut self.has_asked_for_secrets, true) {
            commands.push(Command::EnterSecrets);
        }
        self.tree.poll(&self.lakelens);
        commands
    }

    fn carry_out(&mut self, ctx: &Context, command: Command) {
        let lakelens = &self.lakelens;
        let tab = self.tabs.current();
        // A table tab's rows are only a preview, which nobody means to export as the table.
        let result = tab
            .run
            .as_ref()
            .filter(|_| matches!(tab.content, Content::Query(_)))
            .and_then(|run| run.whole_result())
            .cloned();
        match command {
            Command::NewTab => self.tabs.open_query(None, String::new()),
            Command::RunInNewTab(sql) => {
                self.tabs.open_query(None, sql);
                self.tabs.current().start(lakelens);
            }
            Command::SelectTab(index) => self.tabs.active = index.min(self.tabs.all.len() - 1),
            Command::CloseTab(index) => self.tabs.close(index),
            Command::OpenTable(name) => self.tabs.open_table(lakelens, name),
            Command::Run => tab.start(lakelens),
            Command::Cancel => {
                tab.run.iter().filter(|run| run.is_running()).for_each(|run| run.job.cancel());
                // egui takes the focus away on Esc.
                if let Content::Query(query) = &mut tab.content {
                    query.editor.wants_focus = true;
                }
            }
            Command::Export => self.dialog = result.map(|result| Box::new(Export::new(result)) as _),
            Command::SaveAsTable => {
                self.dialog = result.map(|result| Box::new(SaveTable::new(lakelens, result, self.tree.saved())) as _)
            }
            Command::Refresh(root) => {
                if root.is_none() {
                    self.tree.connections.load(lakelens.connections());
                }
                self.tree.refresh(lakelens, root.as_ref());
            }
            Command::NewConnection => self.dialog = Some(Box::new(Wizard::new(lakelens, None))),
            Command::EditConnection(saved) => self.dialog = Some(Box::new(Wizard::new(lakelens, Some(*saved)))),
            Command::RemoveConnection(name) => self.dialog = Some(Box::new(RemoveConnection::new(name))),
            Command::ConnectionsChanged(name) => {
                self.tree.connections.load(lakelens.connections());
                if let Some(root) = name.as_deref().map(Branch::root) {
                    self.tree.refresh(lakelens, Some(&root));
                    self.tree.open(lakelens, root);
                }
            }
            Command::EnterSecrets if self.dialog.is_some() => {}
            Command::EnterSecrets => {
                self.dialog = EnterSecrets::new(lakelens, self.tree.saved()).map(|dialog| Box::new(dialog) as _)
            }
            Command::Settings => self.dialog = Some(Box::new(Settings::new(lakelens))),
            Command::CloseDialog => self.dialog = None,
            Command::ToggleTheme => ctx.set_theme(if ctx.theme() == Theme::Dark { Theme::Light } else { Theme::Dark }),
        }
    }
}
