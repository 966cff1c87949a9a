//! What the three pickers list.

use lakelens_core::quantity::{counted, duration, instant};
use lakelens_core::{Connection, HistoryEntry, LOCAL, Lakelens, TableName};

use super::picker::{Item, Source, rank};
use crate::command::{Command, NAMED, TabCommand, keys_of};
use crate::state::{Keyed, Remote};
use crate::widgets::controls::one_line;
use crate::widgets::grid::{CELL_ACTIONS, COLUMN_ACTIONS, GridAction};
use crate::widgets::icons;

const MAX_TABLES_LISTED: usize = 200;

pub struct CommandList {
    all: Vec<(String, String, Command)>,
    listed: Vec<Item>,
}

impl CommandList {
    pub fn new(ctx: &egui::Context, saved: &[Connection]) -> Self {
        let mut all: Vec<_> =
            NAMED.into_iter().map(|(name, _, command)| (name.to_owned(), keys_of(ctx, name), command)).collect();
        all.retain(|(.., command)| !matches!(command, Command::ShowCommands));
        let in_grid = CELL_ACTIONS
            .into_iter()
            .chain(COLUMN_ACTIONS.map(|(name, action)| (name, GridAction::Column(None, action))));
        all.extend(
            in_grid.map(|(name, action)| (name.into(), "in the result".into(), TabCommand::Grid(action).into())),
        );
        for connection in saved {
            all.push((
                format!("Edit connection {}…", connection.name),
                String::new(),
                Command::EditConnection(Box::new(connection.clone())),
            ));
            all.push((
                format!("Remove connection {}…", connection.name),
                String::new(),
                Command::RemoveConnection(connection.name.clone()),
            ));
        }
        Self { all, listed: Vec::new() }
    }
}

impl Source for CommandList {
    const PROMPT: &str = "Search commands";

    fn items(&mut self, _: &Lakelens, search: &str) -> (&[Item], Option<String>) {
        let mut ranked: Vec<_> =
            self.all.iter().filter_map(|entry| Some((rank(&entry.0, search)?, entry.clone()))).collect();
        ranked.sort_by_key(|(rank, _)| *rank);
        self.listed =
            ranked.into_iter().map(|(_, (label, detail, command))| Item { icon: "", label, detail, command }).collect();
        (&self.listed, None)
    }
}

/// Each connection answers apart, so a slow one holds up no other.
pub struct TableList {
    connections: Vec<(String, Remote<Vec<TableName>>)>,
    searched: Option<String>,
    listed: Vec<Item>,
}

impl TableList {
    pub fn new(lakelens: &Lakelens, saved: &[Connection]) -> Self {
        let names = std::iter::once(LOCAL).chain(saved.iter().map(|saved| saved.name.as_str()));
        let connections = names.map(|name| (name.to_owned(), Remote::new(lakelens.all_tables(name.into())))).collect();
        Self { connections, searched: None, listed: Vec::new() }
    }
}

impl Source for TableList {
    const PROMPT: &str = "Search tables";

    fn items(&mut self, _: &Lakelens, search: &str) -> (&[Item], Option<String>) {
        let arrivals = self.connections.iter_mut().filter_map(|(_, tables)| tables.poll().then_some(())).count();
        if self.searched.replace(search.into()).as_deref() != Some(search) || arrivals > 0 {
            let place = |table: &TableName| format!("{}.{}", table.connection, table.id.namespace.join("."));
            let rank_table = |table: &TableName| {
                let in_full = || Some(100_000 + rank(&format!("{}.{}", place(table), table.id.name), search)?);
                rank(&table.id.name, search).or_else(in_full)
            };
            let tables = self.connections.iter().filter_map(|(_, tables)| tables.value()).flatten();
            let mut ranked: Vec<_> = tables.filter_map(|table| Some((rank_table(table)?, table))).collect();
            ranked.sort_by_key(|(rank, _)| *rank);
            let item = |(_, table): (_, &TableName)| Item {
                icon: icons::TABLE,
                label: table.id.name.clone(),
                detail: place(table),
                command: Command::OpenTable(table.clone()),
            };
            self.listed = ranked.into_iter().take(MAX_TABLES_LISTED).map(item).collect();
        }
        let notes = self.connections.iter().filter_map(|(name, tables)| match tables.error() {
            Some(error) => Some(format!("Cannot search {name}: {}", error.message)),
            None => tables.is_pending().then(|| format!("Searching {name}…")),
        });
        (&self.listed, notes.reduce(|first, second| format!("{first}\n{second}")))
    }
}

#[derive(Default)]
pub struct HistoryList {
    revision: u64,
    /// By the search and the revision.
    entries: Keyed<(String, u64), Vec<HistoryEntry>>,
    listed: Vec<Item>,
}

impl Source for HistoryList {
    const PROMPT: &str = "Search history";
    const IS_CODE: bool = true;

    fn catch_up(&mut self, lakelens: &Lakelens) {
        self.revision = lakelens.history_revision();
    }

    fn items(&mut self, lakelens: &Lakelens, search: &str) -> (&[Item], Option<String>) {
        let zone = lakelens.time_zone();
        let entries = self.entries.get((search.into(), self.revision), |(search, _)| {
            self.listed.clear();
            lakelens.history(search.clone())
        });
        let item = |entry: &HistoryEntry| {
            let outcome = if entry.error.is_some() { "failed".into() } else { counted(entry.rows, "row") };
            Item {
                icon: if entry.error.is_some() { icons::FAILED } else { icons::HISTORY },
                label: one_line(&entry.sql.split_whitespace().take(60).collect::<Vec<_>>().join(" "), 200),
                detail: format!("{outcome}  ·  {}  ·  {}", duration(entry.elapsed), instant(entry.started_ms, &zone)),
                command: Command::OpenInNewTab(entry.sql.clone()),
            }
        };
        if self.listed.is_empty() {
            self.listed.extend(entries.value().into_iter().flatten().map(item));
        }
        let note = match (entries.value(), entries.error()) {
            (_, Some(error)) => Some(error.to_string()),
            (None, _) => Some("Searching…".into()),
            (Some(entries), _) => (entries.is_empty() && search.is_empty())
                .then(|| "Nothing yet. Each query that you run is kept here.".into()),
        };
        (&self.listed, note)
    }
}
