//! Delete files. Those of one scope are read once and merged, so each row costs one look-up.

use std::collections::HashMap;

use std::sync::Arc;

use ::iceberg::spec::{NestedField, NestedFieldRef, PrimitiveType, StructType, Transform, Type};
use arrow::array::{Array, ArrayRef, AsArray, BooleanBufferBuilder};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::{DataType, Int64Type};
use arrow::row::{RowConverter, Rows, SortField};
use bytes::Bytes;
use futures::{Stream, StreamExt, TryStreamExt};
use roaring::RoaringTreemap;
use tokio::sync::OnceCell;

use super::deletion_vector;
use crate::error::{ErrorKind, Result, decoding};
use crate::iceberg::manifest::{Content, ContentFile};
use crate::iceberg::metadata::Metadata;
use crate::iceberg::read::{Wanted, read_whole};
use crate::iceberg::table::Table;
use crate::runtime;

const FILE_PATH_ID: i32 = 2_147_483_546;
const POSITION_ID: i32 = 2_147_483_545;
const DELETE_FILES_IN_FLIGHT: usize = 32;

/// The data files that a delete file can apply to.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Scope {
    File(String),
    Partition(i32, Vec<Option<Vec<u8>>>),
    Table,
}

type PositionsByPath = HashMap<String, RoaringTreemap>;

#[derive(Debug, Default)]
struct Group {
    files: Vec<Arc<ContentFile>>,
    /// The highest sequence number of data that any of the files can delete from.
    reach: i64,
    /// A hash of the files, in any order.
    fingerprint: u64,
    loaded: OnceCell<Loaded>,
}

#[derive(Debug, Default)]
struct Loaded {
    /// For each data file, the deleted positions, with each delete file's sequence number.
    positions: HashMap<String, Vec<(i64, RoaringTreemap)>>,
    equalities: Vec<Arc<EqualitySet>>,
}

pub(super) struct DeleteIndex(HashMap<Scope, Arc<Group>>);

impl DeleteIndex {
    pub fn new(metadata: &Metadata, files: Vec<Arc<ContentFile>>) -> Result<Self> {
        let mut groups: HashMap<Scope, Group> = HashMap::new();
        for file in files {
            let is_equality = file.content == Content::EqualityDeletes;
            let only_path =
                file.lower_bound(FILE_PATH_ID).filter(|lower| Some(*lower) == file.upper_bound(FILE_PATH_ID));
            let target = file.referenced_data_file.clone().or_else(|| String::from_utf8(only_path?.to_vec()).ok());
            let is_unpartitioned = metadata.spec(file.spec_id)?.iter().all(|field| field.transform == Transform::Void);
            let scope = match target {
                Some(path) if !is_equality => Scope::File(path),
                _ if is_unpartitioned => Scope::Table,
                _ => Scope::Partition(file.spec_id, file.partition.clone()),
            };
            let group = groups.entry(scope).or_insert_with(|| Group { reach: i64::MIN, ..Group::default() });
            // A position delete also applies to rows of its own commit; an equality delete does not.
            group.reach = group.reach.max(file.sequence_number - i64::from(is_equality));
            let hash = crate::naming::hash((&file.path, &file.blob));
            group.fingerprint = group.fingerprint.wrapping_add(hash);
            group.files.push(file);
        }
        Ok(Self(groups.into_iter().map(|(scope, group)| (scope, Arc::new(group))).collect()))
    }

    pub fn applicable(&self, file: &ContentFile) -> Applicable {
        if self.0.is_empty() {
            return Applicable(Vec::new());
        }
        let scopes =
            [Scope::File(file.path.clone()), Scope::Partition(file.spec_id, file.partition.clone()), Scope::Table];
        Applicable(
            scopes
                .iter()
                .filter_map(|scope| self.0.get(scope))
                .filter(|group| group.reach >= file.sequence_number)
                .cloned()
                .collect(),
        )
    }
}

/// The delete files that may touch one data file.
#[derive(Clone, Debug)]
pub(super) struct Applicable(Vec<Arc<Group>>);

impl Applicable {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn fingerprint(&self) -> u64 {
        self.0.iter().fold(0, |sum, group| sum.wrapping_add(group.fingerprint))
    }

