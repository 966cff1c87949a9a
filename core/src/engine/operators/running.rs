//! Ranks, and running and moving sums, means and counts over frames that end at the current row, a batch at a time.
//!
//! DataFusion cuts new arrays for each row's frame.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch};
use arrow::compute::{concat, partition};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{WindowFrameBound, WindowFrameUnits};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr_common::utils::evaluate_expressions_to_arrays;
use datafusion::physical_plan::InputOrderMode;
use datafusion::physical_plan::windows::BoundedWindowAggExec;
use futures::{StreamExt, TryStreamExt, future, stream};

use super::peers::Peers;
use super::ranks::Ranks;
use super::totals::{self, Evaluator, Frames};
use super::window::{Function, unfiltered_aggregate};
use super::{Plan, Rows, Work, rows};
use crate::error::Result;

/// A frame is held outside the memory budget.
const MAX_PRECEDING: u64 = 1 << 16;

enum Way {
    /// With the rows of a frame, unless it starts with its partition.
    Total(Evaluator, Option<usize>),
    Ranks(Ranks),
}

pub(super) struct Running(Vec<(Function, Way)>);

impl Running {
    /// `None` unless all of the operator's functions are of this kind.
    pub fn of(plan: &Plan) -> Option<Self> {
        let stock = plan.downcast_ref::<BoundedWindowAggExec>()?;
        let way = |function| Ranks::of(function).map(Way::Ranks).or_else(|| running_total(function));
        let functions = stock.window_expr().iter().map(|function| Some((Arc::clone(function), way(function)?)));
        (stock.input_order_mode == InputOrderMode::Sorted).then_some(Self(functions.collect::<Option<_>>()?))
    }

    pub fn evaluated(self, input: Rows, stock: &Plan, work: Work) -> Rows {
        let (Self(mut functions), schema) = (self, stock.schema());
        let shares_results = |(function, way): &(Function, Way)| {
            matches!(way, Way::Total(..)) && function.get_window_frame().units == WindowFrameUnits::Range
        };
        let sharing = functions.iter().zip(input.schema().fields().len()..).filter(|(one, _)| shares_results(one));
        let shared = Vec::from_iter(sharing.map(|(_, column)| column));
        let minds_ties =
            !shared.is_empty() || functions.iter().any(|(_, way)| matches!(way, Way::Ranks(ranks) if ranks.minds_ties));
        let (partition_by, order_by) = (functions[0].0.partition_by(), functions[0].0.order_by());
        let tie_keys = partition_by.iter().chain(order_by.iter().map(|key| &key.expr)).cloned().collect();
        let mut ties = minds_ties.then(|| Changes::of(tie_keys));
        let mut peers = (!shared.is_empty()).then(|| Peers::new(shared, work.clone()));
        let mut partitions = Changes::of(partition_by.to_vec());

        let mut next = move |batch: Option<RecordBatch>| -> Result<Vec<Rows>> {
            let Some(batch) = batch else { return Ok(peers.iter_mut().filter_map(Peers::release).collect()) };
            let (_timer, starts, mut columns) =
                (work.time.timer(), partitions.starts(&batch)?, batch.columns().to_vec());
            let starts_tie = ties.as_mut().map(|ties| ties.starts(&batch)).transpose()?.unwrap_or_default();
            for (function, way) in &mut functions {
                columns.push(match way {
                    Way::Total(evaluate, width) => evaluate(
                        &function.evaluate_args(&batch)?[0],
                        Frames::Trailing { width: *width, starts: &starts },
                    )?,
                    Way::Ranks(ranks) => ranks.next(&starts, &starts_tie),
                });
            }
            let results = RecordBatch::try_new(Arc::clone(&schema), columns)?;
            match &mut peers {
                Some(peers) => peers.add(results, &starts_tie),
                None => Ok(vec![rows(results.schema(), stream::iter([Ok(results)]))]),
            }
        };
        let batches = input.try_filter(|batch| future::ready(batch.num_rows() > 0)).map_ok(Some);
        let parts = batches.chain(stream::iter([Ok(None)])).map(move |batch| next(batch?));
        rows(stock.schema(), parts.map_ok(|parts| stream::iter(parts).flatten().err_into()).try_flatten())
    }
}

/// Finds where keys change, from batch to batch.
struct Changes {
    keys: Vec<Arc<dyn PhysicalExpr>>,
    /// Those of the last row so far.
    last: Vec<ArrayRef>,
}

impl Changes {
    fn of(keys: Vec<Arc<dyn PhysicalExpr>>) -> Self {
        Self { keys, last: Vec::new() }
    }

    /// Whether each row differs from the one before. There is at least one.
    fn starts(&mut self, batch: &RecordBatch) -> Result<Vec<bool>> {
        let (keys, mut starts) = (evaluate_expressions_to_arrays(&self.keys, batch)?, vec![false; batch.num_rows()]);
        if keys.is_empty() {
            return Ok(starts);
        }
        partition(&keys)?.ranges().iter().for_each(|rows| starts[rows.start] = true);
        for (last, key) in self.last.iter_mut().zip(&keys) {
            *last = concat(&[last, &key.slice(0, 1)])?;
        }
        starts[0] = self.last.is_empty() || partition(&self.last)?.len() > 1;
        self.last = keys.iter().map(|key| key.slice(key.len() - 1, 1)).collect();
        Ok(starts)
    }
}

fn running_total(function: &Function) -> Option<Way> {
    let (aggregate, frame) = (unfiltered_aggregate(function)?, function.get_window_frame());
    let width = match (frame.units, &frame.start_bound) {
        _ if frame.end_bound != WindowFrameBound::CurrentRow => return None,
        (WindowFrameUnits::Rows | WindowFrameUnits::Range, start) if start.is_unbounded() => None,
        (WindowFrameUnits::Rows, WindowFrameBound::Preceding(ScalarValue::UInt64(Some(rows @ ..=MAX_PRECEDING)))) => {
            Some(*rows as usize + 1)
        }
        _ => return None,
    };
    Some(Way::Total(totals::evaluator(aggregate)?, width))
}
