//! Finds keys that were typed into SQL. It works on raw text, since they also sit in comments and unfinished calls.

use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;

const HIDDEN: &str = "[hidden]";
/// A quoted text, which the end of the line also ends.
const QUOTED: &str = r#"(?:'((?:[^'\n]|'')*)'?|"([^"\n]*)"?)"#;
/// What may follow a URL in a call without being a key: a format, `NOSIGN`, a structure or a compression.
const NOT_A_KEY: &str = r"(?i)^(|nosign|auto|none|gz|gzip|zstd?|bz2|xz|lz4|(csv|tsv|tabseparated|json|ndjson|parquet|arrow|feather|avro|orc|xlsx|markdown|spreadsheet)[a-z]*|.*\s.*)$";

struct Patterns {
    call: Regex,
    argument: Regex,
    not_a_key: Regex,
    named: [Regex; 4],
}

static PATTERNS: LazyLock<Patterns> = LazyLock::new(|| {
    let compile = |pattern: &str| Regex::new(pattern).expect("these patterns are fixed");
    let names = "access_key_id|secret_access_key|session_token";
    Patterns {
        call: compile(r"(?i)\b(s3|s3Cluster|gcs|icebergS3)\s*\("),
        argument: compile(&format!(r"^(?:\s|--[^'\n]*\n|--|/\*.*?\*/)*{QUOTED}\s*")),
        not_a_key: compile(NOT_A_KEY),
        named: [
            compile(&format!(r"(?i)\b(?:s3_|aws_)?(?:{names})\s*(?:=>|:=|=|TO)?\s*{QUOTED}")),
            compile(&format!(r"(?i)[(,]\s*(?:secret|key_id)\s+{QUOTED}")),
            compile(r"(?i)\b[a-z][a-z0-9]*://[^\s'/:@]*:([^\s'@/]+)@"),
            compile(
                r"(?i)[?&](?:x-amz-signature|x-amz-security-token|x-goog-signature|signature|sig|access_token|token|api_?key)=([^\s'&]+)",
            ),
        ],
    }
});

/// The byte ranges of the keys, in order.
fn keys(sql: &str) -> Vec<Range<usize>> {
    let Patterns { call, argument, not_a_key, named } = &*PATTERNS;
    let quoted = |found: &regex::Captures| found.get(1).or(found.get(2)).map_or(0..0, |text| text.range());
    let mut keys: Vec<_> =
        named.iter().flat_map(|pattern| pattern.captures_iter(sql)).map(|found| quoted(&found)).collect();
    for opening in call.find_iter(sql) {
        let mut at = opening.end();
        while let Some(next) = next_argument(&sql[at..]) {
            at += next;
            let Some(found) = argument.captures(&sql[at..]) else { continue };
            let text = quoted(&found);
            let text = at + text.start..at + text.end;
            keys.extend(
                (!not_a_key.is_match(&sql[text.clone()]) && !sql[text.clone()].contains("://")).then_some(text),
            );
        }
    }
    keys.retain(|key| !key.is_empty());
    keys.sort_by_key(|key| key.start);
    keys.dedup_by(|later, earlier| later.start < earlier.end);
    keys
}

/// Where the argument after this one starts, if the call has one.
fn next_argument(text: &str) -> Option<usize> {
    let (mut depth, mut is_quoted) = (0, false);
    for (index, byte) in text.bytes().enumerate() {
        match byte {
            b'\'' => is_quoted = !is_quoted,
            _ if is_quoted => {}
            b'(' | b'[' | b'{' => depth += 1,
            b')' | b';' if depth == 0 => return None,
            b')' | b']' | b'}' => depth -= 1,
            b',' if depth == 0 => return Some(index + 1),
            _ => {}
        }
    }
    None
}

/// The script as it may be stored.
pub(crate) fn hide_keys(sql: &str) -> String {
    let mut hidden = sql.to_owned();
    keys(sql).into_iter().rev().for_each(|key| hidden.replace_range(key, HIDDEN));
    hidden
}

/// `message` without any of the keys in `sql`.
pub fn hide_keys_of(sql: &str, message: &str) -> String {
    /// Anything shorter is no key yet, and would also match ordinary words.
    const MIN_BYTES: usize = 6;
    let mut keys: Vec<_> = keys(sql).into_iter().filter(|key| key.len() >= MIN_BYTES).collect();
    keys.sort_by_key(|key| std::cmp::Reverse(key.len()));
    keys.into_iter().fold(message.to_owned(), |message, key| message.replace(&sql[key], HIDDEN))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_are_hidden_wherever_they_are_typed() {
        for sql in [
            "FROM s3('s3://b/k', 'KEY', 'KEY/+', 'CSV', 'a int')",
            "FROM S3 ('s3://b/' || concat('a', 'b'), 'KEY',\n -- the secret\n 'KEY', 'KEY') WHERE x IN ('a', 'b')",
            "-- FROM s3('s3://b/k',\n--   'KEY', 'KEY')",
            "FROM s3('s3://b/k', 'KEY', 'KEY",
            "FROM read_csv('s3://b/k', access_key_id => 'KEY', secret_access_key = 'KEY')",
            "CREATE SECRET (TYPE s3, KEY_ID 'KEY', SECRET 'KEY'); SET s3_secret_access_key = 'KEY'",
            "FROM url('https://me:KEY@host/a.csv?x=1&X-Amz-Signature=KEY')",
        ] {
            assert_eq!(
                hide_keys(sql),
                sql.replace("KEY/+", "KEY").replace("KEY_ID", "\0").replace("KEY", HIDDEN).replace('\0', "KEY_ID")
            );
        }
    }

    #[test]
    fn other_text_is_left_alone() {
        let sql = "SELECT 'a', 'b' FROM s3('s3://b/k', NOSIGN, 'JSONEachRow', 'id UInt64'), t WHERE secret = 'x' AND token = 'y'";
        assert_eq!(hide_keys(sql), sql);
    }
}
