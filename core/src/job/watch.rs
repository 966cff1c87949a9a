//! Starts each scheduled job when it is due, for as long as a [`Watcher`] lives.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::schedule::JobStatus;
use super::{Job, Task, Wake};
use crate::config::{Home, Jobs, LastRun, ScheduledJob, Stored};
use crate::error::Result;

const TICK: Duration = Duration::from_millis(500);
const MAX_AT_ONCE: usize = 4;

#[derive(Default)]
struct Board {
    jobs: Option<Result<Vec<JobStatus>>>,
    running: Vec<(u64, Job)>,
    /// Since they were last asked for, in any process.
    ended: Vec<ScheduledJob>,
}

/// Dropping it cancels the jobs that it started.
pub struct Watcher {
    board: Arc<Mutex<Board>>,
    _ticks: Task<()>,
}

impl Watcher {
    /// `wake` is called only when something has changed.
    pub(crate) fn start(home: Home, wake: &Wake, run: impl Fn(String) -> Job + Send + 'static) -> Self {
        let (board, own_wake) = (Arc::<Mutex<Board>>::default(), Arc::clone(wake));
        let shared = Arc::clone(&board);
        let ticks = Task::start(wake, async move || {
            loop {
                let busy: Vec<_> = {
                    let running = &mut shared.lock().running;
                    running.retain(|(_, job)| !job.wait(Duration::ZERO));
                    running.iter().map(|(id, _)| *id).collect()
                };
                let started = claim_due(&home, &busy)
                    .map(|due| Vec::from_iter(due.into_iter().map(|id| (id, run(format!("RUN JOB {id}"))))));
                let jobs = started
                    .map(|started| shared.lock().running.extend(started))
                    .and_then(|()| JobStatus::of_all(&home));
                if shared.lock().show(jobs) {
                    own_wake();
                }
                tokio::time::sleep(TICK).await;
            }
        });
        Self { board, _ticks: ticks }
    }

    /// `None` until they have been read.
    pub fn jobs(&self) -> Option<Result<Vec<JobStatus>>> {
        self.board.lock().jobs.clone()
    }

    /// The jobs whose runs have ended since the last call.
    pub fn take_ended(&self) -> Vec<ScheduledJob> {
        std::mem::take(&mut self.board.lock().ended)
    }

    pub fn is_writing(&self) -> bool {
        self.board.lock().running.iter().any(|(_, job)| job.outcome().is_none())
    }

    /// Cancels its jobs, and gives them `timeout` each to clear away their files. Blocks.
    pub fn stop(self, timeout: Duration) {
        drop(self._ticks);
        let running = std::mem::take(&mut self.board.lock().running);
        running.iter().for_each(|(_, job)| job.cancel());
        running.iter().for_each(|(_, job)| _ = job.wait(timeout));
    }
}

impl Board {
    /// Returns whether that is news.
    fn show(&mut self, jobs: Result<Vec<JobStatus>>) -> bool {
        let is_same = match (&self.jobs, &jobs) {
            (Some(Ok(old)), Ok(new)) => {
                let is_news = |job: &&ScheduledJob| {
                    job.last_run.as_ref().is_some_and(|run| run.has_ended())
                        && !old.iter().any(|old| (old.job.id, &old.job.last_run) == (job.id, &job.last_run))
                };
                self.ended.extend(new.iter().map(|status| &status.job).filter(is_news).cloned());
                old == new
            }
            (Some(Err(old)), Err(new)) => old.message == new.message,
            _ => false,
        };
        self.jobs = Some(jobs);
        !is_same
    }
}

/// A claim under the file's lock keeps a second watcher from starting it too.
fn claim_due(home: &Home, busy: &[u64]) -> Result<Vec<u64>> {
    let now = LastRun::starting_now();
    let is_due = |job: &ScheduledJob| {
        job.next_run_ms().is_some_and(|next| next <= now.started_ms)
            && !busy.contains(&job.id)
            && job.try_lock(home).is_ok_and(|lock| lock.is_some())
    };
    if busy.len() >= MAX_AT_ONCE || !Jobs::load(home)?.all.iter().any(is_due) {
        return Ok(Vec::new());
    }
    Jobs::update(home, |jobs| {
        let mut due: Vec<_> = jobs.all.iter_mut().filter(|job| is_due(job)).collect();
        due.sort_by_key(|job| job.next_run_ms());
        let claim = |job: &mut ScheduledJob| {
            job.claimed_ms = now.started_ms;
            job.id
        };
        Ok(due.into_iter().take(MAX_AT_ONCE - busy.len()).map(claim).collect())
    })
}
