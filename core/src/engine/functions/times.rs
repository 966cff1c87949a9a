//! The bodies of functions of times and intervals.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, Decimal128Array, Int64Array, IntervalMonthDayNanoArray, TimestampMicrosecondArray,
};
use arrow::datatypes::{
    DataType, Decimal128Type, DurationMicrosecondType, Int64Type, IntervalMonthDayNano, IntervalMonthDayNanoType,
    IntervalUnit, TimeUnit, TimestampMicrosecondType,
};
use chrono::format::{Parsed, StrftimeItems};
use chrono::{Datelike, NaiveDateTime};

use super::scalar::strict_cast;
use crate::error::{ErrorKind, Result};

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

/// How many boundaries of the unit lie between two times.
pub(super) fn date_diff(arrays: &[ArrayRef]) -> Result<ArrayRef> {
    // Each time as an instant, and as a reading of its own zone's clock.
    let times = |array: &ArrayRef| -> Result<Vec<Option<(i64, NaiveDateTime)>>> {
        let zone = match array.data_type() {
            DataType::Timestamp(_, zone) => zone.clone(),
            _ => None,
        };
        let micros = strict_cast(array, &DataType::Timestamp(TimeUnit::Microsecond, zone.clone()))?;
        let (micros, zone) =
            (micros.as_primitive::<TimestampMicrosecondType>(), zone.as_deref().unwrap_or("+00:00").parse()?);
        Ok(micros
            .iter()
            .enumerate()
            .map(|(row, value)| Some((value?, micros.value_as_datetime_with_tz(row, zone)?.naive_local())))
            .collect())
    };
    let units = strict_cast(&arrays[0], &DataType::Utf8View)?;
    let differences =
        units.as_string_view().iter().zip(times(&arrays[1])?).zip(times(&arrays[2])?).map(|((unit, start), end)| {
            let (Some(unit), Some(start), Some(end)) = (unit, start, end) else { return Ok(None) };
            let period = |(instant, clock): (i64, NaiveDateTime)| {
                let is = |name: &str| unit.trim_end_matches(['s', 'S']).eq_ignore_ascii_case(name);
                let (months, days) =
                    (i64::from(clock.year()) * 12 + i64::from(clock.month0()), i64::from(clock.num_days_from_ce()));
                let calendar = [
                    ("year", months, 12),
                    ("quarter", months, 3),
                    ("month", months, 1),
                    ("week", days - 1, 7),
                    ("day", days, 1),
                ];
                let fixed = [
                    ("hour", 3_600_000_000),
                    ("minute", 60_000_000),
                    ("second", 1_000_000),
                    ("millisecond", 1000),
                    ("microsecond", 1),
                ]
                .map(|(name, length)| (name, instant, length));
                let found = calendar.into_iter().chain(fixed).find(|(name, ..)| is(name));
                found
                    .map(|(_, count, length)| count.div_euclid(length))
                    .ok_or_else(|| ErrorKind::Invalid.error(format!("date_diff has no unit '{unit}'")))
            };
            Ok(Some(period(end)? - period(start)?))
        });
    Ok(Arc::new(differences.collect::<Result<Int64Array>>()?))
}
