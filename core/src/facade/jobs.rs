//! Work that goes on by itself or elsewhere: scheduled jobs, and clusters.

use std::sync::Arc;

use super::Lakelens;
use crate::config::{Jobs, Stored};
use crate::engine::{ClusterRole, Planner, TableName, serve_cluster};
use crate::error::Result;
use crate::job::watch::Watcher;
use crate::job::{Caller, Output, Task, materialize};

impl Lakelens {
    pub fn watch(&self) -> Watcher {
        let this = self.clone();
        Watcher::start(self.home().clone(), &self.wake, move |script| this.run(script, Output::Keep, Caller::View))
    }

    /// Of the materialized views that are switched on. One that cannot be checked is left out.
    pub fn stale_views(&self) -> Task<Vec<TableName>> {
        let engine = Arc::clone(&self.engine);
        Task::start(&self.wake, async move || {
            let check = async |job: crate::ScheduledJob| {
                let planner =
                    Planner::new(Arc::clone(&engine), job.session(), Arc::default(), Default::default()).ok()?;
                materialize::is_stale(&planner, &job).await.ok()?.then(|| job.table_name())
            };
            let views = Jobs::load(&engine.home)?.all.into_iter().filter(|job| job.is_view);
            Ok(futures::future::join_all(views.map(check)).await.into_iter().flatten().collect())
        })
    }

    /// The same session, whose scripts run their queries on the cluster with this scheduler.
    pub fn on_cluster(&self, url: Option<String>) -> Self {
        Self { cluster: url, ..self.clone() }
    }

    /// Blocks until the process is told to stop. `say` gets a line for each thing that happens.
    pub fn serve(&self, role: ClusterRole, say: fn(&str)) -> Result<()> {
        serve_cluster(Arc::clone(&self.engine), role, say)
    }
}
