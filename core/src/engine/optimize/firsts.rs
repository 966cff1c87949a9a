//! Hands a grouped `first_value(x ORDER BY key)`, which `arg_max` and `DISTINCT ON` also become, to [`FirstBy`].

use arrow::compute::SortOptions;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result;
use datafusion::logical_expr::expr::AggregateFunction;
use datafusion::logical_expr::{Aggregate, AggregateUDF, Expr, ExprSchemable, LogicalPlan};

use super::parts::keeping_names;
use crate::engine::functions::FirstBy;

pub(super) fn by_rank(plan: LogicalPlan) -> Result<LogicalPlan> {
    let rewrite = |node: LogicalPlan| {
        let LogicalPlan::Aggregate(grouping) = &node else { return Ok(Transformed::no(node)) };
        let grouping = grouping.clone();
        let replaced = |part: Expr| Ok(ranked(&part, &grouping).map_or(Transformed::no(part), Transformed::yes));
        keeping_names(node, |expr| expr.transform_up(replaced))
    };
    Ok(plan.transform_up_with_subqueries(rewrite)?.data)
}

fn ranked(part: &Expr, grouping: &Aggregate) -> Option<Expr> {
    let Expr::AggregateFunction(AggregateFunction { func, params }) = part else { return None };
    // The group's own keys order nothing within it.
    let keys = Vec::from_iter(params.order_by.iter().filter(|key| !grouping.group_expr.contains(&key.expr)));
    let ([key], [value]) = (&keys[..], &params.args[..]) else { return None };
    let suits = func.name() == "first_value"
        && params.null_treatment.is_none()
        && !grouping.group_expr.is_empty()
        && FirstBy::takes_key(&key.expr.get_type(grouping.input.schema()).ok()?);
    suits.then(|| {
        let function = AggregateUDF::from(FirstBy::new(SortOptions::new(!key.asc, key.nulls_first)));
        let (arguments, filter) = (vec![value.clone(), key.expr.clone()], params.filter.clone());
        Expr::AggregateFunction(AggregateFunction::new_udf(function.into(), arguments, false, filter, Vec::new(), None))
    })
}
