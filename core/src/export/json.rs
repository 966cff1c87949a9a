//! Rows as JSON objects: one array on one line, or one object to a line.

use std::io::Write;
use std::sync::Arc;

use arrow::array::{Array, RecordBatch, StructArray};
use arrow::datatypes::Field;

use super::RowWriter;
use crate::error::Result;
use crate::results::text::{encode_json, json_encoder};

pub(super) struct Json<W> {
    is_array: bool,
    has_rows: bool,
    out: W,
}

impl<W: Write> Json<W> {
    pub fn new(is_array: bool, out: W) -> Self {
        Self { is_array, has_rows: false, out }
    }
}

impl<W: Write> RowWriter for Json<W> {
    fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        let rows = StructArray::from(batch.clone());
        let field = Arc::new(Field::new("", rows.data_type().clone(), false));
        let (mut encoder, mut json) = (json_encoder(&field, &rows)?, Vec::new());
        for row in 0..rows.len() {
            json.extend(self.is_array.then_some(if self.has_rows { b',' } else { b'[' }));
            encode_json(&mut encoder, row, &mut json);
            json.extend((!self.is_array).then_some(b'\n'));
            self.has_rows = true;
        }
        Ok(self.out.write_all(&json)?)
    }

    fn finish(&mut self) -> Result<()> {
        if self.is_array {
            self.out.write_all(if self.has_rows { b"]\n" } else { b"[]\n" })?;
        }
        Ok(self.out.flush()?)
    }
}
