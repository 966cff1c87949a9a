//! What several rewrites need to know of a plan, or do to it.

use std::sync::Arc;

use datafusion::common::tree_node::Transformed;
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::{Aggregate, Expr, LogicalPlan, TableScan};
use datafusion::optimizer::Optimizer;
use datafusion::optimizer::optimize_projections::OptimizeProjections;

/// Rewrites each of the node's expressions, and keeps the name by which the nodes above know it.
pub(super) fn keeping_names(
    node: LogicalPlan,
    mut rewrite: impl FnMut(Expr) -> Result<Transformed<Expr>>,
) -> Result<Transformed<LogicalPlan>> {
    let names = NamePreserver::new(&node);
    node.map_expressions(|expr| {
        let name = names.save(&expr);
        let rewritten = rewrite(expr)?;
        Ok(if rewritten.transformed { rewritten.update_data(|expr| name.restore(expr)) } else { rewritten })
    })
}

/// Replaces each grouping for which `rewrite` gives a plan.
pub(super) fn rewriting_groupings(
    plan: LogicalPlan,
    rewrite: fn(&Aggregate) -> Result<Option<LogicalPlan>>,
) -> Result<LogicalPlan> {
    let replace = |node: LogicalPlan| match &node {
        LogicalPlan::Aggregate(grouping) => Ok(rewrite(grouping)?.map_or(Transformed::no(node), Transformed::yes)),
        _ => Ok(Transformed::no(node)),
    };
    Ok(plan.transform_up_with_subqueries(replace)?.data)
}

/// The scan, if `plan` only filters its rows and computes from each.
pub(super) fn only_scan(mut plan: &LogicalPlan) -> Option<&TableScan> {
    while let LogicalPlan::Projection(_) | LogicalPlan::Filter(_) | LogicalPlan::SubqueryAlias(_) = plan {
        plan = plan.inputs()[0];
    }
    if let LogicalPlan::TableScan(scan) = plan { Some(scan) } else { None }
}

pub(super) fn without_spare_columns(plan: LogicalPlan, state: &SessionState) -> Result<LogicalPlan> {
    Optimizer::with_rules(vec![Arc::new(OptimizeProjections::new())]).optimize(plan, state, |_, _| {})
}
