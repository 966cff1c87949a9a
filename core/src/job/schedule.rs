//! Saves, lists and runs the jobs that repeat a load or refresh a view.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringArray, TimestampMillisecondArray, UInt64Array};

use super::execute::{Done, Executor};
use super::{Runner, materialize};
use crate::catalog::TableId;
use crate::config::{Home, Jobs, LastRun, ScheduledJob, Stored};
use crate::engine::{Place, Planner, Session, TableName};
use crate::error::{ErrorKind, Result};
use crate::secret::hide_keys;
use crate::sql::{self, Action, JobVerb, Statement};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct JobStatus {
    pub job: ScheduledJob,
    pub is_running: bool,
}

impl JobStatus {
    pub(crate) fn of_all(home: &Home) -> Result<Vec<Self>> {
        let status = |mut job: ScheduledJob| {
            let is_unfinished = job.last_run.as_ref().is_some_and(|run| !run.has_ended());
            let is_running = is_unfinished && job.try_lock(home)?.is_none();
            job.last_run
                .iter_mut()
                .filter(|_| is_unfinished && !is_running)
                .for_each(|run| run.error = Some("It was interrupted".into()));
            Ok(Self { job, is_running })
        };
        Jobs::load(home)?.all.into_iter().map(status).collect()
    }

    pub fn state(&self) -> &'static str {
        match (self.is_running, self.job.is_paused, self.job.every_seconds) {
            (true, ..) => "running",
            (_, true, _) => "paused",
            (.., None) => "on request",
            _ => "waiting",
        }
    }
}

impl ScheduledJob {
    pub fn table_name(&self) -> TableName {
        let mut namespace = self.table.clone();
        let name = namespace.pop().unwrap_or_default();
        let connection = if namespace.is_empty() { String::new() } else { namespace.remove(0) };
        TableName { connection, id: TableId { namespace, name } }
    }

    /// As it was when the job was made, without that session's temporary tables.
    pub(crate) fn session(&self) -> Session {
        Session {
            place: Place::kept(&self.place, &self.folder),
            time_zone: self.time_zone.clone(),
            ..Session::default()
        }
    }

    fn action(&self) -> Result<Action> {
        let name = self.table_name().idents();
        if self.is_view {
            return Ok(Action::Refresh(name));
        }
        match sql::parse_script(&self.sql)?.pop().map(|statement| statement.action) {
            Some(Action::Load(load)) => Ok(Action::Load(sql::Load { name, ..load })),
            _ => Err(ErrorKind::Invalid.error(format!("Job {} is not a COPY INTO", self.id))),
        }
    }
}

pub(super) fn refuse_keys(what: &str, sql: &str) -> Result<()> {
    if hide_keys(sql) == sql {
        return Ok(());
    }
    Err(ErrorKind::Invalid
        .error(format!("{what} is stored, so it cannot hold keys"))
        .hint("Save them in a connection of the s3 kind."))
}

pub(super) fn listing(home: &Home) -> Result<RecordBatch> {
    let all = JobStatus::of_all(home)?;
    let (jobs, runs) = (all.iter().map(|status| &status.job), all.iter().map(|status| status.job.last_run.as_ref()));
    fn texts<T: AsRef<str>>(values: impl Iterator<Item = Option<T>>) -> ArrayRef {
        Arc::new(values.collect::<StringArray>())
    }
    let times =
        |values: Vec<Option<i64>>| Arc::new(TimestampMillisecondArray::from(values).with_timezone("UTC")) as ArrayRef;
    let now = chrono::Utc::now().timestamp_millis();
    Ok(RecordBatch::try_from_iter([
        ("id", Arc::new(jobs.clone().map(|job| job.id).collect::<UInt64Array>()) as ArrayRef),
        ("name", texts(jobs.clone().map(|job| Some(job.table_name().to_string())))),
        ("type", texts(jobs.clone().map(|job| Some(if job.is_view { "view" } else { "load" })))),
        ("every", texts(jobs.clone().map(|job| job.every_seconds.map(sql::interval_text)))),
        ("state", texts(all.iter().map(|status| Some(status.state())))),
        ("last_run", times(runs.clone().map(|run| Some(run?.started_ms)).collect())),
        ("next_run", times(jobs.clone().map(|job| Some(job.next_run_ms()?.max(now))).collect())),
        ("rows", Arc::new(runs.clone().map(|run| Some(run?.rows)).collect::<UInt64Array>())),
        ("error", texts(runs.map(|run| run?.error.as_ref()))),
        ("sql", texts(jobs.map(|job| Some(&job.sql)))),
    ])?)
}

