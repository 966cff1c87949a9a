//! A window's sums, means and counts, which rows enter and leave one at a time.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Decimal128Array, Float64Array, Int64Array};
use arrow::datatypes::{DataType, Decimal128Type, Float64Type, Int64Type};
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;

use crate::engine::functions::{Moving, overflow, within_precision};
use crate::error::Result;

/// Those of a batch's rows.
#[derive(Clone, Copy)]
pub(super) enum Frames<'a> {
    /// Each ends at its own row, and may reach back into earlier batches. `starts` marks the partitions' first rows.
    Trailing { width: Option<usize>, starts: &'a [bool] },
    /// Neither of their ends moves back. Unless `rows_leave`, two that overlap have the same start.
    Given { frames: &'a [Range<usize>], rows_leave: bool },
}

/// From a batch's arguments to their results.
pub(super) type Evaluator = Box<dyn FnMut(&ArrayRef, Frames) -> Result<ArrayRef> + Send>;

pub(super) fn evaluator(aggregate: &AggregateFunctionExpr) -> Option<Evaluator> {
    if aggregate.is_distinct() || aggregate.expressions().len() != 1 {
        return None;
    }
    let (mut reals, mut wholes) = (Frame::<Moving>::default(), Frame::<Whole>::default());
    Some(match (aggregate.fun().name(), aggregate.field().data_type().clone()) {
        (name @ ("sum" | "avg"), DataType::Float64) => {
            let is_mean = name == "avg";
            Box::new(move |values, frames| {
                let values = values.as_primitive::<Float64Type>().iter();
                Ok(Arc::new(Float64Array::from(reals.each(values, frames, |total| Ok(total.result(is_mean)))?)))
            })
        }
        ("count", _) => Box::new(move |values, frames| {
            let nulls = values.logical_nulls();
            let zeros =
                (0..values.len()).map(|row| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)).then_some(0));
            Ok(Arc::new(Int64Array::from(wholes.each(zeros, frames, |total| Ok(total.terms))?)))
        }),
        ("sum", DataType::Int64) => Box::new(move |values, frames| {
            let values = values.as_primitive::<Int64Type>().iter().map(|value| value.map(i128::from));
            Ok(Arc::new(Int64Array::from(wholes.each(values, frames, Whole::sum::<i64>)?)))
        }),
        ("sum", result @ DataType::Decimal128(..)) => Box::new(move |values, frames| {
            let sums = wholes.each(values.as_primitive::<Decimal128Type>().iter(), frames, Whole::sum::<i128>)?;
            Ok(within_precision(Arc::new(Decimal128Array::from(sums).with_data_type(result.clone())))?)
        }),
        _ => return None,
    })
}

trait Total: Default {
    type Term: Copy + Default;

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

#[derive(Default)]
struct Frame<T: Total> {
    /// Those that will leave it, oldest first.
    terms: VecDeque<Option<T::Term>>,
    total: T,
}

impl<T: Total> Frame<T> {
    fn each<R>(
        &mut self,
        mut terms: impl Iterator<Item = Option<T::Term>>,
        frames: Frames,
        result: impl Fn(&T) -> Result<R>,
    ) -> Result<Vec<R>> {
        let mut results = Vec::with_capacity(terms.size_hint().0);
        match frames {
            Frames::Trailing { width, starts } => {
                for (term, starts_partition) in terms.zip(starts) {
                    if *starts_partition {
                        self.clear();
                    }
                    if width == Some(self.terms.len()) {
                        self.drop_oldest();
                    }
                    self.add(term, width.is_some());
                    results.push(result(&self.total)?);
                }
            }
            Frames::Given { frames, rows_leave } => {
                let mut held = 0..0;
                for frame in frames {
                    if frame.start >= held.end {
                        self.clear();
                        terms.by_ref().take(frame.start - held.end).for_each(drop);
                        held = frame.start..frame.start;
                    }
                    (held.start..frame.start).for_each(|_| self.drop_oldest());
                    terms.by_ref().take(frame.end - held.end).for_each(|term| self.add(term, rows_leave));
                    held = frame.clone();
                    results.push(result(&self.total)?);
                }
            }
        }
        Ok(results)
    }

    fn clear(&mut self) {
        self.terms.clear();
        self.total = T::default();
    }

    #[inline]
    fn add(&mut self, term: Option<T::Term>, will_leave: bool) {
        if will_leave {
            self.terms.push_back(term);
        }
        term.into_iter().for_each(|term| self.total.enter(term, will_leave));
    }

    #[inline]
    fn drop_oldest(&mut self) {
        self.terms.pop_front().flatten().into_iter().for_each(|oldest| self.total.leave(oldest));
    }
}
