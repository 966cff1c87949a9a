//! Turns `DISTINCT` aggregates into two groupings, which can spill. Their own sets of values cannot.
//!
//! The first groups by each distinct argument in turn; the second aggregates those rows. The first is one grouping with
//! sets, unless a table can be read again for each: a grouping by fewer keys is several times faster.

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, ScalarValue};
use datafusion::datasource::source_as_provider;
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::functions_aggregate::expr_fn::first_value;
use datafusion::logical_expr::expr::AggregateFunction;
use datafusion::logical_expr::{
    Aggregate, Expr, ExprFunctionExt, ExprSchemable, GroupingSet, LogicalPlan, LogicalPlanBuilder, Union, lit, when,
};

use super::parts::{only_scan, without_spare_columns};
use crate::iceberg::IcebergProvider;

/// A grouping's id has a bit for each key.
const MAX_KEYS: usize = 64;
/// They run at the same time, and each has its own requests in flight and its own tables.
const MAX_READS: usize = 6;

pub(super) fn regroup(plan: LogicalPlan, state: &SessionState) -> Result<LogicalPlan> {
    let rewrite = |plan: LogicalPlan| match &plan {
        LogicalPlan::Aggregate(aggregate) => {
            Ok(in_two_steps(aggregate)?.map_or(Transformed::no(plan), Transformed::yes))
        }
        _ => Ok(Transformed::no(plan)),
    };
    let plan = plan.transform_up_with_subqueries(rewrite)?;
    if plan.transformed { without_spare_columns(plan.data, state) } else { Ok(plan.data) }
}

/// The call, if it is a distinct one that skips NULLs and so can ignore the rows of other groupings.
fn distinct_call(expr: &Expr) -> Option<AggregateFunction> {
    let Expr::AggregateFunction(call) = expr.clone().unalias_nested().data else { return None };
    let is_simple = call.params.distinct && call.params.args.len() == 1 && call.params.order_by.is_empty();
    (is_simple && ["count", "sum", "avg"].contains(&call.func.name())).then_some(call)
}

fn in_two_steps(aggregate: &Aggregate) -> Result<Option<LogicalPlan>> {
    let Aggregate { input, group_expr, aggr_expr, schema, .. } = aggregate;
    let calls: Vec<_> = aggr_expr.iter().map(distinct_call).collect();
    let distinct_count = calls.iter().flatten().count();
    if distinct_count == 0
        || group_expr.len() + distinct_count > MAX_KEYS
        || group_expr.iter().any(|key| matches!(key, Expr::GroupingSet(_)))
    {
        return Ok(None);
    }
    let column = |kind: &str, index: usize| Expr::Column(Column::from_name(format!("${kind} {index}")));
    let named = |expr: Expr, kind: &str, index: usize| expr.unalias().alias(format!("${kind} {index}"));
    let keys: Vec<_> = (0..group_expr.len()).map(|index| column("key", index)).collect();

    let mut inputs: Vec<_> = input.schema().columns().into_iter().map(Expr::Column).collect();
    inputs.extend(group_expr.iter().enumerate().map(|(index, key)| named(key.clone(), "key", index)));
    let (mut sets, mut plain) = (Vec::new(), Vec::new());
    for (index, (expr, call)) in aggr_expr.iter().zip(&calls).enumerate() {
        let Some(call) = call else {
            plain.push(named(expr.clone(), "plain", index));
            continue;
        };
        let value = match (call.params.args[0].clone(), &call.params.filter) {
            (value, Some(filter)) => when((**filter).clone(), value).end()?,
            (value, None) => value,
        };
        inputs.push(named(value, "value", index));
        sets.push([&keys[..], &[column("value", index)]].concat());
    }
    sets.extend((!plain.is_empty()).then(|| keys.clone()));
    let rows = LogicalPlanBuilder::from(input.as_ref().clone()).project(inputs)?;
    let all_sets = Expr::GroupingSet(GroupingSet::GroupingSets(sets.clone()));
    let mut first = rows.clone().aggregate([all_sets], plain.clone())?;
    // In the grouping by the keys alone, every value's bit is set.
    let id = Expr::Column(Column::from_name(Aggregate::INTERNAL_GROUPING_ID));
    let plain_id = ScalarValue::from(u64::MAX >> (64 - distinct_count)).cast_to(&id.get_type(first.schema())?)?;
    if (2..=MAX_READS).contains(&sets.len()) && can_be_read_again(rows.plan())? {
        first = set_by_set(&first, &rows, &sets, &plain, &plain_id)?;
    }
    let (mut second, mut outputs) = (Vec::new(), keys.clone());
    for (index, (expr, call)) in aggr_expr.iter().zip(calls).enumerate() {
        let (mut output, data_type) = (column("result", index), schema.field(keys.len() + index).data_type());
        let result = match call {
            Some(call) => call.func.call(vec![column("value", index)]),
            None => {
                // Of no rows at all, a count is 0 and not NULL.
                if let Expr::AggregateFunction(call) = expr.clone().unalias_nested().data
                    && let Some(empty) = Some(call.func.default_value(data_type)?).filter(|empty| !empty.is_null())
                {
                    output = when(output.clone().is_not_null(), output).otherwise(lit(empty))?;
                }
                first_value(column("plain", index), Vec::new()).filter(id.clone().eq(lit(plain_id.clone()))).build()?
            }
        };
        second.push(named(result, "result", index));
        outputs.push(output);
    }
    let renamed = outputs
        .into_iter()
        .zip(schema.iter())
        .map(|(expr, (table, field))| expr.alias_qualified(table.cloned(), field.name()));
    first.aggregate(keys, second)?.project(renamed.collect::<Vec<_>>())?.build().map(Some)
}

