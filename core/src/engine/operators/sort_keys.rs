//! Orders rows by packing their keys into one integer each, which sorts many times faster than comparing columns.

use arrow::array::{Array, ArrayRef, AsArray, Int64Array, RecordBatch, UInt32Array};
use arrow::compute::{SortColumn, SortOptions, cast, max, min};
use arrow::datatypes::{DataType, Decimal128Type, Float64Type, Int64Type, UInt64Type};
use arrow::row::{RowConverter, SortField};
use datafusion::physical_expr::LexOrdering;

use crate::error::Result;

pub(super) fn evaluated(ordering: &LexOrdering, batch: &RecordBatch) -> Result<Vec<SortColumn>> {
    Ok(ordering.iter().map(|key| key.evaluate_to_sort_column(batch)).collect::<Result<_, _>>()?)
}

/// The row numbers in sorted order. Equal rows keep the order they came in.
pub(super) fn order(keys: &[SortColumn], rows: usize) -> Result<UInt32Array> {
    order_by(keys, rows, <[_]>::sort_unstable, <[_]>::sort_unstable)
}

/// The same for sorted runs that follow one another, which the stable sort finds and merges.
pub(super) fn order_of_runs(keys: &[SortColumn], rows: usize) -> Result<UInt32Array> {
    order_by(keys, rows, <[_]>::sort, <[_]>::sort)
}

fn order_by(
    keys: &[SortColumn],
    rows: usize,
    sort: fn(&mut [u128]),
    sort_short: fn(&mut [u64]),
) -> Result<UInt32Array> {
    let number_bits = rows.bit_width();
    let mut words = Words { words: vec![0; rows], free_bits: u128::BITS - number_bits };
    let mut settled = 0;
    while settled < keys.len() && words.pack(&keys[settled].values, keys[settled].options.unwrap_or_default())? {
        settled += 1;
    }
    let Words { mut words, free_bits } = words;
    let number = |word: &u128| (word & ((1 << number_bits) - 1)) as usize;
    if settled == keys.len() && free_bits >= u64::BITS {
        let mut short = Vec::from_iter((0..).zip(&words).map(|(row, word)| (*word as u64) << number_bits | row));
        drop(words);
        sort_short(&mut short);
        return Ok(UInt32Array::from_iter_values(short.iter().map(|word| number(&u128::from(*word)) as u32)));
    }
    words.iter_mut().enumerate().for_each(|(row, word)| *word = *word << number_bits | row as u128);
    sort(&mut words);

    let is_tie = |a: &u128, b: &u128| a >> number_bits == b >> number_bits;
    if settled < keys.len() && words.windows(2).any(|pair| is_tie(&pair[0], &pair[1])) {
        let field = |key: &SortColumn| {
            SortField::new_with_options(key.values.data_type().clone(), key.options.unwrap_or_default())
        };
        let (fields, columns): (_, Vec<_>) =
            keys[settled..].iter().map(|key| (field(key), std::sync::Arc::clone(&key.values))).unzip();
        let rest = RowConverter::new(fields)?.convert_columns(&columns)?;
        words.chunk_by_mut(is_tie).for_each(|ties| ties.sort_by_key(|word| rest.row(number(word))));
    }
    Ok(words.iter().map(|word| number(word) as u32).collect::<Vec<_>>().into())
}

struct Words {
    words: Vec<u128>,
    free_bits: u32,
}

impl Words {
    /// Packs as much of a key as there is room for. Returns whether that was all of it.
    fn pack(&mut self, key: &ArrayRef, options: SortOptions) -> Result<bool> {
        if let Some(numbers) = ordinals(key)? {
            let (low, high) = (min(&numbers).unwrap_or(0), max(&numbers).unwrap_or(0));
            let (bits, values) = (high.abs_diff(low).bit_width(), numbers.values());
            return Ok(self.append(key, options, bits, |row| u128::from(values[row].wrapping_sub(low) as u64)));
        }
        Ok(match (key.as_string_view_opt(), key.as_string_opt::<i32>()) {
            (Some(texts), _) => self.pack_text(key, options, |row| texts.value(row)),
            (_, Some(texts)) => self.pack_text(key, options, |row| texts.value(row)),
            _ => false,
        })
    }

    /// Leaves out the start that all values share. The length tells `a` from `a\0`.
    fn pack_text<'a>(&mut self, key: &ArrayRef, options: SortOptions, text: impl Fn(usize) -> &'a str) -> bool {
        const MAX_BYTES: usize = 15;
        let nulls = key.nulls();
        let is_valid = |row: &usize| nulls.is_none_or(|nulls| nulls.is_valid(*row));
        let mut values = (0..key.len()).filter(is_valid).map(|row| text(row).as_bytes());
        let first = values.next().unwrap_or_default();
        let (shared, longest) = values.fold((first.len(), first.len()), |(shared, longest), value| {
            (first[..shared].iter().zip(value).take_while(|(a, b)| a == b).count(), longest.max(value.len()))
        });
        let width = (longest - shared).min(MAX_BYTES);
        let is_whole = self.append(key, options, width as u32 * 8 + 4, |row| {
            let rest = &text(row).as_bytes()[shared..];
            let length = rest.len().min(width);
            big_endian(&rest[..length]) << (8 * (width - length) + 4) | length as u128
        });
        is_whole && longest - shared <= MAX_BYTES
    }

    /// `value` gives `bits` bits for a row that is not NULL; the lowest are dropped if they do not fit.
    fn append(&mut self, key: &ArrayRef, options: SortOptions, bits: u32, value: impl Fn(usize) -> u128) -> bool {
        let nulls = key.logical_nulls().filter(|nulls| nulls.null_count() > 0);
        let flag_bits = u32::from(nulls.is_some());
        let Some(room) = self.free_bits.checked_sub(flag_bits) else { return false };
        let kept = bits.min(room);
        let (dropped, width) = (bits - kept, kept + flag_bits);
        let flip = if options.descending { (1 << kept) - 1 } else { 0 };
        let flag = u128::from(flag_bits) << kept;
        let (present, absent) = if options.nulls_first { (flag, 0) } else { (0, flag) };
        for (row, word) in self.words.iter_mut().enumerate() {
            let is_null = nulls.as_ref().is_some_and(|nulls| nulls.is_null(row));
            *word = *word << width | if is_null { absent } else { present | (value(row) >> dropped) ^ flip };
        }
        self.free_bits -= width;
        dropped == 0
    }
}

