//! Arithmetic that never wraps or cuts: integers widen to 64 bits and then fail, and `/` divides.

use std::sync::Arc;

use arrow::array::Datum;
use arrow::compute::kernels::numeric;
use arrow::datatypes::{DataType, Field, FieldRef};
use arrow::error::ArrowError;
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::error::Result;
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawBinaryExpr};
use datafusion::logical_expr::type_coercion::binary::BinaryTypeCoercer;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ExprSchemable, Operator, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl,
    Signature, Volatility, binary_expr, cast, lit,
};
use datafusion::physical_expr_common::datum::apply;

use crate::error::ErrorKind;
use crate::sql::ast::BinaryOperator;

#[derive(Debug)]
pub(super) struct Arithmetic;

impl ExprPlanner for Arithmetic {
    fn plan_binary_op(&self, raw: RawBinaryExpr, schema: &DFSchema) -> Result<PlannerResult<RawBinaryExpr>> {
        let operator = match raw.op {
            BinaryOperator::Plus => Operator::Plus,
            BinaryOperator::Minus => Operator::Minus,
            BinaryOperator::Multiply => Operator::Multiply,
            BinaryOperator::Divide => Operator::Divide,
            BinaryOperator::Modulo => Operator::Modulo,
            BinaryOperator::DuckIntegerDivide => Operator::IntegerDivide,
            _ => return Ok(PlannerResult::Original(raw)),
        };
        // An unknown column is reported later, with its position.
        let (Ok(left_type), Ok(right_type)) = (raw.left.get_type(schema), raw.right.get_type(schema)) else {
            return Ok(PlannerResult::Original(raw));
        };
        let both = |is: fn(&DataType) -> bool| [&left_type, &right_type].iter().all(|side| is(side) || side.is_null());
        if !both(DataType::is_numeric) {
            return Ok(PlannerResult::Original(raw));
        }
        let RawBinaryExpr { left, right, .. } = raw;
        let real = |side| cast(side, DataType::Float64);
        Ok(PlannerResult::Planned(match operator {
            Operator::Divide => real(left) / real(right),
            Operator::IntegerDivide if both(DataType::is_integer) => checked(Operator::Divide, left, right),
            Operator::IntegerDivide => datafusion::functions::math::expr_fn::trunc(vec![real(left) / real(right)]),
            _ if both(DataType::is_integer) => checked(operator, left, right),
            _ => match fold_exactly(&left, operator, &right) {
                Some(folded) => folded,
                None => {
                    let mut sides = [left, right];
                    reconcile_numbers(&mut sides.each_mut(), &[left_type, right_type]);
                    let [left, right] = sides;
                    binary_expr(left, operator, right)
                }
            },
        }))
    }
}

/// The number as it was typed. Rust prints the shortest text that reads back as the same float.
fn exact_decimal(expr: &Expr) -> Option<ScalarValue> {
    let text = match expr {
        Expr::Literal(ScalarValue::Float64(Some(value)), _) => value.to_string(),
        Expr::Literal(ScalarValue::Int64(Some(value)), _) => value.to_string(),
        _ => return None,
    };
    let scale = text.split_once('.').map_or(0, |(_, fraction)| fraction.len());
    let digits = text.chars().filter(char::is_ascii_digit).count();
    (digits <= 19).then_some(ScalarValue::Decimal128(
        Some(text.replace('.', "").parse().ok()?),
        digits as u8,
        scale as i8,
    ))
}

/// `0.1 + 0.2` is 0.3.
fn fold_exactly(left: &Expr, operator: Operator, right: &Expr) -> Option<Expr> {
    let (left, right) = (exact_decimal(left)?.to_array().ok()?, exact_decimal(right)?.to_array().ok()?);
    let result = kernel(operator)(&left, &right).ok()?;
    Some(lit(arrow::util::display::array_value_to_string(&result, 0).ok()?.parse::<f64>().ok()?))
}

/// DataFusion would turn a float beside a decimal into a decimal of 15 places. Here a typed number
/// becomes an exact decimal, and beside any other float the decimal becomes one too.
pub(super) fn reconcile_numbers(sides: &mut [&mut Expr], types: &[DataType]) {
    if !types.iter().any(DataType::is_decimal) {
        return;
    }
    let has_real_float = sides.iter().zip(types).any(|(side, own)| own.is_floating() && exact_decimal(side).is_none());
    for (side, own) in sides.iter_mut().zip(types) {
        match exact_decimal(side) {
            _ if has_real_float && own.is_decimal() => **side = cast(std::mem::take(*side), DataType::Float64),
            Some(exact) if !has_real_float => **side = lit(exact),
            _ => {}
        }
    }
}

fn kernel(operator: Operator) -> fn(&dyn Datum, &dyn Datum) -> Result<arrow::array::ArrayRef, ArrowError> {
    match operator {
        Operator::Plus => numeric::add,
        Operator::Minus => numeric::sub,
        Operator::Multiply => numeric::mul,
        Operator::Modulo => numeric::rem,
        _ => numeric::div,
    }
}

pub(super) fn checked(operator: Operator, left: Expr, right: Expr) -> Expr {
    ScalarUDF::from(Checked { operator, signature: Signature::user_defined(Volatility::Immutable) })
        .call(vec![left, right])
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Checked {
    operator: Operator,
    signature: Signature,
}

impl ScalarUDFImpl for Checked {
    fn name(&self) -> &str {
        match self.operator {
            Operator::Plus => "add",
            Operator::Minus => "subtract",
            Operator::Multiply => "multiply",
            Operator::Modulo => "remainder",
            _ => "int_divide",
        }
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    /// A `CASE` can look like an integer while planning, and turn out not to be one.
    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        if types.iter().all(|side| side.is_integer() || side.is_null()) {
            return Ok(vec![DataType::Int64; 2]);
        }
        let (left, right) = BinaryTypeCoercer::new(&types[0], &self.operator, &types[1]).get_input_types()?;
        Ok(vec![left, right])
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        BinaryTypeCoercer::new(&types[0], &self.operator, &types[1]).get_result_type()
    }

    fn return_field_from_args(&self, args: ReturnFieldArgs) -> Result<FieldRef> {
        let types: Vec<_> = args.arg_fields.iter().map(|field| field.data_type().clone()).collect();
        Ok(Arc::new(Field::new(
            self.name(),
            self.return_type(&types)?,
            args.arg_fields.iter().any(|field| field.is_nullable()),
        )))
    }

    fn is_strict(&self) -> bool {
        true
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        apply(&call.args[0], &call.args[1], kernel(self.operator)).map_err(|error| match error.find_root() {
            datafusion::error::DataFusionError::ArrowError(cause, _)
                if let ArrowError::ArithmeticOverflow(text) = &**cause =>
            {
                overflow(text.trim_start_matches("Overflow happened on: ")).into()
            }
            _ => error,
        })
    }
}

pub(super) fn overflow(what: &str) -> crate::error::Error {
    ErrorKind::Invalid
        .error(format!("Overflow in {what}"))
        .hint("Cast to a wider type first, such as decimal(38, 0) or double.")
}
