//! The rows of a chunk of JSON: observed for their types, or decoded. Only the fields that are needed are parsed.

use jiter::{JiterError, Peek};

use super::chunks::Chunk;
use super::decoder::{Decoder, Values};
use super::json_parser::Parser;
use super::mongo::Unwrapped;
use super::reading::{MAX_MEMBERS, Reading};
use super::shape::{Members, Shape};
use super::{Fault, Outcome};
use crate::error::{Error, Result};
use crate::files::ReadOptions;

/// Anything deeper stays JSON text.
const MAX_DEPTH: usize = 32;
const MAX_COLUMNS: usize = 10_000;
/// The column for rows that are not objects.
const VALUE: &str = "value";

enum Stop<'r> {
    Syntax(Box<JiterError>),
    /// With where the value starts.
    Misfit(&'r Reading, usize),
    NewKey,
    Bad(String),
}

impl From<JiterError> for Stop<'_> {
    fn from(error: JiterError) -> Self {
        Self::Syntax(Box::new(error))
    }
}

/// Calls `take` at the start of each row. Returns the rows taken and the lines skipped.
fn each_row<'r>(
    chunk: &Chunk,
    text: &str,
    options: &ReadOptions,
    mut take: impl FnMut(&mut Parser, Peek) -> Result<(), Stop<'r>>,
) -> Outcome<(usize, u64)> {
    let is_whole = |line: &&str| {
        let mut parser = Parser::new(line);
        line.trim().is_empty() || parser.with(|jiter| jiter.next_skip().and_then(|()| jiter.finish())).is_ok()
    };
    let skipped = if options.skips_bad_lines && !is_sequence(text) && !text.lines().any(|line| line.trim() == "{") {
        text.lines().filter(|line| !is_whole(line)).count()
    } else {
        0
    };
    let good = (skipped > 0).then(|| {
        text.lines().map(|line| Some(line).filter(is_whole).unwrap_or_default()).collect::<Vec<_>>().join("\n")
    });
    let text = good.as_deref().unwrap_or(text).trim_ascii_end();
    let (mut parser, mut rows) = (Parser::new(text), 0);
    while parser.position() < text.len() {
        let peek = parser.peek();
        let before = &text.as_bytes()[..parser.position()];
        match peek.map_err(Stop::from).and_then(|peek| take(&mut parser, peek)) {
            Ok(()) => rows += 1,
            Err(Stop::Syntax(error)) => {
                let index = error.index;
                // A row that is cut short shows only at the start of the next line.
                let is_cut = text
                    .get(before.len()..index)
                    .is_some_and(|row| row.trim_ascii_end().lines().skip(1).all(|line| line.starts_with('{')));
                let before = if is_cut { before } else { &text.as_bytes()[..index.min(text.len())] };
                return Err(chunk
                    .bad_line(before, format!("it is not valid JSON ({})", error.error_type))
                    .hint("ignore_errors => true in the call skips bad lines.")
                    .into());
            }
            Err(Stop::Misfit(reading, start)) => {
                let mut value = Parser::new(&text[start..]);
                let value = value.peek().and_then(|peek| value.raw(peek)).unwrap_or_default();
                return Err(Fault::misfit(chunk, &text.as_bytes()[..start], reading, value));
            }
            Err(Stop::NewKey) => {
                return Err(Fault {
                    error: chunk.bad_line(before, "it has a key that earlier rows lack"),
                    is_misfit: true,
                });
            }
            Err(Stop::Bad(problem)) => return Err(chunk.bad_line(before, problem).into()),
        }
    }
    Ok((rows, skipped as u64))
}

fn is_sequence(text: &str) -> bool {
    let (mut parser, end) = (Parser::new(text), text.trim_ascii_end().len());
    while parser.position() < end {
        if parser.with(|jiter| jiter.next_skip()).is_err() {
            return false;
        }
    }
    true
}

/// Returns the number of rows too.
pub(super) fn observe(chunk: &Chunk, options: &ReadOptions) -> Result<(Members, usize)> {
    let mut columns = Members::default();
    let (rows, _) = each_row(chunk, &chunk.text()?, options, |parser, peek| {
        if peek == Peek::Object {
            observe_members(parser, &mut columns, 0, options)?;
        } else {
            let place = columns.place(VALUE, 0);
            observe_value(parser, peek, &mut columns.all[place].1, 1, options)?;
        }
        if columns.all.len() > MAX_COLUMNS {
            Err(Stop::Bad("its keys are beyond the limit of 10,000 columns".into()))
        } else {
            Ok(())
        }
    })
    .map_err(Error::from)?;
    Ok((columns, rows))
}

