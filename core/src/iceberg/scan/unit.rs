//! An opened file, and a unit of it: the row group or whole file that one core decodes at a time.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::buffer::BooleanBuffer;

use bytes::Bytes;

use super::columns::{ColumnReader, GroupColumns};
use super::feed::Lease;
use super::packed::{Packed, unpack_batch};
use super::select::{DynamicFilter, Selector, Tests};
use super::{FileTask, Scan};
use crate::error::{ErrorKind, Result, decoding};
use crate::iceberg::manifest::ContentFile;
use crate::iceberg::read::parquet::Footer;
use crate::iceberg::read::{Batches, Conformer, read_whole};
use crate::runtime::{self, CacheKey};
use crate::storage::Chunk;

/// When no more than one batch in this many has a match, the other columns are decoded only there.
const SPARSE_RATIO: usize = 4;

enum Contents {
    /// The manifest says all that the query needs.
    Unread,
    /// With the end of the file, unless the footer came from the cache.
    Parquet(Arc<Footer>, Option<Chunk>),
    Whole(Bytes),
}

pub(super) struct OpenFile {
    pub selector: Selector,
    pub conformer: Conformer,
    pub location: String,
    pub key: CacheKey,
    contents: Contents,
}

impl OpenFile {
    pub async fn open(scan: Arc<Scan>, task: FileTask, filters: Arc<[DynamicFilter]>) -> Result<Self> {
        let (table, file) = (&scan.table, &task.file);
        let (location, key) = (table.locate(&file.path).into_owned(), table.cache_key(&file.path, (file.size, 0)));
        let conformer = Conformer::new(&table.metadata, file)?;
        let needed = if task.all_rows_match { &scan.columns[..scan.output.fields().len()] } else { &scan.columns };
        let is_known = file.has_row_count
            && task.deletes.is_empty()
            && needed.iter().all(|column| matches!(conformer.identity(&column.field, &column.data_type), Ok(Some(_))));
        let contents = async {
            if is_known && scan.uses_statistics {
                return Ok(Contents::Unread);
            }
            table.meter.files_read.add(1);
            if file.format != "PARQUET" {
                return Ok(Contents::Whole(table.file(&file.path, file.size).read().await?));
            }
            let (footer, tail) = Footer::load(table, file, &key).await?;
            check_rows(
                footer.row_groups().iter().map(|group| group.num_rows() as u64).fold(0, u64::saturating_add),
                file,
                &location,
            )?;
            Ok(Contents::Parquet(footer, tail))
        };
        let (contents, deletes) = tokio::try_join!(contents, task.deletes.load(table, file))?;
        Ok(Self { selector: Selector::new(scan, task, deletes, filters), conformer, location, key, contents })
    }

    /// The bytes at hand, if they hold all of `ranges`.
    pub fn at_hand(&self, ranges: &[Range<u64>]) -> Option<Vec<Chunk>> {
        let tail = if let Contents::Parquet(_, tail) = &self.contents { tail.clone() } else { None };
        ranges
            .iter()
            .all(|range| tail.as_ref().is_some_and(|tail| tail.slice(range).is_some()))
            .then(|| tail.into_iter().collect())
    }

    async fn fetch(&self, ranges: Vec<Range<u64>>) -> Result<Vec<Chunk>> {
        let file = &self.selector.task.file;
        let (stored, first_read) =
            (self.selector.scan.table.file(&file.path, file.size), Footer::first_read_bytes(file));
        // A small file was read whole for its footer, so the disk cache has it whole.
        if first_read >= file.size
            && let whole @ Chunk { offset: 0, .. } = stored.read_tail(first_read).await?
        {
            return Ok(vec![whole]);
        }
        stored.read_ranges(ranges).await
    }

    pub fn footer(&self) -> Option<&Footer> {
        match &self.contents {
            Contents::Parquet(footer, _) => Some(footer),
            Contents::Unread | Contents::Whole(_) => None,
        }
    }

    /// The rows of `mask`, from the output columns in `arrays`.
    fn output(&self, arrays: &[Option<Packed>], rows: usize, mask: Option<BooleanBuffer>) -> Result<RecordBatch> {
        let schema = &self.selector.scan.output;
        let columns: Vec<_> = arrays.iter().take(schema.fields().len()).flatten().collect();
        unpack_batch(schema, &columns, rows, mask.as_ref())
    }
}

/// `count(*)` trusts the manifest, so a file that disagrees with it must not give other answers.
fn check_rows(found: u64, file: &ContentFile, location: &str) -> Result<()> {
    let recorded = file.rows;
    if found == recorded || !file.has_row_count {
        return Ok(());
    }
    Err(ErrorKind::Corrupt.error(format!("it holds {found} rows, but its manifest says {recorded}")).in_file(location))
}

/// Decodes nothing until the first batch is asked for, which happens on a query thread.
pub(super) struct Unit {
    start: Option<Box<dyn FnOnce() -> Result<Batches> + Send>>,
    batches: Option<Batches>,
    _leases: Vec<Arc<Lease>>,
}

impl Unit {
    pub fn row_group(file: Arc<OpenFile>, group: GroupColumns, chunks: Vec<Chunk>, leases: Vec<Arc<Lease>>) -> Self {
        Self::starting(move || group_batches(file, Arc::new(group), &chunks), leases)
    }

