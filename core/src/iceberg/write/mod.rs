//! Changes a table: data files first, then one commit that makes them all visible.

mod alter;
mod commit;
mod copy;
mod data_file;
mod data_files;
mod layout;
mod ledger;
mod manifest;
mod parquet;
mod snapshot;
mod transform;

use std::sync::Arc;

use ::iceberg::spec::{NestedField, SortOrder, TableMetadata, Transform};
pub(crate) use alter::ColumnChange;
use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
pub(crate) use commit::Target;
pub(crate) use copy::copy_files;
pub(crate) use data_files::write_files;
pub(crate) use layout::{Layout, SortKey};
pub(crate) use ledger::Ledger;
pub(crate) use parquet::{ParquetWriter, parquet_codec, parquet_properties};
pub(crate) use snapshot::{Mode, Write};
pub(crate) use transform::apply_transform;

use super::table::Table;
use super::values;
use crate::error::{ErrorKind, Result};

/// The table's metadata, checked in full. What readers forgive, a writer must not build on.
pub(crate) fn strict_metadata(table: &Table) -> Result<Arc<TableMetadata>> {
    let refusal =
        |reason: String| ErrorKind::Unsupported.error(format!("This table can be read but not written: {reason}"));
    if let Some(declared) = table.metadata.declared_types.values().next() {
        return Err(refusal(format!("it has a column of type {declared}")));
    }
    let metadata: TableMetadata = crate::catalog::parse_for_writing(&table.metadata.json)
        .map_err(|error| refusal(format!("its metadata departs from the specification ({error})")))?;
    if let Some(field) =
        metadata.current_schema().as_struct().fields().iter().find(|field| !super::types::is_readable(field))
    {
        return Err(refusal(format!("column {} is a variant", field.name)));
    }
    Ok(Arc::new(metadata))
}

/// The order that new files are written in, if the table has one that can be followed.
pub(crate) fn sort_order(metadata: &TableMetadata) -> Option<&SortOrder> {
    let order = metadata.default_sort_order();
    (!order.is_unsorted() && order.fields.iter().all(|key| key.transform != Transform::Unknown)).then_some(order)
}

/// The value, as one row, for a column that an insert leaves out.
pub(crate) fn write_default(field: &NestedField, data_type: &DataType) -> Result<ArrayRef> {
    values::literal_array(field.write_default.as_ref(), data_type)
}
