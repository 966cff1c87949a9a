//! Asks SeaweedFS whether a table has changed, by the `GetTable` call of S3 Tables.
//!
//! Its REST catalog has no ETags, and parses and rewrites all of the metadata for each load. This call reads the same
//! record and sends it as it is, in a third of the time.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use serde::Deserialize;

use super::client::{RestClient, escape, parse_reply};
use super::{LoadedTable, TableId};
use crate::config::ConnectionKind;
use crate::error::Result;
use crate::runtime::Meter;

/// Less is loaded about as fast, and a table that has changed must be loaded anyway.
const MIN_METADATA_BYTES: usize = 16 << 10;

/// Tells apart even two commits that were given the same metadata file.
#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "kebab-case")]
struct Version {
    table_uuid: String,
    last_updated_ms: i64,
    current_snapshot_id: Option<i64>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Record {
    metadata_location: String,
    metadata: Stored,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Stored {
    full_metadata: Version,
}

#[derive(Debug, Default)]
pub(super) struct UnchangedCheck {
    /// A server that does not offer the call, or refuses it, is asked only once.
    has_failed: AtomicBool,
}

impl UnchangedCheck {
    /// `false` if the table may have changed since `last`.
    pub async fn passes(&self, client: &Arc<RestClient>, table: &TableId, last: &LoadedTable, meter: &Meter) -> bool {
        let is_worth_asking = client.connection.kind == ConnectionKind::SeaweedFs
            && last.metadata.len() >= MIN_METADATA_BYTES
            && table.namespace.len() == 1
            && !self.has_failed.load(Relaxed);
        is_worth_asking
            && is_current(client, table, last, meter).await.unwrap_or_else(|_| {
                self.has_failed.store(true, Relaxed);
                false
            })
    }
}

async fn is_current(client: &Arc<RestClient>, table: &TableId, last: &LoadedTable, meter: &Meter) -> Result<bool> {
    // SeaweedFS reads only the bucket's name from it.
    let bucket = format!("arn:aws:s3tables:us-east-1:000000000000:bucket/{}", client.connection.bucket());
    let [bucket, namespace, name] = [&bucket, &table.namespace[0], &table.name].map(|part| escape(part));
    let server = client.connection.s3_endpoint.trim_end_matches('/');
    let url = format!("{server}/get-table?name={name}&namespace={namespace}&tableBucketARN={bucket}");
    let Some(body) = client.try_on_own_host(url, meter).await? else { return Ok(false) };
    let record: Record = parse_reply(&body)?;
    Ok(record.metadata_location == last.metadata_location
        && record.metadata.full_metadata == parse_reply(&last.metadata)?)
}
