//! Carries out what the views asked for.

use std::time::Duration;

use egui::{Context, ViewportCommand};
use lakelens_core::{Caller, Output, ScriptFile, Settings, Theme};

use super::Window;
use crate::command::{Command, TabCommand};
use crate::state::{Branch, Content, Pane, Scope};
use crate::views::dialogs::confirm::{ConfirmRemoval, ConfirmStop};
use crate::views::dialogs::export::Export;
use crate::views::dialogs::file::FileDialog;
use crate::views::dialogs::jobs::JobList;
use crate::views::dialogs::pickers::{CommandList, HistoryList, TableList};
use crate::views::dialogs::save_table::{SaveTable, Source};
use crate::views::dialogs::secrets::EnterSecrets;
use crate::views::dialogs::settings::SettingsForm;
use crate::views::dialogs::wizard::Wizard;
use crate::views::dialogs::{Dialog, picker::Picker};
use crate::views::sidebar;
use crate::views::toast::Toast;

impl Window {
    fn open(&mut self, dialog: impl Dialog + 'static) {
        self.dialog = Some(Box::new(dialog));
    }

    pub(super) fn change_settings(&mut self, change: impl FnOnce(&mut Settings) + Send + 'static) {
        let stored = self.lakelens.change_settings(change);
        self.errands.push(self.lakelens.background(|| stored.wait().map(|()| None)));
    }

