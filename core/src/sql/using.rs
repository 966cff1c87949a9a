//! `USING` and `NATURAL` joins, written out as `ON` joins.
//!
//! DataFusion keeps both key columns and picks one by name, so an outer join can show NULL for a
//! key that exists. Writing a join out needs its tables' columns, which only the planner knows: a
//! [`probe`] makes it stop and report them.

use std::ops::ControlFlow;

use super::ast::{
    ExcludeSelectItem, Expr, Ident, Join, JoinConstraint, JoinOperator, OrderBy, OrderByKind, Query, Select,
    SelectItem, SetExpr, TableFactor, TableWithJoins, VisitMut, VisitorMut, WildcardAdditionalOptions,
};
use super::{finished, flow, names, template, unsupported};
use crate::error::{Error, ErrorKind, Result};

/// Followed by the number of a `SELECT`, the alias of a join whose tables the planner is to report.
pub(crate) const PROBE: &str = "$probe ";

/// Each table of one `FROM` clause, with the dotted parts of each of its columns.
#[derive(Debug)]
pub(crate) struct Report {
    pub select: usize,
    pub tables: Vec<Vec<Vec<String>>>,
}

fn constraint(join: &mut Join) -> Option<&mut JoinConstraint> {
    use JoinOperator::*;
    match &mut join.join_operator {
        Join(on) | Inner(on) | Left(on) | LeftOuter(on) | Right(on) | RightOuter(on) | FullOuter(on) | LeftSemi(on)
        | LeftAnti(on) | RightSemi(on) | RightAnti(on) => Some(on),
        _ => None,
    }
}

/// Collects the tables in order. Returns whether any join among them matches by name.
fn gather(from: &mut TableWithJoins, tables: &mut Vec<TableFactor>) -> bool {
    let mut by_name = from
        .joins
        .iter_mut()
        .any(|join| matches!(constraint(join), Some(JoinConstraint::Using(_) | JoinConstraint::Natural)));
    for factor in std::iter::once(&mut from.relation).chain(from.joins.iter_mut().map(|join| &mut join.relation)) {
        match factor {
            TableFactor::NestedJoin { table_with_joins, alias: None } => by_name |= gather(table_with_joins, tables),
            TableFactor::NestedJoin { table_with_joins, .. } => {
                by_name |= gather(table_with_joins, &mut Vec::new());
                tables.push(factor.clone());
            }
            other => tables.push(other.clone()),
        }
    }
    by_name
}

/// Visits each `SELECT` with its number, and the `ORDER BY` that goes with it.
struct Selects<F>(usize, F);

impl<F: FnMut(usize, &mut Select, Option<&mut OrderBy>) -> Result<()>> Selects<F> {
    fn body(&mut self, body: &mut SetExpr, order_by: Option<&mut OrderBy>) -> Result<()> {
        match body {
            SetExpr::Select(select) => {
                self.0 += 1;
                (self.1)(self.0, select, order_by)
            }
            SetExpr::SetOperation { left, right, .. } => self.body(left, None).and_then(|()| self.body(right, None)),
            _ => Ok(()),
        }
    }
}

impl<F: FnMut(usize, &mut Select, Option<&mut OrderBy>) -> Result<()>> VisitorMut for Selects<F> {
    type Break = Error;

    fn post_visit_query(&mut self, query: &mut Query) -> ControlFlow<Error> {
        flow(self.body(&mut query.body, query.order_by.as_mut()))
    }
}

/// Replaces each `FROM` that joins by name with a marked list of its tables.
pub(crate) fn probe(query: &mut Query) -> Result<()> {
    finished(query.visit(&mut Selects(0, |number, select: &mut Select, _: Option<&mut OrderBy>| {
        let mut tables = Vec::new();
        if select.from.iter_mut().fold(false, |by_name, from| gather(from, &mut tables) | by_name) {
            let relation = tables.remove(0);
            let joins = tables.into_iter().map(|relation| Join {
                relation,
                global: false,
                join_operator: JoinOperator::CrossJoin(JoinConstraint::None),
            });
            let table_with_joins = Box::new(TableWithJoins { relation, joins: joins.collect() });
            let relation =
                TableFactor::NestedJoin { table_with_joins, alias: Some(super::alias(&format!("{PROBE}{number}"))) };
            select.from = vec![TableWithJoins { relation, joins: Vec::new() }];
        }
        Ok(())
    })))
}

