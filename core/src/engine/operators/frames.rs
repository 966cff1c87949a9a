//! Aggregates over any window frame, for whole partitions: each frame is reached by moving on from the one before.

use std::cmp::Ordering;
use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch, UInt64Array, make_comparator};
use arrow::compute::kernels::numeric::{add, sub};
use arrow::compute::{SortColumn, SortOptions, partition, take};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{WindowFrameBound, WindowFrameUnits};

use super::totals::{self, Frames};
use super::window::{Function, unfiltered_aggregate};
use crate::error::Result;

type Rows = Range<usize>;

/// `None` unless it is a sum, mean, count, minimum or maximum, over frames that never move back.
pub(super) fn aggregated(function: &Function, batch: &RecordBatch, partitions: &[Rows]) -> Result<Option<ArrayRef>> {
    let Some(aggregate) = unfiltered_aggregate(function) else { return Ok(None) };
    let total = totals::evaluator(aggregate);
    let beaten = match aggregate.fun().name() {
        "max" => Some(Ordering::Less),
        "min" => Some(Ordering::Greater),
        _ => None,
    };
    if total.is_none() && (beaten.is_none() || aggregate.field().data_type().is_nested()) {
        return Ok(None);
    }
    let Some(frames) = frames(function, batch, partitions)? else { return Ok(None) };
    let (values, rows_leave) =
        (&function.evaluate_args(batch)?[0], !function.get_window_frame().start_bound.is_unbounded());
    match (total, beaten) {
        (Some(mut total), _) => total(values, Frames::Given { frames: &frames, rows_leave }).map(Some),
        (_, Some(beaten)) if values.data_type() == aggregate.field().data_type() => {
            extremes(values, &frames, beaten).map(Some)
        }
        _ => Ok(None),
    }
}

fn frames(function: &Function, batch: &RecordBatch, partitions: &[Rows]) -> Result<Option<Vec<Rows>>> {
    let (frame, order) = (function.get_window_frame(), function.order_by_columns(batch)?);
    let edges = |bound, is_end| Edges { units: frame.units, order: &order, partitions, is_end }.at(bound);
    let (Some(starts), Some(ends)) = (edges(&frame.start_bound, false)?, edges(&frame.end_bound, true)?) else {
        return Ok(None);
    };
    // Months have unequal lengths, and a clock can be put back.
    let moves_on = starts.is_sorted() && ends.is_sorted();
    Ok(moves_on.then(|| starts.into_iter().zip(ends).map(|(start, end)| start..end.max(start)).collect()))
}

/// Finds each frame's first row, or the one after its last.
struct Edges<'a> {
    units: WindowFrameUnits,
    order: &'a [SortColumn],
    partitions: &'a [Rows],
    is_end: bool,
}

impl Edges<'_> {
    fn at(&self, bound: &WindowFrameBound) -> Result<Option<Vec<usize>>> {
        use WindowFrameBound::*;
        let (after, is_before) = (usize::from(self.is_end), matches!(bound, Preceding(_)));
        Ok(Some(match (self.units, bound) {
            _ if bound.is_unbounded() => self.each(|_, rows| if is_before { rows.start } else { rows.end }),
            (WindowFrameUnits::Rows, CurrentRow) => self.each(|row, _| row + after),
            (WindowFrameUnits::Rows, Preceding(ScalarValue::UInt64(Some(count)))) => {
                self.each(|row, rows| (row + after).saturating_sub(*count as usize).max(rows.start))
            }
            (WindowFrameUnits::Rows, Following(ScalarValue::UInt64(Some(count)))) => {
                self.each(|row, rows| (row + after).saturating_add(*count as usize).min(rows.end))
            }
            (WindowFrameUnits::Range, CurrentRow) if !self.order.is_empty() => self.of_ties()?,
            (WindowFrameUnits::Range, Preceding(distance) | Following(distance)) => {
                return self.by_distance(distance, is_before);
            }
            _ => return Ok(None),
        }))
    }

    fn each(&self, mut edge: impl FnMut(usize, &Rows) -> usize) -> Vec<usize> {
        let mut edges = Vec::with_capacity(self.partitions.last().map_or(0, |rows| rows.end));
        self.partitions.iter().for_each(|rows| edges.extend(rows.clone().map(|row| edge(row, rows))));
        edges
    }

    fn of_ties(&self) -> Result<Vec<usize>> {
        let ties = partition(&Vec::from_iter(self.order.iter().map(|key| Arc::clone(&key.values))))?.ranges();
        let mut tie = 0;
        Ok(self.each(|row, rows| {
            tie += usize::from(row == ties[tie].end);
            if self.is_end { ties[tie].end.min(rows.end) } else { ties[tie].start.max(rows.start) }
        }))
    }

    fn by_distance(&self, distance: &ScalarValue, is_before: bool) -> Result<Option<Vec<usize>>> {
        let [SortColumn { values: keys, options: Some(options) }] = self.order else { return Ok(None) };
        let shift = if is_before == options.descending { add } else { sub };
        // The stock operator deals with a bound that the key's type cannot hold.
        let Some(limits) = shift(keys, &distance.to_scalar()?)
            .ok()
            .filter(|limits| limits.data_type() == keys.data_type() && !keys.data_type().is_floating())
        else {
            return Ok(None);
        };
        let (compare, mut edge) = (make_comparator(keys, &limits, *options)?, 0);
        let is_passed = |key, row| if self.is_end { compare(key, row).is_le() } else { compare(key, row).is_lt() };
        Ok(Some(self.each(|row, rows| {
            edge = edge.max(rows.start);
            while edge > rows.start && !is_passed(edge - 1, row) {
                edge -= 1;
            }
            while edge < rows.end && is_passed(edge, row) {
                edge += 1;
            }
            edge
        })))
    }
}

/// `beaten` is how a value compares with one that takes its place.
fn extremes(values: &ArrayRef, frames: &[Rows], beaten: Ordering) -> Result<ArrayRef> {
    let (compare, nulls) = (make_comparator(values, values, SortOptions::default())?, values.logical_nulls());
    // The rows that no later one beats, so the first is the best.
    let (mut unbeaten, mut next) = (VecDeque::new(), 0);
    let best = frames.iter().map(|frame| {
        for row in
            (next.max(frame.start)..frame.end).filter(|row| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(*row)))
        {
            while unbeaten.pop_back_if(|earlier| compare(*earlier, row) != beaten.reverse()).is_some() {}
            unbeaten.push_back(row);
        }
        next = frame.end;
        while unbeaten.pop_front_if(|row| *row < frame.start).is_some() {}
        unbeaten.front().map(|row| *row as u64)
    });
    Ok(take(values, &UInt64Array::from_iter(best), None)?)
}