    pub async fn load(&self, table: &Arc<Table>, file: &ContentFile) -> Result<Deletes> {
        let mut deletes = Deletes { sequence_number: file.sequence_number, ..Deletes::default() };
        for group in &self.0 {
            let load = || runtime::spawn(runtime::cpu(), load_group(Arc::clone(table), Arc::clone(group)));
            let loaded = group.loaded.get_or_try_init(load).await?;
            for (_, positions) in loaded
                .positions
                .get(&file.path)
                .into_iter()
                .flatten()
                .filter(|(sequence, _)| *sequence >= file.sequence_number)
            {
                deletes.positions |= positions;
            }
            deletes
                .equalities
                .extend(loaded.equalities.iter().filter(|set| set.newest > file.sequence_number).cloned());
        }
        Ok(deletes)
    }
}

/// What is deleted from one data file.
#[derive(Debug, Default)]
pub(super) struct Deletes {
    sequence_number: i64,
    positions: RoaringTreemap,
    equalities: Vec<Arc<EqualitySet>>,
}

impl Deletes {
    /// The columns that [`Self::live_rows`] needs.
    pub fn key_columns(&self) -> impl Iterator<Item = &Wanted> {
        self.equalities.iter().flat_map(|set| &set.columns)
    }

    /// Which of `rows` rows from position `start` on are not deleted; `None` if all.
    pub fn live_rows(&self, start: u64, rows: usize, mut keys: &[ArrayRef]) -> Result<Option<BooleanBuffer>> {
        if self.positions.is_empty() && self.equalities.is_empty() {
            return Ok(None);
        }
        let mut live = BooleanBufferBuilder::new(rows);
        live.append_n(rows, true);
        let mut positions = self.positions.iter();
        positions.advance_to(start);
        positions
            .take_while(|position| *position < start + rows as u64)
            .for_each(|position| live.set_bit((position - start) as usize, false));
        for set in &self.equalities {
            let (own, rest) = keys.split_at(set.columns.len());
            keys = rest;
            for (row, key) in set.encode(own)?.iter().enumerate() {
                if set.deleted_at.get(key.data()).is_some_and(|sequence| *sequence > self.sequence_number) {
                    live.set_bit(row, false);
                }
            }
        }
        Ok(Some(live.finish()))
    }
}

/// The keys of all equality deletes of one scope that compare the same columns.
#[derive(Debug)]
struct EqualitySet {
    columns: Vec<Wanted>,
    converter: RowConverter,
    /// Each key's latest delete.
    deleted_at: datafusion::common::HashMap<Box<[u8]>, i64>,
    newest: i64,
}

impl EqualitySet {
    fn new(metadata: &Metadata, ids: &[i32]) -> Result<Self> {
        // A key column may be nested, and may have been dropped since.
        let column = |id: &i32| {
            let path = metadata.path_to(*id).unwrap_or_default().into_iter().rev();
            let narrowed = path.reduce(|inner, outer| {
                NestedField::optional(outer.id, &outer.name, Type::Struct(StructType::new(vec![inner]))).into()
            });
            narrowed.as_ref().map(Wanted::new).ok_or_else(|| {
                ErrorKind::Corrupt.error(format!("it compares field {id}, which no schema of the table has"))
            })
        };
        let columns: Vec<_> = ids.iter().map(column).collect::<Result<_>>()?;
        if columns.is_empty() {
            return Err(ErrorKind::Corrupt.error("it is an equality delete that names no columns"));
        }
        let fields = columns
            .iter()
            .map(|column| SortField::new(leaf(arrow::array::new_empty_array(&column.data_type)).data_type().clone()));
        Ok(Self {
            converter: RowConverter::new(fields.collect())?,
            columns,
            deleted_at: Default::default(),
            newest: i64::MIN,
        })
    }

    fn encode(&self, columns: &[ArrayRef]) -> Result<Rows> {
        Ok(self.converter.convert_columns(&columns.iter().cloned().map(leaf).collect::<Vec<_>>())?)
    }
}

/// The key inside single-field structs. It is null wherever one of them is.
fn leaf(array: ArrayRef) -> ArrayRef {
    match array.data_type() {
        DataType::Struct(fields) if fields.len() == 1 => {
            let inner = array.as_struct().column(0);
            leaf(
                arrow::compute::is_null(&array)
                    .and_then(|nulls| arrow::compute::nullif(inner, &nulls))
                    .unwrap_or_else(|_| Arc::clone(inner)),
            )
        }
        _ => array,
    }
}

