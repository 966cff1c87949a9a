//! One run of a script: its job, and the part of its result that is in view.

use std::sync::Arc;

use lakelens_core::{Drops, Job, Lakelens, Output, Page, Report, ResultSet};

use super::Remote;
use crate::widgets::grid::{Grid, Viewport};

/// How far beyond the view a page reaches, so that scrolling rarely waits.
const MARGIN_ROWS: u64 = 200;
const MARGIN_COLUMNS: usize = 12;

pub struct Run {
    pub job: Job,
    pub reports: Vec<Report>,
    pub shown: Option<Shown>,
    /// Free disk space, asked for once the job spills.
    pub spill_room: Option<Remote<u64>>,
}

pub struct Shown {
    pub result: Arc<ResultSet>,
    pub grid: Grid,
    pub page: Remote<Page>,
}

impl Run {
    pub fn start(lakelens: &Lakelens, script: String) -> Self {
        Self { job: lakelens.run(script, Output::Keep, Drops::Ask), reports: Vec::new(), shown: None, spill_room: None }
    }

    pub fn is_running(&self) -> bool {
        self.job.outcome().is_none()
    }

    /// The result, if all of it is there.
    pub fn whole_result(&self) -> Option<&Arc<ResultSet>> {
        self.shown.as_ref().map(|shown| &shown.result).filter(|result| result.is_complete())
    }

    /// Catches up with the job. Returns the connections that it has changed since the last call.
    pub fn poll(&mut self, lakelens: &Lakelens) -> Vec<String> {
        if let Some(result) = self
            .job
            .result()
            .filter(|result| self.shown.as_ref().is_none_or(|shown| !Arc::ptr_eq(&shown.result, result)))
        {
            self.shown = Some(Shown { grid: Grid::new(result.schema()), result, page: Remote::default() });
        }
        if self.spill_room.is_none() && self.is_running() && self.job.progress().spilled_bytes > 0 {
            self.spill_room = Some(Remote::new(lakelens.spill_room()));
        }
        self.spill_room.as_mut().map(Remote::poll);
        self.shown.as_mut().map(|shown| shown.page.poll());
        let fresh = self.job.reports(self.reports.len());
        self.reports.extend_from_slice(&fresh);
        fresh.into_iter().filter_map(|report| report.changed_connection).collect()
    }
}

impl Shown {
    pub fn fetch(&mut self, lakelens: &Lakelens, Viewport { rows, columns }: Viewport) {
        let covers = |page: &Page| {
            page.rows.start <= rows.start
                && rows.end <= page.rows.end
                && page.columns.start <= columns.start
                && columns.end <= page.columns.end
        };
        if rows.is_empty()
            || self.page.is_pending()
            || self.page.error().is_some()
            || self.page.value().is_some_and(covers)
        {
            return;
        }
        let rows = rows.start.saturating_sub(MARGIN_ROWS)..rows.end + MARGIN_ROWS;
        let columns = columns.start.saturating_sub(MARGIN_COLUMNS)..columns.end + MARGIN_COLUMNS;
        self.page.load(lakelens.page(Arc::clone(&self.result), rows, columns));
    }
}
