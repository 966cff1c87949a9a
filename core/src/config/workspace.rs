//! The window's tabs and layout between launches. Each tab's text is a plain `.sql` file in `tabs/`.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::{Home, Stored, private_folder, write_file};
use crate::error::{Error, ErrorKind, Result};
use crate::secret::hide_keys;

const CLOSED_TABS_KEPT: usize = 50;

/// A script as the user last opened or saved it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ScriptFile {
    pub path: PathBuf,
    checksum: u32,
}

impl ScriptFile {
    /// Blocks.
    pub fn open(path: &Path) -> Result<(Self, String)> {
        let text = std::fs::File::open(path).map_err(Error::from).and_then(read_script);
        let text = text.map_err(|error| error.context(format!("Cannot read {}", path.display())))?;
        Ok((Self { path: std::path::absolute(path)?, checksum: crc32fast::hash(text.as_bytes()) }, text))
    }

    /// Blocks.
    pub fn create(path: &Path, text: &str) -> Result<Self> {
        write_file(path, text.as_bytes())?;
        Ok(Self { path: std::path::absolute(path)?, checksum: crc32fast::hash(text.as_bytes()) })
    }

    /// Refuses to write over what another program has changed. Blocks.
    pub fn save(&self, text: &str) -> Result<Self> {
        if self.path.exists() && Self::open(&self.path)?.0 != *self {
            return Err(ErrorKind::Conflict
                .error(format!("Another program has changed {}, so it was not saved", self.path.display()))
                .hint("Use Save as to replace it, or to choose another name."));
        }
        Self::create(&self.path, text)
    }

    pub fn holds(&self, text: &str) -> bool {
        self.checksum == crc32fast::hash(text.as_bytes())
    }

    pub fn name(&self) -> String {
        self.path.file_name().unwrap_or_default().to_string_lossy().into_owned()
    }
}

/// UTF-8, or the encoding that a byte order mark names.
pub fn read_script(mut source: impl Read) -> Result<String> {
    let mut bytes = Vec::new();
    source.read_to_end(&mut bytes)?;
    let (text, encoding, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    if is_malformed || text.contains('\0') {
        return Err(ErrorKind::Invalid.error(format!("it is not valid {} text; save it as UTF-8", encoding.name())));
    }
    Ok(text.into_owned())
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SavedTab {
    /// The stem of its file in `tabs/`.
    pub id: String,
    pub title: String,
    pub file: Option<ScriptFile>,
    /// The ClickHouse connection, or the cluster's URL, that its statements are sent to.
    #[serde(default)]
    pub runs_on: Option<String>,
    #[serde(skip)]
    pub text: String,
}

impl SavedTab {
    pub fn new(title: String, text: String, file: Option<ScriptFile>) -> Self {
        Self { id: uuid::Uuid::new_v4().to_string(), title, file, runs_on: None, text }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Workspace {
    pub tabs: Vec<SavedTab>,
    pub active_tab: Option<String>,
    /// Of the window and its panels, by name.
    pub sizes: BTreeMap<String, f32>,
}

impl Stored for Workspace {
    const NAME: &str = "workspace";
    const VERSION: u64 = 1;
}

fn tab_path(home: &Home, id: &str) -> PathBuf {
    home.data.join("tabs").join(format!("{id}.sql"))
}

impl Workspace {
    /// For the window's size, before anything else is opened. Blocks.
    pub fn stored_sizes(home: &Home) -> BTreeMap<String, f32> {
        Self::load(home).unwrap_or_default().sizes
    }

    /// Every file in `tabs/` becomes a tab, also one that a crash kept out of the list.
    pub(crate) fn restore(home: &Home) -> Result<Self> {
        let mut workspace = Self::load(home)?;
        for path in std::fs::read_dir(home.data.join("tabs")).into_iter().flatten().flatten().map(|entry| entry.path())
        {
            if let Some(id) = path.file_name().and_then(|name| name.to_str()?.strip_suffix(".sql"))
                && !workspace.tabs.iter().any(|tab| tab.id == id)
            {
                workspace.tabs.push(SavedTab {
                    id: id.into(),
                    title: "Recovered".into(),
                    file: None,
                    runs_on: None,
                    text: String::new(),
                });
            }
        }
        workspace.tabs.retain(|tab| tab_path(home, &tab.id).exists());
        for tab in &mut workspace.tabs {
            tab.text = ScriptFile::open(&tab_path(home, &tab.id))?.1;
            // A file without unsaved edits may have been changed by another program.
            let unedited = tab.file.as_ref().filter(|file| file.holds(&tab.text));
            if let Some(Ok((file, text))) = unedited.map(|file| ScriptFile::open(&file.path)) {
                (tab.file, tab.text) = (Some(file), text);
            }
        }
        Ok(workspace)
    }

    /// Stores what differs from `before`. The tabs of other windows stay as they are.
    pub(crate) fn store(&self, before: &Self, home: &Home) -> Result<()> {
        let closed_folder = private_folder(home.data.join("tabs").join("closed"))?;
        for tab in &self.tabs {
            if !before.tabs.iter().any(|old| old == tab) {
                write_file(&tab_path(home, &tab.id), hide_keys(&tab.text).as_bytes())?;
            }
        }
        let is_open = |id: &str| self.tabs.iter().any(|tab| tab.id == id);
        for tab in before.tabs.iter().filter(|tab| !is_open(&tab.id)) {
            let name = format!("{}-{}.sql", chrono::Utc::now().format("%Y%m%d-%H%M%S"), tab.id);
            // Another window may have closed it first.
            match tab.text.trim() {
                "" => std::fs::remove_file(tab_path(home, &tab.id)).ok(),
                _ => std::fs::rename(tab_path(home, &tab.id), closed_folder.join(name)).ok(),
            };
        }
        let mut closed: Vec<_> = std::fs::read_dir(closed_folder)?.flatten().map(|entry| entry.path()).collect();
        closed.sort();
        closed.iter().rev().skip(CLOSED_TABS_KEPT).for_each(|oldest| _ = std::fs::remove_file(oldest));
        Self::update(home, |stored| {
            let others = stored.tabs.drain(..).filter(|tab| !is_open(&tab.id) && tab_path(home, &tab.id).exists());
            *stored = Self { tabs: self.tabs.iter().cloned().chain(others).collect(), ..self.clone() };
            Ok(())
        })
    }
}