fn observe_members(
    parser: &mut Parser,
    members: &mut Members,
    depth: usize,
    options: &ReadOptions,
) -> Result<(), JiterError> {
    let mut next = parser.with(|jiter| Ok(jiter.known_object()?.map(|key| members.place(key, 0))))?;
    while let Some(place) = next {
        let peek = parser.peek()?;
        observe_value(parser, peek, &mut members.all[place].1, depth + 1, options)?;
        next = parser.with(|jiter| Ok(jiter.next_key()?.map(|key| members.place(key, place + 1))))?;
    }
    Ok(())
}

fn observe_value(
    parser: &mut Parser,
    peek: Peek,
    shape: &mut Shape,
    depth: usize,
    options: &ReadOptions,
) -> Result<(), JiterError> {
    let number = |text: &str| {
        Shape::number(text, Some(false)).unwrap_or_else(|| match super::numeral::non_finite(text) {
            Some(_) => Shape::number("1e0", Some(false)).unwrap_or_default(),
            None => Shape::Text,
        })
    };
    match parser.unwrapped(peek)? {
        Some(Unwrapped::Number(text)) => shape.merge(number(&text)),
        Some(Unwrapped::Text(text)) => shape.observe_string(&text, options),
        None => {
            shape.merge(match peek {
                Peek::Object | Peek::Array if depth > MAX_DEPTH => Shape::Text,
                Peek::Object if !matches!(shape, Shape::Struct(_)) => Shape::Struct(Members::default()),
                Peek::Array if !matches!(shape, Shape::List(_)) => Shape::List(Box::default()),
                _ => Shape::Unknown,
            });
            match (peek, &mut *shape) {
                (Peek::Null, _) | (_, Shape::Text) => parser.skip(peek)?,
                (Peek::String, _) => shape.observe_string(&parser.string()?, options),
                (Peek::Object, Shape::Struct(members)) => {
                    observe_members(parser, members, depth, options)?;
                    if members.all.len() > MAX_MEMBERS {
                        *shape = Shape::Text;
                    }
                }
                (Peek::Array, Shape::List(item)) => {
                    let mut next = parser.with(|jiter| jiter.known_array())?;
                    while let Some(peek) = next {
                        observe_value(parser, peek, item, depth + 1, options)?;
                        next = parser.with(|jiter| jiter.array_step())?;
                    }
                }
                (Peek::True | Peek::False, _) => parser.raw(peek).map(|_| shape.merge(Shape::Bool))?,
                _ => shape.merge(number(parser.raw(peek)?)),
            }
        }
    }
    Ok(())
}

/// Adds the chunk's rows to `columns`, which go with `readings`. Returns their number, and that of the bad lines.
pub(super) fn decode<'r>(
    chunk: &Chunk,
    options: &ReadOptions,
    readings: &[Reading],
    columns: &mut [Option<Decoder<'r>>],
    takes_new_keys: bool,
) -> Outcome<(usize, u64)> {
    let (mut row, value) = (0, readings.iter().position(|reading| reading.field.name() == VALUE));
    let take = |parser: &mut Parser, peek, columns: &mut [Option<Decoder<'r>>], row| {
        match (peek, value.and_then(|place| columns[place].as_mut())) {
            (Peek::Object, _) => decode_members(parser, readings, columns, row, takes_new_keys)?,
            (_, Some(decoder)) => decode_value(parser, peek, decoder)?,
            (_, None) if value.is_none() && takes_new_keys => return Err(Stop::NewKey),
            (_, None) if value.is_none() && options.structure.is_some() => {
                return Err(Stop::Bad("it is not a JSON object".into()));
            }
            (_, None) => parser.skip(peek)?,
        }
        Ok(())
    };
    let (read, bad) = each_row(chunk, &chunk.text()?, options, |parser, peek| {
        let start = options.skips_bad_lines.then(|| parser.clone());
        match (take(parser, peek, columns, row), start) {
            (Err(Stop::Misfit(reading, _)), Some(start)) if reading.is_declared => {
                columns.iter_mut().flatten().for_each(|column| column.truncate(row));
                *parser = start;
                parser.skip(peek)?;
            }
            (outcome, _) => row += outcome.map(|()| 1)?,
        }
        fill(columns, row);
        Ok(())
    })?;
    Ok((row, bad + (read - row) as u64))
}

#[inline]
fn fill(fields: &mut [Option<Decoder>], rows: usize) {
    fields.iter_mut().flatten().filter(|field| field.len() < rows).for_each(Decoder::push_null);
}

