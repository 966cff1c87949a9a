//! A file that takes the place of another whole, or not at all.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::thread::{self, JoinHandle};

use crate::error::{ErrorKind, Result};

/// The disk catches up in the background after this much, so that little is left to wait for at the end.
const SYNC_BYTES: usize = 16 << 20;

pub(crate) struct Replacement {
    file: tempfile::NamedTempFile,
    target: PathBuf,
    unsynced_bytes: usize,
    syncing: Option<JoinHandle<io::Result<()>>>,
}

impl Write for Replacement {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.unsynced_bytes >= SYNC_BYTES && self.syncing.as_ref().is_none_or(JoinHandle::is_finished) {
            self.await_sync()?;
            let file = self.file.as_file().try_clone()?;
            (self.syncing, self.unsynced_bytes) = (Some(thread::Builder::new().spawn(move || file.sync_data())?), 0);
        }
        self.file.as_file().write(bytes).inspect(|count| self.unsynced_bytes += count)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Replacement {
    pub fn begin(target: &Path) -> Result<Self> {
        // Resolving first replaces what a link points to, and not the link.
        let target = target.canonicalize().or_else(|_| std::path::absolute(target))?;
        let existing = target.metadata().ok();
        if existing.as_ref().is_some_and(|existing| !existing.is_file()) {
            return Err(ErrorKind::Invalid.error(format!("Not a regular file: {}", target.display())));
        }
        let folder = target.parent().unwrap_or(&target);
        let file = tempfile::Builder::new()
            .prefix(&Self::prefix(&target))
            .make_in(folder, |path| std::fs::File::create_new(path))
            .map_err(|error| ErrorKind::Io.error(format!("Cannot write in {}: {}", folder.display(), error.kind())))?;
        // Not every file system has locks.
        file.as_file().try_lock().ok();
        if let Some(existing) = existing {
            file.as_file().set_permissions(existing.permissions())?;
        }
        Ok(Self { file, target, unsynced_bytes: 0, syncing: None })
    }

    /// For a copy from another file, which the system can then make by itself.
    pub fn file(&self) -> &std::fs::File {
        self.file.as_file()
    }

    /// The system reports a failed write only once, so it must not go unheard.
    fn await_sync(&mut self) -> io::Result<()> {
        let ended = self.syncing.take().map_or(Ok(Ok(())), JoinHandle::join);
        ended.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }

    fn prefix(target: &Path) -> String {
        format!(".lakelens-{:08x}-", crate::naming::hash(target.file_name()) as u32)
    }

    /// Removes what a killed process left of its replacement for `target`.
    pub fn sweep(target: &Path) {
        let target = target.canonicalize().unwrap_or(target.into());
        let neighbours = target.parent().and_then(|folder| folder.read_dir().ok()).into_iter().flatten().flatten();
        for left in neighbours.filter(|entry| entry.file_name().to_string_lossy().starts_with(&Self::prefix(&target))) {
            if std::fs::File::open(left.path()).is_ok_and(|file| file.try_lock().is_ok()) {
                std::fs::remove_file(left.path()).ok();
            }
        }
    }

    /// The finished file, and where it belongs.
    pub fn close(mut self) -> Result<(tempfile::TempPath, PathBuf)> {
        self.await_sync()?;
        self.file.as_file().sync_all()?;
        Ok((self.file.into_temp_path(), self.target))
    }

    pub fn finish(self) -> Result<()> {
        let (file, target) = self.close()?;
        Ok(file.persist(target).map_err(|failure| failure.error)?)
    }
}

/// Replaces the file whole, or not at all. Blocks.
pub fn write_file(target: &Path, contents: &[u8]) -> Result<()> {
    let mut replacement = Replacement::begin(target)?;
    replacement.write_all(contents)?;
    replacement.finish()
}
