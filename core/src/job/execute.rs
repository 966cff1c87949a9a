//! Carries out one statement, and delivers its rows.

use std::io::{BufWriter, Write};

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::execution::SendableRecordBatchStream;

use datafusion::physical_plan::memory::MemoryStream;
use futures::TryStreamExt;

use super::{Output, Runner, show};
use crate::config::{Replacement, expand_home};
use crate::engine::{Planner, Temporary};
use crate::error::Result;
use crate::export::{Format, Writing};
use crate::results::{ResultSet, plain_batch, plain_schema};
use crate::runtime::Phase;
use crate::sql::Action;
use crate::sql::ast::Query;

#[derive(Default)]
pub(super) struct Done {
    pub message: Option<String>,
    pub changed_connection: Option<String>,
}

impl Done {
    pub fn saying(message: String) -> Self {
        Self { message: Some(message), changed_connection: None }
    }
}

pub(super) struct Executor<'a> {
    pub planner: &'a Planner,
    pub runner: &'a mut Runner,
}

impl Executor<'_> {
    pub async fn execute(&mut self, action: Action) -> Result<Done> {
        let planner = self.planner;
        let rows = match action {
            Action::Query(query) => planner.start_query(*query).await?,
            Action::Explain { analyze, query } => one_batch(show::plan(planner, *query, analyze).await?)?,
            Action::Describe(query) => one_batch(show::query_columns(planner, *query).await?)?,
            Action::DescribeTable(name) => one_batch(show::table_columns(planner, &name).await?)?,
            Action::ShowConnections => one_batch(show::connections(planner)?)?,
            Action::ShowSchemas(within) => one_batch(show::schemas(planner, within).await?)?,
            Action::ShowTables(within) => one_batch(show::tables(planner, within).await?)?,
            other => {
                let done = self.change(other).await?;
                if let Output::Write(Format::Json, out) = &mut self.runner.output {
                    out.write_all(b"[]\n").and_then(|()| out.flush())?;
                }
                return Ok(done);
            }
        };
        match &mut self.runner.output {
            Output::Write(format, out) => write_rows(planner, rows, *format, out).await?,
            Output::Keep => self.keep(rows).await?,
        }
        Ok(Done::default())
    }

    async fn change(&mut self, action: Action) -> Result<Done> {
        match action {
            Action::Use(name) => {
                let place = self.planner.place(&name).await?;
                self.runner.session.lock().place = place.clone();
                Ok(Done::saying(format!("Using {place}")))
            }
            Action::Set { setting, value } => {
                self.runner.session.lock().set(&setting, &value)?;
                Ok(Done::saying(format!("Set {setting} to {value}")))
            }
            Action::Copy { query, path, format } => self.copy(*query, &path, format.as_deref()).await,
            Action::CreateSchema { name, if_not_exists } => self.create_schema(&name, if_not_exists).await,
            Action::CreateTable(create) if create.is_temporary => self.create_temporary_table(*create).await,
            Action::CreateTable(create) => self.create_table(*create).await,
            Action::CreateTemporaryView { name, or_replace, query } => {
                self.create_temporary_view(&name, or_replace, query).await
            }
            Action::Insert(insert) => self.insert(insert).await,
            Action::Drop { name, if_exists, is_view } => self.drop(&name, if_exists, is_view).await,
            _ => Ok(Done::default()),
        }
    }

    async fn keep(&self, rows: SendableRecordBatchStream) -> Result<()> {
        let result = {
            let mut session = self.runner.session.lock();
            session
                .temporaries
                .retain(|_, temporary| !matches!(temporary, Temporary::Result(result) if result.strong_count() == 0));
            // A name that the user has taken is passed over.
            let name = loop {
                session.results_kept += 1;
                let name = format!("result_{}", session.results_kept);
                if !session.temporaries.contains_key(&name) {
                    break name;
                }
            };
            let result =
                ResultSet::create(name.clone(), plain_schema(&rows.schema()), &self.planner.engine.scratch()?)?;
            session.temporaries.insert(name, Temporary::Result(Arc::downgrade(&result) as _));
            result
        };
        self.runner.shared.update(|state| state.result = Some(Arc::clone(&result)));
        drain(self.planner, rows, result.schema(), |batch| result.append(batch)).await?;
        result.complete();
        Ok(())
    }

    async fn copy(&self, query: Query, path: &str, format: Option<&str>) -> Result<Done> {
        let format = Format::for_path(path, format)?;
        let plan = self.planner.plan(query).await?;
        let replacement = Replacement::begin(&expand_home(path))?;
        let mut out = BufWriter::new(replacement.file());
        write_rows(self.planner, self.planner.start(&plan, Phase::Writing).await?, format, &mut out).await?;
        drop(out);
        self.planner.begin_commit()?;
        replacement.finish()?;
        Ok(Done::saying(format!("Wrote {} to {path}", self.rows_done())))
    }

    pub fn rows_done(&self) -> String {
        crate::quantity::counted(self.planner.meter.rows.get(), "row")
    }
}

fn one_batch(batch: RecordBatch) -> Result<SendableRecordBatchStream> {
    let schema = batch.schema();
    Ok(Box::pin(MemoryStream::try_new(vec![batch], schema, None)?))
}

async fn write_rows(
    planner: &Planner,
    mut rows: SendableRecordBatchStream,
    format: Format,
    out: &mut (impl Write + Send),
) -> Result<()> {
    // Most failures come before the first row, and should not leave a header behind.
    let (schema, first) = (plain_schema(&rows.schema()), rows.try_next().await?);
    let mut writer = Writing::new(format).writer(&schema, &mut *out)?;
    if let Some(first) = first {
        writer.write(&plain_batch(&first, &schema)?)?;
        planner.meter.rows.add(first.num_rows() as u64);
        drain(planner, rows, &schema, |batch| writer.write(batch)).await?;
    }
    writer.finish()?;
    drop(writer);
    Ok(out.flush()?)
}

pub(super) async fn drain(
    planner: &Planner,
    mut rows: SendableRecordBatchStream,
    schema: &SchemaRef,
    mut take: impl FnMut(&RecordBatch) -> Result<()>,
) -> Result<()> {
    while let Some(batch) = rows.try_next().await? {
        take(&plain_batch(&batch, schema)?)?;
        planner.meter.rows.add(batch.num_rows() as u64);
        // A source that is always ready would otherwise never let a cancel in.
        tokio::task::yield_now().await;
    }
    Ok(())
}
