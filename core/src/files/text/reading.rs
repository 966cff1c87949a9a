//! How one column is read: its type, and the notation of its numbers and dates.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, TimeUnit};

use super::moment::ISO;
use super::shape::{Digits, Doubt, Members, Shape, Times};
use crate::error::{Error, ErrorKind};
use crate::files::{ReadOptions, place_of};
use crate::iceberg::types::UTC;

/// An object with more keys than this is a dictionary, and stays JSON text.
pub(super) const MAX_MEMBERS: usize = 500;

#[derive(Clone, Debug)]
pub(super) struct Reading {
    pub field: FieldRef,
    /// Its name in the files, whose case may differ.
    pub key: String,
    pub json_key: super::json_parser::Key,
    /// A declared type also takes what would have kept an inferred one text, such as `007`.
    pub is_declared: bool,
    /// No value has shown the type, so the first real one proves the guess wrong.
    pub is_open: bool,
    pub has_decimal_comma: bool,
    /// No number so far has shown what a comma means.
    pub is_unsettled: bool,
    pub date_pattern: String,
    /// The fields of a struct, the item of a list, or the value of a map.
    pub children: Vec<Reading>,
    /// Why the column cannot be read without being told more.
    pub doubt: Option<Error>,
}

/// What holds for all columns of the files.
pub(super) struct Setting<'a> {
    options: &'a ReadOptions,
    is_guess: bool,
    /// As the columns that leave no doubt have it.
    has_decimal_comma: Option<bool>,
    has_semicolons: bool,
}

impl<'a> Setting<'a> {
    pub fn new(options: &'a ReadOptions, columns: &Members, is_guess: bool, has_semicolons: bool) -> Self {
        let uses = |comma: bool| {
            let is_sure = |(_, shape): &(String, Shape)| matches!(shape, Shape::Number(readings, _) if readings[usize::from(!comma)].is_none());
            columns.all.iter().any(is_sure)
        };
        Self { options, is_guess, has_decimal_comma: (uses(true) != uses(false)).then(|| uses(true)), has_semicolons }
    }

    pub fn reading(&self, name: &str, shape: &Shape, declared: Option<&FieldRef>, is_column: bool) -> Reading {
        let text = if is_column { DataType::Utf8View } else { DataType::Utf8 };
        let is_declared =
            declared.is_some() || (self.options.is_all_text && !matches!(shape, Shape::Struct(_) | Shape::List(_)));
        let (mut has_decimal_comma, mut date_pattern, mut doubt) = (
            self.options.has_decimal_comma.or(self.has_decimal_comma).unwrap_or(false),
            self.options.date_format.as_deref().unwrap_or(ISO),
            None,
        );
        let inferred = match shape {
            _ if is_declared && declared.is_none() => text,
            Shape::Bool => DataType::Boolean,
            Shape::Clock => DataType::Time64(TimeUnit::Microsecond),
            Shape::Number(readings, unsure) => {
                has_decimal_comma = readings[0].is_none() || (readings[1].is_some() && has_decimal_comma);
                let is_unsure = |unsure: &&Doubt| {
                    self.has_decimal_comma.is_none() && (self.has_semicolons || unsure.value.contains(','))
                };
                let advice = "Add decimal_separator => ',' or '.' to the call.";
                doubt = unsure
                    .as_ref()
                    .filter(is_unsure)
                    .filter(|_| readings.iter().all(Option::is_some))
                    .map(|unsure| ambiguous(name, unsure, "a fraction or thousands", advice));
                readings[usize::from(has_decimal_comma)].and_then(number_type).unwrap_or(text)
            }
            Shape::Time(times, unsure) => {
                date_pattern = Times::pattern(times.patterns.trailing_zeros(), self.options);
                let other = Times::pattern(times.patterns.ilog2(), self.options);
                let advice = format!("Add date_format => '{date_pattern}' or '{other}' to the call.");
                doubt = unsure
                    .as_ref()
                    .filter(|_| other != date_pattern)
                    .map(|unsure| ambiguous(name, unsure, "day first or month first", &advice));
                let unit = if times.has_nanos { TimeUnit::Nanosecond } else { TimeUnit::Microsecond };
                if times.has_clock {
                    DataType::Timestamp(unit, times.has_zone.then(|| UTC.into()))
                } else {
                    DataType::Date32
                }
            }
            Shape::Struct(members) if (1..=MAX_MEMBERS).contains(&members.all.len()) => {
                DataType::Struct(Default::default())
            }
            Shape::List(_) => DataType::new_list(DataType::Null, true),
            _ => text,
        };
        let (data_type, children) =
            self.nested(declared.map_or(inferred, |field| field.data_type().clone()), shape, declared.is_some());
        let field = Field::new(declared.map_or(name, |field| field.name()), data_type, true)
            .with_metadata(declared.map(|field| field.metadata().clone()).unwrap_or_default());
        let is_shapeless = matches!(shape, Shape::Unknown | Shape::Markers { .. })
            || matches!(shape, Shape::Struct(members) if members.all.is_empty());
        Reading {
            doubt: doubt.filter(|_| !field.data_type().is_string()),
            field: Arc::new(field),
            key: name.into(),
            json_key: super::json_parser::Key::new(name),
            is_unsettled: self.is_guess
                && self.has_decimal_comma.is_none()
                && !is_declared
                && matches!(shape, Shape::Number([Some(_), Some(_)], _)),
            is_declared,
            is_open: self.is_guess && is_shapeless && !is_declared,
            has_decimal_comma,
            date_pattern: date_pattern.into(),
            children,
        }
    }

