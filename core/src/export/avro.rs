//! Avro container files. Columns are first given names and types that Avro has.

use std::collections::HashSet;
use std::io::Write;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, Field, FieldRef, Fields, Schema, SchemaRef, TimeUnit};
use arrow_avro::compression::CompressionCodec;
use arrow_avro::writer::format::AvroOcfFormat;
use arrow_avro::writer::{AvroWriter, WriterBuilder};

use super::RowWriter;
use crate::error::{ErrorKind, Result};
use crate::naming::unique;

pub(super) struct Avro<W: Write> {
    schema: SchemaRef,
    writer: AvroWriter<W>,
}

impl<W: Write> Avro<W> {
    pub fn new(schema: &Schema, out: W) -> Result<Self> {
        let mut taken = HashSet::new();
        let name = |field: &FieldRef| {
            let letters: String =
                field.name().chars().map(|c| if c.is_ascii_alphanumeric() { c } else { '_' }).collect();
            Arc::new(avro_field(field).with_name(unique(
                &format!("{}{letters}", if letters.starts_with(|c: char| !c.is_ascii_digit()) { "" } else { "_" }),
                &mut taken,
            )))
        };
        let schema = Schema::new(schema.fields().iter().map(name).collect::<Fields>());
        let writer = WriterBuilder::new(schema.clone())
            .with_compression(Some(CompressionCodec::Snappy))
            .build::<_, AvroOcfFormat>(out);
        Ok(Self { schema: Arc::new(schema), writer: writer.map_err(cannot_write)? })
    }
}

fn cannot_write(error: arrow_avro::errors::AvroError) -> crate::Error {
    ErrorKind::Invalid.error(format!("Cannot write Avro: {error}"))
}

fn avro_field(field: &Field) -> Field {
    use DataType::*;
    let child = |field: &FieldRef| Arc::new(avro_field(field));
    let data_type = match field.data_type() {
        Int8 | Int16 | UInt8 | UInt16 => Int32,
        UInt32 => Int64,
        UInt64 => Decimal128(20, 0),
        Null | Interval(_) | Duration(_) => Utf8,
        Timestamp(unit, zone) => Timestamp(*unit.max(&TimeUnit::Millisecond), zone.as_ref().map(|_| "+00:00".into())),
        Time32(_) | Time64(_) => Time64(TimeUnit::Microsecond),
        List(item) => List(child(item)),
        Struct(fields) => Struct(fields.iter().map(child).collect()),
        Map(entries, is_sorted) if let Struct(pair) = entries.data_type() => {
            let pair = vec![Arc::new(Field::new(pair[0].name(), Utf8, false)), child(&pair[1])];
            Map(Arc::new(Field::new_struct(entries.name(), pair, false)), *is_sorted)
        }
        other => other.clone(),
    };
    field.clone().with_data_type(data_type)
}

impl<W: Write> RowWriter for Avro<W> {
    fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        let strict = CastOptions { safe: false, ..CastOptions::default() };
        let columns = batch
            .columns()
            .iter()
            .zip(self.schema.fields())
            .map(|(column, field)| cast_with_options(column, field.data_type(), &strict));
        self.writer
            .write(&RecordBatch::try_new(Arc::clone(&self.schema), columns.collect::<Result<_, _>>()?)?)
            .map_err(cannot_write)
    }

    fn finish(&mut self) -> Result<()> {
        self.writer.finish().map_err(cannot_write)
    }
}
