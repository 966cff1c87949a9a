//! Cuts a text file into chunks of whole records, which can then be parsed on any core.

use std::borrow::Cow;
use std::io::Read;
use std::sync::Arc;

use chardetng::{EncodingDetector, Iso2022JpDetection, Utf8Detection};
use encoding_rs::{Encoding, UTF_8};
use encoding_rs_io::DecodeReaderBytesBuilder;
use memchr::{memchr, memchr_iter};

use crate::error::{Error, ErrorKind, Result};
use crate::files::input::Input;

/// Small enough to stay in a core's cache from inflating to parsing.
const CHUNK_BYTES: usize = 1 << 20;
const MAX_RECORD_BYTES: usize = 128 << 20;

pub(super) struct Chunk {
    pub input: Arc<Input>,
    bytes: Vec<u8>,
    /// `None` while all is ASCII.
    pub encoding: Option<&'static Encoding>,
    first_line: u64,
    newline: u8,
    pub is_first: bool,
}

impl Chunk {
    pub fn len(&self) -> usize {
        self.bytes.len()
    }

    pub fn text(&self) -> Result<Cow<'_, str>> {
        let (text, fault) = match self.encoding.filter(|encoding| *encoding != UTF_8) {
            Some(other) => (other.decode_without_bom_handling_and_without_replacement(&self.bytes), 0),
            None => simdutf8::compat::from_utf8(&self.bytes)
                .map_or_else(|error| (None, error.valid_up_to()), |text| (Some(text.into()), 0)),
        };
        let encoding = self.encoding.unwrap_or(UTF_8).name();
        text.ok_or_else(|| {
            self.bad_line(&self.bytes[..fault], format!("it is not valid {encoding}"))
                .hint("Add encoding => 'windows-1252', or whichever it is, to the call.")
        })
    }

    /// Returns how many there were.
    pub fn remove_undecodable_lines(&mut self) -> u64 {
        if self.text().is_ok() {
            return 0;
        }
        let is_valid = |line: &&[u8]| {
            self.encoding.unwrap_or(UTF_8).decode_without_bom_handling_and_without_replacement(line).is_some()
        };
        let (good, bad): (Vec<_>, Vec<_>) =
            self.bytes.split_inclusive(|byte| *byte == self.newline).partition(is_valid);
        let count = bad.len() as u64;
        self.bytes = good.concat();
        count
    }

    /// Names the line that follows `before`, which is the start of the chunk's text.
    pub fn place(&self, before: &[u8]) -> String {
        format!("line {} of {}", self.first_line + memchr_iter(self.newline, before).count() as u64, self.input.name)
    }

    pub fn bad_line(&self, before: &[u8], problem: impl std::fmt::Display) -> Error {
        ErrorKind::Invalid.error(format!("Cannot read {}: {problem}", self.place(before)))
    }
}

pub(super) struct Chunks {
    source: Box<dyn Read + Send>,
    /// What is read but not yet handed out, and all else that the next chunk will have.
    next: Chunk,
    pub is_at_end: bool,
}

impl Chunks {
    /// Reads the first bytes. Blocks.
    pub fn open(input: &Arc<Input>, source: Box<dyn Read + Send>, encoding: Option<&'static Encoding>) -> Result<Self> {
        // UTF-16 is turned into UTF-8 here. In other encodings, records can be told apart as they are.
        let wide = encoding.filter(|encoding| !encoding.is_ascii_compatible());
        let source = DecodeReaderBytesBuilder::new()
            .encoding(wide)
            .bom_override(true)
            .utf8_passthru(true)
            .strip_bom(true)
            .build(source);
        let encoding = if wide.is_some() { Some(UTF_8) } else { encoding };
        let next = Chunk {
            input: Arc::clone(input),
            bytes: Vec::new(),
            encoding,
            first_line: 1,
            newline: b'\n',
            is_first: true,
        };
        let mut chunks = Self { source: Box::new(source), next, is_at_end: false };
        chunks.fill()?;
        let start = &chunks.next.bytes[..chunks.next.len().min(512)];
        if memchr(0, start).is_some() || start.starts_with(&[0x1f, 0x8b]) {
            let error = ErrorKind::Invalid.error(format!("It is not a text file: {}", input.name));
            return Err(
                error.hint("Name its format, compression or encoding in the call, or give it the right extension.")
            );
        }
        if memchr(b'\n', &chunks.next.bytes).is_none() {
            chunks.next.newline = b'\r';
        }
        Ok(chunks)
    }

