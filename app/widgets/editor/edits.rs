//! Reading and changing the editor's text by lines and words.

use std::ops::Range;

use lakelens_core::Position;

use super::Editor;

impl Editor {
    /// What comes before `range` is blanked, so that an error's position still holds.
    pub fn script(&self, range: Range<usize>) -> String {
        let blanks = self.text[..range.start].chars().map(|c| if c == '\n' { c } else { ' ' });
        blanks.chain(self.text[range].chars()).collect()
    }

    /// The name that starts at `position`.
    pub fn word_at(&self, position: Position) -> Range<usize> {
        let line: usize = self.text.split_inclusive('\n').take(position.line as usize - 1).map(str::len).sum();
        let start =
            line + self.text[line..].chars().take(position.column as usize - 1).map(char::len_utf8).sum::<usize>();
        let rest = &self.text[start..];
        start..start + rest.find(|c: char| !c.is_alphanumeric() && !"_.\"".contains(c)).unwrap_or(rest.len())
    }

    /// Comments out the selected lines or, if they all are, brings them back.
    pub fn toggle_comment(&mut self) {
        let Range { start, end } = self.selection();
        let last = if end > start && self.text[..end].ends_with('\n') { end - 1 } else { end };
        let lines = self.text[..start].rfind('\n').map_or(0, |before| before + 1)
            ..self.text[last..].find('\n').map_or(self.text.len(), |after| last + after);
        let written = || self.text[lines.clone()].split('\n').filter(|line| !line.trim().is_empty());
        let is_commented = written().all(|line| line.trim_start().starts_with("--"));
        let indent = written().map(|line| line.len() - line.trim_start_matches([' ', '\t']).len()).min().unwrap_or(0);
        let toggle = |line: &str| match line.split_once("--") {
            _ if line.trim().is_empty() => line.to_owned(),
            Some((before, after)) if is_commented => format!("{before}{}", after.strip_prefix(' ').unwrap_or(after)),
            _ => format!("{}-- {}", &line[..indent], &line[indent..]),
        };
        let toggled = self.text[lines.clone()].split('\n').map(toggle).collect::<Vec<_>>().join("\n");
        self.replace(lines.clone(), &toggled);
        if end > start {
            self.select(lines.start..lines.start + toggled.len());
        }
    }
}
