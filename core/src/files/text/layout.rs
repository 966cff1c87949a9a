//! Works out from a CSV file's first lines how it is laid out: its dialect, any titles, and its header.

use std::collections::{HashMap, HashSet};

use super::records::{Dialect, Records};
use super::shape::Shape;
use crate::files::{Format, ReadOptions, place_of};
use crate::naming::unique;

const DELIMITERS: [u8; 4] = *b",;\t|";
const SAMPLE_RECORDS: usize = 300;
const MAX_TITLE_RECORDS: usize = 30;

#[derive(Clone, Debug)]
pub(super) struct Layout {
    pub dialect: Dialect,
    pub names: Vec<String>,
    pub has_header: bool,
    /// The records above the header, or above the first row, and how many of them hold anything.
    pub skipped: usize,
    pub titles: usize,
}

type Row = Vec<String>;

/// The first records, as one dialect reads them.
struct Sample {
    dialect: Dialect,
    rows: Vec<Row>,
    has_bad_quotes: bool,
}

/// `first` is the layout of the first file, if this is a later one. `is_whole` says that `text` is all of the file.
pub(super) fn sniff(
    text: &str,
    is_whole: bool,
    format: Format,
    options: &ReadOptions,
    first: Option<&Layout>,
) -> Layout {
    let usual = first.map_or(if format == Format::Tsv { b'\t' } else { b',' }, |first| first.dialect.delimiter);
    let stated =
        text.strip_prefix("sep=").and_then(|rest| rest.bytes().next()).or((format == Format::Xlsx).then_some(b','));
    let sample = |delimiter| Sample::best(text, is_whole, delimiter, options);
    let sample = match options.delimiter.or(stated) {
        Some(delimiter) => sample(delimiter),
        None => likely_delimiters(text, usual)
            .into_iter()
            .map(sample)
            .filter(|sample| sample.is_table(options))
            .min_by_key(|sample| !sample.is_even(options))
            .unwrap_or_else(|| {
                // Nothing makes a table of it. Either it has one column, or its header or some rows are at fault.
                let top = text
                    .lines()
                    .skip(options.skip.unwrap_or(0))
                    .find(|line| !line.trim().is_empty())
                    .unwrap_or_default();
                let is_in = |text: &str, delimiter: &u8| text.contains(char::from(*delimiter));
                let all = || [usual].into_iter().chain(DELIMITERS);
                sample(
                    all()
                        .find(|delimiter| is_in(top, delimiter))
                        .or(all().find(|delimiter| !is_in(text, delimiter)))
                        .unwrap_or(usual),
                )
            }),
    };
    let skipped = sample.skipped(options);
    let (titles, rows) = sample.rows.split_at(skipped.min(sample.rows.len()));
    let mut top = rows.first().cloned().unwrap_or_default();
    let declared: Option<Vec<_>> =
        options.structure.as_ref().map(|fields| fields.iter().map(|field| field.name().clone()).collect());
    let known = declared.as_ref().or(first.map(|first| &first.names));
    let names_known = known.is_some_and(|known| {
        top.iter().filter(|name| place_of(name.trim(), known.iter().map(String::as_str)).is_some()).count() * 2
            >= top.len().min(known.len()).max(1)
    });
    let has_header = options.has_header.unwrap_or_else(|| match (&options.structure, first) {
        _ if names_known => true,
        (Some(fields), _) => top
            .iter()
            .zip(fields)
            .any(|(cell, field)| !field.data_type().is_string() && !field.data_type().is_nested() && is_word(cell)),
        (None, Some(first)) if !first.has_header => false,
        _ => is_header(rows),
    });
    // A spreadsheet pads rows with empty fields, out to its widest.
    while top.len() > 1 && is_whole && rows.iter().all(|row| row.get(top.len() - 1).is_none_or(String::is_empty)) {
        top.pop();
    }
    let mut taken = HashSet::new();
    let name = |(place, cell): (usize, &String)| match options.names.get(place).map_or(cell.trim(), String::as_str) {
        name if name.is_empty() || (!has_header && place >= options.names.len()) => {
            unique(&format!("column{place}"), &mut taken)
        }
        name => unique(name, &mut taken),
    };
    let names =
        match known.filter(|known| (!has_header && known.len() == top.len()) || (declared.is_some() && !names_known)) {
            Some(known) => known.clone(),
            None => top.iter().enumerate().map(name).collect(),
        };
    Layout {
        dialect: sample.dialect,
        names,
        has_header,
        skipped,
        titles: titles.iter().filter(|row| filled(row) > 0).count(),
    }
}

