//! Settles how each join is spread before Ballista sees it.
//!
//! Ballista turns a broadcast join that it dislikes into a shuffled one, without telling the operators above, which
//! then give wrong rows. And it splits a loop join whose left rows must be seen by all of the right.

use std::fmt;
use std::sync::Arc;

use datafusion::common::config::ConfigOptions;
use datafusion::common::stats::Precision;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{JoinType, Statistics};
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::joins::{HashJoinExec, NestedLoopJoinExec, PartitionMode};
use datafusion::physical_plan::statistics::StatisticsArgs;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, PlanProperties, replace_children_if_necessary,
};

type Plan = Arc<dyn ExecutionPlan>;

/// Ballista's limit for a broadcast. Only [`Broadcast`] is below it.
pub(super) const BROADCAST_LIMIT: usize = 2;

/// Whether each right row alone decides what the join gives.
fn can_broadcast(kind: JoinType) -> bool {
    matches!(kind, JoinType::Inner | JoinType::Right | JoinType::RightSemi | JoinType::RightAnti | JoinType::RightMark)
}

/// Runs before the shuffles are placed.
#[derive(Debug)]
pub(super) struct ShuffleOuterJoins;

impl PhysicalOptimizerRule for ShuffleOuterJoins {
    fn optimize(&self, plan: Plan, _: &ConfigOptions) -> Result<Plan> {
        let shuffle = |plan: Plan| match plan.downcast_ref::<HashJoinExec>() {
            Some(join) if !can_broadcast(*join.join_type()) && !join.null_aware => {
                join.builder().with_partition_mode(PartitionMode::Partitioned).build_exec().map(Transformed::yes)
            }
            _ => Ok(Transformed::no(plan)),
        };
        Ok(plan.transform_up(shuffle)?.data)
    }

    fn name(&self) -> &str {
        "shuffle_outer_joins"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

/// Runs last.
pub(super) fn settle(plan: Plan) -> Result<Plan> {
    let gathered = |input: &Plan| match input.output_partitioning().partition_count() {
        1 => Arc::clone(input),
        _ => Arc::new(CoalescePartitionsExec::new(Arc::clone(input))),
    };
    let settle = |plan: Plan| {
        let inputs = match (plan.downcast_ref::<HashJoinExec>(), plan.downcast_ref::<NestedLoopJoinExec>()) {
            (Some(join), _) if *join.partition_mode() == PartitionMode::CollectLeft => {
                let right = if join.null_aware { gathered(join.right()) } else { Arc::clone(join.right()) };
                vec![Arc::new(Broadcast(Arc::clone(join.left()))) as Plan, right]
            }
            (_, Some(join)) if !can_broadcast(*join.join_type()) => {
                vec![Arc::clone(join.left()), gathered(join.right())]
            }
            _ => return Ok(Transformed::no(plan)),
        };
        replace_children_if_necessary(plan, inputs).map(Transformed::yes)
    };
    Ok(plan.transform_up(settle)?.data)
}

/// Passes its rows on, and tells Ballista that they are few.
#[derive(Debug)]
pub(super) struct Broadcast(pub Plan);

impl DisplayAs for Broadcast {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for Broadcast {
    fn name(&self) -> &str {
        "Broadcast"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.0.properties()
    }

    fn children(&self) -> Vec<&Plan> {
        vec![&self.0]
    }

    fn maintains_input_order(&self) -> Vec<bool> {
        vec![true]
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Plan>) -> Result<Plan> {
        Ok(Arc::new(Self(children.remove(0))))
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn statistics_from_inputs(&self, _: &[Arc<Statistics>], _: &StatisticsArgs) -> Result<Arc<Statistics>> {
        Ok(Arc::new(
            Statistics::new_unknown(&self.schema()).with_total_byte_size(Precision::Inexact(BROADCAST_LIMIT - 1)),
        ))
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        self.0.execute(partition, context)
    }
}
