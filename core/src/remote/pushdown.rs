//! Hands filters, aggregates and top rows to a database. Only what means the same there as here is written.

use std::sync::Arc;

use arrow::datatypes::{DataType, Fields};
use datafusion::common::Column as Name;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::datasource::{provider_as_source, source_as_provider};
use datafusion::error::Result;
use datafusion::logical_expr::expr::{InList, Like};
use datafusion::logical_expr::{
    Aggregate, Between, BinaryExpr, Expr, LogicalPlan, LogicalPlanBuilder, Operator, Sort, TableScan,
};

use super::table::RemoteTable;
use super::{Column, Dialect};

/// SQL for a value that the server compares as we do, and its type here.
struct Operand {
    sql: String,
    /// The same column as an index knows it. Text that is equal by `sql` is also equal by this.
    indexed: Option<String>,
    data_type: DataType,
}

impl RemoteTable {
    fn column(&self, expr: &Expr) -> Option<&Column> {
        self.columns.iter().find(|column| expr.try_as_col().is_some_and(|name| name.name == *column.field.name()))
    }

    fn operand(&self, expr: &Expr) -> Option<Operand> {
        let dialect = self.dialect();
        match expr {
            Expr::Alias(alias) => self.operand(&alias.expr),
            Expr::Literal(value, _) => {
                Some(Operand { sql: dialect.literal(value)?, indexed: None, data_type: value.data_type() })
            }
            Expr::Cast(cast) => {
                let (inner, data_type) = (self.operand(&cast.expr)?, cast.field.data_type().clone());
                match (&inner.data_type, &data_type) {
                    // ClickHouse would compare in the narrower of two types, and overflow.
                    (from, to @ DataType::Decimal128(_, scale))
                        if dialect == Dialect::ClickHouse && is_widening(from, to) =>
                    {
                        Some(Operand { sql: format!("toDecimal128({}, {scale})", inner.sql), indexed: None, data_type })
                    }
                    (from, to) if is_widening(from, to) => Some(Operand { data_type, ..inner }),
                    // Up to 15 digits, every way of turning a decimal into a double gives the same one.
                    (DataType::Decimal128(..=15, _), DataType::Float64)
                    | (DataType::Int8 | DataType::Int16 | DataType::Int32 | DataType::Int64, DataType::Float64) => {
                        Some(Operand { sql: dialect.double(&inner.sql), indexed: None, data_type })
                    }
                    _ => None,
                }
            }
            _ => {
                let column = self.column(expr).filter(|column| column.is_comparable)?;
                let (data_type, name) = (column.field.data_type().clone(), dialect.name(column.field.name()));
                Some(match data_type.is_string() {
                    true => Operand {
                        sql: dialect.bytewise(&dialect.selected(column)),
                        indexed: (dialect != Dialect::ClickHouse && column.cast.is_none()).then_some(name),
                        data_type,
                    },
                    false => Operand { sql: name, indexed: None, data_type },
                })
            }
        }
    }