#[derive(Clone)]
struct Output {
    name: String,
    expr: Expr,
    is_key: bool,
}

impl Output {
    fn item(&self) -> SelectItem {
        match &self.expr {
            plain @ Expr::CompoundIdentifier(_) => SelectItem::UnnamedExpr(plain.clone()),
            merged => SelectItem::ExprWithAlias { expr: merged.clone(), alias: Ident::with_quote('"', &self.name) },
        }
    }
}

fn position(outputs: &[Output], name: &Ident) -> Option<usize> {
    let known: Vec<_> = outputs.iter().map(|output| &output.name).collect();
    names::matching(name, &known).and_then(|found| known.iter().position(|other| other == found))
}

/// The key that an unqualified name means, unless another table has such a column too.
fn key<'a>(outputs: &'a [Output], name: &Ident) -> Option<&'a Output> {
    let found = &outputs[position(outputs, name)?];
    (found.is_key && outputs.iter().filter(|other| other.name == found.name).count() == 1).then_some(found)
}

pub(crate) fn write_out(query: &mut Query, report: &Report) -> Result<()> {
    let output = |parts: &Vec<String>| Output {
        name: parts.last().cloned().unwrap_or_default(),
        expr: Expr::CompoundIdentifier(parts.iter().map(|part| Ident::with_quote('"', part)).collect()),
        is_key: false,
    };
    finished(query.visit(&mut Selects(0, |number, select: &mut Select, order_by: Option<&mut OrderBy>| {
        if number != report.select {
            return Ok(());
        }
        let mut tables = report.tables.iter().map(|columns| columns.iter().map(output).collect());
        let mut from = std::mem::take(&mut select.from);
        let outputs = from.iter_mut().map(|from| joined(from, &mut tables)).collect::<Result<Vec<_>>>()?.concat();
        let mut items = Vec::new();
        for item in std::mem::take(&mut select.projection) {
            match item {
                SelectItem::Wildcard(options) => items.extend(star(outputs.clone(), options)?),
                SelectItem::UnnamedExpr(Expr::Identifier(name)) if let Some(key) = key(&outputs, &name) => {
                    items.push(key.item())
                }
                other => items.push(other),
            }
        }
        select.projection = items;
        let _ = select.visit(&mut Keys { outputs: &outputs, depth: 0 });
        select.from = from;
        if let Some(OrderBy { kind: OrderByKind::Expressions(terms), .. }) = order_by {
            let is_alias = |name: &Ident| {
                select
                    .projection
                    .iter()
                    .any(|item| matches!(item, SelectItem::ExprWithAlias { alias, .. } if alias.value == name.value))
            };
            for term in terms.iter_mut().filter(|term| !matches!(&term.expr, Expr::Identifier(name) if is_alias(name)))
            {
                let _ = term.visit(&mut Keys { outputs: &outputs, depth: 0 });
            }
        }
        Ok(())
    })))
}

