//! Partition specs and transforms, by way of the `iceberg` crate and its older Arrow.

use std::sync::Arc;

use ::iceberg::spec::{PartitionSpec, Schema, Transform, UnboundPartitionSpec};
use ::iceberg::transform::create_transform_function;
use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::DataType;
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;

use crate::error::{Error, ErrorKind, Result};

/// The spec for `(column, transform)` pairs, with field names as Spark would give them.
pub(crate) fn partition_spec(schema: &Schema, parts: &[(String, Transform)]) -> Result<UnboundPartitionSpec> {
    let mut builder = PartitionSpec::builder(schema.clone());
    for (column, transform) in parts {
        let source =
            (schema.field_id_by_name(column).or_else(|| Some(schema.field_by_name_case_insensitive(column)?.id)))
                .and_then(|id| schema.name_by_field_id(id))
                .ok_or_else(|| {
                    ErrorKind::NotFound
                        .error(format!("No column {column} to partition by"))
                        .suggest(column, schema.field_id_to_name_map().values())
                })?;
        let name = match transform {
            Transform::Identity => source.to_owned(),
            Transform::Bucket(_) => format!("{source}_bucket"),
            Transform::Truncate(_) => format!("{source}_trunc"),
            other => format!("{source}_{other}"),
        };
        builder = builder
            .add_partition_field(source, name, *transform)
            .map_err(|error| Error::from(error).context(format!("Cannot partition by {source}")))?;
    }
    Ok(builder.build()?.into_unbound())
}

pub(crate) fn apply_transform(transform: Transform, source: &ArrayRef, result_type: &DataType) -> Result<ArrayRef> {
    let source = match (transform, source.data_type()) {
        (Transform::Void, _) => return Ok(arrow::array::new_null_array(result_type, source.len())),
        (_, DataType::Utf8View) => arrow::compute::cast(source, &DataType::Utf8)?,
        _ => Arc::clone(source),
    };
    if transform == Transform::Identity {
        return Ok(source);
    }
    let result = create_transform_function(&transform)?.transform(to_old_arrow(source)?)?;
    Ok(arrow::compute::cast(&from_old_arrow(result)?, result_type)?)
}

// The two Arrow versions share no types, but they share the IPC format.

fn to_old_arrow(array: ArrayRef) -> Result<arrow_array_58::ArrayRef> {
    let batch = RecordBatch::try_from_iter([("", array)])?;
    let mut writer = StreamWriter::try_new(Vec::new(), &batch.schema())?;
    writer.write(&batch)?;
    let bytes = writer.into_inner()?;
    let batch = arrow_ipc_58::reader::StreamReader::try_new(&bytes[..], None).map_err(bridge_error)?.next();
    Ok(Arc::clone(batch.ok_or_else(|| bridge_error("no batch"))?.map_err(bridge_error)?.column(0)))
}

fn from_old_arrow(array: arrow_array_58::ArrayRef) -> Result<ArrayRef> {
    let batch = arrow_array_58::RecordBatch::try_from_iter([("", array)]).map_err(bridge_error)?;
    let mut writer = arrow_ipc_58::writer::StreamWriter::try_new(Vec::new(), &batch.schema()).map_err(bridge_error)?;
    writer.write(&batch).map_err(bridge_error)?;
    let bytes = writer.into_inner().map_err(bridge_error)?;
    let batch = StreamReader::try_new(&bytes[..], None)?.next();
    Ok(Arc::clone(batch.ok_or_else(|| bridge_error("no batch"))??.column(0)))
}

fn bridge_error(error: impl std::fmt::Display) -> Error {
    ErrorKind::Internal.error(format!("Cannot convert between Arrow versions: {error}"))
}
