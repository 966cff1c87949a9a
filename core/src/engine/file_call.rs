//! The arguments of `s3()`, `file()`, `url()`, `read_csv()` and their kin, and the options of `COPY`.

use datafusion::common::ScalarValue;

use super::Planner;
use crate::error::{ErrorKind, Result};
use crate::files::{Compression, Format, ReadOptions};
use crate::secret::Secret;
use crate::sql::ast::{BinaryOperator, Expr, FunctionArg, FunctionArgExpr, Value};
use crate::sql::{parse_structure, quote_name};

/// Each function, and the format that it implies.
const FUNCTIONS: [(&str, Option<Format>); 15] = [
    ("s3", None),
    ("file", None),
    ("url", None),
    ("read_csv", Some(Format::Csv)),
    ("read_csv_auto", Some(Format::Csv)),
    ("read_json", Some(Format::Json)),
    ("read_json_auto", Some(Format::Json)),
    ("read_ndjson", Some(Format::Json)),
    ("read_ndjson_auto", Some(Format::Json)),
    ("read_parquet", Some(Format::Parquet)),
    ("parquet_scan", Some(Format::Parquet)),
    ("read_arrow", Some(Format::Arrow)),
    ("read_avro", Some(Format::Avro)),
    ("read_orc", Some(Format::Orc)),
    ("read_xlsx", Some(Format::Xlsx)),
];

const OPTIONS: [&str; 21] = [
    "format",
    "structure",
    "types",
    "compression",
    "connection",
    "delimiter",
    "quote",
    "escape",
    "header",
    "skip",
    "names",
    "encoding",
    "sheet",
    "date_format",
    "decimal_separator",
    "nullstr",
    "all_varchar",
    "null_padding",
    "ignore_errors",
    "hive_partitioning",
    "filename",
];

pub(super) fn is_file_function(name: &str) -> bool {
    FUNCTIONS.iter().any(|(known, _)| known.eq_ignore_ascii_case(name))
}

#[derive(Debug, Default)]
pub(crate) struct FileCall {
    pub paths: Vec<String>,
    pub options: ReadOptions,
    /// For Parquet this names the codec inside the file.
    pub compression: Option<String>,
    /// Whether the format was named as Arrow's stream.
    pub is_stream: bool,
    /// The names of the options that were given.
    pub named: Vec<String>,
    pub(super) access: Access,
    time_zone: String,
}

/// Whose keys to use.
#[derive(Debug, Default)]
pub(super) struct Access {
    /// Whether an `http` URL means an S3 endpoint.
    pub is_s3: bool,
    pub is_unsigned: bool,
    pub connection: Option<String>,
    pub region: Option<String>,
    /// The key id, the secret and the session token.
    pub keys: [Option<Secret>; 3],
}

impl Planner {
    pub async fn file_call(&self, function: &str, arguments: &[FunctionArg]) -> Result<FileCall> {
        let mut call = FileCall { time_zone: self.session.time_zone.clone(), ..FileCall::default() };
        call.options.format =
            FUNCTIONS.iter().find(|(known, _)| known.eq_ignore_ascii_case(function)).and_then(|(_, format)| *format);
        call.access.is_s3 = function.eq_ignore_ascii_case("s3");
        let (mut positional, mut named) = (Vec::new(), Vec::new());
        for argument in arguments {
            match argument {
                FunctionArg::Named { name, arg: FunctionArgExpr::Expr(value), .. }
                | FunctionArg::ExprNamed { name: Expr::Identifier(name), arg: FunctionArgExpr::Expr(value), .. } => {
                    named.push((name, value))
                }
                FunctionArg::Unnamed(FunctionArgExpr::Expr(Expr::BinaryOp { left, op: BinaryOperator::Eq, right }))
                    if let Expr::Identifier(name) = &**left =>
                {
                    named.push((name, right))
                }
                FunctionArg::Unnamed(FunctionArgExpr::Expr(value)) => positional.push(self.texts(value).await?),
                _ => {
                    return Err(
                        ErrorKind::Invalid.error(format!("{function} takes texts, and options such as header => true"))
                    );
                }
            }
        }
        let mut positional = positional.into_iter();
        call.paths = positional
            .next()
            .filter(|paths| !paths.is_empty())
            .ok_or_else(|| ErrorKind::Invalid.error(format!("{function} needs a path")))?;
        let mut rest: Vec<_> = positional.map(|texts| texts.concat()).collect();
        if call.access.is_s3 {
            call.access.take_keys(&mut rest)?;
        }
        if rest.len() > 3 {
            return Err(ErrorKind::Invalid
                .error(format!("After its path, {function} takes a format, a structure and a compression")));
        }
        for (name, value) in ["format", "structure", "compression"].into_iter().zip(rest) {
            call.set(name, vec![value])?;
        }
        for (name, value) in named {
            call.named.push(name.value.to_lowercase());
            call.set(&name.value.to_lowercase(), self.texts(value).await?)
                .map_err(|error| error.at(name.span.start))?;
        }
        // `read_csv` is also how tab-separated files are read.
        call.options.format.take_if(|format| {
            *format == Format::Csv
                && function.starts_with("read_")
                && Format::of_path(&call.paths[0]) == Some(Format::Tsv)
        });
        Ok(call)
    }

