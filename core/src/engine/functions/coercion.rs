//! Rewrites that need types, applied before DataFusion's own coercion.

use arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::error::Result;
use datafusion::functions::datetime::expr_fn::to_local_time;
use datafusion::logical_expr::expr::{AggregateFunction, Between, BinaryExpr, Cast, InList, TryCast};
use datafusion::logical_expr::expr_rewriter::FunctionRewrite;
use datafusion::logical_expr::{Expr, ExprSchemable, Operator, ScalarUDF, binary_expr, cast, lit};

use super::arithmetic::{checked, reconcile_numbers};
use super::scalar::{self, array_function, nullable, to_text, uuid_parser};
use super::subscript::Subscript;

use crate::error::ErrorKind;
use crate::iceberg::types::{UTC, UUID_TYPE, is_uuid};

#[derive(Debug)]
pub(super) struct Coercion;

impl FunctionRewrite for Coercion {
    fn name(&self) -> &str {
        "lakelens_coercion"
    }

    fn rewrite(&self, mut expr: Expr, schema: &DFSchema, _: &ConfigOptions) -> Result<Transformed<Expr>> {
        use Operator::*;
        let mut compared: Vec<&mut Expr> = match &mut expr {
            Expr::BinaryExpr(BinaryExpr {
                left,
                op: Eq | NotEq | Lt | LtEq | Gt | GtEq | IsDistinctFrom | IsNotDistinctFrom,
                right,
            }) => vec![left, right],
            Expr::Between(Between { expr, low, high, .. }) => vec![expr, low, high],
            Expr::InList(InList { expr, list, .. }) => std::iter::once(&mut **expr).chain(list).collect(),
            Expr::ScalarFunction(call) if ["coalesce", "nvl", "greatest", "least"].contains(&call.name()) => {
                return Ok(reconcile_choices(expr, schema));
            }
            Expr::BinaryExpr(BinaryExpr { left, op: And | Or, right }) if repeats_a_list_test(left, right) => {
                // DataFusion merges the two lists without regard to NULL.
                **right = scalar::apart().call(vec![std::mem::take(right)]);
                return Ok(Transformed::yes(expr));
            }
            _ => return Ok(convert(&expr, schema)?.map_or(Transformed::no(expr), Transformed::yes)),
        };
        let Ok(types) = compared.iter().map(|side| side.get_type(schema)).collect::<Result<Vec<_>>>() else {
            return Ok(Transformed::no(expr));
        };
        reconcile_numbers(&mut compared, &types);
        reconcile_others(&mut compared, &types);
        if types.iter().any(|own| matches!(own, DataType::Interval(_))) {
            let span = scalar::span();
            compared.into_iter().for_each(|side| *side = span.call(vec![std::mem::take(side)]));
        }
        Ok(Transformed::yes(expr))
    }
}

fn repeats_a_list_test(left: &Expr, right: &Expr) -> bool {
    let tests = |tree: &Expr, tested: &Expr| {
        tree.exists(|part| Ok(matches!(part, Expr::InList(list) if *list.expr == *tested))).unwrap_or(false)
    };
    matches!(right, Expr::InList(list) if tests(left, &list.expr))
}

/// The arguments of a function that returns one of them.
fn reconcile_choices(mut call: Expr, schema: &DFSchema) -> Transformed<Expr> {
    if let Expr::ScalarFunction(function) = &mut call
        && let Ok(types) = function.args.iter().map(|choice| choice.get_type(schema)).collect::<Result<Vec<_>>>()
        && types.iter().any(|own| matches!(own, DataType::Timestamp(..)))
    {
        reconcile_others(&mut function.args.iter_mut().collect::<Vec<_>>(), &types);
    }
    Transformed::yes(call)
}

fn as_text(value: Expr) -> Expr {
    array_function("to_text", nullable(DataType::Utf8View), to_text).call(vec![value])
}

