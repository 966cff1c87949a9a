//! A table's columns, partitioning and sort order: for a new table, or in place of those that one has.

use std::sync::Arc;

use ::iceberg::spec::{
    FormatVersion, NestedField, NullOrder, PartitionSpec, Schema, SortDirection, SortField, SortOrder, TableMetadata,
    Transform, UnboundPartitionField,
};
use ::iceberg::{TableCreation, TableUpdate};
use arrow::datatypes::Fields;

use crate::error::{Error, ErrorKind, Result};
use crate::iceberg::metadata::Snapshot;
use crate::iceberg::types::{iceberg_fields, type_name};

use crate::naming::unique;

const LAST_ADDED: i32 = -1;
const EARLIER_LAYOUT_KEY: &str = "lakelens.replaced-layout";

#[derive(Clone, Debug)]
pub(crate) struct SortKey {
    pub column: String,
    pub transform: Transform,
    pub is_descending: bool,
    pub has_nulls_first: bool,
}

/// What a statement asks for.
#[derive(Clone, Debug, Default)]
pub(crate) struct Layout {
    /// A column that is not nullable is required.
    pub columns: Fields,
    pub partition_by: Vec<(String, Transform)>,
    pub sort_by: Vec<SortKey>,
    pub properties: Vec<(String, String)>,
    pub location: Option<String>,
}

impl Layout {
    pub fn creation(&self, name: &str) -> Result<TableCreation> {
        let schema = self.schema(None)?;
        let mut creation = TableCreation::builder()
            .name(name.into())
            .location_opt(self.location.clone())
            .partition_spec(self.spec(&schema, None)?.into_unbound())
            .properties(self.properties.iter().cloned())
            .schema(schema)
            .build();
        creation.sort_order = Some(self.order(&creation.schema)?).filter(|order| !order.is_unsorted());
        Ok(creation)
    }

    /// The changes that give an existing table this layout. Properties that are not named stay.
    pub fn updates(&self, old: &TableMetadata) -> Result<Vec<TableUpdate>> {
        if self.location.as_ref().is_some_and(|location| location.trim_end_matches('/') != old.location()) {
            return Err(ErrorKind::Unsupported.error("A table that is replaced keeps its LOCATION"));
        }
        let schema = self.schema(Some(old))?;
        let (spec, order) = (self.spec(&schema, Some(old))?, self.order(&schema)?);
        let mut updates = property_updates(old, &self.properties)?;
        if schema.as_struct() != old.current_schema().as_struct() {
            updates.extend(schema_updates(old, schema));
        }
        if spec.fields() != old.default_partition_spec().fields() {
            let (known, next) = (
                old.partition_specs_iter().find(|known| known.fields() == spec.fields()),
                old.partition_specs_iter().map(|known| known.spec_id() + 1).max(),
            );
            updates.extend(
                known
                    .is_none()
                    .then(|| TableUpdate::AddSpec { spec: spec.with_spec_id(next.unwrap_or(0)).into_unbound() }),
            );
            updates.push(TableUpdate::SetDefaultSpec { spec_id: known.map_or(LAST_ADDED, |known| known.spec_id()) });
        }
        if order.fields != old.default_sort_order().fields {
            let (known, next) = (
                old.sort_orders_iter().find(|known| known.fields == order.fields),
                old.sort_orders_iter().map(|known| known.order_id + 1).max(),
            );
            let id = if order.is_unsorted() { 0 } else { next.unwrap_or(1) };
            updates.extend(known.is_none().then(|| TableUpdate::AddSortOrder { sort_order: order.with_order_id(id) }));
            updates.push(TableUpdate::SetDefaultSortOrder {
                sort_order_id: known.map_or(LAST_ADDED.into(), |known| known.order_id),
            });
        }
        Ok(updates)
    }

