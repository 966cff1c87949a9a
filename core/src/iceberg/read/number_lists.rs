//! Builds lists of numbers from a Parquet column's levels.
//!
//! The `parquet` crate's own reader branches on each level several times, and uneven lists make those branches miss.

use std::sync::Arc;

use arrow::array::{ArrayRef, ArrowPrimitiveType, ListArray, PrimitiveArray};
use arrow::buffer::{BooleanBuffer, NullBuffer, OffsetBuffer};
use arrow::datatypes::{DataType, Field, FieldRef, Float32Type, Float64Type, Int32Type, Int64Type};
use datafusion::parquet::column::reader::{ColumnReader, ColumnReaderImpl, get_column_reader};
use datafusion::parquet::data_type::DataType as StoredType;
use datafusion::parquet::file::metadata::RowGroupMetaData;
use datafusion::parquet::file::serialized_reader::SerializedPageReader;

use super::BATCH_ROWS;
use super::parquet::Fetched;
use crate::error::{ErrorKind, Result};
use crate::storage::Chunk;

pub(super) type Arrays = Box<dyn Iterator<Item = Result<ArrayRef>> + Send>;

/// The batches of a top-level `field`, whose first column is `leaf`. `None` unless it is a list of plain numbers.
pub(super) fn read(field: &Field, group: &RowGroupMetaData, leaf: usize, chunks: &[Chunk]) -> Result<Option<Arrays>> {
    let DataType::List(item) = field.data_type() else { return Ok(None) };
    let (column, item_level) = (group.column(leaf), 1 + i16::from(field.is_nullable()));
    let value_level = item_level + i16::from(item.is_nullable());
    if (column.column_descr().max_rep_level(), column.column_descr().max_def_level()) != (1, value_level) {
        return Ok(None);
    }
    let pages = SerializedPageReader::new(Arc::new(Fetched(chunks.to_vec())), column, group.num_rows() as usize, None)?;
    let levels = Levels { item: Arc::clone(item), item_level, value_level, defined: Vec::new(), repeated: Vec::new() };
    Ok(match (get_column_reader(column.column_descr_ptr(), Box::new(pages)), item.data_type()) {
        (ColumnReader::Int32ColumnReader(reader), DataType::Int32) => Some(levels.batches::<Int32Type, _>(reader)),
        (ColumnReader::Int64ColumnReader(reader), DataType::Int64) => Some(levels.batches::<Int64Type, _>(reader)),
        (ColumnReader::FloatColumnReader(reader), DataType::Float32) => Some(levels.batches::<Float32Type, _>(reader)),
        (ColumnReader::DoubleColumnReader(reader), DataType::Float64) => Some(levels.batches::<Float64Type, _>(reader)),
        _ => None,
    })
}

struct Levels {
    item: FieldRef,
    /// From this definition level on a list has an item. One below, it is empty, and further below it is null.
    item_level: i16,
    /// The level of an item that is not null.
    value_level: i16,
    defined: Vec<i16>,
    /// 0 where a row starts.
    repeated: Vec<i16>,
}

impl Levels {
    fn batches<A: ArrowPrimitiveType, S: StoredType<T = A::Native>>(
        mut self,
        mut reader: ColumnReaderImpl<S>,
    ) -> Arrays {
        let mut next = move || {
            let mut values = Vec::with_capacity(self.defined.len());
            self.defined.clear();
            self.repeated.clear();
            let (rows, ..) =
                reader.read_records(BATCH_ROWS, Some(&mut self.defined), Some(&mut self.repeated), &mut values)?;
            (rows > 0).then(|| self.lists::<A>(rows, values)).transpose()
        };
        Box::new(std::iter::from_fn(move || next().transpose()))
    }

