//! Builds a column from the text of its values.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, Decimal128Array, Float64Array, Int64Array, ListArray, MapArray, NullBufferBuilder, StringArray,
    StructArray, UInt64Array, new_null_array,
};
use arrow::buffer::OffsetBuffer;
use arrow::compute::cast_with_options;
use arrow::compute::kernels::cast_utils::parse_decimal;
use arrow::datatypes::{DataType, Decimal128Type, TimeUnit};

use super::moment::{self, ISO, Moment};
use super::numeral::{self, Numeral};
use super::reading::Reading;
use super::shape::{boolean, is_null_marker};
use crate::error::Result;
use crate::files::needs::Need;
use crate::iceberg::cast::STRICT;
use crate::iceberg::types::{is_uuid, parse_uuids};

#[derive(Clone, Copy)]
pub(super) enum Scalar {
    Bool,
    Integer { min: i128, max: i128 },
    Date,
    Timestamp { nanos_per_tick: i64, has_zone: bool },
    Clock,
}

pub(super) enum Values<'a> {
    Longs(Scalar, Vec<i64>),
    Doubles(Vec<f64>),
    Decimals {
        precision: u8,
        scale: i8,
        values: Vec<i128>,
    },
    Text(Texts),
    /// A field that is not needed has no decoder.
    Struct {
        fields: Vec<Option<Decoder<'a>>>,
        takes_new_keys: bool,
    },
    List {
        offsets: Vec<i32>,
        item: Box<Decoder<'a>>,
    },
    Map {
        offsets: Vec<i32>,
        keys: Texts,
        value: Box<Decoder<'a>>,
    },
}

pub(super) struct Texts {
    bytes: Vec<u8>,
    offsets: Vec<i32>,
}

impl Texts {
    fn new() -> Self {
        Self { bytes: Vec::new(), offsets: vec![0] }
    }

    #[inline]
    pub fn push(&mut self, text: &str) {
        self.bytes.extend_from_slice(text.as_bytes());
        self.offsets.push(self.bytes.len() as i32);
    }

    fn truncate(&mut self, count: usize) {
        self.offsets.truncate(count + 1);
        self.bytes.truncate(self.offsets[self.offsets.len() - 1] as usize);
    }

    fn finish(self, nulls: Option<arrow::buffer::NullBuffer>) -> Result<ArrayRef> {
        Ok(Arc::new(StringArray::try_new(OffsetBuffer::new(self.offsets.into()), self.bytes.into(), nulls)?))
    }
}

pub(super) struct Decoder<'a> {
    pub reading: &'a Reading,
    pub nulls: NullBufferBuilder,
    pub values: Values<'a>,
}

impl<'a> Decoder<'a> {
    pub fn new(reading: &'a Reading, need: &Need) -> Self {
        let inner = || Box::new(Self::new(&reading.children[0], &Need::Whole));
        let longs = |scalar| Values::Longs(scalar, Vec::new());
        let values = match reading.field.data_type() {
            DataType::Boolean => longs(Scalar::Bool),
            whole if whole.is_integer() => {
                let bits = 8 * whole.primitive_width().unwrap_or(8) - usize::from(whole.is_signed_integer());
                longs(Scalar::Integer {
                    min: if whole.is_signed_integer() { -1 << bits } else { 0 },
                    max: (1 << bits) - 1,
                })
            }
            floating if floating.is_floating() => Values::Doubles(Vec::new()),
            &DataType::Decimal128(precision, scale) => Values::Decimals { precision, scale, values: Vec::new() },
            DataType::Date32 => longs(Scalar::Date),
            DataType::Time64(_) => longs(Scalar::Clock),
            DataType::Timestamp(unit, zone) => longs(Scalar::Timestamp {
                nanos_per_tick: if *unit == TimeUnit::Nanosecond { 1 } else { 1000 },
                has_zone: zone.is_some(),
            }),
            DataType::Struct(_) => {
                let field = |child: &'a Reading| Some(Self::new(child, need.field(child.field.name())?));
                Values::Struct {
                    fields: reading.children.iter().map(field).collect(),
                    takes_new_keys: !reading.is_declared && matches!(need, Need::Whole),
                }
            }
            DataType::List(_) => Values::List { offsets: vec![0], item: inner() },
            DataType::Map(..) => Values::Map { offsets: vec![0], keys: Texts::new(), value: inner() },
            _ => Values::Text(Texts::new()),
        };
        Self { reading, nulls: NullBufferBuilder::new(0), values }
    }

