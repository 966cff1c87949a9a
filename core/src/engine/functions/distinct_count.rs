//! Counts each group's distinct whole numbers from a set of them. A set cannot spill, so plans use it only where it fits.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Int64Array, ListArray};
use arrow::buffer::OffsetBuffer;
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, FieldRef, Int64Type};
use datafusion::common::ScalarValue;
use datafusion::error::Result;
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::{Accumulator, AggregateUDFImpl, EmitTo, GroupsAccumulator, Signature, Volatility};
use datafusion_functions_aggregate_common::aggregate::groups_accumulator::accumulate::accumulate;

use super::number_set::{NumberSet, Sieve};

#[derive(Debug, PartialEq, Eq, Hash)]
pub(in crate::engine) struct DistinctCount(Signature);

impl Default for DistinctCount {
    fn default() -> Self {
        Self(Signature::any(1, Volatility::Immutable))
    }
}

impl DistinctCount {
    /// What it may hold for each row, with the room to grow, the set and the states.
    pub const ROW_BYTES: usize = 64;

    pub fn takes(data_type: &DataType) -> bool {
        data_type.is_signed_integer() || matches!(data_type, DataType::Date32 | DataType::Timestamp(..))
    }
}

impl AggregateUDFImpl for DistinctCount {
    fn name(&self) -> &str {
        "count_distinct"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::Int64)
    }

    fn is_nullable(&self) -> bool {
        false
    }

    fn default_value(&self, _: &DataType) -> Result<ScalarValue> {
        Ok(0i64.into())
    }

    fn state_fields(&self, args: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        Ok(vec![Arc::new(Field::new_list(args.name, item(), true))])
    }

    fn accumulator(&self, _: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        Ok(Box::new(OneGroup(Seen { by_group: vec![NumberSet::default()], ..Seen::default() })))
    }

    fn groups_accumulator_supported(&self, _: AccumulatorArgs) -> bool {
        true
    }

    fn create_groups_accumulator(&self, _: AccumulatorArgs) -> Result<Box<dyn GroupsAccumulator>> {
        Ok(Box::<Seen>::default())
    }
}

fn item() -> FieldRef {
    Arc::new(Field::new_list_field(DataType::Int64, true))
}

#[derive(Default)]
struct Seen {
    by_group: Vec<NumberSet>,
    /// Of all those sets.
    heap_bytes: usize,
    sieve: Sieve,
}

impl Seen {
    #[inline]
    fn add(&mut self, group: usize, value: i64) {
        while !self.by_group[group].try_add(value) {
            self.make_room(group);
        }
    }

    #[cold]
    fn make_room(&mut self, group: usize) {
        self.resize(group, NumberSet::make_room);
    }

    fn resize(&mut self, group: usize, change: impl FnOnce(&mut NumberSet, &mut Sieve)) {
        let set = &mut self.by_group[group];
        self.heap_bytes -= set.heap_bytes();
        change(set, &mut self.sieve);
        self.heap_bytes += set.heap_bytes();
    }

    fn take(&mut self, emit: EmitTo) -> Vec<NumberSet> {
        let taken = emit.take_needed(&mut self.by_group);
        self.sieve = Sieve::default();
        self.heap_bytes -= taken.iter().map(NumberSet::heap_bytes).sum::<usize>();
        taken
    }
}

fn each_value(
    values: &ArrayRef,
    groups: &[usize],
    filter: Option<&BooleanArray>,
    take: impl FnMut(usize, i64) + Send,
) -> Result<()> {
    accumulate(groups, cast(values, &DataType::Int64)?.as_primitive::<Int64Type>(), filter, take);
    Ok(())
}

fn as_states(counts: impl IntoIterator<Item = usize>, values: Vec<i64>) -> Result<Vec<ArrayRef>> {
    let values = Arc::new(Int64Array::from(values));
    Ok(vec![Arc::new(ListArray::try_new(item(), OffsetBuffer::from_lengths(counts), values, None)?)])
}

impl GroupsAccumulator for Seen {
    fn update_batch(
        &mut self,
        values: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        group_count: usize,
    ) -> Result<()> {
        self.by_group.resize_with(group_count, NumberSet::default);
        each_value(&values[0], groups, filter, |group, value| self.add(group, value))
    }

