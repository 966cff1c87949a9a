//! A hash join larger than memory: both sides go to disk in slices by key, and each pair of slices is joined alone.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::buffer::NullBuffer;

use datafusion::common::NullEquality;
use datafusion::common::hash_utils::{RandomState, create_hashes};
use datafusion::execution::memory_pool::MemoryReservation;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::UnKnownColumn;
use datafusion::physical_expr_common::utils::evaluate_expressions_to_arrays;
use datafusion::physical_plan::joins::{HashJoinExec, PartitionMode};
use datafusion::physical_plan::limit::LocalLimitExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::{ExecutionPlanProperties, Partitioning};
use futures::TryStreamExt;
use futures::future::try_join_all;
use parking_lot::Mutex;

use super::join::table_bytes;
use super::replay::Replay;
use super::slices::{Cutter, Slice, transposed};
use super::{Plan, Rows, Work, rows, sort};
use crate::error::{Error, ErrorKind, Result};
use crate::runtime;

const SLICES: usize = 64;
/// Slices that are still too large after this many cuts hold one key.
const MAX_CUTS: u64 = 4;

type Keys = Vec<Arc<dyn PhysicalExpr>>;

/// The build and the probe rows of some keys. A side has a part from each partition that it came from.
struct Pair {
    sides: [Vec<Slice>; 2],
    cuts: u64,
}

struct Slices {
    /// One partition, and no limit or dynamic filter.
    join: HashJoinExec,
    keys: [Keys; 2],
    waiting: Mutex<Vec<Pair>>,
    /// What one slice's hash table may take.
    room: usize,
    work: Work,
}

/// A plan with the rows, order and partitioning of `stock`, whose build side is `build`.
pub(super) async fn plan(stock: &Plan, build: Vec<Rows>, memory: &MemoryReservation, work: &Work) -> Result<Plan> {
    let join = stock.downcast_ref::<HashJoinExec>().ok_or_else(|| ErrorKind::Internal.error("Not a hash join"))?;
    let partitions = stock.output_partitioning().partition_count();
    let slices = Arc::new(Slices {
        join: join.builder().reset_state().with_fetch(None).with_partition_mode(PartitionMode::CollectLeft).build()?,
        keys: <(Keys, Keys)>::into(join.on().iter().cloned().unzip()),
        waiting: Mutex::default(),
        room: work.limit() / 4 / partitions,
        work: work.clone(),
    });
    let build = slices.cut(build, 0, 0).await?;
    memory.free();
    let probe = (0..partitions).map(|partition| join.right().execute(partition, Arc::clone(&work.context)));
    let probe = slices.cut(probe.collect::<Result<_, _>>()?, 1, 0).await?;
    slices.queue(build, probe, 1);
    memory.grow(slices.room * partitions);

    let joined = |_| {
        let parts = futures::stream::try_unfold(Arc::clone(&slices), async |slices| {
            Ok::<_, Error>(slices.next().await?.map(|part| (part.err_into(), slices)))
        });
        rows(stock.schema(), parts.try_flatten())
    };
    let mut plan = Replay::of((0..partitions).map(joined).collect());
    // The operators above were planned for the stock join's partitioning and order.
    if let hash @ Partitioning::Hash(keys, _) = stock.output_partitioning()
        && !keys.iter().any(|key| key.is::<UnKnownColumn>())
    {
        plan = Arc::new(RepartitionExec::try_new(plan, hash.clone())?);
    }
    if let Some(ordering) = stock.output_ordering() {
        let sorted = |partition| {
            Ok(sort::sorted(plan.execute(partition, Arc::clone(&work.context))?, ordering.clone(), None, work.clone()))
        };
        plan = Replay::of((0..partitions).map(sorted).collect::<Result<_>>()?);
    }
    Ok(stock.fetch().into_iter().fold(plan, |plan, limit| Arc::new(LocalLimitExec::new(plan, limit))))
}

impl Slices {
    /// For each slice its parts, and last the rows whose NULL key matches nothing.
    async fn cut(self: &Arc<Self>, inputs: Vec<Rows>, side: usize, cuts: u64) -> Result<Vec<Vec<Slice>>> {
        let cutting =
            inputs.into_iter().map(|input| runtime::spawn(runtime::cpu(), Arc::clone(self).cut_one(input, side, cuts)));
        Ok(transposed(try_join_all(cutting).await?))
    }

