//! The scan of plain files as a DataFusion operator. Filters and projections run inside it, on the core that decodes.

use std::fmt;
use std::sync::Arc;

use arrow::array::{Array, AsArray, RecordBatch, RecordBatchOptions};
use arrow::compute::filter_record_batch;
use arrow::datatypes::{Fields, Schema, SchemaRef};
use datafusion::catalog::TableProvider;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{ScalarValue, Statistics};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::projection::ProjectionExprs;
use datafusion::physical_expr::utils::reassign_expr_columns;
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType, SchedulingType};
use datafusion::physical_plan::metrics::{BaselineMetrics, ExecutionPlanMetricsSet, MetricsSet, RecordOutput, Time};
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::statistics::StatisticsArgs;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties, coop};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use parking_lot::Mutex;

use super::needs::Need;
use super::{FileTable, Piece};
use crate::error::{Error, Result};
use crate::runtime::{self, batch_bytes};
#[cfg(feature = "cluster")]
use crate::storage::{FileShare, ScannedFile};

type Queue = Arc<tokio::sync::Mutex<BoxStream<'static, Result<Piece>>>>;

pub(crate) struct FileScan {
    table: Arc<FileTable>,
    files: Vec<usize>,
    /// These two are in terms of the table's columns.
    filter: Option<Arc<dyn PhysicalExpr>>,
    projection: ProjectionExprs,
    /// With one partition, rows come in the files' order.
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
    /// Some operators run their input twice. Each run has a queue, and the partitions that joined it.
    runs: Mutex<Vec<(Queue, Vec<usize>)>>,
}

impl FileScan {
    pub(super) fn new(
        table: Arc<FileTable>,
        files: Vec<usize>,
        columns: &[usize],
        filter: Option<Arc<dyn PhysicalExpr>>,
        partitions: usize,
    ) -> Result<Self> {
        let (projection, schema) =
            (ProjectionExprs::from_indices(columns, &table.schema), Arc::new(table.schema.project(columns)?));
        Ok(Self {
            table,
            files,
            filter,
            projection,
            properties: properties(schema, partitions),
            metrics: Default::default(),
            runs: Mutex::default(),
        })
    }

    fn with(&self, projection: ProjectionExprs, schema: SchemaRef, partitions: usize) -> Arc<dyn ExecutionPlan> {
        let (table, files, filter) = (Arc::clone(&self.table), self.files.clone(), self.filter.clone());
        Arc::new(Self {
            table,
            files,
            filter,
            projection,
            properties: properties(schema, partitions),
            metrics: Default::default(),
            runs: Mutex::default(),
        })
    }

    /// The same scan as one partition, which still decodes on every core.
    pub fn in_order(&self) -> Arc<dyn ExecutionPlan> {
        self.with(self.projection.clone(), self.schema(), 1)
    }

    fn partitions(&self) -> usize {
        self.properties.partitioning.partition_count()
    }

    fn exprs(&self) -> impl Iterator<Item = &Arc<dyn PhysicalExpr>> {
        self.filter.iter().chain(self.projection.iter().map(|one| &one.expr))
    }

