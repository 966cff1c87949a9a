//! What the table inspector shows. All of it comes from metadata.

use std::collections::BTreeMap;

use ::iceberg::spec::NestedFieldRef;
use arrow::array::{Array, AsArray};
use arrow::datatypes::Int64Type;

use super::browse::{ColumnInfo, query_columns, table_columns};
use crate::engine::{Found, Planner, TableName};
use crate::error::{ErrorKind, Result};
use crate::files::Format;
use crate::iceberg::{AsOf, MetadataTable, Table, types};
use crate::quantity::{bytes, counted};
use crate::sql::{self, quote_name};

const PREVIEW_ROWS: usize = 100;
const SMALL_FILE_BYTES: u64 = 32 << 20;
/// Fewer files or manifests than this cost too little to be worth advice.
const FEW: u64 = 100;

/// A figure is `None` when the table's writer did not record it, and for a view.
#[derive(Clone, Debug, Default)]
pub struct TableInfo {
    pub is_view: bool,
    pub materialized: Option<super::materialize::ViewDefinition>,
    pub columns: Vec<ColumnInfo>,
    /// Rows in data files, before any delete files apply.
    pub rows: Option<u64>,
    pub bytes: Option<u64>,
    pub data_files: Option<u64>,
    pub delete_files: Option<u64>,
    /// Newest first.
    pub snapshots: Vec<SnapshotInfo>,
    /// Each schema's id and how it differs from the one before, newest first.
    pub schema_changes: Vec<(i32, Vec<String>)>,
    pub properties: BTreeMap<String, String>,
    /// Such as `month(purchased_at)`.
    pub partitioning: Vec<String>,
    pub format_version: u8,
    pub location: String,
    /// The query for the first rows, without columns that cannot be read.
    pub preview_sql: String,
}

#[derive(Clone, Debug)]
pub struct SnapshotInfo {
    pub id: i64,
    pub timestamp_ms: i64,
    pub operation: String,
    pub is_current: bool,
    /// Whether the current rows grew from it, so that the table can be rolled back to it.
    pub is_ancestor: bool,
    /// The tags and branches that point at it, but for `main`.
    pub refs: Vec<String>,
    pub added_rows: u64,
    pub removed_rows: u64,
    pub total_rows: Option<u64>,
}

/// What the manifests say of the current files.
#[derive(Clone, Debug, Default)]
pub struct TableLayout {
    /// Each partition's name and rows, most rows first.
    pub partitions: Vec<(String, u64)>,
    /// How many data files are below 2 to the power of each index, and not below the one before.
    pub files_by_size: Vec<u64>,
    pub findings: Vec<Finding>,
}

#[derive(Clone, Debug)]
pub struct Finding {
    pub subject: &'static str,
    pub figure: String,
    /// `None` when all is well.
    pub advice: Option<&'static str>,
}

/// What the reader makes of a call such as `file('a.csv')`.
#[derive(Clone, Debug)]
pub struct FileInfo {
    pub format: Format,
    pub files: u64,
    pub columns: Vec<ColumnInfo>,
    /// For CSV and xlsx: the delimiter, whether there is a header, and the lines above it.
    pub layout: Option<(char, bool, usize)>,
    pub encoding: &'static str,
}

pub(crate) async fn file_info(planner: &Planner, call: &str) -> Result<FileInfo> {
    let columns = query_columns(planner, sql::parse_query(&format!("SELECT * FROM {call}"))?).await?;
    let table =
        planner.file_tables.lock().pop().ok_or_else(|| ErrorKind::Invalid.error("That is not a call for files"))?;
    let (layout, encoding) = table.text().map_or((None, ""), |text| (text.layout(), text.encoding()));
    Ok(FileInfo { format: table.format(), files: table.file_count() as u64, columns, layout, encoding })
}

async fn load(planner: &Planner, name: &TableName) -> Result<Found> {
    let found = planner.load(&planner.attach(&name.connection, None).await?, name).await?;
    found.ok_or_else(|| ErrorKind::NotFound.error(format!("{name} no longer exists, or is not an Iceberg table")))
}

