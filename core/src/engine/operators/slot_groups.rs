//! The first step of a grouping whose keys have few values or close ones. A row's keys give its slot in an array.
//!
//! When a batch does not fit the array, the groups so far are passed on and it is laid out anew. So a key may be
//! passed on several times, as from any first step.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, UInt32Array};
use arrow::compute::{concat_batches, take_arrays};
use arrow::datatypes::SchemaRef;
use datafusion::execution::memory_pool::MemoryReservation;
use datafusion::logical_expr::{EmitTo, GroupsAccumulator};
use datafusion::physical_expr_common::utils::evaluate_expressions_to_arrays;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::aggregates::AggregateExec;
use futures::{StreamExt, TryStreamExt, stream};

use super::digits::{self, Digit, Refit};
use super::{Rows, Work, in_batches, rows};
use crate::error::{Error, Result};
use crate::runtime::{batch_bytes, compact};

/// More seldom fit, and each text key takes over half a megabyte outside the budget.
const MAX_KEYS: usize = 6;
const MAX_SLOTS: u64 = 2 << 20;
/// An array is not worth clearing for fewer rows than its slots over this.
const SLOTS_PER_ROW: u64 = 128;
/// What any input may use, however short it is.
const FREE_SLOTS: u64 = 16 << 10;
/// Once it has passed on this many groups, it goes on only while they are fewer than half of the rows.
const FREE_GROUPS: usize = 64 << 10;
/// Clearing this many slots takes about as long as hashing one group.
const SLOTS_PER_GROUP: usize = 64;

pub(super) fn suits(first_step: &AggregateExec) -> bool {
    let (schema, keys) = (first_step.schema(), first_step.group_expr());
    keys.is_single()
        && keys.expr().len() <= MAX_KEYS
        && schema.fields()[..keys.expr().len()].iter().all(|key| digits::takes(key.data_type()))
        && first_step.aggr_expr().iter().all(|aggregate| aggregate.groups_accumulator_supported())
}

/// The states of `input`, in tables of about `room` bytes. From where this way stops paying, `otherwise` makes them.
pub(super) fn states(
    first_step: &AggregateExec,
    input: Rows,
    room: usize,
    work: Work,
    otherwise: impl Fn(Rows) -> Result<Rows> + Send + 'static,
) -> Result<Rows> {
    let keys = Arc::new(first_step.schema().project(&Vec::from_iter(0..first_step.group_expr().expr().len()))?);
    let table = Table {
        step: first_step.clone(),
        groups: Groups::new(keys, room),
        accumulators: Vec::new(),
        // It gives up its groups when refused. Its share also keeps the slices above from filling the budget.
        memory: work.reserve(super::aggregate::NAME, true),
        work,
    };
    let parts = stream::try_unfold(Some((table, input, otherwise)), async |state| {
        let Some((mut table, mut input, otherwise)) = state else { return Ok::<_, Error>(None) };
        while let Some(batch) = input.try_next().await? {
            let (full, is_taken) = table.add(&batch)?;
            if !is_taken {
                let rest = otherwise(rows(batch.schema(), stream::iter([Ok(batch)]).chain(input.err_into())))?;
                return Ok(Some((full.into_iter().chain([rest]).collect(), None)));
            } else if !full.is_empty() {
                return Ok(Some((full, Some((table, input, otherwise)))));
            }
        }
        Ok(Some((Vec::from_iter(table.pass_on()?), None)))
    });
    Ok(rows(first_step.schema(), parts.map_ok(|parts| stream::iter(parts).flatten().err_into()).try_flatten()))
}

struct Table {
    step: AggregateExec,
    groups: Groups,
    /// Made for the first rows after any were passed on.
    accumulators: Vec<Box<dyn GroupsAccumulator>>,
    memory: MemoryReservation,
    work: Work,
}

