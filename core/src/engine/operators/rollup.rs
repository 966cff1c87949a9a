//! The first step of a `ROLLUP` or `CUBE`: rows are grouped once, by every key, and the coarser groups merge those.
//!
//! DataFusion groups every row once for each set.

use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode, PhysicalGroupBy, evaluate_group_by};
use futures::{StreamExt, TryStreamExt, stream};

use super::steps::{first_step, run, step_like};
use super::{Plan, Rows, Work, rows};
use crate::error::{Error, Result};

/// Whether one of its several sets has every key.
pub(super) fn suits(stock: &AggregateExec) -> bool {
    let sets = stock.group_expr().groups();
    sets.len() > 1 && sets.iter().any(|left_out| !left_out.contains(&true))
}

pub(super) fn states(step: &Plan, stock: &AggregateExec, raw: Rows, work: Work) -> Result<Rows> {
    let (sets, schema) = (stock.group_expr(), stock.schema());
    let every_key = PhysicalGroupBy::new_single(sets.expr().to_vec());
    let columns = every_key.as_final().expr().to_vec();
    let finest = step_like(stock, AggregateMode::Partial, every_key, raw.schema())?;
    let reduce = step_like(stock, AggregateMode::PartialReduce, sets.as_final(), Arc::clone(&schema))?;
    let sets = PhysicalGroupBy::new(columns, sets.null_expr().to_vec(), sets.groups().to_vec(), true);
    // The grand total has a row even when the input has none.
    let of_no_rows = run(step, rows(raw.schema(), stream::empty()), &work)?;

    let merged = first_step(&finest, raw, work.clone()).err_into().map(move |finest: Result<RecordBatch>| {
        let (finest, reduce, work) = (finest?, Arc::clone(&reduce), work.clone());
        let (keys_by_set, states) =
            (evaluate_group_by(&sets, &finest)?, finest.columns()[sets.expr().len()..].to_vec());
        let merge = move |keys| {
            let batch = RecordBatch::try_new(reduce.schema(), [keys, states.clone()].concat())?;
            Ok::<_, Error>(run(&reduce, rows(reduce.schema(), stream::iter([Ok(batch)])), &work)?.err_into::<Error>())
        };
        Ok::<_, Error>(stream::iter(keys_by_set).map(merge).try_flatten())
    });
    Ok(rows(schema, merged.try_flatten().chain(of_no_rows.err_into())))
}
