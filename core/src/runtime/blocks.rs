//! Batches on disk, for spills and kept results. The file has no name, so even a kill leaves nothing.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use arrow::array::{Array, ArrayRef, AsArray, GenericByteViewArray, RecordBatch, RecordBatchOptions};
use arrow::buffer::Buffer;
use arrow::datatypes::{ByteViewType, DataType};
use arrow::ipc::reader::StreamDecoder;
use arrow::ipc::writer::StreamWriter;
use parking_lot::Mutex;

use crate::config::Scratch;
use crate::error::{Error, ErrorKind, Result};

/// One batch, as an Arrow stream of its own.
#[derive(Clone, Debug)]
pub(crate) struct Block {
    pub rows: usize,
    bytes: Range<u64>,
}

impl Block {
    pub fn size(&self) -> usize {
        (self.bytes.end - self.bytes.start) as usize
    }
}

#[derive(Debug)]
pub(crate) struct BlockFile {
    file: Mutex<File>,
    scratch: Arc<Scratch>,
    size: AtomicU64,
}

impl Drop for BlockFile {
    fn drop(&mut self) {
        self.scratch.give_back(*self.size.get_mut());
    }
}

impl BlockFile {
    pub fn create(scratch: &Arc<Scratch>) -> Result<Self> {
        let file = tempfile::tempfile_in(scratch.path()).map_err(|error| cannot_write(error, scratch.path()))?;
        Ok(Self { file: Mutex::new(file), scratch: Arc::clone(scratch), size: 0.into() })
    }

    /// Cuts `batch` into blocks of about `block_bytes`.
    pub fn append(&self, batch: &RecordBatch, block_bytes: usize) -> Result<Vec<Block>> {
        let step = rows_within(batch, block_bytes);
        let write = |start: usize| {
            let part = compact(&batch.slice(start, step.min(batch.num_rows() - start)))?;
            let mut writer = StreamWriter::try_new(Vec::with_capacity(batch_bytes(&part) + 4096), batch.schema_ref())?;
            writer.write(&part)?;
            let (encoded, mut file) = (writer.into_inner()?, self.file.lock());
            self.size.fetch_add(encoded.len() as u64, Relaxed);
            self.scratch.take(encoded.len() as u64)?;
            let offset = file.seek(SeekFrom::End(0))?;
            file.write_all(&encoded).map_err(|error| cannot_write(error, self.scratch.path()))?;
            Ok(Block { rows: part.num_rows(), bytes: offset..offset + encoded.len() as u64 })
        };
        (0..batch.num_rows()).step_by(step).map(write).collect()
    }

    pub fn read(&self, block: &Block) -> Result<RecordBatch> {
        let mut encoded = Vec::with_capacity(block.size());
        {
            let mut file = self.file.lock();
            file.seek(SeekFrom::Start(block.bytes.start))?;
            Read::by_ref(&mut *file).take(block.size() as u64).read_to_end(&mut encoded)?;
        }
        StreamDecoder::new()
            .decode(&mut Buffer::from_vec(encoded))?
            .ok_or_else(|| ErrorKind::Corrupt.error("Rows that were kept on disk are cut short"))
    }
}

fn cannot_write(error: std::io::Error, folder: &Path) -> Error {
    Error::from(error).context(format!("Cannot keep rows on disk in {}", folder.display()))
}

/// How many rows like those of `batch` take about `bytes`; at least one.
pub(crate) fn rows_within(batch: &RecordBatch, bytes: usize) -> usize {
    (batch.num_rows().saturating_mul(bytes) / batch_bytes(batch).max(1)).max(1)
}

/// The bytes of the batch's own rows, leaving out the rest of any buffers that it shares.
pub(crate) fn batch_bytes(batch: &RecordBatch) -> usize {
    fn array_bytes(array: &dyn Array) -> usize {
        let within = |offsets: &[i32], values: &dyn Array| {
            let (first, last) = (offsets[0] as usize, offsets[offsets.len() - 1] as usize);
            offsets.len() * 4 + array_bytes(&values.slice(first, last - first))
        };
        match array.data_type() {
            DataType::Utf8View => array.len() * 16 + long_bytes(array.as_string_view()),
            DataType::BinaryView => array.len() * 16 + long_bytes(array.as_binary_view()),
            DataType::Struct(_) => array.as_struct().columns().iter().map(|column| array_bytes(column)).sum(),
            DataType::List(_) => within(array.as_list::<i32>().value_offsets(), array.as_list::<i32>().values()),
            DataType::Map(..) => within(array.as_map().value_offsets(), array.as_map().entries()),
            _ => array.to_data().get_slice_memory_size().unwrap_or(0),
        }
    }
    batch.columns().iter().map(|column| array_bytes(column)).sum()
}

/// The bytes of the values that do not fit in their views.
fn long_bytes<T: ByteViewType>(array: &GenericByteViewArray<T>) -> usize {
    if array.data_buffers().is_empty() { 0 } else { array.total_buffer_bytes_used() }
}

/// Copies text out of buffers that mostly hold other rows, so that those can be freed.
pub(crate) fn compact(batch: &RecordBatch) -> Result<RecordBatch> {
    compact_beyond(batch, 1.25)
}

/// The same, but only where the buffers are more than `factor` times the text.
pub(crate) fn compact_beyond(batch: &RecordBatch, factor: f64) -> Result<RecordBatch> {
    let is_sparse =
        |used: usize, buffers: &[Buffer]| ((used as f64 * factor) as usize) < buffers.iter().map(Buffer::len).sum();
    let column = |column: &ArrayRef| -> ArrayRef {
        match (column.as_string_view_opt(), column.as_binary_view_opt()) {
            (Some(text), _) if is_sparse(long_bytes(text), text.data_buffers()) => Arc::new(text.gc()),
            (_, Some(data)) if is_sparse(long_bytes(data), data.data_buffers()) => Arc::new(data.gc()),
            _ => Arc::clone(column),
        }
    };
    let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
    Ok(RecordBatch::try_new_with_options(batch.schema(), batch.columns().iter().map(column).collect(), &options)?)
}
