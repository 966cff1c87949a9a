//! Versioned JSON files in the settings folder, shared by every Lakelens process of this user.

use std::path::PathBuf;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{Connection, Home, lock_file, private_folder, write_file};
use crate::error::{Error, ErrorKind, Result};

/// Kept in `NAME.json` as `{"version": VERSION, "NAME": …}`.
pub(crate) trait Stored: Default + Serialize + DeserializeOwned {
    const NAME: &str;
    const VERSION: u64;

    fn load(home: &Home) -> Result<Self> {
        let read = || -> Result<Self> {
            let mut stored: Value = match std::fs::read(path::<Self>(home)) {
                Err(error) if error.kind() == std::io::ErrorKind::NotFound => return Ok(Self::default()),
                bytes => serde_json::from_slice(&bytes?)?,
            };
            if stored["version"].as_u64() > Some(Self::VERSION) {
                return Err(ErrorKind::Unsupported.error("a newer Lakelens wrote it").hint("Upgrade Lakelens."));
            }
            Ok(serde_json::from_value(stored.get_mut(Self::NAME).map(Value::take).unwrap_or_default())?)
        };
        read().map_err(|error: Error| error.context(format!("Cannot read {}", path::<Self>(home).display())))
    }

    /// Reads, changes and rewrites the file under a lock. A file that cannot be read is left alone.
    fn update<T>(home: &Home, change: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let _lock = lock_file(&private_folder(home.config.clone())?.join("lock"))?;
        let mut value = Self::load(home)?;
        let outcome = change(&mut value)?;
        write_file(
            &path::<Self>(home),
            &serde_json::to_vec_pretty(&json!({"version": Self::VERSION, Self::NAME: value}))?,
        )?;
        Ok(outcome)
    }
}

fn path<T: Stored>(home: &Home) -> PathBuf {
    home.config.join(format!("{}.json", T::NAME))
}

pub(crate) type Connections = Vec<Connection>;

impl Stored for Connections {
    const NAME: &str = "connections";
    const VERSION: u64 = 1;
}
