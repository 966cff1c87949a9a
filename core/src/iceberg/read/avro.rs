//! Avro container files, decoded by `arrow-avro`.
//!
//! That decoder fails on a record without fields, which every unpartitioned manifest has, ends
//! quietly at a cut, and loops when a block's count is too low. So the container is checked here,
//! and handed to it as one plain block.

use std::collections::{HashMap, VecDeque};
use std::io::Read;

use arrow::array::RecordBatch;
use arrow_avro::reader::ReaderBuilder;
use bytes::{Buf, Bytes};
use prost::encoding::{decode_varint, encode_varint};
use serde_json::Value;

use super::ids::FileIds;

use crate::error::{Error, ErrorKind, Result};

const MAGIC: &[u8] = b"Obj\x01";
const SYNC_BYTES: usize = 16;
const BATCH_BYTES: usize = 1 << 20;

pub(crate) struct AvroFile {
    properties: Vec<(Bytes, Bytes)>,
    schema: Value,
    sync: Bytes,
    /// Each with its number of rows.
    blocks: VecDeque<(u64, Bytes)>,
}

impl AvroFile {
    /// The start of a file up to its first block.
    pub fn header(start: Bytes) -> Result<Bytes> {
        Ok(start.slice(..start.len() - Self::without_blocks(start.clone())?.1.len()))
    }

    pub fn properties_of(file: Bytes) -> Result<HashMap<String, Vec<u8>>> {
        let properties = Self::without_blocks(file)?.0.properties;
        Ok(properties.iter().map(|(key, value)| (String::from_utf8_lossy(key).into(), value.to_vec())).collect())
    }

    /// The same blocks under another header.
    pub fn with_properties(file: Bytes, properties: &HashMap<String, Vec<u8>>) -> Result<Bytes> {
        let (old, blocks) = Self::without_blocks(file)?;
        let pairs = properties.iter().map(|(key, value)| [key.as_bytes(), value]);
        Ok([&header_with(pairs, &old.sync), &blocks[..]].concat().into())
    }

    /// Also returns the bytes after the header.
    fn without_blocks(mut rest: Bytes) -> Result<(Self, Bytes)> {
        if take(&mut rest, MAGIC.len())? != MAGIC {
            return Err(ErrorKind::Corrupt.error("it is not an Avro file"));
        }
        let mut properties = Vec::new();
        while let count = long(&mut rest)?
            && count != 0
        {
            if count < 0 {
                long(&mut rest)?;
            }
            for _ in 0..count.unsigned_abs() {
                properties.push((sized(&mut rest)?, sized(&mut rest)?));
            }
        }
        let mut file =
            Self { properties, schema: Value::Null, sync: take(&mut rest, SYNC_BYTES)?, blocks: VecDeque::new() };
        file.schema = serde_json::from_str(file.property("avro.schema").unwrap_or_default())?;
        Ok((file, rest))
    }

    pub fn open(bytes: Bytes) -> Result<Self> {
        let (mut file, mut rest) = Self::without_blocks(bytes)?;
        while rest.has_remaining() {
            file.blocks.push_back((long(&mut rest)?.unsigned_abs(), sized(&mut rest)?));
            if take(&mut rest, SYNC_BYTES)? != file.sync {
                return Err(ErrorKind::Corrupt.error("a block does not end in the sync marker"));
            }
        }
        Ok(file)
    }

    pub fn property(&self, key: &str) -> Option<&str> {
        std::str::from_utf8(&self.properties.iter().find(|(found, _)| found == key)?.1).ok()
    }

    pub(in crate::iceberg) fn ids(&self) -> FileIds {
        ids(&self.schema, &mut HashMap::new())
    }

    pub fn records(mut self) -> Result<RecordBatch> {
        self.next_records(usize::MAX)
    }

    /// The records, a few blocks at a time.
    pub(in crate::iceberg) fn batches(mut self) -> impl Iterator<Item = Result<RecordBatch>> {
        std::iter::from_fn(move || (!self.blocks.is_empty()).then(|| self.next_records(BATCH_BYTES)))
    }

    /// Takes blocks until they have unpacked to `bytes`.
    fn next_records(&mut self, bytes: usize) -> Result<RecordBatch> {
        let (mut data, mut rows, mut schema) = (Vec::new(), 0u64, self.schema.clone());
        while data.len() < bytes
            && let Some((count, block)) = self.blocks.pop_front()
        {
            decompress(self.property("avro.codec"), &block, &mut data)?;
            rows = rows.saturating_add(count);
        }
        simplify(&mut schema);
        let mut framed = header_with([[b"avro.schema", schema.to_string().as_bytes()]].into_iter(), &self.sync);
        // The batch size stops the decoder at the declared count; whatever follows is an error.
        put_length(&mut framed, i32::MAX as usize);
        put_length(&mut framed, data.len());
        let miscounted = || ErrorKind::Corrupt.error("its blocks do not hold the rows they declare");
        let rows = usize::try_from(rows).ok().filter(|rows| *rows <= data.len()).ok_or_else(miscounted)?;
        let source = Read::chain(Read::chain(&framed[..], &data[..]), &self.sync[..]);
        let mut reader = ReaderBuilder::new().with_batch_size(rows.max(1)).build(source)?;
        let batch = reader.next().transpose()?.unwrap_or_else(|| RecordBatch::new_empty(reader.schema()));
        if batch.num_rows() == rows && reader.next().is_none() { Ok(batch) } else { Err(miscounted()) }
    }
}

