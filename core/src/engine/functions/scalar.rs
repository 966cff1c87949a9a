//! Scalar functions that no rewrite into DataFusion's own can express.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array, StringViewArray};
use arrow::compute::{CastOptions, cast, cast_with_options};
use arrow::datatypes::{DataType, Decimal128Type, Field, FieldRef, Float64Type, Int64Type, TimeUnit};
use arrow::util::display::FormatOptions;

use datafusion::common::ScalarValue;
use datafusion::logical_expr::{
    ColumnarValue, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};

use super::times;
use crate::error::{ErrorKind, Result};
use crate::iceberg::types::{UUID_TYPE, column_type_name, uuid_field};

type Body = dyn Fn(&[ArrayRef], &[FieldRef], &Field) -> Result<ArrayRef> + Send + Sync;
type Returns = dyn Fn(&[FieldRef]) -> FieldRef + Send + Sync;

/// A function of whole arrays, which takes its arguments in whatever types they have.
struct ArrayFunction {
    name: &'static str,
    signature: Signature,
    returns: Box<Returns>,
    body: Arc<Body>,
}

impl std::fmt::Debug for ArrayFunction {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.name)
    }
}

impl PartialEq for ArrayFunction {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.body, &other.body)
    }
}

impl Eq for ArrayFunction {}

impl Hash for ArrayFunction {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}

impl ScalarUDFImpl for ArrayFunction {
    fn name(&self) -> &str {
        self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, types: &[DataType]) -> datafusion::error::Result<DataType> {
        let fields: Vec<_> = types.iter().map(|data_type| nullable(data_type.clone())).collect();
        Ok((self.returns)(&fields).data_type().clone())
    }

