//! Plans and starts the queries of one statement.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use arrow::datatypes::{DataType, Fields, SchemaRef};
use datafusion::catalog::{MemoryCatalogProvider, MemorySchemaProvider, TableProvider};
use datafusion::common::TableReference;
use datafusion::execution::{SendableRecordBatchStream, SessionState};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::sql::parser::Statement;
use parking_lot::Mutex;
use tokio::sync::OnceCell;
use tokio_util::sync::CancellationToken;

use super::functions::Probe;
use super::operators::{self, Resources};
use super::recent::Guesses;
use super::sources::{Found, Source};
use super::write::PendingWrite;
use super::{Engine, Place, Session, TableName, context, diagnose, optimize};
use crate::error::{ErrorKind, Result};
use crate::iceberg::Table;
use crate::runtime::{Meter, Phase, StatementPool};
use crate::sql::ast::{self, Ident, Query, Spanned, TableFactor};
use crate::sql::{self, names, relations, using};

/// Each repair plans the query again, and fixes one use of one name.
const MAX_REPAIRS: usize = 1000;

pub(crate) struct Planner {
    pub engine: Arc<Engine>,
    pub session: Session,
    pub meter: Arc<Meter>,
    cancel: CancellationToken,
    state: SessionState,
    probe: Probe,
    pub(super) loaded: Mutex<HashMap<TableName, Arc<OnceCell<Option<Found>>>>>,
    pub(super) scanned: Mutex<HashMap<String, Arc<OnceCell<Arc<Table>>>>>,
    pub(super) pending_write: Mutex<Option<PendingWrite>>,
    pub(super) guesses: Guesses,
    unnamed_sources: Mutex<usize>,
    resources: Arc<Resources>,
}

impl Planner {
    pub fn new(engine: Arc<Engine>, session: Session, meter: Arc<Meter>, cancel: CancellationToken) -> Result<Self> {
        let pool = Arc::new(StatementPool { memory: engine.memory(), meter: Arc::clone(&meter) });
        let resources = Arc::new(Resources { pool, scratch: engine.scratch()? });
        let (mut state, probe) = (context::session_state(&resources, &session)?, Probe::default());
        state.register_relation_planner(Arc::new(probe.clone()))?;
        let (loaded, scanned, pending_write, guesses, unnamed_sources) = Default::default();
        Ok(Self {
            engine,
            session,
            meter,
            cancel,
            state,
            probe,
            loaded,
            scanned,
            pending_write,
            guesses,
            unnamed_sources,
            resources,
        })
    }

    /// So that planning again asks the catalogs again.
    pub(super) fn forget_tables(&self) {
        self.loaded.lock().clear();
        self.meter.restart_scans();
        let catalogs = self.state.catalog_list();
        for name in catalogs.catalog_names() {
            catalogs.register_catalog(name, Arc::new(MemoryCatalogProvider::new()));
        }
    }

    pub fn state(&self) -> &SessionState {
        &self.state
    }

    /// Sorted.
    pub fn function_names(&self) -> Vec<String> {
        diagnose::function_names(&self.state)
    }

    /// Marks the point after which a cancel can no longer promise that nothing changed.
    pub fn begin_commit(&self) -> Result<()> {
        self.meter.enter(Phase::Committing);
        if self.cancel.is_cancelled() { Err(ErrorKind::Cancelled.error("Cancelled")) } else { Ok(()) }
    }

    pub async fn plan(&self, query: Query) -> Result<LogicalPlan> {
        self.plan_from(&self.session.place, query, 0).await
    }

    /// Before coercion, a plan may take a `CASE` or a union for its first branch's type.
    pub fn result_schema(&self, plan: LogicalPlan) -> Result<SchemaRef> {
        let coerced = self.state.analyzer().execute_and_check(plan, self.state.config_options(), |_, _| {})?;
        Ok(Arc::clone(coerced.schema().inner()))
    }

    pub async fn physical(&self, plan: &LogicalPlan) -> Result<Arc<dyn ExecutionPlan>> {
        let physical = optimize::physical_plan(&self.state, plan).await;
        physical
            .and_then(|plan| operators::supervise(plan, &self.resources))
            .map_err(|error| diagnose::plainly(error, &self.state))
    }

    pub async fn start(&self, plan: &LogicalPlan, phase: Phase) -> Result<SendableRecordBatchStream> {
        self.execute(self.physical(plan).await?, phase)
    }

    pub fn execute(&self, physical: Arc<dyn ExecutionPlan>, phase: Phase) -> Result<SendableRecordBatchStream> {
        self.meter.watch(Some(Arc::clone(&physical)));
        self.meter.enter(phase);
        Ok(datafusion::physical_plan::execute_stream(physical, self.state.task_ctx())?)
    }

