//! CSV, JSON and xlsx files, whose types must be worked out from their values.
//!
//! The types are first guessed from the start of the files. A later value that does not fit is never bent to them:
//! the scan fails and marks the guess as wrong, and the statement starts again with types from every row.

mod chunks;
mod decoder;
mod delimited;
mod documents;
mod json;
mod json_parser;
mod layout;
mod moment;
mod mongo;
mod numeral;
mod reading;
mod records;
mod shape;
mod survey;
mod workbook;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::{Fields, Schema};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use tokio::sync::OwnedSemaphorePermit;

use self::chunks::{Chunk, Chunks};
use self::decoder::Decoder;
use self::documents::Documents;
use self::layout::Layout;
use self::reading::{Reading, Setting};
use self::shape::{Members, Shape};
use self::survey::Survey;
use super::exec::with_rows;
use super::input::Input;
use super::needs::Need;
use super::{Format, Pieces, ReadOptions, Request, piece, place_of, read_ahead, released_on_start};
use crate::error::{Error, ErrorKind, Result};
use crate::iceberg::types::column_type_name;
use crate::quantity::counted;

/// Why a chunk cannot be decoded.
struct Fault {
    error: Error,
    /// Whether other types would have read it.
    is_misfit: bool,
}

type Outcome<T> = std::result::Result<T, Fault>;

impl Fault {
    fn misfit(chunk: &Chunk, before: &[u8], reading: &Reading, value: &str) -> Self {
        let (value, field) = (&value[..value.floor_char_boundary(80)], &reading.field);
        let problem = format!(
            "{value} does not fit {}, whose type is {}",
            field.name(),
            if field.data_type().is_integer() && reading.is_declared {
                field.data_type().to_string()
            } else {
                column_type_name(field)
            }
        );
        Self { error: chunk.bad_line(before, problem), is_misfit: !reading.is_declared }
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self { error, is_misfit: false }
    }
}

impl From<Fault> for Error {
    fn from(fault: Fault) -> Self {
        fault.error
    }
}

/// A chunk, with the layout of its file unless that is JSON.
struct Part {
    chunk: Chunk,
    layout: Option<Arc<Layout>>,
    is_last: bool,
    bad_lines: u64,
}

impl Part {
    fn notes(&self, options: &ReadOptions) -> impl Iterator<Item = String> {
        let name = &self.chunk.input.name;
        let titles =
            self.layout.as_ref().map(|layout| layout.titles).filter(|titles| *titles > 0 && options.skip.is_none());
        let guessed =
            self.chunk.encoding.filter(|encoding| *encoding != encoding_rs::UTF_8 && options.encoding.is_none());
        let titles =
            titles.map(|titles| format!("Skipped {} above the table in {name}", counted(titles as u64, "line")));
        titles.into_iter().chain(guessed.map(|encoding| format!("Read {name} as {}", encoding.name())))
    }
}

/// A file's chunks, or with `is_sample` only its first. `first` is the layout of the first of its set.
fn parts(
    input: Arc<Input>,
    request: Arc<Request>,
    first: Option<Arc<Layout>>,
    is_sample: bool,
) -> BoxStream<'static, Result<(Part, OwnedSemaphorePermit)>> {
    read_ahead(move |emit| {
        let source = match input.format {
            Format::Xlsx => Box::new(std::io::Cursor::new(workbook::as_csv(&input, &request)?)),
            _ => input.reader((!is_sample).then(|| Arc::clone(&request.meter)))?,
        };
        let mut chunks = Chunks::open(&input, source, request.options.encoding)?;
        let (start, newline) = (chunks.start(), chunks.newline());
        let layout = (!input.format.is_json()).then(|| {
            Arc::new(layout::sniff(
                &start,
                chunks.is_whole_in(start.len()),
                input.format,
                &request.options,
                first.as_deref(),
            ))
        });
        let mut documents = Documents::unless_lines(&start);
        let mut cut = |bytes: &mut [u8], is_last: bool| match (&layout, &mut documents) {
            (Some(layout), _) => Ok(layout.dialect.last_record_end(bytes, newline)),
            (None, Some(documents)) => documents.cut(bytes, is_last),
            (None, None) => Ok(memchr::memrchr(newline, bytes).map(|last| last + 1)),
        };
        while let Some(mut chunk) = chunks.next(&mut cut)? {
            let bad_lines = if request.options.skips_bad_lines { chunk.remove_undecodable_lines() } else { 0 };
            let bytes = chunk.len();
            emit(Part { chunk, bad_lines, layout: layout.clone(), is_last: chunks.is_at_end }, bytes)?;
            if is_sample {
                break;
            }
        }
        Ok(())
    })
}

