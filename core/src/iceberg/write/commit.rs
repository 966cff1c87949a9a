//! Sends a change to the catalog, and finds out from the table what became of it.

use std::sync::Arc;
use std::time::Duration;

use ::iceberg::spec::{MAIN_BRANCH, SnapshotReference, SnapshotRetention, TableMetadata};
use ::iceberg::{TableRequirement, TableUpdate};

use crate::catalog::{Catalog, TableId};
use crate::error::{Error, ErrorKind, Result};
use crate::iceberg::table::Table;

const MAX_ATTEMPTS: u32 = 20;
/// A commit whose answer was lost may still be on its way to the catalog.
const PAUSES_MS: [u64; 3] = [0, 200, 600];

/// A table that may be written, as the statement first saw it.
#[derive(Clone, Debug)]
pub(crate) struct Target {
    pub catalog: Arc<dyn Catalog>,
    pub id: TableId,
    pub table: Arc<Table>,
}

pub(super) trait Change {
    /// What to send so that the change lands on top of `base`. An error ends the commit.
    async fn on(&self, base: &Table, attempt: u32) -> Result<Vec<TableUpdate>>;

    fn shows_in(&self, table: &Table) -> bool;

    /// The error for an outcome that cannot be found out.
    fn in_doubt(&self, table: &TableId, reason: &str) -> Error {
        ErrorKind::CommitUnknown
            .error(format!("{table} may or may not have been changed: {reason}"))
            .hint("Look at the table before running this again.")
    }

    /// Told `true` before each request, and `false` again if no request so far can have been applied.
    fn may_be_live(&self, _: bool) {}
}

impl Target {
    /// Returns the table with the change in it. A conflict is rebased; a request with an unknown outcome is never repeated.
    pub(super) async fn commit(&self, change: &impl Change) -> Result<Arc<Table>> {
        let (mut base, mut was_accepted) = (Arc::clone(&self.table), false);
        for attempt in 1..=MAX_ATTEMPTS {
            let (requirements, updates) =
                (unchanged(&*super::strict_metadata(&base)?), change.on(&base, attempt).await?);
            change.may_be_live(true);
            let answer = self.catalog.commit(&self.id, requirements, updates).await;
            was_accepted |= answer.is_ok();
            let latest = match answer {
                Err(conflict) if conflict.kind == ErrorKind::Conflict => {
                    tokio::time::sleep(Duration::from_millis(fastrand::u64(..25 << attempt.min(5)))).await;
                    // A gateway that repeats a request gets a conflict with our own commit.
                    self.reload().await.map_err(|error| match error.kind {
                        ErrorKind::NotFound => error,
                        _ => change.in_doubt(&self.id, &error.message),
                    })?
                }
                Err(refusal) if !refusal.may_have_taken_effect() => {
                    change.may_be_live(was_accepted);
                    return Err(refusal);
                }
                answer => self.confirm(change, &base, answer).await?,
            };
            if change.shows_in(&latest) {
                return Ok(latest);
            }
            change.may_be_live(was_accepted);
            base = latest;
        }
        Err(ErrorKind::Conflict
            .error(format!("Other writers kept changing {}, so this change was not made", self.id))
            .hint("Run the statement again."))
    }

    /// The table once it shows the change, or shows that another commit has taken its place.
    async fn confirm(&self, change: &impl Change, base: &Table, answer: Result<()>) -> Result<Arc<Table>> {
        let mut reason = "the catalog accepted the commit, but the table does not show it".to_owned();
        for pause in PAUSES_MS {
            tokio::time::sleep(Duration::from_millis(pause)).await;
            match self.reload().await {
                Ok(table) if change.shows_in(&table) => return Ok(table),
                // SeaweedFS 4.18 accepts both of two commits that come together, and keeps one.
                Ok(table) if answer.is_ok() && has_rival(&table, base) => return Ok(table),
                Ok(_) => {}
                Err(error) => {
                    reason = error.message;
                    break;
                }
            }
        }
        Err(change.in_doubt(&self.id, &answer.err().map_or(reason, |error| error.message)))
    }

    pub async fn reload(&self) -> Result<Arc<Table>> {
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
}

/// Whether a new snapshot stands directly on the one that was current in `base`.
fn has_rival(table: &Table, base: &Table) -> bool {
    table.metadata.ancestry().any(|snapshot| {
        snapshot.parent_snapshot_id == base.metadata.current_snapshot_id
            && base.metadata.snapshot(snapshot.snapshot_id).is_none()
    })
}

fn unchanged(metadata: &TableMetadata) -> Vec<TableRequirement> {
    vec![
        TableRequirement::UuidMatch { uuid: metadata.uuid() },
        TableRequirement::RefSnapshotIdMatch { r#ref: MAIN_BRANCH.into(), snapshot_id: metadata.current_snapshot_id() },
        TableRequirement::CurrentSchemaIdMatch { current_schema_id: metadata.current_schema_id() },
        TableRequirement::LastAssignedFieldIdMatch { last_assigned_field_id: metadata.last_column_id() },
        TableRequirement::DefaultSpecIdMatch { default_spec_id: metadata.default_partition_spec_id() },
    ]
}

/// Moving a branch also sets its retention, so the current one is sent back.
pub(super) fn move_main(table: &Table, snapshot_id: i64) -> TableUpdate {
    let main = table.metadata.refs.get(MAIN_BRANCH);
    let (count, age) = main.map(|main| (main.min_snapshots_to_keep, main.max_snapshot_age_ms)).unwrap_or_default();
    let reference = SnapshotReference::new(snapshot_id, SnapshotRetention::branch(count, age, None));
    TableUpdate::SetSnapshotRef { ref_name: MAIN_BRANCH.into(), reference }
}

/// The metadata as it would be after `updates`.
pub(super) fn updated(metadata: &TableMetadata, updates: &[TableUpdate]) -> Result<TableMetadata> {
    let builder = updates
        .iter()
        .cloned()
        .try_fold(metadata.clone().into_builder(None), |builder, update| update.apply(builder))?;
    Ok(builder.build()?.metadata)
}
