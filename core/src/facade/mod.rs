//! The way in. Its methods return at once; slow work comes back as a [`Task`] or a [`Job`].

mod connections;
mod jobs;
mod results;
mod stored;

use std::sync::Arc;

pub use connections::Secrets;
use parking_lot::Mutex;
pub use stored::CacheUsage;

use crate::config::Home;
use crate::engine::{Engine, Planner, Session, TableName};
use crate::error::{self, Result};
use crate::job::browse::{self, Listing};
use crate::job::describe::{self, FileInfo, TableInfo, TableLayout};
use crate::job::suggest::{self, Suggestion};
use crate::job::{Caller, Job, Output, Task, Wake};
use crate::runtime;
use crate::sql::editing::completion::CompletionScope;

/// One session: a window, or one run of a script.
#[derive(Clone)]
pub struct Lakelens {
    engine: Arc<Engine>,
    session: Arc<Mutex<Session>>,
    cluster: Option<String>,
    wake: Wake,
}

impl Lakelens {
    /// `memory_limit` takes the place of the one in the settings.
    pub fn open(home: Home, memory_limit: Option<usize>, wake: Wake) -> Result<Self> {
        error::silence_decoder_panics();
        let engine = Arc::new(Engine::new(home, memory_limit)?);
        let session = Session { time_zone: engine.settings().time_zone, ..Session::default() };
        Ok(Self { engine, session: Arc::new(Mutex::new(session)), cluster: None, wake })
    }

    pub fn confined(self, sandbox: crate::Sandbox) -> Self {
        self.session.lock().sandbox = Some(sandbox);
        self
    }

    pub fn memory_limit(&self) -> u64 {
        self.engine.memory().limit() as u64
    }

    /// The connection or namespace that `USE` chose.
    pub fn current_place(&self) -> String {
        self.session.lock().place.to_string()
    }

    pub fn time_zone(&self) -> String {
        self.session.lock().time_zone.clone()
    }

    /// Runs statements separated by `;`, and stops at the first that fails.
    pub fn run(&self, script: impl Into<String>, output: Output, caller: Caller) -> Job {
        Job::start(
            Arc::clone(&self.engine),
            Arc::clone(&self.session),
            script.into(),
            output,
            caller,
            self.cluster.clone(),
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
        let (engine, session) = (Arc::clone(&self.engine), self.session.lock().clone());
        Task::start(&self.wake, async || {
            work(&Planner::new(engine, session, Arc::default(), Default::default())?).await
        })
    }

    /// How much more can be spilled.
    pub fn spill_room(&self) -> Task<u64> {
        let engine = Arc::clone(&self.engine);
        self.background(move || engine.scratch()?.room())
    }

    /// Lets the disk cache and any clean-up finish, and skips freeing memory that an exit frees anyway.
    pub fn prepare_to_exit(self) {
        runtime::tidying().close();
        runtime::io().block_on(async {
            self.engine.disk_cache().flush().await;
            tokio::time::timeout(std::time::Duration::from_secs(3), runtime::tidying().wait()).await.ok();
        });
        std::mem::forget(self);
    }

    /// Answers at Ctrl+C or SIGTERM, which from now on no longer end the process.
    pub fn interrupt(&self) -> Task<()> {
        Task::start(&self.wake, async || {
            #[cfg(unix)]
            {
                let mut term = tokio::signal::unix::signal(tokio::signal::unix::SignalKind::terminate())?;
                tokio::select! { pressed = tokio::signal::ctrl_c() => Ok(pressed?), _ = term.recv() => Ok(()) }
            }
            #[cfg(not(unix))]
            Ok(tokio::signal::ctrl_c().await?)
        })
    }

    pub fn list(&self, connection: String, namespace: Vec<String>) -> Task<Listing> {
        self.with_planner(async move |planner| browse::listing(planner, &connection, &namespace).await)
    }

    /// The tables and views in every namespace of a connection.
    pub fn all_tables(&self, connection: String) -> Task<Vec<TableName>> {
        self.with_planner(async move |planner| browse::all_tables(planner, &connection).await)
    }

    pub fn describe(&self, table: TableName) -> Task<TableInfo> {
        self.with_planner(async move |planner| describe::table_info(planner, &table).await)
    }

    /// Whether a file is at a path or an S3 URL. One that cannot be looked at counts as absent.
    pub fn file_exists(&self, path: String) -> Task<bool> {
        self.with_planner(async move |planner| {
            let found = async {
                let (storage, location) = planner.file_storage(&Default::default(), &path, None, false).await?;
                storage.look_up(&location).await
            };
            Ok(matches!(found.await, Ok(Some(entry)) if entry.size.is_some()))
        })
    }

    /// What the script's last statement would write to its table.
    pub fn preview_write(&self, script: String) -> Task<crate::WritePreview> {
        self.with_planner(async move |planner| crate::job::preview::preview(planner, &script).await)
    }

    pub fn describe_file(&self, call: String) -> Task<FileInfo> {
        self.with_planner(async move |planner| describe::file_info(planner, &call).await)
    }

    /// Reads the table's manifests, but none of its data.
    pub fn layout(&self, table: TableName) -> Task<TableLayout> {
        self.with_planner(async move |planner| describe::table_layout(planner, &table).await)
    }

    pub fn suggest(&self, scope: CompletionScope) -> Task<Vec<Suggestion>> {
        self.with_planner(async move |planner| Ok(suggest::suggestions(planner, &scope).await))
    }
}
