//! `COPY … TO`, `INTO OUTFILE` and `INSERT INTO FUNCTION`. Files are written aside, and take their places once all are whole.

use std::io::{BufWriter, Write};

use datafusion::common::ScalarValue;
use datafusion::logical_expr::LogicalPlan;

use super::execute::{Done, Executor, drain};
use crate::config::Replacement;
use crate::engine::FileCall;
use crate::error::{ErrorKind, Result};
use crate::export::Writing;
use crate::files::{Compression, Format};
use crate::quantity::counted;
use crate::results::plain_schema;
use crate::runtime::Phase;
use crate::sql::Export;
use crate::storage::Location;

const OPTIONS: [&str; 14] = [
    "format",
    "structure",
    "columns",
    "compression",
    "codec",
    "header",
    "delimiter",
    "delim",
    "sep",
    "connection",
    "region",
    "access_key_id",
    "secret_access_key",
    "session_token",
];

impl Executor<'_> {
    pub async fn export(&self, export: Export) -> Result<Done> {
        let planner = self.planner;
        let call = planner.file_call(&export.function, &export.arguments).await?;
        let (writing, path) = (self.writing(&call, !export.partition_by.is_empty())?, &call.paths[0]);
        let (storage, location) = planner.file_storage(&call, path, None, true).await?;
        let mut plan = planner.plan(*export.query.clone()).await?;
        if let Some(structure) = &call.options.structure {
            plan = planner.fit_columns(plan, structure, None, |_| Ok(ScalarValue::Null))?;
        }
        let mut files = String::new();
        match (Location::parse(&location)?, export.partition_by.is_empty()) {
            (Location::Web(_), _) => return Err(Location::web_refusal()),
            (place, true) if path.ends_with('/') || matches!(place, Location::Object { key: "", .. }) => {
                return Err(ErrorKind::Invalid
                    .error(format!("{path} is a folder or a bucket"))
                    .hint("Add the name of a file."));
            }
            (_, true) if !export.replaces && storage.look_up(&location).await?.is_some() => {
                return Err(ErrorKind::AlreadyExists
                    .error(format!("{path} exists, and a file cannot be added to"))
                    .hint("COPY (…) TO replaces it."));
            }
            (Location::Disk(target), true) => {
                Replacement::sweep(&target);
                let mut replacement = Replacement::begin(&target)?;
                self.write_file(&plan, &writing, &mut replacement).await.map_err(|error| in_writing(error, path))?;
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
                    counted(
                        self.write_partitions(&export, plan, &writing, &storage, &location)
                            .await
                            .map_err(|error| in_writing(error, path))?,
                        "file"
                    )
                )
            }
        }
        Ok(Done::saying(format!("Wrote {} to {path}{files}", self.rows_done())))
    }

    fn writing(&self, call: &FileCall, is_partitioned: bool) -> Result<Writing> {
        let (path, options) = (&call.paths[0], &call.options);
        match (call.named.iter().find(|name| !OPTIONS.contains(&name.as_str())), &call.paths[..]) {
            (Some(name), _) => {
                return Err(ErrorKind::Unsupported.error(format!("The option {name} is only for reading")));
            }
            (_, [_, _, ..]) => return Err(ErrorKind::Invalid.error("Rows are written to one path, not to a list")),
            _ if options.delimiter == Some(b'"') => {
                return Err(ErrorKind::Invalid.error("The quote cannot also be the delimiter"));
            }
            _ => {}
        }
        let format = options.format.or(Format::of_path(path)).or(is_partitioned.then_some(Format::Parquet));
        let format = format.ok_or_else(|| {
            ErrorKind::Invalid
                .error(format!("The name does not show a format: {path}"))
                .hint("Add (FORMAT csv), or an extension.")
        })?;
        let mut writing = Writing {
            has_header: options.has_header.unwrap_or(true),
            delimiter: options.delimiter,
            has_backslashes: options.has_backslashes,
            is_stream: call.is_stream || path.ends_with(".arrows"),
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

    async fn write_file(&self, plan: &LogicalPlan, writing: &Writing, file: impl Write + Send) -> Result<()> {
        let rows = self.planner.start(plan, Phase::Writing).await?;
        let schema = plain_schema(&rows.schema());
        let mut writer = writing.writer(&schema, BufWriter::new(file))?;
        drain(self.planner, rows, &schema, |batch| writer.write(batch)).await?;
        writer.finish()
    }
}

/// A full disk does not say which file it stopped.
fn in_writing(error: crate::Error, path: &str) -> crate::Error {
    if error.message.starts_with("Cannot read")
        || error.message.contains(&format!("Cannot write {path}"))
        || !error.message.contains("os error")
    {
        error
    } else {
        error.context(format!("Cannot write {path}"))
    }
}
