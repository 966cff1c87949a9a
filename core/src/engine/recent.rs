//! Lets a query start on a table's last known state while the catalog is asked whether that still holds.
//!
//! No row leaves before the answer. If the table has changed, the query starts again.

use std::num::NonZeroUsize;
use std::sync::Arc;

use datafusion::execution::SendableRecordBatchStream;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::future::{BoxFuture, Shared};
use futures::{FutureExt, StreamExt, TryStreamExt};
use lru::LruCache;
use parking_lot::Mutex;

use super::{Attached, Found, Planner, TableName};
use crate::catalog::LoadedTable;
use crate::config::LOCAL;
use crate::error::{Error, ErrorKind, Result};
use crate::runtime::{self, Phase};
use crate::sql::ast::Query;

const TABLES_REMEMBERED: NonZeroUsize = NonZeroUsize::new(64).unwrap();
const MAX_METADATA_BYTES: usize = 2 << 20;

/// What each catalog last said of its tables.
#[derive(Debug)]
pub(super) struct RecentTables(Mutex<LruCache<TableName, (Attached, LoadedTable)>>);

impl Default for RecentTables {
    fn default() -> Self {
        Self(Mutex::new(LruCache::new(TABLES_REMEMBERED)))
    }
}

/// The tables that were taken on trust. `None` while no guess may be made.
pub(super) type Guesses = Mutex<Option<Vec<Guess>>>;

pub(super) struct Guess {
    name: TableName,
    metadata: bytes::Bytes,
    current: Shared<BoxFuture<'static, Result<Option<LoadedTable>>>>,
}

impl Planner {
    pub(super) async fn load_or_guess(&self, attached: &Attached, name: &TableName) -> Result<Option<LoadedTable>> {
        let known = self.engine.recent_tables.0.lock().get(name).cloned();
        let last = known.filter(|(known, _)| Arc::ptr_eq(&known.catalog, &attached.catalog)).map(|(_, last)| last);
        let (engine, meter, asked) =
            (Arc::clone(&self.engine), Arc::clone(&self.meter), (attached.clone(), name.clone(), last.clone()));
        let load = async move {
            let (attached, name, last) = asked;
            let loaded = match &last {
                Some(last) => attached.catalog.reload_table(&name.id, last, &meter).await,
                None => attached.catalog.load_table(&name.id, &meter).await,
            };
            let mut recent = engine.recent_tables.0.lock();
            match &loaded {
                Ok(Some(table)) if attached.name != LOCAL && table.metadata.len() <= MAX_METADATA_BYTES => {
                    recent.put(name, (attached, table.clone()))
                }
                _ => recent.pop(&name),
            };
            loaded
        };
        if let Some(last) = last
            && !self.runs_once.load(std::sync::atomic::Ordering::Relaxed)
            && let Some(guesses) = self.guesses.lock().as_mut()
        {
            guesses.push(Guess {
                name: name.clone(),
                metadata: last.metadata.clone(),
                current: runtime::spawn(runtime::io(), load).boxed().shared(),
            });
            return Ok(Some(last));
        }
        load.await
    }

    /// Starts a query, and waits for its first rows. Those are of every table's current state.
    pub async fn start_query(&self, query: Query) -> Result<SendableRecordBatchStream> {
        *self.guesses.lock() = Some(Vec::new());
        let plan = self.plan(query.clone()).await;
        let guesses = self.guesses.lock().take().unwrap_or_default();
        if guesses.is_empty() {
            return self.start(&plan?, Phase::Running).await;
        }
        let first_rows = async {
            let mut rows = self.start(&plan?, Phase::Running).await?;
            let (schema, first) = (rows.schema(), rows.try_next().await?);
            let rest = first.is_some().then_some(rows);
            let rows = futures::stream::iter(first.map(Ok)).chain(futures::stream::iter(rest).flatten());
            Ok::<_, Error>(Box::pin(RecordBatchStreamAdapter::new(schema, rows)))
        };
        let holds = async |guess: &Guess| {
            matches!(guess.current.clone().await, Ok(Some(current)) if current.metadata == guess.metadata)
                .then_some(())
                .ok_or(())
        };
        let all_hold = futures::future::try_join_all(guesses.iter().map(holds));
        match tokio::try_join!(first_rows.map(Ok), all_hold) {
            Ok((Ok(rows), _)) => Ok(rows),
            // Keys that came with the remembered state may have expired.
            Ok((Err(error), _)) if !matches!(error.kind, ErrorKind::Auth | ErrorKind::Network) => Err(error),
            _ => {
                self.forget_tables();
                for Guess { name, current, .. } in guesses {
                    if let Ok(Some(current)) = current.await {
                        self.loaded.lock().insert(name, Arc::new(Some(Found::Table(self.open(current)?)).into()));
                    }
                }
                self.start(&self.plan(query).await?, Phase::Running).await
            }
        }
    }
}