    /// It may be false where `filter` is NULL, which is why nothing but a plain column is ever negated.
    pub(super) fn condition(&self, filter: &Expr) -> Option<String> {
        let name = |expr| self.column(expr).map(|column| self.dialect().name(column.field.name()));
        Some(match filter {
            Expr::BinaryExpr(BinaryExpr { left, op: op @ (Operator::And | Operator::Or), right }) => {
                format!("({} {op} {})", self.condition(left)?, self.condition(right)?)
            }
            Expr::BinaryExpr(BinaryExpr { left, op, right }) if matches!(**left, Expr::Literal(..)) => {
                self.comparison(right, op.swap()?, left)?
            }
            Expr::BinaryExpr(BinaryExpr { left, op, right }) => self.comparison(left, *op, right)?,
            Expr::Between(Between { expr, negated: false, low, high }) => {
                format!(
                    "({} AND {})",
                    self.comparison(expr, Operator::GtEq, low)?,
                    self.comparison(expr, Operator::LtEq, high)?
                )
            }
            Expr::InList(InList { expr, list, negated }) => {
                let (value, items) = (
                    self.operand(expr)?,
                    list.iter().map(|item| self.dialect().literal(item.as_literal()?)).collect::<Option<Vec<_>>>()?,
                );
                // ClickHouse turns each item into the column's type, which may round it.
                let is_exact = value.data_type.is_string() || value.data_type.is_integer();
                let items = Some(items.join(", ")).filter(|items| !items.is_empty() && is_exact)?;
                match negated {
                    true => format!("({0} NOT IN ({items}) AND {0} IS NOT NULL)", value.sql),
                    false => with_index(&value, &format!("IN ({items})")),
                }
            }
            Expr::Like(Like { negated, expr, pattern, escape_char: None, case_insensitive: false }) => {
                // To a comparison by bytes, `_` is one byte.
                let pattern = pattern.as_literal()?.try_as_str()?.filter(|pattern| !pattern.contains(['_', '\\']))?;
                let value = self.operand(expr).filter(|value| value.data_type.is_string())?;
                format!("{} {}LIKE {}", value.sql, if *negated { "NOT " } else { "" }, self.dialect().text(pattern)?)
            }
            // To PostgreSQL a row of NULLs is NULL, so a value that it casts to text is left out.
            Expr::IsNull(expr) | Expr::IsNotNull(expr)
                if self.column(expr).is_some_and(|column| column.cast.is_some() && !column.is_comparable) =>
            {
                return None;
            }
            Expr::IsNull(expr) => format!("{} IS NULL", name(expr)?),
            Expr::IsNotNull(expr) => format!("{} IS NOT NULL", name(expr)?),
            Expr::Column(_) => self.operand(filter)?.sql,
            Expr::Not(inner) if matches!(**inner, Expr::Column(_)) => format!("NOT {}", self.operand(inner)?.sql),
            _ => return None,
        })
    }

    fn comparison(&self, left: &Expr, op: Operator, right: &Expr) -> Option<String> {
        use Operator::*;
        let (value, other) = (self.operand(left)?, self.operand(right)?);
        let is_literal = right.as_literal().is_some();
        // Here NaN is greater than any number, and in ClickHouse it is neither.
        let has_other_nan = self.dialect() == Dialect::ClickHouse && value.data_type.is_floating();
        Some(match op {
            _ if has_other_nan && !is_literal => return None,
            Gt | GtEq if has_other_nan => format!("({0} {op} {1} OR isNaN({0}))", value.sql, other.sql),
            Eq if is_literal => with_index(&value, &format!("= {}", other.sql)),
            Eq | NotEq | Lt | LtEq | Gt | GtEq => format!("{} {op} {}", value.sql, other.sql),
            _ => return None,
        })
    }

    /// A value that groups, sorts and has a least and a greatest as it does here.
    fn key(&self, expr: &Expr) -> Option<Operand> {
        self.operand(expr).filter(|key| {
            expr.as_literal().is_none() && !(key.data_type.is_floating() && self.dialect() == Dialect::ClickHouse)
        })
    }

