//! The built-in lakehouse: SQLite in the layout of PyIceberg's `SqlCatalog`, so others can open it.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use ::iceberg::spec::{TableMetadata, TableMetadataBuilder};
use ::iceberg::{TableCreation, TableRequirement, TableUpdate};
use async_trait::async_trait;
use rusqlite::{Connection, OptionalExtension, TransactionBehavior, params};

use super::{Catalog, LoadedTable, TableId};
use crate::config::{LOCAL, private_folder, write_file};
use crate::error::{Error, ErrorKind, Result};
use crate::runtime::{self, Meter};
use crate::storage::{Location, Storage, StoreSettings, Stores};

/// Kept in SQLite's `user_version`.
const FORMAT_VERSION: i32 = 2;
/// Each version only adds tables, so running this again brings an older one up to date.
const LAYOUT: &str = "
    CREATE TABLE IF NOT EXISTS iceberg_tables (
        catalog_name VARCHAR(255) NOT NULL, table_namespace VARCHAR(255) NOT NULL, table_name VARCHAR(255) NOT NULL,
        metadata_location VARCHAR(1000), previous_metadata_location VARCHAR(1000), iceberg_type VARCHAR(5),
        PRIMARY KEY (catalog_name, table_namespace, table_name));
    CREATE TABLE IF NOT EXISTS iceberg_namespace_properties (
        catalog_name VARCHAR(255) NOT NULL, namespace VARCHAR(255) NOT NULL,
        property_key VARCHAR(255) NOT NULL, property_value VARCHAR(1000) NOT NULL,
        PRIMARY KEY (catalog_name, namespace, property_key));
    CREATE TABLE IF NOT EXISTS lakelens_views (
        catalog_name VARCHAR(255) NOT NULL, table_namespace VARCHAR(255) NOT NULL, table_name VARCHAR(255) NOT NULL,
        metadata TEXT NOT NULL, PRIMARY KEY (catalog_name, table_namespace, table_name));
    CREATE TABLE IF NOT EXISTS lakelens_published (catalog_name VARCHAR(255) PRIMARY KEY);";
/// Then the time in seconds, and a random part.
const PENDING: &str = "lakelens-pending ";
/// A table that is still being filled after this long belongs to a process that was killed.
const PENDING_SECONDS: i64 = 2 * 24 * 3600;
const ONE_TABLE: &str = "catalog_name = ?1 AND table_namespace = ?2 AND table_name = ?3";

#[derive(Clone, Debug)]
pub(crate) struct LocalCatalog {
    folder: PathBuf,
    /// One database holds several catalogs. Any but `local` is a staging area.
    name: String,
}

impl LocalCatalog {
    pub fn new(folder: PathBuf, name: &str) -> Self {
        Self { folder, name: name.into() }
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// Whether this staging area was ever moved into `local`.
    pub async fn is_published(&self) -> Result<bool> {
        self.with_database(|db, this| {
            Ok(db.prepare("SELECT 1 FROM lakelens_published WHERE catalog_name = ?1")?.exists([this.name.as_str()])?)
        })
        .await
    }

    /// Moves all of this staging area into `local` at once. Tables already there are kept.
    pub async fn publish(&self) -> Result<()> {
        self.with_database(|db, this| {
            let transaction = db.transaction_with_behavior(TransactionBehavior::Immediate)?;
            for table in ["iceberg_tables", "iceberg_namespace_properties"] {
                transaction.execute(
                    &format!("UPDATE OR IGNORE {table} SET catalog_name = ?1 WHERE catalog_name = ?2"),
                    [LOCAL, this.name.as_str()],
                )?;
            }
            transaction.execute("INSERT INTO lakelens_published VALUES (?1)", [this.name.as_str()])?;
            Ok(transaction.commit()?)
        })
        .await
    }

    async fn with_database<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Connection, &Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let this = self.clone();
        runtime::blocking(move || {
            let path = private_folder(this.folder.clone())?.join("catalog.db");
            let mut db = open(&path).map_err(|error| error.context(format!("Cannot open {}", path.display())))?;
            work(&mut db, &this)
        })
        .await
    }

    fn warehouse(&self) -> PathBuf {
        self.folder.join("warehouse")
    }

