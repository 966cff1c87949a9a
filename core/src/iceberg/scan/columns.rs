//! Where each column of a row group comes from: a constant, the cache of decoded columns, or the file.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::ArrayRef;

use datafusion::parquet::arrow::arrow_reader::RowSelection;

use super::coded::Shelf;
use super::labelled::{self, PackedBatches};
use super::packed::Packed;
use super::unit::OpenFile;
use crate::error::{Result, decoding};
use crate::iceberg::read::dictionary::Dictionary;
use crate::iceberg::read::parquet::{Footer, too_few_rows};
use crate::iceberg::read::{BATCH_ROWS, Batches, Wanted, memory_size, repeat};
use crate::runtime::CacheKey;
use crate::storage::Chunk;

/// Under a `LIMIT`, rows are decoded and cached in multiples of this.
const HEAD_ROWS: usize = 1024;

/// A decoded column, one array per batch, before deletes.
type Decoded = Vec<Packed>;

#[derive(Clone)]
enum Source {
    Unneeded,
    /// A full batch of one value.
    Constant(ArrayRef),
    Cached(Arc<Decoded>),
    /// The column's place among the file's top-level columns.
    Stored(usize),
}

pub(super) struct GroupColumns {
    /// `None` when the rows are known from the manifest alone.
    row_group: Option<usize>,
    pub first_row: u64,
    rows: usize,
    /// Only the group's first rows are read, which are all that the query needs.
    pub is_head: bool,
    sources: Vec<Source>,
}

impl GroupColumns {
    /// The columns of one row group or, with no footer, of a file whose partition fixes them all.
    pub fn locate(file: &OpenFile, row_group: Option<(&Footer, usize)>) -> Result<Self> {
        let (first_row, rows) = match row_group {
            Some((footer, index)) => (
                footer.row_groups()[..index].iter().map(|group| group.num_rows() as u64).sum(),
                footer.row_groups()[index].num_rows() as usize,
            ),
            None => (0, file.selector.task.file.rows as usize),
        };
        let limit = file.selector.scan.limit.filter(|_| file.selector.task.keeps_every_row());
        let head = limit.and_then(|limit| limit.max(1).checked_next_multiple_of(HEAD_ROWS)).filter(|head| *head < rows);
        let (rows, is_head) = (head.unwrap_or(rows), head.is_some());
        let source = |(index, column): (usize, &Wanted)| {
            if !file.selector.needs(index) {
                return Ok(Source::Unneeded);
            }
            let stored = row_group.and_then(|(footer, group)| Some((footer.ids.position(column.field.id)?, group)));
            let constant = match (file.conformer.identity(&column.field, &column.data_type)?, stored) {
                (Some(value), _) => value,
                (None, None) => file.conformer.absent(&column.field, &column.data_type)?,
                (None, Some((root, group))) => {
                    return Ok(file
                        .selector
                        .scan
                        .table
                        .memory
                        .cached(&cache_key(file, group, rows, column))
                        .map_or(Source::Stored(root), Source::Cached));
                }
            };
            Ok(Source::Constant(repeat(&constant, rows.min(BATCH_ROWS))?))
        };
        let sources = file.selector.columns.iter().enumerate().map(source).collect::<Result<_>>()?;
        Ok(Self { row_group: row_group.map(|(_, index)| index), first_row, rows, is_head, sources })
    }

    /// The file's top-level columns that must be fetched and decoded for those that `wanted` picks.
    pub fn roots(&self, wanted: impl Fn(usize) -> bool) -> Vec<usize> {
        let stored = self.sources.iter().enumerate().filter_map(|(index, source)| match source {
            Source::Stored(root) if wanted(index) => Some(*root),
            _ => None,
        });
        stored.collect::<std::collections::BTreeSet<_>>().into_iter().collect()
    }

    pub fn batches(&self) -> usize {
        self.rows.div_ceil(BATCH_ROWS)
    }

    pub fn batch_rows(&self, batch: usize) -> Range<usize> {
        batch * BATCH_ROWS..self.rows.min((batch + 1) * BATCH_ROWS)
    }
}

fn cache_key(file: &OpenFile, row_group: usize, rows: usize, column: &Wanted) -> CacheKey {
    // Schema changes alter what the same bytes decode to, and a nested field's id can change alone.
    let nested_shape =
        column.field.field_type.is_nested().then(|| serde_json::to_vec(&column.field).unwrap_or_default());
    let shape = crate::naming::hash((&column.data_type, nested_shape, file.key.part, rows));
    CacheKey { file: Arc::clone(&file.key.file), part: ((row_group as u64) << 32 | column.field.id as u64, shape) }
}

/// The scan's column `index`, from values of the file's column `root`.
fn conformed(file: &OpenFile, index: usize, root: usize, raw: &ArrayRef) -> Result<ArrayRef> {
    let (column, footer) = (&file.selector.columns[index], file.footer().ok_or_else(too_few_rows)?);
    file.conformer.conform(&column.field, &column.data_type, &footer.ids.children[root], raw)
}

fn shelf(file: &OpenFile, index: usize) -> Shelf<'_> {
    let (table, column) = (&file.selector.scan.table, &file.selector.columns[index]);
    let key = CacheKey { file: table.metadata.uuid.as_str().into(), part: (column.field.id as u64, 0) };
    Shelf { memory: &table.memory, key }
}

