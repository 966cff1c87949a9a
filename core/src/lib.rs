//! Everything in Lakelens that works without a window. `docs/architecture.md` is the map.
//!
//! [`Lakelens`] is the way in. Its methods return at once; slow work comes back as a [`Task`] or a [`Job`].

mod catalog;
mod config;
mod engine;
mod error;
mod export;
mod iceberg;
mod job;
pub mod quantity;
mod results;
mod runtime;
mod secret;
mod sql;
mod storage;

use std::num::NonZeroUsize;
use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::catalog::RestClient;
pub use crate::catalog::TableId;
pub use crate::config::{Auth, Connection, ConnectionKind, Home, LOCAL, SecretSlot, expand_home};
use crate::config::{Connections, Settings, Stored};
use crate::engine::{Engine, Planner, Session};
pub use crate::engine::{SAMPLE_QUERY, TableName};
pub use crate::error::{Error, ErrorKind, Position, Result};
pub use crate::export::Format;
pub use crate::iceberg::types::column_type_name;
pub use crate::job::browse::{ColumnInfo, Listing, TableInfo};
pub use crate::job::check::{Step, StepOutcome};
pub use crate::job::{DropQuestion, Drops, Job, Output, Report, Task, Wake};
pub use crate::results::{Page, ResultSet};
pub use crate::runtime::{Phase, Progress};
use crate::secret::Vault;
pub use crate::secret::{Secret, SecretSource};
pub use crate::sql::{quote_name, quote_text};

/// Below this, a single batch of rows may not fit.
pub const MIN_MEMORY_LIMIT: usize = 16 << 20;

/// Secrets just typed for a connection. Any not listed stay as they are.
pub type Secrets = Vec<(SecretSlot, Secret)>;

#[derive(Clone, Copy, Debug)]
pub enum CacheChange {
    Clear,
    /// In bytes; 0 turns the cache off.
    Limit(u64),
}

#[derive(Clone, Copy, Debug)]
pub struct CacheUsage {
    pub used_bytes: u64,
    pub limit_bytes: u64,
}

/// One session: a window, or one run of a script.
#[derive(Clone)]
pub struct Lakelens {
    engine: Arc<Engine>,
    session: Arc<Mutex<Session>>,
    wake: Wake,
}

impl Lakelens {
    /// With no limit given, it is 60% of the machine's memory.
    pub fn open(home: Home, memory_limit: Option<usize>, wake: Wake) -> Result<Self> {
        error::silence_decoder_panics();
        let limit = NonZeroUsize::new(memory_limit.unwrap_or_else(runtime::default_memory_limit))
            .filter(|limit| limit.get() >= MIN_MEMORY_LIMIT);
        let limit = limit.ok_or_else(|| ErrorKind::Invalid.error("The memory limit must be at least 16MiB"))?;
        Ok(Self { engine: Arc::new(Engine::new(home, limit)?), session: Arc::default(), wake })
    }

    pub fn memory_limit(&self) -> u64 {
        self.engine.memory.limit() as u64
    }

    /// The connection or namespace that `USE` chose.
    pub fn current_place(&self) -> String {
        self.session.lock().place.to_string()
    }

    pub fn time_zone(&self) -> String {
        self.session.lock().time_zone.clone()
    }

    /// Runs statements separated by `;`, and stops at the first that fails.
    pub fn run(&self, script: impl Into<String>, output: Output, drops: Drops) -> Job {
        Job::start(
            Arc::clone(&self.engine),
            Arc::clone(&self.session),
            script.into(),
            output,
            drops,
            Arc::clone(&self.wake),
        )
    }