    /// Pieces whose batches are filtered and projected.
    fn finished_pieces(&self, time: Time) -> Result<BoxStream<'static, Result<Piece>>> {
        let (table, need) = (Arc::clone(&self.table), Need::of(self.exprs()));
        let pieces = table.pieces(&self.files, &need, self.filter.as_ref(), self.partitions() == 1)?;
        let read: Fields =
            table.schema.fields().iter().filter(|field| need.field(field.name()).is_some()).cloned().collect();
        let read = Arc::new(Schema::new(read));
        let on_read = |expr: &Arc<dyn PhysicalExpr>| reassign_expr_columns(Arc::clone(expr), &read);
        let filter = self.filter.as_ref().map(on_read).transpose()?;
        let outputs = self.projection.iter().map(|one| on_read(&one.expr)).collect::<Result<Vec<_>, _>>()?;
        let schema = self.schema();
        let finish = Arc::new(move |file: usize, own: RecordBatch| -> Result<RecordBatch> {
            let (mut columns, rows) = (own.columns().to_vec(), own.num_rows());
            table.request.meter.rows_scanned.add(rows as u64);
            for (name, values) in table.stand_ins.iter().filter(|(_, values)| values.is_valid(file)) {
                let place = super::place_of(name, own.schema_ref().fields().iter().map(|field| field.name().as_str()));
                if let Some(column) =
                    place.map(|place| &mut columns[place]).filter(|column| column.null_count() == rows)
                {
                    *column = ScalarValue::try_from_array(values, file)?
                        .cast_to(column.data_type())?
                        .to_array_of_size(rows)?;
                }
            }
            for (_, values) in table.from_paths.iter().filter(|(name, _)| need.field(name).is_some()) {
                columns.push(ScalarValue::try_from_array(values, file)?.to_array_of_size(rows)?);
            }
            let mut batch = with_rows(Arc::clone(&read), columns, rows)?;
            if let Some(filter) = &filter {
                batch = filter_record_batch(&batch, filter.evaluate(&batch)?.into_array(rows)?.as_boolean())?;
            }
            let columns = outputs.iter().map(|output| output.evaluate(&batch)?.into_array(batch.num_rows()));
            with_rows(Arc::clone(&schema), columns.collect::<Result<_, _>>()?, batch.num_rows())
        });
        let finished = pieces.map_ok(move |(file, mut piece)| {
            let (finish, time) = (Arc::clone(&finish), time.clone());
            Box::new(std::iter::from_fn(move || {
                let _timer = time.timer();
                Some(piece.next()?.and_then(|own| finish(file, own)))
            })) as Piece
        });
        Ok(finished.boxed())
    }

    fn queue_for(&self, partition: usize, time: Time) -> Result<Queue> {
        let mut runs = self.runs.lock();
        let run = runs.iter().position(|(_, joined)| !joined.contains(&partition)).unwrap_or(runs.len());
        if run == runs.len() {
            let mut pieces = self.finished_pieces(time)?;
            if self.partitions() == 1 {
                let room = self.table.request.memory.limit() / 8 / runtime::cores();
                let started =
                    pieces.map_ok(move |piece| runtime::spawn(runtime::cpu(), async move { Ok(begun(piece, room)) }));
                pieces = started.try_buffered(runtime::cores() + 1).boxed();
            }
            runs.push((Arc::new(pieces.fuse().boxed().into()), Vec::new()));
        }
        runs[run].1.push(partition);
        Ok(Arc::clone(&runs[run].0))
    }
}

#[cfg(feature = "cluster")]
impl FileScan {
    pub fn files(&self) -> Vec<ScannedFile> {
        self.files
            .iter()
            .map(|file| &self.table.inputs[*file])
            .map(|input| ScannedFile {
                path: input.entry.location.clone(),
                size: input.stored_bytes(),
                can_split: false,
            })
            .collect()
    }

    /// `None` if it does not read all of these.
    pub fn only(&self, share: &[FileShare]) -> Option<Arc<dyn ExecutionPlan>> {
        let inputs = self.files.iter().map(|file| (*file, &self.table.inputs[*file]));
        let files = FileShare::pick(share, inputs, |(_, input)| &input.entry.location)?
            .into_iter()
            .map(|((file, _), _)| file)
            .collect();
        let all = Self::new(Arc::clone(&self.table), files, &[], self.filter.clone(), 1).ok()?;
        Some(all.with(self.projection.clone(), self.schema(), 1))
    }
}

fn properties(schema: SchemaRef, partitions: usize) -> Arc<PlanProperties> {
    let (equivalences, unknown) = (EquivalenceProperties::new(schema), Partitioning::UnknownPartitioning(partitions));
    let properties = PlanProperties::new(equivalences, unknown, EmissionType::Incremental, Boundedness::Bounded);
    Arc::new(properties.with_scheduling_type(SchedulingType::Cooperative))
}

pub(super) fn with_rows(schema: SchemaRef, columns: Vec<arrow::array::ArrayRef>, rows: usize) -> Result<RecordBatch> {
    Ok(RecordBatch::try_new_with_options(schema, columns, &RecordBatchOptions::new().with_row_count(Some(rows)))?)
}

