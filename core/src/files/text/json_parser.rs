//! A place in JSON text. `jiter` parses it and finds every fault; what is written plainly is passed over without it.

use std::borrow::Cow;

use jiter::{Jiter, JiterError, Peek};

use super::mongo::{self, Unwrapped};
use super::reading::Reading;

/// Anything deeper is left to `jiter`, which has a limit of its own.
const MAX_PLAIN_DEPTH: usize = 8;

/// A key as JSON writes it, with its colon.
#[derive(Clone, Debug)]
pub(super) struct Key {
    text: String,
    /// Its first 16 bytes as a number, and which bits of that count. Most keys are too short for `memcmp` to pay.
    head: (u128, u128),
}

impl Key {
    pub fn new(name: &str) -> Self {
        let text = format!("{}:", serde_json::Value::from(name));
        let head = text
            .bytes()
            .take(16)
            .rev()
            .fold((0, 0), |(bits, mask), byte| (bits << 8 | u128::from(byte), mask << 8 | 0xff));
        Self { text, head }
    }

    #[inline(always)]
    fn starts(&self, bytes: &[u8]) -> bool {
        match bytes.first_chunk().filter(|_| self.text.len() <= 16) {
            Some(head) => u128::from_le_bytes(*head) & self.head.1 == self.head.0,
            None => bytes.starts_with(self.text.as_bytes()),
        }
    }
}

#[derive(Clone)]
pub(super) struct Parser<'a> {
    text: &'a str,
    at: usize,
}

impl<'a> Parser<'a> {
    pub fn new(text: &'a str) -> Self {
        Self { text, at: 0 }
    }

    #[inline]
    pub fn position(&self) -> usize {
        self.at
    }

    /// Takes a step with `jiter`. An error's index counts from the start of the text.
    #[inline(never)]
    pub fn with<T>(&mut self, step: impl FnOnce(&mut Jiter<'a>) -> Result<T, JiterError>) -> Result<T, JiterError> {
        let mut jiter = Jiter::new(&self.text.as_bytes()[self.at..]).with_allow_inf_nan();
        let outcome = step(&mut jiter).map_err(|error| JiterError { index: self.at + error.index, ..error });
        self.at += jiter.current_index();
        outcome
    }

    #[inline(always)]
    pub fn takes(&mut self, byte: u8) -> bool {
        let is_next = self.text.as_bytes().get(self.at) == Some(&byte);
        self.at += usize::from(is_next);
        is_next
    }

    /// Passes over `lead` and a key if they come next. Parsing the keys of each row anew would double the work.
    #[inline(always)]
    pub fn takes_key(&mut self, lead: u8, reading: Option<&Reading>) -> bool {
        let bytes = self.text.as_bytes();
        let end = || {
            let (key, start) = (&reading?.json_key, after(bytes, self.at, lead)?);
            key.starts(&bytes[start..]).then_some(start + key.text.len())
        };
        end().map(|end| self.at = end).is_some()
    }

    /// Moves to the start of the next value.
    #[inline(always)]
    pub fn peek(&mut self) -> Result<Peek, JiterError> {
        match self.text.as_bytes()[self.at..] {
            [first @ b'!'..=0xff, ..] => Ok(Peek::new(first)),
            [b' ' | b'\n', first @ b'!'..=0xff, ..] => {
                self.at += 1;
                Ok(Peek::new(first))
            }
            _ => self.with(Jiter::peek),
        }
    }

    /// The string that was peeked at.
    #[inline(always)]
    pub fn string(&mut self) -> Result<Cow<'a, str>, JiterError> {
        match string_end(self.text.as_bytes(), self.at) {
            Some(end) => Ok(self.text[std::mem::replace(&mut self.at, end) + 1..end - 1].into()),
            None => self.with(|jiter| Ok(jiter.known_str()?.to_owned().into())),
        }
    }

    #[inline(always)]
    pub fn skip(&mut self, peek: Peek) -> Result<(), JiterError> {
        match value_end(self.text.as_bytes(), self.at, 0) {
            Some(end) => self.at = end,
            None => self.with(|jiter| jiter.known_skip(peek))?,
        }
        Ok(())
    }

    /// The next value as it is written.
    #[inline]
    pub fn raw(&mut self, peek: Peek) -> Result<&'a str, JiterError> {
        let start = self.at;
        self.skip(peek).map(|()| &self.text[start..self.at])
    }

    /// The value inside an object such as `{"$oid": …}`, which is then passed over.
    #[inline]
    pub fn unwrapped(&mut self, peek: Peek) -> Result<Option<Unwrapped>, JiterError> {
        let found = (peek == Peek::Object).then(|| mongo::unwrap(&self.text[self.at..])).flatten();
        found.map(|found| self.skip(peek).map(|()| found)).transpose()
    }
}

