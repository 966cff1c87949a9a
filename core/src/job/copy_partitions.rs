//! Writes a file for each partition.

use std::collections::HashSet;
use std::io::BufWriter;
use std::sync::Arc;

use arrow::array::{Array, RecordBatch};
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, Sort, SortExpr};
use futures::{StreamExt, TryStreamExt};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::execute::{Executor, drain};
use crate::error::{ErrorKind, Result};
use crate::export::{RowWriter, Writing};
use crate::files::Compression;
use crate::results::plain_schema;
use crate::results::text::{self, Style};
use crate::runtime::Phase;
use crate::sql::{Export, OldPartitions, names};
use crate::storage::{Location, Storage};

const PARTITION_ID: &str = "{_partition_id}";
const DELETES_IN_FLIGHT: usize = 8;
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

/// A file in the scratch folder, and where it belongs.
type Staged = (tempfile::TempPath, String);

impl Executor<'_> {
    /// A file for each value of the partition columns, in Hive's folders or under a name with `{_partition_id}`.
    pub(super) async fn write_partitions(
        &self,
        export: &Export,
        plan: LogicalPlan,
        writing: &Writing,
        storage: &Storage,
        target: &str,
    ) -> Result<u64> {
        let known: Vec<_> = plan.schema().fields().iter().map(|field| field.name().clone()).collect();
        let place =
            |name| names::matching(name, &known).and_then(|found| known.iter().position(|other| other == found));
        let missing = |name: &crate::sql::ast::Ident| {
            ErrorKind::NotFound
                .error(format!("There is no column {name} to partition by"))
                .suggest(&name.value, &known)
                .at(name.span.start)
        };
        let keys = export
            .partition_by
            .iter()
            .map(|name| place(name).ok_or_else(|| missing(name)))
            .collect::<Result<Vec<_>>>()?;
        if keys.iter().collect::<HashSet<_>>().len() < keys.len() {
            return Err(ErrorKind::Invalid.error("A column to partition by is given twice"));
        }
        let (is_named, folder) = (target.contains(PARTITION_ID), format!("{}/", target.trim_end_matches('/')));
        let kept: Vec<_> = (0..known.len()).filter(|column| is_named || !keys.contains(column)).collect();
        if kept.is_empty() {
            return Err(ErrorKind::Invalid.error("Partitioning by every column would leave the files empty"));
        }
        let mut stale = if is_named { Vec::new() } else { storage.walk(&folder, usize::MAX).await? };
        stale.retain(|entry| {
            entry
                .location
                .strip_prefix(&folder)
                .and_then(|rest| rest.split_once('/'))
                .is_some_and(|(first, _)| first.contains('='))
        });
        if let Some(linked) = stale.iter().find(|entry| is_elsewhere(&folder, &entry.location)) {
            return Err(ErrorKind::Invalid
                .error(format!("{} is reached through a link, and is not replaced", linked.location))
                .hint("Remove the link first."));
        }
        let refuses_old = export.old_partitions == OldPartitions::Refuse;
        if !stale.is_empty() && refuses_old {
            return Err(ErrorKind::AlreadyExists
                .error(format!("{target} already holds partitions"))
                .hint("Add OVERWRITE to the options to replace them all."));
        }
        let extension = [Some(writing.format.extension()), writing.compression.map(Compression::extension)];
        let extension = extension.into_iter().flatten().collect::<Vec<_>>().join(".");
        let location_of = |values: &[arrow::array::StringArray]| {
            let value = |texts: &arrow::array::StringArray| {
                if texts.is_null(0) {
                    "__HIVE_DEFAULT_PARTITION__".into()
                } else {
                    utf8_percent_encode(texts.value(0), ESCAPED).to_string()
                }
            };
            if is_named {
                return target.replace(
                    PARTITION_ID,
                    &values.iter().map(value).collect::<Vec<_>>().join("+").replace("..", "%2E%2E"),
                );
            }
            let folders: String = keys
                .iter()
                .zip(values)
                .map(|(key, texts)| format!("{}={}/", utf8_percent_encode(&known[*key], ESCAPED), value(texts)))
                .collect();
            format!("{folder}{folders}data_0.{extension}")
        };

        let columns = plan.schema().columns();
        let sorted = sorted_first_by(
            plan,
            keys.iter().map(|key| Expr::Column(columns[*key].clone()).sort(true, true)).collect(),
        )?;
        let (rows, scratch) = (self.planner.start(&sorted, Phase::Writing).await?, self.planner.engine.scratch()?);
        let (schema, mut staged, mut open) =
            (plain_schema(&rows.schema()), Vec::<Staged>::new(), None::<Box<dyn RowWriter>>);
        let write = |batch: &RecordBatch| {
            let (key_columns, rest) = (batch.project(&keys)?, batch.project(&kept)?);
            for run in arrow::compute::partition(key_columns.columns())?.ranges() {
                let location = location_of(&text::columns(&key_columns.slice(run.start, 1), Style::Exchange)?);
                if staged.last().is_none_or(|(_, last)| *last != location) {
                    open.take().map(|mut writer| writer.finish()).transpose()?;
                    let (file, path) = tempfile::NamedTempFile::new_in(scratch.path())?.into_parts();
                    open = Some(writing.writer(rest.schema_ref(), BufWriter::new(file))?);
                    staged.push((path, location));
                }
                open.iter_mut().try_for_each(|writer| writer.write(&rest.slice(run.start, run.len())))?;
            }
            Ok(())
        };
        drain(self.planner, rows, &schema, write).await?;
        open.map(|mut writer| writer.finish()).transpose()?;

        for (_, location) in staged.iter().filter(|_| is_named && refuses_old) {
            if storage.look_up(location).await?.is_some() {
                return Err(ErrorKind::AlreadyExists
                    .error(format!("{location} exists"))
                    .hint("COPY (…) TO with OVERWRITE replaces it."));
            }
        }
        self.planner.begin_commit()?;
        let fresh: HashSet<_> = staged.iter().map(|(_, location)| location.clone()).collect();
        storage.upload_all(staged).await?;
        let folder_of = |location: &str| location.rsplit_once('/').map(|(folder, _)| folder.to_owned());
        let refilled: HashSet<_> = fresh.iter().map(|location| folder_of(location)).collect();
        stale.retain(|entry| {
            !fresh.contains(&entry.location)
                && (export.old_partitions == OldPartitions::Remove || refilled.contains(&folder_of(&entry.location)))
        });
        futures::stream::iter(stale)
            .map(Ok)
            .try_for_each_concurrent(DELETES_IN_FLIGHT, async |entry| storage.delete(&entry.location).await)
            .await?;
        Ok(fresh.len() as u64)
    }
}

