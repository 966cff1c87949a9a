//! Column names: an unquoted one matches exactly, else by a unique caseless match, else an alias.

use std::collections::{HashMap, HashSet};
use std::ops::ControlFlow;

use datafusion::sql::sqlparser::tokenizer::Location;

use super::ast::{
    ExcludeSelectItem, Expr, Ident, ObjectName, ObjectNamePart, Query, Select, SelectItem,
    SelectItemQualifiedWildcardKind, TableFactor, VisitMut, VisitorMut, visit_expressions, visit_expressions_mut,
};
use crate::naming::unique;

/// The one of `known` that `name` means.
pub(crate) fn matching<'a, S: AsRef<str>>(name: &Ident, known: &'a [S]) -> Option<&'a S> {
    known.iter().find(|known| known.as_ref() == name.value).or_else(|| {
        let typed = name.value.to_lowercase();
        let mut caseless =
            known.iter().filter(|known| name.quote_style.is_none() && known.as_ref().to_lowercase() == typed);
        caseless.next().filter(|first| caseless.all(|other| other.as_ref() == first.as_ref()))
    })
}

/// Respells each name that has one spelling in all of the query and its tables, which `known` lists.
/// Names with several depend on scope, and wait for the planner to ask for [`repair`].
pub(crate) fn respell(query: &mut Query, known: impl IntoIterator<Item = String>) {
    let mut definitions = Definitions(known.into_iter().collect());
    let _ = query.visit(&mut definitions);
    let mut spellings: HashMap<String, Vec<String>> = HashMap::new();
    definitions.0.into_iter().for_each(|name| spellings.entry(name.to_lowercase()).or_default().push(name));
    each_reference(query, |name, _| {
        if let Some(spelling) =
            spellings.get(&name.value.to_lowercase()).and_then(|spellings| matching(name, spellings))
        {
            name.value.clone_from(spelling);
        }
    });
}

/// Sets repeated result names apart, and names a struct's field by its last part.
pub(crate) fn name_results(query: &mut Query, struct_names: &HashSet<String>) {
    let _ = query.visit(&mut ResultNames(struct_names));
}

struct ResultNames<'a>(&'a HashSet<String>);

impl VisitorMut for ResultNames<'_> {
    type Break = ();

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<()> {
        let is_whole = |item: &SelectItem| matches!(item, SelectItem::Wildcard(options) if options.opt_exclude.is_none() && options.opt_except.is_none());
        let (has_every_column, mut taken) = (select.projection.iter().any(is_whole), HashSet::new());
        for item in &mut select.projection {
            let (expr, name, is_field) = match &*item {
                SelectItem::ExprWithAlias { expr, alias } => (expr, &alias.value, false),
                SelectItem::UnnamedExpr(expr @ Expr::Identifier(name)) => (expr, &name.value, false),
                SelectItem::UnnamedExpr(expr @ Expr::CompoundIdentifier(parts))
                    if let [.., outer, name] = &parts[..] =>
                {
                    (expr, &name.value, self.0.contains(&outer.value))
                }
                _ => continue,
            };
            if has_every_column && !is_field && matches!(item, SelectItem::UnnamedExpr(_)) {
                taken.insert(name.clone());
            }
            let unique = unique(name, &mut taken);
            if is_field || unique != *name {
                *item = SelectItem::ExprWithAlias { expr: expr.clone(), alias: Ident::with_quote('"', unique) };
            }
        }
        ControlFlow::Continue(())
    }
}

/// The names that the query gives with `AS`.
pub(crate) fn aliases(query: &Query) -> HashSet<String> {
    struct Aliases(HashSet<String>);
    impl VisitorMut for Aliases {
        type Break = ();

        fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<()> {
            for item in &select.projection {
                if let SelectItem::ExprWithAlias { alias, .. } = item {
                    self.0.insert(alias.value.clone());
                }
            }
            ControlFlow::Continue(())
        }
    }
    let mut found = Aliases(HashSet::new());
    let _ = query.clone().visit(&mut found);
    found.0
}

