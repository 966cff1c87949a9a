//! From a pattern with `*`, `**`, `?`, `{a,b}` and `{1..10}` to the files that it names.

use std::collections::BTreeMap;

use futures::{StreamExt, TryStreamExt};
use globset::{GlobBuilder, GlobSetBuilder};

use crate::error::{ErrorKind, Result};
use crate::storage::{Entry, Location, Storage};

const NO_MATCH: &str = "No file matches";
const MAX_EXPANSIONS: usize = 100_000;
const MAX_PATTERN_BYTES: usize = 8192;
/// With more names than this, one listing beats a request for each.
const MAX_LOOK_UPS: usize = 64;
/// What Hadoop and Spark leave beside their output.
const BOOKKEEPING: [&str; 7] =
    [".", "_SUCCESS", "_metadata", "_common_metadata", "_committed_", "_started_", "_temporary"];

pub(crate) fn is_no_match(error: &crate::Error) -> bool {
    error.kind == ErrorKind::NotFound && error.message.starts_with(NO_MATCH)
}

/// Sorted by name, and never empty.
pub(crate) async fn find(storage: &Storage, pattern: &str) -> Result<Vec<Entry>> {
    let is_pattern = pattern.contains(['*', '?', '{']);
    if matches!(Location::parse(pattern)?, Location::Web(_)) {
        return Ok(expand_braces(pattern)?.into_iter().map(Entry::unsized_at).collect());
    }
    // A real name wins, whatever characters it holds.
    if (!is_pattern || matches!(Location::parse(pattern)?, Location::Disk(_)))
        && let Some(entry) = storage.look_up(pattern).await?
    {
        return Ok(vec![entry]);
    }
    let patterns =
        if is_pattern { expand_braces(pattern)? } else { vec![format!("{}/**", pattern.trim_end_matches('/'))] };
    let found: Vec<_> = if patterns.len() <= MAX_LOOK_UPS && !patterns.iter().any(|one| one.contains(['*', '?'])) {
        let looked_up =
            futures::stream::iter(patterns).map(async |name| storage.look_up(&name).await).buffered(MAX_LOOK_UPS);
        looked_up.try_collect::<Vec<_>>().await?.into_iter().flatten().collect()
    } else {
        matching(storage, &patterns).await?
    };
    let by_name: BTreeMap<_, _> = found.into_iter().map(|entry| (entry.location.clone(), entry)).collect();
    match (by_name.is_empty(), is_pattern) {
        (false, _) => Ok(by_name.into_values().collect()),
        (true, true) => Err(ErrorKind::NotFound
            .error(format!("{NO_MATCH} {pattern}"))
            .hint("* stays within one folder, and ** goes through any.")),
        (true, false) => {
            Err(ErrorKind::NotFound.error(format!("There is no file, or folder with files, at {pattern}")))
        }
    }
}

async fn matching(storage: &Storage, patterns: &[String]) -> Result<Vec<Entry>> {
    let mut by_folder: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
    for pattern in patterns {
        let fixed = &pattern[..pattern.find(['*', '?']).unwrap_or(pattern.len())];
        let (folder, rest) = pattern.split_at(fixed.rfind('/').map_or(0, |slash| slash + 1));
        by_folder.entry(folder).or_default().push(rest);
    }
    let list = async |(folder, patterns): (&str, Vec<&str>)| -> Result<_> {
        let invalid = |error: globset::Error| ErrorKind::Invalid.error(format!("The pattern cannot be used: {error}"));
        let mut set = GlobSetBuilder::new();
        for pattern in &patterns {
            set.add(
                GlobBuilder::new(&as_globset(pattern))
                    .literal_separator(true)
                    .backslash_escape(false)
                    .build()
                    .map_err(invalid)?,
            );
        }
        let depth =
            patterns.iter().map(|one| if one.contains("**") { usize::MAX } else { one.split('/').count() }).max();
        let is_asked_for =
            |mark: &str| patterns.iter().flat_map(|one| one.split('/')).any(|part| part.starts_with(mark));
        let unwanted: Vec<_> = BOOKKEEPING.into_iter().filter(|mark| !is_asked_for(mark)).collect();
        let is_bookkeeping =
            |part: &str| unwanted.iter().any(|mark| part.starts_with(mark)) || part.ends_with("$folder$");
        // To the matcher `?` is one byte.
        let narrowed =
            |name: &str| name.replace(|c: char| !c.is_ascii() && !patterns.iter().any(|one| one.contains(c)), "\u{1}");
        let (set, mut entries) = (set.build().map_err(invalid)?, storage.walk(folder, depth.unwrap_or(1)).await?);
        entries.retain(|entry| {
            entry
                .location
                .strip_prefix(folder)
                .is_some_and(|rest| set.is_match(narrowed(rest)) && !rest.split('/').any(is_bookkeeping))
        });
        Ok(entries)
    };
    futures::stream::iter(by_folder).map(list).buffered(MAX_LOOK_UPS).try_concat().await
}

