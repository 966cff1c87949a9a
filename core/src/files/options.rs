//! What a call says about how to read its files. `None` leaves a choice to the reader.

use std::sync::Arc;

use arrow::datatypes::{FieldRef, Fields};
use encoding_rs::Encoding;

use super::{Compression, Format, place_of};
use crate::error::{ErrorKind, Result};

#[derive(Clone, Debug, Default, Hash)]
pub(crate) struct ReadOptions {
    pub format: Option<Format>,
    pub compression: Option<Option<Compression>>,
    pub encoding: Option<&'static Encoding>,
    pub delimiter: Option<u8>,
    pub quote: Option<Option<u8>>,
    pub escape: Option<u8>,
    /// ClickHouse's TabSeparated: no quotes, and `\t`, `\n` and `\N`.
    pub has_backslashes: bool,
    pub has_header: Option<bool>,
    /// Lines before the header.
    pub skip: Option<usize>,
    /// In place of those of a header.
    pub names: Vec<String>,
    pub sheet: Option<String>,
    /// All of the columns.
    pub structure: Option<Fields>,
    /// The types of some columns.
    pub types: Fields,
    pub is_all_text: bool,
    /// These stay text, where a text file has them.
    pub text_columns: Vec<String>,
    pub date_format: Option<String>,
    pub has_decimal_comma: Option<bool>,
    pub null_texts: Vec<String>,
    /// A row with too few fields gets NULLs.
    pub pads_rows: bool,
    pub skips_bad_lines: bool,
    pub ignores_folders: bool,
    /// Adds DuckDB's `filename` column.
    pub has_filename: bool,
}

impl ReadOptions {
    /// The table's columns: each one's place among those `found` in the files, and its field if the call declares one.
    ///
    /// With `may_be_absent`, a column of the structure need not have been found.
    pub(super) fn declared_or<'a>(
        &self,
        found: impl Iterator<Item = &'a str> + Clone,
        may_be_absent: bool,
    ) -> Result<Vec<(Option<usize>, Option<FieldRef>)>> {
        let place = |field: &FieldRef| place_of(field.name(), found.clone());
        let mut must_be_found = self.types.iter().chain(self.structure.iter().filter(|_| !may_be_absent).flatten());
        if let Some(absent) = must_be_found.find(|field| place(field).is_none()) {
            let error = ErrorKind::NotFound
                .error(format!("A type is given for {}, but the files have no such column", absent.name()));
            return Err(error.suggest(absent.name(), found));
        }
        Ok(match &self.structure {
            Some(fields) => fields.iter().map(|field| (place(field), Some(Arc::clone(field)))).collect(),
            None => (0..found.clone().count())
                .map(|index| (Some(index), self.types.iter().find(|field| place(field) == Some(index)).cloned()))
                .collect(),
        })
    }
}
