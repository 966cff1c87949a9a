//! The metadata tables: `"t$snapshots"`, `$history`, `$refs`, `$manifests`, `$files` and `$partitions`.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use ::iceberg::spec::{Datum, Transform, Type};
use arrow::array::{
    ArrayRef, BooleanArray, Int64Array, MapBuilder, RecordBatch, StringArray, StringBuilder, TimestampMicrosecondArray,
};

use super::manifest::{self, Content, ContentFile, ManifestRef};
use super::metadata::{Metadata, PartitionField};
use super::table::{AsOf, Table};
use super::types::{UTC, arrow_primitive};
use super::values;
use crate::error::{ErrorKind, Result};

#[derive(Clone, Copy, Debug)]
pub(crate) enum MetadataTable {
    Snapshots,
    History,
    Refs,
    Manifests,
    Files,
    Partitions,
    /// Made of the table's rows, so the engine plans it as a query.
    Changes,
}

impl MetadataTable {
    /// Splits `orders$files` into the table's name and the metadata table.
    pub fn split(name: &str) -> Option<(&str, Self)> {
        let (table, suffix) = name.rsplit_once('$')?;
        let kind = match suffix.to_lowercase().as_str() {
            "snapshots" => Self::Snapshots,
            "history" => Self::History,
            "refs" => Self::Refs,
            "manifests" => Self::Manifests,
            "files" => Self::Files,
            "partitions" => Self::Partitions,
            "changes" => Self::Changes,
            _ => return None,
        };
        Some((table, kind))
    }

    pub async fn read(self, table: &Arc<Table>, as_of: &AsOf) -> Result<RecordBatch> {
        let metadata = &table.metadata;
        let list = async || -> Result<_> {
            Ok(match table.resolve(as_of)?.0 {
                Some(snapshot) => manifest::load_list(table, snapshot).await?.to_vec(),
                None => Vec::new(),
            })
        };
        let columns = match self {
            Self::Snapshots => snapshots(metadata)?,
            Self::History => history(metadata),
            Self::Refs => refs(metadata),
            Self::Manifests => manifests(&list().await?),
            Self::Files => files(metadata, &manifest::load_files(table, list().await?).await?),
            Self::Changes => return Err(ErrorKind::Internal.error("The changes are not in the metadata")),
            Self::Partitions => partitions(metadata, &manifest::load_files(table, list().await?).await?),
        };
        Ok(RecordBatch::try_from_iter_with_nullable(columns.into_iter().map(|(name, array)| (name, array, true)))?)
    }
}

/// Proves that the table's storage can be read. Returns the file it tried, if there is one.
pub(crate) async fn read_any_data_file(table: &Arc<Table>) -> Result<Option<String>> {
    let Some(snapshot) = table.metadata.current_snapshot() else { return Ok(None) };
    let list = manifest::load_list(table, snapshot).await?;
    let first = list.iter().find(|manifest| !manifest.holds_deletes && manifest.live_files() != Some(0));
    let Some(file) = manifest::load_files(table, first.into_iter().cloned().collect()).await?.pop() else {
        return Ok(None);
    };
    table.storage.read_tail(&table.locate(&file.path), 8).await?;
    Ok(Some(file.path.clone()))
}

