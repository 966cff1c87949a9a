//! One file to read, from start to end or at any place.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use tokio::sync::OnceCell;

use super::{Compression, Format, ReadOptions};
use crate::config::Scratch;
use crate::error::{Error, ErrorKind, Result};
use crate::runtime::{self, CacheKey, Meter};
use crate::storage::{Chunk, Entry, Location, Storage};

#[derive(Debug)]
pub(super) struct Input {
    pub entry: Entry,
    /// Without the password or query of a URL.
    pub name: String,
    pub format: Format,
    compression: Option<Compression>,
    pub storage: Storage,
    scratch: Arc<Scratch>,
    /// For reading at any place what comes only as a stream.
    copy: OnceCell<tempfile::NamedTempFile>,
}

impl Input {
    /// `sibling` is the format of the other files, for one whose name does not say.
    pub async fn new(
        entry: Entry,
        storage: &Storage,
        scratch: &Arc<Scratch>,
        options: &ReadOptions,
        sibling: Option<Format>,
    ) -> Result<Arc<Self>> {
        let name = Location::shown(&entry.location);
        let named = options.format.or(Format::of_path(&name).filter(|format| *format != Format::Table));
        let mut input = Self {
            compression: options.compression.unwrap_or(Compression::of_path(&name)),
            format: named.or(sibling).unwrap_or(Format::Csv),
            storage: storage.pinned_to(&entry),
            scratch: Arc::clone(scratch),
            copy: OnceCell::new(),
            entry,
            name,
        };
        // Some tools put the codec that is used inside a Parquet file after its extension.
        let may_be_plain = input.compression.is_some() && input.format == Format::Parquet;
        if named.or(sibling).is_none() || may_be_plain {
            let (mut start, compression) = (Vec::new(), input.compression.take_if(|_| may_be_plain));
            (input, start) = runtime::blocking(move || {
                input.reader(None)?.take(256).read_to_end(&mut start).map_err(|error| input.cannot_read(error))?;
                Ok((input, start))
            })
            .await?;
            match Format::of_contents(&start) {
                found if may_be_plain => input.compression = compression.filter(|_| found != Format::Parquet),
                found => input.format = found,
            }
        }
        if matches!(input.format, Format::Table | Format::Markdown) {
            return Err(ErrorKind::Unsupported.error(format!(
                "The format {} can only be written: {}",
                input.format.name(),
                input.name
            )));
        }
        Ok(Arc::new(input))
    }

    /// As stored; 0 for a URL.
    pub fn stored_bytes(&self) -> u64 {
        self.entry.size.unwrap_or(0)
    }

    /// `None` if nothing shows when the file changes.
    pub fn cache_key(&self, part: u64) -> Option<CacheKey> {
        let file = format!("{} {} {}", self.storage.endpoint(), self.entry.location, self.entry.version.as_ref()?);
        Some(CacheKey { file: file.into(), part: (self.stored_bytes(), part) })
    }

    /// The unpacked bytes. With `progress`, those read count towards it. Blocks.
    pub fn reader(&self, progress: Option<Arc<Meter>>) -> Result<Box<dyn Read + Send>> {
        let stored = Box::new(Counted {
            stored: self.storage.reader(&self.entry)?,
            progress: progress.filter(|_| self.entry.size.is_some()),
        });
        match self.compression {
            Some(compression) => compression.unpacking(stored).map_err(|error| self.cannot_read(error)),
            None => Ok(stored),
        }
    }

    pub fn cannot_read(&self, error: io::Error) -> Error {
        match (error.downcast::<Error>(), self.compression) {
            (Ok(ours), _) => ours,
            (Err(error), Some(kind)) => {
                ErrorKind::Corrupt.error(format!("It is not whole, valid {kind:?} data ({error}): {}", self.name))
            }
            (Err(error), None) => Error::from(error).context(format!("Cannot read {}", self.name)),
        }
    }

    /// Where the unpacked bytes can be read at any place, and how many there are.
    async fn seekable(self: &Arc<Self>) -> Result<(String, u64)> {
        if let Some(size) = self.entry.size.filter(|_| self.compression.is_none()) {
            return Ok((self.entry.location.clone(), size));
        }
        let this = Arc::clone(self);
        let copy = move || {
            let mut copy = tempfile::NamedTempFile::new_in(this.scratch.path())?;
            io::copy(&mut this.reader(None)?, &mut copy).map_err(|error| this.cannot_read(error))?;
            Ok::<_, Error>(copy)
        };
        let copy = self.copy.get_or_try_init(|| async { runtime::cpu().spawn_blocking(copy).await? }).await?;
        Ok((copy.path().display().to_string(), File::metadata(copy.as_file())?.len()))
    }

    pub async fn size(self: &Arc<Self>) -> Result<u64> {
        Ok(self.seekable().await?.1)
    }

    /// Chunks that cover `sorted`.
    pub async fn read_ranges(self: &Arc<Self>, sorted: Vec<Range<u64>>) -> Result<Vec<Chunk>> {
        let location = self.seekable().await?.0;
        match self.cache_key(0) {
            Some(key) => {
                self.storage.immutable(location, format!("{} {}", key.file, key.part.0)).read_ranges(sorted).await
            }
            None => {
                futures::future::try_join_all(sorted.into_iter().map(|range| self.storage.read_range(&location, range)))
                    .await
            }
        }
    }

    pub async fn read_range(self: &Arc<Self>, range: Range<u64>) -> Result<Bytes> {
        Ok(self
            .read_ranges(vec![range.clone()])
            .await?
            .iter()
            .find_map(|chunk| chunk.slice(&range))
            .unwrap_or_default())
    }

    /// Blocks, and so does each read.
    pub fn cursor(self: &Arc<Self>) -> Result<Cursor> {
        Ok(Cursor { input: Arc::clone(self), size: runtime::io().block_on(self.size())?, position: 0 })
    }
}

struct Counted {
    stored: Box<dyn Read + Send>,
    progress: Option<Arc<Meter>>,
}

impl Read for Counted {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.stored
            .read(buffer)
            .inspect(|count| self.progress.iter().for_each(|meter| _ = meter.bytes_scanned.add(*count as u64)))
    }
}

#[derive(Clone)]
pub(super) struct Cursor {
    input: Arc<Input>,
    pub size: u64,
    pub position: u64,
}

impl Read for Cursor {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let range = self.position.min(self.size)..self.size.min(self.position + buffer.len() as u64);
        let bytes = runtime::io().block_on(self.input.read_range(range)).map_err(io::Error::other)?;
        buffer[..bytes.len()].copy_from_slice(&bytes);
        self.position += bytes.len() as u64;
        Ok(bytes.len())
    }
}

impl Seek for Cursor {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(offset) => Some(offset),
            SeekFrom::End(offset) => self.size.checked_add_signed(offset),
            SeekFrom::Current(offset) => self.position.checked_add_signed(offset),
        };
        self.position = position.ok_or_else(|| io::Error::other("it is too short"))?;
        Ok(self.position)
    }
}
