//! The steps of a grouping, each run by DataFusion's operator or by one of ours that suits its keys.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion::physical_plan::InputOrderMode;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode, PhysicalGroupBy};
use futures::{StreamExt, TryStreamExt};

use super::replay::Replay;
use super::slices::in_rounds;
use super::{Plan, Rows, Work, deferred, rollup, rows, slot_groups, with_inputs};
use crate::error::Result;

/// From raw rows to states. A table that has taken its small share of memory passes its groups on and starts again.
pub(super) fn first_step(step: &Plan, raw: Rows, work: Work) -> Rows {
    let aggregates = step.downcast_ref().map_or(&[][..], AggregateExec::aggr_expr);
    // A sketch is large, but does not grow with its rows.
    let has_sketch = aggregates.iter().any(|aggregate| aggregate.fun().name() == "approx_distinct");
    let room = (work.limit() / 32).min(if has_sketch { 256 << 20 } else { 16 << 20 });
    // Such an aggregate is called once for each group of each batch.
    let goes_group_by_group = aggregates.iter().any(|aggregate| !aggregate.groups_accumulator_supported());
    let (step, raw) = (Arc::clone(step), if goes_group_by_group { in_rounds(raw, &work) } else { raw });
    deferred(step.schema(), async move {
        let (hashing, paid) = (Arc::clone(&step), work.clone());
        let by_hashing = move |raw| {
            let stock = |raw| Ok(with_inputs(&hashing, vec![Replay::of(vec![raw])])?.execute(0, paid.capped(room))?);
            timed_but_for(raw, stock, &paid)
        };
        match step.downcast_ref() {
            Some(stock) if rollup::suits(stock) => rollup::states(&step, stock, raw, work),
            Some(stock) if slot_groups::suits(stock) => {
                slot_groups::states(stock, raw, (work.limit() / 32).min(room.max(64 << 20)), work, by_hashing)
            }
            _ => by_hashing(raw),
        }
    })
}

/// A grouping whose rows come in no useful order, and whose aggregates ask for none.
pub(super) fn unordered(plan: &Plan) -> Option<&AggregateExec> {
    plan.downcast_ref::<AggregateExec>().filter(|stock| {
        !stock.group_expr().is_empty()
            && *stock.input_order_mode() == InputOrderMode::Linear
            && stock.limit_options().is_none()
            && stock.aggr_expr().iter().all(|aggregate| aggregate.order_bys().is_empty())
    })
}

pub(super) fn is_first_step(plan: &Plan) -> bool {
    unordered(plan).is_some_and(|stock| *stock.mode() == AggregateMode::Partial)
}

/// A step with the aggregates of `stock`, whose input is given when it runs. Only a first step applies their filters.
pub(super) fn step_like(
    stock: &AggregateExec,
    mode: AggregateMode,
    keys: PhysicalGroupBy,
    input: SchemaRef,
) -> Result<Plan> {
    let filters = stock.filter_expr().iter().map(|filter| filter.clone().filter(|_| mode == AggregateMode::Partial));
    let (aggregates, stand_in) = (stock.aggr_expr().to_vec(), Replay::of(vec![rows(input, futures::stream::empty())]));
    Ok(Arc::new(AggregateExec::try_new(
        mode,
        keys,
        aggregates,
        filters.collect::<Vec<_>>(),
        stand_in,
        stock.input_schema(),
    )?))
}

/// Runs a step on rows that are at hand, in memory that has been paid for.
pub(super) fn run(step: &Plan, states: Rows, work: &Work) -> Result<Rows> {
    timed_but_for(
        states,
        |states| Ok(with_inputs(step, vec![Replay::of(vec![states])])?.execute(0, work.prepaid())?),
        work,
    )
}

/// Counts the time that `step` takes over `input` as the operator's own, without that of the input.
fn timed_but_for(mut input: Rows, step: impl FnOnce(Rows) -> Result<Rows>, work: &Work) -> Result<Rows> {
    let (below, time) = (datafusion::physical_plan::metrics::Time::new(), work.time.clone());
    let (clock, schema) = (below.clone(), input.schema());
    let input = futures::stream::poll_fn(move |context| {
        let _timer = clock.timer();
        input.poll_next_unpin(context)
    });
    let mut output = step(rows(schema, input.err_into()))?;
    let schema = output.schema();
    let output = futures::stream::poll_fn(move |context| {
        let (started, before) = (std::time::Instant::now(), below.value());
        let polled = output.poll_next_unpin(context);
        time.add_duration(
            started.elapsed().saturating_sub(std::time::Duration::from_nanos((below.value() - before) as u64)),
        );
        polled
    });
    Ok(rows(schema, output.err_into()))
}