    fn lists<A: ArrowPrimitiveType>(&self, rows: usize, values: Vec<A::Native>) -> Result<ArrayRef> {
        let starts = self.repeated.iter().filter(|level| **level == 0).count();
        if self.repeated.first() != Some(&0) || starts != rows || i32::try_from(self.defined.len()).is_err() {
            return Err(ErrorKind::Corrupt.error("a list's levels do not match its rows"));
        }
        // Each level writes to the next row's slots. The one that starts that row writes last.
        let (mut offsets, mut first_levels, mut row, mut count) = (vec![0; rows + 1], vec![0; rows + 1], 0, 0);
        for (&defined, &repeated) in self.defined.iter().zip(&self.repeated) {
            (offsets[row], first_levels[row]) = (count, defined);
            row += usize::from(repeated == 0);
            count += i32::from(defined >= self.item_level);
        }
        offsets[rows] = count;
        let present = BooleanBuffer::collect_bool(rows, |row| first_levels[row] + 1 >= self.item_level);
        let nulls = Some(NullBuffer::new(present)).filter(|nulls| nulls.null_count() > 0);
        let items = if values.len() == count as usize {
            PrimitiveArray::<A>::new(values.into(), None)
        } else {
            let (levels, mut values) =
                (self.defined.iter().filter(|level| **level >= self.item_level), values.into_iter());
            levels.map(|level| if *level == self.value_level { values.next() } else { None }).collect()
        };
        let offsets = OffsetBuffer::new(offsets.into());
        Ok(Arc::new(ListArray::try_new(Arc::clone(&self.item), offsets, Arc::new(items), nulls)?))
    }
}

#[cfg(test)]
mod tests {
    use arrow::array::{Array, AsArray, RecordBatch};
    use arrow::compute::cast;
    use datafusion::parquet::arrow::ArrowWriter;
    use datafusion::parquet::file::properties::{WriterProperties, WriterVersion};
    use proptest::prelude::*;

    use super::super::parquet::{parse_footer, reader};
    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 64, ..crate::fuzz::seeded() })]

        #[test]
        fn lists_are_those_of_the_stock_reader(
            lists in prop::collection::vec(prop::option::of(prop::collection::vec(prop::option::of(-99..99i64), 0..4)), 1..9),
            rows in prop_oneof![6 => 1..50usize, 1 => BATCH_ROWS - 1..BATCH_ROWS + 3],
            item in prop::sample::select(vec![DataType::Int32, DataType::Int64, DataType::Float32, DataType::Float64]),
            [has_null_lists, has_null_items, is_version_2]: [bool; 3],
        ) {
            let list = |list: &Option<Vec<Option<i64>>>| {
                let items = list.iter().flatten().copied().filter(|item| has_null_items || item.is_some());
                (list.is_some() || !has_null_lists).then(|| Vec::from_iter(items))
            };
            let lists = ListArray::from_iter_primitive::<Int64Type, _, _>(lists.iter().cycle().take(rows).map(list));
            let lists = cast(&lists, &DataType::new_list(item, has_null_items)).unwrap();
            let batch = RecordBatch::try_from_iter_with_nullable([("x", lists, has_null_lists)]).unwrap();
            let version = if is_version_2 { WriterVersion::PARQUET_2_0 } else { WriterVersion::PARQUET_1_0 };
            let properties = WriterProperties::builder().set_writer_version(version).set_data_page_row_count_limit(1000);
            let mut writer = ArrowWriter::try_new(Vec::new(), batch.schema(), Some(properties.build())).unwrap();
            writer.write(&batch).unwrap();
            let chunks = vec![Chunk { offset: 0, bytes: writer.into_inner().unwrap().into() }];

            let footer = parse_footer(&chunks[0]).unwrap();
            let ours = read(footer.schema().field(0), footer.metadata().row_group(0), 0, &chunks).unwrap().unwrap();
            let ours = Vec::from_iter(ours.map(Result::unwrap));
            let stock = reader(&footer, chunks, &[0]).with_batch_size(BATCH_ROWS).build().unwrap();
            prop_assert_eq!(&ours, &Vec::from_iter(stock.map(|batch| Arc::clone(batch.unwrap().column(0)))));
            ours.iter().for_each(|lists| lists.as_list::<i32>().to_data().validate_full().unwrap());
        }
    }
}