    fn aggregate(&self, expr: &Expr, result: &DataType) -> Option<String> {
        let Expr::AggregateFunction(call) = expr.clone().unalias_nested().data else { return None };
        let (params, dialect) = (&call.params, self.dialect());
        let ([argument], None, []) = (&params.args[..], &params.filter, &params.order_by[..]) else { return None };
        let is_clickhouse = dialect == Dialect::ClickHouse;
        // Of no rows, ClickHouse's own gives 0; and its sums wrap around at 64 bits.
        let sum = |value: Operand| match (is_clickhouse, &value.data_type) {
            (_, real) if real.is_floating() => {
                Some(format!("sum{}({})", if is_clickhouse { "OrNull" } else { "" }, dialect.double(&value.sql)))
            }
            (true, whole) if whole.is_integer() => Some(format!("sumOrNull(toDecimal128({}, 0))", value.sql)),
            (true, DataType::Decimal128(..=28, _)) => Some(format!("sumOrNull({})", value.sql)),
            (false, exact) if exact.is_numeric() => Some(format!("sum({})", value.sql)),
            _ => None,
        };
        Some(match (call.func.name().trim_start_matches("real_"), params.distinct) {
            ("count", false) if argument.as_literal().is_some_and(|value| !value.is_null()) => "count(*)".into(),
            ("count", false) => format!("count({})", self.operand(argument)?.sql),
            ("count", true) if is_clickhouse => format!("ifNull(uniqExact({}), 0)", self.key(argument)?.sql),
            ("count", true) => format!("count(DISTINCT {})", self.key(argument)?.sql),
            (end @ ("min" | "max"), _) => {
                let value = self.key(argument).filter(|value| value.data_type != DataType::Boolean)?;
                format!("{end}{}({})", if is_clickhouse { "OrNull" } else { "" }, value.sql)
            }
            ("sum", false) => sum(self.operand(argument)?)?,
            ("avg", false) if *result == DataType::Float64 => {
                // The argument has been cast to a double, and an exact sum is the better start.
                let value = self.operand(if let Expr::Cast(cast) = argument { &cast.expr } else { argument })?;
                format!(
                    "{} / nullif(count({}), 0)",
                    dialect.double(&sum(Operand { indexed: None, sql: value.sql.clone(), ..value })?),
                    value.sql
                )
            }
            _ => return None,
        })
    }
}

/// A test that passes over the column's collation cannot use its index, so the looser one comes first.
fn with_index(value: &Operand, test: &str) -> String {
    match value.indexed.as_ref().filter(|_| test.is_ascii() && !test.contains("_utf8mb4")) {
        Some(column) => format!("({column} {test} AND {} {test})", value.sql),
        None => format!("{} {test}", value.sql),
    }
}

/// Whether every value of `from` is the same value in `to`.
fn is_widening(from: &DataType, to: &DataType) -> bool {
    use DataType::*;
    let width = |data_type: &DataType| data_type.primitive_width().unwrap_or(0);
    match (from, to) {
        (Float32, Float64) => true,
        (Timestamp(unit, Some(_)), Timestamp(same, Some(_))) => unit == same,
        (&Decimal128(digits, scale), &Decimal128(more, finer)) => {
            finer >= scale && more as i8 - finer >= digits as i8 - scale
        }
        (_, &Decimal128(digits, scale)) => from.is_integer() && scale >= 0 && digits as i8 - scale >= 20,
        _ => {
            (from.is_string() && to.is_string())
                || (from.is_integer() && to.is_signed_integer() && width(from) < width(to))
        }
    }
}

/// The scan at the bottom of `plan`, and `exprs` in terms of its columns, if only computations lie between.
fn over_scan(plan: &LogicalPlan, exprs: Vec<Expr>) -> Option<(&TableScan, Arc<RemoteTable>, Vec<Expr>)> {
    let (input, below): (_, Vec<Expr>) = match plan {
        LogicalPlan::TableScan(scan) => {
            let table = source_as_provider(&scan.source)
                .ok()?
                .downcast_ref::<RemoteTable>()
                .filter(|table| table.takes_pushdown())?
                .clone();
            return scan.fetch.is_none().then(|| (scan, Arc::new(table), exprs));
        }
        LogicalPlan::SubqueryAlias(alias) => {
            (&alias.input, alias.input.schema().columns().into_iter().map(Expr::Column).collect())
        }
        LogicalPlan::Projection(projection) => {
            (&projection.input, projection.expr.iter().cloned().map(Expr::unalias).collect())
        }
        _ => return None,
    };
    let resolve = |expr: Expr| match expr.try_as_col() {
        Some(name) => Ok(Transformed::yes(below[plan.schema().index_of_column(name)?].clone())),
        None => Ok(Transformed::no(expr)),
    };
    over_scan(input, exprs.into_iter().map(|expr| Some(expr.transform_up(resolve).ok()?.data)).collect::<Option<_>>()?)
}