    #[inline]
    pub fn len(&self) -> usize {
        match &self.values {
            Values::Longs(_, values) => values.len(),
            Values::Doubles(values) => values.len(),
            Values::Text(texts) => texts.offsets.len() - 1,
            _ => self.nulls.len(),
        }
    }

    pub fn push_null(&mut self) {
        self.nulls.append_null();
        match &mut self.values {
            Values::Longs(_, values) => values.push(0),
            Values::Doubles(values) => values.push(0.0),
            Values::Decimals { values, .. } => values.push(0),
            Values::Text(texts) => texts.push(""),
            Values::Struct { fields, .. } => fields.iter_mut().flatten().for_each(Self::push_null),
            Values::List { offsets, .. } | Values::Map { offsets, .. } => offsets.push(offsets[offsets.len() - 1]),
        }
    }

    /// Takes back what was added after the first `rows`.
    pub fn truncate(&mut self, rows: usize) {
        self.nulls.truncate(rows);
        let kept = |offsets: &mut Vec<i32>| {
            offsets.truncate(rows + 1);
            offsets[offsets.len() - 1] as usize
        };
        match &mut self.values {
            Values::Longs(_, values) => values.truncate(rows),
            Values::Doubles(values) => values.truncate(rows),
            Values::Decimals { values, .. } => values.truncate(rows),
            Values::Text(texts) => texts.truncate(rows),
            Values::Struct { fields, .. } => fields.iter_mut().flatten().for_each(|field| field.truncate(rows)),
            Values::List { offsets, item } => item.truncate(kept(offsets)),
            Values::Map { offsets, keys, value } => {
                keys.truncate(kept(offsets));
                value.truncate(kept(offsets));
            }
        }
    }

    /// `None` if the type cannot hold the value as it is. Nothing is added then.
    #[inline]
    pub fn push_plain(&mut self, text: &str) -> Option<()> {
        let reading = self.reading;
        let numeral = || Numeral::of(text).filter(|numeral| reading.is_declared || !numeral.is_code);
        match &mut self.values {
            Values::Text(_)
                if reading.is_declared && is_uuid(&reading.field) && uuid::Uuid::try_parse(text).is_err() =>
            {
                return None;
            }
            Values::Text(texts) => (!reading.is_open || is_null_marker(text)).then(|| texts.push(text))?,
            Values::Longs(Scalar::Integer { min, max }, values) => {
                // A declared integer may have been written as `3.0`.
                let whole =
                    || text.trim_end_matches('0').strip_suffix('.').filter(|_| reading.is_declared)?.parse().ok();
                values.push(numeral()?.integer(text).or_else(whole).filter(|value| (*min..=*max).contains(value))? as i64);
            }
            Values::Longs(scalar, values) => values.push(scalar.parse(text, reading)?),
            Values::Doubles(values) => values.push(match numeral() {
                Some(numeral) => numeral.double(text).filter(|value| match reading.is_declared {
                    true => (*value as f32).is_finite() || reading.field.data_type() == &DataType::Float64,
                    false => numeral.fits_double(text),
                })?,
                None => numeral::non_finite(text)?,
            }),
            Values::Decimals { precision, scale, values } => {
                let numeral = numeral().filter(|numeral| !numeral.has_exponent)?;
                let dropped = &text[text.len() - numeral.scale.saturating_sub(*scale as usize)..];
                values.push(
                    parse_decimal::<Decimal128Type>(text, *precision, *scale)
                        .ok()
                        .filter(|_| dropped.bytes().all(|digit| digit == b'0'))?,
                );
            }
            Values::Struct { .. } | Values::List { .. } | Values::Map { .. } => return None,
        }
        self.nulls.append_non_null();
        Some(())
    }

    /// A value as a person or a spreadsheet may have written it.
    #[inline]
    pub fn push_written(&mut self, text: &str) -> Option<()> {
        let is_number = matches!(
            self.values,
            Values::Longs(Scalar::Integer { .. }, _) | Values::Doubles(_) | Values::Decimals { .. }
        );
        let is_plain = !(is_number && self.reading.has_decimal_comma);
        is_plain.then(|| self.push_plain(text)).flatten().or_else(|| match text.trim_ascii() {
            _ if matches!(self.values, Values::Text(_)) => None,
            marker if is_null_marker(marker) => {
                self.push_null();
                Some(())
            }
            text if self.reading.is_unsettled && text.contains(',') => None,
            text if is_number => self.push_plain(&numeral::plain(text, self.reading.has_decimal_comma)?),
            text => self.push_plain(text),
        })
    }

