//! Writes a Parquet file with its columns encoded on all cores, while the caller gathers the next rows.

use std::io::Write;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::parquet::arrow::ArrowWriter;
use datafusion::parquet::arrow::arrow_writer::{
    ArrowColumnWriter, ArrowRowGroupWriterFactory, ArrowWriterOptions, compute_leaves,
};
use datafusion::parquet::basic::{Compression, ZstdLevel};
use datafusion::parquet::column::writer::ColumnCloseResult;
use datafusion::parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData};
use datafusion::parquet::file::properties::WriterProperties;
use datafusion::parquet::file::reader::ChunkReader;
use datafusion::parquet::file::writer::SerializedFileWriter;

use crate::error::{ErrorKind, Result};
use crate::runtime::{Fork, batch_bytes};

const MAX_ROW_GROUP_ROWS: usize = 1 << 20;
const MAX_ROW_GROUP_BYTES: usize = 128 << 20;
/// How much is gathered before it is shared out.
const ROUND_BYTES: usize = 8 << 20;
/// A column of mostly distinct values gives up its dictionary at this size. Until then it is hashed in vain.
const MAX_DICTIONARY_BYTES: usize = 256 << 10;

/// Without a codec, zstd.
pub(crate) fn parquet_properties(codec: Option<Compression>) -> WriterProperties {
    WriterProperties::builder()
        .set_compression(codec.unwrap_or(Compression::ZSTD(ZstdLevel::default())))
        .set_dictionary_page_size_limit(MAX_DICTIONARY_BYTES)
        .build()
}

pub(crate) fn parquet_codec(name: &str) -> Result<Compression> {
    Ok(match name.to_lowercase().as_str() {
        "zstd" => Compression::ZSTD(ZstdLevel::default()),
        "snappy" => Compression::SNAPPY,
        "gzip" => Compression::GZIP(Default::default()),
        "lz4" => Compression::LZ4_RAW,
        "none" | "uncompressed" => Compression::UNCOMPRESSED,
        _ => {
            return Err(ErrorKind::Unsupported
                .error(format!("Parquet has no codec {name}"))
                .hint("There are zstd, snappy, gzip, lz4 and none."));
        }
    })
}

/// It blocks, so it belongs on a job's own thread.
pub(crate) struct ParquetWriter<W: Write + Send> {
    file: SerializedFileWriter<W>,
    factory: ArrowRowGroupWriterFactory,
    schema: SchemaRef,
    /// The open row group's writers, a task for each top-level column.
    columns: Vec<Fork<Vec<ArrowColumnWriter>>>,
    group_rows: usize,
    group_bytes: usize,
    max_group_bytes: usize,
    gathered: Vec<RecordBatch>,
    gathered_bytes: usize,
    /// Of the rows that are being encoded.
    shared_bytes: usize,
}

impl<W: Write + Send> ParquetWriter<W> {
    /// It holds about `room` bytes at most.
    pub fn new(out: W, schema: SchemaRef, options: ArrowWriterOptions, room: usize) -> Result<Self> {
        let (file, factory) =
            ArrowWriter::try_new_with_options(out, Arc::clone(&schema), options)?.into_serialized_writer()?;
        let (columns, gathered) = Default::default();
        Ok(Self {
            file,
            factory,
            schema,
            columns,
            group_rows: 0,
            group_bytes: 0,
            max_group_bytes: room.min(MAX_ROW_GROUP_BYTES),
            gathered,
            gathered_bytes: 0,
            shared_bytes: 0,
        })
    }

    /// About how large the file would be if it ended now.
    pub fn size(&self) -> usize {
        self.file.bytes_written() + self.group_bytes + (self.shared_bytes + self.gathered_bytes) / 2
    }

