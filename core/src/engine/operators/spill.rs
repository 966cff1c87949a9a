//! Rows that an operator has put aside on disk.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::physical_plan::metrics::Count;

use super::{Rows, Work, rows};
use crate::error::Result;
use crate::runtime::{Block, BlockFile};

/// Batches in the order they were added. The piles made by [`Self::beside`] share one file.
#[derive(Clone)]
pub(super) struct Pile {
    file: Arc<BlockFile>,
    pub schema: SchemaRef,
    pub blocks: Vec<Block>,
    pub block_bytes: usize,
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

    pub fn with_blocks(&self, blocks: &[Block]) -> Self {
        let (file, schema) = (Arc::clone(&self.file), Arc::clone(&self.schema));
        Self { file, schema, blocks: blocks.to_vec(), spilled_bytes: self.spilled_bytes.clone(), ..*self }
    }

    pub fn push(&mut self, batch: &RecordBatch) -> Result<()> {
        let blocks = self.file.append(batch, self.block_bytes)?;
        self.spilled_bytes.add(blocks.iter().map(Block::size).sum());
        self.blocks.extend(blocks);
        Ok(())
    }

    pub fn row_count(&self) -> usize {
        self.blocks.iter().map(|block| block.rows).sum()
    }

    pub fn bytes(&self) -> usize {
        self.blocks.iter().map(Block::size).sum()
    }

    pub fn into_rows(self) -> Rows {
        let Self { file, schema, blocks, .. } = self;
        rows(schema, futures::stream::iter(blocks.into_iter().map(move |block| file.read(&block))))
    }
}

/// Small enough that a merge can hold a block from each of many piles.
pub(super) fn block_bytes(work: &Work) -> usize {
    (work.limit() / 1024).clamp(64 << 10, 1 << 20)
}
