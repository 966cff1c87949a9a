//! Works out an expression of one text column once for each value of a batch, where the values repeat.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, UInt16Array, UInt32Array};
use arrow::compute::take;
use datafusion::error::Result;
use datafusion::logical_expr::Expr;

use super::lookups::Formula;
use crate::iceberg::distinct_rows;

/// These take less time than looking the value up.
const QUICK_FUNCTIONS: [&str; 8] =
    ["character_length", "coalesce", "left", "len", "octet_length", "starts_with", "substr", "to_text"];

pub(super) fn is_slow(part: &Expr) -> bool {
    matches!(part, Expr::ScalarFunction(call) if !QUICK_FUNCTIONS.contains(&call.name()))
        || matches!(part, Expr::Like(_) | Expr::SimilarTo(_))
}

pub(super) fn results(formula: &Formula, texts: &ArrayRef) -> Result<ArrayRef> {
    let Some((first_rows, codes)) = distinct_rows(texts.as_string_view()) else {
        return formula.evaluate(Arc::clone(texts));
    };
    let results = formula.evaluate(take(texts, &UInt32Array::from(first_rows), None)?)?;
    Ok(take(&results, &UInt16Array::from(codes), None)?)
}
