//! Cuts rows into slices by the hash of their keys. Slices stay in memory while they fit, and go to disk after that.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use arrow::datatypes::SchemaRef;
use datafusion::execution::memory_pool::MemoryReservation;
use futures::{StreamExt, TryStreamExt};

use super::spill::Pile;
use super::tight::{concatenated, loose_bytes, loosened, tightened};
use super::{Rows, Work, picked, rows};
use crate::error::Result;
use crate::runtime::{batch_bytes, compact, compact_beyond};

/// Many batches are cut together, so that each slice gets one worth handling.
const ROUND_ROWS: usize = 128 << 10;
/// Text stays where it is during a round, and after it while little memory is in use, unless that keeps this many
/// times its size from being freed.
const MAX_SHARED_FACTOR: f64 = 4.0;

/// The rows of one slice that came from one input, in their order.
#[derive(Default)]
pub(super) struct Slice {
    pile: Option<Pile>,
    /// These may be tight.
    held: Vec<RecordBatch>,
    loose_bytes: usize,
    /// Of the rows that were cut since `held` was last reduced or spilled.
    hashes: Vec<u32>,
    /// For `held`. It is set once the cutting has ended.
    memory: Option<MemoryReservation>,
}

impl Slice {
    pub fn row_count(&self) -> usize {
        self.pile.iter().map(Pile::row_count).chain(self.held.iter().map(RecordBatch::num_rows)).sum()
    }

    /// Of the rows as they are given out.
    pub fn bytes(&self) -> usize {
        self.pile.as_ref().map_or(0, Pile::bytes) + self.loose_bytes
    }

    fn hold(&mut self, batch: RecordBatch, schema: &SchemaRef) {
        self.loose_bytes += loose_bytes(&batch, schema);
        self.held.push(batch);
    }

    fn take_held(&mut self) -> Vec<RecordBatch> {
        (self.hashes, self.loose_bytes) = (Vec::new(), 0);
        std::mem::take(&mut self.held)
    }

    fn held_bytes(&self) -> usize {
        self.held.iter().map(batch_bytes).sum()
    }

    /// Of a slice that is all on disk.
    pub fn into_blocks(self) -> Vec<Self> {
        self.pile.iter().flat_map(Pile::each_block).map(|pile| Self { pile: Some(pile), ..Self::default() }).collect()
    }

    /// Of each row, if all are at hand.
    pub fn hashes(slices: &[Self]) -> Option<Vec<u32>> {
        let are_whole = slices.iter().all(|slice| slice.hashes.len() == slice.row_count());
        are_whole.then(|| Vec::from_iter(slices.iter().map(|slice| &slice.hashes[..])).concat())
    }

    /// One after another.
    pub fn joined(slices: Vec<Self>, schema: SchemaRef) -> Rows {
        let own = Arc::clone(&schema);
        let one = move |Self { pile, held, memory, .. }| {
            let schema = Arc::clone(&own);
            let held = held.into_iter().map(move |batch| {
                memory.iter().for_each(|memory| memory.shrink(batch_bytes(&batch).min(memory.size())));
                loosened(&batch, &schema)
            });
            futures::stream::iter(pile).flat_map(Pile::into_rows).err_into().chain(futures::stream::iter(held))
        };
        rows(schema, futures::stream::iter(slices).flat_map(one))
    }
}

pub(super) struct Cutter {
    schema: SchemaRef,
    slices: Vec<Slice>,
    memory: MemoryReservation,
    /// An empty pile in the file that all slices share.
    file: Option<Pile>,
    work: Work,
    pub keeps_hashes: bool,
}

impl Cutter {
    pub fn new(schema: SchemaRef, count: usize, name: &str, work: &Work) -> Self {
        let slices = (0..count).map(|_| Slice::default()).collect();
        let memory = work.reserve(name, true);
        Self { schema, slices, memory, file: None, work: work.clone(), keeps_hashes: false }
    }

