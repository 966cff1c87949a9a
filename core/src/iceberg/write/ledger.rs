//! The files that `COPY INTO` has loaded into a table.
//!
//! The list is a file of its own. The commit that adds the rows names it in the snapshot, so that a rollback takes it
//! back, and in a property, so that it outlasts the snapshot.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use apache_avro::{Codec, DeflateSettings, Reader, Schema, Writer};
use serde::{Deserialize, Serialize};

use super::Write;
use crate::error::{Error, ErrorKind, Result};
use crate::iceberg::metadata::Metadata;
use crate::iceberg::table::Table;

pub(super) const KEY: &str = "lakelens.loaded-files";
const VERSION: u32 = 1;
const RENEWED_AFTER_MS: i64 = 24 * 3_600_000;

static SCHEMA: LazyLock<Schema> = LazyLock::new(|| {
    let fields = r#"{"name": "path", "type": "string"}, {"name": "version", "type": "string"}, {"name": "after", "type": "long"}"#;
    Schema::parse_str(&format!(r#"{{"type": "record", "name": "Loaded", "fields": [{fields}]}}"#))
        .expect("the schema is valid")
});

#[derive(Debug, Serialize, Deserialize)]
struct Loaded {
    path: String,
    version: String,
    /// The sequence number of the snapshot that the load started from.
    after: i64,
}

#[derive(Default, Serialize, Deserialize)]
struct Pointer {
    version: u32,
    files: usize,
    location: Option<String>,
    written_ms: i64,
    /// The one that this took the place of, without its own.
    before: Option<Box<Self>>,
}

impl Pointer {
    fn parse(text: &str) -> Result<Self> {
        if serde_json::from_str::<serde_json::Value>(text)?["version"].as_u64() > Some(VERSION.into()) {
            return Err(ErrorKind::Unsupported.error("a newer Lakelens wrote it").hint("Upgrade Lakelens."));
        }
        Ok(serde_json::from_str(text)?)
    }
}

#[derive(Default)]
pub(crate) struct Ledger {
    files: BTreeMap<String, Loaded>,
    pointer: Pointer,
}

/// What names the list as of the snapshot `head`, and whether a snapshot told. Without the property there is none, which is how users reset it.
pub(super) fn pointer_at(metadata: &Metadata, head: Option<i64>) -> Option<(String, bool)> {
    let property = metadata.properties.get(KEY)?;
    let history: Vec<_> = metadata.ancestry().skip_while(|snapshot| Some(snapshot.snapshot_id) != head).collect();
    let first_undone = || {
        let later = metadata
            .snapshots
            .iter()
            .filter(|snapshot| history.last().is_none_or(|oldest| snapshot.timestamp_ms > oldest.timestamp_ms));
        let (_, text) =
            later.filter_map(|snapshot| Some((snapshot.timestamp_ms, snapshot.summary_value(KEY)?))).min()?;
        serde_json::to_string(&Pointer::parse(&text).ok()?.before?).ok()
    };
    let told = history.iter().find_map(|snapshot| snapshot.summary_value(KEY)).or_else(first_undone);
    Some(told.map_or((property.clone(), false), |own| (own, true)))
}

pub(super) fn pointer(metadata: &Metadata) -> Option<(String, bool)> {
    pointer_at(metadata, metadata.current_snapshot_id)
}

/// After a rollback to `head`, puts the property right while the snapshots still tell what it should be.
pub(super) fn catching_up(metadata: &Metadata, head: Option<i64>) -> Option<::iceberg::TableUpdate> {
    let (due, _) = pointer_at(metadata, head).filter(|(due, _)| metadata.properties.get(KEY) != Some(due))?;
    Some(::iceberg::TableUpdate::SetProperties { updates: [(KEY.into(), due)].into() })
}

fn damaged(error: apache_avro::Error) -> Error {
    ErrorKind::Corrupt.error(error.to_string())
}

impl Ledger {
    pub async fn read(table: &Table) -> Result<Self> {
        let Some((pointer, is_told)) = pointer(&table.metadata) else { return Ok(Self::default()) };
        let read = async {
            let pointer = Pointer::parse(&pointer)?;
            let Some(location) = &pointer.location else { return Ok((Vec::new(), pointer)) };
            let bytes = table.storage.read(location).await?;
            let rows = Reader::new(&bytes[..]).map_err(damaged)?.map(|row| apache_avro::from_value::<Loaded>(&row?));
            let rows = rows.collect::<Result<Vec<_>, _>>().map_err(damaged)?;
            if rows.len() == pointer.files {
                Ok((rows, pointer))
            } else {
                Err(ErrorKind::Corrupt.error("it is cut short").in_file(location))
            }
        };
        let (mut rows, pointer) = read.await.map_err(|error: Error| {
            let error = error.context("The list of loaded files cannot be read, so nothing was loaded");
            match error.kind {
                ErrorKind::NotFound | ErrorKind::Io | ErrorKind::Corrupt => error.hint(format!(
                    "If it is lost, ALTER TABLE … UNSET TBLPROPERTIES ('{KEY}') takes every file for new."
                )),
                _ => error,
            }
        })?;
        // A load that started from a snapshot of the table's history, and is not in that history, was rolled back.
        if let Some(oldest) = table.metadata.ancestry().last().filter(|oldest| !is_told && oldest.sequence_number > 0) {
            rows.retain(|row| row.after < oldest.sequence_number);
        }
        Ok(Self { files: rows.into_iter().map(|row| (row.path.clone(), row)).collect(), pointer })
    }

    /// As it was when the file was loaded.
    pub fn version_of(&self, path: &str) -> Option<&str> {
        self.files.get(path).map(|row| row.version.as_str())
    }

    /// Services that clear away unreferenced files spare those of the last days, so an old list is written again.
    pub fn is_old(&self) -> bool {
        self.pointer.location.is_some()
            && chrono::Utc::now().timestamp_millis() - self.pointer.written_ms > RENEWED_AFTER_MS
    }

    /// Stores the list with these paths and versions added, as part of `write`.
    pub async fn record(mut self, added: impl Iterator<Item = (String, String)>, write: &Write) -> Result<()> {
        let after = write.table().metadata.current_snapshot().map_or(0, |snapshot| snapshot.sequence_number);
        self.files.extend(added.map(|(path, version)| (path.clone(), Loaded { path, version, after })));
        let mut writer =
            Writer::with_codec(&SCHEMA, Vec::new(), Codec::Deflate(DeflateSettings::default())).map_err(damaged)?;
        writer.extend_ser(self.files.values()).map_err(damaged)?;
        let location = write.new_manifest_location();
        write.table().storage.write(&location, writer.into_inner().map_err(damaged)?.into()).await?;
        let (before, written_ms) = (
            Some(Box::new(Pointer { version: VERSION, before: None, ..self.pointer })),
            chrono::Utc::now().timestamp_millis(),
        );
        write.record(
            KEY,
            serde_json::to_string(&Pointer {
                version: VERSION,
                files: self.files.len(),
                location: Some(location),
                written_ms,
                before,
            })?,
        );
        Ok(())
    }

    /// Has `write` start the table's list anew, if it has one.
    pub fn clear(write: &Write) -> Result<()> {
        if let Some((old, _)) = pointer(&write.table().metadata) {
            let before = Pointer::parse(&old).ok().map(|old| Box::new(Pointer { before: None, ..old }));
            write.record(KEY, serde_json::to_string(&Pointer { version: VERSION, before, ..Pointer::default() })?);
        }
        Ok(())
    }
}
