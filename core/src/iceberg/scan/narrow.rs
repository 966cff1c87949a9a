//! Numbers as small distances from their lowest: integers, dates, times, decimals, and doubles with few decimals.

use std::hint::select_unpredictable;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, ArrowPrimitiveType, AsArray, Int32Array, PrimitiveArray, UInt8Array, UInt16Array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::{cast, max};
use arrow::datatypes::{
    DataType, Decimal128Type, Float64Type, Int32Type, Int64Type, UInt8Type, UInt16Type, UInt32Type,
};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::Operator;

use super::coded::Coded;
use super::packed::mask_of;
use crate::error::Result;

/// Adding this rounds a double to a whole number, which its low bits then hold. `round` would be a call for each value.
const ROUNDER: f64 = (3u64 << 51) as f64;
const MAX_WHOLE_DOUBLE: f64 = (1u64 << 50) as f64;

#[derive(Clone)]
pub(super) struct Narrow {
    base: i64,
    pub distances: ArrayRef,
    data_type: DataType,
    /// A double is its whole number divided by this.
    divisor: f64,
}

impl Narrow {
    /// `None` if it would be no smaller.
    pub fn new(array: &ArrayRef) -> Option<Self> {
        match array.data_type() {
            DataType::Decimal128(..) => Self::of(array, array.as_primitive::<Decimal128Type>().values()),
            DataType::Int32 | DataType::Date32 => {
                Self::of(array, cast(array, &DataType::Int32).ok()?.as_primitive::<Int32Type>().values())
            }
            DataType::Int64 | DataType::Timestamp(..) | DataType::Time64(_) => {
                Self::of(array, cast(array, &DataType::Int64).ok()?.as_primitive::<Int64Type>().values())
            }
            DataType::Float64 => {
                let doubles = array.as_primitive::<Float64Type>().values();
                let divisor = [1.0, 1e1, 1e2, 1e3, 1e4].into_iter().find(|divisor| {
                    [&doubles[..doubles.len().min(64)], doubles].iter().all(|some| are_multiples(some, *divisor))
                })?;
                let whole = |value: &f64| (value * divisor + ROUNDER).to_bits() as i64 - ROUNDER.to_bits() as i64;
                Some(Self { divisor, ..Self::of(array, &Vec::from_iter(doubles.iter().map(whole)))? })
            }
            _ => None,
        }
    }

    fn of<T: Copy + Ord + Into<i128>>(array: &dyn Array, values: &[T]) -> Option<Self> {
        fn distances<T: Copy + Into<i128>, N: ArrowPrimitiveType>(
            array: &dyn Array,
            values: &[T],
            base: i64,
            shorten: impl Fn(i64) -> N::Native,
        ) -> ArrayRef {
            let distances = values.iter().map(|value| shorten(((*value).into() as i64).wrapping_sub(base)));
            Arc::new(PrimitiveArray::<N>::new(distances.collect::<Vec<_>>().into(), array.nulls().cloned()))
        }
        // `min` and `max` may become branches, which miss wherever values often equal a bound.
        let widened = |(low, high): (T, T), value: T| {
            (select_unpredictable(value < low, value, low), select_unpredictable(value > high, value, high))
        };
        let (low, high) = match array.nulls() {
            None => values.iter().copied().fold((*values.first()?, values[0]), widened),
            Some(nulls) => {
                let first = values[nulls.valid_indices().next()?];
                nulls.valid_indices().map(|row| values[row]).fold((first, first), widened)
            }
        };
        let (base, high) = (i64::try_from(low.into()).ok()?, i64::try_from(high.into()).ok()?);
        let distances = match high.abs_diff(base) {
            0..0x100 => distances::<T, UInt8Type>(array, values, base, |distance| distance as u8),
            0x100..0x1_0000 => distances::<T, UInt16Type>(array, values, base, |distance| distance as u16),
            0x1_0000..0x1_0000_0000 if size_of::<T>() > 4 => {
                distances::<T, UInt32Type>(array, values, base, |distance| distance as u32)
            }
            _ => return None,
        };
        Some(Self { base, distances, data_type: array.data_type().clone(), divisor: 1.0 })
    }

    /// Its distances, if they are short enough to be the labels of a Parquet dictionary.
    pub fn labels(&self) -> Option<Int32Array> {
        let labels = cast(&self.distances, &DataType::Int32).ok()?;
        (labels.null_count() == 0).then(|| labels.as_primitive().clone())
    }

    /// Other rows, at `distances` that are among its own.
    pub fn rows(&self, distances: &Int32Array) -> Self {
        let (base, distances) = match self.distances.data_type() {
            DataType::UInt8 => (0, Arc::new(distances.unary::<_, UInt8Type>(|distance| distance as u8)) as ArrayRef),
            // These rows may lie closer together than all do.
            _ if let Some(closer) = Self::of(distances, distances.values()) => (closer.base, closer.distances),
            _ => (0, Arc::new(distances.unary::<_, UInt32Type>(|distance| distance as u32)) as _),
        };
        Self { base: self.base + base, distances, ..self.clone() }
    }

    /// The values at `distances`, which are some of its own.
    pub fn widen(&self, distances: &ArrayRef) -> Result<ArrayRef> {
        match distances.data_type() {
            DataType::UInt8 => self.widen_from(distances.as_primitive::<UInt8Type>()),
            DataType::UInt16 => self.widen_from(distances.as_primitive::<UInt16Type>()),
            _ => self.widen_from(distances.as_primitive::<UInt32Type>()),
        }
    }

