//! The tables of database connections, and `clickhouse_query`, `postgresql` and `mysql`.

use std::sync::Arc;

use datafusion::catalog::TableProvider;

use super::lookup::Origin;
use super::{Place, Planner};
use crate::catalog::TableId;
use crate::config::ConnectionKind;
use crate::error::{ErrorKind, Result};
use crate::remote::{Database, RemoteTable};
use crate::sql::ast::{FunctionArg, FunctionArgExpr, Ident};
use crate::sql::names;

const FUNCTIONS: [(&str, ConnectionKind); 3] = [
    ("clickhouse_query", ConnectionKind::ClickHouse),
    ("postgresql", ConnectionKind::Postgres),
    ("mysql", ConnectionKind::MySql),
];

pub(super) fn kind_of_function(name: &str) -> Option<ConnectionKind> {
    FUNCTIONS.iter().find(|(known, _)| known.eq_ignore_ascii_case(name)).map(|(_, kind)| *kind)
}

impl Planner {
    pub(super) async fn open_remote(&self, database: &Arc<dyn Database>, id: &TableId) -> Result<Arc<RemoteTable>> {
        let mut table =
            RemoteTable::open(Arc::clone(database), id, Arc::clone(&self.meter), self.engine.scratch()?).await?;
        table.uses_pushdown = self.session.uses_pushdown;
        Ok(Arc::new(table))
    }

    /// Also returns a name for its rows.
    pub(super) async fn database_call(
        &self,
        from: &Place,
        function: &str,
        kind: ConnectionKind,
        arguments: &[FunctionArg],
    ) -> Result<(Arc<dyn TableProvider>, String)> {
        let usage = || {
            let tables = if kind == ConnectionKind::ClickHouse { "" } else { ", or a table" };
            ErrorKind::Invalid.error(format!("{function} takes the name of a saved connection, then a query{tables}"))
        };
        let mut texts = Vec::new();
        for argument in arguments {
            let FunctionArg::Unnamed(FunctionArgExpr::Expr(value)) = argument else { return Err(usage()) };
            texts.push(self.texts(value).await?.concat());
        }
        let [name, rest @ ..] = &texts[..] else { return Err(usage()) };
        if !(1..=2).contains(&rest.len()) || from.origin == Origin::Foreign {
            return Err(usage());
        }
        let name = names::matching(&Ident::new(name), &self.engine.catalogs.names()?).unwrap_or(name).clone();
        let saved = self.engine.catalogs.saved(&name)?;
        let Some(database) = self.engine.catalogs.get(&name)?.database.filter(|_| saved.kind == kind) else {
            return Err(ErrorKind::Invalid.error(format!("{name} is not a {} connection", kind.label())));
        };
        let (namespace, table) = match rest {
            [sql] if kind == ConnectionKind::ClickHouse || sql.trim().contains(char::is_whitespace) => {
                self.session.refuse_in_sandbox("send its own SQL to a database, whose tables it can read by name")?;
                let rows =
                    RemoteTable::of_query(database, sql, Arc::clone(&self.meter), self.engine.scratch()?).await?;
                return Ok((rows, function.into()));
            }
            [dotted] => {
                dotted.split_once('.').map_or((None, dotted.as_str()), |(namespace, table)| (Some(namespace), table))
            }
            [namespace, table] if kind != ConnectionKind::ClickHouse => (Some(namespace.as_str()), table.as_str()),
            _ => return Err(usage()),
        };
        let id = TableId { namespace: Vec::from_iter(namespace.map(str::to_owned)), name: table.into() };
        Ok((self.open_remote(&database, &id).await?, id.name))
    }
}
