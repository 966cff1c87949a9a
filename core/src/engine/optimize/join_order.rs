//! Orders inner joins so that the smallest results come first, and builds each on its smaller side.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, JoinConstraint, JoinType, NullEquality};
use datafusion::error::Result;
use datafusion::logical_expr::utils::{conjunction, split_conjunction_owned};
use datafusion::logical_expr::{Expr, Join, LogicalPlan, LogicalPlanBuilder};

use super::estimate::{Estimate, Estimator};

/// Each step weighs every pair, so the search grows with the cube of this.
const MAX_TABLES: usize = 40;

pub(super) fn reorder(plan: LogicalPlan, estimator: &Estimator) -> Result<LogicalPlan> {
    let (mut inner, mut semi_joins) = (&plan, Vec::new());
    while let LogicalPlan::Join(join) = inner
        && join.join_type == JoinType::LeftSemi
        && !is_volatile(join)
        && estimator.estimate(&join.right).rows < estimator.estimate(&join.left).rows
    {
        semi_joins.push(join);
        inner = &join.left;
    }
    if is_reorderable(inner) && (matches!(inner, LogicalPlan::Join(_)) || !semi_joins.is_empty()) {
        let mut graph = Graph::default();
        graph.gather(inner.clone(), estimator)?;
        if graph.parts.len() <= MAX_TABLES && graph.sink(&semi_joins, estimator)? {
            return in_order_of(plan.schema(), graph.join_all()?);
        }
    }
    let again = |child| reorder(child, estimator).map(Transformed::yes);
    match plan.map_subqueries(again)?.data.map_children(again)?.data {
        LogicalPlan::Join(join) => build_on_smaller_side(join, estimator),
        other => Ok(other),
    }
}

fn in_order_of(schema: &DFSchema, plan: LogicalPlan) -> Result<LogicalPlan> {
    LogicalPlanBuilder::from(plan).project(schema.columns().into_iter().map(Expr::Column))?.build()
}

fn build_on_smaller_side(join: Join, estimator: &Estimator) -> Result<LogicalPlan> {
    if !can_swap(&join) || estimator.estimate(&join.right).rows >= estimator.estimate(&join.left).rows {
        return Ok(LogicalPlan::Join(join));
    }
    let on = join.on.into_iter().map(|(left, right)| (right, left)).collect();
    let swapped = Join::try_new(
        join.right,
        join.left,
        on,
        join.filter,
        join.join_type.swap(),
        JoinConstraint::On,
        join.null_equality,
        false,
    )?;
    in_order_of(&join.schema, LogicalPlan::Join(swapped))
}

fn conditions(join: &Join) -> impl Iterator<Item = &Expr> {
    join.on.iter().flat_map(|(left, right)| [left, right]).chain(&join.filter)
}

fn is_volatile(join: &Join) -> bool {
    conditions(join).any(Expr::is_volatile)
}

fn can_swap(join: &Join) -> bool {
    !join.null_aware && !matches!(join.join_type, JoinType::LeftMark | JoinType::RightMark)
}

/// A plain inner join, or a choice of columns from one.
fn is_reorderable(plan: &LogicalPlan) -> bool {
    match plan {
        LogicalPlan::Join(join) => {
            join.join_type == JoinType::Inner
                && join.null_equality == NullEquality::NullEqualsNothing
                && !is_volatile(join)
        }
        LogicalPlan::Projection(projection) => {
            projection.expr.iter().all(|expr| matches!(expr, Expr::Column(_))) && is_reorderable(&projection.input)
        }
        _ => false,
    }
}

struct Part {
    plan: LogicalPlan,
    estimate: Estimate,
}

impl Part {
    fn has(&self, expr: &Expr) -> bool {
        expr.column_refs().into_iter().all(|column| self.plan.schema().has_column(column))
    }
}

#[derive(Default)]
struct Graph {
    parts: Vec<Part>,
    equalities: Vec<(Expr, Expr)>,
    filters: Vec<Expr>,
}

impl Graph {
    fn gather(&mut self, plan: LogicalPlan, estimator: &Estimator) -> Result<()> {
        match plan {
            other if !is_reorderable(&other) => {
                let plan = reorder(other, estimator)?;
                self.parts.push(Part { estimate: estimator.estimate(&plan), plan });
                Ok(())
            }
            LogicalPlan::Join(join) => {
                self.equalities.extend(join.on);
                self.filters.extend(join.filter.into_iter().flat_map(split_conjunction_owned));
                [join.left, join.right]
                    .into_iter()
                    .try_for_each(|side| self.gather(Arc::unwrap_or_clone(side), estimator))
            }
            projection => self.gather(projection.inputs()[0].clone(), estimator),
        }
    }

