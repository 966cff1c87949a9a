//! One new snapshot: its manifests, its summary, and the rules for moving it past other writers' commits.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use ::iceberg::TableUpdate;
use ::iceberg::io::FileIO;
use ::iceberg::spec::{
    DataFile, FormatVersion, ManifestContentType, ManifestFile, ManifestList, ManifestListWriter, ManifestWriter,
    Operation, PartitionSpec, Snapshot, SnapshotSummaryCollector, Summary, TableMetadata, UNASSIGNED_SEQUENCE_NUMBER,
};
use futures::{StreamExt, TryStreamExt};
use parking_lot::Mutex;
use uuid::Uuid;

use super::commit::{Change, Target, move_main, updated};
use super::layout::LayoutIds;
use super::manifest::Partitioning;
use super::{ledger, strict_metadata};
use crate::catalog::TableId;
use crate::error::{Error, ErrorKind, Result, decoding};
use crate::iceberg::read::avro::AvroFile;
use crate::iceberg::table::Table;

const REQUESTS_IN_FLIGHT: usize = 16;

/// Each running total in a snapshot's summary, and the figures that add to it and take from it.
const TOTALS: [[&str; 3]; 6] = [
    ["total-records", "added-records", "deleted-records"],
    ["total-data-files", "added-data-files", "deleted-data-files"],
    ["total-files-size", "added-files-size", "removed-files-size"],
    ["total-delete-files", "added-delete-files", "removed-delete-files"],
    ["total-position-deletes", "added-position-deletes", "removed-position-deletes"],
    ["total-equality-deletes", "added-equality-deletes", "removed-equality-deletes"],
];

#[derive(Debug)]
pub(crate) enum Mode {
    Append,
    /// All rows give way to the new ones, after these changes to the columns, partitioning, order and properties.
    Replace(Vec<TableUpdate>),
}

#[derive(Debug)]
pub(crate) struct Write {
    pub target: Target,
    mode: Mode,
    /// With the changes of a replace.
    pub metadata: Arc<TableMetadata>,
    snapshot_id: i64,
    uuid: Uuid,
    manifests_written: AtomicUsize,
    written: Mutex<Vec<String>>,
    may_be_live: AtomicBool,
    /// These go into both the snapshot's summary and the table's properties.
    records: Mutex<HashMap<String, String>>,
}

/// A write whose data files and their manifest are in storage.
struct Ready<'a> {
    write: &'a Write,
    manifest: Option<ManifestFile>,
    added: HashMap<String, String>,
}

impl Write {
    pub fn new(target: Target, mode: Mode) -> Result<Self> {
        let (uuid, mut metadata) = (Uuid::new_v4(), strict_metadata(&target.table)?);
        if let Mode::Replace(updates) = &mode {
            metadata = Arc::new(updated(&metadata, updates)?);
        }
        let (high, low) = uuid.as_u64_pair();
        let (manifests_written, written, may_be_live, records) = Default::default();
        Ok(Self {
            target,
            mode,
            metadata,
            snapshot_id: ((high ^ low) >> 1) as i64,
            uuid,
            manifests_written,
            written,
            may_be_live,
            records,
        })
    }

    pub(super) fn table(&self) -> &Table {
        &self.target.table
    }

    fn new_location(&self, folder: &str, name: String) -> String {
        let location = match self.metadata.properties().get(&format!("write.{folder}.path")) {
            Some(own) => format!("{}/{name}", own.trim_end_matches('/')),
            None => format!("{}/{folder}/{name}", self.metadata.location()),
        };
        self.written.lock().push(location.clone());
        location
    }

    /// Partitions get no folders: SeaweedFS refuses many of the names that they would have.
    pub(super) fn new_data_location(&self) -> String {
        self.new_location("data", format!("{}.parquet", Uuid::new_v4()))
    }

    /// SeaweedFS takes few names in the metadata folder, and this is one.
    pub(super) fn new_manifest_location(&self) -> String {
        self.new_location("metadata", format!("{}-m{}.avro", self.uuid, self.manifests_written.fetch_add(1, Relaxed)))
    }

    pub fn record(&self, key: &str, value: String) {
        self.records.lock().insert(key.into(), value);
    }

    /// Removes what was written, unless it may be live.
    pub async fn abandon(&self) {
        self.discard_all_but(&[]).await
    }

    pub async fn discard_all_but(&self, kept: &[DataFile]) {
        if self.may_be_live.load(Relaxed) {
            return;
        }
        let delete = async |file: String| match self.table().storage.delete(&file).await {
            // S3 Tables allows no deletes, and clears unreferenced files by itself.
            Err(error) if error.kind != ErrorKind::Io => Err(error),
            _ => Ok(()),
        };
        let kept: HashSet<_> = kept.iter().map(DataFile::file_path).collect();
        let files: Vec<_> = self.written.lock().extract_if(.., |file| !kept.contains(file.as_str())).collect();
        futures::stream::iter(files).map(Ok).try_for_each_concurrent(REQUESTS_IN_FLIGHT, delete).await.ok();
    }

