//! This process's folder for spill files and kept results.
//!
//! By default it is under the cache folder, since the system's temporary folder may be memory.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::{lock_file, private_folder};
use crate::error::{ErrorKind, Result};
use crate::quantity::bytes;

const LOCK: &str = "owner.lock";

#[derive(Debug)]
pub(crate) struct Scratch {
    folder: PathBuf,
    pub limit: u64,
    used: AtomicU64,
    _owned: File,
}

impl Scratch {
    /// Also removes the folders of processes that have ended, however they ended.
    pub fn claim(parent: &Path, limit: Option<u64>) -> Result<Self> {
        let root = private_folder(parent.join("scratch"))?;
        // Without this, a new folder could be swept before its owner has locked it.
        let _sweeping = lock_file(&parent.join("scratch.lock"))?;
        for folder in std::fs::read_dir(&root)?.flatten().map(|entry| entry.path()) {
            if File::open(folder.join(LOCK)).is_ok_and(|lock| lock.try_lock().is_ok()) {
                std::fs::remove_dir_all(folder).ok();
            }
        }
        let folder = private_folder(root.join(uuid::Uuid::new_v4().to_string()))?;
        Ok(Self { _owned: lock_file(&folder.join(LOCK))?, folder, limit: limit.unwrap_or(u64::MAX), used: 0.into() })
    }

    pub fn path(&self) -> &Path {
        &self.folder
    }

    /// The bytes count as used even if this fails, until they are given back.
    pub fn take(&self, count: u64) -> Result<()> {
        if self.used.fetch_add(count, Relaxed) + count <= self.limit {
            return Ok(());
        }
        Err(ErrorKind::Io
            .error(format!("Spilled rows and kept results have reached the spill limit of {}", bytes(self.limit)))
            .hint("Raise it in Settings, or close tabs with large results."))
    }

    pub fn give_back(&self, count: u64) {
        self.used.fetch_sub(count, Relaxed);
    }

    pub fn room(&self) -> Result<u64> {
        Ok(fs4::available_space(&self.folder)?.min(self.limit.saturating_sub(self.used.load(Relaxed))))
    }
}
