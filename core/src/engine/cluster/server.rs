//! Starts Ballista's scheduler or one of its executors, with our scan, functions and operators.

use std::net::{IpAddr, SocketAddr, TcpListener};
use std::sync::Arc;

use ballista_core::JobId;
use ballista_core::error::BallistaError;
use ballista_core::serde::protobuf::ShuffleWritePartition;
use ballista_executor::execution_engine::{DefaultExecutionEngine, ExecutionEngine, QueryStageExecutor};
use ballista_executor::executor_process::{ExecutorProcessConfig, start_executor_process};
use ballista_scheduler::cluster::BallistaCluster;
use ballista_scheduler::config::{SchedulerConfig, TaskDistributionPolicy};
use datafusion::execution::config::SessionConfig;
use datafusion::execution::{SessionState, SessionStateBuilder, TaskContext};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::execution_plan::{ChildrenPropertiesMode, ReplaceChildrenOptions};
use datafusion::physical_plan::metrics::MetricsSet;

use super::ClusterRole;
use super::codec::{Codec, MAX_MESSAGE_BYTES};
use crate::engine::{Engine, Planner, Session, functions};
use crate::error::{Error, ErrorKind, Result};
use crate::runtime;

const HEARTBEAT_SECONDS: u64 = 2;
/// A silent executor is given up after this long, and its work goes to the others.
const SILENCE_SECONDS: u64 = 15;

pub(crate) fn serve(engine: Arc<Engine>, role: ClusterRole, say: fn(&str)) -> Result<()> {
    let failed = |error: BallistaError| ErrorKind::Network.error(crate::error::root_cause(&error));
    match role {
        ClusterRole::Scheduler { bind, port } => {
            let config = SchedulerConfig {
                external_host: bind.to_string(),
                bind_host: bind.to_string(),
                bind_port: free_port(bind, port)?,
                task_distribution: TaskDistributionPolicy::RoundRobin,
                grpc_server_max_decoding_message_size: MAX_MESSAGE_BYTES,
                grpc_server_max_encoding_message_size: MAX_MESSAGE_BYTES,
                grpc_client_max_message_size: MAX_MESSAGE_BYTES,
                executor_timeout_seconds: SILENCE_SECONDS,
                expire_dead_executor_interval_seconds: HEARTBEAT_SECONDS,
                no_executors_grace_period_seconds: HEARTBEAT_SECONDS * 2,
                finished_job_state_clean_up_interval_seconds: 600,
                override_session_builder: Some(Arc::new(|config| Ok(with_functions(config)?))),
                override_physical_codec: Some(Arc::new(Codec::default())),
                ..SchedulerConfig::default()
            };
            let address = SocketAddr::new(bind, config.bind_port);
            say(&format!("The scheduler listens on http://{address}"));
            let run = async {
                ballista_scheduler::scheduler_process::start_server(
                    BallistaCluster::new_from_config(&config).await?,
                    address,
                    Arc::new(config),
                )
                .await
            };
            runtime::io().block_on(run).map_err(failed)
        }
        ClusterRole::Executor { scheduler, bind, host, port, control_port, cores } => {
            let ((scheduler_host, scheduler_port), scratch) =
                (crate::config::cluster_address(&scheduler)?, engine.scratch()?);
            let config = ExecutorProcessConfig {
                bind_host: if bind.is_ipv6() { format!("[{bind}]") } else { bind.to_string() },
                external_host: host.or((!bind.is_unspecified()).then(|| bind.to_string())),
                port: free_port(bind, port)?,
                grpc_port: free_port(bind, control_port)?,
                scheduler_host,
                scheduler_port,
                vcores: cores.unwrap_or_else(runtime::cores),
                work_dir: Some(scratch.path().join("shuffle").display().to_string()),
                memory_pool_size: Some(engine.memory().limit() as u64 / 4),
                executor_heartbeat_interval_seconds: HEARTBEAT_SECONDS,
                grpc_max_decoding_message_size: MAX_MESSAGE_BYTES,
                grpc_max_encoding_message_size: MAX_MESSAGE_BYTES,
                override_function_registry: Some(Arc::new((&with_functions(SessionConfig::new())?).into())),
                override_physical_codec: Some(Arc::new(Codec {
                    engine: Some(Arc::clone(&engine)),
                    ..Codec::default()
                })),
                override_execution_engine: Some(Arc::new(Supervisor {
                    engine,
                    stock: DefaultExecutionEngine::new(),
                    say,
                })),
                ..ExecutorProcessConfig::default()
            };
            say(&format!(
                "The executor listens on {}:{}, for the scheduler at {scheduler}",
                config.bind_host, config.port
            ));
            let stopped = runtime::io().block_on(start_executor_process(Arc::new(config)));
            stopped.map_err(|error| failed(error).context(format!("The executor for {scheduler} stopped")))
        }
    }
}

