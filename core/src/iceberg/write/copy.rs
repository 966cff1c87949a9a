//! Copies row groups into a table without decoding them, if all are stored just as that table would store them.

use std::path::Path;
use std::sync::Arc;

use ::iceberg::spec::DataFile;
use datafusion::parquet::basic::{ConvertedType, Encoding};
use datafusion::parquet::file::metadata::{ColumnChunkMetaData, RowGroupMetaData};
use datafusion::parquet::schema::types::ColumnDescriptor;
use datafusion::physical_plan::ExecutionPlan;
use futures::{StreamExt, TryStreamExt};

use super::Write;
use super::data_files::DataFiles;
use crate::error::{Result, decoding};
use crate::iceberg::manifest::ContentFile;
use crate::iceberg::read::Conformer;
use crate::iceberg::read::parquet::{Fetched, Footer};
use crate::iceberg::scan::{ScanExec, WholeFiles};
use crate::runtime::{self, Phase};

/// Smaller row groups, on average, are better merged.
const MIN_GROUP_ROWS: u64 = 64 << 10;
const FOOTERS_AHEAD: usize = 16;
const MAX_GROUPS_AHEAD: usize = 8;

/// `sources` has the plan's column for each of the table's. With `None`, nothing was written. Blocks.
pub(crate) async fn copy_files(
    write: &Write,
    plan: &Arc<dyn ExecutionPlan>,
    sources: &[usize],
    scratch: &Path,
) -> Result<Option<Vec<DataFile>>> {
    let Some(whole) = ScanExec::whole_files(plan) else { return Ok(None) };
    let columns = sources.iter().map(|source| whole.columns[*source].clone()).collect();
    let (source, files) = (Source(Arc::new(WholeFiles { columns, ..whole })), DataFiles::new(write, scratch)?);
    if !source.suits(write) {
        return Ok(None);
    }
    let Some(largest_group) = source.largest_group(&files).await? else { return Ok(None) };
    let room = write.table().memory.limit() / 4;
    if largest_group > files.target_bytes.min(room / 2) {
        return Ok(None);
    }
    source.copy_to(files, (room / largest_group.max(1) - 1).min(MAX_GROUPS_AHEAD)).await.map(Some)
}

#[derive(Clone)]
struct Source(Arc<WholeFiles>);

/// A source file, and the places among its leaves of the columns to copy. `None` if it lacks one.
struct SourceFile {
    file: Arc<ContentFile>,
    footer: Arc<Footer>,
    leaves: Option<Vec<usize>>,
}

impl SourceFile {
    fn chunks<'a>(&self, group: &'a RowGroupMetaData) -> Vec<&'a ColumnChunkMetaData> {
        self.leaves.iter().flatten().map(|leaf| group.column(*leaf)).collect()
    }
}

impl Source {
    fn rows(&self) -> u64 {
        self.0.files.iter().map(|file| file.rows).sum()
    }

    /// As far as the tables' metadata can tell.
    fn suits(&self, write: &Write) -> bool {
        let (WholeFiles { files, columns, .. }, metadata) = (&*self.0, &write.metadata);
        let has_same_types = columns
            .iter()
            .zip(metadata.current_schema().as_struct().fields())
            .all(|(column, field)| field.field_type.is_primitive() && column.field.field_type == field.field_type);
        has_same_types
            && metadata.default_partition_spec().fields().is_empty()
            && super::sort_order(metadata).is_none()
            && files.iter().all(|file| file.format == "PARQUET" && file.has_row_count)
            && self.rows() >= MIN_GROUP_ROWS * files.len().max(1) as u64
    }

    fn files(&self) -> impl futures::Stream<Item = Result<SourceFile>> + use<> {
        let whole = Arc::clone(&self.0);
        let open = move |file: Arc<ContentFile>| {
            let whole = Arc::clone(&whole);
            runtime::spawn(runtime::io(), async move {
                let (table, conformer) = (&whole.table, Conformer::new(&whole.table.metadata, &file)?);
                let (footer, _) = Footer::load(table, &file, &table.cache_key(&file.path, (file.size, 0))).await?;
                let leaves = whole.columns.iter().map(|column| {
                    // Readers take an identity column from the partition, whatever the file says.
                    conformer.identity(&column.field, &column.data_type).ok().filter(Option::is_none)?;
                    footer.leaf_of(footer.ids.position(column.field.id)?)
                });
                Ok(SourceFile { leaves: leaves.collect(), file, footer })
            })
        };
        futures::stream::iter(self.0.files.clone()).map(open).buffered(FOOTERS_AHEAD)
    }