/// Decodes about `room` bytes of the piece now, and leaves the rest for when it is asked for.
fn begun(mut piece: Piece, mut room: usize) -> Piece {
    let mut batches = Vec::new();
    while room > 0
        && let Some(batch) = piece.next()
    {
        room = batch.as_ref().map_or(0, |batch| room.saturating_sub(batch_bytes(batch)));
        batches.push(batch);
    }
    Box::new(batches.into_iter().chain(piece))
}

impl fmt::Debug for FileScan {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.fmt_as(DisplayFormatType::Default, f)
    }
}

impl DisplayAs for FileScan {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        let columns: Vec<_> = self.projection.iter().map(|one| one.expr.to_string()).collect();
        write!(
            f,
            "FileScan: {}, files={}, columns=[{}]",
            self.table.format().name(),
            self.files.len(),
            columns.join(", ")
        )?;
        self.filter.iter().try_for_each(|filter| write!(f, ", filter={filter}"))
    }
}

impl ExecutionPlan for FileScan {
    fn name(&self) -> &str {
        "FileScan"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        Vec::new()
    }

    fn with_new_children(
        self: Arc<Self>,
        _: Vec<Arc<dyn ExecutionPlan>>,
    ) -> datafusion::error::Result<Arc<dyn ExecutionPlan>> {
        Ok(self)
    }

    fn reset_state(self: Arc<Self>) -> datafusion::error::Result<Arc<dyn ExecutionPlan>> {
        Ok(self.with(self.projection.clone(), self.schema(), self.partitions()))
    }

    fn apply_expressions(
        &self,
        visit: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> datafusion::error::Result<TreeNodeRecursion>,
    ) -> datafusion::error::Result<TreeNodeRecursion> {
        self.exprs().try_fold(TreeNodeRecursion::Continue, |state, expr| state.visit_sibling(|| visit(expr)))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }

    fn statistics_from_inputs(
        &self,
        _: &[Arc<Statistics>],
        _: &StatisticsArgs,
    ) -> datafusion::error::Result<Arc<Statistics>> {
        let rows = self.table.statistics().map(|table| table.num_rows).unwrap_or_default();
        Ok(Arc::new(Statistics::new_unknown(&self.schema()).with_num_rows(rows)))
    }

    fn try_swapping_with_projection(
        &self,
        above: &ProjectionExec,
    ) -> datafusion::error::Result<Option<Arc<dyn ExecutionPlan>>> {
        // Merging would compute a shared part once for each use.
        let is_cheap = self.projection.iter().all(|one| {
            one.expr.placement().should_push_to_leaves()
                || one.expr.children().is_empty()
                    && !datafusion::physical_expr_common::physical_expr::is_volatile(&one.expr)
        });
        // A function that counts rows as they pass must see them in order.
        let is_pure =
            !above.expr().iter().any(|one| datafusion::physical_expr_common::physical_expr::is_volatile(&one.expr));
        (is_cheap && is_pure)
            .then(|| {
                Ok(self.with(self.projection.try_merge(above.projection_expr())?, above.schema(), self.partitions()))
            })
            .transpose()
    }

    fn execute(&self, partition: usize, _: Arc<TaskContext>) -> datafusion::error::Result<SendableRecordBatchStream> {
        let metrics = BaselineMetrics::new(&self.metrics, partition);
        let pieces =
            futures::stream::try_unfold(self.queue_for(partition, metrics.elapsed_compute().clone())?, async |queue| {
                let next = queue.lock().await.try_next().await?;
                // One piece is a long stretch of work, and other tasks may be waiting for this thread.
                runtime::give_way().await;
                Ok::<_, Error>(next.map(|piece| (futures::stream::iter(piece), queue)))
            });
        let batches = pieces.try_flatten().try_filter(|batch| futures::future::ready(batch.num_rows() > 0));
        let batches = batches.err_into().map(move |batch: datafusion::error::Result<_>| batch.record_output(&metrics));
        Ok(Box::pin(coop::cooperative(RecordBatchStreamAdapter::new(self.schema(), Box::pin(batches)))))
    }
}
