//! Plans a scan: which manifests, which files, and which deletes apply to each.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use arrow::datatypes::{Schema, SchemaRef};
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::stats::Precision;
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{DFSchema, Statistics};
use datafusion::logical_expr::expr_rewriter::unnormalize_cols;
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;

use super::bounds::Container;
use super::conjunct::Conjunct;
use super::deletes::DeleteIndex;
use super::prune::Pruner;
use super::{FileTask, Scan, ScanExec};
use crate::error::{ErrorKind, Result};
use crate::iceberg::manifest::{self, Content};
use crate::iceberg::read::Wanted;
use crate::iceberg::table::{AsOf, Table};
use crate::iceberg::types::{is_readable, query_field};

/// Choosing a plan reads no more than these.
const SAMPLED_MANIFESTS: usize = 32;

#[derive(Debug)]
pub(crate) struct IcebergProvider {
    pub(super) table: Arc<Table>,
    pub(super) snapshot_id: Option<i64>,
    pub(super) columns: Vec<Wanted>,
    pub(super) schema: SchemaRef,
    pub(super) uses_statistics: bool,
    /// The paths of the only data files to read.
    pub(super) only: Option<HashSet<String>>,
}

impl IcebergProvider {
    pub fn new(table: Arc<Table>, as_of: &AsOf, uses_statistics: bool) -> Result<Self> {
        let (snapshot, fields) = table.resolve(as_of)?;
        Ok(Self::with_fields(
            Arc::clone(&table),
            snapshot.map(|snapshot| snapshot.snapshot_id),
            fields,
            uses_statistics,
        ))
    }

    pub(super) fn with_fields(
        table: Arc<Table>,
        snapshot_id: Option<i64>,
        fields: &[::iceberg::spec::NestedFieldRef],
        uses_statistics: bool,
    ) -> Self {
        let schema = Arc::new(Schema::new(fields.iter().map(|field| query_field(field)).collect::<Vec<_>>()));
        Self {
            snapshot_id,
            columns: fields.iter().map(Wanted::new).collect(),
            schema,
            table,
            uses_statistics,
            only: None,
        }
    }

    /// A snapshot and its parent, both with the snapshot's columns, and only the files that differ between them.
    pub async fn around_commit(table: Arc<Table>, as_of: &AsOf) -> Result<(Self, Self)> {
        let (after, before) =
            (Self::new(Arc::clone(&table), as_of, true)?, Self::new(Arc::clone(&table), as_of, true)?);
        let parent = table.resolve(as_of)?.0.and_then(|snapshot| snapshot.parent_snapshot_id);
        if parent.is_some_and(|id| table.metadata.snapshot(id).is_none()) {
            return Err(ErrorKind::NotFound
                .error("The snapshot before this one has expired, so there is nothing to compare it with"));
        }
        let before = Self { snapshot_id: parent, ..before };
        let (new, old) = tokio::try_join!(after.deletes_by_file(), before.deletes_by_file())?;
        let unlike = |these: &HashMap<String, u64>, those: &HashMap<String, u64>| {
            Some(
                these
                    .iter()
                    .filter(|(path, deletes)| those.get(*path) != Some(deletes))
                    .map(|(path, _)| path.clone())
                    .collect(),
            )
        };
        Ok((Self { only: unlike(&new, &old), ..after }, Self { only: unlike(&old, &new), ..before }))
    }

    pub fn table(&self) -> &Table {
        &self.table
    }

    /// Changes when its rows or columns do, and not when they are only compacted.
    pub fn state(&self) -> u64 {
        let metadata = &self.table.metadata;
        let last_change =
            metadata.ancestry().find(|snapshot| !snapshot.is_compaction()).map(|snapshot| snapshot.snapshot_id);
        let snapshot = last_change.filter(|_| self.snapshot_id == metadata.current_snapshot_id).or(self.snapshot_id);
        crate::naming::hash((
            &metadata.uuid,
            snapshot,
            Vec::from_iter(self.columns.iter().map(|column| (column.field.to_string(), column.field.id))),
        ))
    }

    pub fn reads_nothing(&self) -> bool {
        self.only.as_ref().is_some_and(HashSet::is_empty)
    }

    /// Each data file's path, and a hash of the delete files that may touch it.
    async fn deletes_by_file(&self) -> Result<HashMap<String, u64>> {
        let table = &self.table;
        let Some(snapshot) = self.snapshot_id.and_then(|id| table.metadata.snapshot(id)) else {
            return Ok(HashMap::new());
        };
        let files = manifest::load_files(table, manifest::load_list(table, snapshot).await?.to_vec()).await?;
        let (data, deletes): (Vec<_>, _) = files.into_iter().partition(|file| file.content == Content::Data);
        let index = DeleteIndex::new(&table.metadata, deletes)?;
        Ok(data.iter().map(|file| (file.path.clone(), index.applicable(file).fingerprint())).collect())
    }

