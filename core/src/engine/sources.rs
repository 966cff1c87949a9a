//! Loads what a query reads: tables, views, metadata tables and `iceberg_scan`.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::catalog::{MemTable, TableProvider};
use datafusion::common::{ScalarValue, TableReference};
use datafusion::datasource::{ViewTable, provider_as_source};
use datafusion::logical_expr::{Expr, LogicalPlanBuilder, cast};
use serde_json::Value;

use super::lookup::{Origin, Typed};
use super::{Attached, Place, Planner, TableName, Temporary};
use crate::error::{Error, ErrorKind, Result};

use crate::iceberg::types::UTC;
use crate::iceberg::{AsOf, IcebergProvider, MetadataTable, Table};
use crate::sql::ast::{self, FunctionArg, FunctionArgExpr, Ident, TableFactor, TableVersion};
use crate::sql::{self, relations};
use crate::storage::{Storage, StoreSettings, Stores};

const MAX_VIEW_DEPTH: usize = 32;
/// A view may hold its query in several dialects. Those nearest ours come first.
const VIEW_DIALECTS: [&str; 4] = ["lakelens", "datafusion", "duckdb", "trino"];

#[derive(Clone, Debug)]
pub(crate) enum Found {
    Table(Arc<Table>),
    View(Arc<Value>),
    Remote(Arc<crate::remote::RemoteTable>),
}

/// See [`sql::editing::words`].
pub(super) type Words = Arc<std::collections::HashSet<String>>;

/// A table, ready for DataFusion.
pub(super) struct Source {
    pub provider: Arc<dyn TableProvider>,
    /// Set when the query may qualify columns by the full name; otherwise `name` becomes an alias.
    pub reference: Option<TableReference>,
    pub name: String,
    /// The columns that `*` leaves out.
    pub hidden: Vec<String>,
}

impl Planner {
    /// Asks the catalog once per statement, so that every use sees the same snapshot.
    pub async fn load(&self, attached: &Attached, name: &TableName) -> Result<Option<Found>> {
        let slot = Arc::clone(self.loaded.lock().entry(name.clone()).or_default());
        let load = || async {
            if let Some(database) = &attached.database {
                return Ok(Some(Found::Remote(self.open_remote(database, &name.id).await?)));
            }
            Ok::<_, Error>(match self.load_or_guess(attached, name).await? {
                Some(loaded) => Some(Found::Table(self.open(loaded)?)),
                None => attached.catalog.load_view(&name.id).await?.map(|view| Found::View(Arc::new(view))),
            })
        };
        slot.get_or_try_init(load).await.cloned().map_err(|error| error.context(format!("Cannot load {name}")))
    }

    pub(super) fn storage(&self, stores: Arc<Stores>) -> Storage {
        Storage::new(stores, Arc::clone(&self.meter), Some(self.engine.disk_cache()))
    }

    pub fn open(&self, loaded: crate::catalog::LoadedTable) -> Result<Arc<Table>> {
        let storage = self.storage(loaded.stores);
        Ok(Arc::new(Table::new(
            loaded.metadata,
            &loaded.metadata_location,
            storage,
            self.engine.memory(),
            Arc::clone(&self.meter),
        )?))
    }

    pub async fn find(&self, from: &Place, parts: &[Ident]) -> Result<(Attached, TableName, Found)> {
        let typed = self.split_table(from, parts).await?;
        let (name, found) = self.find_typed(&typed).await?;
        Ok((typed.attached, name, found))
    }

    async fn find_typed(&self, typed: &Typed) -> Result<(TableName, Found)> {
        let mut name = typed.as_typed();
        let mut found = self.load(&typed.attached, &name).await;
        // Some catalogs answer a name with capitals, or an unknown namespace, with a 400 or a 500.
        if !matches!(found, Ok(Some(_)))
            && !found.as_ref().is_err_and(|error| !matches!(error.kind, ErrorKind::Invalid | ErrorKind::Server))
        {
            let respelled = self.respell(typed).await?;
            if respelled != name {
                found = self.load(&typed.attached, &respelled).await;
                name = respelled;
            }
        }
        let found = found?
            .ok_or_else(|| ErrorKind::NotFound.error(format!("{name} is listed, but is not an Iceberg table")))?;
        Ok((name, found))
    }