impl Table {
    /// Returns the states that had to make room, and whether `batch` was taken.
    fn add(&mut self, batch: &RecordBatch) -> Result<(Vec<Rows>, bool)> {
        let (time, mut full) = (self.work.time.clone(), Vec::new());
        let (_timer, keys) =
            (time.timer(), evaluate_expressions_to_arrays(&self.step.group_expr().input_exprs(), batch)?);
        let bytes = self.groups.bytes() + self.accumulators.iter().map(|one| one.size()).sum::<usize>();
        let has_room = bytes <= self.groups.room && self.memory.try_resize(bytes).is_ok();
        let mut by_row = if has_room { self.groups.by_row(&keys)? } else { None };
        if by_row.is_none() {
            full.extend(self.pass_on()?);
            if self.groups.lay_out(&keys, if has_room { Refit::Widen } else { Refit::StartAgain }) {
                by_row = self.groups.by_row(&keys)?;
            }
        }
        let Some(by_row) = by_row else { return Ok((full, false)) };
        if self.accumulators.is_empty() {
            let fresh = self.step.aggr_expr().iter().map(|aggregate| aggregate.create_groups_accumulator());
            self.accumulators = fresh.collect::<Result<_, _>>()?;
        }
        let aggregates = self.step.aggr_expr().iter().zip(self.step.filter_expr());
        for ((aggregate, filter), accumulator) in aggregates.zip(&mut self.accumulators) {
            let arguments = evaluate_expressions_to_arrays(&aggregate.expressions(), batch)?;
            let passes = evaluate_expressions_to_arrays(filter, batch)?;
            let passes = passes.first().map(AsArray::as_boolean);
            accumulator.update_batch(&arguments, &by_row, passes, self.groups.count as usize)?;
        }
        Ok((full, true))
    }

    /// The array must be laid out anew before it takes more rows.
    fn pass_on(&mut self) -> Result<Option<Rows>> {
        let (mut columns, accumulators) = (self.groups.take_keys()?, std::mem::take(&mut self.accumulators));
        if columns[0].is_empty() {
            return Ok(None);
        }
        for mut accumulator in accumulators {
            columns.extend(accumulator.state(EmitTo::All)?);
        }
        Ok(Some(in_batches(RecordBatch::try_new(self.step.schema(), columns)?, &self.work)))
    }
}

struct Groups {
    schema: SchemaRef,
    room: usize,
    digits: Vec<Digit>,
    /// One more than the group, or 0 for none.
    by_slot: Vec<u32>,
    count: u32,
    keys: Vec<RecordBatch>,
    key_bytes: usize,
    rows: usize,
    /// In groups, of all that was passed on or cleared.
    cost: usize,
}

impl Groups {
    fn new(schema: SchemaRef, room: usize) -> Self {
        let digits = schema.fields().iter().map(|key| Digit::new(key.data_type())).collect();
        Self { schema, room, digits, by_slot: vec![0], count: 0, keys: Vec::new(), key_bytes: 0, rows: 0, cost: 0 }
    }

    fn bytes(&self) -> usize {
        size_of_val(&self.by_slot[..]) + self.key_bytes + self.digits.iter().map(Digit::bytes).sum::<usize>()
    }

    /// Each row's group. `None` if some key does not fit the array.
    fn by_row(&mut self, keys: &[ArrayRef]) -> Result<Option<Vec<usize>>> {
        let (mut slots, mut first_rows) = (vec![0; keys[0].len()], Vec::new());
        if !self.digits.iter_mut().zip(keys).all(|(digit, key)| digit.append(key, &mut slots)) {
            return Ok(None);
        }
        let (by_slot, known) = (&mut self.by_slot[..], self.count);
        let group = |(row, slot): (usize, &u32)| {
            let entry = &mut by_slot[*slot as usize];
            if *entry == 0 {
                first_rows.push(row as u32);
                *entry = known + first_rows.len() as u32;
            }
            *entry as usize - 1
        };
        let groups = Vec::from_iter(slots.iter().enumerate().map(group));
        (self.rows, self.count) = (self.rows + groups.len(), known + first_rows.len() as u32);
        if !first_rows.is_empty() {
            let new = take_arrays(keys, &UInt32Array::from(first_rows), None)?;
            let new = self.keys.push_mut(compact(&RecordBatch::try_new(Arc::clone(&self.schema), new)?)?);
            self.key_bytes += batch_bytes(new) + 256 * keys.len();
        }
        Ok(Some(groups))
    }

    /// Of each group, which is then forgotten.
    fn take_keys(&mut self) -> Result<Vec<ArrayRef>> {
        (self.cost, self.count, self.key_bytes) = (self.cost + self.count as usize, 0, 0);
        Ok(concat_batches(&self.schema, &std::mem::take(&mut self.keys))?.into_parts().1)
    }