fn fetch(
    table: &Arc<Table>,
    files: Vec<Arc<ContentFile>>,
) -> impl Stream<Item = Result<(Arc<ContentFile>, Arc<Bytes>)>> + use<> {
    let one = |table: Arc<Table>, file: Arc<ContentFile>| async move {
        let key = table.cache_key(&file.path, (file.size, file.blob.as_ref().map_or(0, |blob| blob.start)));
        if let Some(bytes) = table.memory.cached(&key) {
            return Ok((file, bytes));
        }
        let stored = table.file(&file.path, file.size);
        let bytes = match &file.blob {
            Some(range) => {
                stored.read_ranges(vec![range.clone()]).await?.pop().map(|chunk| chunk.bytes).unwrap_or_default()
            }
            None => stored.read().await?,
        };
        let size = bytes.len();
        Ok((Arc::clone(&file), table.memory.cache(key, bytes, size)))
    };
    let fetches: Vec<_> = files.into_iter().map(|file| one(Arc::clone(table), file)).collect();
    futures::stream::iter(fetches).buffer_unordered(DELETE_FILES_IN_FLIGHT)
}

async fn load_group(table: Arc<Table>, group: Arc<Group>) -> Result<Loaded> {
    let mut loaded = Loaded::default();
    let mut equalities: HashMap<Vec<i32>, EqualitySet> = HashMap::new();
    let mut fetched = fetch(&table, group.files.clone());
    while let Some((file, bytes)) = fetched.try_next().await? {
        let bytes = Bytes::clone(&bytes);
        decoding(&table.locate(&file.path), || {
            if file.content == Content::PositionDeletes {
                for (path, positions) in read_positions(&table.metadata, &file, bytes)? {
                    loaded.positions.entry(path).or_default().push((file.sequence_number, positions));
                }
                return Ok(());
            }
            let set = match equalities.entry(file.equality_ids.clone()) {
                std::collections::hash_map::Entry::Occupied(known) => known.into_mut(),
                std::collections::hash_map::Entry::Vacant(new) => {
                    new.insert(EqualitySet::new(&table.metadata, &file.equality_ids)?)
                }
            };
            set.newest = set.newest.max(file.sequence_number);
            for batch in read_whole(&table.metadata, &file, bytes, set.columns.clone())? {
                for key in &set.encode(&batch?.0)? {
                    let latest = set.deleted_at.entry(key.data().into()).or_insert(i64::MIN);
                    *latest = file.sequence_number.max(*latest);
                }
            }
            Ok(())
        })?;
    }
    loaded.equalities = equalities.into_values().map(Arc::new).collect();
    Ok(loaded)
}

fn read_positions(metadata: &Metadata, file: &ContentFile, bytes: Bytes) -> Result<PositionsByPath> {
    if file.format == "PUFFIN" {
        let path = file
            .referenced_data_file
            .clone()
            .ok_or_else(|| ErrorKind::Corrupt.error("its manifest entry names no data file"))?;
        return Ok(HashMap::from([(path, deletion_vector::decode(&bytes)?)]));
    }
    let column = |id, name, primitive| {
        Wanted::new(&NestedFieldRef::new(NestedField::required(id, name, Type::Primitive(primitive))))
    };
    let columns =
        vec![column(FILE_PATH_ID, "file_path", PrimitiveType::String), column(POSITION_ID, "pos", PrimitiveType::Long)];
    let mut by_path = PositionsByPath::new();
    for batch in read_whole(metadata, file, bytes, columns)? {
        let (arrays, _) = batch?;
        if arrays.iter().any(|array| array.null_count() > 0) {
            return Err(ErrorKind::Corrupt.error("a deleted row has no path or position"));
        }
        let (paths, positions) = (arrays[0].as_string_view(), arrays[1].as_primitive::<Int64Type>().values());
        for run in arrow::compute::partition(&arrays[..1])?.ranges() {
            by_path
                .entry(paths.value(run.start).to_owned())
                .or_default()
                .extend(positions[run].iter().map(|position| *position as u64));
        }
    }
    Ok(by_path)
}
