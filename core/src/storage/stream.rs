//! Reads a file from start to end, on a thread that may block.

use std::collections::VecDeque;
use std::io::{self, Read};

use bytes::{Buf, Bytes};
use futures::future::BoxFuture;
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt};

use super::http::client_for;
use super::{Entry, Location, Storage, failed};
use crate::error::{Error, ErrorKind, Result, root_cause};
use crate::runtime;

/// A look at a file's start should not fetch much more of it.
const FIRST_PART_BYTES: u64 = 1280 << 10;
const PART_BYTES: u64 = 4 << 20;
const PARTS_AHEAD: usize = 6;
const MAX_REDIRECTS: usize = 8;

impl Storage {
    /// Reads through this fail if the file is no longer the version that was listed.
    pub fn pinned_to(&self, entry: &Entry) -> Self {
        Self { version: entry.version.clone(), ..self.clone() }
    }

    pub fn reader(&self, entry: &Entry) -> Result<Box<dyn Read + Send>> {
        let parts = match Location::parse(&entry.location)? {
            Location::Disk(path) => {
                self.meter.requests.add(1);
                let file = std::fs::File::open(path).map_err(|error| failed("read", &entry.location)(error.into()))?;
                return Ok(Box::new(Metered(file, self.clone())));
            }
            Location::Object { .. } => self.clone().parts(entry.location.clone(), entry.size.unwrap_or(0)),
            Location::Web(url) => runtime::io().block_on(self.clone().download(url.to_owned()))?,
        };
        Ok(Box::new(Parts { parts, current: Bytes::new() }))
    }

    fn parts(self, location: String, size: u64) -> BoxStream<'static, Result<Bytes>> {
        let (mut ahead, mut next) = (VecDeque::<BoxFuture<_>>::new(), 0);
        let parts = std::iter::from_fn(move || {
            let wanted = if next == 0 { 1 } else { PARTS_AHEAD };
            while next < size && ahead.len() < wanted {
                let range = next..size.min(next + if next == 0 { FIRST_PART_BYTES } else { PART_BYTES });
                let (this, location) = (self.clone(), location.clone());
                next = range.end;
                ahead.push_back(
                    runtime::spawn(runtime::io(), async move { Ok(this.read_range(&location, range).await?.bytes) })
                        .boxed(),
                );
            }
            ahead.pop_front()
        });
        futures::stream::iter(parts).then(|part| part).boxed()
    }

    /// No keys are sent but those in the URL itself, and a redirect does not carry them along.
    async fn download(self, mut url: String) -> Result<BoxStream<'static, Result<Bytes>>> {
        let shown = Location::shown(&url);
        let unreachable = move |error: reqwest::Error| {
            ErrorKind::Network.error(format!("Cannot read {shown}: {}", root_cause(&error.without_url())))
        };
        for _ in 0..MAX_REDIRECTS {
            self.meter.requests.add(1);
            let answer = client_for(&url)?.get(&url).send().await.map_err(unreachable.clone())?;
            let target = answer
                .headers()
                .get(http::header::LOCATION)
                .and_then(|target| answer.url().join(target.to_str().ok()?).ok());
            match target.filter(|_| answer.status().is_redirection()) {
                Some(target) => url = target.into(),
                None if answer.status().is_success() => {
                    let counted = move |part: reqwest::Result<Bytes>| {
                        part.inspect(|bytes| _ = self.meter.bytes_fetched.add(bytes.len() as u64))
                            .map_err(unreachable.clone())
                    };
                    return Ok(answer.bytes_stream().map(counted).boxed());
                }
                None => {
                    return Err(ErrorKind::Io.error(format!(
                        "Cannot read {}: the server answered {}",
                        Location::shown(&url),
                        answer.status()
                    )));
                }
            }
        }
        Err(ErrorKind::Network.error(format!("Cannot read {}: it keeps redirecting", Location::shown(&url))))
    }
}

struct Metered(std::fs::File, Storage);

impl Read for Metered {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).inspect(|count| _ = self.1.meter.bytes_fetched.add(*count as u64))
    }
}

struct Parts {
    parts: BoxStream<'static, Result<Bytes, Error>>,
    current: Bytes,
}

impl Read for Parts {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.current.is_empty() {
            let Some(part) = runtime::io().block_on(self.parts.next()) else {
                self.parts = futures::stream::empty().boxed();
                return Ok(0);
            };
            self.current = part.map_err(io::Error::other)?;
        }
        (&mut self.current).reader().read(buffer)
    }
}