    /// `None` for a table function that DataFusion provides.
    pub(super) async fn source(
        &self,
        from: &Place,
        factor: &TableFactor,
        words: &Words,
        depth: usize,
    ) -> Result<Option<Source>> {
        let TableFactor::Table { name, args, version, .. } = factor else { return Ok(None) };
        let mut parts = relations::parts(name)?;
        let only_now = || {
            version.as_ref().map_or(Ok(()), |_| {
                Err(ErrorKind::Invalid.error(format!("{name} is not an Iceberg table, so it has no time travel")))
            })
        };
        if let Some((function, arguments)) = super::file_source::call_of(factor) {
            only_now()?;
            return self.files(from, &function, &arguments, words, depth).await.map(Some);
        }
        if let Some(args) = args {
            if let Some(kind) = super::databases::kind_of_function(&name.to_string()) {
                only_now()?;
                let (provider, name) =
                    self.database_call(from, &name.to_string().to_lowercase(), kind, &args.args).await?;
                return Ok(Some(Source {
                    provider: self.in_session_zone(provider)?,
                    reference: None,
                    name,
                    hidden: Vec::new(),
                }));
            }
            if !name.to_string().eq_ignore_ascii_case("iceberg_scan") {
                return only_now().map(|()| None);
            }
            self.session.refuse_in_sandbox("open a table by its path")?;
            let provider = self.scan_path(&args.args, version).await?;
            return Ok(Some(Source { provider, reference: None, name: "iceberg_scan".into(), hidden: Vec::new() }));
        }
        if let Some((name, temporary)) = self.session.temporary(&parts) {
            only_now()?;
            let provider = match temporary {
                Temporary::Table(table) => self.in_session_zone(table)?,
                Temporary::Result(result) => result.upgrade().ok_or_else(|| {
                    ErrorKind::NotFound.error(format!("{name} is no longer kept")).hint("Run its query again.")
                })?,
                Temporary::View(query, place) => {
                    self.view(&place, *query, &[], depth).await.map_err(|error| in_view(error, &name))?
                }
            };
            return Ok(Some(Source { provider, reference: None, name, hidden: Vec::new() }));
        }
        let mut inspected = None;
        if let Some(last) = parts.last_mut()
            && let Some((table, kind)) = MetadataTable::split(&last.value)
        {
            // The quotes are there for the `$`, so they do not make the name exact.
            inspected = Some((kind, last.value.clone()));
            (last.value, last.quote_style) = (table.to_owned(), None);
        }
        let (_, full, found) = self.find(from, &parts).await?;
        let provider = match (found, &inspected) {
            (Found::Table(table), None) => self.table(table, version).await?,
            (Found::Table(table), Some((MetadataTable::Changes, _))) => {
                self.in_session_zone(super::changes::changes(table, &self.as_of(version).await?).await?)?
            }
            (Found::Table(table), Some((kind, _))) => {
                let batch = kind.read(&table, &self.as_of(version).await?).await?;
                self.in_session_zone(Arc::new(MemTable::try_new(batch.schema(), vec![vec![batch]])?))?
            }
            (Found::View(view), None) => {
                only_now()?;
                self.stored_view(&full, &view, depth).await.map_err(|error| in_view(error, &full.to_string()))?
            }
            (Found::Remote(table), None) => only_now().and_then(|()| self.in_session_zone(table))?,
            (Found::View(_) | Found::Remote(_), Some(_)) => {
                return Err(
                    ErrorKind::Invalid.error(format!("{full} is not an Iceberg table, so it has no metadata tables"))
                );
            }
        };
        let reference = TableReference::full(full.connection, full.id.namespace.join("."), full.id.name.as_str());
        let reference = (version.is_none() && inspected.is_none()).then_some(reference);
        Ok(Some(Source {
            provider,
            reference,
            name: inspected.map_or(full.id.name, |(_, name)| name),
            hidden: Vec::new(),
        }))
    }

