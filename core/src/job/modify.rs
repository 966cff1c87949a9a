//! Statements that create and drop namespaces and views, and drop tables.

use std::sync::Arc;

use super::execute::{Done, Executor};
use super::{Caller, DropQuestion, cancelled, not_a_table};
use crate::catalog::TableId;
use crate::engine::{Found, Place, Planner, Session, TableName, Temporary};
use crate::error::{ErrorKind, Result};
use crate::sql::ast::Ident;
use crate::sql::{CreateView, names};

impl Executor<'_> {
    pub async fn create_schema(&self, name: &[Ident], if_not_exists: bool) -> Result<Done> {
        let (attached, levels) = self.planner.split_namespace(name).await?;
        let catalog = attached.for_writing()?;
        let (last, parent) = levels.split_last().ok_or_else(|| ErrorKind::Invalid.error("A namespace needs a name"))?;
        let mut namespace = self.planner.namespace(&attached, parent).await?;
        let existing = names::matching(last, &catalog.namespaces(&namespace).await?).cloned();
        namespace.push(existing.clone().unwrap_or_else(|| last.value.clone()));
        let full = format!("{}.{}", attached.name, namespace.join("."));
        if existing.is_none() {
            catalog.rules().check_namespace(&namespace)?;
        }
        self.planner.begin_commit()?;
        let created = match existing {
            Some(_) => Err(ErrorKind::AlreadyExists.error(format!("Namespace {full} already exists"))),
            None => catalog.create_namespace(&namespace).await,
        };
        match created {
            Err(error) if error.kind == ErrorKind::AlreadyExists && if_not_exists => Ok(Done::saying(error.message)),
            Err(error) => Err(error),
            Ok(()) => Ok(Done::changing(attached.name, format!("Created namespace {full}"))),
        }
    }

    pub async fn drop_schema(&self, name: &[Ident], if_exists: bool, cascades: bool) -> Result<Done> {
        let (attached, levels) = self.planner.split_namespace(name).await?;
        let catalog = attached.for_writing()?;
        let namespace = match self.planner.namespace(&attached, &levels).await {
            Err(error) if error.kind == ErrorKind::NotFound && if_exists => return Ok(Done::saying(error.message)),
            namespace => namespace?,
        };
        let place = Place::new(attached.name.clone(), namespace.clone());
        let (inner, tables, views) =
            tokio::try_join!(catalog.namespaces(&namespace), catalog.tables(&namespace), catalog.views(&namespace))?;
        let blocker = inner.first().or(tables.iter().chain(&views).find(|_| !cascades));
        if let Some(blocker) = blocker {
            let hint = if inner.is_empty() {
                "Drop what it holds first, or add CASCADE."
            } else {
                "Drop the namespaces in it first."
            };
            return Err(ErrorKind::Invalid
                .error(format!("Namespace {place} is not empty: it holds {blocker}"))
                .hint(hint));
        }
        // Every question is answered before anything goes.
        let names: Vec<_> = tables
            .into_iter()
            .map(|name| TableName {
                connection: attached.name.clone(),
                id: TableId { namespace: namespace.clone(), name },
            })
            .collect();
        for table in &names {
            self.ask_to_drop(table, catalog.drop_deletes_files(&table.id).await?).await?;
        }
        self.planner.begin_commit()?;
        for name in views {
            catalog.store_view(&TableId { namespace: namespace.clone(), name }, None).await?;
        }
        for table in &names {
            catalog.drop_table(&table.id).await?;
            self.forget_jobs(|job| job.table != table.parts());
        }
        catalog.drop_namespace(&namespace).await?;
        Ok(Done::changing(attached.name, format!("Dropped namespace {place}")))
    }

    async fn ask_to_drop(&self, table: &TableName, deletes_files: bool) -> Result<()> {
        if matches!(self.runner.caller, Caller::CommandLine | Caller::Agent) {
            return Ok(());
        }
        let (reply, answer) = tokio::sync::oneshot::channel();
        self.runner
            .shared
            .update(|state| state.question = Some((DropQuestion { table: table.clone(), deletes_files }, reply)));
        if answer.await == Ok(true) { Ok(()) } else { Err(cancelled()) }
    }

    pub async fn drop(&self, name: &[Ident], if_exists: bool, is_view: bool) -> Result<Done> {
        let planner = self.planner;
        let wrong_kind = |name: &dyn std::fmt::Display| {
            if is_view { ErrorKind::Invalid.error(format!("{name} is not a view")) } else { not_a_table(&name) }
        };
        if let Some((name, temporary)) = planner.session.temporary(name) {
            if is_view != matches!(temporary, Temporary::View(..)) {
                return Err(wrong_kind(&name));
            }
            self.runner.session.lock().temporaries.remove(&name);
            return Ok(Done::saying(format!("Dropped {name}")));
        }
        let (attached, table) = match planner.find(&planner.session.place, name).await {
            Err(error) if error.kind == ErrorKind::NotFound && if_exists => return Ok(Done::saying(error.message)),
            Ok((attached, table, Found::Table(_))) if !is_view => (attached, table),
            Ok((attached, view, Found::View(_))) if is_view => {
                attached.for_writing()?.store_view(&view.id, None).await?;
                return Ok(Done::changing(attached.name, format!("Dropped {view}")));
            }
            Ok((attached, name, _)) => return attached.for_writing().and(Err(wrong_kind(&name))),
            Err(error) => return Err(error),
        };
        let catalog = attached.for_writing()?;
        let deletes_files = catalog.drop_deletes_files(&table.id).await?;
        self.ask_to_drop(&table, deletes_files).await?;
        planner.begin_commit()?;
        catalog.drop_table(&table.id).await?;
        self.forget_jobs(|job| job.table != table.parts());
        let message = format!(
            "Dropped {table}{}",
            if deletes_files { " and deleted its files" } else { " and asked the catalog to keep its files" }
        );
        Ok(Done::changing(attached.name, message))
    }

    pub async fn create_view(&self, view: CreateView) -> Result<Done> {
        let (planner, place) = (self.planner, &self.planner.session.place);
        let (attached, name) = planner.new_table_name(&view.name).await?;
        super::schedule::refuse_keys("A view", &view.text)?;
        let exists = format!("{name} already exists");
        match planner.load(&attached, &name).await? {
            Some(_) if view.if_not_exists => return Ok(Done::saying(exists)),
            Some(Found::View(_)) if view.or_replace => {}
            Some(_) => {
                return Err(ErrorKind::AlreadyExists.error(exists).hint("CREATE OR REPLACE VIEW replaces a view."));
            }
            None => {}
        }
        // Whoever reads the view later has none of this session's temporary tables.
        let session = Session { temporaries: Default::default(), ..planner.session.clone() };
        let later = Planner::new(Arc::clone(&planner.engine), session, Arc::clone(&planner.meter), Default::default())?;
        later.plan(*view.query).await?;
        if later.has_loaded(&name) {
            return Err(ErrorKind::Invalid.error(format!("The view {name} would refer to itself")));
        }
        let version = serde_json::json!({"version-id": 1, "default-catalog": place.connection, "default-namespace": place.namespace, "representations": [{"type": "sql", "dialect": "lakelens", "sql": view.text}]});
        let metadata = serde_json::json!({"current-version-id": 1, "versions": [version], "properties": {"folder": std::env::current_dir()?.to_string_lossy()}});
        planner.begin_commit()?;
        attached.for_writing()?.store_view(&name.id, Some(metadata)).await?;
        Ok(Done::changing(attached.name, format!("Created the view {name}")))
    }
}