type Columns = Vec<(&'static str, ArrayRef)>;

fn longs<T, V: Into<Option<i64>>>(rows: &[T], value: impl Fn(&T) -> V) -> ArrayRef {
    Arc::new(rows.iter().map(|row| value(row).into()).collect::<Int64Array>())
}

fn texts<T, V: Into<Option<String>>>(rows: &[T], value: impl Fn(&T) -> V) -> ArrayRef {
    Arc::new(rows.iter().map(|row| value(row).into()).collect::<StringArray>())
}

fn times<T>(rows: &[T], milliseconds: impl Fn(&T) -> i64) -> ArrayRef {
    Arc::new(
        rows.iter()
            .map(|row| milliseconds(row).checked_mul(1000))
            .collect::<TimestampMicrosecondArray>()
            .with_timezone(UTC),
    )
}

fn snapshots(metadata: &Metadata) -> Result<Columns> {
    let mut rows: Vec<_> = metadata.snapshots.iter().collect();
    rows.sort_by_key(|snapshot| (snapshot.sequence_number, snapshot.timestamp_ms));
    let mut summaries = MapBuilder::new(None, StringBuilder::new(), StringBuilder::new());
    for snapshot in &rows {
        for (key, value) in snapshot.summary().filter(|(key, _)| *key != "operation") {
            summaries.keys().append_value(key);
            summaries.values().append_value(value);
        }
        summaries.append(true)?;
    }
    Ok(vec![
        ("committed_at", times(&rows, |snapshot| snapshot.timestamp_ms)),
        ("snapshot_id", longs(&rows, |snapshot| snapshot.snapshot_id)),
        ("parent_id", longs(&rows, |snapshot| snapshot.parent_snapshot_id)),
        ("sequence_number", longs(&rows, |snapshot| snapshot.sequence_number)),
        ("operation", texts(&rows, |snapshot| snapshot.summary_value("operation"))),
        ("manifest_list", texts(&rows, |snapshot| snapshot.manifest_list.clone())),
        ("summary", Arc::new(summaries.finish())),
    ])
}

fn history(metadata: &Metadata) -> Columns {
    let parents: BTreeMap<_, _> =
        metadata.snapshots.iter().map(|snapshot| (snapshot.snapshot_id, snapshot.parent_snapshot_id)).collect();
    let parent = |id: &i64| *parents.get(id)?;
    let ancestors: HashSet<_> =
        std::iter::successors(metadata.current_snapshot_id, parent).take(parents.len()).collect();
    let rows = &metadata.snapshot_log;
    vec![
        ("made_current_at", times(rows, |entry| entry.timestamp_ms)),
        ("snapshot_id", longs(rows, |entry| entry.snapshot_id)),
        ("parent_id", longs(rows, |entry| parent(&entry.snapshot_id))),
        (
            "is_current_ancestor",
            Arc::new(rows.iter().map(|entry| Some(ancestors.contains(&entry.snapshot_id))).collect::<BooleanArray>()),
        ),
    ]
}

fn refs(metadata: &Metadata) -> Columns {
    let rows: Vec<_> = metadata.refs.iter().collect();
    vec![
        ("name", texts(&rows, |(name, _)| name.to_string())),
        ("type", texts(&rows, |(_, reference)| reference.kind.to_uppercase())),
        ("snapshot_id", longs(&rows, |(_, reference)| reference.snapshot_id)),
    ]
}

fn manifests(rows: &[Arc<ManifestRef>]) -> Columns {
    vec![
        ("content", longs(rows, |manifest| i64::from(manifest.holds_deletes))),
        ("path", texts(rows, |manifest| manifest.path.clone())),
        ("length", longs(rows, |manifest| manifest.length)),
        ("partition_spec_id", longs(rows, |manifest| manifest.spec_id.map(i64::from))),
        ("added_snapshot_id", longs(rows, |manifest| manifest.added_snapshot_id)),
        ("added_files_count", longs(rows, |manifest| manifest.file_counts[0])),
        ("existing_files_count", longs(rows, |manifest| manifest.file_counts[1])),
        ("deleted_files_count", longs(rows, |manifest| manifest.file_counts[2])),
    ]
}

fn files(metadata: &Metadata, rows: &[Arc<ContentFile>]) -> Columns {
    vec![
        ("content", longs(rows, |file| file.content as i64)),
        ("file_path", texts(rows, |file| file.path.clone())),
        ("file_format", texts(rows, |file| file.format.clone())),
        ("spec_id", longs(rows, |file| i64::from(file.spec_id))),
        ("partition", texts(rows, |file| partition_text(metadata, file))),
        ("record_count", longs(rows, |file| file.rows as i64)),
        ("file_size_in_bytes", longs(rows, |file| file.size as i64)),
        ("sequence_number", longs(rows, |file| file.sequence_number)),
    ]
}

fn partitions(metadata: &Metadata, files: &[Arc<ContentFile>]) -> Columns {
    let mut groups: BTreeMap<_, Vec<&ContentFile>> = BTreeMap::new();
    for file in files {
        groups.entry((file.spec_id, partition_text(metadata, file), &file.partition)).or_default().push(file);
    }
    let rows: Vec<_> = groups.into_iter().collect();
    let total = |is_data: bool, amount: fn(&ContentFile) -> u64| {
        longs(&rows, |(_, files)| {
            files.iter().filter(|file| (file.content == Content::Data) == is_data).map(|file| amount(file)).sum::<u64>()
                as i64
        })
    };
    vec![
        ("partition", texts(&rows, |((_, text, _), _)| text.clone())),
        ("spec_id", longs(&rows, |((spec_id, ..), _)| i64::from(*spec_id))),
        ("record_count", total(true, |file| file.rows)),
        ("file_count", total(true, |_| 1)),
        ("total_size", total(true, |file| file.size)),
        ("delete_record_count", total(false, |file| file.rows)),
        ("delete_file_count", total(false, |_| 1)),
    ]
}

/// Such as `day=2026-03-01/region=EU`, or `None` for an unpartitioned file.
fn partition_text(metadata: &Metadata, file: &ContentFile) -> Option<String> {
    let fields = metadata
        .specs
        .get(&file.spec_id)?
        .iter()
        .zip(&file.partition)
        .filter(|(field, _)| field.transform != Transform::Void);
    let parts: Vec<_> = fields
        .map(|(field, value)| {
            format!(
                "{}={}",
                field.name,
                value.as_ref().and_then(|bytes| value_text(metadata, field, bytes)).unwrap_or("null".into())
            )
        })
        .collect();
    (!parts.is_empty()).then(|| parts.join("/"))
}

fn value_text(metadata: &Metadata, field: &PartitionField, bytes: &[u8]) -> Option<String> {
    let source = metadata.path_to(field.source_id?)?.pop()?;
    let Type::Primitive(primitive) = field.transform.result_type(&source.field_type).ok()? else { return None };
    let period = || Some(i64::from_le_bytes(bytes.try_into().ok()?));
    Some(match field.transform {
        Transform::Year => (1970 + period()?).to_string(),
        Transform::Month => format!("{}-{:02}", 1970 + period()?.div_euclid(12), period()?.rem_euclid(12) + 1),
        Transform::Hour => {
            chrono::DateTime::from_timestamp(period()?.checked_mul(3600)?, 0)?.format("%Y-%m-%d-%H").to_string()
        }
        _ => values::to_datum(&values::decode(bytes, &arrow_primitive(&primitive))?, &primitive)
            .as_ref()
            .map(Datum::to_human_string)?,
    })
}
