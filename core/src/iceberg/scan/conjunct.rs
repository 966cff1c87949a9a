//! One side of a filter's `AND`s, run on packed columns and only on the rows still in the running.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanBufferBuilder, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::compute::prep_null_mask_filter;
use arrow::datatypes::{Schema, SchemaRef};
use datafusion::common::ScalarValue;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::physical_expr::expressions::{BinaryExpr, Column, IsNotNullExpr, IsNullExpr, LikeExpr, Literal, lit};
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_expr::{PhysicalExpr, split_conjunction};
use datafusion::physical_expr_common::physical_expr::is_volatile;
use parking_lot::Mutex;

use super::narrow::Narrow;
use super::packed::{Packed, unpack_batch};
use super::text::Text;
use crate::error::Result;

/// With more than one row in this many left, testing every row is faster than picking them out.
const DENSE_RATIO: usize = 8;
/// A larger dictionary may not be met often enough to repay testing all of it.
const MAX_VALUES_PER_ROW: usize = 2;

#[derive(Debug)]
pub(super) struct Conjunct {
    /// The scan's columns that it reads.
    pub columns: Vec<usize>,
    /// Over a batch of those columns alone.
    expr: Arc<dyn PhysicalExpr>,
    schema: SchemaRef,
    /// The same for a column of [`Text`], if it only compares that with a constant.
    on_text: Option<Arc<dyn PhysicalExpr>>,
    /// The latest dictionaries, which many batches share, and the verdict on each of their values.
    verdicts: Mutex<VecDeque<(ArrayRef, BooleanBuffer)>>,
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
        let (expr, schema) = (renumbered.data, Arc::new(schema.project(&columns)?));
        Ok(Self { on_text: on_text(&expr), expr, schema, columns, verdicts: Mutex::default() })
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
            [Packed::Coded(coded)] => Some(coded.verdict_by_row(&self.on_dictionary(&coded.values, rows)?)),
            [Packed::Narrow(narrow)] => self.by_distance(narrow).or_else(|| {
                let coded = narrow.as_codes()?;
                Some(coded.verdict_by_row(&self.on_values(&coded.values)?))
            }),
            [Packed::Text(text)] => self.by_search(text, columns).or_else(|| {
                verdict(self.on_text.as_ref()?, &RecordBatch::try_from_iter([("", Arc::clone(&text.0))]).ok()?).ok()
            }),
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

    fn on_dictionary(&self, values: &ArrayRef, rows: usize) -> Option<BooleanBuffer> {
        if let Some((_, known)) = self.verdicts.lock().iter().find(|(own, _)| Arc::ptr_eq(own, values)) {
            return Some(known.clone());
        }
        let verdict = (values.len() < MAX_VALUES_PER_ROW * rows).then(|| self.on_values(values))??;
        let mut verdicts = self.verdicts.lock();
        verdicts.truncate(2 * crate::runtime::cores());
        verdicts.push_front((Arc::clone(values), verdict.clone()));
        Some(verdict)
    }

    fn on_values(&self, values: &ArrayRef) -> Option<BooleanBuffer> {
        if is_volatile(&self.expr) {
            return None;
        }
        // The value that it fails on may be one that no row has.
        self.evaluate(&RecordBatch::try_new(Arc::clone(&self.schema), vec![Arc::clone(values)]).ok()?).ok()
    }

    fn evaluate(&self, batch: &RecordBatch) -> Result<BooleanBuffer> {
        verdict(&self.expr, batch)
    }
}

fn verdict(test: &Arc<dyn PhysicalExpr>, batch: &RecordBatch) -> Result<BooleanBuffer> {
    let verdict = test.evaluate(batch)?.into_array(batch.num_rows())?;
    Ok(match verdict.as_boolean_opt() {
        Some(verdict) if verdict.null_count() > 0 => prep_null_mask_filter(verdict).into_parts().0,
        Some(verdict) => verdict.values().clone(),
        None => BooleanBuffer::new_unset(batch.num_rows()),
    })
}

fn on_text(test: &Arc<dyn PhysicalExpr>) -> Option<Arc<dyn PhysicalExpr>> {
    let is_comparison = test.downcast_ref::<BinaryExpr>().is_some_and(|both| both.op().supports_propagation());
    let operand = |operand: &Arc<dyn PhysicalExpr>| match operand.downcast_ref().map(Literal::value) {
        Some(ScalarValue::Utf8View(text)) => Some(lit(ScalarValue::Utf8(text.clone()))),
        _ => operand.is::<Column>().then(|| Arc::clone(operand)),
    };
    (is_comparison || test.is::<LikeExpr>() || test.is::<IsNullExpr>() || test.is::<IsNotNullExpr>()).then(|| {
        Arc::clone(test).with_new_children(test.children().into_iter().map(operand).collect::<Option<_>>()?).ok()
    })?
}

#[cfg(test)]
mod tests {
    use arrow::array::StringViewArray;
    use datafusion::logical_expr::Operator;
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 1000, ..crate::fuzz::seeded() })]

        #[test]
        fn testing_packed_text_agrees_with_testing_it_unpacked(
            rows in prop::collection::vec(prop::option::weighted(0.9, "[abéB%]{0,6}(-{13})?[abé]{0,3}"), 0..200),
            pattern in r"%?([abé_%]|\\%){0,5}%?",
            [is_negated, ignores_case]: [bool; 2],
        ) {
            let rows = rows.into_iter().chain([Some("-".repeat(2500))]);
            // As from Parquet, a null has the view of a later row.
            let (views, buffers, nulls) = StringViewArray::from_iter(rows).into_parts();
            let view = |row| views[if nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) { views.len() - 1 } else { row }];
            let array: ArrayRef = Arc::new(StringViewArray::new((0..views.len()).map(view).collect(), buffers, nulls.clone()));
            let (packed, count) = (Packed::Text(Text::new(&array).unwrap()), array.len());
            prop_assert_eq!(&packed.unpack(None).unwrap(), &array);
            let batch = RecordBatch::try_from_iter_with_nullable([("x", array, true)]).unwrap();
            let pattern = lit(ScalarValue::Utf8View(Some(pattern)));
            let (column, arrays): (Arc<dyn PhysicalExpr>, _) = (Arc::new(Column::new("x", 0)), [Some(packed)]);
            let compared = |operator| Arc::new(BinaryExpr::new(Arc::clone(&column), operator, Arc::clone(&pattern))) as _;
            let like = Arc::new(LikeExpr::new(is_negated, ignores_case, Arc::clone(&column), Arc::clone(&pattern))) as _;
            for test in [like, compared(Operator::Eq), compared(Operator::Gt), Arc::new(IsNullExpr::new(Arc::clone(&column))) as _] {
                let conjunct = Conjunct::new(&test, &batch.schema()).unwrap();
                prop_assert!(conjunct.without_unpacking(&[arrays[0].as_ref().unwrap()], count).is_some());
                prop_assert_eq!(conjunct.narrow(None, &arrays, count).unwrap(), conjunct.evaluate(&batch).unwrap());
            }
        }
    }
}
