//! Changes that write no rows: to columns, to properties, and back to an earlier snapshot.

use std::sync::Arc;

use ::iceberg::TableUpdate;
use ::iceberg::spec::{NestedField, NestedFieldRef, Schema, StructType, TableMetadata, Transform, Type};
use arrow::datatypes::Field;

use super::commit::{Change, Target, move_main, updated};
use super::layout::{LayoutIds, property_updates, schema_updates};
use super::snapshot::{Mode, Write, live_manifests};
use super::strict_metadata;
use crate::error::{ErrorKind, Result};
use crate::iceberg::metadata::children;
use crate::iceberg::table::Table;
use crate::iceberg::types::iceberg_fields;

#[derive(Clone, Debug)]
pub(crate) enum ColumnChange {
    Add(Field),
    Rename(String),
    Drop,
}

/// Updates that were worked out from one state of the table, and hold on another only if `still_fits` it.
struct Edit<'a> {
    updates: Vec<TableUpdate>,
    still_fits: &'a dyn Fn(&Table) -> bool,
    shows_in: &'a dyn Fn(&Table) -> bool,
}

impl Change for Edit<'_> {
    async fn on(&self, base: &Table, _: u32) -> Result<Vec<TableUpdate>> {
        if !(self.still_fits)(base) {
            let error =
                ErrorKind::Conflict.error("Someone else changed the table just now, so this change was not made");
            return Err(error.hint("Look at the table, then run the statement again."));
        }
        Ok(self.updates.clone())
    }

    fn shows_in(&self, table: &Table) -> bool {
        (self.shows_in)(table)
    }
}

impl Target {
    /// Each path leads through structs, and is spelled as in the table.
    pub async fn alter_columns(&self, changes: &[(Vec<String>, ColumnChange)]) -> Result<()> {
        let old = strict_metadata(&self.table)?;
        let (mut fields, mut last_id) = (old.current_schema().as_struct().fields().to_vec(), old.last_column_id());
        for (path, change) in changes {
            fields = changed(&fields, path, change, &mut last_id)?;
        }
        self.check_still_has_keys(&old, &fields).await?;
        let schema = Schema::builder()
            .with_fields(fields)
            .with_identifier_field_ids(old.current_schema().identifier_field_ids())
            .build()?;
        let updates = schema_updates(&old, schema.clone());
        updated(&old, &updates)?;
        let first = &self.table.metadata;
        let still_fits = |now: &Table| {
            now.metadata.current_fields() == first.current_fields()
                && (now.metadata.schemas.len(), now.metadata.specs.len()) == (first.schemas.len(), first.specs.len())
        };
        let shows_in =
            |now: &Table| strict_metadata(now).is_ok_and(|now| now.current_schema().as_struct() == schema.as_struct());
        self.commit(&Edit { updates, still_fits: &still_fits, shows_in: &shows_in }).await.map(drop)
    }

    /// Other engines cannot open a table that has lost a column which its files are partitioned or sorted by.
    async fn check_still_has_keys(&self, old: &TableMetadata, fields: &[NestedFieldRef]) -> Result<()> {
        fn holds(fields: &[NestedFieldRef], id: i32) -> bool {
            fields.iter().any(|field| field.id == id || holds(&children(field), id))
        }
        let schema = old.current_schema();
        let lost = |id: i32| schema.name_by_field_id(id).filter(|_| !holds(fields, id));
        let mut in_use = vec![old.default_partition_spec_id()];
        if old.partition_specs_iter().flat_map(|spec| spec.fields()).any(|field| lost(field.source_id).is_some()) {
            in_use.extend(live_manifests(&self.table, old).await?.iter().map(|manifest| manifest.partition_spec_id));
        }
        let partitions =
            old.partition_specs_iter().filter(|spec| in_use.contains(&spec.spec_id())).flat_map(|spec| spec.fields());
        let mut keys = (partitions
            .filter(|field| field.transform != Transform::Unknown)
            .map(|field| (field.source_id, "partitioned")))
        .chain(old.default_sort_order().fields.iter().map(|field| (field.source_id, "sorted")))
        .chain(schema.identifier_field_ids().map(|id| (id, "keyed")));
        match keys.find_map(|(id, role)| Some((lost(id)?, role))) {
            Some((column, role)) => Err(ErrorKind::Invalid
                .error(format!("{column} cannot be dropped: the table is {role} by it"))
                .hint("CREATE OR REPLACE TABLE can write the table again without it.")),
            None => Ok(()),
        }
    }