    /// Returns the new snapshot's id. An append with no rows and nothing to record makes none.
    pub async fn commit(&self, files: Vec<DataFile>) -> Result<Option<i64>> {
        if files.is_empty() && matches!(self.mode, Mode::Append) && self.records.lock().is_empty() {
            return Ok(None);
        }
        let partitioning = Partitioning::new(self.metadata.current_schema(), self.metadata.default_partition_spec())?;
        // Told of partitions, the collector writes out their values, and panics on a time before 1970.
        let (schema, spec) = (self.metadata.current_schema(), &Arc::new(PartitionSpec::unpartition_spec()));
        let partitions = files.iter().map(DataFile::partition).collect::<HashSet<_>>().len();
        let (mut added, mut manifest) = (SnapshotSummaryCollector::default(), None);
        files.iter().for_each(|file| added.add_file(file, Arc::clone(schema), Arc::clone(spec)));
        if !files.is_empty() {
            let add = |writer: &mut ManifestWriter| {
                files.into_iter().try_for_each(|file| writer.add_file(file, UNASSIGNED_SEQUENCE_NUMBER))
            };
            manifest = Some(self.write_manifest(&partitioning, ManifestContentType::Data, add).await?);
        }
        let mut added = added.build();
        added.insert("changed-partition-count".into(), partitions.to_string());
        self.target.commit(&Ready { write: self, manifest, added }).await?;
        Ok(Some(self.snapshot_id))
    }

    async fn write_manifest(
        &self,
        partitioning: &Partitioning,
        content: ManifestContentType,
        fill: impl FnOnce(&mut ManifestWriter) -> ::iceberg::Result<()>,
    ) -> Result<ManifestFile> {
        let location = self.new_manifest_location();
        let (manifest, bytes) =
            partitioning.write(&location, (self.snapshot_id, self.metadata.format_version(), content), fill).await?;
        self.table().storage.write(&location, bytes).await?;
        Ok(manifest)
    }

    /// A manifest that records the files of `old` as removed, which is how incremental readers and clean-up learn of it.
    async fn removal_of(&self, old: ManifestFile) -> Result<ManifestFile> {
        let bytes = self.table().storage.read(&old.manifest_path).await?;
        let (partitioning, entries) =
            decoding(&old.manifest_path, || Partitioning::read(bytes, old.partition_spec_id))?;
        let remove = |writer: &mut ManifestWriter| {
            entries.iter().filter(|entry| entry.is_alive()).try_for_each(|entry| {
                let [data, file] = [entry.sequence_number, entry.file_sequence_number]
                    .map(|number| number.unwrap_or(old.sequence_number));
                writer.add_delete_file(entry.data_file().clone(), data, Some(file))
            })
        };
        self.write_manifest(&partitioning, old.content, remove).await
    }

    /// Refuses to build on a table in which others have done what this write would lose or garble.
    fn check_rebase(&self, base: &Table) -> Result<()> {
        let (first, now, id) = (&self.table().metadata, &base.metadata, &self.target.id);
        let stop = |what: &str| {
            Err(ErrorKind::Conflict
                .error(format!("Someone else {what} {id} during the write, so nothing was changed"))
                .hint("Look at the table, then run the statement again."))
        };
        let is_replace = matches!(self.mode, Mode::Replace(_));

        let last_change = now
            .ancestry()
            .find(|snapshot| Some(snapshot.snapshot_id) == first.current_snapshot_id || !snapshot.is_compaction());
        if is_replace && last_change.map(|snapshot| snapshot.snapshot_id) != first.current_snapshot_id {
            return stop("added or changed rows in");
        }
        if self.records.lock().contains_key(ledger::KEY) && ledger::pointer(first) != ledger::pointer(now) {
            return stop("loaded files into");
        }
        let [old, new] = [first, now].map(|metadata| metadata.current_fields());
        let has_lost_columns = old.iter().any(|field| !new.iter().any(|other| other.id == field.id));
        let has_new_demands =
            new.iter().any(|field| field.required && !old.iter().any(|other| other.id == field.id && other.required));
        let is_relaid = old != new
            || first.default_spec_id != now.default_spec_id
            || first.schemas.len() != now.schemas.len()
            || first.specs.len() != now.specs.len();
        if has_lost_columns || has_new_demands || (is_replace && is_relaid) {
            return stop("changed the columns of");
        }
        Ok(())
    }
}

/// The current snapshot's manifests, without those that only record removals.
pub(super) async fn live_manifests(table: &Table, metadata: &TableMetadata) -> Result<Vec<ManifestFile>> {
    let Some(snapshot) = metadata.current_snapshot() else { return Ok(Vec::new()) };
    let bytes = table.storage.read(snapshot.manifest_list()).await?;
    decoding(snapshot.manifest_list(), || {
        // This refuses a list that is cut short, whose tail the new snapshot would lose.
        AvroFile::open(bytes.clone())?;
        let all = ManifestList::parse_with_version(&bytes, metadata.format_version())?.consume_entries();
        Ok(all.into_iter().filter(|manifest| manifest.has_added_files() || manifest.has_existing_files()).collect())
    })
}

