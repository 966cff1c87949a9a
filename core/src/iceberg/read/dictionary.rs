//! Reads a Parquet column as its dictionary and a number for each row, so that work on a value is done once.
//!
//! The `parquet` crate decodes both: the dictionary as a column of its own, and the rows with numbers in its place.

use std::iter::{Once, once};
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int32Array, new_empty_array};
use arrow::datatypes::{DataType, Field, Fields};
use bytes::Bytes;
use datafusion::parquet::arrow::arrow_reader::{ParquetRecordBatchReader, RowGroups};
use datafusion::parquet::arrow::{ProjectionMask, parquet_to_arrow_field_levels};
use datafusion::parquet::basic::{Encoding, Repetition, Type as PhysicalType};
use datafusion::parquet::column::page::{Page, PageIterator, PageMetadata, PageReader};
use datafusion::parquet::errors::{ParquetError, Result as ParquetResult};
use datafusion::parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData, RowGroupMetaData};
use datafusion::parquet::file::serialized_reader::SerializedPageReader;
use datafusion::parquet::schema::types::{ColumnDescriptor, SchemaDescriptor, Type};
use parking_lot::Mutex;

use super::BATCH_ROWS;
use super::parquet::{Fetched, Footer, too_few_rows};
use crate::error::{ErrorKind, Result};
use crate::storage::Chunk;

/// Numbers are as quick to work on row by row, unless they have this many rows for each byte of their dictionary.
const ROWS_PER_BYTE: i64 = 4;

pub(in crate::iceberg) type Labels = Box<dyn Iterator<Item = Result<Int32Array>> + Send>;

pub(in crate::iceberg) struct Dictionary<'a> {
    /// None is null.
    pub values: ArrayRef,
    pub rows: usize,
    metadata: &'a ParquetMetaData,
    repetition: Repetition,
    pages: SerializedPageReader<Fetched>,
}

impl<'a> Dictionary<'a> {
    /// `None` unless the top-level column `root` is flat, and has every value in a dictionary that is worth using.
    pub fn open(footer: &'a Footer, row_group: usize, root: usize, chunks: &[Chunk]) -> Result<Option<Self>> {
        let (field, metadata) = (footer.reader.schema().field(root), footer.reader.metadata());
        let Some(leaf) = footer.leaf_of(root).filter(|_| !field.data_type().is_nested()) else { return Ok(None) };
        let (column, rows) = (metadata.row_group(row_group).column(leaf), metadata.row_group(row_group).num_rows());
        if !suits(column, field.data_type(), rows) {
            return Ok(None);
        }
        let mut pages = SerializedPageReader::new(Arc::new(Fetched(chunks.to_vec())), column, rows as usize, None)?;
        let Some(Page::DictionaryPage { buf, num_values, .. }) = pages.get_next_page()? else { return Ok(None) };
        let values = values(metadata, column.column_descr(), field, buf, num_values)?;
        let repetition = column.column_descr().self_type().get_basic_info().repetition();
        Ok(Some(Self { values, rows: rows as usize, metadata, repetition, pages }))
    }

    /// In batches, the label of each row's value. `labels` has one for each of the values.
    pub fn label_rows(self, labels: impl Iterator<Item = i32>) -> Result<Labels> {
        let buf = Vec::from_iter(labels.map(i32::to_le_bytes)).into_flattened().into();
        let num_values = self.values.len() as u32;
        let first = Page::DictionaryPage { buf, num_values, encoding: Encoding::PLAIN, is_sorted: false };
        let stored = Type::primitive_type_builder("label", PhysicalType::INT32).with_repetition(self.repetition);
        let pages = Pages { first: Some(first), rest: Some(self.pages) };
        let batches = decode(self.metadata, stored.build()?, None, pages, BATCH_ROWS.min(self.rows))?;
        Ok(Box::new(batches.map(|batch| Ok(batch?.column(0).as_primitive().clone()))))
    }
}

fn is_by_dictionary(encoding: Encoding) -> bool {
    matches!(encoding, Encoding::RLE_DICTIONARY | Encoding::PLAIN_DICTIONARY)
}

fn suits(column: &ColumnChunkMetaData, data_type: &DataType, rows: i64) -> bool {
    let bytes = column.dictionary_page_offset().map(|start| column.data_page_offset().saturating_sub(start));
    let is_short = bytes.is_some_and(|bytes| bytes <= rows / ROWS_PER_BYTE);
    column.page_encoding_stats_mask().is_some_and(|pages| pages.encodings().map(is_by_dictionary).min() == Some(true))
        && (data_type == &DataType::Utf8View || (data_type.is_primitive() && is_short))
}

