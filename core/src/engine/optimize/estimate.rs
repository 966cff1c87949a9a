//! Guesses how many rows each part of a plan gives, from the manifests' counts and bounds.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, DFSchema, JoinType, ScalarValue, Statistics};
use datafusion::datasource::source_as_provider;
use datafusion::error::Result;
use datafusion::logical_expr::{BinaryExpr, Expr, FetchType, Join, LogicalPlan, Operator, TableScan};

use crate::iceberg::IcebergProvider;

/// The share of rows that pass a test about which nothing is known.
const UNKNOWN_SHARE: f64 = 0.25;
const PATTERN_SHARE: f64 = 0.1;
/// Text that is compared for equality tends to be a category.
const TEXT_VALUES: f64 = 25.0;
/// Text that is grouped by tends to repeat at least this often.
const TEXT_REPEATS: f64 = 10.0;

#[derive(Clone, Copy, Debug)]
pub(super) struct Values {
    /// At most this many distinct values, before any filter.
    pub domain: f64,
    /// The rows of the table that the column comes from.
    pub table_rows: f64,
    pub range: Option<(f64, f64)>,
    is_text: bool,
}

#[derive(Clone, Debug)]
pub(super) struct Estimate {
    pub rows: f64,
    columns: HashMap<Column, Values>,
}

impl Estimate {
    pub fn values(&self, expr: &Expr) -> Values {
        let unknown = Values { domain: self.rows, table_rows: self.rows, range: None, is_text: false };
        let known = |column: &Column| {
            self.columns.get(column).or_else(|| {
                self.columns
                    .iter()
                    .find(|(known, _)| column.relation.is_none() && known.name == column.name)
                    .map(|(_, values)| values)
            })
        };
        match expr {
            Expr::Column(column) => known(column).copied().unwrap_or(unknown),
            Expr::Alias(alias) => self.values(&alias.expr),
            other => other
                .column_refs()
                .into_iter()
                .next()
                .and_then(known)
                .map_or(unknown, |values| Values { range: None, ..*values }),
        }
    }

    /// The share of rows that pass `filter`.
    pub fn share(&self, filter: &Expr) -> f64 {
        let equal = |side: &Expr| match self.values(side) {
            text if text.is_text => 1.0 / text.domain.clamp(1.0, TEXT_VALUES),
            other => 1.0 / other.domain.max(1.0),
        };
        let negated = |share: f64, is_negated: bool| if is_negated { 1.0 - share } else { share };
        let share = match filter {
            Expr::BinaryExpr(BinaryExpr { op: Operator::And, .. }) => {
                self.joint_share(&datafusion::logical_expr::utils::split_conjunction(filter))
            }
            Expr::BinaryExpr(BinaryExpr { left, op: Operator::Or, right }) => {
                1.0 - (1.0 - self.share(left)) * (1.0 - self.share(right))
            }
            Expr::BinaryExpr(BinaryExpr { left, op: op @ (Operator::Eq | Operator::NotEq), .. }) => {
                negated(equal(left), *op == Operator::NotEq)
            }
            Expr::InList(list) => negated((equal(&list.expr) * list.list.len() as f64).min(1.0), list.negated),
            Expr::Like(like) => negated(PATTERN_SHARE, like.negated),
            Expr::Not(inner) => 1.0 - self.share(inner),
            Expr::IsNotNull(_) => 1.0,
            other => self.range_share(other).map_or(UNKNOWN_SHARE, |(_, share)| share),
        };
        share.clamp(1e-9, 1.0)
    }

    /// Two bounds on one column are a range, and not two independent tests.
    fn joint_share(&self, filters: &[&Expr]) -> f64 {
        let (mut ranges, mut share) = (HashMap::<&Expr, f64>::new(), 1.0);
        for filter in filters {
            match self.range_share(filter) {
                Some((column, kept)) => *ranges.entry(column).or_insert(1.0) -= 1.0 - kept,
                None => share *= self.share(filter),
            }
        }
        ranges.values().fold(share, |share, range| share * range.max(0.001))
    }

