//! Tables and views that last as long as the session.

use std::sync::Arc;

use arrow::datatypes::{Fields, Schema};
use datafusion::catalog::TableProvider;
use datafusion::common::ScalarValue;
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder};

use super::execute::{Done, Executor, drain};
use super::tables::rows_and_columns;
use crate::engine::Temporary;
use crate::error::{ErrorKind, Result};
use crate::results::{ResultSet, plain_schema};
use crate::runtime::Phase;
use crate::sql::ast::Ident;
use crate::sql::{CreateTable, CreateView};

impl Executor<'_> {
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

    pub async fn create_temporary_table(&self, create: CreateTable) -> Result<Done> {
        let layout = &create.layout;
        if !(layout.partition_by.is_empty()
            && layout.sort_by.is_empty()
            && layout.properties.is_empty()
            && layout.location.is_none())
            || create.columns.iter().any(|column| column.is_required)
        {
            return Err(ErrorKind::Unsupported
                .error("A temporary table has no partitions, order, properties, location or NOT NULL"));
        }
        let name = match self.temporary_name(&create.name, create.or_replace) {
            Err(error) if error.kind == ErrorKind::AlreadyExists && create.if_not_exists => {
                return Ok(Done::saying(error.message));
            }
            name => name?,
        };
        let (rows, columns) = rows_and_columns(self.planner, &create).await?;
        let rows = futures::future::OptionFuture::from(rows.map(|rows| self.fit_temporary(rows, &columns, None)))
            .await
            .transpose()?;
        self.fill_temporary(&name, &columns, None, rows).await?;
        Ok(Done::saying(format!("Created the temporary table {name} with {}", self.rows_done())))
    }

    async fn fit_temporary(
        &self,
        rows: LogicalPlan,
        fields: &Fields,
        columns: Option<&[Ident]>,
    ) -> Result<LogicalPlan> {
        self.planner.fit_columns(self.planner.on_cluster(rows).await?, fields, columns, |_| Ok(ScalarValue::Null))
    }

    pub(super) async fn insert_temporary(
        &self,
        name: String,
        table: Arc<dyn TableProvider>,
        rows: LogicalPlan,
        columns: Option<&[Ident]>,
        overwrites: bool,
    ) -> Result<Done> {
        let fields = table.schema().fields().clone();
        let existing = LogicalPlanBuilder::scan("existing", provider_as_source(table), None)?.build()?;
        self.fill_temporary(
            &name,
            &fields,
            (!overwrites).then_some(existing),
            Some(self.fit_temporary(rows, &fields, columns).await?),
        )
        .await?;
        Ok(Done::saying(self.inserted(&name, overwrites)))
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