fn header_with<'a>(properties: impl ExactSizeIterator<Item = [&'a [u8]; 2]>, sync: &[u8]) -> Vec<u8> {
    let mut header = MAGIC.to_vec();
    put_length(&mut header, properties.len());
    for text in properties.flatten() {
        put_length(&mut header, text.len());
        header.extend(text);
    }
    put_length(&mut header, 0);
    [&header, sync].concat()
}

fn decompress(codec: Option<&str>, block: &[u8], out: &mut Vec<u8>) -> Result<()> {
    match codec.unwrap_or("null") {
        "null" => out.extend(block),
        "deflate" => _ = flate2::bufread::DeflateDecoder::new(block).read_to_end(out)?,
        "zstandard" => zstd::stream::copy_decode(block, out)?,
        "bzip2" => _ = bzip2::bufread::BzDecoder::new(block).read_to_end(out)?,
        "xz" => _ = liblzma::bufread::XzDecoder::new(block).read_to_end(out)?,
        "snappy" => {
            let (packed, checksum) = block.split_last_chunk().ok_or_else(cut_short)?;
            let plain = snap::raw::Decoder::new().decompress_vec(packed).ok();
            let plain = plain.filter(|plain| crc32fast::hash(plain) == u32::from_be_bytes(*checksum));
            out.extend(plain.ok_or_else(|| ErrorKind::Corrupt.error("a block fails its checksum"))?);
        }
        other => return Err(ErrorKind::Unsupported.error(format!("the Avro codec {other} is not supported"))),
    }
    Ok(())
}

fn cut_short() -> Error {
    ErrorKind::Corrupt.error("it is cut short")
}

fn take(rest: &mut Bytes, length: usize) -> Result<Bytes> {
    if length <= rest.len() { Ok(rest.split_to(length)) } else { Err(cut_short()) }
}

fn long(rest: &mut Bytes) -> Result<i64> {
    let zigzag = decode_varint(rest).map_err(|_| cut_short())?;
    Ok((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
}

fn sized(rest: &mut Bytes) -> Result<Bytes> {
    let length = usize::try_from(long(rest)?).map_err(|_| cut_short())?;
    take(rest, length)
}

fn put_length(out: &mut Vec<u8>, length: usize) {
    encode_varint((length as u64) << 1, out);
}

/// Drops empty records, which take no bytes, and the attributes that decoding does not need.
fn simplify(schema: &mut Value) {
    const NEEDED: [&str; 11] = [
        "type",
        "name",
        "namespace",
        "fields",
        "items",
        "values",
        "symbols",
        "size",
        "logicalType",
        "precision",
        "scale",
    ];
    match schema {
        Value::Object(node) => {
            // An optional empty record is just its union's index, which reads as an int.
            if node
                .get("type")
                .and_then(Value::as_array)
                .is_some_and(|union| union.iter().all(|branch| branch == "null" || is_empty_record(branch)))
            {
                node.insert("type".into(), "int".into());
            }
            node.retain(|key, _| NEEDED.contains(&key.as_str()));
            node.values_mut().for_each(simplify);
        }
        Value::Array(items) => {
            items.retain(|field| !takes_no_bytes(field));
            items.iter_mut().for_each(simplify);
        }
        _ => {}
    }
}

fn is_empty_record(schema: &Value) -> bool {
    schema["fields"].as_array().is_some_and(Vec::is_empty)
}

fn takes_no_bytes(field: &Value) -> bool {
    is_empty_record(&field["type"]) || field["type"] == "null"
}

/// `records` holds those defined so far, which later fields may refer to by name.
fn ids(schema: &Value, records: &mut HashMap<String, FileIds>) -> FileIds {
    let short = |name: &str| name.rsplit('.').next().unwrap_or(name).to_owned();
    match (schema, schema["type"].as_str()) {
        (Value::String(name), _) => records.get(&short(name)).cloned().unwrap_or_default(),
        (Value::Array(union), _) => {
            union.iter().find(|branch| *branch != "null").map(|branch| ids(branch, records)).unwrap_or_default()
        }
        (_, Some("array")) => FileIds::of_list(ids(&schema["items"], records)),
        (_, Some("map")) => FileIds::of_map(FileIds::default(), ids(&schema["values"], records)),
        _ => {
            let child = |field: &Value| FileIds {
                id: field["field-id"].as_i64().map(|id| id as i32),
                ..ids(&field["type"], records)
                    .named(field["iceberg-field-name"].as_str().or(field["name"].as_str()).unwrap_or_default())
            };
            let fields = schema["fields"].as_array().into_iter().flatten().filter(|field| !takes_no_bytes(field));
            let record = FileIds { children: fields.map(child).collect(), ..FileIds::default() };
            records.extend(schema["name"].as_str().map(|name| (short(name), record.clone())));
            record
        }
    }
}
