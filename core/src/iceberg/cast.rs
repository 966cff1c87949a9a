//! Casts a column to another type without losing anything unseen.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, MapArray, StringArray, StructArray, new_null_array};
use arrow::compute::{CastOptions, cast, cast_with_options};
use arrow::datatypes::{DataType, Decimal128Type, Field, Float32Type, TimeUnit};
use arrow::util::display::{FormatOptions, array_value_to_string};

use super::types::{is_uuid, parse_uuids};
use crate::error::{Error, ErrorKind, Result};
use crate::naming::place_among;

pub(crate) const STRICT: CastOptions = CastOptions { safe: false, format_options: FormatOptions::new() };

pub(crate) enum Loss<'a> {
    /// The first value of a batch that is rounded, before and after.
    Precision(&'a str, &'a str),
    /// A struct's field that the new type lacks.
    Field(&'a str),
}

/// A value that does not fit is an error. `on_loss` decides about the rest. Fields of structs are matched by name.
pub(crate) fn checked_cast(array: &ArrayRef, target: &Field, on_loss: &dyn Fn(Loss) -> Result<()>) -> Result<ArrayRef> {
    use DataType::*;
    Ok(match (array.data_type(), target.data_type()) {
        (from @ &Decimal128(precision, _), to) if from == to => {
            let (decimals, limit) = (array.as_primitive::<Decimal128Type>(), 10u128.pow(precision.into()));
            // Arrow's check names the value, but is several times slower.
            if decimals.values().iter().any(|value| value.unsigned_abs() >= limit) {
                decimals.validate_decimal_precision(precision)?;
            }
            Arc::clone(array)
        }
        (from, to) if from == to => Arc::clone(array),
        (Null, to) => new_null_array(to, array.len()),
        (from, _) if from.is_string() && is_uuid(target) => parse_uuids(array, false)?,
        (Dictionary(_, values), _) => checked_cast(&cast(array, values)?, target, on_loss)?,
        (Struct(given), Struct(wanted)) => {
            let [given_names, wanted_names] =
                [given, wanted].map(|fields| fields.iter().map(|field| field.name().as_str()));
            let places: Vec<_> = wanted
                .iter()
                .map(|field| place_among(field.name(), wanted_names.clone(), given_names.clone()))
                .collect();
            (0..given.len())
                .filter(|place| !places.contains(&Some(*place)))
                .try_for_each(|place| on_loss(Loss::Field(given[place].name())))?;
            let column = |(place, field): (Option<usize>, &Arc<Field>)| match place {
                Some(place) => checked_cast(array.as_struct().column(place), field, on_loss),
                None => Ok(new_null_array(field.data_type(), array.len())),
            };
            let columns = places.into_iter().zip(wanted).map(column).collect::<Result<_>>()?;
            Arc::new(StructArray::try_new(wanted.clone(), columns, array.nulls().cloned())?)
        }
        (List(given) | LargeList(given) | FixedSizeList(given, _), List(item)) => {
            let (_, offsets, values, nulls) =
                cast(array, &List(Arc::clone(given)))?.as_list::<i32>().clone().into_parts();
            Arc::new(ListArray::try_new(Arc::clone(item), offsets, checked_cast(&values, item, on_loss)?, nulls)?)
        }
        (Map(..), Map(entries, is_sorted)) if let Struct(pair) = entries.data_type() => {
            let (_, offsets, given, nulls, _) = array.as_map().clone().into_parts();
            let columns = given.columns().iter().zip(pair).map(|(column, field)| checked_cast(column, field, on_loss));
            let pairs = StructArray::try_new(pair.clone(), columns.collect::<Result<_>>()?, None)?;
            Arc::new(MapArray::try_new(Arc::clone(entries), offsets, pairs, nulls, *is_sorted)?)
        }
        (Union(..), to) if to.is_string() => {
            let text = |value: ArrayRef| {
                (value.logical_null_count() == 0).then(|| array_value_to_string(&value, 0)).transpose()
            };
            cast(
                &(0..array.len()).map(|row| text(array.as_union().value(row))).collect::<Result<StringArray, _>>()?,
                to,
            )?
        }
        (_, to) => {
            let stored = cast_with_options(array, to, &STRICT)?;
            // Text is compared by way of a finer type than the one that it goes into.
            let finer = match to {
                _ if !array.data_type().is_string() => None,
                &Decimal128(digits, scale) => Some(Decimal256(76, (76 - digits as i8 + scale).min(scale + 20))),
                Date32 => Some(Timestamp(TimeUnit::Microsecond, None)),
                Timestamp(_, zone) => Some(Timestamp(TimeUnit::Nanosecond, zone.clone())),
                Time64(_) => Some(Time64(TimeUnit::Nanosecond)),
                _ => None,
            };
            check_rounding(
                &finer.and_then(|finer| cast(array, &finer).ok()).unwrap_or(Arc::clone(array)),
                array,
                &stored,
                on_loss,
            )
            .map(|()| stored)?
        }
    })
}

/// `typed` is `given` as the user wrote it.
fn check_rounding(
    given: &ArrayRef,
    typed: &ArrayRef,
    stored: &ArrayRef,
    on_loss: &dyn Fn(Loss) -> Result<()>,
) -> Result<()> {
    let (from, to) = (given.data_type(), stored.data_type());
    let may_round = match (from, to) {
        (DataType::Timestamp(given, _), DataType::Timestamp(stored, _)) => given > stored,
        _ if from.is_integer() && to.is_integer() => false,
        _ => (from.is_numeric() && to.is_numeric()) || (from.is_temporal() && to.is_temporal()),
    };
    let Some(back) = may_round.then(|| cast(stored, from).ok()).flatten() else { return Ok(()) };
    let refusal = |problem: String, hint: &str| Err(ErrorKind::Invalid.error(problem).hint(hint));
    let mut is_reported = false;
    for row in
        arrow::compute::kernels::cmp::distinct(given, &back)?.values().set_indices().filter(|row| given.is_valid(*row))
    {
        let is_overflow =
            stored.as_primitive_opt::<Float32Type>().is_some_and(|floats| floats.value(row).is_infinite());
        if is_reported && !is_overflow {
            continue;
        }
        let [before, after] = [typed, stored].map(|values| array_value_to_string(values, row).map_err(Error::from));
        match (before?, after?) {
            (before, _) if is_overflow => {
                return refusal(format!("{before} is too large for a float"), "Use a double.");
            }
            (before, _) if to.is_integer() => {
                return refusal(format!("it holds whole numbers, and {before} is not one"), "Round or cast it first.");
            }
            // `0.1` reads the same as a float and as a double, though its bits differ.
            (before, after) if before.trim_end_matches('0') == after.trim_end_matches('0') => {}
            (before, after) => is_reported = on_loss(Loss::Precision(&before, &after)).map(|()| true)?,
        }
    }
    Ok(())
}

/// The same field, with `leaf` applied to every type in it that holds no others.
pub(crate) fn with_leaves(field: &Field, leaf: &dyn Fn(&DataType) -> DataType) -> Field {
    let child = |field: &Arc<Field>| Arc::new(with_leaves(field, leaf));
    field.clone().with_data_type(match field.data_type() {
        DataType::Struct(fields) => DataType::Struct(fields.iter().map(child).collect()),
        DataType::List(element) => DataType::List(child(element)),
        DataType::Map(entries, is_sorted) => DataType::Map(child(entries), *is_sorted),
        other => leaf(other),
    })
}
