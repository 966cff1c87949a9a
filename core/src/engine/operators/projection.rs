//! Computes columns of text or lists a few rows at a time, since a small input can make a huge output.

use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::projection::ProjectionExec;
use futures::TryStreamExt;

use super::spill::block_bytes;
use super::{Plan, Rows, Work, rows};
use crate::error::{Error, Result};
use crate::runtime::rows_within;

const FIRST_ROWS: usize = 16;

pub(super) fn may_swell(plan: &Plan) -> bool {
    plan.downcast_ref::<ProjectionExec>().is_some_and(|projection| {
        let schema = projection.schema();
        let mut outputs = projection.expr().iter().zip(schema.fields());
        outputs.any(|(output, field)| {
            !output.expr.children().is_empty()
                && !field.data_type().is_primitive()
                && field.data_type() != &arrow::datatypes::DataType::Boolean
        })
    })
}

pub(super) fn projected(input: Rows, stock: &ProjectionExec, work: Work) -> Result<Rows> {
    let projector = stock.projection_expr().make_projector(&input.schema())?;
    let (schema, output_bytes) = (stock.schema(), 8 * block_bytes(&work));
    let state = (input, None::<arrow::array::RecordBatch>, FIRST_ROWS, projector, work.time, stock.schema());
    let batches =
        futures::stream::try_unfold(state, move |(mut input, rest, step, projector, time, schema)| async move {
            let Some(batch) = (if rest.is_some() { rest } else { input.try_next().await? }) else {
                return Ok::<_, Error>(None);
            };
            let (timer, taken) = (time.timer(), step.min(batch.num_rows()));
            let output = projector.project_batch(&batch.slice(0, taken))?;
            let output = arrow::array::RecordBatch::try_new(std::sync::Arc::clone(&schema), output.columns().to_vec())?;
            let step = if taken == 0 { step } else { rows_within(&output, output_bytes) };
            let rest = (taken < batch.num_rows()).then(|| batch.slice(taken, batch.num_rows() - taken));
            drop(timer);
            Ok(Some((output, (input, rest, step, projector, time, schema))))
        });
    Ok(rows(schema, batches))
}
