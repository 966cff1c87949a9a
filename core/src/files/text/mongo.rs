//! MongoDB's exports wrap values that JSON has no type for, as in `{"$numberLong": "1"}`.

use jiter::{Jiter, Peek};

pub(super) enum Unwrapped {
    Number(String),
    /// An id, or a time in ISO 8601.
    Text(String),
}

/// `text` starts with an object, and may go on after it.
#[inline]
pub(super) fn unwrap(text: &str) -> Option<Unwrapped> {
    text[1..].trim_ascii_start().starts_with("\"$").then(|| wrapped(&mut Jiter::new(text.as_bytes()), false))?
}

fn wrapped(parser: &mut Jiter, is_in_date: bool) -> Option<Unwrapped> {
    let (key, peek) = (parser.next_object().ok()??.to_owned(), parser.peek().ok()?);
    let at = |millis: &str| {
        Some(Unwrapped::Text(chrono::DateTime::from_timestamp_millis(millis.parse().ok()?)?.to_rfc3339()))
    };
    let value = match (key.as_str(), peek) {
        ("$oid" | "$uuid" | "$date", Peek::String) => Unwrapped::Text(parser.known_str().ok()?.into()),
        ("$numberInt" | "$numberLong" | "$numberDouble" | "$numberDecimal", Peek::String) => {
            Unwrapped::Number(parser.known_str().ok()?.into())
        }
        ("$date", Peek::Object) if !is_in_date && let Unwrapped::Number(millis) = wrapped(parser, true)? => {
            at(&millis)?
        }
        ("$date", _) => at(std::str::from_utf8(parser.next_number_bytes().ok()?).ok()?)?,
        _ => return None,
    };
    parser.next_key().ok()?.is_none().then_some(value)
}
