//! Turns a path, or a call such as `s3(…)`, into a table.

use std::sync::Arc;

use super::file_call::is_file_function;
use super::lookup::Origin;
use super::sources::{Source, Words};
use super::{FileCall, Place, Planner};
use crate::error::{ErrorKind, Result};
use crate::files::{self, FileTable, FoundFile, Request};
use crate::sql::ast::{Expr, FunctionArg, FunctionArgExpr, Query, TableFactor, Value};
use crate::sql::relations;
use crate::storage::Location;

/// The only files that a statement's pattern stands for.
#[derive(Clone)]
pub(crate) struct Incoming {
    pub files: Vec<FoundFile>,
    /// These stay text, whatever they look like.
    pub text_columns: Vec<String>,
}

/// The function and its arguments, if `factor` names files.
pub(super) fn call_of(factor: &TableFactor) -> Option<(String, Vec<FunctionArg>)> {
    let TableFactor::Table { name, args, .. } = factor else { return None };
    match (args, &name.0[..]) {
        (Some(args), _) => Some((name.to_string().to_lowercase(), args.args.clone()))
            .filter(|(function, _)| is_file_function(function)),
        (None, [only]) => {
            let path = only.as_ident().filter(|path| path.quote_style == Some('\''))?.value.clone();
            Some((
                "file".into(),
                vec![FunctionArg::Unnamed(FunctionArgExpr::Expr(Expr::value(Value::SingleQuotedString(path))))],
            ))
        }
        _ => None,
    }
}

/// One name for a file, however it was reached.
fn identity(location: &str) -> Result<String> {
    Ok(match Location::parse(location)? {
        Location::Disk(path) => {
            let folder = path.parent().map(std::fs::canonicalize).transpose()?.unwrap_or_default();
            folder.join(path.file_name().unwrap_or_default()).to_string_lossy().replace(std::path::MAIN_SEPARATOR, "/")
        }
        Location::Web(_) if Location::shown(location) != location => {
            return Err(ErrorKind::Unsupported
                .error("COPY INTO knows a file by its URL, which cannot have a query or a password")
                .hint("INSERT INTO … FROM url(…) loads it, and keeps no record."));
        }
        _ => location.replacen("s3a://", "s3://", 1).replacen("s3n://", "s3://", 1),
    })
}

fn only_call(query: &Query) -> Result<(String, Vec<FunctionArg>)> {
    let mut calls = Vec::new();
    relations::each_table(&mut query.clone(), |factor| {
        calls.extend(call_of(factor));
        Ok(())
    })?;
    let [only] = &calls[..] else {
        return Err(ErrorKind::Invalid
            .error(format!("COPY INTO reads one path or pattern, and this has {}", calls.len()))
            .hint("Read any other files through a view."));
    };
    Ok(only.clone())
}

impl Planner {
    async fn find_files(&self, from: &Place, call: &FileCall) -> Result<Vec<FoundFile>> {
        let folder = match &from.origin {
            Origin::Typed => None,
            Origin::Kept(folder) => Some(folder.as_path()),
            Origin::Foreign => return Err(ErrorKind::Unsupported.error("a view in a catalog may not read files")),
        };
        let mut found = Vec::new();
        for path in &call.paths {
            let (storage, pattern) = self.file_storage(call, path, folder, false).await?;
            found.extend(files::find(&storage, &pattern).await?.into_iter().map(|entry| (storage.clone(), entry)));
        }
        Ok(found)
    }

    /// The files that the query's one pattern matches now, each once. An empty file is taken for one that is still to be written.
    pub async fn files_of(&self, query: &Query) -> Result<Vec<FoundFile>> {
        let (function, arguments) = &only_call(query)?;
        let (mut call, mut found) = (self.file_call(function, arguments).await?, Vec::new());
        for path in std::mem::take(&mut call.paths) {
            call.paths = vec![path];
            match self.find_files(&self.session.place, &call).await {
                Err(error) if files::is_no_match(&error) => {}
                more => found.extend(more?.into_iter().filter(|(_, entry)| entry.size != Some(0))),
            }
        }
        for (_, entry) in &mut found {
            entry.location = identity(&entry.location)?;
        }
        found.sort_by(|(_, a), (_, b)| a.location.cmp(&b.location));
        found.dedup_by(|(_, a), (_, b)| a.location == b.location);
        Ok(found)
    }

    /// The table that [`Request::call`] stood for.
    #[cfg(feature = "cluster")]
    pub(super) async fn files_again(
        &self,
        call: &str,
        words: &std::collections::HashSet<String>,
    ) -> Result<Arc<FileTable>> {
        let (function, arguments) = only_call(&crate::sql::parse_query(&format!("FROM {call}"))?)?;
        Ok(self.open_files(&self.session.place, &function, &arguments, &Arc::new(words.clone()), 0).await?.0)
    }

    pub(super) async fn files(
        &self,
        from: &Place,
        function: &str,
        arguments: &[FunctionArg],
        words: &Words,
        depth: usize,
    ) -> Result<Source> {
        let (table, name) = self.open_files(from, function, arguments, words, depth).await?;
        Ok(Source { hidden: table.hidden_columns(), provider: self.in_session_zone(table)?, reference: None, name })
    }

    /// Also returns a name for the table.
    async fn open_files(
        &self,
        from: &Place,
        function: &str,
        arguments: &[FunctionArg],
        words: &Words,
        depth: usize,
    ) -> Result<(Arc<FileTable>, String)> {
        let mut call = self.file_call(function, arguments).await?;
        let found = match self.incoming.clone().filter(|_| depth == 0) {
            Some(Incoming { files, text_columns }) => {
                call.options.text_columns = text_columns;
                files
            }
            None => self.find_files(from, &call).await?,
        };
        let stem = Location::shown(&call.paths[0])
            .rsplit('/')
            .next()
            .and_then(|name| name.split('.').next())
            .map(str::to_owned);
        let request = Request {
            call: format!("{function}({})", Vec::from_iter(arguments.iter().map(ToString::to_string)).join(", ")),
            options: call.options,
            scratch: self.engine.scratch()?,
            memory: self.engine.memory(),
            meter: Arc::clone(&self.meter),
            words: Arc::clone(words),
            is_thorough: self.is_thorough || self.runs_once.load(std::sync::atomic::Ordering::Relaxed),
            only_describes: self.only_describes,
        };
        let table = FileTable::open(found, request).await?;
        self.file_tables.lock().push(Arc::clone(&table));
        let name =
            stem.filter(|stem| !stem.is_empty() && !stem.contains(['*', '?', '{'])).unwrap_or_else(|| function.into());
        Ok((table, name))
    }
}
