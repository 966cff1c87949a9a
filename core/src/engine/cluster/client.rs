//! Sends a plan to the scheduler, follows it, and fetches its rows from the executors.
//!
//! Ballista's own client cannot cancel a physical plan, or say how far it has come.

use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::datatypes::SchemaRef;
use ballista_core::client::BallistaClient;
use ballista_core::extension::SessionConfigHelperExt;
use ballista_core::serde::protobuf::scheduler_grpc_client::SchedulerGrpcClient;
use ballista_core::serde::protobuf::{self as wire, execute_query_result, job_status};
use ballista_core::utils::{GrpcClientConfig, create_grpc_client_connection};
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::execution::config::SessionConfig;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::metrics::{
    BaselineMetrics, ExecutionPlanMetricsSet, MetricValue, MetricsSet, RecordOutput,
};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties, displayable,
};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};

use super::codec::{Codec, MAX_MESSAGE_BYTES};
use super::shares;
use crate::error::{Error, ErrorKind, Result, root_cause};
use crate::runtime::{self, Meter, Stopper};

const LONGEST_PAUSE: Duration = Duration::from_millis(100);

type Scheduler = SchedulerGrpcClient<tonic::transport::Channel>;

#[derive(Debug)]
pub(super) struct ClusterJob {
    url: String,
    pub schema: SchemaRef,
    request: wire::ExecuteQueryParams,
    /// The operators, one to a line.
    outline: String,
    rows_planned: u64,
    meter: std::sync::Weak<Meter>,
}

impl ClusterJob {
    pub fn new(url: &str, plan: Arc<dyn ExecutionPlan>, config: &SessionConfig, meter: &Arc<Meter>) -> Result<Self> {
        let ((host, port), id) = (crate::config::cluster_address(url)?, uuid::Uuid::new_v4().to_string());
        let bytes =
            datafusion_proto::bytes::physical_plan_to_bytes_with_extension_codec(Arc::clone(&plan), &Codec::default())?;
        let query = Some(wire::execute_query_params::Query::PhysicalPlan(bytes.into()));
        let outline = displayable(plan.as_ref()).indent(false).to_string();
        Ok(Self {
            url: format!("http://{host}:{port}"),
            schema: plan.schema(),
            request: wire::ExecuteQueryParams {
                query,
                settings: config.to_key_value_pairs(),
                session_id: id.clone(),
                operation_id: id,
            },
            outline,
            rows_planned: shares::rows_planned(&plan),
            meter: Arc::downgrade(meter),
        })
    }

    fn lost(&self, cause: &(dyn std::error::Error + 'static)) -> Error {
        let cause =
            cause.downcast_ref::<tonic::Status>().map_or_else(|| root_cause(cause), |status| status.message().into());
        ErrorKind::Network
            .error(format!("No answer from the cluster at {}: {cause}", self.url))
            .hint("Check that its scheduler and executors are running.")
    }

    /// Dropping them cancels the job.
    pub fn rows(self: Arc<Self>, schema: SchemaRef) -> BoxStream<'static, Result<RecordBatch>> {
        let job = Arc::clone(&self);
        let run = async move {
            let (places, stopper) = runtime::spawn(runtime::io(), job.run()).await?;
            let fetch = move |place| {
                let _held = &stopper;
                runtime::spawn(runtime::io(), Arc::clone(&self).fetch(place))
            };
            Ok::<_, Error>(futures::stream::iter(places).map(fetch).buffered(4).try_flatten())
        };
        let relabel = move |batch: RecordBatch| {
            let options =
                RecordBatchOptions::new().with_row_count(Some(batch.num_rows())).with_match_field_names(false);
            Ok(RecordBatch::try_new_with_options(Arc::clone(&schema), batch.columns().to_vec(), &options)?)
        };
        futures::stream::once(run).try_flatten().map(move |batch| relabel(batch?)).boxed()
    }

    async fn submit(&self) -> Result<(Scheduler, String)> {
        let channel = create_grpc_client_connection(self.url.clone(), &GrpcClientConfig::default())
            .await
            .map_err(|error| self.lost(&error))?;
        let (mut scheduler, mut request) = (
            Scheduler::new(channel).max_decoding_message_size(MAX_MESSAGE_BYTES as usize),
            tonic::Request::new(self.request.clone()),
        );
        ballista_core::version::insert_version_header(request.metadata_mut());
        match scheduler.execute_query(request).await.map_err(|status| self.lost(&status))?.into_inner().result {
            Some(execute_query_result::Result::Success(accepted)) => Ok((scheduler, accepted.job_id)),
            refusal => Err(ErrorKind::Unsupported
                .error(format!("The cluster refused the plan: {refusal:?}"))
                .hint("Its scheduler must be this version of Lakelens.")),
        }
    }