    /// Fills in an inferred container, or pairs a declared one's parts with their shapes.
    fn nested(&self, data_type: DataType, shape: &Shape, is_declared: bool) -> (DataType, Vec<Reading>) {
        let (members, item) = match shape {
            Shape::Struct(members) => (&members.all[..], &Shape::Unknown),
            Shape::List(item) => (&[][..], &**item),
            _ => (&[][..], &Shape::Unknown),
        };
        let declared_child = |field: &FieldRef| {
            let found =
                place_of(field.name(), members.iter().map(|(name, _)| name.as_str())).map(|place| &members[place]);
            self.reading(
                found.map_or(field.name(), |(name, _)| name),
                found.map_or(item, |(_, shape)| shape),
                Some(field),
                false,
            )
        };
        let children: Vec<_> = match (&data_type, is_declared) {
            (DataType::Struct(fields), true) => fields.iter().map(declared_child).collect(),
            (DataType::Struct(_), false) => {
                members.iter().map(|(name, shape)| self.reading(name, shape, None, false)).collect()
            }
            (DataType::List(field), true) => vec![declared_child(field)],
            (DataType::List(_), false) => vec![self.reading("item", item, None, false)],
            (DataType::Map(entries, _), _) if let DataType::Struct(pair) = entries.data_type() => {
                vec![declared_child(&pair[1])]
            }
            _ => Vec::new(),
        };
        match data_type {
            DataType::Struct(_) => {
                (DataType::Struct(children.iter().map(|child| Arc::clone(&child.field)).collect()), children)
            }
            DataType::List(_) => (DataType::List(Arc::clone(&children[0].field)), children),
            other => (other, children),
        }
    }
}

impl Reading {
    pub fn has_open_parts(&self) -> bool {
        self.is_open || self.children.iter().any(Self::has_open_parts)
    }
}

/// `None` when no number type holds every digit.
fn number_type(digits: Digits) -> Option<DataType> {
    match digits {
        Digits { needs_double: true, outgrows_double: true, .. } => None,
        Digits { needs_double: true, .. } | Digits { has_fraction: true, outgrows_double: false, .. } => {
            Some(DataType::Float64)
        }
        Digits { outgrows_long: false, .. } => Some(DataType::Int64),
        Digits { whole, scale, .. } => (whole + scale <= 38).then_some(DataType::Decimal128(38, scale as i8)),
    }
}

fn ambiguous(column: &str, doubt: &Doubt, readings: &str, advice: &str) -> Error {
    let place = doubt.place.as_deref().unwrap_or("the file");
    ErrorKind::Invalid
        .error(format!(
            "Column {column} is ambiguous: {} could be {readings}, and no other value settles it. It is in {place}",
            doubt.value
        ))
        .hint(advice)
}
