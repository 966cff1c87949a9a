//! Arithmetic that never wraps or cuts: integers widen to 64 bits and then fail, and `/` divides.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Datum, Decimal128Array, Int64Array};
use arrow::compute::kernels::numeric;
use arrow::datatypes::{DataType, Decimal128Type, Field, FieldRef, Int64Type, TimeUnit};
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

use super::scalar;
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
            BinaryOperator::PGBitwiseShiftLeft => Operator::BitwiseShiftLeft,
            BinaryOperator::PGBitwiseShiftRight => Operator::BitwiseShiftRight,
            _ => return Ok(PlannerResult::Original(raw)),
        };
        // An unknown column is reported later, with its position.
        let (Ok(left_type), Ok(right_type)) = (raw.left.get_type(schema), raw.right.get_type(schema)) else {
            return Ok(PlannerResult::Original(raw));
        };
        let both = |is: fn(&DataType) -> bool| [&left_type, &right_type].iter().all(|side| is(side) || side.is_null());
        if !both(DataType::is_numeric) {
            return Ok(with_intervals(raw, operator, [left_type, right_type]));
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
                    reconcile_numbers(&mut sides.each_mut(), &[left_type.clone(), right_type.clone()]);
                    let [left, right] = sides;
                    if operator == Operator::Multiply {
                        checked(operator, left, right)
                    } else {
                        binary_expr(scaled_like(left, &right_type), operator, scaled_like(right, &left_type))
                    }
                }
            },
        }))
    }
}

fn with_intervals(mut raw: RawBinaryExpr, operator: Operator, types: [DataType; 2]) -> PlannerResult<RawBinaryExpr> {
    use DataType::{Date32, Duration, Interval};
    let (date, interval) = match (operator, &types) {
        (Operator::Multiply, [Interval(_) | Duration(_), count]) if count.is_integer() => {
            return PlannerResult::Planned(scalar::scale().call(vec![raw.left, raw.right]));
        }
        (Operator::Multiply, [count, Interval(_) | Duration(_)]) if count.is_integer() => {
            return PlannerResult::Planned(scalar::scale().call(vec![raw.right, raw.left]));
        }
        (Operator::Plus | Operator::Minus, [Date32, Interval(_) | Duration(_)]) => (&mut raw.left, &raw.right),
        (Operator::Plus, [Interval(_) | Duration(_), Date32]) => (&mut raw.right, &raw.left),
        _ => return PlannerResult::Original(raw),
    };
    // A date stays one only when the interval is known to have no hours.
    if !matches!(interval.as_literal(), Some(ScalarValue::IntervalMonthDayNano(Some(whole))) if whole.nanoseconds == 0)
    {
        *date = cast(std::mem::take(date), DataType::Timestamp(TimeUnit::Microsecond, None));
    }
    PlannerResult::Original(raw)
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

/// A literal is scaled up once here, or else again for every row.
fn scaled_like(side: Expr, other: &DataType) -> Expr {
    match (side.as_literal(), other) {
        (Some(&ScalarValue::Decimal128(_, digits, own)), &DataType::Decimal128(_, scale))
            if (own..19).contains(&scale) && digits <= 19 =>
        {
            cast(side, DataType::Decimal128(digits + (scale - own) as u8, scale))
        }
        _ => side,
    }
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

fn kernel(operator: Operator) -> fn(&dyn Datum, &dyn Datum) -> Result<ArrayRef, ArrowError> {
    match operator {
        Operator::Plus => |a, b| if both_fit(a, b, 63) { numeric::add_wrapping(a, b) } else { numeric::add(a, b) },
        Operator::Minus => |a, b| if both_fit(a, b, 63) { numeric::sub_wrapping(a, b) } else { numeric::sub(a, b) },
        Operator::Multiply => multiply,
        Operator::BitwiseShiftLeft => |value, bits| numeric::mul(value, &*power_of_two(bits)?),
        Operator::BitwiseShiftRight => shift_right,
        Operator::Modulo => numeric::rem,
        _ => numeric::div,
    }
}

/// Whether these are integers of at most `bits` bits, with the sign. Unlike a check of each result, this has no branch.
pub(super) fn fits(values: &dyn Array, bits: u32) -> bool {
    let from_lowest = |value: &i64| value.wrapping_add(1 << (bits - 1)) as u64;
    let all_bits = |values: &Int64Array| values.values().iter().map(from_lowest).fold(0, |all, own| all | own);
    values.as_primitive_opt().is_some_and(|values| all_bits(values) >> bits == 0)
}

fn both_fit(left: &dyn Datum, right: &dyn Datum, bits: u32) -> bool {
    fits(left.get().0, bits) && fits(right.get().0, bits)
}

/// Decimals that fit 64 bits cannot overflow 128, and that is far quicker to check than each product.
fn multiply(left: &dyn Datum, right: &dyn Datum) -> Result<ArrayRef, ArrowError> {
    let small = |side: &dyn Datum| match side.get() {
        (array, false) => array
            .as_primitive_opt::<Decimal128Type>()
            .filter(|array| {
                array.values().iter().fold(true, |fits, value| fits & (i128::from(*value as i64) == *value))
            })
            .cloned(),
        (_, true) => None,
    };
    let Some((ours, theirs)) = small(left).zip(small(right)) else { return numeric::mul(left, right) };
    let products: Decimal128Array =
        arrow::compute::binary(&ours, &theirs, |a, b| i128::from(a as i64) * i128::from(b as i64))?;
    Ok(Arc::new(products.with_data_type(numeric::mul(&ours.slice(0, 0), &theirs.slice(0, 0))?.data_type().clone())))
}

fn power_of_two(bits: &dyn Datum) -> Result<Box<dyn Datum>, ArrowError> {
    let (array, is_scalar) = bits.get();
    let power = |bits: i64| {
        if (0..63).contains(&bits) {
            Ok(1 << bits)
        } else {
            Err(ArrowError::ArithmeticOverflow(format!("a shift by {bits} bits")))
        }
    };
    let powers: Int64Array = array
        .as_primitive_opt::<Int64Type>()
        .ok_or_else(|| ArrowError::ComputeError("A shift takes integers".into()))?
        .try_unary(power)?;
    Ok(if is_scalar { Box::new(arrow::array::Scalar::new(powers)) } else { Box::new(powers) })
}

/// Division rounds towards zero and a shift rounds down, so the bits that fall off go first.
fn shift_right(value: &dyn Datum, bits: &dyn Datum) -> Result<ArrayRef, ArrowError> {
    let power = power_of_two(bits)?;
    let (quotient, rest) = (numeric::div(value, &*power)?, numeric::rem(value, &*power)?);
    numeric::sub(&quotient, &rest.as_primitive::<Int64Type>().unary::<_, Int64Type>(|rest| i64::from(rest < 0)))
}

pub(super) fn checked(operator: Operator, left: Expr, right: Expr) -> Expr {
    checked_function(operator).call(vec![left, right])
}

pub(super) fn checked_function(operator: Operator) -> ScalarUDF {
    Checked { operator, signature: Signature::user_defined(Volatility::Immutable) }.into()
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
            Operator::BitwiseShiftLeft => "shift_left",
            Operator::BitwiseShiftRight => "shift_right",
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

pub(in crate::engine) fn overflow(what: &str) -> crate::error::Error {
    ErrorKind::Invalid
        .error(format!("Overflow in {what}"))
        .hint("Cast to a wider type first, such as decimal(38, 0) or double.")
}
