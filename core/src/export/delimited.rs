//! One line for each row: CSV, TSV and Markdown.
//!
//! Arrow's CSV writer refuses nested values, and writes NULL and empty text alike.

use arrow::array::{Array, RecordBatch, StringArray};
use arrow::datatypes::Schema;

use super::Writing;
use crate::error::Result;
use crate::files::Format;
use crate::results::text::{self, Style, used_bytes};

#[derive(Clone, Copy)]
pub(super) struct Lines {
    format: Format,
    delimiter: u8,
    has_header: bool,
    guards_formulas: bool,
    has_backslashes: bool,
}

impl Lines {
    pub fn new(writing: &Writing) -> Self {
        let Writing { format, has_header, guards_formulas, has_backslashes, .. } = *writing;
        Self {
            format,
            has_header,
            guards_formulas,
            has_backslashes,
            delimiter: writing.delimiter.unwrap_or(if format == Format::Tsv { b'\t' } else { b',' }),
        }
    }

    pub fn header(&self, schema: &Schema) -> Vec<u8> {
        let mut out = Vec::from(if self.format == Format::Spreadsheet { "\u{feff}" } else { "" });
        if self.has_header || self.format == Format::Markdown {
            self.line(schema.fields().iter().map(|field| (Some(field.name().as_str()), true)), &mut out);
        }
        if self.format == Format::Markdown {
            self.line(
                schema
                    .fields()
                    .iter()
                    .map(|field| (Some(if field.data_type().is_numeric() { "---:" } else { "---" }), false)),
                &mut out,
            );
        }
        out
    }

    pub fn rows(&self, batch: &RecordBatch) -> Result<Vec<u8>> {
        let columns =
            text::columns(batch, if self.format == Format::Markdown { Style::Readable } else { Style::Exchange })?;
        // Only an odd delimiter, such as a dot, can occur in a number or a time.
        let is_usual = b",;\t|".contains(&self.delimiter);
        let cells: Vec<_> = columns
            .iter()
            .zip(batch.columns())
            .map(|(texts, values)| {
                (texts, !(values.data_type().is_primitive() && is_usual) && self.may_need_care(texts))
            })
            .collect();
        let mut out =
            Vec::with_capacity(columns.iter().map(|texts| used_bytes(texts).len() + texts.len()).sum::<usize>() + 64);
        for row in 0..batch.num_rows() {
            self.line(
                cells.iter().map(|(texts, needs_care)| (texts.is_valid(row).then(|| texts.value(row)), *needs_care)),
                &mut out,
            );
        }
        Ok(out)
    }

    /// Looks at a whole column at once, which spares most of them a look at each value.
    fn may_need_care(&self, texts: &StringArray) -> bool {
        let bytes = used_bytes(texts);
        self.format == Format::Markdown
            || self.guards_formulas
            || memchr::memchr3(b'"', b'\n', b'\r', bytes)
                .or_else(|| memchr::memchr2(self.delimiter, b'\\', bytes))
                .is_some()
            || texts.value_offsets().windows(2).any(|pair| pair[0] == pair[1])
    }

    /// Each cell comes with whether it may need quotes or escapes.
    #[inline]
    fn line<'a>(&self, cells: impl Iterator<Item = (Option<&'a str>, bool)>, out: &mut Vec<u8>) {
        let is_markdown = self.format == Format::Markdown;
        for (index, (cell, needs_care)) in cells.enumerate() {
            match (is_markdown, index) {
                (true, _) => out.extend(if index == 0 { &b"| "[..] } else { b" | " }),
                (false, 0) => {}
                (false, _) => out.push(self.delimiter),
            }
            match cell {
                None if is_markdown => out.extend(b"*NULL*"),
                None if self.has_backslashes => out.extend(b"\\N"),
                None => {}
                Some(plain) if !needs_care => out.extend_from_slice(plain.as_bytes()),
                Some(text) if is_markdown => push_markdown(text, out),
                Some(text) if self.has_backslashes => push_escaped(text, out),
                Some(text) => self.push_field(text, out),
            }
        }
        out.extend_from_slice(if is_markdown { b" |\n" } else { b"\n" });
    }

    fn push_field(&self, text: &str, out: &mut Vec<u8>) {
        let is_formula = self.guards_formulas && text.starts_with(['=', '+', '-', '@', '\t', '\r']);
        // Without quotes, the first two would be read as NULL.
        if text.is_empty()
            || text == "\\N"
            || is_formula
            || text.bytes().any(|byte| matches!(byte, b'"' | b'\n' | b'\r') || byte == self.delimiter)
        {
            out.extend_from_slice(if is_formula { b"\"'" } else { b"\"" });
            for part in text.split_inclusive('"') {
                out.extend_from_slice(part.as_bytes());
                out.extend(part.ends_with('"').then_some(b'"'));
            }
            out.push(b'"');
        } else {
            out.extend_from_slice(text.as_bytes());
        }
    }
}

fn push_escaped(text: &str, out: &mut Vec<u8>) {
    for byte in text.bytes() {
        match b"\t\n\r\\".iter().position(|special| *special == byte) {
            Some(place) => out.extend([b'\\', b"tnr\\"[place]]),
            None => out.push(byte),
        }
    }
}

fn push_markdown(text: &str, out: &mut Vec<u8>) {
    for byte in text.bytes() {
        match byte {
            b'\n' => out.extend(b"<br>"),
            b'\r' => {}
            b'|' | b'\\' | b'<' | b'*' | b'`' | b'[' => out.extend([b'\\', byte]),
            _ => out.push(byte),
        }
    }
}