    /// If the filters' columns are in memory, `ranges` are fetched only once some row has passed.
    pub async fn fetch(
        file: Arc<OpenFile>,
        group: GroupColumns,
        ranges: Vec<Range<u64>>,
        leases: Vec<Arc<Lease>>,
    ) -> Result<Self> {
        let tests = file.selector.tests()?;
        if tests.columns.is_empty() || !group.roots(|index| tests.columns.contains(&index)).is_empty() {
            let chunks = file.fetch(ranges).await?;
            return Ok(Self::row_group(file, group, chunks, leases));
        }
        let sifting = Arc::clone(&file);
        let sifted =
            runtime::spawn(runtime::cpu(), async move { Sifted::new(sifting, Arc::new(group), &[], tests) }).await?;
        let chunks = if sifted.is_empty() { Vec::new() } else { file.fetch(ranges).await? };
        Ok(Self::starting(move || sifted.batches(&chunks), leases))
    }

    fn starting(start: impl FnOnce() -> Result<Batches> + Send + 'static, leases: Vec<Arc<Lease>>) -> Self {
        Self { start: Some(Box::new(start)), batches: None, _leases: leases }
    }

    pub fn whole(file: Arc<OpenFile>, leases: Vec<Arc<Lease>>) -> Self {
        let start = move || match &file.contents {
            Contents::Whole(bytes) => whole_file_batches(Arc::clone(&file), bytes.clone()),
            _ => group_batches(Arc::clone(&file), Arc::new(GroupColumns::locate(&file, None)?), &[]),
        };
        Self::starting(start, leases)
    }
}

impl Iterator for Unit {
    type Item = Result<RecordBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        match self.start.take().map(|start| start()) {
            Some(Err(error)) => return Some(Err(error)),
            Some(Ok(batches)) => self.batches = Some(batches),
            None => {}
        }
        self.batches.as_mut()?.find(|batch| !matches!(batch, Ok(batch) if batch.num_rows() == 0))
    }
}

fn group_batches(file: Arc<OpenFile>, group: Arc<GroupColumns>, chunks: &[Chunk]) -> Result<Batches> {
    let tests = file.selector.tests()?;
    Sifted::new(file, group, chunks, tests)?.batches(chunks)
}

/// A batch's number, its filters' columns, and the rows that passed.
type Tested = (usize, Vec<Option<Packed>>, Option<BooleanBuffer>);

/// A row group tested on the filters' columns. The others are decoded only if some row passed.
struct Sifted {
    file: Arc<OpenFile>,
    group: Arc<GroupColumns>,
    tested: Box<dyn Iterator<Item = Result<Tested>> + Send>,
    late_columns: Vec<usize>,
    /// The batches with a match, if they are few.
    only: Option<Vec<usize>>,
}

impl Sifted {
    fn new(file: Arc<OpenFile>, group: Arc<GroupColumns>, chunks: &[Chunk], tests: Tests) -> Result<Self> {
        let width = file.selector.columns.len();
        let (early, late_columns): (Vec<_>, Vec<_>) = (0..width).partition(|index| tests.columns.contains(index));
        let could_skip_decoding = !early.is_empty() && !group.roots(|index| late_columns.contains(&index)).is_empty();

        let mut reader = ColumnReader::new(&file, &group, chunks, early, None)?;
        let (tested_file, tested_group) = (Arc::clone(&file), Arc::clone(&group));
        let tested = (0..group.batches()).map(move |batch| {
            let (mut arrays, rows) = (vec![None; width], tested_group.batch_rows(batch));
            reader.read(batch, &mut arrays)?;
            let mask =
                tested_file.selector.select(&tests, &arrays, tested_group.first_row + rows.start as u64, rows.len())?;
            Ok((batch, arrays, mask))
        });
        if !could_skip_decoding {
            return Ok(Self { file, group, tested: Box::new(tested), late_columns, only: None });
        }

        let mut all: Vec<Tested> = tested.collect::<Result<_>>()?;
        let has_match = |(.., mask): &Tested| mask.as_ref().is_none_or(|mask| mask.count_set_bits() > 0);
        let is_sparse = all.iter().filter(|tested| has_match(tested)).count() * SPARSE_RATIO <= all.len();
        all.retain(|tested| !is_sparse || has_match(tested));
        let only = is_sparse.then(|| all.iter().map(|(batch, ..)| *batch).collect());
        Ok(Self { file, group, tested: Box::new(all.into_iter().map(Ok)), late_columns, only })
    }

    fn is_empty(&self) -> bool {
        self.only.as_ref().is_some_and(Vec::is_empty)
    }

    fn batches(self, chunks: &[Chunk]) -> Result<Batches> {
        if self.is_empty() {
            return Ok(Box::new(std::iter::empty()));
        }
        let Self { file, group, tested, late_columns, only } = self;
        let mut reader = ColumnReader::new(&file, &group, chunks, late_columns, only.as_deref())?;
        Ok(Box::new(tested.map(move |tested| {
            let (batch, mut arrays, mask) = tested?;
            reader.read(batch, &mut arrays)?;
            file.output(&arrays, group.batch_rows(batch).len(), mask)
        })))
    }
}

fn whole_file_batches(file: Arc<OpenFile>, bytes: Bytes) -> Result<Batches> {
    let selector = &file.selector;
    let mut decoded = decoding(&file.location, || {
        read_whole(&selector.scan.table.metadata, &selector.task.file, bytes, selector.columns.clone())
    })?;
    let (tests, mut position) = (selector.tests()?, 0);
    let mut next = move || {
        let Some((arrays, rows)) = decoding(&file.location, || decoded.next().transpose())? else {
            return check_rows(position, &file.selector.task.file, &file.location).map(|()| None);
        };
        let arrays: Vec<_> = arrays.into_iter().map(|array| Some(Packed::Plain(array))).collect();
        let mask = file.selector.select(&tests, &arrays, position, rows)?;
        position += rows as u64;
        file.output(&arrays, rows, mask).map(Some)
    };
    Ok(Box::new(std::iter::from_fn(move || next().transpose())))
}
