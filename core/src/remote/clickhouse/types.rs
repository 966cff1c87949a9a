//! From ClickHouse's names of types to ours, and to the types that survive its Arrow output.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, TimeUnit};

use crate::iceberg::types::{UTC, uuid_field};
use crate::remote::Column;

const MAX_DEPTH: usize = 32;

pub(super) fn column(name: &str, declared: &str) -> Column {
    let (field, sent) = mapped(declared, 0);
    let inner = declared.trim_start_matches("LowCardinality(").trim_start_matches("Nullable(");
    let is_comparable = ["Int", "UInt", "Float", "Decimal", "Date", "Bool", "String", "Enum"]
        .iter()
        .any(|start| inner.starts_with(start))
        && !inner.starts_with("Interval")
        && (field.data_type().is_string() || field.data_type().primitive_width() <= Some(16))
        && (sent == declared || inner.starts_with("Enum") || inner.starts_with("Date"));
    Column { field: Arc::new(field.with_name(name)), cast: (sent != declared).then_some(sent), is_comparable }
}

/// The parts between commas that are in no brackets or quotes.
fn arguments(list: &str) -> Vec<&str> {
    let (mut depth, mut quote, mut is_escaped) = (0, None, false);
    let is_separator = |c: char| {
        match (c, quote, std::mem::take(&mut is_escaped)) {
            (_, _, true) => {}
            ('\\', Some(_), _) => is_escaped = true,
            ('\'' | '`', None, _) => quote = Some(c),
            (_, Some(open), _) => quote = Some(open).filter(|open| *open != c),
            ('(', ..) => depth += 1,
            (')', ..) => depth -= 1,
            _ => {}
        }
        c == ',' && depth == 0 && quote.is_none()
    };
    list.split(is_separator).map(str::trim).collect()
}

/// A nameless field, and the type to send it as.
fn mapped(declared: &str, depth: usize) -> (Field, String) {
    use DataType::*;
    let (name, list) =
        declared.split_once('(').map_or((declared, ""), |(name, rest)| (name, rest.strip_suffix(')').unwrap_or(rest)));
    let (arguments, field) = (arguments(list), |data_type| Field::new("", data_type, true));
    let (same, inner) = (|data_type| (field(data_type), declared.to_owned()), |text| mapped(text, depth + 1));
    let number = |place: usize| arguments.get(place).and_then(|digits| digits.parse::<u8>().ok()).unwrap_or(0);
    let zone = || arguments.iter().find_map(|text| text.strip_circumfix('\'', '\'')).unwrap_or(UTC);
    match (name, &arguments[..]) {
        _ if depth > MAX_DEPTH => (field(Utf8), "String".into()),
        ("Nullable" | "LowCardinality", [only]) => match inner(only) {
            (found, sent) if sent == *only => (found, declared.into()),
            (found, sent) => (found, if name == "Nullable" { format!("Nullable({sent})") } else { sent }),
        },
        ("SimpleAggregateFunction", [.., last]) => inner(last),
        ("Array", [only]) => {
            let (item, sent) = inner(only);
            (field(List(Arc::new(item.with_name("item")))), format!("Array({sent})"))
        }
        ("Map", [key, value]) => {
            let ((key, sent_key), (value, sent_value)) = (inner(key), inner(value));
            let map = Field::new_map(
                "",
                "entries",
                key.with_name("key").with_nullable(false),
                value.with_name("value"),
                false,
                true,
            );
            (map, format!("Map({sent_key}, {sent_value})"))
        }
        ("Tuple" | "Nested", parts) => {
            let (fields, sent): (Vec<_>, Vec<_>) =
                (1..).zip(parts).map(|(place, part)| element(place, part, depth)).unzip();
            let (tuple, sent) = (field(Struct(fields.into())), format!("Tuple({})", sent.join(", ")));
            if name == "Tuple" {
                (tuple, sent)
            } else {
                (field(List(Arc::new(tuple.with_name("item")))), format!("Array({sent})"))
            }
        }
        ("Bool", _) => same(Boolean),
        (
            "Int8" | "Int16" | "Int32" | "Int64" | "UInt8" | "UInt16" | "UInt32" | "UInt64" | "Float32" | "Float64",
            _,
        ) => same(name.parse().unwrap_or(Int64)),
        ("String", _) => same(Utf8),
        ("Nothing", _) => (field(Utf8), "String".into()),
        ("Decimal", _) if number(0) > 38 => same(Decimal256(number(0), number(1) as i8)),
        ("Decimal", _) => same(Decimal128(number(0), number(1) as i8)),
        // Sent as text, which holds every digit.
        ("Int128" | "UInt128", _) => (field(Decimal256(39, 0)), "String".into()),
        ("Date32", _) => same(Date32),
        ("Date", _) => (field(Date32), "Date32".into()),
        ("DateTime", _) => {
            (field(Timestamp(TimeUnit::Microsecond, Some(zone().into()))), "DateTime64(6, 'UTC')".into())
        }
        ("DateTime64", _) => same(Timestamp(
            if number(0) > 6 { TimeUnit::Nanosecond } else { TimeUnit::Microsecond },
            Some(zone().into()),
        )),
        ("UUID", _) => (uuid_field(""), "String".into()),
        ("Variant" | "Dynamic", _) => (field(Utf8), "Nullable(String)".into()),
        // Enums, IP addresses, fixed strings, JSON and the rest come as the text that ClickHouse shows.
        _ => (field(Utf8), "String".into()),
    }
}

/// A tuple's element, which is named after its place unless it has a name.
fn element(place: usize, part: &str, depth: usize) -> (Field, String) {
    let end = match part.strip_prefix('`') {
        Some(rest) => rest.find("` ").map(|closing| closing + 2),
        None => part.find(' ').filter(|space| !part[..*space].contains('(')),
    };
    let (name, declared) = part.split_at(end.unwrap_or(0));
    let (field, sent) = mapped(declared.trim(), depth + 1);
    let quoted = name.strip_circumfix('`', '`');
    let plain = quoted.map_or(name.into(), |inner| {
        Vec::from_iter(inner.split("\\\\").map(|part| part.replace("\\`", "`"))).join("\\")
    });
    (field.with_name(if name.is_empty() { place.to_string() } else { plain }), format!("{name} {sent}").trim().into())
}
