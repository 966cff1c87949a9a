//! Runs before DataFusion's optimiser, on subqueries that it would answer wrongly or not at all.
//!
//! It treats `IN` as true or false, which is right only as a whole condition of a filter, and has no
//! `EXISTS` or `IN` outside filters. It also drops a subquery's `ORDER BY` below an aggregate.

use std::sync::Arc;

use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, ExprSchema, ScalarValue};
use datafusion::error::Result;
use datafusion::functions_aggregate::count::count;
use datafusion::logical_expr::expr::{Exists, InSubquery};
use datafusion::logical_expr::utils::{conjunction, merge_schema, split_conjunction_owned};
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, SkipType, exists, lit, scalar_subquery, when};
use datafusion::optimizer::AnalyzerRule;

use super::parts::keeping_names;
use crate::error::ErrorKind;

const INNER: &str = "$in";

#[derive(Debug)]
pub(in crate::engine) struct Subqueries;

impl AnalyzerRule for Subqueries {
    fn name(&self) -> &str {
        "lakelens_subqueries"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        let rewritten = plan.transform_up_with_subqueries(|node| {
            check_order_is_unused(&node)?;
            let (schema, is_filter) = (merge_schema(&node.inputs()), matches!(node, LogicalPlan::Filter(_)));
            keeping_names(node, |expr| {
                if !expr.exists(|part| Ok(matches!(part, Expr::InSubquery(_) | Expr::Exists(_))))? {
                    return Ok(Transformed::no(expr));
                }
                let parts = if is_filter { split_conjunction_owned(expr) } else { vec![expr] };
                let parts =
                    parts.into_iter().map(|part| rewrite(part, &schema, is_filter)).collect::<Result<Vec<_>>>()?;
                Ok(Transformed::yes(conjunction(parts).unwrap_or(lit(true))))
            })
        });
        Ok(rewritten?.data)
    }
}

fn is_correlated(plan: &LogicalPlan) -> bool {
    !plan.all_out_ref_exprs().is_empty()
}

fn rewrite(condition: Expr, schema: &DFSchema, is_filter: bool) -> Result<Expr> {
    match &condition {
        Expr::InSubquery(test) if is_filter && !(test.negated && is_correlated(&test.subquery.subquery)) => {
            return check(&test.subquery.subquery, true).map(|()| condition);
        }
        Expr::Exists(test) if is_filter && is_correlated(&test.subquery.subquery) => {
            return check(&test.subquery.subquery, false).map(|()| condition);
        }
        _ => {}
    }
    let has_rows = |rows: LogicalPlanBuilder| -> Result<Expr> {
        Ok(match is_correlated(rows.plan()) {
            true if is_filter => exists(Arc::new(rows.build()?)),
            is_correlated => {
                let rows = if is_correlated { rows } else { rows.limit(0, Some(1))? };
                scalar_subquery(Arc::new(rows.aggregate(Vec::<Expr>::new(), [count(lit(1))])?.build()?)).gt(lit(0))
            }
        })
    };
    let rewritten = condition.transform_up(|part| {
        let (answer, is_negated) = match part {
            Expr::Exists(Exists { subquery, negated }) => {
                check(&subquery.subquery, false)?;
                (has_rows(LogicalPlanBuilder::from(subquery.subquery))?, negated)
            }
            Expr::InSubquery(InSubquery { expr, subquery, negated })
                if subquery.subquery.schema().fields().len() == 1 =>
            {
                check(&subquery.subquery, true)?;
                let value = Expr::Column(subquery.subquery.schema().columns().remove(0));
                let rows = LogicalPlanBuilder::from(subquery.subquery).project([value.alias(INNER)])?;
                let value = Expr::Column(rows.schema().columns().remove(0));
                let outer = (*expr).clone().transform(|part| match part {
                    Expr::Column(column) => Ok(Transformed::yes(Expr::OuterReferenceColumn(
                        Arc::clone(schema.field_from_column(&column)?),
                        column,
                    ))),
                    other => Ok(Transformed::no(other)),
                })?;
                let is_found = has_rows(rows.clone().filter(value.clone().eq(outer.data))?)?;
                let is_unknown =
                    has_rows(rows.clone().filter(value.is_null())?)?.or(expr.is_null().and(has_rows(rows)?));
                (
                    when(is_found, lit(true))
                        .when(is_unknown, lit(ScalarValue::Boolean(None)))
                        .otherwise(lit(false))?,
                    negated,
                )
            }
            other => return Ok(Transformed::no(other)),
        };
        Ok(Transformed::yes(if is_negated { !answer } else { answer }))
    });
    Ok(rewritten?.data)
}

/// Turned into a join, a subquery loses what it did for each outer row alone.
fn check(subquery: &LogicalPlan, values_matter: bool) -> Result<()> {
    let is_per_row = subquery.exists(|node| {
        Ok(is_correlated(node)
            && match node {
                LogicalPlan::Aggregate(aggregate) => aggregate.group_expr.is_empty(),
                LogicalPlan::Limit(limit) => values_matter || !matches!(limit.get_skip_type()?, SkipType::Literal(0)),
                _ => false,
            })
    })?;
    if is_per_row {
        let error = ErrorKind::Unsupported
            .error("A correlated EXISTS or IN is not supported with OFFSET, LIMIT, or an aggregate without GROUP BY");
        return Err(error.hint("Compare with a scalar subquery, as in (SELECT count(*) …) > 1.").into());
    }
    Ok(())
}

fn check_order_is_unused(node: &LogicalPlan) -> Result<()> {
    let LogicalPlan::Aggregate(aggregate) = node else { return Ok(()) };
    let mut input = &*aggregate.input;
    while let LogicalPlan::SubqueryAlias(_)
    | LogicalPlan::Projection(_)
    | LogicalPlan::Filter(_)
    | LogicalPlan::Limit(_) = input
    {
        input = input.inputs()[0];
    }
    let follows_order = |expr: &Expr| {
        Ok(matches!(expr, Expr::AggregateFunction(call) if call.params.order_by.is_empty()
            && call.params.null_treatment.is_none()
            && ["array_agg", "string_agg", "first_value", "last_value"].contains(&call.func.name())))
    };
    if matches!(input, LogicalPlan::Sort(_))
        && aggregate.aggr_expr.iter().any(|expr| expr.exists(follows_order).unwrap_or(false))
    {
        let error = ErrorKind::Unsupported.error("An aggregate does not see the ORDER BY of a subquery");
        return Err(error.hint("Order inside it, as in array_agg(x ORDER BY y).").into());
    }
    Ok(())
}