    fn readable_column(&self, index: usize) -> Result<Wanted> {
        let field = &self.columns[index].field;
        if is_readable(field) {
            return Ok(self.columns[index].clone());
        }
        let declared = self.table.metadata.type_name(field);
        Err(ErrorKind::Unsupported
            .error(format!("Column {} has the type {declared}, which cannot be read", field.name))
            .hint(format!("The other columns can: SELECT * EXCLUDE (\"{}\").", field.name)))
    }

    /// Rough figures for ordering joins. Those of a table with many manifests come from a sample of them.
    pub async fn estimate(&self) -> Result<Option<Statistics>> {
        if !self.uses_statistics {
            return Ok(None);
        }
        let mut statistics = Statistics::new_unknown(&self.schema).with_num_rows(Precision::Inexact(0));
        let Some(snapshot) = self.snapshot_id.and_then(|id| self.table.metadata.snapshot(id)) else {
            return Ok(Some(statistics));
        };
        let list = manifest::load_list(&self.table, snapshot).await?;
        let data: Vec<_> = list.iter().filter(|manifest| !manifest.holds_deletes).collect();
        let step = data.len().div_ceil(SAMPLED_MANIFESTS).max(1);
        let sample = data.iter().enumerate().filter(|(index, _)| index % step == 0 || index + 1 == data.len());
        let files =
            manifest::load_files(&self.table, sample.map(|(_, manifest)| Arc::clone(manifest)).collect()).await?;
        statistics.num_rows = Precision::Inexact(files.iter().map(|file| file.rows as usize).sum::<usize>() * step);
        let has_order = |column: &Wanted| column.data_type.is_numeric() || column.data_type.is_temporal();
        for (column, figures) in
            self.columns.iter().zip(&mut statistics.column_statistics).filter(|(column, _)| has_order(column))
        {
            let sample = files.iter().step_by(files.len().div_ceil(64).max(1)).chain(files.last());
            let (lower, upper): (Vec<_>, Vec<_>) = sample
                .map(|file| file.bounds(&self.table.metadata, column))
                .map(|bounds| (bounds.lower, bounds.upper))
                .unzip();
            figures.min_value = lower
                .into_iter()
                .flatten()
                .reduce(|a, b| if b < a { b } else { a })
                .map_or(Precision::Absent, Precision::Inexact);
            figures.max_value = upper
                .into_iter()
                .flatten()
                .reduce(|a, b| if b > a { b } else { a })
                .map_or(Precision::Absent, Precision::Inexact);
        }
        Ok(Some(statistics))
    }

    /// False when in doubt.
    pub async fn has_no_nulls(&self, column: &str) -> Result<bool> {
        let (table, column) = (&self.table, &self.columns[self.schema.index_of(column)?]);
        let snapshot = self.snapshot_id.and_then(|id| table.metadata.snapshot(id));
        let Some(snapshot) = snapshot.filter(|_| self.uses_statistics) else { return Ok(false) };
        let list = manifest::load_list(table, snapshot).await?;
        let data: Vec<_> = list.iter().filter(|manifest| !manifest.holds_deletes).cloned().collect();
        if data.len() > SAMPLED_MANIFESTS {
            return Ok(false);
        }
        let files = manifest::load_files(table, data).await?;
        Ok(files.iter().all(|file| file.bounds(&table.metadata, column).nulls == Some(0)))
    }

    /// The rows of the files that `filters` do not rule out. `None` when in doubt.
    pub async fn rows_at_most(&self, state: &dyn Session, filters: &[Expr]) -> Result<Option<u64>> {
        if !self.uses_statistics {
            return Ok(None);
        }
        let filters = unnormalize_cols(filters.iter().cloned());
        let (files, _) = self.plan_files(&self.unplanned(state, Some(&Vec::new()), &filters, None)?).await?;
        Ok(files
            .iter()
            .try_fold(0u64, |rows, task| rows.checked_add(task.file.rows).filter(|_| task.file.has_row_count)))
    }

