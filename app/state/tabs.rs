//! The open tabs: queries, tables and data files.

use lakelens_core::{Caller, Lakelens, SavedTab, ScriptFile, TableName};

use super::{FileTab, QueryTab, Run, Scope, Shown, TableTab};

const CLOSED_TABS_KEPT: usize = 20;

pub enum Content {
    Query(Box<QueryTab>),
    Table(Box<TableTab>),
    File(Box<FileTab>),
}

pub struct Tab {
    pub id: egui::Id,
    pub title: String,
    pub content: Content,
    /// The query's last run, or the rows of the inspector's section.
    pub run: Option<Run>,
}

impl Tab {
    pub fn is_running(&self) -> bool {
        self.run.as_ref().is_some_and(Run::is_running)
    }

    pub fn is_writing(&self) -> bool {
        self.run.as_ref().is_some_and(|run| run.job.is_writing())
    }

    pub fn query(&mut self) -> Option<&mut QueryTab> {
        if let Content::Query(query) = &mut self.content { Some(query) } else { None }
    }

    pub fn shown(&mut self) -> Option<&mut Shown> {
        self.run.as_mut()?.shown.as_mut()
    }

    pub fn saved(&self) -> Option<SavedTab> {
        if let Content::Query(query) = &self.content { Some(query.saved(&self.title)) } else { None }
    }

    /// Runs the query, or reads the table again.
    pub fn start(&mut self, lakelens: &Lakelens, scope: Scope) {
        let is_running = self.is_running();
        match &mut self.content {
            // Starting again would cancel a write that the user may want.
            Content::Query(_) if is_running => {}
            Content::Query(query) => {
                self.run = Some(Run::start(
                    &lakelens.on_cluster(query.cluster()),
                    query.script_to_run(scope),
                    Caller::User,
                    self.run.take(),
                ))
            }
            Content::Table(table) => table.reload(lakelens),
            Content::File(file) => file.shown_call.clear(),
        }
    }

    /// See [`Run::poll`].
    pub fn poll(&mut self, lakelens: &Lakelens) -> Vec<String> {
        if let Content::Table(table) = &mut self.content {
            table.info.poll();
            table.layout.as_mut().map(super::Remote::poll);
            if table.section_sql() != table.shown_sql && !table.info.is_pending() {
                table.shown_sql = table.section_sql();
                self.run = table.section_sql().map(|sql| Run::start(lakelens, sql, Caller::View, None));
            }
        }
        if let Content::File(file) = &mut self.content
            && let Some(sql) = file.poll(lakelens)
        {
            self.run = Some(Run::start(lakelens, sql, Caller::View, self.run.take()));
        }
        self.run.as_mut().map(|run| run.poll(lakelens)).unwrap_or_default()
    }
}

/// There is always at least one.
#[derive(Default)]
pub struct Tabs {
    pub all: Vec<Tab>,
    pub active: usize,
    opened: usize,
    closed: Vec<SavedTab>,
}

impl Tabs {
    pub fn current(&mut self) -> &mut Tab {
        &mut self.all[self.active]
    }

    pub fn select(&mut self, index: usize) {
        self.active = index.min(self.all.len() - 1);
        self.current().query().into_iter().for_each(|query| query.editor.wants_focus = true);
    }

    fn open(&mut self, title: String, content: Content) {
        self.opened += 1;
        self.active = self.all.len();
        self.all.push(Tab { id: egui::Id::unique(("tab", self.opened)), title, content, run: None });
    }

    pub fn restore(&mut self, saved: SavedTab) {
        self.open(saved.title.clone(), Content::Query(Box::new(QueryTab::new(saved))));
    }

    pub fn open_query(&mut self, sql: String) {
        let title =
            (1..).map(|number| format!("Query {number}")).find(|title| self.all.iter().all(|tab| tab.title != *title));
        self.restore(SavedTab::new(title.unwrap_or_default(), sql, None));
    }

    pub fn open_script(&mut self, file: ScriptFile, text: String) {
        let has_file = |tab: &mut Tab| {
            tab.query().and_then(|query| query.file.as_ref()).is_some_and(|open| open.path == file.path)
        };
        match self.all.iter_mut().position(has_file) {
            Some(index) => self.select(index),
            None => self.restore(SavedTab::new(file.name(), text, Some(file))),
        }
    }

    pub fn open_table(&mut self, lakelens: &Lakelens, name: TableName) {
        match self.all.iter().position(|tab| matches!(&tab.content, Content::Table(table) if table.name == name)) {
            Some(index) => self.active = index,
            None => self.open(name.id.name.clone(), Content::Table(Box::new(TableTab::new(name)))),
        }
        self.current().start(lakelens, Scope::All);
    }

    pub fn open_data(&mut self, path: String, connection: Option<&str>) {
        match self.all.iter().position(|tab| matches!(&tab.content, Content::File(file) if file.path == path)) {
            Some(index) => self.active = index,
            None => self.open(
                path.trim_end_matches('/').rsplit(['/', '\\']).next().unwrap_or_default().into(),
                Content::File(Box::new(FileTab::new(path, connection))),
            ),
        }
    }

    pub fn close(&mut self, index: usize) {
        self.closed.extend(self.all.remove(index).saved());
        self.closed.drain(..self.closed.len().saturating_sub(CLOSED_TABS_KEPT));
        if self.all.is_empty() {
            self.open_query(String::new());
        }
        self.select(self.active - usize::from(index < self.active));
    }

    pub fn reopen(&mut self) {
        self.closed.pop().into_iter().for_each(|saved| self.restore(saved));
    }
}
