//! The bodies of functions of times and intervals.

use std::sync::Arc;

use arrow::array::timezone::Tz;
use arrow::array::{
    Array, ArrayRef, AsArray, Decimal128Array, Int64Array, IntervalMonthDayNanoArray, TimestampMicrosecondArray,
};
use arrow::datatypes::{
    DataType, Decimal128Type, DurationMicrosecondType, Int64Type, IntervalMonthDayNano, IntervalMonthDayNanoType,
    IntervalUnit, TimeUnit,
};
use chrono::format::{Parsed, StrftimeItems};
use chrono::{Datelike, NaiveDate};

use super::scalar::strict_cast;
use crate::error::{ErrorKind, Result};
use crate::iceberg::types::UTC;

pub(super) const INTERVAL: DataType = DataType::Interval(IntervalUnit::MonthDayNano);
pub(super) const SPAN: DataType = DataType::Decimal128(38, 0);
const DAY_MICROS: i64 = 86_400_000_000;

/// The difference of two times as days and a rest, which is how its hours and minutes are asked for.
pub(super) fn as_interval(array: &ArrayRef) -> Result<ArrayRef> {
    if !matches!(array.data_type(), DataType::Duration(_)) {
        return strict_cast(array, &INTERVAL);
    }
    let micros = strict_cast(array, &DataType::Duration(TimeUnit::Microsecond))?;
    let split = |micros: i64| IntervalMonthDayNano::new(0, (micros / DAY_MICROS) as i32, micros % DAY_MICROS * 1000);
    Ok(Arc::new(micros.as_primitive::<DurationMicrosecondType>().unary::<_, IntervalMonthDayNanoType>(split)))
}

/// An interval's nanoseconds, with 30 days to a month. Arrow compares intervals field by field.
pub(super) fn span(array: &ArrayRef) -> Result<ArrayRef> {
    let nanos = |interval: IntervalMonthDayNano| {
        (i128::from(interval.months) * 30 + i128::from(interval.days)) * i128::from(DAY_MICROS) * 1000
            + i128::from(interval.nanoseconds)
    };
    let spans: Decimal128Array =
        as_interval(array)?.as_primitive::<IntervalMonthDayNanoType>().unary::<_, Decimal128Type>(nanos);
    Ok(Arc::new(spans.with_data_type(SPAN)))
}

pub(super) fn scale_interval(arrays: &[ArrayRef]) -> Result<ArrayRef> {
    let (intervals, factors) = (as_interval(&arrays[0])?, strict_cast(&arrays[1], &DataType::Int64)?);
    let scaled =
        intervals.as_primitive::<IntervalMonthDayNanoType>().iter().zip(factors.as_primitive::<Int64Type>()).map(
            |(interval, factor)| {
                let Some((interval, factor)) = interval.zip(factor) else { return Ok(None) };
                let times = |part: i32| i32::try_from(i64::from(part).checked_mul(factor)?).ok();
                let product = || {
                    Some(IntervalMonthDayNano::new(
                        times(interval.months)?,
                        times(interval.days)?,
                        interval.nanoseconds.checked_mul(factor)?,
                    ))
                };
                product().map(Some).ok_or_else(|| super::arithmetic::overflow("an interval"))
            },
        );
    Ok(Arc::new(scaled.collect::<Result<IntervalMonthDayNanoArray>>()?))
}

