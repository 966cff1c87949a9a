//! Splits CSV text into records and fields. The `csv` crate cannot say whether a field was quoted, which tells NULL from empty text.

use std::borrow::Cow;

use memchr::{memchr, memchr2, memrchr};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Dialect {
    pub delimiter: u8,
    pub quote: Option<u8>,
    /// What goes before a quote inside a quoted field. Usually the quote itself.
    pub escape: u8,
    /// Whether a space follows each delimiter.
    pub is_spaced: bool,
    /// As in ClickHouse's TabSeparated, where `\t` is a tab.
    pub has_backslashes: bool,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Field<'a> {
    pub raw: &'a str,
    pub is_quoted: bool,
    has_escapes: bool,
}

impl Dialect {
    #[inline]
    pub fn text<'a>(&self, field: Field<'a>) -> Cow<'a, str> {
        if !field.has_escapes {
            return if self.has_backslashes { without_backslashes(field.raw) } else { field.raw.into() };
        }
        let (mut text, mut characters) = (String::with_capacity(field.raw.len()), field.raw.chars().peekable());
        while let Some(character) = characters.next() {
            let is_escaped = |next: &char| {
                character == char::from(self.escape)
                    && [self.quote, Some(self.escape)].map(|byte| byte.map(char::from)).contains(&Some(*next))
            };
            text.push(characters.next_if(is_escaped).unwrap_or(character));
        }
        text.into()
    }

    /// The place of the quote that closes a field whose text starts at `at`, and whether it holds escapes.
    #[inline]
    fn closing_quote(&self, bytes: &[u8], mut at: usize, quote: u8) -> Option<(usize, bool)> {
        let start = at;
        loop {
            let found = at + memchr2(quote, self.escape, bytes.get(at..)?)?;
            if bytes[found] == quote && (self.escape != quote || bytes.get(found + 1) != Some(&quote)) {
                return Some((found, at > start));
            }
            at = found + 2;
        }
    }

    /// The end of the last whole record in `bytes`, which starts with one.
    pub fn last_record_end(&self, bytes: &[u8], newline: u8) -> Option<usize> {
        let (mut at, mut end) = (0, None);
        loop {
            let quote = self.quote.and_then(|quote| Some(at + memchr(quote, &bytes[at..])?));
            end = memrchr(newline, &bytes[at..quote.unwrap_or(bytes.len())]).map(|last| at + last + 1).or(end);
            let Some(quote) = quote else { return end };
            let before = bytes[..quote].iter().rfind(|byte| !self.is_spaced || **byte != b' ');
            at = match before.is_none_or(|byte| [self.delimiter, b'\n', b'\r'].contains(byte)) {
                true => match self.closing_quote(bytes, quote + 1, bytes[quote]) {
                    Some((closing, _)) => closing + 1,
                    None => return end,
                },
                false => quote + 1,
            };
        }
    }
}

fn without_backslashes(raw: &str) -> Cow<'_, str> {
    if !raw.contains('\\') {
        return raw.into();
    }
    let mut characters = raw.chars();
    let next = || match characters.next()? {
        '\\' => Some(characters.next().map_or('\\', |letter| match letter {
            't' => '\t',
            'n' => '\n',
            'r' => '\r',
            'b' => '\u{8}',
            'f' => '\u{c}',
            '0' => '\0',
            other => other,
        })),
        plain => Some(plain),
    };
    std::iter::from_fn(next).collect()
}

pub(super) struct Records<'a> {
    text: &'a str,
    dialect: Dialect,
    /// Where the next record starts.
    pub at: usize,
}

impl<'a> Records<'a> {
    pub fn new(text: &'a str, dialect: Dialect) -> Self {
        Self { text, dialect, at: 0 }
    }

