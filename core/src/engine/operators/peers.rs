//! Gives rows that tie in a window's order the result of the last of them, as a `RANGE` frame does.

use std::sync::Arc;

use arrow::array::{RecordBatch, UInt32Array};
use arrow::compute::take;
use datafusion::execution::memory_pool::MemoryReservation;
use futures::{StreamExt, TryStreamExt, stream};

use super::spill::Pile;
use super::{Rows, Work, rows};
use crate::error::Result;
use crate::runtime::batch_bytes;

pub(super) struct Peers {
    /// The columns whose results they share.
    shared: Arc<[usize]>,
    /// The rows of the tie that may go on in the next batch. Its last part is always in memory.
    held: Vec<RecordBatch>,
    held_on_disk: Option<Pile>,
    memory: MemoryReservation,
    work: Work,
}

impl Peers {
    pub fn new(shared: Vec<usize>, work: Work) -> Self {
        let memory = work.reserve("A window's ties", true);
        Self { shared: shared.into(), held: Vec::new(), held_on_disk: None, memory, work }
    }

    /// The rows whose ties end before `batch` does. `starts` says whether each row differs from the one before.
    pub fn add(&mut self, batch: RecordBatch, starts: &[bool]) -> Result<Vec<Rows>> {
        let (Some(first), Some(last)) = (starts.iter().position(|is| *is), starts.iter().rposition(|is| *is)) else {
            return self.hold(batch).map(|()| Vec::new());
        };
        self.held.extend((first > 0).then(|| batch.slice(0, first)));
        let mut ready = Vec::from_iter(self.release());
        if first < last {
            let mut ends = Vec::from_iter(first as u32..last as u32);
            for row in (first + 1..last).rev().filter(|row| !starts[*row]) {
                ends[row - first - 1] = ends[row - first];
            }
            let whole = with_results(batch.slice(first, last - first), &self.shared, &batch, &ends.into());
            ready.push(rows(batch.schema(), stream::iter([whole])));
        }
        self.hold(batch.slice(last, batch.num_rows() - last)).map(|()| ready)
    }

    fn hold(&mut self, batch: RecordBatch) -> Result<()> {
        if !self.held.is_empty() && self.memory.try_grow(batch_bytes(&batch)).is_err() {
            let pile = match &mut self.held_on_disk {
                Some(pile) => pile,
                none => none.insert(Pile::new(batch.schema(), &self.work)?),
            };
            self.held.drain(..).try_for_each(|held| pile.push(&held))?;
            self.memory.free();
        }
        self.held.push(batch);
        Ok(())
    }

    /// Ends the tie that is held.
    pub fn release(&mut self) -> Option<Rows> {
        let (last, shared, memory) = (self.held.last()?.clone(), Arc::clone(&self.shared), self.memory.take());
        let on_disk = stream::iter(self.held_on_disk.take()).flat_map(Pile::into_rows).err_into();
        let all = on_disk.chain(stream::iter(std::mem::take(&mut self.held)).map(Ok));
        let schema = last.schema();
        let finished = all.map(move |batch: Result<RecordBatch>| {
            let (batch, _paid_for) = (batch?, &memory);
            let ends = UInt32Array::from_value(last.num_rows() as u32 - 1, batch.num_rows());
            with_results(batch, &shared, &last, &ends)
        });
        Some(rows(schema, finished))
    }
}

/// `batch` with its `shared` columns taken from the rows `ends` of `source`.
fn with_results(batch: RecordBatch, shared: &[usize], source: &RecordBatch, ends: &UInt32Array) -> Result<RecordBatch> {
    let (schema, mut columns, _) = batch.into_parts();
    for &column in shared {
        columns[column] = take(source.column(column), ends, None)?;
    }
    Ok(RecordBatch::try_new(schema, columns)?)
}
