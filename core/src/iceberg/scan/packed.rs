//! A decoded batch of one column in compact form. Fresh memory costs more than unpacking does.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, ArrowPrimitiveType, AsArray, BooleanArray, PrimitiveArray, RecordBatch, RecordBatchOptions,
    UInt16Array, UInt32Array,
};
use arrow::buffer::BooleanBuffer;
use arrow::compute::{FilterBuilder, FilterPredicate, cast, take};
use arrow::datatypes::{DataType, Decimal128Type, Int32Type, Int64Type, SchemaRef, UInt8Type, UInt16Type, UInt32Type};
use datafusion::common::HashMap;

use crate::error::Result;

#[derive(Clone)]
pub(super) enum Packed {
    Plain(ArrayRef),
    /// Integers, dates, times and decimals, as small distances from their lowest.
    Narrow {
        base: i64,
        distances: ArrayRef,
        data_type: DataType,
    },
    /// Text with few distinct values. A null is one of them, so the codes have none.
    Coded {
        values: ArrayRef,
        codes: ArrayRef,
    },
}

impl Packed {
    pub fn new(array: &ArrayRef) -> Self {
        let packed = match array.data_type() {
            DataType::Utf8View => coded(array),
            DataType::Decimal128(..) => narrow(array, array.as_primitive::<Decimal128Type>().values()),
            DataType::Int32 | DataType::Date32 => cast(array, &DataType::Int32)
                .ok()
                .and_then(|ints| narrow(array, ints.as_primitive::<Int32Type>().values())),
            DataType::Int64 | DataType::Timestamp(..) | DataType::Time64(_) => cast(array, &DataType::Int64)
                .ok()
                .and_then(|longs| narrow(array, longs.as_primitive::<Int64Type>().values())),
            _ => None,
        };
        packed.unwrap_or_else(|| Self::Plain(Arc::clone(array)))
    }

    /// The arrays that hold its memory.
    pub fn parts(&self) -> Vec<&ArrayRef> {
        match self {
            Self::Plain(array) | Self::Narrow { distances: array, .. } => vec![array],
            Self::Coded { values, codes } => vec![values, codes],
        }
    }

    /// Rows are picked before they are widened.
    pub fn unpack(&self, rows: Option<&FilterPredicate>) -> Result<ArrayRef> {
        let picked = |array: &ArrayRef| rows.map_or(Ok(Arc::clone(array)), |rows| rows.filter(array));
        Ok(match self {
            Self::Plain(array) => picked(array)?,
            Self::Coded { values, codes } => take(values, &picked(codes)?, None)?,
            Self::Narrow { base, distances, data_type } => match distances.data_type() {
                DataType::UInt8 => widen::<UInt8Type>(*base, &picked(distances)?, data_type)?,
                DataType::UInt16 => widen::<UInt16Type>(*base, &picked(distances)?, data_type)?,
                _ => widen::<UInt32Type>(*base, &picked(distances)?, data_type)?,
            },
        })
    }
}

/// The rows of `mask`, or else all `rows`, as a batch.
pub(super) fn unpack_batch(
    schema: &SchemaRef,
    columns: &[&Packed],
    rows: usize,
    mask: Option<&BooleanBuffer>,
) -> Result<RecordBatch> {
    let picked = mask
        .map(|mask| FilterBuilder::new(&BooleanArray::new(mask.clone(), None)))
        .map(|builder| if columns.len() > 1 { builder.optimize() } else { builder }.build());
    let arrays = columns.iter().map(|column| column.unpack(picked.as_ref())).collect::<Result<_>>()?;
    let options = RecordBatchOptions::new().with_row_count(Some(picked.map_or(rows, |picked| picked.count())));
    Ok(RecordBatch::try_new_with_options(Arc::clone(schema), arrays, &options)?)
}

