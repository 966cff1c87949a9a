//! Rows as JSON objects: one array on one line, or one object to a line.

use std::sync::Arc;

use arrow::array::{Array, RecordBatch, StructArray};
use arrow::datatypes::Field;

use crate::error::Result;
use crate::results::text::{encode_json, json_encoder};

/// `opens_array` is `None` for lines.
pub(super) fn rows(batch: &RecordBatch, opens_array: Option<bool>) -> Result<Vec<u8>> {
    let rows = StructArray::from(batch.clone());
    let field = Arc::new(Field::new("", rows.data_type().clone(), false));
    let (mut encoder, mut json) =
        (json_encoder(&field, &rows)?, Vec::with_capacity(3 * crate::runtime::batch_bytes(batch)));
    for row in 0..rows.len() {
        json.extend(opens_array.map(|opens| if opens && row == 0 { b'[' } else { b',' }));
        encode_json(&mut encoder, row, &mut json);
        json.extend(opens_array.is_none().then_some(b'\n'));
    }
    Ok(json)
}
