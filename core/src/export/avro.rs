//! Avro container files.

use std::io::Write;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use arrow_avro::compression::CompressionCodec;
use arrow_avro::writer::format::AvroOcfFormat;
use arrow_avro::writer::{AvroWriter, WriterBuilder};

use super::RowWriter;
use crate::error::{ErrorKind, Result};

pub(super) struct Avro<W: Write>(AvroWriter<W>);

impl<W: Write> Avro<W> {
    pub fn new(schema: SchemaRef, out: W) -> Result<Self> {
        let builder = WriterBuilder::new((*schema).clone()).with_compression(Some(CompressionCodec::Snappy));
        builder.build::<_, AvroOcfFormat>(out).map(Self).map_err(cannot_write)
    }
}

fn cannot_write(error: arrow_avro::errors::AvroError) -> crate::Error {
    ErrorKind::Invalid.error(format!("Cannot write Avro: {error}"))
}

impl<W: Write> RowWriter for Avro<W> {
    fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        self.0.write(batch).map_err(cannot_write)
    }

    fn finish(&mut self) -> Result<()> {
        self.0.finish().map_err(cannot_write)
    }
}
