//! Merges sorted runs many rows at a time, by their packed keys. DataFusion's merge compares and copies row by row.

use std::cmp::Ordering;
use std::sync::Arc;

use arrow::array::{RecordBatch, make_comparator};
use arrow::compute::{SortColumn, concat, concat_batches};
use arrow::datatypes::SchemaRef;
use datafusion::physical_expr::LexOrdering;
use datafusion::physical_plan::common::spawn_buffered;
use datafusion::physical_plan::metrics::Time;
use datafusion::physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};
use futures::TryStreamExt;

use super::{Plan, Rows, Work, picked, rows, sort_keys};
use crate::error::{Error, Result};

/// A step gives its batches in a burst, and each partition should work on its next meanwhile.
const BATCHES_AHEAD: usize = 4;

/// Other inputs may be slow to give their next rows, and under a `LIMIT` few rows are left to merge.
pub(super) fn of_sorts(plan: &Plan) -> Option<&SortPreservingMergeExec> {
    let merge = plan.downcast_ref::<SortPreservingMergeExec>().filter(|merge| merge.fetch().is_none())?;
    let mut source = merge.input();
    while source.name() == "ProjectionExec" {
        source = source.children()[0];
    }
    (source.name() == "SortExec").then_some(merge)
}

pub(super) fn merged_partitions(stock: &SortPreservingMergeExec, work: &Work) -> Result<Rows> {
    let start =
        |partition| Ok(spawn_buffered(stock.input().execute(partition, Arc::clone(&work.context))?, BATCHES_AHEAD));
    let runs = (0..stock.input().output_partitioning().partition_count()).map(start).collect::<Result<_>>()?;
    Ok(merged(runs, stock.schema(), stock.expr(), usize::MAX, &work.time))
}

/// The first `wanted` rows. Of equal rows, those of an earlier run come first.
pub(super) fn merged(runs: Vec<Rows>, schema: SchemaRef, ordering: &LexOrdering, wanted: usize, time: &Time) -> Rows {
    let runs = runs.into_iter().map(|rest| Run { held: Vec::new(), rest: Some(rest), batch_rows: 0 }).collect();
    let merge = Merge { runs, schema: Arc::clone(&schema), ordering: ordering.clone(), wanted, time: time.clone() };
    let steps = futures::stream::try_unfold(merge, async |mut merge| {
        Ok::<_, Error>(merge.step().await?.map(|batches| (futures::stream::iter(batches), merge)))
    });
    rows(schema, steps.try_flatten())
}

struct Merge {
    runs: Vec<Run>,
    schema: SchemaRef,
    ordering: LexOrdering,
    wanted: usize,
    time: Time,
}

struct Run {
    held: Vec<Piece>,
    rest: Option<Rows>,
    /// Of its latest batch.
    batch_rows: usize,
}

/// It is never empty.
#[derive(Clone)]
struct Piece {
    batch: RecordBatch,
    keys: Vec<SortColumn>,
}

impl Merge {
    async fn step(&mut self) -> Result<Option<impl Iterator<Item = Result<RecordBatch>> + use<>>> {
        if self.wanted == 0 {
            return Ok(None);
        }
        for run in &mut self.runs {
            run.top_up(&self.ordering).await?;
        }
        self.runs.retain(|run| !run.held.is_empty());
        let sizes = self.runs.iter().flat_map(|run| run.held.iter().map(Piece::len).chain([run.batch_rows]));
        let Some(step) = sizes.max() else { return Ok(None) };
        let time = self.time.clone();
        let (timer, pieces) = (time.timer(), self.take_settled()?);
        let whole = concat_batches(&self.schema, pieces.iter().map(|piece| &piece.batch))?;
        let key = |(index, first): (usize, &SortColumn)| {
            let parts = Vec::from_iter(pieces.iter().map(|piece| piece.keys[index].values.as_ref()));
            Ok(SortColumn { values: concat(&parts)?, options: first.options })
        };
        let keys = pieces[0].keys.iter().enumerate().map(key).collect::<Result<Vec<_>>>()?;
        let (order, count) = (sort_keys::order_of_runs(&keys, whole.num_rows())?, whole.num_rows().min(self.wanted));
        self.wanted -= count;
        drop(timer);
        Ok(Some((0..count).step_by(step).map(move |start| {
            let _timer = time.timer();
            picked(&whole, &order.slice(start, step.min(count - start)))
        })))
    }

