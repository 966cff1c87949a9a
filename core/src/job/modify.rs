//! Statements that create, fill and drop: in a catalog, or in the session.

use std::sync::Arc;

use arrow::datatypes::{Fields, Schema};
use datafusion::catalog::TableProvider;
use datafusion::common::ScalarValue;
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder};

use super::execute::{Done, Executor, drain};
use super::{Caller, DropQuestion, cancelled};
use crate::engine::{Found, Target, Temporary, fit_columns};
use crate::error::{Error, ErrorKind, Result};
use crate::results::{ResultSet, plain_schema};
use crate::runtime::Phase;
use crate::sql::ast::{Expr, Ident, Query, SetExpr, Value};
use crate::sql::{CreateTable, CreateView, Insert, names};

impl Executor<'_> {
    pub async fn create_schema(&self, name: &[Ident], if_not_exists: bool) -> Result<Done> {
        let (attached, levels) = self.planner.split_namespace(name).await?;
        let catalog = attached.for_writing()?;
        let (last, parent) = levels.split_last().ok_or_else(|| ErrorKind::Invalid.error("A namespace needs a name"))?;
        let mut namespace = self.planner.namespace(&attached, parent).await?;
        let existing = names::matching(last, &catalog.namespaces(&namespace).await?).cloned();
        namespace.push(existing.clone().unwrap_or_else(|| last.value.clone()));
        let full = format!("{}.{}", attached.name, namespace.join("."));
        self.planner.begin_commit()?;
        let created = match existing {
            Some(_) => Err(ErrorKind::AlreadyExists.error(format!("Namespace {full} already exists"))),
            None => catalog.create_namespace(&namespace).await,
        };
        match created {
            Err(error) if error.kind == ErrorKind::AlreadyExists && if_not_exists => Ok(Done::saying(error.message)),
            Err(error) => Err(error),
            Ok(()) => Ok(Done::changing(attached.name, format!("Created namespace {full}"))),
        }
    }

    /// The rows of a `CREATE TABLE`, if it has a query, and the new table's columns.
    async fn rows_and_columns(&self, create: &mut CreateTable) -> Result<(Option<LogicalPlan>, Fields)> {
        let rows = match create.query.take() {
            Some(query) => Some(self.planner.plan(*query).await?),
            None => None,
        };
        let columns = match &rows {
            Some(rows) if create.columns.is_empty() => {
                plain_schema(&*self.planner.result_schema(rows.clone())?).fields().clone()
            }
            _ => self.planner.declared_columns(create).await?,
        };
        Ok((rows, columns))
    }

    pub async fn create_table(&self, mut create: CreateTable) -> Result<Done> {
        if create.or_replace {
            return Err(ErrorKind::Unsupported.error("CREATE OR REPLACE is supported only for temporary tables"));
        }
        let (attached, name) = self.planner.new_table_name(&create.name).await?;
        let (rows, columns) = self.rows_and_columns(&mut create).await?;
        let target = match self.planner.create_table(attached.for_writing()?, name, &create, &columns).await {
            Err(error) if error.kind == ErrorKind::AlreadyExists && create.if_not_exists => {
                return Ok(Done::saying(error.message));
            }
            Err(error) if error.kind == ErrorKind::AlreadyExists => {
                return Err(error.hint("Choose another name, or append with INSERT INTO."));
            }
            target => target?,
        };
        let mut message = format!("Created {}", target.name);
        if let Some(rows) = rows {
            self.planner.append(&target, rows, None).await?;
            message += &format!(" with {}", self.rows_done());
        }
        Ok(Done::changing(attached.name, message))
    }

    pub async fn insert(&self, insert: Insert) -> Result<Done> {
        let planner = self.planner;
        let mut query = *insert.query;
        keep_literals_as_typed(&mut query);
        let rows = planner.plan(query).await?;
        let columns = match insert.by_name {
            true => Some(rows.schema().fields().iter().map(|field| Ident::new(field.name())).collect()),
            false => Some(insert.columns).filter(|columns| !columns.is_empty()),
        };
        match planner.session.temporary(&insert.name) {
            Some((name, Temporary::Table(table))) => {
                return self.insert_temporary(name, table, rows, columns.as_deref()).await;
            }
            Some((name, _)) => return Err(not_a_table(&name)),
            None => {}
        }
        let (attached, name, found) = planner.find(&planner.session.place, &insert.name).await?;
        let Found::Table(table) = found else { return Err(not_a_table(&name)) };
        let target = Target { catalog: Arc::clone(attached.for_writing()?), name, table };
        planner.append(&target, rows, columns.as_deref()).await?;
        Ok(Done::changing(attached.name, format!("Added {} to {}", self.rows_done(), target.name)))
    }

    pub async fn drop(&self, name: &[Ident], if_exists: bool, is_view: bool) -> Result<Done> {
        let planner = self.planner;
        let wrong_kind = |name: &dyn std::fmt::Display| {
            if is_view { ErrorKind::Invalid.error(format!("{name} is not a view")) } else { not_a_table(&name) }
        };
        if let Some((name, temporary)) = planner.session.temporary(name) {
            if is_view != matches!(temporary, Temporary::View(..)) {
                return Err(wrong_kind(&name));
            }
            self.runner.session.lock().temporaries.remove(&name);
            return Ok(Done::saying(format!("Dropped {name}")));
        }
        let (attached, table) = match planner.find(&planner.session.place, name).await {
            Err(error) if error.kind == ErrorKind::NotFound && if_exists => return Ok(Done::saying(error.message)),
            Ok((attached, table, Found::Table(_))) if !is_view => (attached, table),
            Ok((attached, view, Found::View(_))) if is_view => {
                attached.for_writing()?.store_view(&view.id, None).await?;
                return Ok(Done::changing(attached.name, format!("Dropped {view}")));
            }
            found => return Err(wrong_kind(&found?.1)),
        };
        let catalog = attached.for_writing()?;
        let deletes_files = catalog.drop_deletes_files(&table.id).await?;
        if self.runner.caller != Caller::CommandLine {
            let (reply, answer) = tokio::sync::oneshot::channel();
            self.runner
                .shared
                .update(|state| state.question = Some((DropQuestion { table: table.clone(), deletes_files }, reply)));
            if answer.await != Ok(true) {
                return Err(cancelled());
            }
        }
        planner.begin_commit()?;
        catalog.drop_table(&table.id).await?;
        let message = format!(
            "Dropped {table}{}",
            if deletes_files { " and deleted its files" } else { " and asked the catalog to keep its files" }
        );
        Ok(Done::changing(attached.name, message))
    }

    fn temporary_name(&self, name: &[Ident], or_replace: bool) -> Result<String> {
        let [only] = name else { return Err(ErrorKind::Invalid.error("A temporary table or view has no namespace")) };
        match self.planner.session.temporary(name) {
            None => Ok(only.value.clone()),
            Some((existing, _)) if or_replace => Ok(existing),
            Some((existing, _)) => {
                Err(ErrorKind::AlreadyExists.error(format!("{existing} already exists")).hint("Use CREATE OR REPLACE."))
            }
        }
    }

    pub async fn create_view(&self, view: CreateView) -> Result<Done> {
        let (planner, place) = (self.planner, &self.planner.session.place);
        let (attached, name) = planner.new_table_name(&view.name).await?;
        if crate::secret::hide_keys(&view.text) != view.text {
            return Err(ErrorKind::Invalid
                .error("A view is stored, so it cannot hold keys")
                .hint("Save them in a connection of the s3 kind."));
        }
        let exists = format!("{name} already exists");
        match planner.load(&attached, &name).await? {
            Some(_) if view.if_not_exists => return Ok(Done::saying(exists)),
            Some(Found::View(_)) if view.or_replace => {}
            Some(_) => {
                return Err(ErrorKind::AlreadyExists.error(exists).hint("CREATE OR REPLACE VIEW replaces a view."));
            }
            None => {}
        }
        planner.plan(*view.query).await?;
        let version = serde_json::json!({"version-id": 1, "default-catalog": place.connection, "default-namespace": place.namespace, "representations": [{"type": "sql", "dialect": "lakelens", "sql": view.text}]});
        let metadata = serde_json::json!({"current-version-id": 1, "versions": [version], "properties": {"folder": std::env::current_dir()?.to_string_lossy()}});
        planner.begin_commit()?;
        attached.for_writing()?.store_view(&name.id, Some(metadata)).await?;
        Ok(Done::changing(attached.name, format!("Created the view {name}")))
    }

    pub async fn create_temporary_view(
        &self,
        CreateView { name, or_replace, if_not_exists, query, .. }: CreateView,
    ) -> Result<Done> {
        let name = match self.temporary_name(&name, or_replace) {
            Err(error) if error.kind == ErrorKind::AlreadyExists && if_not_exists => {
                return Ok(Done::saying(error.message));
            }
            name => name?,
        };
        self.planner.plan((*query).clone()).await?;
        self.runner
            .session
            .lock()
            .temporaries
            .insert(name.clone(), Temporary::View(query, self.planner.session.place.clone()));
        Ok(Done::saying(format!("Created the temporary view {name}")))
    }

    pub async fn create_temporary_table(&self, mut create: CreateTable) -> Result<Done> {
        if !create.partition_by.is_empty()
            || !create.properties.is_empty()
            || create.location.is_some()
            || create.columns.iter().any(|column| column.is_required)
        {
            return Err(
                ErrorKind::Unsupported.error("A temporary table has no partitions, properties, location or NOT NULL")
            );
        }
        let name = match self.temporary_name(&create.name, create.or_replace) {
            Err(error) if error.kind == ErrorKind::AlreadyExists && create.if_not_exists => {
                return Ok(Done::saying(error.message));
            }
            name => name?,
        };
        let (rows, columns) = self.rows_and_columns(&mut create).await?;
        let rows = rows.map(|rows| fit_temporary(rows, &columns, None)).transpose()?;
        self.fill_temporary(&name, &columns, None, rows).await?;
        Ok(Done::saying(format!("Created the temporary table {name} with {}", self.rows_done())))
    }

    async fn insert_temporary(
        &self,
        name: String,
        table: Arc<dyn TableProvider>,
        rows: LogicalPlan,
        columns: Option<&[Ident]>,
    ) -> Result<Done> {
        let fields = table.schema().fields().clone();
        let existing = LogicalPlanBuilder::scan("existing", provider_as_source(table), None)?.build()?;
        self.fill_temporary(&name, &fields, Some(existing), Some(fit_temporary(rows, &fields, columns)?)).await?;
        Ok(Done::saying(format!("Added {} to {name}", self.rows_done())))
    }

    /// Writes a new copy of the table and swaps it in, so that a failure changes nothing.
    async fn fill_temporary(
        &self,
        name: &str,
        columns: &Fields,
        existing: Option<LogicalPlan>,
        added: Option<LogicalPlan>,
    ) -> Result<()> {
        let table = ResultSet::create(
            name.into(),
            plain_schema(&Schema::new(columns.clone())),
            &self.planner.engine.scratch()?,
        )?;
        for rows in [existing, added].into_iter().flatten() {
            // Only the last plan's rows count as this statement's.
            self.planner.meter.rows.subtract(self.planner.meter.rows.get());
            drain(self.planner, self.planner.start(&rows, Phase::Writing).await?, ResultSet::schema(&table), |batch| {
                table.append(batch)
            })
            .await?;
        }
        table.complete();
        self.planner.begin_commit()?;
        self.runner.session.lock().temporaries.insert(name.into(), Temporary::Table(table));
        Ok(())
    }
}

/// Where a column of `VALUES` mixes text and numbers, each should reach the table as it was typed.
fn keep_literals_as_typed(query: &mut Query) {
    let SetExpr::Values(values) = &mut *query.body else { return };
    for column in 0..values.rows.first().map_or(0, |row| row.len()) {
        let is_text =
            |cell: &Expr| matches!(cell, Expr::Value(value) if matches!(value.value, Value::SingleQuotedString(_)));
        if values.rows.iter().filter_map(|row| row.get(column)).any(is_text) {
            for cell in values.rows.iter_mut().filter_map(|row| row.get_mut(column)) {
                *cell = crate::sql::number_text(cell).unwrap_or_else(|| cell.clone());
            }
        }
    }
}

fn fit_temporary(rows: LogicalPlan, fields: &Fields, columns: Option<&[Ident]>) -> Result<LogicalPlan> {
    fit_columns(rows, fields, columns, |_| Ok(ScalarValue::Null))
}

fn not_a_table(name: &impl std::fmt::Display) -> Error {
    ErrorKind::Invalid.error(format!("{name} is not a table"))
}
