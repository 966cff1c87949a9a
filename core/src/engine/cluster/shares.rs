//! A scan as plain data. Each partition gets a share of the files, and an executor opens the table again to read it.
//!
//! The shares are the rows of an ordinary in-memory input, because that is a leaf which Ballista knows how to split.

use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch, StringArray};
use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::Statistics;
use datafusion::common::stats::Precision;
use datafusion::common::tree_node::{Transformed, TreeNodeRecursion};
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::datasource::{provider_as_source, source_as_provider};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{Expr, LogicalPlan, TableProviderFilterPushDown, TableScan, TableType};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::metrics::{
    BaselineMetrics, ExecutionPlanMetricsSet, MetricBuilder, MetricsSet, RecordOutput,
};
use datafusion::physical_plan::statistics::{StatisticsArgs, StatisticsContext};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, Partitioning, PlanProperties,
};
use futures::{StreamExt, TryStreamExt};
use serde::{Deserialize, Serialize};

use crate::engine::{Engine, Incoming, Planner};
use crate::error::{Error, ErrorKind, Result};
use crate::files::{FileScan, FileTable};
use crate::iceberg::{IcebergProvider, ScanExec, SentTable};
use crate::runtime::{self, Counter, Meter};
use crate::storage::{Entry, FileShare, Location, ScannedFile, Storage, StoreSettings, Stores};

type Plan = Arc<dyn ExecutionPlan>;

/// A share has this much or this many, since each costs a task.
const MIN_SHARE_BYTES: u64 = 1 << 20;
const MIN_SHARE_FILES: usize = 4;
/// Below this a file has too few row groups to be split.
const MIN_PART_BYTES: u64 = 16 << 20;

/// It holds no keys: executors use their own.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Recipe {
    source: Source,
    endpoint: Option<String>,
    region: Option<String>,
    projection: Option<Vec<usize>>,
    limit: Option<usize>,
    rows: usize,
}

#[derive(Debug, Serialize, Deserialize)]
enum Source {
    Table(SentTable),
    Files { call: String, entries: Vec<Entry>, words: HashSet<String>, is_thorough: bool },
}

