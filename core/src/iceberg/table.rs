//! One table as a statement sees it: fixed metadata, and the way to its files.

use std::borrow::Cow;
use std::sync::Arc;

use ::iceberg::spec::NestedFieldRef;
use bytes::Bytes;

use super::metadata::{Metadata, Snapshot};
use crate::error::{Error, ErrorKind, Result};
use crate::runtime::{CacheKey, Memory, Meter};
use crate::storage::{ImmutableFile, Storage};

/// Which state of a table to read.
#[derive(Clone, Debug, Default)]
pub(crate) enum AsOf {
    #[default]
    Now,
    /// A tag, a branch or a snapshot id.
    Version(String),
    TimestampMs(i64),
}

#[derive(Debug)]
pub(crate) struct Table {
    pub metadata: Metadata,
    pub storage: Storage,
    pub memory: Arc<Memory>,
    pub meter: Arc<Meter>,
    /// Where the table was found, when that is not through a catalog.
    pub(super) found_at: Option<String>,
    /// The table's earlier locations, as [`bare_path`]s.
    pub(super) old_roots: Vec<String>,
}

impl Table {
    pub fn new(
        metadata: Bytes,
        location: &str,
        storage: Storage,
        memory: Arc<Memory>,
        meter: Arc<Meter>,
    ) -> Result<Self> {
        let metadata = Metadata::parse(metadata).map_err(|error| error.in_file(location))?;
        Ok(Self { metadata, storage, memory, meter, found_at: None, old_roots: Vec::new() })
    }

    /// Opens a table's folder or one of its metadata files, wherever the table was written.
    pub async fn open_path(path: &str, storage: Storage, memory: Arc<Memory>, meter: Arc<Meter>) -> Result<Self> {
        let path = match path.trim_end_matches('/') {
            url if url.contains(":/") => url.to_owned(),
            relative => std::path::absolute(crate::config::expand_home(relative))
                .map_err(|error| Error::from(error).context(format!("Cannot open {relative}")))?
                .display()
                .to_string(),
        };
        let file = if path.ends_with(".json") || path.ends_with(".json.gz") {
            path
        } else {
            newest_metadata_file(&storage, &path).await?
        };
        let table = Self::new(storage.read(&file).await?, &file, storage, memory, meter)?;
        // Metadata kept anywhere else says nothing about where the table is.
        let found_at = match file.rsplitn(3, ['/', std::path::MAIN_SEPARATOR]).collect::<Vec<_>>()[..] {
            [_, "metadata", root] => Some(root.to_owned()),
            _ => None,
        };
        let lists = table
            .metadata
            .snapshots
            .iter()
            .filter_map(|snapshot| Some(snapshot.manifest_list.as_ref()?.rsplit_once("/metadata/")?.0));
        let mut old_roots: Vec<_> = [table.metadata.location.as_str()]
            .into_iter()
            .chain(lists)
            .map(|root| bare_path(root).to_owned())
            .collect();
        old_roots.dedup();
        Ok(Self { found_at, old_roots, ..table })
    }

    /// Where a recorded path is now.
    pub fn locate<'a>(&self, recorded: &'a str) -> Cow<'a, str> {
        let below = |root: &String| match root.as_str() {
            "." => recorded
                .strip_prefix("./")
                .or(Some(recorded).filter(|path| !path.starts_with('/') && !path.contains(':'))),
            root => bare_path(recorded).strip_prefix(root)?.strip_prefix('/'),
        };
        match self.found_at.as_ref().zip(self.old_roots.iter().find_map(below)) {
            Some((root, rest)) => format!("{root}/{}", rest.trim_start_matches('/')).into(),
            None => recorded.into(),
        }
    }

    pub fn cache_key(&self, recorded: &str, part: (u64, u64)) -> CacheKey {
        CacheKey {
            file: format!("{} {} {}", self.storage.endpoint(), self.metadata.uuid, self.locate(recorded)).into(),
            part,
        }
    }

    /// A file that the metadata names, with its recorded size if there is one.
    pub fn file(&self, recorded: &str, size: u64) -> ImmutableFile<'_> {
        self.storage
            .immutable(self.locate(recorded).into_owned(), format!("{} {size}", self.cache_key(recorded, (0, 0)).file))
    }

    /// The snapshot to read, and the columns it is read with.
    pub fn resolve(&self, as_of: &AsOf) -> Result<(Option<&Snapshot>, &[NestedFieldRef])> {
        let metadata = &self.metadata;
        let id = match as_of {
            AsOf::Now => return Ok((metadata.current_snapshot(), metadata.current_fields())),
            AsOf::Version(name) => match (metadata.refs.get(name), name.parse()) {
                // A branch follows the table's schema; a tag keeps the one it was made with.
                (Some(branch), _)
                    if branch.kind == "branch"
                        && let Some(head) = metadata.snapshot(branch.snapshot_id) =>
                {
                    return Ok((Some(head), metadata.current_fields()));
                }
                (Some(tag), _) => tag.snapshot_id,
                (None, Ok(id)) => id,
                (None, Err(_)) => {
                    return Err(ErrorKind::NotFound
                        .error(format!("The table has no tag or branch named {name}"))
                        .suggest(name, metadata.refs.keys()));
                }
            },
            // The log, and not the snapshots' own times, tells what was current after a rollback.
            AsOf::TimestampMs(time) => match metadata.snapshot_log.iter().rfind(|entry| entry.timestamp_ms <= *time) {
                Some(entry) => entry.snapshot_id,
                None => {
                    let time = chrono::DateTime::from_timestamp_millis(*time).unwrap_or_default();
                    return Err(ErrorKind::NotFound
                        .error(format!("The table has no snapshot at or before {time}"))
                        .hint("Its $history table lists them."));
                }
            },
        };
        let snapshot = metadata.snapshot(id).ok_or_else(|| {
            ErrorKind::NotFound
                .error(format!("The table has no snapshot {id}"))
                .hint("It may have expired. The $snapshots table lists those that remain.")
        })?;
        let fields = snapshot.schema_id.and_then(|id| metadata.schemas.get(&id));
        Ok((Some(snapshot), fields.map_or(metadata.current_fields(), Vec::as_slice)))
    }
}

