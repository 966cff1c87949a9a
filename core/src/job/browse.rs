//! What the tree and the table view show, from metadata alone.

use crate::engine::{Found, Planner, TableName};
use crate::error::{ErrorKind, Result};
use crate::iceberg::{Table, types};
use crate::sql::ast::Query;
use crate::sql::{self, quote_name};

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

/// A figure is `None` when the table's writer did not record it, and for a view.
#[derive(Clone, Debug, Default)]
pub struct TableInfo {
    pub is_view: bool,
    pub columns: Vec<ColumnInfo>,
    /// Rows in data files, before any delete files apply.
    pub rows: Option<u64>,
    pub bytes: Option<u64>,
    pub data_files: Option<u64>,
    pub delete_files: Option<u64>,
    pub snapshots: u64,
    pub updated: Option<String>,
    /// Such as `month(purchased_at)`.
    pub partitioning: Vec<String>,
    pub format_version: u8,
    pub location: String,
    /// The query for the first rows, without columns that cannot be read.
    pub preview_sql: String,
}

const PREVIEW_ROWS: usize = 100;

pub(crate) async fn listing(planner: &Planner, connection: &str, namespace: &[String]) -> Result<Listing> {
    let catalog = planner.attach(connection, None).await?.catalog;
    if namespace.is_empty() {
        return Ok(Listing { namespaces: catalog.namespaces(namespace).await?, ..Listing::default() });
    }
    let (namespaces, tables, views) =
        tokio::try_join!(catalog.namespaces(namespace), catalog.tables(namespace), catalog.views(namespace))?;
    Ok(Listing { namespaces, tables, views })
}

pub(crate) async fn table_info(planner: &Planner, name: &TableName) -> Result<TableInfo> {
    let attached = planner.attach(&name.connection, None).await?;
    let preview = |columns: &str| format!("SELECT {columns} FROM {name} LIMIT {PREVIEW_ROWS}");
    let table = match planner.load(&attached, name).await? {
        Some(Found::Table(table)) => table,
        Some(Found::View(_)) => {
            let columns = query_columns(planner, sql::parse_query(&preview("*"))?).await?;
            return Ok(TableInfo { is_view: true, columns, preview_sql: preview("*"), ..TableInfo::default() });
        }
        None => return Err(ErrorKind::NotFound.error(format!("{name} no longer exists, or is not an Iceberg table"))),
    };
    let metadata = &table.metadata;
    let total = |key| metadata.current_snapshot().map_or(Some(0), |snapshot| snapshot.total(key));
    let unreadable: Vec<_> = metadata
        .current_fields()
        .iter()
        .filter(|field| !types::is_readable(field))
        .map(|field| quote_name(&field.name))
        .collect();
    let updated =
        metadata.current_snapshot().and_then(|snapshot| chrono::DateTime::from_timestamp_millis(snapshot.timestamp_ms));
    Ok(TableInfo {
        is_view: false,
        columns: table_columns(&table),
        rows: total("total-records"),
        bytes: total("total-files-size"),
        data_files: total("total-data-files"),
        delete_files: total("total-delete-files"),
        snapshots: metadata.snapshots.len() as u64,
        updated: updated.map(|time| time.format("%Y-%m-%d %H:%M UTC").to_string()),
        partitioning: metadata.partitioning(),
        format_version: metadata.format_version,
        location: metadata.location.clone(),
        preview_sql: if unreadable.is_empty() {
            preview("*")
        } else {
            preview(&format!("* EXCLUDE ({})", unreadable.join(", ")))
        },
    })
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