/// The likeliest first.
fn likely_delimiters(text: &str, usual: u8) -> Vec<u8> {
    let start = &text[..text.floor_char_boundary(16 << 10)];
    let mut present: Vec<_> = DELIMITERS.into_iter().filter(|delimiter| start.as_bytes().contains(delimiter)).collect();
    let top = start.lines().next().unwrap_or_default().as_bytes();
    let is_plain = present.iter().all(|delimiter| top.contains(delimiter) == (*delimiter == usual));
    let sniffed =
        (present.len() > 1 && !is_plain).then(|| csv_nose::Sniffer::new().sniff_bytes(start.as_bytes()).ok()).flatten();
    let is_in_number = |at: usize| {
        at > 0
            && start
                .as_bytes()
                .get(at - 1..=at + 1)
                .is_some_and(|near| near[0].is_ascii_digit() && near[2].is_ascii_digit())
    };
    let has_decimal_commas = start.match_indices(',').all(|(at, _)| is_in_number(at));
    present.sort_by_key(|delimiter| {
        (
            has_decimal_commas && *delimiter == b',',
            Some(*delimiter) != sniffed.as_ref().map(|found| found.dialect.delimiter),
            *delimiter != usual,
        )
    });
    present
}

impl Sample {
    /// With the first way of quoting under which no record is bad.
    fn best(text: &str, is_whole: bool, delimiter: u8, options: &ReadOptions) -> Self {
        let line = text.lines().find(|line| line.contains(char::from(delimiter))).unwrap_or_default();
        let is_spaced = delimiter != b'\t'
            && line.split(char::from(delimiter)).skip(1).all(|rest| rest.starts_with(' '))
            && line.contains(char::from(delimiter));
        let quote = options.quote.unwrap_or((!options.has_backslashes).then_some(b'"'));
        let usual = Dialect {
            delimiter,
            quote,
            escape: options.escape.or(quote).unwrap_or(0),
            is_spaced,
            has_backslashes: options.has_backslashes,
        };
        let backslash = (options.escape.is_none() && quote.is_some() && text.contains("\\\""))
            .then_some(Dialect { escape: b'\\', ..usual });
        let unquoted = (options.quote.is_none() && delimiter == b'\t').then_some(Dialect { quote: None, ..usual });
        let mut samples = [Some(usual), backslash, unquoted]
            .into_iter()
            .flatten()
            .map(|dialect| Self::read(text, is_whole, dialect, options));
        samples.find(|sample| !sample.has_bad_quotes).unwrap_or_else(|| Self::read(text, is_whole, usual, options))
    }

    fn read(text: &str, is_whole: bool, dialect: Dialect, options: &ReadOptions) -> Self {
        let end = if is_whole {
            text.len()
        } else {
            (*b"\n\r")
                .into_iter()
                .find_map(|newline| dialect.last_record_end(text.as_bytes(), newline))
                .unwrap_or(text.len())
        };
        let (mut records, mut fields) = (Records::new(&text[..end], dialect), Vec::new());
        let mut sample = Self { dialect, rows: Vec::new(), has_bad_quotes: false };
        while sample.rows.len() < SAMPLE_RECORDS + options.skip.unwrap_or(0)
            && let Some(outcome) = records.next(&mut fields)
        {
            sample.has_bad_quotes |= outcome.is_err();
            sample.rows.push(fields.iter().map(|field| dialect.text(*field).into_owned()).collect());
        }
        sample
    }

    /// The number of fields that most records have.
    fn width(&self) -> usize {
        let mut counts = HashMap::new();
        self.rows.iter().filter(|row| filled(row) > 0).for_each(|row| *counts.entry(row.len()).or_insert(0) += 1);
        counts.into_iter().max_by_key(|(width, count)| (*count, *width)).map_or(0, |(width, _)| width)
    }

    fn is_table(&self, options: &ReadOptions) -> bool {
        self.width() > 1 && self.rows.get(self.skipped(options)).is_some_and(|top| top.len() == self.width())
    }

    /// Whether every record below the titles has the same number of fields.
    fn is_even(&self, options: &ReadOptions) -> bool {
        let width = self.width();
        self.rows.iter().skip(self.skipped(options)).all(|row| row.len() == width || filled(row) == 0)
    }

