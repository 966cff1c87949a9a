//! Finds where rows end in JSON that does not have one to a line: an array of them, or indented ones.

use memchr::memchr2;

/// What is known of the bytes that have been looked at.
#[derive(Default)]
pub(super) struct Documents {
    is_in_array: bool,
    /// Of the bytes that the next call starts with, how many were looked at, and how deep the end of those is.
    seen: usize,
    depth: usize,
}

impl Documents {
    /// `None` for JSON lines, which any line break cuts.
    pub fn unless_lines(start: &str) -> Option<Self> {
        let mut lines = start.lines().map(str::trim).filter(|line| !line.is_empty()).take(20);
        let is_row = |line: &str| line.starts_with('{') && line.ends_with('}');
        let is_indented = start.lines().skip(1).take(20).any(|line| line.starts_with([' ', '\t']));
        let has_lines =
            start.trim_start().starts_with('{') && lines.any(is_row) && !is_indented && start.trim_end().contains('\n');
        (!has_lines).then(Self::default)
    }

    /// The end of the last whole row. The brackets and commas of the outer array become spaces.
    pub fn cut(&mut self, bytes: &mut [u8], is_last: bool) -> Result<Option<usize>, &'static str> {
        let (mut at, mut end) = (self.seen, None);
        while let Some(&byte) = bytes.get(at) {
            match (byte, self.depth, self.is_in_array) {
                (b'"', ..) => match string_end(bytes, at + 1) {
                    Some(closing) => at = closing,
                    None => break,
                },
                (b'[', 0, false) | (b']', 0, true) | (b',', 0, true) => {
                    (self.is_in_array, bytes[at], end) = (byte != b']', b' ', Some(at + 1));
                }
                (b'{' | b'[', ..) => self.depth += 1,
                (b'}' | b']', 1.., _) => {
                    self.depth -= 1;
                    end = if self.depth == 0 { Some(at + 1) } else { end };
                }
                (b'\n', 0, _) => end = Some(at + 1),
                _ => {}
            }
            at += 1;
        }
        self.seen = if is_last { 0 } else { at - end.unwrap_or(0) };
        if is_last && self.is_in_array && self.depth == 0 {
            Err("the array is never closed, so the file may be cut short")
        } else {
            Ok(end)
        }
    }
}

fn string_end(bytes: &[u8], mut at: usize) -> Option<usize> {
    loop {
        at += memchr2(b'"', b'\\', bytes.get(at..)?)?;
        if bytes[at] == b'"' {
            return Some(at);
        }
        at += 2;
    }
}