#[inline]
fn decode_members<'r>(
    parser: &mut Parser,
    readings: &[Reading],
    fields: &mut [Option<Decoder<'r>>],
    row: usize,
    takes_new_keys: bool,
) -> Result<(), Stop<'r>> {
    // Keys nearly always come in the same order, so the search starts after the last one.
    let exact = |key: &[u8], from: usize| {
        (from..readings.len()).chain(0..from).find(|place| readings[*place].key.as_bytes() == key)
    };
    let find = |raw: &[u8], from: usize| exact(raw, from).or_else(|| exact(unescaped(raw)?.as_bytes(), 0));
    let mut from = 0;
    let mut next = if parser.takes_key(b'{', readings.first()) {
        Some(Some(0))
    } else {
        parser.with(|jiter| Ok(jiter.next_object_bytes()?.map(|key| find(key, 0))))?
    };
    while let Some(place) = next {
        let peek = parser.peek()?;
        match place.and_then(|place| fields[place].as_mut()) {
            Some(decoder) if decoder.len() > row => {
                return Err(Stop::Bad(format!("an object has the key {} twice", decoder.reading.field.name())));
            }
            Some(decoder) => decode_value(parser, peek, decoder)?,
            None if place.is_none() && takes_new_keys => return Err(Stop::NewKey),
            None => parser.skip(peek)?,
        }
        from = place.map_or(from, |place| place + 1);
        next = if parser.takes_key(b',', readings.get(from)) {
            Some(Some(from))
        } else if parser.takes(b'}') {
            None
        } else {
            parser.with(|jiter| Ok(jiter.next_key_bytes()?.map(|key| find(key, from))))?
        };
    }
    Ok(())
}

#[inline]
fn unescaped(key: &[u8]) -> Option<String> {
    key.contains(&b'\\').then(|| serde_json::from_slice(&[b"\"", key, b"\""].concat()).ok())?
}

fn decode_value<'r>(parser: &mut Parser, peek: Peek, decoder: &mut Decoder<'r>) -> Result<(), Stop<'r>> {
    let (reading, start, row) = (decoder.reading, parser.position(), decoder.len());
    let (is_declared, kind) = (reading.is_declared, reading.field.data_type());
    // An inferred type takes only the kind of value that it was inferred from.
    let takes_strings = || is_declared || kind.is_temporal() || kind.is_string();
    let pushed = match (peek, &mut decoder.values) {
        (Peek::Null, _) => {
            decoder.push_null();
            return Ok(parser.skip(peek)?);
        }
        (Peek::String, Values::Text(_)) => decoder.push_plain(&parser.string()?).filter(|()| !reading.is_open),
        (Peek::String, _) if is_declared => decoder.push_written(&parser.string()?),
        (Peek::String, _) if takes_strings() => decoder.push_plain(&parser.string()?),
        (Peek::String, _) => None,
        (Peek::Object, _) if let Some(found) = parser.unwrapped(peek)? => match found {
            Unwrapped::Text(_) if !takes_strings() => None,
            Unwrapped::Text(text) | Unwrapped::Number(text) => decoder.push_plain(&text),
        },
        (Peek::Object, Values::Struct { fields, takes_new_keys }) => {
            decode_members(parser, &reading.children, fields, row, *takes_new_keys)?;
            fill(fields, row + 1);
            decoder.nulls.append_non_null();
            Some(())
        }
        (Peek::Object, Values::Map { offsets, keys, value }) => {
            let mut has_more = parser.with(|jiter| Ok(jiter.known_object()?.map(|key| keys.push(key))))?;
            while has_more.is_some() {
                let peek = parser.peek()?;
                decode_value(parser, peek, value)?;
                has_more = parser.with(|jiter| Ok(jiter.next_key()?.map(|key| keys.push(key))))?;
            }
            offsets.push(value.len() as i32);
            decoder.nulls.append_non_null();
            Some(())
        }
        (Peek::Array, Values::List { offsets, item }) => {
            let mut next = parser.with(|jiter| jiter.known_array())?;
            while let Some(peek) = next {
                decode_value(parser, peek, item)?;
                next = parser.with(|jiter| jiter.array_step())?;
            }
            offsets.push(item.len() as i32);
            decoder.nulls.append_non_null();
            Some(())
        }
        _ => decoder.push_plain(parser.raw(peek)?),
    };
    pushed.ok_or(Stop::Misfit(reading, start))
}

/// A nested value that a CSV field holds as JSON.
pub(super) fn push_document(decoder: &mut Decoder, text: &str) -> Option<()> {
    let mut parser = Parser::new(text);
    let peek = parser.peek().ok()?;
    decode_value(&mut parser, peek, decoder).ok().and_then(|()| parser.with(|jiter| jiter.finish()).ok())
}
