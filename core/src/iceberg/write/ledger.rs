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
}

#[derive(Debug, Default)]
pub(crate) struct Ledger(BTreeMap<String, Loaded>);

/// What names the table's list, and whether a snapshot does. Without the property there is none, which is how users reset it.
pub(super) fn pointer(metadata: &Metadata) -> Option<(String, bool)> {
    let property = metadata.properties.get(KEY)?;
    Some(
        metadata
            .ancestry()
            .find_map(|snapshot| snapshot.summary_value(KEY))
            .map_or((property.clone(), false), |own| (own, true)),
    )
}

/// For a commit that takes back a table's first load.
pub(super) fn empty_pointer() -> Result<String> {
    Ok(serde_json::to_string(&Pointer { version: VERSION, ..Pointer::default() })?)
}

fn damaged(error: apache_avro::Error) -> Error {
    ErrorKind::Corrupt.error(error.to_string())
}

impl Ledger {
    pub async fn read(table: &Table) -> Result<Self> {
        let Some((pointer, is_in_snapshot)) = pointer(&table.metadata) else { return Ok(Self::default()) };
        let read = async {
            let Pointer { version, files, location } = serde_json::from_str(&pointer)?;
            if version > VERSION {
                return Err(ErrorKind::Unsupported.error("a newer Lakelens wrote it").hint("Upgrade Lakelens."));
            }
            let Some(location) = location else { return Ok(Vec::new()) };
            let bytes = table.storage.read(&location).await?;
            let rows = Reader::new(&bytes[..]).map_err(damaged)?.map(|row| apache_avro::from_value::<Loaded>(&row?));
            let rows = rows.collect::<Result<Vec<_>, _>>().map_err(damaged)?;
            if rows.len() == files {
                Ok(rows)
            } else {
                Err(ErrorKind::Corrupt.error("it is cut short").in_file(&location))
            }
        };
        let mut rows = read.await.map_err(|error: Error| {
            let error = error.context("The list of loaded files cannot be read, so nothing was loaded");
            match error.kind {
                ErrorKind::NotFound | ErrorKind::Corrupt => {
                    error.hint(format!("To take every file for new, run ALTER TABLE … UNSET TBLPROPERTIES ('{KEY}')."))
                }
                _ => error,
            }
        })?;
        // A load that started from a snapshot of the table's history, and is not in that history, was rolled back.
        if let Some(oldest) =
            table.metadata.ancestry().last().filter(|oldest| !is_in_snapshot && oldest.sequence_number > 0)
        {
            rows.retain(|row| row.after < oldest.sequence_number);
        }
        Ok(Self(rows.into_iter().map(|row| (row.path.clone(), row)).collect()))
    }

    /// As it was when the file was loaded.
    pub fn version_of(&self, path: &str) -> Option<&str> {
        self.0.get(path).map(|row| row.version.as_str())
    }

    /// Stores the list with these paths and versions added, as part of `write`.
    pub async fn record(mut self, added: impl Iterator<Item = (String, String)>, write: &Write) -> Result<()> {
        let after = write.table().metadata.current_snapshot().map_or(0, |snapshot| snapshot.sequence_number);
        self.0.extend(added.map(|(path, version)| (path.clone(), Loaded { path, version, after })));
        let mut writer = Writer::with_codec(&SCHEMA, Vec::new(), Codec::Deflate(DeflateSettings::default()));
        writer.extend_ser(self.0.values()).map_err(damaged)?;
        let location = write.new_manifest_location();
        write.table().storage.write(&location, writer.into_inner().map_err(damaged)?.into()).await?;
        write.record(
            KEY,
            serde_json::to_string(&Pointer { version: VERSION, files: self.0.len(), location: Some(location) })?,
        );
        Ok(())
    }
}