    /// A scan that has no files yet.
    fn unplanned(
        &self,
        state: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Scan> {
        let mut indices = projection.cloned().unwrap_or_else(|| (0..self.columns.len()).collect());
        let output = Arc::new(self.schema.project(&indices)?);
        for column in filters.iter().flat_map(Expr::column_refs) {
            let index = self.schema.index_of(&column.name)?;
            if !indices.contains(&index) {
                indices.push(index);
            }
        }
        let schema = Arc::new(self.schema.project(&indices)?);
        let logical_schema = DFSchema::try_from(Arc::clone(&schema))?;
        let filter = conjunction(filters.iter().cloned())
            .map(|filter| state.create_physical_expr(filter, &logical_schema))
            .transpose()?;
        let conjuncts = filter.as_ref().map_or(Ok(Vec::new()), |filter| Conjunct::split(filter, &schema))?;
        Ok(Scan {
            table: Arc::clone(&self.table),
            columns: indices.iter().map(|index| self.readable_column(*index)).collect::<Result<_>>()?,
            schema,
            output,
            filter,
            conjuncts: conjuncts.into(),
            files: Vec::new(),
            limit,
            uses_statistics: self.uses_statistics,
        })
    }

    /// The files to read, and how many were ruled out.
    async fn plan_files(&self, scan: &Scan) -> Result<(Vec<FileTask>, u64)> {
        let table = &self.table;
        let Some(snapshot) = self.snapshot_id.and_then(|id| table.metadata.snapshot(id)) else {
            return Ok((Vec::new(), 0));
        };
        let list = manifest::load_list(table, snapshot).await?;
        // Delete manifests have partition summaries too, and only delete inside those partitions.
        let filter = scan.filter.as_ref().filter(|_| scan.uses_statistics);
        let mut may_match = filter.into_iter().flat_map(|filter| Pruner::new(scan, &list).may_match(filter));
        let (manifests, skipped): (_, Vec<_>) = list.iter().cloned().partition(|_| may_match.next().unwrap_or(true));
        let skipped_files = skipped
            .iter()
            .filter(|manifest| !manifest.holds_deletes)
            .filter_map(|manifest| manifest.live_files())
            .sum::<i64>();

        let (mut data, deletes): (Vec<_>, _) =
            manifest::load_files(table, manifests).await?.into_iter().partition(|file| file.content == Content::Data);
        data.retain(|file| self.only.as_ref().is_none_or(|only| only.contains(&file.path)));
        let (may_match, must_match) = match (&scan.filter, Pruner::new(scan, &data)) {
            (Some(filter), pruner) if scan.uses_statistics => (pruner.may_match(filter), pruner.must_match(filter)),
            (filter, _) => (vec![true; data.len()], vec![filter.is_none(); data.len()]),
        };
        let index = DeleteIndex::new(&table.metadata, deletes)?;
        let task = |place: usize| FileTask {
            file: Arc::clone(&data[place]),
            deletes: index.applicable(&data[place]),
            all_rows_match: must_match[place],
            part: (0, 1),
        };
        let mut tasks: Vec<_> = (0..data.len()).filter(|place| may_match[*place]).map(task).collect();
        let pruned = skipped_files as u64 + (data.len() - tasks.len()) as u64;
        // Oldest first, so that a preview starts where the table does.
        tasks.sort_by_key(|task| task.file.sequence_number);
        if let Some(limit) = scan.limit.filter(|_| scan.uses_statistics) {
            let mut sure_rows = 0;
            let enough = tasks.iter().position(|task| {
                sure_rows += if task.keeps_every_row() { task.file.rows } else { 0 };
                sure_rows >= limit as u64
            });
            tasks.truncate(enough.map_or(usize::MAX, |last| last + 1));
        }
        Ok((tasks, pruned))
    }
}

#[async_trait]
impl TableProvider for IcebergProvider {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> datafusion::error::Result<Vec<TableProviderFilterPushDown>> {
        exact_pushdown(filters)
    }

    async fn scan(
        &self,
        state: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> datafusion::error::Result<Arc<dyn ExecutionPlan>> {
        let mut scan = self.unplanned(state, projection, filters, limit)?;
        let (files, pruned) = self.plan_files(&scan).await?;
        self.table.meter.files_pruned.add(pruned);
        scan.files = files;
        Ok(Arc::new(ScanExec::new(scan, state.config().target_partitions())))
    }
}

/// A scan applies every filter that depends on nothing but its row.
pub(crate) fn exact_pushdown(filters: &[&Expr]) -> datafusion::error::Result<Vec<TableProviderFilterPushDown>> {
    let support = |filter: &&Expr| {
        let has_subquery = filter.exists(|part| {
            Ok(matches!(
                part,
                Expr::ScalarSubquery(_) | Expr::InSubquery(_) | Expr::Exists(_) | Expr::OuterReferenceColumn(..)
            ))
        })?;
        Ok(if has_subquery || filter.is_volatile() {
            TableProviderFilterPushDown::Unsupported
        } else {
            TableProviderFilterPushDown::Exact
        })
    };
    filters.iter().map(support).collect()
}
