//! Single values: bounds, partition values and defaults, between Iceberg's forms and Arrow's.

use std::sync::Arc;

use ::iceberg::spec::{Datum, Literal, PrimitiveLiteral, PrimitiveType};
use arrow::array::{Array, ArrayRef, ListArray, MapArray, StructArray, new_empty_array, new_null_array};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::ScalarValue;

use crate::error::{ErrorKind, Result};

/// Reads Iceberg's binary form as `data_type`. The length shows a value from before a promotion.
pub(super) fn decode(bytes: &[u8], data_type: &DataType) -> Option<ScalarValue> {
    let integer = || {
        bytes
            .try_into()
            .map(i64::from_le_bytes)
            .or_else(|_| bytes.try_into().map(|int| i32::from_le_bytes(int).into()))
            .ok()
    };
    let real = || {
        bytes
            .try_into()
            .map(f64::from_le_bytes)
            .or_else(|_| bytes.try_into().map(|float| f32::from_le_bytes(float).into()))
            .ok()
    };
    let text = || String::from_utf8(bytes.to_vec()).ok();
    Some(match data_type {
        DataType::Boolean => (*bytes.first()? != 0).into(),
        DataType::Int32 => i32::try_from(integer()?).ok()?.into(),
        DataType::Int64 => integer()?.into(),
        DataType::Float32 => (real()? as f32).into(),
        DataType::Float64 => real()?.into(),
        DataType::Date32 => ScalarValue::Date32(Some(integer()?.try_into().ok()?)),
        DataType::Time64(_) => ScalarValue::Time64Microsecond(Some(integer()?)),
        DataType::Timestamp(..) if bytes.len() == 4 => decode(bytes, &DataType::Date32)?.cast_to(data_type).ok()?,
        DataType::Timestamp(TimeUnit::Microsecond, zone) => {
            ScalarValue::TimestampMicrosecond(Some(integer()?), zone.clone())
        }
        DataType::Timestamp(TimeUnit::Nanosecond, zone) => {
            ScalarValue::TimestampNanosecond(Some(integer()?), zone.clone())
        }
        DataType::Utf8 => ScalarValue::Utf8(Some(text()?)),
        DataType::Utf8View => ScalarValue::Utf8View(Some(text()?)),
        DataType::Binary => ScalarValue::Binary(Some(bytes.to_vec())),
        DataType::FixedSizeBinary(length) if bytes.len() == *length as usize => {
            ScalarValue::FixedSizeBinary(*length, Some(bytes.to_vec()))
        }
        DataType::FixedSizeBinary(16) => {
            ScalarValue::FixedSizeBinary(16, Some(uuid::Uuid::try_parse_ascii(bytes).ok()?.into_bytes().into()))
        }
        DataType::Decimal128(precision, scale) if bytes.len() <= 16 => {
            let sign = i128::from(*bytes.first()? as i8 >> 7);
            ScalarValue::Decimal128(
                Some(bytes.iter().fold(sign, |value, byte| value << 8 | i128::from(*byte))),
                *precision,
                *scale,
            )
        }
        _ => return None,
    })
}

/// The binary form of `value` at its widest, so that it is the same before and after a promotion.
pub(super) fn encode(value: &ScalarValue) -> Option<Vec<u8>> {
    use ScalarValue::*;
    Some(match value {
        Boolean(value) => vec![u8::from((*value)?)],
        Int32(value) | Date32(value) => i64::from((*value)?).to_le_bytes().into(),
        Int64(value) | Time64Microsecond(value) | TimestampMicrosecond(value, _) | TimestampNanosecond(value, _) => {
            (*value)?.to_le_bytes().into()
        }
        Time32Millisecond(value) => (i64::from((*value)?) * 1000).to_le_bytes().into(),
        TimestampMillisecond(value, _) => (*value)?.checked_mul(1000)?.to_le_bytes().into(),
        Float32(value) => f64::from((*value)?).to_le_bytes().into(),
        Float64(value) => (*value)?.to_le_bytes().into(),
        Decimal128(value, ..) => (*value)?.to_be_bytes().into(),
        Utf8(text) | Utf8View(text) => text.clone()?.into_bytes(),
        Binary(bytes) | FixedSizeBinary(_, bytes) => bytes.clone()?,
        _ => return None,
    })
}

