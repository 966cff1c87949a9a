//! Clauses that the parser accepts and DataFusion would ignore or reject: each is rewritten or refused.

use std::collections::HashSet;
use std::ops::ControlFlow;

use super::ast::{
    Expr, GroupByExpr, GroupByWithModifier, Ident, Join, JoinConstraint, JoinOperator, LimitClause, OrderBy,
    OrderByExpr, OrderByKind, Query, Select, SelectItem, SetExpr, SetOperator, SetQuantifier, Spanned, TableFactor,
    TableWithJoins, Value, VisitorMut, WildcardAdditionalOptions, WindowType,
};
use super::{flow, parse_query, template, unsupported};
use crate::error::{Error, ErrorKind, Result};

/// Other engines' join and table modifiers, which parse here as an alias.
const MODIFIERS: [&str; 7] = ["ANY", "ALL", "ASOF", "FINAL", "PASTE", "POSITIONAL", "GLOBAL"];

/// The alias of a subquery whose repeated rows are to be numbered, and the column that numbers them.
pub(crate) const COPY_NUMBER: &str = "$copy";

#[derive(Default)]
pub(super) struct Clauses {
    subquery_names: HashSet<String>,
}

impl VisitorMut for Clauses {
    type Break = Error;

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<Error> {
        flow(rewrite_query(query).map_err(|error| error.at(query.span().start)))
    }

    fn post_visit_query(&mut self, query: &mut Query) -> ControlFlow<Error> {
        flow(super::windows::write_out(query).and_then(|()| count_copies(&mut query.body)))
    }

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<Error> {
        flow(rewrite_select(select).map_err(|error| error.at(select.select_token.0.span.start)))
    }

    fn pre_visit_table_factor(&mut self, factor: &mut TableFactor) -> ControlFlow<Error> {
        // Without an alias, a subquery's columns keep their tables' names, and clash with those tables.
        if let TableFactor::Derived { alias: alias @ None, .. } = factor {
            *alias = Some(super::alias(&crate::naming::unique("unnamed_subquery", &mut self.subquery_names)));
        }
        flow(check_table(factor).map_err(|error| error.at(factor.span().start)))
    }
}

/// Refuses the first clause that is present.
fn refuse<const N: usize>(clauses: [(bool, &str, &str); N]) -> Result<()> {
    match clauses.into_iter().find(|(is_present, ..)| *is_present) {
        Some((_, clause, "")) => Err(unsupported(clause)),
        Some((_, clause, hint)) => Err(unsupported(clause).hint(hint)),
        None => Ok(()),
    }
}

fn order_terms(order_by: &Option<OrderBy>) -> &[OrderByExpr] {
    match order_by {
        Some(OrderBy { kind: OrderByKind::Expressions(terms), .. }) => terms,
        _ => &[],
    }
}

fn rewrite_query(query: &mut Query) -> Result<()> {
    refuse([
        (query.settings.is_some(), "SETTINGS", "Remove it; SET changes the few settings there are."),
        (query.format_clause.is_some(), "FORMAT on a query", "Use --format, or INTO OUTFILE 'path' FORMAT name."),
        (!query.locks.is_empty() || query.for_clause.is_some(), "A FOR clause at the end of a query", ""),
        (!query.pipe_operators.is_empty(), "The pipe operator |>", ""),
        (query.order_by.as_ref().is_some_and(|order| order.interpolate.is_some()), "INTERPOLATE", ""),
        (
            order_terms(&query.order_by).iter().any(|term| term.with_fill.is_some()),
            "WITH FILL",
            "Join with generate_series instead.",
        ),
        (
            query.with.iter().flat_map(|with| &with.cte_tables).any(|cte| cte.from.is_some()),
            "FROM after a WITH query",
            "",
        ),
        (
            query.fetch.as_ref().is_some_and(|fetch| fetch.with_ties || fetch.percent),
            "FETCH with TIES or PERCENT",
            "Use QUALIFY rank() OVER (ORDER BY …) <= n.",
        ),
    ])?;
    if let Some(fetch) = query.fetch.take() {
        let offset = match query.limit_clause.take() {
            Some(LimitClause::LimitOffset { limit: None, offset, .. }) => offset,
            Some(_) => return Err(ErrorKind::Invalid.error("A query cannot have both LIMIT and FETCH")),
            None => None,
        };
        query.limit_clause = Some(LimitClause::LimitOffset {
            limit: Some(fetch.quantity.unwrap_or(number(1))),
            offset,
            limit_by: Vec::new(),
        });
    }
    if let Some(OrderBy { kind: kind @ OrderByKind::All(_), .. }) = &mut query.order_by {
        order_by_all(kind, &query.body)?;
    }
    // This dialect reads the ALL of `ORDER BY ALL` as a column.
    if let [OrderByExpr { expr: Expr::Identifier(all), options, .. }] = order_terms(&query.order_by)
        && all.quote_style.is_none()
        && all.value.eq_ignore_ascii_case("ALL")
    {
        let mut kind = OrderByKind::All(*options);
        order_by_all(&mut kind, &query.body)?;
        query.order_by = Some(OrderBy { kind, interpolate: None });
    }
    order_by_aliases(query);
    limit_by(query)
}

