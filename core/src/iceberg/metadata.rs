//! Table metadata as readers need it.
//!
//! `iceberg::spec::TableMetadata` refuses old and slightly off-spec files that other engines read,
//! so only writing goes through it.

use std::collections::{BTreeMap, HashMap};
use std::io::Read;

use ::iceberg::spec::{MappedField, NameMapping, NestedField, NestedFieldRef, Transform, Type};
use bytes::Bytes;
use serde::Deserialize;
use serde_json::Value;

use crate::error::{ErrorKind, Result};

const NEWEST_FORMAT_VERSION: u8 = 3;
const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

#[derive(Debug, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) struct Snapshot {
    pub snapshot_id: i64,
    pub parent_snapshot_id: Option<i64>,
    #[serde(default)]
    pub sequence_number: i64,
    pub timestamp_ms: i64,
    pub manifest_list: Option<String>,
    /// Early v1 snapshots name their manifests here and have no list.
    pub manifests: Option<Vec<String>>,
    summary: Option<BTreeMap<String, Value>>,
    pub schema_id: Option<i32>,
    pub key_id: Option<String>,
}

/// Properties are text by the specification, but some writers store numbers.
fn as_text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

impl Snapshot {
    pub fn summary(&self) -> impl Iterator<Item = (&str, String)> {
        self.summary.iter().flatten().map(|(key, value)| (key.as_str(), as_text(value)))
    }

    pub fn summary_value(&self, key: &str) -> Option<String> {
        self.summary().find(|(found, _)| *found == key).map(|(_, value)| value)
    }

    /// Whether it only moved rows to other files.
    pub fn is_compaction(&self) -> bool {
        self.summary_value("operation").as_deref() == Some("replace")
    }

    pub fn total(&self, key: &str) -> Option<u64> {
        self.summary_value(key)?.parse().ok()
    }
}

#[derive(Debug, Default, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) struct Reference {
    pub snapshot_id: i64,
    #[serde(rename = "type")]
    pub kind: String,
    pub min_snapshots_to_keep: Option<i32>,
    pub max_snapshot_age_ms: Option<i64>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) struct LogEntry {
    pub snapshot_id: i64,
    pub timestamp_ms: i64,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) struct PartitionField {
    /// `None` for a transform of several columns.
    pub source_id: Option<i32>,
    source_ids: Option<Vec<i32>>,
    pub field_id: Option<i32>,
    pub name: String,
    #[serde(deserialize_with = "any_transform")]
    pub transform: Transform,
}