    async fn table(&self, table: Arc<Table>, version: &Option<TableVersion>) -> Result<Arc<dyn TableProvider>> {
        self.in_session_zone(Arc::new(IcebergProvider::new(
            table,
            &self.as_of(version).await?,
            self.session.uses_statistics,
        )?))
    }

    /// Labels zoned columns with the session's zone, which days and hours are then counted in.
    pub(super) fn in_session_zone(&self, provider: Arc<dyn TableProvider>) -> Result<Arc<dyn TableProvider>> {
        if self.session.time_zone == UTC {
            return Ok(provider);
        }
        let scan = LogicalPlanBuilder::scan("table", provider_as_source(provider), None)?;
        let relabel = |(column, field): (_, &Arc<arrow::datatypes::Field>)| match field.data_type() {
            DataType::Timestamp(unit, Some(_)) => {
                cast(Expr::Column(column), DataType::Timestamp(*unit, Some(self.session.time_zone.as_str().into())))
                    .alias(field.name())
            }
            _ => Expr::Column(column),
        };
        let columns: Vec<_> = scan.schema().columns().into_iter().zip(scan.schema().fields()).map(relabel).collect();
        Ok(Arc::new(ViewTable::new(scan.project(columns)?.build()?, None)))
    }

    async fn scan_path(&self, args: &[FunctionArg], version: &Option<TableVersion>) -> Result<Arc<dyn TableProvider>> {
        // DuckDB needs this option for a moved table; here it is always on.
        let is_redundant = |arg: &&FunctionArg| {
            arg.to_string().to_lowercase().replace([' ', ':', '>'], "") == "allow_moved_paths=true"
        };
        let [FunctionArg::Unnamed(FunctionArgExpr::Expr(path))] =
            args.iter().filter(|arg| !is_redundant(arg)).collect::<Vec<_>>()[..]
        else {
            return Err(ErrorKind::Invalid
                .error("iceberg_scan takes one argument: a table's folder or metadata file")
                .hint("For an older state, add FOR VERSION AS OF."));
        };
        let path = self.constant(path.clone()).await?;
        let path = path
            .try_as_str()
            .flatten()
            .ok_or_else(|| ErrorKind::Invalid.error("iceberg_scan takes its path as text"))?;
        let slot = Arc::clone(self.scanned.lock().entry(path.to_owned()).or_default());
        let open = || async {
            let storage = self.storage(Stores::new(StoreSettings::from_environment()));
            Table::open_path(path, storage, self.engine.memory(), Arc::clone(&self.meter)).await.map(Arc::new)
        };
        self.table(Arc::clone(slot.get_or_try_init(open).await?), version).await
    }

    async fn as_of(&self, version: &Option<TableVersion>) -> Result<AsOf> {
        let null = || ErrorKind::Invalid.error("The time travel value is NULL");
        match version {
            Some(TableVersion::VersionAsOf(value)) => Some(self.constant(value.clone()).await?)
                .filter(|value| !value.is_null())
                .map(|value| AsOf::Version(value.to_string()))
                .ok_or_else(null),
            Some(TableVersion::TimestampAsOf(time)) if time.to_string().parse::<f64>().is_ok() => {
                Err(ErrorKind::Invalid
                    .error(format!("{time} is a number, not a time"))
                    .hint("Write a timestamp, or FOR VERSION AS OF for a snapshot id."))
            }
            Some(TableVersion::TimestampAsOf(time)) => match self
                .constant(sql::template("CAST($1 AS timestamptz)", std::slice::from_ref(time))?)
                .await?
            {
                ScalarValue::TimestampMicrosecond(Some(micros), _) => Ok(AsOf::TimestampMs(micros.div_euclid(1000))),
                _ => Err(null()),
            },
            _ => Ok(AsOf::Now),
        }
    }

