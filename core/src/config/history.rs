//! The scripts that were run from the window, in `history.db`.

use std::time::Duration;

use rusqlite::{Connection, params};

use super::{Home, private_folder};
use crate::error::{ErrorKind, Result};
use crate::secret::hide_keys;

const VERSION: u32 = 1;
const ENTRIES_KEPT: u32 = 10_000;
const ENTRIES_LISTED: u32 = 200;

#[derive(Clone, Debug)]
pub struct HistoryEntry {
    pub started_ms: i64,
    pub sql: String,
    pub elapsed: Duration,
    /// Of the last statement.
    pub rows: u64,
    pub error: Option<String>,
}

pub(crate) struct History(Connection);

impl History {
    pub fn open(home: &Home) -> Result<Self> {
        let database = Connection::open(private_folder(home.data.clone())?.join("history.db"))?;
        match database.pragma_query_value(None, "user_version", |row| row.get(0))? {
            0 => database.execute_batch(&format!(
                "CREATE TABLE IF NOT EXISTS history (id INTEGER PRIMARY KEY, started_ms INTEGER NOT NULL,
                    sql TEXT NOT NULL, elapsed_us INTEGER NOT NULL, row_count INTEGER NOT NULL, error TEXT);
                PRAGMA user_version = {VERSION}"
            ))?,
            VERSION => {}
            _ => {
                return Err(ErrorKind::Unsupported
                    .error("A newer Lakelens wrote the history")
                    .hint("Upgrade Lakelens."));
            }
        }
        Ok(Self(database))
    }

    pub fn add(&self, entry: &HistoryEntry) -> Result<()> {
        let (sql, elapsed_us) = (hide_keys(entry.sql.trim()), entry.elapsed.as_micros() as i64);
        self.0.execute(
            "INSERT INTO history VALUES (NULL, ?, ?, ?, ?, ?)",
            params![entry.started_ms, sql, elapsed_us, entry.rows as i64, entry.error],
        )?;
        self.0.execute("DELETE FROM history WHERE id <= last_insert_rowid() - ?", [ENTRIES_KEPT])?;
        Ok(())
    }

    /// The latest entries that hold every word of `search`, in any case.
    pub fn search(&self, search: &str) -> Result<Vec<HistoryEntry>> {
        let words: Vec<_> = search.split_whitespace().map(str::to_lowercase).collect();
        let mut all =
            self.0.prepare("SELECT started_ms, sql, elapsed_us, row_count, error FROM history ORDER BY id DESC")?;
        let entries = all.query_map([], |row| {
            let (elapsed, rows) = (Duration::from_micros(row.get::<_, i64>(2)? as u64), row.get::<_, i64>(3)? as u64);
            Ok(HistoryEntry { started_ms: row.get(0)?, sql: row.get(1)?, elapsed, rows, error: row.get(4)? })
        })?;
        let holds_words = |sql: String| words.iter().all(|word| sql.contains(word));
        let matching =
            entries.filter(|entry| entry.as_ref().map_or(true, |entry| holds_words(entry.sql.to_lowercase())));
        Ok(matching.take(ENTRIES_LISTED as usize).collect::<Result<_, _>>()?)
    }

    pub fn clear(&self) -> Result<()> {
        Ok(self.0.execute_batch("DELETE FROM history; VACUUM")?)
    }
}
