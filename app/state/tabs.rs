//! The open tabs: queries, and tables.

use lakelens_core::{Lakelens, TableInfo, TableName};

use super::{Remote, Run};
use crate::widgets::editor::Editor;

pub struct QueryTab {
    pub editor: Editor,
    /// Once the text changes, the last error's position no longer points into it.
    pub is_edited_since_run: bool,
}

pub struct TableTab {
    pub name: TableName,
    pub info: Remote<TableInfo>,
}

pub enum Content {
    Query(QueryTab),
    Table(Box<TableTab>),
}

pub struct Tab {
    pub id: egui::Id,
    pub title: String,
    pub content: Content,
    /// The query's last run, or the table's preview.
    pub run: Option<Run>,
}

impl Tab {
    pub fn is_running(&self) -> bool {
        self.run.as_ref().is_some_and(Run::is_running)
    }

    /// Runs the query, or reads the table again.
    pub fn start(&mut self, lakelens: &Lakelens) {
        let is_running = self.is_running();
        match &mut self.content {
            // Starting again would cancel a write that the user may want.
            Content::Query(_) if is_running => {}
            Content::Query(query) => {
                query.is_edited_since_run = false;
                self.run = Some(Run::start(lakelens, query.editor.script()));
            }
            Content::Table(table) => table.info.load(lakelens.describe(table.name.clone())),
        }
    }

    /// See [`Run::poll`].
    pub fn poll(&mut self, lakelens: &Lakelens) -> Vec<String> {
        if let Content::Table(table) = &mut self.content
            && table.info.poll()
        {
            self.run = table.info.value().map(|info| Run::start(lakelens, info.preview_sql.clone()));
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
    untitled: usize,
}

impl Tabs {
    pub fn current(&mut self) -> &mut Tab {
        &mut self.all[self.active]
    }

    fn open(&mut self, title: String, content: Content) {
        self.opened += 1;
        self.active = self.all.len();
        self.all.push(Tab { id: egui::Id::unique(("tab", self.opened)), title, content, run: None });
    }

    pub fn open_query(&mut self, title: Option<String>, sql: String) {
        let title = title.unwrap_or_else(|| {
            self.untitled += 1;
            format!("Query {}", self.untitled)
        });
        self.open(title, Content::Query(QueryTab { editor: Editor::new(sql), is_edited_since_run: false }));
    }

    pub fn open_table(&mut self, lakelens: &Lakelens, name: TableName) {
        match self.all.iter().position(|tab| matches!(&tab.content, Content::Table(table) if table.name == name)) {
            Some(index) => self.active = index,
            None => {
                self.open(name.id.name.clone(), Content::Table(Box::new(TableTab { name, info: Remote::default() })))
            }
        }
        self.current().start(lakelens);
    }

    pub fn close(&mut self, index: usize) {
        self.all.remove(index);
        if self.all.is_empty() {
            self.open_query(None, String::new());
        }
        self.active = (self.active - usize::from(index < self.active)).min(self.all.len() - 1);
    }
}
