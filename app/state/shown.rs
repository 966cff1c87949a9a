//! A result on the screen: its sort and filter, the page in view, and what the side panel and the chart ask of it.

use std::collections::HashSet;
use std::sync::Arc;

use lakelens_core::{
    Arrangement, Caller, Chart, ChartSpec, Error, Job, Lakelens, Outline, Output, Page, Profile, ResultSet, Selection,
    Totals,
};

use super::{Keyed, Remote};
use crate::widgets::grid::{ColumnAction, Grid, GridAction, Viewport};

/// How far beyond the view a page reaches, so that scrolling rarely waits.
const MARGIN_ROWS: u64 = 100;
const MARGIN_COLUMNS: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Cell,
    Column,
}

pub struct Shown {
    pub original: Arc<ResultSet>,
    /// `original` as `applied` arranges it.
    pub result: Arc<ResultSet>,
    pub applied: Arrangement,
    /// What the controls say. It is applied by [`Self::arrange`].
    pub arrangement: Arrangement,
    /// `None` for the job while the original is still arriving.
    pub arranging: Option<(Arrangement, Option<Job>)>,
    pub arrange_error: Option<Error>,
    pub grid: Grid,
    pub page: Remote<Page>,
    pub copying: Remote<String>,
    totals: Keyed<Selection, Totals>,
    pub side: Option<Side>,
    /// The column to profile while no cell is selected.
    pub profiled: usize,
    pub profile: Keyed<usize, Profile>,
    /// By row, column and line width.
    pub outline: Keyed<(u64, usize, usize), Outline>,
    /// The outline's nodes that differ from open at the top and closed below.
    pub toggled_nodes: HashSet<usize>,
    pub chart_spec: ChartSpec,
    pub chart: Keyed<ChartSpec, Chart>,
}

impl Shown {
    /// A query that is run again keeps its chart and its side panel.
    pub fn new(result: Arc<ResultSet>, earlier: Option<&Self>) -> Self {
        let earlier = earlier.filter(|earlier| earlier.original.schema() == result.schema());
        Self {
            grid: Grid::new(result.schema()),
            chart_spec: earlier.map_or_else(|| ChartSpec::guess(result.schema()), |earlier| earlier.chart_spec.clone()),
            side: earlier.and_then(|earlier| earlier.side),
            original: Arc::clone(&result),
            result,
            applied: Arrangement::default(),
            arrangement: Arrangement::default(),
            arranging: None,
            arrange_error: None,
            page: Remote::default(),
            copying: Remote::default(),
            totals: Keyed::default(),
            profiled: 0,
            profile: Keyed::default(),
            outline: Keyed::default(),
            toggled_nodes: HashSet::new(),
            chart: Keyed::default(),
        }
    }

    pub fn arrange(&mut self) {
        self.arranging = (self.arrangement != self.applied).then(|| (self.arrangement.clone(), None));
        self.arrange_error = None;
    }

    pub fn poll(&mut self, lakelens: &Lakelens) {
        self.page.poll();
        let Some((wanted, job)) = self.arranging.as_mut().filter(|_| self.original.is_complete()) else { return };
        let result = match wanted.sql(&self.original) {
            None => Ok(Some(Arc::clone(&self.original))),
            Some(sql) => {
                let job = job.get_or_insert_with(|| lakelens.run(sql, Output::Keep, Caller::View));
                let Some(outcome) = job.outcome() else { return };
                outcome.map(|()| job.result())
            }
        };
        match result {
            Ok(Some(result)) => {
                (self.result, self.applied) = (result, wanted.clone());
                (self.page, self.totals, self.profile, self.outline, self.chart) = Default::default();
                self.grid.restart();
            }
            other => self.arrange_error = other.err().map(|error| Error { position: None, ..error }),
        }
        self.arranging = None;
    }

    pub fn fetch(&mut self, lakelens: &Lakelens, Viewport { rows, places }: Viewport) {
        let order = self.grid.columns.order();
        let covers = |page: &Page| {
            let has_columns = places
                .iter()
                .filter_map(|place| order.get(*place))
                .all(|column| page.columns.binary_search(column).is_ok());
            page.rows.start <= rows.start && rows.end <= page.rows.end && has_columns
        };
        if rows.is_empty()
            || self.page.is_pending()
            || self.page.error().is_some()
            || self.page.value().is_some_and(covers)
        {
            return;
        }
        let near = places.iter().flat_map(|place| place.saturating_sub(MARGIN_COLUMNS)..=place + MARGIN_COLUMNS);
        let columns: std::collections::BTreeSet<_> = near.filter_map(|place| order.get(place).copied()).collect();
        let rows = rows.start.saturating_sub(MARGIN_ROWS)..rows.end + MARGIN_ROWS;
        self.page.load(lakelens.page(Arc::clone(&self.result), rows, columns.into_iter().collect()));
    }

    /// Of the selection, if it is more than one cell. `Some(None)` while they are being counted.
    pub fn totals(&mut self, lakelens: &Lakelens) -> Option<(u64, Option<&Totals>)> {
        let selection = self.grid.selection()?;
        let cells = (selection.rows.end - selection.rows.start) * selection.columns.len() as u64;
        (cells > 1).then(|| {
            (
                cells,
                self.totals
                    .get(selection, |selection| lakelens.totals(Arc::clone(&self.result), selection.clone()))
                    .value(),
            )
        })
    }

    pub fn act(&mut self, lakelens: &Lakelens, action: GridAction) {
        let cursor = self.grid.cursor();
        match action {
            GridAction::Column(column, action) => {
                self.act_on_column(column.or(cursor.map(|(_, column)| column)).unwrap_or(0), action)
            }
            GridAction::ShowAllColumns => {
                self.grid.columns.change(|all| all.iter_mut().for_each(|column| column.is_hidden = false));
                self.grid.clear_selection();
            }
            GridAction::Copy { format, has_header } => {
                let all = || Selection { rows: 0..self.result.rows(), columns: self.grid.columns.order().to_vec() };
                self.copying.load(lakelens.copy(
                    Arc::clone(&self.result),
                    self.grid.selection().unwrap_or_else(all),
                    format,
                    has_header,
                ));
            }
            GridAction::KeepValue => {
                if let Some((column, value)) =
                    cursor.and_then(|(row, column)| Some((column, self.page.value()?.cell(row, column)?)))
                {
                    self.arrangement.keep(&self.original, column, value);
                    self.arrange();
                }
            }
            GridAction::Inspect => self.side = Some(Side::Cell),
        }
    }

    fn act_on_column(&mut self, column: usize, action: ColumnAction) {
        match action {
            ColumnAction::CycleSort { adds } => self.arrangement.cycle(column, adds),
            ColumnAction::Sort { is_descending } => self.arrangement.order = vec![(column, is_descending)],
            ColumnAction::TogglePin => self.grid.columns.change(|all| all[column].is_pinned ^= true),
            ColumnAction::Hide => self.grid.columns.change(|all| all[column].is_hidden = true),
            ColumnAction::Profile => (self.side, self.profiled) = (Some(Side::Column), column),
        }
        if matches!(action, ColumnAction::CycleSort { .. } | ColumnAction::Sort { .. }) {
            self.arrange();
        }
        self.grid.clear_selection();
    }
}
