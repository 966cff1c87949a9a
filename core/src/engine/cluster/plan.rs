//! Plans a query for a cluster, and stands in for it as a table.

use std::sync::Arc;

use arrow::datatypes::{Fields, Schema, SchemaRef};
use async_trait::async_trait;
use ballista_core::extension::SessionConfigExt;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, ScalarValue};
use datafusion::datasource::{provider_as_source, source_as_provider};
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, TableType, lit};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::join_selection::JoinSelection;
use datafusion::physical_plan::ExecutionPlan;

use super::client::{ClusterJob, ClusterScan};
use super::{settle, shares};
use crate::engine::{Planner, optimize};
use crate::error::{ErrorKind, Result};

pub(super) async fn distributed(planner: &Planner, url: &str, plan: LogicalPlan) -> Result<LogicalPlan> {
    let is_distributed = |part: &LogicalPlan| {
        Ok(matches!(part, LogicalPlan::TableScan(scan) if source_as_provider(&scan.source)?.is::<ClusterRows>()))
    };
    if plan.exists(is_distributed)? {
        return Ok(plan);
    }
    let job = job_for(planner, url, with_scalars(planner, url, plan.clone()).await?).await?;
    let numbered: Fields = job
        .schema
        .fields()
        .iter()
        .enumerate()
        .map(|(index, field)| (**field).clone().with_name(format!("${index}")).with_nullable(true))
        .collect();
    let renamed = plan.schema().iter().zip(&numbered).map(|((table, field), own)| {
        Expr::Column(Column::from_name(own.name())).alias_qualified(table.cloned(), field.name())
    });
    let rows = ClusterRows { schema: Arc::new(Schema::new(numbered.clone())), job: Arc::new(job) };
    Ok(LogicalPlanBuilder::scan("$cluster", provider_as_source(Arc::new(rows)), None)?.project(renamed)?.build()?)
}

fn state_for(planner: &Planner) -> SessionState {
    let config = planner
        .state()
        .config()
        .clone()
        .upgrade_for_ballista()
        .with_target_partitions(planner.session.cluster_partitions)
        // Ballista avoids hash joins because DataFusion's cannot spill. Ours can.
        .set_bool("datafusion.optimizer.prefer_hash_join", true)
        // Each task runs alone, so rows cannot be dealt out among tasks.
        .with_round_robin_repartition(false)
        .set_usize("ballista.optimizer.broadcast_join_threshold_bytes", settle::BROADCAST_LIMIT)
        .with_ballista_grpc_client_max_message_size(super::codec::MAX_MESSAGE_BYTES as usize);
    let mut rules = planner.state().physical_optimizers().to_vec();
    let selection = rules.iter().position(|rule| rule.name() == JoinSelection::new().name()).unwrap_or(0);
    rules.insert(selection + 1, Arc::new(settle::ShuffleOuterJoins));
    let mut state = SessionStateBuilder::new_from_existing(planner.state().clone())
        .with_config(config)
        .with_physical_optimizer_rules(rules)
        .build();
    *state.execution_props_mut() = planner.state().execution_props().clone();
    state
}

async fn job_for(planner: &Planner, url: &str, plan: LogicalPlan) -> Result<ClusterJob> {
    let state = state_for(planner);
    let physical = async {
        settle::layout(
            optimize::physical_plan_with(state.clone(), state.optimize(&plan)?, |plan, _| {
                shares::in_place_of_scans(plan)
            })
            .await?,
        )
    };
    ClusterJob::new(
        url,
        physical.await.map_err(|error| crate::engine::diagnose::plainly(error, &state))?,
        state.config(),
        &planner.meter,
    )
}

/// Runs each scalar subquery that stands alone first. As a join, which is Ballista's way, one with several rows would be no error.
async fn with_scalars(planner: &Planner, url: &str, mut plan: LogicalPlan) -> Result<LogicalPlan> {
    loop {
        let mut found = None;
        plan.apply_with_subqueries(|part| {
            part.apply_expressions(|expr| {
                expr.apply(|expr| {
                    if let Expr::ScalarSubquery(inner) = expr
                        && inner.outer_ref_columns.is_empty()
                    {
                        found = Some(inner.clone());
                    }
                    Ok(TreeNodeRecursion::Continue)
                })
            })
        })?;
        let Some(inner) = found else { return Ok(plan) };
        let two_rows = LogicalPlanBuilder::from(Arc::clone(&inner.subquery)).limit(0, Some(2))?.build()?;
        let job = Arc::new(job_for(planner, url, Box::pin(with_scalars(planner, url, two_rows)).await?).await?);
        let rows = arrow::compute::concat_batches(
            &job.schema,
            &futures::TryStreamExt::try_collect::<Vec<_>>(Arc::clone(&job).rows(Arc::clone(&job.schema))).await?,
        )?;
        let value = match rows.num_rows() {
            0 => ScalarValue::try_new_null(rows.column(0).data_type())?,
            1 => ScalarValue::try_from_array(rows.column(0), 0)?,
            _ => return Err(ErrorKind::Invalid.error("A subquery that is used as a value gave more than one row")),
        };
        let replace = |expr: Expr| {
            Ok(if matches!(&expr, Expr::ScalarSubquery(other) if *other == inner) {
                Transformed::yes(lit(value.clone()))
            } else {
                Transformed::no(expr)
            })
        };
        let rewrite = |part: LogicalPlan| {
            let names = NamePreserver::new(&part);
            part.map_expressions(|expr| {
                let name = names.save(&expr);
                Ok(expr.transform_down(replace)?.update_data(|expr| name.restore(expr)))
            })
        };
        plan = plan.transform_down_with_subqueries(rewrite)?.data;
    }
}

#[derive(Debug)]
struct ClusterRows {
    schema: SchemaRef,
    job: Arc<ClusterJob>,
}

#[async_trait]
impl TableProvider for ClusterRows {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn table_type(&self) -> TableType {
        TableType::Temporary
    }

    async fn scan(
        &self,
        _: &dyn Session,
        projection: Option<&Vec<usize>>,
        _: &[Expr],
        _: Option<usize>,
    ) -> datafusion::error::Result<Arc<dyn ExecutionPlan>> {
        let columns = projection.cloned().unwrap_or_else(|| (0..self.schema.fields().len()).collect());
        Ok(Arc::new(ClusterScan::new(Arc::clone(&self.job), self.schema(), columns)?))
    }
}