    fn range_share<'a>(&self, filter: &'a Expr) -> Option<(&'a Expr, f64)> {
        let Expr::BinaryExpr(BinaryExpr { left, op, right }) = filter else { return None };
        let ((low, high), limit) = (self.values(left).range?, number(right.as_literal()?)?);
        let below = ((limit - low) / (high - low).max(f64::MIN_POSITIVE)).clamp(0.0, 1.0);
        match op {
            Operator::Lt | Operator::LtEq => Some((left, below)),
            Operator::Gt | Operator::GtEq => Some((left, 1.0 - below)),
            _ => None,
        }
    }

    /// How many distinct keys the two sides of these equalities draw from.
    pub fn key_domain<'a>(&self, other: &Self, keys: impl Iterator<Item = (&'a Expr, &'a Expr)>) -> f64 {
        // A key refers to a row of the smaller table, so several columns cannot tell more apart than it has.
        let (mut combinations, mut most) = (1.0, 1.0_f64);
        for (own, theirs) in keys.map(|(own, theirs)| (self.values(own), other.values(theirs))) {
            combinations *= own.domain.min(theirs.domain).max(1.0);
            most = most.max(own.table_rows.min(theirs.table_rows));
        }
        combinations.min(most)
    }

    pub fn joined(&self, other: &Self, rows: f64) -> Self {
        Self {
            rows: rows.max(1.0),
            columns: self
                .columns
                .iter()
                .chain(&other.columns)
                .map(|(column, values)| (column.clone(), *values))
                .collect(),
        }
    }

    fn renamed(&self, schema: &DFSchema, sources: &[Expr], rows: f64) -> Self {
        Self {
            rows: rows.max(1.0),
            columns: schema.columns().into_iter().zip(sources.iter().map(|source| self.values(source))).collect(),
        }
    }
}

fn number(value: &ScalarValue) -> Option<f64> {
    let value = if value.data_type().is_temporal() { value.cast_to(&DataType::Int64).ok()? } else { value.clone() };
    value.data_type().is_numeric().then(|| value.cast_to(&DataType::Float64).ok()?.try_into().ok())?
}

/// Each table's statistics, by the address of its source.
pub(super) struct Estimator(HashMap<usize, Statistics>);

fn address(scan: &TableScan) -> usize {
    Arc::as_ptr(&scan.source).cast::<()>() as usize
}

impl Estimator {
    /// `None` if there is no join, or a table of unknown size.
    pub async fn for_joins_in(plan: &LogicalPlan) -> Result<Option<Self>> {
        let mut has_join = false;
        plan.apply_with_subqueries(|node| {
            has_join |= matches!(node, LogicalPlan::Join(_));
            Ok(TreeNodeRecursion::Continue)
        })?;
        if !has_join || plan.exists(|node| Ok(matches!(node, LogicalPlan::RecursiveQuery(_))))? {
            return Ok(None);
        }
        Self::of(plan).await
    }

    pub async fn of(plan: &LogicalPlan) -> Result<Option<Self>> {
        let mut scans = Vec::new();
        plan.apply_with_subqueries(|node| {
            if let LogicalPlan::TableScan(scan) = node {
                scans.push(scan.clone());
            }
            Ok(TreeNodeRecursion::Continue)
        })?;
        let statistics = async |scan: &TableScan| -> Result<_> {
            let provider = source_as_provider(&scan.source)?;
            let statistics = match provider.downcast_ref::<IcebergProvider>() {
                Some(table) => table.estimate().await?,
                None => provider.statistics(),
            };
            Ok(statistics.map(|statistics| (address(scan), statistics)))
        };
        Ok(futures::future::try_join_all(scans.iter().map(statistics))
            .await?
            .into_iter()
            .collect::<Option<_>>()
            .map(Self))
    }