    /// A column keeps its id only if it keeps its name and type, so that no id ever stands for two types.
    fn schema(&self, old: Option<&TableMetadata>) -> Result<Schema> {
        let mut taken = std::collections::HashSet::new();
        if let Some(repeated) = self.columns.iter().find(|column| !taken.insert(column.name().to_lowercase())) {
            return Err(ErrorKind::Invalid
                .error(format!("The table would have two columns named {}", repeated.name()))
                .hint("Rename one with AS."));
        }
        let fresh = iceberg_fields(&self.columns, &mut old.map_or(0, TableMetadata::last_column_id))?;
        let fields = fresh.iter().zip(&self.columns).map(|(fresh, column)| {
            let same = old.and_then(|old| old.current_schema().as_struct().field_by_name(&fresh.name));
            let same = same.filter(|same| type_name(&same.field_type) == type_name(&fresh.field_type));
            Arc::new(NestedField { required: !column.is_nullable(), ..NestedField::clone(same.unwrap_or(fresh)) })
        });
        Ok(Schema::builder().with_fields(fields).build()?)
    }

    /// Fields get the names that Spark would give them.
    fn spec(&self, schema: &Schema, old: Option<&TableMetadata>) -> Result<PartitionSpec> {
        let mut builder = PartitionSpec::builder(schema.clone());
        if let Some(old) = old {
            builder = builder.with_last_assigned_field_id(old.last_partition_id());
        }
        let (mut fields, mut taken) = (Vec::new(), schema.field_id_to_name_map().values().cloned().collect());
        for (column, transform) in &self.partition_by {
            let (source_id, source) = source_of(schema, column, "partition")?;
            let mut known =
                old.into_iter().flat_map(TableMetadata::partition_specs_iter).flat_map(|spec| spec.fields());
            let field_id = known
                .find(|known| (known.source_id, known.transform) == (source_id, *transform))
                .map(|known| known.field_id);
            let name = match transform {
                Transform::Identity => source.to_owned(),
                Transform::Bucket(_) => unique(&format!("{source}_bucket"), &mut taken),
                Transform::Truncate(_) => unique(&format!("{source}_trunc"), &mut taken),
                other => unique(&format!("{source}_{other}"), &mut taken),
            };
            fields.push(UnboundPartitionField { source_id, field_id, name, transform: *transform });
        }
        if let Some(old) = old.filter(|old| old.format_version() == FormatVersion::V1) {
            fields = in_old_places(fields, old, schema)?;
        }
        for field in fields {
            let context =
                format!("Cannot partition by {}", schema.name_by_field_id(field.source_id).unwrap_or_default());
            builder = builder.add_unbound_field(field).map_err(|error| Error::from(error).context(context))?;
        }
        Ok(builder.build()?)
    }

    fn order(&self, schema: &Schema) -> Result<SortOrder> {
        if self.sort_by.is_empty() {
            return Ok(SortOrder::unsorted_order());
        }
        let field = |key: &SortKey| {
            Ok(SortField {
                source_id: source_of(schema, &key.column, "sort")?.0,
                transform: key.transform,
                direction: if key.is_descending { SortDirection::Descending } else { SortDirection::Ascending },
                null_order: if key.has_nulls_first { NullOrder::First } else { NullOrder::Last },
            })
        };
        let order = SortOrder::builder()
            .with_order_id(1)
            .with_fields(self.sort_by.iter().map(field).collect::<Result<Vec<_>>>()?)
            .build(schema);
        order.map_err(|error| Error::from(error).context("Cannot sort that way"))
    }
}

