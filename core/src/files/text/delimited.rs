//! The rows of a chunk of CSV: observed for their types, or decoded.

use std::ops::ControlFlow;

use super::chunks::Chunk;
use super::decoder::{Decoder, Values};
use super::layout::Layout;
use super::reading::Reading;
use super::records::{Field, Records};
use super::shape::{Members, Shape};
use super::{Fault, Outcome, json};
use crate::error::Result;
use crate::files::{Format, ReadOptions, Request, place_among};

/// Calls `take` with each row's fields, and where in `text` the row starts. Returns the numbers of rows, of bad lines and of empty rows.
fn each_row<'a>(
    chunk: &Chunk,
    text: &'a str,
    layout: &Layout,
    options: &ReadOptions,
    mut take: impl FnMut(&[Field<'a>], usize) -> ControlFlow<Fault>,
) -> Outcome<(usize, u64, u64)> {
    let mut empty = 0;
    let (mut records, mut fields, width) = (Records::new(text, layout.dialect), Vec::new(), layout.names.len());
    let (mut above, mut rows, mut skipped) =
        (if chunk.is_first { layout.skipped + usize::from(layout.has_header) } else { 0 }, 0, 0);
    loop {
        let start = records.at;
        let Some(outcome) = records.next(&mut fields) else { return Ok((rows, skipped, empty)) };
        let is_empty = |field: &Field| field.raw.trim_ascii().is_empty();
        let problem = match outcome {
            _ if above > 0 => {
                above -= 1;
                continue;
            }
            Err(problem) => problem.to_owned(),
            // With one column, an empty line is how NULL is written.
            Ok(()) if fields.iter().all(is_empty) && (width > 1 || fields.len() > 1) => {
                empty += u64::from(fields.len() > 1);
                continue;
            }
            Ok(())
                if fields.len() == width
                    || (fields.len() > width && fields[width..].iter().all(is_empty))
                    || (fields.len() < width && options.pads_rows) =>
            {
                fields.resize(width, Field::default());
                rows += 1;
                match take(&fields, start) {
                    ControlFlow::Continue(()) => continue,
                    ControlFlow::Break(fault) => return Err(fault),
                }
            }
            Ok(()) => {
                format!("it has {}, but {width} are expected", crate::quantity::counted(fields.len() as u64, "field"))
            }
        };
        if !options.skips_bad_lines {
            let padding = if fields.len() < width && outcome.is_ok() {
                " null_padding => true fills short ones with NULL."
            } else if outcome.is_err() {
                " quote => '' reads quotes as text, and escape => '\\' reads \\\" as a quote."
            } else {
                ""
            };
            return Err(chunk
                .bad_line(&text.as_bytes()[..start], problem)
                .hint(format!("ignore_errors => true in the call skips bad lines.{padding}"))
                .into());
        }
        skipped += 1;
    }
}

#[inline]
fn is_null(field: &Field, options: &ReadOptions) -> bool {
    (!field.is_quoted && (field.raw.is_empty() || field.raw == "\\N"))
        || options.null_texts.iter().any(|text| text == field.raw)
}

/// Returns the number of rows too.
pub(super) fn observe(chunk: &Chunk, layout: &Layout, options: &ReadOptions) -> Result<(Members, usize)> {
    let (text, mut shapes) = (chunk.text()?, vec![Shape::Unknown; layout.names.len()]);
    let quotes_mean_text = chunk.input.format == Format::Xlsx;
    let (rows, ..) = each_row(chunk, &text, layout, options, |fields, start| {
        for (shape, field) in shapes.iter_mut().zip(fields).filter(|(_, field)| !is_null(field, options)) {
            match quotes_mean_text {
                true if field.is_quoted && !super::shape::is_null_marker(field.raw) => *shape = Shape::Text,
                true if let Some(number) = Shape::number(field.raw, Some(false)) => shape.merge(number),
                _ => shape.observe(field.raw, options),
            }
            if let Shape::Number(_, Some(doubt)) | Shape::Time(_, Some(doubt)) = shape {
                doubt.place.get_or_insert_with(|| chunk.place(&text.as_bytes()[..start]));
            }
        }
        ControlFlow::Continue(())
    })?;
    let mut members = Members::default();
    for (index, (name, shape)) in layout.names.iter().zip(shapes).enumerate() {
        let place = members.place(name, index);
        members.all[place].1 = shape;
    }
    Ok((members, rows))
}

/// Adds the chunk's rows to `columns`. Returns their number, and that of the bad lines.
pub(super) fn decode(
    chunk: &Chunk,
    layout: &Layout,
    request: &Request,
    readings: &[Reading],
    columns: &mut [Option<Decoder>],
) -> Outcome<(usize, u64)> {
    let (text, names) = (chunk.text()?, layout.names.iter().map(String::as_str));
    let mut wanted: Vec<_> = columns
        .iter_mut()
        .flatten()
        .map(|decoder| {
            (
                place_among(&decoder.reading.key, readings.iter().map(|reading| reading.key.as_str()), names.clone()),
                decoder,
            )
        })
        .collect();
    let quotes_mean_text = chunk.input.format == Format::Xlsx;
    let (options, mut rows) = (&request.options, 0);
    let (read, bad, empty) = each_row(chunk, &text, layout, options, |fields, start| {
        for (place, decoder) in &mut wanted {
            let Some(field) = place.map(|place| fields[place]).filter(|field| !is_null(field, options)) else {
                decoder.push_null();
                continue;
            };
            let value = layout.dialect.text(field);
            let pushed = match decoder.values {
                Values::Struct { .. } | Values::List { .. } | Values::Map { .. } => {
                    json::push_document(decoder, &value)
                }
                Values::Text(_) => decoder.push_plain(&value),
                _ if quotes_mean_text
                    && field.is_quoted
                    && !decoder.reading.is_declared
                    && !super::shape::is_null_marker(&value) =>
                {
                    None
                }
                _ => decoder.push_written(&value),
            };
            match pushed {
                Some(()) => {}
                None if options.skips_bad_lines && decoder.reading.is_declared => {
                    wanted.iter_mut().for_each(|(_, decoder)| decoder.truncate(rows));
                    return ControlFlow::Continue(());
                }
                None => {
                    return ControlFlow::Break(Fault::misfit(
                        chunk,
                        &text.as_bytes()[..start],
                        decoder.reading,
                        &value,
                    ));
                }
            }
        }
        rows += 1;
        ControlFlow::Continue(())
    })?;
    if empty > 0 {
        request.meter.note("Skipped rows in which every field is empty".into());
    }
    Ok((rows, bad + (read - rows) as u64))
}
