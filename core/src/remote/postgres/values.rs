//! PostgreSQL's types, and its binary form of their values.

use std::sync::Arc;

use arrow::array::NullBufferBuilder;
use arrow::datatypes::{DataType, Field, IntervalMonthDayNano, IntervalUnit, TimeUnit};
use bytes::Buf;
use tokio_postgres::types::{FromSql, Kind, Type};

use crate::error::{ErrorKind, Result};
use crate::iceberg::types::{UTC, uuid_field};
use crate::remote::Column;
use crate::remote::cells::Cells;

const DAYS_TO_2000: i64 = 10_957;
/// For a `numeric` that declares no scale. It is what a division gives.
const OPEN_SCALE: i8 = 20;

/// A value as it came.
pub(super) struct Raw<'a>(pub &'a [u8]);

impl<'a> FromSql<'a> for Raw<'a> {
    fn from_sql(_: &Type, raw: &'a [u8]) -> Result<Self, Box<dyn std::error::Error + Sync + Send>> {
        Ok(Self(raw))
    }

    fn accepts(_: &Type) -> bool {
        true
    }
}

/// `None` for a type that is sent as text.
fn field(declared: &Type, modifier: i32) -> Option<Field> {
    use DataType::*;
    let data_type = match (declared, declared.kind()) {
        (_, Kind::Array(item)) => List(Arc::new(field(item, modifier)?.with_name("item"))),
        (&Type::UUID, _) => return Some(uuid_field("")),
        (&Type::BOOL, _) => Boolean,
        (&Type::INT2, _) => Int16,
        (&Type::INT4, _) => Int32,
        (&Type::INT8, _) => Int64,
        (&Type::FLOAT4, _) => Float32,
        (&Type::FLOAT8, _) => Float64,
        (&Type::NUMERIC, _) if modifier < 0 => Decimal128(38, OPEN_SCALE),
        (&Type::NUMERIC, _) => {
            let (digits, scale) = ((modifier - 4) >> 16, (modifier - 4) & 0xffff);
            (digits <= 38 && scale <= digits).then_some(Decimal128(digits as u8, scale as i8))?
        }
        (&Type::TEXT | &Type::VARCHAR | &Type::BPCHAR | &Type::NAME | &Type::JSON | &Type::JSONB, _) => Utf8,
        (&Type::BYTEA, _) => Binary,
        (&Type::DATE, _) => Date32,
        (&Type::TIME, _) => Time64(TimeUnit::Microsecond),
        (&Type::TIMESTAMP, _) => Timestamp(TimeUnit::Microsecond, None),
        (&Type::TIMESTAMPTZ, _) => Timestamp(TimeUnit::Microsecond, Some(UTC.into())),
        (&Type::INTERVAL, _) => Interval(IntervalUnit::MonthDayNano),
        _ => return None,
    };
    Some(Field::new("", data_type, true))
}

pub(super) fn column(described: &tokio_postgres::Column) -> Column {
    let (declared, text) = (described.type_(), Field::new("", DataType::Utf8, true));
    let (field, cast) = match (field(declared, described.type_modifier()), declared.kind()) {
        (Some(own), _) => (own, None),
        (None, Kind::Array(_)) => (Field::new_list("", text.with_name("item"), true), Some("text[]".into())),
        (None, _) => (text, Some("text".into())),
    };
    // `char(n)` ignores its padding, and JSON has no order.
    let is_comparable = match field.data_type() {
        DataType::Utf8 => [Type::TEXT, Type::VARCHAR].contains(declared) || matches!(declared.kind(), Kind::Enum(_)),
        DataType::Boolean | DataType::Date32 | DataType::Timestamp(..) => true,
        other => other.is_numeric(),
    };
    Column { field: Arc::new(field.with_name(described.name())), cast, is_comparable }
}

pub(super) fn cells(sent: &Type, wanted: &DataType) -> Cells {
    match (sent, sent.kind(), wanted) {
        (_, Kind::Array(item), DataType::List(own)) => Cells::Lists {
            lengths: Vec::new(),
            nulls: NullBufferBuilder::new(0),
            items: Box::new(cells(item, own.data_type())),
        },
        (
            &Type::BOOL
            | &Type::INT2
            | &Type::INT4
            | &Type::INT8
            | &Type::DATE
            | &Type::TIME
            | &Type::TIMESTAMP
            | &Type::TIMESTAMPTZ,
            ..,
        ) => Cells::Integers(Default::default()),
        (&Type::FLOAT4 | &Type::FLOAT8, ..) => Cells::Floats(Default::default()),
        (&Type::NUMERIC, _, DataType::Decimal128(_, scale)) => Cells::Decimals(Default::default(), *scale),
        (&Type::NUMERIC, ..) => Cells::Decimals(Default::default(), 0),
        (&Type::INTERVAL, ..) => Cells::Intervals(Default::default()),
        _ => Cells::Bytes(Default::default()),
    }
}

