//! One run of a script: its job, and its result.

use std::sync::Arc;

use lakelens_core::{Caller, Job, Lakelens, Output, Report, ResultSet};

use super::{Remote, Shown};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Pane {
    #[default]
    Results,
    Chart,
    Plan,
    Messages,
}

pub struct Run {
    pub job: Job,
    pub reports: Vec<Report>,
    pub shown: Option<Shown>,
    /// The result of the run before, dimmed until this one has rows or ends.
    pub earlier: Option<Shown>,
    pub pane: Pane,
    /// How much more can be spilled, asked for once the job spills.
    pub spill_room: Option<Remote<u64>>,
}

impl Run {
    pub fn start(lakelens: &Lakelens, script: String, caller: Caller, before: Option<Self>) -> Self {
        let (pane, earlier) = before.map(|before| (before.pane, before.shown)).unwrap_or_default();
        Self {
            job: lakelens.run(script, Output::Keep, caller),
            reports: Vec::new(),
            shown: None,
            earlier,
            pane,
            spill_room: None,
        }
    }

    pub fn is_running(&self) -> bool {
        self.job.outcome().is_none()
    }

    /// The result as it is sorted and filtered, if all of it is there.
    pub fn whole_result(&self) -> Option<&Arc<ResultSet>> {
        self.shown
            .as_ref()
            .filter(|shown| shown.arranging.is_none())
            .map(|shown| &shown.result)
            .filter(|result| result.is_complete())
    }

    /// Catches up with the job. Returns the connections that it has changed since the last call.
    pub fn poll(&mut self, lakelens: &Lakelens) -> Vec<String> {
        let is_running = self.is_running();
        let is_new =
            |result: &Arc<ResultSet>| self.shown.as_ref().is_none_or(|shown| !Arc::ptr_eq(&shown.original, result));
        if let Some(result) = self.job.result().filter(is_new) {
            self.shown = Some(Shown::new(result, self.earlier.as_ref()));
        }
        if !is_running || self.shown.as_ref().is_some_and(|shown| shown.original.rows() > 0) {
            self.earlier = None;
        }
        if self.spill_room.is_none() && is_running && self.job.progress().spilled_bytes > 0 {
            self.spill_room = Some(Remote::new(lakelens.spill_room()));
        }
        self.spill_room.as_mut().map(Remote::poll);
        self.shown.iter_mut().for_each(|shown| shown.poll(lakelens));
        let fresh = self.job.reports(self.reports.len());
        self.reports.extend_from_slice(&fresh);
        fresh.into_iter().filter_map(|report| report.changed_connection).collect()
    }
}
