//! Tests a connection step by step, so that a failure shows where it is.

use std::collections::VecDeque;
use std::sync::Arc;

use crate::catalog::{BucketCatalog, Catalog, RestCatalog, RestClient, TableId};
use crate::config::ConnectionKind;
use crate::engine::Planner;
use crate::error::{Error, ErrorKind, Result};
use crate::quantity::counted;

/// How many namespaces are searched for a table, and how many tables for a file.
const SEARCH_LIMIT: usize = 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    Reach,
    SignIn,
    List,
    LoadTable,
    ReadFile,
}

impl Step {
    pub const ALL: [Self; 5] = [Self::Reach, Self::SignIn, Self::List, Self::LoadTable, Self::ReadFile];

    pub fn label(self) -> &'static str {
        match self {
            Self::Reach => "Reach the server",
            Self::SignIn => "Sign in",
            Self::List => "List namespaces",
            Self::LoadTable => "Load a table",
            Self::ReadFile => "Read a file",
        }
    }
}

#[derive(Clone, Debug)]
pub enum StepOutcome {
    Passed(String),
    /// There was nothing to try it on.
    Skipped(String),
    Failed(Error),
}

/// Reports each step in order, and stops after one that fails.
pub(crate) async fn check(planner: &Planner, client: Arc<RestClient>, report: impl Fn(StepOutcome)) -> Result<()> {
    let steps = async {
        let passed = |detail: String| report(StepOutcome::Passed(detail));
        if client.connection.kind == ConnectionKind::S3 {
            return check_bucket(BucketCatalog(client), &report).await;
        }
        passed(client.reach().await?);

        // Some servers show their configuration to anyone, so only a listing proves the sign-in.
        let catalog = RestCatalog::new(client);
        let namespaces = catalog.namespaces(&[]).await;
        if !namespaces
            .as_ref()
            .is_err_and(|error| matches!(error.kind, ErrorKind::Auth | ErrorKind::NeedsSecret | ErrorKind::Network))
        {
            passed("not refused".into());
        }
        let namespaces = namespaces?;
        let tables = first_tables(&catalog, &namespaces).await?;
        passed(counted(namespaces.len() as u64, "namespace"));

        let mut loaded = Vec::new();
        for id in tables {
            let Some(table) = catalog.load_table(&id, &planner.meter).await.map_err(|error| error.context(&id))? else {
                continue;
            };
            let table = planner.open(table)?;
            let has_files = table.metadata.current_snapshot().is_some();
            loaded.push((id, table));
            if has_files {
                break;
            }
        }
        let Some((id, table)) = loaded.pop() else {
            (0..2).for_each(|_| report(StepOutcome::Skipped("no table yet".into())));
            return Ok(());
        };
        passed(id.to_string());
        match crate::iceberg::read_any_data_file(&table).await? {
            Some(file) => passed(file.rsplit('/').next().unwrap_or_default().to_owned()),
            None => report(StepOutcome::Skipped("no data file yet".into())),
        }
        Ok(())
    };
    steps.await.inspect_err(|error: &Error| report(StepOutcome::Failed(error.clone())))
}

async fn check_bucket(bucket: BucketCatalog, report: &impl Fn(StepOutcome)) -> Result<()> {
    let (storage, passed) = (bucket.storage().await?, |detail: &str| report(StepOutcome::Passed(detail.into())));
    let Some(root) = bucket.0.connection.file_url(&[]) else {
        Step::ALL.iter().for_each(|_| report(StepOutcome::Skipped("no bucket is named".into())));
        return Ok(());
    };
    let listing = storage.list(&root).await;
    for (detail, kind) in [(root.as_str(), ErrorKind::Network), ("not refused", ErrorKind::Auth)] {
        listing.as_ref().err().filter(|error| error.kind == kind).map_or(Ok(()), |error| Err(error.clone()))?;
        passed(detail);
    }
    let (folders, files) = listing?;
    passed(&format!("{}, {}", counted(folders.len() as u64, "folder"), counted(files.len() as u64, "file")));
    report(StepOutcome::Skipped("a bucket has no tables".into()));
    match files.first() {
        Some(name) => storage.look_up(&format!("{root}{name}")).await.map(|_| passed(name)),
        None => {
            report(StepOutcome::Skipped("no file at the top".into()));
            Ok(())
        }
    }
}

async fn first_tables(catalog: &RestCatalog, top_level: &[String]) -> Result<Vec<TableId>> {
    let mut queue: VecDeque<_> = top_level.iter().map(|name| vec![name.clone()]).collect();
    let mut tables = Vec::new();
    for _ in 0..SEARCH_LIMIT {
        let Some(namespace) = queue.pop_front().filter(|_| tables.is_empty()) else { break };
        tables.extend(
            catalog
                .tables(&namespace)
                .await?
                .into_iter()
                .take(SEARCH_LIMIT)
                .map(|name| TableId { namespace: namespace.clone(), name }),
        );
        queue
            .extend(catalog.namespaces(&namespace).await?.into_iter().map(|child| [&namespace[..], &[child]].concat()));
    }
    Ok(tables)
}