    pub(super) async fn plan_from(&self, place: &Place, mut query: Query, depth: usize) -> Result<LogicalPlan> {
        sql::rewrite(&mut query, |name| self.state.scalar_functions().contains_key(name))?;
        let known_names = self.bind_sources(place, &mut query, depth).await?;
        names::respell(&mut query, known_names.all);
        let mut repairs = 0..MAX_REPAIRS;
        loop {
            names::name_results(&mut query, &known_names.structs);
            let mut attempt = query.clone();
            using::probe(&mut attempt)?;
            let statement = Statement::Statement(Box::new(ast::Statement::Query(Box::new(attempt))));
            let error = match self.state.statement_to_plan(statement).await {
                Ok(plan) => return Ok(plan),
                Err(error) => error,
            };
            if let Some(report) = self.probe.take()
                && repairs.next().is_some()
            {
                using::write_out(&mut query, &report)?;
                continue;
            }
            let Some(missing) = diagnose::missing_column(&error) else {
                return Err(diagnose::plainly(error, &self.state));
            };
            if repairs.next().is_none() || !names::repair(&mut query, &missing) {
                return Err(diagnose::no_such_column(&error, &missing, &mut query));
            }
            tokio::task::yield_now().await;
        }
    }

    /// Loads the query's tables, all at once, and points the query at them. Returns their names and columns.
    async fn bind_sources(&self, place: &Place, query: &mut Query, depth: usize) -> Result<KnownNames> {
        let mut factors = Vec::new();
        relations::each_table(query, |factor| {
            let original = factor.clone();
            // These were dealt with by the load, and may hold subqueries of their own.
            if let TableFactor::Table { name, args, version, .. } = factor {
                *version = None;
                args.take_if(|_| name.to_string().eq_ignore_ascii_case("iceberg_scan"))
                    .inspect(|_| *name = Ident::new("").into());
            }
            factors.push(original);
            Ok(())
        })?;
        let loads = factors.iter().map(|factor| async move {
            self.source(place, factor, depth).await.map_err(|error| error.at(factor.span().start))
        });
        let mut sources = futures::future::try_join_all(loads).await?.into_iter();
        let mut known_names = KnownNames::default();
        relations::each_table(query, |factor| {
            let TableFactor::Table { name, alias, .. } = factor else { return Ok(()) };
            let Some(Source { provider, reference, name: short_name }) = sources.next().flatten() else {
                *name = Ident { value: name.to_string().to_lowercase(), quote_style: None, span: name.span() }.into();
                return Ok(());
            };
            let reference = reference.unwrap_or_else(|| {
                alias.get_or_insert_with(|| sql::alias(&short_name));
                let mut count = self.unnamed_sources.lock();
                *count += 1;
                TableReference::bare(format!("{short_name}#{count}"))
            });
            *name = reference.to_vec().into_iter().map(|part| Ident::with_quote('"', part)).collect::<Vec<_>>().into();
            known_names.all.extend(reference.to_vec().into_iter().chain([short_name]));
            collect_names(provider.schema().fields(), &mut known_names);
            self.register(reference, provider)
        })?;
        Ok(known_names)
    }

    fn register(&self, reference: TableReference, provider: Arc<dyn TableProvider>) -> Result<()> {
        let name = reference.resolve(context::UNQUALIFIED, context::UNQUALIFIED);
        let catalogs = self.state.catalog_list();
        if catalogs.catalog(&name.catalog).is_none() {
            catalogs.register_catalog(name.catalog.to_string(), Arc::new(MemoryCatalogProvider::new()));
        }
        if let Some(catalog) = catalogs.catalog(&name.catalog).filter(|catalog| catalog.schema(&name.schema).is_none())
        {
            catalog.register_schema(&name.schema, Arc::new(MemorySchemaProvider::new()))?;
        }
        let schema = self.state.schema_for_ref(name.clone())?;
        if !schema.table_exist(&name.table) {
            schema.register_table(name.table.to_string(), provider)?;
        }
        Ok(())
    }
}

#[derive(Default)]
struct KnownNames {
    /// Of tables, columns and their fields.
    all: Vec<String>,
    structs: HashSet<String>,
}

fn collect_names(fields: &Fields, names: &mut KnownNames) {
    for field in fields {
        names.all.push(field.name().clone());
        let mut inner = field.data_type();
        while let DataType::List(item) | DataType::Map(item, _) = inner {
            inner = item.data_type();
        }
        if let DataType::Struct(children) = inner {
            names.structs.insert(field.name().clone());
            collect_names(children, names);
        }
    }
}
