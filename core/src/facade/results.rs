//! Reading a kept result.

use std::ops::Range;
use std::sync::Arc;

use super::Lakelens;
use crate::files::Format;
use crate::job::Task;
use crate::job::analyze::chart::{self, Chart, ChartSpec};
use crate::job::analyze::profile::{self, Profile};
use crate::job::analyze::selection::{self, Selection, Totals};
use crate::results::{Outline, Page, ResultSet};

impl Lakelens {
    /// `columns` is sorted.
    pub fn page(&self, result: Arc<ResultSet>, rows: Range<u64>, columns: Vec<usize>) -> Task<Page> {
        self.background(move || result.page(rows, columns))
    }

    /// `width` is the length of a line, in characters.
    pub fn outline(&self, result: Arc<ResultSet>, row: u64, column: usize, width: usize) -> Task<Outline> {
        self.background(move || {
            Ok(result
                .page(row..row + 1, vec![column])?
                .cell(row, column)
                .flatten()
                .map_or(Outline::Null, |text| Outline::of(text, width)))
        })
    }

    pub fn totals(&self, result: Arc<ResultSet>, selection: Selection) -> Task<Totals> {
        Task::start(&self.wake, async move || selection::totals(&result, &selection).await)
    }

    pub fn copy(&self, result: Arc<ResultSet>, selection: Selection, format: Format, has_header: bool) -> Task<String> {
        self.background(move || selection::copied(&result, &selection, format, has_header))
    }

    pub fn profile(&self, result: Arc<ResultSet>, column: usize) -> Task<Profile> {
        self.with_planner(async move |planner| profile::profile(planner, &result, column).await)
    }

    pub fn chart(&self, result: Arc<ResultSet>, spec: ChartSpec) -> Task<Chart> {
        self.with_planner(async move |planner| chart::chart(planner, &result, &spec).await)
    }
}