fn any_transform<'de, D: serde::Deserializer<'de>>(input: D) -> Result<Transform, D::Error> {
    Ok(match String::deserialize(input)?.to_lowercase().parse() {
        Ok(Transform::Bucket(0) | Transform::Truncate(0)) | Err(_) => Transform::Unknown,
        Ok(transform) => transform,
    })
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Spec {
    spec_id: i32,
    fields: Vec<PartitionField>,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Stored {
    format_version: u8,
    table_uuid: Option<String>,
    location: String,
    schema: Option<Value>,
    schemas: Option<Vec<Value>>,
    current_schema_id: Option<i32>,
    partition_spec: Option<Vec<PartitionField>>,
    partition_specs: Option<Vec<Spec>>,
    default_spec_id: Option<i32>,
    properties: Option<HashMap<String, Value>>,
    current_snapshot_id: Option<i64>,
    snapshots: Option<Vec<Snapshot>>,
    snapshot_log: Option<Vec<LogEntry>>,
    refs: Option<BTreeMap<String, Reference>>,
}

#[derive(Debug)]
pub(crate) struct Metadata {
    /// The JSON this was parsed from.
    pub json: Bytes,
    pub format_version: u8,
    pub uuid: String,
    pub location: String,
    pub schemas: BTreeMap<i32, Vec<NestedFieldRef>>,
    current_schema_id: i32,
    /// The declared types of fields that `iceberg` has no type for, by field id.
    pub declared_types: HashMap<i32, String>,
    pub specs: BTreeMap<i32, Vec<PartitionField>>,
    pub default_spec_id: i32,
    pub properties: BTreeMap<String, String>,
    pub name_mapping: Option<NameMapping>,
    pub current_snapshot_id: Option<i64>,
    pub snapshots: Vec<Snapshot>,
    pub snapshot_log: Vec<LogEntry>,
    pub refs: BTreeMap<String, Reference>,
}

impl Metadata {
    pub fn parse(mut json: Bytes) -> Result<Self> {
        if json.starts_with(&GZIP_MAGIC) {
            let mut inflated = Vec::new();
            flate2::read::MultiGzDecoder::new(&json[..]).read_to_end(&mut inflated)?;
            json = inflated.into();
        }
        let stored: Stored = serde_json::from_slice(json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&json))?;
        if stored.format_version > NEWEST_FORMAT_VERSION {
            return Err(ErrorKind::Unsupported
                .error(format!("Iceberg format version {} is not supported", stored.format_version)));
        }

        let schema_id = |schema: &Value| schema["schema-id"].as_i64().unwrap_or(0) as i32;
        let current_schema_id = stored.current_schema_id.or(stored.schema.as_ref().map(schema_id)).unwrap_or(0);
        let (mut schemas, mut declared_types) = (BTreeMap::new(), HashMap::new());
        for mut schema in stored.schema.into_iter().chain(stored.schemas.into_iter().flatten()) {
            substitute_types(&mut schema, &mut declared_types);
            schemas.insert(schema_id(&schema), serde_json::from_value(schema["fields"].take())?);
        }
        if !schemas.contains_key(&current_schema_id) {
            return Err(ErrorKind::Corrupt.error(format!("its current schema, {current_schema_id}, is missing")));
        }

        let default_spec_id = stored.default_spec_id.unwrap_or(0);
        let mut specs = BTreeMap::from([(default_spec_id, stored.partition_spec.unwrap_or_default())]);
        specs.extend(stored.partition_specs.into_iter().flatten().map(|spec| (spec.spec_id, spec.fields)));

        for field in specs.values_mut().flatten() {
            field.source_id =
                field.source_id.or(field.source_ids.as_ref().filter(|ids| ids.len() == 1).map(|ids| ids[0]));
        }

        let mut refs = stored.refs.unwrap_or_default();
        let current_snapshot_id =
            stored.current_snapshot_id.filter(|id| *id != -1).or(refs.get("main").map(|main| main.snapshot_id));
        if let Some(snapshot_id) = current_snapshot_id {
            refs.entry("main".into()).or_insert(Reference {
                snapshot_id,
                kind: "branch".into(),
                ..Reference::default()
            });
        }
        let properties = stored.properties.unwrap_or_default();
        let name_mapping = properties
            .get("schema.name-mapping.default")
            .and_then(Value::as_str)
            .filter(|text| !text.trim().is_empty())
            .map(serde_json::from_str)
            .transpose()?;

        // Some migrations from Hive number the mapping's nested fields differently from the schema's.
        let name_mapping = name_mapping.filter(|mapping: &NameMapping| {
            schemas.values().all(|fields: &Vec<_>| agrees(mapping.fields().iter(), fields, fields))
        });

        let metadata = Self {
            json,
            format_version: stored.format_version,
            uuid: stored.table_uuid.unwrap_or_default(),
            location: stored.location.trim_end_matches('/').to_owned(),
            schemas,
            current_schema_id,
            declared_types,
            specs,
            default_spec_id,
            properties: properties.iter().map(|(key, value)| (key.clone(), as_text(value))).collect(),
            name_mapping,
            current_snapshot_id,
            snapshots: stored.snapshots.unwrap_or_default(),
            snapshot_log: stored.snapshot_log.unwrap_or_default(),
            refs,
        };
        match current_snapshot_id {
            Some(id) if metadata.snapshot(id).is_none() => {
                Err(ErrorKind::Corrupt.error(format!("its current snapshot, {id}, is missing")))
            }
            _ => Ok(metadata),
        }
    }

    pub fn current_fields(&self) -> &[NestedFieldRef] {
        &self.schemas[&self.current_schema_id]
    }

    pub fn snapshot(&self, id: i64) -> Option<&Snapshot> {
        self.snapshots.iter().find(|snapshot| snapshot.snapshot_id == id)
    }

    pub fn current_snapshot(&self) -> Option<&Snapshot> {
        self.snapshot(self.current_snapshot_id?)
    }

    pub fn spec(&self, id: i32) -> Result<&[PartitionField]> {
        self.specs
            .get(&id)
            .map(Vec::as_slice)
            .ok_or_else(|| ErrorKind::Corrupt.error(format!("partition spec {id} is not in the table's metadata")))
    }

    pub fn type_name(&self, field: &NestedField) -> String {
        self.declared_types.get(&field.id).cloned().unwrap_or_else(|| super::types::type_name(&field.field_type))
    }

    /// The current partition fields as `PARTITIONED BY` would list them.
    pub fn partitioning(&self) -> Vec<String> {
        let describe = |field: &PartitionField| {
            let path = field.source_id.and_then(|id| self.path_to(id)).unwrap_or_default();
            let source = path.iter().map(|field| field.name.as_str()).collect::<Vec<_>>().join(".");
            match field.transform {
                Transform::Identity => source,
                Transform::Bucket(count) => format!("bucket({count}, {source})"),
                Transform::Truncate(width) => format!("truncate({width}, {source})"),
                other => format!("{other}({source})"),
            }
        };
        self.specs[&self.default_spec_id]
            .iter()
            .filter(|field| field.transform != Transform::Void)
            .map(describe)
            .collect()
    }

    /// The fields from a column down to field `id`, in the newest schema that has it.
    pub fn path_to(&self, id: i32) -> Option<Vec<NestedFieldRef>> {
        path_in(self.current_fields(), id)
            .or_else(|| self.schemas.values().rev().find_map(|fields| path_in(fields, id)))
    }

    /// The current snapshot, its parent, and so on while they have not expired.
    pub fn ancestry(&self) -> impl Iterator<Item = &Snapshot> {
        let by_id: HashMap<_, _> = self.snapshots.iter().map(|snapshot| (snapshot.snapshot_id, snapshot)).collect();
        std::iter::successors(self.current_snapshot(), move |child| by_id.get(&child.parent_snapshot_id?).copied())
            .take(self.snapshots.len())
    }
}

/// The fields from one of `fields` down to field `id`.
pub(crate) fn path_in(fields: &[NestedFieldRef], id: i32) -> Option<Vec<NestedFieldRef>> {
    fields.iter().find_map(|field| match &*field.field_type {
        _ if field.id == id => Some(vec![NestedFieldRef::clone(field)]),
        Type::Struct(inner) => Some([vec![NestedFieldRef::clone(field)], path_in(inner.fields(), id)?].concat()),
        _ => None,
    })
}

pub(super) fn children(field: &NestedField) -> Vec<NestedFieldRef> {
    match &*field.field_type {
        Type::Struct(inner) => inner.fields().to_vec(),
        Type::List(list) => vec![NestedFieldRef::clone(&list.element_field)],
        Type::Map(map) => [&map.key_field, &map.value_field].map(NestedFieldRef::clone).into(),
        Type::Primitive(_) | Type::Variant(_) => Vec::new(),
    }
}

/// Whether each mapped id is either among `siblings` or nowhere in `schema`. Fields never change parents.
fn agrees<'a>(
    mut mapping: impl Iterator<Item = &'a MappedField>,
    siblings: &[NestedFieldRef],
    schema: &[NestedFieldRef],
) -> bool {
    fn holds(fields: &[NestedFieldRef], id: i32) -> bool {
        fields.iter().any(|field| field.id == id || holds(&children(field), id))
    }
    mapping.all(|mapped| match siblings.iter().find(|field| Some(field.id) == mapped.field_id()) {
        Some(field) => agrees(
            mapped.fields().iter().map(|child| &**child).collect::<Vec<_>>().into_iter(),
            &children(field),
            schema,
        ),
        None => !mapped.field_id().is_some_and(|id| holds(schema, id)),
    })
}

