//! One Parquet data file while it is written, and its description for a manifest.

use std::collections::HashMap;
use std::fs::File;
use std::path::Path;
use std::sync::Arc;

use ::iceberg::spec::{
    DataContentType, DataFile, DataFileBuilder, DataFileFormat, Datum, Literal, Struct, TableMetadata,
};
use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, Field, Float32Type, Float64Type, Schema, SchemaRef};
use datafusion::common::ScalarValue;
use datafusion::parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use datafusion::parquet::arrow::arrow_writer::ArrowWriterOptions;
use datafusion::parquet::basic::LogicalType;
use datafusion::parquet::file::metadata::ParquetMetaData;
use datafusion::parquet::schema::types::{SchemaDescriptor, Type as ParquetType};
use tempfile::NamedTempFile;

use super::ParquetWriter;
use crate::error::{Error, ErrorKind, Result};
use crate::iceberg::types::arrow_primitive;
use crate::iceberg::values;

fn stored_partition(metadata: &TableMetadata, values: &[ScalarValue]) -> Result<Struct> {
    let value = |(value, field): (&ScalarValue, &::iceberg::spec::NestedFieldRef)| {
        // A manifest is written with plain bytes in the place of a UUID.
        if let ScalarValue::FixedSizeBinary(_, bytes) = value {
            return Ok(bytes.clone().map(Literal::fixed));
        }
        let datum = field.field_type.as_primitive_type().and_then(|primitive| values::to_datum(value, primitive));
        if datum.is_none() && !value.is_null() {
            return Err(
                ErrorKind::Invalid.error(format!("{value} cannot be a value of the partition field {}", field.name))
            );
        }
        Ok(datum.map(Literal::from))
    };
    values.iter().zip(metadata.default_partition_type().fields()).map(value).collect()
}

pub(super) struct OpenDataFile {
    scratch_file: NamedTempFile,
    pub writer: ParquetWriter<File>,
    schema: SchemaRef,
    pub partition: Vec<ScalarValue>,
    /// By top-level column, for those of a float type whose count is known.
    pub nan_counts: HashMap<usize, u64>,
}

impl OpenDataFile {
    pub fn create(
        schema: &SchemaRef,
        options: ArrowWriterOptions,
        room: usize,
        partition: Vec<ScalarValue>,
        scratch: &Path,
    ) -> Result<Self> {
        let scratch_file = NamedTempFile::new_in(scratch)?;
        let writer = ParquetWriter::new(scratch_file.reopen()?, Arc::clone(schema), options, room)?;
        Ok(Self { scratch_file, writer, schema: Arc::clone(schema), partition, nan_counts: HashMap::new() })
    }

    pub fn write(&mut self, columns: impl Iterator<Item = ArrayRef>) -> Result<()> {
        let stored = columns.zip(self.schema.fields()).map(|(column, field)| {
            if !field.is_nullable() && column.logical_null_count() > 0 {
                return Err(
                    ErrorKind::Invalid.error(format!("Column {} is required, but a row has NULL in it", field.name()))
                );
            }
            cast_with_options(&column, field.data_type(), &CastOptions { safe: false, ..CastOptions::default() })
                .map_err(|error| Error::from(error).context(format!("Column {}", field.name())))
        });
        let batch = RecordBatch::try_new(Arc::clone(&self.schema), stored.collect::<Result<_>>()?)?;
        for (index, column) in batch.columns().iter().enumerate() {
            let nans = match column.data_type() {
                DataType::Float32 => {
                    column.as_primitive::<Float32Type>().iter().flatten().filter(|value| value.is_nan()).count()
                }
                DataType::Float64 => {
                    column.as_primitive::<Float64Type>().iter().flatten().filter(|value| value.is_nan()).count()
                }
                _ => continue,
            };
            *self.nan_counts.entry(index).or_default() += nans as u64;
        }
        self.writer.write(&batch)
    }

