//! A hash join that looks at the side it must hold. If that fits, the stock join runs; otherwise it runs in slices.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use arrow::array::RecordBatch;
use datafusion::execution::memory_pool::MemoryReservation;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion::physical_plan::joins::HashJoinExec;
use futures::future::{BoxFuture, Shared, try_join_all};
use futures::{FutureExt, StreamExt, TryStreamExt};
use parking_lot::Mutex;

use super::replay::Replay;
use super::{Plan, Rows, Work, clustered, numbered_join, rows, sliced_join, with_inputs};
use crate::error::Result;
use crate::runtime::{self, batch_bytes, compact};

pub(super) type Prepared = Shared<BoxFuture<'static, Result<Arc<Ready>>>>;

/// The join's partitions, each handed out once, so that its memory is freed when the last has ended.
pub(super) struct Ready(Mutex<Vec<Option<Partition>>>);

type Partition = (Plan, Arc<MemoryReservation>);

impl Ready {
    pub fn execute(&self, partition: usize, work: &Work) -> Result<Rows> {
        let Some((plan, memory)) = self.0.lock()[partition].take() else {
            return Err(crate::ErrorKind::Internal.error("A join was run twice"));
        };
        let output = plan.execute(partition, work.prepaid())?;
        let release = futures::stream::once(async move { drop(memory) }).filter_map(async |()| None);
        Ok(rows(plan.schema(), output.err_into().chain(release)))
    }
}

/// What a hash table takes: the rows, their copy in one batch, and the table itself.
pub(super) fn table_bytes(row_bytes: usize, rows: usize) -> usize {
    2 * row_bytes + 40 * rows
}

pub(super) fn prepare(stock: Plan, work: Work) -> Prepared {
    let prepare = async move {
        let [build, probe] = [0, 1].map(|side| Arc::clone(stock.children()[side]));
        let (memory, is_too_large) = (Arc::new(work.reserve("A join", false)), Arc::new(AtomicBool::new(false)));
        // The join may promise to keep an order that the rows have.
        let movable = stock.downcast_ref::<HashJoinExec>().filter(|_| build.output_ordering().is_none());
        let keys = movable.map(|join| Vec::from_iter(join.on().iter().map(|(key, _)| Arc::clone(key))));
        let mut gathering = Vec::new();
        for partition in 0..build.output_partitioning().partition_count() {
            let input = build.execute(partition, Arc::clone(&work.context))?;
            let gather = gather(input, keys.clone(), Arc::clone(&memory), Arc::clone(&is_too_large), work.clone());
            gathering.push(runtime::spawn(runtime::cpu(), gather));
        }
        let gathered = try_join_all(gathering).await?;
        let numbered = match (stock.downcast_ref(), &gathered[..]) {
            (Some(join), [(batches, None)]) => numbered_join::plan(join, batches, &work)?,
            _ => None,
        };
        let whole = |(batches, rest): Gathered| {
            let rest = futures::stream::iter(rest).flatten().err_into();
            rows(build.schema(), futures::stream::iter(batches).map(Ok).chain(rest))
        };
        let gathered = gathered.into_iter().map(whole).collect();
        let plan = match numbered {
            Some(plan) => plan,
            None if is_too_large.load(Relaxed) => sliced_join::plan(&stock, gathered, &memory, &work).await?,
            None => with_inputs(&stock, vec![Replay::like(&build, gathered), probe])?,
        };
        let partitions = vec![Some((plan, memory)); stock.output_partitioning().partition_count()];
        Ok(Arc::new(Ready(Mutex::new(partitions))))
    };
    prepare.boxed().shared()
}

/// The rows that were read, and any input that is left.
type Gathered = (Vec<RecordBatch>, Option<Rows>);

/// Reads ahead while the rows fit.
async fn gather(
    mut input: Rows,
    keys: Option<Vec<Arc<dyn PhysicalExpr>>>,
    memory: Arc<MemoryReservation>,
    is_too_large: Arc<AtomicBool>,
    work: Work,
) -> Result<Gathered> {
    let mut batches = Vec::new();
    while !is_too_large.load(Relaxed) {
        let Some(batch) = input.try_next().await? else {
            if let Some(keys) = keys {
                let _timer = work.time.timer();
                batches = clustered::by_key(batches, &keys)?;
            }
            return Ok((batches, None));
        };
        let batch = compact(&batch)?;
        let bytes = table_bytes(batch_bytes(&batch), batch.num_rows());
        // No more than it leaves free, so that the operators above have room too.
        let free = work.limit().saturating_sub(work.context.memory_pool().reserved());
        if memory.size() + 2 * bytes > free || memory.try_grow(bytes).is_err() {
            is_too_large.store(true, Relaxed);
        }
        batches.push(batch);
    }
    Ok((batches, Some(input)))
}
