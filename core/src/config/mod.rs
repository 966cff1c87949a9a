//! Where things are kept, and what is: connections, settings, tabs, history and jobs.

mod connection;
mod history;
mod jobs;
mod paste;
mod presets;
pub(crate) mod pyiceberg;
mod replacement;
mod scratch;
mod settings;
mod stored;
mod workspace;

use std::path::{Path, PathBuf};

pub use connection::{Auth, Connection, ConnectionKind, LOCAL, SecretSlot};
pub(crate) use history::History;
pub use history::HistoryEntry;
pub(crate) use jobs::Jobs;
pub use jobs::{LastRun, ScheduledJob};
pub use presets::Preset;
pub use pyiceberg::Imported;
pub(crate) use replacement::Replacement;
pub use replacement::write_file;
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
