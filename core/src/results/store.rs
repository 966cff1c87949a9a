//! A result on disk, readable while it grows. The file has no name, so even a kill leaves nothing.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};

use arrow::array::{RecordBatch, StringArray};
use arrow::buffer::Buffer;
use arrow::datatypes::SchemaRef;
use arrow::ipc::reader::StreamDecoder;
use arrow::ipc::writer::StreamWriter;
use parking_lot::{Mutex, RwLock};

use super::text::{self, Style};
use crate::error::{Error, ErrorKind, Result};

/// Showing any row reads one block of about this size.
const BLOCK_BYTES: usize = 4 << 20;

/// One batch, as an Arrow stream of its own.
#[derive(Clone, Debug)]
struct Block {
    rows: Range<u64>,
    bytes: Range<u64>,
}

#[derive(Debug)]
pub struct ResultSet {
    this: Weak<Self>,
    name: String,
    schema: SchemaRef,
    file: Mutex<File>,
    blocks: RwLock<Vec<Block>>,
    is_complete: AtomicBool,
}

/// Part of a result as text, with NULL kept apart from empty text.
#[derive(Debug)]
pub struct Page {
    pub rows: Range<u64>,
    pub columns: Range<usize>,
    cells: Vec<StringArray>,
}

impl Page {
    /// `None` outside the page, and `Some(None)` for NULL.
    pub fn cell(&self, row: u64, column: usize) -> Option<Option<&str>> {
        use arrow::array::Array;
        let (cells, index) =
            (self.cells.get(column.checked_sub(self.columns.start)?)?, row.checked_sub(self.rows.start)? as usize);
        (index < cells.len()).then(|| cells.is_valid(index).then(|| cells.value(index)))
    }
}

impl ResultSet {
    pub(crate) fn create(name: String, schema: SchemaRef, folder: &Path) -> Result<Arc<Self>> {
        let file = Mutex::new(tempfile::tempfile_in(folder)?);
        Ok(Arc::new_cyclic(|this| Self {
            this: Weak::clone(this),
            name,
            schema,
            file,
            blocks: RwLock::default(),
            is_complete: false.into(),
        }))
    }

    pub(super) fn shared(&self) -> Option<Arc<Self>> {
        self.this.upgrade()
    }

    /// The name under which SQL can read this result again.
    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    pub fn rows(&self) -> u64 {
        self.blocks.read().last().map_or(0, |block| block.rows.end)
    }

    /// False while the query runs, and for good if it failed or was cancelled.
    pub fn is_complete(&self) -> bool {
        self.is_complete.load(Ordering::Acquire)
    }

    pub(crate) fn complete(&self) {
        self.is_complete.store(true, Ordering::Release);
    }

    pub(crate) fn append(&self, batch: &RecordBatch) -> Result<()> {
        let size: usize =
            batch.columns().iter().map(|column| column.to_data().get_slice_memory_size().unwrap_or(0)).sum();
        let step = (batch.num_rows() / size.div_ceil(BLOCK_BYTES).max(1)).max(1);
        for start in (0..batch.num_rows()).step_by(step) {
            let part = batch.slice(start, step.min(batch.num_rows() - start));
            let mut writer = StreamWriter::try_new(Vec::new(), &self.schema)?;
            writer.write(&part)?;
            let encoded = writer.into_inner()?;
            let mut file = self.file.lock();
            let offset = file.seek(SeekFrom::End(0))?;
            file.write_all(&encoded).map_err(|error| Error::from(error).context("Cannot keep the result on disk"))?;
            let first = self.rows();
            self.blocks.write().push(Block {
                rows: first..first + part.num_rows() as u64,
                bytes: offset..offset + encoded.len() as u64,
            });
        }
        Ok(())
    }

    pub(super) fn block_count(&self) -> usize {
        self.blocks.read().len()
    }

    pub(super) fn read_block(&self, index: usize) -> Result<RecordBatch> {
        let bytes = self.blocks.read()[index].bytes.clone();
        let mut encoded = Vec::with_capacity((bytes.end - bytes.start) as usize);
        {
            let mut file = self.file.lock();
            file.seek(SeekFrom::Start(bytes.start))?;
            Read::by_ref(&mut *file).take(bytes.end - bytes.start).read_to_end(&mut encoded)?;
        }
        StreamDecoder::new()
            .decode(&mut Buffer::from_vec(encoded))?
            .ok_or_else(|| ErrorKind::Corrupt.error("A kept result is cut short"))
    }

    /// Reads from disk, so the window calls it off its own thread. The page ends where the rows do.
    pub(crate) fn page(&self, rows: Range<u64>, columns: Range<usize>) -> Result<Page> {
        let rows = rows.start..rows.end.min(self.rows()).max(rows.start);
        let columns = columns.start..columns.end.min(self.schema.fields().len());
        let indices: Vec<_> = columns.clone().collect();
        let overlapping: Vec<_> = {
            let blocks = self.blocks.read();
            let first = blocks.partition_point(|block| block.rows.end <= rows.start);
            blocks
                .iter()
                .enumerate()
                .skip(first)
                .take_while(|(_, block)| block.rows.start < rows.end)
                .map(|(index, block)| (index, block.rows.clone()))
                .collect()
        };
        let mut parts = Vec::new();
        for (index, held) in overlapping {
            let (start, end) = (rows.start.max(held.start), rows.end.min(held.end));
            parts.push(
                self.read_block(index)?.project(&indices)?.slice((start - held.start) as usize, (end - start) as usize),
            );
        }
        let batch = arrow::compute::concat_batches(&Arc::new(self.schema.project(&indices)?), &parts)?;
        Ok(Page { cells: text::columns(&batch, Style::Readable)?, rows, columns })
    }
}

#[cfg(test)]
mod tests {
    use arrow::array::{ArrayRef, Int64Array};
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 64, rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_page_holds_exactly_its_rows(sizes in prop::collection::vec(0..40i64, 0..8), start in 0..200u64, length in 0..100u64) {
            let batch = |values: Range<i64>| RecordBatch::try_from_iter([("n", Arc::new(Int64Array::from_iter_values(values)) as ArrayRef)]).unwrap();
            let result = ResultSet::create("r".into(), batch(0..0).schema(), &std::env::temp_dir()).unwrap();
            let total = sizes.iter().fold(0, |next, size| {
                result.append(&batch(next..next + size)).unwrap();
                next + size
            });
            let page = result.page(start..start + length, 0..1).unwrap();
            for row in 0..320 {
                let expected = ((start..start + length).contains(&row) && row < total as u64).then(|| row.to_string());
                prop_assert_eq!(page.cell(row, 0).flatten(), expected.as_deref());
            }
        }
    }
}
