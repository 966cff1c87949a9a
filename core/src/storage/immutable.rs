//! Reads of a file that never changes. Those of a remote file go through the disk cache.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use futures::FutureExt;
use futures::future::{BoxFuture, try_join_all};

use super::{Chunk, DiskCache, Location, Storage};
use crate::error::Result;
use crate::runtime;

/// Ranges this close are fetched as one: the gap costs less than a request.
const MERGE_GAP_BYTES: u64 = 256 << 10;
const MAX_MERGED_BYTES: u64 = 16 << 20;

pub(crate) struct ImmutableFile<'a> {
    storage: &'a Storage,
    location: String,
    /// The cache, and this file's name in it.
    cached_as: Option<(&'a Arc<DiskCache>, String)>,
}

impl Storage {
    /// `identity` must differ between any two files that could hold different bytes.
    pub fn immutable(&self, location: String, identity: String) -> ImmutableFile<'_> {
        let is_remote = matches!(Location::parse(&location), Ok(Location::Object { .. }));
        ImmutableFile {
            cached_as: self.cache.as_ref().filter(|_| is_remote).map(|cache| (cache, identity)),
            storage: self,
            location,
        }
    }
}

impl ImmutableFile<'_> {
    pub async fn read(&self) -> Result<Bytes> {
        let whole = async { Ok(Chunk { offset: 0, bytes: self.storage.read(&self.location).await? }) };
        Ok(self.cached_or("all".into(), whole.boxed()).await?.bytes)
    }

    pub async fn read_tail(&self, length: u64) -> Result<Chunk> {
        self.cached_or(format!("last {length}"), self.storage.read_tail(&self.location, length).boxed()).await
    }

    /// Chunks that cover `sorted`. Each range is cached alone, so another mix of columns finds it.
    pub async fn read_ranges(&self, sorted: Vec<Range<u64>>) -> Result<Vec<Chunk>> {
        let mut chunks = self.look_up(sorted.iter().map(|range| format!("{range:?}"))).await?;
        let missing: Vec<_> =
            sorted.into_iter().filter(|range| !chunks.iter().any(|chunk| chunk.slice(range).is_some())).collect();
        for fetched in
            try_join_all(merge(&missing).into_iter().map(|range| self.storage.read_range(&self.location, range)))
                .await?
        {
            for (range, bytes) in missing.iter().filter_map(|range| Some((range, fetched.slice(range)?))) {
                self.store(&format!("{range:?}"), &Chunk { offset: range.start, bytes });
            }
            chunks.push(fetched);
        }
        Ok(chunks)
    }

    /// A request's future is large, and unboxed would be copied about by callers that never get to it.
    async fn cached_or(&self, part: String, fetch: BoxFuture<'_, Result<Chunk>>) -> Result<Chunk> {
        match self.look_up([part.clone()]).await?.pop() {
            Some(chunk) => Ok(chunk),
            None => fetch.await.inspect(|chunk| self.store(&part, chunk)),
        }
    }

    async fn look_up(&self, parts: impl IntoIterator<Item = String>) -> Result<Vec<Chunk>> {
        let Some((cache, name)) = &self.cached_as else { return Ok(Vec::new()) };
        let (cache, keys): (_, Vec<_>) =
            (Arc::clone(cache), parts.into_iter().map(|part| format!("{name} {part}")).collect());
        runtime::blocking(move || Ok(keys.iter().filter_map(|key| cache.get(key)).collect())).await
    }

    fn store(&self, part: &str, chunk: &Chunk) {
        self.cached_as.iter().for_each(|(cache, name)| cache.put(format!("{name} {part}"), chunk.clone()));
    }
}

fn merge(sorted: &[Range<u64>]) -> Vec<Range<u64>> {
    let mut merged: Vec<Range<u64>> = Vec::new();
    for range in sorted.iter().filter(|range| !range.is_empty()) {
        match merged.last_mut() {
            Some(last) if range.start <= last.end + MERGE_GAP_BYTES && range.end - last.start <= MAX_MERGED_BYTES => {
                last.end = last.end.max(range.end)
            }
            _ => merged.push(range.clone()),
        }
    }
    merged
}
