//! Gives each value of a grouping's key a small number, which is that key's digit in the slot of a row.
//!
//! Unequal values never share a number. Equal texts may have several, if they lie in several places.

use arrow::array::{Array, ArrayData, ArrayRef, AsArray};
use arrow::datatypes::{ArrowNativeType, DataType, Decimal128Type};

use super::places::{NULL, Places};

const MAX_PLACES: usize = 32 << 10;
/// Beyond [`MAX_PLACES`] in all, a place must serve this many rows to be worth its number.
const ROWS_PER_PLACE: usize = 8;
/// When spans are too wide, those that are no wider than this stay.
const NARROW_SPAN: u64 = 1 << 10;

pub(super) fn takes(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Utf8View | DataType::Boolean | DataType::Decimal128(..))
        || (data_type.primitive_width().is_some_and(|width| width <= 8) && !matches!(data_type, DataType::Interval(_)))
}

/// Ways to make room for a batch's values, from the mildest on.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Refit {
    Widen,
    StartAgain,
    LookUp,
}

pub(super) struct Digit {
    /// Every number is below it.
    pub size: u64,
    way: Way,
}

enum Way {
    /// A value's number is one more than how far its bits lie above these.
    Span(i64),
    Places(Places),
}

/// Calls `$body` with the bits of each value of `$key`, as a slice of signed integers.
macro_rules! with_bits {
    ($key:expr, |$values:ident| $body:expr) => {{
        fn bits<T: ArrowNativeType>(data: &ArrayData) -> &[T] {
            &data.buffer(0)[..data.len()]
        }
        let data = $key.to_data();
        match data.data_type().primitive_width() {
            None => {
                let $values = &Vec::from_iter($key.as_boolean().values().iter().map(i8::from));
                $body
            }
            Some(1) => {
                let $values = bits::<i8>(&data);
                $body
            }
            Some(2) => {
                let $values = bits::<i16>(&data);
                $body
            }
            Some(4) => {
                let $values = bits::<i32>(&data);
                $body
            }
            _ => {
                let $values = bits::<i64>(&data);
                $body
            }
        }
    }};
}

impl Digit {
    pub fn new(data_type: &DataType) -> Self {
        let has_span = !matches!(data_type, DataType::Utf8View | DataType::Decimal128(..));
        Self { size: 1, way: if has_span { Way::Span(0) } else { Way::Places(Places::new()) } }
    }

    pub fn bytes(&self) -> usize {
        match &self.way {
            Way::Span(_) => 0,
            Way::Places(places) => places.bytes(),
        }
    }

    /// Puts each row's number at the end of its slot. Returns whether all were below [`Self::size`].
    pub fn append(&mut self, key: &ArrayRef, slots: &mut [u32]) -> bool {
        let size = self.size;
        match &mut self.way {
            Way::Span(low) => with_bits!(key, |values| append_span(key, values, *low, size, slots)),
            Way::Places(places) => {
                append_places(key, places, size as u32, slots);
                places.count() as u64 <= size
            }
        }
    }

    /// Afterwards `key` fits, unless the size is beyond any table. `rows` counts all so far.
    pub fn refit(&mut self, key: &ArrayRef, how: Refit, rows: usize) {
        if how == Refit::LookUp && matches!(self.way, Way::Span(_)) && self.size > NARROW_SPAN {
            self.way = Way::Places(Places::new());
        }
        match &mut self.way {
            Way::Span(low) => {
                let old = (how == Refit::Widen && self.size > 1).then(|| (i128::from(*low), i128::from(self.size) - 1));
                let (start, length) = with_bits!(key, |values| span(key, values, old));
                *low = start.max(i64::MIN.into()) as i64;
                self.size = u64::try_from(length + 1).unwrap_or(u64::MAX);
            }
            Way::Places(places) => {
                if how == Refit::StartAgain {
                    places.forget();
                }
                append_places(key, places, 0, &mut vec![0; key.len()]);
                let pays = places.count() <= MAX_PLACES && places.ever_made <= MAX_PLACES + rows / ROWS_PER_PLACE;
                self.size = if pays { places.count().next_power_of_two() as u64 } else { u64::MAX };
            }
        }
    }
}

fn append_places(key: &ArrayRef, places: &mut Places, size: u32, slots: &mut [u32]) {
    match key.data_type() {
        DataType::Utf8View => places.append_texts(key.as_string_view(), size, slots),
        DataType::Decimal128(..) => {
            let values = key.as_primitive::<Decimal128Type>().values();
            places.append_bits(values.iter().map(|value| *value as u128), key.nulls(), size, slots);
        }
        _ => with_bits!(key, |values| {
            places.append_bits(values.iter().map(|value| *value as u64 as u128), key.nulls(), size, slots)
        }),
    }
}

fn append_span<T: Copy + Into<i64>>(key: &ArrayRef, values: &[T], low: i64, size: u64, slots: &mut [u32]) -> bool {
    let mut strays = false;
    let mut append = |slot: &mut u32, value: T, is_valid: bool| {
        let distance = value.into().wrapping_sub(low) as u64;
        strays |= is_valid & (distance >= size - 1);
        let number = if is_valid { (distance as u32).wrapping_add(1) } else { NULL };
        *slot = slot.wrapping_mul(size as u32).wrapping_add(number);
    };
    let rows = slots.iter_mut().zip(values);
    match key.nulls() {
        None => rows.for_each(|(slot, value)| append(slot, *value, true)),
        Some(nulls) => rows.zip(nulls).for_each(|((slot, value), is_valid)| append(slot, *value, is_valid)),
    }
    !strays
}

/// The start and length of a span that holds the values and the `old` span, with room to grow where it has grown.
fn span<T: Copy + Into<i64>>(key: &ArrayRef, values: &[T], old: Option<(i128, i128)>) -> (i128, i128) {
    let valid = values.iter().enumerate().filter(|(row, _)| key.is_valid(*row)).map(|(_, value)| (*value).into());
    let (low, high) = valid.fold((i64::MAX, i64::MIN), |(low, high), value| (low.min(value), high.max(value)));
    let (low, end) = (i128::from(low), i128::from(high) + 1);
    match old {
        _ if end <= low => old.unwrap_or_default(),
        None => (low, end - low),
        Some((start, length)) => {
            // One that has hardly grown has nearly all of its values already.
            let spare = |growth: i128| if growth > 0 { (growth + length).min(8 * growth + length / 16) } else { 0 };
            let (below, above) = (spare(start - low), spare(end - start - length));
            (start - below, below + length + above)
        }
    }
}
