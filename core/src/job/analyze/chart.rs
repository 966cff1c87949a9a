//! What a chart draws: the whole result, reduced to as many marks as a screen can show.

use std::collections::BTreeMap;

use arrow::datatypes::{Field, Schema};

use super::{Answer, comparable, is_quantity, is_time, on_axis};
use crate::engine::Planner;
use crate::error::{ErrorKind, Result};
use crate::quantity::{counted, grouped};
use crate::results::ResultSet;

const MAX_BARS: usize = 40;
const MAX_SERIES: usize = 8;
const LINE_STEPS: usize = 1000;
const MAX_DOTS: u64 = 8000;
const DOT_GRID: [usize; 2] = [120, 70];
const MAX_BINS: f64 = 40.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ChartKind {
    Bar,
    Line,
    Scatter,
    Histogram,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ChartSpec {
    pub kind: ChartKind,
    pub x: usize,
    /// `None` counts rows.
    pub y: Option<usize>,
    /// One of [`Self::AGGREGATES`], for rows with the same `x`.
    pub aggregate: &'static str,
    /// The column that gives each line or set of dots.
    pub split: Option<usize>,
}

#[derive(Clone, Debug, Default)]
pub struct Chart {
    pub x_title: String,
    pub y_title: String,
    pub is_time: bool,
    /// For bars, the name of the one at each whole `x`.
    pub categories: Vec<String>,
    pub bar_width: f64,
    pub series: Vec<(String, Vec<[f64; 2]>)>,
    /// What was left out or merged.
    pub note: Option<String>,
}

impl ChartSpec {
    pub const AGGREGATES: [&str; 4] = ["sum", "avg", "min", "max"];

    pub fn guess(schema: &Schema) -> Self {
        let find = |test: fn(&Field) -> bool| schema.fields().iter().position(|field| test(field));
        let measures: Vec<_> = (0..schema.fields().len()).filter(|index| is_measure(schema.field(*index))).collect();
        let kind = match (find(is_time), find(|field| !is_quantity(field)), measures.len()) {
            (Some(_), ..) => ChartKind::Line,
            (_, None, 2..) => ChartKind::Scatter,
            (_, None, 1) if schema.fields().len() == 1 => ChartKind::Histogram,
            _ => ChartKind::Bar,
        };
        Self::of_kind(schema, kind)
    }

    /// The likeliest columns for `kind`.
    pub fn of_kind(schema: &Schema, kind: ChartKind) -> Self {
        let find = |test: fn(&Field) -> bool| schema.fields().iter().position(|field| test(field));
        let x = match kind {
            ChartKind::Bar => find(|field| !is_quantity(field)).or(find(|field| !is_measure(field))),
            ChartKind::Line => find(is_time).or(find(is_quantity)),
            ChartKind::Scatter | ChartKind::Histogram => find(is_measure).or(find(is_quantity)),
        };
        let x = x.unwrap_or(0);
        let other = |test: fn(&Field) -> bool| {
            (0..schema.fields().len()).find(|index| *index != x && test(schema.field(*index)))
        };
        let y =
            other(is_measure).or(other(|field| field.data_type().is_numeric()).filter(|_| kind == ChartKind::Scatter));
        let is_rate = y.is_some_and(|y| {
            ["rate", "avg", "mean", "price", "pct", "ratio"].iter().any(|word| schema.field(y).name().contains(word))
        });
        Self { kind, x, y, aggregate: if is_rate { "avg" } else { "sum" }, split: None }
    }
}

/// A number that is worth adding up, unlike an id or a year.
fn is_measure(field: &Field) -> bool {
    let name = field.name().to_lowercase();
    field.data_type().is_numeric()
        && !["id", "key", "year", "month"].contains(&name.rsplit('_').next().unwrap_or_default())
}

pub(crate) async fn chart(planner: &Planner, result: &ResultSet, spec: &ChartSpec) -> Result<Chart> {
    let (x, y) = (result.schema().field(spec.x), spec.y.map(|y| result.schema().field(y)));
    if spec.kind != ChartKind::Bar && !is_quantity(x) {
        return Err(ErrorKind::Invalid
            .error(format!("{} is not a number or a time", x.name()))
            .hint("Choose another column for X, or a bar chart."));
    }
    let (y_title, total) = match y {
        Some(y) => (format!("{} of {}", spec.aggregate, y.name()), format!("{}(y)", spec.aggregate)),
        None => ("rows".into(), "count(*)".into()),
    };
    let split = spec.split.map_or("''".into(), |split| {
        format!("coalesce(to_text({}), 'NULL')", comparable(result.schema().field(split)))
    });
    let x_value = if spec.kind == ChartKind::Bar { comparable(x) } else { on_axis(x) };
    let rows =
        format!("SELECT {x_value} AS x, {} AS y, {split} AS s FROM {}", y.map_or("1".into(), on_axis), result.name());
    let chart = Chart { x_title: x.name().clone(), y_title, is_time: is_time(x), ..Chart::default() };
    match (spec.kind, y) {
        (ChartKind::Bar, _) => bars(planner, &rows, &total, chart).await,
        (ChartKind::Histogram, _) => histogram(planner, result, x).await,
        (ChartKind::Line, _) => {
            marks(planner, &format!("SELECT x, {total} AS y, s FROM ({rows}) AS r GROUP BY x, s"), true, chart).await
        }
        (ChartKind::Scatter, Some(y)) => {
            marks(planner, &rows, false, Chart { y_title: y.name().clone(), ..chart }).await
        }
        (ChartKind::Scatter, None) => {
            Err(ErrorKind::Invalid.error("A scatter chart needs a second number").hint("Choose a column for Y."))
        }
    }
}

async fn bars(planner: &Planner, rows: &str, total: &str, chart: Chart) -> Result<Chart> {
    let numbered = format!("SELECT *, row_number() OVER () AS place FROM ({rows}) AS r");
    let totals = format!("SELECT x, {total} AS height, min(place) AS first_place FROM ({numbered}) AS n GROUP BY x");
    let sql = format!(
        "SELECT x, height, first_place, count(*) OVER () FROM ({totals}) AS t ORDER BY abs(height) DESC, first_place LIMIT {MAX_BARS}"
    );
    let answer = Answer::to(planner, &sql).await?;
    let (names, heights, places) = (answer.texts(0)?, answer.numbers(1)?, answer.numbers(2)?);
    let (mut order, count) =
        (Vec::from_iter(0..names.len()), answer.numbers(3)?.first().map_or(0, |count| *count as u64));
    // When all fit, they keep the order that the query gave them.
    if count <= MAX_BARS as u64 {
        order.sort_by(|a, b| places[*a].total_cmp(&places[*b]));
    }
    let points =
        order.iter().enumerate().map(|(place, bar)| [place as f64, heights[*bar]]).filter(|[_, y]| y.is_finite());
    Ok(Chart {
        is_time: false,
        categories: order.iter().map(|bar| names[*bar].clone().unwrap_or("NULL".into())).collect(),
        bar_width: 0.72,
        series: vec![(String::new(), points.collect())],
        note: (count > MAX_BARS as u64).then(|| format!("The {MAX_BARS} largest of {}", counted(count, "value"))),
        ..chart
    })
}

/// Lines or dots. Where many fall on the same part of the screen, a few stand for them.
async fn marks(planner: &Planner, rows: &str, is_line: bool, mut chart: Chart) -> Result<Chart> {
    let rows = format!("SELECT * FROM ({rows}) AS p WHERE x IS NOT NULL AND y IS NOT NULL");
    let extents = format!(
        "SELECT s, count(*) AS n, min(x), max(x), min(y), max(y), count(*) OVER () FROM ({rows}) AS m GROUP BY s"
    );
    let extents = Answer::to(planner, &format!("{extents} ORDER BY n DESC, s LIMIT {MAX_SERIES}")).await?;
    let names: Vec<_> = extents.texts(0)?.into_iter().flatten().collect();
    let Some(series_count) = extents.numbers(6)?.first().map(|count| *count as u64) else { return Ok(chart) };
    let cell = |axis: &str, first: usize, steps: usize| -> Result<String> {
        let low = extents.numbers(first)?.into_iter().fold(f64::MAX, f64::min);
        let high = extents.numbers(first + 1)?.into_iter().fold(f64::MIN, f64::max);
        Ok(format!(
            "floor(({axis} - ({low:e})) / {:e})",
            (high / steps as f64 - low / steps as f64).max(f64::MIN_POSITIVE)
        ))
    };
    let listed = names.iter().map(|name| crate::sql::quote_text(name)).collect::<Vec<_>>().join(", ");
    let (kept, count) =
        (format!("({rows} AND left(s, 200) IN ({listed})) AS k"), extents.numbers(1)?.iter().sum::<f64>() as u64);
    let sql = match is_line {
        _ if count <= MAX_DOTS => format!("SELECT s, x, y FROM {kept}"),
        true => format!(
            "SELECT s, min_by(x, y), min(y), max_by(x, y), max(y) FROM {kept} GROUP BY s, {}",
            cell("x", 2, LINE_STEPS)?
        ),
        false => format!(
            "SELECT s, avg(x), avg(y) FROM {kept} GROUP BY s, {}, {}",
            cell("x", 2, DOT_GRID[0])?,
            cell("y", 4, DOT_GRID[1])?
        ),
    };
    let (answer, mut series) = (Answer::to(planner, &sql).await?, BTreeMap::<_, Vec<_>>::new());
    for first in (1..answer.0.num_columns()).step_by(2) {
        for ((name, x), y) in answer.texts(0)?.into_iter().zip(answer.numbers(first)?).zip(answer.numbers(first + 1)?) {
            series.entry(name.unwrap_or_default()).or_default().push([x, y]);
        }
    }
    series.values_mut().for_each(|points| points.sort_by(|a, b| a[0].total_cmp(&b[0])));
    chart.series = series.into_iter().collect();
    let notes = [
        (series_count > MAX_SERIES as u64)
            .then(|| format!("The {MAX_SERIES} largest of {} series", grouped(series_count))),
        (count > MAX_DOTS).then(|| format!("{}, merged where they overlap", counted(count, "point"))),
    ];
    Ok(Chart { note: notes.into_iter().flatten().reduce(|first, second| format!("{first}. {second}")), ..chart })
}

pub(super) async fn histogram(planner: &Planner, result: &ResultSet, field: &Field) -> Result<Chart> {
    let values = format!("(SELECT {} AS x FROM {}) AS v WHERE x IS NOT NULL", on_axis(field), result.name());
    let mut chart =
        Chart { x_title: field.name().clone(), y_title: "rows".into(), is_time: is_time(field), ..Chart::default() };
    let extent = Answer::to(planner, &format!("SELECT max(x) / {MAX_BINS} - min(x) / {MAX_BINS} FROM {values}"))
        .await?
        .numbers(0)?[0];
    if extent.is_nan() {
        return Ok(chart);
    }
    let round_widths: Vec<_> = match extent {
        0.0 => vec![1.0],
        1.0..=604_800.0 if chart.is_time => vec![10.0, 60.0, 600.0, 3600.0, 21_600.0, 86_400.0, 604_800.0],
        _ => [1.0, 2.0, 5.0, 10.0].map(|digit| digit * 10f64.powf(extent.log10().floor())).into(),
    };
    let width = round_widths.into_iter().find(|width| *width >= extent).unwrap_or(extent);
    chart.bar_width = if field.data_type().is_integer() { width.max(1.0) } else { width };
    let bins = Answer::to(
        planner,
        &format!("SELECT floor(x / {:e}) AS bin, count(*) FROM {values} GROUP BY bin ORDER BY bin", chart.bar_width),
    )
    .await?;
    let middle = if field.data_type().is_integer() && chart.bar_width == 1.0 { 0.0 } else { 0.5 };
    let points =
        bins.numbers(0)?.into_iter().zip(bins.numbers(1)?).map(|(bin, rows)| [(bin + middle) * chart.bar_width, rows]);
    chart.series = vec![(String::new(), points.collect())];
    Ok(chart)
}
