//! Makes names: unique ones for columns, and numbers for cache entries.

use std::collections::HashSet;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};

/// `name`, or else the first of `name_1`, `name_2` and so on that is not taken.
pub(crate) fn unique(name: &str, taken: &mut HashSet<String>) -> String {
    let mut candidates = std::iter::once(name.to_owned()).chain((1..).map(|number| format!("{name}_{number}")));
    candidates.find(|candidate| taken.insert(candidate.clone())).unwrap_or_default()
}

/// The same in every run.
pub(crate) fn hash(value: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(value)
}
