//! A database's schemas and tables, for the tree and for finding names.

use std::sync::Arc;

use arrow::array::AsArray;
use arrow::datatypes::{DataType, Field, Schema};
use async_trait::async_trait;
use futures::TryStreamExt;

use super::{Database, Dialect};
use crate::catalog::{Catalog, LoadedTable, TableId};
use crate::error::{Error, ErrorKind, Result};
use crate::runtime::Meter;

#[derive(Debug)]
pub(crate) struct DatabaseCatalog(pub Arc<dyn Database>);

impl DatabaseCatalog {
    async fn names(&self, sql: &str) -> Result<Vec<String>> {
        let schema = Arc::new(Schema::new(vec![Field::new("name", DataType::Utf8, true)]));
        let batches: Vec<_> = self.0.run(sql, Some(schema), Arc::default()).await?.try_collect().await?;
        let mut names: Vec<_> =
            batches.iter().flat_map(|batch| batch.column(0).as_string::<i32>()).flatten().map(str::to_owned).collect();
        names.sort();
        Ok(names)
    }
}

#[async_trait]
impl Catalog for DatabaseCatalog {
    async fn namespaces(&self, parent: &[String]) -> Result<Vec<String>> {
        let sql = match self.0.dialect() {
            _ if !parent.is_empty() => return Ok(Vec::new()),
            Dialect::ClickHouse => "SELECT name FROM system.databases WHERE lower(name) != 'information_schema'",
            Dialect::Postgres => {
                "SELECT nspname FROM pg_namespace WHERE nspname !~ '^pg_|^information_schema$' AND has_schema_privilege(oid, 'USAGE')"
            }
            Dialect::MySql => {
                "SELECT schema_name FROM information_schema.schemata WHERE schema_name NOT IN ('information_schema', 'performance_schema', 'mysql', 'sys')"
            }
        };
        self.names(sql).await
    }

    /// Views too, since here they are read in the same way.
    async fn tables(&self, namespace: &[String]) -> Result<Vec<String>> {
        let Some(name) =
            namespace.first().filter(|_| namespace.len() == 1).and_then(|name| self.0.dialect().text(name))
        else {
            return Ok(Vec::new());
        };
        let sql = match self.0.dialect() {
            Dialect::ClickHouse => {
                format!("SELECT name FROM system.tables WHERE database = {name} AND NOT startsWith(name, '.inner')")
            }
            Dialect::Postgres => format!(
                "SELECT relname FROM pg_class JOIN pg_namespace n ON n.oid = relnamespace WHERE nspname = {name} AND relkind IN ('r', 'p', 'v', 'm', 'f')"
            ),
            Dialect::MySql => format!("SELECT table_name FROM information_schema.tables WHERE table_schema = {name}"),
        };
        self.names(&sql).await
    }

    async fn load_table(&self, _: &TableId, _: &Meter) -> Result<Option<LoadedTable>> {
        Ok(None)
    }

    fn refusal(&self) -> Error {
        ErrorKind::ReadOnly.error("A database connection is read-only")
    }
}