fn narrow<T: Copy + Ord + Into<i128>>(array: &ArrayRef, values: &[T]) -> Option<Packed> {
    fn distances<T: Copy + Into<i128>, N: ArrowPrimitiveType>(
        array: &ArrayRef,
        values: &[T],
        base: i64,
        shorten: impl Fn(i64) -> N::Native,
    ) -> ArrayRef {
        let distances = values.iter().map(|value| shorten(((*value).into() as i64).wrapping_sub(base)));
        Arc::new(PrimitiveArray::<N>::new(distances.collect::<Vec<_>>().into(), array.nulls().cloned()))
    }
    let (low, high) = match array.nulls() {
        None => {
            values.iter().fold((*values.first()?, values[0]), |(low, high), value| (low.min(*value), high.max(*value)))
        }
        Some(nulls) => {
            (nulls.valid_indices().map(|row| values[row]).min()?, nulls.valid_indices().map(|row| values[row]).max()?)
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
    Some(Packed::Narrow { base, distances, data_type: array.data_type().clone() })
}

fn widen<N: ArrowPrimitiveType<Native: Into<i64>>>(
    base: i64,
    distances: &ArrayRef,
    data_type: &DataType,
) -> Result<ArrayRef> {
    let (distances, value) = (distances.as_primitive::<N>(), |distance: N::Native| base.wrapping_add(distance.into()));
    Ok(match data_type {
        DataType::Decimal128(..) => Arc::new(
            distances.unary::<_, Decimal128Type>(|distance| value(distance).into()).with_data_type(data_type.clone()),
        ),
        DataType::Int32 | DataType::Date32 => {
            cast(&distances.unary::<_, Int32Type>(|distance| value(distance) as i32), data_type)?
        }
        _ => cast(&distances.unary::<_, Int64Type>(value), data_type)?,
    })
}

/// Values from one Parquet dictionary have equal views, so the text itself need not be hashed.
fn coded(array: &ArrayRef) -> Option<Packed> {
    const TRIAL_ROWS: usize = 1024;
    /// No text has this view, since its length would not fit a buffer.
    const NULL_VIEW: u128 = u128::MAX;
    let (views, nulls) = (array.as_string_view().views(), array.nulls());
    let (mut seen, mut first_rows) = (HashMap::<u128, u16>::with_capacity(TRIAL_ROWS), Vec::new());
    let mut codes = Vec::with_capacity(views.len());
    for (row, &view) in views.iter().enumerate() {
        let view = if nulls.is_some_and(|nulls| nulls.is_null(row)) { NULL_VIEW } else { view };
        codes.push(*seen.entry(view).or_insert_with(|| {
            first_rows.push(row as u32);
            (first_rows.len() - 1) as u16
        }));
        if (row == TRIAL_ROWS && first_rows.len() > TRIAL_ROWS * 9 / 10) || first_rows.len() > views.len() / 2 {
            return None;
        }
    }
    let (is_tiny, values) = (first_rows.len() <= 0x100, take(array, &UInt32Array::from(first_rows), None).ok()?);
    let codes = UInt16Array::from(codes);
    Some(Packed::Coded {
        values,
        codes: if is_tiny { Arc::new(codes.unary::<_, UInt8Type>(|code| code as u8)) } else { Arc::new(codes) },
    })
}

/// Spreads a verdict on each distinct value over the rows that have it.
pub(super) fn verdict_by_row(by_value: &BooleanBuffer, codes: &ArrayRef) -> BooleanBuffer {
    fn spread(by_value: &[bool], codes: &[impl Copy + Into<usize>]) -> BooleanBuffer {
        BooleanBuffer::collect_bool(codes.len(), |row| by_value[codes[row].into()])
    }
    let by_value: Vec<_> = by_value.iter().collect();
    match codes.as_primitive_opt::<UInt8Type>() {
        Some(codes) => spread(&by_value, codes.values()),
        None => spread(&by_value, codes.as_primitive::<UInt16Type>().values()),
    }
}

#[cfg(test)]
mod tests {
    use arrow::array::Int64Array;
    use arrow::datatypes::TimeUnit;
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn unpacking_gives_back_what_was_packed(rows in prop::collection::vec(any::<(Option<i64>, bool)>(), 0..600), spread in 0..64u32, base: i64, scale in 0..64u32) {
            let numbers: Int64Array = rows.iter().map(|(value, _)| Some((base >> scale).wrapping_add((*value)? >> spread))).collect();
            let picked = FilterBuilder::new(&rows.iter().map(|(_, is_picked)| Some(*is_picked)).collect::<BooleanArray>()).build();
            let zoned = DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into()));
            for data_type in [DataType::Int64, DataType::Int32, DataType::Decimal128(38, 1), zoned, DataType::Utf8View] {
                let array = cast(&numbers, &data_type).unwrap();
                let packed = Packed::new(&array);
                prop_assert_eq!(&packed.unpack(None).unwrap(), &array);
                prop_assert_eq!(&packed.unpack(Some(&picked)).unwrap(), &picked.filter(&array).unwrap());
            }
        }
    }
}