/// DataFusion cannot sort by `sum(x)` beside `sum(x) AS x`, but can by the alias.
fn order_by_aliases(query: &mut Query) {
    let (SetExpr::Select(select), Some(OrderBy { kind: OrderByKind::Expressions(terms), .. })) =
        (&*query.body, &mut query.order_by)
    else {
        return;
    };
    for term in terms.iter_mut().filter(|term| matches!(term.expr, Expr::Function(_))) {
        if let Some(SelectItem::ExprWithAlias { alias, .. }) =
            select.projection.iter().find(|item| item_expr(item) == Some(&term.expr))
        {
            term.expr = Expr::Identifier(alias.clone());
        }
    }
}

/// DataFusion's `EXCEPT ALL` and `INTERSECT ALL` ignore how often a row occurs on the right.
fn count_copies(body: &mut SetExpr) -> Result<()> {
    let SetExpr::SetOperation { left, op, set_quantifier, right } = body else { return Ok(()) };
    count_copies(left).and_then(|()| count_copies(right))?;
    if *op == SetOperator::Union || *set_quantifier != SetQuantifier::All {
        return Ok(());
    }
    let wrap = |inner: &mut SetExpr, sql: String| -> Result<()> {
        let mut outer = *parse_query(&sql)?.body;
        if let SetExpr::Select(select) = &mut outer
            && let TableFactor::Derived { subquery, .. } = &mut select.from[0].relation
        {
            std::mem::swap(&mut *subquery.body, inner);
        }
        *inner = outer;
        Ok(())
    };
    [left, right].into_iter().try_for_each(|side| wrap(side, format!("FROM (SELECT 1) AS \"{COPY_NUMBER}\"")))?;
    wrap(body, format!("SELECT * EXCLUDE (\"{COPY_NUMBER}\") FROM (SELECT 1) AS counted"))
}

fn number(value: usize) -> Expr {
    Expr::value(Value::Number(value.to_string(), false))
}

fn item_expr(item: &SelectItem) -> Option<&Expr> {
    match item {
        SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. } => Some(expr),
        _ => None,
    }
}

/// Spells out the positions. With a `*` only the planner knows them, and it handles that case.
fn order_by_all(kind: &mut OrderByKind, mut body: &SetExpr) -> Result<()> {
    while let SetExpr::SetOperation { left, .. } = body {
        body = left;
    }
    if let (OrderByKind::All(options), SetExpr::Select(select)) = (&*kind, body)
        && !select.projection.is_empty()
        && select.projection.iter().all(|item| item_expr(item).is_some())
    {
        let terms = (1..=select.projection.len()).map(|position| OrderByExpr {
            expr: number(position),
            options: *options,
            with_fill: None,
        });
        *kind = OrderByKind::Expressions(terms.collect());
    }
    Ok(())
}