/// Whether each reading gives the same rows, and reads only the columns that it needs.
fn can_be_read_again(rows: &LogicalPlan) -> Result<bool> {
    let Some(scan) = only_scan(rows).filter(|scan| scan.fetch.is_none()) else { return Ok(false) };
    let is_unsteady = |expr: &Expr| Ok(expr.is_volatile_node() || matches!(expr, Expr::ScalarSubquery(_)));
    let has_unsteady = |node: &LogicalPlan| {
        node.expressions().iter().try_fold(false, |found, expr| Ok(found || expr.exists(is_unsteady)?))
    };
    Ok(source_as_provider(&scan.source)?.is::<IcebergProvider>() && !rows.exists(has_unsteady)?)
}

/// The rows of `together`, from a grouping for each set. Only the last has the `plain` aggregates and their id.
fn set_by_set(
    together: &LogicalPlanBuilder,
    rows: &LogicalPlanBuilder,
    sets: &[Vec<Expr>],
    plain: &[Expr],
    plain_id: &ScalarValue,
) -> Result<LogicalPlanBuilder> {
    let one = |(place, set): (usize, &Vec<Expr>)| {
        let own_plain = if place + 1 == sets.len() { plain } else { &[] };
        let grouped = rows.clone().aggregate(set.clone(), own_plain.to_vec())?;
        let columns = together.schema().fields().iter().map(|field| {
            Ok(match field.name().as_str() {
                name if grouped.schema().has_column_with_unqualified_name(name) => Column::from_name(name).into(),
                name @ Aggregate::INTERNAL_GROUPING_ID if !own_plain.is_empty() => lit(plain_id.clone()).alias(name),
                name => lit(ScalarValue::try_from(field.data_type())?).alias(name),
            })
        });
        let columns = columns.collect::<Result<Vec<Expr>>>()?;
        Ok(grouped.project(columns)?.build()?.into())
    };
    let groupings = sets.iter().enumerate().map(one).collect::<Result<_>>()?;
    Ok(LogicalPlan::Union(Union::try_new_with_loose_types(groupings)?).into())
}
