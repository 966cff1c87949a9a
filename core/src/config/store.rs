//! `connections.json`, shared by every Lakelens process of this user.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::{Connection, Home, Replacement, lock_file, private_folder};
use crate::error::{Error, ErrorKind, Result};

const FORMAT_VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Stored<T> {
    version: u32,
    connections: T,
}

#[derive(Debug)]
pub(crate) struct ConnectionStore {
    folder: PathBuf,
}

impl ConnectionStore {
    pub fn new(home: &Home) -> Self {
        Self { folder: home.config.clone() }
    }

    fn path(&self) -> PathBuf {
        self.folder.join("connections.json")
    }

    pub fn load(&self) -> Result<Vec<Connection>> {
        let read = || -> Result<_> {
            let bytes = match std::fs::read(self.path()) {
                Err(error) if error.kind() == std::io::ErrorKind::NotFound => return Ok(Vec::new()),
                other => other?,
            };
            let stored: Stored<serde_json::Value> = serde_json::from_slice(&bytes)?;
            if stored.version > FORMAT_VERSION {
                return Err(ErrorKind::Unsupported.error("a newer Lakelens wrote it").hint("Upgrade Lakelens."));
            }
            Ok(serde_json::from_value(stored.connections)?)
        };
        read().map_err(|error: Error| error.context(format!("Cannot read {}", self.path().display())))
    }

    /// Reads, changes and rewrites the file under a lock. A file that cannot be read is left alone.
    pub fn update<T>(&self, change: impl FnOnce(&mut Vec<Connection>) -> Result<T>) -> Result<T> {
        let _lock = lock_file(&private_folder(self.folder.clone())?.join("connections.lock"))?;
        let mut connections = self.load()?;
        let outcome = change(&mut connections)?;
        Replacement::write(
            &self.path(),
            &serde_json::to_vec_pretty(&Stored { version: FORMAT_VERSION, connections })?,
        )?;
        Ok(outcome)
    }
}
