//! The scan as a DataFusion operator. Its partitions all draw on one feed, so none sits idle.

use std::fmt;
use std::sync::Arc;

use arrow::compute::SortOptions;
use datafusion::common::Statistics;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr, PhysicalSortExpr};
use datafusion::physical_expr_common::physical_expr::snapshot_generation;
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType, SchedulingType};
use datafusion::physical_plan::filter_pushdown::{
    ChildPushdownResult, FilterPushdownPhase, FilterPushdownPropagation, PushedDown,
};
use datafusion::physical_plan::metrics::{BaselineMetrics, ExecutionPlanMetricsSet, MetricsSet, RecordOutput};
use datafusion::physical_plan::projection::{ProjectionExec, ProjectionExpr};
use datafusion::physical_plan::sort_pushdown::SortOrderPushdownResult;
use datafusion::physical_plan::statistics::StatisticsArgs;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties, coop};
use futures::{StreamExt, TryStreamExt};
use parking_lot::Mutex;

use super::feed::Feed;
use super::select::DynamicFilter;
use super::{FileTask, Scan, WholeFiles, prune};
use crate::iceberg::read::BATCH_ROWS;

#[derive(Debug)]
pub(crate) struct ScanExec {
    pub(super) scan: Arc<Scan>,
    /// Filters that joins and top-N sorts tighten while the query runs.
    dynamic_filters: Vec<Arc<dyn PhysicalExpr>>,
    /// The column that a top-N sort above would like first.
    order: Option<(usize, SortOptions)>,
    statistics: Arc<Statistics>,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
    /// Some operators run their input twice. Each run has a feed, and the partitions that joined it.
    runs: Mutex<Vec<(Arc<Feed>, Vec<usize>)>>,
}

impl ScanExec {
    pub(super) fn new(scan: Scan, target_partitions: usize) -> Self {
        let rows: u64 = scan.files.iter().map(|task| task.file.rows).sum();
        let partitions = if rows <= BATCH_ROWS as u64 { 1 } else { target_partitions };
        let equivalences = EquivalenceProperties::new(Arc::clone(&scan.output));
        let properties = PlanProperties::new(
            equivalences,
            Partitioning::UnknownPartitioning(partitions),
            EmissionType::Incremental,
            Boundedness::Bounded,
        );
        Self {
            statistics: Arc::new(prune::statistics(&scan)),
            scan: Arc::new(scan),
            dynamic_filters: Vec::new(),
            order: None,
            properties: Arc::new(properties.with_scheduling_type(SchedulingType::Cooperative)),
            metrics: ExecutionPlanMetricsSet::new(),
            runs: Mutex::default(),
        }
    }

    fn unstarted(&self) -> Self {
        Self {
            scan: Arc::clone(&self.scan),
            dynamic_filters: self.dynamic_filters.clone(),
            order: self.order,
            statistics: Arc::clone(&self.statistics),
            properties: Arc::clone(&self.properties),
            metrics: ExecutionPlanMetricsSet::new(),
            runs: Mutex::default(),
        }
    }

    /// `None` if no dynamic filter is unwanted.
    pub fn without_filters(&self, is_unwanted: impl Fn(&Arc<dyn PhysicalExpr>) -> bool) -> Option<Self> {
        let dynamic_filters: Vec<_> =
            self.dynamic_filters.iter().filter(|filter| !is_unwanted(filter)).cloned().collect();
        (dynamic_filters.len() < self.dynamic_filters.len()).then(|| Self { dynamic_filters, ..self.unstarted() })
    }

    /// If `plan` gives every row of some files and computes nothing: their table, those files, and its columns.
    pub(in crate::iceberg) fn whole_files(plan: &Arc<dyn ExecutionPlan>) -> Option<WholeFiles> {
        if let Some(projection) = plan.downcast_ref::<ProjectionExec>() {
            let below = Self::whole_files(projection.input())?;
            let column = |one: &ProjectionExpr| Some(below.columns[one.expr.downcast_ref::<Column>()?.index()].clone());
            return Some(WholeFiles { columns: projection.expr().iter().map(column).collect::<Option<_>>()?, ..below });
        }
        let scan = &plan.downcast_ref::<Self>().filter(|this| this.dynamic_filters.is_empty())?.scan;
        let is_whole = |task: &FileTask| task.keeps_every_row() && task.part == (0, 1) && scan.limit.is_none();
        Some(WholeFiles {
            table: Arc::clone(&scan.table),
            files: scan
                .files
                .iter()
                .map(|task| is_whole(task).then(|| Arc::clone(&task.file)))
                .collect::<Option<_>>()?,
            columns: scan.columns[..scan.output.fields().len()].to_vec(),
        })
    }

