//! DataFusion, set up for one statement.

use std::sync::Arc;

use datafusion::execution::config::SessionConfig;
use datafusion::execution::disk_manager::{DiskManagerBuilder, DiskManagerMode};
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::execution::{SessionState, SessionStateBuilder};

use datafusion::optimizer::Analyzer;
use datafusion::physical_optimizer::optimizer::PhysicalOptimizer;

use super::operators::Resources;
use super::{Session, functions};
use crate::error::Result;
use crate::runtime;

/// The catalog and schema of temporary tables. No connection can have this name.
pub(super) const UNQUALIFIED: &str = "$session";

/// With less than this for each, partitions spend their time spilling and merging.
const MIN_PARTITION_BYTES: usize = 64 << 20;

pub(super) fn session_state(resources: &Resources, session: &Session) -> Result<SessionState> {
    let limit = resources.pool.memory.limit();
    let partitions = runtime::cores().min(limit / MIN_PARTITION_BYTES).max(1);
    let mut config = SessionConfig::new()
        .with_default_catalog_and_schema(UNQUALIFIED, UNQUALIFIED)
        .with_target_partitions(partitions);
    let options = config.options_mut();
    options.sql_parser.enable_ident_normalization = false;
    options.sql_parser.collect_spans = true;
    options.sql_parser.default_null_ordering = "nulls_last".into();
    // People expect `SELECT * FROM (… ORDER BY x) LIMIT 5` to keep that order.
    options.sql_parser.enable_subquery_sort_elimination = false;
    options.execution.time_zone = Some(session.time_zone.clone());
    // It only compares metadata, and a UUID column's can differ between the sides of a union.
    options.execution.skip_physical_aggregate_schema_check = true;

    // One shared table spares both sides a shuffle, until there are enough cores to build it apart.
    options.optimizer.hash_join_single_partition_threshold = if partitions <= 4 { usize::MAX } else { 64 << 20 };
    options.optimizer.hash_join_single_partition_threshold_rows = if partitions <= 4 { usize::MAX } else { 4 << 20 };
    // It finds the sort's key by name, and drops groups that a computed column of that name, or a window, still needs.
    options.optimizer.enable_topk_aggregation = false;
    // An array indexed by the key beats hashing even when it is mostly empty, if memory is plentiful.
    options.execution.perfect_hash_join_small_build_threshold = (limit / 512).min(32 << 20);

    let disk = DiskManagerBuilder::default()
        .with_mode(DiskManagerMode::Directories(vec![resources.scratch.path().into()]))
        .with_max_temp_directory_size(resources.scratch.limit);
    let analyzers = [vec![Arc::new(super::optimize::Subqueries) as _], Analyzer::new().rules].concat();
    // Scans take their filters in the logical plan, and this rule can mix up columns that share a name.
    let mut physical_rules = PhysicalOptimizer::new().rules;
    physical_rules.retain(|rule| rule.name() != "FilterPushdown");
    let pool = Arc::clone(&resources.pool);
    let runtime = RuntimeEnvBuilder::new().with_memory_pool(pool).with_disk_manager_builder(disk).build_arc()?;
    let mut state = functions::install(
        SessionStateBuilder::new()
            .with_config(config)
            .with_runtime_env(runtime)
            .with_default_features()
            .with_analyzer_rules(analyzers)
            .with_physical_optimizer_rules(physical_rules),
        &session.time_zone,
    )?;
    state.mark_start_execution();
    Ok(state)
}
