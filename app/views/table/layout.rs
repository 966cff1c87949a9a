//! The sections that read a table's manifests: partitions, files and health.

use egui::{Label, Panel, RichText, Ui};
use lakelens_core::quantity::{bytes, counted, grouped};
use lakelens_core::{Chart, ChartKind, TableLayout};

use super::page;
use crate::state::{Remote, Run, Section, TableTab};
use crate::views::{Cx, padded, results};
use crate::widgets::plot::plot_ui;
use crate::widgets::surfaces;
use crate::widgets::theme::{self, palette};
use crate::widgets::{controls, icons};

const MAX_BARS: usize = 60;

pub(super) fn layout_ui(ui: &mut Ui, cx: &mut Cx, table: &mut TableTab, run: Option<&mut Run>) {
    let remote = table.layout.get_or_insert_with(|| Remote::new(cx.lakelens.layout(table.name.clone())));
    let layout = match (remote.value(), remote.error()) {
        (Some(layout), _) => layout,
        (_, Some(error)) => return padded(ui, |ui| results::error_ui(ui, cx, error, false)),
        _ => return controls::empty_state(ui, icons::PENDING, "Reading the manifests…", "No data file is opened."),
    };
    let (caption, chart, title) = match (table.section, &layout.partitions[..]) {
        (Section::Health, _) => return page(ui, |ui| health_ui(ui, layout)),
        (_, []) => {
            return controls::empty_state(
                ui,
                icons::FILE,
                "No files yet",
                "The table has no rows. INSERT INTO adds some.",
            );
        }
        (Section::Partitions, [(name, _)]) if name.is_empty() => {
            return controls::empty_state(
                ui,
                icons::FOLDER,
                "Not partitioned",
                "All of its files are in one group. Files shows them.",
            );
        }
        (Section::Partitions, partitions) => skew(partitions),
        _ => file_sizes(&layout.files_by_size),
    };
    let height = (ui.available_height() * 0.4).clamp(130.0, 260.0);
    Panel::top("layout chart").exact_size(height).resizable(false).frame(egui::Frame::new()).show(ui, |ui| {
        page(ui, |ui| {
            surfaces::caption(ui, &caption);
            plot_ui(ui, (title, table.name.to_string()), &chart, ChartKind::Bar, ui.available_height() - 8.0, false);
        });
    });
    run.into_iter().for_each(|run| results::section_rows_ui(ui, cx, run, title));
}

fn bars(x_title: &str, y_title: &str, bars: impl Iterator<Item = (String, u64)>) -> Chart {
    let (categories, points) =
        bars.enumerate().map(|(place, (name, height))| (name, [place as f64, height as f64])).unzip();
    Chart {
        x_title: x_title.into(),
        y_title: y_title.into(),
        categories,
        bar_width: 0.72,
        series: vec![(String::new(), points)],
        ..Chart::default()
    }
}

fn skew(partitions: &[(String, u64)]) -> (String, Chart, &'static str) {
    let ratio = partitions[0].1 as f64 / partitions[partitions.len() / 2].1.max(1) as f64;
    let sampled = if partitions.len() > MAX_BARS { ", at even steps" } else { "" };
    let caption = format!(
        "Rows in {}, largest first{sampled}. The largest holds {ratio:.1} times the median.",
        counted(partitions.len() as u64, "partition")
    );
    let values = |name: &str| {
        name.split('/').map(|part| part.split_once('=').map_or(part, |(_, value)| value)).collect::<Vec<_>>().join("/")
    };
    let listed =
        partitions.iter().step_by(partitions.len().div_ceil(MAX_BARS)).map(|(name, rows)| (values(name), *rows));
    (caption, bars("partition", "rows", listed), "Partitions")
}

fn file_sizes(by_size: &[u64]) -> (String, Chart, &'static str) {
    // From 8 KiB to 1 GiB at least, so that small files look small.
    let first = by_size.iter().position(|count| *count > 0).unwrap_or(0).min(13);
    let last = by_size.iter().rposition(|count| *count > 0).unwrap_or(0).clamp(30, 63);
    let listed = (first..=last).map(|power| (bytes(1 << power).replace(".0", ""), by_size[power]));
    (
        format!("{} data files by size, each counted under the next power of two", grouped(by_size.iter().sum())),
        bars("size", "files", listed),
        "Files",
    )
}

fn health_ui(ui: &mut Ui, layout: &TableLayout) {
    let colors = palette(ui);
    ui.set_max_width(ui.available_width().min(760.0));
    for finding in &layout.findings {
        surfaces::card(ui, |ui| {
            ui.horizontal_top(|ui| {
                let (icon, color) = if finding.advice.is_some() {
                    (icons::WARNING, colors.warning)
                } else {
                    (icons::PASSED, colors.accent)
                };
                ui.label(RichText::new(icon).size(18.0).color(color));
                ui.vertical(|ui| {
                    ui.label(RichText::new(finding.subject).font(theme::strong(13.5)));
                    controls::muted(ui, &finding.figure);
                    ui.add(Label::new(finding.advice.unwrap_or("Nothing to do.")).wrap());
                });
            });
        });
    }
}
