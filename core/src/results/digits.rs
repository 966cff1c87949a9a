//! The commonest numbers and times as text, spelt as Arrow spells them. Its formatter takes several times as long.

use core::fmt::NumBuffer;

use arrow::array::{Array, ArrowPrimitiveType, AsArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Date32Type, Decimal128Type, Int32Type, Int64Type, TimeUnit};
use chrono::{DateTime, Datelike, NaiveDate, Timelike};

use super::text::Style;

/// Adds a row's value. For one that it cannot spell, it adds nothing and gives `None`.
pub(super) type Speller<'a> = Box<dyn Fn(usize, &mut Vec<u8>) -> Option<()> + 'a>;

pub(super) fn speller(array: &dyn Array, style: Style) -> Option<Speller<'_>> {
    Some(match *array.data_type() {
        DataType::Int32 => integers::<Int32Type>(array),
        DataType::Int64 => integers::<Int64Type>(array),
        DataType::Decimal128(_, scale @ 0..) => {
            let values = array.as_primitive::<Decimal128Type>().values();
            Box::new(move |row, out| {
                i64::try_from(values[row]).ok().map(|value| put_decimal(value, scale as usize, out))
            })
        }
        DataType::Date32 => {
            let days = array.as_primitive::<Date32Type>().values();
            Box::new(|row, out| put_date(NaiveDate::from_epoch_days(days[row])?, out))
        }
        DataType::Timestamp(TimeUnit::Microsecond, ref zone) => {
            let (gap, offset) = match (style, zone.as_deref()) {
                (Style::Exchange, None) => (b'T', ""),
                (Style::Exchange, Some("UTC" | "+00:00")) => (b'T', "Z"),
                (Style::Readable, None) => (b' ', ""),
                (Style::Readable, Some("UTC" | "+00:00")) => (b' ', "+00:00"),
                _ => return None,
            };
            let micros = cast(array, &DataType::Int64).ok()?.as_primitive::<Int64Type>().values().clone();
            Box::new(move |row, out| put_timestamp(micros[row], gap, out).map(|()| out.extend(offset.as_bytes())))
        }
        _ => return None,
    })
}

fn integers<T: ArrowPrimitiveType<Native: Into<i64>>>(array: &dyn Array) -> Speller<'_> {
    let values = array.as_primitive::<T>().values();
    Box::new(|row, out| {
        put_decimal(values[row].into(), 0, out);
        Some(())
    })
}

#[inline]
fn put_decimal(unscaled: i64, scale: usize, out: &mut Vec<u8>) {
    let mut buffer = NumBuffer::new();
    let digits = unscaled.unsigned_abs().format_into(&mut buffer).as_bytes();
    let (whole, fraction) = digits.split_at(digits.len().saturating_sub(scale));
    out.extend((unscaled < 0).then_some(b'-'));
    out.extend_from_slice(if whole.is_empty() { b"0" } else { whole });
    if scale > 0 {
        out.push(b'.');
        out.resize(out.len() + scale - fraction.len(), b'0');
        out.extend_from_slice(fraction);
    }
}

fn put_date(date: NaiveDate, out: &mut Vec<u8>) -> Option<()> {
    let year = u32::try_from(date.year()).ok().filter(|year| *year <= 9999)?;
    let [[a, b], [c, d], [e, f], [g, h]] = [year / 100, year % 100, date.month(), date.day()].map(two_digits);
    out.extend_from_slice(&[a, b, c, d, b'-', e, f, b'-', g, h]);
    Some(())
}

/// A fraction of a second has three digits or six.
fn put_timestamp(micros: i64, gap: u8, out: &mut Vec<u8>) -> Option<()> {
    let time = DateTime::from_timestamp_micros(micros)?.naive_utc();
    put_date(time.date(), out)?;
    let fraction = time.nanosecond() / 1000;
    let [[a, b], [c, d], [e, f], [g, h], [i, j], [k, l]] =
        [time.hour(), time.minute(), time.second(), fraction / 10_000, fraction / 100 % 100, fraction % 100]
            .map(two_digits);
    let clock = [gap, a, b, b':', c, d, b':', e, f, b'.', g, h, i, j, k, l];
    out.extend_from_slice(match (fraction, fraction % 1000) {
        (0, _) => &clock[..9],
        (_, 0) => &clock[..13],
        _ => &clock,
    });
    Some(())
}

fn two_digits(number: u32) -> [u8; 2] {
    [b'0' + (number / 10) as u8, b'0' + (number % 10) as u8]
}

#[cfg(test)]
mod tests {
    use arrow::array::{Decimal128Array, Int32Array, Int64Array};
    use arrow::util::display::ArrayFormatter;
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::fuzz::seeded())]

        #[test]
        fn values_are_spelt_as_arrow_spells_them(bits: i64, shift in 6..64u32, step in prop::sample::select(vec![1, 1000, 1_000_000]), scale in 0..30i8) {
            let (longs, ints) = (Int64Array::from(vec![(bits >> shift >> 3) / step * step]), Int32Array::from(vec![(bits >> shift) as i32 >> 12]));
            let times = [None, Some("UTC".into()), Some("+00:00".into())].map(|zone| DataType::Timestamp(TimeUnit::Microsecond, zone));
            let mut arrays = Vec::from_iter(times.iter().chain([&DataType::Int64]).map(|kind| cast(&longs, kind).unwrap()));
            arrays.extend([DataType::Int32, DataType::Date32].map(|kind| cast(&ints, &kind).unwrap()));
            arrays.push(std::sync::Arc::new(Decimal128Array::from(vec![i128::from(bits >> shift)]).with_data_type(DataType::Decimal128(38, scale))));
            for (array, style) in arrays.iter().flat_map(|array| [(array, Style::Exchange), (array, Style::Readable)]) {
                let (mut ours, options) = (Vec::new(), style.options());
                prop_assert!(speller(array, style).unwrap()(0, &mut ours).is_some());
                prop_assert_eq!(String::from_utf8(ours).unwrap(), ArrayFormatter::try_new(array, &options).unwrap().value(0).to_string());
            }
        }
    }
}
