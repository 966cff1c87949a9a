//! Reads and writes Iceberg tables.

pub(crate) mod cast;
mod inspect;
mod manifest;
mod metadata;
mod read;
mod scan;
mod table;
pub(crate) mod types;
mod values;
pub(crate) mod write;

pub(crate) use inspect::{MetadataTable, read_any_data_file};
pub(crate) use metadata::path_in;
pub(crate) use read::avro::AvroFile;
pub(crate) use read::parquet;
#[cfg(feature = "cluster")]
pub(crate) use scan::SentTable;
pub(crate) use scan::{IcebergProvider, ScanExec, distinct_rows, exact_pushdown};
pub(crate) use table::{AsOf, Table};
