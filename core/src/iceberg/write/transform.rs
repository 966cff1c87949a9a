//! Partition transforms, by way of the `iceberg` crate and its older Arrow.

use std::sync::Arc;

use ::iceberg::spec::Transform;
use ::iceberg::transform::create_transform_function;
use arrow::array::{ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::{DataType, Int64Type};
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;

use crate::error::{Error, ErrorKind, Result};

pub(crate) fn apply_transform(transform: Transform, source: &ArrayRef, result_type: &DataType) -> Result<ArrayRef> {
    let source = match (transform, source.data_type()) {
        (Transform::Void, _) => return Ok(arrow::array::new_null_array(result_type, source.len())),
        (_, DataType::Utf8View) => arrow::compute::cast(source, &DataType::Utf8)?,
        (Transform::Identity, _) => Arc::clone(source),
        // The older Arrow is built without the names of zones.
        (_, DataType::Timestamp(unit, Some(_))) => {
            arrow::compute::cast(source, &DataType::Timestamp(*unit, Some("+00:00".into())))?
        }
        (Transform::Truncate(width), whole @ (DataType::Int32 | DataType::Int64)) => {
            let least =
                arrow::compute::min(arrow::compute::cast(source, &DataType::Int64)?.as_primitive::<Int64Type>())
                    .unwrap_or(0);
            let floor = if *whole == DataType::Int32 { i32::MIN.into() } else { i64::MIN };
            if least.checked_sub(least.rem_euclid(width.into())).is_none_or(|truncated| truncated < floor) {
                return Err(
                    ErrorKind::Invalid.error(format!("truncate({width}, …) of {least} is too small for its type"))
                );
            }
            Arc::clone(source)
        }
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
