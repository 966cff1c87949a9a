//! What could be typed at the cursor, judged from tokens alone so that it works on SQL that does not parse.

use std::ops::Range;

use datafusion::sql::sqlparser::keywords::Keyword::{self, *};
use datafusion::sql::sqlparser::keywords::RESERVED_FOR_TABLE_ALIAS;
use datafusion::sql::sqlparser::tokenizer::{Token, Whitespace};

use super::{Lexeme, lex, statement_at, statement_ranges};

/// Something that the statement reads from.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Relation {
    /// What its columns can be qualified by.
    pub name: String,
    /// A query with its columns.
    pub sql: String,
}

/// All that the suggestions depend on. It stays the same while one word is typed.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct CompletionScope {
    /// The dotted names before the word.
    pub(crate) qualifier: Vec<String>,
    pub(crate) wants_table: bool,
    pub(crate) relations: Vec<Relation>,
    pub(crate) with_names: Vec<String>,
    pub(crate) aliases: Vec<String>,
}

/// The word that ends at the cursor, and its scope. `None` inside text, a number or a comment.
pub fn completion_at(script: &str, cursor: usize) -> Option<(Range<usize>, CompletionScope)> {
    let mut lexemes = lex(script);
    let word = match lexemes.iter().find(|lexeme| lexeme.bytes.start < cursor && cursor <= lexeme.bytes.end) {
        Some(Lexeme { token: Token::Word(word), bytes }) if word.quote_style.is_none() => bytes.start..cursor,
        Some(Lexeme {
            token: Token::Whitespace(Whitespace::Space | Whitespace::Newline | Whitespace::Tab), ..
        })
        | Some(Lexeme { token: Token::Period | Token::Comma | Token::LParen, .. })
        | None => cursor..cursor,
        Some(_) => return None,
    };
    let statement = statement_at(script, &statement_ranges(script), cursor).unwrap_or_default();
    let is_typed = |lexeme: &Lexeme| !word.is_empty() && lexeme.bytes.start == word.start;
    lexemes.retain(|lexeme| statement.contains(&lexeme.bytes.start) && !lexeme.is_space() && !is_typed(lexeme));
    let words = Words { script, all: &lexemes };

    let (mut scope, mut before) =
        (CompletionScope::default(), lexemes.partition_point(|lexeme| lexeme.bytes.start < word.start));
    while before >= 2
        && lexemes[before - 1].token == Token::Period
        && let Some(name) = words.name(before - 2)
    {
        scope.qualifier.insert(0, name);
        before -= 2;
    }
    let with_queries = words.with_queries();
    scope.with_names = with_queries.iter().map(|(name, _)| name.clone()).collect();
    scope.wants_table = words.starts_table(before);
    if !scope.wants_table {
        // A `WITH` query that is still being typed would spoil those before it.
        let with = with_queries.iter().take_while(|(_, bytes)| !bytes.contains(&word.start)).last();
        let with = with.map_or("", |(_, bytes)| &script[statement.start..bytes.end]);
        let starts = (0..lexemes.len()).filter(|index| words.starts_table(*index));
        scope.relations = starts.filter_map(|start| words.relation(start, with)).collect();
        let aliases =
            (1..lexemes.len()).filter(|index| words.keyword(index - 1) == AS && words.keyword(*index) == NoKeyword);
        scope.aliases = aliases.filter_map(|index| words.name(index)).collect();
    }
    Some((word, scope))
}

struct Words<'a> {
    script: &'a str,
    all: &'a [Lexeme],
}