fn with_functions(config: SessionConfig) -> Result<SessionState> {
    functions::install(
        SessionStateBuilder::new().with_config(config).with_default_features(),
        crate::iceberg::types::UTC,
    )
}

fn free_port(bind: IpAddr, wanted: u16) -> Result<u16> {
    let taken = TcpListener::bind((bind, wanted)).and_then(|listener| listener.local_addr());
    taken
        .map(|address| address.port())
        .map_err(|error| Error::from(error).context(format!("Cannot listen on {bind}:{wanted}")))
}

/// Ballista reports an error as its debug text, inside its own words.
pub(super) fn failure(report: &str) -> Error {
    let quoted = |after: &str| {
        serde_json::Deserializer::from_str(&report.split_once(after)?.1.replace("\\'", "'"))
            .into_iter::<String>()
            .next()?
            .ok()
    };
    let message = quoted("message: ").unwrap_or_else(|| report.trim().into());
    Error {
        hint: quoted("hint: Some("),
        ..ErrorKind::Invalid.error(format!("The query failed on the cluster: {message}"))
    }
}

/// Runs each stage's sorts, groupings, joins and windows as they run locally: inside the memory limit.
struct Supervisor {
    engine: Arc<Engine>,
    stock: DefaultExecutionEngine,
    say: fn(&str),
}

impl ExecutionEngine for Supervisor {
    fn create_query_stage_exec(
        &self,
        job: JobId,
        stage: usize,
        task: usize,
        partitions: Vec<usize>,
        writer: Arc<dyn ExecutionPlan>,
        folder: &str,
        config: &SessionConfig,
    ) -> datafusion::error::Result<Arc<dyn QueryStageExecutor>> {
        (self.say)(&format!("Running task {task} of stage {stage} of job {job}"));
        let planner = Planner::new(Arc::clone(&self.engine), Session::default(), Arc::default(), Default::default())?;
        let inputs = writer
            .children()
            .into_iter()
            .map(|input| planner.supervised(Arc::clone(input)))
            .collect::<Result<_, _>>()?;
        let writer = writer.replace_children(inputs, ReplaceChildrenOptions::new(ChildrenPropertiesMode::Keep))?;
        Ok(Arc::new(Stage(self.stock.create_query_stage_exec(job, stage, task, partitions, writer, folder, config)?)))
    }
}

/// By this error the scheduler knows that an executor is gone, and runs its stages again. Our operators keep only the text.
fn lost_input(message: &str) -> Option<BallistaError> {
    let pattern =
        regex::Regex::new(r"(?s)from Executor (\S+), map_stage (\d+), map_partition (\d+), error desc: (.*)").ok()?;
    let [executor, stage, partition, reason] = pattern.captures(message)?.extract().1;
    Some(BallistaError::FetchFailed(executor.into(), stage.parse().ok()?, partition.parse().ok()?, reason.into()))
}

/// Words its errors as a local query would, for [`failure`] to find.
#[derive(Debug)]
struct Stage(Arc<dyn QueryStageExecutor>);

impl std::fmt::Display for Stage {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.0.fmt(f)
    }
}

#[async_trait::async_trait]
impl QueryStageExecutor for Stage {
    async fn execute_query_stage(
        &self,
        task: usize,
        context: Arc<TaskContext>,
    ) -> datafusion::error::Result<Vec<ShuffleWritePartition>> {
        self.0.execute_query_stage(task, context).await.map_err(|error| {
            let error = Error::from(error);
            lost_input(&error.message).map_or(error.into(), BallistaError::into_datafusion)
        })
    }

    fn collect_plan_metrics(&self) -> Vec<MetricsSet> {
        self.0.collect_plan_metrics()
    }
}
