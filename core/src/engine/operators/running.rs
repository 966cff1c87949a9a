//! Running and moving sums, means and counts over `ROWS` frames that end at the current row, a batch at a time.
//!
//! DataFusion cuts new arrays for each row's frame.

use std::collections::VecDeque;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Decimal128Array, Float64Array, Int64Array, RecordBatch};
use arrow::compute::{concat, partition};
use arrow::datatypes::{DataType, Decimal128Type, Float64Type, Int64Type};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{WindowFrameBound, WindowFrameUnits};
use datafusion::physical_expr_common::utils::evaluate_expressions_to_arrays;
use datafusion::physical_plan::InputOrderMode;
use datafusion::physical_plan::windows::BoundedWindowAggExec;
use futures::StreamExt;

use super::window::{Function, unfiltered_aggregate};
use super::{Plan, Rows, Work, rows};
use crate::engine::functions::{Moving, overflow, within_precision};
use crate::error::Result;

/// A frame is held outside the memory budget.
const MAX_PRECEDING: u64 = 1 << 16;

/// From a batch's arguments, and whether each of its rows starts a partition, to their results.
type Evaluator = Box<dyn FnMut(&ArrayRef, &[bool]) -> Result<ArrayRef> + Send>;

pub(super) struct Running {
    functions: Vec<(Function, Evaluator)>,
    /// The partition keys of the last row so far.
    last_keys: Vec<ArrayRef>,
}

impl Running {
    /// `None` unless all of the operator's functions are of this kind.
    pub fn of(plan: &Plan) -> Option<Self> {
        let stock = plan.downcast_ref::<BoundedWindowAggExec>()?;
        let functions = stock.window_expr().iter().map(|function| Some((Arc::clone(function), evaluator(function)?)));
        (stock.input_order_mode == InputOrderMode::Sorted)
            .then_some(Self { functions: functions.collect::<Option<_>>()?, last_keys: Vec::new() })
    }

    pub fn evaluated(mut self, input: Rows, stock: &Plan, work: Work) -> Rows {
        let schema = stock.schema();
        let batches = input.map(move |batch| {
            let (batch, _timer) = (batch?, work.time.timer());
            let (starts, mut columns) = (self.partition_starts(&batch)?, batch.columns().to_vec());
            for (function, evaluate) in &mut self.functions {
                columns.push(evaluate(&function.evaluate_args(&batch)?[0], &starts)?);
            }
            Ok(RecordBatch::try_new(Arc::clone(&schema), columns)?)
        });
        rows(stock.schema(), batches)
    }

    fn partition_starts(&mut self, batch: &RecordBatch) -> Result<Vec<bool>> {
        let keys = evaluate_expressions_to_arrays(self.functions[0].0.partition_by(), batch)?;
        let mut starts = vec![false; batch.num_rows()];
        if keys.is_empty() || starts.is_empty() {
            return Ok(starts);
        }
        partition(&keys)?.ranges().iter().for_each(|rows| starts[rows.start] = true);
        for (last, key) in self.last_keys.iter_mut().zip(&keys) {
            *last = concat(&[last, &key.slice(0, 1)])?;
        }
        starts[0] = self.last_keys.is_empty() || partition(&self.last_keys)?.len() > 1;
        self.last_keys = keys.iter().map(|key| key.slice(key.len() - 1, 1)).collect();
        Ok(starts)
    }
}

fn evaluator(function: &Function) -> Option<Evaluator> {
    let (aggregate, frame) = (unfiltered_aggregate(function)?, function.get_window_frame());
    let width = match (frame.units, &frame.start_bound, &frame.end_bound) {
        (
            WindowFrameUnits::Rows,
            WindowFrameBound::Preceding(ScalarValue::UInt64(rows)),
            WindowFrameBound::CurrentRow,
        ) if rows.is_none_or(|rows| rows <= MAX_PRECEDING) => rows.map(|rows| rows as usize + 1),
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