impl Done {
    pub(super) fn as_run(&self, started: LastRun, planner: &Planner) -> LastRun {
        let error = (!self.problems.is_empty()).then(|| self.problems.join("\n"));
        LastRun { rows: planner.meter.rows.get(), message: self.message.clone(), error, ..started }
    }
}

impl Executor<'_> {
    /// Returns the job's number.
    pub(super) fn schedule(
        &self,
        table: &TableName,
        is_view: bool,
        sql: String,
        every_seconds: Option<u64>,
        last_run: Option<LastRun>,
    ) -> Result<u64> {
        let (session, folder) = (&self.planner.session, std::env::current_dir()?);
        let (table, place, time_zone) = (table.parts(), session.place.parts(), session.time_zone.clone());
        let job = ScheduledJob {
            own_connection: table[0].clone(),
            table,
            is_view,
            sql,
            place,
            time_zone,
            folder,
            every_seconds,
            last_run,
            ..ScheduledJob::default()
        };
        Jobs::update(&self.planner.engine.home, |jobs| Ok(jobs.put(job)))
    }

    /// Before anything is written.
    pub(super) fn check_schedulable(&self, what: &str, sql: &str) -> Result<()> {
        refuse_keys(what, sql).and(Jobs::load(&self.planner.engine.home).map(drop))
    }

    /// It follows a commit, so it does not fail the statement.
    pub(super) fn forget_jobs(&self, is_wanted: impl Fn(&ScheduledJob) -> bool) {
        let (home, retain) = (&self.planner.engine.home, |jobs: &mut Jobs| {
            jobs.all.retain(&is_wanted);
            Ok(())
        });
        if Jobs::load(home).is_ok_and(|jobs| !jobs.all.iter().all(&is_wanted))
            && let Err(error) = Jobs::update(home, retain)
        {
            self.planner.meter.note(format!("Its jobs were not removed: {error}"));
        }
    }

    pub(super) fn change_job(&self, id: u64, verb: JobVerb) -> Result<Done> {
        Jobs::update(&self.planner.engine.home, |jobs| {
            jobs.get(id)?.is_paused = verb == JobVerb::Pause;
            jobs.all.retain(|job| job.id != id || verb != JobVerb::Drop);
            let done = match verb {
                JobVerb::Pause => "Paused",
                JobVerb::Drop => "Dropped",
                JobVerb::Resume | JobVerb::Run => "Resumed",
            };
            Ok(Done::saying(format!("{done} job {id}")))
        })
    }
}

impl Runner {
    /// The job that a statement asks to run.
    pub(super) async fn job_of(&self, action: &Action, session: &Session) -> Result<Option<ScheduledJob>> {
        let home = &self.engine.home;
        Ok(match action {
            _ if session.sandbox.is_some() => None,
            Action::Job { id, verb: JobVerb::Run } => Some(Jobs::load(home)?.get(*id)?.clone()),
            Action::Refresh(name) => {
                let planner = Planner::new(
                    Arc::clone(&self.engine),
                    session.clone(),
                    Arc::default(),
                    self.shared.cancel.clone(),
                )?;
                let found = self.shared.cancel.run_until_cancelled(materialize::find_view(&planner, name)).await;
                Jobs::load(home)?.view(&found.ok_or_else(super::cancelled)??.0.parts())
            }
            _ => None,
        })
    }

    /// Waits for a run of it in another process, and notes how this one went.
    pub(super) async fn run_job(&mut self, job: ScheduledJob, statement: Statement) -> Result<()> {
        let (home, id) = (self.engine.home.clone(), job.id);
        let _running = loop {
            match job.try_lock(&home)? {
                Some(lock) => break lock,
                None if self.shared.cancel.is_cancelled() => return Err(super::cancelled()),
                None => tokio::time::sleep(std::time::Duration::from_millis(100)).await,
            }
        };
        // It may have been changed or dropped during the wait, and may be dropped while it runs.
        let job = Jobs::load(&home)?.get(id)?.clone();
        let note = |run: LastRun| {
            Jobs::update(&home, |jobs| {
                jobs.get(id).map(|job| job.last_run = Some(run)).ok();
                Ok(())
            })
        };
        let (started, session) = (LastRun::starting_now(), Session { cluster: self.cluster.clone(), ..job.session() });
        note(started.clone())?;
        let outcome = async {
            let statement = Statement { action: job.action()?, ..statement };
            self.job = Some(job);
            self.run_statement(statement, session, false).await
        };
        let outcome = outcome.await.map_err(|error| crate::Error { position: None, ..error });
        self.job = None;
        note(match &outcome {
            Ok(run) => LastRun { started_ms: started.started_ms, ..run.clone() },
            Err(error) => LastRun { error: Some(error.to_string()), ..started },
        })?;
        outcome.map(drop)
    }
}
