//! Arrow, Avro and ORC files, read from start to end.

use std::io::{BufReader, Read};
use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchReader};
use arrow::datatypes::SchemaRef;
use arrow::ipc::reader::{FileReader, StreamReader};
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt};
use orc_rust::ArrowReaderBuilder;
use orc_rust::projection::ProjectionMask;
use orc_rust::schema::TimestampPrecision;
use orc_rust::statistics::TypeStatistics;

use crate::error::{Result, decoding};
use crate::files::input::{Cursor, Input};
use crate::files::{Format, Piece, Pieces, piece, read_ahead, released_on_start};
use crate::iceberg::AvroFile;
use crate::runtime::{self, Meter, batch_bytes, rows_within};

const AVRO_PIECE_BYTES: u64 = 1 << 20;
const BATCH_BYTES: usize = 2 << 20;

pub(super) async fn schema(input: Arc<Input>) -> Result<SchemaRef> {
    let read = move || match input.format {
        Format::Avro => {
            let mut start = Vec::new();
            input
                .reader(None)?
                .take(AVRO_PIECE_BYTES)
                .read_to_end(&mut start)
                .map_err(|error| input.cannot_read(error))?;
            decoding(&input.name, || Ok(AvroFile::open(AvroFile::header(start.into())?)?.records()?.schema()))
        }
        _ => decoding(&input.name, || Ok(batches(&input, None)?.schema())),
    };
    runtime::cpu().spawn_blocking(read).await?
}

/// The batches have at least the columns at `roots`.
pub(super) fn pieces(input: Arc<Input>, roots: Vec<usize>, meter: Arc<Meter>) -> Pieces {
    read_ahead(move |emit| {
        if input.format == Format::Avro {
            return avro_pieces(&input, meter, emit);
        }
        let mut batches = decoding(&input.name, || batches(&input, Some(roots)))?;
        while let Some(batch) = decoding(&input.name, || Ok(batches.next().transpose()?))? {
            let bytes = batch_bytes(&batch);
            emit(in_parts(batch), bytes)?;
        }
        meter.bytes_scanned.add(input.stored_bytes());
        Ok(())
    })
    .map_ok(|(piece, room)| released_on_start(piece, room))
    .boxed()
}

/// A writer may have made a batch of any size.
fn in_parts(batch: RecordBatch) -> Piece {
    let step = rows_within(&batch, BATCH_BYTES).min(16_384);
    Box::new(
        (0..batch.num_rows())
            .step_by(step)
            .map(move |start| Ok(batch.slice(start, step.min(batch.num_rows() - start)))),
    )
}

fn batches(input: &Arc<Input>, roots: Option<Vec<usize>>) -> Result<Box<dyn RecordBatchReader>> {
    if input.format == Format::Orc {
        let builder = ArrowReaderBuilder::try_new(input.cursor()?)?;
        let root = builder.file_metadata().root_data_type();
        let columns = |roots: Vec<usize>| {
            ProjectionMask::roots(
                root,
                roots.into_iter().map(|place| root.children()[place].data_type().column_index()),
            )
        };
        let projection = roots.map_or_else(ProjectionMask::all, columns);
        // Nanoseconds reach only from 1677 to 2262, and 9999 is a common stand-in for "never".
        let is_far = builder.file_metadata().column_file_statistics().iter().any(|column| {
            matches!(column.type_statistics(), Some(TypeStatistics::Timestamp { min_utc, max_utc, .. }) if [min_utc, max_utc].iter().any(|ms| ms.checked_mul(1_000_000).is_none()))
        });
        let precision = if is_far { TimestampPrecision::Microsecond } else { TimestampPrecision::Nanosecond };
        return Ok(Box::new(builder.with_timestamp_precision(precision).with_projection(projection).build()));
    }
    let (mut stream, mut magic) = (input.reader(None)?, [0; 6]);
    stream.read_exact(&mut magic)?;
    Ok(match &magic {
        b"ARROW1" => Box::new(FileReader::try_new(input.cursor()?, roots)?),
        _ => Box::new(StreamReader::try_new(BufReader::new(std::io::Cursor::new(magic).chain(stream)), roots)?),
    })
}

/// Each piece is a small Avro file of its own: the header, and the blocks up to some sync marker.
fn avro_pieces(input: &Arc<Input>, meter: Arc<Meter>, emit: &dyn Fn(Piece, usize) -> Result<()>) -> Result<()> {
    let (mut source, mut buffer, mut header) = (input.reader(Some(meter))?, Vec::new(), Bytes::new());
    loop {
        let is_last = source
            .by_ref()
            .take(AVRO_PIECE_BYTES)
            .read_to_end(&mut buffer)
            .map_err(|error| input.cannot_read(error))?
            == 0;
        if header.is_empty() {
            header = decoding(&input.name, || AvroFile::header(buffer.clone().into()))?;
        }
        let sync = &header[header.len() - 16..];
        let end = if is_last {
            buffer.len()
        } else {
            memchr::memmem::rfind(&buffer, sync).map_or(0, |start| start + sync.len())
        };
        if end > header.len() {
            let rest = [&header[..], &buffer[end..]].concat();
            buffer.truncate(end);
            let (file, input) = (std::mem::replace(&mut buffer, rest), Arc::clone(input));
            emit(piece(move || decoding(&input.name, || AvroFile::open(file.into())?.records())), end)?;
        }
        if is_last {
            return Ok(());
        }
    }
}

impl orc_rust::reader::ChunkReader for Cursor {
    type T = Self;

    fn len(&self) -> u64 {
        self.size
    }

    fn get_read(&self, position: u64) -> std::io::Result<Self> {
        let mut moved = self.clone();
        moved.position = position;
        Ok(moved)
    }
}
