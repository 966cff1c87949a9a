//! Bytes of immutable remote files, kept on disk between runs and shared between processes.
//!
//! An entry is one file: a checksum, its offset, its key and its bytes. One that fails any check is
//! a miss, and a failure to write is ignored, so the cache cannot change an answer.

use std::fs::{File, OpenOptions};

use std::io::{self, Read, Write};
use std::path::PathBuf;
use std::sync::Arc;

use std::time::SystemTime;

use bytes::Bytes;
use tokio::sync::Semaphore;

use super::Chunk;
use crate::config::private_folder;
use crate::runtime;

/// Entries that would queue behind more than this are not written.
const BACKLOG_BYTES: u32 = 128 << 20;
/// Every writer adds a byte to the ledger for each of these it stores; its length says when to sweep.
const LEDGER_UNIT: u64 = 4096;
const LEDGER: &str = "ledger";

#[derive(Debug)]
pub(crate) struct DiskCache {
    folder: PathBuf,
    limit: u64,
    backlog: Arc<Semaphore>,
    /// One write at a time leaves the cores to queries.
    turn: tokio::sync::Mutex<()>,
}

impl DiskCache {
    pub fn new(cache_folder: &std::path::Path, limit: u64) -> Self {
        // The folder's name is the format's version.
        Self {
            folder: cache_folder.join("files-1"),
            limit,
            backlog: Arc::new(Semaphore::new(BACKLOG_BYTES as usize)),
            turn: Default::default(),
        }
    }

    fn path(&self, key: &str) -> PathBuf {
        self.folder.join(format!("{:016x}", crate::naming::hash(key)))
    }

    /// Blocks.
    pub fn get(&self, key: &str) -> Option<Chunk> {
        let mut file = File::open(self.path(key)).ok()?;
        let mut entry = Vec::new();
        file.read_to_end(&mut entry).ok()?;
        let entry = Bytes::from(entry);
        let (checksum, checked) = entry.split_first_chunk()?;
        let (offset, rest) = checked.split_first_chunk()?;
        let bytes = rest.strip_prefix(key.as_bytes())?.strip_prefix(b"\0")?;
        file.set_modified(SystemTime::now()).ok();
        (u32::from_le_bytes(*checksum) == crc32fast::hash(checked))
            .then(|| Chunk { offset: u64::from_le_bytes(*offset), bytes: entry.slice_ref(bytes) })
    }

    /// Returns at once, and writes in the background.
    pub fn put(self: &Arc<Self>, key: String, chunk: Chunk) {
        let size = u32::try_from(chunk.bytes.len()).ok().filter(|size| u64::from(*size) < self.limit / 10);
        let Some(queued) = size.and_then(|size| Arc::clone(&self.backlog).try_acquire_many_owned(size.max(1)).ok())
        else {
            return;
        };
        let this = Arc::clone(self);
        runtime::io().spawn(async move {
            let (_turn, writer) = (this.turn.lock().await, Arc::clone(&this));
            runtime::blocking(move || writer.write(&key, &chunk)).await.ok();
            drop(queued);
        });
    }

    /// Waits for the writes in the background.
    pub async fn flush(&self) {
        self.backlog.acquire_many(BACKLOG_BYTES).await.ok();
    }

    fn write(&self, key: &str, chunk: &Chunk) -> crate::Result<()> {
        let mut header = [&[0; 4], &chunk.offset.to_le_bytes()[..], key.as_bytes(), b"\0"].concat();
        let mut checksum = crc32fast::Hasher::new();
        [&header[4..], &chunk.bytes].iter().for_each(|part| checksum.update(part));
        header[..4].copy_from_slice(&checksum.finalize().to_le_bytes());
        let mut file = tempfile::NamedTempFile::new_in(private_folder(self.folder.clone())?)?;
        [&header[..], &chunk.bytes].iter().try_for_each(|part| file.write_all(part))?;
        file.persist(self.path(key)).map_err(io::Error::from)?;

        let mut ledger = OpenOptions::new().create(true).append(true).open(self.folder.join(LEDGER))?;
        ledger.write_all(&vec![0; (header.len() + chunk.bytes.len()).div_ceil(LEDGER_UNIT as usize)])?;
        let slack = self.limit / 10;
        if ledger.metadata()?.len() * LEDGER_UNIT >= slack {
            ledger.set_len(0)?;
            self.shrink_to(self.limit - slack);
        }
        Ok(())
    }

    /// Each entry's last use, size and path.
    fn entries(&self) -> Vec<(SystemTime, u64, PathBuf)> {
        let files =
            std::fs::read_dir(&self.folder).into_iter().flatten().flatten().filter(|file| file.file_name() != LEDGER);
        files
            .filter_map(|file| file.metadata().and_then(|facts| Ok((facts.modified()?, facts.len(), file.path()))).ok())
            .collect()
    }

    /// Blocks.
    pub fn bytes_used(&self) -> u64 {
        self.entries().iter().map(|(_, size, _)| size).sum()
    }

    /// Removes the least recently used entries. Blocks.
    pub fn shrink_to(&self, bytes: u64) {
        let (mut entries, mut kept) = (self.entries(), 0);
        entries.sort_unstable_by(|a, b| b.cmp(a));
        for (_, size, path) in entries {
            kept += size;
            if kept > bytes {
                std::fs::remove_file(path).ok();
            }
        }
    }

    pub fn limit(&self) -> u64 {
        self.limit
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_stays_under_its_limit_and_keeps_what_was_used_last() {
        let folder = tempfile::tempdir().unwrap();
        let cache = DiskCache::new(folder.path(), 200_000);
        for number in 0..100 {
            cache
                .write(&number.to_string(), &Chunk { offset: number, bytes: vec![number as u8; 10_000].into() })
                .unwrap();
            assert_eq!(cache.get("0").unwrap().bytes[..], [0; 10_000]);
            assert!(cache.bytes_used() <= 200_000);
        }
        assert!(cache.get("1").is_none());
        assert_eq!(cache.get("99").unwrap().offset, 99);
    }
}
