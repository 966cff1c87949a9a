//! Works out an expression of one date column once for each day, since a batch has far more rows than days.

use std::ops::RangeInclusive;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Date32Array, RecordBatch, UInt32Array};
use arrow::compute::{max, min, take};
use arrow::datatypes::{DataType, Date32Type, SchemaRef};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, DFSchema, ExprSchema};
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan};
use datafusion::physical_expr::{PhysicalExpr, create_physical_expr};
use parking_lot::Mutex;

use super::parts::keeping_names;
use crate::engine::functions::array_function;

/// These go through the calendar, which is slower than looking the day up.
const CALENDAR_FUNCTIONS: [&str; 4] = ["date_diff", "date_part", "date_trunc", "to_char"];

pub(super) fn tabulate(plan: LogicalPlan, state: &SessionState) -> Result<LogicalPlan> {
    let rewritten = |expr: Expr, schema: &DFSchema| {
        if matches!(expr, Expr::GroupingSet(_)) || !expr.exists(|part| Ok(uses_calendar(part)))? {
            return Ok(Transformed::no(expr));
        }
        expr.transform_down(|part| match only_date(&part, schema).cloned() {
            Some(date) => Ok(Transformed::new(looked_up(&part, date, schema, state)?, true, TreeNodeRecursion::Jump)),
            None => Ok(Transformed::no(part)),
        })
    };
    let rewrite = |node: LogicalPlan| match node {
        LogicalPlan::Projection(_) | LogicalPlan::Aggregate(_) => {
            let schema = Arc::clone(node.inputs()[0].schema());
            keeping_names(node, |expr| rewritten(expr, &schema))
        }
        LogicalPlan::Join(mut join) if !join.on.is_empty() && join.filter.is_some() => {
            let Ok(schema) = join.left.schema().join(join.right.schema()) else {
                return Ok(Transformed::no(LogicalPlan::Join(join)));
            };
            join.filter = join.filter.map(|filter| rewritten(filter, &schema).data()).transpose()?;
            Ok(Transformed::yes(LogicalPlan::Join(join)))
        }
        other => Ok(Transformed::no(other)),
    };
    Ok(plan.transform_up_with_subqueries(rewrite)?.data)
}

fn uses_calendar(part: &Expr) -> bool {
    match part {
        Expr::ScalarFunction(call) => CALENDAR_FUNCTIONS.contains(&call.name()),
        other => other.as_literal().is_some_and(|value| matches!(value.data_type(), DataType::Interval(_))),
    }
}

/// The date column, if `expr` is a calendar's work on it and depends on nothing else.
fn only_date<'a>(expr: &'a Expr, schema: &DFSchema) -> Option<&'a Column> {
    let [column] = Vec::from_iter(expr.column_refs())[..] else { return None };
    let is_plain = |part: &Expr| {
        use Expr::*;
        matches!(part, Column(_) | Literal(..) | Cast(_) | BinaryExpr(_) | Case(_) | ScalarFunction(_))
    };
    let suits = schema.field_from_column(column).ok()?.data_type() == &DataType::Date32
        && !expr.exists(|part| Ok(!is_plain(part) || part.is_volatile_node())).ok()?
        && expr.exists(|part| Ok(uses_calendar(part))).ok()?;
    suits.then_some(column)
}

fn looked_up(expr: &Expr, date: Column, schema: &DFSchema, state: &SessionState) -> Result<Expr> {
    let (table, field) = schema.qualified_field_from_column(&date)?;
    let dates = vec![(table.cloned(), Arc::new(field.as_ref().clone().with_nullable(true)))];
    let dates = DFSchema::new_with_metadata(dates, Default::default())?;
    let days = Days {
        expr: create_physical_expr(expr, &dates, state.execution_props(), &Default::default())?,
        schema: Arc::clone(dates.inner()),
        table: Mutex::default(),
    };
    let function = array_function("by_day", expr.to_field(schema)?.1, move |dates| Ok(days.results(dates)?));
    Ok(function.call(vec![Expr::Column(date)]))
}

struct Days {
    expr: Arc<dyn PhysicalExpr>,
    schema: SchemaRef,
    /// The results for some days, then the one for NULL.
    table: Mutex<Option<(RangeInclusive<i32>, ArrayRef)>>,
}

impl Days {
    fn results(&self, array: &ArrayRef) -> Result<ArrayRef> {
        let dates = array.as_primitive::<Date32Type>();
        let Some((days, results)) = self.table_for(dates) else { return self.evaluate(Arc::clone(array)) };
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
        let results = self.evaluate(Arc::new(Date32Array::from_iter(days.clone().map(Some).chain([None])))).ok()?;
        Some(self.table.lock().insert((days, results)).clone())
    }

    fn evaluate(&self, dates: ArrayRef) -> Result<ArrayRef> {
        let batch = RecordBatch::try_new(Arc::clone(&self.schema), vec![dates])?;
        self.expr.evaluate(&batch)?.into_array(batch.num_rows())
    }
}