    /// Lets each `IN` or `EXISTS` thin out the one table that it tests, before that table is joined.
    /// Returns whether every one of them found such a table.
    fn sink(&mut self, semi_joins: &[&Join], estimator: &Estimator) -> Result<bool> {
        for &join in semi_joins {
            let tested: Vec<_> = conditions(join)
                .flat_map(Expr::column_refs)
                .filter(|column| join.left.schema().has_column(column))
                .collect();
            let is_tested = |part: &&mut Part| tested.iter().all(|column| part.plan.schema().has_column(column));
            let Some(part) = self.parts.iter_mut().find(is_tested) else { return Ok(false) };
            let sunk = Join {
                left: Arc::new(part.plan.clone()),
                right: Arc::new(reorder((*join.right).clone(), estimator)?),
                schema: Arc::clone(part.plan.schema()),
                ..join.clone()
            };
            part.plan = build_on_smaller_side(sunk, estimator)?;
            part.estimate = estimator.estimate(&part.plan);
        }
        Ok(true)
    }

    /// The equalities between two parts, each with the side of `left` first.
    fn keys<'a>(&'a self, left: &'a Part, right: &'a Part) -> impl Iterator<Item = (&'a Expr, &'a Expr)> {
        self.equalities
            .iter()
            .filter_map(|(a, b)| [(a, b), (b, a)].into_iter().find(|(a, b)| left.has(a) && right.has(b)))
    }

    fn join_all(mut self) -> Result<LogicalPlan> {
        while self.parts.len() > 1 {
            let pairs = (0..self.parts.len()).flat_map(|second| (0..second).map(move |first| (first, second)));
            let weigh = |(first, second): (usize, usize)| {
                let (left, right) = (&self.parts[first], &self.parts[second]);
                let rows = left.estimate.rows * right.estimate.rows
                    / left.estimate.key_domain(&right.estimate, self.keys(left, right));
                (self.keys(left, right).next().is_none(), rows, first, second)
            };
            // A pair with no equality between them is a last resort.
            let Some((_, rows, first, second)) =
                pairs.map(weigh).min_by(|a, b| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1)))
            else {
                break;
            };
            let (second, first) = (self.parts.remove(second), self.parts.remove(first));
            let (build, probe) =
                if first.estimate.rows <= second.estimate.rows { (first, second) } else { (second, first) };
            let joined = self.join(build, probe, rows)?;
            self.parts.push(joined);
        }
        let mut joined = LogicalPlanBuilder::from(self.parts.remove(0).plan);
        // Nothing should be left, but a condition must never be lost.
        if let Some(rest) = conjunction(self.equalities.into_iter().map(|(a, b)| a.eq(b)).chain(self.filters)) {
            joined = joined.filter(rest)?;
        }
        joined.build()
    }

    fn join(&mut self, build: Part, probe: Part, rows: f64) -> Result<Part> {
        let on: Vec<_> = self.keys(&build, &probe).map(|(a, b)| (a.clone(), b.clone())).collect();
        self.equalities.retain(|(a, b)| !on.iter().any(|(x, y)| (x, y) == (a, b) || (y, x) == (a, b)));
        let is_ready = |expr: &Expr| {
            expr.column_refs()
                .into_iter()
                .all(|column| [&build, &probe].iter().any(|side| side.plan.schema().has_column(column)))
        };
        // An equality whose side spans both parts cannot be a key here, but can be tested.
        let straddling = self.equalities.extract_if(.., |(a, b)| is_ready(a) && is_ready(b)).map(|(a, b)| a.eq(b));
        let filter = conjunction(straddling.chain(self.filters.extract_if(.., |filter| is_ready(filter))));
        let mut estimate = build.estimate.joined(&probe.estimate, rows);
        estimate.rows = (estimate.rows * filter.as_ref().map_or(1.0, |filter| estimate.share(filter))).max(1.0);
        let join = Join::try_new(
            Arc::new(build.plan),
            Arc::new(probe.plan),
            on,
            filter,
            JoinType::Inner,
            JoinConstraint::On,
            NullEquality::NullEqualsNothing,
            false,
        )?;
        Ok(Part { plan: LogicalPlan::Join(join), estimate })
    }
}