impl Ready<'_> {
    fn summary(&self, base: &Table) -> Summary {
        let (mut figures, is_replace) = (self.added.clone(), matches!(self.write.mode, Mode::Replace(_)));
        for [total, added, removed] in TOTALS {
            let before = base.metadata.current_snapshot().map_or(Some(0), |parent| parent.total(total));
            let added: u64 = figures.get(added).and_then(|count| count.parse().ok()).unwrap_or(0);
            figures.extend(
                before.filter(|count| is_replace && *count > 0).map(|count| (removed.into(), count.to_string())),
            );
            figures.extend(
                if is_replace { Some(0) } else { before }.map(|kept| (total.into(), (kept + added).to_string())),
            );
        }
        let operation = match (is_replace, &self.manifest) {
            (false, _) => Operation::Append,
            (true, Some(_)) => Operation::Overwrite,
            (true, None) => Operation::Delete,
        };
        Summary { operation, additional_properties: figures }
    }
}

impl Change for Ready<'_> {
    async fn on(&self, base: &Table, attempt: u32) -> Result<Vec<TableUpdate>> {
        let (write, metadata, mut summary) = (self.write, strict_metadata(base)?, self.summary(base));
        write.check_rebase(base)?;
        let (id, parent_id, sequence_number) =
            (write.snapshot_id, metadata.current_snapshot_id(), metadata.next_sequence_number());
        let (before, after) = (LayoutIds::of(&metadata), LayoutIds::of(&write.metadata));
        let (mut updates, schema_id, old) = match &write.mode {
            Mode::Append => (Vec::new(), metadata.current_schema_id(), live_manifests(base, &metadata).await?),
            Mode::Replace(updates) if before == after => {
                let removals =
                    futures::stream::iter(live_manifests(base, &metadata).await?).map(|old| write.removal_of(old));
                (
                    updates.clone(),
                    metadata.current_schema_id(),
                    removals.buffered(REQUESTS_IN_FLIGHT).try_collect().await?,
                )
            }
            // Readers fail on a manifest that is partitioned by a column which is gone, even one of removals.
            Mode::Replace(updates) => {
                summary.additional_properties.extend([before.to_summary()]);
                (updates.clone(), write.metadata.current_schema_id(), Vec::new())
            }
        };

        let (memory, location) = (
            FileIO::new_with_memory(),
            write.new_location("metadata", format!("snap-{id}-{attempt}-{}.avro", write.uuid)),
        );
        let (output, first_row_id) = (memory.new_output(&location)?.writer().await?, metadata.next_row_id());
        let mut writer = match metadata.format_version() {
            FormatVersion::V1 => ManifestListWriter::v1(output, id, parent_id),
            FormatVersion::V2 => ManifestListWriter::v2(output, id, parent_id, sequence_number),
            FormatVersion::V3 => ManifestListWriter::v3(output, id, parent_id, sequence_number, Some(first_row_id)),
        };
        writer.add_manifests(self.manifest.clone().into_iter().chain(old))?;
        let next_row_id = writer.next_row_id();
        writer.close().await?;
        base.storage.write(&location, memory.new_input(&location)?.read().await?).await?;

        let records = write.records.lock().clone();
        updates.extend(ledger::catching_up(&base.metadata, parent_id).filter(|_| !records.contains_key(ledger::KEY)));
        summary.additional_properties.extend(records.clone());
        updates.extend((!records.is_empty()).then_some(TableUpdate::SetProperties { updates: records }));
        let snapshot = Snapshot::builder()
            .with_snapshot_id(id)
            .with_parent_snapshot_id(parent_id)
            .with_sequence_number(sequence_number)
            // Time travel by timestamp needs each snapshot to be later than the one before.
            .with_timestamp_ms(chrono::Utc::now().timestamp_millis().max(metadata.last_updated_ms() + 1))
            .with_manifest_list(location)
            .with_summary(summary)
            .with_schema_id(schema_id);
        let snapshot = match next_row_id {
            Some(next) => snapshot.with_row_range(first_row_id, next - first_row_id).build(),
            None => snapshot.build(),
        };
        updates.extend([TableUpdate::AddSnapshot { snapshot }, move_main(base, id)]);
        Ok(updates)
    }

    fn shows_in(&self, table: &Table) -> bool {
        table.metadata.snapshot(self.write.snapshot_id).is_some()
    }

    fn in_doubt(&self, table: &TableId, reason: &str) -> Error {
        let what = if matches!(self.write.mode, Mode::Append) { "added to" } else { "replaced in" };
        ErrorKind::CommitUnknown.error(format!("The rows may or may not have been {what} {table}: {reason}")).hint(
            format!(
                "Before running this again, look for snapshot {} in \"{}$snapshots\".",
                self.write.snapshot_id, table.name
            ),
        )
    }

    fn may_be_live(&self, may_be: bool) {
        self.write.may_be_live.store(may_be, Relaxed);
    }
}
