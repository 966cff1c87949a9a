//! This process's folder for spill files and kept results.
//!
//! It is under the cache folder, since the system's temporary folder may be memory.

use std::fs::File;
use std::path::{Path, PathBuf};

use super::{Home, lock_file, private_folder};
use crate::error::Result;

const LOCK: &str = "owner.lock";

#[derive(Debug)]
pub(crate) struct Scratch {
    folder: PathBuf,
    _owned: File,
}

impl Scratch {
    /// Also removes the folders of processes that have ended, however they ended.
    pub fn claim(home: &Home) -> Result<Self> {
        let root = private_folder(home.cache.join("scratch"))?;
        // Without this, a new folder could be swept before its owner has locked it.
        let _sweeping = lock_file(&home.cache.join("scratch.lock"))?;
        for folder in std::fs::read_dir(&root)?.flatten().map(|entry| entry.path()) {
            if File::open(folder.join(LOCK)).is_ok_and(|lock| lock.try_lock().is_ok()) {
                std::fs::remove_dir_all(folder).ok();
            }
        }
        let folder = private_folder(root.join(uuid::Uuid::new_v4().to_string()))?;
        Ok(Self { _owned: lock_file(&folder.join(LOCK))?, folder })
    }

    pub fn path(&self) -> &Path {
        &self.folder
    }
}
