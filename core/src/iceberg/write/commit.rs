//! Commits new data files as one snapshot: rebased on a conflict, and confirmed by reading it back.

use std::sync::Arc;
use std::time::Duration;

use ::iceberg::io::FileIO;
use ::iceberg::spec::{
    DataFile, FormatVersion, MAIN_BRANCH, ManifestFile, ManifestList, ManifestListWriter, ManifestWriterBuilder,
    Operation, Snapshot, SnapshotReference, SnapshotRetention, SnapshotSummaryCollector, Summary, TableMetadata,
    UNASSIGNED_SEQUENCE_NUMBER,
};
use ::iceberg::{TableRequirement, TableUpdate};
use parking_lot::Mutex;
use uuid::Uuid;

use super::strict_metadata;
use crate::catalog::{Catalog, TableId};
use crate::error::{ErrorKind, Result, decoding};
use crate::iceberg::read::avro::AvroFile;
use crate::iceberg::table::Table;

const MAX_ATTEMPTS: u32 = 12;

/// Each running total in a snapshot's summary, and the figure that adds to it.
const TOTALS: [(&str, &str); 6] = [
    ("total-records", "added-records"),
    ("total-data-files", "added-data-files"),
    ("total-files-size", "added-files-size"),
    ("total-delete-files", "added-delete-files"),
    ("total-position-deletes", "added-position-deletes"),
    ("total-equality-deletes", "added-equality-deletes"),
];

#[derive(Debug)]
pub(crate) struct Append {
    catalog: Arc<dyn Catalog>,
    id: TableId,
    pub(super) table: Arc<Table>,
    pub metadata: Arc<TableMetadata>,
    snapshot_id: i64,
    uuid: Uuid,
    /// Files to remove if the write fails. `None` from when a commit may have made them live.
    uncommitted: Mutex<Option<Vec<String>>>,
}

impl Append {
    pub fn new(catalog: Arc<dyn Catalog>, id: TableId, table: Arc<Table>) -> Result<Self> {
        let uuid = Uuid::new_v4();
        let (high, low) = uuid.as_u64_pair();
        let metadata = strict_metadata(&table)?;
        Ok(Self {
            catalog,
            id,
            table,
            metadata,
            snapshot_id: ((high ^ low) >> 1) as i64,
            uuid,
            uncommitted: Mutex::new(Some(Vec::new())),
        })
    }

    fn new_location(&self, folder: &str, name: String) -> String {
        let location = match self.metadata.properties().get(&format!("write.{folder}.path")) {
            Some(own) => format!("{}/{name}", own.trim_end_matches('/')),
            None => format!("{}/{folder}/{name}", self.metadata.location()),
        };
        self.uncommitted.lock().iter_mut().for_each(|files| files.push(location.clone()));
        location
    }

    /// Partitions get no folders: SeaweedFS refuses many of the names that they would have.
    pub(super) fn new_data_location(&self) -> String {
        self.new_location("data", format!("{}.parquet", Uuid::new_v4()))
    }

    /// Removes what was written, unless it may be live. Returns whether it surely is not.
    pub async fn abandon(&self) -> bool {
        let Some(files) = self.uncommitted.lock().take() else { return false };
        for file in files {
            // S3 Tables allows no deletes, and clears unreferenced files by itself.
            if self.table.storage.delete(&file).await.is_err_and(|error| error.kind != ErrorKind::Io) {
                break;
            }
        }
        true
    }

    pub async fn commit(&self, files: Vec<DataFile>) -> Result<()> {
        if files.is_empty() {
            return Ok(());
        }
        let mut added = SnapshotSummaryCollector::default();
        files.iter().for_each(|file| {
            added.add_file(
                file,
                Arc::clone(self.metadata.current_schema()),
                Arc::clone(self.metadata.default_partition_spec()),
            )
        });
        let manifest = self.write_manifest(files).await?;
        let mut base = Arc::clone(&self.table);
        for attempt in 1..=MAX_ATTEMPTS {
            let (requirements, updates) = self.prepare(&base, &manifest, &added, attempt).await?;
            let written = self.uncommitted.lock().take();
            let answer = self.catalog.commit(&self.id, requirements, updates).await;
            let was_refused = answer
                .as_ref()
                .is_err_and(|error| !matches!(error.kind, ErrorKind::Network | ErrorKind::Server | ErrorKind::Io));
            if was_refused {
                *self.uncommitted.lock() = written;
            }
            match answer {
                Err(conflict) if conflict.kind == ErrorKind::Conflict => {
                    tokio::time::sleep(Duration::from_millis(fastrand::u64(..25 << attempt.min(6)))).await;
                    base = self.reload().await?;
                }
                Err(refusal) if was_refused => return Err(refusal),
                answer => return self.confirm(answer).await,
            }
        }
        Err(ErrorKind::Conflict
            .error(format!("Other writers kept changing {}, so nothing was added", self.id))
            .hint("Run the statement again."))
    }

    /// Only the table can tell: an error may follow a commit, and SeaweedFS 4.18 can lose one it accepted.
    async fn confirm(&self, answer: Result<()>) -> Result<()> {
        let reason = match (self.reload().await, answer) {
            (Ok(table), _) if table.metadata.snapshot(self.snapshot_id).is_some() => return Ok(()),
            (Ok(_), Ok(())) => "the catalog accepted the commit, but the table does not show it".to_owned(),
            (Err(error), Ok(())) | (_, Err(error)) => error.message,
        };
        Err(ErrorKind::CommitUnknown
            .error(format!("The rows may or may not have been added to {}: {reason}", self.id))
            .hint(format!(
                "Before running this again, look for snapshot {} in \"{}$snapshots\".",
                self.snapshot_id, self.id.name
            )))
    }

