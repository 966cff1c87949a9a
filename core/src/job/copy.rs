//! `COPY … TO`, `INTO OUTFILE` and `INSERT INTO FUNCTION`. Files are written aside, and take their places once all are whole.

use std::io::BufWriter;

use arrow::array::{Array, RecordBatch};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder};
use futures::{StreamExt, TryStreamExt};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::execute::{Done, Executor, drain};
use crate::config::Replacement;
use crate::engine::{FileCall, fit_columns};
use crate::error::{ErrorKind, Result};
use crate::export::{RowWriter, Writing};
use crate::files::{Compression, Format};
use crate::quantity::counted;
use crate::results::plain_schema;
use crate::results::text::{self, Style};
use crate::runtime::Phase;
use crate::sql::{Export, names};
use crate::storage::{Location, Storage};

const PARTITION_ID: &str = "{_partition_id}";
const UPLOADS_IN_FLIGHT: usize = 8;
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

/// A file in the scratch folder, and where it belongs.
type Staged = (tempfile::TempPath, String);

impl Executor<'_> {
    pub async fn export(&self, export: Export) -> Result<Done> {
        let planner = self.planner;
        let call = planner.file_call(&export.function, &export.arguments).await?;
        let (writing, path) = (self.writing(&call, !export.partition_by.is_empty())?, &call.paths[0]);
        let (storage, location) = planner.file_storage(&call, path, None, true).await?;
        let mut plan = planner.plan(*export.query.clone()).await?;
        if let Some(structure) = &call.options.structure {
            plan = fit_columns(plan, structure, None, |_| Ok(ScalarValue::Null))?;
        }
        let mut files = String::new();
        match (Location::parse(&location)?, export.partition_by.is_empty()) {
            (Location::Web(_), _) => return Err(Location::web_refusal()),
            (_, true) if !export.replaces && storage.look_up(&location).await?.is_some() => {
                return Err(ErrorKind::AlreadyExists
                    .error(format!("{path} exists, and a file cannot be added to"))
                    .hint("COPY (…) TO replaces it."));
            }
            (Location::Disk(target), true) => {
                let replacement = Replacement::begin(&target)?;
                self.write_file(&plan, &writing, replacement.file()).await.map_err(|error| in_writing(error, path))?;
                planner.begin_commit()?;
                replacement.finish()?;
            }
            (_, true) => {
                let file = tempfile::NamedTempFile::new_in(planner.engine.scratch()?.path())?;
                self.write_file(&plan, &writing, file.as_file()).await.map_err(|error| in_writing(error, path))?;
                planner.begin_commit()?;
                storage.upload(file.into_temp_path(), &location).await?;
            }
            (_, false) => {
                files = format!(
                    " in {}",
                    counted(self.write_partitions(&export, plan, &writing, &storage, &location).await?, "file")
                )
            }
        }
        Ok(Done::saying(format!("Wrote {} to {path}{files}", self.rows_done())))
    }

    fn writing(&self, call: &FileCall, is_partitioned: bool) -> Result<Writing> {
        let (path, options) = (&call.paths[0], &call.options);
        let format = options.format.or(Format::of_path(path)).or(is_partitioned.then_some(Format::Parquet));
        let format = format.ok_or_else(|| {
            ErrorKind::Invalid
                .error(format!("The name does not show a format: {path}"))
                .hint("Add (FORMAT csv), or an extension.")
        })?;
        let mut writing = Writing {
            has_header: options.has_header.unwrap_or(true),
            delimiter: options.delimiter,
            compression: Compression::of_path(path),
            ..self.plain_writing(format)?
        };
        match (&call.compression, format) {
            (Some(codec), Format::Parquet) => {
                writing.parquet_codec = Some(crate::iceberg::write::parquet_codec(codec)?)
            }
            (Some(name), _) => writing.compression = Compression::named(name)?,
            (None, _) => {}
        }
        if path.to_lowercase().ends_with(".zip")
            || (writing.compression.is_some() && matches!(format, Format::Parquet | Format::Xlsx))
        {
            return Err(ErrorKind::Unsupported
                .error(format!("Cannot write {path}"))
                .hint("Text formats take .gz, .zst, .bz2, .xz or .lz4. Parquet and xlsx are compressed inside."));
        }
        Ok(writing)
    }

    pub fn plain_writing(&self, format: Format) -> Result<Writing> {
        Ok(Writing {
            room: self.planner.engine.memory().limit() / 8,
            scratch: Some(self.planner.engine.scratch()?.path().into()),
            ..Writing::new(format)
        })
    }

    async fn write_file(&self, plan: &LogicalPlan, writing: &Writing, file: &std::fs::File) -> Result<()> {
        let rows = self.planner.start(plan, Phase::Writing).await?;
        let schema = plain_schema(&rows.schema());
        let mut writer = writing.writer(&schema, BufWriter::new(file))?;
        drain(self.planner, rows, &schema, |batch| writer.write(batch)).await?;
        writer.finish()
    }

    /// A file for each value of the partition columns, in Hive's folders or under a name with `{_partition_id}`.
    async fn write_partitions(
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
        let (is_named, folder) = (target.contains(PARTITION_ID), format!("{}/", target.trim_end_matches('/')));
        let kept: Vec<_> = (0..known.len()).filter(|column| is_named || !keys.contains(column)).collect();
        if kept.is_empty() {
            return Err(ErrorKind::Invalid.error("Partitioning by every column would leave the files empty"));
        }
        let own_start = format!("{folder}{}=", utf8_percent_encode(&known[keys[0]], ESCAPED));
        let mut stale = if is_named { Vec::new() } else { storage.walk(&folder, usize::MAX).await? };
        stale.retain(|entry| entry.location.starts_with(&own_start));
        if !stale.is_empty() && !export.overwrites {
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
        let sorted = LogicalPlanBuilder::from(plan)
            .sort(keys.iter().map(|key| Expr::Column(columns[*key].clone()).sort(true, true)))?
            .build()?;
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

        for (_, location) in staged.iter().filter(|_| is_named && !export.overwrites) {
            if storage.look_up(location).await?.is_some() {
                return Err(ErrorKind::AlreadyExists
                    .error(format!("{location} exists"))
                    .hint("COPY (…) TO with OVERWRITE replaces it."));
            }
        }
        self.planner.begin_commit()?;
        let fresh: std::collections::HashSet<_> = staged.iter().map(|(_, location)| location.clone()).collect();
        futures::stream::iter(staged)
            .map(Ok)
            .try_for_each_concurrent(UPLOADS_IN_FLIGHT, async |(file, location)| storage.upload(file, &location).await)
            .await?;
        stale.retain(|entry| !fresh.contains(&entry.location));
        futures::stream::iter(stale)
            .map(Ok)
            .try_for_each_concurrent(UPLOADS_IN_FLIGHT, async |entry| storage.delete(&entry.location).await)
            .await?;
        Ok(fresh.len() as u64)
    }
}

/// A full disk does not say which file it stopped.
fn in_writing(error: crate::Error, path: &str) -> crate::Error {
    if error.message.starts_with("Cannot") || !error.message.contains("os error") {
        error
    } else {
        error.context(format!("Cannot write {path}"))
    }
}