/// Parts that the pattern leaves out are the lowest they can be. An offset is applied, giving UTC.
pub(super) fn parse_time(arrays: &[ArrayRef]) -> Result<ArrayRef> {
    let parse = |text: &str, pattern: &str| {
        let mut parsed = Parsed::new();
        chrono::format::parse(&mut parsed, text, StrftimeItems::new(&pattern.replace(".%6f", "%.f"))).ok()?;
        // Each of these fails, and changes nothing, when the text gave that part.
        if parsed.timestamp().is_none() {
            let _ = (parsed.set_ampm(false), parsed.set_hour12(12), parsed.set_minute(0));
            if parsed.to_naive_date().is_err() {
                let _ = (
                    parsed.set_month(1),
                    parsed.set_day(1),
                    parsed.year_mod_100().is_none().then(|| parsed.set_year(1970)),
                );
            }
        }
        let offset = parsed.offset().unwrap_or(0);
        Some(
            parsed.to_naive_datetime_with_offset(offset).ok()?.and_utc().timestamp_micros()
                - i64::from(offset) * 1_000_000,
        )
    };
    let (texts, patterns) =
        (strict_cast(&arrays[0], &DataType::Utf8View)?, strict_cast(&arrays[1], &DataType::Utf8View)?);
    let times = texts.as_string_view().iter().zip(patterns.as_string_view()).map(|(text, pattern)| {
        text.zip(pattern)
            .map(|(text, pattern)| {
                parse(text, pattern)
                    .ok_or_else(|| ErrorKind::Invalid.error(format!("'{text}' does not fit the pattern")))
            })
            .transpose()
    });
    Ok(Arc::new(times.collect::<Result<TimestampMicrosecondArray>>()?))
}

#[derive(Clone, Copy)]
enum Count {
    Months,
    Days,
    Microseconds,
}

/// Each unit of `date_diff`, as so many of something.
const UNITS: [(&str, Count, i64); 10] = [
    ("year", Count::Months, 12),
    ("quarter", Count::Months, 3),
    ("month", Count::Months, 1),
    ("week", Count::Days, 7),
    ("day", Count::Days, 1),
    ("hour", Count::Microseconds, 3_600_000_000),
    ("minute", Count::Microseconds, 60_000_000),
    ("second", Count::Microseconds, 1_000_000),
    ("millisecond", Count::Microseconds, 1000),
    ("microsecond", Count::Microseconds, 1),
];

struct Times {
    micros: TimestampMicrosecondArray,
    /// `None` if its clock reads as UTC's does.
    zone: Option<Tz>,
}

impl Times {
    fn of(array: &ArrayRef) -> Result<Self> {
        let zone = match array.data_type() {
            DataType::Timestamp(_, zone) => zone.clone(),
            _ => None,
        };
        let micros = strict_cast(array, &DataType::Timestamp(TimeUnit::Microsecond, zone.clone()))?;
        let zone = zone.filter(|zone| &**zone != UTC).map(|zone| zone.parse()).transpose()?;
        Ok(Self { micros: micros.as_primitive().clone(), zone })
    }

    /// Days and months are those of its own zone, and days count from a Monday.
    fn count(&self, row: usize, count: Count) -> Option<i64> {
        let instant = self.micros.is_valid(row).then(|| self.micros.value(row))?;
        let day = || match self.zone {
            Some(zone) => Some(self.micros.value_as_datetime_with_tz(row, zone)?.date_naive().to_epoch_days()),
            None => Some(instant.div_euclid(DAY_MICROS) as i32),
        };
        Some(match count {
            Count::Months => {
                NaiveDate::from_epoch_days(day()?).map(|date| date.year() * 12 + date.month0() as i32)?.into()
            }
            Count::Days => i64::from(day()?) + 3,
            Count::Microseconds => instant,
        })
    }
}

/// How many boundaries of the unit lie between two times.
pub(super) fn date_diff(arrays: &[ArrayRef]) -> Result<ArrayRef> {
    let (units, starts, ends) =
        (strict_cast(&arrays[0], &DataType::Utf8View)?, Times::of(&arrays[1])?, Times::of(&arrays[2])?);
    let (mut differences, mut known) = (Int64Array::builder(units.len()), UNITS[0]);
    for (row, unit) in units.as_string_view().iter().enumerate() {
        let Some(unit) = unit else {
            differences.append_null();
            continue;
        };
        if unit != known.0 {
            let found = UNITS.iter().find(|(name, ..)| unit.trim_end_matches(['s', 'S']).eq_ignore_ascii_case(name));
            let (_, count, length) =
                found.ok_or_else(|| ErrorKind::Invalid.error(format!("date_diff has no unit '{unit}'")))?;
            known = (unit, *count, *length);
        }
        let period = |times: &Times| Some(times.count(row, known.1)?.div_euclid(known.2));
        differences.append_option(period(&ends).zip(period(&starts)).map(|(end, start)| end - start));
    }
    Ok(Arc::new(differences.finish()))
}
