//! Aggregates of floats that DataFusion gets slightly or badly wrong.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, ArrowNativeTypeOp, ArrowPrimitiveType, AsArray, Float64Array};
use arrow::datatypes::{DataType, Field, FieldRef, Float32Type, Float64Type};
use datafusion::common::utils::SingleRowListArrayBuilder;
use datafusion::common::{ScalarValue, plan_err};
use datafusion::error::Result;
use datafusion::functions_aggregate::average::Avg;
use datafusion::functions_aggregate::min_max::{max_udaf, min_udaf};
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, GroupsAccumulator, ReversedUDAF, Signature, StatisticsArgs, Volatility,
};
use datafusion::physical_expr::expressions::Literal;
use datafusion_functions_aggregate_common::aggregate::groups_accumulator::prim_op::PrimitiveGroupsAccumulator;

/// A moving sum or mean that never subtracts, so one huge value or a NaN spoils only its own windows.
#[derive(Debug, Default)]
pub(in crate::engine) struct Moving {
    is_mean: bool,
    /// The sums of the older values from each one on, oldest last.
    older: Vec<f64>,
    newer: Vec<f64>,
    newer_sum: f64,
    count: usize,
}

impl Moving {
    pub fn boxed(is_mean: bool) -> Box<dyn Accumulator> {
        Box::new(Self { is_mean, ..Self::default() })
    }

    /// Either all values will be dropped, or none.
    pub fn add(&mut self, value: f64, will_be_dropped: bool) {
        self.newer.extend(will_be_dropped.then_some(value));
        self.newer_sum += value;
        self.count += 1;
    }

    pub fn drop_oldest(&mut self) {
        if self.older.is_empty() {
            self.newer_sum = 0.0;
            self.newer.drain(..).rev().for_each(|value| self.older.push(value + self.older.last().unwrap_or(&0.0)));
        }
        self.count -= usize::from(self.older.pop().is_some());
    }

    pub fn result(&self, is_mean: bool) -> Option<f64> {
        let sum = self.older.last().unwrap_or(&0.0) + self.newer_sum;
        (self.count > 0).then(|| if is_mean { sum / self.count as f64 } else { sum })
    }
}

impl Accumulator for Moving {
    fn update_batch(&mut self, arrays: &[ArrayRef]) -> Result<()> {
        arrays[0].as_primitive::<Float64Type>().iter().flatten().for_each(|value| self.add(value, true));
        Ok(())
    }

    fn retract_batch(&mut self, arrays: &[ArrayRef]) -> Result<()> {
        (arrays[0].null_count()..arrays[0].len()).for_each(|_| self.drop_oldest());
        Ok(())
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        Ok(self.result(self.is_mean).into())
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        plan_err!("a moving aggregate has no partial state")
    }

    fn merge_batch(&mut self, _: &[ArrayRef]) -> Result<()> {
        self.state().map(drop)
    }

    fn size(&self) -> usize {
        size_of::<Self>() + (self.older.capacity() + self.newer.capacity()) * size_of::<f64>()
    }
}

/// DataFusion's `avg`, with [`Moving`] over a window.
#[derive(Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Mean(Avg);

impl AggregateUDFImpl for Mean {
    fn name(&self) -> &str {
        "avg"
    }

    fn aliases(&self) -> &[String] {
        self.0.aliases()
    }

    fn signature(&self) -> &Signature {
        self.0.signature()
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        self.0.return_type(types)
    }

    fn state_fields(&self, args: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        self.0.state_fields(args)
    }

    fn accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        self.0.accumulator(args)
    }

    fn create_sliding_accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        if args.return_type() == &DataType::Float64 && !args.is_distinct {
            Ok(Moving::boxed(true))
        } else {
            self.0.create_sliding_accumulator(args)
        }
    }

    fn groups_accumulator_supported(&self, args: AccumulatorArgs) -> bool {
        self.0.groups_accumulator_supported(args)
    }

    fn create_groups_accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn GroupsAccumulator>> {
        self.0.create_groups_accumulator(args)
    }

    fn reverse_expr(&self) -> ReversedUDAF {
        ReversedUDAF::Identical
    }
}

/// `min` or `max` of floats. In a group, DataFusion's start from the largest finite number and let any NaN win or lose by its place.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct Extreme {
    stock: Arc<AggregateUDF>,
    is_max: bool,
}

impl Extreme {
    pub fn function(is_max: bool) -> Arc<AggregateUDF> {
        Arc::new(AggregateUDF::new_from_impl(Self { stock: if is_max { max_udaf() } else { min_udaf() }, is_max }))
    }