/// The place after `mark`, which is at `at`, and after the one space that may follow it.
#[inline(always)]
fn after(bytes: &[u8], at: usize, mark: u8) -> Option<usize> {
    match bytes.get(at..)? {
        [found, b' ', ..] if *found == mark => Some(at + 2),
        [found, ..] if *found == mark => Some(at + 1),
        _ => None,
    }
}

/// The end of the value at `at`, if it is valid and has no escapes, exponents or odd spacing.
#[inline(always)]
fn value_end(bytes: &[u8], at: usize, depth: usize) -> Option<usize> {
    match bytes.get(at..)? {
        [b'"', ..] => string_end(bytes, at),
        [b'0'..=b'9', ..] => number_end(bytes, at),
        [b'-', ..] => number_end(bytes, at + 1),
        [b'{' | b'[', ..] if depth < MAX_PLAIN_DEPTH => members_end(bytes, at, depth + 1),
        [b'n', b'u', b'l', b'l', ..] | [b't', b'r', b'u', b'e', ..] => Some(at + 4),
        [b'f', b'a', b'l', b's', b'e', ..] => Some(at + 5),
        _ => None,
    }
}

fn members_end(bytes: &[u8], opening: usize, depth: usize) -> Option<usize> {
    let (closing, mut at) = (if bytes[opening] == b'{' { b'}' } else { b']' }, opening + 1);
    while *bytes.get(at)? != closing {
        if at > opening + 1 {
            at = after(bytes, at, b',')?;
        }
        if closing == b'}' {
            at = after(bytes, string_end(bytes, at)?, b':')?;
        }
        at = value_end(bytes, at, depth)?;
    }
    Some(at + 1)
}

/// Tests eight bytes at a time.
#[inline(always)]
fn string_end(bytes: &[u8], opening: usize) -> Option<usize> {
    const ONES: u64 = u64::MAX / 255;
    let below = |word: u64, limit: u64| word.wrapping_sub(ONES * limit) & !word;
    let mut at = (*bytes.get(opening)? == b'"').then_some(opening + 1)?;
    loop {
        let word = u64::from_le_bytes(*bytes.get(at..)?.first_chunk()?);
        let equals = |byte: u8| below(word ^ (ONES * u64::from(byte)), 1);
        match (equals(b'"') | equals(b'\\') | below(word, 0x20)) & ONES << 7 {
            0 => at += 8,
            found => {
                let place = found.trailing_zeros() / 8;
                return ((word >> (8 * place)) as u8 == b'"').then_some(at + place as usize + 1);
            }
        }
    }
}

#[inline(always)]
fn number_end(bytes: &[u8], start: usize) -> Option<usize> {
    const MAX_DIGITS: usize = 40;
    let digits_end = |at: usize| {
        let count = bytes.get(at..)?.iter().take(MAX_DIGITS).position(|byte| !byte.is_ascii_digit())?;
        (count > 0).then_some(at + count)
    };
    let whole_end = digits_end(start).filter(|end| bytes[start] != b'0' || *end == start + 1)?;
    let end = if bytes[whole_end] == b'.' { digits_end(whole_end + 1)? } else { whole_end };
    matches!(bytes[end], b',' | b'}' | b']').then_some(end)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn documents() -> impl Strategy<Value = String> {
        let scalar =
            prop_oneof![r#""([aé ]{1,9}|\\n|\t|\\")*""#, r"-?[0-2]{1,3}(\.[0-9]{0,2})?(e1)?", "null|true|false"];
        scalar.prop_recursive(10, 30, 3, |inner| {
            (prop::collection::vec(inner, 0..3), any::<bool>(), ", ?| ,").prop_map(|(members, is_object, comma)| {
                match is_object {
                    true => {
                        format!("{{{}}}", Vec::from_iter(members.iter().map(|it| format!("\"k\": {it}"))).join(&comma))
                    }
                    false => format!("[{}]", members.join(&comma)),
                }
            })
        })
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 5000, rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_value_ends_or_fails_just_where_jiter_says(whole in documents(), place: prop::sample::Index, cut in 0..2usize, junk in r#"[\]\[{},:"\\0.e-]?"#) {
            let mut letters = Vec::from_iter(whole.chars());
            let place = place.index(letters.len());
            letters.splice(place..place + cut, junk.chars());
            for text in [whole, String::from_iter(letters)].map(|text| text + ",       ") {
                let (mut jiter, mut parser) = (Jiter::new(text.as_bytes()).with_allow_inf_nan(), Parser::new(&text));
                let expected = jiter.next_skip().map(|()| jiter.current_index());
                prop_assert_eq!(parser.peek().and_then(|peek| parser.skip(peek)).map(|()| parser.position()), expected);
            }
        }
    }
}
