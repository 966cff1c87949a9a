//! What Lakelens adds to DataFusion's optimiser.

mod bands;
mod by_day;
mod by_text;
mod distincts;
mod estimate;
mod filter_routes;
mod firsts;
mod input_order;
mod join_order;
mod lookups;
mod not_in;
mod ordered_lists;
mod parts;
mod random_order;
mod small_distincts;
mod subqueries;

use std::sync::Arc;

use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::ExecutionPlan;

use estimate::Estimator;
pub(super) use subqueries::Subqueries;

pub(super) async fn physical_plan(state: SessionState, plan: &LogicalPlan) -> Result<Arc<dyn ExecutionPlan>> {
    let optimized = small_distincts::optimized(&state, plan).await?.map_or_else(|| state.optimize(plan), Ok)?;
    // These bring in functions that could not be sent to a cluster.
    let for_this_process = |plan, state: &SessionState| {
        lookups::put_in(bands::by_number(ordered_lists::sort_afterwards(firsts::by_rank(plan)?)?)?, state)
    };
    physical_plan_with(state, optimized, for_this_process).await
}

/// For a plan that DataFusion has optimised. `adapt` gets it once our own rewrites are done too.
pub(super) async fn physical_plan_with(
    mut state: SessionState,
    plan: LogicalPlan,
    adapt: fn(LogicalPlan, &SessionState) -> Result<LogicalPlan>,
) -> Result<Arc<dyn ExecutionPlan>> {
    let mut plan = not_in::without_nulls(crate::remote::push_down(plan)?).await?;
    // Without a size for every input, DataFusion's own choice of build sides stands.
    if let Some(estimator) = Estimator::for_joins_in(&plan).await? {
        let reordered = join_order::reorder(plan.clone(), &estimator);
        let trimmed = reordered.and_then(|plan| parts::without_spare_columns(plan, &state));
        // Names that were apart in the written order can clash in another.
        if let Ok(better) = trimmed {
            plan = better;
            state.config_mut().options_mut().optimizer.join_reordering = false;
        }
    }
    let plan = adapt(random_order::draw_once(distincts::regroup(plan, &state)?)?, &state)?;
    input_order::keep(filter_routes::drop_strays(state.query_planner().create_physical_plan(&plan, &state).await?)?)
}
