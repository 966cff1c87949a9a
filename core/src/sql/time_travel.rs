//! Time travel clauses. No one dialect of the parser takes every spelling, before or after an
//! alias, so they are lifted out of the tokens and put on their tables afterwards.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::tokenizer::{Location, Token, TokenWithSpan};

use super::ast::{Query, Spanned, TableFactor, TableVersion, VisitMut, VisitorMut};
use super::tokens::{is_word, parser};
use crate::error::{ErrorKind, Result};

struct Clause {
    version: TableVersion,
    start: Location,
    /// Where the last part of the table's name starts: without an alias, and with one.
    anchors: Vec<Location>,
}

#[derive(Default)]
pub(super) struct TimeTravel(Vec<Clause>);

impl TimeTravel {
    pub fn extract(tokens: &mut Vec<TokenWithSpan>) -> Result<Self> {
        let (mut clauses, mut index) = (Vec::new(), 0);
        while index < tokens.len() {
            let Some((length, is_version)) = opening(&tokens[index..]) else {
                index += 1;
                continue;
            };
            let mut rest = parser(tokens[index + length..].to_vec());
            let value = rest.parse_expr()?;
            if is_word(&tokens[index], "AT") {
                rest.expect_token(&Token::RParen)?;
            }
            let version =
                if is_version { TableVersion::VersionAsOf(value) } else { TableVersion::TimestampAsOf(value) };
            clauses.push(Clause { version, start: tokens[index].span.start, anchors: anchors(&tokens[..index]) });
            tokens.drain(index..(index + length + rest.index()).min(tokens.len()));
        }
        Ok(Self(clauses))
    }

    pub fn attach(&mut self, query: &mut Query) {
        let _ = query.visit(self);
    }

    pub fn finish(&self) -> Result<()> {
        self.0.first().map_or(Ok(()), |clause| {
            Err(ErrorKind::Invalid
                .error("A time travel clause must follow the name of a table in a query, once")
                .at(clause.start))
        })
    }
}

impl VisitorMut for TimeTravel {
    type Break = ();

    fn pre_visit_table_factor(&mut self, factor: &mut TableFactor) -> ControlFlow<()> {
        if let TableFactor::Table { name, version, .. } = factor
            && let Some(start) = name.0.last().map(|part| part.span().start)
            && let Some(index) = self.0.iter().position(|clause| clause.anchors.contains(&start))
        {
            *version = Some(self.0.remove(index).version);
        }
        ControlFlow::Continue(())
    }
}

/// How many tokens open a clause here, and whether a version follows rather than a time.
fn opening(tokens: &[TokenWithSpan]) -> Option<(usize, bool)> {
    let is_version = |token| match token {
        _ if is_word(token, "VERSION") || is_word(token, "SYSTEM_VERSION") => Some(true),
        _ => (is_word(token, "TIMESTAMP") || is_word(token, "SYSTEM_TIME")).then_some(false),
    };
    match tokens {
        [at, open, kind, arrow, ..]
            if is_word(at, "AT") && open.token == Token::LParen && arrow.token == Token::RArrow =>
        {
            Some((4, is_version(kind)?))
        }
        [first, kind, second, of, ..] if is_word(first, "FOR") && is_word(second, "AS") && is_word(of, "OF") => {
            Some((4, is_version(kind)?))
        }
        [kind, first, of, ..] if is_word(first, "AS") && is_word(of, "OF") => Some((3, is_version(kind)?)),
        _ => None,
    }
}

fn anchors(before: &[TokenWithSpan]) -> Vec<Location> {
    // Steps back over the arguments of `iceberg_scan(…)`.
    let name_start = |tokens: &[TokenWithSpan]| {
        let mut depth = 0;
        let name = tokens.iter().rfind(|token| {
            let is_outside = depth == 0 && token.token != Token::RParen;
            depth += i32::from(token.token == Token::RParen) - i32::from(token.token == Token::LParen);
            is_outside
        });
        name.map(|token| token.span.start)
    };
    let without_alias = match before {
        [rest @ .., keyword, _] if is_word(keyword, "AS") => rest,
        [rest @ .., TokenWithSpan { token: Token::Word(_), .. }] => rest,
        _ => &[],
    };
    [before, without_alias].into_iter().filter_map(name_start).collect()
}