/// Format version 1 knows partition fields by their places, so one that is dropped stays, as `void`.
fn in_old_places(
    mut fields: Vec<UnboundPartitionField>,
    old: &TableMetadata,
    schema: &Schema,
) -> Result<Vec<UnboundPartitionField>> {
    let widest = old.partition_specs_iter().max_by_key(|spec| (spec.fields().len(), spec.spec_id()));
    let mut placed = Vec::new();
    for field in widest.iter().flat_map(|spec| spec.fields()) {
        placed.push(match fields.iter().position(|new| new.field_id == Some(field.field_id)) {
            Some(kept) => fields.remove(kept),
            None if schema.field_by_id(field.source_id).is_some() => UnboundPartitionField {
                name: format!("dropped_{}", field.field_id),
                transform: Transform::Void,
                ..field.clone().into_unbound()
            },
            None if fields.is_empty() => break,
            None => {
                let error = ErrorKind::Unsupported
                    .error("In format version 1, a table that loses a partition column cannot get new partitions");
                return Err(error.hint("Keep the column, or create a new table."));
            }
        });
    }
    Ok([placed, fields].concat())
}

fn source_of<'a>(schema: &'a Schema, column: &str, verb: &str) -> Result<(i32, &'a str)> {
    let id = schema.field_id_by_name(column).or_else(|| Some(schema.field_by_name_case_insensitive(column)?.id));
    id.and_then(|id| Some((id, schema.name_by_field_id(id)?))).ok_or_else(|| {
        ErrorKind::NotFound
            .error(format!("No column {column} to {verb} by"))
            .suggest(column, schema.field_id_to_name_map().values())
    })
}

/// Catalogs give a schema that they have seen before its old id, and some fail if it is added again.
pub(super) fn schema_updates(old: &TableMetadata, schema: Schema) -> Vec<TableUpdate> {
    let is_same = |known: &Schema| {
        known.as_struct() == schema.as_struct()
            && known.identifier_field_ids().len() == schema.identifier_field_ids().len()
    };
    if let Some(known) = old.schemas_iter().find(|known| is_same(known)) {
        return vec![TableUpdate::SetCurrentSchema { schema_id: known.schema_id() }];
    }
    let next = old.schemas_iter().map(|known| known.schema_id() + 1).max().unwrap_or(0);
    let numbered = schema.clone().into_builder().with_schema_id(next).build().unwrap_or(schema);
    vec![TableUpdate::AddSchema { schema: numbered }, TableUpdate::SetCurrentSchema { schema_id: LAST_ADDED }]
}

pub(super) fn property_updates(old: &TableMetadata, properties: &[(String, String)]) -> Result<Vec<TableUpdate>> {
    let mut updates: std::collections::HashMap<_, _> = properties.iter().cloned().collect();
    if updates.remove("format-version").is_some_and(|version| version != (old.format_version() as u8).to_string()) {
        return Err(ErrorKind::Unsupported.error("The format-version of an existing table cannot be changed"));
    }
    Ok(Vec::from_iter((!updates.is_empty()).then_some(TableUpdate::SetProperties { updates })))
}

/// The ids of a schema, a partition spec and a sort order. A replace records the old ones, so that it can be rolled back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct LayoutIds(i32, i32, i64);

impl LayoutIds {
    pub fn of(metadata: &TableMetadata) -> Self {
        Self(metadata.current_schema_id(), metadata.default_partition_spec_id(), metadata.default_sort_order_id())
    }

    pub fn to_summary(self) -> (String, String) {
        (EARLIER_LAYOUT_KEY.into(), format!("[{},{},{}]", self.0, self.1, self.2))
    }

    /// Those from before the snapshot, if it changed them.
    pub fn before(snapshot: &Snapshot) -> Option<Self> {
        let (schema, spec, order) = serde_json::from_str(&snapshot.summary_value(EARLIER_LAYOUT_KEY)?).ok()?;
        Some(Self(schema, spec, order))
    }

    pub fn updates(self) -> Vec<TableUpdate> {
        vec![
            TableUpdate::SetCurrentSchema { schema_id: self.0 },
            TableUpdate::SetDefaultSpec { spec_id: self.1 },
            TableUpdate::SetDefaultSortOrder { sort_order_id: self.2 },
        ]
    }
}
