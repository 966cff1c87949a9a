//! A sheet of an xlsx file as CSV, in which only text is quoted. From there it is read like any other.

use std::io::{BufReader, Write};
use std::sync::Arc;

use bytes::Bytes;
use calamine::{DataRef, Reader, SheetVisible, Xlsx};

use crate::error::{Error, ErrorKind, Result, decoding};
use crate::files::Request;
use crate::files::input::Input;

/// Blocks.
pub(super) fn as_csv(input: &Arc<Input>, request: &Request) -> Result<Bytes> {
    let sheet = request.options.sheet.as_deref();
    let key = input.cache_key(crate::naming::hash(sheet));
    let converted: Arc<(Bytes, Option<String>)> = match key.as_ref().and_then(|key| request.memory.cached(key)) {
        Some(converted) => converted,
        None => {
            let damaged = |error: calamine::XlsxError| ErrorKind::Corrupt.error(error.to_string());
            let mut book = decoding(&input.name, || {
                Xlsx::new(BufReader::with_capacity(1 << 20, input.cursor()?)).map_err(damaged)
            })?;
            let names = book.sheet_names();
            let shown = book
                .sheets_metadata()
                .iter()
                .find(|sheet| sheet.visible == SheetVisible::Visible)
                .map(|sheet| &sheet.name);
            let name = sheet
                .map_or(shown, |wanted| names.iter().find(|name| name.eq_ignore_ascii_case(wanted)))
                .cloned()
                .ok_or_else(|| {
                    ErrorKind::NotFound
                        .error(format!("There is no sheet {} in {}", sheet.unwrap_or("to read"), input.name))
                        .hint(format!("Its sheets are {}.", names.join(", ")))
                })?;
            let note = (sheet.is_none() && names.len() > 1).then(|| {
                format!("Read the sheet {name} of {}. sheet => '…' picks one of {}", input.name, names.join(", "))
            });
            let csv = decoding(&input.name, || {
                let (mut cells, mut rows) = (book.worksheet_cells_reader(&name).map_err(damaged)?, Rows::default());
                while let Some(cell) = cells.next_cell().map_err(damaged)? {
                    rows.add(cell.get_position(), cell.get_value())?;
                }
                Ok(rows.finish())
            })?;
            let size = csv.len();
            key.map_or_else(
                || Arc::new((csv.clone(), note.clone())),
                |key| request.memory.cache(key, (csv.clone(), note.clone()), size),
            )
        }
    };
    converted.1.iter().for_each(|note| request.meter.note(note.clone()));
    Ok(converted.0.clone())
}

#[derive(Default)]
struct Rows {
    /// Each with the columns of its first and last value.
    lines: Vec<(Vec<u8>, u32, u32)>,
}

impl Rows {
    fn add(&mut self, (row, column): (u32, u32), value: &DataRef) -> Result<(), Error> {
        const MAX_ROWS: u32 = 1 << 20;
        const MAX_COLUMNS: u32 = 1 << 14;
        if matches!(value, DataRef::Empty) {
            return Ok(());
        }
        if row >= MAX_ROWS
            || column >= MAX_COLUMNS
            || self.lines.get(row as usize).is_some_and(|(line, _, last)| !line.is_empty() && *last >= column)
        {
            return Err(ErrorKind::Corrupt.error("a cell is out of place"));
        }
        self.lines.resize_with(self.lines.len().max(row as usize + 1), Default::default);
        let (line, first, last) = &mut self.lines[row as usize];
        if line.is_empty() {
            (*first, *last) = (column, column);
        }
        line.extend(std::iter::repeat_n(b',', (column - std::mem::replace(last, column)) as usize));
        let mut quoted = |text: &str| write!(line, "\"{}\"", text.replace('"', "\"\""));
        Ok(match value {
            DataRef::String(text) | DataRef::DurationIso(text) => quoted(text),
            DataRef::SharedString(text) => quoted(text),
            DataRef::Error(error) => quoted(&error.to_string()),
            DataRef::Int(number) => write!(line, "{number}"),
            // Beyond this, whole numbers are not exact and should not look it.
            DataRef::Float(number) if number.abs() >= 1e15 || (*number != 0.0 && number.abs() < 1e-6) => {
                write!(line, "{number:e}")
            }
            DataRef::Float(number) => write!(line, "{number}"),
            DataRef::Bool(value) => write!(line, "{value}"),
            DataRef::DateTimeIso(text) => write!(line, "{text}"),
            DataRef::DateTime(time) => match time.as_datetime().filter(|_| time.is_datetime()) {
                Some(clock) if time.as_f64() < 1.0 => write!(line, "{}", clock.time()),
                Some(day) if time.as_f64().fract() == 0.0 => write!(line, "{}", day.date()),
                Some(instant) => write!(line, "{instant}"),
                None => {
                    let seconds = (time.as_f64() * 86_400.0).round() as i64;
                    write!(line, "{:02}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60)
                }
            },
            DataRef::Empty => Ok(()),
        }?)
    }

    /// Every line gets the columns that any has. Its number stays that of its row.
    fn finish(self) -> Bytes {
        let written = || self.lines.iter().filter(|(line, ..)| !line.is_empty());
        let (left, right) =
            (written().map(|line| line.1).min().unwrap_or(0), written().map(|line| line.2).max().unwrap_or(0));
        let mut csv = Vec::new();
        for (line, first, last) in &self.lines {
            let commas = |count: u32| std::iter::repeat_n(b',', if line.is_empty() { 0 } else { count as usize });
            csv.extend(
                commas(first.saturating_sub(left))
                    .chain(line.iter().copied())
                    .chain(commas(right.saturating_sub(*last)))
                    .chain(*b"\n"),
            );
        }
        csv.into()
    }
}
