//! Writes rows in a file format. Standard output and `COPY` share these writers.

mod delimited;
mod json;
mod table;

use std::io::Write;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use arrow::ipc::writer::FileWriter;
use datafusion::parquet::arrow::ArrowWriter;
use datafusion::parquet::basic::{Compression, ZstdLevel};
use datafusion::parquet::file::properties::WriterProperties;

use crate::error::{ErrorKind, Result};

const ROW_GROUP_BYTES: usize = 64 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Table,
    Csv,
    /// CSV with a byte order mark, in which text that looks like a formula stays text.
    Spreadsheet,
    Tsv,
    Json,
    JsonLines,
    Markdown,
    Parquet,
    Arrow,
}

/// Each format's name, then its other names and file extensions.
const NAMES: [(Format, &[&str]); 9] = [
    (Format::Table, &["table", "txt"]),
    (Format::Csv, &["csv", "CSVWithNames"]),
    (Format::Tsv, &["tsv", "TSVWithNames"]),
    (Format::Json, &["json"]),
    (Format::JsonLines, &["jsonl", "ndjson", "JSONEachRow"]),
    (Format::Markdown, &["markdown", "md"]),
    (Format::Parquet, &["parquet"]),
    (Format::Arrow, &["arrow", "feather"]),
    (Format::Spreadsheet, &["spreadsheet"]),
];

impl Format {
    pub fn names() -> impl Iterator<Item = &'static str> {
        NAMES.iter().map(|(_, names)| names[0])
    }

    pub fn name(self) -> &'static str {
        NAMES.iter().find(|(format, _)| *format == self).map_or("", |(_, names)| names[0])
    }

    pub fn named(name: &str) -> Result<Self> {
        let found = NAMES.iter().find(|(_, names)| names.iter().any(|known| known.eq_ignore_ascii_case(name)));
        found.map(|(format, _)| *format).ok_or_else(|| {
            ErrorKind::Unsupported
                .error(format!("Cannot write the format {name}"))
                .hint(format!("The formats are {}.", Self::names().collect::<Vec<_>>().join(", ")))
        })
    }

    /// The format for a file: the one asked for, else the one its extension names.
    pub(crate) fn for_path(path: &str, asked: Option<&str>) -> Result<Self> {
        let extension = std::path::Path::new(path).extension().unwrap_or_default().to_string_lossy().to_lowercase();
        if path.contains("://") || ["gz", "zst", "bz2", "xz", "lz4", "zip", "xlsx"].contains(&extension.as_str()) {
            return Err(ErrorKind::Unsupported
                .error(format!("COPY writes only uncompressed files on this computer, and no workbooks: {path}")));
        }
        match asked {
            Some(name) => Self::named(name),
            None => Self::named(&extension).map_err(|_| {
                ErrorKind::Invalid
                    .error(format!("The name does not show a format: {path}"))
                    .hint("Add (FORMAT csv), or an extension.")
            }),
        }
    }

    pub fn is_binary(self) -> bool {
        matches!(self, Self::Parquet | Self::Arrow)
    }
}

/// A format, and the choices within it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Writing {
    pub format: Format,
    pub has_header: bool,
    pub delimiter: Option<char>,
    /// Puts `'` before text that a spreadsheet would take for a formula.
    pub guards_formulas: bool,
}

impl Writing {
    pub fn new(format: Format) -> Self {
        Self { format, has_header: true, delimiter: None, guards_formulas: format == Format::Spreadsheet }
    }

    pub fn writer<'a>(self, schema: &SchemaRef, out: impl Write + Send + 'a) -> Result<Box<dyn RowWriter + 'a>> {
        Ok(match self.format {
            Format::Table => Box::new(table::BoxedTable::new(Arc::clone(schema), out)),
            Format::Csv | Format::Spreadsheet | Format::Tsv | Format::Markdown => {
                Box::new(delimited::Delimited::new(self, schema, out)?)
            }
            Format::Json | Format::JsonLines => Box::new(json::Json::new(self.format == Format::Json, out)),
            Format::Parquet => {
                let properties =
                    WriterProperties::builder().set_compression(Compression::ZSTD(ZstdLevel::default())).build();
                Box::new(ArrowWriter::try_new(out, Arc::clone(schema), Some(properties))?)
            }
            Format::Arrow => Box::new(FileWriter::try_new(out, schema)?),
        })
    }
}

pub(crate) trait RowWriter {
    fn write(&mut self, batch: &RecordBatch) -> Result<()>;

    fn finish(&mut self) -> Result<()>;
}

impl<W: Write + Send> RowWriter for ArrowWriter<W> {
    fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        ArrowWriter::write(self, batch)?;
        if self.memory_size() > ROW_GROUP_BYTES {
            self.flush()?;
        }
        Ok(())
    }

    fn finish(&mut self) -> Result<()> {
        Ok(ArrowWriter::finish(self).map(drop)?)
    }
}

impl<W: Write> RowWriter for FileWriter<W> {
    fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        Ok(FileWriter::write(self, batch)?)
    }

    fn finish(&mut self) -> Result<()> {
        Ok(FileWriter::finish(self)?)
    }
}
