//! Ranks, and running and moving sums, means and counts over frames that end at the current row, a batch at a time.
//!
//! DataFusion cuts new arrays for each row's frame.

use std::collections::VecDeque;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Decimal128Array, Float64Array, Int64Array, RecordBatch};
use arrow::compute::{concat, partition};
use arrow::datatypes::{DataType, Decimal128Type, Float64Type, Int64Type};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{WindowFrameBound, WindowFrameUnits};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr_common::utils::evaluate_expressions_to_arrays;
use datafusion::physical_plan::InputOrderMode;
use datafusion::physical_plan::windows::BoundedWindowAggExec;
use futures::{StreamExt, TryStreamExt, future, stream};

use super::peers::Peers;
use super::ranks::Ranks;
use super::window::{Function, unfiltered_aggregate};
use super::{Plan, Rows, Work, rows};
use crate::engine::functions::{Moving, overflow, within_precision};
use crate::error::Result;

/// A frame is held outside the memory budget.
const MAX_PRECEDING: u64 = 1 << 16;

/// From a batch's arguments, and whether each of its rows starts a partition, to their results.
type Evaluator = Box<dyn FnMut(&ArrayRef, &[bool]) -> Result<ArrayRef> + Send>;

enum Way {
    Total(Evaluator),
    Ranks(Ranks),
}

pub(super) struct Running(Vec<(Function, Way)>);

impl Running {
    /// `None` unless all of the operator's functions are of this kind.
    pub fn of(plan: &Plan) -> Option<Self> {
        let stock = plan.downcast_ref::<BoundedWindowAggExec>()?;
        let way = |function| Ranks::of(function).map(Way::Ranks).or_else(|| evaluator(function).map(Way::Total));
        let functions = stock.window_expr().iter().map(|function| Some((Arc::clone(function), way(function)?)));
        (stock.input_order_mode == InputOrderMode::Sorted).then_some(Self(functions.collect::<Option<_>>()?))
    }

    pub fn evaluated(self, input: Rows, stock: &Plan, work: Work) -> Rows {
        let (Self(mut functions), schema) = (self, stock.schema());
        let shares_results = |(function, way): &(Function, Way)| {
            matches!(way, Way::Total(_)) && function.get_window_frame().units == WindowFrameUnits::Range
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
                    Way::Total(evaluate) => evaluate(&function.evaluate_args(&batch)?[0], &starts)?,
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

fn evaluator(function: &Function) -> Option<Evaluator> {
    let (aggregate, frame) = (unfiltered_aggregate(function)?, function.get_window_frame());
    let width = match (frame.units, &frame.start_bound) {
        _ if frame.end_bound != WindowFrameBound::CurrentRow => return None,
        (WindowFrameUnits::Rows | WindowFrameUnits::Range, start) if start.is_unbounded() => None,
        (WindowFrameUnits::Rows, WindowFrameBound::Preceding(ScalarValue::UInt64(Some(rows @ ..=MAX_PRECEDING)))) => {
            Some(*rows as usize + 1)
        }
        _ => return None,
    };
    if aggregate.is_distinct() || aggregate.expressions().len() != 1 {
        return None;
    }
    let (mut reals, mut wholes) = (Frame::<Moving>::new(width), Frame::<Whole>::new(width));
    Some(match (aggregate.fun().name(), aggregate.field().data_type().clone()) {
        (name @ ("sum" | "avg"), DataType::Float64) => {
            let is_mean = name == "avg";
            Box::new(move |values, starts| {
                let values = values.as_primitive::<Float64Type>().iter();
                Ok(Arc::new(Float64Array::from(reals.each(values, starts, |total| Ok(total.result(is_mean)))?)))
            })
        }
        ("count", _) => Box::new(move |values, starts| {
            let nulls = values.logical_nulls();
            let zeros =
                (0..values.len()).map(|row| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)).then_some(0));
            Ok(Arc::new(Int64Array::from(wholes.each(zeros, starts, |total| Ok(total.terms))?)))
        }),
        ("sum", DataType::Int64) => Box::new(move |values, starts| {
            let values = values.as_primitive::<Int64Type>().iter().map(|value| value.map(i128::from));
            Ok(Arc::new(Int64Array::from(wholes.each(values, starts, Whole::sum::<i64>)?)))
        }),
        ("sum", result @ DataType::Decimal128(..)) => Box::new(move |values, starts| {
            let sums = wholes.each(values.as_primitive::<Decimal128Type>().iter(), starts, Whole::sum::<i128>)?;
            Ok(within_precision(Arc::new(Decimal128Array::from(sums).with_data_type(result.clone())))?)
        }),
        _ => return None,
    })
}

trait Total: Default {
    type Term: Copy;

    fn enter(&mut self, term: Self::Term, will_leave: bool);

    /// `term` is the oldest that it has.
    fn leave(&mut self, term: Self::Term);
}

impl Total for Moving {
    type Term = f64;

    fn enter(&mut self, term: f64, will_leave: bool) {
        self.add(term, will_leave);
    }

    fn leave(&mut self, _: f64) {
        self.drop_oldest();
    }
}

#[derive(Default)]
struct Whole {
    sum: i128,
    terms: i64,
    has_overflowed: bool,
}

impl Whole {
    fn sum<T: TryFrom<i128>>(&self) -> Result<Option<T>> {
        let sum = T::try_from(self.sum).ok().filter(|_| !self.has_overflowed).ok_or_else(|| overflow("sum"))?;
        Ok((self.terms > 0).then_some(sum))
    }

    fn change(&mut self, (sum, has_overflowed): (i128, bool), terms: i64) {
        *self = Self { sum, terms: self.terms + terms, has_overflowed: self.has_overflowed | has_overflowed };
    }
}

impl Total for Whole {
    type Term = i128;

    fn enter(&mut self, term: i128, _: bool) {
        self.change(self.sum.overflowing_add(term), 1);
    }

    fn leave(&mut self, term: i128) {
        self.change(self.sum.overflowing_sub(term), -1);
    }
}

struct Frame<T: Total> {
    /// `None` if no row leaves it before its partition ends.
    width: Option<usize>,
    terms: VecDeque<Option<T::Term>>,
    total: T,
}

impl<T: Total> Frame<T> {
    fn new(width: Option<usize>) -> Self {
        Self { width, terms: VecDeque::new(), total: T::default() }
    }

    /// Moves on by each of `terms`.
    fn each<R>(
        &mut self,
        terms: impl Iterator<Item = Option<T::Term>>,
        starts: &[bool],
        result: impl Fn(&T) -> Result<R>,
    ) -> Result<Vec<R>> {
        let mut results = Vec::with_capacity(starts.len());
        for (term, starts_partition) in terms.zip(starts) {
            if *starts_partition {
                self.terms.clear();
                self.total = T::default();
            }
            if let Some(width) = self.width {
                if self.terms.len() == width
                    && let Some(Some(oldest)) = self.terms.pop_front()
                {
                    self.total.leave(oldest);
                }
                self.terms.push_back(term);
            }
            term.into_iter().for_each(|term| self.total.enter(term, self.width.is_some()));
            results.push(result(&self.total)?);
        }
        Ok(results)
    }
}
