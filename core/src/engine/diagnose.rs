//! Puts DataFusion's planning errors in the user's terms.

use datafusion::common::SchemaError;
use datafusion::error::DataFusionError;
use datafusion::execution::SessionState;
use datafusion::sql::sqlparser::tokenizer::Location;

use crate::error::{Error, ErrorKind};
use crate::sql::ast::Query;
use crate::sql::names::Missing;

const COLUMNS_SHOWN: usize = 12;

pub(super) fn missing_column(error: &DataFusionError) -> Option<Missing> {
    let first = error.iter().next()?;
    let DataFusionError::SchemaError(cause, _) = first.find_root() else { return None };
    let SchemaError::FieldNotFound { field, valid_fields } = &**cause else { return None };
    let span = first.diagnostic().and_then(|diagnostic| diagnostic.span).or(field.spans().first());
    Some(Missing {
        name: field.name.clone(),
        start: span.map(|span| Location::new(span.start.line, span.start.column)),
        in_scope: valid_fields
            .iter()
            .map(|column| (column.relation.as_ref().map(|table| table.table().to_owned()), column.name.clone()))
            .collect(),
    })
}

pub(super) fn no_such_column(cause: &DataFusionError, missing: &Missing, query: &mut Query) -> Error {
    let name = match cause.find_root() {
        DataFusionError::SchemaError(cause, _) if let SchemaError::FieldNotFound { field, .. } = &**cause => {
            field.flat_name()
        }
        _ => missing.name.clone(),
    };
    let mut known: Vec<_> = missing
        .in_scope
        .iter()
        .map(|(table, column)| match table {
            Some(table) if *column == missing.name => format!("{table}.{column}"),
            _ => column.clone(),
        })
        .collect();
    let mut error = ErrorKind::NotFound.error(format!("There is no column {name}"));
    let close = error.clone().suggest(&missing.name, &known).hint.or(error.clone().suggest(&name, &known).hint);
    if known.len() > COLUMNS_SHOWN {
        known.splice(COLUMNS_SHOWN.., ["…".to_owned()]);
    }
    error.hint = close.or_else(|| (!known.is_empty()).then(|| format!("The columns here are {}.", known.join(", "))));
    error.at(missing.first_use(query).unwrap_or(Location::empty()))
}

pub(super) fn plainly(error: DataFusionError, state: &SessionState) -> Error {
    let first = match error {
        DataFusionError::Collection(mut errors) if !errors.is_empty() => errors.swap_remove(0),
        other => other,
    };
    let mut error = Error::from(first);
    let quoted = |prefix: &str| Some(error.message.strip_prefix(prefix)?.split('\'').next()?.to_owned());
    if let Some(name) = quoted("Invalid function '") {
        if let Some(alias) = crate::sql::alias_names().find(|alias| alias.eq_ignore_ascii_case(&name)) {
            error.message = format!("{alias} does not take these arguments");
            return error;
        }
        error.message = format!("There is no function {name}");
        return error.suggest(&name, function_names(state));
    }
    if let Some(name) = quoted("table function '") {
        error.message = format!("There is no table function {name}");
        return error.hint("There are s3, file, url, read_csv, read_json, read_parquet, iceberg_scan, generate_series, range and unnest.");
    }
    if let Some((_, call)) = error.message.split_once("No function matches the given name and argument types '") {
        error.message = format!("No function matches {}", call.replacen('\'', "", 1));
    }
    // DataFusion prints syntax that it does not know as a debug dump of the tree.
    if error.kind == ErrorKind::Unsupported && error.message.contains("span:") {
        error.message = error.message.split(['(', '{']).next().unwrap_or_default().trim_end().to_owned();
    }
    if error.message.contains("Correlated scalar subquery must be aggregated")
        || error.message.contains("logical expression ScalarSubquery")
    {
        error.message =
            "This correlated subquery is not supported: it must be one aggregate, matched to the outer row by equality"
                .into();
        return error.hint("In place of ORDER BY y DESC LIMIT 1, select max_by(x, y).");
    }
    error
}

pub(super) fn function_names(state: &SessionState) -> Vec<String> {
    let built_in = state
        .scalar_functions()
        .keys()
        .chain(state.aggregate_functions().keys())
        .chain(state.window_functions().keys());
    let mut names: Vec<_> = built_in.cloned().chain(crate::sql::alias_names().map(String::from)).collect();
    names.sort();
    names
}
