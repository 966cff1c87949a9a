//! A sort in long runs. DataFusion's sorts each batch alone and then merges hundreds of them, row by row.

use std::sync::Arc;

use arrow::array::{RecordBatch, UInt32Array};
use arrow::compute::concat_batches;
use arrow::datatypes::SchemaRef;
use datafusion::execution::memory_pool::MemoryReservation;
use datafusion::physical_expr::LexOrdering;
use futures::{Stream, StreamExt, TryStreamExt};

use super::merge::merged;
use super::spill::{Pile, block_bytes};
use super::tight::{loosened, tightened};
use super::top::Top;
use super::{Rows, Work, deferred, picked, rows, sort_keys};
use crate::error::Result;
use crate::runtime::{batch_bytes, compact, rows_within};

/// Keeps a run's text within 32-bit offsets, and a cancel from waiting long for its sort.
const MAX_RUN_BYTES: usize = 384 << 20;
/// A packed key and a row number.
const BYTES_PER_ROW: usize = 20;
/// A merge holds up to two blocks of each pile, and a copy of them.
const BLOCKS_PER_PILE: usize = 4;
/// Keeps that copy's text within 32-bit offsets.
const MAX_FAN_IN: usize = 512;

type Run = Box<dyn Iterator<Item = Result<RecordBatch>> + Send>;

struct Sorter {
    schema: SchemaRef,
    ordering: LexOrdering,
    top: Option<Top>,
    work: Work,
    memory: MemoryReservation,
    unsorted: Vec<RecordBatch>,
    unsorted_rows: usize,
    unsorted_bytes: usize,
    /// Sorted runs of tight rows.
    in_memory: Vec<Vec<RecordBatch>>,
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
        // A run shrinks once it is sorted, so short ones may spare the disk. After a spill, fewer piles are better.
        let partitions = self.work.context.session_config().target_partitions();
        let share = self.work.limit() / if self.on_disk.is_empty() { 4 * partitions } else { 1 };
        if !fits {
            self.spill().await
        } else if self.unsorted_bytes > share.min(MAX_RUN_BYTES) {
            self.keep_run()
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
        let best = compact(&picked(&run, &order)?)?;
        self.memory.shrink(bytes.min(self.memory.size()));
        self.top.iter_mut().try_for_each(|top| top.tighten(&best))?;
        Ok(self.hold(best))
    }

    /// Those rows as one batch, and in their order the numbers of all that may be wanted.
    fn take_unsorted(&mut self) -> Result<(RecordBatch, UInt32Array)> {
        let run = concat_batches(&self.schema, &std::mem::take(&mut self.unsorted))?;
        (self.unsorted_rows, self.unsorted_bytes) = (0, 0);
        let order = sort_keys::order(&sort_keys::evaluated(&self.ordering, &run)?, run.num_rows())?;
        Ok((run, order.slice(0, self.top.as_ref().map_or(order.len(), |top| top.rows.min(order.len())))))
    }

    /// The unsorted rows in order, each batch as `store` makes it.
    fn end_run(&mut self, store: fn(&RecordBatch) -> Result<RecordBatch>) -> Result<Option<Run>> {
        if self.unsorted.is_empty() {
            return Ok(None);
        }
        let (time, bytes) = (self.work.time.clone(), self.unsorted_bytes);
        let (_timer, (run, order)) = (time.timer(), self.take_unsorted()?);
        self.memory.shrink((bytes / 3).min(self.memory.size()));
        self.batch_rows = self.batch_rows.min(rows_within(&run, block_bytes(&self.work)));
        let (step, time) = (self.batch_rows, self.work.time.clone());
        let batches = (0..order.len()).step_by(step).map(move |start| {
            let _timer = time.timer();
            compact(&store(&picked(&run, &order.slice(start, step.min(order.len() - start)))?)?)
        });
        Ok(Some(Box::new(batches)))
    }

    fn keep_run(&mut self) -> Result<()> {
        if let Some(run) = self.end_run(tightened)? {
            self.in_memory.push(run.collect::<Result<_>>()?);
        }
        self.memory.resize(self.in_memory.iter().flatten().map(batch_bytes).sum());
        Ok(())
    }

    fn take_runs(&mut self, store_last: fn(&RecordBatch) -> Result<RecordBatch>) -> Result<Vec<Run>> {
        let last = self.end_run(store_last)?;
        Ok(self.in_memory.drain(..).map(|run| Box::new(run.into_iter().map(Ok)) as Run).chain(last).collect())
    }

    async fn spill(&mut self) -> Result<()> {
        for run in self.take_runs(tightened)? {
            let empty = match self.on_disk.last() {
                Some(pile) => pile.beside(),
                None => Pile::new(Arc::clone(&self.schema), &self.work)?,
            };
            self.on_disk.push(filled(empty, futures::stream::iter(run)).await?);
        }
        self.memory.free();
        Ok(())
    }

    async fn finish(mut self) -> Result<Rows> {
        let runs = if self.on_disk.is_empty() {
            let loose = |run: Run, schema: SchemaRef| {
                rows(Arc::clone(&schema), futures::stream::iter(run).map(move |batch| loosened(&batch?, &schema)))
            };
            let runs = self.take_runs(|batch| Ok(batch.clone()))?;
            runs.into_iter().map(|run| loose(run, Arc::clone(&self.schema))).collect()
        } else {
            self.spill().await?;
            let (pile_bytes, mut fan_in) = (BLOCKS_PER_PILE * block_bytes(&self.work), 4);
            self.memory.grow(fan_in * pile_bytes);
            while fan_in < self.on_disk.len().min(MAX_FAN_IN) && self.memory.try_grow(pile_bytes).is_ok() {
                fan_in += 1;
            }
            while self.on_disk.len() > fan_in {
                // A file for each pass, so that the one before is freed.
                let file = Pile::new(Arc::clone(&self.schema), &self.work)?;
                for piles in std::mem::take(&mut self.on_disk).chunks(fan_in) {
                    let merged = self.merge(piles.iter().cloned().map(Pile::into_rows).collect());
                    self.on_disk.push(filled(file.beside(), merged.err_into()).await?);
                }
            }
            self.on_disk.drain(..).map(Pile::into_rows).collect()
        };
        let (merged, memory) = (self.merge(runs), self.memory);
        let release = futures::stream::once(async move { drop(memory) }).filter_map(async |()| None);
        Ok(rows(self.schema, merged.err_into().chain(release)))
    }

    fn merge(&self, mut runs: Vec<Rows>) -> Rows {
        if runs.len() == 1 {
            return runs.remove(0);
        }
        let wanted = self.top.as_ref().map_or(usize::MAX, |top| top.rows);
        merged(runs, Arc::clone(&self.schema), &self.ordering, wanted, &self.work.time)
    }
}

async fn filled(mut pile: Pile, mut run: impl Stream<Item = Result<RecordBatch>> + Unpin) -> Result<Pile> {
    while let Some(batch) = run.try_next().await? {
        pile.push(&batch)?;
        tokio::task::coop::consume_budget().await;
    }
    Ok(pile)
}