pub(crate) async fn table_info(planner: &Planner, name: &TableName) -> Result<TableInfo> {
    let preview = |columns: &str| format!("SELECT {columns} FROM {name} LIMIT {PREVIEW_ROWS}");
    let Found::Table(table) = load(planner, name).await? else {
        let columns = query_columns(planner, sql::parse_query(&preview("*"))?).await?;
        return Ok(TableInfo { is_view: true, columns, preview_sql: preview("*"), ..TableInfo::default() });
    };
    let metadata = &table.metadata;
    let total = |key| metadata.current_snapshot().map_or(Some(0), |snapshot| snapshot.total(key));
    let unreadable = metadata.current_fields().iter().filter(|field| !types::is_readable(field));
    let unreadable: Vec<_> = unreadable.map(|field| quote_name(&field.name)).collect();
    let earlier = std::iter::once(None).chain(metadata.schemas.values().map(Some));
    let changes = metadata.schemas.iter().zip(earlier).map(|((id, fields), earlier)| match earlier {
        Some(earlier) => (*id, schema_changes(&table, earlier, fields)),
        None => (*id, vec![format!("Began with {}", counted(fields.len() as u64, "column"))]),
    });
    Ok(TableInfo {
        is_view: false,
        materialized: super::materialize::ViewDefinition::of(&metadata.properties).ok().flatten(),
        columns: table_columns(&table),
        rows: total("total-records"),
        bytes: total("total-files-size"),
        data_files: total("total-data-files"),
        delete_files: total("total-delete-files"),
        snapshots: snapshots(&table),
        schema_changes: changes.collect::<Vec<_>>().into_iter().rev().collect(),
        properties: metadata.properties.clone(),
        partitioning: metadata.partitioning(),
        format_version: metadata.format_version,
        location: metadata.location.clone(),
        preview_sql: match &unreadable[..] {
            [] => preview("*"),
            names => preview(&format!("* EXCLUDE ({})", names.join(", "))),
        },
    })
}

fn snapshots(table: &Table) -> Vec<SnapshotInfo> {
    let metadata = &table.metadata;
    let ancestors: std::collections::HashSet<_> = metadata.ancestry().map(|snapshot| snapshot.snapshot_id).collect();
    let mut newest_first: Vec<_> = metadata.snapshots.iter().collect();
    newest_first.sort_by_key(|snapshot| std::cmp::Reverse((snapshot.sequence_number, snapshot.timestamp_ms)));
    let mut all = Vec::new();
    for snapshot in newest_first {
        let refs =
            metadata.refs.iter().filter(|(name, found)| *name != "main" && found.snapshot_id == snapshot.snapshot_id);
        let removed = ["deleted-records", "added-position-deletes", "added-equality-deletes"];
        all.push(SnapshotInfo {
            id: snapshot.snapshot_id,
            timestamp_ms: snapshot.timestamp_ms,
            operation: snapshot.summary_value("operation").unwrap_or_else(|| "commit".into()),
            is_current: metadata.current_snapshot_id == Some(snapshot.snapshot_id),
            is_ancestor: ancestors.contains(&snapshot.snapshot_id),
            refs: refs.map(|(name, _)| name.clone()).collect(),
            added_rows: snapshot.total("added-records").unwrap_or(0),
            removed_rows: removed.into_iter().filter_map(|key| snapshot.total(key)).sum(),
            total_rows: snapshot.total("total-records"),
        });
    }
    all
}