impl From<bytes::TryGetError> for crate::Error {
    fn from(_: bytes::TryGetError) -> Self {
        ErrorKind::Corrupt.error("a value is cut short")
    }
}

fn unfit<T>(what: &str) -> Result<T> {
    Err(ErrorKind::Invalid
        .error(format!("it holds {what}"))
        .hint("Cast it to text or to another type in postgresql('connection', 'SELECT …')."))
}

#[inline]
pub(super) fn push(cells: &mut Cells, sent: &Type, mut raw: &[u8]) -> Result<()> {
    match cells {
        Cells::Integers(values) => values.append_value(match (sent, raw.try_get_int(raw.len().min(8))?) {
            (&Type::DATE, days) if days.abs() >= i32::MAX.into() => return unfit("an infinite date"),
            (&Type::DATE, days) => days + DAYS_TO_2000,
            (&Type::TIME, 86_400_000_000..) => return unfit("the time 24:00"),
            (&Type::TIMESTAMP | &Type::TIMESTAMPTZ, i64::MIN | i64::MAX) => return unfit("an infinite time"),
            (&Type::TIMESTAMP | &Type::TIMESTAMPTZ, micros) => micros.saturating_add(DAYS_TO_2000 * 86_400_000_000),
            (_, number) => number,
        }),
        Cells::Floats(values) => {
            values.append_value(if raw.len() == 4 { raw.try_get_f32()?.into() } else { raw.try_get_f64()? })
        }
        Cells::Decimals(values, scale) => values.append_value(numeric(raw, *scale)?),
        Cells::Intervals(values) => {
            let (micros, days, months) = (raw.try_get_i64()?, raw.try_get_i32()?, raw.try_get_i32()?);
            values.append_value(IntervalMonthDayNano::new(
                months,
                days,
                micros.checked_mul(1000).map_or_else(|| unfit("too long an interval"), Ok)?,
            ));
        }
        // It starts with the number of its format.
        Cells::Bytes(values) if *sent == Type::JSONB => values.append_value(raw.get(1..).unwrap_or_default()),
        Cells::Bytes(values) => values.append_value(raw),
        Cells::Lists { lengths, nulls, items } if let Kind::Array(item) = sent.kind() => {
            let count = match (raw.try_get_i32()?, raw.try_get_u64()?) {
                (0, _) => 0,
                (1, _) => (raw.try_get_u64()? >> 32) as usize,
                _ => return unfit("an array of several dimensions"),
            };
            for _ in 0..count {
                match usize::try_from(raw.try_get_i32()?).ok().map(|length| raw.split_off(..length)) {
                    None => items.push_null(),
                    Some(value) => push(items, item, value.unwrap_or_default())?,
                }
            }
            lengths.push(count);
            nulls.append_non_null();
        }
        Cells::Unsigned(_) | Cells::Lists { .. } => return unfit("a value of another type than was announced"),
    }
    Ok(())
}

/// Its digits are in base 10,000, and the first counts `10000 ^ weight`.
fn numeric(mut raw: &[u8], scale: i8) -> Result<i128> {
    let (count, weight, sign, _) = (raw.try_get_u16()?, raw.try_get_i16()?, raw.try_get_u16()?, raw.try_get_u16()?);
    if sign > 0x4000 {
        return unfit("NaN or an infinity");
    }
    let mut value = Some(0i128);
    for place in 0..i32::from(count) {
        let (digit, power) = (i128::from(raw.try_get_u16()?), 4 * (i32::from(weight) - place) + i32::from(scale));
        let part = match 10i128.checked_pow(power.unsigned_abs()) {
            _ if digit == 0 => Some(0),
            Some(factor) if power >= 0 => digit.checked_mul(factor),
            Some(divisor) if digit % divisor == 0 => Some(digit / divisor),
            _ => None,
        };
        value = value.zip(part).and_then(|(value, part)| value.checked_add(part));
    }
    let value = value.filter(|value| *value < 10i128.pow(38)).map(|value| if sign == 0 { value } else { -value });
    value.map_or_else(|| unfit(&format!("a number that does not fit decimal(38, {scale})")), Ok)
}
