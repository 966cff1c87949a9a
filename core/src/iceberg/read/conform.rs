//! Reshapes what a file holds into the table's current types: schema evolution at any depth.

use std::collections::HashMap;
use std::sync::Arc;

use ::iceberg::spec::{Literal, NestedField, Transform, Type};
use arrow::array::{Array, ArrayRef, AsArray, ListArray, MapArray, StructArray, UInt32Array, new_null_array};
use arrow::buffer::OffsetBuffer;
use arrow::compute::{CastOptions, cast_with_options, take};
use arrow::datatypes::DataType;

use super::ids::FileIds;
use super::orc;
use crate::error::{Error, ErrorKind, Result};
use crate::iceberg::manifest::ContentFile;
use crate::iceberg::metadata::Metadata;
use crate::iceberg::values;

#[derive(Debug)]
pub(in crate::iceberg) struct Conformer {
    /// The file's identity partition values, by source field id.
    identities: HashMap<i32, Option<Vec<u8>>>,
}

impl Conformer {
    pub fn new(metadata: &Metadata, file: &ContentFile) -> Result<Self> {
        let identity = metadata
            .spec(file.spec_id)?
            .iter()
            .zip(&file.partition)
            .filter(|(field, _)| field.transform == Transform::Identity);
        Ok(Self { identities: identity.filter_map(|(field, value)| Some((field.source_id?, value.clone()))).collect() })
    }

    /// The one value that every row of the file has in `field`, if the partition fixes it.
    pub fn identity(&self, field: &NestedField, data_type: &DataType) -> Result<Option<ArrayRef>> {
        let Some(value) = self.identities.get(&field.id) else { return Ok(None) };
        let Some(bytes) = value else { return Ok(Some(new_null_array(data_type, 1))) };
        let value = values::decode(bytes, data_type).ok_or_else(|| {
            ErrorKind::Corrupt.error(format!("its partition value for {} is not a {data_type}", field.name))
        })?;
        Ok(Some(value.to_array()?))
    }

    /// The value, as one row, of a field that the file does not have.
    pub fn absent(&self, field: &NestedField, data_type: &DataType) -> Result<ArrayRef> {
        if let Some(value) = self.identity(field, data_type)? {
            return Ok(value);
        }
        match (&field.initial_default, &*field.field_type, data_type) {
            // A struct's default only says that it is not null; its fields bring their own.
            (Some(Literal::Struct(given)), Type::Struct(inner), DataType::Struct(targets)) => {
                let children =
                    inner.fields().iter().zip(targets).zip(given.iter()).map(|((child, target), given)| match given {
                        Some(_) => values::literal_array(given, target.data_type()),
                        None => self.absent(child, target.data_type()),
                    });
                Ok(Arc::new(StructArray::try_new_with_length(
                    targets.clone(),
                    children.collect::<Result<_>>()?,
                    None,
                    1,
                )?))
            }
            (default, ..) => values::literal_array(default.as_ref(), data_type),
        }
    }

    /// `field`, out of the arrays that `ids` describes.
    pub fn child(
        &self,
        field: &NestedField,
        data_type: &DataType,
        ids: &FileIds,
        arrays: &[ArrayRef],
        rows: usize,
    ) -> Result<ArrayRef> {
        match ids.position(field.id) {
            Some(position) => self.conform(field, data_type, &ids.children[position], &arrays[position]),
            None => repeat(&self.absent(field, data_type)?, rows),
        }
    }

