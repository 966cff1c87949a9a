//! Runs queries on Apache DataFusion Ballista.
//!
//! The client plans as it would for itself. `shares` deals each scan's files out to the partitions, `settle` fixes
//! how rows are spread, `codec` carries the plan, `client` follows the job, and `server` starts Ballista's parts.

#[cfg(feature = "cluster")]
mod client;
#[cfg(feature = "cluster")]
mod codec;
#[cfg(feature = "cluster")]
mod plan;
#[cfg(feature = "cluster")]
mod server;
#[cfg(feature = "cluster")]
mod settle;
#[cfg(feature = "cluster")]
mod shares;

use std::net::IpAddr;

use datafusion::logical_expr::LogicalPlan;
#[cfg(feature = "cluster")]
pub(crate) use server::serve;
#[cfg(not(feature = "cluster"))]
pub(crate) use without_ballista::{self as plan, serve};

use super::Planner;
use crate::error::Result;

#[derive(Clone, Debug)]
pub enum ClusterRole {
    Scheduler {
        bind: IpAddr,
        port: u16,
    },
    /// A port of 0 is any free one.
    Executor {
        scheduler: String,
        bind: IpAddr,
        host: Option<String>,
        port: u16,
        control_port: u16,
        cores: Option<usize>,
    },
}

impl Planner {
    /// A plan that takes the rows of `plan` from the session's cluster, if it has one.
    pub async fn on_cluster(&self, plan: LogicalPlan) -> Result<LogicalPlan> {
        match &self.session.cluster {
            Some(url) => Box::pin(plan::distributed(self, url, plan)).await,
            None => Ok(plan),
        }
    }
}

#[cfg(not(feature = "cluster"))]
pub(crate) mod without_ballista {
    use super::*;

    fn refusal<T>() -> Result<T> {
        Err(crate::ErrorKind::Unsupported
            .error("This Lakelens was built without clusters")
            .hint("Build it with --features cluster."))
    }

    pub(super) async fn distributed(_: &Planner, _: &str, _: LogicalPlan) -> Result<LogicalPlan> {
        refusal()
    }

    pub(crate) fn serve(_: std::sync::Arc<crate::engine::Engine>, _: ClusterRole, _: fn(&str)) -> Result<()> {
        refusal()
    }
}
