//! Reads and writes files on disk or in an object store, and counts the traffic.

pub(crate) mod aws;

mod disk_cache;
pub(crate) mod http;
mod immutable;
mod listing;
mod location;
#[cfg(feature = "cluster")]
mod share;
mod stores;
mod stream;
mod transport;
mod upload;
mod vended;

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
pub(crate) use disk_cache::DiskCache;
pub(crate) use immutable::ImmutableFile;
pub(crate) use listing::Entry;
pub(crate) use location::Location;
use object_store::{GetOptions, GetRange, ObjectStoreExt};
#[cfg(feature = "cluster")]
pub(crate) use share::{FileShare, ScannedFile};
pub(crate) use stores::{StoreSettings, Stores};
pub(crate) use transport::RemoteSigner;
pub(crate) use vended::{Properties, Vended, aws_keys as vended_aws_keys};

use crate::config::Replacement;
use crate::error::{Error, ErrorKind, Result};
use crate::runtime::{self, Meter};

/// Some bytes of a file.
#[derive(Clone, Debug)]
pub(crate) struct Chunk {
    pub offset: u64,
    pub bytes: Bytes,
}

impl Chunk {
    pub fn end(&self) -> u64 {
        self.offset + self.bytes.len() as u64
    }

    pub fn slice(&self, range: &Range<u64>) -> Option<Bytes> {
        (self.offset <= range.start && range.start <= range.end && range.end <= self.end())
            .then(|| self.bytes.slice((range.start - self.offset) as usize..(range.end - self.offset) as usize))
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Storage {
    stores: Arc<Stores>,
    meter: Arc<Meter>,
    cache: Option<Arc<DiskCache>>,
    /// The ETag that a remote file must have.
    version: Option<String>,
}

impl Storage {
    pub fn new(stores: Arc<Stores>, meter: Arc<Meter>, cache: Option<Arc<DiskCache>>) -> Self {
        Self { stores, meter, cache, version: None }
    }

    /// Tells apart files that have the same location on different servers.
    pub fn endpoint(&self) -> &str {
        self.stores.endpoint()
    }

    /// The endpoint and the region.
    #[cfg(feature = "cluster")]
    pub fn server(&self) -> (Option<String>, Option<String>) {
        (self.stores.settings.endpoint.clone(), self.stores.settings.region.clone())
    }

    pub async fn read(&self, location: &str) -> Result<Bytes> {
        Ok(self.fetch(location, None).await?.bytes)
    }

    pub async fn read_range(&self, location: &str, range: Range<u64>) -> Result<Chunk> {
        let chunk = self.fetch(location, Some(GetRange::Bounded(range.clone()))).await?;
        if chunk.offset != range.start || chunk.end() != range.end {
            return Err(ErrorKind::Corrupt.error(format!("it ends before byte {}", range.end)).in_file(location));
        }
        Ok(chunk)
    }

    /// The last `length` bytes, wherever the file really ends: recorded sizes can be stale.
    pub async fn read_tail(&self, location: &str, length: u64) -> Result<Chunk> {
        self.fetch(location, Some(GetRange::Suffix(length))).await
    }

    async fn fetch(&self, location: &str, range: Option<GetRange>) -> Result<Chunk> {
        self.meter.requests.add(1);
        let chunk = match Location::parse(location)? {
            Location::Web(_) => Err(Location::web_refusal()),
            Location::Disk(path) => runtime::blocking(move || read_from_disk(&path, range)).await,
            Location::Object { bucket, key } => {
                let mut options = GetOptions::new().with_range(range).with_if_match(self.version.clone());
                let is_azure = location::Cloud::of(bucket) == Some(location::Cloud::Azure);
                let request = move |store: stores::Store, path| async move {
                    // Azure cannot count from the end of a file.
                    if let Some(GetRange::Suffix(length)) = options.range.clone().filter(|_| is_azure) {
                        options.range = Some(GetRange::Offset(store.head(&path).await?.size.saturating_sub(length)));
                    }
                    let answer = store.get_opts(&path, options).await?;
                    Ok(Chunk { offset: answer.range.start, bytes: answer.bytes().await? })
                };
                self.stores.request(bucket, key, request).await
            }
        };
        let chunk = chunk.map_err(failed("read", location))?;
        self.meter.bytes_fetched.add(chunk.bytes.len() as u64);
        Ok(chunk)
    }

    pub async fn write(&self, location: &str, bytes: Bytes) -> Result<()> {
        self.meter.requests.add(1);
        let written = match Location::parse(location)? {
            Location::Web(_) => Err(Location::web_refusal()),
            Location::Disk(path) => runtime::blocking(move || write_to_disk(&path, &mut &bytes[..])).await,
            Location::Object { bucket, key } => {
                self.stores
                    .request(bucket, key, |store, path| async move { store.put(&path, bytes.into()).await.map(drop) })
                    .await
            }
        };
        written.map_err(failed("write", location))
    }

    pub async fn delete(&self, location: &str) -> Result<()> {
        match Location::parse(location)? {
            Location::Web(_) => Err(Location::web_refusal()),
            Location::Disk(path) => runtime::blocking(move || Ok(std::fs::remove_file(path)?)).await,
            Location::Object { bucket, key } => {
                self.stores.request(bucket, key, |store, path| async move { store.delete(&path).await }).await
            }
        }
    }
}

fn failed<'a>(verb: &'a str, location: &'a str) -> impl FnOnce(Error) -> Error + 'a {
    move |error| error.context(format!("Cannot {verb} {location}"))
}

fn read_from_disk(path: &Path, range: Option<GetRange>) -> Result<Chunk> {
    let mut file = File::open(path)?;
    let size = file.metadata()?.len();
    let range = range
        .map_or(Ok(0..size), |range| range.as_range(size))
        .map_err(|error| ErrorKind::Corrupt.error(error.to_string()))?;
    let mut bytes = Vec::with_capacity((range.end - range.start) as usize);
    file.seek(SeekFrom::Start(range.start))?;
    file.take(range.end - range.start).read_to_end(&mut bytes)?;
    Ok(Chunk { offset: range.start, bytes: bytes.into() })
}

fn write_to_disk(path: &Path, contents: &mut impl Read) -> Result<()> {
    path.parent().map(std::fs::create_dir_all).transpose()?;
    let replacement = Replacement::begin(path)?;
    std::io::copy(contents, &mut replacement.file())?;
    replacement.finish()
}