    async fn reload(&self) -> Result<Arc<Table>> {
        let Table { storage, memory, meter, .. } = &*self.table;
        let gone = || ErrorKind::NotFound.error(format!("Table {} was dropped during the write", self.id));
        let loaded = self.catalog.load_table(&self.id, meter).await?.ok_or_else(gone)?;
        let table = Table::new(
            loaded.metadata,
            &loaded.metadata_location,
            storage.clone(),
            Arc::clone(memory),
            Arc::clone(meter),
        )?;
        if table.metadata.uuid == self.table.metadata.uuid { Ok(Arc::new(table)) } else { Err(gone()) }
    }

    async fn write_manifest(&self, files: Vec<DataFile>) -> Result<ManifestFile> {
        let (memory, location) =
            (FileIO::new_with_memory(), self.new_location("metadata", format!("{}-m0.avro", self.uuid)));
        let (schema, spec) =
            (Arc::clone(self.metadata.current_schema()), (**self.metadata.default_partition_spec()).clone());
        let builder = ManifestWriterBuilder::new(memory.new_output(&location)?, Some(self.snapshot_id), schema, spec);
        let mut writer = match self.metadata.format_version() {
            FormatVersion::V1 => builder.build_v1(),
            FormatVersion::V2 => builder.build_v2_data(),
            FormatVersion::V3 => builder.build_v3_data(),
        };
        files.into_iter().try_for_each(|file| writer.add_file(file, UNASSIGNED_SEQUENCE_NUMBER))?;
        let manifest = writer.write_manifest_file().await?;
        self.table.storage.write(&location, memory.new_input(&location)?.read().await?).await?;
        Ok(manifest)
    }

    /// Writes the manifest list for a snapshot on top of `base`, and returns the commit for it.
    async fn prepare(
        &self,
        base: &Table,
        manifest: &ManifestFile,
        added: &SnapshotSummaryCollector,
        attempt: u32,
    ) -> Result<(Vec<TableRequirement>, Vec<TableUpdate>)> {
        let metadata = strict_metadata(base)?;
        let (parent, version) = (metadata.current_snapshot(), metadata.format_version());
        let (parent_id, sequence_number) = (metadata.current_snapshot_id(), metadata.next_sequence_number());
        let mut manifests = vec![manifest.clone()];
        if let Some(parent) = parent {
            let bytes = base.storage.read(parent.manifest_list()).await?;
            manifests.extend(decoding(parent.manifest_list(), || {
                // This refuses a list that is cut short, whose tail the new snapshot would lose.
                AvroFile::open(bytes.clone())?;
                Ok(ManifestList::parse_with_version(&bytes, version)?.consume_entries())
            })?);
        }

        let memory = FileIO::new_with_memory();
        let location = self.new_location("metadata", format!("snap-{}-{attempt}-{}.avro", self.snapshot_id, self.uuid));
        let output = memory.new_output(&location)?.writer().await?;
        let mut writer = match version {
            FormatVersion::V1 => ManifestListWriter::v1(output, self.snapshot_id, parent_id),
            FormatVersion::V2 => ManifestListWriter::v2(output, self.snapshot_id, parent_id, sequence_number),
            FormatVersion::V3 => ManifestListWriter::v3(
                output,
                self.snapshot_id,
                parent_id,
                sequence_number,
                Some(metadata.next_row_id()),
            ),
        };
        writer.add_manifests(manifests.into_iter())?;
        let next_row_id = writer.next_row_id();
        writer.close().await?;
        self.table.storage.write(&location, memory.new_input(&location)?.read().await?).await?;

        let mut summary = added.build();
        for (total, addition) in TOTALS {
            let before = base.metadata.current_snapshot().map_or(Some(0), |parent| parent.total(total));
            let addition: u64 = summary.get(addition).and_then(|count| count.parse().ok()).unwrap_or(0);
            summary.extend(before.map(|before| (total.to_owned(), (before + addition).to_string())));
        }
        let snapshot = Snapshot::builder()
            .with_snapshot_id(self.snapshot_id)
            .with_parent_snapshot_id(parent_id)
            .with_sequence_number(sequence_number)
            // Time travel by timestamp needs each snapshot to be later than the one before.
            .with_timestamp_ms(chrono::Utc::now().timestamp_millis().max(metadata.last_updated_ms() + 1))
            .with_manifest_list(location)
            .with_summary(Summary { operation: Operation::Append, additional_properties: summary })
            .with_schema_id(metadata.current_schema_id());
        let snapshot = match next_row_id {
            Some(next) => snapshot.with_row_range(metadata.next_row_id(), next - metadata.next_row_id()).build(),
            None => snapshot.build(),
        };
        let requirements = vec![
            TableRequirement::UuidMatch { uuid: metadata.uuid() },
            TableRequirement::RefSnapshotIdMatch { r#ref: MAIN_BRANCH.into(), snapshot_id: parent_id },
        ];
        let reference = SnapshotReference::new(self.snapshot_id, main_retention(base));
        Ok((
            requirements,
            vec![
                TableUpdate::AddSnapshot { snapshot },
                TableUpdate::SetSnapshotRef { ref_name: MAIN_BRANCH.into(), reference },
            ],
        ))
    }
}

/// Moving a branch also sets its retention, so the current one is sent back.
fn main_retention(table: &Table) -> SnapshotRetention {
    let main = table.metadata.refs.get(MAIN_BRANCH);
    SnapshotRetention::branch(
        main.and_then(|main| main.min_snapshots_to_keep),
        main.and_then(|main| main.max_snapshot_age_ms),
        None,
    )
}