    fn merge_batch(&mut self, states: &[ArrayRef], groups: &[usize], group_count: usize) -> Result<()> {
        self.by_group.resize_with(group_count, NumberSet::default);
        let lists = states[0].as_list::<i32>();
        let values = lists.values().as_primitive::<Int64Type>().values();
        for (group, ends) in groups.iter().zip(lists.offsets().windows(2)) {
            let more = &values[ends[0] as usize..ends[1] as usize];
            self.resize(*group, |set, _| set.expect(more.len()));
            more.iter().for_each(|value| self.add(*group, *value));
        }
        Ok(())
    }

    fn evaluate(&mut self, emit: EmitTo) -> Result<ArrayRef> {
        let mut sieve = Sieve::default();
        let counts = self.take(emit).into_iter().map(|set| set.count(&mut sieve) as i64);
        Ok(Arc::new(Int64Array::from_iter_values(counts)))
    }

    fn state(&mut self, emit: EmitTo) -> Result<Vec<ArrayRef>> {
        let sets = self.take(emit);
        let (mut counts, mut values) = (Vec::new(), Vec::with_capacity(sets.iter().map(NumberSet::len).sum()));
        for set in sets {
            let before = values.len();
            set.append_to(&mut values);
            counts.push(values.len() - before);
        }
        as_states(counts, values)
    }

    fn convert_to_state(&self, values: &[ArrayRef], filter: Option<&BooleanArray>) -> Result<Vec<ArrayRef>> {
        let (mut counts, mut kept) = (vec![0; values[0].len()], Vec::with_capacity(values[0].len()));
        each_value(&values[0], &Vec::from_iter(0..counts.len()), filter, |row, value| {
            counts[row] = 1;
            kept.push(value);
        })?;
        as_states(counts, kept)
    }

    fn size(&self) -> usize {
        self.by_group.capacity() * size_of::<NumberSet>() + self.heap_bytes + self.sieve.heap_bytes()
    }
}

struct OneGroup(Seen);

impl std::fmt::Debug for OneGroup {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("OneGroup")
    }
}

impl Accumulator for OneGroup {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.0.update_batch(values, &vec![0; values[0].len()], None, 1)
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.0.merge_batch(states, &vec![0; states[0].len()], 1)
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        Ok((self.0.by_group[0].clone().count(&mut self.0.sieve) as i64).into())
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        Ok(vec![ScalarValue::try_from_array(&self.0.state(EmitTo::All)?[0], 0)?])
    }

    fn size(&self) -> usize {
        self.0.size()
    }
}

#[cfg(test)]
mod tests {
    use datafusion::common::HashSet;
    use proptest::prelude::*;

    use super::*;

    const GROUPS: usize = 6;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 64, ..crate::fuzz::seeded() })]

        #[test]
        fn counts_are_those_of_sets_however_the_states_travel(
            batches in prop::collection::vec((prop::collection::vec((0..GROUPS, prop::option::of(-40..40i64), any::<Option<bool>>()), 0..900), 0..4), 0..6),
            first in 0..=GROUPS,
        ) {
            let (mut sets, mut last) = (vec![HashSet::new(); GROUPS], Seen { by_group: vec![NumberSet::default(); GROUPS], ..Seen::default() });
            for (rows, way) in batches {
                let groups = Vec::from_iter(rows.iter().map(|row| row.0));
                let values = [Arc::new(Int64Array::from_iter(rows.iter().map(|row| row.1))) as ArrayRef];
                let filter = (way > 0).then(|| BooleanArray::from_iter(rows.iter().map(|row| row.2)));
                rows.iter().filter(|row| way == 0 || row.2 == Some(true)).for_each(|row| sets[row.0].extend(row.1));
                let mut partial = Seen::default();
                partial.update_batch(&values, &groups, filter.as_ref(), GROUPS).unwrap();
                if way == 1 {
                    last.merge_batch(&partial.convert_to_state(&values, filter.as_ref()).unwrap(), &groups, GROUPS).unwrap();
                } else {
                    let states = partial.state(EmitTo::All).unwrap().remove(0);
                    (0..GROUPS).for_each(|group| last.merge_batch(&[states.slice(group, 1)], &[group], GROUPS).unwrap());
                }
            }
            let counts = [EmitTo::First(first), EmitTo::All].map(|emit| last.evaluate(emit).unwrap());
            let found = counts.iter().flat_map(|counts| counts.as_primitive::<Int64Type>().values().to_vec());
            prop_assert_eq!(Vec::from_iter(found), Vec::from_iter(sets.iter().map(|set| set.len() as i64)));
            prop_assert_eq!(last.size(), 0);
        }
    }
}
