//! Materialized views: ordinary tables that remember their query, and the state of what it read.

use std::collections::BTreeMap;

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::{Expr, LogicalPlan, Volatility};
use serde::{Deserialize, Serialize};

use super::execute::{Done, Executor};
use super::tables;
use crate::config::{Jobs, LastRun, ScheduledJob, Stored};
use crate::engine::{Found, Planner, TableName};
use crate::error::{ErrorKind, Result};
use crate::files::FileTable;
use crate::iceberg::{IcebergProvider, Table};
use crate::sql::ast::{Ident, TableFactor};
use crate::sql::{self, Action, CreateTable, Materialized, relations};

const DEFINITION: &str = "lakelens.view";
pub(super) const SOURCES: &str = "lakelens.view-sources";
const VERSION: u32 = 1;

/// What a table's property says of its view.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct ViewDefinition {
    version: u32,
    /// The layout, `AS` and the query.
    pub sql: String,
    /// Its author's name for the table's own connection.
    connection: String,
    place: Vec<String>,
    time_zone: String,
    pub every_seconds: Option<u64>,
}

impl ViewDefinition {
    pub(super) fn of(properties: &BTreeMap<String, String>) -> Result<Option<Self>> {
        let Some(text) = properties.get(DEFINITION) else { return Ok(None) };
        if serde_json::from_str::<serde_json::Value>(text)?["version"].as_u64() > Some(VERSION.into()) {
            return Err(ErrorKind::Unsupported.error("A newer Lakelens defined this view").hint("Upgrade Lakelens."));
        }
        Ok(Some(serde_json::from_str(text)?))
    }

    /// The job that would run it, with this user's name for the table's connection.
    fn job(&self, table: &TableName) -> ScheduledJob {
        let mut place = self.place.clone();
        place
            .iter_mut()
            .take(1)
            .filter(|first| **first == self.connection)
            .for_each(|first| first.clone_from(&table.connection));
        let (sql, time_zone) = (self.sql.clone(), self.time_zone.clone());
        ScheduledJob {
            table: table.parts(),
            is_view: true,
            own_connection: self.connection.clone(),
            sql,
            place,
            time_zone,
            every_seconds: self.every_seconds,
            ..ScheduledJob::default()
        }
    }

    /// Whether `job` is what this user switched on.
    pub fn is_run_by(&self, job: &ScheduledJob) -> bool {
        let own = self.job(&job.table_name());
        job.is_view
            && (&own.sql, &own.own_connection, &own.place, &own.time_zone)
                == (&job.sql, &job.own_connection, &job.place, &job.time_zone)
    }

    fn statement(&self, table: &TableName) -> Result<CreateTable> {
        let statements = sql::parse_script(&format!("CREATE OR REPLACE MATERIALIZED VIEW v {}", self.sql))?;
        let [sql::Statement { action: Action::CreateTable(create), .. }] = &statements[..] else {
            return Err(ErrorKind::Invalid.error(format!("The definition of {table} is not one query")));
        };
        let mut create = CreateTable {
            name: table.idents(),
            view: Some(Materialized { is_refresh: true, text: self.sql.clone(), ..Materialized::default() }),
            ..(**create).clone()
        };
        let rename = |factor: &mut TableFactor| {
            relations::rename_connection(factor, &self.connection, &table.connection);
            Ok(())
        };
        create.query.as_deref_mut().map(|query| relations::each_table(query, rename)).transpose()?;
        Ok(create)
    }
}

/// Changes whenever the query's rows may have. `None` where that cannot be told: for a database, a URL, `now()` or `random()`.
pub(super) fn sources_of(
    planner: &Planner,
    sql: &str,
    rows: &LogicalPlan,
    own: Option<&Table>,
) -> Result<Option<String>> {
    let (mut states, mut reads_itself) = (vec![Some(crate::naming::hash((sql, planner.views_loaded())))], false);
    rows.apply_with_subqueries(|plan| {
        if let LogicalPlan::TableScan(scan) = plan {
            let provider = source_as_provider(&scan.source)?;
            let table = provider.downcast_ref::<IcebergProvider>();
            reads_itself |= table.zip(own).is_some_and(|(read, own)| read.table().metadata.location == own.metadata.location);
            states.push(table.map(IcebergProvider::state).or_else(|| provider.downcast_ref::<FileTable>()?.state()));
        }
        plan.apply_expressions(|expr| {
            let varies = expr.exists(|part| Ok(matches!(part, Expr::ScalarFunction(call) if call.func.signature().volatility != Volatility::Immutable)))?;
            states.extend(varies.then_some(None));
            Ok(TreeNodeRecursion::Continue)
        })
    })?;
    if reads_itself {
        return Err(ErrorKind::Invalid.error("A materialized view cannot read itself"));
    }
    Ok(states.into_iter().collect::<Option<Vec<_>>>().map(|states| format!("{:016x}", crate::naming::hash(states))))
}

