//! What lasts from one statement to the next, for as long as the window or the script.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use datafusion::catalog::TableProvider;

use super::Place;
use crate::config::{LOCAL, check_time_zone};
use crate::error::{ErrorKind, Result};
use crate::iceberg::types::UTC;
use crate::sql::ast::{Expr, Ident, Query, Value};
use crate::sql::names;

#[derive(Clone, Debug)]
pub(crate) enum Temporary {
    Table(Arc<dyn TableProvider>),
    /// A query, and where its names were written from.
    View(Box<Query>, Place),
    /// A result, for as long as something shows it.
    Result(Weak<dyn TableProvider>),
}

#[derive(Clone, Debug)]
pub(crate) struct Session {
    /// Set by `USE`.
    pub place: Place,
    pub time_zone: String,
    pub uses_statistics: bool,
    pub uses_pushdown: bool,
    pub sandbox: Option<Sandbox>,
    /// The scheduler's URL, for a statement that runs on a cluster.
    pub cluster: Option<String>,
    pub cluster_partitions: usize,
    pub temporaries: BTreeMap<String, Temporary>,
    pub results_kept: u64,
}

/// The bounds of an agent's session. It reads tables, and the files in saved buckets, and nothing else.
#[derive(Clone, Debug)]
pub struct Sandbox {
    /// Each is a connection, and then the levels of a namespace.
    pub writable: Vec<Vec<String>>,
    /// A query stops once it has more rows than this.
    pub max_rows: u64,
}

impl Default for Session {
    fn default() -> Self {
        let place = Place::new(LOCAL.into(), Vec::new());
        Self {
            place,
            time_zone: UTC.into(),
            uses_statistics: true,
            uses_pushdown: true,
            sandbox: None,
            cluster: None,
            cluster_partitions: 16,
            temporaries: BTreeMap::new(),
            results_kept: 0,
        }
    }
}

impl Session {
    pub fn refuse_in_sandbox(&self, what: &str) -> Result<()> {
        self.sandbox.as_ref().map_or(Ok(()), |_| Err(ErrorKind::ReadOnly.error(format!("An agent may not {what}"))))
    }

    pub fn temporary(&self, name: &[Ident]) -> Option<(String, Temporary)> {
        let [name] = name else { return None };
        let found = *names::matching(name, &self.temporaries.keys().collect::<Vec<_>>())?;
        Some((found.clone(), self.temporaries[found].clone()))
    }

    /// Of the tables and views, without kept results.
    pub fn temporary_names(&self) -> impl Iterator<Item = &String> {
        self.temporaries
            .iter()
            .filter(|(_, temporary)| !matches!(temporary, Temporary::Result(_)))
            .map(|(name, _)| name)
    }

    pub fn set(&mut self, setting: &Ident, value: &Expr) -> Result<()> {
        let value = match value {
            Expr::Value(value) => &value.value,
            _ => &Value::Null,
        };
        match (setting.value.to_lowercase().as_str(), value) {
            ("timezone" | "time_zone", zone) => {
                let zone = zone.clone().into_string().unwrap_or_default();
                check_time_zone(&zone)?;
                self.time_zone = zone;
            }
            ("use_statistics", Value::Boolean(wanted)) => self.uses_statistics = *wanted,
            ("cluster_partitions", value) => {
                let count = value.to_string().parse().ok().filter(|count| (1..=4096).contains(count));
                self.cluster_partitions =
                    count.ok_or_else(|| ErrorKind::Invalid.error("Expected a number from 1 to 4096"))?;
            }
            ("use_pushdown", Value::Boolean(wanted)) => self.uses_pushdown = *wanted,
            ("use_statistics" | "use_pushdown", _) => return Err(ErrorKind::Invalid.error("Expected true or false")),
            (other, _) => {
                return Err(ErrorKind::NotFound
                    .error(format!("There is no setting {other}"))
                    .suggest(other, ["timezone", "use_statistics", "use_pushdown", "cluster_partitions"]));
            }
        }
        Ok(())
    }
}
