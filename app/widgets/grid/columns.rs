//! Which of a grid's columns show, in what order and how wide.

use arrow::datatypes::{FieldRef, Schema};
use egui::Align;
use lakelens_core::{Page, column_type_name};

use super::{CHAR_WIDTH, PADDING};

const MIN_WIDTH: f32 = 56.0;
const MAX_FITTED_WIDTH: f32 = 380.0;
/// Beside the name, for the sort arrow and the menu.
const MARK_WIDTH: f32 = 18.0;

pub struct Column {
    pub name: String,
    pub type_name: String,
    pub align: Align,
    pub is_hidden: bool,
    pub is_pinned: bool,
    width: f32,
    /// Whether its values, or the user, have set the width.
    is_fitted: bool,
}

pub struct Columns {
    pub all: Vec<Column>,
    /// The columns that show, pinned ones first. An index into this is a place.
    order: Vec<usize>,
    /// Where each place starts, and last where they end.
    edges: Vec<f64>,
    pinned: usize,
}

impl Columns {
    pub(super) fn new(schema: &Schema) -> Self {
        let column = |field: &FieldRef| {
            let type_name = column_type_name(field);
            let width =
                (field.name().chars().count() as f32 * 7.4 + MARK_WIDTH).max(type_name.len().min(24) as f32 * 6.4);
            Column {
                name: field.name().clone(),
                type_name,
                align: if field.data_type().is_numeric() { Align::Max } else { Align::Min },
                is_hidden: false,
                is_pinned: false,
                width: (width + 2.0 * PADDING).clamp(MIN_WIDTH, MAX_FITTED_WIDTH),
                is_fitted: false,
            }
        };
        let mut columns =
            Self { all: schema.fields().iter().map(column).collect(), order: Vec::new(), edges: Vec::new(), pinned: 0 };
        columns.lay_out();
        columns
    }

    /// The last column that shows cannot be hidden.
    pub fn change(&mut self, change: impl FnOnce(&mut [Column])) {
        change(&mut self.all);
        if self.all.iter().all(|column| column.is_hidden) {
            self.order.iter().take(1).for_each(|index| self.all[*index].is_hidden = false);
        }
        self.lay_out();
    }

    fn lay_out(&mut self) {
        self.order = (0..self.all.len()).filter(|index| !self.all[*index].is_hidden).collect();
        self.order.sort_by_key(|index| !self.all[*index].is_pinned);
        self.pinned = self.order.partition_point(|index| self.all[*index].is_pinned);
        self.edges = vec![0.0];
        for (place, index) in self.order.iter().enumerate() {
            self.edges.push(self.edges[place] + f64::from(self.all[*index].width.round()));
        }
    }

    pub(super) fn fit(&mut self, page: &Page) {
        let unfitted: Vec<_> =
            page.columns.iter().filter(|index| !self.all[**index].is_fitted && !page.rows.is_empty()).collect();
        for index in &unfitted {
            let width = |text: &str| text.chars().take(60).map(|c| if c < '\u{2e80}' { 1 } else { 2 }).sum::<usize>();
            let longest = page.rows.clone().filter_map(|row| page.cell(row, **index)?).map(width).max().unwrap_or(0);
            let column = &mut self.all[**index];
            // Later rows tend to hold longer numbers.
            column.width = column.width.max((longest + 2) as f32 * CHAR_WIDTH + 2.0 * PADDING).min(MAX_FITTED_WIDTH);
            column.is_fitted = true;
        }
        if !unfitted.is_empty() {
            self.lay_out();
        }
    }

    pub(super) fn widen(&mut self, index: usize, by: f32) {
        self.change(|all| (all[index].width, all[index].is_fitted) = ((all[index].width + by).max(MIN_WIDTH), true));
    }

    pub fn order(&self) -> &[usize] {
        &self.order
    }

    pub(super) fn pinned(&self) -> usize {
        self.pinned
    }

    pub(super) fn pinned_width(&self) -> f64 {
        self.edges[self.pinned]
    }

    pub(super) fn scrolling_width(&self) -> f64 {
        self.edges[self.order.len()] - self.pinned_width()
    }

    pub(super) fn edges(&self, place: usize) -> [f64; 2] {
        [self.edges[place], self.edges[place + 1]]
    }

    /// One past the last place for an offset beyond them all.
    pub(super) fn place_at(&self, offset: f64) -> usize {
        self.edges.partition_point(|edge| *edge <= offset).saturating_sub(1)
    }
}
