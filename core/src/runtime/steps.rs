//! A running plan as plain data: each operator, and what it has done so far.

use std::sync::Arc;
use std::time::Duration;

use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::display::DisplayableExecutionPlan;
use datafusion::physical_plan::metrics::MetricsSet;

use super::memory::{MEMORY_METRIC, PEAK_MEMORY_METRIC};

const MAX_DETAIL_BYTES: usize = 600;

/// One operator. Its inputs follow it in the list, one level deeper.
#[derive(Clone, Debug, Default)]
pub struct PlanStep {
    pub depth: usize,
    pub name: String,
    pub detail: String,
    pub rows: u64,
    /// Added up over all cores.
    pub time: Duration,
    pub memory_bytes: u64,
    pub peak_memory_bytes: u64,
    pub spilled_bytes: u64,
}

/// Putting the details in words is slow for a large plan, so it is done only if `with_details`.
pub(super) fn steps(plan: &Arc<dyn ExecutionPlan>, with_details: bool) -> Vec<PlanStep> {
    let (mut steps, mut pending) = (Vec::new(), vec![(plan, 0)]);
    while let Some((plan, depth)) = pending.pop() {
        let metrics = plan.metrics().unwrap_or_default();
        let line = with_details.then(|| DisplayableExecutionPlan::new(plan.as_ref()).one_line().to_string());
        let detail = line.as_ref().and_then(|line| Some(line.split_once(": ")?.1.trim())).unwrap_or_default();
        steps.push(PlanStep {
            depth,
            name: plain_name(plan.name(), plan.fetch().is_some()),
            detail: without_places(&detail[..detail.floor_char_boundary(MAX_DETAIL_BYTES)]),
            rows: metrics.output_rows().unwrap_or(0) as u64,
            time: Duration::from_nanos(metrics.elapsed_compute().unwrap_or(0) as u64),
            memory_bytes: sum(&metrics, MEMORY_METRIC),
            peak_memory_bytes: sum(&metrics, PEAK_MEMORY_METRIC),
            spilled_bytes: metrics.spilled_bytes().unwrap_or(0) as u64,
        });
        pending.extend(plan.children().into_iter().rev().map(|child| (child, depth + 1)));
    }
    steps
}

/// DataFusion writes each column with its place, as in `price@3`.
fn without_places(detail: &str) -> String {
    let part = |(index, part): (usize, &str)| match part.trim_start_matches(|c: char| c.is_ascii_digit()) {
        _ if index == 0 => part.to_owned(),
        rest if rest.len() < part.len() => rest.to_owned(),
        _ => format!("@{part}"),
    };
    detail.split('@').enumerate().map(part).collect()
}

fn sum(metrics: &MetricsSet, name: &str) -> u64 {
    metrics.sum_by_name(name).map_or(0, |value| value.as_usize() as u64)
}

fn plain_name(operator: &str, has_limit: bool) -> String {
    match operator.split('(').next().unwrap_or(operator).trim_end_matches("Exec") {
        "Sort" if has_limit => "Top rows",
        "SortPreservingMerge" => "Merge",
        "HashJoin" => "Hash join",
        "NestedLoopJoin" => "Loop join",
        "CrossJoin" => "Cross join",
        "WindowAgg" | "BoundedWindowAgg" => "Window",
        "Projection" => "Compute",
        "Repartition" => "Shuffle",
        "CoalescePartitions" => "Gather",
        "GlobalLimit" | "LocalLimit" => "Limit",
        "IcebergScan" => "Scan table",
        "RemoteScan" => "Ask the database",
        "ClusterScan" => "Run on the cluster",
        "FileScan" => "Scan files",
        "StreamingTable" | "DataSource" | "LazyMemory" | "PlaceholderRow" => "Rows",
        other => other,
    }
    .into()
}
