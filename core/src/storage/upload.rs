//! Moves a finished scratch file to its place.

use std::fs::File;
use std::io::Read;
use std::sync::Arc;

use futures::TryStreamExt;
use futures::stream::FuturesUnordered;
use object_store::path::Path;
use object_store::{MultipartUpload, ObjectStoreExt, PutPayload};
use tempfile::TempPath;
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::stores::Store;
use super::vended::for_store;
use super::{Location, Storage, failed, write_to_disk};
use crate::error::Result;
use crate::runtime;

const PART_BYTES: u64 = 10 << 20;
const MAX_PARTS: u64 = 9_000;
const FILES_IN_FLIGHT: usize = 8;
const PARTS_IN_FLIGHT: usize = 4;

impl Storage {
    /// On disk, no file takes its place until all lie beside theirs.
    pub async fn upload_all(&self, files: Vec<(TempPath, String)>) -> Result<()> {
        let mut ready = Vec::new();
        let uploads = files.into_iter().filter_map(|(source, location)| match Location::parse(&location) {
            Ok(Location::Disk(path)) => {
                beside(&path, &source).map(|file| ready.push(file)).map_err(failed("write", &location)).err().map(Err)
            }
            _ => Some(Ok((source, location))),
        });
        futures::stream::iter(uploads)
            .try_for_each_concurrent(FILES_IN_FLIGHT, async |(source, location)| self.upload(source, &location).await)
            .await?;
        ready.into_iter().try_for_each(|(file, target)| Ok(file.persist(target).map_err(|failure| failure.error)?))
    }

    pub async fn upload(&self, source: TempPath, location: &str) -> Result<()> {
        self.meter.requests.add(1);
        let mut file = File::open(&source)?;
        let written = match Location::parse(location)? {
            Location::Web(_) => Err(Location::web_refusal()),
            Location::Disk(path) => runtime::blocking(move || write_to_disk(&path, &mut file)).await,
            Location::Object { bucket, key } => {
                let size = file.metadata()?.len();
                self.stores.request(bucket, key, move |store, path| send(store, path, Arc::new(file), size)).await
            }
        };
        written.map_err(failed("write", location))
    }
}

fn beside(target: &std::path::Path, source: &TempPath) -> Result<(TempPath, std::path::PathBuf)> {
    target.parent().map(std::fs::create_dir_all).transpose()?;
    let replacement = crate::config::Replacement::begin(target)?;
    std::io::copy(&mut File::open(source)?, &mut replacement.file())?;
    replacement.close()
}

async fn send(store: Store, path: Path, file: Arc<File>, size: u64) -> object_store::Result<()> {
    let part_bytes = PART_BYTES.max(size / MAX_PARTS);
    if size <= part_bytes {
        return store.put(&path, next_part(file, size).await?).await.map(drop);
    }
    let mut unfinished = Unfinished { _exit_waits: runtime::tidying().token(), upload: None };
    let (upload, mut sending) = (unfinished.upload.insert(store.put_multipart(&path).await?), FuturesUnordered::new());
    for _ in 0..size.div_ceil(part_bytes) {
        if sending.len() == PARTS_IN_FLIGHT {
            sending.try_next().await?;
        }
        let part = next_part(Arc::clone(&file), part_bytes).await?;
        sending.push(upload.put_part(part));
    }
    while sending.try_next().await?.is_some() {}
    upload.complete().await?;
    unfinished.upload = None;
    Ok(())
}

async fn next_part(file: Arc<File>, bytes: u64) -> object_store::Result<PutPayload> {
    let read = move || {
        let mut part = Vec::with_capacity(bytes as usize);
        (&*file).take(bytes).read_to_end(&mut part)?;
        Ok(part.into())
    };
    runtime::blocking(read).await.map_err(for_store)
}

/// The parts of an upload that is neither completed nor aborted stay on the server, and are paid for.
struct Unfinished {
    upload: Option<Box<dyn MultipartUpload>>,
    _exit_waits: TaskTrackerToken,
}

impl Drop for Unfinished {
    fn drop(&mut self) {
        if let Some(mut upload) = self.upload.take() {
            runtime::tidying().spawn_on(async move { upload.abort().await }, runtime::io());
        }
    }
}