/// `LIMIT n BY k` keeps the first `n` rows of each `k`, which is a `QUALIFY`.
fn limit_by(query: &mut Query) -> Result<()> {
    let Some(LimitClause::LimitOffset { limit, offset, limit_by: keys }) = query
        .limit_clause
        .take_if(|clause| matches!(clause, LimitClause::LimitOffset { limit_by, .. } if !limit_by.is_empty()))
    else {
        return Ok(());
    };
    let (SetExpr::Select(select), Some(limit)) = (&mut *query.body, limit) else {
        return Err(unsupported("LIMIT BY after a set operation"));
    };
    refuse([(
        select.distinct.is_some() || select.qualify.is_some(),
        "LIMIT BY with DISTINCT or QUALIFY",
        "Move the rest into a subquery.",
    )])?;
    // Inside a window, positions and the select list's names mean nothing, so they are looked up.
    let resolve = |expr: &Expr| match expr {
        Expr::Value(position) => at_position(&select.projection, &position.value, "LIMIT BY"),
        _ => Ok(select
            .projection
            .iter()
            .find_map(|item| match (item, expr) {
                (SelectItem::ExprWithAlias { expr: aliased, alias }, Expr::Identifier(name))
                    if alias.value.eq_ignore_ascii_case(&name.value) =>
                {
                    Some(aliased)
                }
                _ => None,
            })
            .unwrap_or(expr)
            .clone()),
    };
    let mut rank = template("row_number() OVER ()", &[])?;
    if let Expr::Function(function) = &mut rank
        && let Some(WindowType::WindowSpec(window)) = &mut function.over
    {
        window.partition_by = keys.iter().map(resolve).collect::<Result<_>>()?;
        window.order_by = order_terms(&query.order_by)
            .iter()
            .map(|term| Ok(OrderByExpr { expr: resolve(&term.expr)?, ..term.clone() }))
            .collect::<Result<_>>()?;
    }
    refuse([(
        matches!(query.order_by, Some(OrderBy { kind: OrderByKind::All(_), .. })),
        "LIMIT BY with ORDER BY ALL and *",
        "Name the columns.",
    )])?;
    select.qualify =
        Some(template("$1 - $3 BETWEEN 1 AND $2", &[rank, limit, offset.map_or(number(0), |offset| offset.value)])?);
    Ok(())
}

fn rewrite_select(select: &mut Select) -> Result<()> {
    let renames = |options: &WildcardAdditionalOptions| {
        options.opt_ilike.is_some() || options.opt_rename.is_some() || options.opt_alias.is_some()
    };
    let has_renaming_star = select.projection.iter().any(|item| matches!(item, SelectItem::Wildcard(options) | SelectItem::QualifiedWildcard(_, options) if renames(options)));
    refuse([
        (select.into.is_some(), "SELECT INTO", "Use CREATE TABLE … AS, or INTO OUTFILE at the end."),
        (!select.connect_by.is_empty(), "CONNECT BY", "Use WITH RECURSIVE."),
        (select.top.is_some(), "TOP", "Use LIMIT."),
        (select.exclude.is_some(), "EXCLUDE after the select list", "Write * EXCLUDE (…)."),
        (select.value_table_mode.is_some() || select.select_modifiers.is_some(), "This modifier of SELECT", ""),
        (
            select.projection.iter().filter_map(item_expr).map(array_joins).sum::<usize>() > 1,
            "More than one arrayJoin",
            "Use CROSS JOIN unnest(list) AS t(item) for each.",
        ),
        (has_renaming_star, "RENAME or ILIKE after *", ""),
        (select.from.iter().flat_map(|from| &from.joins).any(|join| join.global), "GLOBAL JOIN", "Remove GLOBAL."),
    ])?;
    if select.projection.is_empty() {
        return Err(ErrorKind::Invalid.error("SELECT needs at least one column"));
    }
    if let Some(early) = select.prewhere.take() {
        select.selection = Some(match select.selection.take() {
            Some(late) => template("$1 AND $2", &[early, late])?,
            None => early,
        });
    }
    select.from.iter_mut().try_for_each(check_joins)?;
    for item in &mut select.projection {
        let (SelectItem::Wildcard(options) | SelectItem::QualifiedWildcard(_, options)) = item else { continue };
        // Naming the column makes a misspelt one an error.
        for replaced in options.opt_replace.iter_mut().flat_map(|replace| &mut replace.items) {
            let column = Expr::Identifier(replaced.column_name.clone());
            replaced.expr = template("CASE WHEN true OR $1 IS NULL THEN $2 END", &[column, replaced.expr.clone()])?;
        }
    }
    group_modifiers(&mut select.group_by)?;
    positions_in_sets(select)?;
    name_columns(&mut select.projection);
    nest_unnest_joins(&mut select.from)
}

