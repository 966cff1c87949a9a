//! The field ids of a file's columns, whatever its format.

use std::sync::Arc;

use ::iceberg::spec::{MappedField, NestedFieldRef};

use crate::error::{ErrorKind, Result};
use crate::iceberg::metadata::{Metadata, children};

/// A tree in the shape of the decoded arrays. A list has one child, a map has two.
#[derive(Clone, Debug, Default)]
pub(in crate::iceberg) struct FileIds {
    pub name: String,
    pub id: Option<i32>,
    pub children: Vec<FileIds>,
}

impl FileIds {
    pub fn position(&self, id: i32) -> Option<usize> {
        self.children.iter().position(|child| child.id == Some(id))
    }

    /// In file order, which is the order that decoders return a projection in.
    pub fn positions_of(&self, ids: impl Iterator<Item = i32>) -> Vec<usize> {
        let mut positions: Vec<_> = ids.filter_map(|id| self.position(id)).collect();
        positions.sort_unstable();
        positions.dedup();
        positions
    }

    pub fn select(&self, positions: &[usize]) -> Self {
        Self {
            children: positions.iter().map(|position| self.children[*position].clone()).collect(),
            ..Self::default()
        }
    }

    /// Gives ids to a file that has none: by the table's name mapping, else by its columns' names.
    pub fn or_by_name(mut self, metadata: &Metadata) -> Result<Self> {
        if self.children.iter().any(|child| child.id.is_some()) {
            return Ok(self);
        }
        let mapping: Vec<_> = match &metadata.name_mapping {
            Some(mapping) => mapping.fields().iter().cloned().map(Arc::new).collect(),
            // Oldest schema first: such a file dates from the table's import.
            None => metadata.schemas.values().flatten().map(|field| Arc::new(mapped(field))).collect(),
        };
        self.assign(&mapping);
        if metadata.name_mapping.is_none() && self.children.iter().all(|child| child.id.is_none()) {
            return Err(ErrorKind::Unsupported.error("it has no field ids, and the table has no name mapping"));
        }
        Ok(self)
    }

    fn assign(&mut self, mapping: &[Arc<MappedField>]) {
        for child in &mut self.children {
            let named = |same: fn(&str, &str) -> bool| {
                mapping.iter().find(|field| field.names().iter().any(|name| same(name, &child.name)))
            };
            // Hive writes names in lower case.
            if let Some(field) = named(|a, b| a == b).or_else(|| named(str::eq_ignore_ascii_case)) {
                child.id = field.field_id();
                child.assign(field.fields());
            }
        }
    }

    pub fn of_list(element: Self) -> Self {
        Self { children: vec![element.named("element")], ..Self::default() }
    }

    pub fn of_map(key: Self, value: Self) -> Self {
        Self { children: vec![key.named("key"), value.named("value")], ..Self::default() }
    }

    pub fn named(self, name: &str) -> Self {
        Self { name: name.to_owned(), ..self }
    }
}

fn mapped(field: &NestedFieldRef) -> MappedField {
    MappedField::new(Some(field.id), vec![field.name.clone()], children(field).iter().map(mapped).collect())
}