    async fn run(self: Arc<Self>) -> Result<(Vec<wire::PartitionLocation>, Stopper)> {
        let ((mut scheduler, job_id), session_id) = (self.submit().await?, self.request.session_id.clone());
        let (mut tidier, id) = (scheduler.clone(), job_id.clone());
        let stopper = Stopper::new(async move {
            tidier.cancel_job(wire::CancelJobParams { job_id: id.clone() }).await.ok();
            tidier.clean_job_data(wire::CleanJobDataParams { job_id: id, remove_stage_ids: Vec::new() }).await.ok();
            tidier.remove_session(wire::RemoveSessionParams { session_id }).await.ok();
        });
        self.meter.upgrade().inspect(|meter| _ = meter.rows_planned.add(self.rows_planned));
        let (mut pause, mut counted_stages) = (Duration::from_millis(4), HashSet::new());
        loop {
            tokio::time::sleep(pause).await;
            pause = (pause + pause / 8).min(LONGEST_PAUSE);
            let answer = scheduler
                .get_job_status(wire::GetJobStatusParams { job_id: job_id.clone() })
                .await
                .map_err(|status| self.lost(&status))?;
            let status = answer.into_inner().status.and_then(|status| status.status);
            if pause == LONGEST_PAUSE || matches!(status, Some(job_status::Status::Successful(_))) {
                let stages = scheduler
                    .get_job_metrics(wire::GetJobMetricsParams { job_id: job_id.clone() })
                    .await
                    .map(|answer| answer.into_inner().stages);
                stages
                    .into_iter()
                    .flatten()
                    .filter(|stage| counted_stages.insert(stage.stage_id))
                    .for_each(|stage| self.count(stage));
            }
            match status {
                Some(job_status::Status::Successful(mut done)) => {
                    done.partition_location.sort_by_key(|place| place.partition_id.as_ref().map(|id| id.partition_id));
                    return Ok((done.partition_location, stopper));
                }
                Some(job_status::Status::Failed(failed)) => return Err(super::server::failure(&failed.error)),
                _ => {}
            }
        }
    }

    /// Executors report their figures when a stage ends.
    fn count(&self, stage: wire::JobStageMetrics) {
        let Some(meter) = self.meter.upgrade() else { return };
        let values = stage
            .operators
            .into_iter()
            .flat_map(|operator| operator.metrics)
            .filter_map(|metric| TryInto::<MetricValue>::try_into(metric.metric?).ok());
        for value in values {
            shares::counters(&meter)
                .into_iter()
                .filter(|(name, _)| *name == value.name())
                .for_each(|(_, counter)| _ = counter.add(value.as_usize() as u64));
        }
    }

    async fn fetch(self: Arc<Self>, place: wire::PartitionLocation) -> Result<BoxStream<'static, Result<RecordBatch>>> {
        let (layout, executor, id) =
            (place.layout(), place.executor_meta.unwrap_or_default(), place.partition_id.unwrap_or_default());
        let address = format!("{}:{}", executor.host, executor.port);
        let lost = move |cause: String| {
            ErrorKind::Network
                .error(format!("The rows could not be fetched from the executor at {address}: {cause}"))
                .hint("Run the query again.")
        };
        let client = BallistaClient::try_new(
            &executor.host,
            executor.port as u16,
            MAX_MESSAGE_BYTES as usize,
            false,
            None,
            2,
            500,
            0,
            0,
        )
        .await;
        let rows = async { client?.fetch_partition(&executor.id, &id.into(), place.file_id, layout, true).await };
        Ok(rows.await.map_err(|error| lost(root_cause(&error)))?.map_err(move |error| lost(root_cause(&error))).boxed())
    }
}

pub(super) struct ClusterScan {
    job: Arc<ClusterJob>,
    all_columns: SchemaRef,
    columns: Vec<usize>,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

impl ClusterScan {
    pub fn new(job: Arc<ClusterJob>, all_columns: SchemaRef, columns: Vec<usize>) -> Result<Self> {
        let equivalences = EquivalenceProperties::new(Arc::new(all_columns.project(&columns)?));
        let properties = PlanProperties::new(
            equivalences,
            Partitioning::UnknownPartitioning(1),
            EmissionType::Final,
            Boundedness::Bounded,
        );
        Ok(Self {
            job,
            all_columns,
            columns,
            properties: Arc::new(properties),
            metrics: ExecutionPlanMetricsSet::new(),
        })
    }
}

impl fmt::Debug for ClusterScan {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.fmt_as(DisplayFormatType::Default, f)
    }
}

impl DisplayAs for ClusterScan {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "ClusterScan: {}", self.job.url)?;
        self.job.outline.lines().try_for_each(|line| write!(f, "\n    {line}"))
    }
}

impl ExecutionPlan for ClusterScan {
    fn name(&self) -> &str {
        "ClusterScan"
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
        let batches = Arc::clone(&self.job)
            .rows(Arc::clone(&self.all_columns))
            .map(move |batch| Ok(batch?.project(&columns)?.record_output(&metrics)));
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches)))
    }
}
