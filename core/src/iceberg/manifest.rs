//! Manifest lists and manifests. They stay in Arrow form, and bounds are decoded only when asked for.

use std::ops::Range;
use std::sync::Arc;

use ::iceberg::spec::Transform;
use arrow::array::{Array, ArrayRef, AsArray, StructArray};
use arrow::datatypes::{DataType, Int32Type, Int64Type};
use datafusion::common::ScalarValue;
use futures::{StreamExt, TryStreamExt};

use super::metadata::{PartitionField, Snapshot};
use super::read::avro::AvroFile;
use super::read::memory_size;
use super::table::Table;
use super::values;
use crate::error::{ErrorKind, Result, decoding};
use crate::runtime;

const MANIFESTS_IN_FLIGHT: usize = 256;
const DELETED: i64 = 2;

#[derive(Debug)]
pub(super) struct PartitionSummary {
    pub contains_null: bool,
    pub lower: Option<Vec<u8>>,
    pub upper: Option<Vec<u8>>,
}

/// One entry of a manifest list.
#[derive(Debug, Default)]
pub(super) struct ManifestRef {
    pub path: String,
    pub length: Option<i64>,
    /// `None` for a manifest that a v1 snapshot names directly.
    pub spec_id: Option<i32>,
    pub holds_deletes: bool,
    pub sequence_number: i64,
    pub added_snapshot_id: Option<i64>,
    /// Added, existing and deleted.
    pub file_counts: [Option<i64>; 3],
    pub partitions: Vec<PartitionSummary>,
}

impl ManifestRef {
    pub fn live_files(&self) -> Option<i64> {
        Some(self.file_counts[0]? + self.file_counts[1]?)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Content {
    Data,
    PositionDeletes,
    EqualityDeletes,
}

/// A live data or delete file.
#[derive(Debug)]
pub(super) struct ContentFile {
    pub content: Content,
    pub path: String,
    /// In upper case.
    pub format: String,
    pub spec_id: i32,
    /// In the form of [`values::encode`].
    pub partition: Vec<Option<Vec<u8>>>,
    pub rows: u64,
    /// False where an import of Avro files recorded -1, and `rows` is 0.
    pub has_row_count: bool,
    pub size: u64,
    pub sequence_number: i64,
    pub equality_ids: Vec<i32>,
    pub referenced_data_file: Option<String>,
    /// Where a deletion vector lies in its Puffin file.
    pub blob: Option<Range<u64>>,
    metrics: Arc<Metrics>,
    row: usize,
}

/// The per-column maps of a batch of entries.
#[derive(Debug)]
struct Metrics {
    null_counts: Option<ArrayRef>,
    nan_counts: Option<ArrayRef>,
    lower_bounds: Option<ArrayRef>,
    upper_bounds: Option<ArrayRef>,
}

impl ContentFile {
    pub fn null_count(&self, field_id: i32) -> Option<u64> {
        self.count(&self.metrics.null_counts, field_id)
    }

    pub fn nan_count(&self, field_id: i32) -> Option<u64> {
        self.count(&self.metrics.nan_counts, field_id)
    }

    pub fn lower_bound(&self, field_id: i32) -> Option<&[u8]> {
        self.metric(&self.metrics.lower_bounds, field_id)?.bytes()
    }

    pub fn upper_bound(&self, field_id: i32) -> Option<&[u8]> {
        self.metric(&self.metrics.upper_bounds, field_id)?.bytes()
    }

    fn count(&self, map: &Option<ArrayRef>, field_id: i32) -> Option<u64> {
        self.metric(map, field_id)?.integer()?.try_into().ok()
    }

    fn metric<'a>(&self, map: &'a Option<ArrayRef>, field_id: i32) -> Option<Cell<'a>> {
        let (pairs, mut rows) = Cell::new(map.as_ref()?, self.row)?.items()?;
        let [keys, values] = pairs.as_struct_opt()?.columns() else { return None };
        let keys = keys.as_primitive_opt::<Int32Type>()?.values();
        Cell::new(values, rows.find(|row| keys[*row] == field_id)?)
    }
}

/// One value that is not null, read without regard to how wide its writer made it.
#[derive(Clone, Copy)]
struct Cell<'a> {
    array: &'a dyn Array,
    row: usize,
}

impl<'a> Cell<'a> {
    fn new(array: &'a dyn Array, row: usize) -> Option<Self> {
        (array.is_valid(row) && array.data_type() != &DataType::Null).then_some(Self { array, row })
    }

    fn field(self, name: &str) -> Option<Self> {
        Self::new(self.array.as_struct_opt()?.column_by_name(name)?, self.row)
    }

    fn integer(self) -> Option<i64> {
        let long = self.array.as_primitive_opt::<Int64Type>().map(|longs| longs.value(self.row));
        long.or_else(|| Some(self.array.as_primitive_opt::<Int32Type>()?.value(self.row).into()))
    }

