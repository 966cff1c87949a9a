//! Rows that wait, in memory or on disk, are kept in the smallest types that hold their values.
//!
//! A tight column says nothing of its own type. The schema that it is loosened to does.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, ArrowPrimitiveType, AsArray, PrimitiveArray, RecordBatch, RecordBatchOptions};
use arrow::compute::{cast, concat_batches};
use arrow::datatypes::{
    DataType, Decimal128Type, Field, Fields, Int8Type, Int16Type, Int32Type, Int64Type, Schema, SchemaRef, UInt64Type,
};

use crate::error::Result;
use crate::runtime::batch_bytes;

/// Longer text gains little from losing its views.
const MAX_MEAN_TEXT_BYTES: usize = 40;
/// Keeps text within 32-bit offsets.
const MAX_TEXT_BYTES: usize = 1 << 30;
/// What a view takes beyond an offset.
const VIEW_EXTRA_BYTES: usize = 12;

pub(super) fn tightened(batch: &RecordBatch) -> Result<RecordBatch> {
    let tight = |column: &ArrayRef| {
        let smaller = match column.data_type() {
            DataType::Int64 => narrowed(column.as_primitive::<Int64Type>()),
            DataType::UInt64 => narrowed(column.as_primitive::<UInt64Type>()),
            DataType::Decimal128(..) => narrowed(column.as_primitive::<Decimal128Type>()),
            DataType::Utf8View if is_short_text(column) => Some(cast(column, &DataType::Utf8)?),
            _ => None,
        };
        Ok(smaller.unwrap_or_else(|| Arc::clone(column)))
    };
    let columns = batch.columns().iter().map(tight).collect::<Result<Vec<_>>>()?;
    let fields = Fields::from_iter(columns.iter().map(|column| Field::new("", column.data_type().clone(), true)));
    with_columns(Arc::new(Schema::new(fields)), columns, batch)
}

/// Takes rows that are not tight, too.
pub(super) fn loosened(batch: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    let loose = |(column, field): (&ArrayRef, &Arc<Field>)| {
        let own = field.data_type();
        Ok(match column.data_type() {
            DataType::Int8 if own != &DataType::Int8 => widened(column.as_primitive::<Int8Type>(), own),
            DataType::Int16 if own != &DataType::Int16 => widened(column.as_primitive::<Int16Type>(), own),
            DataType::Int32 if own != &DataType::Int32 => widened(column.as_primitive::<Int32Type>(), own),
            DataType::Int64 if own != &DataType::Int64 => widened(column.as_primitive::<Int64Type>(), own),
            DataType::Utf8 => cast(column, own)?,
            _ => Arc::clone(column),
        })
    };
    let columns = batch.columns().iter().zip(schema.fields()).map(loose).collect::<Result<_>>()?;
    with_columns(Arc::clone(schema), columns, batch)
}

/// What the rows will take once they are loosened.
pub(super) fn loose_bytes(batch: &RecordBatch, schema: &Schema) -> usize {
    let width =
        |of: &DataType| of.primitive_width().unwrap_or(usize::from(of == &DataType::Utf8View) * VIEW_EXTRA_BYTES);
    let saved = batch
        .columns()
        .iter()
        .zip(schema.fields())
        .map(|(column, field)| width(field.data_type()).saturating_sub(width(column.data_type())));
    batch_bytes(batch) + batch.num_rows() * saved.sum::<usize>()
}

/// As one batch, which stays tight if they all have the same types.
pub(super) fn concatenated(batches: &[RecordBatch], schema: &SchemaRef) -> Result<RecordBatch> {
    let first = batches.first().map_or(schema, RecordBatch::schema_ref);
    if batches.iter().all(|batch| batch.schema_ref() == first)
        && batches.iter().map(batch_bytes).sum::<usize>() <= MAX_TEXT_BYTES
    {
        return Ok(concat_batches(first, batches)?);
    }
    Ok(concat_batches(schema, &batches.iter().map(|batch| loosened(batch, schema)).collect::<Result<Vec<_>>>()?)?)
}

fn with_columns(schema: SchemaRef, columns: Vec<ArrayRef>, rows: &RecordBatch) -> Result<RecordBatch> {
    let options = RecordBatchOptions::new().with_row_count(Some(rows.num_rows()));
    Ok(RecordBatch::try_new_with_options(schema, columns, &options)?)
}

