//! `SHOW`, `DESCRIBE` and `EXPLAIN`.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, RecordBatch, StringArray};
use datafusion::physical_plan::display::DisplayableExecutionPlan;
use datafusion::physical_plan::metrics::MetricType;
use futures::{FutureExt, TryStreamExt};

use super::browse::{self, ColumnInfo, descendants};
use crate::engine::{Attached, Found, Place, Planner, Temporary};
use crate::error::Result;
use crate::runtime::Phase;
use crate::sql::ast::{Ident, ObjectName, Query};
use crate::sql::{self, Name};

fn texts<T>(rows: &[T], text: impl Fn(&T) -> &str) -> ArrayRef {
    Arc::new(StringArray::from_iter_values(rows.iter().map(text)))
}

/// The operators, one to a row. With `analyze` the query runs first, and each shows what it did.
pub(super) async fn plan(planner: &Planner, query: Query, analyze: bool) -> Result<RecordBatch> {
    let plan = planner.physical(&planner.plan(query).await?).await?;
    let mut display = DisplayableExecutionPlan::new(plan.as_ref());
    if analyze {
        planner
            .execute(Arc::clone(&plan), Phase::Running)?
            .try_for_each(|_| crate::runtime::give_way().map(Ok))
            .await?;
        display = DisplayableExecutionPlan::with_metrics(plan.as_ref()).set_metric_types(vec![MetricType::Summary]);
    }
    let text = display.indent(false).to_string();
    Ok(RecordBatch::try_from_iter([("plan", texts(&text.lines().collect::<Vec<_>>(), |line| line))])?)
}

pub(super) fn connections(planner: &Planner) -> Result<RecordBatch> {
    Ok(RecordBatch::try_from_iter([("connection", texts(&planner.engine.catalogs.names()?, String::as_str))])?)
}

async fn place(planner: &Planner, named: Option<&Name>) -> Result<(Attached, Place)> {
    let place = match named {
        Some(name) => planner.place(name).await?,
        None => planner.session.place.clone(),
    };
    Ok((planner.attach(&place.connection, named.and(place.namespace.first()).map(String::as_str)).await?, place))
}

pub(super) async fn schemas(planner: &Planner, within: Option<Name>) -> Result<RecordBatch> {
    let (attached, place) = place(planner, within.as_ref()).await?;
    let parent = if within.is_some() { place.namespace } else { Vec::new() };
    let names: Vec<_> = descendants(&attached, parent).await?.iter().map(|levels| levels.join(".")).collect();
    Ok(RecordBatch::try_from_iter([("namespace", texts(&names, String::as_str))])?)
}

pub(super) async fn tables(planner: &Planner, within: Option<Name>) -> Result<RecordBatch> {
    let (attached, place) = place(planner, within.as_ref()).await?;
    let top = (place.namespace.is_empty() && attached.catalog.holds_files()).then(Vec::new);
    let mut namespaces =
        if place.namespace.is_empty() { descendants(&attached, Vec::new()).await? } else { vec![place.namespace] };
    namespaces.splice(..0, top);
    let row = |(id, is_view): (crate::TableId, bool)| {
        (id.namespace.join("."), id.name, if is_view { "view" } else { "table" })
    };
    let mut rows: Vec<_> = browse::tables_in(&attached, &namespaces).await?.into_iter().map(row).collect();
    for (name, temporary) in planner.session.temporaries.iter().filter(|_| within.is_none()) {
        match temporary {
            Temporary::Table(_) => rows.push((String::new(), name.clone(), "temporary table")),
            Temporary::View(..) => rows.push((String::new(), name.clone(), "temporary view")),
            Temporary::Result(_) => {}
        }
    }
    Ok(RecordBatch::try_from_iter([
        ("namespace", texts(&rows, |row| &row.0)),
        ("name", texts(&rows, |row| &row.1)),
        ("type", texts(&rows, |row| row.2)),
    ])?)
}

pub(super) async fn table_columns(planner: &Planner, name: &[Ident]) -> Result<RecordBatch> {
    let is_plain = planner.session.temporary(name).is_none()
        && name[0].quote_style != Some('\'')
        && name.last().is_some_and(|last| crate::iceberg::MetadataTable::split(&last.value).is_none());
    if is_plain && let (_, _, Found::Table(table)) = planner.find(&planner.session.place, name).await? {
        return columns(&browse::table_columns(&table));
    }
    query_columns(planner, sql::select_all(ObjectName::from(name.to_vec()))?).await
}

pub(super) async fn query_columns(planner: &Planner, query: Query) -> Result<RecordBatch> {
    columns(&browse::query_columns(planner, query).await?)
}

fn columns(columns: &[ColumnInfo]) -> Result<RecordBatch> {
    Ok(RecordBatch::try_from_iter([
        ("column_name", texts(columns, |column| &column.name)),
        ("data_type", texts(columns, |column| &column.type_name)),
        (
            "is_nullable",
            Arc::new(columns.iter().map(|column| Some(!column.is_required)).collect::<BooleanArray>()) as _,
        ),
        ("comment", Arc::new(columns.iter().map(|column| column.comment.as_ref()).collect::<StringArray>()) as _),
    ])?)
}