    pub fn newline(&self) -> u8 {
        self.next.newline
    }

    /// The first lines, for working out how the file is laid out.
    pub fn start(&self) -> Cow<'_, str> {
        const SAMPLE_BYTES: usize = 256 << 10;
        let bytes = &self.next.bytes[..self.next.len().min(SAMPLE_BYTES)];
        let end = memchr::memrchr(self.next.newline, bytes)
            .filter(|_| !self.is_whole_in(bytes.len()))
            .map_or(bytes.len(), |newline| newline + 1);
        self.next.encoding.unwrap_or(UTF_8).decode_without_bom_handling(&bytes[..end]).0
    }

    pub fn is_whole_in(&self, bytes: usize) -> bool {
        self.is_at_end && self.next.len() <= bytes
    }

    fn fill(&mut self) -> Result<()> {
        let Chunk { input, bytes, encoding, newline, .. } = &mut self.next;
        // Doubling keeps the search for the end of a huge record linear.
        let (start, wanted) = (bytes.len(), bytes.len().max(CHUNK_BYTES));
        bytes.reserve_exact(wanted);
        self.is_at_end =
            self.source.by_ref().take(wanted as u64).read_to_end(bytes).map_err(|error| input.cannot_read(error))?
                < wanted;
        if encoding.is_none() && !bytes[start..].is_ascii() {
            // The first line with other bytes decides, so that a later bad byte is an error and not a garbled file.
            let rest = &bytes[Encoding::ascii_valid_up_to(bytes)..];
            let line = &rest[..memchr(*newline, rest).map_or(rest.len(), |end| end + 1)];
            *encoding =
                Some(if std::str::from_utf8(line).is_err_and(|error| error.error_len().is_some() || self.is_at_end) {
                    legacy_encoding(bytes)
                } else {
                    UTF_8
                });
        }
        Ok(())
    }

    /// `cut` finds the end of the last whole record. It is told when no more bytes follow. Blocks.
    pub fn next(
        &mut self,
        mut cut: impl FnMut(&mut [u8], bool) -> Result<Option<usize>, &'static str>,
    ) -> Result<Option<Chunk>> {
        loop {
            if !self.is_at_end && self.next.len() < CHUNK_BYTES {
                self.fill()?;
            }
            let found = cut(&mut self.next.bytes, self.is_at_end)
                .map_err(|problem| self.next.bad_line(&self.next.bytes, problem))?;
            match if self.is_at_end { Some(self.next.len()) } else { found } {
                Some(0) if self.is_at_end => return Ok(None),
                Some(end @ 1..) => return Ok(Some(self.split(end))),
                _ if self.next.len() > MAX_RECORD_BYTES => {
                    return Err(self
                        .next
                        .bad_line(&[], "its record is beyond the limit of 128 MiB")
                        .hint("Look for a quote or a bracket that is never closed."));
                }
                _ => self.fill()?,
            }
        }
    }

    fn split(&mut self, end: usize) -> Chunk {
        let Chunk { input, bytes, encoding, first_line, newline, .. } = &mut self.next;
        let (rest, first_line) = (bytes.split_off(end), *first_line + memchr_iter(*newline, bytes).count() as u64);
        let following = Chunk {
            input: Arc::clone(input),
            bytes: rest,
            encoding: *encoding,
            first_line,
            newline: *newline,
            is_first: false,
        };
        std::mem::replace(&mut self.next, following)
    }
}

fn legacy_encoding(bytes: &[u8]) -> &'static Encoding {
    // From a few letters the detector cannot tell one alphabet from another.
    const MIN_EVIDENCE: usize = 8;
    if bytes.iter().filter(|byte| !byte.is_ascii()).count() < MIN_EVIDENCE {
        return encoding_rs::WINDOWS_1252;
    }
    let mut detector = EncodingDetector::new(Iso2022JpDetection::Deny);
    detector.feed(bytes, false);
    detector.guess(None, Utf8Detection::Deny)
}
