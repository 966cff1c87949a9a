//! Finds keys that were typed into SQL. It works on raw text, since they also sit in comments and unfinished calls.

use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;

const HIDDEN: &str = "[hidden]";
/// A quoted text, which the end of the line also ends.
const QUOTED: &str = r#"(?:[eE]?'((?:[^'\n]|'')*)'?|(?:"|\$\w*\$)([^"$\n]*))"#;
/// What may follow a URL in a call without being a key: a format, `NOSIGN`, a structure or a compression.
const NOT_A_KEY: &str = r"(?i)^(|nosign|auto|none|gz|gzip|zstd?|bz2|xz|lz4|(csv|tsv|tabseparated|json|ndjson|parquet|arrow|feather|avro|orc|xlsx|markdown|spreadsheet)[a-z]*|.*\s.*)$";

struct Patterns {
    call: Regex,
    token: Regex,
    not_a_key: Regex,
    named: [Regex; 6],
}

static PATTERNS: LazyLock<Patterns> = LazyLock::new(|| {
    let compile = |pattern: &str| Regex::new(pattern).expect("these patterns are fixed");
    let names = "access_key_id|secret_access_key|session_token";
    Patterns {
        call: compile(r"(?i)\b(s3|s3Cluster|gcs|icebergS3)\s*\("),
        token: compile(
            r#"(?s)(?<text>[eEnN]?'((?:[^']|'')*)'?|\$\w*\$([^$]*)(?:\$\w*\$)?|"([^"\n]*)"?)|--(?<comment>[^\n]*)|/\*.*?\*/|\w+|\S"#,
        ),
        not_a_key: compile(NOT_A_KEY),
        named: [
            compile(&format!(r"(?i)\b(?:s3_|aws_)?(?:{names})\s*(?:=>|:=|=|TO)?\s*{QUOTED}")),
            compile(&format!(r"(?i)[(,]\s*(?:secret|key_id)\s+{QUOTED}")),
            // The fifth argument, as ClickHouse has these.
            compile(r"(?i)\b(?:mysql|postgresql|remote|remoteSecure)\s*\((?:[^,()]*,){4}\s*'+([^']*)"),
            compile(r"(?i)\bs3[an]?://[^\s'/:@]*:([^\s'@]+)@"),
            compile(r"(?i)\b[a-z][a-z0-9]*://[^\s'/:@]*:([^\s'@/]+)@"),
            compile(
                r"(?i)[?&](?:x-amz-signature|x-amz-security-token|x-goog-signature|signature|sig|access_token|token|api_?key)=([^\s'&]+)",
            ),
        ],
    }
});

/// The byte ranges of the keys, in order.
fn keys(sql: &str) -> Vec<Range<usize>> {
    let Patterns { call, named, .. } = &*PATTERNS;
    let quoted = |found: &regex::Captures| found.get(1).or(found.get(2)).map_or(0..0, |text| text.range());
    let mut keys: Vec<_> =
        named.iter().flat_map(|pattern| pattern.captures_iter(sql)).map(|found| quoted(&found)).collect();
    for opening in call.find_iter(sql) {
        // Inside a text that is sent to ClickHouse, each quote is doubled.
        let halved = sql[opening.end()..]
            .trim_start()
            .starts_with("''")
            .then(|| sql.replace("'',", "' ,").replace("'')", "' )").replace("''", " '"));
        let sql = halved.as_deref().unwrap_or(sql);
        let is_commented = sql[..opening.start()].rsplit('\n').next().is_some_and(|line| line.contains("--"));
        Call { sql, is_commented, keys: &mut keys, depth: 0, is_at_argument: false }.scan(opening.end()..sql.len());
    }
    keys.retain(|key| !key.is_empty());
    keys.sort_by_key(|key| key.start);
    keys.dedup_by(|later, earlier| later.start < earlier.end);
    keys
}

/// The arguments of a call, of which any but the first may be a key.
struct Call<'a> {
    sql: &'a str,
    keys: &'a mut Vec<Range<usize>>,
    is_commented: bool,
    depth: usize,
    /// After a comma, or after a text where one is missing.
    is_at_argument: bool,
}

impl Call<'_> {
    /// `None` at the end of the call.
    fn scan(&mut self, within: Range<usize>) -> Option<()> {
        for found in PATTERNS.token.captures_iter(&self.sql[within.clone()]) {
            let in_sql = |part: regex::Match| within.start + part.start()..within.start + part.end();
            if let Some(comment) = found.name("comment") {
                // A call that is commented out still holds its keys, but a remark does not end or disturb a call.
                let (depth, is_at_argument) = (self.depth, self.is_at_argument);
                match comment.as_str().trim_start().chars().next() {
                    Some('\'' | '"' | ',' | ')') if self.is_commented => self.scan(in_sql(comment))?,
                    Some('\'' | '"' | ',') => _ = self.scan(in_sql(comment)),
                    _ => {}
                }
                (self.depth, self.is_at_argument) = (depth, is_at_argument);
                continue;
            }
            let literal = found.name("text").and_then(|_| (2..=4).find_map(|group| found.get(group)));
            if let Some(literal) = literal.filter(|_| self.is_at_argument) {
                let line = literal.as_str().lines().next().unwrap_or_default().trim_end();
                let is_key = !PATTERNS.not_a_key.is_match(line.trim_start()) && !line.contains("://");
                self.keys.extend(is_key.then(|| in_sql(literal).start..in_sql(literal).start + line.len()));
            }
            match &found[0] {
                remark if remark.starts_with("/*") => continue,
                "(" | "[" | "{" => self.depth += 1,
                ")" | ";" if self.depth == 0 => return None,
                ")" | "]" | "}" => self.depth = self.depth.saturating_sub(1),
                _ => {}
            }
            self.is_at_argument = self.depth == 0 && (&found[0] == "," || literal.is_some());
        }
        Some(())
    }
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
            "FROM clickhouse_query('c', 'SELECT 1 FROM s3Cluster(''all'', ''https://b/k'', ''KEY'', ''KEY'', ''CSV'')')",
            "FROM mysql('host:3306', 'db', 't', 'me', 'KEY')",
            "FROM s3('s3://b/k', -- Ann's keys (new\n $$KEY$$ E'KEY', 'CSV', 'a int,\n b text') WHERE b LIKE 'x'",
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
