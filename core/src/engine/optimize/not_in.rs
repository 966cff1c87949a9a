//! `NOT IN` holds all of its outer rows, on one core, in case of a NULL. Where the manifests show that neither side
//! has one, it becomes a plain anti join, which can hold the smaller side.

use datafusion::common::JoinType;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::datasource::source_as_provider;
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, Join, LogicalPlan, TableScan};

use crate::iceberg::IcebergProvider;

pub(super) async fn without_nulls(plan: LogicalPlan) -> Result<LogicalPlan> {
    let mut joins = Vec::new();
    plan.exists(|node| {
        joins.extend(not_in(node).cloned());
        Ok(false)
    })?;
    let mut verdicts = Vec::new();
    for Join { left, right, on, .. } in &joins {
        verdicts.push(is_never_null(left, &on[0].0).await? && is_never_null(right, &on[0].1).await?);
    }
    if !verdicts.contains(&true) {
        return Ok(plan);
    }
    // This walk meets the joins in the same order.
    let mut verdicts = verdicts.into_iter();
    let relax = |node: LogicalPlan| {
        let relaxed = not_in(&node).filter(|_| verdicts.next() == Some(true));
        let relaxed = relaxed.map(|join| LogicalPlan::Join(Join { null_aware: false, ..join.clone() }));
        Ok(relaxed.map_or(Transformed::no(node), Transformed::yes))
    };
    Ok(plan.transform_down(relax)?.data)
}

fn not_in(plan: &LogicalPlan) -> Option<&Join> {
    match plan {
        LogicalPlan::Join(join) if join.null_aware && join.on.len() == 1 && join.filter.is_none() => Some(join),
        _ => None,
    }
}

async fn is_never_null(plan: &LogicalPlan, key: &Expr) -> Result<bool> {
    let Some((scan, column)) = place_of(plan, key).and_then(|place| origin(plan, place)) else { return Ok(false) };
    match source_as_provider(&scan.source)?.downcast_ref::<IcebergProvider>() {
        Some(table) => Ok(table.has_no_nulls(column).await?),
        None => Ok(false),
    }
}

fn place_of(plan: &LogicalPlan, expr: &Expr) -> Option<usize> {
    match expr {
        Expr::Column(column) => plan.schema().maybe_index_of_column(column),
        Expr::Alias(alias) => place_of(plan, &alias.expr),
        _ => None,
    }
}

/// The table's column that has every value of the column at `place`.
fn origin(plan: &LogicalPlan, place: usize) -> Option<(&TableScan, &str)> {
    match plan {
        LogicalPlan::TableScan(scan) => Some((scan, scan.projected_schema.field(place).name())),
        LogicalPlan::Projection(above) => origin(&above.input, place_of(&above.input, &above.expr[place])?),
        LogicalPlan::SubqueryAlias(_) | LogicalPlan::Filter(_) => origin(plan.inputs()[0], place),
        LogicalPlan::Join(Join {
            left,
            right,
            join_type: JoinType::Inner | JoinType::LeftSemi | JoinType::LeftAnti,
            ..
        }) => match place.checked_sub(left.schema().fields().len()) {
            Some(place) => origin(right, place),
            None => origin(left, place),
        },
        _ => None,
    }
}
