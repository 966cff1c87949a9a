//! Finds the tables that a query reads, so that they can be loaded before planning.

use std::ops::ControlFlow;

use super::ast::{Ident, ObjectName, Query, Spanned, TableFactor, VisitMut, VisitorMut};
use super::{Name, finished, flow, names, unsupported};
use crate::error::{Error, Result};

/// The parts of a name. One in backticks may hold several.
pub(crate) fn parts(name: &ObjectName) -> Result<Name> {
    let mut parts = Vec::new();
    for part in &name.0 {
        match part.as_ident() {
            Some(file) if file.quote_style == Some('\'') => {
                return Err(unsupported("Reading a plain file")
                    .hint("iceberg_scan('folder') reads an Iceberg table.")
                    .at(file.span.start));
            }
            Some(dotted) if dotted.quote_style == Some('`') => {
                parts.extend(dotted.value.split('.').map(|value| Ident { value: value.into(), ..dotted.clone() }))
            }
            Some(plain) => parts.push(plain.clone()),
            None => return Err(unsupported(format!("The name {name}")).at(name.span().start)),
        }
    }
    Ok(parts)
}

/// Calls `visit` with each table and table function, in a fixed order, leaving out `WITH` queries.
pub(crate) fn each_table(query: &mut Query, visit: impl FnMut(&mut TableFactor) -> Result<()>) -> Result<()> {
    finished(query.visit(&mut Tables { scopes: Vec::new(), visit }))
}

struct Scope {
    names: Vec<String>,
    /// A `WITH` query sees those before it, and the body sees them all.
    visible: usize,
}

struct Tables<F> {
    scopes: Vec<Scope>,
    visit: F,
}

impl<F: FnMut(&mut TableFactor) -> Result<()>> VisitorMut for Tables<F> {
    type Break = Error;

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<Error> {
        let names: Vec<_> =
            query.with.iter().flat_map(|with| &with.cte_tables).map(|cte| cte.alias.name.value.clone()).collect();
        let is_recursive = query.with.as_ref().is_some_and(|with| with.recursive);
        self.scopes.push(Scope { visible: if is_recursive { names.len() } else { 0 }, names });
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, _: &mut Query) -> ControlFlow<Error> {
        self.scopes.pop();
        if let Some(outer) = self.scopes.last_mut() {
            outer.visible = outer.names.len().min(outer.visible + 1);
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_table_factor(&mut self, factor: &mut TableFactor) -> ControlFlow<Error> {
        let TableFactor::Table { name, args, version, .. } = factor else { return ControlFlow::Continue(()) };
        if let (None, [only]) = (args, &name.0[..])
            && let Some(typed) = only.as_ident()
            && let Some(defined) =
                self.scopes.iter().rev().find_map(|scope| names::matching(typed, &scope.names[..scope.visible]))
        {
            if version.is_some() {
                return ControlFlow::Break(unsupported("Time travel on a WITH query").at(typed.span.start));
            }
            *name = Ident { value: defined.clone(), ..typed.clone() }.into();
            return ControlFlow::Continue(());
        }
        let start = name.span().start;
        flow((self.visit)(factor).map_err(|error| error.at(start)))
    }
}
