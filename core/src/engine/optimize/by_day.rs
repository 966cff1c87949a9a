//! Works out an expression of one date column once for each day, since a batch has far more rows than days.

use std::ops::RangeInclusive;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Date32Array, UInt32Array};
use arrow::compute::{max, min, take};
use arrow::datatypes::{DataType, Date32Type};
use datafusion::error::Result;
use datafusion::logical_expr::Expr;
use parking_lot::Mutex;

use super::lookups::Formula;

/// These go through the calendar, which is slower than looking the day up.
const CALENDAR_FUNCTIONS: [&str; 4] = ["date_diff", "date_part", "date_trunc", "to_char"];

pub(super) fn is_slow(part: &Expr) -> bool {
    match part {
        Expr::ScalarFunction(call) => CALENDAR_FUNCTIONS.contains(&call.name()),
        other => other.as_literal().is_some_and(|value| matches!(value.data_type(), DataType::Interval(_))),
    }
}

pub(super) struct Days {
    formula: Formula,
    /// The results for some days, then the one for NULL.
    table: Mutex<Option<(RangeInclusive<i32>, ArrayRef)>>,
}

impl Days {
    pub fn new(formula: Formula) -> Self {
        Self { formula, table: Mutex::default() }
    }

    pub fn results(&self, array: &ArrayRef) -> Result<ArrayRef> {
        let dates = array.as_primitive::<Date32Type>();
        let Some((days, results)) = self.table_for(dates) else { return self.formula.evaluate(Arc::clone(array)) };
        let place = |day: &i32| day.abs_diff(*days.start());
        let places = match dates.nulls() {
            None => UInt32Array::from_iter_values(dates.values().iter().map(place)),
            Some(_) => dates.iter().map(|day| day.as_ref().map_or(results.len() as u32 - 1, place)).collect(),
        };
        Ok(take(&results, &places, None)?)
    }

    fn table_for(&self, dates: &Date32Array) -> Option<(RangeInclusive<i32>, ArrayRef)> {
        let (first, last) = (min(dates)?, max(dates)?);
        let known = self.table.lock().clone().filter(|(days, _)| days.contains(&first) && days.contains(&last));
        if known.is_some() || first.abs_diff(last) as usize >= dates.len() / 2 {
            return known;
        }
        // The next batch may reach a little further.
        let days = first.checked_sub((last - first) / 8)?..=last.checked_add((last - first) / 8)?;
        // The day that it fails on may be one that no row has.
        let results =
            self.formula.evaluate(Arc::new(Date32Array::from_iter(days.clone().map(Some).chain([None])))).ok()?;
        Some(self.table.lock().insert((days, results)).clone())
    }
}
