//! ClickHouse, PostgreSQL and MySQL, as read-only tables.
//!
//! Each is a [`Database`]. `dialect` and `pushdown` write their SQL, and `table` and `scan` put them in a plan.

mod catalog;
mod cells;
mod clickhouse;
mod dialect;
mod mysql;
mod postgres;
mod pushdown;
mod scan;
mod server;
mod table;

use std::fmt::Debug;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{FieldRef, SchemaRef};
use async_trait::async_trait;
pub(crate) use catalog::DatabaseCatalog;
pub(crate) use dialect::Dialect;
use futures::stream::BoxStream;
pub(crate) use pushdown::push_down;
pub(crate) use table::RemoteTable;

use crate::config::{Connection, ConnectionKind};
use crate::error::Result;
use crate::runtime::Meter;
use crate::secret::Vault;

type Batches = BoxStream<'static, Result<RecordBatch>>;

/// A column of a result, and how SQL on the server gets at its values as we see them.
#[derive(Clone, Debug)]
pub(crate) struct Column {
    pub field: FieldRef,
    /// The type to cast it to, if its own cannot be sent.
    cast: Option<String>,
    /// Whether the server, given that cast, compares its values as we do.
    is_comparable: bool,
}

#[async_trait]
pub(crate) trait Database: Debug + Send + Sync {
    fn dialect(&self) -> Dialect;

    /// The columns of a query. It is not run, unless only its first rows can show a type.
    async fn describe(&self, sql: &str) -> Result<Vec<Column>>;

    async fn describe_table(&self, name: &str) -> Result<Vec<Column>> {
        self.describe(&format!("SELECT * FROM {name}")).await
    }

    /// Dropping the stream stops the query on the server. Without a schema the columns have the types they come in.
    async fn run(&self, sql: &str, schema: Option<SchemaRef>, meter: Arc<Meter>) -> Result<Batches>;
}

/// `None` for a connection of another kind. Nothing is contacted yet.
pub(crate) fn database(connection: &Connection, vault: &Arc<Vault>) -> Option<Arc<dyn Database>> {
    let server = server::Server::new(connection.clone(), Arc::clone(vault));
    Some(match connection.kind {
        ConnectionKind::ClickHouse => Arc::new(clickhouse::ClickHouse::new(server)),
        ConnectionKind::Postgres => Arc::new(postgres::Postgres::new(server)),
        ConnectionKind::MySql => Arc::new(mysql::MySql::new(server)),
        _ => return None,
    })
}

fn has_parameters() -> crate::Error {
    crate::ErrorKind::Invalid
        .error("The query has a parameter, which nothing fills in")
        .hint("Write the value in its place.")
}