    pub fn estimate(&self, plan: &LogicalPlan) -> Estimate {
        let inputs: Vec<_> = plan.inputs().into_iter().map(|input| self.estimate(input)).collect();
        match (plan, &inputs[..]) {
            (LogicalPlan::TableScan(scan), _) => self.scanned(scan),
            (LogicalPlan::Filter(filter), [input]) => {
                Estimate { rows: (input.rows * input.share(&filter.predicate)).max(1.0), ..input.clone() }
            }
            (LogicalPlan::Projection(projection), [input]) => {
                input.renamed(&projection.schema, &projection.expr, input.rows)
            }
            (LogicalPlan::SubqueryAlias(alias), [input]) => input.renamed(
                &alias.schema,
                &alias.input.schema().columns().into_iter().map(Expr::Column).collect::<Vec<_>>(),
                input.rows,
            ),
            (LogicalPlan::Aggregate(aggregate), [input]) => {
                let values = |key| match input.values(key) {
                    text if text.is_text => (text.domain / TEXT_REPEATS).max(1.0),
                    other => other.domain.max(1.0),
                };
                let groups = aggregate.group_expr.iter().map(values).product::<f64>().min(input.rows);
                input.renamed(&aggregate.schema, &aggregate.group_expr, groups)
            }
            (LogicalPlan::Limit(limit), [input]) if let Ok(FetchType::Literal(Some(rows))) = limit.get_fetch_type() => {
                Estimate { rows: input.rows.min(rows as f64), ..input.clone() }
            }
            (LogicalPlan::Join(join), [left, right]) => left.joined(right, join_rows(join, left, right)),
            (LogicalPlan::Values(values), _) => Estimate { rows: values.values.len() as f64, columns: HashMap::new() },
            (_, [only]) => only.clone(),
            (_, several) => {
                Estimate { rows: several.iter().map(|input| input.rows).sum::<f64>().max(1.0), columns: HashMap::new() }
            }
        }
    }

    fn scanned(&self, scan: &TableScan) -> Estimate {
        let (statistics, schema) = (&self.0[&address(scan)], scan.source.schema());
        let rows = statistics.num_rows.get_value().map_or(1.0, |rows| (*rows as f64).max(1.0));
        let column = |(field, bounds): (&arrow::datatypes::FieldRef, &datafusion::common::ColumnStatistics)| {
            let range =
                bounds.min_value.get_value().and_then(number).zip(bounds.max_value.get_value().and_then(number));
            let is_whole = field.data_type().is_integer() || field.data_type() == &DataType::Date32;
            let domain = range.filter(|_| is_whole).map_or(rows, |(low, high)| rows.min(high - low + 1.0));
            (
                Column::new(Some(scan.table_name.clone()), field.name()),
                Values { domain, table_rows: rows, range, is_text: field.data_type().is_string() },
            )
        };
        let whole =
            Estimate { rows, columns: schema.fields().iter().zip(&statistics.column_statistics).map(column).collect() };
        Estimate { rows: (rows * whole.joint_share(&scan.filters.iter().collect::<Vec<_>>())).max(1.0), ..whole }
    }
}

fn join_rows(join: &Join, left: &Estimate, right: &Estimate) -> f64 {
    let matches = left.rows * right.rows / left.key_domain(right, join.on.iter().map(|(own, theirs)| (own, theirs)));
    match join.join_type {
        JoinType::Inner => {
            matches * join.filter.as_ref().map_or(1.0, |filter| left.joined(right, matches).share(filter))
        }
        JoinType::Left => matches.max(left.rows),
        JoinType::Right => matches.max(right.rows),
        JoinType::Full => matches.max(left.rows + right.rows),
        JoinType::LeftSemi => matches.min(left.rows),
        JoinType::RightSemi => matches.min(right.rows),
        JoinType::LeftAnti | JoinType::LeftMark => left.rows,
        JoinType::RightAnti | JoinType::RightMark => right.rows,
    }
}