fn array_joins(expr: &Expr) -> usize {
    let mut count = 0;
    let _ = super::ast::visit_expressions(expr, |part| {
        count += usize::from(
            matches!(part, Expr::Function(call) if call.name.to_string().eq_ignore_ascii_case("arrayJoin")),
        );
        ControlFlow::<()>::Continue(())
    });
    count
}

fn check_joins(from: &mut TableWithJoins) -> Result<()> {
    use JoinOperator::*;
    for join in &mut from.joins {
        match join.join_operator.clone() {
            Semi(on) => join.join_operator = LeftSemi(on),
            Anti(on) => join.join_operator = LeftAnti(on),
            ArrayJoin | LeftArrayJoin | InnerArrayJoin => {
                return Err(unsupported("ARRAY JOIN").hint("Use CROSS JOIN unnest(list) AS t(item)."));
            }
            AsOf { .. } => return Err(unsupported("ASOF JOIN")),
            Join(JoinConstraint::None) | Inner(JoinConstraint::None)
                if !matches!(
                    join.relation,
                    TableFactor::UNNEST { .. } | TableFactor::Derived { lateral: true, .. }
                ) =>
            {
                return Err(ErrorKind::Invalid
                    .error("A JOIN needs ON or USING")
                    .hint("CROSS JOIN gives every pair of rows."));
            }
            _ => {}
        }
    }
    Ok(())
}

fn group_modifiers(group_by: &mut GroupByExpr) -> Result<()> {
    match group_by {
        GroupByExpr::All(modifiers) | GroupByExpr::Expressions(_, modifiers) if modifiers.is_empty() => {}
        GroupByExpr::Expressions(keys, modifiers)
            if matches!(modifiers[..], [GroupByWithModifier::Rollup | GroupByWithModifier::Cube]) =>
        {
            let sets = keys.drain(..).map(|key| vec![key]).collect();
            keys.push(if modifiers.remove(0) == GroupByWithModifier::Rollup {
                Expr::Rollup(sets)
            } else {
                Expr::Cube(sets)
            });
        }
        GroupByExpr::All(modifiers) | GroupByExpr::Expressions(_, modifiers) => {
            let written: Vec<_> = modifiers.iter().map(ToString::to_string).collect();
            return Err(unsupported(format!("{} on this GROUP BY", written.join(" ")))
                .hint("Use GROUP BY GROUPING SETS ((…), ()) or ROLLUP (…)."));
        }
    }
    Ok(())
}

fn at_position(items: &[SelectItem], position: &Value, clause: &str) -> Result<Expr> {
    let listed: Option<Vec<_>> = items.iter().map(item_expr).collect();
    let found =
        listed.and_then(|listed| listed.get(position.to_string().parse::<usize>().ok()?.checked_sub(1)?).copied());
    found.cloned().ok_or_else(|| unsupported(format!("{clause} with this column position")).hint("Name the column."))
}

/// DataFusion would take the numbers in `ROLLUP (1, 2)` for constants.
fn positions_in_sets(select: &mut Select) -> Result<()> {
    let GroupByExpr::Expressions(keys, _) = &mut select.group_by else { return Ok(()) };
    for key in keys {
        let (Expr::Rollup(sets) | Expr::Cube(sets) | Expr::GroupingSets(sets)) = key else { continue };
        for member in sets.iter_mut().flatten() {
            if let Expr::Value(position) = member
                && matches!(position.value, Value::Number(..))
            {
                *member = at_position(&select.projection, &position.value, "GROUP BY")?;
            }
        }
    }
    Ok(())
}

