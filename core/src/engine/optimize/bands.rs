//! A `CASE` that sorts rows into named bands is grouped by the band's number, and only the groups get its name.
//!
//! DataFusion copies the text for each row, and then hashes it.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, UInt8Array};
use arrow::compute::{prep_null_mask_filter, take};
use arrow::datatypes::{DataType, Field};
use datafusion::common::ScalarValue;
use datafusion::common::tree_node::TreeNode;
use datafusion::error::Result;
use datafusion::logical_expr::{Aggregate, Case, Expr, LogicalPlan, Operator, Projection};

use super::parts::rewriting_groupings;
use crate::engine::functions::{array_function, function};

pub(super) fn by_number(plan: LogicalPlan) -> Result<LogicalPlan> {
    rewriting_groupings(plan, numbered)
}

fn numbered(grouping: &Aggregate) -> Result<Option<LogicalPlan>> {
    let Aggregate { input, group_expr, aggr_expr, schema, .. } = grouping;
    let (mut keys, mut outputs) = (group_expr.clone(), Vec::from_iter(schema.columns().into_iter().map(Expr::Column)));
    for (place, key) in keys.iter_mut().enumerate() {
        let (table, field) = schema.qualified_field(place);
        let Some(Bands { tests, numbers, names }) = Bands::of(key, field.data_type()) else { continue };
        let number = Arc::new(Field::new("", DataType::UInt8, false));
        let band =
            function("band", tests.len(), move |_| Arc::clone(&number), move |tests, _, _| Ok(bands(tests, &numbers)));
        let name = array_function("band_name", Arc::clone(field), move |bands| Ok(take(&names, bands, None)?));
        *key = band.call(tests).alias_qualified(table.cloned(), field.name());
        outputs[place] = name.call(vec![outputs[place].clone()]).alias_qualified(table.cloned(), field.name());
    }
    if keys == *group_expr {
        return Ok(None);
    }
    let grouped = LogicalPlan::Aggregate(Aggregate::try_new(Arc::clone(input), keys, aggr_expr.clone())?);
    Ok(Some(LogicalPlan::Projection(Projection::try_new(outputs, Arc::new(grouped))?)))
}

struct Bands {
    tests: Vec<Expr>,
    /// For each test, and last for the rows that pass none. Equal names have one number.
    numbers: Vec<u8>,
    names: ArrayRef,
}

impl Bands {
    fn of(key: &Expr, kind: &DataType) -> Option<Self> {
        let Expr::Case(Case { expr: None, when_then_expr, else_expr }) = key.clone().unalias() else { return None };
        let (tests, results): (Vec<_>, Vec<_>) = when_then_expr.into_iter().map(|(test, then)| (*test, *then)).unzip();
        if !kind.is_string() || tests.iter().any(may_fail) {
            return None;
        }
        let otherwise = else_expr.map_or(Expr::Literal(ScalarValue::Null, None), |result| *result);
        let names = results.iter().chain([&otherwise]).map(|result| result.as_literal()?.cast_to(kind).ok());
        let names = names.collect::<Option<Vec<_>>>()?;
        let number = |name| u8::try_from(names.iter().position(|other| other == name)?).ok();
        let numbers = names.iter().map(number).collect::<Option<_>>()?;
        Some(Self { tests, numbers, names: ScalarValue::iter_to_array(names).ok()? })
    }
}

/// Every test is run on every row, even one that an earlier test has taken.
fn may_fail(test: &Expr) -> bool {
    use Operator::*;
    let is_safe = |part: &Expr| match part {
        Expr::BinaryExpr(binary) => matches!(binary.op, Eq | NotEq | Lt | LtEq | Gt | GtEq | And | Or),
        Expr::Like(like) => like.pattern.as_literal().is_some() && like.escape_char.is_none(),
        Expr::Column(_) | Expr::Literal(..) | Expr::Not(_) | Expr::IsNull(_) | Expr::IsNotNull(_) => true,
        Expr::InList(_) | Expr::Between(_) => true,
        _ => false,
    };
    test.exists(|part| Ok(!is_safe(part))).unwrap_or(true)
}

fn bands(tests: &[ArrayRef], numbers: &[u8]) -> ArrayRef {
    let mut bands = vec![numbers[tests.len()]; tests[0].len()];
    // The first test that a row passes is the last to mark it.
    for (test, number) in tests.iter().zip(numbers).rev() {
        let Some(test) = test.as_boolean_opt() else { continue };
        let passed = if test.null_count() > 0 { prep_null_mask_filter(test) } else { test.clone() };
        passed.values().set_indices().for_each(|row| bands[row] = *number);
    }
    Arc::new(UInt8Array::from(bands))
}
