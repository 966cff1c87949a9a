//! Writes and reads manifests through the `iceberg` crate, around the partitions that it gets wrong.
//!
//! It gives Avro a partition field's name as it is, defines a decimal type twice, and has no form for a UUID. So it is
//! shown plain stand-ins for the table's schema and spec, and the file's header is put right afterwards.

use std::collections::HashMap;
use std::sync::Arc;

use ::iceberg::io::FileIO;
use ::iceberg::spec::{
    FormatVersion, Manifest, ManifestContentType, ManifestEntryRef, ManifestFile, ManifestMetadata, ManifestWriter,
    ManifestWriterBuilder, NestedField, PartitionSpec, PrimitiveType, Schema, SchemaRef, Transform, Type,
    UnboundPartitionField,
};
use bytes::Bytes;
use serde_json::Value;

use crate::error::Result;
use crate::iceberg::AvroFile;

pub(super) struct Partitioning {
    schema: SchemaRef,
    spec: PartitionSpec,
    /// A column for each partition field, and a spec of just those.
    stand_in: (SchemaRef, Arc<PartitionSpec>),
}

impl Partitioning {
    pub fn new(schema: &SchemaRef, spec: &PartitionSpec) -> Result<Self> {
        let column = |field: &Arc<NestedField>| {
            let is_uuid = *field.field_type == Type::Primitive(PrimitiveType::Uuid);
            let field_type =
                if is_uuid { Type::Primitive(PrimitiveType::Fixed(16)) } else { (*field.field_type).clone() };
            // Far from the ids of real columns, whose bounds would otherwise be read as these types.
            Arc::new(NestedField::optional(i32::MAX / 2 + field.id, avro_name(&field.name), field_type))
        };
        let columns: Vec<_> = spec.partition_type(schema)?.fields().iter().map(column).collect();
        let plain = Arc::new(Schema::builder().with_fields(columns.clone()).build()?);
        let fields = columns.iter().zip(spec.fields()).map(|(column, field)| UnboundPartitionField {
            source_id: column.id,
            field_id: Some(field.field_id),
            name: column.name.clone(),
            transform: Transform::Identity,
        });
        let identities = PartitionSpec::builder(Arc::clone(&plain))
            .with_spec_id(spec.spec_id())
            .add_unbound_fields(fields)?
            .build()?;
        Ok(Self { schema: Arc::clone(schema), spec: spec.clone(), stand_in: (plain, Arc::new(identities)) })
    }

    pub async fn write(
        &self,
        location: &str,
        (snapshot_id, version, content): (i64, FormatVersion, ManifestContentType),
        fill: impl FnOnce(&mut ManifestWriter) -> ::iceberg::Result<()>,
    ) -> Result<(ManifestFile, Bytes)> {
        let (memory, (schema, spec)) = (FileIO::new_with_memory(), &self.stand_in);
        let builder = ManifestWriterBuilder::new(
            memory.new_output(location)?,
            Some(snapshot_id),
            Arc::clone(schema),
            (**spec).clone(),
        );
        let mut writer = match (version, content) {
            (FormatVersion::V1, _) => builder.build_v1(),
            (FormatVersion::V2, ManifestContentType::Data) => builder.build_v2_data(),
            (FormatVersion::V2, ManifestContentType::Deletes) => builder.build_v2_deletes(),
            (FormatVersion::V3, ManifestContentType::Data) => builder.build_v3_data(),
            (FormatVersion::V3, ManifestContentType::Deletes) => builder.build_v3_deletes(),
        };
        fill(&mut writer)?;
        let (manifest, bytes) = (writer.write_manifest_file().await?, memory.new_input(location)?.read().await?);
        let mut properties = AvroFile::properties_of(bytes.clone())?;
        let mut avro: Value = serde_json::from_slice(&properties["avro.schema"])?;
        self.mend_partition_types(&mut avro)?;
        properties.insert("avro.schema".into(), serde_json::to_vec(&avro)?);
        describe(&mut properties, &self.schema, &self.spec)?;
        let bytes = AvroFile::with_properties(bytes, &properties)?;
        Ok((ManifestFile { manifest_length: bytes.len() as i64, ..manifest }, bytes))
    }

    fn mend_partition_types(&self, entry: &mut Value) -> Result<()> {
        fn fields(record: &mut Value) -> impl Iterator<Item = &mut Value> {
            record["fields"].as_array_mut().into_iter().flatten()
        }
        let data_file =
            fields(entry).filter(|field| field["name"] == "data_file").flat_map(|field| fields(&mut field["type"]));
        let partition =
            data_file.filter(|field| field["name"] == "partition").flat_map(|field| fields(&mut field["type"]));
        for (field, real) in partition.zip(self.spec.partition_type(&self.schema)?.fields()) {
            if let Some(fixed) = field.pointer_mut("/type/1").filter(|value| value["type"] == "fixed") {
                fixed["name"] = format!("fixed_{}", real.id).into();
                if *real.field_type == Type::Primitive(PrimitiveType::Uuid) {
                    fixed["logicalType"] = "uuid".into();
                }
            }
        }
        Ok(())
    }

    /// A manifest's entries, fit to be written again with the partitioning that comes with them.
    pub fn read(bytes: Bytes, spec_id: i32) -> Result<(Self, Vec<ManifestEntryRef>)> {
        let mut properties = AvroFile::properties_of(bytes.clone())?;
        let header = ManifestMetadata::parse(&properties)?;
        let this = Self::new(header.schema(), &header.partition_spec().clone().with_spec_id(spec_id))?;
        describe(&mut properties, &this.stand_in.0, &this.stand_in.1)?;
        let mut avro: Value = serde_json::from_slice(&properties["avro.schema"])?;
        forget_uuids(&mut avro);
        properties.insert("avro.schema".into(), serde_json::to_vec(&avro)?);
        Ok((this, Manifest::parse_avro(&AvroFile::with_properties(bytes, &properties)?)?.into_parts().0))
    }
}

fn forget_uuids(node: &mut Value) {
    match node {
        Value::Object(members) => members.retain(|key, value| {
            forget_uuids(value);
            key != "logicalType" || value != "uuid"
        }),
        Value::Array(items) => items.iter_mut().for_each(forget_uuids),
        _ => {}
    }
}

fn describe(properties: &mut HashMap<String, Vec<u8>>, schema: &Schema, spec: &PartitionSpec) -> Result<()> {
    let texts =
        [serde_json::to_vec(schema)?, schema.schema_id().to_string().into(), serde_json::to_vec(spec.fields())?];
    properties.extend(["schema", "schema-id", "partition-spec"].map(String::from).into_iter().zip(texts));
    Ok(())
}

/// As Iceberg's Java library spells it, but in ASCII alone.
fn avro_name(name: &str) -> String {
    let spell = |(place, c): (usize, char)| match c {
        '0'..='9' if place == 0 => format!("_{c}"),
        _ if c.is_ascii_alphanumeric() || c == '_' => c.into(),
        _ => format!("_x{:X}", u32::from(c)),
    };
    name.chars().enumerate().map(spell).collect()
}