    /// `ends` are the first and the last in the order that sorting has.
    fn in_groups<T: ArrowPrimitiveType + Send>(&self, ends: [T::Native; 2]) -> Box<dyn GroupsAccumulator> {
        let is_max = self.is_max;
        let keep = move |best: &mut T::Native, value: T::Native| {
            if value.is_gt(*best) == is_max {
                *best = value
            }
        };
        Box::new(
            PrimitiveGroupsAccumulator::<T, _>::new(&T::DATA_TYPE, keep)
                .with_starting_value(ends[usize::from(!is_max)]),
        )
    }
}

impl AggregateUDFImpl for Extreme {
    fn name(&self) -> &str {
        if self.is_max { "real_max" } else { "real_min" }
    }

    fn signature(&self) -> &Signature {
        self.stock.signature()
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        self.stock.coerce_types(types)
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        self.stock.return_type(types)
    }

    fn accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        self.stock.accumulator(args)
    }

    fn value_from_stats(&self, args: &StatisticsArgs) -> Option<ScalarValue> {
        self.stock.value_from_stats(args)
    }

    fn create_sliding_accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        self.stock.create_sliding_accumulator(args)
    }

    fn groups_accumulator_supported(&self, args: AccumulatorArgs) -> bool {
        matches!(args.return_type(), DataType::Float32 | DataType::Float64)
    }

    fn create_groups_accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn GroupsAccumulator>> {
        Ok(match args.return_type() {
            DataType::Float32 => self.in_groups::<Float32Type>([u32::MAX, u32::MAX >> 1].map(f32::from_bits)),
            _ => self.in_groups::<Float64Type>([u64::MAX, u64::MAX >> 1].map(f64::from_bits)),
        })
    }
}

/// `percentile_cont`. DataFusion's cuts the weight between two values to six digits.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct Percentile(Signature);

impl Default for Percentile {
    fn default() -> Self {
        Self(Signature::exact(vec![DataType::Float64; 2], Volatility::Immutable))
    }
}

impl AggregateUDFImpl for Percentile {
    fn name(&self) -> &str {
        "percentile_cont"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::Float64)
    }

    fn state_fields(&self, args: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        Ok(vec![Arc::new(Field::new_list(
            format!("{}[values]", args.name),
            Field::new_list_field(DataType::Float64, true),
            true,
        ))])
    }

    fn order_sensitivity(&self) -> datafusion::logical_expr::utils::AggregateOrderSensitivity {
        datafusion::logical_expr::utils::AggregateOrderSensitivity::Beneficial
    }

    fn with_beneficial_ordering(self: Arc<Self>, _: bool) -> Result<Option<Arc<dyn AggregateUDFImpl>>> {
        Ok(Some(self))
    }

    fn supports_within_group_clause(&self) -> bool {
        true
    }

    fn accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        let Some(&ScalarValue::Float64(Some(fraction @ 0.0..=1.0))) =
            args.exprs[1].downcast_ref::<Literal>().map(Literal::value)
        else {
            return plan_err!("A percentile must be a number from 0 to 1");
        };
        let is_descending = args.order_bys.first().is_some_and(|order| order.options.descending);
        Ok(Box::new(AllValues {
            fraction: if is_descending { 1.0 - fraction } else { fraction },
            is_distinct: args.is_distinct,
            values: Vec::new(),
        }))
    }
}

#[derive(Debug)]
struct AllValues {
    fraction: f64,
    is_distinct: bool,
    values: Vec<f64>,
}

impl Accumulator for AllValues {
    fn update_batch(&mut self, arrays: &[ArrayRef]) -> Result<()> {
        self.values.extend(arrays[0].as_primitive::<Float64Type>().iter().flatten());
        Ok(())
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        states[0].as_list::<i32>().iter().flatten().try_for_each(|values| self.update_batch(&[values]))
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        Ok(vec![
            SingleRowListArrayBuilder::new(Arc::new(Float64Array::from(std::mem::take(&mut self.values))))
                .build_list_scalar(),
        ])
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        if self.is_distinct {
            self.values.sort_unstable_by(f64::total_cmp);
            self.values.dedup();
        }
        let Some(last) = self.values.len().checked_sub(1) else { return Ok(ScalarValue::Float64(None)) };
        let place = self.fraction * last as f64;
        let (_, &mut below, rest) = self.values.select_nth_unstable_by(place as usize, f64::total_cmp);
        let above = rest.iter().copied().min_by(f64::total_cmp).filter(|above| place.fract() > 0.0 && *above != below);
        Ok(above.map_or(below, |above| below + (above - below) * place.fract()).into())
    }

    fn size(&self) -> usize {
        size_of::<Self>() + self.values.capacity() * size_of::<f64>()
    }
}