    fn view_metadata(&self, db: &Connection, view: &TableId) -> Result<Option<String>> {
        Ok(names(
            db,
            &format!("SELECT metadata FROM lakelens_views WHERE {ONE_TABLE}"),
            &[self.name.as_str(), &view.namespace.join("."), &view.name],
        )?
        .pop())
    }

    fn metadata_location(&self, db: &Connection, table: &TableId) -> Result<Option<String>> {
        let sql = format!("SELECT metadata_location FROM iceberg_tables WHERE {ONE_TABLE}");
        Ok(db
            .query_row(&sql, [self.name.as_str(), &table.namespace.join("."), &table.name], |row| row.get(0))
            .optional()?)
    }

    /// Files that another tool registered from elsewhere are not ours to delete.
    fn own_folder(&self, metadata_location: &str) -> Option<PathBuf> {
        let path = disk_path(metadata_location).ok()?;
        path.ancestors().nth(2).filter(|folder| folder.parent() == Some(&self.warehouse())).map(Path::to_owned)
    }

    fn existing_location(&self, db: &Connection, table: &TableId) -> Result<String> {
        self.metadata_location(db, table)?
            .ok_or_else(|| ErrorKind::NotFound.error(format!("Table {table} does not exist")))
    }
}

#[async_trait]
impl Catalog for LocalCatalog {
    async fn namespaces(&self, parent: &[String]) -> Result<Vec<String>> {
        let prefix: String = parent.iter().map(|level| format!("{level}.")).collect();
        self.with_database(move |db, this| {
            let sql = "SELECT namespace FROM iceberg_namespace_properties WHERE catalog_name = ?1
                       UNION SELECT table_namespace FROM iceberg_tables WHERE catalog_name = ?1";
            let all = names(db, sql, &[this.name.as_str()])?;
            let children: BTreeSet<_> =
                all.iter().filter_map(|name| name.strip_prefix(&prefix)?.split('.').next()).collect();
            Ok(children.into_iter().map(str::to_owned).collect())
        })
        .await
    }

    async fn tables(&self, namespace: &[String]) -> Result<Vec<String>> {
        let namespace = namespace.join(".");
        let sql = "SELECT table_name FROM iceberg_tables WHERE catalog_name = ?1 AND table_namespace = ?2 ORDER BY 1";
        self.with_database(move |db, this| names(db, sql, &[this.name.as_str(), &namespace])).await
    }

    async fn views(&self, namespace: &[String]) -> Result<Vec<String>> {
        let namespace = namespace.join(".");
        let sql = "SELECT table_name FROM lakelens_views WHERE catalog_name = ?1 AND table_namespace = ?2 ORDER BY 1";
        self.with_database(move |db, this| names(db, sql, &[this.name.as_str(), &namespace])).await
    }

    async fn load_view(&self, view: &TableId) -> Result<Option<serde_json::Value>> {
        let view = view.clone();
        self.with_database(move |db, this| {
            Ok(this.view_metadata(db, &view)?.map(|json| serde_json::from_str(&json)).transpose()?)
        })
        .await
    }

    async fn store_view(&self, view: &TableId, metadata: Option<serde_json::Value>) -> Result<()> {
        let view = view.clone();
        self.with_database(move |db, this| {
            let (namespace, name) = (view.namespace.join("."), &view.name);
            match metadata {
                Some(json) => db.execute(
                    "INSERT OR REPLACE INTO lakelens_views VALUES (?1, ?2, ?3, ?4)",
                    [this.name.as_str(), &namespace, name, &json.to_string()],
                )?,
                None => db.execute(
                    &format!("DELETE FROM lakelens_views WHERE {ONE_TABLE}"),
                    [this.name.as_str(), &namespace, name],
                )?,
            };
            Ok(())
        })
        .await
    }

    async fn load_table(&self, table: &TableId, _: &Meter) -> Result<Option<LoadedTable>> {
        let table = table.clone();
        let Some(metadata_location) = self.with_database(move |db, this| this.metadata_location(db, &table)).await?
        else {
            return Ok(None);
        };
        let stores = Stores::new(StoreSettings::from_environment());
        let metadata = Storage::new(Arc::clone(&stores), Default::default(), None).read(&metadata_location).await?;
        Ok(Some(LoadedTable { metadata, metadata_location, stores }))
    }