    pub(super) fn carry_out(&mut self, ctx: &Context, command: Command) {
        let (lakelens, tab) = (&self.lakelens.clone(), self.tabs.current());
        // A table tab's rows are only a preview, which nobody means to export as the table.
        let result = tab.query().is_some().then(|| tab.run.as_ref()?.whole_result().cloned()).flatten();
        match command {
            Command::Tab(command) => self.carry_out_in_tab(command),
            Command::NewTab => self.tabs.open_query(String::new()),
            Command::OpenInNewTab(sql) => self.tabs.open_query(sql),
            Command::RunInNewTab(sql) => {
                self.tabs.open_query(sql);
                self.tabs.current().start(lakelens, Scope::All);
            }
            Command::RunQuietly(sql) => {
                let job = lakelens.run(sql, Output::Keep, Caller::View);
                self.errands.push(lakelens.background(move || {
                    while !job.wait(Duration::from_secs(60)) {}
                    job.outcome().transpose().map(|_| Some(Command::Refresh(None)))
                }));
            }
            Command::ShowJobs => self.open(JobList),
            Command::SelectTab(index) => self.tabs.select(index),
            Command::StepTab(steps) => {
                self.tabs.select((self.tabs.active as isize + steps).rem_euclid(self.tabs.all.len() as isize) as usize)
            }
            Command::CloseTab(index) => match index.unwrap_or(self.tabs.active) {
                index if self.tabs.all[index].is_writing() => {
                    self.open(ConfirmStop { what: "this tab", command: Command::DiscardTab(self.tabs.all[index].id) })
                }
                index => self.tabs.close(index),
            },
            Command::DiscardTab(id) => {
                self.tabs.all.iter().position(|tab| tab.id == id).into_iter().for_each(|index| self.tabs.close(index))
            }
            Command::ReopenTab => self.tabs.reopen(),
            Command::OpenTable(name) => self.tabs.open_table(lakelens, name),
            Command::ChooseFile => self.open(FileDialog::open()),
            Command::OpenFile(path)
                if path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("sql")) =>
            {
                self.opening.push(lakelens.background(move || ScriptFile::open(&path)))
            }
            Command::OpenFile(path) if path.to_string_lossy().contains("://") => {
                self.tabs.open_data(path.display().to_string(), None)
            }
            Command::OpenFile(path) => {
                self.tabs.open_data(std::path::absolute(&path).unwrap_or(path).display().to_string(), None)
            }
            Command::OpenData(url, connection) => self.tabs.open_data(url, Some(&connection)),
            Command::Save | Command::SaveAs => match (tab.id, tab.saved()) {
                (id, Some(lakelens_core::SavedTab { file: Some(file), text, .. }))
                    if matches!(command, Command::Save) =>
                {
                    self.errands.push(lakelens.background(move || Ok(Some(Command::Saved(id, file.save(&text)?)))));
                }
                (id, Some(saved)) => self.open(FileDialog::save_script(id, saved)),
                (_, None) => {}
            },
            Command::Saved(id, file) => {
                self.toast = Some(Toast::new(Ok(format!("Saved {}", file.path.display()))));
                if let Some(tab) = self.tabs.all.iter_mut().find(|tab| tab.id == id) {
                    tab.title = file.name();
                    tab.query().into_iter().for_each(|query| query.file = Some(file.clone()));
                }
            }
            Command::SaveAsTable if let Content::File(file) = &tab.content => {
                let source = Source::file(file.call(), &tab.title);
                self.open(SaveTable::new(lakelens, source, self.tree.saved()))
            }
            Command::Export | Command::SaveAsTable => match result {
                Some(result) if matches!(command, Command::Export) => self.open(Export::new(result)),
                Some(result) => self.open(SaveTable::new(lakelens, Source::result(result), self.tree.saved())),
                None => self.toast = Some(Toast::new(Ok("Run a query to its end first".into()))),
            },
            Command::SaveImage(image) => self.open(FileDialog::save_image(image)),
            Command::Refresh(root) => {
                if root.is_none() {
                    self.tree.connections.load(lakelens.connections());
                }
                self.tree.refresh(lakelens, root.as_ref());
            }
            Command::NewConnection => self.open(Wizard::new(lakelens, None)),
            Command::EditConnection(saved) => self.open(Wizard::new(lakelens, Some(*saved))),
            Command::RemoveConnection(name) => self.open(ConfirmRemoval::of_connection(name)),
            Command::ConnectionsChanged(name) => {
                self.tree.connections.load(lakelens.connections());
                if let Some(root) = name.as_deref().map(Branch::root) {
                    self.tree.refresh(lakelens, Some(&root));
                    self.tree.open(lakelens, root);
                }
            }
            Command::EnterSecrets if self.dialog.is_some() => {}
            Command::EnterSecrets => {
                EnterSecrets::new(lakelens, self.tree.saved()).into_iter().for_each(|dialog| self.open(dialog))
            }
            Command::ShowCommands => self.open(Picker::new(CommandList::new(ctx, self.tree.saved()))),
            Command::GoToTable => self.open(Picker::new(TableList::new(lakelens, self.tree.saved()))),
            Command::ShowHistory => self.open(Picker::new(HistoryList::default())),
            Command::ClearHistory => self.open(ConfirmRemoval::of_history()),
            Command::MoveFocus => self.move_focus(ctx),
            Command::Notify(outcome) => self.toast = Some(Toast::new(outcome)),
            Command::Settings => self.open(SettingsForm::new(lakelens)),
            Command::CloseDialog if self.closing.take().is_some() => {}
            Command::CloseDialog => {
                self.dialog = None;
                self.tabs.select(self.tabs.active);
            }
            Command::ToggleTheme => {
                let is_dark = ctx.theme() == egui::Theme::Dark;
                ctx.set_theme(if is_dark { egui::Theme::Light } else { egui::Theme::Dark });
                self.change_settings(move |settings| settings.theme = if is_dark { Theme::Light } else { Theme::Dark });
            }
            Command::Quit => {
                self.is_quitting = true;
                ctx.send_viewport_cmd(ViewportCommand::Close);
            }
        }
    }

    fn carry_out_in_tab(&mut self, command: TabCommand) {
        let tab = self.tabs.current();
        let error_position = tab.run.as_ref().and_then(|run| run.job.outcome()?.err()?.position);
        match (command, tab.query()) {
            (TabCommand::Escape, Some(query)) if !query.completion.listed().is_empty() => query.completion.word = None,
            (TabCommand::Escape, Some(query)) if query.find.is_some() => {
                (query.find, query.editor.wants_focus) = (None, true)
            }
            (TabCommand::Escape | TabCommand::Cancel, _) => {
                tab.run.iter().filter(|run| run.is_running()).for_each(|run| run.job.cancel());
                if let Some(shown) = tab.shown().filter(|shown| shown.arranging.is_some()) {
                    (shown.arrangement, shown.arranging) = (shown.applied.clone(), None);
                }
            }
            (TabCommand::Run(scope), _) => tab.start(&self.lakelens, scope),
            (TabCommand::Show(pane), Some(_)) => tab.run.iter_mut().for_each(|run| run.pane = pane),
            (TabCommand::Grid(action), _) => {
                tab.shown().into_iter().for_each(|shown| shown.act(&self.lakelens, action))
            }
            (TabCommand::Format, Some(query)) => self.toast = query.format().err().map(|error| Toast::new(Err(error))),
            (TabCommand::Find, Some(query)) => query.open_find(),
            (TabCommand::ToggleComment, Some(query)) => query.editor.toggle_comment(),
            (TabCommand::Suggest, Some(query)) => query.completion.update(&query.editor, true),
            (TabCommand::Correct(name), Some(query)) => {
                error_position.into_iter().for_each(|position| query.correct(position, &name))
            }
            (_, None) => {}
        }
    }

    fn move_focus(&mut self, ctx: &Context) {
        let (tab, focused) = (self.tabs.current(), ctx.memory(|memory| memory.focused()));
        let is_in_editor = focused == Some(crate::views::query::editor_id(tab.id));
        let shows_rows = tab.run.as_ref().is_some_and(|run| run.shown.is_some() && run.pane == Pane::Results);
        let is_in_tree = focused == Some(sidebar::filter_id());
        match tab.query() {
            Some(query) if is_in_tree => query.editor.wants_focus = true,
            _ if shows_rows && (is_in_editor || is_in_tree) => {
                tab.shown().into_iter().for_each(|shown| shown.grid.wants_focus = true)
            }
            _ => ctx.memory_mut(|memory| memory.request_focus(sidebar::filter_id())),
        }
    }
}
