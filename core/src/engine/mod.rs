//! Turns statements into DataFusion plans over the connected catalogs.

mod catalogs;
mod changes;
mod cluster;
mod context;
mod databases;
mod diagnose;
mod file_access;
mod file_call;
mod file_source;
mod fit;
mod functions;
mod lookup;
mod operators;
mod optimize;
mod planner;
mod recent;
mod sample;
mod session;
mod sources;
mod write;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Release};

use parking_lot::Mutex;

pub(crate) use catalogs::{Attached, Catalogs};
pub use cluster::ClusterRole;
pub(crate) use cluster::serve as serve_cluster;
pub(crate) use file_call::FileCall;
pub(crate) use file_source::Incoming;
pub(crate) use fit::sources_of;
pub(crate) use lookup::Place;
pub use lookup::TableName;
pub(crate) use planner::Planner;
pub use sample::SAMPLE_QUERY;
pub use session::Sandbox;
pub(crate) use session::{Session, Temporary};
pub(crate) use sources::Found;

use crate::config::{History, Home, Scratch, Settings, Stored, private_folder};
use crate::error::{Error, Result};
use crate::runtime::{self, Memory};
use crate::storage::DiskCache;

/// What all sessions of a process share.
#[derive(Debug)]
pub(crate) struct Engine {
    pub home: Home,
    pub catalogs: Catalogs,
    /// Counts this process's changes to the history.
    pub history_revision: AtomicU64,
    recent_tables: recent::RecentTables,
    budgets: Mutex<Budgets>,
}

/// The settings, and what follows from them. A running statement keeps those it started with.
#[derive(Debug)]
struct Budgets {
    settings: Settings,
    memory: Arc<Memory>,
    disk_cache: Arc<DiskCache>,
    /// Claimed on first use.
    scratch: Option<Arc<Scratch>>,
}

fn memory(limit: Option<u64>) -> Arc<Memory> {
    Arc::new(Memory::new(limit.map_or_else(runtime::default_memory_limit, |limit| limit as usize)))
}

fn disk_cache(home: &Home, settings: &Settings) -> Arc<DiskCache> {
    Arc::new(DiskCache::new(settings.cache_folder.as_ref().unwrap_or(&home.cache), settings.cache_limit_bytes))
}

impl Engine {
    pub fn new(home: Home, memory_limit: Option<usize>) -> Result<Self> {
        let settings = Settings::load(&home)?;
        let memory_limit_bytes = memory_limit.map(|limit| limit as u64).or(settings.memory_limit_bytes);
        Settings { memory_limit_bytes, ..settings.clone() }.validate()?;
        let budgets = Budgets {
            memory: memory(memory_limit_bytes),
            disk_cache: disk_cache(&home, &settings),
            scratch: None,
            settings,
        };
        let (history_revision, recent_tables) = Default::default();
        Ok(Self { catalogs: Catalogs::new(&home), home, history_revision, recent_tables, budgets: budgets.into() })
    }

    /// Blocks.
    pub fn change_history(&self, change: impl FnOnce(History) -> Result<()>) -> Result<()> {
        change(History::open(&self.home)?)?;
        self.history_revision.fetch_add(1, Release);
        Ok(())
    }

    pub fn settings(&self) -> Settings {
        self.budgets.lock().settings.clone()
    }

    pub fn memory(&self) -> Arc<Memory> {
        Arc::clone(&self.budgets.lock().memory)
    }

    pub fn disk_cache(&self) -> Arc<DiskCache> {
        Arc::clone(&self.budgets.lock().disk_cache)
    }

    pub fn scratch(&self) -> Result<Arc<Scratch>> {
        let Budgets { settings, scratch, .. } = &mut *self.budgets.lock();
        let claimed = match scratch.take() {
            Some(claimed) => claimed,
            None => {
                Scratch::claim(settings.spill_folder.as_ref().unwrap_or(&self.home.cache), settings.spill_limit_bytes)?
                    .into()
            }
        };
        Ok(Arc::clone(scratch.insert(claimed)))
    }

    /// Blocks.
    pub fn change_settings(&self, change: impl FnOnce(&mut Settings)) -> Result<()> {
        let new = Settings::update(&self.home, |settings| {
            change(settings);
            settings.validate()?;
            for folder in [&settings.spill_folder, &settings.cache_folder].into_iter().flatten() {
                tempfile::tempfile_in(private_folder(folder.clone())?)
                    .map_err(|error| Error::from(error).context(format!("Cannot write in {}", folder.display())))?;
            }
            Ok(settings.clone())
        })?;
        let (old, old_cache, new_cache) = (self.settings(), self.disk_cache(), disk_cache(&self.home, &new));
        if new.cache_folder != old.cache_folder {
            old_cache.shrink_to(0);
        } else if new.cache_limit_bytes != old.cache_limit_bytes {
            new_cache.shrink_to(new.cache_limit_bytes / 10 * 9);
        }
        let mut budgets = self.budgets.lock();
        if new.memory_limit_bytes != old.memory_limit_bytes {
            budgets.memory = memory(new.memory_limit_bytes);
        }
        budgets
            .scratch
            .take_if(|_| (&new.spill_folder, new.spill_limit_bytes) != (&old.spill_folder, old.spill_limit_bytes));
        (budgets.disk_cache, budgets.settings) = (new_cache, new);
        Ok(())
    }
}