    /// The bytes to copy from the largest row group. `None` if any group cannot be copied.
    async fn largest_group(&self, target: &DataFiles<'_>) -> Result<Option<usize>> {
        let (mut files, mut largest, mut groups) = (self.files(), 0, 0);
        while let Some(source) = files.try_next().await? {
            let mut rows = 0u64;
            for group in source.footer.row_groups() {
                let (chunks, columns) = (source.chunks(group), target.stored_schema.columns());
                let codec_of = |column: &ColumnDescriptor| target.properties.compression(column.path()).into();
                let fits = chunks.iter().zip(columns).all(|(chunk, column)| {
                    chunk.compression_codec() == codec_of(column)
                        && chunk.num_values() == group.num_rows()
                        && is_stored_as(chunk, column)
                });
                if !fits || source.leaves.is_none() || group.num_rows() <= 0 {
                    return Ok(None);
                }
                (largest, groups) = (largest.max(bytes_of(&chunks)), groups + 1);
                rows = rows.saturating_add(group.num_rows() as u64);
            }
            if rows != source.file.rows {
                return Ok(None);
            }
        }
        Ok((self.rows() >= MIN_GROUP_ROWS * groups).then_some(largest))
    }

    async fn copy_to(&self, mut files: DataFiles<'_>, groups_ahead: usize) -> Result<Vec<DataFile>> {
        let WholeFiles { table, columns, .. } = &*self.0;
        table.meter.rows_planned.add(self.rows());
        table.meter.enter(Phase::Writing);
        let fetches = self.files().map_ok(|source| {
            table.meter.files_read.add(1);
            let (source, this) = (Arc::new(source), self.clone());
            futures::stream::iter(0..source.footer.row_groups().len())
                .map(move |index| Ok(runtime::spawn(runtime::io(), this.clone().fetch(Arc::clone(&source), index))))
        });
        let mut groups = fetches.try_flatten().try_buffered(groups_ahead);
        // A count of NaN is that of a whole file, so only a zero holds for its parts too.
        let has_no_nan =
            |place: &usize| self.0.files.iter().all(|file| file.nan_count(columns[*place].field.id) == Some(0));
        let floats = (0..columns.len()).filter(|place| columns[*place].data_type.is_floating());
        let without_nan = Vec::from_iter(floats.filter(has_no_nan));
        while let Some((source, index, bytes)) = groups.try_next().await? {
            let group = &source.footer.row_groups()[index];
            let (chunks, rows) = (source.chunks(group), group.num_rows() as u64);
            let file = files.open_for(Vec::new(), bytes_of(&chunks)).await?;
            file.writer.append_group(&bytes, &chunks, rows)?;
            file.nan_counts.extend(without_nan.iter().map(|place| (*place, 0)));
            table.meter.rows_scanned.add(rows);
            table.meter.rows.add(rows);
            runtime::give_way().await;
        }
        files.finish().await
    }

    async fn fetch(self, source: Arc<SourceFile>, index: usize) -> Result<(Arc<SourceFile>, usize, Fetched)> {
        let (table, file) = (&self.0.table, &source.file);
        let mut ranges = decoding(&table.locate(&file.path), || {
            let chunks = source.chunks(&source.footer.row_groups()[index]);
            Ok(Vec::from_iter(
                chunks.iter().map(|chunk| chunk.byte_range()).map(|(start, length)| start..start + length),
            ))
        })?;
        ranges.sort_by_key(|range| range.start);
        ranges.dedup();
        let bytes = Fetched(table.file(&file.path, file.size).read_ranges(ranges).await?);
        Ok((source, index, bytes))
    }
}

fn bytes_of(chunks: &[&ColumnChunkMetaData]) -> usize {
    chunks.iter().map(|chunk| chunk.compressed_size() as usize).fold(0, usize::saturating_add)
}

/// Whether `chunk` has the type of `column`, the bounds that a manifest needs, and encodings that every reader knows.
fn is_stored_as(chunk: &ColumnChunkMetaData, column: &ColumnDescriptor) -> bool {
    use ConvertedType::*;
    use Encoding::*;
    let shape = |column: &ColumnDescriptor| {
        let levels = (column.path().parts().len(), column.max_def_level(), column.max_rep_level());
        let digits = (column.type_precision(), column.type_scale());
        (column.physical_type(), column.type_length(), column.logical_type_ref().cloned(), digits, levels)
    };
    let has_bounds = chunk.statistics().is_some_and(|known| {
        known.null_count_opt().is_some_and(|nulls| nulls == chunk.num_values() as u64 || !known.is_min_max_deprecated())
    });
    // Some writers mark a type only in the older way, so an unsigned number would pass for a plain one.
    let is_unmarked = column.logical_type_ref().is_some()
        || matches!(chunk.column_descr().converted_type(), NONE | INT_8 | INT_16 | INT_32 | INT_64);
    #[expect(deprecated, reason = "Java's writer names it for the levels that a column does not have")]
    let is_common = |encoding| matches!(encoding, PLAIN | PLAIN_DICTIONARY | RLE | RLE_DICTIONARY | BIT_PACKED);
    shape(chunk.column_descr()) == shape(column) && is_unmarked && has_bounds && chunk.encodings().all(is_common)
}