    fn widen_from<N: ArrowPrimitiveType<Native: Into<u32>>>(&self, distances: &PrimitiveArray<N>) -> Result<ArrayRef> {
        let Self { base, divisor, ref data_type, .. } = *self;
        let value = |distance: N::Native| base.wrapping_add(distance.into().into());
        Ok(match data_type {
            DataType::Float64 => {
                Arc::new(distances.unary::<_, Float64Type>(|distance| double(base, distance.into(), divisor)))
            }
            DataType::Decimal128(..) => Arc::new(
                distances
                    .unary::<_, Decimal128Type>(|distance| value(distance).into())
                    .with_data_type(data_type.clone()),
            ),
            DataType::Int32 | DataType::Date32 => {
                cast(&distances.unary::<_, Int32Type>(|distance| value(distance) as i32), data_type)?
            }
            _ => cast(&distances.unary::<_, Int64Type>(value), data_type)?,
        })
    }

    /// Its distances as codes into every value of its range, if those are far fewer than its rows.
    pub fn as_codes(&self) -> Option<Coded> {
        let is_short = |last: usize| self.distances.null_count() == 0 && last < self.distances.len() / 4;
        let range: ArrayRef = match self.distances.data_type() {
            DataType::UInt8 => {
                let last = max(self.distances.as_primitive::<UInt8Type>()).filter(|last| is_short((*last).into()))?;
                Arc::new(UInt8Array::from_iter_values(0..=last))
            }
            _ => {
                let last =
                    max(self.distances.as_primitive_opt::<UInt16Type>()?).filter(|last| is_short((*last).into()))?;
                Arc::new(UInt16Array::from_iter_values(0..=last))
            }
        };
        Some(Coded { values: self.widen(&range).ok()?, codes: Arc::clone(&self.distances) })
    }

    /// The rows where `value operator constant` is true, found without widening. `None` if that cannot be done.
    pub fn compare(&self, operator: Operator, constant: &ScalarValue) -> Option<BooleanBuffer> {
        let equal = self.distances_equal_to(constant)?;
        let passing = match operator {
            Operator::Eq => equal,
            Operator::Lt => 0..equal.start,
            Operator::LtEq => 0..equal.end,
            Operator::Gt => equal.end..DISTANCES,
            Operator::GtEq => equal.start..DISTANCES,
            _ => return None,
        };
        let passed = match self.distances.data_type() {
            DataType::UInt8 => within(self.distances.as_primitive::<UInt8Type>().values(), passing, u8::MAX),
            DataType::UInt16 => within(self.distances.as_primitive::<UInt16Type>().values(), passing, u16::MAX),
            _ => within(self.distances.as_primitive::<UInt32Type>().values(), passing, u32::MAX),
        };
        Some(self.distances.nulls().map(|nulls| &passed & nulls.inner()).unwrap_or(passed))
    }

    /// The distances before the range are of lower values, and those after it of higher ones.
    fn distances_equal_to(&self, constant: &ScalarValue) -> Option<Range<u64>> {
        use ScalarValue::*;
        let whole: i128 = match *constant {
            _ if constant.data_type() != self.data_type => return None,
            Float64(Some(constant)) if !constant.is_nan() => {
                let value = |distance| double(self.base, distance, self.divisor);
                return Some(first_with(|at| value(at) >= constant)..first_with(|at| value(at) > constant));
            }
            Decimal128(whole, ..) => whole?,
            Int32(whole) | Date32(whole) => whole?.into(),
            Int64(whole)
            | Time64Microsecond(whole)
            | TimestampMicrosecond(whole, _)
            | TimestampNanosecond(whole, _) => whole?.into(),
            _ => return None,
        };
        let [start, end] =
            [0, 1].map(|step| whole.saturating_sub(i128::from(self.base) - step).clamp(0, DISTANCES.into()));
        Some(start as u64..end as u64)
    }
}

/// How many there can be.
const DISTANCES: u64 = 1 << 32;

#[inline]
fn double(base: i64, distance: u32, divisor: f64) -> f64 {
    (base as f64 + f64::from(distance)) / divisor
}

/// Whether each is a whole number divided by `divisor`, to the last bit.
fn are_multiples(doubles: &[f64], divisor: f64) -> bool {
    doubles.iter().fold(true, |all, value| {
        let whole = (value * divisor + ROUNDER) - ROUNDER;
        all & (whole.abs() < MAX_WHOLE_DOUBLE) & ((whole / divisor).to_bits() == value.to_bits())
    })
}

/// The first distance for which `holds`, which then holds for all later ones.
fn first_with(holds: impl Fn(u32) -> bool) -> u64 {
    let (mut low, mut high) = (0, DISTANCES);
    while low < high {
        let middle = low.midpoint(high);
        (low, high) = if holds(middle as u32) { (low, middle) } else { (middle + 1, high) };
    }
    low
}

fn within<T: Copy + Ord + TryFrom<u64>>(distances: &[T], range: Range<u64>, max: T) -> BooleanBuffer {
    let Some(first) = T::try_from(range.start).ok().filter(|_| !range.is_empty()) else {
        return BooleanBuffer::new_unset(distances.len());
    };
    let last = T::try_from(range.end - 1).unwrap_or(max);
    mask_of(distances, |distance| (first <= distance) & (distance <= last))
}