/// A plain name for a column that is named after its expression: `sum_x` for `sum(x)`. `None` for any other.
pub(crate) fn usable(name: &str) -> Option<String> {
    const MAX_CHARACTERS: usize = 60;
    let is_word = |c: char| c.is_alphanumeric() || c == '_';
    let is_expression = |query: Query| {
        query.to_string() == format!("SELECT {name}")
            && matches!(&*query.body, super::ast::SetExpr::Select(select)
        if select.from.is_empty() && matches!(select.projection[..], [SelectItem::UnnamedExpr(ref expr)] if !matches!(expr, Expr::CompoundIdentifier(_))))
    };
    if name.chars().all(is_word) || !super::parse_query(&format!("SELECT {name}")).is_ok_and(is_expression) {
        return None;
    }
    let words: Vec<_> = name.split(|c| !is_word(c)).filter(|word| !word.is_empty()).collect();
    let plain: String = words.join("_").to_lowercase().chars().take(MAX_CHARACTERS).collect();
    Some(
        if plain.starts_with(char::is_alphabetic) { plain } else { format!("column_{plain}") }
            .trim_end_matches('_')
            .into(),
    )
}

/// A column that the planner could not find.
pub(crate) struct Missing {
    pub name: String,
    pub start: Option<Location>,
    /// The qualifiers and names of the columns in scope.
    pub in_scope: Vec<(Option<String>, String)>,
}

impl Missing {
    fn is(&self, name: &Ident, start: Location) -> bool {
        name.value == self.name && self.start.is_none_or(|wanted| wanted == start)
    }

    pub fn first_use(&self, query: &mut Query) -> Option<Location> {
        let mut found = self.start;
        each_reference(query, |name, start| found = found.or((name.value == self.name).then_some(start)));
        found
    }
}

/// Changes the query so that it no longer asks for `missing`. Returns whether it could.
pub(crate) fn repair(query: &mut Query, missing: &Missing) -> bool {
    let mut is_changed = false;
    let mut respell = |name: &mut Ident, known: &[&String]| {
        if let Some(spelling) = matching(name, known).filter(|spelling| ***spelling != name.value) {
            // Quoted, it cannot be repaired a second time.
            *name = Ident { value: (*spelling).clone(), quote_style: Some('"'), span: name.span };
            is_changed = true;
        }
    };
    let _ = visit_expressions_mut(query, |expr| {
        let (qualifier, name) = match expr {
            Expr::Identifier(name) => (None, name),
            Expr::CompoundIdentifier(parts) => match &mut parts[..] {
                [.., qualifier, name] => (Some(qualifier), name),
                _ => return ControlFlow::Continue(()),
            },
            _ => return ControlFlow::<()>::Continue(()),
        };
        if missing.is(name, qualifier.as_ref().map_or(name.span, |qualifier| qualifier.span).start) {
            let table = qualifier.map(|qualifier| {
                respell(
                    qualifier,
                    &missing.in_scope.iter().filter_map(|(table, _)| table.as_ref()).collect::<Vec<_>>(),
                );
                qualifier.value.clone()
            });
            respell(
                name,
                &missing
                    .in_scope
                    .iter()
                    .filter(|(other, _)| table.is_none() || *other == table)
                    .map(|(_, name)| name)
                    .collect::<Vec<_>>(),
            );
        }
        ControlFlow::Continue(())
    });
    is_changed || query.visit(&mut InlineAlias(missing)).is_break()
}

/// Puts an alias's expression where its own `SELECT` uses the alias. Stops at the first such `SELECT`.
struct InlineAlias<'a>(&'a Missing);

impl VisitorMut for InlineAlias<'_> {
    type Break = ();

    fn post_visit_select(&mut self, select: &mut Select) -> ControlFlow<()> {
        let typed = Ident::new(&self.0.name);
        let definition = select.projection.iter().enumerate().find_map(|(index, item)| match item {
            SelectItem::ExprWithAlias { expr, alias } if matching(&typed, &[&alias.value]).is_some() => {
                Some((index, expr.clone()))
            }
            _ => None,
        });
        let Some((index, meaning)) = definition.filter(|(_, meaning)| can_repeat(meaning, &typed)) else {
            return ControlFlow::Continue(());
        };
        let mut is_changed = false;
        let mut inline = |expr: &mut Expr| {
            if matches!(expr, Expr::Identifier(name) if self.0.is(name, name.span.start)) {
                (*expr, is_changed) = (Expr::Nested(Box::new(meaning.clone())), true);
            }
            ControlFlow::<()>::Continue(())
        };
        for item in &mut select.projection[index + 1..] {
            let _ = visit_expressions_mut(item, &mut inline);
        }
        let _ = visit_expressions_mut(&mut select.selection, &mut inline);
        let _ = visit_expressions_mut(&mut select.qualify, &mut inline);
        if is_changed { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    }
}

