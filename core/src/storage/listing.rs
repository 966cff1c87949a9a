//! Finds files, with their sizes and versions.

use std::time::SystemTime;

use futures::TryStreamExt;
use object_store::{ObjectMeta, ObjectStoreExt};

use super::{Location, Storage, failed, stores};
use crate::error::{Error, Result};
use crate::runtime;

#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub(crate) struct Entry {
    pub location: String,
    pub size: Option<u64>,
    /// Changes when the file does.
    pub version: Option<String>,
}

impl Entry {
    pub fn unsized_at(location: String) -> Self {
        Self { location, size: None, version: None }
    }

    fn on_disk(location: String, size: u64, modified: Option<SystemTime>) -> Self {
        Self { location, size: Some(size), version: modified.map(|time| format!("{time:?}")) }
    }

    fn in_bucket(root: &str, object: ObjectMeta) -> Self {
        Self { location: format!("{root}/{}", object.location), size: Some(object.size), version: object.e_tag }
    }
}

/// `s3://bucket`, from a location with this key.
fn root_of(location: &str, key: &str) -> String {
    location.strip_suffix(key).unwrap_or(location).trim_end_matches('/').to_owned()
}

impl Storage {
    /// `None` if no file is there.
    pub async fn look_up(&self, location: &str) -> Result<Option<Entry>> {
        self.meter.requests.add(1);
        let found = match Location::parse(location)? {
            Location::Disk(path) => {
                let location = location.to_owned();
                runtime::blocking(move || match std::fs::metadata(path) {
                    Ok(facts) if facts.is_file() => {
                        Ok(Some(Entry::on_disk(location, facts.len(), facts.modified().ok())))
                    }
                    Ok(facts) if !facts.is_dir() => Err(crate::ErrorKind::Unsupported
                        .error("it is a pipe or a device, which cannot be read twice")
                        .hint("Save it to a file first.")),
                    Err(error) if error.kind() == std::io::ErrorKind::PermissionDenied => Err(error.into()),
                    _ => Ok(None),
                })
                .await
            }
            Location::Object { key, .. } if key.is_empty() || key.ends_with('/') => Ok(None),
            Location::Object { bucket, key } => {
                let root = root_of(location, key);
                let request = |store: stores::Store, path| async move {
                    match store.head(&path).await {
                        Err(object_store::Error::NotFound { .. }) => Ok(None),
                        // Some servers answer for a folder as for an empty file.
                        Ok(empty)
                            if empty.size == 0 && matches!(store.list(Some(&path)).try_next().await, Ok(Some(_))) =>
                        {
                            Ok(None)
                        }
                        found => Ok(Some(Entry::in_bucket(&root, found?))),
                    }
                };
                self.stores.request(bucket, key, request).await
            }
            Location::Web(_) => Ok(Some(Entry::unsized_at(location.into()))),
        };
        found.map_err(failed("read", location))
    }

    /// The files in `folder`, which ends in a slash, and at least `depth` levels below. None if there is no such folder.
    pub async fn walk(&self, folder: &str, depth: usize) -> Result<Vec<Entry>> {
        self.meter.requests.add(1);
        let entries = match Location::parse(folder)? {
            Location::Disk(path) => {
                let folder = folder.to_owned();
                runtime::blocking(move || {
                    let mut entries = Vec::new();
                    for found in walkdir::WalkDir::new(&path)
                        .max_depth(depth)
                        .follow_links(true)
                        .into_iter()
                        .filter(|_| path.is_dir())
                    {
                        let found = found.map_err(std::io::Error::from)?;
                        let below = found
                            .path()
                            .strip_prefix(&path)
                            .unwrap_or(found.path())
                            .to_string_lossy()
                            .replace(std::path::MAIN_SEPARATOR, "/");
                        if found.file_type().is_file() {
                            let facts = found.metadata().map_err(std::io::Error::from)?;
                            entries.push(Entry::on_disk(
                                format!("{folder}{below}"),
                                facts.len(),
                                facts.modified().ok(),
                            ));
                        }
                    }
                    Ok(entries)
                })
                .await
            }
            Location::Object { bucket, key } => {
                let root = root_of(folder, key);
                let request = move |store: stores::Store, path| async move {
                    let objects = if depth == 1 {
                        store.list_with_delimiter(Some(&path)).await?.objects
                    } else {
                        store.list(Some(&path)).try_collect().await?
                    };
                    Ok(objects.into_iter().map(|object| Entry::in_bucket(&root, object)).collect())
                };
                self.stores.request(bucket, key, request).await
            }
            Location::Web(_) => Err(Location::web_refusal()),
        };
        entries.map_err(failed("list", folder))
    }

    /// The names of the folders, and of the files, directly in `folder`.
    pub async fn list(&self, folder: &str) -> Result<(Vec<String>, Vec<String>)> {
        self.meter.requests.add(1);
        let names = match Location::parse(folder)? {
            Location::Disk(path) => {
                runtime::blocking(move || {
                    let all = std::fs::read_dir(path)?.collect::<Result<Vec<_>, _>>().map_err(Error::from)?;
                    let names = |is_dir: bool| {
                        all.iter()
                            .filter(|entry| entry.path().is_dir() == is_dir)
                            .map(|entry| entry.file_name().to_string_lossy().into_owned())
                            .collect()
                    };
                    Ok((names(true), names(false)))
                })
                .await
            }
            Location::Object { bucket, key } => {
                let request = |store: stores::Store, path| async move {
                    let listing = store.list_with_delimiter(Some(&path)).await?;
                    let files = listing.objects.iter().map(|object| &object.location).filter(|file| **file != path);
                    let name = |path: &object_store::path::Path| path.filename().map(str::to_owned);
                    Ok((listing.common_prefixes.iter().filter_map(name).collect(), files.filter_map(name).collect()))
                };
                self.stores.request(bucket, key, request).await
            }
            Location::Web(_) => Err(Location::web_refusal()),
        };
        names.map_err(failed("list", folder))
    }
}
