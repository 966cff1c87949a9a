//! A result on disk, readable while it grows.

use std::ops::Range;

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};

use arrow::array::{RecordBatch, StringArray};
use arrow::datatypes::SchemaRef;
use parking_lot::RwLock;

use super::text::{self, Style};
use crate::config::Scratch;
use crate::error::Result;
use crate::runtime::{Block, BlockFile};

/// Showing any row reads one block of about this size.
const BLOCK_BYTES: usize = 4 << 20;

#[derive(Debug)]
pub struct ResultSet {
    this: Weak<Self>,
    name: String,
    schema: SchemaRef,
    file: BlockFile,
    /// Each with the rows that it holds.
    blocks: RwLock<Vec<(Range<u64>, Block)>>,
    is_complete: AtomicBool,
}

/// Part of a result as text, with NULL kept apart from empty text.
#[derive(Debug)]
pub struct Page {
    pub rows: Range<u64>,
    /// Sorted.
    pub columns: Vec<usize>,
    cells: Vec<StringArray>,
}

impl Page {
    /// `None` outside the page, and `Some(None)` for NULL.
    pub fn cell(&self, row: u64, column: usize) -> Option<Option<&str>> {
        use arrow::array::Array;
        let (cells, index) =
            (&self.cells[self.columns.binary_search(&column).ok()?], row.checked_sub(self.rows.start)? as usize);
        (index < cells.len()).then(|| cells.is_valid(index).then(|| cells.value(index)))
    }
}

impl ResultSet {
    pub(crate) fn create(name: String, schema: SchemaRef, scratch: &Arc<Scratch>) -> Result<Arc<Self>> {
        let file = BlockFile::create(scratch)?;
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
        self.blocks.read().last().map_or(0, |(rows, _)| rows.end)
    }

    /// False while the query runs, and for good if it failed or was cancelled.
    pub fn is_complete(&self) -> bool {
        self.is_complete.load(Ordering::Acquire)
    }

    pub(crate) fn complete(&self) {
        self.is_complete.store(true, Ordering::Release);
    }

    pub(crate) fn append(&self, batch: &RecordBatch) -> Result<()> {
        for block in self.file.append(batch, BLOCK_BYTES)? {
            let first = self.rows();
            self.blocks.write().push((first..first + block.rows as u64, block));
        }
        Ok(())
    }

    pub(super) fn block_count(&self) -> usize {
        self.blocks.read().len()
    }

    pub(super) fn read_block(&self, index: usize) -> Result<RecordBatch> {
        let block = self.blocks.read()[index].1.clone();
        self.file.read(&block)
    }

    /// Reads from disk, a block at a time.
    pub(crate) fn batches(&self, rows: Range<u64>, columns: &[usize]) -> impl Iterator<Item = Result<RecordBatch>> {
        let first = self.blocks.read().partition_point(|(held, _)| held.end <= rows.start);
        (first..self.block_count()).map_while(move |index| {
            let held = self.blocks.read()[index].0.clone();
            let (start, end) = (rows.start.max(held.start), rows.end.min(held.end));
            let part = |batch: RecordBatch| {
                Ok(batch.project(columns)?.slice((start - held.start) as usize, (end - start) as usize))
            };
            (start < end).then(|| self.read_block(index).and_then(part))
        })
    }

    /// The page ends where the rows do.
    pub(crate) fn page(&self, rows: Range<u64>, columns: Vec<usize>) -> Result<Page> {
        let rows = rows.start..rows.end.min(self.rows()).max(rows.start);
        let parts = self.batches(rows.clone(), &columns).collect::<Result<Vec<_>>>()?;
        let batch = arrow::compute::concat_batches(&Arc::new(self.schema.project(&columns)?), &parts)?;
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
            let folder = tempfile::tempdir().unwrap();
            let result = ResultSet::create("r".into(), batch(0..0).schema(), &Scratch::claim(folder.path(), None).unwrap().into()).unwrap();
            let total = sizes.iter().fold(0, |next, size| {
                result.append(&batch(next..next + size)).unwrap();
                next + size
            });
            let page = result.page(start..start + length, vec![0]).unwrap();
            for row in 0..320 {
                let expected = ((start..start + length).contains(&row) && row < total as u64).then(|| row.to_string());
                prop_assert_eq!(page.cell(row, 0).flatten(), expected.as_deref());
            }
        }
    }
}