#[derive(Debug)]
pub(crate) struct TextFiles {
    inputs: Vec<Arc<Input>>,
    request: Arc<Request>,
    survey: Arc<Survey>,
    readings: Vec<Reading>,
    pub(super) estimated_rows: u64,
    has_guessed_wrong: AtomicBool,
}

impl TextFiles {
    pub(super) async fn open(inputs: &[Arc<Input>], request: &Arc<Request>) -> Result<Arc<Self>> {
        let (survey, options) = (survey::survey(inputs, request).await?, &request.options);
        survey.notes.iter().take(3).for_each(|note| request.meter.note(note.clone()));
        let (found, has_semicolons) =
            (&survey.columns.all, survey.layout.as_ref().is_some_and(|layout| layout.dialect.delimiter == b';'));
        let setting = Setting::new(options, &survey.columns, !survey.is_whole, has_semicolons);
        let reading = |(place, declared): (Option<usize>, Option<_>)| {
            let own_name = declared.as_ref().map_or("", |field: &arrow::datatypes::FieldRef| field.name());
            let (name, shape) = place.map_or((own_name, &Shape::Unknown), |place| (&found[place].0, &found[place].1));
            // A type for some columns does not rename them, as a structure does.
            let declared = declared.clone().map(|field| {
                if options.structure.is_some() { field } else { Arc::new((*field).clone().with_name(name)) }
            });
            let stays_text = super::place_of(name, options.text_columns.iter().map(String::as_str)).is_some();
            let as_text = || {
                stays_text
                    .then(|| Arc::new(arrow::datatypes::Field::new(name, arrow::datatypes::DataType::Utf8View, true)))
            };
            setting.reading(name, shape, declared.or_else(as_text).as_ref(), true)
        };
        let columns = options
            .declared_or(found.iter().map(|(name, _)| name.as_str()), inputs[0].format.is_json() || found.is_empty())?;
        let readings: Vec<_> = columns.into_iter().map(reading).collect();
        if readings.is_empty() {
            return Err(ErrorKind::Invalid
                .error(format!("The file has no rows, so it has no columns: {}", inputs[0].name))
                .hint("Give the call a structure."));
        }
        let (inputs, request) = (inputs.to_vec(), Arc::clone(request));
        Ok(Arc::new(Self {
            inputs,
            request,
            readings,
            estimated_rows: survey.estimated_rows,
            survey,
            has_guessed_wrong: false.into(),
        }))
    }

    pub(super) fn fields(&self) -> Fields {
        self.readings.iter().map(|reading| Arc::clone(&reading.field)).collect()
    }

    /// Whether rows that have not been read could change the types.
    pub fn is_guess(&self) -> bool {
        !self.survey.is_whole && self.request.options.structure.is_none()
    }

    /// Whether a statement that failed might work with types from every row.
    pub fn could_explain(&self, error: &Error, was_planned: bool) -> bool {
        let could_have_more = self.survey.layout.is_none() || !self.survey.has_every_file;
        let is_missing =
            error.message.starts_with("There is no column") || error.message.contains("not found in struct");
        // A plain mistake in the query should not wait for a look at every row of a huge file.
        let may_be_text = self.inputs.iter().map(|input| input.stored_bytes()).sum::<u64>()
            <= super::provider::QUICKLY_SURVEYED_BYTES
            && ["cast", "coerce", "argument"].iter().any(|word| error.message.to_lowercase().contains(word));
        let is_mistyped = || {
            self.readings.iter().any(|reading| {
                (reading.has_open_parts() || (may_be_text && !reading.field.data_type().is_string()))
                    && self.request.words.contains(&reading.field.name().to_lowercase())
            })
        };
        self.has_guessed_wrong.load(Relaxed)
            || (self.is_guess()
                && !was_planned
                && ((is_missing && could_have_more) || (error.kind == ErrorKind::Invalid && is_mistyped())))
    }

    /// The delimiter, whether there is a header, and the lines above it. `None` for JSON.
    pub fn layout(&self) -> Option<(char, bool, usize)> {
        self.survey.layout.as_ref().map(|layout| (layout.dialect.delimiter.into(), layout.has_header, layout.skipped))
    }

