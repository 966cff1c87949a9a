//! `sum`, which fails where DataFusion's would wrap. Floats and intervals go to DataFusion's.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use arrow::array::{Array, ArrayRef, ArrowNativeTypeOp, ArrowPrimitiveType, AsArray, BooleanArray, PrimitiveArray};
use arrow::datatypes::{DataType, Decimal128Type, FieldRef, Int64Type, UInt64Type};
use datafusion::common::ScalarValue;
use datafusion::common::utils::SingleRowListArrayBuilder;
use datafusion::error::Result;
use datafusion::functions_aggregate::sum::Sum;
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::utils::AggregateOrderSensitivity;
use datafusion::logical_expr::{Accumulator, AggregateUDFImpl, EmitTo, GroupsAccumulator, ReversedUDAF, Signature};
use datafusion_functions_aggregate_common::aggregate::groups_accumulator::prim_op::PrimitiveGroupsAccumulator;

use super::arithmetic::{fits, overflow};

#[derive(Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct CheckedSum(Sum);

/// Calls `$checked` with the Arrow type of an exact sum, or evaluates `$other`.
macro_rules! by_type {
    ($args:ident, $checked:ident, $other:expr) => {
        match $args.return_field.data_type() {
            DataType::Int64 => Ok($checked::<Int64Type>(&$args)),
            DataType::UInt64 => Ok($checked::<UInt64Type>(&$args)),
            DataType::Decimal128(..) => Ok($checked::<Decimal128Type>(&$args)),
            _ => $other,
        }
    };
}

impl AggregateUDFImpl for CheckedSum {
    fn name(&self) -> &str {
        "sum"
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
        by_type!(args, single, self.0.accumulator(args))
    }

    fn create_sliding_accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        if args.return_type() == &DataType::Float64 && !args.is_distinct {
            return Ok(super::reals::Moving::boxed(false));
        }
        by_type!(args, single, self.0.create_sliding_accumulator(args))
    }

    fn groups_accumulator_supported(&self, args: AccumulatorArgs) -> bool {
        self.0.groups_accumulator_supported(args)
    }

    fn create_groups_accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn GroupsAccumulator>> {
        by_type!(args, grouped, self.0.create_groups_accumulator(args))
    }

    fn reverse_expr(&self) -> ReversedUDAF {
        ReversedUDAF::Identical
    }

    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        AggregateOrderSensitivity::Insensitive
    }
}

/// A decimal can fit its 128 bits and still have more digits than its type allows.
pub(in crate::engine) fn within_precision(sums: ArrayRef) -> Result<ArrayRef> {
    match sums.as_primitive_opt::<Decimal128Type>().map(|sums| sums.validate_decimal_precision(sums.precision())) {
        Some(Err(_)) => Err(overflow("sum").into()),
        _ => Ok(sums),
    }
}

fn grouped<T: ArrowPrimitiveType + Send>(args: &AccumulatorArgs) -> Box<dyn GroupsAccumulator> {
    let overflowed = Arc::new(AtomicBool::new(false));
    let flag = Arc::clone(&overflowed);
    let add = move |sum: &mut T::Native, value| match sum.add_checked(value) {
        Ok(total) => *sum = total,
        Err(_) => flag.store(true, Relaxed),
    };
    Box::new(GroupSums {
        sums: PrimitiveGroupsAccumulator::<T, _>::new(args.return_field.data_type(), add),
        overflowed,
    })
}

struct GroupSums<A> {
    sums: A,
    overflowed: Arc<AtomicBool>,
}

impl<A> GroupSums<A> {
    fn check(&self) -> Result<()> {
        if self.overflowed.load(Relaxed) { Err(overflow("sum").into()) } else { Ok(()) }
    }
}

impl<A: GroupsAccumulator> GroupsAccumulator for GroupSums<A> {
    fn update_batch(
        &mut self,
        values: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        group_count: usize,
    ) -> Result<()> {
        self.sums.update_batch(values, groups, filter, group_count).and_then(|()| self.check())
    }

