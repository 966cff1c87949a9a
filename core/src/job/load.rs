//! `COPY INTO`: appends the files that a table has not had, and records them in the same commit.

use std::sync::Arc;

use ::iceberg::spec::{DataFile, PrimitiveType, Type};

use super::execute::{Done, Executor};
use super::tables::{self, undo_of};
use crate::config::LastRun;
use crate::engine::{Incoming, Planner, TableName};
use crate::error::{Error, ErrorKind, Result};
use crate::files::FoundFile;
use crate::iceberg::write::{Ledger, Mode, Target, Write};
use crate::quantity::counted;
use crate::sql::ast::{self, Expr, Ident, Query, SelectItem};
use crate::sql::{CreateTable, Load, names};

/// How often a load starts again because another one got there first.
const MAX_ROUNDS: usize = 20;
const MAX_FILES_NAMED: usize = 20;

fn path_of((_, entry): &FoundFile) -> String {
    entry.location.clone()
}

fn version_of((_, entry): &FoundFile) -> String {
    format!("{} {}", entry.size.unwrap_or(0), entry.version.as_deref().unwrap_or_default())
}

/// Whether the query hands on this column as it is, and does nothing else with it.
fn passes_through(query: &Query, column: &str) -> bool {
    let is_it = |expr: &Expr| {
        match expr {
            Expr::Identifier(name) => Some(name),
            Expr::CompoundIdentifier(parts) => parts.last(),
            _ => None,
        }
        .is_some_and(|name| name.value.eq_ignore_ascii_case(column))
    };
    let (mut uses, items) = (0, query.body.as_select().map_or(&[][..], |select| &select.projection));
    let _ = ast::visit_expressions(query, |expr| {
        uses += usize::from(is_it(expr));
        std::ops::ControlFlow::<()>::Continue(())
    });
    items.iter().any(|item| match item {
        SelectItem::Wildcard(_) => uses == 0,
        SelectItem::UnnamedExpr(expr) => uses == 1 && is_it(expr),
        _ => false,
    })
}

/// Tries the files together. Where that fails for what a file holds, it tries fewer, down to each bad file alone.
struct Sieve<'a> {
    waiting: Vec<&'a [FoundFile]>,
    bad: Vec<(String, Error)>,
    total: usize,
}

impl<'a> Sieve<'a> {
    fn new(files: &'a [FoundFile]) -> Self {
        Self {
            waiting: Vec::from_iter(Some(files).filter(|files| !files.is_empty())),
            bad: Vec::new(),
            total: files.len(),
        }
    }

    /// The next files for which `attempt` works, with what it gave.
    async fn next<T>(
        &mut self,
        attempt: impl AsyncFn(&[FoundFile]) -> Result<T>,
    ) -> Result<Option<(&'a [FoundFile], T)>> {
        use ErrorKind::*;
        while let Some(files) = self.waiting.pop() {
            let error = match attempt(files).await {
                Ok(outcome) => return Ok(Some((files, outcome))),
                Err(error) => error,
            };
            let named = files.iter().position(|file| error.message.contains(&path_of(file)));
            if !(matches!(error.kind, Invalid | Corrupt | NotFound | Unsupported)
                || (error.kind == Io && named.is_some()))
            {
                return Err(error);
            }
            // What no file has, or what no query may do, is the statement's fault.
            if files.len() == self.total
                && named.is_none()
                && error.position.is_some()
                && (matches!(error.kind, NotFound | Unsupported) || error.message.starts_with("There is no"))
            {
                return Err(error);
            }
            let parts = match (files, named) {
                ([only], _) => {
                    self.bad.push((path_of(only), error));
                    continue;
                }
                (_, Some(place)) => [&files[place + 1..], &files[place..=place], &files[..place]],
                (_, None) => [&files[files.len() / 2..], &files[..files.len() / 2], &[]],
            };
            self.waiting.extend(parts.into_iter().filter(|part| !part.is_empty()));
        }
        Ok(None)
    }

    fn first_failure(&mut self) -> Error {
        let (path, error) = self.bad.swap_remove(0);
        if error.message.contains(&path) { error } else { error.context(format!("Cannot load {path}")) }
    }
}

