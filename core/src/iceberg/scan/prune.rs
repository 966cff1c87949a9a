//! Runs DataFusion's pruning over Iceberg's bounds.

use std::cell::OnceCell;
use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, UInt64Array};
use arrow::datatypes::SchemaRef;
use datafusion::common::pruning::PruningStatistics;
use datafusion::common::stats::Precision;
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{Column, ColumnStatistics, ScalarValue, Statistics};
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::expressions::{self, BinaryExpr, IsNotNullExpr, Literal, NotExpr};
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_expr::{PhysicalExpr, PhysicalExprSimplifier};
use datafusion::physical_optimizer::pruning::PruningPredicateBuilder;

use super::Scan;
use super::bounds::{Bounds, Container};
use crate::iceberg::metadata::Metadata;
use crate::iceberg::read::Wanted;

/// Asks questions of many containers at once, decoding each column's bounds only once.
pub(super) struct Pruner<'a, C> {
    metadata: &'a Metadata,
    columns: &'a [Wanted],
    schema: &'a SchemaRef,
    containers: &'a [C],
    bounds: Vec<OnceCell<Vec<Bounds>>>,
}

impl<'a, C: Container> Pruner<'a, C> {
    pub fn new(scan: &'a Scan, containers: &'a [C]) -> Self {
        let bounds = scan.columns.iter().map(|_| OnceCell::new()).collect();
        Self { metadata: &scan.table.metadata, columns: &scan.columns, schema: &scan.schema, containers, bounds }
    }

    /// For each container, whether some row in it could pass `filter`.
    pub fn may_match(&self, filter: &Arc<dyn PhysicalExpr>) -> Vec<bool> {
        let predicate =
            PruningPredicateBuilder::new().with_file_schema(Arc::clone(self.schema)).build(Arc::clone(filter));
        predicate.and_then(|predicate| predicate.prune(self).ok()).unwrap_or_else(|| vec![true; self.containers.len()])
    }

    /// For each container, whether every row in it passes `filter`.
    pub fn must_match(&self, filter: &Arc<dyn PhysicalExpr>) -> Vec<bool> {
        let opposite = PhysicalExprSimplifier::new(self.schema).simplify(Arc::new(NotExpr::new(Arc::clone(filter))));
        let (Ok(opposite), Ok(false)) = (opposite, filter.exists(|part| Ok(may_invent_null(part)))) else {
            return vec![false; self.containers.len()];
        };
        let columns = collect_columns(filter);
        let has_no_nulls =
            |index: usize| columns.iter().all(|column| self.bounds(column.index())[index].nulls == Some(0));
        self.may_match(&opposite)
            .into_iter()
            .enumerate()
            .map(|(index, may_fail)| !may_fail && has_no_nulls(index))
            .collect()
    }

    pub fn bounds(&self, column: usize) -> &[Bounds] {
        self.bounds[column].get_or_init(|| {
            self.containers.iter().map(|container| container.bounds(self.metadata, &self.columns[column])).collect()
        })
    }

    fn values(&self, column: &Column, side: fn(&Bounds) -> &Option<ScalarValue>) -> Option<ArrayRef> {
        let index = self.schema.index_of(&column.name).ok()?;
        let unknown = ScalarValue::try_new_null(&self.columns[index].data_type).ok()?;
        ScalarValue::iter_to_array(
            self.bounds(index).iter().map(|bounds| side(bounds).as_ref().unwrap_or(&unknown).clone()),
        )
        .ok()
    }
}

/// Whether this part of a filter could be NULL although no column is.
fn may_invent_null(part: &Arc<dyn PhysicalExpr>) -> bool {
    use Operator::*;
    let is_comparison = part
        .downcast_ref::<BinaryExpr>()
        .is_some_and(|binary| matches!(binary.op(), And | Or | Eq | NotEq | Lt | LtEq | Gt | GtEq));
    let is_value = part.downcast_ref::<Literal>().is_some_and(|literal| !literal.value().is_null());
    !(is_comparison || is_value || part.is::<expressions::Column>() || part.is::<IsNotNullExpr>())
}

