//! The part of a scan that one task on a cluster reads.

use std::collections::{HashMap, HashSet};

use serde::{Deserialize, Serialize};

pub(crate) struct ScannedFile {
    pub path: String,
    pub size: u64,
    /// Whether its row groups can be read apart.
    pub can_split: bool,
}

/// A file, or every `parts`th row group of one.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct FileShare {
    pub path: String,
    pub part: usize,
    pub parts: usize,
}

impl FileShare {
    /// Those of `files` that `share` names. `None` if it names another.
    pub fn pick<T>(
        share: &[Self],
        files: impl Iterator<Item = T>,
        path: impl Fn(&T) -> &str,
    ) -> Option<Vec<(T, &Self)>> {
        let by_path: HashMap<_, _> = share.iter().map(|own| (own.path.as_str(), own)).collect();
        let picked: Vec<_> = files.filter_map(|file| by_path.get(path(&file)).map(|own| (file, *own))).collect();
        (picked.iter().map(|(_, own)| &own.path).collect::<HashSet<_>>().len() == by_path.len()).then_some(picked)
    }
}
