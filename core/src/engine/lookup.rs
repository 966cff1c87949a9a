//! From the names that people type to connections, namespaces and tables.

use std::fmt;

use super::{Attached, Planner};
use crate::catalog::TableId;
use crate::config::LOCAL;
use crate::error::{Error, ErrorKind, Result};
use crate::sql::ast::Ident;
use crate::sql::{names, quote_name};

/// Where tables go in `local` when no namespace is named.
pub(super) const DEFAULT_NAMESPACE: &str = "main";

/// A connection, and possibly a namespace in it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Place {
    pub connection: String,
    pub namespace: Vec<String>,
    pub origin: Origin,
}

/// Who wrote a query, which decides what files it may read.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) enum Origin {
    #[default]
    Typed,
    /// A view in `local`, with the folder that its relative paths start at.
    Kept(std::path::PathBuf),
    /// A view in a catalog. It reads no files, or it could send this machine's to a URL.
    Foreign,
}

impl Place {
    pub fn new(connection: String, namespace: Vec<String>) -> Self {
        Self { connection, namespace, origin: Origin::Typed }
    }

    /// From what [`Self::parts`] gave.
    pub fn kept(parts: &[String], folder: &std::path::Path) -> Self {
        let (connection, namespace) = parts.split_first().map_or((LOCAL, &[][..]), |(first, rest)| (first, rest));
        Self { connection: connection.into(), namespace: namespace.to_vec(), origin: Origin::Kept(folder.into()) }
    }

    pub fn parts(&self) -> Vec<String> {
        [std::slice::from_ref(&self.connection), &self.namespace].concat()
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&quote_name(&self.connection))?;
        self.namespace.iter().try_for_each(|level| write!(f, ".{}", quote_name(level)))
    }
}

/// A table's full name. It displays as SQL.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct TableName {
    pub connection: String,
    pub id: TableId,
}

impl TableName {
    pub fn parts(&self) -> Vec<String> {
        [std::slice::from_ref(&self.connection), &self.id.namespace, std::slice::from_ref(&self.id.name)].concat()
    }

    /// These match in their own case only.
    pub(crate) fn idents(&self) -> Vec<Ident> {
        exact(&self.parts())
    }
}

impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", Place::new(self.connection.clone(), self.id.namespace.clone()), quote_name(&self.id.name))
    }
}

/// A table's name, split but not yet checked against its catalog.
pub(super) struct Typed {
    pub attached: Attached,
    pub namespace: Vec<Ident>,
    pub name: Ident,
}

impl Typed {
    pub fn as_typed(&self) -> TableName {
        let id = TableId {
            namespace: self.namespace.iter().map(|level| level.value.clone()).collect(),
            name: self.name.value.clone(),
        };
        TableName { connection: self.attached.name.clone(), id }
    }
}

fn exact(levels: &[String]) -> Vec<Ident> {
    levels.iter().map(|level| Ident::with_quote('"', level)).collect()
}

impl Planner {
    /// A connection's catalog. `local` gets its sample when something first could see it.
    pub async fn attach(&self, connection: &str, first_level: Option<&str>) -> Result<Attached> {
        if connection == LOCAL && first_level.is_none_or(|level| level.eq_ignore_ascii_case(super::sample::NAMESPACE)) {
            Box::pin(super::sample::ensure(self)).await?;
        }
        self.engine.catalogs.get(connection)
    }

    /// The first part names a connection if one has that name and `needed` parts remain.
    async fn split(&self, from: &Place, parts: &[Ident], needed: usize) -> Result<(Attached, Vec<Ident>)> {
        let connections = if parts.len() > needed { self.engine.catalogs.names()? } else { Vec::new() };
        let (connection, rest) = match parts
            .split_first()
            .and_then(|(first, rest)| Some((names::matching(&Ident::new(&first.value), &connections)?, rest)))
        {
            Some(named) => named,
            None => (&from.connection, parts),
        };
        Ok((self.attach(connection, rest.first().map(|level| level.value.as_str()).or(Some(""))).await?, rest.to_vec()))
    }

