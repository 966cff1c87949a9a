//! Runs DataFusion's sorts, groupings, windows and hash joins our own way: faster, and inside the memory limit.
//!
//! The optimiser sees only the stock operators. Afterwards each that holds memory is wrapped in a [`Supervised`].

mod aggregate;
mod clustered;
mod digits;
mod frames;
mod hashed_groups;
mod join;
mod merge;
mod numbered_join;
mod paced;
mod peers;
mod places;
mod projection;
mod ranks;
mod replay;
mod rollup;
mod running;
mod sliced_join;
mod slices;
mod slot_groups;
mod sort;
mod sort_keys;
mod spill;
mod steps;
mod tight;
mod top;
mod totals;
mod window;

use std::fmt;
use std::sync::{Arc, OnceLock};

use arrow::array::{RecordBatch, RecordBatchOptions, UInt32Array};
use arrow::compute::take_arrays;
use arrow::datatypes::SchemaRef;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryPool, MemoryReservation, UnboundedMemoryPool};
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::execution_plan::{ChildrenPropertiesMode, ReplaceChildrenOptions};
use datafusion::physical_plan::joins::{HashJoinExec, NestedLoopJoinExec};
use datafusion::physical_plan::metrics::{
    Count, ExecutionPlanMetricsSet, MetricBuilder, MetricType, MetricValue, MetricsSet, Time,
};
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties, coop};
use futures::{Stream, TryStreamExt};

use self::paced::Paced;
use crate::config::Scratch;
use crate::error::Result;
use crate::runtime::{OperatorPool, StatementPool};

type Plan = Arc<dyn ExecutionPlan>;
type Rows = SendableRecordBatchStream;

/// What every operator of a statement may use.
#[derive(Debug)]
pub(super) struct Resources {
    pub pool: Arc<StatementPool>,
    pub scratch: Arc<Scratch>,
}

pub(super) fn supervise(plan: Plan, resources: &Arc<Resources>) -> datafusion::error::Result<Plan> {
    let wrap = |plan: Plan| {
        if let Some(join) = plan.downcast_ref::<NestedLoopJoinExec>() {
            let join = with_inputs(&plan, vec![Arc::clone(join.left()), Arc::new(Paced(Arc::clone(join.right())))])?;
            return Ok(Transformed::yes(Arc::new(Paced(Supervised::over(join, None, resources))) as Plan));
        }
        let holds_memory = ["Sort", "Aggregate", "Join", "Window"].iter().any(|kind| plan.name().contains(kind));
        Ok(if holds_memory || projection::may_swell(&plan) {
            let (grouping, plan) =
                aggregate::Grouping::of(&plan)?.map_or((None, plan), |(grouping, plan)| (Some(grouping), plan));
            Transformed::yes(Supervised::over(plan, grouping, resources))
        } else {
            Transformed::no(plan)
        })
    };
    Ok(plan.transform_up(wrap)?.data)
}

struct Supervised {
    stock: Plan,
    resources: Arc<Resources>,
    metrics: ExecutionPlanMetricsSet,
    pool: Arc<OperatorPool>,
    join: OnceLock<join::Prepared>,
    grouping: Option<aggregate::Grouping>,
    slices: OnceLock<aggregate::Prepared>,
}

/// One partition of an operator at work.
#[derive(Clone)]
struct Work {
    /// Its pool counts what this operator holds.
    context: Arc<TaskContext>,
    pool: Arc<OperatorPool>,
    resources: Arc<Resources>,
    time: Time,
    spilled_bytes: Count,
}

impl Work {
    fn limit(&self) -> usize {
        self.resources.pool.memory.limit()
    }

    fn reserve(&self, name: &str, can_spill: bool) -> MemoryReservation {
        MemoryConsumer::new(name).with_can_spill(can_spill).register(self.context.memory_pool())
    }

    /// For a stock operator that should give up what it holds beyond `bytes`.
    fn capped(&self, bytes: usize) -> Arc<TaskContext> {
        with_pool(&self.context, Arc::new(self.pool.capped(bytes)))
    }

    /// For a stock operator whose memory has been reserved already.
    fn prepaid(&self) -> Arc<TaskContext> {
        with_pool(&self.context, Arc::new(UnboundedMemoryPool::default()))
    }
}

fn with_pool(context: &TaskContext, memory_pool: Arc<dyn MemoryPool>) -> Arc<TaskContext> {
    let runtime = Arc::new(RuntimeEnv { memory_pool, ..RuntimeEnv::clone(&context.runtime_env()) });
    // A physical plan holds its functions itself.
    let (scalar, higher_order, aggregate, window) = Default::default();
    let config = context.session_config().clone();
    Arc::new(TaskContext::new(None, context.session_id(), config, scalar, higher_order, aggregate, window, runtime))
}

fn rows(schema: SchemaRef, batches: impl Stream<Item = Result<RecordBatch>> + Send + 'static) -> Rows {
    Box::pin(coop::cooperative(RecordBatchStreamAdapter::new(schema, Box::pin(batches.err_into()))))
}

