//! Each group's value at its first key, for a key that is a number or a time. Rows may come in any order.
//!
//! DataFusion's `first_value` keeps each group's key as an object, and visits every group for each batch.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, ArrowPrimitiveType, AsArray, BooleanArray, Decimal128Array, RecordBatch, UInt32Array,
    new_null_array,
};
use arrow::compute::{SortOptions, cast, interleave, take};
use arrow::datatypes::{DataType, Decimal128Type, Field, FieldRef, Float64Type, Int64Type};
use datafusion::common::not_impl_err;
use datafusion::error::Result;
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::{Accumulator, AggregateUDFImpl, EmitTo, GroupsAccumulator, Signature, Volatility};

use super::DistinctCount;
use crate::runtime::{batch_bytes, compact};

/// The rank of a group that has no row. The lowest rank wins.
const NO_ROW: i128 = i128::MAX;
/// Values that have lost their place are dropped once they may take this much.
const MIN_STALE_BYTES: usize = 256 << 10;

#[derive(Debug, PartialEq, Eq, Hash)]
pub(in crate::engine) struct FirstBy(Signature, SortOptions);

impl FirstBy {
    /// Its arguments are the value and the key.
    pub fn new(order: SortOptions) -> Self {
        Self(Signature::any(2, Volatility::Immutable), order)
    }

    pub fn takes_key(key: &DataType) -> bool {
        DistinctCount::takes(key) || key.is_floating() || matches!(key, DataType::Decimal128(..))
    }
}

impl AggregateUDFImpl for FirstBy {
    fn name(&self) -> &str {
        "first_by"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        Ok(types[0].clone())
    }

    fn return_field(&self, arguments: &[FieldRef]) -> Result<FieldRef> {
        Ok(Arc::new(arguments[0].as_ref().clone().with_name(self.name()).with_nullable(true)))
    }

    fn state_fields(&self, args: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        let field = |part, data_type| Arc::new(Field::new(format!("{}[{part}]", args.name), data_type, true));
        Ok(vec![field("value", args.return_type().clone()), field("rank", Decimal128Type::DATA_TYPE)])
    }

    fn accumulator(&self, _: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        not_impl_err!("first_by without GROUP BY")
    }

    fn groups_accumulator_supported(&self, _: AccumulatorArgs) -> bool {
        true
    }

    fn create_groups_accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn GroupsAccumulator>> {
        let (ranks, places, bytes, live_bytes) = Default::default();
        let winners = vec![new_null_array(args.return_type(), 1)];
        Ok(Box::new(Firsts { order: self.1, ranks, places, winners, bytes, live_bytes }))
    }
}

struct Firsts {
    order: SortOptions,
    ranks: Vec<i128>,
    /// Where each group's value is among `winners`.
    places: Vec<(usize, usize)>,
    /// A NULL, then the values that were ahead when they came.
    winners: Vec<ArrayRef>,
    bytes: usize,
    /// Those that were left when the stale ones were last dropped.
    live_bytes: usize,
}

impl Firsts {
    fn ranks_of(&self, keys: &ArrayRef, filter: Option<&BooleanArray>) -> Result<Vec<i128>> {
        let in_order = |real: f64| real.to_bits() as i64 ^ ((real.to_bits() as i64 >> 63) as u64 >> 1) as i64;
        let mut ranks: Vec<i128> = match keys.data_type() {
            DataType::Decimal128(..) => keys.as_primitive::<Decimal128Type>().values().to_vec(),
            real if real.is_floating() => {
                let reals = cast(keys, &DataType::Float64)?;
                reals.as_primitive::<Float64Type>().values().iter().map(|real| in_order(*real).into()).collect()
            }
            _ => cast(keys, &DataType::Int64)?
                .as_primitive::<Int64Type>()
                .values()
                .iter()
                .map(|key| (*key).into())
                .collect(),
        };
        let (nulls, null_rank) = (keys.nulls(), if self.order.nulls_first { i128::MIN } else { NO_ROW - 1 });
        for (row, rank) in ranks.iter_mut().enumerate() {
            *rank = match *rank {
                _ if filter.is_some_and(|filter| !filter.value(row) || filter.is_null(row)) => NO_ROW,
                _ if nulls.is_some_and(|nulls| nulls.is_null(row)) => null_rank,
                key if self.order.descending => !key,
                key => key,
            };
        }
        Ok(ranks)
    }

