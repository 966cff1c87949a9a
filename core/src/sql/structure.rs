//! Column lists written as text, such as `'event_time DateTime, user_id UInt64'`, in ClickHouse's types or SQL's.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Fields, TimeUnit};
use datafusion::sql::sqlparser::dialect::ClickHouseDialect;
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::Token;

use crate::error::{Error, ErrorKind, Result};
use crate::iceberg::types::uuid_field;

const MAX_DEPTH: usize = 32;

/// `clock` is the zone of a `timestamptz` that names none.
pub(crate) fn parse_structure(text: &str, clock: &str) -> Result<Fields> {
    let parse = || -> Result<_> {
        let mut parser = Parser::new(&ClickHouseDialect {}).try_with_sql(text)?;
        let fields = columns(&mut parser, clock, 0)?;
        parser.expect_token(&Token::EOF)?;
        Ok(fields)
    };
    parse().map_err(|error| {
        Error { position: None, ..error }
            .context("The structure cannot be read")
            .hint("It looks like 'id UInt64, name String'.")
    })
}

fn columns(parser: &mut Parser, clock: &str, depth: usize) -> Result<Fields> {
    let mut fields: Vec<Field> = Vec::new();
    while fields.is_empty() || parser.consume_token(&Token::Comma) {
        let name = parser.parse_identifier()?.value;
        if fields.iter().any(|field| *field.name() == name) {
            return Err(ErrorKind::Invalid.error(format!("it has {name} twice")));
        }
        fields.push(typed(parser, clock, depth)?.with_name(name));
    }
    Ok(fields.into())
}

/// A nameless field of the type that comes next.
fn typed(parser: &mut Parser, clock: &str, depth: usize) -> Result<Field> {
    use DataType::*;
    if depth > MAX_DEPTH {
        return Err(ErrorKind::Invalid.error(format!("its types are nested more than {MAX_DEPTH} deep")));
    }
    let typed_name = parser.parse_identifier()?.value;
    let (name, has_arguments) = (typed_name.to_lowercase(), parser.consume_token(&Token::LParen));
    let field = |data_type| Field::new("", data_type, true);
    let mut found = match name.as_str() {
        "nullable" | "lowcardinality" if has_arguments => typed(parser, clock, depth + 1)?,
        "array" | "list" if has_arguments => field(List(Arc::new(typed(parser, clock, depth + 1)?.with_name("item")))),
        "tuple" | "struct" if has_arguments => field(Struct(columns(parser, clock, depth + 1)?)),
        "map" if has_arguments => {
            let (key, _, value) = (
                typed(parser, clock, depth + 1)?,
                parser.expect_token(&Token::Comma)?,
                typed(parser, clock, depth + 1)?,
            );
            Field::new_map(
                "",
                "entries",
                key.with_name("key").with_nullable(false),
                value.with_name("value"),
                false,
                true,
            )
        }
        _ => {
            let mut arguments = Vec::new();
            while has_arguments && !matches!(parser.peek_token_ref().token, Token::RParen | Token::EOF) {
                arguments.push(parser.next_token().token);
            }
            let numbers: Vec<u8> = arguments
                .iter()
                .filter_map(|token| if let Token::Number(digits, _) = token { digits.parse().ok() } else { None })
                .collect();
            let zone = arguments
                .iter()
                .find_map(|token| if let Token::SingleQuotedString(zone) = token { Some(zone.as_str()) } else { None });
            match scalar(&name, &numbers, zone.or((name == "timestamptz").then_some(clock)))? {
                Some(data_type) => field(data_type),
                None if name == "uuid" => uuid_field(""),
                None => return Err(ErrorKind::Unsupported.error(format!("there is no type {typed_name}"))),
            }
        }
    };
    if has_arguments {
        parser.expect_token(&Token::RParen)?;
    }
    if parser.consume_tokens(&[Token::LBracket, Token::RBracket]) {
        found = field(List(Arc::new(found.with_name("item"))));
    }
    Ok(found)
}

fn scalar(name: &str, numbers: &[u8], zone: Option<&str>) -> Result<Option<DataType>> {
    use DataType::*;
    Ok(Some(match (name, numbers) {
        ("bool" | "boolean", _) => Boolean,
        ("int8" | "tinyint", _) => Int8,
        ("int16" | "smallint", _) => Int16,
        ("int32" | "int" | "integer", _) => Int32,
        ("int64" | "bigint" | "long", _) => Int64,
        ("uint8", _) => UInt8,
        ("uint16", _) => UInt16,
        ("uint32", _) => UInt32,
        ("uint64" | "ubigint", _) => UInt64,
        ("int128" | "uint128" | "hugeint", _) => Decimal128(38, 0),
        ("float32" | "float" | "real", _) => Float32,
        ("float64" | "double", _) => Float64,
        ("decimal" | "numeric", &[precision @ 1..=38]) => Decimal128(precision, 0),
        ("decimal" | "numeric", &[precision @ 1..=38, scale]) if scale <= precision => {
            Decimal128(precision, scale as i8)
        }
        ("decimal32", &[scale @ ..=9]) => Decimal128(9, scale as i8),
        ("decimal64", &[scale @ ..=18]) => Decimal128(18, scale as i8),
        ("decimal128", &[scale @ ..=38]) => Decimal128(38, scale as i8),
        ("decimal" | "numeric", _) => {
            return Err(ErrorKind::Invalid.error("a decimal needs its digits, up to 38, as in Decimal(18, 2)"));
        }
        (
            "string" | "text" | "varchar" | "char" | "fixedstring" | "enum" | "enum8" | "enum16" | "ipv4" | "ipv6"
            | "json",
            _,
        ) => Utf8,
        ("date" | "date32", _) => Date32,
        ("time", _) => Time64(TimeUnit::Microsecond),
        ("datetime" | "datetime64" | "timestamp" | "timestamptz", _) => {
            zone.map(crate::config::check_time_zone).transpose()?;
            let unit = if numbers.first() > Some(&6) { TimeUnit::Nanosecond } else { TimeUnit::Microsecond };
            Timestamp(unit, zone.map(Into::into))
        }
        _ => return Ok(None),
    }))
}

#[cfg(test)]
proptest::proptest! {
    #![proptest_config(crate::fuzz::seeded())]

    #[test]
    fn any_structure_gives_columns_or_a_plain_error(
        text in crate::fuzz::jumbled(&[
            "t DateTime64(3, 'UTC'), `a b` Nullable(Decimal(9, 2)), c Array(Tuple(x UInt8, y FixedString(4)))",
            "m Map(LowCardinality(String), int[]), s STRUCT(a timestamp, b varchar(9)), e Enum8('a' = 1)",
        ]),
    ) {
        match parse_structure(&text, "UTC") {
            Ok(fields) => drop(arrow::array::RecordBatch::new_empty(arrow::datatypes::Schema::new(fields).into())),
            Err(error) => assert_ne!(error.kind, crate::ErrorKind::Internal),
        }
    }
}
