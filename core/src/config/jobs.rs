//! `jobs.json`: the loads and views that this user has switched on, and how each last ran.

use std::fs::File;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::{Home, Stored, private_folder};
use crate::error::{ErrorKind, Result};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ScheduledJob {
    pub id: u64,
    /// The table that it fills: its connection, the levels of its namespace, and its name.
    pub table: Vec<String>,
    pub is_view: bool,
    /// A load's statement, or a view's from its layout on.
    pub sql: String,
    /// What a view's SQL calls the table's connection. Its author may have had another name for it.
    pub own_connection: String,
    /// The connection and namespace in which short names are looked up.
    pub place: Vec<String>,
    pub time_zone: String,
    /// Where relative paths start.
    pub folder: PathBuf,
    pub every_seconds: Option<u64>,
    pub is_paused: bool,
    pub last_run: Option<LastRun>,
    /// When a watcher last took it on.
    pub claimed_ms: i64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct LastRun {
    pub started_ms: i64,
    pub rows: u64,
    /// Neither this nor `error` is set until the run has ended.
    pub message: Option<String>,
    /// Also names the files that a load left out.
    pub error: Option<String>,
}

impl LastRun {
    pub(crate) fn starting_now() -> Self {
        Self { started_ms: chrono::Utc::now().timestamp_millis(), ..Self::default() }
    }

    pub fn has_ended(&self) -> bool {
        self.message.is_some() || self.error.is_some()
    }
}

impl ScheduledJob {
    /// `None` while it is paused or has no schedule.
    pub fn next_run_ms(&self) -> Option<i64> {
        let every = self.every_seconds.filter(|_| !self.is_paused)?.saturating_mul(1000).try_into().unwrap_or(i64::MAX);
        Some(self.last_run.as_ref().map_or(0, |run| run.started_ms).max(self.claimed_ms).saturating_add(every))
    }

    /// Held while the job runs, in any process. `None` if it is held already.
    pub(crate) fn try_lock(&self, home: &Home) -> Result<Option<File>> {
        let file = File::create(private_folder(home.data.join("running"))?.join(self.id.to_string()))?;
        match file.try_lock() {
            Err(std::fs::TryLockError::Error(error)) => Err(error.into()),
            outcome => Ok(outcome.is_ok().then_some(file)),
        }
    }
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Jobs {
    /// A number is never given out twice.
    last_id: u64,
    pub all: Vec<ScheduledJob>,
}

impl Stored for Jobs {
    const NAME: &str = "jobs";
    const VERSION: u64 = 1;
}

impl Jobs {
    pub fn get(&mut self, id: u64) -> Result<&mut ScheduledJob> {
        let missing = || ErrorKind::NotFound.error(format!("There is no job {id}")).hint("SHOW JOBS lists them.");
        self.all.iter_mut().find(|job| job.id == id).ok_or_else(missing)
    }

    pub fn view(self, table: &[String]) -> Option<ScheduledJob> {
        self.all.into_iter().find(|job| job.is_view && job.table == table)
    }

    /// It takes the place of the table's view, or of the same load. Returns its number.
    pub fn put(&mut self, job: ScheduledJob) -> u64 {
        let is_same = |old: &&mut ScheduledJob| {
            (&old.table, old.is_view) == (&job.table, job.is_view)
                && (job.is_view || (&old.sql, &old.folder) == (&job.sql, &job.folder))
        };
        if let Some(old) = self.all.iter_mut().find(is_same) {
            *old = ScheduledJob { id: old.id, ..job };
            return old.id;
        }
        self.last_id += 1;
        self.all.push(ScheduledJob { id: self.last_id, ..job });
        self.last_id
    }
}