    fn bytes(self) -> Option<&'a [u8]> {
        Some(self.array.as_binary_opt::<i32>()?.value(self.row))
    }

    fn items(self) -> Option<(&'a ArrayRef, Range<usize>)> {
        let list = self.array.as_list_opt::<i32>()?;
        Some((list.values(), list.value_offsets()[self.row] as usize..list.value_offsets()[self.row + 1] as usize))
    }

    fn integer_at(self, name: &str) -> Option<i64> {
        self.field(name)?.integer()
    }

    fn text_at(self, name: &str) -> Option<String> {
        Some(self.field(name)?.array.as_string_opt::<i32>()?.value(self.row).to_owned())
    }

    fn list_at(self, name: &str) -> impl Iterator<Item = Self> + use<'a> {
        self.field(name)
            .and_then(Self::items)
            .into_iter()
            .flat_map(|(array, rows)| rows.map(move |row| Self { array, row }))
    }
}

fn required<T>(value: Option<T>, name: &str) -> Result<T> {
    value.ok_or_else(|| ErrorKind::Corrupt.error(format!("an entry has no valid {name}")))
}

pub(super) async fn load_list(table: &Table, snapshot: &Snapshot) -> Result<Arc<Vec<Arc<ManifestRef>>>> {
    if snapshot.key_id.is_some() {
        return Err(ErrorKind::Unsupported.error("Encrypted tables cannot be read"));
    }
    let Some(path) = &snapshot.manifest_list else {
        let paths = snapshot
            .manifests
            .as_ref()
            .ok_or_else(|| ErrorKind::Corrupt.error(format!("Snapshot {} names no manifests", snapshot.snapshot_id)))?;
        return Ok(Arc::new(
            paths.iter().map(|path| Arc::new(ManifestRef { path: path.clone(), ..ManifestRef::default() })).collect(),
        ));
    };
    let key = table.cache_key(path, (0, 0));
    if let Some(list) = table.memory.cached(&key) {
        return Ok(list);
    }
    let location = table.locate(path);
    let bytes = table.file(path, 0).read().await?;
    let list = decoding(&location, || {
        let entries = StructArray::from(AvroFile::open(bytes)?.records()?);
        let list =
            (0..entries.len()).map(|row| list_entry(Cell { array: &entries, row })).collect::<Result<Vec<_>>>()?;
        if list.is_empty() && ["added-data-files", "total-data-files"].iter().any(|key| snapshot.total(key) > Some(0)) {
            return Err(ErrorKind::Corrupt.error("it lists no manifests, but its snapshot has files"));
        }
        Ok(list)
    })?;
    let size = list.iter().map(|entry| 256 + entry.path.len()).sum();
    Ok(table.memory.cache(key, list, size))
}

fn list_entry(entry: Cell) -> Result<Arc<ManifestRef>> {
    let count = |status: &str| {
        entry
            .integer_at(&format!("{status}_files_count"))
            .or_else(|| entry.integer_at(&format!("{status}_data_files_count")))
    };
    let summary = |summary: Cell| PartitionSummary {
        contains_null: summary
            .field("contains_null")
            .and_then(|cell| Some(cell.array.as_boolean_opt()?.value(cell.row)))
            .unwrap_or(true),
        lower: summary.field("lower_bound").and_then(Cell::bytes).map(Vec::from),
        upper: summary.field("upper_bound").and_then(Cell::bytes).map(Vec::from),
    };
    Ok(Arc::new(ManifestRef {
        path: required(entry.text_at("manifest_path"), "manifest_path")?,
        length: entry.integer_at("manifest_length"),
        spec_id: Some(required(entry.integer_at("partition_spec_id"), "partition_spec_id")? as i32),
        holds_deletes: entry.integer_at("content") == Some(1),
        sequence_number: entry.integer_at("sequence_number").unwrap_or(0),
        added_snapshot_id: entry.integer_at("added_snapshot_id"),
        file_counts: ["added", "existing", "deleted"].map(count),
        partitions: entry.list_at("partitions").map(summary).collect(),
    }))
}

/// The live files of `manifests`, in their order.
pub(super) async fn load_files(table: &Arc<Table>, manifests: Vec<Arc<ManifestRef>>) -> Result<Vec<Arc<ContentFile>>> {
    let loads: Vec<_> = manifests.into_iter().map(|manifest| load_manifest(Arc::clone(table), manifest)).collect();
    let manifests: Vec<_> = futures::stream::iter(loads).buffered(MANIFESTS_IN_FLIGHT).try_collect().await?;
    Ok(manifests.iter().flat_map(|files| files.iter().cloned()).collect())
}

