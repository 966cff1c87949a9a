//! A sort in long runs. DataFusion's sorts each batch alone and then merges hundreds of them, row by row.

use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions, UInt32Array};
use arrow::compute::{concat_batches, take_arrays};
use arrow::datatypes::SchemaRef;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::physical_expr::LexOrdering;
use datafusion::physical_plan::metrics::{BaselineMetrics, ExecutionPlanMetricsSet};
use datafusion::physical_plan::sorts::streaming_merge::StreamingMergeBuilder;
use futures::{StreamExt, TryStreamExt};

use super::spill::{Pile, block_bytes};
use super::top::Top;
use super::{Rows, Work, deferred, rows, sort_keys};
use crate::error::Result;
use crate::runtime::{batch_bytes, compact, rows_within};

/// Keeps a run's text within 32-bit offsets, and a cancel from waiting long for its sort.
const MAX_RUN_BYTES: usize = 384 << 20;
/// A packed key and a row number.
const BYTES_PER_ROW: usize = 20;
/// A merge holds a block of each pile, its keys, and the block before it.
const BLOCKS_PER_PILE: usize = 3;

struct Sorter {
    schema: SchemaRef,
    ordering: LexOrdering,
    top: Option<Top>,
    work: Work,
    memory: MemoryReservation,
    unsorted: Vec<RecordBatch>,
    unsorted_rows: usize,
    unsorted_bytes: usize,
    in_memory: Vec<Rows>,
    on_disk: Vec<Pile>,
    /// Rows to a batch, fewer when they are wide.
    batch_rows: usize,
}

pub(super) fn sorted(mut input: Rows, ordering: LexOrdering, top: Option<Top>, work: Work) -> Rows {
    let mut sorter = Sorter {
        schema: input.schema(),
        ordering,
        top,
        memory: work.reserve("A sort", true),
        unsorted: Vec::new(),
        unsorted_rows: 0,
        unsorted_bytes: 0,
        in_memory: Vec::new(),
        on_disk: Vec::new(),
        batch_rows: work.context.session_config().batch_size(),
        work,
    };
    deferred(input.schema(), async move {
        while let Some(batch) = input.try_next().await? {
            sorter.add(batch).await?;
        }
        drop(input);
        sorter.finish().await
    })
}

impl Sorter {
    async fn add(&mut self, batch: RecordBatch) -> Result<()> {
        let batch = match &self.top {
            Some(top) => top.candidates(batch)?,
            None => batch,
        };
        let mut fits = self.hold(compact(&batch)?);
        if self.top.as_ref().is_some_and(|top| self.unsorted_rows / 2 >= top.rows) {
            fits = self.keep_best()?;
        }
        if !fits {
            self.spill().await
        } else if self.unsorted_bytes > MAX_RUN_BYTES {
            self.end_run()
        } else {
            Ok(())
        }
    }

    /// Returns whether it fits.
    fn hold(&mut self, batch: RecordBatch) -> bool {
        // The rows are copied once, into one batch.
        let bytes = 2 * batch_bytes(&batch) + BYTES_PER_ROW * batch.num_rows();
        self.unsorted_rows += batch.num_rows();
        self.unsorted_bytes += bytes;
        self.unsorted.extend((batch.num_rows() > 0).then_some(batch));
        self.memory.try_grow(bytes).is_ok()
    }

    fn keep_best(&mut self) -> Result<bool> {
        let (time, bytes) = (self.work.time.clone(), self.unsorted_bytes);
        let (_timer, (run, order)) = (time.timer(), self.take_unsorted()?);
        let best = picked(&run, &order)?;
        self.memory.shrink(bytes.min(self.memory.size()));
        self.top.iter_mut().try_for_each(|top| top.tighten(&best))?;
        Ok(self.hold(best))
    }

    /// Those rows as one batch, and in their order the numbers of all that may be wanted.
    fn take_unsorted(&mut self) -> Result<(RecordBatch, UInt32Array)> {
        let run = concat_batches(&self.schema, &std::mem::take(&mut self.unsorted))?;
        (self.unsorted_rows, self.unsorted_bytes) = (0, 0);
        let keys = self.ordering.iter().map(|key| key.evaluate_to_sort_column(&run)).collect::<Result<Vec<_>, _>>()?;
        let order = sort_keys::order(&keys, run.num_rows())?;
        Ok((run, order.slice(0, self.top.as_ref().map_or(order.len(), |top| top.rows.min(order.len())))))
    }