impl Words<'_> {
    fn token(&self, index: usize) -> &Token {
        self.all.get(index).map_or(&Token::EOF, |lexeme| &lexeme.token)
    }

    fn keyword(&self, index: usize) -> Keyword {
        if let Token::Word(word) = self.token(index) { word.keyword } else { NoKeyword }
    }

    fn name(&self, index: usize) -> Option<String> {
        if let Token::Word(word) = self.token(index) { Some(word.value.clone()) } else { None }
    }

    /// The index after the bracket that closes the one at `open`.
    fn after_brackets(&self, open: usize) -> Option<usize> {
        let mut depth = 0;
        let close = (open..self.all.len()).find(|index| {
            depth += i32::from(*self.token(*index) == Token::LParen) - i32::from(*self.token(*index) == Token::RParen);
            depth == 0
        });
        close.map(|close| close + 1)
    }

    fn starts_table(&self, index: usize) -> bool {
        let Some(previous) = index.checked_sub(1) else { return false };
        if *self.token(previous) != Token::Comma {
            return matches!(self.keyword(previous), FROM | JOIN | INTO | TABLE | DESCRIBE | USE | COPY | OVERWRITE);
        }
        let mut depth = 0;
        let clause = (0..previous).rev().find(|index| {
            depth += i32::from(*self.token(*index) == Token::RParen) - i32::from(*self.token(*index) == Token::LParen);
            depth < 0 || (depth == 0 && matches!(self.keyword(*index), SELECT | FROM | WHERE | BY | HAVING | VALUES))
        });
        clause.is_some_and(|clause| self.keyword(clause) == FROM)
    }

    fn relation(&self, start: usize, with: &str) -> Option<Relation> {
        let mut end = start + usize::from(*self.token(start) != Token::LParen);
        while *self.token(end) == Token::Period {
            end += 2;
        }
        let own_name = end.checked_sub(1).filter(|_| end > start).and_then(|last| self.name(last));
        if *self.token(end) == Token::LParen {
            end = self.after_brackets(end)?;
        }
        let source = &self.script[self.all.get(start)?.bytes.start..self.all.get(end - 1)?.bytes.end];
        let alias = end + usize::from(self.keyword(end) == AS);
        let alias = self.name(alias).filter(|_| !RESERVED_FOR_TABLE_ALIAS.contains(&self.keyword(alias)));
        Some(Relation { name: alias.or(own_name).unwrap_or_default(), sql: format!("{with} SELECT * FROM {source}") })
    }

    /// The names of the statement's own `WITH` queries, and the bytes of each.
    fn with_queries(&self) -> Vec<(String, Range<usize>)> {
        let (mut queries, mut next) = (Vec::new(), 1 + usize::from(self.keyword(1) == RECURSIVE));
        while self.keyword(0) == WITH
            && let Some(name) = self.name(next)
            && let Some(keyword) = (next..self.all.len()).find(|index| self.keyword(*index) == AS)
            && let Some(end) = self.after_brackets(keyword + 1)
        {
            queries.push((name, self.all[next].bytes.start..self.all[end - 1].bytes.end));
            if *self.token(end) != Token::Comma {
                break;
            }
            next = end + 1;
        }
        queries
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn scope(marked: &str) -> Option<CompletionScope> {
        Some(completion_at(&marked.replace('|', ""), marked.find('|').unwrap())?.1)
    }

    #[test]
    fn unfinished_sql_has_a_scope() {
        let found =
            scope("SELECT 1; WITH w AS (SELECT 1 AS n) SELECT p.pr| FROM a.b AS p JOIN w ON (, (SELECT 2) q WHERE")
                .unwrap();
        assert_eq!(
            (found.qualifier, found.wants_table, found.aliases),
            (vec!["p".to_owned()], false, vec!["n".to_owned(), "p".to_owned()])
        );
        let relations: Vec<_> =
            found.relations.iter().map(|relation| [relation.name.as_str(), relation.sql.as_str()]).collect();
        assert_eq!(
            relations,
            [["p", "WITH w AS (SELECT 1 AS n) SELECT * FROM a.b"], ["w", "WITH w AS (SELECT 1 AS n) SELECT * FROM w"]]
        );

        let table = scope("SELECT a, b FROM x, local.retail.|").unwrap();
        assert!(table.wants_table && table.qualifier == ["local", "retail"]);
        assert!(!scope("SELECT a, b|").unwrap().wants_table);
        assert!(["SELECT 'a|", "SELECT 'a|b'", "-- a|", "SELECT 12|"].map(scope).iter().all(Option::is_none));
    }
}
