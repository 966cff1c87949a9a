//! The field ids of a file's columns, whatever its format.

use std::sync::Arc;

use ::iceberg::spec::{MappedField, NestedFieldRef};

use crate::iceberg::metadata::{Metadata, children};

/// A tree in the shape of the decoded arrays. A list has one child, a map has two.
#[derive(Clone, Debug, Default)]
pub(in crate::iceberg) struct FileIds {
    pub name: String,
    pub id: Option<i32>,
    pub children: Vec<FileIds>,
    /// A list or a map.
    pub is_container: bool,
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

    pub fn child(&self, name: &str) -> Option<&Self> {
        self.children.iter().find(|child| child.name == name)
    }

    /// Gives ids to the parts of a file that have none: by the table's name mapping, else by name.
    pub fn or_by_name(mut self, metadata: &Metadata) -> Self {
        if self.is_numbered() {
            return self;
        }
        let had_ids = self.children.iter().any(|child| child.id.is_some());
        let mapping: Vec<_> = match &metadata.name_mapping {
            Some(mapping) => mapping.fields().iter().cloned().map(Arc::new).collect(),
            // Oldest schema first: such a file dates from the table's import.
            None => metadata.schemas.values().flatten().map(|field| Arc::new(mapped(field))).collect(),
        };
        self.assign(&mapping);
        if metadata.name_mapping.is_none() && !had_ids {
            // A column renamed since then is still found by its position, as in Iceberg's Java reader.
            for position in 0..self.children.len() {
                let id = position as i32 + 1;
                if self.children[position].id.is_none() && self.position(id).is_none() {
                    self.children[position].id = Some(id);
                }
            }
            self.assign(&mapping);
        }
        self
    }

    /// Whether every struct has ids. The parts of lists and maps need none.
    fn is_numbered(&self) -> bool {
        (self.is_container || self.children.is_empty() || self.children.iter().any(|child| child.id.is_some()))
            && self.children.iter().all(Self::is_numbered)
    }

    fn assign(&mut self, mapping: &[Arc<MappedField>]) {
        // Avro and old Hive store a map as a list of pairs.
        if let (true, [pair], [_, _]) = (self.is_container, &mut self.children[..], mapping) {
            return pair.assign(mapping);
        }
        if self.is_container || self.children.iter().all(|child| child.id.is_none()) {
            // Hive writes names in lower case, so a caseless match comes second.
            for same in [str::eq, str::eq_ignore_ascii_case] as [fn(&str, &str) -> bool; 2] {
                for position in 0..self.children.len() {
                    let child = &self.children[position];
                    let is_match = |field: &&Arc<MappedField>| {
                        field.names().iter().any(|name| same(name, &child.name))
                            && field.field_id().is_some_and(|id| self.position(id).is_none())
                    };
                    self.children[position].id = child.id.or_else(|| mapping.iter().find(is_match)?.field_id());
                }
            }
        }
        for child in self.children.iter_mut().filter(|child| child.id.is_some()) {
            if let Some(field) = mapping.iter().find(|field| field.field_id() == child.id) {
                child.assign(field.fields());
            }
        }
    }

    pub fn of_list(element: Self) -> Self {
        Self { children: vec![element.named("element")], is_container: true, ..Self::default() }
    }

    pub fn of_map(key: Self, value: Self) -> Self {
        Self { children: vec![key.named("key"), value.named("value")], is_container: true, ..Self::default() }
    }

    pub fn named(self, name: &str) -> Self {
        Self { name: name.to_owned(), ..self }
    }
}

fn mapped(field: &NestedFieldRef) -> MappedField {
    MappedField::new(Some(field.id), vec![field.name.clone()], children(field).iter().map(mapped).collect())
}
