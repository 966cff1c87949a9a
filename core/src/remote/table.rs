//! A database's table, or a query that runs there, as a table of ours.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::datatypes::{Fields, Schema, SchemaRef};
use async_trait::async_trait;
use datafusion::catalog::{MemTable, Session, TableProvider};
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::sql::sqlparser::dialect::ClickHouseDialect;
use datafusion::sql::sqlparser::tokenizer::{Token, Tokenizer};
use futures::TryStreamExt;

use super::scan::{Query, RemoteScan};
use super::{Column, Database, Dialect};
use crate::catalog::TableId;
use crate::config::Scratch;
use crate::error::{ErrorKind, Result};
use crate::naming::unique;
use crate::runtime::Meter;

#[derive(Clone, Debug)]
enum Origin {
    /// With its `ORDER BY`, once top rows have been pushed down.
    Table { name: String, order: Option<String> },
    /// It is sent as it is, once, however often the plan reads it.
    Query(Arc<Query>),
}

#[derive(Clone, Debug)]
pub(crate) struct RemoteTable {
    database: Arc<dyn Database>,
    origin: Origin,
    pub(super) columns: Vec<Column>,
    schema: SchemaRef,
    meter: Arc<Meter>,
    scratch: Arc<Scratch>,
    /// Whether filters, limits and aggregates go to the server. Columns always do.
    pub uses_pushdown: bool,
}

fn schema_of(columns: &[Column]) -> SchemaRef {
    let mut taken = HashSet::new();
    let named = columns.iter().map(|column| (*column.field).clone().with_name(unique(column.field.name(), &mut taken)));
    Arc::new(Schema::new(named.collect::<Fields>()))
}

impl RemoteTable {
    pub async fn open(
        database: Arc<dyn Database>,
        id: &TableId,
        meter: Arc<Meter>,
        scratch: Arc<Scratch>,
    ) -> Result<Self> {
        let parts: Vec<_> = id.namespace.iter().chain([&id.name]).map(|part| database.dialect().name(part)).collect();
        let name = parts.join(".");
        let columns = database.describe_table(&name).await?;
        Ok(Self {
            schema: schema_of(&columns),
            database,
            origin: Origin::Table { name, order: None },
            columns,
            meter,
            scratch,
            uses_pushdown: true,
        })
    }

    pub async fn of_query(
        database: Arc<dyn Database>,
        sql: &str,
        meter: Arc<Meter>,
        scratch: Arc<Scratch>,
    ) -> Result<Arc<dyn TableProvider>> {
        let (dialect, sql) = (database.dialect(), without_ending(sql));
        if dialect == Dialect::ClickHouse && !is_describable(sql)? {
            let batches: Vec<_> = database.run(sql, None, meter).await?.try_collect().await?;
            let schema = batches.first().map_or_else(|| Arc::new(Schema::empty()), |batch| batch.schema());
            return Ok(Arc::new(MemTable::try_new(schema, vec![batches])?));
        }
        let columns = database.describe(sql).await?;
        let (schema, mut sql) = (schema_of(&columns), sql.to_owned());
        if columns.iter().any(|column| column.cast.is_some()) {
            // PostgreSQL allows a name twice, so its columns are renamed. ClickHouse cannot rename them, and has no need to.
            let names: Vec<_> = columns
                .iter()
                .zip(schema.fields())
                .map(|(column, own)| {
                    dialect.name(if dialect == Dialect::Postgres { own } else { &column.field }.name())
                })
                .collect();
            let items: Vec<_> = columns
                .iter()
                .zip(&names)
                .map(|(column, name)| dialect.sendable(name.clone(), column.cast.as_deref()))
                .collect();
            let alias =
                if dialect == Dialect::Postgres { format!(" AS q ({})", names.join(", ")) } else { String::new() };
            sql = format!("SELECT {} FROM ({sql}\n){alias}", items.join(", "));
        }
        let origin = Origin::Query(Query::new(&database, sql, &schema, &meter, &scratch));
        Ok(Arc::new(Self { database, origin, columns, schema, meter, scratch, uses_pushdown: false }))
    }

    pub(super) fn dialect(&self) -> Dialect {
        self.database.dialect()
    }

    pub(super) fn takes_pushdown(&self) -> bool {
        self.uses_pushdown && matches!(self.origin, Origin::Table { .. })
    }

    pub(super) fn with_query(&self, sql: String, fields: &Fields) -> Self {
        let schema = Arc::new(Schema::new(fields.clone()));
        Self {
            origin: Origin::Query(Query::new(&self.database, sql, &schema, &self.meter, &self.scratch)),
            schema,
            ..self.clone()
        }
    }

