//! A decoded batch of one column in compact form. Fresh memory costs more than unpacking does.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, ListArray, RecordBatch, RecordBatchOptions};
use arrow::buffer::BooleanBuffer;
use arrow::compute::{FilterBuilder, FilterPredicate, take};
use arrow::datatypes::{DataType, Field, FieldRef, SchemaRef};

use super::coded::{Coded, Shelf};
use super::narrow::Narrow;
use super::text::Text;
use crate::error::Result;

#[derive(Clone)]
pub(super) enum Packed {
    Plain(ArrayRef),
    Narrow(Narrow),
    Coded(Coded),
    Text(Text),
    /// The lists hold the distances of their items.
    List {
        lists: ArrayRef,
        item: FieldRef,
        items: Narrow,
    },
}

impl Packed {
    pub fn new(array: &ArrayRef, shelf: Shelf) -> Self {
        let packed = match array.data_type() {
            DataType::Utf8View => {
                Coded::new(array, shelf).map(Self::Coded).or_else(|| Text::new(array).map(Self::Text))
            }
            DataType::List(_) => {
                let (item, offsets, items, nulls) = array.as_list().clone().into_parts();
                Narrow::new(&items).map(|items| {
                    let distance = Arc::new(Field::new_list_field(items.distances.data_type().clone(), true));
                    let lists = Arc::new(ListArray::new(distance, offsets, Arc::clone(&items.distances), nulls));
                    Self::List { lists, item, items }
                })
            }
            _ => Narrow::new(array).map(Self::Narrow),
        };
        packed.unwrap_or_else(|| Self::Plain(Arc::clone(array)))
    }

    pub fn len(&self) -> usize {
        match self {
            Self::Plain(rows)
            | Self::Text(Text(rows))
            | Self::List { lists: rows, .. }
            | Self::Coded(Coded { codes: rows, .. }) => rows.len(),
            Self::Narrow(narrow) => narrow.distances.len(),
        }
    }

    /// The arrays that hold its memory.
    pub fn parts(&self) -> Vec<&ArrayRef> {
        match self {
            Self::Plain(array) | Self::Text(Text(array)) | Self::List { lists: array, .. } => vec![array],
            Self::Narrow(narrow) => vec![&narrow.distances],
            Self::Coded(coded) => vec![&coded.values, &coded.codes],
        }
    }

    /// Rows are picked before they are widened.
    pub fn unpack(&self, rows: Option<&FilterPredicate>) -> Result<ArrayRef> {
        let picked = |array: &ArrayRef| rows.map_or(Ok(Arc::clone(array)), |rows| rows.filter(array));
        Ok(match self {
            Self::Plain(array) => picked(array)?,
            Self::Narrow(narrow) => narrow.widen(&picked(&narrow.distances)?)?,
            Self::List { lists, item, items } => {
                let (_, offsets, distances, nulls) = picked(lists)?.as_list().clone().into_parts();
                Arc::new(ListArray::try_new(Arc::clone(item), offsets, items.widen(&distances)?, nulls)?)
            }
            Self::Text(text) => text.views(rows)?,
            Self::Coded(coded) => take(&coded.values, &picked(&coded.codes)?, None)?,
        })
    }
}

/// The rows of `mask`, or else all `rows`, as a batch.
pub(super) fn unpack_batch(
    schema: &SchemaRef,
    columns: &[&Packed],
    rows: usize,
    mask: Option<&BooleanBuffer>,
) -> Result<RecordBatch> {
    let picked = mask
        .map(|mask| FilterBuilder::new(&BooleanArray::new(mask.clone(), None)))
        .map(|builder| if columns.len() > 1 { builder.optimize() } else { builder }.build());
    let arrays = columns.iter().map(|column| column.unpack(picked.as_ref())).collect::<Result<_>>()?;
    let options = RecordBatchOptions::new().with_row_count(Some(picked.map_or(rows, |picked| picked.count())));
    Ok(RecordBatch::try_new_with_options(Arc::clone(schema), arrays, &options)?)
}

/// Tests into bytes, which the compiler does many at a time, and only then packs those into bits.
#[inline]
pub(super) fn mask_of<T: Copy>(values: &[T], passes: impl Fn(T) -> bool) -> BooleanBuffer {
    const GATHER_LOW_BITS: u64 = 0x0102_0408_1020_4080;
    let packed = |bytes: [u8; 64]| -> [u8; 8] {
        let eights = bytes.as_chunks().0;
        std::array::from_fn(|at| (u64::from_le_bytes(eights[at]).wrapping_mul(GATHER_LOW_BITS) >> 56) as u8)
    };
    let (whole, rest) = values.as_chunks::<64>();
    let mut bits = Vec::with_capacity(whole.len() + 1);
    bits.extend(whole.iter().map(|some| packed(std::array::from_fn(|at| u8::from(passes(some[at]))))));
    bits.push(packed(std::array::from_fn(|at| u8::from(rest.get(at).is_some_and(|value| passes(*value))))));
    BooleanBuffer::new(bits.into_flattened().into(), 0, values.len())
}