    /// Makes an empty array that fits `keys`, unless hashing would be quicker.
    fn lay_out(&mut self, keys: &[ArrayRef], mildest: Refit) -> bool {
        let rows = self.rows + keys[0].len();
        let most = (FREE_SLOTS + SLOTS_PER_ROW * rows as u64).min(MAX_SLOTS).min(self.room as u64 / 8);
        if self.cost > FREE_GROUPS + rows / 2 {
            return false;
        }
        for how in [Refit::Widen, Refit::StartAgain, Refit::LookUp].into_iter().skip_while(|how| *how != mildest) {
            self.digits.iter_mut().zip(keys).for_each(|(digit, key)| digit.refit(key, how, rows));
            let slots = self.digits.iter().fold(1u64, |slots, digit| slots.saturating_mul(digit.size));
            if slots <= most {
                self.by_slot.clear();
                self.by_slot.resize(slots as usize, 0);
                self.cost += self.by_slot.len() / SLOTS_PER_GROUP;
                return true;
            }
        }
        false
    }
}

#[cfg(test)]
mod tests {
    use arrow::array::{Array, Int64Array};
    use arrow::compute::{cast, take};
    use arrow::datatypes::{DataType, Field, Schema, TimeUnit};
    use proptest::prelude::*;

    use super::*;

    fn types() -> impl Strategy<Value = DataType> {
        use DataType::*;
        let moment = Timestamp(TimeUnit::Microsecond, None);
        prop::sample::select(vec![
            Utf8View,
            Utf8View,
            Boolean,
            Int8,
            UInt16,
            Int32,
            Int64,
            Float64,
            Decimal128(38, 0),
            moment,
        ])
    }

    /// Close together or far apart, also at the ends of their type.
    fn values() -> impl Strategy<Value = Vec<Option<i64>>> {
        let base = prop_oneof![3 => -3..3i64, 1 => -9999..9999i64, 1 => any::<i64>(), 1 => Just(i64::MIN), 1 => Just(i64::MAX)];
        (base, prop::collection::vec(prop::option::weighted(0.8, -4..4i64), 1..6))
            .prop_map(|(base, steps)| steps.iter().map(|step| Some(base.wrapping_add((*step)?))).collect())
    }

    fn groups_of(types: &[DataType]) -> Groups {
        let fields = Vec::from_iter(types.iter().map(|key| Field::new("k", key.clone(), true)));
        Groups::new(Arc::new(Schema::new(fields)), 1 << 26)
    }

    proptest! {
        #![proptest_config(crate::fuzz::seeded())]

        /// Each batch is freed before the next is made, so the allocator offers its addresses again.
        #[test]
        fn each_row_is_in_a_group_with_its_keys(types in prop::collection::vec(types(), 1..4), batches in prop::collection::vec([values(), values(), values()], 1..9)) {
            let mut groups = groups_of(&types);
            for values in batches {
                let key = |(values, data_type): (Vec<Option<i64>>, &DataType)| {
                    let rows = UInt32Array::from_iter_values((0..43).map(|row| row % values.len() as u32));
                    take(&cast(&Int64Array::from(values), data_type).unwrap(), &rows, None).unwrap().slice(3, 40)
                };
                let keys = Vec::from_iter(values.into_iter().zip(&types).map(key));
                let by_row = groups.by_row(&keys).unwrap().unwrap_or_else(|| {
                    groups.take_keys().unwrap();
                    assert!(groups.lay_out(&keys, Refit::Widen));
                    groups.by_row(&keys).unwrap().unwrap()
                });
                let all = concat_batches(&groups.schema, &groups.keys).unwrap();
                let by_row = UInt32Array::from_iter_values(by_row.iter().map(|group| *group as u32));
                prop_assert_eq!(all.num_rows(), groups.count as usize);
                prop_assert_eq!(take_arrays(all.columns(), &by_row, None).unwrap(), keys);
            }
        }
    }

    /// How many groups 100 batches of `key` give, unless they are left to hashing.
    fn groups_passed_on(key: impl Fn(i64) -> i64) -> Option<usize> {
        let (mut groups, mut count) = (groups_of(&[DataType::Int64]), 0);
        for start in (0..100).map(|batch| batch * 8000) {
            let keys = [Arc::new(Int64Array::from_iter_values((start..start + 8000).map(&key))) as ArrayRef];
            if groups.by_row(&keys).unwrap().is_none() {
                count += groups.take_keys().unwrap()[0].len();
                groups.lay_out(&keys, Refit::Widen).then(|| groups.by_row(&keys).unwrap().unwrap())?;
            }
        }
        Some(count + groups.count as usize)
    }

    #[test]
    fn it_keeps_to_keys_that_are_few_or_close() {
        assert_eq!(groups_passed_on(|row| row % 900), Some(900));
        assert_eq!(groups_passed_on(|row| (row % 900) << 40), Some(900));
        assert_eq!(groups_passed_on(|row| row / 4 * 16), Some(200_000));
        assert_eq!(groups_passed_on(|row| row << 30), None);
    }
}
