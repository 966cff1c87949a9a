//! The last step of a grouping by text, from the hashes that cut its slices.
//!
//! DataFusion would hash each text again and copy it. Here a text is read only if another row has its hash.

use std::cmp::Ordering;

use arrow::array::{ArrayRef, RecordBatch, UInt32Array, make_comparator};
use arrow::compute::{SortOptions, take_arrays};
use arrow::datatypes::DataType;
use datafusion::logical_expr::EmitTo;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::aggregates::AggregateExec;
use hashbrown::hash_table::{Entry, HashTable};

use crate::error::Result;

pub(super) fn suits(last_step: &AggregateExec) -> bool {
    let (schema, keys) = (last_step.schema(), last_step.group_expr().expr().len());
    let types = || schema.fields()[..keys].iter().map(|field| field.data_type());
    // Values of these types are in one group exactly if they sort as equal.
    let is_plain = |key: &DataType| {
        key.is_integer()
            || matches!(key, DataType::Utf8View | DataType::Boolean | DataType::Decimal128(..))
            || matches!(key, DataType::Date32 | DataType::Timestamp(..))
    };
    types().all(is_plain)
        && types().any(|key| key == &DataType::Utf8View)
        && last_step.aggr_expr().iter().all(|aggregate| aggregate.groups_accumulator_supported())
}

pub(super) fn results(last_step: &AggregateExec, states: &RecordBatch, hashes: &[u32]) -> Result<RecordBatch> {
    let (keys, mut rest) = states.columns().split_at(last_step.group_expr().expr().len());
    let (groups, first_rows) = groups_of(keys, hashes)?;
    let mut columns = take_arrays(keys, &first_rows, None)?;
    for aggregate in last_step.aggr_expr() {
        let (mut accumulator, own);
        (accumulator, (own, rest)) =
            (aggregate.create_groups_accumulator()?, rest.split_at(aggregate.state_fields()?.len()));
        accumulator.merge_batch(own, &groups, first_rows.len())?;
        columns.push(accumulator.evaluate(EmitTo::All)?);
    }
    Ok(RecordBatch::try_new(last_step.schema(), columns)?)
}

/// Each row's group, and each group's first row.
fn groups_of(keys: &[ArrayRef], hashes: &[u32]) -> Result<(Vec<usize>, UInt32Array)> {
    let comparators = keys.iter().map(|key| make_comparator(key, key, SortOptions::default()));
    let comparators = comparators.collect::<Result<Vec<_>, _>>()?;
    let is_same = |a: usize, b: usize| {
        hashes[a] == hashes[b] && comparators.iter().all(|compare| compare(a, b) == Ordering::Equal)
    };
    // The table picks a slot by the low bits, and tells its neighbours apart by the high ones.
    let spread = |row: usize| u64::from(hashes[row]) * (1 << 32 | 1);
    let mut seen = HashTable::<u32>::with_capacity(hashes.len());
    let (mut groups, mut first_rows) = (Vec::with_capacity(hashes.len()), Vec::new());
    for row in 0..hashes.len() {
        match seen.entry(spread(row), |first| is_same(*first as usize, row), |first| spread(*first as usize)) {
            Entry::Occupied(first) => groups.push(groups[*first.get() as usize]),
            Entry::Vacant(slot) => {
                slot.insert(row as u32);
                groups.push(first_rows.len());
                first_rows.push(row as u32);
            }
        }
    }
    Ok((groups, first_rows.into()))
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{Int64Array, StringViewArray};
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::fuzz::seeded())]

        #[test]
        fn keys_that_share_a_hash_stay_apart(rows in prop::collection::vec((prop::option::of("(a long way to say )?[ab]?"), prop::option::of(0..3i64)), 0..80)) {
            let texts = StringViewArray::from_iter(rows.iter().map(|row| row.0.clone()));
            let keys: [ArrayRef; 2] = [Arc::new(texts), Arc::new(Int64Array::from_iter(rows.iter().map(|row| row.1)))];
            let hashes = Vec::from_iter(rows.iter().map(|row| u32::MAX - u32::from(row.1 == Some(1))));
            let (groups, first_rows) = groups_of(&keys, &hashes).unwrap();
            for (row, group) in rows.iter().zip(groups) {
                prop_assert_eq!(Some(first_rows.value(group) as usize), rows.iter().position(|other| other == row));
            }
        }
    }
}
