//! What is kept between launches: settings, the disk cache, tabs and history.

use std::sync::Arc;
use std::sync::atomic::Ordering::Acquire;

use super::Lakelens;
use crate::config::{History, HistoryEntry, Home, Settings, Workspace};
use crate::error::Result;
use crate::job::Task;

#[derive(Clone, Copy, Debug)]
pub struct CacheUsage {
    pub used_bytes: u64,
    pub limit_bytes: u64,
}

impl Lakelens {
    pub fn home(&self) -> &Home {
        &self.engine.home
    }

    pub fn settings(&self) -> Settings {
        self.engine.settings()
    }

    /// Stores the change, and applies it to the statements that start from now on.
    pub fn change_settings(&self, change: impl FnOnce(&mut Settings) + Send + 'static) -> Task<()> {
        let this = self.clone();
        self.background(move || {
            let zone = this.settings().time_zone;
            this.engine.change_settings(change)?;
            if this.settings().time_zone != zone {
                this.session.lock().time_zone = this.settings().time_zone;
            }
            Ok(())
        })
    }

    /// The disk cache, once its pending writes are done.
    pub fn cache(&self, clears: bool) -> Task<CacheUsage> {
        let cache = self.engine.disk_cache();
        Task::start(&self.wake, async move || {
            cache.flush().await;
            if clears {
                cache.shrink_to(0);
            }
            Ok(CacheUsage { used_bytes: cache.bytes_used(), limit_bytes: cache.limit() })
        })
    }

    /// Blocks, since the window's size depends on it.
    pub fn restore_workspace(&self) -> Result<Workspace> {
        Workspace::restore(self.home())
    }

    /// Answers with `workspace`, for the next call's `before`.
    pub fn store_workspace(&self, workspace: Workspace, before: Workspace) -> Task<Workspace> {
        let engine = Arc::clone(&self.engine);
        self.background(move || workspace.store(&before, &engine.home).map(|()| workspace))
    }

    pub fn history(&self, search: String) -> Task<Vec<HistoryEntry>> {
        let engine = Arc::clone(&self.engine);
        self.background(move || History::open(&engine.home)?.search(&search))
    }

    /// Changes when this process changes the history. A run is stored only after it has shown its outcome.
    pub fn history_revision(&self) -> u64 {
        self.engine.history_revision.load(Acquire)
    }

    pub fn clear_history(&self) -> Task<()> {
        let engine = Arc::clone(&self.engine);
        self.background(move || engine.change_history(|history| history.clear()))
    }
}
