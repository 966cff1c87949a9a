//! Values as text. The grid and every text format use this, so they agree.

use std::sync::{Arc, LazyLock};

use arrow::array::{Array, AsArray, RecordBatch, StringArray, StringBuilder};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{DataType, Date32Type, FieldRef};
use arrow::error::ArrowError;
use arrow::json::writer::{Encoder, EncoderFactory, EncoderOptions, NullableEncoder, make_encoder};
use arrow::util::display::{ArrayFormatter, FormatOptions};
use chrono::{Datelike, NaiveDate};

use crate::error::Result;
use crate::iceberg::types::is_uuid;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Style {
    /// Times in ISO 8601, for other programs.
    Exchange,
    /// A space in place of the `T`, and always an offset.
    Readable,
}

pub(crate) fn columns(batch: &RecordBatch, style: Style) -> Result<Vec<StringArray>> {
    Ok(batch
        .schema()
        .fields()
        .iter()
        .zip(batch.columns())
        .map(|(field, array)| column(field, array, style))
        .collect::<Result<_, _>>()?)
}

fn column(field: &FieldRef, array: &dyn Array, style: Style) -> Result<StringArray, ArrowError> {
    if let Some(texts) = array.as_string_opt() {
        return Ok(texts.clone());
    }
    if is_uuid(field) {
        return Ok(array
            .as_fixed_size_binary()
            .iter()
            .map(|bytes| Some(uuid::Uuid::from_slice(bytes?).ok()?.to_string()))
            .collect());
    }
    let (nulls, mut texts) = (array.logical_nulls(), StringBuilder::new());
    let is_null = |row| nulls.as_ref().is_some_and(|nulls| nulls.is_null(row));
    if array.data_type().is_nested() {
        let (mut encoder, mut json) = (json_encoder(field, array)?, Vec::new());
        for row in 0..array.len() {
            json.clear();
            encode_json(&mut encoder, row, &mut json);
            texts.append_option((!is_null(row)).then(|| String::from_utf8_lossy(&json)));
        }
        return Ok(texts.finish());
    }
    let options = match style {
        Style::Exchange => FormatOptions::new(),
        Style::Readable => FormatOptions::new()
            .with_timestamp_format(Some("%Y-%m-%d %H:%M:%S%.f"))
            .with_timestamp_tz_format(Some("%Y-%m-%d %H:%M:%S%.f%:z")),
    };
    let formatter = ArrayFormatter::try_new(array, &options.with_display_error(false))?;
    let days = array.as_primitive_opt::<Date32Type>();
    for row in 0..array.len() {
        if is_null(row) {
            texts.append_null();
        } else if let Some(date) = days.and_then(|days| iso_date(days.value(row))) {
            texts.append_value(std::str::from_utf8(&date)?);
        } else {
            formatter.value(row).write(&mut texts)?;
            texts.append_value("");
        }
    }
    Ok(texts.finish())
}

/// Chrono prints a date one character at a time, which takes longer than all else in a typical row.
fn iso_date(days: i32) -> Option<[u8; 10]> {
    let date = NaiveDate::from_epoch_days(days).filter(|date| (0..=9999).contains(&date.year()))?;
    let pairs = [date.year() as u32 / 100, date.year() as u32 % 100, date.month(), date.day()];
    let [[a, b], [c, d], [e, f], [g, h]] = pairs.map(|pair| [b'0' + (pair / 10) as u8, b'0' + (pair % 10) as u8]);
    Some([a, b, c, d, b'-', e, f, b'-', g, h])
}

pub(crate) fn json_encoder<'a>(field: &'a FieldRef, array: &'a dyn Array) -> Result<NullableEncoder<'a>, ArrowError> {
    static OPTIONS: LazyLock<EncoderOptions> =
        LazyLock::new(|| EncoderOptions::default().with_explicit_nulls(true).with_encoder_factory(Arc::new(Lossless)));
    make_encoder(field, array, &OPTIONS)
}

pub(crate) fn encode_json(encoder: &mut NullableEncoder, row: usize, out: &mut Vec<u8>) {
    if encoder.is_null(row) { out.extend(b"null") } else { encoder.encode(row, out) }
}

/// Covers what Arrow's JSON refuses or loses: NaN and infinities, UUIDs, and map keys that are not text.
#[derive(Debug)]
struct Lossless;

struct Encode<F>(F);

impl<F: FnMut(usize, &mut Vec<u8>)> Encoder for Encode<F> {
    fn encode(&mut self, row: usize, out: &mut Vec<u8>) {
        (self.0)(row, out);
    }
}

fn put_string(text: &str, out: &mut Vec<u8>) {
    // Writing to a vector cannot fail.
    serde_json::to_writer(out, text).ok();
}

/// One look at the whole column spares most of them a look at each value.
fn strings(texts: StringArray) -> Box<dyn Encoder> {
    if used_bytes(&texts).iter().fold(false, |found, byte| found | (*byte < b' ') | (*byte == b'"') | (*byte == b'\\'))
    {
        return Box::new(Encode(move |row, out: &mut Vec<u8>| put_string(texts.value(row), out)));
    }
    Box::new(Encode(move |row, out: &mut Vec<u8>| {
        out.push(b'"');
        out.extend_from_slice(texts.value(row).as_bytes());
        out.push(b'"');
    }))
}

pub(crate) fn used_bytes(texts: &StringArray) -> &[u8] {
    &texts.value_data()[texts.value_offsets()[0] as usize..texts.value_offsets()[texts.len()] as usize]
}

impl EncoderFactory for Lossless {
    fn make_default_encoder<'a>(
        &self,
        field: &'a FieldRef,
        array: &'a dyn Array,
        _: &'a EncoderOptions,
    ) -> Result<Option<NullableEncoder<'a>>, ArrowError> {
        let encoder: Box<dyn Encoder + 'a> = match array.data_type() {
            // Arrow would write the text of its error for a time that is out of range.
            own if own.is_temporal() || (is_uuid(field) && own == &crate::iceberg::types::UUID_TYPE) => {
                strings(column(field, array, Style::Exchange)?)
            }
            DataType::Utf8 => strings(array.as_string().clone()),
            DataType::Float32 | DataType::Float64 => {
                let texts = column(field, array, Style::Exchange)?;
                Box::new(Encode(move |row, out: &mut Vec<u8>| match texts.value(row) {
                    "inf" => put_string("Infinity", out),
                    "-inf" => put_string("-Infinity", out),
                    "NaN" => put_string("NaN", out),
                    finite => out.extend_from_slice(finite.as_bytes()),
                }))
            }
            DataType::Map(..) => {
                let (map, fields) = (array.as_map(), array.as_map().entries().fields());
                let (keys, mut values) =
                    (column(&fields[0], map.keys(), Style::Exchange)?, json_encoder(&fields[1], map.values())?);
                let offsets: &OffsetBuffer<i32> = map.offsets();
                Box::new(Encode(move |row: usize, out: &mut Vec<u8>| {
                    out.push(b'{');
                    for entry in offsets[row] as usize..offsets[row + 1] as usize {
                        out.extend((entry > offsets[row] as usize).then_some(b','));
                        put_string(keys.value(entry), out);
                        out.push(b':');
                        encode_json(&mut values, entry, out);
                    }
                    out.push(b'}');
                }))
            }
            _ => return Ok(None),
        };
        Ok(Some(NullableEncoder::new(encoder, array.nulls().cloned())))
    }
}