    /// Runs `work` off the caller's thread.
    pub fn background<T: Send + 'static>(&self, work: impl FnOnce() -> Result<T> + Send + 'static) -> Task<T> {
        Task::start(&self.wake, async || work())
    }

    fn with_planner<T: Send + 'static>(
        &self,
        work: impl AsyncFnOnce(&Planner) -> Result<T> + Send + 'static,
    ) -> Task<T> {
        let engine = Arc::clone(&self.engine);
        Task::start(&self.wake, async || {
            work(&Planner::new(engine, Session::default(), Arc::default(), Default::default())?).await
        })
    }

    pub fn page(&self, result: Arc<ResultSet>, rows: Range<u64>, columns: Range<usize>) -> Task<Page> {
        self.background(move || result.page(rows, columns))
    }

    /// The free space on the disk that spills go to.
    pub fn spill_room(&self) -> Task<u64> {
        let engine = Arc::clone(&self.engine);
        self.background(move || Ok(fs4::available_space(engine.scratch()?)?))
    }

    /// The disk cache, once its pending writes and `change` are done.
    pub fn cache(&self, change: Option<CacheChange>) -> Task<CacheUsage> {
        let engine = Arc::clone(&self.engine);
        Task::start(&self.wake, async move || {
            let cache = &engine.disk_cache;
            cache.flush().await;
            match change {
                Some(CacheChange::Clear) => cache.shrink_to(0),
                Some(CacheChange::Limit(bytes)) => {
                    Settings::update(&engine.home, |settings| {
                        Ok(std::mem::replace(&mut settings.cache_limit_bytes, bytes))
                    })?;
                    cache.set_limit(bytes);
                }
                None => {}
            }
            Ok(CacheUsage { used_bytes: cache.bytes_used(), limit_bytes: cache.limit() })
        })
    }

    /// Lets the disk cache finish its writes, and skips freeing memory that an exit frees anyway.
    pub fn prepare_to_exit(self) {
        runtime::io().block_on(self.engine.disk_cache.flush());
        std::mem::forget(self);
    }

    /// Answers when the user presses Ctrl+C, which from now on no longer ends the process.
    pub fn interrupt(&self) -> Task<()> {
        Task::start(&self.wake, async || Ok(tokio::signal::ctrl_c().await?))
    }

    pub fn list(&self, connection: String, namespace: Vec<String>) -> Task<Listing> {
        self.with_planner(async move |planner| job::browse::listing(planner, &connection, &namespace).await)
    }

    pub fn describe(&self, table: TableName) -> Task<TableInfo> {
        self.with_planner(async move |planner| job::browse::table_info(planner, &table).await)
    }

    /// The saved connections. `local` is not among them.
    pub fn connections(&self) -> Task<Vec<Connection>> {
        let engine = Arc::clone(&self.engine);
        self.background(move || Connections::load(&engine.home))
    }

    pub fn connection(&self, name: String) -> Task<Connection> {
        let engine = Arc::clone(&self.engine);
        self.background(move || engine.catalogs.saved(&name))
    }

    /// Adds the connection, or replaces the one with its id.
    pub fn save_connection(&self, connection: Connection, secrets: Secrets) -> Task<()> {
        let engine = Arc::clone(&self.engine);
        self.background(move || engine.catalogs.save(connection, secrets))
    }

    pub fn remove_connection(&self, name: String) -> Task<()> {
        let engine = Arc::clone(&self.engine);
        self.background(move || engine.catalogs.remove(&name))
    }

    /// The secrets that must be typed before `connection` can be used in this run.
    pub fn missing_secrets(&self, connection: &Connection) -> Vec<SecretSlot> {
        let is_missing = |slot: &SecretSlot| {
            *connection.secret_source(*slot) == SecretSource::Prompt
                && self.engine.catalogs.vault.recall(&connection.secret_account(*slot)).is_none()
        };
        connection.secret_slots().into_iter().filter(is_missing).collect()
    }

    /// Keeps secrets in memory until the program ends.
    pub fn supply_secrets(&self, connection: &Connection, secrets: Secrets) {
        self.engine.catalogs.remember(connection, secrets);
    }

    /// A client for a connection that may not be saved, whose typed secrets go no further.
    fn trial_client(&self, connection: Connection, secrets: Secrets) -> Arc<RestClient> {
        let vault = Vault::default();
        for slot in connection.secret_slots() {
            let account = connection.secret_account(slot);
            let typed = secrets.iter().find(|(typed, _)| *typed == slot).map(|(_, secret)| secret.clone());
            typed
                .or_else(|| self.engine.catalogs.vault.recall(&account))
                .into_iter()
                .for_each(|secret| vault.remember(account.clone(), secret));
        }
        RestClient::new(connection, Arc::new(vault))
    }

    /// Calls `report` with the outcome of each of [`Step::ALL`] in turn, up to the first failure.
    pub fn test_connection(
        &self,
        connection: Connection,
        secrets: Secrets,
        report: impl Fn(StepOutcome) + Send + 'static,
    ) -> Task<()> {
        let (valid, wake) = (connection.validate_settings(), Arc::clone(&self.wake));
        let client = self.trial_client(connection, secrets);
        self.with_planner(async move |planner| {
            valid?;
            job::check::check(planner, client, |outcome| {
                report(outcome);
                wake();
            })
            .await
        })
    }

    /// The ARNs of the table buckets that an S3 Tables connection's keys can see in its region.
    pub fn table_buckets(&self, connection: Connection, secrets: Secrets) -> Task<Vec<String>> {
        let client = self.trial_client(Connection { warehouse: String::new(), ..connection }, secrets);
        Task::start(&self.wake, async move || client.table_buckets().await)
    }

    pub fn aws_profiles(&self) -> Task<Vec<String>> {
        Task::start(&self.wake, async || Ok(storage::aws::profiles().await))
    }

    pub fn has_keychain(&self) -> Task<bool> {
        Task::start(&self.wake, async || runtime::blocking(|| Ok(secret::keychain_available())).await)
    }
}
