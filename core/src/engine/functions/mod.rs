//! What Lakelens adds to DataFusion's functions, operators and types.

mod arithmetic;
mod coercion;
mod copies;
mod distinct_count;
mod first_by;
mod labels;
mod number_set;
mod probe;
mod reals;
mod scalar;
mod subscript;
mod sum;
mod times;
mod type_names;
mod unnest;

use std::sync::Arc;

pub(super) use arithmetic::overflow;
use datafusion::execution::{FunctionRegistry, SessionState, SessionStateBuilder};
use datafusion::logical_expr::AggregateUDF;
use datafusion_functions_json::udfs as json;
pub(super) use distinct_count::DistinctCount;
pub(super) use first_by::FirstBy;
pub(super) use probe::Probe;
pub(super) use reals::Moving;
pub(super) use scalar::{array_function, function};
pub(super) use sum::within_precision;

use crate::error::Result;

pub(super) fn install(mut builder: SessionStateBuilder, time_zone: &str) -> Result<SessionState> {
    builder
        .expr_planners()
        .get_or_insert_default()
        .splice(0..0, [Arc::new(arithmetic::Arithmetic) as _, Arc::new(labels::LabelCasts) as _]);
    let mut state = builder.with_type_planner(Arc::new(type_names::TypeNames { time_zone: time_zone.into() })).build();
    state.register_relation_planner(Arc::new(unnest::UnnestJoin))?;
    state.register_relation_planner(Arc::new(copies::NumberCopies))?;
    state.register_function_rewrite(Arc::new(coercion::Coercion))?;
    for function in [
        Arc::new(AggregateUDF::new_from_impl(sum::CheckedSum::default())),
        Arc::new(AggregateUDF::new_from_impl(reals::Mean::default())),
        Arc::new(AggregateUDF::new_from_impl(reals::Percentile::default())),
        reals::Extreme::function(true),
        reals::Extreme::function(false),
    ] {
        // DataFusion's own would stay under its aliases, and could take its name back in a copy of the state.
        state.deregister_udaf(function.name())?;
        state.register_udaf(function)?;
    }
    let json = [
        json::json_as_text_udf(),
        json::json_contains_udf(),
        json::json_get_bool_udf(),
        json::json_get_float_udf(),
        json::json_get_int_udf(),
        json::json_get_json_udf(),
        json::json_get_str_udf(),
        json::json_length_udf(),
        json::json_object_keys_udf(),
    ];
    for function in json.into_iter().chain(scalar::all(time_zone).into_iter().map(Arc::new)) {
        state.register_udf(function)?;
    }
    Ok(state)
}

/// A function that plans call, though no statement can name it.
#[cfg(feature = "cluster")]
pub(super) fn unlisted(name: &str) -> Option<datafusion::logical_expr::ScalarUDF> {
    use datafusion::logical_expr::Operator::*;
    let checked =
        [Plus, Minus, Multiply, Divide, Modulo, BitwiseShiftLeft, BitwiseShiftRight].map(arithmetic::checked_function);
    let others = [
        scalar::apart(),
        scalar::span(),
        scalar::as_interval(),
        scalar::scale(),
        scalar::uuid_parser(true),
        scalar::uuid_parser(false),
    ];
    checked.into_iter().chain(others).find(|function| function.name() == name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_replaced_function_stays_under_an_alias() {
        let state = install(SessionStateBuilder::new().with_default_features(), "UTC").unwrap();
        let (aggregates, scalars) = (state.aggregate_functions(), state.scalar_functions());
        aggregates.iter().for_each(|(alias, function)| assert!(aggregates[function.name()] == *function, "{alias}"));
        scalars.iter().for_each(|(alias, function)| assert!(scalars[function.name()] == *function, "{alias}"));
    }
}