/// `value` for the `iceberg` crate, or `None` for NULL.
pub(super) fn to_datum(value: &ScalarValue, primitive: &PrimitiveType) -> Option<Datum> {
    let bytes = match value {
        ScalarValue::Int32(int) | ScalarValue::Date32(int) => (*int)?.to_le_bytes().into(),
        ScalarValue::Float32(float) => (*float)?.to_le_bytes().into(),
        other => encode(other)?,
    };
    Datum::try_from_bytes(&bytes, primitive.clone()).ok()
}

/// A default value as an array of one row.
pub(super) fn literal_array(literal: Option<&Literal>, data_type: &DataType) -> Result<ArrayRef> {
    let mismatch = || ErrorKind::Corrupt.error(format!("a default value is not of type {data_type}"));
    let several = |literals: Vec<Option<&Literal>>, data_type: &DataType| -> Result<ArrayRef> {
        let rows: Vec<_> =
            literals.into_iter().map(|literal| literal_array(literal, data_type)).collect::<Result<_>>()?;
        let rows: Vec<&dyn Array> = rows.iter().map(AsRef::as_ref).collect();
        Ok(if rows.is_empty() { new_empty_array(data_type) } else { arrow::compute::concat(&rows)? })
    };
    Ok(match (literal, data_type) {
        (None, _) => new_null_array(data_type, 1),
        (Some(Literal::Primitive(primitive)), _) => {
            decode(&primitive_bytes(primitive), data_type).ok_or_else(mismatch)?.to_array()?
        }
        (Some(Literal::Struct(values)), DataType::Struct(fields)) => {
            let children = values
                .iter()
                .zip(fields)
                .map(|(value, field)| literal_array(value, field.data_type()))
                .collect::<Result<_>>()?;
            Arc::new(StructArray::try_new_with_length(fields.clone(), children, None, 1)?)
        }
        (Some(Literal::List(items)), DataType::List(element)) => {
            let values = several(items.iter().map(Option::as_ref).collect(), element.data_type())?;
            Arc::new(ListArray::try_new(Arc::clone(element), OffsetBuffer::from_lengths([items.len()]), values, None)?)
        }
        (Some(Literal::Map(map)), DataType::Map(entries, _)) if let DataType::Struct(pair) = entries.data_type() => {
            let (keys, values): (Vec<_>, Vec<_>) = map.clone().into_iter().unzip();
            let children = vec![
                several(keys.iter().map(Some).collect(), pair[0].data_type())?,
                several(values.iter().map(Option::as_ref).collect(), pair[1].data_type())?,
            ];
            let pairs = StructArray::try_new(pair.clone(), children, None)?;
            Arc::new(MapArray::try_new(
                Arc::clone(entries),
                OffsetBuffer::from_lengths([keys.len()]),
                pairs,
                None,
                false,
            )?)
        }
        _ => return Err(mismatch()),
    })
}

pub(super) fn primitive_bytes(literal: &PrimitiveLiteral) -> Vec<u8> {
    match literal {
        PrimitiveLiteral::Boolean(value) => vec![u8::from(*value)],
        PrimitiveLiteral::Int(value) => i64::from(*value).to_le_bytes().into(),
        PrimitiveLiteral::Long(value) => value.to_le_bytes().into(),
        PrimitiveLiteral::Float(value) => f64::from(value.0).to_le_bytes().into(),
        PrimitiveLiteral::Double(value) => value.to_le_bytes().into(),
        PrimitiveLiteral::String(text) => text.clone().into_bytes(),
        PrimitiveLiteral::Binary(bytes) => bytes.clone(),
        PrimitiveLiteral::Int128(value) => value.to_be_bytes().into(),
        PrimitiveLiteral::UInt128(value) => value.to_be_bytes().into(),
        PrimitiveLiteral::AboveMax | PrimitiveLiteral::BelowMin => Vec::new(),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn bounds_written_by_the_iceberg_crate_decode_to_the_same_value(unscaled in -(10i128.pow(37))..10i128.pow(37), shift in 0..120u32, int: i32) {
            let decimal = ScalarValue::Decimal128(Some(unscaled >> shift), 38, 4);
            let bytes = to_datum(&decimal, &PrimitiveType::Decimal { precision: 38, scale: 4 }).unwrap().to_bytes().unwrap();
            prop_assert_eq!(decode(&bytes, &decimal.data_type()), Some(decimal));
            let bytes = to_datum(&int.into(), &PrimitiveType::Int).unwrap().to_bytes().unwrap();
            prop_assert_eq!(decode(&bytes, &DataType::Int64), Some(i64::from(int).into()));
        }
    }
}