    /// Cuts the next rows of `input`, each to the slice that `places` gives it. `None` at the end of the input.
    ///
    /// The high half of a place is the row's hash. Returns whether all that is held still fits.
    pub async fn cut_round(
        &mut self,
        input: &mut Option<Rows>,
        places: impl Fn(&RecordBatch) -> Result<Vec<u64>>,
    ) -> Result<Option<bool>> {
        let shares_text = self.work.context.memory_pool().reserved() < self.work.limit() / 16;
        let Some(batch) = next_round(input, &self.work).await? else { return Ok(None) };
        let time = self.work.time.clone();
        let (_timer, places) = (time.timer(), places(&batch)?);
        let batch = if shares_text { batch } else { tightened(&batch)? };
        let (row_count, bytes) = (batch.num_rows(), batch_bytes(&batch));
        let mut rows_by_slice: Vec<_> =
            self.slices.iter().map(|_| Vec::with_capacity(row_count / self.slices.len() * 5 / 4)).collect();
        (0u32..).zip(&places).for_each(|(row, place)| rows_by_slice[*place as u32 as usize].push(row));
        for (slice, rows) in self.slices.iter_mut().zip(rows_by_slice).filter(|(_, rows)| !rows.is_empty()) {
            if self.keeps_hashes {
                slice.hashes.extend(rows.iter().map(|row| (places[*row as usize] >> 32) as u32));
            }
            let part = match (&rows[..], shares_text) {
                // A group's state may be a long list.
                ([only], true) => batch.slice(*only as usize, 1),
                (_, true) => picked(&batch, &rows.into())?,
                (_, false) => compact(&picked(&batch, &rows.into())?)?,
            };
            slice.hold(part, &self.schema);
        }
        let hash_bytes = if self.keeps_hashes { row_count * size_of::<u32>() } else { 0 };
        Ok(Some(self.memory.try_grow(bytes + hash_bytes).is_ok()))
    }

    pub fn held_bytes(&self) -> usize {
        self.memory.size()
    }

    /// Replaces the rows in memory by what `reduce` makes of them, if that halves a first slice. Returns whether it did.
    pub async fn reduce(&mut self, reduce: impl Fn(Rows) -> Result<Rows>) -> Result<bool> {
        let mut is_worth_it = false;
        for slice in self.slices.iter_mut().filter(|slice| !slice.held.is_empty()) {
            let (before, held) = (slice.loose_bytes, Slice { held: slice.take_held(), ..Slice::default() });
            let mut reduced = reduce(Slice::joined(vec![held], Arc::clone(&self.schema)))?;
            while let Some(batch) = reduced.try_next().await? {
                slice.hold(tightened(&batch)?, &self.schema);
            }
            is_worth_it |= slice.loose_bytes < before / 2;
            if !is_worth_it {
                return Ok(false);
            }
        }
        // What is left must have room to grow again.
        let left = self.slices.iter().map(Slice::held_bytes).sum::<usize>();
        Ok(left < self.memory.size() / 4 * 3 && self.memory.try_resize(left).is_ok())
    }

    pub fn spill(&mut self) -> Result<()> {
        let (_timer, schema) = (self.work.time.timer(), &self.schema);
        let file = match &self.file {
            Some(file) => file,
            None => self.file.insert(Pile::new(Arc::clone(schema), &self.work)?),
        };
        for slice in self.slices.iter_mut().filter(|slice| !slice.held.is_empty()) {
            let held = concatenated(&slice.take_held(), schema)?;
            slice.pile.get_or_insert_with(|| file.beside()).push(&held)?;
        }
        self.keeps_hashes = false;
        self.memory.free();
        Ok(())
    }

    pub fn finish(mut self) -> Result<Vec<Slice>> {
        // Once memory has run short, the next step will need all of it.
        if self.file.is_some() {
            self.spill()?;
        }
        for slice in self.slices.iter_mut().filter(|slice| !slice.held.is_empty()) {
            slice.memory = Some(self.memory.split(slice.held_bytes().min(self.memory.size())));
        }
        Ok(self.slices)
    }
}

/// The next batches of `input` as one. Takes `input` when it ends.
async fn next_round(input: &mut Option<Rows>, work: &Work) -> Result<Option<RecordBatch>> {
    let Some(schema) = input.as_ref().map(|input| input.schema()) else { return Ok(None) };
    let (mut batches, mut row_count, mut bytes) = (Vec::new(), 0, 0);
    while row_count < ROUND_ROWS
        && bytes < (work.limit() / 64).min(16 << 20)
        && let Some(open) = input
    {
        let Some(batch) = open.try_next().await? else {
            *input = None;
            break;
        };
        (row_count, bytes) = (row_count + batch.num_rows(), bytes + batch_bytes(&batch));
        batches.push(compact_beyond(&batch, MAX_SHARED_FACTOR)?);
    }
    let _timer = work.time.timer();
    Ok((!batches.is_empty()).then(|| concat_batches(&schema, &batches)).transpose()?)
}

/// The same rows in far larger batches.
pub(super) fn in_rounds(input: Rows, work: &Work) -> Rows {
    let schema = input.schema();
    let rounds = futures::stream::try_unfold((Some(input), work.clone()), async |(mut input, work)| {
        Ok(next_round(&mut input, &work).await?.map(|batch| (batch, (input, work))))
    });
    rows(schema, rounds)
}

/// From each input's slices to each slice's parts.
pub(super) fn transposed(by_input: Vec<Vec<Slice>>) -> Vec<Vec<Slice>> {
    let count = by_input.first().map_or(0, Vec::len);
    let mut by_input: Vec<_> = by_input.into_iter().map(Vec::into_iter).collect();
    (0..count).map(|_| by_input.iter_mut().filter_map(Iterator::next).collect()).collect()
}
