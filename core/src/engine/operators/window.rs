//! Window functions over sorted rows, a whole partition at a time. One that outgrows memory goes through the disk.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch, UInt64Array};
use arrow::compute::{SortOptions, concat, concat_batches, partition, take};
use arrow::datatypes::SchemaRef;
use arrow::row::{OwnedRow, RowConverter, SortField};
use datafusion::common::ScalarValue;
use datafusion::common::tree_node::TreeNode;
use datafusion::execution::memory_pool::MemoryReservation;
use datafusion::logical_expr::WindowFrameBound;
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use datafusion::physical_expr::expressions::Literal;
use datafusion::physical_expr::window::{PlainAggregateWindowExpr, SlidingAggregateWindowExpr, StandardWindowExpr};
use datafusion::physical_expr_common::utils::evaluate_expressions_to_arrays;
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowAggExec, WindowUDFExpr};
use datafusion::physical_plan::{ExecutionPlan, InputOrderMode, WindowExpr};
use futures::TryStreamExt;

use super::ranks::Ranks;
use super::replay::Replay;
use super::spill::Pile;
use super::{Plan, Rows, Work, frames, in_batches, rows};
use crate::error::{Error, Result};
use crate::runtime::batch_bytes;

pub(super) type Function = Arc<dyn WindowExpr>;

/// Most functions hold each row's result as a `ScalarValue` until the partition ends.
const BYTES_PER_RESULT: usize = 72;

/// The functions of a window operator, unless the stock one streams them as well as we could.
pub(super) fn functions_of(plan: &Plan) -> Option<Vec<Function>> {
    match plan.downcast_ref::<BoundedWindowAggExec>() {
        Some(bounded) => Some(bounded.window_expr().to_vec()).filter(|functions| {
            // Rows that have been through a sort can no longer give an early answer.
            let is_after_sort = plan.exists(|step| Ok(step.name().starts_with("SortExec"))).unwrap_or(false);
            bounded.input_order_mode == InputOrderMode::Sorted
                && (is_after_sort || !functions[0].partition_by().is_empty())
        }),
        None => Some(plan.downcast_ref::<WindowAggExec>()?.window_expr().to_vec()),
    }
}

struct Windows {
    input: Option<Rows>,
    source: Plan,
    schema: SchemaRef,
    functions: Vec<Function>,
    work: Work,
    memory: MemoryReservation,
    /// The rows so far of the partition that has not ended, and its key.
    open: Vec<RecordBatch>,
    open_on_disk: Option<Pile>,
    open_key: Option<OwnedRow>,
    ready: VecDeque<Rows>,
}

pub(super) fn evaluated(input: Rows, stock: &Plan, functions: Vec<Function>, work: Work) -> Rows {
    let windows = Windows {
        input: Some(input),
        source: Arc::clone(stock.children()[0]),
        schema: stock.schema(),
        functions,
        memory: work.reserve("A window's partition", true),
        work,
        open: Vec::new(),
        open_on_disk: None,
        open_key: None,
        ready: VecDeque::new(),
    };
    let parts = futures::stream::try_unfold(windows, async |mut windows| {
        while windows.ready.is_empty()
            && let Some(input) = &mut windows.input
        {
            match input.try_next().await? {
                Some(batch) if batch.num_rows() == 0 => {}
                Some(batch) => windows.add(&batch).await?,
                None => {
                    windows.input = None;
                    windows.close().await?;
                }
            }
        }
        Ok::<_, Error>(windows.ready.pop_front().map(|part| (part.err_into(), windows)))
    });
    rows(stock.schema(), parts.try_flatten())
}

impl Windows {
    async fn add(&mut self, batch: &RecordBatch) -> Result<()> {
        let keys = evaluate_expressions_to_arrays(self.functions[0].partition_by(), batch)?;
        if keys.is_empty() {
            return self.extend(batch.clone());
        }
        let fields =
            keys.iter().map(|key| SortField::new_with_options(key.data_type().clone(), SortOptions::default()));
        let converter = RowConverter::new(fields.collect())?;
        let key_at = |row| -> Result<_> {
            let key: Vec<_> = keys.iter().map(|key| key.slice(row, 1)).collect();
            Ok(Some(converter.convert_columns(&key)?.row(0).owned()))
        };
        let (partitions, mut first) = (partition(&keys)?.ranges(), 0);
        if self.open_key == key_at(0)? {
            self.extend(batch.slice(0, partitions[0].end))?;
            first = 1;
        }
        let Some((last, whole)) = partitions[first..].split_last() else { return Ok(()) };
        self.close().await?;
        if let Some(start) = whole.first().map(|partition| partition.start) {
            let whole: Vec<_> = whole.iter().map(|partition| partition.start - start..partition.end - start).collect();
            self.evaluate(batch.slice(start, last.start - start), &whole)?;
        }
        self.open_key = key_at(last.start)?;
        self.extend(batch.slice(last.start, last.len()))
    }