fn grouped(aggregate: &Aggregate) -> Option<Result<LogicalPlan>> {
    let (scan, table, exprs) =
        over_scan(&aggregate.input, [&aggregate.group_expr[..], &aggregate.aggr_expr[..]].concat())?;
    let (keys, results) = exprs.split_at(aggregate.group_expr.len());
    let (keys, fields) = (
        keys.iter()
            .map(|key| {
                table.key(key).map(|key| match key.data_type.is_floating() && table.dialect() == Dialect::MySql {
                    // It would tell -0 from 0.
                    true => format!("({} + 0e0)", key.sql),
                    false => key.sql,
                })
            })
            .collect::<Option<Vec<_>>>()?,
        aggregate.schema.fields(),
    );
    let results =
        results.iter().zip(&fields[keys.len()..]).map(|(call, field)| table.aggregate(call, field.data_type()));
    let items: Vec<_> = keys.iter().cloned().map(Some).chain(results).collect::<Option<_>>()?;
    let items: Vec<_> =
        items.into_iter().zip(fields).map(|(item, field)| table.dialect().computed(item, field.data_type())).collect();
    let grouping = if keys.is_empty() { String::new() } else { format!(" GROUP BY {}", keys.join(", ")) };
    let numbered: Fields = fields
        .iter()
        .enumerate()
        .map(|(index, field)| (**field).clone().with_name(format!("${index}")).with_nullable(true))
        .collect();
    let rows = table.with_query(table.select(&items, &scan.filters) + &grouping, &numbered);
    let renamed = aggregate.schema.iter().zip(&numbered).map(|((table, field), own)| {
        Expr::Column(Name::from_name(own.name())).alias_qualified(table.cloned(), field.name())
    });
    Some(
        LogicalPlanBuilder::scan(scan.table_name.clone(), provider_as_source(Arc::new(rows)), None)
            .and_then(|rows| rows.project(renamed)?.build()),
    )
}

/// The sort stays, over just the rows that it would have kept.
fn top(sort: &Sort) -> Option<Result<LogicalPlan>> {
    let (count, (scan, table, keys)) =
        (sort.fetch?, over_scan(&sort.input, sort.expr.iter().map(|key| key.expr.clone()).collect())?);
    let key = |(expr, order): (&Expr, &datafusion::logical_expr::SortExpr)| {
        let (Operand { sql: value, data_type, .. }, direction) =
            (table.key(expr)?, if order.asc { "ASC" } else { "DESC" });
        let (key, text) = match table.dialect() {
            Dialect::MySql => {
                (format!("{value} IS {}NULL, {value} {direction}", if order.nulls_first { "NOT " } else { "" }), "CHAR")
            }
            _ => (format!("{value} {direction} NULLS {}", if order.nulls_first { "FIRST" } else { "LAST" }), "text"),
        };
        // Here -0 sorts before 0.
        Some(if data_type.is_floating() { format!("{key}, CAST({value} AS {text}) <> '-0' {direction}") } else { key })
    };
    let order = keys.iter().zip(&sort.expr).map(key).collect::<Option<Vec<_>>>()?.join(", ");
    let limited = LogicalPlan::TableScan(TableScan {
        source: provider_as_source(Arc::new(table.with_order(order))),
        fetch: Some(count),
        ..scan.clone()
    });
    let swap = |plan: LogicalPlan| {
        Ok(if matches!(plan, LogicalPlan::TableScan(_)) {
            Transformed::yes(limited.clone())
        } else {
            Transformed::no(plan)
        })
    };
    Some(LogicalPlan::Sort(sort.clone()).transform_up(swap).map(|plan| plan.data))
}

pub(crate) fn push_down(plan: LogicalPlan) -> Result<LogicalPlan> {
    let rewrite = |plan: LogicalPlan| {
        let pushed = match &plan {
            LogicalPlan::Aggregate(aggregate) => grouped(aggregate),
            LogicalPlan::Sort(sort) => top(sort),
            _ => None,
        };
        pushed.map_or(Ok(Transformed::no(plan)), |pushed| pushed.map(Transformed::yes))
    };
    Ok(plan.transform_up_with_subqueries(rewrite)?.data)
}
