//! Writes rows in a file format. Standard output, the clipboard, `COPY` and the export dialog share these writers.

mod avro;
mod delimited;
mod in_order;
mod json;
mod retyped;
mod table;
mod workbook;

use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use arrow::ipc::writer::{FileWriter, StreamWriter};
use datafusion::parquet::arrow::arrow_writer::ArrowWriterOptions;
use datafusion::parquet::basic::Compression as Codec;

use self::in_order::{InOrder, Packer};
use self::retyped::Retyped;
use crate::error::{ErrorKind, Result};
use crate::files::{Compression, Format};
use crate::iceberg::write::{ParquetWriter, parquet_properties};

/// A format, and the choices within it.
#[derive(Clone, Debug)]
pub(crate) struct Writing {
    pub format: Format,
    pub has_header: bool,
    pub delimiter: Option<u8>,
    /// As in ClickHouse's TabSeparated.
    pub has_backslashes: bool,
    /// Arrow's stream format, and not its file format.
    pub is_stream: bool,
    /// Puts `'` before text that a spreadsheet would take for a formula.
    pub guards_formulas: bool,
    /// Of the whole file.
    pub compression: Option<Compression>,
    pub parquet_codec: Option<Codec>,
    /// What a writer may hold in memory, and where it may put the rest.
    pub room: usize,
    pub scratch: Option<PathBuf>,
}

/// It may block, and so belongs on a job's own thread.
pub(crate) trait RowWriter {
    fn write(&mut self, batch: &RecordBatch) -> Result<()>;

    fn finish(&mut self) -> Result<()>;
}

impl Writing {
    pub fn new(format: Format) -> Self {
        Self {
            format,
            has_header: true,
            delimiter: None,
            has_backslashes: false,
            is_stream: false,
            guards_formulas: format == Format::Spreadsheet,
            compression: None,
            parquet_codec: None,
            room: 64 << 20,
            scratch: None,
        }
    }

    pub fn writer<'a>(&self, schema: &SchemaRef, out: impl Write + Send + 'a) -> Result<Box<dyn RowWriter + 'a>> {
        let out = Packer::new(self.compression, out);
        Ok(match self.format {
            Format::Table => Box::new(table::BoxedTable::new(Arc::clone(schema), out)),
            Format::Csv | Format::Spreadsheet | Format::Tsv | Format::Markdown => {
                let lines = delimited::Lines::new(self);
                Box::new(Text::new(out, lines.header(schema), [b""; 2], move |batch, _| lines.rows(batch)))
            }
            Format::Json => Box::new(Text::new(out, Vec::new(), [b"[]\n", b"]\n"], |batch, is_first| {
                json::rows(batch, Some(is_first))
            })),
            Format::JsonLines => Box::new(Text::new(out, Vec::new(), [b""; 2], |batch, _| json::rows(batch, None))),
            Format::Parquet => {
                let (stored, properties) = (retyped::for_parquet(schema), parquet_properties(self.parquet_codec));
                let writer = ParquetWriter::new(
                    out,
                    Arc::clone(&stored),
                    ArrowWriterOptions::new().with_properties(properties),
                    self.room,
                )?;
                Box::new(Retyped(stored, writer))
            }
            Format::Arrow if self.is_stream => Box::new(StreamWriter::try_new(out, schema)?),
            Format::Arrow => Box::new(FileWriter::try_new(out, schema)?),
            Format::Avro => {
                let stored = retyped::for_avro(schema);
                Box::new(Retyped(Arc::clone(&stored), avro::Avro::new(stored, out)?))
            }
            Format::Xlsx => Box::new(workbook::Workbook::new(schema, self, out)?),
            Format::Orc => {
                return Err(ErrorKind::Unsupported
                    .error("ORC can be read, but not written")
                    .hint("Parquet holds the same types."));
            }
        })
    }
}

type Encode = dyn Fn(&RecordBatch, bool) -> Result<Vec<u8>> + Send + Sync;

/// A format whose batches can be turned into text apart, each on a core.
struct Text<W> {
    out: InOrder<W>,
    header: Vec<u8>,
    /// Without rows, and with.
    endings: [&'static [u8]; 2],
    /// Is told whether the batch is the first.
    encode: Arc<Encode>,
    has_rows: bool,
}

impl<W: Write> Text<W> {
    fn new(
        out: W,
        header: Vec<u8>,
        endings: [&'static [u8]; 2],
        encode: impl Fn(&RecordBatch, bool) -> Result<Vec<u8>> + Send + Sync + 'static,
    ) -> Self {
        Self { out: InOrder::new(out), header, endings, encode: Arc::new(encode), has_rows: false }
    }
}

impl<W: Write> RowWriter for Text<W> {
    fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        const PART_BYTES: usize = 2 << 20;
        let step = crate::runtime::rows_within(batch, PART_BYTES);
        for start in (0..batch.num_rows()).step_by(step) {
            let (part, encode, is_first) =
                (batch.slice(start, step.min(batch.num_rows() - start)), Arc::clone(&self.encode), !self.has_rows);
            let header = std::mem::take(&mut self.header);
            self.out.submit(move || {
                encode(&part, is_first).map(|rows| if header.is_empty() { rows } else { [header, rows].concat() })
            })?;
            self.has_rows = true;
        }
        Ok(())
    }

    fn finish(&mut self) -> Result<()> {
        let out = self.out.drain()?;
        out.write_all(&[&self.header, self.endings[usize::from(self.has_rows)]].concat())?;
        Ok(out.flush()?)
    }
}

impl<W: Write + Send> RowWriter for ParquetWriter<W> {
    fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        ParquetWriter::write(self, batch)
    }

    fn finish(&mut self) -> Result<()> {
        ParquetWriter::finish(self).map(drop)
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

impl<W: Write> RowWriter for StreamWriter<W> {
    fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        Ok(StreamWriter::write(self, batch)?)
    }

    fn finish(&mut self) -> Result<()> {
        Ok(StreamWriter::finish(self)?)
    }
}