    fn feed_for(&self, partition: usize) -> Arc<Feed> {
        let mut runs = self.runs.lock();
        let run = runs.iter().position(|(_, joined)| !joined.contains(&partition)).unwrap_or(runs.len());
        if run == runs.len() {
            let filters = self.dynamic_filters.iter().cloned().map(DynamicFilter::new).collect();
            runs.push((Arc::new(Feed::new(Arc::clone(&self.scan), filters, self.order)), Vec::new()));
        }
        runs[run].1.push(partition);
        Arc::clone(&runs[run].0)
    }
}

impl DisplayAs for ScanExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        let columns: Vec<_> = self.scan.output.fields().iter().map(|field| field.name().as_str()).collect();
        write!(f, "IcebergScan: files={}, columns=[{}]", self.scan.files.len(), columns.join(", "))?;
        self.scan.filter.iter().chain(&self.dynamic_filters).try_for_each(|filter| write!(f, ", filter={filter}"))
    }
}

impl ExecutionPlan for ScanExec {
    fn name(&self) -> &str {
        "IcebergScan"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        Vec::new()
    }

    fn with_new_children(self: Arc<Self>, _: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(self)
    }

    fn reset_state(self: Arc<Self>) -> Result<Arc<dyn ExecutionPlan>> {
        // The operators that fed these filters are reset too, and no longer update them.
        Ok(Arc::new(Self { dynamic_filters: Vec::new(), ..self.unstarted() }))
    }

    fn apply_expressions(
        &self,
        visit: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        let mut filters = self.scan.filter.iter().chain(&self.dynamic_filters);
        filters.try_fold(TreeNodeRecursion::Continue, |state, filter| state.visit_sibling(|| visit(filter)))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }

    fn statistics_from_inputs(&self, _: &[Arc<Statistics>], args: &StatisticsArgs) -> Result<Arc<Statistics>> {
        Ok(match args.partition() {
            None => Arc::clone(&self.statistics),
            // Which partition gets which rows is decided while running.
            Some(_) => Arc::new(Statistics::clone(&self.statistics).to_inexact()),
        })
    }

    fn handle_child_pushdown_result(
        &self,
        _: FilterPushdownPhase,
        offered: ChildPushdownResult,
        _: &ConfigOptions,
    ) -> Result<FilterPushdownPropagation<Arc<dyn ExecutionPlan>>> {
        // They serve only to skip work, so the operators above still check every row.
        let answer =
            FilterPushdownPropagation::with_parent_pushdown_result(vec![PushedDown::No; offered.parent_filters.len()]);
        let dynamic: Vec<_> = offered
            .parent_filters
            .into_iter()
            .map(|offer| offer.filter)
            .filter(|filter| snapshot_generation(filter) != 0)
            .collect();
        if dynamic.is_empty() || !self.scan.uses_statistics {
            return Ok(answer);
        }
        Ok(answer.with_updated_node(Arc::new(Self {
            dynamic_filters: [self.dynamic_filters.clone(), dynamic].concat(),
            ..self.unstarted()
        })))
    }

    fn try_pushdown_sort(&self, order: &[PhysicalSortExpr]) -> Result<SortOrderPushdownResult<Arc<dyn ExecutionPlan>>> {
        Ok(match order.first().and_then(|first| Some((first.expr.downcast_ref::<Column>()?.index(), first.options))) {
            Some(order) => {
                SortOrderPushdownResult::Inexact { inner: Arc::new(Self { order: Some(order), ..self.unstarted() }) }
            }
            None => SortOrderPushdownResult::Unsupported,
        })
    }

    fn execute(&self, partition: usize, _: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let metrics = BaselineMetrics::new(&self.metrics, partition);
        let decoding_time = metrics.elapsed_compute().clone();
        let units = futures::stream::try_unfold(self.feed_for(partition), |feed| async {
            Ok::<_, DataFusionError>(feed.next().await?.map(|unit| (unit, feed)))
        });
        let timed = move |mut unit: super::unit::Unit| {
            let time = decoding_time.clone();
            futures::stream::iter(std::iter::from_fn(move || {
                let _timer = time.timer();
                unit.next()
            }))
            .err_into::<DataFusionError>()
        };
        let batches = units.map_ok(timed).try_flatten().map(move |batch| batch.record_output(&metrics));
        Ok(Box::pin(coop::cooperative(RecordBatchStreamAdapter::new(Arc::clone(&self.scan.output), Box::pin(batches)))))
    }
}
