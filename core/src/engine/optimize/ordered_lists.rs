//! `array_agg` and `string_agg` with `ORDER BY` gather each group's rows in any order, and then sort each list.
//!
//! DataFusion's ordered ones hold every value and key as an object of its own, and cannot be grouped in slices.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, UInt32Array};
use arrow::buffer::OffsetBuffer;
use arrow::compute::{LexicographicalComparator, SortColumn, SortOptions, take};
use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::error::Result;
use datafusion::functions::core::expr_fn::r#struct;
use datafusion::functions_aggregate::array_agg::array_agg_udaf;
use datafusion::functions_nested::expr_fn::array_to_string;
use datafusion::logical_expr::expr::{AggregateFunction, AggregateFunctionParams};
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{Aggregate, Expr, ExprSchemable, LogicalPlan, Projection, cast, lit};

use super::parts::rewriting_groupings;
use crate::engine::functions::array_function;

pub(super) fn sort_afterwards(plan: LogicalPlan) -> Result<LogicalPlan> {
    rewriting_groupings(plan, with_sorts)
}

fn with_sorts(grouping: &Aggregate) -> Result<Option<LogicalPlan>> {
    let Aggregate { input, group_expr, aggr_expr, schema, .. } = grouping;
    let (mut aggregates, mut outputs) =
        (aggr_expr.clone(), Vec::from_iter(schema.columns().into_iter().map(Expr::Column)));
    let mut has_changed = false;
    for (aggregate, place) in aggregates.iter_mut().zip(outputs.len() - aggr_expr.len()..) {
        let Some((params, separator)) = ordered_call(aggregate) else { continue };
        let (value, (table, field)) = (params.args[0].clone(), schema.qualified_field(place));
        let item = Arc::new(Field::new_list_field(value.get_type(input.schema())?, true));
        let skips_nulls = separator.as_ref().map(|_| value.clone().is_not_null());
        let filter = conjunction(params.filter.map(|filter| *filter).into_iter().chain(skips_nulls)).map(Box::new);
        let row = r#struct([value].into_iter().chain(params.order_by.iter().map(|key| key.expr.clone())).collect());
        let gather = AggregateFunction::new_udf(array_agg_udaf(), vec![row], false, filter, Vec::new(), None);
        *aggregate = Expr::AggregateFunction(gather).alias_qualified(table.cloned(), field.name());

        let order = Vec::from_iter(params.order_by.iter().map(|key| SortOptions::new(!key.asc, key.nulls_first)));
        let result = Arc::new(Field::new_list("", Arc::clone(&item), true));
        let list = array_function("sorted", result, move |lists| Ok(sorted(lists, &order, &item)?))
            .call(vec![outputs[place].clone()]);
        let output = match separator {
            Some(separator) => cast(array_to_string(list, lit(separator)), DataType::LargeUtf8),
            None => list,
        };
        (outputs[place], has_changed) = (output.alias_qualified(table.cloned(), field.name()), true);
    }
    if !has_changed {
        return Ok(None);
    }
    let gathered = LogicalPlan::Aggregate(Aggregate::try_new(Arc::clone(input), group_expr.clone(), aggregates)?);
    Ok(Some(LogicalPlan::Projection(Projection::try_new(outputs, Arc::new(gathered))?)))
}

/// With the separator, if it is a `string_agg`.
fn ordered_call(aggregate: &Expr) -> Option<(AggregateFunctionParams, Option<String>)> {
    let Expr::AggregateFunction(AggregateFunction { func, params }) = aggregate.clone().unalias_nested().data else {
        return None;
    };
    let separator = match (func.name(), &params.args[..]) {
        _ if params.order_by.is_empty() || params.distinct || params.null_treatment.is_some() => return None,
        ("array_agg", [_]) => None,
        ("string_agg", [_, separator]) => Some(separator.as_literal()?.try_as_str()??.to_owned()),
        _ => return None,
    };
    Some((params, separator))
}

/// From lists of rows that hold a value and its keys, to lists of the values in the keys' order.
fn sorted(lists: &ArrayRef, order: &[SortOptions], item: &FieldRef) -> Result<ArrayRef> {
    let (lists, offsets) = (lists.as_list::<i32>(), lists.as_list::<i32>().offsets());
    let (columns, first) = (lists.values().as_struct().columns(), offsets[0]);
    let keys = columns[1..]
        .iter()
        .zip(order)
        .map(|(key, options)| SortColumn { values: Arc::clone(key), options: Some(*options) });
    let comparator = LexicographicalComparator::try_new(&Vec::from_iter(keys))?;
    let mut rows = Vec::from_iter(first as u32..offsets[lists.len()] as u32);
    for ends in offsets.windows(2) {
        let own = &mut rows[(ends[0] - first) as usize..(ends[1] - first) as usize];
        own.sort_by(|a, b| comparator.compare(*a as usize, *b as usize));
    }
    let values = take(&columns[0], &UInt32Array::from(rows), None)?;
    let offsets = OffsetBuffer::from_lengths(offsets.lengths());
    Ok(Arc::new(ListArray::try_new(Arc::clone(item), offsets, values, lists.nulls().cloned())?))
}