    /// Titles are skipped only above what is surely a header, so that no row of data is ever taken for one.
    fn skipped(&self, options: &ReadOptions) -> usize {
        let (width, blank) = (self.width(), self.rows.iter().take_while(|row| filled(row) == 0).count());
        let fullest = self.rows.iter().filter(|row| row.len() == width).map(filled).max().unwrap_or(0);
        let is_title = |row: &Row| {
            filled(row) * 2 <= fullest && (row.len() != width || filled(row) <= 2)
                || (row.len() < width && row[0].starts_with('#'))
        };
        let candidate = self.rows.iter().take(MAX_TITLE_RECORDS).take_while(|row| is_title(row)).count();
        let is_sure = |rows: &[Row]| {
            rows.len() > 1
                && rows[0].len() == width
                && rows[0].iter().all(|cell| cell.trim().is_empty() || is_word(cell))
                && is_header(rows)
        };
        // Over nothing but text, a sparse first line of full width may be the header itself.
        let could_be_header = |row: &Row| row.len() == width && filled(row) > 0 && row[0].is_empty();
        let has_titles = width > 1
            && is_sure(&self.rows[candidate..])
            && (has_typed_column(&self.rows[candidate + 1..]) || !self.rows[..candidate].iter().any(could_be_header));
        // Above columns of numbers or dates, a header stands out even from titles that are nearly as full.
        let is_short =
            |row: &Row| is_title(row) || row[0].starts_with('#') || (filled(row) <= 2 && row[row.len() - 1].is_empty());
        let farther = self.rows.iter().take(MAX_TITLE_RECORDS).take_while(|row| is_short(row)).count();
        let stated =
            usize::from(self.rows.first().and_then(|row| row.first()).is_some_and(|cell| cell.starts_with("sep=")));
        options.skip.unwrap_or(match has_titles {
            _ if width > 1
                && is_sure(&self.rows[farther..])
                && has_typed_column(&self.rows[farther + 1..])
                && filled(&self.rows[farther]) == fullest =>
            {
                farther
            }
            true => candidate,
            false => blank.max(stated),
        })
    }
}

fn filled(row: &Row) -> usize {
    row.iter().filter(|cell| !cell.trim().is_empty()).count()
}

fn shape_of<'a>(cells: impl IntoIterator<Item = &'a String>) -> Shape {
    let mut shape = Shape::Unknown;
    cells.into_iter().for_each(|cell| shape.observe(cell, &ReadOptions::default()));
    shape
}

fn is_typed(shape: &Shape) -> bool {
    !matches!(shape, Shape::Text | Shape::Unknown | Shape::Markers { .. })
}

fn is_word(cell: &String) -> bool {
    matches!(shape_of([cell]), Shape::Text) && !cell.trim().bytes().all(|byte| byte.is_ascii_digit())
}

fn column(rows: &[Row], place: usize) -> impl Iterator<Item = &String> + Clone {
    rows.iter().filter_map(move |row| row.get(place))
}

fn has_typed_column(rows: &[Row]) -> bool {
    (0..rows.first().map_or(0, Vec::len)).any(|place| is_typed(&shape_of(column(rows, place))))
}

/// The first row is a header unless it looks like those below it.
fn is_header(rows: &[Row]) -> bool {
    let Some((top, rest)) = rows.split_first() else { return false };
    let typed: Vec<_> = (0..top.len()).filter(|place| is_typed(&shape_of(column(rest, *place)))).collect();
    let is_year = |cell: &String| cell.parse::<u16>().is_ok_and(|year| (1900..2200).contains(&year));
    let is_misfit = |place: &usize| !is_typed(&shape_of(column(rows, *place)));
    let heads_years =
        typed.len() > 1 && typed.iter().all(|place| is_year(&top[*place]) && !column(rest, *place).all(is_year));
    let is_like_data = |(place, cell): (usize, &String)| {
        !cell.trim().is_empty() && (!is_word(cell) || column(rest, place).any(|below| below == cell))
    };
    let is_repeated = rest.contains(top);
    typed
        .iter()
        .any(|place| is_misfit(place) && (is_word(&top[*place]) || matches!(shape_of([&top[*place]]), Shape::Time(..))))
        || heads_years
        || is_repeated && top.iter().all(is_word)
        || !top.iter().enumerate().any(is_like_data)
}
