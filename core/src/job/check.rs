//! Tests a connection step by step, so that a failure shows where it is.

use std::collections::VecDeque;
use std::sync::Arc;

use crate::catalog::{BucketCatalog, Catalog, RestCatalog, RestClient, TableId};
use crate::config::ConnectionKind;
use crate::engine::Planner;
use crate::error::{Error, ErrorKind, Result};
use crate::quantity::counted;
use crate::remote::{self, Database, DatabaseCatalog, RemoteTable};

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
        if let Some(database) = remote::database(&client.connection, client.vault()) {
            return check_database(planner, database, &client.connection.address(), &report).await;
        }
        if client.connection.kind == ConnectionKind::S3 {
            return check_bucket(BucketCatalog(client), &report).await;
        }
        passed(client.reach().await?);

        // Some servers show their configuration to anyone, so only a listing proves the sign-in.
        let catalog = RestCatalog::new(client, &planner.engine.home);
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

async fn check_database(
    planner: &Planner,
    database: Arc<dyn Database>,
    address: &str,
    report: &impl Fn(StepOutcome),
) -> Result<()> {
    let (catalog, passed) =
        (DatabaseCatalog(Arc::clone(&database)), |detail: &str| report(StepOutcome::Passed(detail.into())));
    let namespaces = reached(catalog.namespaces(&[]).await, address, passed)?;
    let tables = first_tables(&catalog, &namespaces).await?;
    passed(&counted(namespaces.len() as u64, "namespace"));
    match tables.first() {
        Some(id) => RemoteTable::open(database, id, Arc::default(), planner.engine.scratch()?)
            .await
            .map(|_| passed(&id.to_string()))?,
        None => report(StepOutcome::Skipped("no table yet".into())),
    }
    report(StepOutcome::Skipped("a database has no files".into()));
    Ok(())
}

/// Where one request reaches a server and signs in, the kind of its error tells which of the two failed.
fn reached<T>(outcome: Result<T>, address: &str, passed: impl Fn(&str)) -> Result<T> {
    for (detail, kind) in [(address, ErrorKind::Network), ("not refused", ErrorKind::Auth)] {
        outcome.as_ref().err().filter(|error| error.kind == kind).map_or(Ok(()), |error| Err(error.clone()))?;
        passed(detail);
    }
    outcome
}

async fn check_bucket(bucket: BucketCatalog, report: &impl Fn(StepOutcome)) -> Result<()> {
    let (storage, passed) = (bucket.storage().await?, |detail: &str| report(StepOutcome::Passed(detail.into())));
    let Some(root) = bucket.0.connection.file_url(&[]) else {
        Step::ALL.iter().for_each(|_| report(StepOutcome::Skipped("no bucket is named".into())));
        return Ok(());
    };
    let (folders, files) = reached(storage.list(&root).await, &root, passed)?;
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

async fn first_tables(catalog: &dyn Catalog, top_level: &[String]) -> Result<Vec<TableId>> {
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
