//! Stops planning at a marked `FROM` clause, to report its tables' columns. See `sql::using`.

use std::sync::Arc;

use datafusion::common::plan_err;
use datafusion::error::Result;
use datafusion::logical_expr::planner::{RelationPlanner, RelationPlannerContext, RelationPlanning};
use parking_lot::Mutex;

use crate::sql::ast::TableFactor;
use crate::sql::using::{PROBE, Report};

#[derive(Clone, Debug, Default)]
pub(in crate::engine) struct Probe(Arc<Mutex<Option<Report>>>);

impl Probe {
    pub fn take(&self) -> Option<Report> {
        self.0.lock().take()
    }
}

impl RelationPlanner for Probe {
    fn plan_relation(
        &self,
        relation: TableFactor,
        context: &mut dyn RelationPlannerContext,
    ) -> Result<RelationPlanning> {
        let (select, joined) = match relation {
            TableFactor::NestedJoin { table_with_joins, alias: Some(alias) }
                if let Some(Ok(select)) = alias.name.value.strip_prefix(PROBE).map(str::parse) =>
            {
                (select, table_with_joins)
            }
            other => return Ok(RelationPlanning::Original(Box::new(other))),
        };
        let columns = |factor| match factor {
            // It may read the tables before it, so it cannot be planned alone.
            TableFactor::UNNEST { alias, .. } => {
                let (table, name) = super::unnest::names(alias.as_ref());
                Ok(vec![vec![table.to_owned(), name.to_owned()]])
            }
            factor => {
                let columns = context.plan(factor)?.schema().columns().into_iter();
                Ok(columns
                    .map(|column| {
                        column.relation.iter().flat_map(|table| table.to_vec()).chain([column.name]).collect()
                    })
                    .collect())
            }
        };
        let tables = std::iter::once(joined.relation)
            .chain(joined.joins.into_iter().map(|join| join.relation))
            .map(columns)
            .collect::<Result<_>>()?;
        self.0.lock().get_or_insert(Report { select, tables });
        plan_err!("a join by name is not yet written out")
    }
}