    /// A value as text; a list gives several, and DuckDB's `{'a': 'INT'}` gives `a INT`.
    pub(super) async fn texts(&self, value: &Expr) -> Result<Vec<String>> {
        let text = async |value: &Expr| -> Result<String> {
            Ok(match value {
                Expr::Identifier(word) => word.value.clone(),
                Expr::Value(literal)
                    if let Value::SingleQuotedString(text) | Value::Number(text, _) = &literal.value =>
                {
                    text.clone()
                }
                Expr::Value(literal) if let Value::DollarQuotedString(text) = &literal.value => text.value.clone(),
                Expr::Value(literal) if let Value::Boolean(flag) = literal.value => flag.to_string(),
                other => Some(self.constant(other.clone()).await?)
                    .filter(|value| !value.is_null())
                    .as_ref()
                    .map(ScalarValue::to_string)
                    .ok_or_else(|| ErrorKind::Invalid.error("An argument is NULL"))?,
            })
        };
        let mut texts = Vec::new();
        match value {
            Expr::Array(list) => {
                for item in &list.elem {
                    texts.push(text(item).await?);
                }
            }
            Expr::Dictionary(pairs) => {
                for pair in pairs {
                    texts.push(format!("{} {}", quote_name(&pair.key.value), text(&pair.value).await?));
                }
            }
            one => texts.push(text(one).await?),
        }
        Ok(texts)
    }
}

impl Access {
    /// ClickHouse puts `NOSIGN`, or two or three keys, between the URL and the format.
    fn take_keys(&mut self, rest: &mut Vec<String>) -> Result<()> {
        self.is_unsigned = rest.first().is_some_and(|first| first.eq_ignore_ascii_case("nosign"));
        let is_key =
            |text: &&String| Format::named(text).is_err() && *text != "auto" && !text.contains(char::is_whitespace);
        let count = if self.is_unsigned { 1 } else { rest.iter().take(3).take_while(is_key).count() };
        if count == 1 && !self.is_unsigned {
            return Err(ErrorKind::Invalid
                .error("After its URL, s3 takes a format, NOSIGN, or a key id and a secret")
                .hint(format!("The formats are {}.", Format::names().collect::<Vec<_>>().join(", "))));
        }
        self.keys
            .iter_mut()
            .zip(rest.drain(..count))
            .filter(|_| count > 1)
            .for_each(|(slot, key)| *slot = Some(Secret::new(key)));
        Ok(())
    }
}

