//! Fills one data file after another, and uploads each while the next is written.

use std::collections::VecDeque;
use std::path::Path;
use std::sync::Arc;

use ::iceberg::spec::DataFile;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::ScalarValue;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::parquet::arrow::arrow_writer::ArrowWriterOptions;
use datafusion::parquet::file::properties::WriterProperties;
use datafusion::parquet::schema::types::SchemaDescriptor;
use futures::future::BoxFuture;
use futures::{FutureExt, TryStreamExt};

use super::data_file::{OpenDataFile, parquet_schema};
use super::{Write, parquet_codec, parquet_properties};
use crate::error::Result;
use crate::iceberg::types::stored_field;
use crate::runtime;

const DEFAULT_TARGET_FILE_BYTES: usize = 512 << 20;
/// A large file's upload holds several parts in memory, and a small one's hardly any.
const UPLOAD_BYTES: u64 = 50 << 20;
const MAX_UPLOADS: usize = 32;

/// Writes `rows`: the table's columns in order, then one per partition field, sorted by those. Blocks.
pub(crate) async fn write_files(
    write: &Write,
    mut rows: SendableRecordBatchStream,
    scratch: &Path,
) -> Result<Vec<DataFile>> {
    let mut files = DataFiles::new(write, scratch)?;
    while let Some(batch) = rows.try_next().await? {
        let (columns, keys) = batch.columns().split_at(files.schema.fields().len());
        let runs = if keys.is_empty() {
            std::iter::once(0..batch.num_rows()).collect()
        } else {
            arrow::compute::partition(keys)?.ranges()
        };
        for run in runs.into_iter().filter(|run| !run.is_empty()) {
            let partition =
                keys.iter().map(|key| ScalarValue::try_from_array(key, run.start)).collect::<Result<_, _>>()?;
            files
                .open_for(partition, 0)
                .await?
                .write(columns.iter().map(|column| column.slice(run.start, run.len())))?;
        }
        write.table().meter.rows.add(batch.num_rows() as u64);
        // A source that is always ready would otherwise never let a cancel in.
        runtime::give_way().await;
    }
    files.finish().await
}

pub(super) struct DataFiles<'a> {
    write: &'a Write,
    scratch: &'a Path,
    schema: SchemaRef,
    pub stored_schema: SchemaDescriptor,
    pub properties: WriterProperties,
    pub target_bytes: usize,
    open: Option<OpenDataFile>,
    /// Each with the bytes that it holds in memory.
    uploads: VecDeque<(usize, BoxFuture<'static, Result<DataFile>>)>,
    written: Vec<DataFile>,
}

impl<'a> DataFiles<'a> {
    pub fn new(write: &'a Write, scratch: &'a Path) -> Result<Self> {
        // Queries give text as views, which Parquet's writer takes without a copy.
        let viewed = |field: Field| {
            if *field.data_type() == DataType::Utf8 { field.with_data_type(DataType::Utf8View) } else { field }
        };
        let fields = write.metadata.current_schema().as_struct().fields().iter();
        let schema = Arc::new(Schema::new(fields.map(|field| viewed(stored_field(field))).collect::<Vec<_>>()));
        let property = |name: &str| write.metadata.properties().get(name);
        Ok(Self {
            write,
            scratch,
            stored_schema: parquet_schema(&schema)?,
            schema,
            properties: parquet_properties(
                property("write.parquet.compression-codec").and_then(|name| parquet_codec(name).ok()),
            ),
            target_bytes: property("write.target-file-size-bytes")
                .and_then(|size| size.parse().ok())
                .unwrap_or(DEFAULT_TARGET_FILE_BYTES),
            open: None,
            uploads: VecDeque::new(),
            written: Vec::new(),
        })
    }

    /// The file that takes the next rows of `partition`. `bytes` is their size, where that is known.
    pub async fn open_for(&mut self, partition: Vec<ScalarValue>, bytes: usize) -> Result<&mut OpenDataFile> {
        let room = self.write.table().memory.limit() / 8;
        let is_done =
            |file: &OpenDataFile| file.partition != partition || file.writer.size() + bytes >= self.target_bytes;
        if self.open.as_ref().is_some_and(is_done) {
            self.upload_open()?;
        }
        while (self.uploads.len() > MAX_UPLOADS
            || self.uploads.iter().skip(1).map(|(held, _)| held).sum::<usize>() > room)
            && let Some((_, oldest)) = self.uploads.pop_front()
        {
            self.written.push(oldest.await?);
        }
        Ok(match &mut self.open {
            Some(file) => file,
            closed => {
                let options = ArrowWriterOptions::new()
                    .with_properties(self.properties.clone())
                    .with_skip_arrow_metadata(true)
                    .with_parquet_schema(self.stored_schema.clone());
                let room = room.min(self.target_bytes);
                closed.insert(OpenDataFile::create(&self.schema, options, room, partition, self.scratch)?)
            }
        })
    }

    fn upload_open(&mut self) -> Result<()> {
        let Some(file) = self.open.take() else { return Ok(()) };
        let (source, described) = file.close(&self.write.metadata, self.write.new_data_location())?;
        let (storage, held) = (self.write.table().storage.clone(), described.file_size_in_bytes().min(UPLOAD_BYTES));
        let sending =
            async move { storage.upload(source.into_temp_path(), described.file_path()).await.map(|()| described) };
        self.uploads.push_back((held as usize, runtime::spawn(runtime::io(), sending).boxed()));
        Ok(())
    }

    pub async fn finish(mut self) -> Result<Vec<DataFile>> {
        self.upload_open()?;
        self.written.extend(futures::future::try_join_all(self.uploads.into_iter().map(|(_, upload)| upload)).await?);
        Ok(self.written)
    }
}
