//! DataFusion routes a join's or a top-N sort's filter to the scans by column name, so where two columns
//! share a name it can reach the wrong one. This follows each filter by position, and drops those that strayed.

use std::sync::Arc;

use datafusion::common::JoinSide;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr_common::physical_expr::is_volatile;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::joins::HashJoinExec;
use datafusion::physical_plan::joins::utils::build_join_schema;
use datafusion::physical_plan::projection::ProjectionExec;

use crate::iceberg::ScanExec;

type Plan = Arc<dyn ExecutionPlan>;
type Expr = Arc<dyn PhysicalExpr>;

/// A filter's id, and the values it tests, in terms of one operator's output.
#[derive(PartialEq)]
struct Route(Option<u64>, Vec<Expr>);

impl Route {
    fn of(filter: &Expr) -> Self {
        Self(filter.expression_id(), filter.children().into_iter().cloned().collect())
    }

    fn at_input(&self, plan: &Plan, input: usize) -> Option<Self> {
        let follow = |expr: &Expr| {
            let mut is_whole = true;
            let followed = Arc::clone(expr).transform_up(|part| {
                let Some(column) = part.downcast_ref::<Column>() else { return Ok(Transformed::no(part)) };
                let source = source(plan, input, column.index());
                // The scan would draw a random value anew, and skip rows by the wrong one.
                is_whole &= source.as_ref().is_some_and(|source| !is_volatile(source));
                Ok(Transformed::yes(source.unwrap_or(part)))
            });
            Some(followed.ok().filter(|_| is_whole)?.data)
        };
        Some(Self(self.0, self.1.iter().map(follow).collect::<Option<_>>()?))
    }
}

/// What output column `index` of `plan` is made of, if it comes from that `input`.
fn source(plan: &Plan, input: usize, index: usize) -> Option<Expr> {
    let projected = |projection: &Option<Arc<[usize]>>| projection.as_ref().map_or(index, |picked| picked[index]);
    let schema = plan.children()[input].schema();
    let place = if let Some(projection) = plan.downcast_ref::<ProjectionExec>() {
        return Some(Arc::clone(&projection.expr()[index].expr));
    } else if let Some(aggregate) = plan.downcast_ref::<AggregateExec>() {
        let (key, _) = aggregate.group_expr().expr().get(index).filter(|_| aggregate.group_expr().is_single())?;
        return Some(Arc::clone(key));
    } else if let Some(join) = plan.downcast_ref::<HashJoinExec>() {
        let (_, columns) = build_join_schema(&join.left().schema(), &join.right().schema(), join.join_type());
        let column = &columns[projected(&join.projection)];
        (column.side == [JoinSide::Left, JoinSide::Right][input]).then_some(column.index)?
    } else if let Some(filter) = plan.downcast_ref::<FilterExec>() {
        projected(filter.projection())
    } else {
        // The other operators that let a filter through keep their columns in place.
        index
    };
    Some(Arc::new(Column::new(schema.fields().get(place)?.name(), place)))
}

pub(super) fn drop_strays(plan: Plan) -> Result<Plan> {
    Ok(follow(plan, &[])?.data)
}

fn follow(plan: Plan, routes: &[Route]) -> Result<Transformed<Plan>> {
    if let Some(scan) = plan.downcast_ref::<ScanExec>() {
        return Ok(match scan.without_filters(|filter| !routes.contains(&Route::of(filter))) {
            Some(scan) => Transformed::yes(Arc::new(scan)),
            None => Transformed::no(plan),
        });
    }
    let (parent, mut next_input) = (Arc::clone(&plan), 0);
    plan.map_children(|child| {
        let mut below: Vec<_> = routes.iter().filter_map(|route| route.at_input(&parent, next_input)).collect();
        next_input += 1;
        // An operator's own filter is for its last input, which is a join's probe side.
        if next_input == parent.children().len() {
            below.extend(parent.dynamic_expressions_produced().iter().map(Route::of));
        }
        follow(child, &below)
    })
}