    fn return_field_from_args(&self, args: ReturnFieldArgs) -> datafusion::error::Result<FieldRef> {
        Ok((self.returns)(args.arg_fields))
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> datafusion::error::Result<ColumnarValue> {
        let result = (self.body)(&ColumnarValue::values_to_arrays(&call.args)?, &call.arg_fields, &call.return_field)?;
        if call.args.iter().all(|argument| matches!(argument, ColumnarValue::Scalar(_))) {
            return Ok(ColumnarValue::Scalar(ScalarValue::try_from_array(&result, 0)?));
        }
        Ok(ColumnarValue::Array(result))
    }
}

pub(in crate::engine) fn function(
    name: &'static str,
    arguments: usize,
    returns: impl Fn(&[FieldRef]) -> FieldRef + Send + Sync + 'static,
    body: impl Fn(&[ArrayRef], &[FieldRef], &Field) -> Result<ArrayRef> + Send + Sync + 'static,
) -> ScalarUDF {
    ArrayFunction {
        name,
        signature: Signature::any(arguments, Volatility::Immutable),
        returns: Box::new(returns),
        body: Arc::new(body),
    }
    .into()
}

/// A function of one argument with a fixed result type.
pub(in crate::engine) fn array_function(
    name: &'static str,
    result: FieldRef,
    body: impl Fn(&ArrayRef) -> Result<ArrayRef> + Send + Sync + 'static,
) -> ScalarUDF {
    function(name, 1, move |_| Arc::clone(&result), move |arrays, _, _| body(&arrays[0]))
}

pub(super) fn nullable(data_type: DataType) -> FieldRef {
    Arc::new(Field::new("", data_type, true))
}

pub(super) fn strict_cast(array: &ArrayRef, data_type: &DataType) -> Result<ArrayRef> {
    Ok(cast_with_options(array, data_type, &CastOptions { safe: false, ..CastOptions::default() })?)
}

pub(super) fn all(time_zone: &str) -> Vec<ScalarUDF> {
    let zoned = DataType::Timestamp(TimeUnit::Microsecond, Some(time_zone.into()));
    let time = move |fields: &[FieldRef]| {
        nullable(Some(fields[0].data_type()).filter(|own| !own.is_numeric()).unwrap_or(&zoned).clone())
    };
    let text = |_: &[FieldRef]| nullable(DataType::Utf8View);
    let real = |fields: &[FieldRef]| {
        nullable(
            Some(fields[0].data_type())
                .filter(|own| !own.is_numeric() && !own.is_null())
                .cloned()
                .unwrap_or(DataType::Float64),
        )
    };
    vec![
        function("as_real", 1, real, |arrays, _, result| as_real(&arrays[0], result.data_type())),
        function("date_diff", 3, |_| nullable(DataType::Int64), |arrays, _, _| times::date_diff(arrays)),
        function(
            "parse_time",
            2,
            |_| nullable(DataType::Timestamp(TimeUnit::Microsecond, None)),
            |arrays, _, _| times::parse_time(arrays),
        ),
        function("as_time", 1, time, |arrays, _, result| as_time(&arrays[0], result.data_type())),
        function("small_as_day", 1, |_| nullable(DataType::Date32), |arrays, _, _| small_as_day(&arrays[0])),
        function("regexp_extract", 3, text, |arrays, _, _| regexp_extract(arrays)),
        function("len", 1, |_| nullable(DataType::Int64), |arrays, _, _| length(&arrays[0])).with_aliases(["length"]),
        function("to_text", 1, text, |arrays, _, _| to_text(&arrays[0])),
        function("type_name", 1, text, |arrays, fields, _| {
            Ok(ScalarValue::Utf8View(Some(column_type_name(&fields[0]))).to_array_of_size(arrays[0].len())?)
        }),
    ]
}

/// Changes nothing, and keeps the optimiser from looking inside.
pub(super) fn apart() -> ScalarUDF {
    array_function("apart", nullable(DataType::Boolean), |array| Ok(Arc::clone(array)))
}

pub(super) fn span() -> ScalarUDF {
    array_function("span", nullable(times::SPAN), times::span)
}

pub(super) fn as_interval() -> ScalarUDF {
    array_function("as_interval", nullable(times::INTERVAL), times::as_interval)
}

pub(super) fn scale() -> ScalarUDF {
    function("scale", 2, |_| nullable(times::INTERVAL), |arrays, _, _| times::scale_interval(arrays))
}

fn as_real(array: &ArrayRef, data_type: &DataType) -> Result<ArrayRef> {
    // Converting 128 bits takes several times as long as 64.
    if let &DataType::Decimal128(..=18, scale) = array.data_type() {
        let unit = 10f64.powi(scale.into());
        return Ok(Arc::new(
            array.as_primitive::<Decimal128Type>().unary::<_, Float64Type>(|value| value as i64 as f64 / unit),
        ));
    }
    strict_cast(array, data_type)
}

/// A number counts seconds since 1970; anything else is left to a cast.
fn as_time(array: &ArrayRef, data_type: &DataType) -> Result<ArrayRef> {
    if !array.data_type().is_numeric() {
        return Ok(Arc::clone(array));
    }
    let micros = strict_cast(array, &DataType::Decimal128(18, 6))?
        .as_primitive::<Decimal128Type>()
        .unary::<_, Int64Type>(|micros| micros as i64);
    Ok(cast(&micros, data_type)?)
}

/// The numbers that ClickHouse's `toDate` takes for days and not seconds; null for all else.
fn small_as_day(array: &ArrayRef) -> Result<ArrayRef> {
    if !array.data_type().is_numeric() {
        return Ok(arrow::array::new_null_array(&DataType::Date32, array.len()));
    }
    Ok(cast(&cast(&cast(array, &DataType::UInt16)?, &DataType::Int32)?, &DataType::Date32)?)
}

/// Characters of text, bytes of binary, and items of a list or a map.
fn length(array: &ArrayRef) -> Result<ArrayRef> {
    match array.data_type() {
        DataType::Map(..) => Ok(Arc::new(Int64Array::new(
            array.as_map().offsets().lengths().map(|length| length as i64).collect(),
            array.nulls().cloned(),
        ))),
        nested if nested.is_nested() || nested.is_binary() => {
            Ok(cast(&arrow::compute::kernels::length::length(array)?, &DataType::Int64)?)
        }
        _ => Ok(Arc::new(
            strict_cast(array, &DataType::Utf8View)?
                .as_string_view()
                .iter()
                .map(|text| Some(text?.chars().count() as i64))
                .collect::<Int64Array>(),
        )),
    }
}

/// As DuckDB and ClickHouse write values: a space inside timestamps, and UUIDs with dashes.
pub(super) fn to_text(array: &ArrayRef) -> Result<ArrayRef> {
    if array.data_type() == &UUID_TYPE {
        let texts =
            array.as_fixed_size_binary().iter().map(|bytes| Some(uuid::Uuid::from_slice(bytes?).ok()?.to_string()));
        return Ok(Arc::new(texts.collect::<StringViewArray>()));
    }
    let format_options = FormatOptions::new()
        .with_null("NULL")
        .with_timestamp_format(Some("%Y-%m-%d %H:%M:%S%.f"))
        .with_timestamp_tz_format(Some("%Y-%m-%d %H:%M:%S%.f%:z"));
    let options = CastOptions { safe: false, format_options };
    // Arrow casts neither structs and maps, nor bytes that are not UTF-8.
    cast_with_options(array, &DataType::Utf8View, &options).or_else(|_| {
        let formatter = arrow::util::display::ArrayFormatter::try_new(array, &options.format_options)?;
        let texts =
            (0..array.len()).map(|row| array.is_valid(row).then(|| formatter.value(row).try_to_string()).transpose());
        Ok(Arc::new(texts.collect::<Result<StringViewArray, _>>()?) as _)
    })
}

pub(super) fn uuid_parser(gives_null: bool) -> ScalarUDF {
    array_function(if gives_null { "try_uuid" } else { "to_uuid" }, Arc::new(uuid_field("")), move |array| {
        crate::iceberg::types::parse_uuids(array, gives_null)
    })
}

/// The first match's group, or empty text when there is no match.
fn regexp_extract(arrays: &[ArrayRef]) -> Result<ArrayRef> {
    let (texts, patterns, groups) = (
        strict_cast(&arrays[0], &DataType::Utf8View)?,
        strict_cast(&arrays[1], &DataType::Utf8View)?,
        strict_cast(&arrays[2], &DataType::Int64)?,
    );
    let mut compiled: Option<regex::Regex> = None;
    let rows = texts.as_string_view().iter().zip(patterns.as_string_view()).zip(groups.as_primitive::<Int64Type>());
    let extracted = rows.map(|((text, pattern), group)| {
        let (Some(text), Some(pattern), Some(group)) = (text, pattern, group) else { return Ok(None) };
        let regex = match compiled.take().filter(|regex| regex.as_str() == pattern) {
            Some(regex) => compiled.insert(regex),
            None => compiled
                .insert(regex::Regex::new(pattern).map_err(|error| ErrorKind::Invalid.error(error.to_string()))?),
        };
        let group = usize::try_from(group)
            .ok()
            .filter(|group| *group < regex.captures_len())
            .ok_or_else(|| ErrorKind::Invalid.error(format!("The pattern has no group {group}")))?;
        Ok(Some(regex.captures(text).and_then(|found| found.get(group)).map_or("", |found| found.as_str())))
    });
    Ok(Arc::new(extracted.collect::<Result<StringViewArray>>()?))
}
