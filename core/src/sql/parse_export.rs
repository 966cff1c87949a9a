//! Parses the three ways to write files: `COPY`, `INTO OUTFILE` and `INSERT INTO FUNCTION`.

use datafusion::sql::sqlparser::keywords::Keyword::*;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

use super::ast::{Expr, FunctionArg, FunctionArgExpr, FunctionArgOperator, Ident, Query, Value};
use super::parse::Reader;
use super::statement::{Export, OldPartitions};
use super::tokens::is_word;
use super::{select_all, unsupported};
use crate::error::Result;

fn text(text: String) -> FunctionArgExpr {
    FunctionArgExpr::Expr(Expr::value(Value::SingleQuotedString(text)))
}

fn option(name: &str, value: String) -> FunctionArg {
    FunctionArg::Named { name: Ident::new(name), arg: text(value), operator: FunctionArgOperator::RightArrow }
}

pub(super) fn to_file(query: Box<Query>, arguments: Vec<FunctionArg>) -> Export {
    Export {
        query,
        function: "file".into(),
        arguments,
        partition_by: Vec::new(),
        replaces: true,
        old_partitions: OldPartitions::Refuse,
    }
}

/// Removes a closing `INTO OUTFILE 'path' [TRUNCATE] [COMPRESSION 'name'] [FORMAT name]`.
pub(super) fn take_outfile(tokens: &mut Vec<TokenWithSpan>) -> Result<Option<Vec<FunctionArg>>> {
    let Some(index) = tokens.windows(2).position(|pair| is_word(&pair[0], "INTO") && is_word(&pair[1], "OUTFILE"))
    else {
        return Ok(None);
    };
    let mut reader = Reader::new(tokens.split_off(index).split_off(2), Default::default());
    let mut arguments = vec![FunctionArg::Unnamed(text(reader.text()?))];
    reader.has(&[TRUNCATE]);
    for name in ["compression", "format"] {
        if reader.has_word(name) {
            arguments.push(option(name, reader.word()?));
        }
    }
    reader.finish()?;
    Ok(Some(arguments))
}

impl Reader {
    pub fn copy(&mut self) -> Result<Export> {
        let query = if self.parser.consume_token(&Token::LParen) {
            let query = self.query()?;
            self.parser.expect_token(&Token::RParen)?;
            query
        } else {
            Box::new(select_all(self.parser.parse_object_name(false)?)?)
        };
        self.parser.expect_keyword(TO)?;
        let mut export = to_file(query, vec![FunctionArg::Unnamed(text(self.text()?))]);
        if self.has(&[STORED, AS]) {
            export.arguments.push(option("format", self.word()?));
        }
        if self.has(&[PARTITIONED, BY]) {
            export.partition_by = self.columns()?;
        }
        if self.has(&[WITH]) || !self.is_at_end() {
            self.list(|reader| reader.copy_option(&mut export))?;
        }
        Ok(export)
    }

    fn copy_option(&mut self, export: &mut Export) -> Result<()> {
        let (start, name) = (self.here(), self.word()?.to_lowercase());
        let mut flag = || match self.parser.peek_token_ref().token {
            Token::Comma | Token::RParen => true,
            _ => !["false", "0", "'false'", "off"]
                .contains(&self.parser.next_token().to_string().to_lowercase().as_str()),
        };
        match name.as_str() {
            "header" => export.arguments.push(option(&name, flag().to_string())),
            "array" => export.arguments.push(option("format", if flag() { "json" } else { "jsonl" }.into())),
            "overwrite" | "overwrite_or_ignore" if !flag() => export.replaces = false,
            "overwrite" => export.old_partitions = OldPartitions::Remove,
            "overwrite_or_ignore" => export.old_partitions = OldPartitions::KeepOthers,
            "partition_by" => export.partition_by = self.columns()?,
            "format" | "compression" | "codec" | "delimiter" | "delim" | "sep" | "connection" => {
                export.arguments.push(option(&name, self.word()?))
            }
            _ => {
                return Err(unsupported(format!("The COPY option {}", name.to_uppercase()))
                    .hint("There are FORMAT, HEADER, DELIMITER, COMPRESSION, PARTITION_BY, OVERWRITE and CONNECTION.")
                    .at(start));
            }
        }
        Ok(())
    }

    fn columns(&mut self) -> Result<Vec<Ident>> {
        self.one_or_list(|reader| Ok(reader.parser.parse_identifier()?))
    }

    pub fn insert_into_function(&mut self) -> Result<Export> {
        let (start, function) = (self.here(), self.word()?.to_lowercase());
        if !["s3", "file"].contains(&function.as_str()) {
            return Err(unsupported(format!("INSERT INTO FUNCTION {function}"))
                .hint("Use s3(…) or file(…).")
                .at(start));
        }
        let arguments = self.list(|reader| Ok(reader.parser.parse_function_args()?))?;
        let partition_by = if self.has(&[PARTITION, BY]) { self.columns()? } else { Vec::new() };
        Ok(Export { function, partition_by, replaces: false, ..to_file(self.query()?, arguments) })
    }
}