/// A path without the parts that writers spell differently. A bucket is kept: it is part of the place.
fn bare_path(path: &str) -> &str {
    let path = match path.split_once("://") {
        Some(("hdfs" | "viewfs" | "webhdfs", rest)) => rest.split_once('/').map_or("", |(_host, path)| path),
        Some((_scheme, rest)) => rest,
        None => path.strip_prefix("file:").or(path.strip_prefix("hdfs:")).unwrap_or(path),
    };
    path.trim_start_matches("./").trim_start_matches('/')
}

async fn newest_metadata_file(storage: &Storage, root: &str) -> Result<String> {
    let folder = format!("{root}/metadata");
    let names = match storage.list(&folder).await {
        Err(_) if root.ends_with("/metadata") => {
            return Box::pin(newest_metadata_file(storage, root.trim_end_matches("/metadata"))).await;
        }
        names => names?.1,
    };
    let files: Vec<_> = names.iter().filter(|name| name.trim_end_matches(".gz").ends_with(".metadata.json")).collect();
    // A bare UUID can start with eight digits.
    let is_uuid = |name: &str| name.split('.').next().is_some_and(|stem| uuid::Uuid::try_parse(stem).is_ok());
    let version = |name: &str| {
        name.trim_start_matches('v').split(['-', '.']).next()?.parse::<u64>().ok().filter(|_| !is_uuid(name))
    };
    let mut hint = String::new();
    if names.iter().any(|name| name == "version-hint.text") {
        hint = String::from_utf8_lossy(&storage.read(&format!("{folder}/version-hint.text")).await?).trim().to_owned();
    }
    if let Some(named) = files
        .iter()
        .find(|name| **name == &hint || name.starts_with(&format!("{hint}.")))
        .filter(|_| hint.parse::<u64>().is_err())
    {
        return Ok(format!("{folder}/{named}"));
    }
    // A numbered hint can lag behind the last commit, so the numbers in the names decide.
    let newest = files.iter().filter_map(|name| version(name)).max();
    let mut candidates: Vec<_> = files.iter().filter(|name| version(name) == newest).collect();
    if let Some(hinted) = candidates.iter().find(|name| name.starts_with(&format!("v{hint}."))) {
        candidates = vec![*hinted];
    }
    match candidates[..] {
        [only] => Ok(format!("{folder}/{only}")),
        [] => Err(ErrorKind::NotFound.error(format!("No Iceberg metadata file in {folder}"))),
        [first, second, ..] => Err(ErrorKind::Invalid
            .error(format!("Either {first} or {second} could be the current metadata in {folder}"))
            .hint("Pass the metadata file itself.")),
    }
}

#[cfg(test)]
mod tests {
    use super::bare_path;

    #[test]
    fn spellings_of_one_path_agree() {
        for spelling in
            ["file:/w/t", "file:///w/t", "/w/t", "./w/t", "w/t", "hdfs://host:8020/w/t", "hdfs:/w/t", "s3a://w/t"]
        {
            assert_eq!(bare_path(spelling), "w/t", "{spelling}");
        }
    }
}
