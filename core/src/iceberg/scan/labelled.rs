//! Packs a column by packing its Parquet dictionary, whose codes or distances then label the rows.

use arrow::array::{Array, ArrayRef, Int32Array};
use arrow::compute::take;

use super::coded::{Codebook, Shelf};
use super::narrow::Narrow;
use super::packed::Packed;
use crate::error::Result;
use crate::iceberg::read::BATCH_ROWS;
use crate::iceberg::read::dictionary::Dictionary;

pub(super) type PackedBatches = Box<dyn Iterator<Item = Result<Packed>> + Send>;

/// `values` are the dictionary's, in the table's type.
pub(super) fn batches(dictionary: Dictionary, values: ArrayRef, shelf: Shelf) -> Result<PackedBatches> {
    let repeats = values.len() <= dictionary.rows.min(BATCH_ROWS) / 2;
    if repeats && let Some((mut book, codes)) = Codebook::new(&values, shelf) {
        let labels = dictionary.label_rows(codes.into_iter().map(i32::from))?;
        return Ok(Box::new(labels.map(move |codes| Ok(Packed::Coded(book.rows(&codes?)?)))));
    }
    if let Some((narrow, distances)) = Narrow::new(&values).and_then(|narrow| Some((narrow.clone(), narrow.labels()?)))
    {
        let labels = dictionary.label_rows(distances.values().iter().copied())?;
        return Ok(Box::new(labels.map(move |distances| Ok(Packed::Narrow(narrow.rows(&distances?))))));
    }
    let labels = dictionary.label_rows(0..values.len() as i32)?;
    Ok(Box::new(labels.map(move |places: Result<Int32Array>| Ok(Packed::Plain(take(&values, &places?, None)?)))))
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{Int64Array, RecordBatch};
    use arrow::compute::cast;
    use arrow::datatypes::{DataType, TimeUnit};
    use datafusion::parquet::arrow::ArrowWriter;
    use datafusion::parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
    use datafusion::parquet::basic::{Encoding, EncodingMask};
    use datafusion::parquet::file::metadata::ParquetMetaData;
    use datafusion::parquet::file::properties::{WriterProperties, WriterPropertiesBuilder, WriterVersion};
    use proptest::prelude::*;

    use super::*;
    use crate::iceberg::read::parquet::{Footer, parse_footer, reader};
    use crate::runtime::{CacheKey, Memory};
    use crate::storage::Chunk;

    fn written(column: ArrayRef, is_nullable: bool, properties: WriterPropertiesBuilder) -> (Footer, Vec<Chunk>) {
        let batch = RecordBatch::try_from_iter_with_nullable([("x", column, is_nullable)]).unwrap();
        let mut writer = ArrowWriter::try_new(Vec::new(), batch.schema(), Some(properties.build())).unwrap();
        writer.write(&batch).unwrap();
        let whole = Chunk { offset: 0, bytes: writer.into_inner().unwrap().into() };
        (Footer { reader: parse_footer(&whole).unwrap(), ids: Default::default() }, vec![whole])
    }

    fn unpacked(footer: &Footer, chunks: &[Chunk], memory: &Memory) -> Option<Result<Vec<ArrayRef>>> {
        let dictionary = Dictionary::open(footer, 0, 0, chunks).unwrap()?;
        let (values, key) = (Arc::clone(&dictionary.values), CacheKey { file: "table".into(), part: (0, 0) });
        Some(batches(dictionary, values, Shelf { memory, key }).unwrap().map(|packed| packed?.unpack(None)).collect())
    }

    fn types() -> Vec<DataType> {
        use DataType::*;
        let zoned = Timestamp(TimeUnit::Microsecond, Some("UTC".into()));
        vec![Utf8View, Utf8View, Utf8View, Int16, Int32, Int64, UInt64, Float32, Float64, zoned]
            .into_iter()
            .chain([9, 18, 38].map(|digits| Decimal128(digits, 2)))
            .collect()
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 200, ..crate::fuzz::seeded() })]

        /// Two files are read in turn, as the second shares the first one's codes.
        #[test]
        fn rows_are_those_of_the_stock_reader(
            values in prop::collection::vec(prop::option::weighted(0.8, any::<i64>()), 1..9),
            (spread, base, scale) in (0..64u32, any::<i64>(), 0..64u32),
            rows in prop_oneof![6 => 700..900usize, 1 => BATCH_ROWS - 1..BATCH_ROWS + 3],
            data_type in prop::sample::select(types()),
            [is_in_runs, may_be_required, is_version_2]: [bool; 3],
        ) {
            let memory = Memory::new(1 << 20);
            for values in [&values[values.len() / 2..], &values] {
                let place = |row: usize| if is_in_runs { row * values.len() / rows } else { row * row % values.len() };
                let numbers = (0..rows).map(|row| Some((base >> scale).wrapping_add(values[place(row)]? >> spread)));
                let column = cast(&Int64Array::from_iter(numbers), &data_type).unwrap();
                // The first version has no dictionaries of long decimals.
                let is_version_2 = is_version_2 || data_type == DataType::Decimal128(38, 2);
                let version = if is_version_2 { WriterVersion::PARQUET_2_0 } else { WriterVersion::PARQUET_1_0 };
                let properties = WriterProperties::builder().set_writer_version(version).set_write_batch_size(300);
                let is_nullable = !may_be_required || column.null_count() > 0;
                let (footer, chunks) = written(column, is_nullable, properties.set_data_page_row_count_limit(300));

                let ours = unpacked(&footer, &chunks, &memory).unwrap().unwrap();
                let stock = reader(&footer.reader, chunks, &[0]).with_batch_size(BATCH_ROWS).build().unwrap();
                prop_assert_eq!(ours, Vec::from_iter(stock.map(|batch| Arc::clone(batch.unwrap().column(0)))));
            }
        }
    }

    #[test]
    fn pages_outside_the_dictionary_never_pass_for_labels() {
        let texts = cast(&Int64Array::from_iter_values(0..5000), &DataType::Utf8View).unwrap();
        let (mut footer, chunks) = written(texts, true, WriterProperties::builder().set_dictionary_page_size_limit(99));
        assert!(unpacked(&footer, &chunks, &Memory::new(0)).is_none());

        let (group, claim) =
            (&footer.row_groups()[0], EncodingMask::new_from_encodings([Encoding::RLE_DICTIONARY].iter()));
        let column = group.column(0).clone().into_builder().set_page_encoding_stats_mask(claim).build().unwrap();
        let group = group.clone().into_builder().set_column_metadata(vec![column]).build().unwrap();
        let metadata = ParquetMetaData::new(footer.reader.metadata().file_metadata().clone(), vec![group]);
        let options = ArrowReaderOptions::new().with_schema(Arc::clone(footer.reader.schema()));
        footer.reader = ArrowReaderMetadata::try_new(metadata.into(), options).unwrap();
        let error = unpacked(&footer, &chunks, &Memory::new(0)).unwrap().unwrap_err();
        assert!(error.message.contains("a page is not encoded as its column says"), "{error}");
    }
}
