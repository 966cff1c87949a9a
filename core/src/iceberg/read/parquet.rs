//! Parquet footers, and decoding from bytes that were fetched ahead.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field, Schema, TimeUnit};
use bytes::{Buf, Bytes};
use datafusion::parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder, RowSelection,
};
use datafusion::parquet::arrow::{PARQUET_FIELD_ID_META_KEY, ProjectionMask, parquet_to_arrow_schema};
use datafusion::parquet::basic::Type as PhysicalType;
use datafusion::parquet::errors::ParquetError;
use datafusion::parquet::file::metadata::{FooterTail, ParquetMetaDataReader, RowGroupMetaData};
use datafusion::parquet::file::reader::{ChunkReader, Length};

use super::ids::FileIds;
use super::{BATCH_ROWS, Batches, number_lists};
use crate::error::{Error, ErrorKind, Result, decoding};
use crate::iceberg::manifest::ContentFile;
use crate::iceberg::metadata::Metadata;
use crate::iceberg::table::Table;
use crate::runtime::CacheKey;
use crate::storage::Chunk;

/// Up to this size, one request for all of a file beats two for parts of it.
const SMALL_FILE_BYTES: u64 = 1 << 20;
pub(crate) const TAIL_BYTES: u64 = 64 << 10;
const TRAILER_BYTES: usize = 8;

#[derive(Debug)]
pub(in crate::iceberg) struct Footer {
    pub reader: ArrowReaderMetadata,
    pub ids: FileIds,
}

impl Footer {
    /// How many bytes [`Self::load`] asks for first.
    pub fn first_read_bytes(file: &ContentFile) -> u64 {
        if file.size <= SMALL_FILE_BYTES { file.size.max(TAIL_BYTES) } else { TAIL_BYTES }
    }

    /// Also returns the end of the file, which is all of a small one, if that had to be read.
    pub async fn load(table: &Table, file: &ContentFile, key: &CacheKey) -> Result<(Arc<Self>, Option<Chunk>)> {
        if let Some(footer) = table.memory.cached(key) {
            return Ok((footer, None));
        }
        let (location, stored) = (table.locate(&file.path), table.file(&file.path, file.size));
        let mut tail = stored.read_tail(Self::first_read_bytes(file)).await?;
        let needed = decoding(&location, || footer_bytes(&tail))?;
        if needed > tail.bytes.len() {
            tail = stored.read_tail(needed as u64).await?;
        }
        let footer = decoding(&location, || Self::parse(&tail, &table.metadata))?;
        let size = footer.reader.metadata().memory_size();
        Ok((table.memory.cache(key.clone(), footer, size), Some(tail)))
    }

    pub(super) fn parse(tail: &Chunk, metadata: &Metadata) -> Result<Self> {
        let reader = parse_footer(tail)?;
        let ids = FileIds {
            children: reader.schema().fields().iter().map(|field| ids(field)).collect(),
            ..FileIds::default()
        };
        Ok(Self { reader, ids: ids.or_by_name(metadata) })
    }

    pub fn row_groups(&self) -> &[RowGroupMetaData] {
        self.reader.metadata().row_groups()
    }

    /// The place, among the leaves, of the top-level column `root`, or of the first one under it.
    pub fn leaf_of(&self, root: usize) -> Option<usize> {
        let schema = self.reader.parquet_schema();
        (0..schema.num_columns()).find(|leaf| schema.get_column_root_idx(*leaf) == root)
    }

    /// Decodes `roots` of one row group, or of all, in batches of [`BATCH_ROWS`].
    pub fn decode(
        &self,
        chunks: Vec<Chunk>,
        row_group: Option<usize>,
        roots: &[usize],
        rows: Option<RowSelection>,
    ) -> Result<Batches> {
        let (mut lists, mut others) = (Vec::new(), Vec::new());
        for (place, &root) in roots.iter().enumerate() {
            let field = self.reader.schema().field(root);
            let whole_group = row_group.filter(|_| rows.is_none() && matches!(field.data_type(), DataType::List(_)));
            let own = whole_group.and_then(|group| Some((&self.row_groups()[group], self.leaf_of(root)?)));
            match own.map(|(group, leaf)| number_lists::read(field, group, leaf, &chunks)).transpose()?.flatten() {
                Some(arrays) => lists.push((place, arrays)),
                None => others.push(root),
            }
        }
        let mut builder = reader(&self.reader, chunks, &others).with_batch_size(BATCH_ROWS);
        if let Some(row_group) = row_group {
            builder = builder.with_row_groups(vec![row_group]);
        }
        if let Some(rows) = rows {
            builder = builder.with_row_selection(rows);
        }
        let batches = builder.build()?;
        if lists.is_empty() {
            return Ok(Box::new(batches.map(|batch| Ok(batch?))));
        }
        let schema = Arc::new(self.reader.schema().project(roots)?);
        Ok(Box::new(batches.map(move |batch| {
            let mut columns = batch?.into_parts().1;
            for (place, arrays) in &mut lists {
                columns.insert(*place, arrays.next().ok_or_else(too_few_rows)??);
            }
            Ok(RecordBatch::try_new(Arc::clone(&schema), columns)?)
        })))
    }
}

pub(in crate::iceberg) fn too_few_rows() -> Error {
    ErrorKind::Corrupt.error("a column has fewer rows than its row group")
}