    async fn cut_one(self: Arc<Self>, input: Rows, side: usize, cuts: u64) -> Result<Vec<Slice>> {
        let (mut cutter, mut input) = (Cutter::new(input.schema(), SLICES + 1, "A join", &self.work), Some(input));
        while let Some(fits) = cutter.cut_round(&mut input, |batch| self.places(batch, side, cuts)).await? {
            if !fits || cutter.held_bytes() > self.room / 4 {
                cutter.spill()?;
            }
        }
        cutter.spill()?;
        cutter.finish()
    }

    fn places(&self, batch: &RecordBatch, side: usize, cuts: u64) -> Result<Vec<u64>> {
        let keys = evaluate_expressions_to_arrays(&self.keys[side], batch)?;
        let mut hashes = vec![0; batch.num_rows()];
        create_hashes(&keys, &RandomState::with_seed(0x5EED + cuts), &mut hashes)?;
        let nulls = (keys.iter().filter(|_| self.join.null_equality == NullEquality::NullEqualsNothing))
            .fold(None, |nulls, key| NullBuffer::union(nulls.as_ref(), key.logical_nulls().as_ref()));
        for (row, hash) in hashes.iter_mut().enumerate() {
            let is_null = nulls.as_ref().is_some_and(|nulls| nulls.is_null(row));
            *hash = if is_null { SLICES as u64 } else { (*hash >> 32) % SLICES as u64 };
        }
        Ok(hashes)
    }

    fn queue(&self, mut build: Vec<Vec<Slice>>, mut probe: Vec<Vec<Slice>>, cuts: u64) {
        let has_rows = |parts: &[Slice]| parts.iter().any(|part| part.row_count() > 0);
        let has_probe_rows = probe.iter().any(|parts| has_rows(parts));
        let [null_build, null_probe] = [&mut build, &mut probe].map(|side| side.pop().unwrap_or_default());
        // `x NOT IN (…)` is never true if the list holds a NULL, and for a NULL `x` only if the list is empty.
        if self.join.null_aware && has_rows(&null_probe) {
            return;
        }
        let mut waiting = self.waiting.lock();
        waiting.extend(build.into_iter().zip(probe).map(|sides| Pair { sides: sides.into(), cuts }));
        let unmatched =
            null_build.into_iter().filter(|_| !(self.join.null_aware && has_probe_rows)).flat_map(Slice::into_blocks);
        waiting.extend(unmatched.map(|block| Pair { sides: [vec![block], Vec::new()], cuts }));
        waiting.push(Pair { sides: [Vec::new(), null_probe], cuts });
    }

    async fn next(self: &Arc<Self>) -> Result<Option<Rows>> {
        loop {
            let Some(Pair { sides, cuts }) = self.waiting.lock().pop() else { return Ok(None) };
            let [build_fits, probe_fits] = sides.each_ref().map(|parts| {
                table_bytes(parts.iter().map(Slice::bytes).sum(), parts.iter().map(Slice::row_count).sum()) <= self.room
            });
            let [build, probe] = sides;
            let (build, probe) =
                (Slice::joined(build, self.join.left().schema()), Slice::joined(probe, self.join.right().schema()));
            // A `NOT IN` slice holds no NULL keys, or else faces no rows, so it is a plain anti join.
            if build_fits || probe_fits {
                let inputs = vec![Replay::of(vec![build]), Replay::of(vec![probe])];
                let join =
                    self.join.builder().reset_state().with_null_aware(false).with_new_children(inputs)?.build()?;
                let join = if build_fits { Arc::new(join) } else { join.swap_inputs(PartitionMode::CollectLeft)? };
                return Ok(Some(join.execute(0, self.work.prepaid())?));
            }
            if cuts == MAX_CUTS {
                return Err(ErrorKind::OutOfMemory
                    .error("Out of memory: one key of a join has too many rows on both sides")
                    .hint("Check the join's condition, or raise the memory limit."));
            }
            self.queue(self.cut(vec![build], 0, cuts).await?, self.cut(vec![probe], 1, cuts).await?, cuts + 1);
        }
    }
}
