//! Text that hardly repeats, laid end to end. It takes less memory than views do, and one search covers all of it.

use arrow::array::{Array, ArrayRef, AsArray, BooleanBufferBuilder, MAX_INLINE_VIEW_LEN, StringArray};
use arrow::buffer::BooleanBuffer;
use arrow::compute::{FilterPredicate, cast};
use arrow::datatypes::DataType;
use memchr::memmem::Finder;

use crate::error::Result;

/// Keeps offsets within 32 bits.
const MAX_BYTES: usize = 1 << 30;
/// With more than one row in this many picked or found, it is quicker to go through them all.
const DENSE_RATIO: usize = 4;

#[derive(Clone)]
pub(super) struct Text(pub ArrayRef);

impl Text {
    /// `None` if it would be no smaller, because the rows are short or share their bytes.
    pub fn new(array: &ArrayRef) -> Option<Self> {
        let texts = array.as_string_view();
        // A null may have the view of another row.
        let valid = texts.views().iter().enumerate().filter(|(row, _)| texts.is_valid(*row)).map(|(_, view)| *view);
        let (long, mut bytes) = (valid.filter(|view| *view as u32 > MAX_INLINE_VIEW_LEN), 0);
        let places =
            long.inspect(|view| bytes += *view as u32 as usize).map(|view| ((view >> 64) as u64).rotate_left(32));
        let are_apart = places.is_sorted_by(|a, b| a < b);
        let is_long = ((texts.len() - texts.null_count()) * MAX_INLINE_VIEW_LEN as usize..MAX_BYTES).contains(&bytes);
        (are_apart && is_long).then(|| cast(array, &DataType::Utf8).ok().map(Self))?
    }

    pub fn views(&self, rows: Option<&FilterPredicate>) -> Result<ArrayRef> {
        let views = |texts: &ArrayRef| cast(texts, &DataType::Utf8View);
        Ok(match rows {
            None => views(&self.0)?,
            Some(rows) if rows.count() * DENSE_RATIO < self.0.len() => views(&rows.filter(&self.0)?)?,
            Some(rows) => rows.filter(&views(&self.0)?)?,
        })
    }

    /// Rows that include all those that are `LIKE pattern`. `None` unless they are few, and a test needs a search.
    pub fn candidates(&self, pattern: &str) -> Option<BooleanBuffer> {
        let is_at_an_end = [pattern.strip_prefix('%'), pattern.strip_suffix('%'), Some(pattern)]
            .into_iter()
            .flatten()
            .any(|rest| !rest.contains(['%', '_']));
        let part = pattern.split(['%', '_']).max_by_key(|part| part.len());
        let finder = Finder::new(part.filter(|part| !part.is_empty() && !is_at_an_end && !pattern.contains('\\'))?);
        let texts: &StringArray = self.0.as_string();
        let (bytes, starts) = (texts.value_data(), texts.value_offsets());
        let (mut found, mut count, mut row) = (BooleanBufferBuilder::new(texts.len()), 0, 0);
        found.append_n(texts.len(), false);
        while let Some(distance) = finder.find(&bytes[starts[row] as usize..starts[texts.len()] as usize]) {
            let hit = starts[row] + distance as i32;
            (row, count) = (row + starts[row..].partition_point(|start| *start <= hit), count + 1);
            found.set_bit(row - 1, true);
            if count > 64 + row / DENSE_RATIO {
                return None;
            }
        }
        Some(found.finish())
    }
}
