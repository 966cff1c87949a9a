//! What a statement that writes a table would do, worked out without writing.

use arrow::datatypes::Fields;

use super::tables::{self, already_exists};
use crate::engine::{Planner, sources_of};
use crate::error::{ErrorKind, Result};
use crate::iceberg::Table;
use crate::iceberg::types::{column_type_name, query_field};
use crate::iceberg::write::strict_metadata;
use crate::sql::{self, Action};

#[derive(Clone, Debug, Default)]
pub struct WritePreview {
    pub columns: Vec<PreviewColumn>,
    /// The table that is there now.
    pub existing: Option<ExistingTable>,
}

#[derive(Clone, Debug)]
pub struct PreviewColumn {
    pub name: String,
    pub type_name: String,
    /// The query's column that fills it.
    pub source: Option<String>,
}

#[derive(Clone, Debug)]
pub struct ExistingTable {
    /// Before deletes. `None` if the snapshot does not say.
    pub rows: Option<u64>,
    pub columns: Vec<String>,
    pub partitioning: Vec<String>,
}

impl ExistingTable {
    fn of(Table { metadata, .. }: &Table) -> Self {
        Self {
            rows: metadata.current_snapshot().map_or(Some(0), |snapshot| snapshot.total("total-records")),
            columns: metadata.current_fields().iter().map(|field| field.name.clone()).collect(),
            partitioning: metadata.partitioning(),
        }
    }
}

/// Of the script's last statement. Its namespace need not exist yet.
pub(crate) async fn preview(planner: &Planner, script: &str) -> Result<WritePreview> {
    match sql::parse_script(script)?.pop().map(|statement| statement.action) {
        Some(Action::CreateTable(create)) => {
            let (attached, name) = planner.new_name(&create.name).await?;
            let (rules, old) = (attached.for_writing()?.rules(), tables::existing(planner, &create.name).await?);
            let (_, given) = tables::rows_and_columns(planner, &create).await?;
            let layout = tables::layout_of(planner, &create, &given, &name, rules)?;
            match &old {
                Some((name, _)) if !create.or_replace => {
                    return Err(already_exists(name).hint("Choose another name, or add to it or replace it."));
                }
                Some((_, target)) => layout.updates(&*strict_metadata(&target.table)?).map(drop)?,
                None => rules.check_namespace(&name.id.namespace).and(layout.creation(&name.id.name).map(drop))?,
            }
            let columns = filled(&layout.columns, given.iter().map(|field| Some(field.name().clone())));
            Ok(WritePreview { columns, existing: old.map(|(_, target)| ExistingTable::of(&target.table)) })
        }
        Some(Action::Insert(insert)) => {
            let ((rows, names), (_, target)) =
                (tables::inserted_rows(planner, &insert).await?, tables::target(planner, &insert.name).await?);
            let (given, wanted): (_, Fields) = (
                rows.schema().fields(),
                target.table.metadata.current_fields().iter().map(|field| query_field(field)).collect(),
            );
            let sources = sources_of(&wanted, given.len(), names.as_deref())?;
            let columns = filled(&wanted, sources.into_iter().map(|source| Some(given[source?].name().clone())));
            Ok(WritePreview { columns, existing: Some(ExistingTable::of(&target.table)) })
        }
        _ => Err(ErrorKind::Invalid.error("The statement writes no table")),
    }
}

fn filled(columns: &Fields, sources: impl Iterator<Item = Option<String>>) -> Vec<PreviewColumn> {
    let column = |(field, source): (&arrow::datatypes::FieldRef, _)| {
        let type_name = if field.data_type().is_null() { "string".into() } else { column_type_name(field) };
        PreviewColumn { name: field.name().clone(), type_name, source }
    };
    columns.iter().zip(sources).map(column).collect()
}
