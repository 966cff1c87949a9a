//! Statements that create, fill and change an Iceberg table.

use std::collections::HashSet;
use std::sync::Arc;

use ::iceberg::spec::{NestedFieldRef, Type};
use arrow::datatypes::{Field, Fields};
use datafusion::logical_expr::LogicalPlan;

use super::execute::{Done, Executor};
use super::{materialize, not_a_table};
use crate::catalog::Rules;
use crate::engine::{Found, Planner, TableName, Temporary};
use crate::error::{Error, ErrorKind, Result};
use crate::iceberg::write::{ColumnChange, Layout, Ledger, Mode, Target, strict_metadata};
use crate::naming::unique;
use crate::results::plain_schema;
use crate::sql::ast::{Expr, Ident, Query, SetExpr, Value};
use crate::sql::{Alteration, ColumnEdit, CreateTable, Insert, Name, names};

/// The rows of a `CREATE TABLE`, if it has a query, and its columns.
pub(super) async fn rows_and_columns(planner: &Planner, create: &CreateTable) -> Result<(Option<LogicalPlan>, Fields)> {
    let (mut rows, mut fields) = (None, Vec::new());
    for column in &create.columns {
        fields.push(planner.declared_column(&column.name, &column.data_type).await?.with_nullable(!column.is_required));
    }
    if let Some(query) = &create.query {
        let plan = rows.insert(planner.plan((**query).clone()).await?);
        if fields.is_empty() {
            fields.extend(
                plain_schema(&*planner.result_schema(plan.clone())?)
                    .fields()
                    .iter()
                    .map(|field| Field::clone(field).with_nullable(true)),
            );
        }
    }
    Ok((rows, fields.into()))
}

/// The table that a statement asks for, with `columns` under names that the catalog and other engines can use.
pub(super) fn layout_of(
    planner: &Planner,
    create: &CreateTable,
    columns: &Fields,
    name: &TableName,
    rules: Rules,
) -> Result<Layout> {
    let chosen = create.query.as_deref().map(names::aliases).unwrap_or_default();
    let mut taken: HashSet<_> = columns.iter().map(|column| column.name().clone()).collect();
    let mut layout = create.layout.clone();
    let mut rename = |column: &Arc<Field>| {
        let old = column.name();
        let usable = names::usable(old).filter(|_| !chosen.contains(old));
        let new =
            usable.or_else(|| Some(old.to_lowercase()).filter(|lower| rules.needs_lowercase_columns() && lower != old));
        let Some(new) = new.filter(|_| create.columns.is_empty()).map(|new| unique(&new, &mut taken)) else {
            return Arc::clone(column);
        };
        planner.meter.note(format!("Column {old} is named {new}"));
        let keys = layout
            .partition_by
            .iter_mut()
            .map(|(key, _)| key)
            .chain(layout.sort_by.iter_mut().map(|key| &mut key.column));
        keys.filter(|key| *key == old).for_each(|key| key.clone_from(&new));
        Arc::new(Field::clone(column).with_name(new))
    };
    let columns: Fields = columns.iter().map(&mut rename).collect();
    rules.check_name(&name.id.name)?;
    columns.iter().try_for_each(|column| rules.check_column(column.name()))?;
    layout.properties.iter().try_for_each(|(key, value)| rules.check_property(key, value))?;
    Ok(Layout { columns, ..layout })
}

/// The rows of an `INSERT`, and the names of the columns that they go into unless that is by position.
pub(super) async fn inserted_rows(planner: &Planner, insert: &Insert) -> Result<(LogicalPlan, Option<Vec<Ident>>)> {
    let mut query = (*insert.query).clone();
    keep_literals_as_typed(&mut query);
    let rows = planner.plan(query).await?;
    let columns = match insert.by_name {
        true => Some(rows.schema().fields().iter().map(|field| Ident::new(field.name())).collect()),
        false => Some(insert.columns.clone()).filter(|columns| !columns.is_empty()),
    };
    Ok((rows, columns))
}

pub(super) async fn target(planner: &Planner, name: &[Ident]) -> Result<(TableName, Target)> {
    if let Some((name, _)) = planner.session.temporary(name) {
        return Err(ErrorKind::Invalid.error(format!("{name} is not an Iceberg table")));
    }
    let (attached, name, found) = planner.find(&planner.session.place, name).await?;
    let catalog = Arc::clone(attached.for_writing()?);
    let Found::Table(table) = found else { return Err(not_a_table(&name)) };
    Ok((name.clone(), Target { catalog, id: name.id, table }))
}

