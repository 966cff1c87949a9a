//! Rows that are only filtered and computed leave in the order they came, as people expect of a file or a result.
//!
//! DataFusion would deal the batches of an ordered source out to the cores, and gather them as they finish.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::execution_plan::{ChildrenPropertiesMode, ReplaceChildrenOptions};
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::limit::{GlobalLimitExec, LocalLimitExec};
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties, Partitioning};

use crate::files::FileScan;

type Plan = Arc<dyn ExecutionPlan>;

pub(super) fn keep(plan: Plan) -> Result<Plan> {
    if let Some(whole) = undealt(&plan)? {
        return Ok(whole);
    }
    // A limit, or a window without an order of its own, also takes rows as they come.
    let gathered = |plan: Plan| {
        let ordered = plan.is::<CoalescePartitionsExec>().then(|| undealt(&plan)).transpose()?.flatten();
        Ok(ordered.map_or(Transformed::no(plan), Transformed::yes))
    };
    Ok(plan.transform_down(gathered)?.data)
}

/// `None` unless the plan is such a chain over a source with one partition.
fn undealt(plan: &Plan) -> Result<Option<Plan>> {
    if let Some(files) = plan.downcast_ref::<FileScan>() {
        return Ok(Some(files.in_order()));
    }
    let [input] = plan.children()[..] else {
        return Ok(
            (plan.children().is_empty() && plan.output_partitioning().partition_count() == 1).then(|| Arc::clone(plan))
        );
    };
    let is_dealing =
        plan.is::<RepartitionExec>() && matches!(plan.output_partitioning(), Partitioning::RoundRobinBatch(_));
    let is_link = plan.is::<ProjectionExec>()
        || plan.is::<FilterExec>()
        || plan.is::<CoalescePartitionsExec>()
        || plan.is::<GlobalLimitExec>()
        || plan.is::<LocalLimitExec>()
        || plan.name() == "CooperativeExec";
    let Some(input) = (is_dealing || is_link).then(|| undealt(input)).transpose()?.flatten() else { return Ok(None) };
    let options = ReplaceChildrenOptions::new(ChildrenPropertiesMode::Recompute);
    Ok(Some(if is_dealing { input } else { Arc::clone(plan).replace_children(vec![input], options)? }))
}