pub(super) fn counters(meter: &Meter) -> [(&'static str, &Counter); 4] {
    [
        ("rows_scanned", &meter.rows_scanned),
        ("requests", &meter.requests),
        ("bytes_fetched", &meter.bytes_fetched),
        ("files_read", &meter.files_read),
    ]
}

pub(super) fn rows_planned(plan: &Plan) -> u64 {
    plan.downcast_ref::<ShareScan>().map_or(0, |scan| scan.recipe.rows as u64)
        + plan.children().into_iter().map(rows_planned).sum::<u64>()
}

fn refusal(what: impl fmt::Display) -> Error {
    ErrorKind::Unsupported.error(format!("A cluster cannot {what}")).hint("Run this statement without the cluster.")
}

pub(super) fn in_place_of_scans(plan: LogicalPlan) -> datafusion::error::Result<LogicalPlan> {
    let swap = |plan: LogicalPlan| {
        let scan = match plan {
            LogicalPlan::RecursiveQuery(query) => {
                return Err(refusal(format!("run the recursive query {}", query.name)).into());
            }
            LogicalPlan::TableScan(scan) => scan,
            other => return Ok(Transformed::no(other)),
        };
        let (provider, name) = (source_as_provider(&scan.source)?, scan.table_name.to_string());
        let name = name.rsplit_once('#').map_or(name.as_str(), |(name, _)| name);
        if provider.is::<crate::remote::RemoteTable>() {
            return Err(refusal(format!("read {name}, which is on a database connection")).into());
        } else if provider.is::<crate::results::ResultSet>() {
            return Err(refusal(format!("read {name}, which is a temporary table on this computer")).into());
        } else if provider.is::<IcebergProvider>() || provider.is::<FileTable>() {
            let source = provider_as_source(Arc::new(Shared { provider, name: name.into() }));
            return Ok(Transformed::yes(LogicalPlan::TableScan(TableScan { source, ..scan })));
        }
        Ok(Transformed::no(LogicalPlan::TableScan(scan)))
    };
    Ok(plan.transform_up_with_subqueries(swap)?.data)
}

#[derive(Debug)]
struct Shared {
    provider: Arc<dyn TableProvider>,
    name: String,
}

impl Shared {
    /// Also returns the files that `scan` reads.
    fn source(&self, scan: &Plan) -> Result<(Source, Storage, Vec<ScannedFile>)> {
        let check = |location: &str| match Location::parse(location)? {
            Location::Object { .. } => Ok(()),
            Location::Disk(_) if self.provider.is::<FileTable>() => {
                Err(refusal(format!("read the local file {location}")))
            }
            Location::Disk(_) => Err(refusal(format!("read {}, whose files are local", self.name))),
            Location::Web(_) => Err(refusal(format!("fetch the URL {}", Location::shown(location)))),
        };
        if let Some((table, scan)) =
            self.provider.downcast_ref::<IcebergProvider>().zip(scan.downcast_ref::<ScanExec>())
        {
            check(&table.table().locate(&format!("{}/data", table.table().metadata.location)))?;
            return Ok((Source::Table(table.to_send()), table.table().storage.clone(), scan.files()));
        }
        let unknown = || refusal(format!("read {}", self.name));
        let (table, scan) =
            self.provider.downcast_ref::<FileTable>().zip(scan.downcast_ref::<FileScan>()).ok_or_else(unknown)?;
        table.files().try_for_each(|(_, entry)| check(&entry.location))?;
        let (request, storage) = (&table.request, table.files().next().ok_or_else(unknown)?.0.clone());
        if crate::secret::hide_keys(&request.call) != request.call {
            return Err(refusal("take keys from a statement, since executors use their own"));
        } else if table.files().any(|(other, _)| other.endpoint() != storage.endpoint()) {
            return Err(refusal("read the files of several servers in one call"));
        }
        let entries = table.files().map(|(_, entry)| entry.clone()).collect();
        Ok((
            Source::Files {
                call: request.call.clone(),
                entries,
                words: (*request.words).clone(),
                is_thorough: request.is_thorough,
            },
            storage,
            scan.files(),
        ))
    }
}

#[async_trait]
impl TableProvider for Shared {
    fn schema(&self) -> SchemaRef {
        self.provider.schema()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> datafusion::error::Result<Vec<TableProviderFilterPushDown>> {
        self.provider.supports_filters_pushdown(filters)
    }

    async fn scan(
        &self,
        state: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> datafusion::error::Result<Plan> {
        let here = self.provider.scan(state, projection, filters, limit).await?;
        let ((source, storage, files), statistics) =
            (self.source(&here)?, StatisticsContext::new().compute(here.as_ref(), &StatisticsArgs::new())?);
        let ((endpoint, region), rows) = (storage.server(), statistics.num_rows.get_value().copied().unwrap_or(0));
        let as_rows = |share: &Vec<FileShare>| {
            Ok(vec![RecordBatch::try_from_iter([(
                "share",
                Arc::new(StringArray::from(vec![serde_json::to_string(share)?])) as _,
            )])?])
        };
        let shares =
            dealt(files, state.config().target_partitions()).iter().map(as_rows).collect::<Result<Vec<_>>>()?;
        let recipe = Recipe { source, endpoint, region, projection: projection.cloned(), limit, rows };
        let scan = ShareScan::new(
            Arc::new(recipe),
            filters.to_vec(),
            here.schema(),
            MemorySourceConfig::try_new_exec(&shares, shares[0][0].schema(), None)?,
            None,
        );
        Ok(Arc::new(ShareScan { statistics, ..scan }))
    }
}

/// Largest first, each to the share that has least so far. There is always one.
fn dealt(mut files: Vec<ScannedFile>, partitions: usize) -> Vec<Vec<FileShare>> {
    let total: u64 = files.iter().map(|file| file.size).sum();
    let count = (total.div_ceil(MIN_SHARE_BYTES) as usize).max(files.len() / MIN_SHARE_FILES).clamp(1, partitions);
    let (mut shares, part_bytes) = (vec![(0, Vec::new()); count], (total / count as u64).max(MIN_PART_BYTES));
    files.sort_by_key(|file| std::cmp::Reverse(file.size));
    // A table may list one file twice, and naming it reads both.
    let mut seen = HashSet::new();
    for ScannedFile { path, size, can_split } in files.into_iter().filter(|file| seen.insert(file.path.clone())) {
        let parts = if can_split { (size.div_ceil(part_bytes) as usize).clamp(1, count) } else { 1 };
        shares.sort_by_key(|(bytes, _)| *bytes);
        for (part, (bytes, share)) in shares.iter_mut().take(parts).enumerate() {
            *bytes += size / parts as u64 + 1;
            share.push(FileShare { path: path.clone(), part, parts });
        }
    }
    shares.sort_by_key(|(bytes, _)| std::cmp::Reverse(*bytes));
    shares
        .into_iter()
        .enumerate()
        .filter(|(index, (bytes, _))| *index == 0 || *bytes > 0)
        .map(|(_, (_, share))| share)
        .collect()
}

#[derive(Clone)]
pub(super) struct ShareScan {
    pub recipe: Arc<Recipe>,
    pub filters: Vec<Expr>,
    shares: Plan,
    statistics: Arc<Statistics>,
    /// Only an executor has one.
    engine: Option<Arc<Engine>>,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

impl ShareScan {
    pub fn new(
        recipe: Arc<Recipe>,
        filters: Vec<Expr>,
        schema: SchemaRef,
        shares: Plan,
        engine: Option<Arc<Engine>>,
    ) -> Self {
        let statistics = Arc::new(Statistics::new_unknown(&schema).with_num_rows(Precision::Inexact(recipe.rows)));
        let partitions = Partitioning::UnknownPartitioning(shares.output_partitioning().partition_count());
        let properties = PlanProperties::new(
            EquivalenceProperties::new(schema),
            partitions,
            EmissionType::Incremental,
            Boundedness::Bounded,
        );
        Self {
            recipe,
            filters,
            shares,
            statistics,
            engine,
            properties: Arc::new(properties),
            metrics: ExecutionPlanMetricsSet::new(),
        }
    }

    async fn read(
        self,
        share: RecordBatch,
        meter: Arc<Meter>,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let (recipe, share): (_, Vec<FileShare>) =
            (&self.recipe, serde_json::from_str(share.column(0).as_string::<i32>().value(0))?);
        let engine = self.engine.clone().ok_or_else(|| ErrorKind::Internal.error("Only an executor reads a share"))?;
        let time_zone =
            context.session_config().options().execution.time_zone.clone().unwrap_or(crate::iceberg::types::UTC.into());
        let planner = Planner::new(
            engine,
            crate::engine::Session { time_zone, ..Default::default() },
            meter,
            Default::default(),
        )?;
        let mut settings = StoreSettings { region: recipe.region.clone(), ..StoreSettings::from_environment() };
        if let Some(endpoint) = recipe.endpoint.clone() {
            settings.redirect(endpoint).await?;
        }
        let storage = planner.storage(Stores::new(settings));
        let provider: Arc<dyn TableProvider> = match &recipe.source {
            Source::Table(sent) => Arc::new(sent.open(storage, planner.engine.memory(), Arc::clone(&planner.meter))?),
            Source::Files { call, entries, words, is_thorough } => {
                let files = entries.iter().map(|entry| (storage.clone(), entry.clone())).collect();
                planner
                    .for_files(Incoming { files, text_columns: Vec::new() }, *is_thorough)?
                    .files_again(call, words)
                    .await?
            }
        };
        let mut state = planner.state().clone();
        state.config_mut().options_mut().execution.target_partitions = 1;
        let whole = provider.scan(&state, recipe.projection.as_ref(), &self.filters, recipe.limit).await?;
        let types = |schema: SchemaRef| Vec::from_iter(schema.fields().iter().map(|field| field.data_type().clone()));
        let own = whole
            .downcast_ref::<ScanExec>()
            .and_then(|scan| scan.only(&share))
            .or_else(|| whole.downcast_ref::<FileScan>()?.only(&share));
        let own = own.filter(|own| types(own.schema()) == types(self.schema()));
        let own = own.ok_or_else(|| {
            ErrorKind::Internal
                .error("The executor planned this scan otherwise")
                .hint("Run the same version of Lakelens everywhere.")
        })?;
        Ok(own.execute(0, context)?)
    }
}

impl fmt::Debug for ShareScan {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.fmt_as(DisplayFormatType::Default, f)
    }
}

impl DisplayAs for ShareScan {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        let schema = self.schema();
        write!(
            f,
            "ShareScan: columns=[{}]",
            Vec::from_iter(schema.fields().iter().map(|field| field.name().as_str())).join(", ")
        )?;
        self.filters.iter().try_for_each(|filter| write!(f, ", filter={filter}"))
    }
}

impl ExecutionPlan for ShareScan {
    fn name(&self) -> &str {
        "ShareScan"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        vec![&self.shares]
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false]
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Plan>) -> datafusion::error::Result<Plan> {
        let scan = Self::new(
            Arc::clone(&self.recipe),
            self.filters.clone(),
            self.schema(),
            children.remove(0),
            self.engine.clone(),
        );
        Ok(Arc::new(Self { statistics: Arc::clone(&self.statistics), ..scan }))
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> datafusion::error::Result<TreeNodeRecursion>,
    ) -> datafusion::error::Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }

    fn statistics_from_inputs(
        &self,
        _: &[Arc<Statistics>],
        args: &StatisticsArgs,
    ) -> datafusion::error::Result<Arc<Statistics>> {
        Ok(if args.partition().is_none() {
            Arc::clone(&self.statistics)
        } else {
            Arc::new(Statistics::clone(&self.statistics).to_inexact())
        })
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> datafusion::error::Result<SendableRecordBatchStream> {
        let (this, meter, baseline) =
            (self.clone(), Arc::<Meter>::default(), BaselineMetrics::new(&self.metrics, partition));
        let (figures, reported) = (
            Arc::clone(&meter),
            counters(&meter).map(|(name, _)| MetricBuilder::new(&self.metrics).counter(name, partition)),
        );
        let shares = self.shares.execute(partition, Arc::clone(&context))?;
        let read = move |share| {
            let (this, meter, context) = (this.clone(), Arc::clone(&meter), Arc::clone(&context));
            // Planning stays on one thread.
            let planned =
                runtime::cpu().spawn_blocking(move || runtime::cpu().block_on(this.read(share, meter, context)));
            async move { Ok(planned.await.map_err(Error::from)??) }
        };
        let batches = shares.and_then(read).try_flatten();
        let report = move || {
            counters(&figures).into_iter().zip(&reported).for_each(|((_, own), shown)| shown.add(own.get() as usize))
        };
        let end = futures::stream::once(async move { report() }).filter_map(async |()| None);
        Ok(Box::pin(RecordBatchStreamAdapter::new(
            self.schema(),
            batches.map(move |batch| batch.record_output(&baseline)).chain(end),
        )))
    }
}
