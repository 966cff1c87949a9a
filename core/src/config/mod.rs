//! Where things are kept, and what is: connections, settings, tabs, history and jobs.

mod connection;
mod history;
mod jobs;
mod paste;
mod presets;
pub(crate) mod pyiceberg;
mod scratch;
mod settings;
mod stored;
mod workspace;

use std::io::Write;
use std::path::{Path, PathBuf};

pub use connection::{Auth, Connection, ConnectionKind, LOCAL, SecretSlot};
pub(crate) use history::History;
pub use history::HistoryEntry;
pub(crate) use jobs::Jobs;
pub use jobs::{LastRun, ScheduledJob};
pub use presets::Preset;
pub use pyiceberg::Imported;
pub(crate) use scratch::Scratch;
pub(crate) use settings::check_time_zone;
#[cfg(feature = "cluster")]
pub(crate) use settings::cluster_address;
pub use settings::{Settings, Theme};
pub(crate) use stored::{Connections, Stored};
pub use workspace::{SavedTab, ScriptFile, Workspace, read_script};

use crate::error::{Error, ErrorKind, Result};

/// The folders for settings, data that must last, and files that can be made again.
#[derive(Clone, Debug)]
pub struct Home {
    pub config: PathBuf,
    pub data: PathBuf,
    pub cache: PathBuf,
}

impl Home {
    /// `LAKELENS_HOME` if it is set, else the platform's folders.
    pub fn locate() -> Result<Self> {
        if let Some(root) = std::env::var_os("LAKELENS_HOME").filter(|root| !root.is_empty()) {
            return Ok(Self::under(&std::path::absolute(root)?));
        }
        let folders = directories::ProjectDirs::from("", "", "lakelens")
            .ok_or_else(|| ErrorKind::Io.error("This user has no home folder").hint("Set LAKELENS_HOME."))?;
        Ok(Self {
            config: folders.config_dir().into(),
            data: folders.data_local_dir().into(),
            cache: folders.cache_dir().into(),
        })
    }

    pub fn under(root: &Path) -> Self {
        Self { config: root.join("config"), data: root.join("data"), cache: root.join("cache") }
    }
}

/// Reads a leading `~/` as a shell would.
pub fn expand_home(path: &str) -> PathBuf {
    path.strip_prefix("~/").zip(std::env::home_dir()).map_or_else(|| path.into(), |(rest, home)| home.join(rest))
}

/// Creates a folder that only this user can read.
pub(crate) fn private_folder(path: PathBuf) -> Result<PathBuf> {
    let mut builder = std::fs::DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    match builder.recursive(true).create(&path) {
        Ok(()) => Ok(path),
        Err(error) => Err(Error::from(error).context(format!("Cannot create {}", path.display()))),
    }
}

/// Waits for a lock that other processes respect, held until the file is dropped.
pub(crate) fn lock_file(path: &Path) -> Result<std::fs::File> {
    let file = std::fs::File::create(path)?;
    file.lock()?;
    Ok(file)
}

/// A file that takes the place of `target` whole, or not at all.
pub(crate) struct Replacement {
    file: tempfile::NamedTempFile,
    target: PathBuf,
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
        Ok(Self { file, target })
    }

    pub fn file(&self) -> &std::fs::File {
        self.file.as_file()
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
    pub fn close(self) -> Result<(tempfile::TempPath, PathBuf)> {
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
    let replacement = Replacement::begin(target)?;
    replacement.file().write_all(contents)?;
    replacement.finish()
}