    fn end_run(&mut self) -> Result<()> {
        if self.unsorted.is_empty() {
            return Ok(());
        }
        let (time, bytes) = (self.work.time.clone(), self.unsorted_bytes);
        let (_timer, (run, order)) = (time.timer(), self.take_unsorted()?);
        self.memory.shrink((bytes / 3).min(self.memory.size()));
        self.batch_rows = self.batch_rows.min(rows_within(&run, block_bytes(&self.work)));
        let (step, time) = (self.batch_rows, self.work.time.clone());
        let batches = (0..order.len()).step_by(step).map(move |start| {
            let _timer = time.timer();
            picked(&run, &order.slice(start, step.min(order.len() - start)))
        });
        self.in_memory.push(rows(Arc::clone(&self.schema), futures::stream::iter(batches)));
        Ok(())
    }

    async fn spill(&mut self) -> Result<()> {
        self.end_run()?;
        for run in std::mem::take(&mut self.in_memory) {
            let empty = match self.on_disk.last() {
                Some(pile) => pile.beside(),
                None => Pile::new(Arc::clone(&self.schema), &self.work)?,
            };
            self.on_disk.push(filled(empty, run).await?);
        }
        self.memory.free();
        Ok(())
    }

    async fn finish(mut self) -> Result<Rows> {
        if self.on_disk.is_empty() {
            self.end_run()?;
        } else {
            self.spill().await?;
            let (pile_bytes, mut fan_in) = (BLOCKS_PER_PILE * block_bytes(&self.work), 4);
            self.memory.grow(fan_in * pile_bytes);
            while fan_in < self.on_disk.len() && self.memory.try_grow(pile_bytes).is_ok() {
                fan_in += 1;
            }
            while self.on_disk.len() > fan_in {
                // A file for each pass, so that the one before is freed.
                let file = Pile::new(Arc::clone(&self.schema), &self.work)?;
                for piles in std::mem::take(&mut self.on_disk).chunks(fan_in) {
                    let merged = self.merge(piles.iter().cloned().map(Pile::into_rows).collect())?;
                    self.on_disk.push(filled(file.beside(), merged).await?);
                }
            }
            self.in_memory = self.on_disk.drain(..).map(Pile::into_rows).collect();
        }
        let runs = std::mem::take(&mut self.in_memory);
        let (merged, memory) = (self.merge(runs)?, self.memory);
        let release = futures::stream::once(async move { drop(memory) }).filter_map(async |()| None);
        Ok(rows(self.schema, merged.err_into().chain(release)))
    }

    fn merge(&self, mut runs: Vec<Rows>) -> Result<Rows> {
        if runs.len() < 2 {
            return Ok(runs.pop().unwrap_or_else(|| rows(Arc::clone(&self.schema), futures::stream::empty())));
        }
        Ok(StreamingMergeBuilder::new()
            .with_streams(runs)
            .with_schema(Arc::clone(&self.schema))
            .with_expressions(&self.ordering)
            .with_metrics(BaselineMetrics::new(&ExecutionPlanMetricsSet::new(), 0))
            .with_batch_size(self.batch_rows)
            .with_fetch(self.top.as_ref().map(|top| top.rows))
            .with_round_robin_tie_breaker(false)
            .with_reservation(MemoryConsumer::new("merge").register(self.work.prepaid().memory_pool()))
            .build()?)
    }
}

fn picked(run: &RecordBatch, rows: &UInt32Array) -> Result<RecordBatch> {
    let (columns, options) =
        (take_arrays(run.columns(), rows, None)?, RecordBatchOptions::new().with_row_count(Some(rows.len())));
    compact(&RecordBatch::try_new_with_options(run.schema(), columns, &options)?)
}

async fn filled(mut pile: Pile, mut run: Rows) -> Result<Pile> {
    while let Some(batch) = run.try_next().await? {
        pile.push(&batch)?;
    }
    Ok(pile)
}