fn convert(expr: &Expr, schema: &DFSchema) -> Result<Option<Expr>> {
    let type_of = |value: &Expr| value.get_type(schema).unwrap_or(DataType::Null);
    Ok(match expr {
        Expr::Cast(Cast { expr: inner, field }) | Expr::TryCast(TryCast { expr: inner, field })
            if is_ambiguous(&type_of(inner), field.data_type()) =>
        {
            let error = ErrorKind::Invalid
                .error("A number and a time cannot be cast to each other, since the unit is not known");
            return Err(error.hint("from_unixtime(seconds) and epoch(time) convert them.").into());
        }
        Expr::AggregateFunction(call)
            if ["min", "max"].contains(&call.func.name())
                && call.params.args.iter().all(|value| type_of(value).is_floating()) =>
        {
            Some(Expr::AggregateFunction(AggregateFunction {
                func: super::reals::Extreme::function(call.func.name() == "max"),
                params: call.params.clone(),
            }))
        }
        Expr::ScalarFunction(call)
            if call.name() == "date_part"
                && call.args.last().is_some_and(|last| matches!(type_of(last), DataType::Duration(_))) =>
        {
            let interval = scalar::as_interval();
            Some(call.func.call(vec![call.args[0].clone(), interval.call(call.args[1..].to_vec())]))
        }
        Expr::ScalarFunction(call) if call.name() == "array_element" => {
            Some(ScalarUDF::from(Subscript::default()).call(call.args.clone()))
        }
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::StringConcat, right })
            if [left, right].iter().any(|side| matches!(type_of(side), DataType::Timestamp(..))) =>
        {
            Some(binary_expr(as_text((**left).clone()), Operator::StringConcat, as_text((**right).clone())))
        }
        _ => convert_cast(expr, schema),
    })
}

fn is_ambiguous(from: &DataType, to: &DataType) -> bool {
    let is_time = |own: &DataType| matches!(own, DataType::Timestamp(..) | DataType::Date32);
    (from.is_numeric() && is_time(to)) || (is_time(from) && to.is_numeric())
}

fn reconcile_others(sides: &mut [&mut Expr], types: &[DataType]) {
    // DataFusion would compare in nanoseconds, which end in 2262, and drop the zone beside a date.
    let timestamp = types.iter().find_map(|own| match own {
        DataType::Timestamp(TimeUnit::Nanosecond, _) => Some(own.clone()),
        DataType::Timestamp(_, zone) => Some(DataType::Timestamp(TimeUnit::Microsecond, zone.clone())),
        _ => None,
    });
    for (side, own) in sides.iter_mut().zip(types) {
        let is_typed_float = matches!(side, Expr::Literal(ScalarValue::Float64(_), _));
        **side = match (std::mem::take(*side), &timestamp) {
            (side, Some(timestamp)) if own.is_string() || own == &DataType::Date32 => cast(side, timestamp.clone()),
            (side, _) if own.is_string() && types.contains(&UUID_TYPE) => uuid_parser(false).call(vec![side]),
            // A float column that was given 0.1 holds the nearest float, not the nearest double.
            (side, _) if is_typed_float && types.contains(&DataType::Float32) => cast(side, DataType::Float32),
            (side, _) => side,
        };
    }
}

fn convert_cast(expr: &Expr, schema: &DFSchema) -> Option<Expr> {
    let (Expr::Cast(Cast { expr: inner, .. }) | Expr::TryCast(TryCast { expr: inner, .. }) | Expr::Negative(inner)) =
        expr
    else {
        return None;
    };
    let (from, inner) = (inner.get_type(schema).ok()?, || (**inner).clone());
    let (Expr::Cast(Cast { field, .. }) | Expr::TryCast(TryCast { field, .. })) = expr else {
        return from.is_signed_integer().then(|| cast(checked(Operator::Minus, lit(0), inner()), from));
    };
    let to = field.data_type();
    match (&from, to) {
        // A zoned time becomes the reading of its own zone's clock, not of UTC's.
        (DataType::Timestamp(_, Some(zone)), DataType::Timestamp(_, None)) if &**zone != UTC => {
            Some(cast(to_local_time(vec![inner()]), to.clone()))
        }
        _ if to.is_string() && (from == UUID_TYPE || from.is_nested() || matches!(from, DataType::Timestamp(..))) => {
            Some(cast(as_text(inner()), to.clone()))
        }
        _ if from.is_string() && is_uuid(field) => {
            Some(uuid_parser(matches!(expr, Expr::TryCast(_))).call(vec![inner()]))
        }
        _ => None,
    }
}
