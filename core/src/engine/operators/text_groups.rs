//! Groups by one text column whose values come from a dictionary, by where each text lies and not by reading it.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, MAX_INLINE_VIEW_LEN, RecordBatch, StringViewArray, UInt32Array};
use arrow::buffer::Buffer;
use arrow::compute::take;
use arrow::datatypes::DataType;
use datafusion::common::HashMap;
use datafusion::logical_expr::{EmitTo, GroupsAccumulator};
use datafusion::physical_expr_common::utils::evaluate_expressions_to_arrays;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::aggregates::group_values::{GroupValues, new_group_values};
use datafusion::physical_plan::aggregates::order::GroupOrdering;
use futures::TryStreamExt;

use super::{Rows, Work};
use crate::error::Result;

const MAX_PLACES: usize = 32 << 10;
/// No text has this place, since its length would not fit a buffer.
const NULL_PLACE: u128 = u128::MAX;
/// Multiplying by it carries every bit into the top ones.
const MIXER: u64 = 0x9E37_79B9_7F4A_7C15;

pub(super) fn suits(first_step: &AggregateExec) -> bool {
    first_step.group_expr().is_single()
        && first_step.group_expr().expr().len() == 1
        && first_step.schema().field(0).data_type() == &DataType::Utf8View
        && first_step.filter_expr().iter().all(Option::is_none)
        && first_step.aggr_expr().iter().all(|aggregate| aggregate.groups_accumulator_supported())
}

/// The states of the first rows of `input`: as many as can be grouped this way with gain, and within `room` bytes.
///
/// Takes `input` if that was all of it.
pub(super) async fn states(
    first_step: &AggregateExec,
    input: &mut Option<Rows>,
    room: usize,
    work: &Work,
) -> Result<Option<RecordBatch>> {
    let (schema, aggregates) = (first_step.schema(), first_step.aggr_expr());
    let mut groups = Groups::of(new_group_values(Arc::new(schema.project(&[0])?), &GroupOrdering::None)?);
    let mut accumulators: Vec<Box<dyn GroupsAccumulator>> =
        aggregates.iter().map(|aggregate| aggregate.create_groups_accumulator()).collect::<Result<_, _>>()?;
    let (keys, memory) = (first_step.group_expr().input_exprs(), work.reserve(super::aggregate::NAME, false));
    while let Some(open) = input {
        let Some(batch) = open.try_next().await? else {
            *input = None;
            break;
        };
        let _timer = work.time.timer();
        let by_row = groups.by_row(&evaluate_expressions_to_arrays(&keys, &batch)?[0], room / 2)?;
        for (aggregate, accumulator) in aggregates.iter().zip(&mut accumulators) {
            let arguments = evaluate_expressions_to_arrays(&aggregate.expressions(), &batch)?;
            accumulator.update_batch(&arguments, &by_row, None, groups.values.len())?;
        }
        let bytes = groups.bytes() + accumulators.iter().map(|accumulator| accumulator.size()).sum::<usize>();
        if !groups.pays() || bytes > room || memory.try_resize(bytes).is_err() {
            break;
        }
    }
    if groups.values.is_empty() {
        return Ok(None);
    }
    let mut columns = groups.values.emit(EmitTo::All)?;
    for accumulator in &mut accumulators {
        columns.extend(accumulator.state(EmitTo::All)?);
    }
    Ok(Some(RecordBatch::try_new(schema, columns)?))
}

struct Groups {
    values: Box<dyn GroupValues>,
    /// A short text's place is its view, and a long one's is its length and address.
    number_by_place: HashMap<u128, u32>,
    place_by_number: Vec<u128>,
    group_by_number: Vec<usize>,
    /// As they are while no text lies in two places.
    numbers_are_groups: bool,
    /// The number last seen in each slot. The long texts of a dictionary lie side by side, and so share no slot.
    number_by_slot: Box<[u16; 1 << 16]>,
    /// Keeps other text from coming to lie at those addresses.
    held: HashMap<usize, Buffer>,
    rows: usize,
    texts_read: usize,
}

impl Groups {
    fn of(values: Box<dyn GroupValues>) -> Self {
        let (number_by_place, place_by_number, group_by_number, held, rows, texts_read) = Default::default();
        Self {
            values,
            number_by_place,
            place_by_number,
            group_by_number,
            numbers_are_groups: true,
            number_by_slot: Box::new([0; _]),
            held,
            rows,
            texts_read,
        }
    }

    fn pays(&self) -> bool {
        self.texts_read < MAX_PLACES + self.rows / 4 && self.values.len() < MAX_PLACES
    }

