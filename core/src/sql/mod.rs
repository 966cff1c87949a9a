//! SQL as text and as a syntax tree: our statements, and the rewrites that need no types.

mod aliases;
mod clauses;
mod dialect;
pub(crate) mod editing;
mod expand;
pub(crate) mod names;
mod parse;
mod parse_export;
mod parse_jobs;
mod parse_table;
pub(crate) mod relations;
mod saving;
mod statement;
mod structure;
mod time_travel;
mod tokens;
pub(crate) mod using;
mod windows;

use std::ops::ControlFlow;

pub(crate) use aliases::alias_names;
pub(crate) use clauses::COPY_NUMBER;
pub(crate) use datafusion::sql::sqlparser::ast;
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::keywords::{RESERVED_FOR_COLUMN_ALIAS, RESERVED_FOR_TABLE_ALIAS};
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::{Location, Token};
pub(crate) use expand::number_text;
pub(crate) use parse::parse_script;
pub use parse_jobs::interval_text;
pub use saving::{SaveMode, on_clickhouse, quote_table_name};
pub(crate) use statement::{
    Action, Alteration, ColumnEdit, CreateTable, CreateView, Export, Insert, JobVerb, Load, Materialized, Name,
    OldPartitions, Statement,
};
pub(crate) use structure::parse_structure;

use crate::error::{Error, ErrorKind, Result};

/// Applies or refuses every clause and function that DataFusion would ignore or does not have.
pub(crate) fn rewrite(query: &mut ast::Query, is_scalar: impl Fn(&str) -> bool) -> Result<()> {
    use ast::VisitMut;
    finished(query.visit(&mut clauses::Clauses::default()))?;
    finished(ast::visit_expressions_mut(query, |expr| flow(expand::expression(expr, &is_scalar))))
}

/// A name as it must be typed: in double quotes unless it is plain.
pub fn quote_name(name: &str) -> String {
    let is_plain =
        name.starts_with(|c: char| !c.is_ascii_digit()) && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    let is_reserved = matches!(Token::make_keyword(name), Token::Word(word) if RESERVED_FOR_COLUMN_ALIAS.contains(&word.keyword) || RESERVED_FOR_TABLE_ALIAS.contains(&word.keyword));
    if is_plain && !is_reserved { name.to_owned() } else { format!("\"{}\"", name.replace('"', "\"\"")) }
}

pub fn quote_text(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

/// Parses a query that the code itself wrote, or that a view holds.
pub(crate) fn parse_query(sql: &str) -> Result<ast::Query> {
    match parse_script(sql)?.into_iter().map(|statement| statement.action).collect::<Vec<_>>().as_mut_slice() {
        [Action::Query(query)] => Ok((**query).clone()),
        _ => Err(ErrorKind::Invalid.error("Expected one query")),
    }
}

/// Parses an expression that the code itself wrote, and puts `values` in place of `$1`, `$2` and so on.
pub(crate) fn template(sql: &str, values: &[ast::Expr]) -> Result<ast::Expr> {
    expand::fill(Parser::new(&GenericDialect).try_with_sql(sql)?.parse_expr()?, values)
}

pub(crate) fn alias(name: &str) -> ast::TableAlias {
    ast::TableAlias { explicit: true, name: ast::Ident::with_quote('"', name), columns: Vec::new(), at: None }
}

/// `SELECT expr`
pub(crate) fn select_one(expr: ast::Expr) -> Result<ast::Query> {
    let mut query = parse_query("SELECT 1")?;
    if let ast::SetExpr::Select(select) = &mut *query.body {
        select.projection = vec![ast::SelectItem::UnnamedExpr(expr)];
    }
    Ok(query)
}

/// `SELECT * FROM table`
pub(crate) fn select_all(table: ast::ObjectName) -> Result<ast::Query> {
    let mut query = parse_query("SELECT * FROM t")?;
    let _ = ast::visit_relations_mut(&mut query, |name| {
        name.clone_from(&table);
        ControlFlow::Break(())
    });
    Ok(query)
}

fn flow(outcome: Result<()>) -> ControlFlow<Error> {
    outcome.map_or_else(ControlFlow::Break, ControlFlow::Continue)
}

fn finished(visit: ControlFlow<Error>) -> Result<()> {
    visit.break_value().map_or(Ok(()), Err)
}

fn unsupported(what: impl std::fmt::Display) -> Error {
    ErrorKind::Unsupported.error(format!("{what} is not supported"))
}

impl From<ParserError> for Error {
    fn from(error: ParserError) -> Self {
        let (ParserError::ParserError(text) | ParserError::TokenizerError(text)) = &error else {
            return ErrorKind::Invalid
                .error(format!("The statement is nested more than {} levels deep", tokens::MAX_NESTING));
        };
        // The parser gives the position only as part of its message.
        let located = text.rsplit_once(" at Line: ").and_then(|(message, place)| {
            let (line, column) = place.split_once(", Column: ")?;
            Some((message, Location::new(line.parse().ok()?, column.parse().ok()?)))
        });
        let (message, location) = located.unwrap_or((text, Location::empty()));
        ErrorKind::Invalid
            .error(format!(
                "Syntax error: {}",
                message.replacen("Expected: ", "expected ", 1).replacen("found: ", "found ", 1)
            ))
            .at(location)
    }
}
