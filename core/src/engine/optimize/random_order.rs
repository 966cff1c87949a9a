//! `ORDER BY random()` draws each row's key once. Drawn again for each merge, it would favour some partitions' rows.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, LogicalPlan, Projection, Sort, SortExpr, Window, ident};

use super::parts::keeping_names;

pub(super) fn draw_once(plan: LogicalPlan) -> Result<LogicalPlan> {
    Ok(plan.transform_up_with_subqueries(with_drawn_keys)?.data)
}

fn with_drawn_keys(node: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    if !matches!(node, LogicalPlan::Sort(_) | LogicalPlan::Window(_))
        || !node.expressions().iter().any(Expr::is_volatile)
    {
        return Ok(Transformed::no(node));
    }
    let columns = |plan: &LogicalPlan| Vec::from_iter(plan.schema().columns().into_iter().map(Expr::Column));
    let (outputs, mut draws) = (columns(&node), Draws::default());
    let node = match node {
        LogicalPlan::Sort(mut sort) => {
            draws.replace(&mut sort.expr);
            LogicalPlan::Sort(sort)
        }
        window => keeping_names(window, |call| call.transform_up(|part| Ok(draws.replace_in_window(part))))?.data,
    };
    let (input, drawn) = (node.inputs()[0].clone(), draws.0.into_iter().enumerate());
    let inputs = columns(&input).into_iter().chain(drawn.map(|(place, draw)| draw.alias(name(place)))).collect();
    let input = Arc::new(LogicalPlan::Projection(Projection::try_new(inputs, Arc::new(input))?));
    let node = match node {
        LogicalPlan::Sort(sort) => LogicalPlan::Sort(Sort { input, ..sort }),
        window => LogicalPlan::Window(Window::try_new(window.expressions(), input)?),
    };
    Ok(Transformed::yes(LogicalPlan::Projection(Projection::try_new(outputs, Arc::new(node))?)))
}

/// Equal keys share a draw, since the functions of one window must sort alike.
#[derive(Default)]
struct Draws(Vec<Expr>);

impl Draws {
    fn replace(&mut self, keys: &mut [SortExpr]) {
        for key in keys.iter_mut().filter(|key| key.expr.is_volatile()) {
            let place = self.0.iter().position(|draw| *draw == key.expr).unwrap_or_else(|| {
                self.0.push(key.expr.clone());
                self.0.len() - 1
            });
            key.expr = ident(name(place));
        }
    }

    fn replace_in_window(&mut self, part: Expr) -> Transformed<Expr> {
        let Expr::WindowFunction(mut call) = part else { return Transformed::no(part) };
        self.replace(&mut call.params.order_by);
        Transformed::yes(Expr::WindowFunction(call))
    }
}

fn name(place: usize) -> String {
    format!("$draw{place}")
}
