//! The file formats, under all of their names.

use super::Compression;
use crate::error::{ErrorKind, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Format {
    Table,
    Csv,
    /// CSV with a byte order mark, in which text that looks like a formula stays text.
    Spreadsheet,
    Tsv,
    Json,
    JsonLines,
    Markdown,
    Parquet,
    Arrow,
    Avro,
    Orc,
    Xlsx,
}

/// Each format's name, then its other names and file extensions.
const NAMES: [(Format, &[&str]); 12] = [
    (Format::Table, &["table", "txt"]),
    (Format::Csv, &["csv", "CSVWithNames"]),
    (Format::Tsv, &["tsv", "tab", "TSVWithNames", "TabSeparated", "TabSeparatedWithNames"]),
    (Format::Json, &["json"]),
    (Format::JsonLines, &["jsonl", "ndjson", "JSONEachRow", "JSONLines"]),
    (Format::Markdown, &["markdown", "md"]),
    (Format::Parquet, &["parquet", "pq"]),
    (Format::Arrow, &["arrow", "arrows", "feather", "ipc", "ArrowStream"]),
    (Format::Avro, &["avro"]),
    (Format::Xlsx, &["xlsx", "xlsm"]),
    (Format::Spreadsheet, &["spreadsheet"]),
    (Format::Orc, &["orc"]),
];

impl Format {
    /// Of those that can be written.
    pub fn names() -> impl Iterator<Item = &'static str> {
        NAMES.iter().filter(|(format, _)| *format != Self::Orc).map(|(_, names)| names[0])
    }

    pub fn name(self) -> &'static str {
        NAMES.iter().find(|(format, _)| *format == self).map_or("", |(_, names)| names[0])
    }

    pub fn extension(self) -> &'static str {
        match self {
            Self::Spreadsheet => "csv",
            Self::Markdown => "md",
            other => other.name(),
        }
    }

    pub fn named(name: &str) -> Result<Self> {
        let found = NAMES.iter().find(|(_, names)| names.iter().any(|known| known.eq_ignore_ascii_case(name)));
        found.map(|(format, _)| *format).ok_or_else(|| {
            ErrorKind::Unsupported
                .error(format!("There is no format {name}"))
                .hint(format!("The formats are {}, and for reading orc.", Self::names().collect::<Vec<_>>().join(", ")))
        })
    }

    /// The one that the extension names, before that of any compression.
    pub fn of_path(path: &str) -> Option<Self> {
        let mut extensions = path.rsplit(['/', '\\']).next()?.split('.').skip(1).collect::<Vec<_>>();
        extensions.pop_if(|_| Compression::of_path(path).is_some());
        Self::named(extensions.last()?).ok()
    }

    /// For a file whose name does not say.
    pub(super) fn of_contents(start: &[u8]) -> Self {
        match start {
            [b'P', b'A', b'R', b'1', 0x15, ..] => Self::Parquet,
            [b'O', b'b', b'j', 1, ..] => Self::Avro,
            [b'A', b'R', b'R', b'O', b'W', b'1', 0, ..] | [0xff, 0xff, 0xff, 0xff, ..] => Self::Arrow,
            [b'O', b'R', b'C', ..b' ', ..] => Self::Orc,
            [b'P', b'K', 3, 4, ..] => Self::Xlsx,
            _ if encoding_rs::UTF_8.decode(start).0.trim_start().starts_with(['{', '[']) => Self::Json,
            _ => Self::Csv,
        }
    }

    pub fn is_binary(self) -> bool {
        matches!(self, Self::Parquet | Self::Arrow | Self::Avro | Self::Orc | Self::Xlsx)
    }

    pub fn is_json(self) -> bool {
        matches!(self, Self::Json | Self::JsonLines)
    }

    /// Whether its files say what type each column has.
    pub fn has_types(self) -> bool {
        self.is_binary() && self != Self::Xlsx
    }
}
