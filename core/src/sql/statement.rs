//! The statements that Lakelens runs. A clause that has no place here is a syntax error.

use datafusion::sql::sqlparser::tokenizer::Location;

use super::ast::{DataType, Expr, FunctionArg, Ident, Query};
use crate::iceberg::write::Layout;

/// The dotted parts of a name.
pub(crate) type Name = Vec<Ident>;

#[derive(Clone, Debug)]
pub(crate) struct Statement {
    pub action: Action,
    pub start: Location,
}

#[derive(Clone, Debug)]
pub(crate) enum Action {
    Query(Box<Query>),
    Explain { analyze: bool, query: Box<Query> },
    Describe(Box<Query>),
    DescribeTable(Name),
    ShowConnections,
    ShowSchemas(Option<Name>),
    ShowTables(Option<Name>),
    Use(Name),
    Set { setting: Ident, value: Box<Expr> },
    CreateSchema { name: Name, if_not_exists: bool },
    CreateTable(Box<CreateTable>),
    CreateView(CreateView),
    Insert(Insert),
    Drop { name: Name, if_exists: bool, is_view: bool, is_materialized: bool },
    DropSchema { name: Name, if_exists: bool, cascades: bool },
    Alter { name: Name, alteration: Alteration },
    Export(Export),
    Load(Load),
    Refresh(Name),
    SwitchView { name: Name, is_on: bool },
    ShowJobs,
    Job { id: u64, verb: JobVerb },
}

impl Action {
    /// Whether it changes a catalog or a file.
    pub fn writes(&self) -> bool {
        match self {
            Self::CreateTable(create) => !create.is_temporary,
            Self::CreateView(create) => !create.is_temporary,
            Self::Use(_) | Self::Set { .. } => false,
            other => !other.returns_rows(),
        }
    }

    /// Whether it is kept to be run by sessions that have none of this one's temporary tables.
    pub fn is_run_again(&self) -> bool {
        matches!(self, Self::Load(Load { every_seconds: Some(_), .. }))
            || matches!(self, Self::CreateTable(create) if create.view.is_some())
    }

    pub fn returns_rows(&self) -> bool {
        use Action::*;
        matches!(
            self,
            Query(_)
                | Explain { .. }
                | Describe(_)
                | DescribeTable(_)
                | ShowJobs
                | ShowConnections
                | ShowSchemas(_)
                | ShowTables(_)
        )
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct CreateTable {
    pub name: Name,
    pub is_temporary: bool,
    pub or_replace: bool,
    pub if_not_exists: bool,
    pub columns: Vec<ColumnDefinition>,
    /// All but its columns.
    pub layout: Layout,
    pub query: Option<Box<Query>>,
    pub view: Option<Materialized>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Materialized {
    pub every_seconds: Option<u64>,
    /// The layout and the query, as they were typed.
    pub text: String,
    /// A refresh does nothing when no source has changed.
    pub is_refresh: bool,
}

/// `COPY INTO`
#[derive(Clone, Debug)]
pub(crate) struct Load {
    pub name: Name,
    pub query: Box<Query>,
    /// Whether the files were named alone, with no query around them.
    pub is_plain: bool,
    pub every_seconds: Option<u64>,
    /// The statement as it was typed, without its schedule.
    pub text: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum JobVerb {
    Run,
    Pause,
    Resume,
    Drop,
}

#[derive(Clone, Debug)]
pub(crate) struct ColumnDefinition {
    pub name: Ident,
    pub data_type: DataType,
    pub is_required: bool,
}

#[derive(Clone, Debug)]
pub(crate) struct Insert {
    pub name: Name,
    pub columns: Vec<Ident>,
    pub by_name: bool,
    pub overwrites: bool,
    pub query: Box<Query>,
}

#[derive(Clone, Debug)]
pub(crate) enum Alteration {
    Columns(Vec<(Name, ColumnEdit)>),
    Properties { set: Vec<(String, String)>, unset: Vec<String> },
    RollBack(i64),
    Undo(i64),
}

impl Alteration {
    pub fn column_edits(&self) -> &[(Name, ColumnEdit)] {
        if let Self::Columns(edits) = self { edits } else { &[] }
    }
}

#[derive(Clone, Debug)]
pub(crate) enum ColumnEdit {
    Add { data_type: DataType, if_not_exists: bool },
    Rename(String),
    Drop { if_exists: bool },
}

#[derive(Clone, Debug)]
pub(crate) struct CreateView {
    pub name: Name,
    pub is_temporary: bool,
    pub or_replace: bool,
    pub if_not_exists: bool,
    pub query: Box<Query>,
    /// The query as it was typed.
    pub text: String,
}

/// Every way to write files, as the call that would read them back.
#[derive(Clone, Debug)]
pub(crate) struct Export {
    pub query: Box<Query>,
    pub function: String,
    pub arguments: Vec<FunctionArg>,
    pub partition_by: Vec<Ident>,
    /// Whether one file may take the place of another.
    pub replaces: bool,
    pub old_partitions: OldPartitions,
}

/// What becomes of the partitions that a folder holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum OldPartitions {
    Refuse,
    Remove,
    /// Only those that get new rows are replaced.
    KeepOthers,
}
