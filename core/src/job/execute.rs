//! Carries out one statement, and delivers its rows.

use std::io::Write;

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::execution::SendableRecordBatchStream;

use datafusion::physical_plan::limit::LimitStream;
use datafusion::physical_plan::memory::MemoryStream;
use datafusion::physical_plan::metrics::BaselineMetrics;
use futures::TryStreamExt;

use super::{Output, Runner, show};

use crate::engine::{Planner, Temporary};
use crate::error::Result;
use crate::export::Writing;
use crate::files::Format;
use crate::results::{ResultSet, plain_batch, plain_schema};

use crate::runtime;
use crate::sql::Action;

#[derive(Default)]
pub(super) struct Done {
    pub message: Option<String>,
    pub changed_connection: Option<String>,
    pub undo: Option<String>,
    /// The files that a load left out, and why.
    pub problems: Vec<String>,
}

impl Done {
    pub fn changing(connection: String, message: String) -> Self {
        Self { message: Some(message), changed_connection: Some(connection), ..Self::default() }
    }

    pub fn saying(message: String) -> Self {
        Self { message: Some(message), ..Self::default() }
    }
}

pub(super) struct Executor<'a> {
    pub planner: &'a Planner,
    pub runner: &'a mut Runner,
}

impl Executor<'_> {
    pub async fn execute(&mut self, action: Action) -> Result<Done> {
        let planner = self.planner;
        self.check_sandbox(&action).await?;
        if matches!(action, Action::ShowJobs) {
            planner.session.refuse_in_sandbox("list jobs")?;
        }
        let rows = match action {
            Action::Query(query) => planner.start_query(*query).await?,
            Action::Explain { analyze, query } => one_batch(show::plan(planner, *query, analyze).await?)?,
            Action::Describe(query) => one_batch(show::query_columns(planner, *query).await?)?,
            Action::DescribeTable(name) => one_batch(show::table_columns(planner, &name).await?)?,
            Action::ShowJobs => one_batch(super::schedule::listing(&planner.engine.home)?)?,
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
        let Output::Write(format, _) = self.runner.output else {
            return self.keep(rows).await.map(|()| Done::default());
        };
        let writing = self.plain_writing(format)?;
        if let Output::Write(_, out) = &mut self.runner.output {
            write_rows(planner, rows, &writing, out).await?;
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
            Action::Export(export) => self.export(export).await,
            Action::CreateSchema { name, if_not_exists } => self.create_schema(&name, if_not_exists).await,
            Action::CreateTable(create) if create.is_temporary => self.create_temporary_table(*create).await,
            Action::CreateTable(create) => match create.view.clone() {
                Some(view) => self.create_materialized(*create, view).await,
                None => self.create_table(*create).await,
            },
            Action::Load(load) => self.load(load).await,
            Action::Refresh(name) => self.refresh(&name).await,
            Action::SwitchView { name, is_on } => self.switch_view(&name, is_on).await,
            Action::Job { id, verb } => self.change_job(id, verb),
            Action::CreateView(view) if view.is_temporary => self.create_temporary_view(view).await,
            Action::CreateView(view) => self.create_view(view).await,
            Action::Insert(insert) => self.insert(insert).await,
            Action::Drop { name, is_materialized: true, .. }
                if let Err(error) = super::materialize::find_view(self.planner, &name).await
                    && error.kind != crate::ErrorKind::NotFound =>
            {
                Err(error)
            }
            Action::Drop { name, if_exists, is_view, .. } => self.drop(&name, if_exists, is_view).await,
            Action::DropSchema { name, if_exists, cascades } => self.drop_schema(&name, if_exists, cascades).await,
            Action::Alter { name, alteration } => self.alter(&name, alteration).await,
            _ => Ok(Done::default()),
        }
    }

    async fn keep(&self, mut rows: SendableRecordBatchStream) -> Result<()> {
        if let Some(sandbox) = &self.planner.session.sandbox {
            let metrics = BaselineMetrics::new(&Default::default(), 0);
            rows = Box::pin(LimitStream::new(rows, 0, Some(sandbox.max_rows as usize + 1), metrics));
        }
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
            // An agent's result is cut, and must not be taken for the whole.
            if session.sandbox.is_none() {
                session.temporaries.insert(name, Temporary::Result(Arc::downgrade(&result) as _));
            }
            result
        };
        self.runner.shared.update(|state| state.result = Some(Arc::clone(&result)));
        drain(self.planner, rows, result.schema(), |batch| result.append(batch)).await?;
        result.complete();
        Ok(())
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
    writing: &Writing,
    out: &mut (impl Write + Send),
) -> Result<()> {
    let schema = plain_schema(&rows.schema());
    // Rows that have left cannot be taken back, so they wait on disk until the types are sure.
    let held = planner
        .may_start_over()
        .then(|| ResultSet::create(String::new(), Arc::clone(&schema), &planner.engine.scratch()?))
        .transpose()?;

    if let Some(held) = &held {
        drain(planner, rows, &schema, |batch| held.append(batch)).await?;
        let mut writer = writing.writer(&schema, &mut *out)?;
        for batch in held.batches(0..held.rows(), &Vec::from_iter(0..schema.fields().len())) {
            writer.write(&batch?)?;
            runtime::give_way().await;
        }
        return writer.finish();
    }
    // Most failures come before the first row, and should not leave a header behind.
    let first = rows.try_next().await?;
    let mut writer = writing.writer(&schema, &mut *out)?;
    if let Some(first) = first {
        writer.write(&plain_batch(&first, &schema)?)?;
        planner.meter.rows.add(first.num_rows() as u64);
        drain(planner, rows, &schema, |batch| writer.write(batch)).await?;
    }
    writer.finish()
}

pub(super) async fn drain(
    planner: &Planner,
    rows: SendableRecordBatchStream,
    schema: &SchemaRef,
    mut take: impl FnMut(&RecordBatch) -> Result<()>,
) -> Result<()> {
    // The query works on its next batch while this thread writes the last.
    let fetch = |mut rows: SendableRecordBatchStream| {
        runtime::spawn(runtime::cpu(), async move { Ok(rows.try_next().await?.map(|batch| (batch, rows))) })
    };
    let mut next = fetch(rows);
    while let Some((batch, rows)) = next.await? {
        next = fetch(rows);
        take(&plain_batch(&batch, schema)?)?;
        planner.meter.rows.add(batch.num_rows() as u64);
        // A source that is always ready would otherwise never let a cancel in.
        runtime::give_way().await;
    }
    Ok(())
}
