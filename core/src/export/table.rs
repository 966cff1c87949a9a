//! A boxed table for a terminal.

use std::io::Write;

use arrow::array::{Array, RecordBatch};
use arrow::datatypes::SchemaRef;
use comfy_table::{Cell, CellAlignment, ContentLineStyle, Table, presets};

use super::RowWriter;
use crate::error::Result;
use crate::results::text::{self, Style};

/// Column widths need all rows, so a long result prints as several tables.
const ROWS_PER_TABLE: usize = 10_000;

pub(super) struct BoxedTable<W> {
    schema: SchemaRef,
    rows: Vec<Vec<Cell>>,
    has_printed: bool,
    out: W,
}

impl<W: Write> BoxedTable<W> {
    pub fn new(schema: SchemaRef, out: W) -> Self {
        Self { schema, rows: Vec::new(), has_printed: false, out }
    }

    fn print(&mut self) -> Result<()> {
        let mut table = Table::new();
        let solid = ContentLineStyle::new('│', '│', '│');
        table.load_style(presets::UTF8_FULL_CONDENSED.header_lines(solid).content_lines(solid));
        table.set_header(self.schema.fields().iter().map(|field| cell(field.name()))).add_rows(self.rows.drain(..));
        for (column, _) in
            table.column_iter_mut().zip(self.schema.fields()).filter(|(_, field)| field.data_type().is_numeric())
        {
            column.set_cell_alignment(CellAlignment::Right);
        }
        self.has_printed = true;
        Ok(self.out.write_all(format!("{table}\n").as_bytes())?)
    }
}

/// Control characters in the data must not reach the terminal as commands.
fn cell(text: &str) -> Cell {
    Cell::new(
        text.chars()
            .map(|c| if c.is_control() && c != '\n' { c.escape_default().to_string() } else { c.to_string() })
            .collect::<String>(),
    )
}

impl<W: Write> RowWriter for BoxedTable<W> {
    fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        let columns = text::columns(batch, Style::Readable)?;
        for row in 0..batch.num_rows() {
            self.rows.push(
                columns
                    .iter()
                    .map(|column| cell(if column.is_null(row) { "NULL" } else { column.value(row) }))
                    .collect(),
            );
            if self.rows.len() == ROWS_PER_TABLE {
                self.print()?;
            }
        }
        Ok(())
    }

    fn finish(&mut self) -> Result<()> {
        if !self.rows.is_empty() || !self.has_printed {
            self.print()?;
        }
        Ok(self.out.flush()?)
    }
}