    pub fn conform(
        &self,
        field: &NestedField,
        data_type: &DataType,
        ids: &FileIds,
        array: &ArrayRef,
    ) -> Result<ArrayRef> {
        let mismatch = || {
            ErrorKind::Corrupt.error(format!(
                "it stores {} as {}, but the table says {data_type}",
                field.name,
                array.data_type()
            ))
        };
        let nulls = array.nulls().cloned();
        Ok(match (&*field.field_type, data_type) {
            _ if array.data_type() == &DataType::Null => new_null_array(data_type, array.len()),
            (Type::Struct(inner), DataType::Struct(targets)) => {
                let stored = array.as_struct_opt().ok_or_else(mismatch)?.columns();
                let children = inner
                    .fields()
                    .iter()
                    .zip(targets)
                    .map(|(child, target)| self.child(child, target.data_type(), ids, stored, array.len()));
                Arc::new(StructArray::try_new_with_length(
                    targets.clone(),
                    children.collect::<Result<_>>()?,
                    nulls,
                    array.len(),
                )?)
            }
            (Type::List(list), DataType::List(element)) => {
                let (stored, ids) = array.as_list_opt::<i32>().zip(ids.children.first()).ok_or_else(mismatch)?;
                let items = self.conform(&list.element_field, element.data_type(), ids, stored.values())?;
                Arc::new(ListArray::try_new(Arc::clone(element), stored.offsets().clone(), items, nulls)?)
            }
            (Type::Map(map), DataType::Map(entries, _)) if let DataType::Struct(pair) = entries.data_type() => {
                let (offsets, [keys, items], [key_ids, item_ids]) = map_parts(array, ids).ok_or_else(mismatch)?;
                let keys = self.conform(&map.key_field, pair[0].data_type(), key_ids, keys)?;
                let items = self.conform(&map.value_field, pair[1].data_type(), item_ids, items)?;
                let pairs = StructArray::try_new(pair.clone(), vec![keys, items], None)?;
                Arc::new(MapArray::try_new(Arc::clone(entries), offsets.clone(), pairs, nulls, false)?)
            }
            _ if array.data_type() == data_type => Arc::clone(array),
            (_, DataType::Timestamp(unit, _)) if array.data_type() == &orc::TIMESTAMP => {
                orc::timestamps(array, *unit, data_type)?
            }
            _ if !is_promotion(array.data_type(), data_type) => return Err(mismatch()),
            _ => cast_with_options(array, data_type, &CastOptions { safe: false, ..CastOptions::default() })
                .map_err(|error| Error::from(error).context(&field.name))?,
        })
    }
}

/// Avro, and old Hive's Parquet, store a map as a list of pairs.
fn map_parts<'a>(
    array: &'a ArrayRef,
    ids: &'a FileIds,
) -> Option<(&'a OffsetBuffer<i32>, &'a [ArrayRef; 2], &'a [FileIds; 2])> {
    let (offsets, pairs, ids) = match array.as_list_opt::<i32>() {
        Some(list) => (list.offsets(), list.values().as_struct_opt()?, ids.children.first()?),
        None => (array.as_map_opt()?.offsets(), array.as_map().entries(), ids),
    };
    Some((offsets, pairs.columns().try_into().ok()?, ids.children[..].try_into().ok()?))
}

/// Whether a cast keeps the meaning. Arrow would also cast text to numbers, or round them.
fn is_promotion(from: &DataType, to: &DataType) -> bool {
    use DataType::*;
    match (from, to) {
        (Utf8 | Utf8View | LargeUtf8 | Binary | FixedSizeBinary(_), Utf8 | Utf8View | Binary | FixedSizeBinary(_)) => {
            true
        }
        (Float16 | Float32, Float32 | Float64)
        | (Date32 | Timestamp(..), Timestamp(..))
        | (Time32(_) | Time64(_), Time64(_)) => true,
        // Writers that leave out the logical type store the table's own unit.
        (Int32, Date32) | (Int64, Time64(_) | Timestamp(..)) => true,
        (
            Decimal32(_, before) | Decimal64(_, before) | Decimal128(_, before) | Decimal256(_, before),
            Decimal128(_, after),
        ) => before <= after,
        (Dictionary(_, values), _) => is_promotion(values, to),
        _ => from.is_integer() && to.is_integer(),
    }
}

/// `rows` copies of a one-row array.
pub(in crate::iceberg) fn repeat(value: &ArrayRef, rows: usize) -> Result<ArrayRef> {
    Ok(take(value, &UInt32Array::from_value(0, rows), None)?)
}
