//! One set of columns that holds every file's values.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, Fields};
use datafusion::logical_expr::type_coercion::binary::type_union_coercion;

use crate::error::{ErrorKind, Result};
use crate::files::place_of;
use crate::iceberg::types::{UTC, UUID_TYPE, column_type_name, is_uuid};

pub(super) fn columns<'a>(files: impl Iterator<Item = (&'a str, &'a Fields)>) -> Result<Fields> {
    let mut all = Fields::empty();
    for (file, fields) in files {
        all = merged(&all, fields).map_err(|(known, new)| {
            let (name, [known, new]) = (known.name().clone(), [known, new].map(|field| column_type_name(&field)));
            ErrorKind::Invalid
                .error(format!("Column {name} is {known} in earlier files, but {new} in {file}"))
                .hint("Read them apart, cast, and UNION ALL.")
        })?;
    }
    let as_view = |field: &FieldRef| {
        if field.data_type() == &DataType::Utf8 {
            Arc::new(Field::new(field.name(), DataType::Utf8View, true))
        } else {
            Arc::clone(field)
        }
    };
    Ok(all.iter().map(as_view).collect())
}

/// Fails with two fields that no type can hold both of.
fn merged(known: &Fields, new: &Fields) -> Result<Fields, (FieldRef, FieldRef)> {
    let mut all = known.to_vec();
    for field in new.iter().map(plain) {
        let is_twin = new.iter().filter(|other| other.name().eq_ignore_ascii_case(field.name())).count() > 1;
        match place_of(field.name(), known.iter().map(|field| field.name().as_str()))
            .filter(|place| !is_twin || known[*place].name() == field.name())
        {
            Some(place) => all[place] = widened(&all[place], &field).ok_or_else(|| (Arc::clone(&all[place]), field))?,
            None => all.push(field),
        }
    }
    Ok(all.into())
}

fn widened(known: &FieldRef, new: &FieldRef) -> Option<FieldRef> {
    let data_type = match (known.data_type(), new.data_type()) {
        (a, b) if a == b => return Some(Arc::clone(known)),
        (DataType::Struct(a), DataType::Struct(b)) => DataType::Struct(merged(a, b).ok()?),
        (DataType::List(a), DataType::List(b)) => DataType::List(widened(a, b)?),
        // Neither says which clock the other's times are on.
        (DataType::Timestamp(_, a), DataType::Timestamp(_, b)) if a != b => return None,
        (DataType::Timestamp(a, zone), DataType::Timestamp(b, _)) => DataType::Timestamp(*a.max(b), zone.clone()),
        (DataType::Date32, time @ DataType::Timestamp(_, None))
        | (time @ DataType::Timestamp(_, None), DataType::Date32) => time.clone(),
        (DataType::Null, _) => return Some(Arc::new(Field::clone(new).with_name(known.name()))),
        (_, DataType::Null) => return Some(Arc::clone(known)),
        (DataType::Utf8, other) | (other, DataType::Utf8) if other.is_primitive() || *other == DataType::Boolean => {
            DataType::Utf8
        }
        (a, b) if a.is_numeric() && b.is_numeric() && (a.is_floating() || b.is_floating()) => DataType::Float64,
        (a, b) if a.is_numeric() && b.is_numeric() || matches!((a, b), (DataType::Map(..), DataType::Map(..))) => {
            type_union_coercion(a, b)?
        }
        (DataType::Time32(_) | DataType::Time64(_), DataType::Time32(_) | DataType::Time64(_)) => {
            DataType::Time64(arrow::datatypes::TimeUnit::Nanosecond)
        }
        _ => return None,
    };
    Some(Arc::new(Field::new(known.name(), data_type, true)))
}

/// In the few types that the engine is best at, nullable, and without the writer's annotations.
fn plain(field: &FieldRef) -> FieldRef {
    let data_type = match field.data_type() {
        _ if is_uuid(field)
            || (field.data_type() == &UUID_TYPE
                && field.metadata().get("logicalType").is_some_and(|name| name == "uuid")) =>
        {
            return Arc::new(crate::iceberg::types::uuid_field(field.name()));
        }
        DataType::Utf8View | DataType::LargeUtf8 | DataType::Union(..) => DataType::Utf8,
        DataType::BinaryView | DataType::LargeBinary => DataType::Binary,
        DataType::Float16 => DataType::Float32,
        DataType::Date64 => DataType::Date32,
        DataType::Decimal32(precision, scale) | DataType::Decimal64(precision, scale) => {
            DataType::Decimal128(*precision, *scale)
        }
        DataType::Timestamp(unit, Some(_)) => DataType::Timestamp(*unit, Some(UTC.into())),
        DataType::Dictionary(_, values) => return plain(&Arc::new(Field::new(field.name(), (**values).clone(), true))),
        DataType::List(item) | DataType::LargeList(item) | DataType::FixedSizeList(item, _) => {
            DataType::List(Arc::new(Field::clone(&plain(item)).with_name("item")))
        }
        DataType::Struct(fields) => DataType::Struct(fields.iter().map(plain).collect()),
        other => other.clone(),
    };
    Arc::new(Field::new(field.name(), data_type, true))
}