#[cfg(test)]
mod tests {
    use arrow::array::{Float64Array, Int64Array, StringArray};
    use arrow::compute::{cast, prep_null_mask_filter};
    use arrow::datatypes::TimeUnit;
    use datafusion::common::ScalarValue;
    use datafusion::logical_expr::Operator;
    use datafusion::physical_expr::PhysicalExpr;
    use datafusion::physical_expr::expressions::{BinaryExpr, Column, lit};
    use proptest::prelude::*;

    use super::*;
    use crate::runtime::{CacheKey, Memory};

    fn packed(array: &ArrayRef, memory: &Memory) -> Packed {
        Packed::new(array, Shelf { memory, key: CacheKey { file: "table".into(), part: (0, 0) } })
    }

    /// Whole numbers of any size and spread, as each type that can be packed.
    fn columns() -> impl Strategy<Value = ArrayRef> {
        let zoned = DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into()));
        let types = vec![DataType::Int64, DataType::Int32, DataType::Decimal128(38, 1), zoned, DataType::Utf8View];
        let numbers = (prop::collection::vec(any::<Option<i64>>(), 1..600), 0..64u32, any::<i64>(), 0..64u32).prop_map(
            |(values, spread, base, scale)| {
                Int64Array::from_iter(
                    values.iter().map(|value| Some((base >> scale).wrapping_add((*value)? >> spread))),
                )
            },
        );
        let odd = prop::option::weighted(0.2, prop::sample::select(vec![-0.0, f64::NAN, f64::INFINITY, 0.1 + 0.2]));
        let doubles = (numbers.clone(), 0..6, odd).prop_map(|(numbers, decimals, odd)| {
            let doubles = numbers.iter().map(|number| Some(number? as f64 / 10f64.powi(decimals)));
            Arc::new(Float64Array::from_iter(doubles.chain([odd]))) as ArrayRef
        });
        let others = (numbers, prop::sample::select(types)).prop_map(|(numbers, to)| cast(&numbers, &to).unwrap());
        prop_oneof![1 => doubles, 2 => others]
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 1000, rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn unpacking_gives_back_what_was_packed(array in columns(), step in 1..9usize) {
            let picked = FilterBuilder::new(&(0..array.len()).map(|row| Some(row % step == 0)).collect()).build();
            let lists = cast(&array, &DataType::new_list(array.data_type().clone(), true)).unwrap();
            for array in [array, lists] {
                let packed = packed(&array, &Memory::new(1 << 20));
                prop_assert_eq!(&packed.unpack(None).unwrap(), &array);
                prop_assert_eq!(&packed.unpack(Some(&picked)).unwrap(), &picked.filter(&array).unwrap());
            }
        }

        #[test]
        fn comparing_packed_numbers_agrees_with_comparing_them_unpacked(array in columns(), row: prop::sample::Index, far: i64, shift in 0..64u32) {
            let Packed::Narrow(narrow) = packed(&array, &Memory::new(0)) else { return Ok(()) };
            let others = [(far >> shift).into(), ((far >> shift) as f64 / 7.0).into(), ScalarValue::from(-0.0f64)];
            let others = others.into_iter().filter_map(|other| other.cast_to(array.data_type()).ok());
            let batch = RecordBatch::try_from_iter_with_nullable([("x", Arc::clone(&array), true)]).unwrap();
            for constant in others.chain(ScalarValue::try_from_array(&array, row.index(array.len()))).filter(|value| !value.is_null()) {
                for operator in [Operator::Eq, Operator::Lt, Operator::LtEq, Operator::Gt, Operator::GtEq] {
                    let stock = BinaryExpr::new(Arc::new(Column::new("x", 0)), operator, lit(constant.clone()));
                    let verdict = stock.evaluate(&batch).unwrap().into_array(array.len()).unwrap().as_boolean().clone();
                    let expected = if verdict.nulls().is_some() { prep_null_mask_filter(&verdict) } else { verdict };
                    prop_assert_eq!(narrow.compare(operator, &constant), Some(expected.into_parts().0));
                }
            }
        }

        #[test]
        fn batches_that_share_a_dictionary_keep_their_own_text(batches in prop::collection::vec(prop::collection::vec(prop::option::of("(a long way to say )?[a-f]?"), 1..12), 1..8)) {
            let memory = Memory::new(1 << 20);
            let arrays = batches.iter().map(|values| {
                let distinct = cast(&StringArray::from(values.clone()), &DataType::Utf8View).unwrap();
                arrow::compute::take(&distinct, &Int64Array::from_iter_values((0..40).map(|row| row % values.len() as i64)), None).unwrap()
            });
            for (packed, array) in Vec::from_iter(arrays.map(|array| (packed(&array, &memory), array))) {
                prop_assert!(matches!(packed, Packed::Coded(_)));
                prop_assert_eq!(&packed.unpack(None).unwrap(), &array);
            }
        }
    }
}