    fn held_bytes(&self) -> usize {
        self.held.values().map(Buffer::capacity).sum()
    }

    fn bytes(&self) -> usize {
        self.values.size() + 2 * self.number_by_place.allocation_size() + self.held_bytes()
    }

    /// Each row's group. Afterwards it holds on to at most `room` bytes of text.
    fn by_row(&mut self, keys: &ArrayRef, room: usize) -> Result<Vec<usize>> {
        const MAX_BUFFERS: usize = 256;
        let (mut groups, new_rows) = self.numbers(keys.as_string_view());
        (self.rows, self.texts_read) = (self.rows + keys.len(), self.texts_read + new_rows.len());
        let may_hold_more = !new_rows.is_empty();
        if may_hold_more {
            let mut new_groups = Vec::new();
            self.values.intern(&[take(keys, &UInt32Array::from(new_rows), None)?], &mut new_groups)?;
            self.numbers_are_groups &=
                (self.group_by_number.len()..).zip(&new_groups).all(|(own, group)| own == *group);
            self.group_by_number.extend(new_groups);
            let buffers = keys.as_string_view().data_buffers().iter();
            self.held.extend(buffers.map(|buffer| (buffer.data_ptr().addr().get(), buffer.clone())));
        }
        if !self.numbers_are_groups {
            groups.iter_mut().for_each(|number| *number = self.group_by_number[*number]);
        }
        if may_hold_more
            && (self.group_by_number.len() > MAX_PLACES || self.held.len() > MAX_BUFFERS || self.held_bytes() > room)
        {
            self.number_by_place.clear();
            self.place_by_number.clear();
            self.group_by_number.clear();
            self.held.clear();
        }
        Ok(groups)
    }

    /// The number of each row's place, and the first row of each place that is new.
    fn numbers(&mut self, texts: &StringViewArray) -> (Vec<usize>, Vec<u32>) {
        let starts = Vec::from_iter(texts.data_buffers().iter().map(|buffer| buffer.as_ptr().addr()));
        let (mut numbers, mut new_rows, nulls) = (vec![0; texts.len()], Vec::new(), texts.nulls());
        for (row, (&view, number)) in texts.views().iter().zip(&mut numbers).enumerate() {
            let (place, slot) = match view as u32 {
                _ if nulls.is_some_and(|nulls| nulls.is_null(row)) => (NULL_PLACE, 0),
                ..=MAX_INLINE_VIEW_LEN => (view, (view as u64 ^ (view >> 64) as u64).wrapping_mul(MIXER) >> 48),
                length => {
                    let address = starts[(view >> 64) as u32 as usize] + (view >> 96) as usize;
                    ((address as u128) << 64 | u128::from(length), address as u64 / 8)
                }
            };
            *number = self.number_by_slot[usize::from(slot as u16)].into();
            if self.place_by_number.get(*number) != Some(&place) {
                *number = self.look_up(place, row, &mut new_rows);
                self.number_by_slot[usize::from(slot as u16)] = *number as u16;
            }
        }
        (numbers, new_rows)
    }

    #[inline(never)]
    fn look_up(&mut self, place: u128, row: usize, new_rows: &mut Vec<u32>) -> usize {
        *self.number_by_place.entry(place).or_insert_with(|| {
            new_rows.push(row as u32);
            self.place_by_number.push(place);
            self.place_by_number.len() as u32 - 1
        }) as usize
    }
}

#[cfg(test)]
mod tests {
    use arrow::datatypes::{Field, Schema};
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

        /// Each batch is freed before the next is made, so the allocator offers its addresses again.
        #[test]
        fn rows_get_the_groups_that_reading_their_text_gives(batches in prop::collection::vec(prop::collection::vec(prop::option::of("(a long way to say )?[a-c]?"), 1..6), 1..9), room in 0..40_000usize) {
            let schema = Arc::new(Schema::new(vec![Field::new("k", DataType::Utf8View, true)]));
            let [ours, mut stock] = [(); 2].map(|()| new_group_values(Arc::clone(&schema), &GroupOrdering::None).unwrap());
            let mut groups = Groups::of(ours);
            for values in batches {
                let rows = UInt32Array::from_iter_values((0..20).map(|row| row % values.len() as u32));
                let (keys, mut expected) = (take(&StringViewArray::from_iter(values), &rows, None).unwrap(), Vec::new());
                stock.intern(&[Arc::clone(&keys)], &mut expected).unwrap();
                prop_assert_eq!(&groups.by_row(&keys, room).unwrap(), &expected);
                prop_assert_eq!(&groups.by_row(&keys.slice(3, 9), room).unwrap(), &expected[3..12]);
            }
        }
    }
}
