//! Runs scripts. The window and the command line start the same jobs and watch the same figures.

pub(crate) mod analyze;
pub(crate) mod browse;
pub(crate) mod check;
mod copy;
mod copy_partitions;
pub(crate) mod describe;
mod execute;
mod load;
pub(crate) mod materialize;
mod modify;
pub(crate) mod preview;
mod sandbox;
pub(crate) mod schedule;
mod show;
pub(crate) mod suggest;
mod tables;
mod task;
mod temporary;
pub(crate) mod watch;

use std::io::Write;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
pub use task::{Task, Wake};
use tokio_util::sync::CancellationToken;

use self::execute::Executor;
use crate::config::{HistoryEntry, LastRun, ScheduledJob};
use crate::engine::{Engine, Planner, Session, TableName};
use crate::error::{Error, ErrorKind, Result};
use crate::files::Format;
use crate::results::ResultSet;
use crate::runtime::{self, Meter, Phase, Progress};
use crate::secret::hide_keys_of;
use crate::sql::{self, Action, Statement};

/// How long a cancel lets a commit finish, so that the outcome is usually known.
const COMMIT_GRACE: Duration = Duration::from_millis(120);
const UNDO_TIMEOUT: Duration = Duration::from_secs(20);

/// Where the rows of a script's queries go.
pub enum Output {
    /// Kept on disk, for [`Job::result`].
    Keep,
    Write(Format, Box<dyn Write + Send>),
}

/// Who runs a script.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Caller {
    CommandLine,
    /// The script goes into the history, and the job pauses at each drop until [`Job::answer`] is called.
    User,
    /// The script goes into the history.
    Agent,
    /// The window, to fill one of its views.
    View,
}

/// A drop that waits for a yes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DropQuestion {
    pub table: TableName,
    pub deletes_files: bool,
}

/// One finished statement.
#[derive(Clone, Debug)]
pub struct Report {
    /// What a statement without rows did.
    pub message: Option<String>,
    pub progress: Progress,
    /// The connection whose namespaces or tables changed.
    pub changed_connection: Option<String>,
    /// The statement that takes a write back.
    pub undo: Option<String>,
}

#[derive(Default)]
struct State {
    meter: Arc<Meter>,
    reports: Vec<Report>,
    result: Option<Arc<ResultSet>>,
    question: Option<(DropQuestion, tokio::sync::oneshot::Sender<bool>)>,
    has_writes_left: bool,
    outcome: Option<Result<()>>,
    /// Set after the outcome, once whatever a cancelled write left is cleared away.
    is_idle: bool,
}

struct Shared {
    script: String,
    state: Mutex<State>,
    changed: Condvar,
    cancel: CancellationToken,
    wake: Wake,
}

impl Shared {
    fn update(&self, change: impl FnOnce(&mut State)) {
        change(&mut self.state.lock());
        self.changed.notify_all();
        (self.wake)();
    }

    fn end(&self, outcome: Result<()>) {
        let hide = |text: &str| hide_keys_of(&self.script, text);
        let outcome = outcome.map_err(|error| Error {
            message: hide(&error.message),
            hint: error.hint.as_deref().map(hide),
            ..error
        });
        outcome
            .as_ref()
            .err()
            .filter(|error| error.kind == ErrorKind::Internal)
            .inspect(|error| log::error!("{}", error.message));
        self.update(|state| {
            state.meter.stop_clock();
            state.question = None;
            state.outcome.get_or_insert(outcome);
        });
    }
}

/// A running or finished script. Dropping it cancels it.
pub struct Job(Arc<Shared>);

impl Job {
    pub(crate) fn start(
        engine: Arc<Engine>,
        session: Arc<Mutex<Session>>,
        script: String,
        output: Output,
        caller: Caller,
        cluster: Option<String>,
        wake: Wake,
    ) -> Self {
        let shared = Arc::new(Shared {
            script: script.clone(),
            state: Mutex::default(),
            changed: Condvar::new(),
            cancel: CancellationToken::new(),
            wake,
        });
        let mut runner = Runner { engine, session, output, caller, cluster, job: None, shared: Arc::clone(&shared) };
        task::on_own_thread(async move || {
            runtime::lower_priority();
            let (started_ms, started) = (chrono::Utc::now().timestamp_millis(), std::time::Instant::now());
            let outcome = task::catching_panics(runner.run(&script)).await;
            let (elapsed, error) =
                (started.elapsed(), outcome.as_ref().err().map(|error| hide_keys_of(&script, &error.message)));
            runner.shared.end(outcome);
            if matches!(caller, Caller::User | Caller::Agent) && !script.trim().is_empty() {
                let rows = runner.shared.state.lock().meter.rows.get();
                let entry = HistoryEntry { started_ms, sql: script, elapsed, rows, error };
                // The history's own list shows why it cannot be opened.
                runner.engine.change_history(|history| history.add(&entry)).ok();
            }
            runner.shared.update(|state| state.is_idle = true);
        });
        Self(shared)
    }

    /// The figures of the current statement, or of the last.
    pub fn progress(&self) -> Progress {
        let meter = Arc::clone(&self.0.state.lock().meter);
        meter.progress()
    }

    /// The operators of the current statement, or of the last.
    pub fn plan(&self) -> Vec<crate::PlanStep> {
        let meter = Arc::clone(&self.0.state.lock().meter);
        meter.steps()
    }

    /// The reports from the `first` on.
    pub fn reports(&self, first: usize) -> Vec<Report> {
        self.0.state.lock().reports.iter().skip(first).cloned().collect()
    }

    /// The latest statement's rows, which may still be arriving.
    pub fn result(&self) -> Option<Arc<ResultSet>> {
        self.0.state.lock().result.clone()
    }