    /// For a catalog that ignored the partitioning or the order that a table was created with.
    pub async fn lay_out(&self, updates: Vec<TableUpdate>) -> Result<Self> {
        let wanted = LayoutIds::of(&updated(&*strict_metadata(&self.table)?, &updates)?);
        let shows_in = |now: &Table| strict_metadata(now).is_ok_and(|now| LayoutIds::of(&now) == wanted);
        let still_fits = |now: &Table| now.metadata.snapshots.is_empty();
        Ok(Self {
            table: self.commit(&Edit { updates, still_fits: &still_fits, shows_in: &shows_in }).await?,
            ..self.clone()
        })
    }

    pub async fn alter_properties(&self, set: &[(String, String)], unset: &[String]) -> Result<()> {
        let old = strict_metadata(&self.table)?;
        let mut updates = property_updates(&old, set)?;
        updates.extend((!unset.is_empty()).then(|| TableUpdate::RemoveProperties { removals: unset.to_vec() }));
        let wanted = updated(&old, &updates)?;
        let named = || set.iter().map(|(key, _)| key).chain(unset);
        let shows_in =
            |now: &Table| named().all(|key| now.metadata.properties.get(key) == wanted.properties().get(key));
        self.commit(&Edit { updates, still_fits: &|_| true, shows_in: &shows_in }).await.map(drop)
    }

    /// Makes an ancestor of the current snapshot current again, with the layout from before any replace since.
    pub async fn roll_back(&self, id: i64) -> Result<()> {
        let metadata = &self.table.metadata;
        self.table.resolve(&crate::iceberg::AsOf::Version(id.to_string()))?;
        if !metadata.ancestry().any(|snapshot| snapshot.snapshot_id == id) {
            return Err(ErrorKind::Invalid
                .error(format!("Snapshot {id} is not one that the current rows grew from"))
                .hint(format!("CREATE OR REPLACE TABLE … AS FROM … FOR VERSION AS OF {id} brings its rows back.")));
        }
        if metadata.current_snapshot_id == Some(id) {
            return Ok(());
        }
        let undone = metadata.ancestry().take_while(|snapshot| snapshot.snapshot_id != id);
        let mut updates = undone.filter_map(LayoutIds::before).last().map_or(Vec::new(), LayoutIds::updates);
        updates.extend([move_main(&self.table, id)].into_iter().chain(super::ledger::catching_up(metadata, Some(id))));
        updated(&*strict_metadata(&self.table)?, &updates)?;
        let still_fits = |now: &Table| now.metadata.current_snapshot_id == metadata.current_snapshot_id;
        // Someone may have built on the rollback already.
        let shows_in = |now: &Table| {
            let has =
                |wanted: Option<i64>| now.metadata.ancestry().any(|snapshot| Some(snapshot.snapshot_id) == wanted);
            let first_undone = metadata.ancestry().find(|snapshot| snapshot.parent_snapshot_id == Some(id));
            has(Some(id)) && !has(first_undone.map(|snapshot| snapshot.snapshot_id))
        };
        self.commit(&Edit { updates, still_fits: &still_fits, shows_in: &shows_in }).await.map(drop)
    }

