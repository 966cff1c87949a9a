//! What the tree shows: namespaces, tables and columns.

use futures::{StreamExt, TryStreamExt};

use crate::catalog::TableId;
use crate::engine::{Attached, Planner, TableName};
use crate::error::Result;
use crate::iceberg::{Table, types};
use crate::sql::ast::Query;

/// What lies directly in a connection or a namespace.
#[derive(Clone, Debug, Default)]
pub struct Listing {
    pub namespaces: Vec<String>,
    pub tables: Vec<String>,
    pub views: Vec<String>,
}

#[derive(Clone, Debug)]
pub struct ColumnInfo {
    pub name: String,
    pub type_name: String,
    pub is_required: bool,
    pub comment: Option<String>,
}

const LISTINGS_IN_FLIGHT: usize = 16;

pub(crate) async fn listing(planner: &Planner, connection: &str, namespace: &[String]) -> Result<Listing> {
    let catalog = planner.attach(connection, None).await?.catalog;
    if namespace.is_empty() && !catalog.holds_files() {
        return Ok(Listing { namespaces: catalog.namespaces(namespace).await?, ..Listing::default() });
    }
    let (namespaces, tables, views) =
        tokio::try_join!(catalog.namespaces(namespace), catalog.tables(namespace), catalog.views(namespace))?;
    Ok(Listing { namespaces, tables, views })
}

/// Every namespace below `parent`, at any depth.
pub(super) async fn descendants(attached: &Attached, parent: Vec<String>) -> Result<Vec<Vec<String>>> {
    let (mut found, mut level) = (Vec::new(), vec![parent]);
    while !level.is_empty() {
        let children = level.iter().map(async |parent| -> Result<Vec<_>> {
            Ok(attached
                .catalog
                .namespaces(parent)
                .await?
                .into_iter()
                .map(|child| [&parent[..], &[child]].concat())
                .collect())
        });
        level = futures::stream::iter(children).buffered(LISTINGS_IN_FLIGHT).try_concat().await?;
        found.extend(level.iter().cloned());
    }
    found.sort();
    Ok(found)
}

/// The tables and views of `namespaces`, each with whether it is a view.
pub(super) async fn tables_in(attached: &Attached, namespaces: &[Vec<String>]) -> Result<Vec<(TableId, bool)>> {
    let listings = namespaces.iter().map(async |namespace| -> Result<Vec<_>> {
        let (tables, views) = tokio::try_join!(attached.catalog.tables(namespace), attached.catalog.views(namespace))?;
        let kinds = tables.into_iter().map(|name| (name, false)).chain(views.into_iter().map(|name| (name, true)));
        Ok(kinds.map(|(name, is_view)| (TableId { namespace: namespace.clone(), name }, is_view)).collect())
    });
    futures::stream::iter(listings).buffered(LISTINGS_IN_FLIGHT).try_concat().await
}

pub(crate) async fn all_tables(planner: &Planner, connection: &str) -> Result<Vec<TableName>> {
    let attached = planner.attach(connection, None).await?;
    // A bucket may have millions of folders.
    if attached.catalog.holds_files() {
        return Ok(Vec::new());
    }
    let tables = tables_in(&attached, &descendants(&attached, Vec::new()).await?).await?;
    Ok(tables.into_iter().map(|(id, _)| TableName { connection: connection.into(), id }).collect())
}

pub(super) fn table_columns(table: &Table) -> Vec<ColumnInfo> {
    let column = |field: &::iceberg::spec::NestedFieldRef| ColumnInfo {
        name: field.name.clone(),
        type_name: table.metadata.type_name(field),
        is_required: field.required,
        comment: field.doc.clone(),
    };
    table.metadata.current_fields().iter().map(column).collect()
}

pub(super) async fn query_columns(planner: &Planner, query: Query) -> Result<Vec<ColumnInfo>> {
    let schema = planner.result_schema(planner.plan(query).await?)?;
    Ok(schema
        .fields()
        .iter()
        .map(|field| ColumnInfo {
            name: field.name().clone(),
            type_name: types::column_type_name(field),
            is_required: false,
            comment: None,
        })
        .collect())
}
