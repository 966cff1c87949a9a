//! Catalogs: they map names to table metadata, and swap that metadata in one step.

mod auth;
mod bucket;
mod client;
mod local;
mod rest;
mod rules;
mod table_access;
mod turns;
mod unchanged;

use std::fmt;
use std::sync::Arc;

use ::iceberg::{TableCreation, TableRequirement, TableUpdate};
use async_trait::async_trait;
pub(crate) use bucket::BucketCatalog;
use bytes::Bytes;
pub(crate) use client::RestClient;
pub(crate) use local::LocalCatalog;
pub(crate) use rest::RestCatalog;
pub(crate) use rules::Rules;

use crate::error::{Error, ErrorKind, Result};
use crate::runtime::Meter;
use crate::storage::{StoreSettings, Stores};

/// A table's name inside one catalog.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct TableId {
    pub namespace: Vec<String>,
    pub name: String,
}

impl fmt::Display for TableId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.namespace.join("."), self.name)
    }
}

#[derive(Clone, Debug)]
pub(crate) struct LoadedTable {
    /// The metadata file's contents, possibly gzipped.
    pub metadata: Bytes,
    pub metadata_location: String,
    pub stores: Arc<Stores>,
}

/// Parses metadata in full. A partition field that PyIceberg has dropped keeps its column's name, which the builder refuses.
pub(crate) fn parse_for_writing(json: &[u8]) -> serde_json::Result<::iceberg::spec::TableMetadata> {
    if memchr::memmem::find(json, b"\"void\"").is_none() {
        return serde_json::from_slice(json);
    }
    let mut metadata: serde_json::Value = serde_json::from_slice(json)?;
    let schemas = metadata["schemas"].as_array().into_iter().flatten().chain([&metadata["schema"]]);
    let columns: Vec<_> =
        schemas.filter_map(|schema| schema["fields"].as_array()).flatten().map(|field| field["name"].clone()).collect();
    let specs = metadata.get_mut("partition-specs").and_then(|specs| specs.as_array_mut()).into_iter().flatten();
    for field in specs.filter_map(|spec| spec["fields"].as_array_mut()).flatten() {
        if field["transform"] == "void" && columns.contains(&field["name"]) {
            field["name"] = format!("{}_{}", field["name"].as_str().unwrap_or_default(), field["field-id"]).into();
        }
    }
    serde_json::from_value(metadata)
}

#[async_trait]
pub(crate) trait Catalog: fmt::Debug + Send + Sync {
    /// The names one level below `parent`.
    async fn namespaces(&self, parent: &[String]) -> Result<Vec<String>>;

    async fn tables(&self, namespace: &[String]) -> Result<Vec<String>>;

    async fn views(&self, _namespace: &[String]) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    /// Whether its "tables" are plain files, which may also lie at its root.
    fn holds_files(&self) -> bool {
        false
    }

    /// The connection's own way to storage, for plain files.
    async fn store_settings(&self) -> Result<StoreSettings> {
        Ok(StoreSettings::from_environment())
    }

    async fn load_table(&self, table: &TableId, meter: &Meter) -> Result<Option<LoadedTable>>;

    /// The same, where `last` can be given back if the table has not changed.
    async fn reload_table(&self, table: &TableId, _last: &LoadedTable, meter: &Meter) -> Result<Option<LoadedTable>> {
        self.load_table(table, meter).await
    }

    /// The view's metadata.
    async fn load_view(&self, _view: &TableId) -> Result<Option<serde_json::Value>> {
        Ok(None)
    }

    /// Stores the view's metadata in place of any that is there; `None` drops it.
    async fn store_view(&self, _view: &TableId, _metadata: Option<serde_json::Value>) -> Result<()> {
        Err(ErrorKind::Unsupported.error("Views can be created and dropped only in local"))
    }

    fn rules(&self) -> Rules {
        Rules::default()
    }

    /// What a catalog that holds no Iceberg tables answers to every change.
    fn refusal(&self) -> Error {
        ErrorKind::Unsupported.error("This connection holds no Iceberg tables")
    }

    async fn create_namespace(&self, _namespace: &[String]) -> Result<()> {
        Err(self.refusal())
    }

    /// The caller has found it empty.
    async fn drop_namespace(&self, _namespace: &[String]) -> Result<()> {
        Err(self.refusal())
    }

    /// A catalog that nobody else sees, in which a new table can be filled before it is published.
    async fn staging(&self) -> Result<Option<Arc<dyn Catalog>>> {
        Ok(None)
    }

    fn is_staging(&self) -> bool {
        false
    }

    /// Moves a table out of a staging catalog. In any other it is public already.
    async fn publish_table(&self, _table: &TableId) -> Result<()> {
        Ok(())
    }

    /// Fails with `AlreadyExists` unless this call made the table.
    async fn create_table(&self, _table: &TableId, _creation: TableCreation) -> Result<LoadedTable> {
        Err(self.refusal())
    }

    /// Fails with `Conflict` when a requirement no longer holds.
    async fn commit(&self, _: &TableId, _: Vec<TableRequirement>, _: Vec<TableUpdate>) -> Result<()> {
        Err(self.refusal())
    }

    async fn drop_table(&self, _table: &TableId) -> Result<()> {
        Err(self.refusal())
    }

    /// Whether dropping the table also deletes its files.
    async fn drop_deletes_files(&self, _table: &TableId) -> Result<bool> {
        Err(self.refusal())
    }
}