    /// Whether a statement that changes something is running, or is still to come.
    pub fn is_writing(&self) -> bool {
        let state = self.0.state.lock();
        state.outcome.is_none() && state.has_writes_left
    }

    /// `None` while the job runs.
    pub fn outcome(&self) -> Option<Result<()>> {
        self.0.state.lock().outcome.clone()
    }

    pub fn question(&self) -> Option<DropQuestion> {
        self.0.state.lock().question.as_ref().map(|(question, _)| question.clone())
    }

    pub fn answer(&self, is_yes: bool) {
        if let Some((_, reply)) = self.0.state.lock().question.take() {
            reply.send(is_yes).ok();
        }
    }

    /// Waits until the job has ended and cleaned up, or `timeout` has passed. Returns whether it has.
    pub fn wait(&self, timeout: Duration) -> bool {
        let mut state = self.0.state.lock();
        self.0.changed.wait_while_for(&mut state, |state| !state.is_idle, timeout);
        state.is_idle
    }

    pub fn cancel(&self) {
        self.0.cancel.cancel();
        // A commit checks the token after entering its phase, so in any other phase none will start.
        if self.progress().phase != Phase::Committing {
            self.0.end(Err(cancelled()));
        }
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        self.0.cancel.cancel();
    }
}

fn cancelled() -> Error {
    ErrorKind::Cancelled.error("Cancelled")
}

fn not_a_table(name: &impl std::fmt::Display) -> Error {
    ErrorKind::Invalid.error(format!("{name} is not a table"))
}

struct Runner {
    engine: Arc<Engine>,
    session: Arc<Mutex<Session>>,
    output: Output,
    caller: Caller,
    cluster: Option<String>,
    /// The job that the current statement runs.
    job: Option<ScheduledJob>,
    shared: Arc<Shared>,
}

impl Runner {
    async fn run(&mut self, script: &str) -> Result<()> {
        let statements = sql::parse_script(script)?;
        if let Output::Write(format, _) = &self.output
            && format.is_binary()
            && statements.iter().filter(|statement| statement.action.returns_rows()).count() > 1
        {
            return Err(ErrorKind::Invalid
                .error(format!("One {} file cannot hold the results of several queries", format.name()))
                .hint("Use COPY (…) TO for each."));
        }
        let last_write = statements.iter().rposition(|statement| statement.action.writes());
        for (index, statement) in statements.into_iter().enumerate() {
            self.shared.state.lock().has_writes_left = Some(index) <= last_write;
            if index > 0 {
                self.shared.update(|state| state.meter = Arc::default());
            }
            let start = statement.start;
            self.run_as_typed(statement).await.map_err(|error| {
                if error.kind == ErrorKind::Cancelled || error.message.starts_with("Cannot read line") {
                    error
                } else {
                    error.at(start)
                }
            })?;
        }
        Ok(())
    }

    async fn run_as_typed(&mut self, statement: Statement) -> Result<()> {
        let mut session = Session { cluster: self.cluster.clone(), ..self.session.lock().clone() };
        if let Some(job) = self.job_of(&statement.action, &session).await? {
            return Box::pin(self.run_job(job, statement)).await;
        }
        if statement.action.is_run_again() {
            session.temporaries.clear();
        }
        self.run_statement(statement, session, false).await.map(drop)
    }

    /// With `is_thorough`, the types of text files come from every row.
    async fn run_statement(&mut self, statement: Statement, session: Session, is_thorough: bool) -> Result<LastRun> {
        let shared = Arc::clone(&self.shared);
        let meter = Arc::clone(&shared.state.lock().meter);

        let mut planner = Planner::new(Arc::clone(&self.engine), session, Arc::clone(&meter), shared.cancel.clone())?;
        (planner.is_thorough, planner.only_describes) =
            (is_thorough, matches!(statement.action, Action::Describe(_) | Action::DescribeTable(_)));
        let outcome = {
            let mut executor = Executor { planner: &planner, runner: self };
            let mut work = std::pin::pin!(task::catching_panics(executor.execute(statement.action.clone())));
            match shared.cancel.run_until_cancelled(&mut work).await {
                Some(outcome) => outcome,
                None if meter.progress().phase == Phase::Committing => {
                    tokio::time::timeout(COMMIT_GRACE, work).await.unwrap_or_else(|_| {
                        Err(ErrorKind::CommitUnknown
                            .error("Cancelled while committing, so the change may or may not have been made")
                            .hint("Check before running it again."))
                    })
                }
                None => Err(cancelled()),
            }
        };
        if outcome.as_ref().is_err_and(|error| planner.should_start_over(error)) && !shared.cancel.is_cancelled() {
            planner.undo_write().await?;
            meter.restart_scans();
            return Box::pin(self.run_statement(statement, planner.session.clone(), true)).await;
        }
        meter.stop_clock();
        meter.watch(None);
        match outcome {
            Ok(done) => {
                planner.keep_write();
                let run = done.as_run(LastRun::default(), &planner);
                let report = Report {
                    message: done.message,
                    progress: meter.progress(),
                    changed_connection: done.changed_connection,
                    undo: done.undo,
                };
                shared.update(|state| state.reports.push(report));
                Ok(run)
            }
            Err(mut error) => {
                // From here on a cancel can end the job at once: nothing more will be committed.
                meter.enter(Phase::Writing);
                if shared.cancel.is_cancelled() || error.kind == ErrorKind::CommitUnknown {
                    shared.end(Err(error.clone()));
                }
                if let Ok(Err(leftover)) = tokio::time::timeout(UNDO_TIMEOUT, planner.undo_write()).await {
                    error.message = format!("{}. {}", error.message, leftover.message);
                }
                Err(error)
            }
        }
    }
}
