//! The form in which rows leave the engine: unique names, and types that every reader knows.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch, RecordBatchOptions};
use arrow::datatypes::{DataType, Decimal128Type, Field, FieldRef, Schema, SchemaRef};

use crate::error::{ErrorKind, Result};
use crate::naming::unique;

pub(crate) fn plain_schema(schema: &Schema) -> SchemaRef {
    let mut taken = HashSet::new();
    let fields = schema
        .fields()
        .iter()
        .map(|field| plain_field(field).with_name(unique(field.name(), &mut taken)).with_nullable(true));
    Arc::new(Schema::new(fields.collect::<Vec<_>>()))
}

/// A view would also carry along every string page that it points into.
fn plain_field(field: &Field) -> Field {
    let child = |field: &FieldRef| Arc::new(plain_field(field));
    let data_type = match field.data_type() {
        DataType::Utf8View | DataType::LargeUtf8 => DataType::Utf8,
        DataType::BinaryView | DataType::LargeBinary => DataType::Binary,
        DataType::Dictionary(_, values) => return plain_field(&field.clone().with_data_type((**values).clone())),
        DataType::List(item) | DataType::LargeList(item) | DataType::FixedSizeList(item, _) => {
            DataType::List(child(item))
        }
        DataType::Map(entries, sorted) => DataType::Map(child(entries), *sorted),
        DataType::Struct(fields) => DataType::Struct(fields.iter().map(child).collect()),
        other => other.clone(),
    };
    field.clone().with_data_type(data_type)
}

pub(crate) fn plain_batch(batch: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    // Decimal arithmetic stops at 128 bits, a little beyond 38 digits, and the extra digit would be cut off.
    let widest = batch
        .columns()
        .iter()
        .filter_map(|column| column.as_primitive_opt::<Decimal128Type>())
        .filter(|column| column.precision() == 38);
    if widest.into_iter().any(|column| column.validate_decimal_precision(38).is_err()) {
        return Err(ErrorKind::Invalid
            .error("Overflow: a decimal has more than 38 digits")
            .hint("Cast to double first."));
    }
    let columns = batch
        .columns()
        .iter()
        .zip(schema.fields())
        .map(|(column, field)| arrow::compute::cast(column, field.data_type()));
    let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
    Ok(RecordBatch::try_new_with_options(Arc::clone(schema), columns.collect::<Result<_, _>>()?, &options)?)
}