/// Names each computed column by its own text.
fn name_columns(items: &mut [SelectItem]) {
    for item in items {
        match item {
            SelectItem::UnnamedExpr(Expr::Identifier(_) | Expr::CompoundIdentifier(_)) => {}
            // Unnesting a struct gives several columns, which one name cannot cover.
            SelectItem::UnnamedExpr(Expr::Function(function))
                if function.name.to_string().eq_ignore_ascii_case("unnest") => {}
            SelectItem::UnnamedExpr(expr) => {
                *item =
                    SelectItem::ExprWithAlias { alias: Ident::with_quote('"', expr.to_string()), expr: expr.clone() }
            }
            _ => {}
        }
    }
}

/// Wraps all that precedes an `UNNEST` in one nested join with it, for the relation planner to find.
fn nest_unnest_joins(from: &mut Vec<TableWithJoins>) -> Result<()> {
    let is_unnest = |factor: &TableFactor| matches!(factor, TableFactor::UNNEST { .. });
    let cross =
        |relation| Join { relation, global: false, join_operator: JoinOperator::CrossJoin(JoinConstraint::None) };
    let nested = |joined: TableWithJoins| match joined.joins.is_empty() {
        true => joined.relation,
        false => TableFactor::NestedJoin { table_with_joins: Box::new(joined), alias: None },
    };
    let mut done: Vec<TableWithJoins> = Vec::new();
    for TableWithJoins { relation, mut joins } in from.drain(..) {
        let mut current = TableWithJoins { relation, joins: Vec::new() };
        if is_unnest(&current.relation) && !done.is_empty() {
            let mut earlier = done.drain(..).map(nested);
            if let Some(first) = earlier.next() {
                joins.insert(0, cross(std::mem::replace(&mut current.relation, first)));
                current.joins = earlier.map(cross).collect();
            }
        }
        for join in joins {
            let closes = is_unnest(&join.relation);
            current.joins.push(join);
            if closes {
                current = TableWithJoins { relation: nested(current), joins: Vec::new() };
            }
        }
        done.push(current);
    }
    *from = done;
    Ok(())
}

fn check_table(factor: &TableFactor) -> Result<()> {
    let (alias, has_sample) = match factor {
        TableFactor::Table {
            alias,
            args,
            with_hints,
            with_ordinality,
            partitions,
            json_path,
            sample,
            index_hints,
            ..
        } => {
            refuse([
                (!with_hints.is_empty() || !index_hints.is_empty(), "A table hint", ""),
                (*with_ordinality, "WITH ORDINALITY", "Use row_number() OVER ()."),
                (!partitions.is_empty(), "PARTITION after a table", "Filter with WHERE, which skips partitions."),
                (json_path.is_some(), "A path after a table", ""),
                (args.as_ref().is_some_and(|args| args.settings.is_some()), "SETTINGS", ""),
            ])?;
            (alias, sample.is_some())
        }
        TableFactor::Derived { alias, sample, .. } => (alias, sample.is_some()),
        TableFactor::Function { with_ordinality: true, .. } => return Err(unsupported("WITH ORDINALITY")),
        TableFactor::Pivot { .. } | TableFactor::Unpivot { .. } => {
            return Err(unsupported("PIVOT or UNPIVOT").hint("Use aggregates with FILTER (WHERE …), or UNION ALL."));
        }
        TableFactor::MatchRecognize { .. } => return Err(unsupported("MATCH_RECOGNIZE")),
        _ => return Ok(()),
    };
    refuse([(has_sample, "TABLESAMPLE", "WHERE random() < 0.1 keeps about a tenth of the rows.")])?;
    match alias {
        Some(alias)
            if !alias.explicit
                && alias.name.quote_style.is_none()
                && MODIFIERS.contains(&alias.name.value.to_uppercase().as_str()) =>
        {
            Err(unsupported(format!("The modifier {}", alias.name))
                .hint("If it is meant as an alias, write AS before it.")
                .at(alias.name.span.start))
        }
        _ => Ok(()),
    }
}
