//! Plans and starts the queries of one statement.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use arrow::datatypes::{DataType, Fields, SchemaRef};
use datafusion::catalog::{MemoryCatalogProvider, MemorySchemaProvider, TableProvider};
use datafusion::common::TableReference;
use datafusion::execution::{SendableRecordBatchStream, SessionState};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::execution_plan::EmissionType;
use datafusion::sql::parser::Statement;
use parking_lot::Mutex;
use tokio::sync::OnceCell;
use tokio_util::sync::CancellationToken;

use super::file_call::is_file_function;
use super::functions::Probe;
use super::operators::{self, Resources};
use super::recent::Guesses;
use super::sources::{Found, Source};
use super::write::PendingWrite;
use super::{Engine, Place, Session, TableName, context, diagnose, optimize};
use crate::error::{ErrorKind, Result};
use crate::files::FileTable;
use crate::files::text::TextFiles;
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
    /// Whether the types of text files come from every row, and not from a guess.
    pub is_thorough: bool,
    pub only_describes: bool,
    /// Set when the statement sends its own SQL to a database. It then makes no guess that could start it again.
    pub(super) runs_once: AtomicBool,
    pub(super) incoming: Option<super::Incoming>,
    pub file_tables: Mutex<Vec<Arc<FileTable>>>,
    /// How the plan that was last started gives its rows.
    emission: Mutex<Option<EmissionType>>,
    cancel: CancellationToken,
    state: SessionState,
    probe: Probe,
    pub(super) loaded: Mutex<HashMap<TableName, Arc<OnceCell<Option<Found>>>>>,
    pub(super) scanned: Mutex<HashMap<String, Arc<OnceCell<Arc<Table>>>>>,
    pub(super) pending_write: Mutex<PendingWrite>,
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
        let (is_thorough, only_describes, runs_once, incoming, file_tables, emission) = Default::default();
        Ok(Self {
            engine,
            session,
            meter,
            is_thorough,
            only_describes,
            runs_once,
            incoming,
            file_tables,
            emission,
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

    /// Another planner for the same statement, whose pattern stands for just these files.
    pub fn for_files(&self, incoming: super::Incoming, is_thorough: bool) -> Result<Self> {
        let fresh =
            Self::new(Arc::clone(&self.engine), self.session.clone(), Arc::clone(&self.meter), self.cancel.clone())?;
        Ok(Self { incoming: Some(incoming), is_thorough, loaded: self.loaded.lock().clone().into(), ..fresh })
    }

    /// So that planning again asks the catalogs again.
    pub fn forget_tables(&self) {
        self.loaded.lock().clear();
        self.meter.restart_scans();
        let catalogs = self.state.catalog_list();
        for name in catalogs.catalog_names() {
            catalogs.register_catalog(name, Arc::new(MemoryCatalogProvider::new()));
        }
    }

    /// The definitions of the stored views that were read, sorted.
    pub fn views_loaded(&self) -> std::collections::BTreeSet<String> {
        let definition = |slot: &Arc<OnceCell<Option<Found>>>| {
            if let Some(Some(Found::View(view))) = slot.get() { Some(view.to_string()) } else { None }
        };
        self.loaded.lock().values().filter_map(definition).collect()
    }

    pub fn has_loaded(&self, name: &TableName) -> bool {
        self.loaded.lock().contains_key(name)
    }

    pub fn state(&self) -> &SessionState {
        &self.state
    }

    /// Whether the statement could still fail on a guessed type after its first rows, and so have to start again.
    pub fn may_start_over(&self) -> bool {
        *self.emission.lock() != Some(EmissionType::Final)
            && self.file_tables.lock().iter().filter_map(|table| table.text()).any(TextFiles::is_guess)
    }

    /// Whether the statement might work with types from every row of its files.
    pub fn should_start_over(&self, error: &crate::Error) -> bool {
        let was_planned = self.emission.lock().is_some();
        !self.is_thorough
            && !self.runs_once.load(Relaxed)
            && self.file_tables.lock().iter().filter_map(|table| table.text()).any(|text| {
                text.could_explain(error, was_planned)
                    || (self.session.cluster.is_some() && text.is_guess() && error.message.contains("Cannot read line"))
            })
    }

    /// Fewer rows to a batch when a file's rows are very wide.
    fn sized_state(&self) -> SessionState {
        let (mut state, widest) =
            (self.state.clone(), self.file_tables.lock().iter().map(|table| table.row_bytes()).max().unwrap_or(0));
        let rows = self.engine.memory().limit() / 128 / state.config().target_partitions() / widest.max(1);
        *state.config_mut() = state.config().clone().with_batch_size(rows.clamp(1, state.config().batch_size()));
        state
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
        let physical = optimize::physical_plan(self.sized_state(), &self.on_cluster(plan.clone()).await?).await;
        physical.and_then(|plan| self.supervised(plan)).map_err(|error| diagnose::plainly(error, &self.state))
    }

    pub(super) fn supervised(&self, plan: Arc<dyn ExecutionPlan>) -> datafusion::error::Result<Arc<dyn ExecutionPlan>> {
        operators::supervise(plan, &self.resources)
    }

    pub async fn start(&self, plan: &LogicalPlan, phase: Phase) -> Result<SendableRecordBatchStream> {
        self.execute(self.physical(plan).await?, phase)
    }

    pub fn execute(&self, physical: Arc<dyn ExecutionPlan>, phase: Phase) -> Result<SendableRecordBatchStream> {
        *self.emission.lock() = Some(physical.properties().emission_type);
        self.meter.watch(Some(Arc::clone(&physical)));
        self.meter.enter(phase);
        Ok(datafusion::physical_plan::execute_stream(physical, self.sized_state().task_ctx())?)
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
            crate::runtime::give_way().await;
        }
    }

    /// Loads the query's tables, all at once, and points the query at them. Returns their names and columns.
    async fn bind_sources(&self, place: &Place, query: &mut Query, depth: usize) -> Result<KnownNames> {
        let (mut factors, mut reads_files) = (Vec::new(), false);
        relations::each_table(query, |factor| {
            let original = factor.clone();
            // These were dealt with by the load, and may hold subqueries of their own.
            if let TableFactor::Table { name, args, version, .. } = factor {
                *version = None;
                let is_file = args.is_some() && is_file_function(&name.to_string());
                reads_files |= is_file || name.to_string().starts_with('\'');
                let is_remote = args.is_some() && super::databases::kind_of_function(&name.to_string()).is_some();
                self.runs_once.fetch_or(is_remote, Relaxed);
                args.take_if(|_| is_file || is_remote || name.to_string().eq_ignore_ascii_case("iceberg_scan"))
                    .inspect(|_| *name = Ident::new("").into());
            }
            factors.push(original);
            Ok(())
        })?;
        let words = &Arc::new(if reads_files { sql::editing::words(&query.to_string()) } else { HashSet::new() });
        let loads = factors.iter().map(|factor| async move {
            self.source(place, factor, words, depth).await.map_err(|error| error.at(factor.span().start))
        });
        let mut sources = futures::future::try_join_all(loads).await?.into_iter();
        let (mut known_names, mut with_hidden) = (KnownNames::default(), Vec::new());
        relations::each_table(query, |factor| {
            let TableFactor::Table { name, alias, .. } = factor else { return Ok(()) };
            let Some(Source { provider, reference, name: short_name, hidden }) = sources.next().flatten() else {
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
            with_hidden.extend((!hidden.is_empty()).then(|| (reference.table().to_owned(), hidden)));
            self.register(reference, provider)
        })?;
        with_hidden.iter().for_each(|(table, hidden)| relations::hide_from_wildcards(query, table, hidden));
        relations::qualify_wildcards(query);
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
