//! The table scan. `provider` plans it from manifests, `feed` fetches far ahead, `exec` hands the
//! fetched units to DataFusion's partitions, and `unit` decodes and filters each one.

mod bounds;
mod coded;
mod columns;
mod conjunct;
mod deletes;
mod deletion_vector;
mod exec;
mod feed;
mod labelled;
mod narrow;
mod packed;
mod provider;
mod prune;
mod select;
#[cfg(feature = "cluster")]
mod sent;
mod text;
mod unit;

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
pub(crate) use coded::distinct_rows;
use datafusion::physical_expr::PhysicalExpr;
pub(crate) use exec::ScanExec;
pub(crate) use provider::{IcebergProvider, exact_pushdown};

#[cfg(feature = "cluster")]
pub(crate) use sent::SentTable;

use super::manifest::ContentFile;
use super::read::Wanted;
use super::table::Table;

/// Everything that planning decided.
#[derive(Clone, Debug)]
struct Scan {
    table: Arc<Table>,
    /// The output columns, then those that only the filter needs.
    columns: Vec<Wanted>,
    schema: SchemaRef,
    output: SchemaRef,
    filter: Option<Arc<dyn PhysicalExpr>>,
    /// The parts of `filter`.
    conjuncts: Arc<[conjunct::Conjunct]>,
    files: Vec<FileTask>,
    /// How many of the rows that pass the filter the query needs at most.
    limit: Option<usize>,
    /// Off only to check that statistics never change an answer.
    uses_statistics: bool,
}

/// Some columns of every row of some files.
pub(super) struct WholeFiles {
    pub table: Arc<Table>,
    pub files: Vec<Arc<ContentFile>>,
    pub columns: Vec<Wanted>,
}

#[derive(Clone, Debug)]
struct FileTask {
    file: Arc<ContentFile>,
    deletes: deletes::Applicable,
    /// The bounds prove that every row passes the filter.
    all_rows_match: bool,
    /// Only the row groups whose number leaves the first when divided by the second.
    part: (usize, usize),
}

impl FileTask {
    fn keeps_every_row(&self) -> bool {
        self.all_rows_match && self.deletes.is_empty()
    }
}