    async fn create_namespace(&self, namespace: &[String]) -> Result<()> {
        let namespace = namespace.join(".");
        self.with_database(move |db, this| {
            match db.execute(
                "INSERT OR IGNORE INTO iceberg_namespace_properties VALUES (?1, ?2, 'exists', 'true')",
                [this.name.as_str(), &namespace],
            )? {
                0 => Err(ErrorKind::AlreadyExists.error(format!("{namespace} already exists"))),
                _ => Ok(()),
            }
        })
        .await
    }

    async fn drop_namespace(&self, namespace: &[String]) -> Result<()> {
        let namespace = namespace.join(".");
        let sql = "DELETE FROM iceberg_namespace_properties WHERE catalog_name = ?1 AND namespace = ?2";
        self.with_database(move |db, this| Ok(db.execute(sql, [&this.name, &namespace]).map(drop)?)).await
    }

    async fn staging(&self) -> Result<Option<Arc<dyn Catalog>>> {
        let now = chrono::Utc::now().timestamp();
        let sql =
            "SELECT catalog_name, table_namespace, table_name FROM iceberg_tables WHERE catalog_name BETWEEN ?1 AND ?2";
        let abandoned: Vec<(String, String, String)> = self
            .with_database(move |db, _| {
                let bounds = [PENDING.to_owned(), format!("{PENDING}{}", now - PENDING_SECONDS)];
                Ok(db.prepare(sql)?.query_map(bounds, |row| row.try_into())?.collect::<Result<_, _>>()?)
            })
            .await?;
        for (catalog, namespace, name) in abandoned {
            // Another process may be clearing the same one away.
            Self::new(self.folder.clone(), &catalog)
                .drop_table(&TableId { namespace: vec![namespace], name })
                .await
                .ok();
        }
        Ok(Some(Arc::new(Self::new(self.folder.clone(), &format!("{PENDING}{now} {}", uuid::Uuid::new_v4())))))
    }

    fn is_staging(&self) -> bool {
        self.name.starts_with(PENDING)
    }

    async fn publish_table(&self, table: &TableId) -> Result<()> {
        let table = table.clone();
        self.with_database(move |db, this| {
            let sql = format!("UPDATE OR IGNORE iceberg_tables SET catalog_name = ?4 WHERE {ONE_TABLE}");
            match db.execute(&sql, [this.name.as_str(), &table.namespace.join("."), &table.name, LOCAL])? {
                0 => Err(ErrorKind::AlreadyExists.error(format!("Table {table} already exists"))),
                _ => Ok(()),
            }
        })
        .await
    }

    async fn create_table(&self, table: &TableId, mut creation: TableCreation) -> Result<LoadedTable> {
        if creation.location.is_some() {
            return Err(
                ErrorKind::Unsupported.error("A local table cannot have a LOCATION: the lakehouse owns its files")
            );
        }
        if let Some(version) = creation.properties.remove("format-version") {
            creation.format_version = serde_json::from_str(&version)
                .map_err(|_| ErrorKind::Invalid.error(format!("format-version is 1, 2 or 3, not {version}")))?;
        }
        let table = table.clone();
        self.with_database(move |db, this| {
            let transaction = db.transaction_with_behavior(TransactionBehavior::Immediate)?;
            if this.metadata_location(&transaction, &table)?.or(this.view_metadata(&transaction, &table)?).is_some() {
                return Err(ErrorKind::AlreadyExists.error(format!("Table {table} already exists")));
            }
            // The random part keeps any name, and a table made again, in a folder of its own.
            let readable: String =
                table.to_string().chars().take(80).map(|c| if c.is_ascii_alphanumeric() { c } else { '_' }).collect();
            let folder = this.warehouse().join(format!("{readable}-{}", uuid::Uuid::new_v4().simple()));
            creation.location = Some(format!("file://{}", folder.display()));
            let loaded = write_metadata(&TableMetadataBuilder::from_table_creation(creation)?.build()?.metadata, 0)?;
            transaction.execute(
                "INSERT INTO iceberg_tables VALUES (?1, ?2, ?3, ?4, NULL, 'TABLE')",
                [this.name.as_str(), &table.namespace.join("."), &table.name, &loaded.metadata_location],
            )?;
            transaction.commit()?;
            Ok(loaded)
        })
        .await
    }

