//! Questions about a kept result. Each is asked in SQL, so it covers every row and stays inside the memory limit.

pub(crate) mod arrange;
pub(crate) mod chart;
pub(crate) mod profile;
pub(crate) mod selection;

use arrow::array::{AsArray, RecordBatch};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, Float64Type};
use futures::TryStreamExt;

use crate::engine::Planner;
use crate::error::Result;
use crate::results::text::{self, Style};
use crate::results::{plain_batch, plain_schema};
use crate::runtime::Phase;
use crate::sql;

/// Always in quotes, since a result may have two names that differ only in case.
fn exact_name(field: &Field) -> String {
    format!("\"{}\"", field.name().replace('"', "\"\""))
}

/// The few rows of one query.
struct Answer(RecordBatch);

impl Answer {
    async fn to(planner: &Planner, sql: &str) -> Result<Self> {
        let rows = planner.start(&planner.plan(sql::parse_query(sql)?).await?, Phase::Running).await?;
        let (schema, batches) = (rows.schema(), rows.try_collect::<Vec<_>>().await?);
        plain_batch(&arrow::compute::concat_batches(&schema, &batches)?, &plain_schema(&schema)).map(Self)
    }

    /// NULL comes as NaN.
    fn numbers(&self, column: usize) -> Result<Vec<f64>> {
        let numbers = cast(self.0.column(column), &DataType::Float64)?;
        Ok(numbers.as_primitive::<Float64Type>().iter().map(|number| number.unwrap_or(f64::NAN)).collect())
    }

    fn texts(&self, column: usize) -> Result<Vec<Option<String>>> {
        const MAX_CHARS: usize = 200;
        let texts = text::columns(&self.0.project(&[column])?, Style::Readable)?;
        Ok(texts[0].iter().map(|text| Some(text?.chars().take(MAX_CHARS).collect())).collect())
    }
}

/// Whether the column has a place on an axis.
pub fn is_quantity(field: &Field) -> bool {
    field.data_type().is_numeric() || is_time(field)
}

fn is_time(field: &Field) -> bool {
    matches!(field.data_type(), DataType::Date32 | DataType::Date64 | DataType::Timestamp(..))
}

/// The column as a double: a time is the seconds since 1970 on its own clock. NaN and infinities become NULL.
fn on_axis(field: &Field) -> String {
    let name = exact_name(field);
    match field.data_type() {
        _ if is_time(field) => format!("CAST(date_part('epoch', CAST({name} AS timestamp)) AS double)"),
        floating if floating.is_floating() => {
            format!("CASE WHEN NOT isnan({name} - {name}) THEN CAST({name} AS double) END")
        }
        _ => format!("CAST({name} AS double)"),
    }
}

/// The column as something that can be grouped and sorted.
fn comparable(field: &Field) -> String {
    if field.data_type().is_nested() { format!("to_text({})", exact_name(field)) } else { exact_name(field) }
}
