//! A statement's tokens, checked and prepared for the parser.

use datafusion::sql::sqlparser::keywords::Keyword::*;
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::{Location, Token, TokenWithSpan};

use super::dialect::Lakelens;
use crate::error::{Error, ErrorKind, Result};

pub(super) const MAX_NESTING: usize = 200;
const MAX_CHAIN: usize = 2000;

pub(super) fn parser(tokens: Vec<TokenWithSpan>) -> Parser<'static> {
    Parser::new(&Lakelens).with_recursion_limit(MAX_NESTING).with_tokens_with_locations(tokens)
}

/// Puts `SELECT *` before each `FROM` that has no `SELECT`. The parser takes no clauses after one.
pub(super) fn complete_from_first(tokens: Vec<TokenWithSpan>) -> Vec<TokenWithSpan> {
    #[derive(Clone, Copy)]
    enum Level {
        BeforeQuery,
        AfterFrom(usize),
        Settled,
    }
    let mut levels = vec![if tokens.first().is_some_and(|first| is_word(first, "SHOW") || is_word(first, "COPY")) {
        Level::Settled
    } else {
        Level::BeforeQuery
    }];
    let mut bare = std::collections::BTreeSet::new();
    for (index, token) in tokens.iter().enumerate() {
        let last = levels.len() - 1;
        let opens_query = || tokens.get(index + 1).is_some_and(|next| is_word(next, "FROM") || is_word(next, "WITH"));
        match (&token.token, levels[last]) {
            (Token::LParen, _) => levels.push(if opens_query() { Level::BeforeQuery } else { Level::Settled }),
            (Token::RParen, _) => levels.truncate(last.max(1)),
            (Token::Word(word), level) => match (word.keyword, level) {
                (FROM, Level::BeforeQuery) => {
                    bare.insert(index);
                    levels[last] = Level::AfterFrom(index);
                }
                (SELECT, _) => {
                    if let Level::AfterFrom(from) = level {
                        bare.remove(&from);
                    }
                    levels[last] = Level::Settled;
                }
                (UNION | INTERSECT | EXCEPT, _) if index > 0 && tokens[index - 1].token != Token::Mul => {
                    levels[last] = Level::BeforeQuery
                }
                _ => {}
            },
            _ => {}
        }
    }
    let completed = tokens.into_iter().enumerate().flat_map(|(index, token)| {
        let added = bare
            .contains(&index)
            .then(|| [Token::make_keyword("SELECT"), Token::Mul].map(|added| TokenWithSpan::new(added, token.span)));
        added.into_iter().flatten().chain([token])
    });
    completed.collect()
}

/// A chain such as `a + b + …` parses without recursion, but gives a tree as deep as it is long.
pub(super) fn check_depth(tokens: &[TokenWithSpan]) -> Result<()> {
    // For each open bracket, its set operations and the operators of its current expression.
    let mut levels = vec![(0, 0)];
    for TokenWithSpan { token, span } in tokens {
        let last = levels.len() - 1;
        match token {
            Token::LParen | Token::LBracket | Token::LBrace => levels.push((0, 0)),
            Token::RParen | Token::RBracket | Token::RBrace => levels.truncate(last.max(1)),
            Token::Comma => levels[last].1 = 0,
            Token::Word(word) => match word.keyword {
                UNION | EXCEPT | INTERSECT | JOIN => levels[last] = (levels[last].0 + 1, 0),
                WHEN | THEN | SELECT | WHERE => levels[last].1 = 0,
                AND | NOT | OR | XOR | IS | LIKE | ILIKE | IN | AT | COLLATE => levels[last].1 += 1,
                _ => {}
            },
            Token::Number(..) | Token::SingleQuotedString(_) | Token::Period => {}
            _ => levels[last].1 += 1,
        }
        if levels.len() > MAX_NESTING {
            return Err(Error::from(ParserError::RecursionLimitExceeded).at(span.start));
        }
        if levels.iter().map(|(sets, operators)| sets + operators).sum::<usize>() > MAX_CHAIN {
            let error = ErrorKind::Invalid.error(format!("The statement chains more than {MAX_CHAIN} operators"));
            return Err(error.hint("Use IN (…) or VALUES for long lists.").at(span.start));
        }
    }
    Ok(())
}

pub(super) fn is_word(token: &TokenWithSpan, text: &str) -> bool {
    matches!(&token.token, Token::Word(word) if word.quote_style.is_none() && word.value.eq_ignore_ascii_case(text))
}

/// Turns the tokenizer's lines and columns, in rising order, into byte offsets.
pub(super) struct Offsets<'a> {
    characters: std::str::Chars<'a>,
    here: Location,
    offset: usize,
}

impl<'a> Offsets<'a> {
    pub fn new(script: &'a str) -> Self {
        Self { characters: script.chars(), here: Location::new(1, 1), offset: 0 }
    }

    pub fn advance_to(&mut self, location: Location) -> usize {
        while self.here < location
            && let Some(character) = self.characters.next()
        {
            self.offset += character.len_utf8();
            self.here = if character == '\n' {
                Location::new(self.here.line + 1, 1)
            } else {
                Location::new(self.here.line, self.here.column + 1)
            };
        }
        self.offset
    }
}
