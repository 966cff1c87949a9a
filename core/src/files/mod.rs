//! Plain files as tables: on disk, on S3 or at a URL, one or many.
//!
//! `glob` finds them, `text` and `typed` read each kind, `provider` is the table, and `exec` its scan.

mod compression;
mod exec;
mod format;
mod glob;
mod input;
mod needs;
mod options;
mod path_columns;
mod provider;
pub(crate) mod text;
mod typed;

use std::sync::Arc;

use arrow::array::RecordBatch;
pub(crate) use compression::Compression;
pub(crate) use exec::FileScan;
pub use format::Format;
use futures::stream::BoxStream;
pub(crate) use glob::{find, is_no_match};
pub(crate) use options::ReadOptions;
pub(crate) use provider::{FileTable, FoundFile, Request};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::error::Result;
use crate::naming::{place_among, place_of};

/// Some rows of one file. The work of decoding them is done as they are asked for.
type Piece = Box<dyn Iterator<Item = Result<RecordBatch>> + Send>;

type Pieces = BoxStream<'static, Result<Piece>>;

/// A piece of one batch.
fn piece(decode: impl FnOnce() -> Result<RecordBatch> + Send + 'static) -> Piece {
    Box::new(std::iter::once_with(decode))
}

/// Gives up the room once work on the piece begins. That wakes the reader, which takes over the core, and so must not
/// happen while the queue of pieces is locked.
fn released_on_start(mut piece: Piece, room: OwnedSemaphorePermit) -> Piece {
    let mut room = Some(room);
    Box::new(std::iter::from_fn(move || {
        room.take();
        piece.next()
    }))
}

/// Runs `read` on a thread of its own, some megabytes ahead of the stream. It ends early if the stream is dropped.
///
/// `read` gives each item with its size in bytes. The item keeps that room until its permit is dropped.
fn read_ahead<T: Send + 'static>(
    read: impl FnOnce(&dyn Fn(T, usize) -> Result<()>) -> Result<()> + Send + 'static,
) -> BoxStream<'static, Result<(T, OwnedSemaphorePermit)>> {
    use futures::{FutureExt, StreamExt};
    const MAX_ITEMS: usize = 12;
    const AHEAD_BYTES: usize = 12 << 20;
    let ((sender, mut receiver), room) =
        (tokio::sync::mpsc::unbounded_channel(), Arc::new(Semaphore::new(AHEAD_BYTES)));
    let send = move |item, bytes: usize| {
        let share = Arc::clone(&room).acquire_many_owned(bytes.clamp(AHEAD_BYTES / MAX_ITEMS, AHEAD_BYTES) as u32);
        let sent = futures::executor::block_on(share).ok().and_then(|permit| sender.send((item, permit)).ok());
        sent.ok_or_else(|| crate::ErrorKind::Cancelled.error("Cancelled"))
    };
    let failure = crate::runtime::reading(move || read(&send)).map(|outcome| outcome.err().map(Err));
    futures::stream::poll_fn(move |context| receiver.poll_recv(context))
        .map(Ok)
        .chain(failure.into_stream().filter_map(futures::future::ready))
        .boxed()
}
