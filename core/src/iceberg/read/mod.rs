//! Decodes one data or delete file into the table's columns, matched by field id.

pub(super) mod avro;
mod conform;
pub(super) mod dictionary;
mod ids;
mod number_lists;
mod orc;
pub(crate) mod parquet;

use std::collections::HashMap;
use std::sync::Arc;

use ::iceberg::spec::NestedFieldRef;
use arrow::array::{Array, ArrayData, ArrayRef, RecordBatch};
use arrow::datatypes::DataType;
use bytes::Bytes;
pub(super) use conform::{Conformer, repeat};
use ids::FileIds;

use super::manifest::{Content, ContentFile};
use super::metadata::Metadata;
use super::types::query_field;
use crate::error::{ErrorKind, Result};

pub(super) const BATCH_ROWS: usize = 16_384;

pub(super) type Batches = Box<dyn Iterator<Item = Result<RecordBatch>> + Send>;

/// A top-level field to read, and the Arrow type to read it as.
#[derive(Clone, Debug)]
pub(super) struct Wanted {
    pub field: NestedFieldRef,
    pub data_type: DataType,
}

impl Wanted {
    pub fn new(field: &NestedFieldRef) -> Self {
        Self { field: Arc::clone(field), data_type: query_field(field).data_type().clone() }
    }
}

/// Reads `columns` from a file of any format that is whole in memory. Each item has its row count.
pub(super) fn read_whole(
    metadata: &Metadata,
    file: &ContentFile,
    bytes: Bytes,
    columns: Vec<Wanted>,
) -> Result<impl Iterator<Item = Result<(Vec<ArrayRef>, usize)>> + Send + use<>> {
    let wanted = |ids: &FileIds| match file.content {
        Content::PositionDeletes => (0..ids.children.len().min(2)).collect(),
        _ => ids.positions_of(columns.iter().map(|column| column.field.id)),
    };
    let (mut ids, batches): (FileIds, Batches) = match file.format.as_str() {
        "PARQUET" => {
            let whole = crate::storage::Chunk { offset: 0, bytes };
            let footer = parquet::Footer::parse(&whole, metadata)?;
            let roots = wanted(&footer.ids);
            (footer.ids.select(&roots), footer.decode(vec![whole], None, &roots, None)?)
        }
        "AVRO" => {
            let avro = avro::AvroFile::open(bytes)?;
            let in_parts = |all: RecordBatch| {
                let starts = (0..all.num_rows()).step_by(BATCH_ROWS);
                starts.map(move |start| Ok(all.slice(start, BATCH_ROWS.min(all.num_rows() - start))))
            };
            let (ids, batches) = (avro.ids().or_by_name(metadata), avro.batches());
            (
                ids,
                Box::new(
                    batches
                        .flat_map(move |all| all.map_or_else(|error| vec![Err(error)], |all| in_parts(all).collect())),
                ),
            )
        }
        "ORC" => {
            let ids = orc::ids(&bytes)?.or_by_name(metadata);
            let roots = wanted(&ids);
            (ids.select(&roots), orc::batches(bytes, &roots)?)
        }
        other => return Err(ErrorKind::Unsupported.error(format!("the file format {other} is not supported"))),
    };
    if file.content == Content::PositionDeletes {
        // Some writers leave the reserved ids out.
        for stored in &mut ids.children {
            stored.id = columns.iter().find(|column| column.field.name == stored.name).map(|column| column.field.id);
        }
    }
    let conformer = Conformer::new(metadata, file)?;
    if let Some(absent) =
        columns.iter().find(|column| file.content != Content::Data && ids.position(column.field.id).is_none())
    {
        return Err(ErrorKind::Corrupt.error(format!("it lacks the column {}", absent.field.name)));
    }
    Ok(batches.map(move |batch| {
        let batch = batch?;
        let arrays = columns
            .iter()
            .map(|column| conformer.child(&column.field, &column.data_type, &ids, batch.columns(), batch.num_rows()));
        Ok((arrays.collect::<Result<_>>()?, batch.num_rows()))
    }))
}

/// The bytes that `arrays` keep alive. Batches of one column share their string pages.
pub(super) fn memory_size<'a>(arrays: impl IntoIterator<Item = &'a ArrayRef>) -> usize {
    fn collect(data: &ArrayData, seen: &mut HashMap<usize, usize>) {
        for buffer in data.buffers().iter().chain(data.nulls().map(|nulls| nulls.buffer())) {
            seen.insert(buffer.data_ptr().as_ptr() as usize, buffer.capacity().max(buffer.len()));
        }
        data.child_data().iter().for_each(|child| collect(child, seen));
    }
    let mut seen = HashMap::new();
    arrays.into_iter().for_each(|array| collect(&array.to_data(), &mut seen));
    seen.values().sum()
}
