//! Plans `… JOIN UNNEST(column)`, which DataFusion cannot, as an unnest of the rows to its left.

use datafusion::common::{Column, NullHandling, TableReference, UnnestOptions, not_impl_err, plan_err};
use datafusion::error::Result;
use datafusion::logical_expr::planner::{PlannedRelation, RelationPlanner, RelationPlannerContext, RelationPlanning};
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlanBuilder};

use crate::sql::ast::{Join, JoinConstraint, JoinOperator, TableAlias, TableFactor};

const ITEMS: &str = "$items";

/// The table's name and the column's.
pub(super) fn names(alias: Option<&TableAlias>) -> (&str, &str) {
    let table = alias.map_or("unnest", |alias| &alias.name.value);
    (table, alias.and_then(|alias| alias.columns.first()).map_or(table, |column| &column.name.value))
}

#[derive(Debug)]
pub(super) struct UnnestJoin;

impl RelationPlanner for UnnestJoin {
    fn plan_relation(
        &self,
        mut relation: TableFactor,
        context: &mut dyn RelationPlannerContext,
    ) -> Result<RelationPlanning> {
        let last_join = match &mut relation {
            TableFactor::NestedJoin { table_with_joins, alias: None } => {
                table_with_joins.joins.pop_if(|join| matches!(join.relation, TableFactor::UNNEST { .. }))
            }
            _ => None,
        };
        let Some(Join {
            relation: TableFactor::UNNEST { alias, array_exprs, with_offset, with_ordinality, .. },
            join_operator,
            ..
        }) = last_join
        else {
            return Ok(RelationPlanning::Original(Box::new(relation)));
        };
        let (Ok([list]), false, ..=1) = (
            <[_; 1]>::try_from(array_exprs),
            with_offset || with_ordinality,
            alias.as_ref().map_or(0, |alias| alias.columns.len()),
        ) else {
            return not_impl_err!("joining an UNNEST of several lists, into several columns, or with positions");
        };
        let (null_handling, condition) = match join_operator {
            JoinOperator::CrossJoin(JoinConstraint::None)
            | JoinOperator::Join(JoinConstraint::None)
            | JoinOperator::Inner(JoinConstraint::None) => (NullHandling::Drop, None),
            JoinOperator::Join(JoinConstraint::On(on)) | JoinOperator::Inner(JoinConstraint::On(on)) => {
                (NullHandling::Drop, Some(on))
            }
            JoinOperator::Left(JoinConstraint::On(on)) | JoinOperator::LeftOuter(JoinConstraint::On(on))
                if on.to_string() == "true" =>
            {
                (NullHandling::PreserveAndExpandEmpty, None)
            }
            _ => {
                return not_impl_err!(
                    "this join with UNNEST; use a comma, CROSS JOIN, JOIN … ON, or LEFT JOIN … ON true"
                );
            }
        };

        let left = context.plan(relation)?;
        let list = context.sql_to_expr(list, left.schema())?;
        if !list.get_type(left.schema())?.is_list() {
            return plan_err!("UNNEST in a join takes a list");
        }
        let kept = || left.schema().columns().into_iter().map(Expr::Column);
        let (table, name) = names(alias.as_ref());
        let item = Expr::Column(Column::from_name(ITEMS)).alias_qualified(Some(TableReference::bare(table)), name);
        let mut joined = LogicalPlanBuilder::from(left.clone())
            .project(kept().chain([list.alias(ITEMS)]))?
            .unnest_column_with_options(
                Column::from_name(ITEMS),
                UnnestOptions { null_handling, ..UnnestOptions::default() },
            )?
            .project(kept().chain([item]))?;
        if let Some(condition) = condition {
            let condition = context.sql_to_expr(condition, joined.schema())?;
            joined = joined.filter(condition)?;
        }
        Ok(RelationPlanning::Planned(Box::new(PlannedRelation::new(joined.build()?, None))))
    }
}
