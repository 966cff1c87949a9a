//! Decides which rows of a batch leave the scan: deletes first, then the query's filters.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch, RecordBatchOptions, new_null_array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::prep_null_mask_filter;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::Literal;
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_expr_common::physical_expr::{snapshot_generation, snapshot_physical_expr};

use super::bounds::Container;
use super::deletes::Deletes;
use super::prune::Pruner;
use super::{FileTask, Scan};
use crate::error::Result;
use crate::iceberg::read::Wanted;

/// After this many rows, a dynamic filter that passes most of them is no longer run on rows.
const TRIAL_ROWS: usize = 100_000;

/// A filter that a join or a top-N sort tightens as it learns more.
pub(super) struct DynamicFilter {
    expr: Arc<dyn PhysicalExpr>,
    rows_in: AtomicUsize,
    rows_out: AtomicUsize,
}

impl DynamicFilter {
    pub fn new(expr: Arc<dyn PhysicalExpr>) -> Self {
        Self { expr, rows_in: 0.into(), rows_out: 0.into() }
    }

    pub fn generation(filters: &[Self]) -> u64 {
        filters.iter().fold(0, |sum, filter| sum.wrapping_add(snapshot_generation(&filter.expr)))
    }

    pub fn may_match<C: Container>(filters: &[Self], pruner: &Pruner<C>, containers: usize) -> Vec<bool> {
        let verdicts = filters.iter().filter_map(Self::current).map(|filter| pruner.may_match(&filter));
        verdicts.fold(vec![true; containers], |all, one| all.iter().zip(one).map(|(a, b)| *a && b).collect())
    }

    fn current(&self) -> Option<Arc<dyn PhysicalExpr>> {
        let filter = snapshot_physical_expr(Arc::clone(&self.expr)).ok()?;
        let passes_all = filter.downcast_ref::<Literal>().is_some_and(|literal| *literal.value() == true.into());
        (!passes_all).then_some(filter)
    }

    fn pays_on_rows(&self) -> bool {
        let rows_in = self.rows_in.load(Relaxed);
        rows_in < TRIAL_ROWS || self.rows_out.load(Relaxed) < rows_in / 2
    }
}

/// The row selection for one file.
pub(super) struct Selector {
    pub scan: Arc<Scan>,
    pub task: FileTask,
    /// The scan's columns, then the keys of this file's equality deletes.
    pub columns: Vec<Wanted>,
    deletes: Deletes,
    dynamic: Arc<[DynamicFilter]>,
}

/// The filters as they stand when a unit starts, and the columns they need.
pub(super) struct Tests {
    pub columns: BTreeSet<usize>,
    dynamic: Vec<(usize, Arc<dyn PhysicalExpr>)>,
    /// The scan's schema, with the null type for columns that no filter reads.
    schema: SchemaRef,
}

impl Selector {
    pub fn new(scan: Arc<Scan>, task: FileTask, deletes: Deletes, dynamic: Arc<[DynamicFilter]>) -> Self {
        let columns = scan.columns.iter().chain(deletes.key_columns()).cloned().collect();
        Self { scan, task, columns, deletes, dynamic }
    }

    pub fn filter(&self) -> Option<&Arc<dyn PhysicalExpr>> {
        self.scan.filter.as_ref().filter(|_| !self.task.all_rows_match)
    }

    /// Whether column `index` may be needed at all.
    pub fn needs(&self, index: usize) -> bool {
        let only_for_filter = self.scan.output.fields().len()..self.scan.columns.len();
        !only_for_filter.contains(&index) || self.filter().is_some()
    }

    pub fn tests(&self) -> Tests {
        let paying = self.dynamic.iter().enumerate().filter(|(_, filter)| filter.pays_on_rows());
        let dynamic: Vec<_> = paying.filter_map(|(index, filter)| Some((index, filter.current()?))).collect();
        let filters = self.filter().into_iter().chain(dynamic.iter().map(|(_, filter)| filter));
        let columns: BTreeSet<_> = filters
            .flat_map(collect_columns)
            .map(|column| column.index())
            .chain(self.scan.columns.len()..self.columns.len())
            .collect();
        let fields =
            self.scan.schema.fields().iter().enumerate().map(|(index, field)| match columns.contains(&index) {
                true => Arc::clone(field),
                false => Arc::new(Field::new(field.name(), DataType::Null, true)),
            });
        Tests { schema: Arc::new(Schema::new(fields.collect::<Vec<_>>())), columns, dynamic }
    }

    /// Which of `rows` rows from position `start` on are wanted; `None` if all.
    /// `arrays` has an entry for each column, filled in at least for those of `tests`.
    pub fn select(
        &self,
        tests: &Tests,
        arrays: &[Option<ArrayRef>],
        start: u64,
        rows: usize,
    ) -> Result<Option<BooleanBuffer>> {
        self.scan.table.meter.rows_scanned.add(rows as u64);
        let (own, keys) = arrays.split_at(self.scan.columns.len());
        let mut mask = self.deletes.live_rows(start, rows, &keys.iter().flatten().cloned().collect::<Vec<_>>())?;
        if self.filter().is_none() && tests.dynamic.is_empty() {
            return Ok(mask);
        }
        let unread = new_null_array(&DataType::Null, rows);
        let own = own.iter().enumerate().map(|(index, array)| {
            Arc::clone(array.as_ref().filter(|_| tests.columns.contains(&index)).unwrap_or(&unread))
        });
        let batch = RecordBatch::try_new_with_options(
            Arc::clone(&tests.schema),
            own.collect(),
            &RecordBatchOptions::new().with_row_count(Some(rows)),
        )?;
        if let Some(filter) = self.filter() {
            mask = Some(narrow(mask, filter, &batch)?);
        }
        for (index, filter) in tests.dynamic.iter().filter(|(index, _)| self.dynamic[*index].pays_on_rows()) {
            self.dynamic[*index].rows_in.fetch_add(mask.as_ref().map_or(rows, BooleanBuffer::count_set_bits), Relaxed);
            let narrowed = narrow(mask, filter, &batch)?;
            self.dynamic[*index].rows_out.fetch_add(narrowed.count_set_bits(), Relaxed);
            mask = Some(narrowed);
        }
        Ok(mask)
    }
}

/// The rows of `mask` that also pass `filter`.
fn narrow(mask: Option<BooleanBuffer>, filter: &Arc<dyn PhysicalExpr>, batch: &RecordBatch) -> Result<BooleanBuffer> {
    let rows = batch.num_rows();
    let verdict = match mask.as_ref().map(|mask| (BooleanArray::new(mask.clone(), None), mask.count_set_bits())) {
        None => filter.evaluate(batch)?,
        Some((mask, 0)) => return Ok(mask.into_parts().0),
        Some((mask, selected)) if selected < rows / 4 => filter.evaluate_selection(batch, &mask)?,
        // Testing every row is faster, but a deleted row must not be able to fail the query.
        Some((mask, _)) => filter.evaluate(batch).or_else(|_| filter.evaluate_selection(batch, &mask))?,
    };
    let verdict = verdict.into_array(rows)?;
    let passed = match verdict.as_boolean_opt() {
        Some(verdict) if verdict.null_count() > 0 => prep_null_mask_filter(verdict).into_parts().0,
        Some(verdict) => verdict.values().clone(),
        None => BooleanBuffer::new_unset(rows),
    };
    Ok(mask.map_or_else(|| passed.clone(), |mask| &mask & &passed))
}