/// Within equal `keys`, the rows keep the order that the query gave them.
fn sorted_first_by(plan: LogicalPlan, keys: Vec<SortExpr>) -> Result<LogicalPlan> {
    let own_order = match &plan {
        LogicalPlan::Sort(sort) => sort.expr.clone(),
        LogicalPlan::Limit(limit) if let LogicalPlan::Sort(sort) = &*limit.input => sort.expr.clone(),
        // The query is sorted by a column that it does not give.
        LogicalPlan::Projection(above)
            if let LogicalPlan::Sort(sort) = &*above.input
                && above.expr.iter().all(|expr| matches!(expr, Expr::Column(_))) =>
        {
            let sort = LogicalPlan::Sort(Sort {
                expr: [keys, sort.expr.clone()].concat(),
                input: Arc::clone(&sort.input),
                fetch: None,
            });
            return Ok(LogicalPlanBuilder::from(sort).project(above.expr.clone())?.build()?);
        }
        _ => Vec::new(),
    };
    Ok(LogicalPlanBuilder::from(plan).sort([keys, own_order].concat())?.build()?)
}

/// Whether a link leads from `folder` to a file that lies somewhere else.
fn is_elsewhere(folder: &str, file: &str) -> bool {
    let real = |location| {
        if let Ok(Location::Disk(path)) = Location::parse(location) { path.canonicalize().ok() } else { None }
    };
    real(folder).zip(real(file)).is_some_and(|(folder, file)| !file.starts_with(folder))
}
