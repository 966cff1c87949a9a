//! A cell laid out for reading: JSON as a tree, and other text as short lines.

use jiter::{Jiter, JiterResult, Peek};

const MAX_DEPTH: usize = 100;
const MAX_VALUE_CHARS: usize = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ValueKind {
    Text,
    /// A number, a boolean or null.
    Literal,
    Container,
}

#[derive(Clone, Debug)]
pub struct OutlineNode {
    pub depth: usize,
    pub key: String,
    pub value: String,
    pub kind: ValueKind,
    /// The index after its last descendant.
    pub end: usize,
}

#[derive(Debug)]
pub enum Outline {
    Null,
    /// The root's members and their descendants, in reading order.
    Tree(Vec<OutlineNode>),
    Lines(Vec<String>),
}

impl Outline {
    /// Lines are at most `width` characters long.
    pub(crate) fn of(text: &str, width: usize) -> Self {
        let (mut parser, mut nodes) = (Jiter::new(text.as_bytes()), Vec::new());
        let is_tree = text.trim_start().starts_with(['{', '['])
            && parser.peek().and_then(|first| members(&mut parser, first, 0, &mut nodes)).is_ok_and(|count| count > 0)
            && parser.finish().is_ok();
        if is_tree {
            return Self::Tree(nodes);
        }
        Self::Lines(text.lines().flat_map(|line| wrapped(line, width.max(1))).collect())
    }
}

fn wrapped(mut line: &str, width: usize) -> Vec<String> {
    let mut parts = Vec::new();
    while let Some((limit, _)) = line.char_indices().nth(width) {
        let (part, rest) = line.split_at(line[..limit].rfind(' ').map_or(limit, |space| space + 1));
        parts.push(part.to_owned());
        line = rest;
    }
    parts.push(line.to_owned());
    parts
}

/// Returns how many members the object or array has.
fn members(parser: &mut Jiter, opening: Peek, depth: usize, nodes: &mut Vec<OutlineNode>) -> JiterResult<usize> {
    for count in 0.. {
        let member = match (opening == Peek::Object, count) {
            (true, 0) => parser.known_object()?.map(str::to_owned),
            (true, _) => parser.next_key()?.map(str::to_owned),
            (false, 0) => parser.known_array()?.map(|_| count.to_string()),
            (false, _) => parser.array_step()?.map(|_| count.to_string()),
        };
        let Some(key) = member else { return Ok(count) };
        let (place, next) = (nodes.len(), parser.peek()?);
        nodes.push(OutlineNode { depth, key, value: String::new(), kind: ValueKind::Literal, end: 0 });
        let (kind, value) = match next {
            Peek::Object if depth < MAX_DEPTH => {
                (ValueKind::Container, format!("{{{}}}", members(parser, next, depth + 1, nodes)?))
            }
            Peek::Array if depth < MAX_DEPTH => {
                (ValueKind::Container, format!("[{}]", members(parser, next, depth + 1, nodes)?))
            }
            Peek::String => (ValueKind::Text, parser.known_str()?.chars().take(MAX_VALUE_CHARS).collect()),
            // Its own digits, so that a long number stays exact.
            _ => {
                let start = parser.current_index();
                parser.known_skip(next)?;
                (
                    ValueKind::Literal,
                    String::from_utf8_lossy(parser.slice_to_current(start)).chars().take(MAX_VALUE_CHARS).collect(),
                )
            }
        };
        (nodes[place].kind, nodes[place].value, nodes[place].end) = (kind, value, nodes.len());
    }
    Ok(0)
}