/// Swaps each type that `iceberg` cannot parse for one that reads the same bytes, or for
/// `variant`, which is refused only when a query needs that column.
fn substitute_types(node: &mut Value, declared: &mut HashMap<i32, String>) {
    for (type_key, id_key) in [("type", "id"), ("element", "element-id"), ("key", "key-id"), ("value", "value-id")] {
        let Some(id) = node.get(id_key).and_then(Value::as_i64) else { continue };
        match node.get_mut(type_key) {
            Some(Value::String(name)) if serde_json::from_value::<Type>(name.as_str().into()).is_err() => {
                let substitute = match name.split('(').next() {
                    Some("geometry" | "geography") => "binary",
                    Some("unknown") => "string",
                    _ => "variant",
                };
                declared.insert(id as i32, std::mem::replace(name, substitute.into()));
            }
            Some(inner @ Value::Object(_)) => substitute_types(inner, declared),
            _ => {}
        }
    }
    for field in node.get_mut("fields").and_then(Value::as_array_mut).into_iter().flatten() {
        substitute_types(field, declared);
        tidy_defaults(field);
    }
}

/// Respells the times in a default as `iceberg` parses them. Only writers need the write default.
fn tidy_defaults(field: &mut Value) {
    let is_zoned = field["type"].as_str().filter(|name| name.starts_with("timestamp")).map(|name| name.contains("tz"));
    let Some(field) = field.as_object_mut() else { return };
    field.remove("write-default");
    if let (Some(is_zoned), Some(Value::String(text))) = (is_zoned, field.get_mut("initial-default")) {
        let with_seconds = if text.len() == "2020-01-01T10:00".len() { format!("{text}:00") } else { text.clone() };
        if let Ok(time) = arrow::compute::kernels::cast_utils::string_to_datetime(&chrono::Utc, &with_seconds) {
            *text = time.format(if is_zoned { "%FT%T%.f+00:00" } else { "%FT%T%.f" }).to_string();
        }
    }
}
