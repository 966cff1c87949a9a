//! Settles how each join and union is spread, before Ballista sees it. Left to itself it gives wrong rows:
//!
//! - It shuffles a broadcast join that it dislikes, and swaps sides, without telling the operators above.
//! - It splits a loop join whose left rows must be seen by all of the right.
//! - It loses rows, or never ends, when a task takes nothing from some branch of a union.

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
use datafusion::physical_plan::joins::{CrossJoinExec, HashJoinExec, NestedLoopJoinExec, PartitionMode};
use datafusion::physical_plan::statistics::StatisticsArgs;
use datafusion::physical_plan::union::UnionExec;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, Distribution, ExecutionPlan, ExecutionPlanProperties, InputDistributionRequirements,
    Partitioning, PlanProperties, replace_children_if_necessary,
};

type Plan = Arc<dyn ExecutionPlan>;

/// Ballista's limit for a broadcast. Only [`Role::Broadcast`] is below it.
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
pub(super) fn layout(plan: Plan) -> Result<Plan> {
    let settle = |plan: Plan| {
        let (is_broadcast, is_gathered) = if let Some(join) = plan.downcast_ref::<HashJoinExec>() {
            (*join.partition_mode() == PartitionMode::CollectLeft, join.null_aware)
        } else if let Some(join) = plan.downcast_ref::<NestedLoopJoinExec>() {
            (false, !can_broadcast(*join.join_type()))
        } else if plan.is::<CrossJoinExec>() {
            (false, false)
        } else if plan.is::<UnionExec>() {
            let branch = |input: &Plan| Arc::new(Marked::new(Role::Branch, Arc::clone(input))) as Plan;
            return UnionExec::try_new(plan.children().into_iter().map(branch).collect()).map(Transformed::yes);
        } else {
            return Ok(Transformed::no(plan));
        };
        let (mut left, mut right) = (Arc::clone(plan.children()[0]), Arc::clone(plan.children()[1]));
        if is_broadcast {
            left = Arc::new(Marked::new(Role::Broadcast, left));
        }
        if is_gathered && right.output_partitioning().partition_count() > 1 {
            right = Arc::new(CoalescePartitionsExec::new(right));
        }
        let right = Arc::new(Marked::new(if is_gathered { Role::Gathered } else { Role::Probe }, right));
        replace_children_if_necessary(plan, vec![left, right]).map(Transformed::yes)
    };
    Ok(plan.transform_up(settle)?.data)
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Role {
    /// Claims to be tiny.
    Broadcast,
    /// Has no size, so that it is not swapped with the other side.
    Probe,
    /// A probe side that must stay one partition.
    Gathered,
    /// Never has no partitions, so that it gets a stage of its own.
    Branch,
}

impl Role {
    pub const ALL: [Self; 4] = [Self::Broadcast, Self::Probe, Self::Gathered, Self::Branch];
}

/// Passes its rows on, and tells Ballista what keeps the operator above as it is.
#[derive(Debug)]
pub(super) struct Marked {
    pub role: Role,
    input: Plan,
    properties: Arc<PlanProperties>,
}

impl Marked {
    pub fn new(role: Role, input: Plan) -> Self {
        let mut properties = Arc::clone(input.properties());
        if role == Role::Branch && properties.partitioning.partition_count() == 0 {
            Arc::make_mut(&mut properties).partitioning = Partitioning::UnknownPartitioning(1);
        }
        Self { role, input, properties }
    }
}

impl DisplayAs for Marked {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Marked: {:?}", self.role)
    }
}

impl ExecutionPlan for Marked {
    fn name(&self) -> &str {
        "Marked"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        vec![&self.input]
    }

    fn maintains_input_order(&self) -> Vec<bool> {
        vec![true]
    }

    fn input_distribution_requirements(&self) -> InputDistributionRequirements {
        InputDistributionRequirements::new(vec![match self.role {
            Role::Gathered => Distribution::SinglePartition,
            _ => Distribution::UnspecifiedDistribution,
        }])
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Plan>) -> Result<Plan> {
        Ok(Arc::new(Self::new(self.role, children.remove(0))))
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn statistics_from_inputs(&self, _: &[Arc<Statistics>], _: &StatisticsArgs) -> Result<Arc<Statistics>> {
        let bytes =
            if self.role == Role::Broadcast { Precision::Inexact(BROADCAST_LIMIT - 1) } else { Precision::Absent };
        Ok(Arc::new(Statistics::new_unknown(&self.schema()).with_total_byte_size(bytes)))
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        self.input.execute(partition, context)
    }
}
