//! An xlsx workbook of one sheet. Text is never a formula, and what a spreadsheet's numbers or dates cannot hold is text.

use std::io::Write;

use arrow::array::{Array, AsArray, RecordBatch};
use arrow::datatypes::{DataType, Schema};
use chrono::{NaiveDate, NaiveDateTime};
use rust_xlsxwriter::{Format as Style, Worksheet, XlsxError};

use super::{RowWriter, Writing};
use crate::error::{Error, ErrorKind, Result};
use crate::results::text;

const MAX_ROWS: u32 = 1 << 20;
const MAX_COLUMNS: usize = 1 << 14;
const MAX_CHARS: usize = 32_767;
/// A spreadsheet keeps this many digits of a number.
const MAX_DIGITS: usize = 15;

pub(super) struct Workbook<W> {
    book: rust_xlsxwriter::Workbook,
    next_row: u32,
    out: W,
}

impl From<XlsxError> for Error {
    fn from(error: XlsxError) -> Self {
        ErrorKind::Io.error(format!("Cannot write the workbook: {error}"))
    }
}

impl<W: Write + Send> Workbook<W> {
    pub fn new(schema: &Schema, writing: &Writing, out: W) -> Result<Self> {
        if schema.fields().len() > MAX_COLUMNS {
            return Err(ErrorKind::Invalid.error("A sheet holds at most 16,384 columns"));
        }
        let mut book = rust_xlsxwriter::Workbook::new();
        writing.scratch.as_ref().map(|folder| book.set_tempdir(folder)).transpose()?;
        let (sheet, bold) = (book.add_worksheet_with_constant_memory()?, Style::new().set_bold());
        for (column, field) in (0..).zip(schema.fields()) {
            let least = if matches!(field.data_type(), DataType::Timestamp(..)) { 22 } else { 12 };
            sheet.set_column_width(column, (field.name().chars().count() + 3).clamp(least, 50) as f64)?;
            if writing.has_header {
                sheet.write_string_with_format(0, column, field.name(), &bold)?.set_freeze_panes(1, 0)?;
            }
        }
        Ok(Self { book, next_row: writing.has_header.into(), out })
    }
}

impl<W: Write + Send> RowWriter for Workbook<W> {
    fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        if self.next_row as usize + batch.num_rows() > MAX_ROWS as usize {
            return Err(ErrorKind::Invalid
                .error("A sheet holds at most 1,048,576 rows, with its header, and the result has more")
                .hint("Filter it, or write CSV or Parquet."));
        }
        let (sheet, texts) = (self.book.worksheet_from_index(0)?, text::columns(batch, text::Style::Readable)?);
        let styles = ["yyyy-mm-dd", "yyyy-mm-dd hh:mm:ss"].map(|pattern| Style::new().set_num_format(pattern));
        for row in 0..batch.num_rows() {
            for (column, (values, texts)) in
                (0..).zip(batch.columns().iter().zip(&texts)).filter(|(_, (_, texts))| texts.is_valid(row))
            {
                let (place, text) = ((self.next_row, column), texts.value(row));
                if text.len() > MAX_CHARS && text.encode_utf16().count() > MAX_CHARS {
                    let name = batch.schema_ref().field(column.into()).name();
                    return Err(ErrorKind::Invalid.error(format!(
                        "A cell holds at most 32,767 characters, and {name} has more in row {}",
                        self.next_row + 1
                    )));
                }
                match values.as_boolean_opt() {
                    Some(flags) => _ = sheet.write_boolean(place.0, place.1, flags.value(row))?,
                    None => write_cell(sheet, place, values.data_type(), text, &styles)?,
                }
            }
            self.next_row += 1;
        }
        Ok(())
    }

    fn finish(&mut self) -> Result<()> {
        self.book.save_to_writer(&mut self.out)?;
        Ok(self.out.flush()?)
    }
}

fn write_cell(
    sheet: &mut Worksheet,
    (row, column): (u32, u16),
    data_type: &DataType,
    text: &str,
    [date, time]: &[Style; 2],
) -> Result<(), XlsxError> {
    let is_short = || {
        text.len() <= MAX_DIGITS
            || if text.contains('.') { text.trim_end_matches('0') } else { text }
                .replace(['-', '.'], "")
                .trim_start_matches('0')
                .len()
                <= MAX_DIGITS
    };
    // Its calendar is wrong before March 1900, and its clock has no microseconds.
    let is_in_calendar = text.starts_with(|c: char| c.is_ascii_digit())
        && text >= "1900-03"
        && text.len() <= "2000-01-01 00:00:00.000".len();
    match data_type {
        kind if kind.is_numeric()
            && (kind.is_floating() || is_short())
            && let Some(number) = text.parse().ok().filter(|number: &f64| number.is_finite()) =>
        {
            sheet.write_number(row, column, number)
        }
        DataType::Date32 if is_in_calendar && let Ok(day) = text.parse::<NaiveDate>() => {
            sheet.write_number_with_format(row, column, serial(day.into()), date)
        }
        DataType::Timestamp(_, None)
            if is_in_calendar && let Ok(instant) = NaiveDateTime::parse_from_str(text, "%F %T%.f") =>
        {
            sheet.write_number_with_format(row, column, serial(instant), time)
        }
        _ => sheet.write_string(row, column, text),
    }
    .map(drop)
}

/// Days since the spreadsheet's epoch.
fn serial(instant: NaiveDateTime) -> f64 {
    instant.and_utc().timestamp_millis() as f64 / 86_400_000.0 + 25_569.0
}