impl FileCall {
    fn set(&mut self, name: &str, texts: Vec<String>) -> Result<()> {
        let (text, options) = (texts.join(", "), &mut self.options);
        let expected = |what: &str| ErrorKind::Invalid.error(format!("The option {name} takes {what}"));
        let flag = || match text.to_lowercase().as_str() {
            "true" | "1" => Ok(true),
            "false" | "0" => Ok(false),
            _ => Err(expected("true or false")),
        };
        let character = || match text.as_bytes() {
            b"\\t" => Ok(b'\t'),
            &[only] if !b"\r\n".contains(&only) => Ok(only),
            _ => Err(expected("one ASCII character")),
        };
        match name {
            "format" | "structure" | "compression" if text == "auto" => {}
            // DuckDB says here how JSON is laid out, which the reader sees for itself.
            "format" if ["array", "newline_delimited", "nd", "unstructured"].contains(&text.as_str()) => {
                options.format = Some(Format::Json)
            }
            "format" => {
                options.format = Some(Format::named(&text)?);
                self.is_stream = ["arrowstream", "arrows"].contains(&text.to_lowercase().as_str());
                options.has_backslashes =
                    ["tabseparated", "tsvwithnames"].iter().any(|name| text.to_lowercase().starts_with(name));
                options.has_header = text.to_lowercase().ends_with("withnames").then_some(true).or(options.has_header);
            }
            "structure" | "columns" => options.structure = Some(parse_structure(&text, &self.time_zone)?),
            "types" | "dtypes" | "column_types" => options.types = parse_structure(&text, &self.time_zone)?,
            "compression" | "codec" => {
                (options.compression, self.compression) = (
                    Some(if text.eq_ignore_ascii_case("snappy") { None } else { Compression::named(&text)? }),
                    Some(text),
                )
            }
            "connection" => self.access.connection = Some(text),
            "region" => self.access.region = Some(text),
            "access_key_id" => self.access.keys[0] = Some(Secret::new(text)),
            "secret_access_key" => self.access.keys[1] = Some(Secret::new(text)),
            "session_token" => self.access.keys[2] = Some(Secret::new(text)),
            "delimiter" | "delim" | "sep" => options.delimiter = Some(character()?),
            "quote" => options.quote = Some((!text.is_empty()).then(character).transpose()?),
            "escape" => options.escape = Some(character()?),
            "header" => options.has_header = Some(flag()?),
            "skip" => {
                options.skip = Some(
                    text.parse()
                        .ok()
                        .filter(|lines| *lines <= 1000)
                        .ok_or_else(|| expected("a number of lines, up to 1,000"))?,
                )
            }
            "names" | "column_names" => options.names = texts,
            "encoding" => {
                let label = if text.eq_ignore_ascii_case("latin-1") { "latin1" } else { &text };
                options.encoding = Some(
                    encoding_rs::Encoding::for_label_no_replacement(label.as_bytes())
                        .ok_or_else(|| expected("a name such as 'windows-1252' or 'utf-16le'"))?,
                );
            }
            "sheet" => options.sheet = Some(text),
            "date_format" | "dateformat" | "timestampformat" => {
                chrono::format::StrftimeItems::new(&text)
                    .parse()
                    .ok()
                    .filter(|_| text.contains('%'))
                    .ok_or_else(|| expected("a pattern such as '%d/%m/%Y'"))?;
                options.date_format = Some(text);
            }
            "decimal_separator" => {
                options.has_decimal_comma = Some(
                    [".", ","].contains(&text.as_str()).then(|| text == ",").ok_or_else(|| expected("',' or '.'"))?,
                )
            }
            "nullstr" => options.null_texts = texts,
            "all_varchar" => options.is_all_text = flag()?,
            "null_padding" => options.pads_rows = flag()?,
            "ignore_errors" => options.skips_bad_lines = flag()?,
            "hive_partitioning" => options.ignores_folders = !flag()?,
            "filename" => options.has_filename = flag()?,
            // What these ask DuckDB for always holds here.
            "union_by_name" | "auto_detect" if flag()? => {}
            "sample_size" | "maximum_object_size" | "max_line_size" => {}
            _ => {
                return Err(ErrorKind::Unsupported
                    .error(format!("There is no option {name}"))
                    .hint(format!("The options are {}.", OPTIONS.join(", ")))
                    .suggest(name, OPTIONS));
            }
        }
        Ok(())
    }
}