/// Whether the table holds what the last refresh gave, and that read these sources.
pub(super) fn is_fresh(Table { metadata, .. }: &Table, sources: &str) -> bool {
    let recorded = match metadata.ancestry().find(|snapshot| !snapshot.is_compaction()) {
        Some(snapshot) => snapshot.summary_value(SOURCES).filter(|_| {
            snapshot
                .schema_id
                .and_then(|id| metadata.schemas.get(&id))
                .is_none_or(|then| then == metadata.current_fields())
        }),
        None => metadata.current_snapshot().and(metadata.properties.get(SOURCES).cloned()),
    };
    recorded.as_deref() == Some(sources)
}

/// A replacement by a plain table ends a view.
pub(super) fn forgetting(old: &Table) -> Option<::iceberg::TableUpdate> {
    let removals = [DEFINITION, SOURCES].map(String::from).to_vec();
    old.metadata.properties.contains_key(DEFINITION).then_some(::iceberg::TableUpdate::RemoveProperties { removals })
}

pub(super) async fn find_view(
    planner: &Planner,
    name: &[Ident],
) -> Result<(TableName, std::sync::Arc<Table>, ViewDefinition)> {
    match planner.find(&planner.session.place, name).await? {
        (_, name, Found::Table(table)) if let Some(definition) = ViewDefinition::of(&table.metadata.properties)? => {
            Ok((name, table, definition))
        }
        (_, name, _) => Err(ErrorKind::Invalid.error(format!("{name} is not a materialized view"))),
    }
}

/// `planner` has the job's session. A definition that is not switched on is not even planned.
pub(crate) async fn is_stale(planner: &Planner, job: &ScheduledJob) -> Result<bool> {
    let (name, table, definition) = find_view(planner, &job.table_name().idents()).await?;
    if !definition.is_run_by(job) {
        return Ok(false);
    }
    let rows = tables::rows_and_columns(planner, &definition.statement(&name)?).await?.0;
    Ok(rows
        .map(|rows| sources_of(planner, &definition.sql, &rows, Some(&table)))
        .transpose()?
        .flatten()
        .is_some_and(|sources| !is_fresh(&table, &sources)))
}

impl Executor<'_> {
    pub async fn create_materialized(&self, mut create: CreateTable, view: Materialized) -> Result<Done> {
        let (planner, started) = (self.planner, LastRun::starting_now());
        self.check_schedulable("A view", &view.text)?;
        let name = match tables::existing(planner, &create.name).await? {
            Some((name, _)) => name,
            None => planner.new_table_name(&create.name).await?.1,
        };
        let definition = ViewDefinition {
            version: VERSION,
            sql: view.text.clone(),
            connection: name.connection.clone(),
            place: planner.session.place.parts(),
            time_zone: planner.session.time_zone.clone(),
            every_seconds: view.every_seconds,
        };
        create.layout.properties.push((DEFINITION.into(), serde_json::to_string(&definition)?));
        let done = self.create_table(create).await?;
        if done.changed_connection.is_some() {
            planner.keep_write();
            self.schedule(&name, true, view.text, view.every_seconds, Some(done.as_run(started, planner)))?;
        }
        Ok(done)
    }

    pub async fn refresh(&self, name: &[Ident]) -> Result<Done> {
        let (name, _, definition) = find_view(self.planner, name).await?;
        if self.runner.job.as_ref().is_some_and(|job| definition.is_run_by(job)) {
            // A position would be in the definition, and not in the script.
            return self
                .create_table(definition.statement(&name)?)
                .await
                .map_err(|error| crate::Error { position: None, ..error });
        }
        let what =
            if self.runner.job.is_some() { "has changed since you switched it on" } else { "is not switched on" };
        Err(ErrorKind::ReadOnly
            .error(format!("The definition of {name} {what}, so it was not run. It reads: {}", definition.sql))
            .hint(format!("If you trust it, run ALTER MATERIALIZED VIEW {name} ENABLE.")))
    }

    pub async fn switch_view(&self, name: &[Ident], is_on: bool) -> Result<Done> {
        let (name, _, definition) = find_view(self.planner, name).await?;
        let job = ScheduledJob { folder: std::env::current_dir()?, ..definition.job(&name) };
        Jobs::update(&self.planner.engine.home, |jobs| {
            if is_on {
                jobs.put(job);
            } else {
                jobs.all.retain(|old| !(old.is_view && old.table == job.table));
            }
            Ok(())
        })?;
        let message =
            if is_on { format!("Switched on {name} {}", definition.sql) } else { format!("Switched off {name}") };
        Ok(Done::changing(name.connection, message))
    }
}
