//! Puts the rows of a join's table that share a key side by side.
//!
//! A match walks a chain through all of its key's rows, and misses the cache on each if they lie apart.

use std::sync::Arc;

use arrow::array::{RecordBatch, UInt32Array};
use arrow::compute::{concat_batches, take_record_batch};
use datafusion::common::HashSet;
use datafusion::common::hash_utils::{RandomState, create_hashes};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr_common::utils::evaluate_expressions_to_arrays;

use crate::error::Result;
use crate::runtime::{batch_bytes, compact};

/// Fewer rows are in the cache wherever they lie.
const MIN_ROWS: usize = 128 << 10;
/// Keeps text within 32-bit offsets, and a cancel from waiting long.
const MAX_BYTES: usize = 384 << 20;
/// One key in this many is looked at, with all of its rows.
const SAMPLE_STEP: u64 = 256;
const MIN_RUNS_PER_KEY: usize = 3;

/// The same rows, moved only if their keys lie scattered.
pub(super) fn by_key(batches: Vec<RecordBatch>, keys: &[Arc<dyn PhysicalExpr>]) -> Result<Vec<RecordBatch>> {
    let row_count: usize = batches.iter().map(RecordBatch::num_rows).sum();
    if row_count < MIN_ROWS || batches.iter().map(batch_bytes).sum::<usize>() > MAX_BYTES {
        return Ok(batches);
    }
    let hashes = |batch: &RecordBatch| -> Result<Vec<u64>> {
        let mut hashes = vec![0; batch.num_rows()];
        create_hashes(&evaluate_expressions_to_arrays(keys, batch)?, &RandomState::with_seed(0xC1), &mut hashes)?;
        Ok(hashes)
    };
    let (mut sampled, mut runs) = (HashSet::new(), 0);
    for batch in &batches {
        let mut hashes = hashes(batch)?;
        hashes.dedup();
        hashes.retain(|hash| hash % SAMPLE_STEP == 0);
        runs += hashes.len();
        sampled.extend(hashes);
    }
    if runs <= MIN_RUNS_PER_KEY * sampled.len() {
        return Ok(batches);
    }
    let batch_rows = row_count.div_ceil(batches.len());
    let all = concat_batches(batches[0].schema_ref(), &batches)?;
    drop(batches);
    let mut order = hashes(&all)?;
    (0..).zip(&mut order).for_each(|(row, hash)| *hash = *hash >> 32 << 32 | row);
    order.sort_unstable();
    let moved = |words: &[u64]| {
        compact(&take_record_batch(&all, &UInt32Array::from_iter_values(words.iter().map(|word| *word as u32)))?)
    };
    order.chunks(batch_rows).map(moved).collect()
}

#[cfg(test)]
mod tests {
    use arrow::array::{ArrayRef, AsArray, Int64Array};
    use arrow::datatypes::Int64Type;
    use datafusion::physical_expr::expressions::Column;

    use super::*;

    const ROWS: i64 = 200_000;

    fn ids_after(key: impl Fn(i64) -> i64) -> Vec<i64> {
        let column = |values: Int64Array| Arc::new(values) as ArrayRef;
        let columns = [("id", column((0..ROWS).collect())), ("k", column((0..ROWS).map(key).collect()))];
        let batch = RecordBatch::try_from_iter(columns).unwrap();
        let batches = (0..ROWS as usize).step_by(8000).map(|start| batch.slice(start, 8000)).collect();
        let moved = by_key(batches, &[Arc::new(Column::new("k", 1))]).unwrap();
        moved.iter().flat_map(|batch| batch.column(0).as_primitive::<Int64Type>().values().to_vec()).collect()
    }

    #[test]
    fn only_scattered_keys_are_moved() {
        let mut ids = ids_after(|id| id % 10_000);
        assert!(ids.chunk_by(|a, b| a % 10_000 == b % 10_000).count() < 10_100);
        ids.sort_unstable();
        assert_eq!([ids, ids_after(|id| id / 20), ids_after(|id| id)], [(); 3].map(|()| Vec::from_iter(0..ROWS)));
    }
}
