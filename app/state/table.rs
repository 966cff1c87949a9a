//! A table tab: what the inspector has loaded so far.

use lakelens_core::{Lakelens, TableInfo, TableLayout, TableName};

use super::Remote;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Section {
    Overview,
    Schema,
    Snapshots,
    Partitions,
    Files,
    Properties,
    Health,
    Preview,
}

pub struct TableTab {
    pub name: TableName,
    pub info: Remote<TableInfo>,
    /// Asked for by the first section that needs the manifests.
    pub layout: Option<Remote<TableLayout>>,
    pub section: Section,
    /// The query whose rows the tab's run holds.
    pub shown_sql: Option<String>,
}

impl TableTab {
    pub fn new(name: TableName) -> Self {
        Self { name, info: Remote::default(), layout: None, section: Section::Overview, shown_sql: None }
    }

    pub fn reload(&mut self, lakelens: &Lakelens) {
        self.info.load(lakelens.describe(self.name.clone()));
        (self.layout, self.shown_sql) = (None, None);
    }

    /// Such as `lake.sales."orders$files"`.
    pub fn metadata_table(&self, kind: &str) -> TableName {
        let mut name = self.name.clone();
        name.id.name = format!("{}${kind}", name.id.name);
        name
    }

    /// The query for the section's grid, if it has one.
    pub fn section_sql(&self) -> Option<String> {
        let info = self.info.value()?;
        match self.section {
            Section::Preview => Some(info.preview_sql.clone()),
            Section::Partitions => Some(format!("SELECT * FROM {}", self.metadata_table("partitions"))),
            Section::Files => Some(format!(
                "SELECT CASE content WHEN 0 THEN 'data' WHEN 1 THEN 'position deletes' ELSE 'equality deletes' END AS content, \
                 \"partition\", record_count, file_size_in_bytes, file_format, file_path FROM {}",
                self.metadata_table("files")
            )),
            _ => None,
        }
    }
}
