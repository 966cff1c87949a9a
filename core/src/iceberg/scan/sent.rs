//! A table and its scan, as a cluster's executors get them.

use std::sync::Arc;

use datafusion::physical_plan::ExecutionPlan;
use serde::{Deserialize, Serialize};

use super::{FileTask, IcebergProvider, Scan, ScanExec};
use crate::error::{ErrorKind, Result};
use crate::iceberg::table::Table;
use crate::runtime::{Memory, Meter};
use crate::storage::{FileShare, ScannedFile, Storage};

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct SentTable {
    metadata: String,
    found_at: Option<String>,
    old_roots: Vec<String>,
    snapshot_id: Option<i64>,
    schema_id: Option<i32>,
    uses_statistics: bool,
    only: Option<std::collections::HashSet<String>>,
}

impl IcebergProvider {
    pub fn to_send(&self) -> SentTable {
        let Table { metadata, found_at, old_roots, .. } = self.table();
        let schema = metadata
            .schemas
            .iter()
            .find(|(_, fields)| fields.iter().eq(self.columns.iter().map(|column| &column.field)));
        SentTable {
            metadata: String::from_utf8_lossy(&metadata.json).into(),
            found_at: found_at.clone(),
            old_roots: old_roots.clone(),
            snapshot_id: self.snapshot_id,
            schema_id: schema.map(|(id, _)| *id),
            uses_statistics: self.uses_statistics,
            only: self.only.clone(),
        }
    }
}

impl SentTable {
    pub fn open(&self, storage: Storage, memory: Arc<Memory>, meter: Arc<Meter>) -> Result<IcebergProvider> {
        let table = Table::new(self.metadata.clone().into(), "the plan", storage, memory, meter)?;
        let table = Arc::new(Table { found_at: self.found_at.clone(), old_roots: self.old_roots.clone(), ..table });
        let fields = self
            .schema_id
            .and_then(|id| table.metadata.schemas.get(&id))
            .ok_or_else(|| ErrorKind::Internal.error("The plan names no schema of the table"))?;
        Ok(IcebergProvider {
            only: self.only.clone(),
            ..IcebergProvider::with_fields(Arc::clone(&table), self.snapshot_id, fields, self.uses_statistics)
        })
    }
}

impl ScanExec {
    pub fn files(&self) -> Vec<ScannedFile> {
        let can_split = |task: &FileTask| task.file.format == "PARQUET" && self.scan.limit.is_none();
        self.scan
            .files
            .iter()
            .map(|task| ScannedFile { path: task.file.path.clone(), size: task.file.size, can_split: can_split(task) })
            .collect()
    }

    /// `None` if it does not read all of these.
    pub fn only(&self, share: &[FileShare]) -> Option<Arc<dyn ExecutionPlan>> {
        let picked = FileShare::pick(share, self.scan.files.iter(), |task| &task.file.path)?;
        let files = picked
            .into_iter()
            .map(|(task, share)| FileTask { part: (share.part, share.parts), ..task.clone() })
            .collect();
        Some(Arc::new(Self::new(Scan { files, ..Scan::clone(&self.scan) }, 1)))
    }
}
