//! Groups in slices by key. Each slice's hash table fits a core's cache, and slices wait on disk when memory is short.
//!
//! DataFusion builds one table for each partition, which misses the cache on every row, and spills by sorting it.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use datafusion::common::hash_utils::{RandomState, create_hashes};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr_common::utils::evaluate_expressions_to_arrays;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode, AggregateOutputMode};
use datafusion::physical_plan::repartition::{REPARTITION_RANDOM_STATE, RepartitionExec};
use datafusion::physical_plan::{ExecutionPlanProperties, Partitioning};
use futures::future::{BoxFuture, Shared, try_join_all};
use futures::{FutureExt, StreamExt, TryStreamExt};
use parking_lot::Mutex;

use super::replay::Replay;
use super::slices::{Cutter, Slice, transposed};
use super::steps::{first_step, run, step_like, unordered};
use super::{Plan, Rows, Work, deferred, hashed_groups, in_batches, rows, with_inputs};
use crate::error::{Error, Result};
use crate::runtime;

pub(super) const NAME: &str = "A grouping";
const SLICES: usize = 128;
/// Slices with fewer rows than this are grouped together.
const MIN_TABLE_ROWS: usize = 32 << 10;
/// A hash table, with its states, its keys and their room to grow, takes this many times the bytes of its rows.
const TABLE_FACTOR: usize = 3;
/// A slice that is still too large after this many cuts holds few groups with large states.
const MAX_CUTS: u64 = 3;
/// Keeps lists within 32-bit offsets, and a cancel from waiting long.
const MAX_HASHED_BYTES: usize = 128 << 20;
const FIRST_REDUCTION_BYTES: usize = 64 << 20;

type Keys = Vec<Arc<dyn PhysicalExpr>>;

/// For each partition of the output, its slices, each in parts.
pub(super) type Prepared = Shared<BoxFuture<'static, Result<Arc<Vec<Mutex<Vec<Vec<Slice>>>>>>>>;

#[derive(Clone)]
pub(super) struct Grouping {
    /// For a stock operator that takes raw rows.
    first_step: Option<Plan>,
    /// From states to fewer states, and from states to results.
    reduce: Plan,
    finish: Plan,
    keys: Keys,
    /// The keys of the shuffle that this takes the place of.
    shuffle: Option<Keys>,
}

impl Grouping {
    /// Also returns `plan` without a shuffle that the slices make needless.
    pub fn of(plan: &Plan) -> Result<Option<(Self, Plan)>> {
        let Some(stock) = unordered(plan).filter(|stock| stock.mode().output_mode() == AggregateOutputMode::Final)
        else {
            return Ok(None);
        };
        let takes_rows = matches!(stock.mode(), AggregateMode::Single | AggregateMode::SinglePartitioned);
        let (mut first_step, mut by_keys) = (None, stock.group_expr().clone());
        if takes_rows {
            first_step = Some(step_like(stock, AggregateMode::Partial, by_keys.clone(), stock.input().schema())?);
            by_keys = by_keys.as_final();
        }
        let states = first_step.as_ref().unwrap_or(stock.input()).schema();
        let later = |mode| step_like(stock, mode, by_keys.clone(), Arc::clone(&states));
        let mut grouping = Self {
            reduce: later(AggregateMode::PartialReduce)?,
            finish: later(AggregateMode::Final)?,
            keys: by_keys.input_exprs(),
            first_step,
            shuffle: None,
        };
        if grouping.reduce.schema() != states || grouping.finish.schema() != plan.schema() {
            return Ok(None);
        }
        if let Some(shuffle) = stock.input().downcast_ref::<RepartitionExec>().filter(|_| !takes_rows)
            && let Partitioning::Hash(keys, _) = shuffle.partitioning()
        {
            grouping.shuffle = Some(keys.clone());
            return Ok(Some((grouping, with_inputs(plan, vec![Arc::clone(shuffle.input())])?)));
        }
        Ok(Some((grouping, Arc::clone(plan))))
    }

