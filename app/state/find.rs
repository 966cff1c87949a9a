//! Find and replace in the editor.

use std::ops::Range;

use crate::widgets::editor::Editor;

#[derive(Default)]
pub struct Find {
    pub text: String,
    pub replacement: String,
    pub matches_case: bool,
    pub wants_focus: bool,
    pub matches: Vec<Range<usize>>,
    /// What `matches` was made from.
    searched: (String, bool, u64),
}

impl Find {
    pub fn search(&mut self, editor: &Editor) {
        let asked = (self.text.clone(), self.matches_case, editor.revision());
        if std::mem::replace(&mut self.searched, asked) == self.searched {
            return;
        }
        // Only letters that keep their length are folded, so that offsets hold.
        let lower = |c: char| {
            c.to_lowercase().next().filter(|lower| !self.matches_case && lower.len_utf8() == c.len_utf8()).unwrap_or(c)
        };
        let [text, needle] = [editor.text(), &self.text].map(|text| text.chars().map(lower).collect::<String>());
        let found = text.match_indices(&needle).take_while(|_| !needle.is_empty());
        self.matches = found.map(|(start, _)| start..start + needle.len()).collect();
    }

    pub fn current(&self, editor: &Editor) -> Option<usize> {
        self.matches.iter().position(|found| *found == editor.selection())
    }

    /// Selects the first match from the selection's start on, and then goes `steps` further.
    pub fn step(&mut self, editor: &mut Editor, steps: isize) {
        self.search(editor);
        let next = self.matches.partition_point(|found| found.start < editor.selection().start) as isize;
        let steps = if self.current(editor).is_none() { steps.min(0) } else { steps };
        if !self.matches.is_empty() {
            editor.select(self.matches[(next + steps).rem_euclid(self.matches.len() as isize) as usize].clone());
        }
    }

    pub fn replace(&mut self, editor: &mut Editor) {
        if self.current(editor).is_some() {
            editor.replace(editor.selection(), &self.replacement);
        }
        self.step(editor, 0);
    }

    pub fn replace_all(&mut self, editor: &mut Editor) {
        self.matches.iter().rev().for_each(|found| editor.replace(found.clone(), &self.replacement));
        self.search(editor);
    }
}
