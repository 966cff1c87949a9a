//! Gives columns the names and types that Parquet and Avro have.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::cast_with_options;
use arrow::datatypes::{DataType, Field, FieldRef, Fields, Schema, SchemaRef, TimeUnit};

use super::RowWriter;
use crate::error::Result;
use crate::iceberg::cast::{STRICT, with_leaves};
use crate::naming::unique;

/// Casts each batch to the schema before it is written.
pub(super) struct Retyped<W>(pub SchemaRef, pub W);

impl<W: RowWriter> RowWriter for Retyped<W> {
    fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        let columns = batch
            .columns()
            .iter()
            .zip(self.0.fields())
            .map(|(column, field)| cast_with_options(column, field.data_type(), &STRICT));
        self.1.write(&RecordBatch::try_new(Arc::clone(&self.0), columns.collect::<Result<_, _>>()?)?)
    }

    fn finish(&mut self) -> Result<()> {
        self.1.finish()
    }
}

/// Parquet would store whole seconds as bare integers.
fn portable(data_type: &DataType) -> DataType {
    use DataType::*;
    match data_type {
        Timestamp(TimeUnit::Second, zone) => Timestamp(TimeUnit::Millisecond, zone.clone()),
        Time32(_) => Time64(TimeUnit::Microsecond),
        Date64 => Date32,
        Interval(_) | Duration(_) => Utf8,
        other => other.clone(),
    }
}

pub(super) fn for_parquet(schema: &Schema) -> SchemaRef {
    Arc::new(Schema::new(schema.fields().iter().map(|field| with_leaves(field, &portable)).collect::<Fields>()))
}

pub(super) fn for_avro(schema: &Schema) -> SchemaRef {
    Arc::new(Schema::new(avro_fields(schema.fields())))
}

fn avro_fields(fields: &Fields) -> Fields {
    let mut taken = HashSet::new();
    let named = |field: &FieldRef| {
        let letters = field.name().replace(|c: char| !c.is_ascii_alphanumeric(), "_");
        let start = if letters.starts_with(|c: char| !c.is_ascii_digit()) { "" } else { "_" };
        avro_field(field).with_name(unique(&format!("{start}{letters}"), &mut taken))
    };
    fields.iter().map(named).collect()
}

fn avro_field(field: &Field) -> Field {
    use DataType::*;
    field.clone().with_data_type(match portable(field.data_type()) {
        Int8 | Int16 | UInt8 | UInt16 => Int32,
        UInt32 => Int64,
        UInt64 => Decimal128(20, 0),
        Null => Utf8,
        Timestamp(unit, Some(_)) => Timestamp(unit, Some("+00:00".into())),
        Time64(_) => Time64(TimeUnit::Microsecond),
        List(item) => List(Arc::new(avro_field(&item))),
        Struct(fields) => Struct(avro_fields(&fields)),
        Map(ref entries, is_sorted) if let Struct(pair) = entries.data_type() => {
            let pair = vec![Field::new(pair[0].name(), Utf8, false), avro_field(&pair[1])];
            Map(Arc::new(Field::new_struct(entries.name(), pair, false)), is_sorted)
        }
        other => other,
    })
}