/// Writes out the joins of `from`, and returns the columns that `*` gives for it.
fn joined(from: &mut TableWithJoins, tables: &mut impl Iterator<Item = Vec<Output>>) -> Result<Vec<Output>> {
    let mut columns = |factor: &mut TableFactor| match factor {
        TableFactor::NestedJoin { table_with_joins, alias: None } => joined(table_with_joins, tables),
        TableFactor::NestedJoin { table_with_joins, .. } => match gather(table_with_joins, &mut Vec::new()) {
            true => {
                Err(unsupported("USING or NATURAL inside brackets that have an alias").hint("Use ON, or a subquery."))
            }
            false => Ok(tables.next().unwrap_or_default()),
        },
        _ => Ok(tables.next().unwrap_or_default()),
    };
    let mut left = columns(&mut from.relation)?;
    for join in &mut from.joins {
        use JoinOperator::*;
        let (mut right, mut keys, kind) = (columns(&mut join.relation)?, Vec::new(), join.join_operator.clone());
        let written = constraint(join);
        let wanted: Vec<Ident> = match written.as_deref() {
            Some(JoinConstraint::Using(names)) => {
                names.iter().filter_map(|name| name.0.last()?.as_ident().cloned()).collect()
            }
            Some(JoinConstraint::Natural) => left
                .iter()
                .map(|output| Ident::new(&output.name))
                .filter(|name| position(&right, name).is_some())
                .collect(),
            _ => Vec::new(),
        };
        let mut condition = None;
        for name in &wanted {
            let [ours, theirs] = [&mut left, &mut right].map(|side| {
                let found = position(side, name)
                    .map(|index| side.remove(index))
                    .filter(|found| side.iter().all(|other| other.name != found.name));
                found.ok_or_else(|| {
                    ErrorKind::NotFound
                        .error(format!("Each side of the join must have exactly one column {name}"))
                        .at(name.span.start)
                })
            });
            let (ours, theirs) = (ours?, theirs?);
            let pair = [ours.expr.clone(), theirs.expr.clone()];
            let equal = template("$1 = $2", &pair)?;
            condition = Some(condition.map_or(Ok(equal.clone()), |earlier| template("$1 AND $2", &[earlier, equal]))?);
            let merged = match kind {
                Right(_) | RightOuter(_) | RightSemi(_) | RightAnti(_) => theirs,
                FullOuter(_) => Output { expr: template("coalesce($1, $2)", &pair)?, ..ours },
                _ => ours,
            };
            keys.push(Output { is_key: true, ..merged });
        }
        match (written, condition) {
            (Some(written), Some(condition)) => *written = JoinConstraint::On(condition),
            (Some(JoinConstraint::Natural), None) => {
                return Err(ErrorKind::Invalid.error("The two sides of the NATURAL join share no column"));
            }
            (Some(JoinConstraint::On(on)), None) => {
                _ = on.visit(&mut Keys { outputs: &[&left[..], &right].concat(), depth: 0 })
            }
            _ => {}
        }
        left = match kind {
            LeftSemi(_) | LeftAnti(_) => [keys, left].concat(),
            RightSemi(_) | RightAnti(_) => [keys, right].concat(),
            _ => [keys, left, right].concat(),
        };
    }
    Ok(left)
}

fn star(mut outputs: Vec<Output>, options: WildcardAdditionalOptions) -> Result<Vec<SelectItem>> {
    let find = |outputs: &[Output], name: &Ident| {
        position(outputs, name)
            .ok_or_else(|| ErrorKind::NotFound.error(format!("There is no column {name}")).at(name.span.start))
    };
    let excluded = match options.opt_exclude {
        Some(ExcludeSelectItem::Single(name)) => vec![name],
        Some(ExcludeSelectItem::Multiple(names)) => names,
        None => Vec::new(),
    };
    let excepted = options
        .opt_except
        .into_iter()
        .flat_map(|except| [except.first_element].into_iter().chain(except.additional_elements));
    for name in excluded.into_iter().chain(excepted.map(Into::into)) {
        let [only] = &super::relations::parts(&name)?[..] else {
            return Err(unsupported("A qualified name in EXCLUDE, with USING or NATURAL,"));
        };
        let found = outputs[find(&outputs, only)?].name.clone();
        outputs.retain(|output| output.name != found);
    }
    for replacement in options.opt_replace.into_iter().flat_map(|replace| replace.items) {
        let index = find(&outputs, &replacement.column_name)?;
        outputs[index].expr = Expr::Nested(Box::new(replacement.expr));
    }
    Ok(outputs.iter().map(Output::item).collect())
}

/// Replaces unqualified keys, except in subqueries, which have names of their own.
struct Keys<'a> {
    outputs: &'a [Output],
    depth: usize,
}

impl VisitorMut for Keys<'_> {
    type Break = ();

    fn pre_visit_query(&mut self, _: &mut Query) -> ControlFlow<()> {
        self.depth += 1;
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, _: &mut Query) -> ControlFlow<()> {
        self.depth -= 1;
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<()> {
        if let (0, Expr::Identifier(name)) = (self.depth, &*expr)
            && let Some(key) = key(self.outputs, name)
        {
            *expr = key.expr.clone();
        }
        ControlFlow::Continue(())
    }
}