fn schema_changes(table: &Table, earlier: &[NestedFieldRef], later: &[NestedFieldRef]) -> Vec<String> {
    let (mut changes, type_of) = (Vec::new(), |field: &NestedFieldRef| table.metadata.type_name(field));
    for field in later {
        let Some(old) = earlier.iter().find(|old| old.id == field.id) else {
            changes.push(format!("Added {} {}", field.name, type_of(field)));
            continue;
        };
        let (name, need) = (&field.name, if field.required { "required" } else { "optional" });
        changes.extend((old.name != *name).then(|| format!("Renamed {} to {name}", old.name)));
        changes.extend(
            (type_of(old) != type_of(field))
                .then(|| format!("Changed {name} from {} to {}", type_of(old), type_of(field))),
        );
        changes.extend((old.required != field.required).then(|| format!("Made {name} {need}")));
    }
    let dropped = earlier.iter().filter(|old| later.iter().all(|field| field.id != old.id));
    changes.extend(dropped.map(|old| format!("Dropped {}", old.name)));
    changes.extend(changes.is_empty().then(|| "Changed the order or the comments of columns".into()));
    changes
}

pub(crate) async fn table_layout(planner: &Planner, name: &TableName) -> Result<TableLayout> {
    let Found::Table(table) = load(planner, name).await? else { return Ok(TableLayout::default()) };
    let files = MetadataTable::Files.read(&table, &AsOf::Now).await?;
    let manifests = MetadataTable::Manifests.read(&table, &AsOf::Now).await?.num_rows() as u64;
    let [content, rows, sizes] =
        ["content", "record_count", "file_size_in_bytes"].map(|name| files[name].as_primitive::<Int64Type>().values());
    let (partition, mut layout) = (files["partition"].as_string::<i32>(), TableLayout::default());

    // For each partition its rows and its small files.
    let mut partitions: BTreeMap<&str, (u64, u64)> = BTreeMap::new();
    let (mut data_bytes, mut deleted_rows) = (0, 0);
    layout.files_by_size = vec![0; u64::BITS as usize + 1];
    for file in 0..files.num_rows() {
        let (rows, size) = (rows[file] as u64, sizes[file] as u64);
        if content[file] != 0 {
            deleted_rows += rows;
            continue;
        }
        let totals = partitions.entry(if partition.is_valid(file) { partition.value(file) } else { "" }).or_default();
        *totals = (totals.0 + rows, totals.1 + u64::from(size < SMALL_FILE_BYTES));
        layout.files_by_size[size.bit_width() as usize] += 1;
        data_bytes += size;
    }
    let (data_files, all_rows) =
        (layout.files_by_size.iter().sum::<u64>(), partitions.values().map(|totals| totals.0).sum::<u64>());
    let small_files: u64 = partitions.values().map(|totals| totals.1).sum();
    let mergeable: u64 = partitions.values().map(|totals| totals.1.saturating_sub(1)).sum();
    let deleted_share = deleted_rows as f64 / all_rows.max(1) as f64;
    layout.findings = vec![
        Finding {
            subject: "Small files",
            figure: format!(
                "{} of {} under {}, at {} on average",
                crate::quantity::grouped(small_files),
                counted(data_files, "file"),
                bytes(SMALL_FILE_BYTES),
                bytes(data_bytes / data_files.max(1))
            ),
            advice: match (small_files >= FEW && small_files * 2 > data_files, mergeable * 2 > small_files) {
                (false, _) => None,
                (true, true) => Some("Each file costs a request. Compact the table, and write in larger batches."),
                (true, false) => {
                    Some("The partitions are too fine for this much data. Use coarser ones, such as months for days.")
                }
            },
        },
        Finding {
            subject: "Deletes",
            figure: format!(
                "{} in delete files, {:.1}% of the rows",
                counted(deleted_rows, "record"),
                deleted_share * 100.0
            ),
            advice: (deleted_share > 0.1)
                .then_some("Every read has to apply these. Compact the table to fold them into its data files."),
        },
        Finding {
            subject: "Manifests",
            figure: format!("{} for {}", counted(manifests, "manifest"), counted(files.num_rows() as u64, "file")),
            advice: (manifests >= FEW && files.num_rows() as u64 / manifests < FEW)
                .then_some("Planning reads each of them. Rewrite the manifests, or commit less often."),
        },
    ];
    layout.partitions = partitions.into_iter().map(|(name, totals)| (name.to_owned(), totals.0)).collect();
    layout.partitions.sort_by_key(|(_, rows)| std::cmp::Reverse(*rows));
    Ok(layout)
}