    pub(super) async fn split_table(&self, from: &Place, parts: &[Ident]) -> Result<Typed> {
        let (name, qualifier) = parts.split_last().ok_or_else(|| ErrorKind::Invalid.error("A table needs a name"))?;
        let qualifier = match (qualifier, &from.namespace[..]) {
            ([], []) if from.connection == LOCAL => exact(&[DEFAULT_NAMESPACE.into()]),
            ([], []) => {
                return Err(ErrorKind::NotFound
                    .error(format!("Which namespace is {name} in?"))
                    .hint("Write namespace.table, or USE a namespace first."));
            }
            ([], current) => exact(&[std::slice::from_ref(&from.connection), current].concat()),
            (given, _) => given.to_vec(),
        };
        let (attached, namespace) = self.split(from, &qualifier, 1).await?;
        Ok(Typed { attached, namespace, name: name.clone() })
    }

    /// The catalog, and the levels as typed, of the namespace that a table's name points into.
    pub async fn namespace_of_table(&self, parts: &[Ident]) -> Result<(Attached, Vec<Ident>)> {
        self.split_table(&self.session.place, parts).await.map(|typed| (typed.attached, typed.namespace))
    }

    /// The catalog, and the levels as typed, for a namespace to be made.
    pub async fn split_namespace(&self, parts: &[Ident]) -> Result<(Attached, Vec<Ident>)> {
        self.split(&self.session.place, parts, 1).await
    }

    /// The existing connection or namespace that `parts` names.
    pub async fn place(&self, parts: &[Ident]) -> Result<Place> {
        let (attached, levels) = self.split(&self.session.place, parts, 0).await?;
        Ok(Place::new(attached.name.clone(), self.namespace(&attached, &levels).await?))
    }

    /// The catalog's own spelling of an existing namespace.
    pub async fn namespace(&self, attached: &Attached, levels: &[Ident]) -> Result<Vec<String>> {
        let mut place = Place::new(attached.name.clone(), Vec::new());
        for level in levels {
            let mut known = attached.catalog.namespaces(&place.namespace).await?;
            if let Some(found) = names::matching(level, &known) {
                place.namespace.push(found.clone());
                continue;
            }
            let mut error = ErrorKind::NotFound.error(format!("There is no namespace {level} in {place}"));
            if place.namespace.is_empty() {
                known.extend(self.engine.catalogs.names()?);
                known.extend((attached.name == LOCAL).then(|| super::sample::NAMESPACE.into()));
                if levels.len() > 1 && level.span.start.line > 0 {
                    error.message = format!("There is no connection named {level}, and no such namespace in {place}");
                }
            }
            return Err(error
                .suggest(&level.value, known.iter().filter(|name| **name != level.value))
                .at(level.span.start));
        }
        Ok(place.namespace)
    }

    /// After a name was not found as typed: its caseless match, or the error to report.
    pub(super) async fn respell(&self, typed: &Typed) -> Result<TableName> {
        let missing = || ErrorKind::NotFound.error(format!("Table {} does not exist", typed.as_typed()));
        let namespace = match self.namespace(&typed.attached, &typed.namespace).await {
            Err(error) if error.kind == ErrorKind::NotFound && error.position.is_none() => {
                return Err(self.suggest_unqualified(missing(), typed));
            }
            namespace => namespace?,
        };
        let catalog = &typed.attached.catalog;
        let known = [catalog.tables(&namespace).await?, catalog.views(&namespace).await?].concat();
        match names::matching(&typed.name, &known) {
            Some(name) => {
                Ok(TableName { connection: typed.attached.name.clone(), id: TableId { namespace, name: name.clone() } })
            }
            None => Err(self.suggest_unqualified(missing(), typed).suggest(&typed.name.value, known)),
        }
    }

    fn suggest_unqualified(&self, error: Error, typed: &Typed) -> Error {
        if typed.namespace.iter().any(|level| level.span.start.line > 0) {
            return error;
        }
        error
            .hint("Write connection.namespace.table, or USE a namespace first.")
            .suggest(&typed.name.value, self.session.temporaries.keys())
    }
}
