//! Everything in Lakelens that works without a window. [`Lakelens`] is the way in, and `docs/architecture.md` the map.

mod catalog;
mod config;
mod engine;
mod error;
mod export;
mod facade;
mod files;
#[cfg(test)]
mod fuzz;
mod iceberg;
mod job;
mod naming;
pub mod quantity;
mod remote;
mod results;
mod runtime;
mod secret;
mod sql;
mod storage;

pub use crate::catalog::TableId;
pub use crate::config::{
    Auth, Connection, ConnectionKind, HistoryEntry, Home, Imported, LOCAL, LastRun, Preset, SavedTab, ScheduledJob,
    ScriptFile, SecretSlot, Settings, Theme, Workspace, expand_home, read_script, write_file,
};
pub use crate::engine::{ClusterRole, SAMPLE_QUERY, Sandbox, TableName};
pub use crate::error::{Error, ErrorKind, Position, Result};
pub use crate::facade::{CacheUsage, Lakelens, Secrets};
pub use crate::files::Format;
pub use crate::iceberg::types::column_type_name;
pub use crate::job::analyze::arrange::Arrangement;
pub use crate::job::analyze::chart::{Chart, ChartKind, ChartSpec};
pub use crate::job::analyze::is_quantity;
pub use crate::job::analyze::profile::Profile;
pub use crate::job::analyze::selection::{Selection, Totals};
pub use crate::job::browse::{ColumnInfo, Listing};
pub use crate::job::check::{Step, StepOutcome};
pub use crate::job::describe::{FileInfo, Finding, SnapshotInfo, TableInfo, TableLayout};
pub use crate::job::materialize::ViewDefinition;
pub use crate::job::preview::{ExistingTable, PreviewColumn, WritePreview};
pub use crate::job::schedule::JobStatus;
pub use crate::job::suggest::{Suggestion, SuggestionKind};
pub use crate::job::watch::Watcher;
pub use crate::job::{Caller, DropQuestion, Job, Output, Report, Task, Wake};
pub use crate::results::{Outline, OutlineNode, Page, ResultSet, ValueKind};
pub use crate::runtime::{Phase, PlanStep, Progress};
pub use crate::secret::{Secret, SecretSource, hide_keys_of};
pub use crate::sql::editing::completion::{CompletionScope, completion_at};
pub use crate::sql::editing::{corrected, format_script, statement_at, statement_ranges};
pub use crate::sql::{SaveMode, interval_text, on_clickhouse, quote_name, quote_table_name, quote_text};