    /// Of equal ranks the earliest wins, so the columns of one `DISTINCT ON` come from one row.
    fn compete(&mut self, values: &ArrayRef, ranks: &[i128], groups: &[usize], group_count: usize) -> Result<()> {
        self.ranks.resize(group_count, NO_ROW);
        self.places.resize(group_count, (0, 0));
        let mut ahead = Vec::new();
        for (row, (&rank, &group)) in ranks.iter().zip(groups).enumerate() {
            if rank < self.ranks[group] {
                (self.ranks[group], self.places[group]) = (rank, (self.winners.len(), ahead.len()));
                ahead.push(row as u32);
            }
        }
        if !ahead.is_empty() {
            self.keep(take(values, &UInt32Array::from(ahead), None)?)?;
        }
        if self.bytes > MIN_STALE_BYTES + 2 * self.live_bytes.max(8 * group_count) {
            self.drop_stale()?;
        }
        Ok(())
    }

    /// Text is copied, since it would keep its whole page alive.
    fn keep(&mut self, values: ArrayRef) -> Result<()> {
        let own = compact(&RecordBatch::try_from_iter([("", values)])?)?;
        self.bytes += batch_bytes(&own) + size_of::<RecordBatch>();
        self.winners.push(Arc::clone(own.column(0)));
        Ok(())
    }

    fn values_at(&self, places: &[(usize, usize)]) -> Result<ArrayRef> {
        Ok(interleave(&Vec::from_iter(self.winners.iter().map(AsRef::as_ref)), places)?)
    }

    fn drop_stale(&mut self) -> Result<()> {
        let live = self.values_at(&self.places)?;
        self.places.iter_mut().enumerate().for_each(|(group, place)| *place = (1, group));
        self.winners.truncate(1);
        self.bytes = 0;
        self.keep(live).map(|()| self.live_bytes = self.bytes)
    }
}

impl GroupsAccumulator for Firsts {
    fn update_batch(
        &mut self,
        arguments: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        group_count: usize,
    ) -> Result<()> {
        self.compete(&arguments[0], &self.ranks_of(&arguments[1], filter)?, groups, group_count)
    }

    fn merge_batch(&mut self, states: &[ArrayRef], groups: &[usize], group_count: usize) -> Result<()> {
        self.compete(&states[0], states[1].as_primitive::<Decimal128Type>().values(), groups, group_count)
    }

    fn evaluate(&mut self, emit: EmitTo) -> Result<ArrayRef> {
        Ok(self.state(emit)?.swap_remove(0))
    }

    fn state(&mut self, emit: EmitTo) -> Result<Vec<ArrayRef>> {
        let (places, ranks) = (emit.take_needed(&mut self.places), emit.take_needed(&mut self.ranks));
        let values = self.values_at(&places)?;
        self.drop_stale()?;
        Ok(vec![values, Arc::new(Decimal128Array::from(ranks))])
    }

    fn convert_to_state(&self, arguments: &[ArrayRef], filter: Option<&BooleanArray>) -> Result<Vec<ArrayRef>> {
        Ok(vec![Arc::clone(&arguments[0]), Arc::new(Decimal128Array::from(self.ranks_of(&arguments[1], filter)?))])
    }

    fn size(&self) -> usize {
        self.bytes + self.ranks.capacity() * size_of::<i128>() + self.places.capacity() * size_of::<(usize, usize)>()
    }
}
