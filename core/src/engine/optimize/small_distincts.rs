//! Counts a group's distinct numbers in one grouping, where the manifests show that all of the rows fit in memory.

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::datasource::source_as_provider;
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::execution::memory_pool::MemoryLimit;
use datafusion::logical_expr::expr::AggregateFunction;
use datafusion::logical_expr::{Aggregate, AggregateUDF, Expr, ExprSchemable, LogicalPlan};

use super::estimate::Estimator;
use super::parts::{keeping_names, only_scan};
use crate::engine::functions::DistinctCount;
use crate::iceberg::IcebergProvider;

/// A list's offsets have 31 bits.
const MAX_ROWS: usize = 1 << 30;
/// Values that lie no further apart than this, on average, are kept as bits.
const MAX_DENSE_STEP: f64 = 16.0;

/// The optimised plan, if it has such counts and all of them fit.
///
/// They are put in first, since the optimiser would split them, and judged last, when the scans have their filters.
pub(super) async fn optimized(state: &SessionState, plan: &LogicalPlan) -> Result<Option<LogicalPlan>> {
    if !plan.exists(|node| Ok(matches!(node, LogicalPlan::Aggregate(grouping) if suits(grouping))))? {
        return Ok(None);
    }
    let (plan, mut groupings) = (state.optimize(&plan.clone().transform_up(with_counts)?.data)?, Vec::new());
    plan.apply_with_subqueries(|node| {
        if let LogicalPlan::Aggregate(grouping) = node {
            groupings.push(grouping.clone());
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    for grouping in &groupings {
        if !fits(state, grouping).await? {
            return Ok(None);
        }
    }
    Ok(Some(plan))
}

fn calls(grouping: &Aggregate) -> impl Iterator<Item = AggregateFunction> {
    grouping.aggr_expr.iter().filter_map(|expr| match expr.clone().unalias_nested().data {
        Expr::AggregateFunction(call) => Some(call),
        _ => None,
    })
}

fn is_of_whole_numbers(grouping: &Aggregate, call: &AggregateFunction) -> bool {
    let has_plain_keys = !matches!(grouping.group_expr[..], [Expr::GroupingSet(_), ..]);
    let is_whole = |value: &Expr| value.get_type(grouping.input.schema()).is_ok_and(|own| DistinctCount::takes(&own));
    has_plain_keys && call.params.order_by.is_empty() && matches!(&call.params.args[..], [value] if is_whole(value))
}

fn suits(grouping: &Aggregate) -> bool {
    let mut distinct = calls(grouping).filter(|call| call.params.distinct).peekable();
    distinct.peek().is_some()
        && distinct.all(|call| call.func.name() == "count" && is_of_whole_numbers(grouping, &call))
}

fn with_counts(node: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    if !matches!(&node, LogicalPlan::Aggregate(grouping) if suits(grouping)) {
        return Ok(Transformed::no(node));
    }
    let replaced = |part: Expr| match part {
        Expr::AggregateFunction(mut call) if call.params.distinct => {
            (call.func, call.params.distinct) = (AggregateUDF::from(DistinctCount::default()).into(), false);
            Ok(Transformed::yes(Expr::AggregateFunction(call)))
        }
        other => Ok(Transformed::no(other)),
    };
    keeping_names(node, |expr| expr.transform_up(replaced))
}

async fn fits(state: &SessionState, grouping: &Aggregate) -> Result<bool> {
    let counts = Vec::from_iter(calls(grouping).filter(|call| call.func.inner().is::<DistinctCount>()));
    if counts.is_empty() {
        return Ok(true);
    }
    let MemoryLimit::Finite(limit) = state.runtime_env().memory_pool.memory_limit() else { return Ok(false) };
    // One group may have every row, and its partition has this share.
    let room = limit / 2 / state.config().target_partitions();
    let max_rows = (room / DistinctCount::ROW_BYTES / counts.len()).min(MAX_ROWS) as u64;
    Ok(counts.iter().all(|call| is_of_whole_numbers(grouping, call))
        && rows_at_most(state, &grouping.input).await?.is_some_and(|rows| rows <= max_rows)
        && (!grouping.group_expr.is_empty() || are_dense(&counts, &grouping.input).await?))
}

/// With no groups, one core ends up with every value, which is quick only for bits.
async fn are_dense(counts: &[AggregateFunction], input: &LogicalPlan) -> Result<bool> {
    let Some(estimate) = Estimator::of(input).await?.map(|estimator| estimator.estimate(input)) else {
        return Ok(false);
    };
    let mut arguments = counts.iter().map(|call| estimate.values(&call.params.args[0]));
    Ok(arguments.all(|values| values.range.is_some_and(|(low, high)| high - low <= MAX_DENSE_STEP * values.table_rows)))
}

async fn rows_at_most(state: &SessionState, plan: &LogicalPlan) -> Result<Option<u64>> {
    let Some(scan) = only_scan(plan) else { return Ok(None) };
    match source_as_provider(&scan.source)?.downcast_ref::<IcebergProvider>() {
        Some(table) => Ok(table.rows_at_most(state, &scan.filters).await?),
        None => Ok(None),
    }
}