    /// `shared` keeps what all partitions of the operator work from.
    pub fn execute(
        &self,
        stock: &Plan,
        partition: usize,
        shared: &std::sync::OnceLock<Prepared>,
        work: Work,
    ) -> Result<Rows> {
        let (input, partitions, this) =
            (Arc::clone(stock.children()[0]), stock.output_partitioning().partition_count(), self.clone());
        let slices: BoxFuture<_> = match self.shuffle.clone() {
            Some(keys) => {
                let prepared = shared
                    .get_or_init(|| self.clone().shuffled(input, keys, partitions, work.clone()).boxed().shared())
                    .clone();
                async move { Ok(std::mem::take(&mut *prepared.await?[partition].lock())) }.boxed()
            }
            None => {
                let mut states = input.execute(partition, Arc::clone(&work.context))?;
                if let Some(step) = &self.first_step {
                    states = first_step(step, states, work.clone());
                }
                self.clone().cut_again(states, 1, work.clone()).boxed()
            }
        };
        let room = work.limit() / 2 / partitions;
        Ok(deferred(stock.schema(), async move {
            let waiting: Vec<_> = slices.await?.into_iter().map(|parts| (parts, 1)).collect();
            let schema = this.finish.schema();
            let results =
                futures::stream::try_unfold((this, waiting, work), move |(this, mut waiting, work)| async move {
                    let next = this.next_results(&mut waiting, room, &work).await?;
                    Ok::<_, Error>(next.map(|results| (results.err_into(), (this, waiting, work))))
                });
            Ok(rows(schema, results.try_flatten()))
        }))
    }

    /// Each partition gets the keys that the shuffle would have given it: operators above may count on that.
    async fn shuffled(
        self,
        input: Plan,
        keys: Keys,
        partitions: usize,
        work: Work,
    ) -> Result<Arc<Vec<Mutex<Vec<Vec<Slice>>>>>> {
        let (each, mut cutting) = (SLICES.div_ceil(partitions), Vec::new());
        for partition in 0..input.output_partitioning().partition_count() {
            let (states, keys) = (input.execute(partition, Arc::clone(&work.context))?, keys.clone());
            let places = move |batch: &RecordBatch| {
                places(batch, &keys, REPARTITION_RANDOM_STATE.random_state(), partitions, each)
            };
            cutting.push(runtime::spawn(
                runtime::cpu(),
                self.clone().cut(states, partitions * each, places, work.clone()),
            ));
        }
        let mut slices = transposed(try_join_all(cutting).await?).into_iter();
        Ok(Arc::new((0..partitions).map(|_| Mutex::new(slices.by_ref().take(each).collect())).collect()))
    }

    async fn cut_again(self, states: Rows, cuts: u64, work: Work) -> Result<Vec<Vec<Slice>>> {
        let (keys, seed) = (self.keys.clone(), seed(cuts));
        Ok(transposed(vec![self.cut(states, SLICES, move |batch| places(batch, &keys, &seed, 1, SLICES), work).await?]))
    }

    async fn cut(
        self,
        states: Rows,
        count: usize,
        places: impl Fn(&RecordBatch) -> Result<Vec<u64>>,
        work: Work,
    ) -> Result<Vec<Slice>> {
        let (mut cutter, mut input, mut next_reduction) =
            (Cutter::new(states.schema(), count, NAME, &work), Some(states), FIRST_REDUCTION_BYTES);
        cutter.keeps_hashes = self.step_by_hashes().is_some();
        while let Some(fits) = cutter.cut_round(&mut input, &places).await? {
            // The same groups may come again and again, and then need no disk however long the input is.
            if !fits || cutter.held_bytes() > next_reduction {
                let is_reduced = cutter.reduce(|states| run(&self.reduce, states, &work)).await?;
                if !fits && !is_reduced {
                    cutter.spill()?;
                }
                next_reduction = FIRST_REDUCTION_BYTES.max(4 * cutter.held_bytes());
            }
        }
        cutter.finish()
    }

    fn step_by_hashes(&self) -> Option<&AggregateExec> {
        self.finish.downcast_ref().filter(|step| hashed_groups::suits(step))
    }

