//! The one mapping between Iceberg's types and Arrow's.

use std::collections::HashMap;
use std::sync::Arc;

use ::iceberg::spec::{ListType, MapType, NestedField, NestedFieldRef, PrimitiveType, StructType, Type};
use arrow::array::{ArrayRef, AsArray, FixedSizeBinaryArray};
use arrow::datatypes::{DataType, Field, Fields, TimeUnit};
use datafusion::parquet::arrow::PARQUET_FIELD_ID_META_KEY;

use crate::error::{ErrorKind, Result};

pub(crate) const UTC: &str = "UTC";
pub(crate) const UUID_TYPE: DataType = DataType::FixedSizeBinary(16);
const EXTENSION_KEY: &str = "ARROW:extension:name";
const UUID_EXTENSION: &str = "arrow.uuid";

pub(crate) fn uuid_field(name: &str) -> Field {
    Field::new(name, UUID_TYPE, true).with_metadata(HashMap::from([(EXTENSION_KEY.into(), UUID_EXTENSION.into())]))
}

pub(crate) fn is_uuid(field: &Field) -> bool {
    field.data_type() == &UUID_TYPE && field.extension_type_name() == Some(UUID_EXTENSION)
}

/// How queries see a column. All is nullable, since old files can lack a required column.
pub(crate) fn query_field(field: &NestedField) -> Field {
    match arrow_field(field, false) {
        text if text.data_type() == &DataType::Utf8 => text.with_data_type(DataType::Utf8View),
        other => other,
    }
}

/// How a column goes into a Parquet file: with its field ids and required flags.
pub(crate) fn stored_field(field: &NestedField) -> Field {
    arrow_field(field, true)
}

fn arrow_field(field: &NestedField, stored: bool) -> Field {
    let child = |field: &NestedField, name: &str| arrow_field(field, stored).with_name(name);
    let named = |data_type| Field::new(&field.name, data_type, true);
    let mut arrow = match &*field.field_type {
        Type::Primitive(PrimitiveType::Uuid) => uuid_field(&field.name),
        Type::Primitive(primitive) => named(arrow_primitive(primitive)),
        Type::Struct(inner) => {
            named(DataType::Struct(inner.fields().iter().map(|field| child(field, &field.name)).collect()))
        }
        Type::List(list) => {
            named(DataType::List(Arc::new(child(&list.element_field, if stored { "element" } else { "item" }))))
        }
        Type::Map(map) => {
            let pair = vec![child(&map.key_field, "key").with_nullable(false), child(&map.value_field, "value")];
            named(DataType::Map(
                Arc::new(Field::new_struct(if stored { "key_value" } else { "entries" }, pair, false)),
                false,
            ))
        }
        Type::Variant(_) => named(DataType::Binary),
    };
    if stored {
        arrow.set_nullable(!field.required);
        arrow.metadata_mut().insert(PARQUET_FIELD_ID_META_KEY.into(), field.id.to_string());
    }
    arrow
}

pub(crate) fn arrow_primitive(primitive: &PrimitiveType) -> DataType {
    match primitive {
        PrimitiveType::Boolean => DataType::Boolean,
        PrimitiveType::Int => DataType::Int32,
        PrimitiveType::Long => DataType::Int64,
        PrimitiveType::Float => DataType::Float32,
        PrimitiveType::Double => DataType::Float64,
        PrimitiveType::Decimal { precision, scale } => DataType::Decimal128(*precision as u8, *scale as i8),
        PrimitiveType::Date => DataType::Date32,
        PrimitiveType::Time => DataType::Time64(TimeUnit::Microsecond),
        PrimitiveType::Timestamp => DataType::Timestamp(TimeUnit::Microsecond, None),
        PrimitiveType::Timestamptz => DataType::Timestamp(TimeUnit::Microsecond, Some(UTC.into())),
        PrimitiveType::TimestampNs => DataType::Timestamp(TimeUnit::Nanosecond, None),
        PrimitiveType::TimestamptzNs => DataType::Timestamp(TimeUnit::Nanosecond, Some(UTC.into())),
        PrimitiveType::String => DataType::Utf8,
        PrimitiveType::Uuid => UUID_TYPE,
        PrimitiveType::Fixed(length) => DataType::FixedSizeBinary(*length as i32),
        PrimitiveType::Binary => DataType::Binary,
    }
}

/// The fields of a new table for these columns, with fresh ids.
pub(crate) fn iceberg_fields(columns: &Fields, last_id: &mut i32) -> Result<Vec<NestedFieldRef>> {
    // Catalogs number a level before going deeper; doing the same keeps our ids and theirs equal.
    let first_id = *last_id + 1;
    *last_id += columns.len() as i32;
    let field = |(id, column): (i32, &Arc<Field>)| {
        let field_type =
            iceberg_type(column, last_id).map_err(|error| error.context(format!("Column {}", column.name())))?;
        Ok(Arc::new(NestedField::optional(id, column.name(), field_type)))
    };
    (first_id..).zip(columns).map(field).collect()
}