    /// Takes back one snapshot, unless anything but compaction has followed it.
    pub async fn undo(&self, id: i64) -> Result<()> {
        let is_compaction =
            |snapshot: &&crate::iceberg::metadata::Snapshot| snapshot.snapshot_id != id && snapshot.is_compaction();
        let Some(snapshot) = self
            .table
            .metadata
            .ancestry()
            .find(|snapshot| !is_compaction(snapshot))
            .filter(|latest| latest.snapshot_id == id)
        else {
            return Err(ErrorKind::Conflict
                .error(format!("Snapshot {id} is no longer the latest change to {}, so it was not undone", self.id))
                .hint("ALTER TABLE … ROLLBACK TO SNAPSHOT also takes back what came after it."));
        };
        if LayoutIds::before(snapshot).is_some()
            && snapshot.schema_id != Some(strict_metadata(&self.table)?.current_schema_id())
        {
            let error = ErrorKind::Conflict.error(format!(
                "Snapshot {id} is no longer the latest change to {}: its columns were altered since",
                self.id
            ));
            return Err(error.hint("ALTER TABLE … ROLLBACK TO SNAPSHOT takes that back too."));
        }
        match snapshot.parent_snapshot_id {
            Some(parent) => self.roll_back(parent).await,
            // Some engines forget a parent when they expire it.
            None if snapshot.total("total-records") != snapshot.total("added-records")
                || snapshot.total("deleted-records").is_some() =>
            {
                Err(ErrorKind::NotFound.error(format!(
                    "The snapshot before {id} has expired, so the write to {} cannot be undone",
                    self.id
                )))
            }
            None => {
                let layout = LayoutIds::before(snapshot).map_or(Vec::new(), LayoutIds::updates);
                let write = Write::new(self.clone(), Mode::Replace(layout))?;
                super::Ledger::clear(&write)?;
                write.commit(Vec::new()).await.map(drop)
            }
        }
    }
}

fn changed(
    fields: &[NestedFieldRef],
    path: &[String],
    change: &ColumnChange,
    last_id: &mut i32,
) -> Result<Vec<NestedFieldRef>> {
    let (mut fields, name) = (fields.to_vec(), &path[0]);
    let place = fields.iter().position(|field| field.name == *name);
    let check_free = |fields: &[NestedFieldRef], new: &str, own: Option<usize>| match fields
        .iter()
        .position(|field| field.name.eq_ignore_ascii_case(new))
    {
        Some(taken) if Some(taken) != own => {
            Err(ErrorKind::AlreadyExists.error(format!("There is already a column {}", fields[taken].name)))
        }
        _ => Ok(()),
    };
    match (place, change, &path[1..]) {
        (_, ColumnChange::Add(column), []) => {
            check_free(&fields, name, None)?;
            fields.extend(iceberg_fields(&vec![column.clone().with_name(name)].into(), last_id)?);
        }
        (None, ..) => {
            return Err(ErrorKind::NotFound
                .error(format!("There is no column {name}"))
                .suggest(name, fields.iter().map(|field| &field.name)));
        }
        (Some(place), ColumnChange::Rename(new), []) => {
            check_free(&fields, new, Some(place))?;
            fields[place] = Arc::new(NestedField { name: new.clone(), ..NestedField::clone(&fields[place]) });
        }
        (Some(_), ColumnChange::Drop, []) if fields.len() == 1 => {
            return Err(ErrorKind::Invalid.error(format!("{name} cannot be dropped: it is the only column there")));
        }
        (Some(place), ColumnChange::Drop, []) => _ = fields.remove(place),
        (Some(place), _, inner) => {
            let Type::Struct(outer) = &*fields[place].field_type else {
                return Err(ErrorKind::Invalid.error(format!("{name} is not a struct")));
            };
            let field_type = Box::new(Type::Struct(StructType::new(changed(outer.fields(), inner, change, last_id)?)));
            fields[place] = Arc::new(NestedField { field_type, ..NestedField::clone(&fields[place]) });
        }
    }
    Ok(fields)
}
