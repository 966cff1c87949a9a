//! The operator that sends a query to a database.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use arrow::datatypes::SchemaRef;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::metrics::{BaselineMetrics, ExecutionPlanMetricsSet, MetricsSet, RecordOutput};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties};
use futures::{StreamExt, TryStreamExt};
use tokio::sync::OnceCell;

use super::{Batches, Database};
use crate::config::Scratch;
use crate::error::Result;
use crate::runtime::{Block, BlockFile, Meter};

const BLOCK_BYTES: usize = 1 << 20;

#[derive(Debug)]
pub(super) struct Query {
    database: Arc<dyn Database>,
    sql: String,
    schema: SchemaRef,
    meter: Arc<Meter>,
    scratch: Arc<Scratch>,
    /// How many places in the plan read it. With several, its rows are kept on disk for all of them.
    readers: AtomicUsize,
    kept: OnceCell<Result<(Arc<BlockFile>, Vec<Block>)>>,
}

impl Query {
    pub fn new(
        database: &Arc<dyn Database>,
        sql: String,
        schema: &SchemaRef,
        meter: &Arc<Meter>,
        scratch: &Arc<Scratch>,
    ) -> Arc<Self> {
        let (database, schema, meter, scratch) =
            (Arc::clone(database), Arc::clone(schema), Arc::clone(meter), Arc::clone(scratch));
        Arc::new(Self { database, sql, schema, meter, scratch, readers: 0.into(), kept: OnceCell::new() })
    }

    async fn send(&self) -> Result<Batches> {
        let meter = Arc::clone(&self.meter);
        meter.requests.add(1);
        let batches = self.database.run(&self.sql, Some(Arc::clone(&self.schema)), Arc::clone(&meter)).await?;
        Ok(batches.inspect_ok(move |batch| _ = meter.rows_scanned.add(batch.num_rows() as u64)).boxed())
    }

    async fn rows(self: Arc<Self>, is_recursive: bool) -> Result<Batches> {
        if self.readers.load(Relaxed) == 1 && !is_recursive {
            return self.send().await;
        }
        let keep = || async {
            let (file, mut blocks, mut batches) = (BlockFile::create(&self.scratch)?, Vec::new(), self.send().await?);
            while let Some(batch) = batches.try_next().await? {
                blocks.extend(file.append(&batch, BLOCK_BYTES)?);
            }
            Ok((Arc::new(file), blocks))
        };
        let (file, blocks) = self.kept.get_or_init(keep).await.clone()?;
        Ok(futures::stream::iter(blocks).map(move |block| file.read(&block)).boxed())
    }
}

#[derive(Clone)]
pub(super) struct RemoteScan {
    query: Arc<Query>,
    columns: Vec<usize>,
    /// Whether it is run again for each step of a recursive query.
    is_recursive: bool,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

impl RemoteScan {
    pub fn new(query: Arc<Query>, columns: Vec<usize>) -> Result<Self> {
        query.readers.fetch_add(1, Relaxed);
        let equivalences = EquivalenceProperties::new(Arc::new(query.schema.project(&columns)?));
        let properties = PlanProperties::new(
            equivalences,
            Partitioning::UnknownPartitioning(1),
            EmissionType::Incremental,
            Boundedness::Bounded,
        );
        Ok(Self {
            query,
            columns,
            is_recursive: false,
            properties: Arc::new(properties),
            metrics: ExecutionPlanMetricsSet::new(),
        })
    }
}

impl fmt::Debug for RemoteScan {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.fmt_as(DisplayFormatType::Default, f)
    }
}

impl DisplayAs for RemoteScan {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "RemoteScan: {}", crate::secret::hide_keys(&self.query.sql).replace('\n', " "))
    }
}

impl ExecutionPlan for RemoteScan {
    fn name(&self) -> &str {
        "RemoteScan"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        Vec::new()
    }

    fn with_new_children(
        self: Arc<Self>,
        _: Vec<Arc<dyn ExecutionPlan>>,
    ) -> datafusion::error::Result<Arc<dyn ExecutionPlan>> {
        Ok(self)
    }

    fn reset_state(self: Arc<Self>) -> datafusion::error::Result<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(Self { is_recursive: true, ..Self::clone(&self) }))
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

    fn execute(&self, partition: usize, _: Arc<TaskContext>) -> datafusion::error::Result<SendableRecordBatchStream> {
        let (columns, metrics) = (self.columns.clone(), BaselineMetrics::new(&self.metrics, partition));
        let batches = futures::stream::once(Arc::clone(&self.query).rows(self.is_recursive)).try_flatten();
        let batches = batches.map(move |batch| Ok(batch?.project(&columns)?.record_output(&metrics)));
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches)))
    }
}
