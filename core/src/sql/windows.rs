//! Writes out named windows. DataFusion ignores the base of `OVER (base ORDER BY …)`.

use super::ast::{
    Expr, Ident, NamedWindowDefinition, NamedWindowExpr, Query, SetExpr, VisitMut, WindowSpec, WindowType,
    visit_expressions_mut,
};
use super::{finished, flow};
use crate::error::{ErrorKind, Result};

/// Inner queries must have had their turn, so that any name left is this query's.
pub(super) fn write_out(query: &mut Query) -> Result<()> {
    let definitions = in_body(&mut query.body)?;
    apply(&mut query.order_by, &definitions)
}

/// Returns the definitions that the query's `ORDER BY` can use.
fn in_body(body: &mut SetExpr) -> Result<Vec<NamedWindowDefinition>> {
    match body {
        SetExpr::Select(select) => {
            let definitions = std::mem::take(&mut select.named_window);
            apply(&mut select.projection, &definitions)
                .and_then(|()| apply(&mut select.qualify, &definitions))
                .map(|()| definitions)
        }
        SetExpr::SetOperation { left, right, .. } => in_body(left).and_then(|_| in_body(right)).map(|_| Vec::new()),
        _ => Ok(Vec::new()),
    }
}

fn apply(node: &mut impl VisitMut, definitions: &[NamedWindowDefinition]) -> Result<()> {
    finished(visit_expressions_mut(node, |expr| {
        let Expr::Function(super::ast::Function { over: Some(over), .. }) = expr else { return flow(Ok(())) };
        let whole = match &*over {
            WindowType::NamedWindow(name) => named(name, definitions),
            WindowType::WindowSpec(own) => extended(own.clone(), definitions),
        };
        flow(whole.map(|whole| *over = WindowType::WindowSpec(whole)))
    }))
}

/// A definition sees only those before it, so none can refer to itself.
fn named(name: &Ident, definitions: &[NamedWindowDefinition]) -> Result<WindowSpec> {
    let index =
        definitions.iter().position(|definition| super::names::matching(name, &[&definition.0.value]).is_some());
    let index =
        index.ok_or_else(|| ErrorKind::NotFound.error(format!("There is no window {name}")).at(name.span.start))?;
    match &definitions[index].1 {
        NamedWindowExpr::NamedWindow(other) => named(other, &definitions[..index]),
        NamedWindowExpr::WindowSpec(own) => extended(own.clone(), &definitions[..index]),
    }
}

fn extended(mut own: WindowSpec, definitions: &[NamedWindowDefinition]) -> Result<WindowSpec> {
    let Some(name) = own.window_name.take() else { return Ok(own) };
    let base = named(&name, definitions)?;
    let both = |ours: bool, theirs: bool| ours && theirs;
    if !own.partition_by.is_empty()
        || both(!own.order_by.is_empty(), !base.order_by.is_empty())
        || both(own.window_frame.is_some(), base.window_frame.is_some())
    {
        return Err(ErrorKind::Invalid
            .error(format!("A window can add an order or a frame to {name}, but cannot replace any part of it"))
            .at(name.span.start));
    }
    Ok(WindowSpec {
        order_by: [base.order_by, own.order_by].concat(),
        window_frame: own.window_frame.or(base.window_frame),
        ..base
    })
}