    pub fn finish(mut self) -> Result<ArrayRef> {
        let (rows, nulls, field) = (self.len(), self.nulls.finish(), &self.reading.field);
        let built: ArrayRef = match self.values {
            Values::Longs(_, values) if field.data_type() == &DataType::UInt64 => {
                Arc::new(UInt64Array::new(values.into_iter().map(|bits| bits as u64).collect(), nulls))
            }
            Values::Longs(_, values) => Arc::new(Int64Array::new(values.into(), nulls)),
            Values::Doubles(values) => Arc::new(Float64Array::new(values.into(), nulls)),
            Values::Decimals { values, .. } => {
                Arc::new(Decimal128Array::new(values.into(), nulls).with_data_type(field.data_type().clone()))
            }
            Values::Text(texts) if is_uuid(field) => parse_uuids(&texts.finish(nulls)?, false)?,
            Values::Text(texts) => texts.finish(nulls)?,
            Values::Struct { fields, .. } => {
                let column = |(decoder, child): (Option<Self>, &Reading)| {
                    decoder.map_or_else(|| Ok(new_null_array(child.field.data_type(), rows)), Self::finish)
                };
                let columns = fields.into_iter().zip(&self.reading.children).map(column).collect::<Result<_>>()?;
                Arc::new(StructArray::try_new(
                    self.reading.children.iter().map(|child| Arc::clone(&child.field)).collect(),
                    columns,
                    nulls,
                )?)
            }
            Values::List { offsets, item } => Arc::new(ListArray::try_new(
                Arc::clone(&item.reading.field),
                OffsetBuffer::new(offsets.into()),
                item.finish()?,
                nulls,
            )?),
            Values::Map { offsets, keys, value } => {
                let pairs = StructArray::try_from(vec![("key", keys.finish(None)?), ("value", value.finish()?)])?;
                let entries = Arc::new(arrow::datatypes::Field::new("entries", pairs.data_type().clone(), false));
                Arc::new(MapArray::try_new(entries, OffsetBuffer::new(offsets.into()), pairs, nulls, false)?)
            }
        };
        Ok(cast_with_options(&built, field.data_type(), &STRICT)?)
    }
}

impl Scalar {
    #[inline]
    fn parse(self, text: &str, reading: &Reading) -> Option<i64> {
        let moment = || {
            Moment::parse(text, &reading.date_pattern)
                .or_else(|| reading.is_declared.then(|| Moment::parse(text, ISO))?)
        };
        match self {
            Self::Bool => boolean(text).map(i64::from).or_else(|| {
                ["0", "1"].iter().position(|digit| *digit == text && reading.is_declared).map(|digit| digit as i64)
            }),
            Self::Clock => moment::clock(text)
                .filter(|(nanos, rest)| rest.is_empty() && nanos % 1000 == 0)
                .map(|(nanos, _)| nanos / 1000),
            Self::Date => moment()
                .filter(|moment| moment.nanos.is_none_or(|nanos| nanos == 0 && reading.is_declared))
                .map(|moment| moment.days.into()),
            Self::Timestamp { nanos_per_tick, has_zone } => match moment() {
                Some(moment) if has_zone == moment.offset_seconds.is_some() => moment.ticks(nanos_per_tick),
                _ if !reading.is_declared => None,
                Some(moment) => {
                    moment.ticks(nanos_per_tick).and_then(|ticks| on_own_clock(ticks, nanos_per_tick, reading))
                }
                // Seconds since 1970, as ClickHouse reads them. More digits would be a finer unit.
                None => text.parse::<u32>().ok().map(|seconds| i64::from(seconds) * (1_000_000_000 / nanos_per_tick)),
            },
            Self::Integer { .. } => None,
        }
    }
}

/// A time without an offset, in a column that declares a zone, is on that zone's clock.
fn on_own_clock(ticks: i64, nanos_per_tick: i64, reading: &Reading) -> Option<i64> {
    use chrono::{Offset, TimeZone};
    let DataType::Timestamp(_, Some(zone)) = reading.field.data_type() else { return Some(ticks) };
    let per_second = 1_000_000_000 / nanos_per_tick;
    let local = chrono::DateTime::from_timestamp(ticks.div_euclid(per_second), 0)?.naive_utc();
    let offset = zone.parse::<arrow::array::timezone::Tz>().ok()?.offset_from_local_datetime(&local).earliest()?;
    ticks.checked_sub(i64::from(offset.fix().local_minus_utc()) * per_second)
}