impl<C: Container> PruningStatistics for Pruner<'_, C> {
    fn min_values(&self, column: &Column) -> Option<ArrayRef> {
        self.values(column, |bounds| &bounds.lower)
    }

    fn max_values(&self, column: &Column) -> Option<ArrayRef> {
        self.values(column, |bounds| &bounds.upper)
    }

    fn num_containers(&self) -> usize {
        self.containers.len()
    }

    fn null_counts(&self, column: &Column) -> Option<ArrayRef> {
        Some(Arc::new(
            self.bounds(self.schema.index_of(&column.name).ok()?)
                .iter()
                .map(|bounds| bounds.nulls)
                .collect::<UInt64Array>(),
        ))
    }

    fn row_counts(&self) -> Option<ArrayRef> {
        Some(Arc::new(self.containers.iter().map(Container::rows).collect::<UInt64Array>()))
    }

    fn contained(&self, column: &Column, values: &HashSet<ScalarValue>) -> Option<BooleanArray> {
        let column = &self.columns[self.schema.index_of(&column.name).ok()?];
        let holds_none = |container: &C| !values.iter().any(|value| container.may_hold(self.metadata, column, value));
        Some(self.containers.iter().map(|container| holds_none(container).then_some(false)).collect())
    }
}

/// DataFusion answers `count`, `min` and `max` from whatever is marked exact here.
pub(super) fn statistics(scan: &Scan) -> Statistics {
    let files: Vec<_> = scan.files.iter().map(|task| Arc::clone(&task.file)).collect();
    let is_exact = scan.uses_statistics
        && scan.files.iter().all(|task| task.all_rows_match && task.deletes.is_empty() && task.file.has_row_count);
    let rows = files.iter().map(|file| file.rows as usize).sum();
    let pruner = Pruner::new(scan, &files);
    let column = |index: usize| {
        let data_type = &scan.columns[index].data_type;
        // Bounds on text are cut short, and those on floats leave out NaN.
        // ORC writers also round those on times to milliseconds.
        let has_tight_bounds = (data_type.is_integer() || data_type.is_temporal() || data_type.is_decimal())
            && files.iter().all(|file| file.format == "PARQUET");
        if !is_exact && !has_tight_bounds {
            return ColumnStatistics::new_unknown();
        }
        let bounds = pruner.bounds(index);
        let recorded = |side: for<'a> fn(&'a Bounds, &'a super::ContentFile, i32) -> Option<&'a ScalarValue>| {
            let with_values = files.iter().zip(bounds).filter(|(file, bounds)| bounds.nulls != Some(file.rows));
            with_values
                .map(|(file, bounds)| side(bounds, file, scan.columns[index].field.id))
                .collect::<Option<Vec<_>>>()
                .filter(|_| has_tight_bounds)
        };
        // A bound that only a partition implies is wider than the values.
        let lowest = recorded(|bounds, file, id| file.lower_bound(id).and(bounds.lower.as_ref()))
            .into_iter()
            .flatten()
            .reduce(|a, b| if b < a { b } else { a });
        let highest = recorded(|bounds, file, id| file.upper_bound(id).and(bounds.upper.as_ref()))
            .into_iter()
            .flatten()
            .reduce(|a, b| if b > a { b } else { a });
        let nulls = bounds.iter().map(|bounds| bounds.nulls.map(|nulls| nulls as usize)).sum::<Option<usize>>();
        // With NULLs present, DataFusion would take equal bounds for a constant column.
        let is_ambiguous = lowest == highest && nulls != Some(0);
        let [min_value, max_value] = [lowest, highest]
            .map(|bound| bound.filter(|_| !is_ambiguous).cloned().map_or(Precision::Absent, Precision::Exact));
        ColumnStatistics {
            null_count: nulls.map_or(Precision::Absent, Precision::Exact),
            min_value,
            max_value,
            ..ColumnStatistics::new_unknown()
        }
    };
    let row_bytes: usize =
        scan.output.fields().iter().map(|field| field.data_type().primitive_width().unwrap_or(32)).sum();
    let statistics = Statistics {
        num_rows: Precision::Exact(rows),
        total_byte_size: Precision::Inexact(rows * row_bytes),
        column_statistics: (0..scan.output.fields().len()).map(column).collect(),
    };
    if is_exact { statistics } else { statistics.to_inexact() }
}