    pub fn close(mut self, metadata: &TableMetadata, location: String) -> Result<(NamedTempFile, DataFile)> {
        let footer = self.writer.finish()?;
        let columns = footer.file_metadata().schema_descr();
        let [mut sizes, mut value_counts, mut null_counts] = std::array::from_fn(|_| HashMap::new());
        let (mut lower_bounds, mut upper_bounds) = (HashMap::new(), HashMap::new());
        for (leaf, column) in columns.columns().iter().enumerate() {
            let id = column.self_type().get_basic_info().id();
            let chunks = || footer.row_groups().iter().map(|group| group.column(leaf));
            sizes.insert(id, chunks().map(|chunk| chunk.compressed_size() as u64).sum());
            // Inside a list or a map, Parquet's counts also include the empty and null containers.
            if column.max_rep_level() > 0 {
                continue;
            }
            value_counts.insert(id, chunks().map(|chunk| chunk.num_values() as u64).sum());
            null_counts.extend(
                chunks()
                    .map(|chunk| chunk.statistics()?.null_count_opt())
                    .sum::<Option<u64>>()
                    .map(|nulls| (id, nulls)),
            );
            if let Some((lower, upper)) = bounds(metadata, &footer, leaf, id) {
                lower_bounds.insert(id, lower);
                upper_bounds.insert(id, upper);
            }
        }
        let fields = metadata.current_schema().as_struct().fields();
        let mut described = DataFileBuilder::default();
        super::sort_order(metadata).into_iter().for_each(|order| _ = described.sort_order_id(order.order_id as i32));
        let described = described
            .content(DataContentType::Data)
            .file_path(location)
            .file_format(DataFileFormat::Parquet)
            .partition(stored_partition(metadata, &self.partition)?)
            .partition_spec_id(metadata.default_partition_spec_id())
            .record_count(footer.file_metadata().num_rows() as u64)
            .file_size_in_bytes(self.scratch_file.as_file().metadata()?.len())
            .column_sizes(sizes)
            .value_counts(value_counts)
            .null_value_counts(null_counts)
            .nan_value_counts(self.nan_counts.into_iter().map(|(index, nans)| (fields[index].id, nans)).collect())
            .lower_bounds(lower_bounds)
            .upper_bounds(upper_bounds)
            .split_offsets(Some(
                footer.row_groups().iter().map(|group| group.column(0).byte_range().0 as i64).collect(),
            ))
            .build()
            .map_err(|error| ErrorKind::Internal.error(error.to_string()))?;
        Ok((self.scratch_file, described))
    }
}

/// The bounds over all row groups, or none unless each group with values has its own.
fn bounds(metadata: &TableMetadata, footer: &ParquetMetaData, leaf: usize, id: i32) -> Option<(Datum, Datum)> {
    let primitive = metadata.current_schema().field_by_id(id)?.field_type.as_primitive_type()?;
    let field = Field::new("", arrow_primitive(primitive), true);
    let converter = StatisticsConverter::from_column_index(leaf, &field, footer.file_metadata().schema_descr()).ok()?;
    let groups = || {
        footer.row_groups().iter().filter(|group| {
            group.column(leaf).statistics().and_then(|stats| stats.null_count_opt()) != Some(group.num_rows() as u64)
        })
    };
    let datums = |array: ArrayRef| {
        let datum = |row| {
            values::to_datum(&ScalarValue::try_from_array(&array, row).ok()?, primitive).filter(|datum| !datum.is_nan())
        };
        (0..array.len()).map(datum).collect::<Option<Vec<_>>>()
    };
    let lower =
        datums(converter.row_group_mins(groups()).ok()?)?.into_iter().reduce(|a, b| if b < a { b } else { a })?;
    let upper =
        datums(converter.row_group_maxes(groups()).ok()?)?.into_iter().reduce(|a, b| if b > a { b } else { a })?;
    Some((lower, upper))
}

/// Arrow's own conversion, plus the UUID annotation that it leaves out and Iceberg requires.
pub(super) fn parquet_schema(schema: &Schema) -> Result<SchemaDescriptor> {
    fn uuid_ids(field: &Field, ids: &mut Vec<i32>) {
        match field.data_type() {
            DataType::Struct(children) => children.iter().for_each(|child| uuid_ids(child, ids)),
            DataType::List(child) | DataType::Map(child, _) => uuid_ids(child, ids),
            _ if crate::iceberg::types::is_uuid(field) => ids.extend(
                field
                    .metadata()
                    .get(datafusion::parquet::arrow::PARQUET_FIELD_ID_META_KEY)
                    .and_then(|id| id.parse::<i32>().ok()),
            ),
            _ => {}
        }
    }
    fn annotate(node: &ParquetType, ids: &[i32]) -> Result<ParquetType> {
        let info = node.get_basic_info();
        Ok(match node {
            ParquetType::GroupType { basic_info, fields } => ParquetType::GroupType {
                basic_info: basic_info.clone(),
                fields: fields.iter().map(|child| annotate(child, ids).map(Arc::new)).collect::<Result<_>>()?,
            },
            _ if ids.contains(&info.id()) => ParquetType::primitive_type_builder(info.name(), node.get_physical_type())
                .with_repetition(info.repetition())
                .with_length(16)
                .with_id(Some(info.id()))
                .with_logical_type(Some(LogicalType::Uuid))
                .build()?,
            _ => node.clone(),
        })
    }
    let mut ids = Vec::new();
    schema.fields().iter().for_each(|field| uuid_ids(field, &mut ids));
    let plain = datafusion::parquet::arrow::ArrowSchemaConverter::new().convert(schema)?;
    Ok(SchemaDescriptor::new(Arc::new(annotate(plain.root_schema(), &ids)?)))
}