    /// The rows that come before every row that is still unread, run by run.
    fn take_settled(&mut self) -> Result<Vec<Piece>> {
        let mut earliest: Option<(usize, Piece)> = None;
        for (index, run) in self.runs.iter().enumerate().filter(|(_, run)| run.rest.is_some()) {
            let Some(last) = run.held.last().map(|piece| piece.slice(piece.len() - 1, 1)) else { continue };
            if earliest.as_ref().map_or(Ok(1), |(_, bound)| last.rows_before(bound, Ordering::is_lt))? == 1 {
                earliest = Some((index, last));
            }
        }
        let mut settled = Vec::new();
        for (index, run) in self.runs.iter_mut().enumerate() {
            for piece in std::mem::take(&mut run.held) {
                let count = match &earliest {
                    Some((owner, bound)) if index < *owner => piece.rows_before(bound, Ordering::is_le)?,
                    Some((owner, bound)) if index > *owner => piece.rows_before(bound, Ordering::is_lt)?,
                    _ => piece.len(),
                };
                settled.extend((count > 0).then(|| piece.slice(0, count)));
                run.held.extend((count < piece.len()).then(|| piece.slice(count, piece.len() - count)));
            }
        }
        Ok(settled)
    }
}

impl Run {
    /// With over half a batch of each run at hand, a step settles many rows of each.
    async fn top_up(&mut self, ordering: &LexOrdering) -> Result<()> {
        while self.held.iter().map(Piece::len).sum::<usize>() <= self.batch_rows / 2
            && let Some(rest) = &mut self.rest
        {
            match rest.try_next().await? {
                Some(batch) if batch.num_rows() > 0 => {
                    self.batch_rows = batch.num_rows();
                    self.held.push(Piece { keys: sort_keys::evaluated(ordering, &batch)?, batch });
                }
                Some(_) => {}
                None => self.rest = None,
            }
        }
        Ok(())
    }
}

impl Piece {
    fn len(&self) -> usize {
        self.batch.num_rows()
    }

    fn slice(&self, start: usize, count: usize) -> Self {
        let part = |key: &SortColumn| SortColumn { values: key.values.slice(start, count), options: key.options };
        Self { batch: self.batch.slice(start, count), keys: self.keys.iter().map(part).collect() }
    }

    /// `bound` is one row.
    fn rows_before(&self, bound: &Self, is_before: fn(Ordering) -> bool) -> Result<usize> {
        let comparator = |(own, other): (&SortColumn, &SortColumn)| {
            make_comparator(&own.values, &other.values, own.options.unwrap_or_default())
        };
        let comparators = self.keys.iter().zip(&bound.keys).map(comparator).collect::<Result<Vec<_>, _>>()?;
        let (mut low, mut high) = (0, self.len());
        while low < high {
            let row = low.midpoint(high);
            let order = comparators.iter().fold(Ordering::Equal, |order, compare| order.then_with(|| compare(row, 0)));
            if is_before(order) { low = row + 1 } else { high = row }
        }
        Ok(low)
    }
}

#[cfg(test)]
mod tests {
    use arrow::array::{ArrayRef, UInt32Array};
    use datafusion::physical_expr::PhysicalSortExpr;
    use datafusion::physical_expr::expressions::Column;
    use proptest::prelude::*;

    use super::sort_keys::tests::{ROWS, keys};
    use super::*;

    proptest! {
        #![proptest_config(crate::fuzz::seeded())]

        #[test]
        fn merging_sorted_parts_is_a_stable_sort(keys in keys(), run_rows in 5..ROWS, batch_rows in 1..12usize, wanted in 0..2 * ROWS) {
            let key = |(index, key): (usize, &SortColumn)| PhysicalSortExpr::new(Arc::new(Column::new("c", index)), key.options.unwrap());
            let ordering = LexOrdering::new(keys.iter().enumerate().map(key)).unwrap();
            let numbers: ArrayRef = Arc::new(UInt32Array::from_iter_values(0..ROWS as u32));
            let columns = keys.iter().map(|key| Arc::clone(&key.values)).chain([numbers]);
            let all = RecordBatch::try_from_iter(columns.map(|column| ("c", column))).unwrap();
            let sorted = |part: &RecordBatch| {
                let order = sort_keys::order(&sort_keys::evaluated(&ordering, part).unwrap(), part.num_rows());
                picked(part, &order.unwrap()).unwrap()
            };
            let parts = |whole: &RecordBatch, step: usize| {
                Vec::from_iter((0..whole.num_rows()).step_by(step).map(|start| whole.slice(start, step.min(whole.num_rows() - start))))
            };
            let run = |part: &RecordBatch| rows(all.schema(), futures::stream::iter(parts(&sorted(part), batch_rows).into_iter().map(Ok)));
            let merged = merged(parts(&all, run_rows).iter().map(run).collect(), all.schema(), &ordering, wanted, &Time::new());
            let batches: Vec<_> = futures::executor::block_on(merged.try_collect()).unwrap();
            let (found, expected) = (concat_batches(&all.schema(), &batches).unwrap(), sorted(&all).slice(0, wanted.min(ROWS)));
            prop_assert_eq!(found.columns().last(), expected.columns().last());
        }
    }
}