/// Reads some of a row group's columns, batch by batch, and caches those it decodes in full.
pub(super) struct ColumnReader {
    file: Arc<OpenFile>,
    group: Arc<GroupColumns>,
    indices: Vec<usize>,
    /// The columns that `decoder` gives.
    roots: Vec<usize>,
    decoder: Option<Batches>,
    /// For each of `indices`, if it is read by its dictionary instead.
    labelled: Vec<Option<PackedBatches>>,
    /// What was decoded so far, for each of `indices`.
    decoded: Option<Vec<Decoded>>,
}

impl ColumnReader {
    /// With `only`, just those batches may be read.
    pub fn new(
        file: &Arc<OpenFile>,
        group: &Arc<GroupColumns>,
        chunks: &[Chunk],
        indices: Vec<usize>,
        only: Option<&[usize]>,
    ) -> Result<Self> {
        let mut roots = group.roots(|index| indices.contains(&index));
        let (mut decoder, mut decoded, mut labelled) = (None, None, Vec::new());
        if let Some((footer, row_group)) = file.footer().zip(group.row_group).filter(|_| !roots.is_empty()) {
            let (stored, all) = (&footer.row_groups()[row_group], Vec::from_iter(0..group.batches()));
            let rows = only.or(group.is_head.then_some(&all)).map(|batches| {
                let ranges = batches.iter().map(|batch| group.batch_rows(*batch));
                RowSelection::from_consecutive_ranges(ranges, group.rows)
            });
            // Each core holds one unit's columns outside the budget until they are whole.
            let expected_bytes = stored.total_byte_size() as usize + group.rows * roots.len() * 16;
            let fits = expected_bytes < file.selector.scan.table.memory.cache_room() / (4 * crate::runtime::cores());
            decoded = (fits && only.is_none()).then(|| indices.iter().map(|_| Vec::new()).collect());
            decoding(&file.location, || {
                let mut others = Vec::new();
                for &index in &indices {
                    labelled.push(match group.sources[index] {
                        Source::Stored(root)
                            if rows.is_none()
                                && let Some(dictionary) = Dictionary::open(footer, row_group, root, chunks)? =>
                        {
                            let values = conformed(file, index, root, &dictionary.values)?;
                            Some(labelled::batches(dictionary, values, shelf(file, index))?)
                        }
                        _ => {
                            others.push(index);
                            None
                        }
                    });
                }
                roots = group.roots(|index| others.contains(&index));
                if !roots.is_empty() {
                    decoder = Some(footer.decode(chunks.to_vec(), Some(row_group), &roots, rows)?);
                }
                Ok(())
            })?;
        }
        Ok(Self { file: Arc::clone(file), group: Arc::clone(group), indices, roots, decoder, labelled, decoded })
    }

    /// Fills in this reader's columns. Batches come in order, and none that it may read is left out.
    pub fn read(&mut self, batch: usize, arrays: &mut [Option<Packed>]) -> Result<()> {
        let (file, rows) = (&self.file, self.group.batch_rows(batch).len());
        decoding(&file.location, || {
            let stored =
                self.decoder.as_mut().and_then(Iterator::next).transpose()?.filter(|stored| stored.num_rows() == rows);
            for (slot, &index) in self.indices.iter().enumerate() {
                arrays[index] = match &self.group.sources[index] {
                    Source::Unneeded => None,
                    Source::Constant(array) => Some(Packed::Plain(array.slice(0, rows))),
                    Source::Cached(column) => Some(column[batch].clone()),
                    Source::Stored(root) => {
                        let packed = match &mut self.labelled[slot] {
                            Some(batches) => batches.next().transpose()?.filter(|packed| packed.len() == rows),
                            None => {
                                let place = self.roots.partition_point(|other| other < root);
                                let raw = stored.as_ref().map(|stored| stored.column(place));
                                raw.map(|raw| conformed(file, index, *root, raw)).transpose()?.map(Packed::Plain)
                            }
                        };
                        Some(match (packed.ok_or_else(too_few_rows)?, &mut self.decoded) {
                            (Packed::Plain(array), Some(decoded)) => {
                                match decoded[slot].push_mut(Packed::new(&array, shelf(file, index))) {
                                    // Text is tested faster when packed. Numbers would only have to be widened again.
                                    text @ (Packed::Coded(_) | Packed::Text(_)) => text.clone(),
                                    _ => Packed::Plain(array),
                                }
                            }
                            (packed, Some(decoded)) => decoded[slot].push_mut(packed).clone(),
                            (packed, None) => packed,
                        })
                    }
                };
            }
            Ok(())
        })?;
        if let Some(row_group) = self.group.row_group.filter(|_| batch + 1 == self.group.batches()) {
            for (index, column) in self
                .indices
                .iter()
                .zip(self.decoded.take().into_iter().flatten())
                .filter(|(_, column)| !column.is_empty())
            {
                let size = memory_size(column.iter().flat_map(Packed::parts)) + column.len() * 256;
                file.selector.scan.table.memory.cache(
                    cache_key(file, row_group, self.group.rows, &file.selector.columns[*index]),
                    column,
                    size,
                );
            }
        }
        Ok(())
    }
}