/// Their text stays where it is.
fn picked(batch: &RecordBatch, rows: &UInt32Array) -> Result<RecordBatch> {
    let options = RecordBatchOptions::new().with_row_count(Some(rows.len()));
    Ok(RecordBatch::try_new_with_options(batch.schema(), take_arrays(batch.columns(), rows, None)?, &options)?)
}

/// Cuts `whole` into batches of the usual size.
fn in_batches(whole: RecordBatch, work: &Work) -> Rows {
    let (schema, count, step) = (whole.schema(), whole.num_rows(), work.context.session_config().batch_size());
    rows(
        schema,
        futures::stream::iter((0..count).step_by(step).map(move |row| Ok(whole.slice(row, step.min(count - row))))),
    )
}

/// The rows that `start` gives. It runs when they are first asked for.
fn deferred(schema: SchemaRef, start: impl Future<Output = Result<Rows>> + Send + 'static) -> Rows {
    rows(schema, futures::stream::once(start).map_ok(TryStreamExt::err_into).try_flatten())
}

fn with_inputs(plan: &Plan, inputs: Vec<Plan>) -> datafusion::error::Result<Plan> {
    Arc::clone(plan).replace_children(inputs, ReplaceChildrenOptions::new(ChildrenPropertiesMode::Keep))
}

impl Supervised {
    fn over(stock: Plan, grouping: Option<aggregate::Grouping>, resources: &Arc<Resources>) -> Plan {
        let metrics = ExecutionPlanMetricsSet::new();
        let pool = Arc::new(OperatorPool::new(Arc::clone(&resources.pool), &metrics));
        Arc::new(Self {
            stock,
            resources: Arc::clone(resources),
            metrics,
            pool,
            join: OnceLock::new(),
            grouping,
            slices: OnceLock::new(),
        })
    }
}

impl fmt::Debug for Supervised {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.stock.fmt(f)
    }
}

impl DisplayAs for Supervised {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        self.stock.fmt_as(format, f)
    }
}

impl ExecutionPlan for Supervised {
    fn name(&self) -> &str {
        self.stock.name()
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.stock.properties()
    }

    fn children(&self) -> Vec<&Plan> {
        self.stock.children()
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Plan>) -> datafusion::error::Result<Plan> {
        Ok(Self::over(with_inputs(&self.stock, children)?, self.grouping.clone(), &self.resources))
    }

    fn reset_state(self: Arc<Self>) -> datafusion::error::Result<Plan> {
        Ok(Self::over(Arc::clone(&self.stock).reset_state()?, self.grouping.clone(), &self.resources))
    }

    fn apply_expressions(
        &self,
        visit: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> datafusion::error::Result<TreeNodeRecursion>,
    ) -> datafusion::error::Result<TreeNodeRecursion> {
        self.stock.apply_expressions(visit)
    }

    fn metrics(&self) -> Option<MetricsSet> {
        let mut all = self.metrics.clone_inner();
        let stock = self.stock.metrics().unwrap_or_default();
        let others = stock.iter().filter(|metric| !matches!(metric.value(), MetricValue::OutputRows(_)));
        others.for_each(|metric| all.push(Arc::clone(metric)));
        Some(all)
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> datafusion::error::Result<Rows> {
        let metric = || MetricBuilder::new(&self.metrics).with_type(MetricType::Summary);
        let work = Work {
            context: with_pool(&context, Arc::clone(&self.pool) as _),
            pool: Arc::clone(&self.pool),
            resources: Arc::clone(&self.resources),
            time: metric().elapsed_compute(partition),
            spilled_bytes: metric().spilled_bytes(partition),
        };
        let input = || self.stock.children()[0].execute(partition, Arc::clone(&context));
        let output = if let Some(sort) = self.stock.downcast_ref::<SortExec>()
            && let top = top::Top::of(sort)
            && (top.is_some() || sort.fetch().is_none())
        {
            sort::sorted(input()?, sort.expr().clone(), top, work)
        } else if let Some(stock) = merge::of_sorts(&self.stock) {
            merge::merged_partitions(stock, &work)?
        } else if let Some(running) = running::Running::of(&self.stock) {
            running.evaluated(input()?, &self.stock, work)
        } else if let Some(functions) = window::functions_of(&self.stock) {
            window::evaluated(input()?, &self.stock, functions, work)
        } else if let Some(stock) = self.stock.downcast_ref::<ProjectionExec>() {
            projection::projected(input()?, stock, work)?
        } else if let Some(grouping) = &self.grouping {
            grouping.execute(&self.stock, partition, &self.slices, work)?
        } else if steps::is_first_step(&self.stock) {
            steps::first_step(&self.stock, input()?, work)
        } else if self.stock.is::<HashJoinExec>() {
            let prepared = self.join.get_or_init(|| join::prepare(Arc::clone(&self.stock), work.clone())).clone();
            deferred(self.schema(), async move { prepared.await?.execute(partition, &work) })
        } else {
            self.stock.execute(partition, work.context)?
        };
        let count = metric().output_rows(partition);
        let counted = output.inspect_ok(move |batch| count.add(batch.num_rows()));
        // A join can give many batches for one that it takes.
        Ok(Box::pin(coop::cooperative(RecordBatchStreamAdapter::new(self.schema(), counted))))
    }
}