/// Of up to 16 bytes. Two reads that overlap are quicker than a copy of unknown length.
#[inline]
fn big_endian(bytes: &[u8]) -> u128 {
    if let (Some(first), Some(last)) = (bytes.first_chunk(), bytes.last_chunk()) {
        u128::from(u64::from_be_bytes(*first)) << (8 * (bytes.len() - 8)) | u128::from(u64::from_be_bytes(*last))
    } else if let (Some(first), Some(last)) = (bytes.first_chunk(), bytes.last_chunk()) {
        (u64::from(u32::from_be_bytes(*first)) << (8 * (bytes.len() - 4)) | u64::from(u32::from_be_bytes(*last))).into()
    } else {
        bytes.iter().fold(0, |number, byte| number << 8 | u128::from(*byte))
    }
}

/// Integers in the same order as the values, if their type has such.
fn ordinals(key: &ArrayRef) -> Result<Option<Int64Array>> {
    use DataType::*;
    Ok(match key.data_type() {
        UInt64 => Some(key.as_primitive::<UInt64Type>().unary(|value| (value ^ 1 << 63) as i64)),
        Decimal128(..) => key.as_primitive::<Decimal128Type>().try_unary(i64::try_from).ok(),
        // The total order of IEEE 754, as Arrow sorts.
        Float32 | Float64 => Some(cast(key, &Float64)?.as_primitive::<Float64Type>().unary(|value| {
            let bits = value.to_bits() as i64;
            bits ^ ((bits >> 63) as u64 >> 1) as i64
        })),
        Boolean | Int8 | Int16 | Int32 | Int64 | UInt8 | UInt16 | UInt32 | Date32 | Time64(_) | Timestamp(..) => {
            Some(cast(key, &Int64)?.as_primitive::<Int64Type>().clone())
        }
        _ => None,
    })
}

#[cfg(test)]
pub(super) mod tests {
    use std::sync::Arc;

    use arrow::array::{Float64Array, ListArray, StringViewArray, StructArray};
    use arrow::compute::LexicographicalComparator;
    use proptest::prelude::*;

    use super::*;

    pub const ROWS: usize = 80;

    fn column() -> impl Strategy<Value = ArrayRef> {
        fn values<T: std::fmt::Debug>(value: impl Strategy<Value = T>) -> impl Strategy<Value = Vec<Option<T>>> {
            prop::collection::vec(prop::option::weighted(0.9, value), ROWS)
        }
        let integers = |values: Vec<Option<i64>>| Arc::new(Int64Array::from(values)) as ArrayRef;
        let texts = |values| Arc::new(StringViewArray::from_iter(values)) as ArrayRef;
        prop_oneof![
            values(-2..2i64).prop_map(integers),
            values(prop::sample::select(vec![i64::MIN, -1, 0, 1, i64::MAX])).prop_map(integers),
            values(-2..2i64).prop_map(move |values| cast(&integers(values), &DataType::Decimal128(38, 30)).unwrap()),
            values(prop::sample::select(vec![f64::NAN, f64::NEG_INFINITY, -0.0, 0.0, 1.5, -1e300]))
                .prop_map(|values| Arc::new(Float64Array::from(values)) as ArrayRef),
            values("[\0é]{0,2}").prop_map(texts),
            values("[ab]{0,11}").prop_map(texts),
            values("shared[ab](a{14})?[ab]{0,2}").prop_map(texts),
            values(prop::collection::vec(prop::option::of(0..2i64), 0..3))
                .prop_map(|lists| Arc::new(ListArray::from_iter_primitive::<Int64Type, _, _>(lists)) as ArrayRef),
            values(0..2i64).prop_map(move |values| Arc::new(
                StructArray::try_from(vec![("a", integers(values))]).unwrap()
            ) as ArrayRef),
        ]
    }

    pub fn keys() -> impl Strategy<Value = Vec<SortColumn>> {
        let key = |(values, [descending, nulls_first]): (_, [bool; 2])| SortColumn {
            values,
            options: Some(SortOptions { descending, nulls_first }),
        };
        prop::collection::vec((column(), any::<[bool; 2]>()).prop_map(key), 1..5)
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn the_order_is_that_of_a_stable_sort(keys in keys()) {
            let (comparator, mut expected) = (LexicographicalComparator::try_new(&keys).unwrap(), Vec::from_iter(0..ROWS as u32));
            expected.sort_by(|a, b| comparator.compare(*a as usize, *b as usize));
            prop_assert_eq!(order(&keys, ROWS).unwrap().values().to_vec(), expected);
        }
    }
}