/// Where the columns under `roots` lie, in file order.
pub(crate) fn ranges(footer: &ArrowReaderMetadata, row_group: usize, roots: &[usize]) -> Vec<Range<u64>> {
    let schema = footer.parquet_schema();
    let columns = footer.metadata().row_group(row_group).columns().iter().enumerate();
    let mut ranges: Vec<_> = columns
        .filter(|(leaf, _)| roots.binary_search(&schema.get_column_root_idx(*leaf)).is_ok())
        .map(|(_, column)| column.byte_range())
        .map(|(start, length)| start..start + length)
        .collect();
    ranges.sort_by_key(|range| range.start);
    ranges
}

/// An Arrow schema that the writer embedded is ignored.
pub(crate) fn parse_footer(tail: &Chunk) -> Result<ArrowReaderMetadata> {
    let length = tail.bytes.len();
    let parquet =
        ParquetMetaDataReader::decode_metadata(&tail.bytes[length - footer_bytes(tail)?..length - TRAILER_BYTES])?;
    let columns = parquet.file_metadata().schema_descr();
    let natural = parquet_to_arrow_schema(columns, None)?;
    let mut leaves = columns.columns().iter().map(|leaf| leaf.physical_type());
    let fields = natural.fields().iter().map(|field| match without_nanosecond_int96(field, &mut leaves) {
        text if text.data_type() == &DataType::Utf8 => text.with_data_type(DataType::Utf8View),
        other => other,
    });
    let options = ArrowReaderOptions::new().with_schema(Arc::new(Schema::new(fields.collect::<Vec<_>>())));
    Ok(ArrowReaderMetadata::try_new(Arc::new(parquet), options)?)
}

/// For the columns under `roots`, whose bytes are among `chunks`.
pub(crate) fn reader(
    footer: &ArrowReaderMetadata,
    chunks: Vec<Chunk>,
    roots: &[usize],
) -> ParquetRecordBatchReaderBuilder<Fetched> {
    ParquetRecordBatchReaderBuilder::new_with_metadata(Fetched(chunks), footer.clone())
        .with_projection(ProjectionMask::roots(footer.parquet_schema(), roots.iter().copied()))
}

/// The length of the footer with its trailer.
pub(crate) fn footer_bytes(tail: &Chunk) -> Result<usize> {
    let cut_short = || ErrorKind::Corrupt.error("it is cut short, or is not a Parquet file");
    let trailer = FooterTail::try_new(tail.bytes.last_chunk().ok_or_else(cut_short)?).map_err(|_| cut_short())?;
    if trailer.is_encrypted_footer() {
        return Err(ErrorKind::Unsupported.error("it is encrypted"));
    }
    Some(trailer.metadata_length() + TRAILER_BYTES).filter(|length| *length as u64 <= tail.end()).ok_or_else(cut_short)
}

/// As nanoseconds, an INT96 beyond the year 2262 would wrap. `leaves` are the stored types, in order.
fn without_nanosecond_int96(field: &Field, leaves: &mut impl Iterator<Item = PhysicalType>) -> Field {
    let mut child = |field: &Field| Arc::new(without_nanosecond_int96(field, leaves));
    field.clone().with_data_type(match field.data_type() {
        DataType::Struct(fields) => DataType::Struct(fields.iter().map(|field| child(field)).collect()),
        DataType::List(element) => DataType::List(child(element)),
        DataType::Map(entries, is_sorted) => DataType::Map(child(entries), *is_sorted),
        _ if leaves.next() == Some(PhysicalType::INT96) => DataType::Timestamp(TimeUnit::Microsecond, None),
        other => other.clone(),
    })
}

fn ids(field: &Field) -> FileIds {
    let shape = match field.data_type() {
        DataType::Struct(fields) => {
            FileIds { children: fields.iter().map(|field| ids(field)).collect(), ..FileIds::default() }
        }
        DataType::List(element) => FileIds::of_list(ids(element)),
        DataType::Map(entries, _) if let DataType::Struct(pair) = entries.data_type() => {
            FileIds::of_map(ids(&pair[0]), ids(&pair[1]))
        }
        _ => FileIds::default(),
    };
    FileIds {
        id: field.metadata().get(PARQUET_FIELD_ID_META_KEY).and_then(|id| id.parse().ok()),
        ..shape.named(field.name())
    }
}

/// The parts of a file that are in memory.
pub(crate) struct Fetched(pub Vec<Chunk>);

impl Fetched {
    fn from(&self, start: u64, length: usize) -> Result<Bytes, ParquetError> {
        let holding = self
            .0
            .iter()
            .filter(|chunk| chunk.offset <= start && start + length as u64 <= chunk.end())
            .max_by_key(|chunk| chunk.end());
        holding
            .and_then(|chunk| chunk.slice(&(start..chunk.end())))
            .ok_or_else(|| ParquetError::EOF(format!("a page at byte {start} lies outside its column")))
    }
}

impl Length for Fetched {
    fn len(&self) -> u64 {
        self.0.iter().map(Chunk::end).max().unwrap_or(0)
    }
}

impl ChunkReader for Fetched {
    type T = bytes::buf::Reader<Bytes>;

    fn get_read(&self, start: u64) -> Result<Self::T, ParquetError> {
        Ok(self.from(start, 1)?.reader())
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes, ParquetError> {
        Ok(self.from(start, length)?.slice(..length))
    }
}