    pub(super) fn row_bytes(&self) -> usize {
        (self.survey.bytes / self.survey.rows.max(1)) as usize
    }

    pub fn encoding(&self) -> &'static str {
        self.survey.encoding.unwrap_or(encoding_rs::UTF_8).name()
    }

    pub(super) fn opener(self: &Arc<Self>, need: &Need) -> Result<Box<dyn Fn(usize) -> Pieces + Send>> {
        let needed = || self.readings.iter().filter(|reading| need.field(reading.field.name()).is_some());
        if let Some(doubt) = needed().find_map(|reading| reading.doubt.clone()) {
            self.has_guessed_wrong.store(!self.survey.is_whole, Relaxed);
            return Err(doubt);
        }
        let schema = Arc::new(Schema::new(needed().map(|reading| Arc::clone(&reading.field)).collect::<Fields>()));
        let shared = Arc::new((Arc::clone(self), need.clone(), schema));
        Ok(Box::new(move |file| {
            let (this, shared) = (&shared.0, Arc::clone(&shared));
            let parts = parts(
                Arc::clone(&this.inputs[file]),
                Arc::clone(&this.request),
                this.survey.layout.clone().filter(|_| file > 0),
                false,
            );
            let decode = move |(part, room)| {
                let shared = Arc::clone(&shared);
                released_on_start(piece(move || shared.0.decode(&part, &shared.1, &shared.2)), room)
            };
            parts.map_ok(decode).boxed()
        }))
    }

    fn decode(&self, part: &Part, need: &Need, schema: &Arc<Schema>) -> Result<RecordBatch> {
        let (chunk, options) = (&part.chunk, &self.request.options);
        let mut columns: Vec<_> = self
            .readings
            .iter()
            .map(|reading| Some(Decoder::new(reading, need.field(reading.field.name())?)))
            .collect();
        // A column that nothing has shown yet matters only to a `*`.
        let takes_new_columns = self.is_guess() && self.request.words.contains("*");
        let is_new =
            |name: &String| place_of(name, self.readings.iter().map(|reading| reading.field.name().as_str())).is_none();
        let decoded = match &part.layout {
            Some(layout) if takes_new_columns && chunk.is_first && layout.names.iter().any(is_new) => {
                Err(Fault { error: chunk.bad_line(&[], "it has a column that earlier files lack"), is_misfit: true })
            }
            Some(layout) => delimited::decode(chunk, layout, &self.request, &self.readings, &mut columns),
            None => json::decode(chunk, options, &self.readings, &mut columns, takes_new_columns),
        };
        let (rows, skipped) = decoded
            .inspect_err(|fault| _ = self.has_guessed_wrong.fetch_or(fault.is_misfit && self.is_guess(), Relaxed))?;
        self.request.meter.lines_skipped.add(skipped + part.bad_lines);
        let columns = columns.into_iter().flatten().map(Decoder::finish).collect::<Result<_>>();
        with_rows(
            Arc::clone(schema),
            columns.map_err(|error| error.context(format!("Cannot read {}", chunk.input.name)))?,
            rows,
        )
    }
}

/// The values of a `key=value` folder, in the type that they all have.
pub(super) fn typed_values(name: &str, values: &[Option<String>], options: &ReadOptions) -> Result<ArrayRef> {
    let mut shape = Shape::Unknown;
    for value in values.iter().flatten() {
        // `month=01` is a number, whereas `zip=01234` is not.
        let digits = if value.len() == 2 { value.strip_prefix('0').unwrap_or(value) } else { value };
        match Shape::number(digits, Some(false))
            .filter(|_| digits.bytes().all(|byte| byte.is_ascii_digit() || byte == b'-'))
        {
            Some(number) => shape.merge(number),
            None => shape.observe_string(value, options),
        }
    }
    let reading = Reading {
        is_declared: true,
        ..Setting::new(options, &Members::default(), false, false).reading(name, &shape, None, true)
    };
    let mut decoder = Decoder::new(&reading, &Need::Whole);
    for value in values {
        match value {
            Some(value) => decoder.push_plain(value).ok_or_else(|| {
                ErrorKind::Invalid.error(format!("The folder {name}={value} does not fit the others"))
            })?,
            None => decoder.push_null(),
        }
    }
    decoder.finish()
}
