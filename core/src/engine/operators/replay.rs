//! Rows that are already under way, as the input of a stock operator.

use std::fmt;
use std::sync::Arc;

use datafusion::common::internal_datafusion_err;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::error::Result;
use datafusion::execution::TaskContext;
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties};
use parking_lot::Mutex;

use super::{Plan, Rows};

pub(super) struct Replay {
    properties: Arc<PlanProperties>,
    partitions: Mutex<Vec<Option<Rows>>>,
}

impl Replay {
    /// Stands in for `original`, with its order and partitioning.
    pub fn like(original: &Plan, partitions: Vec<Rows>) -> Plan {
        Self::with(Arc::clone(original.properties()), partitions)
    }

    /// `partitions` is not empty.
    pub fn of(partitions: Vec<Rows>) -> Plan {
        let unknown = Partitioning::UnknownPartitioning(partitions.len());
        let equivalences = EquivalenceProperties::new(partitions[0].schema());
        let properties = PlanProperties::new(equivalences, unknown, EmissionType::Incremental, Boundedness::Bounded);
        Self::with(Arc::new(properties), partitions)
    }

    fn with(properties: Arc<PlanProperties>, partitions: Vec<Rows>) -> Plan {
        Arc::new(Self { properties, partitions: Mutex::new(partitions.into_iter().map(Some).collect()) })
    }
}

impl fmt::Debug for Replay {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl DisplayAs for Replay {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for Replay {
    fn name(&self) -> &str {
        "Replay"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        Vec::new()
    }

    fn with_new_children(self: Arc<Self>, _: Vec<Plan>) -> Result<Plan> {
        Ok(self)
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn execute(&self, partition: usize, _: Arc<TaskContext>) -> Result<Rows> {
        let rows = self.partitions.lock().get_mut(partition).and_then(Option::take);
        rows.ok_or_else(|| internal_datafusion_err!("partition {partition} was replayed twice"))
    }
}
