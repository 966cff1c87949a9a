//! Builds the statements that run a user's query somewhere else, or save its rows.

use serde::Deserialize;

use super::ast::Ident;
use super::editing::statement_ranges;
use super::{Action, parse_query, parse_script, quote_name, quote_text};
use crate::error::{ErrorKind, Result};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum SaveMode {
    #[default]
    Create,
    Append,
    Replace,
}

impl SaveMode {
    /// `table` is SQL, and so are `clauses`, which lay out a new table.
    pub fn statement(self, table: &str, clauses: &str, query: &str) -> String {
        match self {
            Self::Create => format!("CREATE TABLE {table}{clauses} AS\n{query}"),
            Self::Append => format!("INSERT INTO {table} BY NAME\n{query}"),
            Self::Replace => format!("CREATE OR REPLACE TABLE {table}{clauses} AS\n{query}"),
        }
    }

    /// From a name and a query that are checked to be just that. It creates the namespace if need be.
    pub fn script(self, table: &str, query: &str) -> Result<String> {
        let (parts, _) = (name_parts(table)?, parse_query(query)?);
        let namespace = (parts.len() > 1 && self != Self::Append)
            .then(|| format!("CREATE SCHEMA IF NOT EXISTS {};\n", parts[..parts.len() - 1].join(".")));
        Ok(namespace.unwrap_or_default() + &self.statement(&parts.join("."), "", query))
    }
}

fn name_parts(typed: &str) -> Result<Vec<String>> {
    let as_sql = |part: &Ident| {
        if part.quote_style == Some('"') {
            format!("\"{}\"", part.value.replace('"', "\"\""))
        } else {
            quote_name(&part.value)
        }
    };
    match parse_script(&format!("DESCRIBE TABLE {typed}")).as_deref() {
        Ok([only]) if let Action::DescribeTable(name) = &only.action => Ok(name.iter().map(as_sql).collect()),
        _ => Err(ErrorKind::Invalid
            .error(format!("{typed} is not the name of a table"))
            .hint("Write it as connection.namespace.table.")),
    }
}

/// A table's name as it was typed, refused if it is anything more.
pub fn quote_table_name(typed: &str) -> Result<String> {
    Ok(name_parts(typed)?.join("."))
}

/// A script that runs each statement of `script` on a ClickHouse connection.
pub fn on_clickhouse(connection: &str, script: &str) -> String {
    let call = |range| {
        let sql: &str = &script[range];
        // Between dollar signs the text stays as it is, so keys in it are still found and hidden.
        let fence = (0..)
            .map(|number| format!("$sql{}$", "_".repeat(number)))
            .find(|fence| !sql.contains(fence))
            .unwrap_or_default();
        format!(
            "FROM clickhouse_query({}, {fence}{}\n{fence})",
            quote_text(connection),
            sql.trim().trim_end_matches(';')
        )
    };
    statement_ranges(script).into_iter().map(call).collect::<Vec<_>>().join(";\n")
}