async fn load_manifest(table: Arc<Table>, manifest: Arc<ManifestRef>) -> Result<Arc<Vec<Arc<ContentFile>>>> {
    let key = table.cache_key(&manifest.path, (manifest.sequence_number as u64, 0));
    if let Some(files) = table.memory.cached(&key) {
        return Ok(files);
    }
    let bytes = table.file(&manifest.path, 0).read().await?;
    runtime::spawn(runtime::cpu(), async move {
        let (files, size) =
            decoding(&table.locate(&manifest.path), || parse_manifest(&table, &manifest, AvroFile::open(bytes)?))?;
        Ok(table.memory.cache(key, files, size))
    })
    .await
}

fn partition_value(column: &ArrayRef, row: usize) -> Result<Option<Vec<u8>>> {
    let value = match ScalarValue::try_from_array(column, row)? {
        ScalarValue::Union(Some((_, value)), ..) | ScalarValue::Dictionary(_, value) => *value,
        value => value,
    };
    match values::encode(&value) {
        None if !value.is_null() => {
            Err(ErrorKind::Unsupported.error(format!("it has partition values of the type {}", value.data_type())))
        }
        bytes => Ok(bytes),
    }
}

fn parse_manifest(table: &Table, manifest: &ManifestRef, file: AvroFile) -> Result<(Vec<Arc<ContentFile>>, usize)> {
    let spec_id = manifest.spec_id.or_else(|| file.property("partition-spec-id")?.parse().ok()).unwrap_or(0);
    let ids = file.ids();
    let partition_ids = ids.child("data_file").and_then(|file| file.child("partition")).cloned().unwrap_or_default();
    let batch = &StructArray::from(file.records()?);
    if batch.is_empty() && manifest.live_files().is_some_and(|files| files > 0) {
        return Err(ErrorKind::Corrupt.error("it is empty, but the manifest list counts files in it"));
    }
    let mut files = Vec::with_capacity(batch.len());
    let data_files =
        required(batch.column_by_name("data_file").and_then(|column| column.as_struct_opt()), "data_file")?;
    let maps = ["null_value_counts", "nan_value_counts", "lower_bounds", "upper_bounds"]
        .map(|name| data_files.column_by_name(name).cloned());
    let size = memory_size(maps.iter().flatten()) + batch.len() * 2 * size_of::<ContentFile>();
    let [null_counts, nan_counts, lower_bounds, upper_bounds] = maps;
    let metrics = Arc::new(Metrics { null_counts, nan_counts, lower_bounds, upper_bounds });
    let partitions = data_files
        .column_by_name("partition")
        .and_then(|column| column.as_struct_opt())
        .map_or(&[][..], StructArray::columns);
    let is_numbered = table
        .metadata
        .spec(spec_id)?
        .iter()
        .any(|field| field.field_id.and_then(|id| partition_ids.position(id)).is_some());
    let partition_column = |(place, field): (usize, &PartitionField)| {
        let place = if is_numbered { field.field_id.and_then(|id| partition_ids.position(id)) } else { Some(place) };
        match place.and_then(|place| partitions.get(place)) {
            _ if field.transform == Transform::Void => Ok(None),
            None => Err(ErrorKind::Corrupt.error(format!("it has no values for the partition field {}", field.name))),
            column => Ok(column),
        }
    };
    let partitions =
        table.metadata.spec(spec_id)?.iter().enumerate().map(partition_column).collect::<Result<Vec<_>>>()?;
    for row in 0..batch.len() {
        let (entry, file) = (Cell { array: batch, row }, Cell { array: data_files, row });
        if required(entry.integer_at("status").filter(|status| (0..=DELETED).contains(status)), "status")? == DELETED {
            continue;
        }
        let unsigned = |name| file.integer_at(name).and_then(|value| u64::try_from(value).ok());
        files.push(Arc::new(ContentFile {
            content: match file.integer_at("content").unwrap_or(0) {
                0 => Content::Data,
                1 => Content::PositionDeletes,
                2 => Content::EqualityDeletes,
                other => {
                    return Err(
                        ErrorKind::Unsupported.error(format!("it lists a file of the unknown content type {other}"))
                    );
                }
            },
            path: required(file.text_at("file_path"), "file_path")?,
            format: required(file.text_at("file_format"), "file_format")?.to_uppercase(),
            spec_id,
            partition: partitions
                .iter()
                .map(|column| column.map_or(Ok(None), |column| partition_value(column, row)))
                .collect::<Result<_>>()?,
            rows: required(file.integer_at("record_count"), "record_count")?.max(0) as u64,
            has_row_count: unsigned("record_count").is_some(),
            size: required(unsigned("file_size_in_bytes"), "file_size_in_bytes")?,
            sequence_number: entry.integer_at("sequence_number").unwrap_or(manifest.sequence_number),
            equality_ids: file.list_at("equality_ids").filter_map(Cell::integer).map(|id| id as i32).collect(),
            referenced_data_file: file.text_at("referenced_data_file"),
            blob: unsigned("content_offset")
                .zip(unsigned("content_size_in_bytes"))
                .map(|(start, length)| start..start + length),
            metrics: Arc::clone(&metrics),
            row,
        }));
    }
    Ok((files, size))
}