    pub(super) fn with_order(&self, order: String) -> Self {
        let mut ordered = self.clone();
        if let Origin::Table { order: own, .. } = &mut ordered.origin {
            *own = Some(order);
        }
        ordered
    }

    /// `filters` are those that [`Self::condition`] has accepted.
    pub(super) fn select(&self, items: &[String], filters: &[Expr]) -> String {
        let name = if let Origin::Table { name, .. } = &self.origin { name.as_str() } else { "" };
        let conditions: Vec<_> = filters.iter().filter_map(|filter| self.condition(filter)).collect();
        let items = if items.is_empty() { "1".into() } else { items.join(", ") };
        format!(
            "SELECT {items} FROM {name}{}{}",
            if conditions.is_empty() { "" } else { " WHERE " },
            conditions.join(" AND ")
        )
    }
}

/// Without a closing semicolon and the comments after it, which cannot stand inside brackets.
fn without_ending(sql: &str) -> &str {
    let is_nothing = |rest: &str| {
        Tokenizer::new(&ClickHouseDialect {}, rest)
            .tokenize()
            .is_ok_and(|tokens| tokens.iter().all(|token| matches!(token, Token::Whitespace(_) | Token::SemiColon)))
    };
    let is_outside_text = |before: &str| Tokenizer::new(&ClickHouseDialect {}, before).tokenize().is_ok();
    let mut ends = sql.rmatch_indices(';').map(|(end, _)| end).take(8);
    ends.find(|end| is_nothing(&sql[*end..]) && (sql[*end + 1..].trim().is_empty() || is_outside_text(&sql[..*end])))
        .map_or(sql, |end| without_ending(&sql[..end]))
        .trim()
}

/// Whether ClickHouse can give its columns without running it. It refuses a clause that would change how rows come.
fn is_describable(sql: &str) -> Result<bool> {
    let tokens = Tokenizer::new(&ClickHouseDialect {}, sql).tokenize().unwrap_or_default();
    let word = |token: &Token| match token {
        Token::Whitespace(_) => None,
        Token::Word(word) if word.quote_style.is_none() => Some(word.value.to_uppercase()),
        other => Some(other.to_string()),
    };
    let words: Vec<_> = tokens.iter().filter_map(word).chain(["".into()]).collect();
    let is_clause = |near: &[String]| {
        let is_name = near[2].starts_with(|c: char| c.is_alphabetic() || "`\"".contains(c))
            && !["DESC", "ASC"].contains(&near[2].as_str());
        (near[1] == "FORMAT"
            && is_name
            && !["FROM", "JOIN", "SELECT", ","].contains(&near[0].as_str())
            && ["", "SETTINGS"].contains(&near[3].as_str()))
            || near[1..3] == ["INTO", "OUTFILE"]
    };
    if words.windows(4).any(is_clause) {
        return Err(ErrorKind::Unsupported
            .error("A query for ClickHouse cannot have a FORMAT or INTO OUTFILE clause")
            .hint("Its rows come back as a table, which can be exported."));
    }
    Ok(tokens.is_empty() || ["SELECT", "WITH", "FROM", "("].contains(&words[0].as_str()))
}

#[async_trait]
impl TableProvider for RemoteTable {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> datafusion::error::Result<Vec<TableProviderFilterPushDown>> {
        let verdict = |filter: &&Expr| match self.takes_pushdown() && self.condition(filter).is_some() {
            true => TableProviderFilterPushDown::Exact,
            false => TableProviderFilterPushDown::Unsupported,
        };
        Ok(filters.iter().map(verdict).collect())
    }

    async fn scan(
        &self,
        _: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> datafusion::error::Result<Arc<dyn ExecutionPlan>> {
        let wanted = projection.cloned().unwrap_or_else(|| (0..self.schema.fields().len()).collect());
        let order = match &self.origin {
            Origin::Query(query) => return Ok(Arc::new(RemoteScan::new(Arc::clone(query), wanted)?)),
            Origin::Table { order, .. } => order.as_ref().map(|order| format!(" ORDER BY {order}")).unwrap_or_default(),
        };
        if filters.iter().any(|filter| self.condition(filter).is_none()) {
            return Err(ErrorKind::Internal
                .error("A filter was changed after the database had been promised it")
                .into());
        }
        let items: Vec<_> = wanted.iter().map(|index| self.dialect().selected(&self.columns[*index])).collect();
        let limit = limit.filter(|_| self.uses_pushdown).map(|rows| format!(" LIMIT {rows}")).unwrap_or_default();
        let (sql, schema) = (self.select(&items, filters) + &order + &limit, Arc::new(self.schema.project(&wanted)?));
        Ok(Arc::new(RemoteScan::new(
            Query::new(&self.database, sql, &schema, &self.meter, &self.scratch),
            (0..wanted.len()).collect(),
        )?))
    }
}