impl Executor<'_> {
    pub async fn load(&self, load: Load) -> Result<Done> {
        let (planner, started) = (self.planner, LastRun::starting_now());
        load.every_seconds.map(|_| self.check_schedulable("A scheduled load", &load.text)).transpose()?;
        let (found, mut rounds) = (planner.files_of(&load.query).await?, 1..MAX_ROUNDS);
        let (name, mut target) = match tables::target(planner, &load.name).await {
            // A table that was dropped does not come back by a schedule.
            Err(error) if error.kind == ErrorKind::NotFound && self.runner.job.is_none() && !found.is_empty() => {
                self.create_for(&load, &found).await?
            }
            target => target?,
        };
        let mut done = loop {
            match self.load_new(&load, &name, &target, &found).await {
                Err(error) if error.kind == ErrorKind::Conflict && rounds.next().is_some() => {
                    planner.undo_write().await?;
                    planner.meter.restart_scans();
                    target.table = target.reload().await?;
                }
                outcome => break outcome?,
            }
        };
        if let Some(seconds) = load.every_seconds {
            let id = self.schedule(&name, false, load.text, Some(seconds), Some(done.as_run(started, planner)))?;
            done.message = done.message.map(|message| {
                format!("{message}. Job {id} repeats this every {}", crate::sql::interval_text(seconds))
            });
        }
        Ok(done)
    }

    /// An empty table with the columns of the first files that can be read.
    async fn create_for(&self, load: &Load, found: &[FoundFile]) -> Result<(TableName, Target)> {
        let (planner, mut sieve) = (self.planner, Sieve::new(found));
        let create = CreateTable { name: load.name.clone(), query: Some(load.query.clone()), ..CreateTable::default() };
        let (attached, name) = planner.new_table_name(&load.name).await?;
        let columns = async |files: &[FoundFile]| {
            let attempt = planner.for_files(Incoming { files: files.to_vec(), text_columns: Vec::new() }, true)?;
            Ok(tables::rows_and_columns(&attempt, &create).await?.1)
        };
        let Some((_, columns)) = sieve.next(columns).await? else { return Err(sieve.first_failure()) };
        let catalog = attached.for_writing()?;
        let layout = tables::layout_of(planner, &create, &columns, &name, catalog.rules())?;
        match planner.create_table(catalog, name.id.clone(), &layout).await {
            Err(error) if error.kind != ErrorKind::AlreadyExists => return Err(error),
            _ => planner.keep_write(),
        }
        planner.forget_tables();
        tables::target(planner, &load.name).await
    }

    async fn load_new(&self, load: &Load, name: &TableName, target: &Target, found: &[FoundFile]) -> Result<Done> {
        let (planner, ledger) = (self.planner, Ledger::read(&target.table).await?);
        let (old, new): (Vec<_>, Vec<_>) =
            found.iter().cloned().partition(|file| ledger.version_of(&path_of(file)).is_some());
        let (write, mut sieve) = (planner.begin_write(target, Mode::Append)?, Sieve::new(&new));
        let (mut loaded, mut data_files) = (Vec::new(), Vec::new());
        while let Some((files, written)) =
            sieve.next(async |files| self.write_rows_of(load, &write, files).await).await?
        {
            loaded.extend(files);
            data_files.extend(written);
        }
        if loaded.is_empty() && old.is_empty() && !sieve.bad.is_empty() {
            return Err(sieve.first_failure());
        }
        write.discard_all_but(&data_files).await;
        planner.meter.rows.set(data_files.iter().map(DataFile::record_count).sum());

        let changed = old.iter().filter(|file| ledger.version_of(&path_of(file)) != Some(&version_of(file)));
        let changed: Vec<_> = changed
            .map(|file| format!("{} has changed since it was loaded, and was not loaded again", path_of(file)))
            .collect();
        let bad = sieve.bad.iter().map(|(path, error)| format!("{path} was not loaded: {}", error.message));
        let mut problems: Vec<_> = bad.chain(changed).collect();
        if let Some(more @ 1..) = problems.len().checked_sub(MAX_FILES_NAMED) {
            problems.splice(MAX_FILES_NAMED.., [format!("{} had such problems", counted(more as u64, "more file"))]);
        }
        let before = if old.is_empty() {
            String::new()
        } else {
            format!("; {} loaded before", counted(old.len() as u64, "file"))
        };
        let done = if loaded.is_empty() {
            if ledger.is_old() && name.connection != crate::config::LOCAL {
                ledger.record(std::iter::empty(), &write).await?;
                planner.write(&write, None, None).await?;
            }
            Done::saying(if found.is_empty() {
                format!("No file to load into {name}: nothing matches")
            } else {
                format!("No new file was loaded into {name}{before}")
            })
        } else {
            ledger.record(loaded.iter().map(|file| (path_of(file), version_of(file))), &write).await?;
            planner.begin_commit()?;
            let undo = undo_of(name, write.commit(data_files).await?);
            let message = format!(
                "Loaded {} from {} into {name}{before}",
                self.rows_done(),
                counted(loaded.len() as u64, "file")
            );
            Done { undo, ..Done::changing(name.connection.clone(), message) }
        };
        problems.iter().for_each(|problem| planner.meter.note(problem.clone()));
        Ok(Done { problems, ..done })
    }

    async fn write_rows_of(&self, load: &Load, write: &Arc<Write>, files: &[FoundFile]) -> Result<Vec<DataFile>> {
        let fields = write.metadata.current_schema().as_struct().fields();
        // As a number, `1.50` would come back as other text.
        let texts = fields.iter().filter(|field| {
            *field.field_type == Type::Primitive(PrimitiveType::String) && passes_through(&load.query, &field.name)
        });
        let incoming =
            Incoming { files: files.to_vec(), text_columns: texts.map(|field| field.name.clone()).collect() };
        let attempt = async |planner: &Planner| {
            let rows = planner.plan((*load.query).clone()).await?;
            let given: Vec<_> = rows.schema().fields().iter().map(|field| Ident::new(field.name())).collect();
            // A computed column that has no name goes by its place, if all the others are in theirs.
            let is_unnamed = |name: &Ident| names::usable(&name.value).is_some() && !load.is_plain;
            let is_in_place = given.len() == fields.len()
                && given
                    .iter()
                    .zip(fields)
                    .all(|(name, field)| is_unnamed(name) || name.value.eq_ignore_ascii_case(&field.name));
            let columns = (!is_in_place).then_some(&given[..]);
            planner.write_rows(write, rows, columns).await
        };
        let guessing = self.planner.for_files(incoming.clone(), false)?;
        match attempt(&guessing).await {
            Err(error) if guessing.should_start_over(&error) => attempt(&self.planner.for_files(incoming, true)?).await,
            outcome => outcome,
        }
    }
}