/// The table that `CREATE TABLE` would meet.
pub(super) async fn existing(planner: &Planner, name: &[Ident]) -> Result<Option<(TableName, Target)>> {
    match planner.find(&planner.session.place, name).await {
        Ok((attached, name, Found::Table(table))) => {
            Ok(Some((name.clone(), Target { catalog: Arc::clone(attached.for_writing()?), id: name.id, table })))
        }
        Ok((_, view, _)) => Err(ErrorKind::AlreadyExists.error(format!("{view} already exists, as a view"))),
        Err(error) if error.kind == ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error),
    }
}

pub(super) fn already_exists(name: &TableName) -> Error {
    ErrorKind::AlreadyExists
        .error(format!("Table {name} already exists"))
        .hint("Choose another name, append with INSERT INTO, or use CREATE OR REPLACE.")
}

pub(super) fn undo_of(name: &TableName, snapshot: Option<i64>) -> Option<String> {
    snapshot.map(|id| format!("ALTER TABLE {name} UNDO SNAPSHOT {id}"))
}

impl Executor<'_> {
    pub async fn create_table(&self, create: CreateTable) -> Result<Done> {
        match self.create_or_replace(&create).await {
            Err(error) if error.kind == ErrorKind::AlreadyExists && create.if_not_exists => {
                Ok(Done::saying(error.message))
            }
            // Dropping a new table settles what became of its commit.
            Err(error)
                if error.kind == ErrorKind::CommitUnknown && matches!(self.planner.undo_write().await, Ok(true)) =>
            {
                let reason = error.message.split_once(": ").map_or(error.message.as_str(), |(_, reason)| reason);
                Err(ErrorKind::Server
                    .error(format!("The table was not created: {reason}"))
                    .hint("Run the statement again."))
            }
            outcome => outcome,
        }
    }

    async fn create_or_replace(&self, create: &CreateTable) -> Result<Done> {
        let planner = self.planner;
        let (attached, name) = planner.new_table_name(&create.name).await?;
        let (catalog, old) = (attached.for_writing()?, existing(planner, &create.name).await?);
        if let Some((name, _)) = old.as_ref().filter(|_| !create.or_replace) {
            return Err(already_exists(name));
        }
        let (rows, columns) = rows_and_columns(planner, create).await?;
        let layout =
            layout_of(planner, create, &columns, old.as_ref().map_or(&name, |(name, _)| name), catalog.rules())?;
        let with_rows = || if create.query.is_some() { format!(" with {}", self.rows_done()) } else { String::new() };
        let own = old.as_ref().map(|(_, target)| &*target.table);
        let sources = create
            .view
            .as_ref()
            .zip(rows.as_ref())
            .map(|(view, rows)| materialize::sources_of(planner, &view.text, rows, own))
            .transpose()?;
        let fill = async |target: &Target, mode| {
            let write = planner.begin_write(target, mode)?;
            sources
                .iter()
                .for_each(|sources| write.record(materialize::SOURCES, sources.clone().unwrap_or("unknown".into())));
            if rows.is_none() {
                Ledger::clear(&write)?;
            }
            planner.write(&write, rows, None).await
        };
        if let Some((name, target)) = old {
            let is_refresh = create.view.as_ref().is_some_and(|view| view.is_refresh);
            if is_refresh && sources.iter().flatten().any(|sources| materialize::is_fresh(&target.table, sources)) {
                return Ok(Done::saying(format!("{name} is up to date")));
            }
            let mut updates = layout.updates(&*strict_metadata(&target.table)?)?;
            updates.extend(materialize::forgetting(&target.table).filter(|_| create.view.is_none()));
            let undo = undo_of(&name, fill(&target, Mode::Replace(updates)).await?);
            if create.view.is_none() {
                self.forget_jobs(|job| !(job.is_view && job.table == name.parts()));
            }
            let verb = if is_refresh { "Refreshed" } else { "Replaced" };
            return Ok(Done { undo, ..Done::changing(attached.name, format!("{verb} {name}{}", with_rows())) });
        }
        let staging = catalog.staging().await?;
        let target = planner.create_table(staging.as_ref().unwrap_or(catalog), name.id.clone(), &layout).await?;
        fill(&target, Mode::Append).await?;
        target.catalog.publish_table(&name.id).await?;
        Ok(Done {
            undo: Some(format!("DROP TABLE {name}")),
            ..Done::changing(attached.name, format!("Created {name}{}", with_rows()))
        })
    }

    pub async fn insert(&self, insert: Insert) -> Result<Done> {
        let planner = self.planner;
        let (rows, columns) = inserted_rows(planner, &insert).await?;
        if let Some((name, temporary)) = planner.session.temporary(&insert.name) {
            let Temporary::Table(table) = temporary else { return Err(not_a_table(&name)) };
            return self.insert_temporary(name, table, rows, columns.as_deref(), insert.overwrites).await;
        }
        let (name, target) = target(planner, &insert.name).await?;
        let mode = if insert.overwrites { Mode::Replace(Vec::new()) } else { Mode::Append };
        let undo =
            undo_of(&name, planner.write(&*planner.begin_write(&target, mode)?, Some(rows), columns.as_deref()).await?);
        Ok(Done { undo, ..Done::changing(name.connection.clone(), self.inserted(&name, insert.overwrites)) })
    }

    pub(super) fn inserted(&self, name: &impl std::fmt::Display, overwrites: bool) -> String {
        match overwrites {
            true => format!("Replaced all rows of {name} with {}", self.rows_done()),
            false => format!("Added {} to {name}", self.rows_done()),
        }
    }

    pub async fn alter(&self, name: &[Ident], alteration: Alteration) -> Result<Done> {
        let (planner, (name, target)) = (self.planner, target(self.planner, name).await?);
        let (rules, mut changes) = (target.catalog.rules(), Vec::new());
        for (path, edit) in alteration.column_edits() {
            changes.extend(self.column_change(target.table.metadata.current_fields(), path, edit, rules).await?);
        }
        planner.begin_commit()?;
        let message = match alteration {
            Alteration::Columns(_) if changes.is_empty() => return Ok(Done::saying(format!("{name} needs no change"))),
            Alteration::Columns(_) => {
                target.alter_columns(&changes).await.map(|()| format!("Changed the columns of {name}"))
            }
            Alteration::Properties { set, unset } => {
                set.iter().try_for_each(|(key, value)| rules.check_property(key, value))?;
                target.alter_properties(&set, &unset).await.map(|()| format!("Changed the properties of {name}"))
            }
            Alteration::RollBack(id) => {
                target.roll_back(id).await.map(|()| format!("Rolled {name} back to snapshot {id}"))
            }
            Alteration::Undo(id) => target.undo(id).await.map(|()| format!("Undid the write to {name}")),
        };
        Ok(Done::changing(name.connection, message?))
    }

    /// `None` where `IF EXISTS` or `IF NOT EXISTS` leaves nothing to do.
    async fn column_change(
        &self,
        fields: &[NestedFieldRef],
        path: &Name,
        edit: &ColumnEdit,
        rules: Rules,
    ) -> Result<Option<(Vec<String>, ColumnChange)>> {
        let (mut level, mut spelled, mut exists) = (fields, Vec::new(), false);
        for part in path {
            let known: Vec<_> = level.iter().map(|field| &field.name).collect();
            let found = names::matching(part, &known).and_then(|name| level.iter().find(|field| field.name == **name));
            spelled.push(found.map_or(&part.value, |field| &field.name).clone());
            exists = found.is_some();
            level = if let Some(Type::Struct(inner)) = found.map(|field| &*field.field_type) {
                inner.fields()
            } else {
                &[]
            };
        }
        let change = match (edit, path.last()) {
            (ColumnEdit::Add { if_not_exists: true, .. }, _) if exists => return Ok(None),
            (ColumnEdit::Drop { if_exists: true }, _) if !exists => return Ok(None),
            (ColumnEdit::Add { data_type, .. }, Some(last)) => {
                rules.check_column(&last.value)?;
                ColumnChange::Add(self.planner.declared_column(last, data_type).await?)
            }
            (ColumnEdit::Rename(new), _) => rules.check_column(new).map(|()| ColumnChange::Rename(new.clone()))?,
            _ => ColumnChange::Drop,
        };
        Ok(Some((spelled, change)))
    }
}

/// Where a column of `VALUES` mixes text and numbers, each should reach the table as it was typed.
fn keep_literals_as_typed(query: &mut Query) {
    let SetExpr::Values(values) = &mut *query.body else { return };
    for column in 0..values.rows.first().map_or(0, |row| row.len()) {
        let is_text =
            |cell: &Expr| matches!(cell, Expr::Value(value) if matches!(value.value, Value::SingleQuotedString(_)));
        if values.rows.iter().filter_map(|row| row.get(column)).any(is_text) {
            for cell in values.rows.iter_mut().filter_map(|row| row.get_mut(column)) {
                *cell = crate::sql::number_text(cell).unwrap_or_else(|| cell.clone());
            }
        }
    }
}
