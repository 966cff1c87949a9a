//! Decides which rows of a batch leave the scan: deletes first, then the query's filters.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use arrow::buffer::BooleanBuffer;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::Literal;
use datafusion::physical_expr_common::physical_expr::{snapshot_generation, snapshot_physical_expr};

use super::bounds::Container;
use super::conjunct::Conjunct;
use super::deletes::Deletes;
use super::packed::Packed;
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
    fixed: Arc<[Conjunct]>,
    dynamic: Vec<(usize, Vec<Conjunct>)>,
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

    pub fn tests(&self) -> Result<Tests> {
        let paying = self.dynamic.iter().enumerate().filter(|(_, filter)| filter.pays_on_rows());
        let dynamic: Vec<_> = paying
            .filter_map(|(index, filter)| Some((index, filter.current()?)))
            .map(|(index, filter)| Ok((index, Conjunct::split(&filter, &self.scan.schema)?)))
            .collect::<Result<_>>()?;
        let fixed = self.filter().map(|_| Arc::clone(&self.scan.conjuncts)).unwrap_or_default();
        let columns = fixed
            .iter()
            .chain(dynamic.iter().flat_map(|(_, conjuncts)| conjuncts))
            .flat_map(|conjunct| conjunct.columns.iter().copied())
            .chain(self.scan.columns.len()..self.columns.len())
            .collect();
        Ok(Tests { columns, fixed, dynamic })
    }

    /// Which of `rows` rows from position `start` on are wanted; `None` if all.
    /// `arrays` has an entry for each column, filled in at least for those of `tests`.
    pub fn select(
        &self,
        tests: &Tests,
        arrays: &[Option<Packed>],
        start: u64,
        rows: usize,
    ) -> Result<Option<BooleanBuffer>> {
        self.scan.table.meter.rows_scanned.add(rows as u64);
        let keys = arrays[self.scan.columns.len()..].iter().flatten().map(|key| key.unpack(None));
        let live = self.deletes.live_rows(start, rows, &keys.collect::<Result<Vec<_>>>()?)?;
        let narrow = |mask, conjuncts: &[Conjunct]| {
            conjuncts.iter().try_fold(mask, |mask, conjunct| conjunct.narrow(mask, arrays, rows).map(Some))
        };
        let count = |mask: &Option<BooleanBuffer>| mask.as_ref().map_or(rows, BooleanBuffer::count_set_bits);
        let mut mask = narrow(live, &tests.fixed)?;
        for (index, conjuncts) in tests.dynamic.iter().filter(|(index, _)| self.dynamic[*index].pays_on_rows()) {
            self.dynamic[*index].rows_in.fetch_add(count(&mask), Relaxed);
            mask = narrow(mask, conjuncts)?;
            self.dynamic[*index].rows_out.fetch_add(count(&mask), Relaxed);
        }
        Ok(mask)
    }
}
