//! Makes and finds names: unique ones for columns, and numbers for cache entries.

use std::collections::HashSet;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};

/// `name`, or else the first of `name_1`, `name_2` and so on that is not taken.
pub(crate) fn unique(name: &str, taken: &mut HashSet<String>) -> String {
    let mut candidates = std::iter::once(name.to_owned()).chain((1..).map(|number| format!("{name}_{number}")));
    candidates.find(|candidate| taken.insert(candidate.clone())).unwrap_or_default()
}

/// The place of `name` among `known`: spelled the same, or else in another case.
pub(crate) fn place_of<'a>(name: &str, known: impl Iterator<Item = &'a str> + Clone) -> Option<usize> {
    known
        .clone()
        .position(|other| other == name)
        .or_else(|| known.into_iter().position(|other| other.eq_ignore_ascii_case(name)))
}

/// Like [`place_of`], but never the place of a name that belongs to another of `siblings`: `a` does not take `A`'s.
pub(crate) fn place_among<'a>(
    name: &str,
    mut siblings: impl Iterator<Item = &'a str>,
    known: impl Iterator<Item = &'a str> + Clone,
) -> Option<usize> {
    place_of(name, known.clone()).filter(|place| {
        known.clone().nth(*place).is_some_and(|found| found == name || !siblings.any(|other| other == found))
    })
}

/// The same in every run.
pub(crate) fn hash(value: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(value)
}
