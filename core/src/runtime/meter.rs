//! Counters that the engine moves while a statement runs, and a copy of them to show.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use datafusion::physical_plan::ExecutionPlan;
use parking_lot::Mutex;

use super::steps::{PlanStep, steps};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Phase {
    #[default]
    Planning,
    PreparingSample,
    Surveying,
    Running,
    Writing,
    Committing,
}

impl Phase {
    pub fn label(self) -> &'static str {
        match self {
            Self::Planning => "Planning",
            Self::PreparingSample => "Creating the sample",
            Self::Surveying => "Reading every row for its types",
            Self::Running => "Running",
            Self::Writing => "Writing",
            Self::Committing => "Committing",
        }
    }
}

/// A statement's figures at one moment.
#[derive(Clone, Debug, Default)]
pub struct Progress {
    pub phase: Phase,
    pub elapsed: Duration,
    /// How much of the planned input is read; `None` while there is nothing to measure that by.
    pub fraction: Option<f32>,
    pub rows: u64,
    pub rows_scanned: u64,
    pub requests: u64,
    pub bytes_fetched: u64,
    pub files_read: u64,
    pub files_pruned: u64,
    pub memory_bytes: u64,
    pub peak_memory_bytes: u64,
    pub spilled_bytes: u64,
    /// The operator that has spilled most.
    pub spiller: Option<String>,
    /// What the user should know of how the statement was understood.
    pub notes: Vec<String>,
}

#[derive(Debug, Default)]
pub(crate) struct Counter(AtomicU64);

impl Counter {
    pub fn add(&self, amount: u64) -> u64 {
        self.0.fetch_add(amount, Relaxed) + amount
    }

    pub fn subtract(&self, amount: u64) {
        self.0.fetch_sub(amount, Relaxed);
    }

    pub fn set(&self, amount: u64) {
        self.0.store(amount, Relaxed);
    }

    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

#[derive(Debug)]
struct State {
    phase: Phase,
    started: Instant,
    ended: Option<Instant>,
    /// Operators count their own spill, so the running plan is asked for it.
    plan: Option<Arc<dyn ExecutionPlan>>,
    /// The last plan, as it was when it ended.
    ended_steps: Vec<PlanStep>,
    notes: Vec<String>,
    spilled_by_earlier_plans: u64,
}

impl Default for State {
    fn default() -> Self {
        Self {
            phase: Phase::default(),
            started: Instant::now(),
            ended: None,
            plan: None,
            ended_steps: Vec::new(),
            notes: Vec::new(),
            spilled_by_earlier_plans: 0,
        }
    }
}

impl State {
    fn steps(&self, with_details: bool) -> Vec<PlanStep> {
        self.plan.as_ref().map_or_else(|| self.ended_steps.clone(), |plan| steps(plan, with_details))
    }
}

#[derive(Debug, Default)]
pub(crate) struct Meter {
    pub rows: Counter,
    pub rows_planned: Counter,
    pub rows_scanned: Counter,
    /// Of plain files, whose rows are not known beforehand.
    pub bytes_planned: Counter,
    pub bytes_scanned: Counter,
    pub lines_skipped: Counter,
    pub requests: Counter,
    pub bytes_fetched: Counter,
    pub files_read: Counter,
    pub files_pruned: Counter,
    pub memory_bytes: Counter,
    peak_memory_bytes: Counter,
    state: Mutex<State>,
}

impl Meter {
    pub fn hold_memory(&self, bytes: u64) {
        self.peak_memory_bytes.0.fetch_max(self.memory_bytes.add(bytes), Relaxed);
    }

    pub fn enter(&self, phase: Phase) {
        self.state.lock().phase = phase;
    }

    /// Follows `plan`, and lets go of the one before, which stops what that had prefetched.
    pub fn watch(&self, plan: Option<Arc<dyn ExecutionPlan>>) {
        let mut state = self.state.lock();
        state.ended_steps = state.steps(true);
        if plan.is_some() {
            state.spilled_by_earlier_plans += spilled_bytes(&std::mem::take(&mut state.ended_steps));
        }
        let earlier = std::mem::replace(&mut state.plan, plan);
        // Freeing a large plan takes a while, and the window reads this state.
        drop(state);
        drop(earlier);
    }

    pub fn steps(&self) -> Vec<PlanStep> {
        self.state.lock().steps(true)
    }

    /// Forgets the scans of a plan that was given up.
    pub fn restart_scans(&self) {
        self.watch(None);
        for counter in [
            &self.rows,
            &self.rows_planned,
            &self.rows_scanned,
            &self.bytes_planned,
            &self.bytes_scanned,
            &self.lines_skipped,
            &self.files_read,
            &self.files_pruned,
        ] {
            counter.set(0);
        }
    }

    pub fn has_note(&self, start: &str) -> bool {
        self.state.lock().notes.iter().any(|note| note.starts_with(start))
    }

    pub fn note(&self, note: String) {
        let notes = &mut self.state.lock().notes;
        if !notes.contains(&note) {
            notes.push(note);
        }
    }

    pub fn stop_clock(&self) {
        self.state.lock().ended.get_or_insert_with(Instant::now);
    }

    pub fn progress(&self) -> Progress {
        let state = self.state.lock();
        let (planned, scanned) = match self.bytes_planned.get() {
            0 => (self.rows_planned.get(), self.rows_scanned.get()),
            bytes => (bytes, self.bytes_scanned.get()),
        };
        let skipped = Some(self.lines_skipped.get())
            .filter(|lines| *lines > 0)
            .map(|lines| format!("Skipped {}", crate::quantity::counted(lines, "bad line")));
        let steps = state.steps(false);
        Progress {
            phase: state.phase,
            elapsed: state.ended.unwrap_or_else(Instant::now) - state.started,
            // Sorting or writing can go on long after the last row is read.
            fraction: (scanned < planned).then(|| scanned as f32 / planned as f32),
            rows: self.rows.get(),
            rows_scanned: self.rows_scanned.get(),
            notes: state.notes.iter().cloned().chain(skipped).collect(),
            requests: self.requests.get(),
            bytes_fetched: self.bytes_fetched.get(),
            files_read: self.files_read.get(),
            files_pruned: self.files_pruned.get(),
            memory_bytes: self.memory_bytes.get(),
            peak_memory_bytes: self.peak_memory_bytes.get(),
            spilled_bytes: state.spilled_by_earlier_plans + spilled_bytes(&steps),
            spiller: steps
                .into_iter()
                .filter(|step| step.spilled_bytes > 0)
                .max_by_key(|step| step.spilled_bytes)
                .map(|step| step.name),
        }
    }
}

fn spilled_bytes(steps: &[PlanStep]) -> u64 {
    steps.iter().map(|step| step.spilled_bytes).sum()
}