/// Text that lies wholly in its views is left there.
fn is_short_text(column: &ArrayRef) -> bool {
    let text = column.as_string_view();
    !text.data_buffers().is_empty()
        && text.lengths().map(|length| length as usize).sum::<usize>()
            <= MAX_TEXT_BYTES.min(MAX_MEAN_TEXT_BYTES * text.len())
}

fn narrowed<T: ArrowPrimitiveType<Native: Into<i128>>>(numbers: &PrimitiveArray<T>) -> Option<ArrayRef> {
    let used_bits =
        numbers.values().iter().map(|value| (*value).into()).fold(0, |bits, value| bits | value ^ value >> 127);
    Some(match used_bits {
        ..0x80 => Arc::new(numbers.unary::<_, Int8Type>(|value| value.into() as i8)),
        0x80..0x8000 => Arc::new(numbers.unary::<_, Int16Type>(|value| value.into() as i16)),
        0x8000..0x8000_0000 => Arc::new(numbers.unary::<_, Int32Type>(|value| value.into() as i32)),
        0x8000_0000..0x8000_0000_0000_0000 if size_of::<T::Native>() > 8 => {
            Arc::new(numbers.unary::<_, Int64Type>(|value| value.into() as i64))
        }
        _ => return None,
    })
}

fn widened<T: ArrowPrimitiveType<Native: Into<i64>>>(numbers: &PrimitiveArray<T>, own: &DataType) -> ArrayRef {
    match own {
        DataType::Int64 => Arc::new(numbers.unary::<_, Int64Type>(Into::into)),
        DataType::UInt64 => Arc::new(numbers.unary::<_, UInt64Type>(|value| value.into() as u64)),
        _ => Arc::new(numbers.unary::<_, Decimal128Type>(|value| value.into().into()).with_data_type(own.clone())),
    }
}

#[cfg(test)]
mod tests {
    use arrow::array::{Decimal128Array, Int16Array, Int64Array, StringArray, StringViewArray, UInt64Array};
    use proptest::prelude::*;

    use super::*;

    /// Its numbers lie at the edges of one width.
    fn batch() -> impl Strategy<Value = RecordBatch> {
        let rows = |bits: u32| {
            let number = (-1..=1i128, -2..2i128).prop_map(move |(sign, step)| (sign << bits) + step);
            prop::collection::vec((prop::option::of(number), prop::option::of("é?(a long way to say ){0,5}")), 0..4)
        };
        prop::sample::select(vec![7, 15, 31, 63, 64, 100]).prop_flat_map(rows).prop_map(|rows| {
            let (numbers, texts) = (|| rows.iter().map(|row| row.0), || rows.iter().map(|row| row.1.clone()));
            let columns: [ArrayRef; 6] = [
                Arc::new(Decimal128Array::from_iter(numbers()).with_data_type(DataType::Decimal128(38, 2))),
                Arc::new(Int64Array::from_iter(numbers().map(|number| Some(number? as i64)))),
                Arc::new(UInt64Array::from_iter(numbers().map(|number| Some(number? as u64)))),
                Arc::new(Int16Array::from_iter(numbers().map(|number| Some(number? as i16)))),
                Arc::new(StringViewArray::from_iter(texts())),
                Arc::new(StringArray::from_iter(texts())),
            ];
            RecordBatch::try_from_iter_with_nullable(columns.map(|column| ("c", column, true))).unwrap()
        })
    }

    proptest! {
        #![proptest_config(crate::fuzz::seeded())]

        #[test]
        fn rows_come_back_as_they_were(batches in prop::collection::vec(batch(), 1..4)) {
            let (schema, tight) = (batches[0].schema(), Vec::from_iter(batches.iter().map(|batch| tightened(batch).unwrap())));
            let (whole, expected) = (tightened(&concatenated(&tight, &schema).unwrap()).unwrap(), concat_batches(&schema, &batches).unwrap());
            prop_assert!(loose_bytes(&whole, &schema) >= batch_bytes(&expected));
            prop_assert_eq!(loosened(&whole, &schema).unwrap(), expected);
        }
    }
}
