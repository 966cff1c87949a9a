//! Plain Parquet files. Each row group is a piece.

use std::sync::Arc;

use arrow::datatypes::{Fields, Schema, SchemaRef};
use datafusion::datasource::physical_plan::parquet::{ParquetAccessPlan, ParquetFileMetrics, RowGroupAccessPlanFilter};
use datafusion::parquet::arrow::arrow_reader::ArrowReaderMetadata;
use datafusion::parquet::basic::LogicalType;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_optimizer::pruning::{PruningPredicate, PruningPredicateBuilder};
use futures::StreamExt;

use crate::error::{Result, decoding};
use crate::files::input::Input;
use crate::files::{Piece, Pieces, Request};
use crate::iceberg::parquet::{self, TAIL_BYTES};
use crate::iceberg::types::uuid_field;
use crate::runtime::{self, Memory};
use crate::storage::{Chunk, Location};

/// Wide rows come in smaller batches.
const BATCH_BYTES: usize = 4 << 20;

pub(super) async fn footer(input: &Arc<Input>, memory: &Memory) -> Result<Arc<ArrowReaderMetadata>> {
    let key = input.cache_key(0);
    if let Some(footer) = key.as_ref().and_then(|key| memory.cached(key)) {
        return Ok(footer);
    }
    let size = input.size().await?;
    let last = async |length: u64| -> Result<_> {
        let offset = size.saturating_sub(length);
        Ok(Chunk { offset, bytes: input.read_range(offset..size).await? })
    };
    let mut tail = last(TAIL_BYTES).await?;
    let needed = decoding(&input.name, || parquet::footer_bytes(&tail))?;
    if needed > tail.bytes.len() {
        tail = last(needed as u64).await?;
    }
    let footer = decoding(&input.name, || parquet::parse_footer(&tail))?;
    let size = footer.metadata().memory_size();
    Ok(match key {
        Some(key) => memory.cache(key, footer, size),
        None => Arc::new(footer),
    })
}

/// The decoder takes a UUID for plain bytes.
pub(super) fn schema(footer: &ArrowReaderMetadata) -> SchemaRef {
    let stored = footer
        .parquet_schema()
        .root_schema()
        .get_fields()
        .iter()
        .map(|column| column.get_basic_info().logical_type_ref());
    let fields = footer.schema().fields().iter().zip(stored).map(|(field, logical)| match logical {
        Some(LogicalType::Uuid) => Arc::new(uuid_field(field.name())),
        _ => Arc::clone(field),
    });
    Arc::new(Schema::new(fields.collect::<Fields>()))
}

/// Tests row groups by their statistics. Those of floats leave out NaN, so they prove nothing.
pub(super) fn skipper(filter: &Arc<dyn PhysicalExpr>, table: &SchemaRef) -> Option<Arc<PruningPredicate>> {
    let is_provable = |part: &&Arc<dyn PhysicalExpr>| {
        let columns = datafusion::physical_expr::utils::collect_columns(part);
        columns
            .iter()
            .map(|column| table.field(column.index()).data_type())
            .all(|kind| !kind.is_floating() && !kind.is_nested())
    };
    let provable = datafusion::physical_expr::split_conjunction(filter).into_iter().filter(is_provable).cloned();
    PruningPredicateBuilder::new()
        .with_file_schema(Arc::clone(table))
        .build(datafusion::physical_expr::conjunction(provable))
}

fn row_groups(footer: &ArrowReaderMetadata, skipper: Option<&PruningPredicate>) -> Vec<usize> {
    let groups = footer.metadata().row_groups();
    let mut kept = RowGroupAccessPlanFilter::new(ParquetAccessPlan::new_all(groups.len()));
    // Bounds in another type than the table's may sort another way.
    let has_same_types = |skipper: &&PruningPredicate| {
        let columns = datafusion::physical_expr::utils::collect_columns(skipper.orig_expr());
        columns.iter().all(|column| {
            footer
                .schema()
                .field_with_name(column.name())
                .is_ok_and(|own| own.data_type() == skipper.schema().field(column.index()).data_type())
        })
    };
    if let Some(skipper) = skipper.filter(has_same_types) {
        kept.prune_by_statistics(
            footer.schema(),
            footer.parquet_schema(),
            groups,
            skipper,
            &ParquetFileMetrics::new(0, "", &Default::default()),
        );
    }
    kept.build().row_group_indexes()
}

pub(super) fn pieces(
    input: &Arc<Input>,
    footer: &Arc<ArrowReaderMetadata>,
    roots: Vec<usize>,
    skipper: Option<&PruningPredicate>,
    request: &Request,
) -> Pieces {
    let groups = row_groups(footer, skipper);
    let largest = groups
        .iter()
        .map(|group| parquet::ranges(footer, *group, &roots).iter().map(|range| range.end - range.start).sum::<u64>())
        .max();
    // A disk answers at once, and each group that waits takes fresh memory.
    let most = if matches!(Location::parse(&input.entry.location), Ok(Location::Disk(_))) {
        runtime::cores().min(8) as u64
    } else {
        8
    };
    let ahead = (request.memory.limit() as u64 / 32 / largest.unwrap_or(0).max(1)).clamp(1, most) as usize;
    let (input, footer, meter, share) = (
        Arc::clone(input),
        Arc::clone(footer),
        Arc::clone(&request.meter),
        input.stored_bytes() / groups.len().max(1) as u64,
    );
    let fetch = move |group: usize| {
        let (input, footer, roots, meter) =
            (Arc::clone(&input), Arc::clone(&footer), roots.clone(), Arc::clone(&meter));
        runtime::spawn(runtime::io(), async move {
            let chunks = input.read_ranges(parquet::ranges(&footer, group, &roots)).await?;
            meter.bytes_scanned.add(share);
            let stored = footer.metadata().row_group(group);
            let batch_rows =
                (BATCH_BYTES * stored.num_rows() as usize / stored.total_byte_size().max(1) as usize).clamp(1, 16_384);
            let mut batches = decoding(&input.name, || {
                Ok(parquet::reader(&footer, chunks, &roots)
                    .with_row_groups(vec![group])
                    .with_batch_size(batch_rows)
                    .build()?)
            })?;
            Ok(Box::new(std::iter::from_fn(move || {
                decoding(&input.name, || Ok(batches.next().transpose()?)).transpose()
            })) as Piece)
        })
    };
    futures::stream::iter(groups).map(fetch).buffered(ahead).boxed()
}
