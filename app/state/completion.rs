//! The suggestions for the word at the editor's cursor.

use std::ops::Range;

use lakelens_core::{CompletionScope, Lakelens, Suggestion, SuggestionKind, completion_at};

use super::Keyed;
use crate::widgets::editor::Editor;

const MAX_LISTED: usize = 60;

#[derive(Default)]
pub struct Completion {
    /// The word, while suggestions are wanted for it.
    pub word: Option<Range<usize>>,
    /// The statements around the cursor, so that a keystroke need not read all of a long script.
    pub near: Option<Range<usize>>,
    scope: CompletionScope,
    /// Asked for once, and narrowed here with each letter.
    known: Keyed<CompletionScope, Vec<Suggestion>>,
    listed: Vec<usize>,
    pub chosen: usize,
    /// Enter takes a suggestion only when the user has shown interest. Otherwise it starts a line.
    pub is_deliberate: bool,
}

impl Completion {
    /// Follows an edit, or with `is_asked` a request.
    pub fn update(&mut self, editor: &Editor, is_asked: bool) {
        let (text, cursor) = (editor.text(), editor.selection().end);
        let is_in_name = text[..cursor].ends_with(|c: char| c.is_alphanumeric() || "_.".contains(c));
        let near = self.near.clone().filter(|near| near.contains(&cursor)).unwrap_or(0..text.len());
        let [start, end] = [near.start, near.end].map(|offset| text.floor_char_boundary(offset));
        let found = (is_asked || is_in_name).then(|| completion_at(&text[start..end], cursor - start)).flatten();
        let found = found.map(|(word, scope)| (start + word.start..start + word.end, scope));
        (self.word, self.scope) =
            found.map_or((None, std::mem::take(&mut self.scope)), |(word, scope)| (Some(word), scope));
        self.is_deliberate = is_asked || self.word.as_ref().is_some_and(|word| text[..word.start].ends_with('.'));
        self.chosen = 0;
    }

    pub fn poll(&mut self, lakelens: &Lakelens, editor: &Editor) {
        self.listed.clear();
        self.word.take_if(|word| editor.selection() != (word.end..word.end));
        let Some(typed) = self.word.clone().and_then(|word| editor.text().get(word)).map(str::to_lowercase) else {
            return;
        };
        let Some(known) = self.known.get(self.scope.clone(), |scope| lakelens.suggest(scope.clone())).value() else {
            return;
        };
        let rank = |suggestion: &Suggestion| match suggestion.name.to_lowercase().find(&typed)? {
            0 if suggestion.name.len() == typed.len() => Some(0),
            0 => Some(1),
            _ => (typed.len() > 1 && !matches!(suggestion.kind, SuggestionKind::Keyword | SuggestionKind::Function))
                .then_some(2),
        };
        let mut ranked: Vec<_> =
            known.iter().enumerate().filter_map(|(index, suggestion)| Some((rank(suggestion)?, index))).collect();
        ranked.sort_unstable();
        // A word that is already whole needs no help.
        if ranked.first().is_none_or(|(_, best)| !known[*best].insert.eq_ignore_ascii_case(&typed)) {
            self.listed = ranked.into_iter().map(|(_, index)| index).take(MAX_LISTED).collect();
        }
    }

    pub fn listed(&self) -> Vec<&Suggestion> {
        self.listed.iter().filter(|_| self.word.is_some()).filter_map(|index| self.known.value()?.get(*index)).collect()
    }

    pub fn accept(&mut self, editor: &mut Editor, index: usize) {
        let Some((word, text)) = self.word.clone().zip(self.listed().get(index).map(|found| found.insert.clone()))
        else {
            return;
        };
        editor.replace(word, &text);
        (editor.wants_focus, self.word) = (true, None);
        if text.ends_with('.') {
            self.update(editor, true);
        }
    }
}