    fn extend(&mut self, batch: RecordBatch) -> Result<()> {
        if self.open_on_disk.is_none() {
            match self.memory.try_grow(2 * batch_bytes(&batch) + BYTES_PER_RESULT * batch.num_rows()) {
                Ok(()) => {}
                Err(_) if self.functions.iter().all(|one| one.uses_bounded_memory() || total_of(one).is_some()) => {
                    self.open_on_disk = Some(Pile::new(batch.schema(), &self.work)?);
                }
                Err(error) => return Err(error.into()),
            }
        }
        self.open.push(batch);
        if let Some(pile) = &mut self.open_on_disk {
            self.open.drain(..).try_for_each(|batch| pile.push(&batch))?;
            self.memory.free();
        }
        Ok(())
    }

    async fn close(&mut self) -> Result<()> {
        if let Some(pile) = self.open_on_disk.take() {
            let part = through_disk(pile, &self.source, self.functions.clone(), Arc::clone(&self.schema), &self.work);
            self.ready.push_back(part.await?);
        } else if !self.open.is_empty() {
            let partition = concat_batches(&self.source.schema(), &std::mem::take(&mut self.open))?;
            let all = 0..partition.num_rows();
            self.evaluate(partition, &[all])?;
            self.memory.free();
        }
        Ok(())
    }

    fn evaluate(&mut self, batch: RecordBatch, partitions: &[Range<usize>]) -> Result<()> {
        let (_timer, mut columns) = (self.work.time.timer(), batch.columns().to_vec());
        for function in &self.functions {
            columns.push(match in_one_pass(function, &batch, partitions)? {
                Some(results) => results,
                None => {
                    let parts = partitions.iter().map(|rows| function.evaluate(&batch.slice(rows.start, rows.len())));
                    concat(&parts.collect::<Result<Vec<_>, _>>()?.iter().map(AsRef::as_ref).collect::<Vec<_>>())?
                }
            });
        }
        self.ready.push_back(in_batches(RecordBatch::try_new(Arc::clone(&self.schema), columns)?, &self.work));
        Ok(())
    }
}

/// The results for many partitions at once. `None` if the function must be run on each.
fn in_one_pass(function: &Function, batch: &RecordBatch, partitions: &[Range<usize>]) -> Result<Option<ArrayRef>> {
    if let Some(ranks) = Ranks::of(function) {
        return ranked(ranks, function, batch, partitions).map(Some);
    }
    let (Some(udf), frame) = (udf_of(function), function.get_window_frame()) else {
        return frames::aggregated(function, batch, partitions);
    };
    // Nothing but its debug text shows whether it runs backwards or skips NULLs.
    let is_plain = || format!("{udf:?}").ends_with("is_reversed: false, ignore_nulls: false }");
    let holds_first_row =
        frame.start_bound.is_unbounded() && !matches!(frame.end_bound, WindowFrameBound::Preceding(_));
    Ok(match udf.fun().name() {
        "first_value" if holds_first_row && is_plain() => {
            let firsts = partitions.iter().flat_map(|rows| rows.clone().map(|_| rows.start as u64));
            Some(take(&function.evaluate_args(batch)?[0], &UInt64Array::from(Vec::from_iter(firsts)), None)?)
        }
        "lag" | "lead" if let Some(shift) = shift_of(udf).filter(|_| is_plain()) => {
            let source = |row: usize, rows: &Range<usize>| {
                Some(row.checked_add_signed(shift).filter(|row| rows.contains(row))? as u64)
            };
            let sources = partitions.iter().flat_map(|rows| rows.clone().map(move |row| source(row, rows)));
            Some(take(&function.evaluate_args(batch)?[0], &UInt64Array::from(Vec::from_iter(sources)), None)?)
        }
        _ => None,
    })
}