    async fn commit(
        &self,
        table: &TableId,
        requirements: Vec<TableRequirement>,
        updates: Vec<TableUpdate>,
    ) -> Result<()> {
        let table = table.clone();
        self.with_database(move |db, this| {
            let transaction = db.transaction_with_behavior(TransactionBehavior::Immediate)?;
            let current = this.existing_location(&transaction, &table)?;
            let metadata: TableMetadata = super::parse_for_writing(&std::fs::read(disk_path(&current)?)?)?;
            requirements.iter().try_for_each(|requirement| requirement.check(Some(&metadata)))?;
            let builder = updates.into_iter().try_fold(metadata.into_builder(Some(current.clone())), |builder, update| update.apply(builder))?;
            let version = current.rsplit('/').next().and_then(|name| name.split('-').next()?.parse::<u32>().ok()).unwrap_or(0);
            let next = write_metadata(&builder.build()?.metadata, version + 1)?.metadata_location;
            transaction.execute(
                &format!("UPDATE iceberg_tables SET metadata_location = ?4, previous_metadata_location = ?5 WHERE {ONE_TABLE}"),
                params![this.name.as_str(), table.namespace.join("."), table.name, next, current],
            )?;
            Ok(transaction.commit()?)
        })
        .await
    }

    async fn drop_table(&self, table: &TableId) -> Result<()> {
        let table = table.clone();
        self.with_database(move |db, this| {
            let location = this.existing_location(db, &table)?;
            db.execute(
                &format!("DELETE FROM iceberg_tables WHERE {ONE_TABLE}"),
                [this.name.as_str(), &table.namespace.join("."), &table.name],
            )?;
            if let Some(folder) = this.own_folder(&location) {
                std::fs::remove_dir_all(folder)
                    .map_err(|error| Error::from(error).context(format!("Dropped {table}, but its files remain")))?;
            }
            Ok(())
        })
        .await
    }

    async fn drop_deletes_files(&self, table: &TableId) -> Result<bool> {
        let table = table.clone();
        self.with_database(move |db, this| Ok(this.own_folder(&this.existing_location(db, &table)?).is_some())).await
    }
}

fn open(path: &Path) -> Result<Connection> {
    let db = Connection::open(path)?;
    db.busy_timeout(Duration::from_secs(60))?;
    match db.pragma_query_value(None, "user_version", |row| row.get(0))? {
        0..FORMAT_VERSION => {
            db.execute_batch(&format!("BEGIN IMMEDIATE; {LAYOUT} PRAGMA user_version = {FORMAT_VERSION}; COMMIT;"))?
        }
        FORMAT_VERSION => {}
        _ => return Err(ErrorKind::Unsupported.error("a newer Lakelens wrote it").hint("Upgrade Lakelens.")),
    }
    Ok(db)
}

fn names(db: &Connection, sql: &str, values: &[&str]) -> Result<Vec<String>> {
    Ok(db.prepare(sql)?.query_map(rusqlite::params_from_iter(values), |row| row.get(0))?.collect::<Result<_, _>>()?)
}

fn disk_path(location: &str) -> Result<PathBuf> {
    match Location::parse(location)? {
        Location::Disk(path) => Ok(path),
        _ => Err(ErrorKind::Unsupported
            .error(format!("The local lakehouse only commits to tables on this disk, not to {location}"))),
    }
}

fn write_metadata(metadata: &TableMetadata, version: u32) -> Result<LoadedTable> {
    let folder = format!("{}/metadata", metadata.location());
    std::fs::create_dir_all(disk_path(&folder)?)?;
    let metadata_location = format!("{folder}/{version:05}-{}.metadata.json", uuid::Uuid::new_v4());
    let json = serde_json::to_vec(metadata)?;
    write_file(&disk_path(&metadata_location)?, &json)?;
    Ok(LoadedTable { metadata: json.into(), metadata_location, stores: Stores::new(StoreSettings::from_environment()) })
}