    pub(super) async fn constant(&self, expr: ast::Expr) -> Result<ScalarValue> {
        let plan = Box::pin(self.plan(sql::select_one(expr)?)).await?;
        let state = self.state();
        let batches = datafusion::physical_plan::collect(
            super::optimize::physical_plan(state.clone(), &plan).await?,
            state.task_ctx(),
        )
        .await?;
        let batch = batches
            .iter()
            .find(|batch| batch.num_rows() > 0)
            .ok_or_else(|| ErrorKind::Invalid.error("Expected one value"))?;
        Ok(ScalarValue::try_from_array(batch.column(0), 0)?)
    }

    async fn stored_view(&self, name: &TableName, view: &Value, depth: usize) -> Result<Arc<dyn TableProvider>> {
        let entry = |list: &str, key: &str, id: &Value| {
            view[list]
                .as_array()
                .and_then(|entries| entries.iter().find(|entry| entry[key] == *id))
                .unwrap_or(&Value::Null)
        };
        let strings = |list: &Value, key: Option<&str>| -> Vec<String> {
            list.as_array()
                .into_iter()
                .flatten()
                .filter_map(|item| Some(key.map_or(item, |key| &item[key]).as_str()?.to_owned()))
                .collect()
        };
        let version = entry("versions", "version-id", &view["current-version-id"]);
        let rank = |text: &&Value| {
            VIEW_DIALECTS.iter().position(|dialect| text["dialect"] == *dialect).unwrap_or(VIEW_DIALECTS.len())
        };
        let text = version["representations"]
            .as_array()
            .into_iter()
            .flatten()
            .filter(|text| text["type"] == "sql")
            .min_by_key(rank);
        let mut query = sql::parse_query(
            text.and_then(|text| text["sql"].as_str())
                .ok_or_else(|| ErrorKind::Unsupported.error("it holds no SQL"))?,
        )?;

        // The view knows its catalog by its author's name for it, which need not be this connection's.
        let own_catalog = version["default-catalog"].as_str();
        relations::each_table(&mut query, |factor| {
            if let Some(own) = own_catalog.filter(|_| name.connection != crate::config::LOCAL) {
                relations::rename_connection(factor, own, &name.connection);
            }
            Ok(())
        })?;
        let namespace = Some(strings(&version["default-namespace"], None))
            .filter(|levels| !levels.is_empty() || name.connection == crate::config::LOCAL)
            .unwrap_or_else(|| name.id.namespace.clone());
        let columns = strings(&entry("schemas", "schema-id", &version["schema-id"])["fields"], Some("name"));
        let (connection, origin) = match name.connection == crate::config::LOCAL {
            true => (
                own_catalog.unwrap_or(&name.connection),
                Origin::Kept(view["properties"]["folder"].as_str().unwrap_or_default().into()),
            ),
            false => (name.connection.as_str(), Origin::Foreign),
        };
        self.view(&Place { connection: connection.into(), namespace, origin }, query, &columns, depth).await
    }

    async fn view(
        &self,
        from: &Place,
        query: ast::Query,
        columns: &[String],
        depth: usize,
    ) -> Result<Arc<dyn TableProvider>> {
        if depth >= MAX_VIEW_DEPTH {
            return Err(ErrorKind::Invalid
                .error(format!("Views are nested more than {MAX_VIEW_DEPTH} deep, or one refers to itself")));
        }
        let mut plan = Box::pin(self.plan_from(from, query, depth + 1)).await?;
        if !columns.is_empty() {
            if columns.len() != plan.schema().fields().len() {
                return Err(ErrorKind::Invalid.error(format!(
                    "its query now gives {} columns, but it declares {}",
                    plan.schema().fields().len(),
                    columns.len()
                )));
            }
            let renamed: Vec<_> = plan
                .schema()
                .columns()
                .into_iter()
                .zip(columns)
                .map(|(column, name)| Expr::Column(column).alias(name))
                .collect();
            plan = LogicalPlanBuilder::from(plan).project(renamed)?.build()?;
        }
        Ok(Arc::new(ViewTable::new(plan, None)))
    }
}

/// A position inside a view's text means nothing in the script that uses the view.
fn in_view(error: Error, name: &str) -> Error {
    let error = Error { position: None, ..error };
    if error.message.starts_with("View ") { error } else { error.context(format!("View {name} cannot run")) }
}
