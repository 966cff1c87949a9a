//! A query tab: its editor, and what helps with the typing.

use std::ops::Range;

use lakelens_core::{Lakelens, Position, SavedTab, ScriptFile, format_script, statement_at, statement_ranges};

use super::completion::Completion;
use super::{Find, Keyed};
use crate::widgets::editor::Editor;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    /// The selection, or else the statement that the cursor is in.
    AtCursor,
    All,
}

pub struct QueryTab {
    /// Its name among the stored tabs.
    pub key: String,
    pub file: Option<ScriptFile>,
    /// The ClickHouse connection, or the cluster's URL, that its statements are sent to.
    pub runs_on: Option<String>,
    pub editor: Editor,
    pub completion: Completion,
    pub find: Option<Find>,
    /// By the editor's revision.
    statements: Keyed<u64, Vec<Range<usize>>>,
    /// Once the text changes, the last error's position no longer points into it.
    pub revision_run: u64,
}

impl QueryTab {
    pub fn new(saved: SavedTab) -> Self {
        let (completion, find, statements, revision_run) = Default::default();
        Self {
            key: saved.id,
            file: saved.file,
            runs_on: saved.runs_on,
            editor: Editor::new(saved.text),
            completion,
            find,
            statements,
            revision_run,
        }
    }

    pub fn saved(&self, title: &str) -> SavedTab {
        SavedTab {
            id: self.key.clone(),
            title: title.into(),
            file: self.file.clone(),
            runs_on: self.runs_on.clone(),
            text: self.editor.text().into(),
        }
    }

    /// No connection's name holds a colon.
    pub fn cluster(&self) -> Option<String> {
        self.runs_on.clone().filter(|place| place.contains(':'))
    }

    pub fn has_unsaved_edits(&self) -> bool {
        self.file.as_ref().is_some_and(|file| !file.holds(self.editor.text()))
    }

    /// The statement at the cursor, if the script has several.
    pub fn statement_among_several(&mut self, lakelens: &Lakelens) -> Option<Range<usize>> {
        let text = self.editor.text();
        if !text.trim_end().trim_end_matches(';').contains(';') {
            self.completion.near = None;
            return None;
        }
        let statements = self.statements.get(self.editor.revision(), |_| {
            let text = text.to_owned();
            lakelens.background(move || Ok(statement_ranges(&text)))
        });
        let (all, cursor) = (statements.value().filter(|all| all.len() > 1)?, self.editor.selection().end);
        // One more on each side, since these ranges lag a keystroke behind.
        let next = all.partition_point(|statement| statement.start <= cursor);
        let start = next.checked_sub(2).map_or(0, |before| all[before].start);
        self.completion.near = Some(start..all.get(next + 1).map_or(usize::MAX, |after| after.end));
        statement_at(text, all, cursor)
    }

    pub fn script_to_run(&mut self, scope: Scope) -> String {
        (self.revision_run, self.completion) = (self.editor.revision(), Completion::default());
        let (text, selection) = (self.editor.text(), self.editor.selection());
        let script = self.editor.script(match scope {
            Scope::All => 0..text.len(),
            Scope::AtCursor if selection.is_empty() => {
                statement_at(text, &statement_ranges(text), selection.end).unwrap_or_default()
            }
            Scope::AtCursor => selection,
        });
        match self.runs_on.as_ref().filter(|_| self.cluster().is_none()) {
            Some(connection) => {
                // An error's position is in the script that carries the text, and not in the text.
                self.revision_run = u64::MAX;
                lakelens_core::on_clickhouse(connection, &script)
            }
            None => script,
        }
    }

    /// The selection, or else all.
    pub fn format(&mut self) -> lakelens_core::Result<()> {
        let range =
            Some(self.editor.selection()).filter(|range| !range.is_empty()).unwrap_or(0..self.editor.text().len());
        self.editor.replace(range.clone(), &format_script(&self.editor.text()[range])?);
        self.editor.wants_focus = true;
        Ok(())
    }

    pub fn open_find(&mut self) {
        let (find, selected) = (self.find.get_or_insert_default(), &self.editor.text()[self.editor.selection()]);
        if !selected.is_empty() && !selected.contains('\n') {
            find.text = selected.into();
        }
        find.wants_focus = true;
    }

    /// Puts `name` in place of the part of the name at `position` that is most like it.
    pub fn correct(&mut self, position: Position, name: &str) {
        let word = self.editor.word_at(position);
        self.editor.replace(word.clone(), &lakelens_core::corrected(&self.editor.text()[word], name));
        self.editor.wants_focus = true;
    }
}
