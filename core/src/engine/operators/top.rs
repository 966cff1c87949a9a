//! What a sort under a large `LIMIT` knows of the rows that can still make it. DataFusion keeps them in a heap, one by one.

use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use arrow::compute::filter_record_batch;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::expressions::{BinaryExpr, DynamicFilterPhysicalExpr, is_null, lit};
use datafusion::physical_expr::{PhysicalExpr, PhysicalSortExpr};
use datafusion::physical_expr_common::physical_expr::is_volatile;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};

use crate::error::Result;

/// A heap of no more rows than this stays in a core's cache.
const MAX_HEAP_ROWS: usize = 4096;

type Expr = Arc<dyn PhysicalExpr>;

pub(super) struct Top {
    pub rows: usize,
    first_key: PhysicalSortExpr,
    /// Passes every row that is not certain to come too late.
    cutoff: Option<Expr>,
    /// By these the scans below skip files and rows.
    scan_filters: Vec<Expr>,
}

impl Top {
    /// `None` if the stock operator does as well.
    pub fn of(sort: &SortExec) -> Option<Self> {
        let rows = sort.fetch().filter(|rows| *rows > MAX_HEAP_ROWS)?;
        // The stock one stops early on rows that are partly in order, and works out each key only once.
        let suits = sort.input().output_ordering().is_none() && !sort.expr().iter().any(|key| is_volatile(&key.expr));
        let (first_key, scan_filters) = (sort.expr().first().clone(), sort.dynamic_expressions_produced());
        suits.then_some(Self { rows, first_key, cutoff: None, scan_filters })
    }

    pub fn candidates(&self, batch: RecordBatch) -> Result<RecordBatch> {
        let Some(cutoff) = &self.cutoff else { return Ok(batch) };
        Ok(filter_record_batch(&batch, cutoff.evaluate(&batch)?.into_array(batch.num_rows())?.as_boolean())?)
    }

    /// `best` has as many rows as are wanted, in order.
    pub fn tighten(&mut self, best: &RecordBatch) -> Result<()> {
        let PhysicalSortExpr { expr: key, options } = &self.first_key;
        let last = ScalarValue::try_from_array(&key.evaluate(&best.slice(self.rows - 1, 1))?.into_array(1)?, 0)?;
        if last.is_null() || last.data_type().is_nested() {
            return Ok(());
        }
        let operator = if options.descending { Operator::GtEq } else { Operator::LtEq };
        let mut cutoff: Expr = Arc::new(BinaryExpr::new(Arc::clone(key), operator, lit(last)));
        if options.nulls_first {
            cutoff = Arc::new(BinaryExpr::new(is_null(Arc::clone(key))?, Operator::Or, cutoff));
        }
        for filter in self.scan_filters.iter().filter_map(|filter| filter.downcast_ref::<DynamicFilterPhysicalExpr>()) {
            filter.update(Arc::clone(&cutoff))?;
        }
        self.cutoff = Some(cutoff);
        Ok(())
    }
}