/// Brackets are ordinary characters here, and `**` need not stand alone.
fn as_globset(pattern: &str) -> String {
    let part = |part: &str| {
        let literal: String =
            part.chars().map(|c| if "[]{}".contains(c) { format!("[{c}]") } else { c.into() }).collect();
        match literal.strip_prefix("**") {
            Some(rest) if !rest.is_empty() => format!("**/*{rest}"),
            _ if literal != "**" && literal.ends_with("**") => format!("{}/**", &literal[..literal.len() - 1]),
            _ => literal,
        }
    };
    pattern.split('/').map(part).collect::<Vec<_>>().join("/")
}

fn expand_braces(pattern: &str) -> Result<Vec<String>> {
    let too_many = || {
        ErrorKind::Invalid
            .error("The pattern is beyond the limit of 8 KiB or of 100,000 names")
            .hint("Use * in place of a long range.")
    };
    if pattern.len() > MAX_PATTERN_BYTES {
        return Err(too_many());
    }
    let (mut names, mut rest) = (vec![String::new()], pattern);
    while let Some((before, after)) = rest.split_once('}')
        && let Some((fixed, inside)) = before.rsplit_once('{')
    {
        if fixed.contains('{') {
            return Err(ErrorKind::Invalid.error(format!("Braces cannot be nested: {pattern}")));
        }
        let range = inside
            .split_once("..")
            .and_then(|(first, last)| Some((first, first.parse::<u64>().ok()?, last.parse::<u64>().ok()?)));
        let choices: Vec<_> = match range {
            Some((_, first, last)) if first.abs_diff(last) >= MAX_EXPANSIONS as u64 => return Err(too_many()),
            Some((typed, first, last)) => {
                let width = if typed.starts_with('0') { typed.len() } else { 0 };
                (first.min(last)..=first.max(last)).map(|number| format!("{number:0width$}")).collect()
            }
            None if inside.contains(',') => inside.split(',').map(str::to_owned).collect(),
            None => vec![format!("{{{inside}}}")],
        };
        if names.len() * choices.len() > MAX_EXPANSIONS {
            return Err(too_many());
        }
        names = names
            .iter()
            .flat_map(|start| choices.iter().map(move |choice| format!("{start}{fixed}{choice}")))
            .collect();
        rest = after;
    }
    names.iter_mut().for_each(|name| name.push_str(rest));
    Ok(names)
}

#[cfg(test)]
proptest::proptest! {
    #![proptest_config(crate::fuzz::seeded())]

    #[test]
    fn any_pattern_is_expanded_within_the_limit_or_refused(
        pattern in crate::fuzz::jumbled(&["a/{1..10}/**/b?{x,y{1,2}}.csv", "{007..12}{a,}[*]{-3..3}"]),
    ) {
        let names = expand_braces(&pattern).unwrap_or_default();
        assert!(names.len() <= MAX_EXPANSIONS);
        for name in names.iter().take(3) {
            assert!(GlobBuilder::new(&as_globset(name)).backslash_escape(false).build().is_ok(), "{name}");
        }
    }
}
