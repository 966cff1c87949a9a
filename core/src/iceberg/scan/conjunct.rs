//! One side of a filter's `AND`s, run on packed columns and only on the rows still in the running.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::{Array, AsArray, BooleanBufferBuilder, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::compute::prep_null_mask_filter;
use arrow::datatypes::{Schema, SchemaRef};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::physical_expr::expressions::{BinaryExpr, Column, LikeExpr, Literal};
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_expr::{PhysicalExpr, split_conjunction};
use datafusion::physical_expr_common::physical_expr::is_volatile;

use super::coded::Coded;
use super::narrow::Narrow;
use super::packed::{Packed, unpack_batch};
use super::text::Text;
use crate::error::Result;

/// With more than one row in this many left, testing every row is faster than picking them out.
const DENSE_RATIO: usize = 8;

#[derive(Debug)]
pub(super) struct Conjunct {
    /// The scan's columns that it reads.
    pub columns: Vec<usize>,
    /// Over a batch of those columns alone.
    expr: Arc<dyn PhysicalExpr>,
    schema: SchemaRef,
}

impl Conjunct {
    pub fn split(filter: &Arc<dyn PhysicalExpr>, schema: &Schema) -> Result<Vec<Self>> {
        split_conjunction(filter).into_iter().map(|expr| Self::new(expr, schema)).collect()
    }

    fn new(expr: &Arc<dyn PhysicalExpr>, schema: &Schema) -> Result<Self> {
        let columns: Vec<_> =
            collect_columns(expr).iter().map(Column::index).collect::<BTreeSet<_>>().into_iter().collect();
        let renumbered = Arc::clone(expr).transform_up(|expr| {
            Ok(match expr.downcast_ref::<Column>() {
                Some(column) => {
                    let place = columns.partition_point(|index| *index < column.index());
                    Transformed::yes(Arc::new(Column::new(column.name(), place)) as _)
                }
                None => Transformed::no(expr),
            })
        })?;
        Ok(Self { expr: renumbered.data, schema: Arc::new(schema.project(&columns)?), columns })
    }

    /// The rows of `mask` that also pass.
    pub fn narrow(&self, mask: Option<BooleanBuffer>, arrays: &[Option<Packed>], rows: usize) -> Result<BooleanBuffer> {
        let columns: Vec<_> = self.columns.iter().filter_map(|index| arrays[*index].as_ref()).collect();
        let Some(mask) = mask else { return self.on_every_row(&columns, rows) };
        let selected = mask.count_set_bits();
        if selected == 0 {
            return Ok(mask);
        }
        // A row that is already out must not be able to fail the query.
        if selected * DENSE_RATIO > rows
            && let Ok(passed) = self.on_every_row(&columns, rows)
        {
            return Ok(&mask & &passed);
        }
        self.on_picked_rows(&columns, &mask)
    }

    fn on_picked_rows(&self, columns: &[&Packed], mask: &BooleanBuffer) -> Result<BooleanBuffer> {
        let passed = self.evaluate(&unpack_batch(&self.schema, columns, mask.len(), Some(mask))?)?;
        let mut narrowed = BooleanBufferBuilder::new(mask.len());
        narrowed.append_n(mask.len(), false);
        mask.set_indices().zip(&passed).for_each(|(row, passes)| narrowed.set_bit(row, passes));
        Ok(narrowed.finish())
    }

    fn on_every_row(&self, columns: &[&Packed], rows: usize) -> Result<BooleanBuffer> {
        self.without_unpacking(columns, rows)
            .map_or_else(|| self.evaluate(&unpack_batch(&self.schema, columns, rows, None)?), Ok)
    }

    fn without_unpacking(&self, columns: &[&Packed], rows: usize) -> Option<BooleanBuffer> {
        match columns {
            [Packed::Coded(coded)] if coded.values.len() < rows => self.by_value(coded),
            [Packed::Narrow(narrow)] => self.by_distance(narrow).or_else(|| self.by_value(&narrow.as_codes()?)),
            [Packed::Text(text)] => self.by_search(text, columns),
            _ => None,
        }
    }

    /// Tests `LIKE` only on the rows that hold the longest plain part of its pattern.
    fn by_search(&self, text: &Text, columns: &[&Packed]) -> Option<BooleanBuffer> {
        let like = self.expr.downcast_ref::<LikeExpr>();
        let like = like.filter(|like| like.expr().is::<Column>() && !like.case_insensitive())?;
        let candidates = text.candidates(like.pattern().downcast_ref::<Literal>()?.value().try_as_str()??)?;
        let mut passed = self.on_picked_rows(columns, &candidates).ok()?;
        if like.negated() {
            passed |= &!&candidates;
            text.0.nulls().inspect(|nulls| passed &= nulls.inner());
        }
        Some(passed)
    }

    fn by_distance(&self, narrow: &Narrow) -> Option<BooleanBuffer> {
        let comparison = self.expr.downcast_ref::<BinaryExpr>().filter(|both| both.left().is::<Column>())?;
        narrow.compare(*comparison.op(), comparison.right().downcast_ref::<Literal>()?.value())
    }

    fn by_value(&self, coded: &Coded) -> Option<BooleanBuffer> {
        if is_volatile(&self.expr) {
            return None;
        }
        let distinct = RecordBatch::try_new(Arc::clone(&self.schema), vec![Arc::clone(&coded.values)]).ok()?;
        // The value that it fails on may be one that no row has.
        Some(coded.verdict_by_row(&self.evaluate(&distinct).ok()?))
    }

    fn evaluate(&self, batch: &RecordBatch) -> Result<BooleanBuffer> {
        let verdict = self.expr.evaluate(batch)?.into_array(batch.num_rows())?;
        Ok(match verdict.as_boolean_opt() {
            Some(verdict) if verdict.null_count() > 0 => prep_null_mask_filter(verdict).into_parts().0,
            Some(verdict) => verdict.values().clone(),
            None => BooleanBuffer::new_unset(batch.num_rows()),
        })
    }
}

#[cfg(test)]
mod tests {
    use arrow::array::{ArrayRef, StringViewArray};
    use datafusion::common::ScalarValue;
    use datafusion::physical_expr::expressions::lit;
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 1000, ..crate::fuzz::seeded() })]

        #[test]
        fn searching_packed_text_agrees_with_testing_each_row(
            rows in prop::collection::vec(prop::option::weighted(0.9, "[abéB%]{0,6}(-{13})?[abé]{0,3}"), 0..200),
            pattern in r"%?([abé_%]|\\%){0,5}%?",
            [is_negated, ignores_case]: [bool; 2],
        ) {
            let rows = rows.into_iter().chain([Some("-".repeat(2500))]);
            let array: ArrayRef = Arc::new(StringViewArray::from_iter(rows));
            let (packed, count) = (Packed::Text(Text::new(&array).unwrap()), array.len());
            prop_assert_eq!(&packed.unpack(None).unwrap(), &array);
            let batch = RecordBatch::try_from_iter_with_nullable([("x", array, true)]).unwrap();
            let pattern = lit(ScalarValue::Utf8View(Some(pattern)));
            let like = Arc::new(LikeExpr::new(is_negated, ignores_case, Arc::new(Column::new("x", 0)), pattern));
            let conjunct = Conjunct::new(&(like as _), &batch.schema()).unwrap();
            prop_assert_eq!(conjunct.narrow(None, &[Some(packed)], count).unwrap(), conjunct.evaluate(&batch).unwrap());
        }
    }
}