/// A second copy of `random()` would be another number, and an alias cannot be made of itself.
fn can_repeat(meaning: &Expr, alias: &Ident) -> bool {
    let blocks = |expr: &Expr| {
        let is_unsafe = match expr {
            Expr::Function(function) => {
                ["random", "rand", "uuid"].contains(&function.name.to_string().to_lowercase().as_str())
            }
            Expr::Identifier(name) => name.value.eq_ignore_ascii_case(&alias.value),
            _ => false,
        };
        if is_unsafe { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    };
    super::expand::is_small(meaning) && visit_expressions(meaning, blocks).is_continue()
}

/// Collects the names that the query itself defines.
struct Definitions(HashSet<String>);

impl Definitions {
    fn add(&mut self, alias: &super::ast::TableAlias) {
        self.0.extend(
            alias.columns.iter().map(|column| &column.name).chain([&alias.name]).map(|name| name.value.clone()),
        );
    }
}

impl VisitorMut for Definitions {
    type Break = ();

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<()> {
        query.with.iter().flat_map(|with| &with.cte_tables).for_each(|cte| self.add(&cte.alias));
        ControlFlow::Continue(())
    }

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<()> {
        for item in &select.projection {
            if let SelectItem::ExprWithAlias { alias, .. } = item {
                self.0.insert(alias.value.clone());
            }
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_table_factor(&mut self, factor: &mut TableFactor) -> ControlFlow<()> {
        super::relations::alias_of(factor).into_iter().for_each(|alias| self.add(alias));
        ControlFlow::Continue(())
    }
}

/// Calls `visit` with each name that refers to a column or qualifies one, and where the reference starts.
fn each_reference(query: &mut Query, visit: impl FnMut(&mut Ident, Location)) {
    let _ = query.visit(&mut References(visit));
}

struct References<F>(F);

impl<F: FnMut(&mut Ident, Location)> References<F> {
    fn one(&mut self, name: &mut Ident) {
        let start = name.span.start;
        (self.0)(name, start);
    }

    fn dotted(&mut self, name: &mut ObjectName) {
        for part in &mut name.0 {
            if let ObjectNamePart::Identifier(part) = part {
                self.one(part);
            }
        }
    }
}

impl<F: FnMut(&mut Ident, Location)> VisitorMut for References<F> {
    type Break = ();

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<()> {
        match expr {
            Expr::Identifier(name) => self.one(name),
            Expr::CompoundIdentifier(parts) => parts.iter_mut().for_each(|part| self.one(part)),
            _ => {}
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<()> {
        for item in &mut select.projection {
            if let SelectItem::QualifiedWildcard(SelectItemQualifiedWildcardKind::ObjectName(table), _) = item {
                self.dotted(table);
            }
            let (SelectItem::Wildcard(options) | SelectItem::QualifiedWildcard(_, options)) = item else { continue };
            match &mut options.opt_exclude {
                Some(ExcludeSelectItem::Single(column)) => self.dotted(column),
                Some(ExcludeSelectItem::Multiple(columns)) => columns.iter_mut().for_each(|column| self.dotted(column)),
                None => {}
            }
            for except in options.opt_except.iter_mut() {
                except
                    .additional_elements
                    .iter_mut()
                    .chain([&mut except.first_element])
                    .for_each(|column| self.one(column));
            }
            options
                .opt_replace
                .iter_mut()
                .flat_map(|replace| &mut replace.items)
                .for_each(|item| self.one(&mut item.column_name));
        }
        ControlFlow::Continue(())
    }
}