    fn merge_batch(&mut self, values: &[ArrayRef], groups: &[usize], group_count: usize) -> Result<()> {
        self.update_batch(values, groups, None, group_count)
    }

    fn evaluate(&mut self, emit: EmitTo) -> Result<ArrayRef> {
        within_precision(self.sums.evaluate(emit)?)
    }

    fn state(&mut self, emit: EmitTo) -> Result<Vec<ArrayRef>> {
        self.sums.state(emit)
    }

    fn convert_to_state(&self, values: &[ArrayRef], filter: Option<&BooleanArray>) -> Result<Vec<ArrayRef>> {
        self.sums.convert_to_state(values, filter)
    }

    fn size(&self) -> usize {
        self.sums.size()
    }
}

fn single<T: ArrowPrimitiveType<Native: Hash + Eq>>(args: &AccumulatorArgs) -> Box<dyn Accumulator> {
    Box::new(OneSum::<T> {
        data_type: args.return_field.data_type().clone(),
        total: T::Native::ZERO,
        terms: 0,
        distinct: args.is_distinct.then(HashMap::new),
    })
}

struct OneSum<T: ArrowPrimitiveType> {
    data_type: DataType,
    total: T::Native,
    terms: usize,
    /// Under `DISTINCT`, how often each value is in the input or the window.
    distinct: Option<HashMap<T::Native, usize>>,
}

impl<T: ArrowPrimitiveType> std::fmt::Debug for OneSum<T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "sum({:?})", self.total)
    }
}

impl<T: ArrowPrimitiveType<Native: Hash + Eq>> Accumulator for OneSum<T> {
    fn update_batch(&mut self, arrays: &[ArrayRef]) -> Result<()> {
        let values = arrays[0].as_primitive::<T>();
        self.terms += values.len() - values.null_count();
        let total = match &mut self.distinct {
            None if fits(values, 63 - values.len().max(1).ilog2()) => {
                self.total.add_checked(arrow::compute::sum(values).unwrap_or(T::Native::ZERO))
            }
            None => arrow::compute::sum_checked(values)
                .and_then(|sum| self.total.add_checked(sum.unwrap_or(T::Native::ZERO))),
            Some(counts) => {
                let mut fresh = values
                    .iter()
                    .flatten()
                    .filter(|value| *counts.entry(*value).and_modify(|count| *count += 1).or_insert(1) == 1);
                fresh.try_fold(self.total, T::Native::add_checked)
            }
        };
        self.total = total.map_err(|_| overflow("sum"))?;
        Ok(())
    }

    fn retract_batch(&mut self, arrays: &[ArrayRef]) -> Result<()> {
        for value in arrays[0].as_primitive::<T>().iter().flatten() {
            self.terms -= 1;
            if let Some(counts) = &mut self.distinct {
                if *counts.entry(value).and_modify(|count| *count -= 1).or_default() > 0 {
                    continue;
                }
                counts.remove(&value);
            }
            self.total = self.total.sub_checked(value).map_err(|_| overflow("sum"))?;
        }
        Ok(())
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        match states[0].as_list_opt::<i32>() {
            Some(lists) => lists.iter().flatten().try_for_each(|values| self.update_batch(&[values])),
            None => self.update_batch(states),
        }
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        let Some(counts) = &self.distinct else { return Ok(vec![self.evaluate()?]) };
        let values =
            PrimitiveArray::<T>::from_iter_values(counts.keys().copied()).with_data_type(self.data_type.clone());
        Ok(vec![SingleRowListArrayBuilder::new(Arc::new(values)).build_list_scalar()])
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let sum = ScalarValue::new_primitive::<T>((self.terms > 0).then_some(self.total), &self.data_type)?;
        if self.data_type.is_decimal() {
            within_precision(sum.to_array()?)?;
        }
        Ok(sum)
    }

    fn size(&self) -> usize {
        size_of::<Self>()
            + self.distinct.as_ref().map_or(0, |counts| counts.capacity() * size_of::<(T::Native, usize)>())
    }
}
