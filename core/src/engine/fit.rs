//! Fits a query's rows to the columns of a table. A value that does not fit is an error, and lost precision is noted.

use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::{DataType, Field, Fields};
use datafusion::common::{Column, ScalarValue};
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, cast, lit};

use super::Planner;
use super::functions::array_function;
use crate::error::{ErrorKind, Result};
use crate::iceberg::cast::{Loss, checked_cast};
use crate::runtime::Meter;
use crate::sql::ast::Ident;
use crate::sql::names;

/// For each of `wanted`, the place of the given column that fills it: by `columns` if given, else by position.
pub(crate) fn sources_of(wanted: &Fields, given: usize, columns: Option<&[Ident]>) -> Result<Vec<Option<usize>>> {
    let expected = columns.map_or(wanted.len(), <[Ident]>::len);
    if given != expected {
        return Err(ErrorKind::Invalid.error(format!("The rows have {given} columns, but {expected} are needed")));
    }
    let known: Vec<_> = wanted.iter().map(|field| field.name()).collect();
    let place = |name: &Ident| {
        // A table that was made from `sum(x)` has `sum_x`.
        let found =
            names::matching(name, &known).or_else(|| names::matching(&Ident::new(names::usable(&name.value)?), &known));
        found.and_then(|found| known.iter().position(|other| other == found)).ok_or_else(|| {
            ErrorKind::NotFound
                .error(format!("The table has no column {name}"))
                .suggest(&name.value, &known)
                .at(name.span.start)
        })
    };
    let mut sources = vec![None; wanted.len()];
    for position in 0..given {
        let index = columns.map_or(Ok(position), |columns| place(&columns[position]))?;
        if sources[index].replace(position).is_some() {
            return Err(ErrorKind::Invalid.error(format!("Column {} is given twice", known[index])));
        }
    }
    Ok(sources)
}

impl Planner {
    /// Projects `rows` onto `wanted`. `default` fills a column that they leave out.
    pub fn fit_columns(
        &self,
        rows: LogicalPlan,
        wanted: &Fields,
        columns: Option<&[Ident]>,
        default: impl Fn(usize) -> Result<ScalarValue>,
    ) -> Result<LogicalPlan> {
        let (given, types): (Vec<Column>, _) = (rows.schema().columns(), self.result_schema(rows.clone())?);
        let fitted = sources_of(wanted, given.len(), columns)?.into_iter().zip(wanted).enumerate().map(
            |(index, (source, field))| {
                let value = match source {
                    Some(source) => self.in_zone(
                        Expr::Column(given[source].clone()),
                        types.field(source).data_type(),
                        field.data_type(),
                    ),
                    None => lit(default(index)?),
                };
                let (target, meter) = (Arc::clone(field), Arc::downgrade(&self.meter));
                let function = array_function("fit", Arc::clone(field), move |array| {
                    fit(array, &target, meter.upgrade().as_deref())
                });
                Ok(function.call(vec![value]).alias(field.name()))
            },
        );
        Ok(LogicalPlanBuilder::from(rows).project(fitted.collect::<Result<Vec<_>>>()?)?.build()?)
    }

    /// Between an instant and a wall-clock time, the session's zone decides, as in a `CAST`.
    fn in_zone(&self, value: Expr, from: &DataType, to: &DataType) -> Expr {
        match (from, to) {
            (DataType::Timestamp(_, Some(_)), DataType::Timestamp(_, Some(_))) | (DataType::Null, _) => value,
            (_, DataType::Timestamp(unit, Some(_))) => {
                cast(value, DataType::Timestamp(*unit, Some(self.session.time_zone.as_str().into())))
            }
            (DataType::Timestamp(unit, Some(_)), DataType::Timestamp(_, None) | DataType::Date32) => {
                cast(value, DataType::Timestamp(*unit, None))
            }
            _ => value,
        }
    }
}

fn fit(array: &ArrayRef, target: &Field, meter: Option<&Meter>) -> Result<ArrayRef> {
    let column = format!("Column {}", target.name());
    let on_loss = |loss: Loss| match loss {
        Loss::Field(name) => Err(ErrorKind::Invalid
            .error(format!("it has no field {name}"))
            .hint("Add it with ALTER TABLE, or leave it out.")),
        Loss::Precision(given, stored) => {
            let start = format!("{column} lost precision");
            meter
                .filter(|meter| !meter.has_note(&start))
                .into_iter()
                .for_each(|meter| meter.note(format!("{start}: {given} is stored as {stored}")));
            Ok(())
        }
    };
    checked_cast(array, target, &on_loss).map_err(|error| match array.data_type() {
        DataType::UInt64 if error.hint.is_none() => {
            error.context(&column).hint("Iceberg has no unsigned numbers. Cast it to decimal(20, 0).")
        }
        _ => error.context(&column),
    })
}
