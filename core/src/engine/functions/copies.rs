//! Numbers the copies of each row, which is what `EXCEPT ALL` and `INTERSECT ALL` compare.

use datafusion::error::Result;
use datafusion::functions_window::expr_fn::row_number;
use datafusion::logical_expr::planner::{PlannedRelation, RelationPlanner, RelationPlannerContext, RelationPlanning};
use datafusion::logical_expr::{Expr, ExprFunctionExt, LogicalPlanBuilder};

use crate::sql::COPY_NUMBER;
use crate::sql::ast::TableFactor;

/// Adds the column [`COPY_NUMBER`] to a subquery that has that name as its alias.
#[derive(Debug)]
pub(super) struct NumberCopies;

impl RelationPlanner for NumberCopies {
    fn plan_relation(
        &self,
        mut relation: TableFactor,
        context: &mut dyn RelationPlannerContext,
    ) -> Result<RelationPlanning> {
        let marker = match &mut relation {
            TableFactor::Derived { alias, .. } => alias.take_if(|alias| alias.name.value == COPY_NUMBER),
            _ => None,
        };
        if marker.is_none() {
            return Ok(RelationPlanning::Original(Box::new(relation)));
        }
        let rows = context.plan(relation)?;
        let number =
            row_number().partition_by(rows.schema().columns().into_iter().map(Expr::Column).collect()).build()?;
        let numbered = LogicalPlanBuilder::from(rows).window([number.alias(COPY_NUMBER)])?.build()?;
        Ok(RelationPlanning::Planned(Box::new(PlannedRelation::new(numbered, marker))))
    }
}
