//! One line for each row: CSV, TSV and Markdown.
//!
//! Arrow's CSV writer refuses nested values, and writes NULL and empty text alike.

use std::io::Write;

use arrow::array::{Array, RecordBatch};
use arrow::datatypes::Schema;

use super::{Format, RowWriter, Writing};
use crate::error::Result;
use crate::results::text::{self, Style};

pub(super) struct Delimited<W> {
    format: Format,
    separator: String,
    guards_formulas: bool,
    out: W,
    lines: String,
}

impl<W: Write> Delimited<W> {
    pub fn new(writing: Writing, schema: &Schema, out: W) -> Result<Self> {
        let Writing { format, has_header, delimiter, guards_formulas } = writing;
        let separator = match (format, delimiter) {
            (Format::Markdown, _) => " | ".into(),
            (_, Some(delimiter)) => delimiter.into(),
            (Format::Tsv, None) => "\t".into(),
            (_, None) => ",".into(),
        };
        let mut this = Self { format, separator, guards_formulas, out, lines: String::new() };
        if format == Format::Spreadsheet {
            this.lines.push('\u{feff}');
        }
        if has_header {
            this.line(schema.fields().iter().map(|field| (Some(field.name().as_str()), true)));
        }
        if format == Format::Markdown {
            this.line(
                schema
                    .fields()
                    .iter()
                    .map(|field| (Some(if field.data_type().is_numeric() { "---:" } else { "---" }), false)),
            );
        }
        this.flush()?;
        Ok(this)
    }

    /// Each cell comes with whether it is text, rather than a number or a time.
    fn line<'a>(&mut self, cells: impl Iterator<Item = (Option<&'a str>, bool)>) {
        let (start, end) = if self.format == Format::Markdown { ("| ", " |\n") } else { ("", "\n") };
        let separator = self.separator.as_str();
        for (index, (cell, is_text)) in cells.enumerate() {
            self.lines.push_str(if index == 0 { start } else { separator });
            match (cell, self.format) {
                (None, Format::Markdown) => self.lines.push_str("*NULL*"),
                (None, _) => {}
                (Some(plain), _) if !is_text => self.lines.push_str(plain),
                (Some(text), Format::Markdown) => push_markdown(text, &mut self.lines),
                (Some(text), _) => {
                    let is_formula = self.guards_formulas && text.starts_with(['=', '+', '-', '@', '\t', '\r']);
                    if is_formula
                        || text.is_empty()
                        || text
                            .bytes()
                            .any(|byte| matches!(byte, b'"' | b'\n' | b'\r') || byte == separator.as_bytes()[0])
                    {
                        self.lines.extend([if is_formula { "\"'" } else { "\"" }, &text.replace('"', "\"\""), "\""]);
                    } else {
                        self.lines.push_str(text);
                    }
                }
            }
        }
        self.lines.push_str(end);
    }

    fn flush(&mut self) -> Result<()> {
        self.out.write_all(self.lines.as_bytes())?;
        self.lines.clear();
        Ok(())
    }
}

fn push_markdown(text: &str, line: &mut String) {
    for character in text.chars() {
        match character {
            '\n' => line.push_str("<br>"),
            '\r' => {}
            '|' | '\\' | '<' | '*' | '`' | '[' => line.extend(['\\', character]),
            _ => line.push(character),
        }
    }
}

impl<W: Write> RowWriter for Delimited<W> {
    fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        let columns =
            text::columns(batch, if self.format == Format::Markdown { Style::Readable } else { Style::Exchange })?;
        let is_text: Vec<_> = batch.columns().iter().map(|column| !column.data_type().is_primitive()).collect();
        for row in 0..batch.num_rows() {
            self.line(
                columns
                    .iter()
                    .map(|column| column.is_valid(row).then(|| column.value(row)))
                    .zip(is_text.iter().copied()),
            );
        }
        self.flush()
    }

    fn finish(&mut self) -> Result<()> {
        Ok(self.out.flush()?)
    }
}
