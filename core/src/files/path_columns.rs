//! Columns that come from a file's path: Hive's `key=value` folders, `_path` and `_file`.

use std::sync::Arc;

use arrow::array::{ArrayRef, StringViewArray};
use percent_encoding::percent_decode_str;

use super::input::Input;
use super::{ReadOptions, text};
use crate::error::Result;

pub(crate) const VIRTUAL: [&str; 2] = ["_path", "_file"];

/// Each has a value for every file.
pub(super) fn of(
    inputs: &[Arc<Input>],
    options: &ReadOptions,
    is_mentioned: impl Fn(&str) -> bool,
) -> Result<Vec<(String, ArrayRef)>> {
    let mut folders: Vec<(String, Vec<Option<String>>)> = Vec::new();
    for (index, input) in inputs.iter().enumerate().filter(|_| !options.ignores_folders) {
        let parts = input.name.rsplit_once('/').map_or("", |(folder, _)| folder).split('/');
        for (key, value) in parts.filter_map(|part| part.split_once('=')).filter(|(key, _)| !key.is_empty()) {
            let [key, value] = [key, value].map(|text| percent_decode_str(text).decode_utf8_lossy().into_owned());
            let place = folders.iter().position(|(known, _)| *known == key).unwrap_or_else(|| {
                folders.push((key, vec![None; inputs.len()]));
                folders.len() - 1
            });
            folders[place].1[index] = Some(value).filter(|value| value != "__HIVE_DEFAULT_PARTITION__");
        }
    }
    let mut columns = folders
        .into_iter()
        .map(|(key, values)| Ok((key.clone(), text::typed_values(&key, &values, options)?)))
        .collect::<Result<Vec<_>>>()?;
    let named = [(VIRTUAL[0], false), (VIRTUAL[1], true)].into_iter().filter(|(name, _)| is_mentioned(name));
    for (name, is_last_part) in named.chain(options.has_filename.then_some(("filename", false))) {
        let values =
            inputs.iter().map(|input| input.name.rsplit('/').next().filter(|_| is_last_part).unwrap_or(&input.name));
        columns.push((name.into(), Arc::new(StringViewArray::from_iter_values(values))));
    }
    Ok(columns)
}
