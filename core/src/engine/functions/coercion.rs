//! Rewrites that need types, applied before DataFusion's own coercion. None changes a result type.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, TimeUnit};
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::error::Result;
use datafusion::functions::datetime::expr_fn::to_local_time;
use datafusion::logical_expr::expr::{Between, BinaryExpr, Cast, InList, TryCast};
use datafusion::logical_expr::expr_rewriter::FunctionRewrite;
use datafusion::logical_expr::{Expr, ExprSchemable, Operator, cast, lit};

use super::arithmetic::{checked, reconcile_numbers};
use super::scalar::{array_function, to_text, uuid_parser};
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
            _ => return Ok(convert(&expr, schema).map_or(Transformed::no(expr), Transformed::yes)),
        };
        let Ok(types) = compared.iter().map(|side| side.get_type(schema)).collect::<Result<Vec<_>>>() else {
            return Ok(Transformed::no(expr));
        };
        reconcile_numbers(&mut compared, &types);
        reconcile_others(&mut compared, &types);
        Ok(Transformed::yes(expr))
    }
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

fn convert(expr: &Expr, schema: &DFSchema) -> Option<Expr> {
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
        _ if to.is_string() && (from == UUID_TYPE || matches!(from, DataType::Timestamp(..))) => Some(cast(
            array_function("to_text", Arc::new(Field::new("", DataType::Utf8View, true)), to_text).call(vec![inner()]),
            to.clone(),
        )),
        _ if from.is_string() && is_uuid(field) => {
            Some(uuid_parser(matches!(expr, Expr::TryCast(_))).call(vec![inner()]))
        }
        _ => None,
    }
}
