//! `"t$changes"`: the rows that one snapshot added and removed. Only the files that it touched are read.

use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::common::Column;
use datafusion::datasource::{ViewTable, provider_as_source};
use datafusion::functions::math::expr_fn::abs;
use datafusion::functions_aggregate::expr_fn::sum;
use datafusion::functions_nested::expr_fn::array_repeat;
use datafusion::logical_expr::{Expr, LogicalPlanBuilder, ident, lit, when};

use crate::error::Result;
use crate::iceberg::{AsOf, IcebergProvider, Table};

const CHANGE: &str = "_change";
const COPIES: &str = "$copies";

pub(super) async fn changes(table: Arc<Table>, as_of: &AsOf) -> Result<Arc<dyn TableProvider>> {
    let (after, before) = IcebergProvider::around_commit(table, as_of).await?;
    let columns: Vec<_> = after.schema().fields().iter().map(|field| ident(field.name())).collect();
    let rows = |provider: IcebergProvider, first: Expr| {
        let scan = LogicalPlanBuilder::scan("snapshot", provider_as_source(Arc::new(provider)), None)?;
        scan.project(std::iter::once(first).chain(columns.clone()))
    };
    let plan = if before.reads_nothing() {
        rows(after, lit("added").alias(CHANGE))?
    } else if after.reads_nothing() {
        rows(before, lit("removed").alias(CHANGE))?
    } else {
        // A row that was only rewritten into another file cancels out.
        let both = rows(after, lit(1i64).alias(COPIES))?.union(rows(before, lit(-1i64).alias(COPIES))?.build()?)?;
        let word = when(ident(COPIES).gt(lit(0i64)), lit("added")).otherwise(lit("removed"))?;
        both.aggregate(columns.clone(), [sum(ident(COPIES)).alias(COPIES)])?
            .filter(ident(COPIES).not_eq(lit(0i64)))?
            .project(std::iter::once(array_repeat(word, abs(ident(COPIES))).alias(CHANGE)).chain(columns))?
            .unnest_column(Column::from_name(CHANGE))?
    };
    Ok(Arc::new(ViewTable::new(plan.build()?, None)))
}
