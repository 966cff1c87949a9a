//! A range of the grid: its totals, and its text for the clipboard.

use std::ops::Range;

use arrow::array::{Array, AsArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Decimal128Type, Decimal256Type, DecimalType, Float64Type, i256};

use crate::error::{ErrorKind, Result};
use crate::export::Writing;
use crate::files::Format;
use crate::results::ResultSet;
use crate::results::text::{self, Style};

const MAX_COPY_BYTES: usize = 64 << 20;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Selection {
    pub rows: Range<u64>,
    /// In the order they are shown.
    pub columns: Vec<usize>,
}

#[derive(Clone, Debug)]
pub struct Totals {
    /// The cells that are not NULL.
    pub count: u64,
    /// Of the numbers among them. Exact, unless some are floating.
    pub sum: Option<String>,
}

pub(crate) async fn totals(result: &ResultSet, selection: &Selection) -> Result<Totals> {
    let scale_of = |kind: &DataType| match kind {
        DataType::Decimal128(_, scale @ 0..) => Some(*scale),
        whole => whole.is_integer().then_some(0),
    };
    let kinds = || selection.columns.iter().map(|column| result.schema().field(*column).data_type());
    let scale = kinds().filter_map(scale_of).max().unwrap_or(0);
    let (mut count, mut exact, mut floating) = (0, Some(i256::ZERO), None);
    for batch in result.batches(selection.rows.clone(), &selection.columns) {
        for column in batch?.columns() {
            count += (column.len() - column.logical_null_count()) as u64;
            if let Some(own) = scale_of(column.data_type()) {
                let units = cast(column, &DataType::Decimal128(38, own))?;
                let units = units.as_primitive::<Decimal128Type>().iter().flatten();
                let sum = units.fold(i256::ZERO, |sum, value| sum.wrapping_add(i256::from_i128(value)));
                let factor = i256::from_i128(10i128.pow((scale - own) as u32));
                exact = exact.zip(sum.checked_mul(factor)).and_then(|(total, sum)| total.checked_add(sum));
            } else if column.data_type().is_numeric() {
                let sum = arrow::compute::sum(cast(column, &DataType::Float64)?.as_primitive::<Float64Type>());
                *floating.get_or_insert(0.0) += sum.unwrap_or(0.0);
            }
        }
        crate::runtime::give_way().await;
    }
    let exact = exact
        .filter(|_| kinds().any(DataType::is_numeric))
        .map(|sum| Decimal256Type::format_decimal(sum, u8::MAX, scale));
    let with_floating = |exact: String| match (floating, exact.parse::<f64>()) {
        // Fifteen digits hide the noise of binary fractions.
        (Some(floating), Ok(exact)) => format!("{:.14e}", exact + floating).parse().unwrap_or(f64::NAN).to_string(),
        _ => exact,
    };
    Ok(Totals { count, sum: exact.map(with_floating) })
}

/// One cell is copied as it is. TSV is for pasting into a spreadsheet, so text in it never becomes a formula.
pub(crate) fn copied(result: &ResultSet, selection: &Selection, format: Format, has_header: bool) -> Result<String> {
    let batches = result.batches(selection.rows.clone(), &selection.columns);
    let schema = std::sync::Arc::new(result.schema().project(&selection.columns)?);
    let is_one_cell = selection.columns.len() == 1 && selection.rows.end - selection.rows.start == 1;
    let (mut out, mut bytes) = (Vec::new(), 0);
    let writing = Writing { has_header, guards_formulas: format == Format::Tsv, ..Writing::new(format) };
    let mut writer = writing.writer(&schema, &mut out)?;
    for batch in batches {
        let batch = batch?;
        if is_one_cell && format == Format::Tsv && !has_header {
            return Ok(text::columns(&batch, Style::Readable)?[0].iter().flatten().collect());
        }
        bytes += crate::runtime::batch_bytes(&batch);
        if bytes > MAX_COPY_BYTES {
            return Err(ErrorKind::Invalid
                .error("The selection holds more than 64 MiB, which is too much to copy")
                .hint("Export it to a file."));
        }
        writer.write(&batch)?;
    }
    writer.finish()?;
    drop(writer);
    Ok(String::from_utf8_lossy(&out).into_owned())
}