    /// Of slices that fit in memory.
    async fn results(&self, parts: Vec<Slice>, work: &Work) -> Result<Rows> {
        let (schema, bytes) = (self.reduce.schema(), parts.iter().map(Slice::bytes).sum::<usize>());
        let Some(step) = self.step_by_hashes().filter(|_| (1..=MAX_HASHED_BYTES).contains(&bytes)) else {
            return run(&self.finish, Slice::joined(parts, schema), work);
        };
        let hashes = Slice::hashes(&parts);
        let batches: Vec<_> = Slice::joined(parts, Arc::clone(&schema)).try_collect().await?;
        let (_timer, states) = (work.time.timer(), concat_batches(&schema, &{ batches })?);
        let hashes = match hashes {
            Some(kept) => kept,
            None => places(&states, &self.keys, &seed(0), 1, 1)?.iter().map(|place| (place >> 32) as u32).collect(),
        };
        Ok(in_batches(hashed_groups::results(step, &states, &hashes)?, work))
    }

    async fn next_results(
        &self,
        waiting: &mut Vec<(Vec<Slice>, u64)>,
        room: usize,
        work: &Work,
    ) -> Result<Option<Rows>> {
        let row_count = |parts: &[Slice]| parts.iter().map(Slice::row_count).sum::<usize>();
        let table_bytes = |parts: &[Slice]| TABLE_FACTOR * parts.iter().map(Slice::bytes).sum::<usize>();
        while let Some((mut parts, cuts)) = waiting.pop() {
            let (mut rows_taken, mut bytes) = (row_count(&parts), table_bytes(&parts));
            while let Some((more, _)) = waiting
                .pop_if(|(more, _)| rows_taken + row_count(more) < MIN_TABLE_ROWS && bytes + table_bytes(more) < room)
            {
                (rows_taken, bytes) = (rows_taken + row_count(&more), bytes + table_bytes(&more));
                parts.extend(more);
            }
            if bytes <= room {
                let memory = work.reserve(NAME, false);
                memory.grow(bytes);
                let results = self.results(parts, work).await?.inspect(move |_| _ = &memory);
                return Ok(Some(rows(self.finish.schema(), results.err_into())));
            }
            let states = Slice::joined(parts, self.reduce.schema());
            if cuts == MAX_CUTS {
                return Ok(Some(
                    with_inputs(&self.finish, vec![Replay::of(vec![states])])?.execute(0, Arc::clone(&work.context))?,
                ));
            }
            waiting.extend(
                self.clone()
                    .cut_again(states, cuts + 1, work.clone())
                    .await?
                    .into_iter()
                    .map(|parts| (parts, cuts + 1)),
            );
        }
        Ok(None)
    }
}

/// The rows of a slice share some bits of every hash that cut them.
fn seed(cuts: u64) -> RandomState {
    RandomState::with_seed(0x511CE + cuts)
}

/// For each row, its partition times `each`, plus its slice within that partition. Above those lie other bits of its hash.
fn places(batch: &RecordBatch, keys: &Keys, seed: &RandomState, partitions: usize, each: usize) -> Result<Vec<u64>> {
    let (mut hashes, partitions, each) = (vec![0; batch.num_rows()], partitions as u64, each as u64);
    create_hashes(&evaluate_expressions_to_arrays(keys, batch)?, seed, &mut hashes)?;
    let partition = |hash: u64| if partitions.is_power_of_two() { hash & (partitions - 1) } else { hash % partitions };
    let place = |hash: u64| partition(hash) * each + (((hash >> 32) * each) >> 32);
    hashes.iter_mut().for_each(|hash| *hash = *hash >> 16 << 32 | place(*hash));
    Ok(hashes)
}

#[cfg(test)]
mod tests {
    use arrow::array::{ArrayRef, Int64Array};
    use datafusion::physical_expr::expressions::Column;
    use datafusion::physical_plan::repartition::BatchPartitioner;

    use super::*;

    #[test]
    fn a_key_lands_in_the_partition_that_a_shuffle_gives_it() {
        let batch =
            RecordBatch::try_from_iter([("k", Arc::new(Int64Array::from_iter_values(0..999)) as ArrayRef)]).unwrap();
        let keys: Keys = vec![Arc::new(Column::new("k", 0))];
        for partitions in [2, 3, 8, 12] {
            let mut shuffle =
                BatchPartitioner::new_hash_partitioner(keys.clone(), partitions, Default::default()).unwrap();
            let check = |partition: usize, part: RecordBatch| {
                let found = places(&part, &keys, REPARTITION_RANDOM_STATE.random_state(), partitions, 5).unwrap();
                assert!(found.iter().all(|place| *place as u32 as usize / 5 == partition));
                Ok(())
            };
            shuffle.partition(batch.clone(), check).unwrap();
        }
    }
}
