//! ORC data files, decoded by `orc-rust`.

use std::io::Read;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::{DataType, Decimal128Type, Field, Int64Type, Schema, TimeUnit};
use bytes::Bytes;
use orc_rust::ArrowReaderBuilder;
use orc_rust::compression::Decompressor;
use orc_rust::projection::ProjectionMask;
use orc_rust::proto::r#type::Kind;
use orc_rust::proto::{Footer, PostScript, Type};
use prost::Message;

use super::ids::FileIds;
use super::{BATCH_ROWS, Batches};
use crate::error::{ErrorKind, Result};

/// Seconds to nine places: the one form in which the decoder keeps both far years and nanoseconds.
pub(super) const TIMESTAMP: DataType = DataType::Decimal128(38, 9);

/// Field ids are attributes in the footer, which the reader does not pass on.
pub(super) fn ids(file: &Bytes) -> Result<FileIds> {
    let compression = ArrowReaderBuilder::try_new(file.clone())?.file_metadata().compression();
    let footer = || {
        let (length, rest) = file.split_last()?;
        let end = rest.len().checked_sub(usize::from(*length))?;
        let start = end.checked_sub(PostScript::decode(&rest[end..]).ok()?.footer_length() as usize)?;
        let mut footer = Vec::new();
        Decompressor::new(file.slice(start..end), compression, Vec::new()).read_to_end(&mut footer).ok()?;
        node(&Footer::decode(&footer[..]).ok()?.types, 0)
    };
    footer().ok_or_else(|| ErrorKind::Corrupt.error("its footer cannot be read"))
}

fn node(types: &[Type], index: u32) -> Option<FileIds> {
    let this = types.get(index as usize)?;
    let mut children = this.subtypes.iter().map(|child| (*child > index).then(|| node(types, *child))?);
    let shape = match this.kind() {
        Kind::List => FileIds::of_list(children.next()??),
        Kind::Map => FileIds::of_map(children.next()??, children.next()??),
        _ => FileIds {
            children: children
                .zip(&this.field_names)
                .map(|(child, name)| Some(child?.named(name)))
                .collect::<Option<_>>()?,
            ..FileIds::default()
        },
    };
    let id = this
        .attributes
        .iter()
        .find(|attribute| attribute.key() == "iceberg.id")
        .and_then(|attribute| attribute.value().parse().ok());
    Some(FileIds { id, ..shape })
}

pub(super) fn batches(file: Bytes, roots: &[usize]) -> Result<Batches> {
    let builder = ArrowReaderBuilder::try_new(file)?;
    let root = builder.file_metadata().root_data_type();
    let projection =
        ProjectionMask::roots(root, roots.iter().map(|position| root.children()[*position].data_type().column_index()));
    let builder = builder.with_projection(projection).with_batch_size(BATCH_ROWS);
    let schema =
        Schema::new(builder.schema().fields().iter().map(|field| with_wide_timestamps(field)).collect::<Vec<_>>());
    Ok(Box::new(builder.with_schema(Arc::new(schema)).build().map(|batch| Ok(batch?))))
}

fn with_wide_timestamps(field: &Field) -> Field {
    crate::iceberg::cast::with_leaves(field, &|leaf| {
        if matches!(leaf, DataType::Timestamp(..)) { TIMESTAMP } else { leaf.clone() }
    })
}

pub(super) fn timestamps(array: &ArrayRef, unit: TimeUnit, data_type: &DataType) -> Result<ArrayRef> {
    let divisor = if unit == TimeUnit::Nanosecond { 1 } else { 1000 };
    let ticks = array
        .as_primitive::<Decimal128Type>()
        .try_unary::<_, Int64Type, _>(|nanos| i64::try_from(nanos.div_euclid(divisor)));
    Ok(arrow::compute::cast(&ticks.map_err(|_| ErrorKind::Corrupt.error("a timestamp is out of range"))?, data_type)?)
}
