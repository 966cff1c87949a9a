//! Rows that an operator has put aside on disk.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::physical_plan::metrics::Count;

use super::tight::{loose_bytes, loosened, tightened};
use super::{Rows, Work, rows};
use crate::error::Result;
use crate::runtime::{Block, BlockFile, batch_bytes};

/// Batches in the order they were added. The piles made by [`Self::beside`] share one file.
#[derive(Clone)]
pub(super) struct Pile {
    file: Arc<BlockFile>,
    pub schema: SchemaRef,
    /// Tight rows, and what they will take in memory.
    blocks: Vec<(Block, usize)>,
    block_bytes: usize,
    spilled_bytes: Count,
}

impl Pile {
    pub fn new(schema: SchemaRef, work: &Work) -> Result<Self> {
        Ok(Self {
            file: Arc::new(BlockFile::create(&work.resources.scratch)?),
            schema,
            blocks: Vec::new(),
            block_bytes: block_bytes(work),
            spilled_bytes: work.spilled_bytes.clone(),
        })
    }

    pub fn beside(&self) -> Self {
        self.with_blocks(&[])
    }

    pub fn each_block(&self) -> impl Iterator<Item = Self> {
        self.blocks.chunks(1).map(|block| self.with_blocks(block))
    }

    fn with_blocks(&self, blocks: &[(Block, usize)]) -> Self {
        let (file, schema) = (Arc::clone(&self.file), Arc::clone(&self.schema));
        Self { file, schema, blocks: blocks.to_vec(), spilled_bytes: self.spilled_bytes.clone(), ..*self }
    }

    /// `batch` may be tight already.
    pub fn push(&mut self, batch: &RecordBatch) -> Result<()> {
        let tight = tightened(batch)?;
        let (bytes, loose) = (batch_bytes(&tight).max(1), loose_bytes(&tight, &self.schema).max(1));
        let scaled = |size: usize, from: usize, to: usize| (size as f64 / from as f64 * to as f64) as usize;
        for block in self.file.append(&tight, scaled(self.block_bytes, loose, bytes))? {
            self.spilled_bytes.add(block.size());
            self.blocks.push((block.clone(), scaled(block.size(), bytes, loose)));
        }
        Ok(())
    }

    pub fn row_count(&self) -> usize {
        self.blocks.iter().map(|(block, _)| block.rows).sum()
    }

    /// Once they are read.
    pub fn bytes(&self) -> usize {
        self.blocks.iter().map(|(_, bytes)| bytes).sum()
    }

    pub fn into_rows(self) -> Rows {
        let Self { file, schema, blocks, .. } = self;
        rows(
            Arc::clone(&schema),
            futures::stream::iter(blocks.into_iter().map(move |(block, _)| loosened(&file.read(&block)?, &schema))),
        )
    }
}

/// Small enough that a merge can hold a block from each of many piles.
pub(super) fn block_bytes(work: &Work) -> usize {
    (work.limit() / 1024).clamp(64 << 10, 1 << 20)
}