/// How many rows ahead a `lead` or `lag` looks, if it has no default.
fn shift_of(udf: &WindowUDFExpr) -> Option<isize> {
    let rows = match udf.args() {
        [_] => 1,
        [_, rows] if let ScalarValue::Int64(rows) = rows.downcast_ref::<Literal>()?.value() => {
            (*rows)?.try_into().ok()?
        }
        _ => return None,
    };
    if udf.fun().name() == "lead" { Some(rows) } else { isize::checked_neg(rows) }
}

fn ranked(mut ranks: Ranks, function: &Function, batch: &RecordBatch, partitions: &[Range<usize>]) -> Result<ArrayRef> {
    let (mut starts_partition, mut starts_tie) = (vec![false; batch.num_rows()], vec![false; batch.num_rows()]);
    partitions.iter().for_each(|rows| starts_partition[rows.start] = true);
    if ranks.minds_ties && !function.order_by().is_empty() {
        let order: Vec<_> = function.order_by_columns(batch)?.into_iter().map(|key| key.values).collect();
        partition(&order)?.ranges().iter().for_each(|tie| starts_tie[tie.start] = true);
    }
    Ok(ranks.next(&starts_partition, &starts_tie))
}

pub(super) fn udf_of(function: &Function) -> Option<&WindowUDFExpr> {
    function.as_any().downcast_ref::<StandardWindowExpr>()?.get_standard_func_expr().as_any().downcast_ref()
}

pub(super) fn unfiltered_aggregate(function: &Function) -> Option<&AggregateFunctionExpr> {
    let plain = function.as_any().downcast_ref().map(PlainAggregateWindowExpr::get_aggregate_expr);
    let aggregate = plain.or(function.as_any().downcast_ref().map(SlidingAggregateWindowExpr::get_aggregate_expr));
    // Nothing but its debug text shows whether it has a FILTER.
    aggregate.filter(|_| format!("{function:?}").ends_with("filter: None }"))
}

/// The aggregate, if the function is one over every row of its partition.
fn total_of(function: &Function) -> Option<&AggregateFunctionExpr> {
    let frame = function.get_window_frame();
    (frame.start_bound.is_unbounded() && frame.end_bound.is_unbounded()).then(|| unfiltered_aggregate(function))?
}

/// One pass for the totals, and another in which the stock operator streams the other functions.
async fn through_disk(
    pile: Pile,
    source: &Plan,
    functions: Vec<Function>,
    schema: SchemaRef,
    work: &Work,
) -> Result<Rows> {
    let (mut totals, memory) = (Vec::new(), work.reserve("A window's aggregate", false));
    for function in &functions {
        let Some(aggregate) = total_of(function) else {
            totals.push(None);
            continue;
        };
        let (mut accumulator, mut batches) = (aggregate.create_accumulator()?, pile.clone().into_rows());
        while let Some(batch) = batches.try_next().await? {
            accumulator.update_batch(&function.evaluate_args(&batch)?)?;
            memory.try_resize(accumulator.size())?;
        }
        totals.push(Some(accumulator.evaluate()?));
    }
    let running: Vec<_> = functions.into_iter().filter(|function| total_of(function).is_none()).collect();
    let (width, mut batches) = (pile.schema.fields().len(), pile.into_rows());
    if !running.is_empty() {
        let stock =
            BoundedWindowAggExec::try_new(running, Replay::like(source, vec![batches]), InputOrderMode::Sorted, false)?;
        batches = stock.execute(0, Arc::clone(&work.context))?;
    }
    let output = Arc::clone(&schema);
    let with_totals = batches.err_into().and_then(move |batch| {
        let (mut columns, mut running) = (batch.columns()[..width].to_vec(), batch.columns()[width..].iter().cloned());
        let filled = totals.iter().try_for_each(|total| {
            let total = total.as_ref().map(|total| total.to_array_of_size(batch.num_rows())).transpose()?;
            columns.extend(total.or_else(|| running.next()));
            Ok::<_, Error>(())
        });
        futures::future::ready(filled.and_then(|()| Ok(RecordBatch::try_new(Arc::clone(&output), columns)?)))
    });
    Ok(rows(schema, with_totals))
}
