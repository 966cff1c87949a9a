//! Lets one request at a time change a table, across the processes that share a home.
//!
//! SeaweedFS before 4.42 checks a commit and stores it in two steps. Of two commits that overlap, the slower can erase
//! the other even after its writer has seen it in the table, so no check afterwards is enough.

use std::fs::{File, TryLockError};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use super::TableId;
use crate::config::{Home, private_folder};
use crate::error::{ErrorKind, Result};

/// Tables share the lock files, so that these do not pile up.
const LOCKS: u32 = 256;
const MAX_WAIT: Duration = Duration::from_secs(10);
const PAUSE: Duration = Duration::from_millis(2);

#[derive(Debug)]
pub(super) struct Turns(PathBuf);

impl Turns {
    pub fn in_home(home: &Home) -> Self {
        Self(home.cache.join("turns"))
    }

    /// The turn ends when the file is dropped, or the process ends.
    pub async fn take(&self, table: &TableId) -> Result<File> {
        let name = format!("{}.lock", crc32fast::hash(table.to_string().as_bytes()) % LOCKS);
        let (file, started) = (File::create(private_folder(self.0.clone())?.join(name))?, Instant::now());
        loop {
            match file.try_lock() {
                Ok(()) => return Ok(file),
                Err(TryLockError::Error(error)) => return Err(error.into()),
                Err(TryLockError::WouldBlock) if started.elapsed() < MAX_WAIT => tokio::time::sleep(PAUSE).await,
                Err(TryLockError::WouldBlock) => {
                    return Err(ErrorKind::Conflict
                        .error(format!("{table} was not changed: another write is still waiting for the catalog"))
                        .hint("Run the statement again."));
                }
            }
        }
    }
}
