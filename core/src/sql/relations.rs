//! Finds the tables that a query reads, so that they can be loaded before planning.

use std::ops::ControlFlow;

use super::ast::{
    ExcludeSelectItem, Ident, ObjectName, ObjectNamePart, Query, Select, SelectItem, SelectItemQualifiedWildcardKind,
    Spanned, TableAlias, TableFactor, TableWithJoins, VisitMut, VisitorMut,
};
use super::{Name, finished, flow, names, unsupported};
use crate::error::{Error, Result};

/// The parts of a name. One in backticks may hold several.
pub(crate) fn parts(name: &ObjectName) -> Result<Name> {
    let mut parts = Vec::new();
    for part in &name.0 {
        match part.as_ident() {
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

/// Points a table whose full name starts with the connection `from` at `to`.
pub(crate) fn rename_connection(factor: &mut TableFactor, from: &str, to: &str) {
    if let TableFactor::Table { name, .. } = factor
        && name.0.len() > 2
        && name.0[0].as_ident().is_some_and(|first| first.value == from)
    {
        name.0[0] = ObjectNamePart::Identifier(Ident::with_quote('"', to));
    }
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

/// Writes out the table's name in `t.*`. DataFusion takes part of a name before a column, but not before a star.
pub(crate) fn qualify_wildcards(query: &mut Query) {
    fn gather<'a>(from: &'a TableWithJoins, found: &mut Vec<&'a ObjectName>) {
        for factor in factors(from) {
            match factor {
                TableFactor::Table { name, alias: None, args: None, .. } => found.push(name),
                TableFactor::NestedJoin { table_with_joins, alias: None } => gather(table_with_joins, found),
                _ => {}
            }
        }
    }
    fn ends_with(whole: &ObjectName, typed: &ObjectName) -> bool {
        let is_meant = |(whole, typed): (&ObjectNamePart, &ObjectNamePart)| {
            whole
                .as_ident()
                .zip(typed.as_ident())
                .is_some_and(|(whole, typed)| names::matching(typed, &[&whole.value]).is_some())
        };
        typed.0.len() <= whole.0.len() && whole.0.iter().rev().zip(typed.0.iter().rev()).all(is_meant)
    }
    struct Qualifier;

    impl VisitorMut for Qualifier {
        type Break = ();

        fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<()> {
            let mut tables = Vec::new();
            select.from.iter().for_each(|from| gather(from, &mut tables));
            let aliases = Vec::from_iter(select.from.iter().flat_map(factors).filter_map(alias_of));
            for item in &mut select.projection {
                if let SelectItem::QualifiedWildcard(SelectItemQualifiedWildcardKind::ObjectName(typed), _) = item
                    && !aliases.iter().any(|alias| ends_with(&alias.name.clone().into(), typed))
                    && let [only] = Vec::from_iter(tables.iter().filter(|table| ends_with(table, typed)))[..]
                {
                    typed.clone_from(only);
                }
            }
            ControlFlow::Continue(())
        }
    }
    let _ = query.visit(&mut Qualifier);
}

fn factors(from: &TableWithJoins) -> impl Iterator<Item = &TableFactor> {
    std::iter::once(&from.relation).chain(from.joins.iter().map(|join| &join.relation))
}

pub(super) fn alias_of(factor: &TableFactor) -> Option<&TableAlias> {
    use TableFactor::*;
    match factor {
        Table { alias, .. } | Derived { alias, .. } | UNNEST { alias, .. } | NestedJoin { alias, .. } => alias.as_ref(),
        _ => None,
    }
}

/// Leaves `hidden` out of each `*` that takes the columns of the table with this name.
pub(crate) fn hide_from_wildcards(query: &mut Query, table: &str, hidden: &[String]) {
    struct Hider<'a>(&'a str, &'a [String]);

    impl VisitorMut for Hider<'_> {
        type Break = ();

        fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<()> {
            let alias = select.from.iter().flat_map(factors).find_map(|factor| match factor {
                TableFactor::Table { name, alias: Some(alias), .. }
                    if name.0[0].as_ident().is_some_and(|name| name.value == self.0) =>
                {
                    Some(alias.name.value.clone())
                }
                _ => None,
            });
            for item in select.projection.iter_mut().filter(|_| alias.is_some()) {
                let options = match item {
                    SelectItem::Wildcard(options) => options,
                    SelectItem::QualifiedWildcard(SelectItemQualifiedWildcardKind::ObjectName(name), options)
                        if name.0[0].as_ident().map(|name| &name.value) == alias.as_ref() =>
                    {
                        options
                    }
                    _ => continue,
                };
                let mut names = match options.opt_exclude.take() {
                    Some(ExcludeSelectItem::Single(name)) => vec![name],
                    Some(ExcludeSelectItem::Multiple(names)) => names,
                    None => Vec::new(),
                };
                let absent: Vec<_> =
                    self.1.iter().filter(|hidden| names.iter().all(|name| name.to_string() != **hidden)).collect();
                names.extend(absent.into_iter().map(|hidden| Ident::new(hidden).into()));
                options.opt_exclude = Some(ExcludeSelectItem::Multiple(names));
            }
            ControlFlow::Continue(())
        }
    }
    let _ = query.visit(&mut Hider(table, hidden));
}