fn values(
    metadata: &ParquetMetaData,
    column: &ColumnDescriptor,
    field: &Field,
    buf: Bytes,
    count: u32,
) -> Result<ArrayRef> {
    if count == 0 {
        return Ok(new_empty_array(field.data_type()));
    } else if count as usize > buf.len() {
        return Err(ErrorKind::Corrupt.error("a dictionary is cut short"));
    }
    let required = Type::primitive_type_builder(column.name(), column.physical_type())
        .with_repetition(Repetition::REQUIRED)
        .with_logical_type(column.logical_type_ref().cloned())
        .with_converted_type(column.converted_type())
        .with_length(column.type_length())
        .with_precision(column.type_precision())
        .with_scale(column.type_scale());
    let (encoding, def_level_encoding, rep_level_encoding) = (Encoding::PLAIN, Encoding::RLE, Encoding::RLE);
    let page =
        Page::DataPage { buf, num_values: count, encoding, def_level_encoding, rep_level_encoding, statistics: None };
    let (hint, pages) = (Fields::from(vec![field.clone()]), Pages { first: Some(page), rest: None });
    let all = decode(metadata, required.build()?, Some(&hint), pages, count as usize)?.next().transpose()?;
    Ok(Arc::clone(all.filter(|all| all.num_rows() == count as usize).ok_or_else(too_few_rows)?.column(0)))
}

/// Reads `pages` as a file's only column.
fn decode(
    metadata: &ParquetMetaData,
    column: Type,
    hint: Option<&Fields>,
    pages: Pages,
    batch_rows: usize,
) -> Result<ParquetRecordBatchReader> {
    let schema = Type::group_type_builder("schema").with_fields(vec![Arc::new(column)]).build()?;
    let levels = parquet_to_arrow_field_levels(&SchemaDescriptor::new(Arc::new(schema)), ProjectionMask::all(), hint)?;
    let source = OneColumn { metadata, pages: Some(pages).into() };
    Ok(ParquetRecordBatchReader::try_new_with_row_groups(&levels, &source, batch_rows, None)?)
}

struct OneColumn<'a> {
    metadata: &'a ParquetMetaData,
    pages: Mutex<Option<Pages>>,
}

impl RowGroups for OneColumn<'_> {
    /// Only a reader of no columns asks.
    fn num_rows(&self) -> usize {
        0
    }

    fn column_chunks(&self, _: usize) -> ParquetResult<Box<dyn PageIterator>> {
        Ok(Box::new(OneChunk(once(self.pages.lock().take().unwrap_or_default()))))
    }

    fn row_groups(&self) -> Box<dyn Iterator<Item = &RowGroupMetaData> + '_> {
        Box::new(std::iter::empty())
    }

    fn metadata(&self) -> &ParquetMetaData {
        self.metadata
    }
}

struct OneChunk(Once<Pages>);

impl PageIterator for OneChunk {}

impl Iterator for OneChunk {
    type Item = ParquetResult<Box<dyn PageReader>>;

    fn next(&mut self) -> Option<Self::Item> {
        self.0.next().map(|pages| Ok(Box::new(pages) as _))
    }
}

/// A page of our own, and then any of the file's.
#[derive(Default)]
struct Pages {
    first: Option<Page>,
    rest: Option<SerializedPageReader<Fetched>>,
}

impl Iterator for Pages {
    type Item = ParquetResult<Page>;

    fn next(&mut self) -> Option<Self::Item> {
        self.first.take().map(Ok).or_else(|| match self.rest.as_mut()?.next()? {
            // Its bytes would pass for labels.
            Ok(page) if !page.is_data_page() || !is_by_dictionary(page.encoding()) => {
                Some(Err(ParquetError::General("a page is not encoded as its column says".into())))
            }
            other => Some(other),
        })
    }
}

impl PageReader for Pages {
    fn get_next_page(&mut self) -> ParquetResult<Option<Page>> {
        self.next().transpose()
    }

    /// It is asked only after a page was read, by when our own is gone.
    fn peek_next_page(&mut self) -> ParquetResult<Option<PageMetadata>> {
        self.rest.as_mut().map_or(Ok(None), PageReader::peek_next_page)
    }

    fn skip_next_page(&mut self) -> ParquetResult<()> {
        self.get_next_page().map(drop)
    }
}
