//! What an editor needs to know of a script that may be unfinished. Positions are byte offsets.

pub(crate) mod completion;

use std::collections::HashSet;
use std::ops::Range;

use datafusion::sql::sqlparser::keywords::Keyword;

use datafusion::sql::sqlparser::tokenizer::{Token, Tokenizer, Whitespace, Word};

use super::dialect::Lakelens;
use super::tokens::Offsets;
use crate::error::{ErrorKind, Result};

struct Lexeme {
    token: Token,
    bytes: Range<usize>,
}

impl Lexeme {
    fn is_space(&self) -> bool {
        matches!(self.token, Token::Whitespace(_))
    }
}

/// Every token, with spaces and comments. An unclosed quote or comment is one last `EOF` token.
fn lex(script: &str) -> Vec<Lexeme> {
    let mut tokens = Vec::new();
    Tokenizer::new(&Lakelens, script).tokenize_with_location_into_buf(&mut tokens).ok();
    let (mut offsets, mut offset) = (Offsets::new(script), 0);
    let mut lexemes = Vec::with_capacity(tokens.len() + 1);
    for token in tokens {
        let start = std::mem::replace(&mut offset, offsets.advance_to(token.span.end));
        lexemes.push(Lexeme { token: token.token, bytes: start..offset });
    }
    lexemes.extend((offset < script.len()).then_some(Lexeme { token: Token::EOF, bytes: offset..script.len() }));
    lexemes
}

/// The names and texts in `sql`, in lower case, and `*` if it takes all of a table's columns somewhere.
pub(crate) fn words(sql: &str) -> HashSet<String> {
    let (mut words, mut previous) = (HashSet::new(), Token::EOF);
    for Lexeme { token, .. } in lex(sql).into_iter().filter(|lexeme| !lexeme.is_space()) {
        words.extend(match &token {
            Token::Word(word) if word.keyword == Keyword::NATURAL => Some("*".into()),
            Token::Word(Word { value: text, .. }) | Token::SingleQuotedString(text) => Some(text.to_lowercase()),
            Token::Mul
                if matches!(
                    previous,
                    Token::Comma
                        | Token::Period
                        | Token::Word(Word { keyword: Keyword::SELECT | Keyword::DISTINCT | Keyword::ALL, .. })
                ) =>
            {
                Some("*".into())
            }
            _ => None,
        });
        previous = token;
    }
    words
}

/// Each statement, from its first word to its `;`.
pub fn statement_ranges(script: &str) -> Vec<Range<usize>> {
    let words: Vec<_> = lex(script).into_iter().filter(|lexeme| !lexeme.is_space()).collect();
    let statements = words.split_inclusive(|lexeme| lexeme.token == Token::SemiColon);
    statements
        .filter(|words| words[0].token != Token::SemiColon)
        .map(|words| words[0].bytes.start..words[words.len() - 1].bytes.end)
        .collect()
}

/// The statement that the cursor is in, or at the end of whose line it is; else the next, else the last.
pub fn statement_at(script: &str, statements: &[Range<usize>], cursor: usize) -> Option<Range<usize>> {
    let next = statements.partition_point(|statement| statement.end < cursor);
    let is_inside = statements.get(next).is_some_and(|statement| statement.start <= cursor);
    let on_same_line =
        |last: &&Range<usize>| !is_inside && script.get(last.end..cursor).is_some_and(|gap| !gap.contains('\n'));
    statements[..next].last().filter(on_same_line).or(statements.get(next)).or(statements.last()).cloned()
}

/// A dotted name, with `meant` in place of the part most like it. If `meant` is dotted too, it replaces the whole.
pub fn corrected(typed: &str, meant: &str) -> String {
    let mut parts: Vec<_> = typed.split('.').map(str::to_owned).collect();
    let distance = |part: &&mut String| strsim::damerau_levenshtein(&part.to_lowercase(), &meant.to_lowercase());
    let is_word = meant.chars().all(|c| c.is_alphanumeric() || c == '_');
    match parts.iter_mut().rev().min_by_key(distance) {
        Some(part) if !meant.contains('.') => *part = if is_word { meant.into() } else { super::quote_name(meant) },
        _ => return meant.into(),
    }
    parts.join(".")
}

/// Changes only spaces and line breaks, or else fails.
pub fn format_script(script: &str) -> Result<String> {
    let options = sqlformat::FormatOptions {
        lines_between_queries: 2,
        max_inline_block: 80,
        max_inline_arguments: Some(80),
        max_inline_top_level: Some(80),
        joins_as_top_level: true,
        dialect: sqlformat::Dialect::PostgreSql,
        ..Default::default()
    };
    let formatted = sqlformat::format(script, &sqlformat::QueryParams::None, &options);
    let content = |script: &str| -> Vec<String> {
        let text = |lexeme: Lexeme| match lexeme.token {
            Token::Whitespace(Whitespace::Space | Whitespace::Newline | Whitespace::Tab) => None,
            Token::Whitespace(_) => Some(script[lexeme.bytes].split_whitespace().collect()),
            _ => Some(script[lexeme.bytes].to_owned()),
        };
        lex(script).into_iter().filter_map(text).collect()
    };
    if content(script) == content(&formatted) {
        return Ok(formatted);
    }
    Err(ErrorKind::Unsupported.error("Formatting would change what this script means, so it was left as it is"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cursor_picks_a_statement() {
        for (marked, expected) in [
            ("SELECT 'é;'|; SELECT 2", "SELECT 'é;';"),
            ("SELECT 1; -- a;b |\nSELECT 2", "SELECT 1;"),
            ("SELECT 1;;\n|\n/* ; */ SELECT 2", "SELECT 2"),
            ("SELECT 1; |SELECT 'open; SELECT 3", "SELECT 'open; SELECT 3"),
            ("SELECT 1;\r\nSELECT 2;\r\n\r\n|", "SELECT 2;"),
        ] {
            let (cursor, script) = (marked.find('|').unwrap(), marked.replace('|', ""));
            assert_eq!(&script[statement_at(&script, &statement_ranges(&script), cursor).unwrap()], expected);
        }
    }

    #[test]
    fn formatting_keeps_the_meaning_or_fails() {
        assert_eq!(
            format_script("select a,b   from t where x='a  b'").unwrap(),
            "select a, b\nfrom t\nwhere x = 'a  b'"
        );
        assert!(format_script(r"SELECT 'a\',   'b   c' FROM t").is_err());
    }
}
