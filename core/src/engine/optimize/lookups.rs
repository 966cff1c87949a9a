//! Finds slow expressions of one column whose values repeat, and has their results looked up.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::{DataType, SchemaRef};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, DFSchema, ExprSchema, HashMap};
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan};
use datafusion::physical_expr::{PhysicalExpr, create_physical_expr};

use super::parts::keeping_names;
use super::{by_day, by_text};
use crate::engine::functions::array_function;

pub(super) fn put_in(plan: LogicalPlan, state: &SessionState) -> Result<LogicalPlan> {
    let rewrite = |node: LogicalPlan| match node {
        LogicalPlan::Projection(_) | LogicalPlan::Aggregate(_) => {
            let (schema, mut made) = (Arc::clone(node.inputs()[0].schema()), HashMap::new());
            keeping_names(node, |expr| rewritten(expr, &schema, state, &mut made))
        }
        LogicalPlan::Join(mut join) if !join.on.is_empty() && join.filter.is_some() => {
            let Ok(schema) = join.left.schema().join(join.right.schema()) else {
                return Ok(Transformed::no(LogicalPlan::Join(join)));
            };
            let filter = join.filter.map(|filter| rewritten(filter, &schema, state, &mut HashMap::new()).data());
            join.filter = filter.transpose()?;
            Ok(Transformed::yes(LogicalPlan::Join(join)))
        }
        other => Ok(Transformed::no(other)),
    };
    Ok(plan.transform_up_with_subqueries(rewrite)?.data)
}

/// `made` keeps equal expressions equal, as a distinct aggregate's argument and its order must be.
fn rewritten(
    expr: Expr,
    schema: &DFSchema,
    state: &SessionState,
    made: &mut HashMap<Expr, Expr>,
) -> Result<Transformed<Expr>> {
    if matches!(expr, Expr::GroupingSet(_))
        || !expr.exists(|part| Ok(by_day::is_slow(part) || by_text::is_slow(part)))?
    {
        return Ok(Transformed::no(expr));
    }
    expr.transform_down(|part| {
        let Some(column) = only_column(&part, schema).cloned() else { return Ok(Transformed::no(part)) };
        let lookup = looked_up(&part, column, schema, state)?;
        Ok(Transformed::new(made.entry(part).or_insert(lookup).clone(), true, TreeNodeRecursion::Jump))
    })
}

/// The date or text column, if `expr` is slow work on it and depends on nothing else.
fn only_column<'a>(expr: &'a Expr, schema: &DFSchema) -> Option<&'a Column> {
    let [column] = Vec::from_iter(expr.column_refs())[..] else { return None };
    let is_slow = match schema.field_from_column(column).ok()?.data_type() {
        DataType::Date32 => by_day::is_slow,
        DataType::Utf8View => by_text::is_slow,
        _ => return None,
    };
    let is_plain = |part: &Expr| {
        use Expr::*;
        matches!(part, Column(_) | Literal(..) | Cast(_) | TryCast(_) | BinaryExpr(_) | Case(_) | ScalarFunction(_))
            || matches!(part, Like(_) | SimilarTo(_) | InList(_) | Not(_) | IsNull(_) | IsNotNull(_))
    };
    let suits = !expr.exists(|part| Ok(!is_plain(part) || part.is_volatile_node())).ok()?
        && expr.exists(|part| Ok(is_slow(part))).ok()?;
    suits.then_some(column)
}

fn looked_up(expr: &Expr, column: Column, schema: &DFSchema, state: &SessionState) -> Result<Expr> {
    let (table, field) = schema.qualified_field_from_column(&column)?;
    let alone = vec![(table.cloned(), Arc::new(field.as_ref().clone().with_nullable(true)))];
    let alone = DFSchema::new_with_metadata(alone, Default::default())?;
    let formula = Formula {
        expr: create_physical_expr(expr, &alone, state.execution_props(), &Default::default())?,
        schema: Arc::clone(alone.inner()),
    };
    let result = expr.to_field(schema)?.1;
    let function = if field.data_type() == &DataType::Date32 {
        let days = by_day::Days::new(formula);
        array_function("by_day", result, move |dates| Ok(days.results(dates)?))
    } else {
        array_function("by_text", result, move |texts| Ok(by_text::results(&formula, texts)?))
    };
    Ok(function.call(vec![Expr::Column(column)]))
}

/// An expression of one column.
pub(super) struct Formula {
    expr: Arc<dyn PhysicalExpr>,
    schema: SchemaRef,
}

impl Formula {
    pub fn evaluate(&self, values: ArrayRef) -> Result<ArrayRef> {
        let batch = RecordBatch::try_new(Arc::clone(&self.schema), vec![values])?;
        self.expr.evaluate(&batch)?.into_array(batch.num_rows())
    }
}
