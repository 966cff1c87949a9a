//! Text with few distinct values, as codes into a dictionary that the batches of a column share where they can.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int32Array, StringViewArray, UInt8Array, UInt16Array, UInt32Array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::{concat, take};
use arrow::datatypes::{UInt8Type, UInt16Type};
use datafusion::common::HashMap;
use datafusion::common::hash_utils::{RandomState, create_hashes};

use super::packed::mask_of;
use crate::error::Result;
use crate::runtime::{CacheKey, Memory};

/// A shared dictionary grows to at most this many times the values of the batch that adds to it.
const MAX_SPARE_FACTOR: usize = 4;

#[derive(Clone)]
pub(super) struct Coded {
    /// A null is one of them, so the codes have none. Some may belong to other batches only.
    pub values: ArrayRef,
    pub codes: ArrayRef,
}

/// Where the latest dictionary of a column is kept.
pub(super) struct Shelf<'a> {
    pub memory: &'a Memory,
    pub key: CacheKey,
}

#[derive(Clone)]
struct Dictionary {
    values: ArrayRef,
    code_by_hash: HashMap<u64, u16>,
}

impl Coded {
    /// `None` if the values hardly repeat.
    pub fn new(array: &ArrayRef, shelf: Shelf) -> Option<Self> {
        let (first_rows, own_codes) = distinct_rows(array.as_string_view())?;
        let (values, shared_codes) = shelf.share(&take(array, &UInt32Array::from(first_rows), None).ok()?)?;
        Some(Self::of(values, own_codes.iter().map(|own| shared_codes[usize::from(*own)])))
    }

    fn of(values: ArrayRef, codes: impl Iterator<Item = u16>) -> Self {
        let codes: ArrayRef = match values.len() {
            ..=0x100 => Arc::new(UInt8Array::from_iter_values(codes.map(|code| code as u8))),
            _ => Arc::new(UInt16Array::from_iter_values(codes)),
        };
        Self { values, codes }
    }

    /// Spreads a verdict on each value over the rows that have it.
    pub fn verdict_by_row(&self, by_value: &BooleanBuffer) -> BooleanBuffer {
        match self.codes.as_primitive_opt::<UInt8Type>() {
            // Many codes are compared at once, but looked up one by one.
            Some(codes) if let [only] = Vec::from_iter(by_value.set_indices())[..] => {
                mask_of(codes.values(), |code| code == only as u8)
            }
            Some(codes) => {
                let mut passes = [false; 0x100];
                by_value.set_indices().for_each(|code| passes[code] = true);
                mask_of(codes.values(), |code| passes[usize::from(code)])
            }
            None => {
                let passes = Vec::from_iter(by_value);
                mask_of(self.codes.as_primitive::<UInt16Type>().values(), |code| passes[usize::from(code)])
            }
        }
    }
}

/// The values that all batches of a column are coded by.
pub(super) struct Codebook {
    values: ArrayRef,
    /// The same and then a null, for the batches that have one. It would slow the others.
    with_null: Option<ArrayRef>,
}

impl Codebook {
    /// With the code of each of `own`. `None` unless they are text, and leave a code for null.
    pub fn new(own: &ArrayRef, shelf: Shelf) -> Option<(Self, Vec<u16>)> {
        own.as_string_view_opt()?;
        let (values, codes) = shelf.share(own)?;
        u16::try_from(values.len()).is_ok().then_some((Self { values, with_null: None }, codes))
    }

    pub fn rows(&mut self, codes: &Int32Array) -> Result<Coded> {
        if codes.null_count() == 0 {
            return Ok(Coded::of(Arc::clone(&self.values), codes.values().iter().map(|code| *code as u16)));
        }
        let values = match self.with_null.take() {
            Some(values) => values,
            None => concat(&[&self.values, &StringViewArray::new_null(1)])?,
        };
        let codes = codes.iter().map(|code| code.unwrap_or(self.values.len() as i32) as u16);
        Ok(Coded::of(Arc::clone(self.with_null.insert(values)), codes))
    }
}

/// The first row of each value, and each row's place among those.
///
/// Values from one Parquet dictionary have equal views, so the text itself need not be hashed.
pub(crate) fn distinct_rows(texts: &StringViewArray) -> Option<(Vec<u32>, Vec<u16>)> {
    const TRIAL_VALUES: usize = 920;
    /// No text has this view, since its length would not fit a buffer.
    const NULL_VIEW: u128 = u128::MAX;
    let (mut seen, mut first_rows) = (HashMap::<u128, u16>::with_capacity(2 * TRIAL_VALUES), Vec::new());
    let (mut codes, nulls) = (vec![0; texts.len()], texts.nulls());
    for (row, (&view, code)) in texts.views().iter().zip(&mut codes).enumerate() {
        let view = if nulls.is_some_and(|nulls| nulls.is_null(row)) { NULL_VIEW } else { view };
        *code = match seen.get(&view) {
            Some(known) => *known,
            None => {
                let count = first_rows.len();
                if (count == TRIAL_VALUES && row < count + count / 9) || count >= texts.len() / 2 {
                    return None;
                }
                first_rows.push(row as u32);
                *seen.entry(view).or_insert(u16::try_from(count).ok()?)
            }
        };
    }
    Some((first_rows, codes))
}

impl Shelf<'_> {
    /// A dictionary that has all of `own`, and their codes in it.
    fn share(self, own: &ArrayRef) -> Option<(ArrayRef, Vec<u16>)> {
        let mut hashes = vec![0; own.len()];
        create_hashes([own], &RandomState::with_seed(0), &mut hashes).ok()?;
        let latest = self.memory.cached::<Dictionary>(&self.key);
        let mut codes = latest.as_ref().map_or(vec![None; own.len()], |latest| latest.codes_of(own, &hashes));
        let missing = codes.iter().filter(|code| code.is_none()).count();
        let mut grown = match latest {
            Some(latest) if missing == 0 => {
                return Some((Arc::clone(&latest.values), codes.into_iter().flatten().collect()));
            }
            Some(latest) if latest.values.len() + missing <= (MAX_SPARE_FACTOR * own.len()).min(0x1_0000) => {
                Arc::unwrap_or_clone(latest)
            }
            _ => {
                codes.fill(None);
                Dictionary { values: own.slice(0, 0), code_by_hash: HashMap::with_capacity(own.len()) }
            }
        };
        let mut added = Vec::new();
        for (place, code) in codes.iter_mut().enumerate().filter(|(_, code)| code.is_none()) {
            let next = (grown.values.len() + added.len()) as u16;
            grown.code_by_hash.insert(hashes[place], *code.insert(next));
            added.push(place as u32);
        }
        let added = take(own, &UInt32Array::from(added), None).ok()?;
        grown.values = Arc::new(concat(&[&grown.values, &added]).ok()?.as_string_view().gc());
        let (values, bytes) = (Arc::clone(&grown.values), grown.values.get_buffer_memory_size());
        self.memory.cache(self.key, grown, bytes + 32 * values.len());
        Some((values, codes.into_iter().flatten().collect()))
    }
}

impl Dictionary {
    fn codes_of(&self, texts: &ArrayRef, hashes: &[u64]) -> Vec<Option<u16>> {
        let known = self.values.as_string_view();
        let value = |code: u16| known.is_valid(code.into()).then(|| known.value(code.into()));
        let code = |(text, hash)| self.code_by_hash.get(hash).copied().filter(|code| value(*code) == text);
        texts.as_string_view().iter().zip(hashes).map(code).collect()
    }
}
