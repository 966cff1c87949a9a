//! The names that fit at the editor's cursor.

use arrow::datatypes::{DataType, Fields};
use futures::future::join_all;

use super::browse;
use crate::engine::{Place, Planner};
use crate::iceberg::types::column_type_name;
use crate::sql::ast::Ident;
use crate::sql::editing::completion::{CompletionScope, Relation};
use crate::sql::{self, quote_name};

const KEYWORDS: &str = "SELECT FROM WHERE GROUP ORDER BY LIMIT JOIN LEFT INNER ON USING AS AND OR NOT NULL IS IN LIKE \
    BETWEEN CASE WHEN THEN ELSE END DISTINCT HAVING QUALIFY WITH UNION ALL OVER PARTITION DESC ASC EXISTS INTERVAL CAST \
    CREATE REPLACE TABLE VIEW INSERT INTO OVERWRITE VALUES COPY EXPLAIN DESCRIBE SHOW EXCLUDE PARTITIONED";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SuggestionKind {
    Column,
    Table,
    Namespace,
    Keyword,
    Function,
}

#[derive(Clone, Debug)]
pub struct Suggestion {
    pub kind: SuggestionKind,
    /// What the typed word is matched with.
    pub name: String,
    pub insert: String,
    pub detail: String,
}

fn named(kind: SuggestionKind, name: &str, detail: &str) -> Suggestion {
    let insert = match kind {
        SuggestionKind::Keyword => name.to_owned(),
        SuggestionKind::Function => format!("{name}("),
        SuggestionKind::Namespace => format!("{}.", quote_name(name)),
        SuggestionKind::Column | SuggestionKind::Table => quote_name(name),
    };
    Suggestion { kind, name: name.into(), insert, detail: detail.into() }
}

/// The likeliest first. What cannot be looked up is left out.
pub(crate) async fn suggestions(planner: &Planner, scope: &CompletionScope) -> Vec<Suggestion> {
    let mut all = if scope.wants_table { tables(planner, scope).await } else { expressions(planner, scope).await };
    let mut seen = std::collections::HashSet::new();
    all.retain(|suggestion| seen.insert(suggestion.insert.clone()));
    all
}

async fn tables(planner: &Planner, scope: &CompletionScope) -> Vec<Suggestion> {
    use SuggestionKind::{Namespace, Table};
    let (mut all, qualifier) = (Vec::new(), Vec::from_iter(scope.qualifier.iter().map(Ident::new)));
    let place = if qualifier.is_empty() { Ok(planner.session.place.clone()) } else { planner.place(&qualifier).await };
    if qualifier.is_empty() {
        all.extend(scope.with_names.iter().map(|name| named(Table, name, "with")));
        all.extend(planner.session.temporary_names().map(|name| named(Table, name, "temporary")));
        all.extend(planner.engine.catalogs.names().iter().flatten().map(|name| named(Namespace, name, "connection")));
    }
    let Ok(Place { connection, namespace, .. }) = place else { return all };
    let listing = browse::listing(planner, &connection, &namespace).await.unwrap_or_default();
    all.extend(listing.tables.iter().map(|name| named(Table, name, "table")));
    all.extend(listing.views.iter().map(|name| named(Table, name, "view")));
    all.extend(listing.namespaces.iter().map(|name| named(Namespace, name, "namespace")));
    if qualifier.is_empty() && namespace.is_empty() {
        for table in browse::all_tables(planner, &connection).await.unwrap_or_default() {
            all.push(Suggestion {
                insert: table.to_string(),
                ..named(Table, &table.id.name, &table.id.namespace.join("."))
            });
        }
    }
    all
}

async fn expressions(planner: &Planner, scope: &CompletionScope) -> Vec<Suggestion> {
    use SuggestionKind::{Column, Function, Keyword, Table};
    let columns = async |relation: &Relation| {
        let plan = planner.plan(sql::parse_query(&relation.sql).ok()?).await.ok()?;
        Some(plan.schema().fields().clone())
    };
    let relations = join_all(scope.relations.iter().map(columns)).await;
    let mut fields: Vec<Fields> = Vec::new();
    for (relation, columns) in scope.relations.iter().zip(relations) {
        let is_named = scope.qualifier.first().is_some_and(|first| first.eq_ignore_ascii_case(&relation.name));
        fields.extend(scope.qualifier[usize::from(is_named)..].iter().fold(columns, |fields, name| {
            match fields?.iter().find(|field| field.name().eq_ignore_ascii_case(name))?.data_type() {
                DataType::Struct(children) => Some(children.clone()),
                _ => None,
            }
        }));
    }
    let mut all: Vec<_> =
        fields.iter().flatten().map(|field| named(Column, field.name(), &column_type_name(field))).collect();
    if scope.qualifier.is_empty() {
        let names = scope.relations.iter().map(|relation| &relation.name).filter(|name| !name.is_empty());
        all.extend(names.map(|name| named(Table, name, "table")));
        all.extend(scope.aliases.iter().map(|name| named(Column, name, "alias")));
        all.extend(KEYWORDS.split_whitespace().map(|word| named(Keyword, word, "")));
        all.extend(planner.function_names().iter().map(|name| named(Function, name, "function")));
    }
    all
}