fn iceberg_type(column: &Field, last_id: &mut i32) -> Result<Type> {
    use DataType::*;
    Ok(Type::Primitive(match column.data_type() {
        _ if is_uuid(column) => PrimitiveType::Uuid,
        Boolean => PrimitiveType::Boolean,
        Int8 | Int16 | Int32 | UInt8 | UInt16 => PrimitiveType::Int,
        Int64 | UInt32 | UInt64 => PrimitiveType::Long,
        Float16 | Float32 => PrimitiveType::Float,
        Float64 => PrimitiveType::Double,
        &(Decimal32(precision, scale @ 0..)
        | Decimal64(precision, scale @ 0..)
        | Decimal128(precision, scale @ 0..)
        | Decimal256(precision, scale @ 0..=38)) => {
            PrimitiveType::Decimal { precision: precision.min(38).into(), scale: scale as u32 }
        }
        Date32 | Date64 => PrimitiveType::Date,
        Time32(_) | Time64(_) => PrimitiveType::Time,
        Timestamp(_, None) => PrimitiveType::Timestamp,
        Timestamp(_, Some(_)) => PrimitiveType::Timestamptz,
        Null | Utf8 | LargeUtf8 | Utf8View => PrimitiveType::String,
        FixedSizeBinary(length) => PrimitiveType::Fixed(*length as u64),
        Binary | LargeBinary | BinaryView => PrimitiveType::Binary,
        Dictionary(_, values) => return iceberg_type(&Field::new("", (**values).clone(), true), last_id),
        Struct(fields) if !fields.is_empty() => {
            return Ok(Type::Struct(StructType::new(iceberg_fields(fields, last_id)?)));
        }
        List(element) | LargeList(element) | FixedSizeList(element, _) => {
            *last_id += 1;
            return Ok(Type::List(ListType::new(Arc::new(NestedField::list_element(
                *last_id,
                iceberg_type(element, last_id)?,
                false,
            )))));
        }
        Map(entries, _) if let Struct(pair) = entries.data_type() => {
            let pair = iceberg_fields(pair, last_id)?;
            let (key, value) = (&pair[0], &pair[1]);
            return Ok(Type::Map(MapType::optional(
                key.id,
                (*key.field_type).clone(),
                value.id,
                (*value.field_type).clone(),
            )));
        }
        other => {
            return Err(ErrorKind::Unsupported
                .error(format!("Iceberg has no type for {other}"))
                .hint("Cast it to text or a number."));
        }
    }))
}

/// A type as Iceberg's documents write it, such as `map<string, list<long>>`.
pub(crate) fn type_name(field_type: &Type) -> String {
    match field_type {
        Type::Primitive(primitive) => primitive.to_string(),
        Type::Struct(inner) => {
            let fields: Vec<_> = inner
                .fields()
                .iter()
                .map(|field| format!("{}: {}", field.name, type_name(&field.field_type)))
                .collect();
            format!("struct<{}>", fields.join(", "))
        }
        Type::List(list) => format!("list<{}>", type_name(&list.element_field.field_type)),
        Type::Map(map) => {
            format!("map<{}, {}>", type_name(&map.key_field.field_type), type_name(&map.value_field.field_type))
        }
        Type::Variant(_) => "variant".into(),
    }
}

/// The name of the type that a result column would have in a table.
pub fn column_type_name(column: &Field) -> String {
    match column.data_type() {
        DataType::Null => "null".into(),
        DataType::Interval(_) | DataType::Duration(_) => "interval".into(),
        other => iceberg_type(column, &mut 0).map_or_else(|_| other.to_string(), |field_type| type_name(&field_type)),
    }
}

pub(crate) fn is_readable(field: &NestedField) -> bool {
    !field.field_type.is_variant() && super::metadata::children(field).iter().all(|child| is_readable(child))
}

/// With `gives_null`, text that is no UUID is not an error.
pub(crate) fn parse_uuids(array: &ArrayRef, gives_null: bool) -> Result<ArrayRef> {
    let parse = |text: Option<&str>| match text.map(|text| (text, uuid::Uuid::try_parse(text))) {
        Some((text, Err(_))) if !gives_null => Err(ErrorKind::Invalid.error(format!("'{text}' is not a UUID"))),
        parsed => Ok(parsed.and_then(|(_, uuid)| uuid.ok()).map(uuid::Uuid::into_bytes)),
    };
    let parsed: Vec<_> =
        arrow::compute::cast(array, &DataType::Utf8View)?.as_string_view().iter().map(parse).collect::<Result<_>>()?;
    Ok(Arc::new(FixedSizeBinaryArray::try_from_sparse_iter_with_size(parsed.into_iter(), 16)?))
}