    pub fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        self.gathered_bytes += batch_bytes(batch);
        self.gathered.push(batch.clone());
        if self.gathered_bytes >= ROUND_BYTES.min(self.max_group_bytes / 4) { self.share_out() } else { Ok(()) }
    }

    fn share_out(&mut self) -> Result<()> {
        let mut columns = self.join()?;
        let held: usize = columns.iter().flatten().map(ArrowColumnWriter::memory_size).sum();
        self.group_bytes = columns.iter().flatten().map(ArrowColumnWriter::get_estimated_total_bytes).sum();
        if self.group_rows >= MAX_ROW_GROUP_ROWS || held >= self.max_group_bytes {
            self.end_group(std::mem::take(&mut columns))?;
        }
        if columns.is_empty() {
            let leaves = self.factory.create_column_writers(self.file.flushed_row_groups().len())?;
            columns.resize_with(self.schema.fields().len(), Vec::new);
            leaves
                .into_iter()
                .enumerate()
                .for_each(|(leaf, writer)| columns[self.file.schema_descr().get_column_root_idx(leaf)].push(writer));
        }
        self.shared_bytes = self.gathered_bytes;
        let batches = Arc::new(std::mem::take(&mut self.gathered));
        (self.group_rows, self.gathered_bytes) =
            (self.group_rows + batches.iter().map(RecordBatch::num_rows).sum::<usize>(), 0);
        for (index, mut writers) in columns.into_iter().enumerate() {
            let (batches, field) = (Arc::clone(&batches), Arc::clone(&self.schema.fields()[index]));
            self.columns.push(Fork::start(move || {
                for batch in batches.iter() {
                    writers
                        .iter_mut()
                        .zip(compute_leaves(&field, batch.column(index))?)
                        .try_for_each(|(writer, leaf)| writer.write(&leaf))?;
                }
                Ok(writers)
            }));
        }
        Ok(())
    }

    /// Adds a row group that is encoded already, from the bytes of another file. It is not mixed with [`Self::write`].
    pub fn append_group(
        &mut self,
        source: &impl ChunkReader,
        chunks: &[&ColumnChunkMetaData],
        rows: u64,
    ) -> Result<()> {
        let columns = self.file.schema_descr().columns().to_vec();
        let mut group = self.file.next_row_group()?;
        for (chunk, column) in chunks.iter().zip(columns) {
            let mut described = ColumnChunkMetaData::builder(column)
                .set_compression_codec(chunk.compression_codec())
                .set_encodings_mask(*chunk.encodings_mask())
                .set_total_compressed_size(chunk.compressed_size())
                .set_total_uncompressed_size(chunk.uncompressed_size())
                .set_num_values(chunk.num_values())
                .set_data_page_offset(chunk.data_page_offset())
                .set_dictionary_page_offset(chunk.dictionary_page_offset());
            if let Some(statistics) = chunk.statistics() {
                described = described.set_statistics(statistics.clone());
            }
            let closed = ColumnCloseResult {
                bytes_written: chunk.compressed_size() as u64,
                rows_written: rows,
                metadata: described.build()?,
                bloom_filter: None,
                column_index: None,
                offset_index: None,
            };
            group.append_column(source, closed)?;
        }
        Ok(group.close().map(drop)?)
    }

    fn join(&mut self) -> Result<Vec<Vec<ArrowColumnWriter>>> {
        self.columns.drain(..).map(Fork::join).collect()
    }

    fn end_group(&mut self, columns: Vec<Vec<ArrowColumnWriter>>) -> Result<()> {
        let closing: Vec<_> = columns.into_iter().flatten().map(|writer| Fork::start(|| Ok(writer.close()?))).collect();
        let mut group = self.file.next_row_group()?;
        closing
            .into_iter()
            .try_for_each(|chunk| Ok::<_, crate::Error>(chunk.join()?.append_to_row_group(&mut group)?))?;
        (self.group_rows, self.group_bytes) = (0, 0);
        Ok(group.close().map(drop)?)
    }

    pub fn finish(&mut self) -> Result<ParquetMetaData> {
        if !self.gathered.is_empty() {
            self.share_out()?;
        }
        let columns = self.join()?;
        if self.group_rows > 0 {
            self.end_group(columns)?;
        }
        Ok(self.file.finish()?)
    }
}
