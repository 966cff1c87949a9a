//! Values as text. The grid and every text format use this, so they agree.

use std::sync::{Arc, LazyLock};

use arrow::array::{Array, AsArray, RecordBatch, StringArray};
use arrow::buffer::OffsetBuffer;
use arrow::compute::cast;
use arrow::datatypes::{DataType, FieldRef};
use arrow::error::ArrowError;
use arrow::json::writer::{Encoder, EncoderFactory, EncoderOptions, NullableEncoder, make_encoder};
use arrow::util::display::{ArrayFormatter, FormatOptions};

use super::digits;
use crate::error::Result;
use crate::iceberg::types::is_uuid;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Style {
    /// Times in ISO 8601, for other programs.
    Exchange,
    /// A space in place of the `T`, and always an offset.
    Readable,
}

impl Style {
    pub(super) fn options(self) -> FormatOptions<'static> {
        let options = FormatOptions::new().with_display_error(false);
        match self {
            Self::Exchange => options,
            Self::Readable => options
                .with_timestamp_format(Some("%Y-%m-%d %H:%M:%S%.f"))
                .with_timestamp_tz_format(Some("%Y-%m-%d %H:%M:%S%.f%:z")),
        }
    }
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
    if array.data_type() == &DataType::Utf8View {
        return Ok(cast(array, &DataType::Utf8)?.as_string().clone());
    }
    if array.data_type().is_nested() {
        let mut encoder = json_encoder(field, array)?;
        return written(array, |row, out| {
            encode_json(&mut encoder, row, out);
            Ok(())
        });
    }
    let (options, speller, mut text) = (style.options(), digits::speller(array, style), String::new());
    let formatter = ArrayFormatter::try_new(array, &options)?;
    written(array, |row, out| {
        if speller.as_ref().and_then(|spell| spell(row, out)).is_none() {
            text.clear();
            formatter.value(row).write(&mut text)?;
            out.extend_from_slice(text.as_bytes());
        }
        Ok(())
    })
}

/// What `write` adds for each row that is not NULL.
fn written(
    array: &dyn Array,
    mut write: impl FnMut(usize, &mut Vec<u8>) -> Result<(), ArrowError>,
) -> Result<StringArray, ArrowError> {
    const USUAL_BYTES: usize = 12;
    let (nulls, mut bytes) = (array.logical_nulls(), Vec::with_capacity(USUAL_BYTES * array.len()));
    let mut offsets = vec![0; array.len() + 1];
    for (row, end) in offsets[1..].iter_mut().enumerate() {
        if nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)) {
            write(row, &mut bytes)?;
        }
        *end = bytes.len().try_into().map_err(|_| ArrowError::OffsetOverflowError(bytes.len()))?;
    }
    StringArray::try_new(OffsetBuffer::new(offsets.into()), bytes.into(), nulls)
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
            DataType::Utf8 | DataType::Utf8View => strings(column(field, array, Style::Exchange)?),
            DataType::Float32 | DataType::Float64 | DataType::Decimal128(..) => {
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
