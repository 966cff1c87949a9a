//! One column of a result, in figures. All of them are exact.

use super::chart::{Chart, histogram};
use super::{Answer, comparable, is_quantity};
use crate::engine::Planner;
use crate::error::Result;
use crate::results::ResultSet;

const TOP_VALUES: usize = 8;

#[derive(Clone, Debug)]
pub struct Profile {
    pub rows: u64,
    pub nulls: u64,
    pub distinct: u64,
    /// The least and the greatest value.
    pub range: Option<[String; 2]>,
    pub top_values: Vec<(String, u64)>,
    pub histogram: Option<Chart>,
}

pub(crate) async fn profile(planner: &Planner, result: &ResultSet, column: usize) -> Result<Profile> {
    let field = result.schema().field(column);
    let values = format!("(SELECT {} AS v FROM {}) AS c", comparable(field), result.name());
    let totals = Answer::to(planner, &format!("SELECT count(v), count(DISTINCT v) FROM {values}")).await?;
    let ends = ["", " DESC"].map(|order| format!("SELECT v FROM {values} ORDER BY v{order} LIMIT 1"));
    let [least, greatest] = [Answer::to(planner, &ends[0]).await?, Answer::to(planner, &ends[1]).await?];
    let top = format!(
        "SELECT v, count(*) AS n FROM {values} WHERE v IS NOT NULL GROUP BY v ORDER BY n DESC, v LIMIT {TOP_VALUES}"
    );
    let top = Answer::to(planner, &top).await?;
    Ok(Profile {
        rows: result.rows(),
        nulls: result.rows() - totals.numbers(0)?[0] as u64,
        distinct: totals.numbers(1)?[0] as u64,
        range: least.texts(0)?.pop().flatten().zip(greatest.texts(0)?.pop().flatten()).map(Into::into),
        top_values: top
            .texts(0)?
            .into_iter()
            .flatten()
            .zip(top.numbers(1)?.into_iter().map(|rows| rows as u64))
            .collect(),
        histogram: if is_quantity(field) { Some(histogram(planner, result, field).await?) } else { None },
    })
}