    /// Fills `fields` with the next record. After a bad one it goes on at the next line.
    #[inline]
    pub fn next(&mut self, fields: &mut Vec<Field<'a>>) -> Option<Result<(), &'static str>> {
        let (bytes, start) = (self.text.as_bytes(), self.at);
        if start >= bytes.len() {
            return None;
        }
        fields.clear();
        let outcome = loop {
            let end = match self.field(fields) {
                Ok(end) => end,
                Err(problem) => {
                    self.at = memchr2(b'\n', b'\r', &bytes[start..]).map_or(bytes.len(), |end| start + end) + 1;
                    break Err(problem);
                }
            };
            self.at = end + 1;
            if bytes.get(end) != Some(&self.dialect.delimiter) {
                break Ok(());
            }
        };
        self.at += usize::from(bytes.get(self.at - 1..=self.at) == Some(b"\r\n"));
        Some(outcome)
    }

    /// Returns where the field's delimiter or line break is.
    #[inline]
    fn field(&self, fields: &mut Vec<Field<'a>>) -> Result<usize, &'static str> {
        let (bytes, mut start) = (self.text.as_bytes(), self.at);
        while self.dialect.is_spaced && bytes.get(start) == Some(&b' ') {
            start += 1;
        }
        let Some(quote) = self.dialect.quote.filter(|quote| bytes.get(start) == Some(quote)) else {
            let end = field_end(bytes, start, self.dialect.delimiter);
            fields.push(Field { raw: &self.text[start..end], is_quoted: false, has_escapes: false });
            return Ok(end);
        };
        let (closing, has_escapes) =
            self.dialect.closing_quote(bytes, start + 1, quote).ok_or("a quote is never closed")?;
        fields.push(Field { raw: &self.text[start + 1..closing], is_quoted: true, has_escapes });
        let end = field_end(bytes, closing + 1, self.dialect.delimiter);
        if bytes[closing + 1..end].iter().all(|byte| *byte == b' ') {
            Ok(end)
        } else {
            Err("text follows a closing quote")
        }
    }
}

/// The next delimiter or line break. Most fields are too short for `memchr` to pay, so this tests eight bytes at a time.
#[inline]
fn field_end(bytes: &[u8], mut at: usize, delimiter: u8) -> usize {
    const ONES: u64 = u64::MAX / 255;
    while let Some(word) = bytes[at..].first_chunk().copied().map(u64::from_le_bytes) {
        let equals =
            |byte: u8| (word ^ (ONES * u64::from(byte))).wrapping_sub(ONES) & !(word ^ (ONES * u64::from(byte)));
        match (equals(delimiter) | equals(b'\n') | equals(b'\r')) & ONES << 7 {
            0 => at += 8,
            found => return at + found.trailing_zeros() as usize / 8,
        }
    }
    bytes[at..].iter().position(|byte| [delimiter, b'\n', b'\r'].contains(byte)).map_or(bytes.len(), |found| at + found)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn what_the_csv_crate_writes_is_read_back_wherever_it_is_cut(rows in prop::collection::vec(["[a,\"\n\r é]{0,12}", "[a-]{0,20}"], 1..12), cut: prop::sample::Index) {
            let mut writer = csv::WriterBuilder::new().terminator(csv::Terminator::CRLF).from_writer(Vec::new());
            rows.iter().for_each(|row| writer.write_record(row).unwrap());
            let text = String::from_utf8(writer.into_inner().unwrap()).unwrap();
            let dialect = Dialect { delimiter: b',', quote: Some(b'"'), escape: b'"', is_spaced: false, has_backslashes: false };
            let end = dialect.last_record_end(&text.as_bytes()[..cut.index(text.len())], b'\n').unwrap_or(0);
            let (mut found, mut fields) = (Vec::new(), Vec::new());
            for mut records in [&text[..end], &text[end..]].map(|part| Records::new(part, dialect)) {
                while let Some(outcome) = records.next(&mut fields) {
                    prop_assert_eq!(outcome, Ok(()));
                    found.push(fields.iter().map(|field| dialect.text(*field).into_owned()).collect::<Vec<_>>());
                }
            }
            prop_assert_eq!(found, rows);
        }
    }
}
