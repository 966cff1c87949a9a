//! Parses the statements that define, fill and change a table.

use ::iceberg::spec::Transform;
use datafusion::sql::sqlparser::keywords::Keyword::*;
use datafusion::sql::sqlparser::tokenizer::Token;

use super::parse::Reader;
use super::statement::{Alteration, ColumnDefinition, ColumnEdit, CreateTable, Insert, Name};
use super::unsupported;
use crate::error::{ErrorKind, Result};
use crate::iceberg::write::SortKey;

impl Reader {
    pub fn table_name(&mut self, or_replace: bool, is_temporary: bool) -> Result<CreateTable> {
        let (if_not_exists, name) = (self.has(&[IF, NOT, EXISTS]), self.name()?);
        if or_replace && if_not_exists {
            return Err(ErrorKind::Invalid.error("OR REPLACE and IF NOT EXISTS do not go together"));
        }
        Ok(CreateTable { or_replace, is_temporary, if_not_exists, name, ..CreateTable::default() })
    }

    /// The columns, the layout and the query.
    pub fn table_body(&mut self, table: &mut CreateTable) -> Result<()> {
        if self.is_at_bracket() {
            table.columns = self.list(Self::column)?;
        }
        loop {
            if self.has(&[PARTITIONED, BY]) || self.has(&[PARTITION, BY]) {
                table.layout.partition_by.extend(self.one_or_list(Self::transformed)?);
            } else if self.has(&[ORDER, BY]) || self.has(&[SORTED, BY]) {
                table.layout.sort_by.extend(self.one_or_list(Self::sort_key)?);
            } else if self.has(&[TBLPROPERTIES]) || self.has(&[WITH]) {
                table.layout.properties.extend(self.list(Self::property)?);
            } else if self.has(&[LOCATION]) {
                table.layout.location = Some(self.text()?);
            } else if !(self.has(&[USING, ICEBERG])) {
                break;
            }
        }
        match (self.has(&[AS]), table.columns.is_empty()) {
            (true, _) => table.query = Some(self.query()?),
            (false, true) => return self.expected("a list of columns, or AS and a query"),
            (false, false) => {}
        }
        Ok(())
    }

    fn column(&mut self) -> Result<ColumnDefinition> {
        let (name, data_type) = (self.parser.parse_identifier()?, self.parser.parse_data_type()?);
        Ok(ColumnDefinition { name, data_type, is_required: !self.has(&[NULL]) && self.has(&[NOT, NULL]) })
    }

    fn property(&mut self) -> Result<(String, String)> {
        let key = self.text()?;
        self.parser.expect_token(&Token::Eq)?;
        Ok((key, self.text()?))
    }

    fn sort_key(&mut self) -> Result<SortKey> {
        let ((column, transform), is_descending) = (self.transformed()?, !self.has(&[ASC]) && self.has(&[DESC]));
        Ok(SortKey {
            column,
            transform,
            is_descending,
            has_nulls_first: !self.has(&[NULLS, LAST]) && self.has(&[NULLS, FIRST]),
        })
    }

    /// `column`, `day(column)`, or `bucket(16, column)` with its arguments in either order.
    fn transformed(&mut self) -> Result<(String, Transform)> {
        let dotted = |name: Name| name.into_iter().map(|part| part.value).collect::<Vec<_>>().join(".");
        let (start, first) = (self.here(), dotted(self.name()?));
        if !self.is_at_bracket() {
            return Ok((first, Transform::Identity));
        }
        let (mut numbers, mut columns) = (Vec::new(), Vec::new());
        self.list(|reader| {
            match reader.parser.peek_token_ref().token {
                Token::Number(..) => {
                    numbers.push(i32::try_from(reader.parser.parse_literal_uint()?).unwrap_or(0) as u32)
                }
                _ => columns.push(dotted(reader.name()?)),
            }
            Ok(())
        })?;
        let transform = match (first.to_lowercase().trim_end_matches('s'), &numbers[..], columns.len()) {
            ("identity", [], 1) => Transform::Identity,
            ("year", [], 1) => Transform::Year,
            ("month", [], 1) => Transform::Month,
            ("day", [], 1) => Transform::Day,
            ("hour", [], 1) => Transform::Hour,
            ("void", [], 1) => Transform::Void,
            ("bucket", &[count @ (1..)], 1) => Transform::Bucket(count),
            ("truncate", &[width @ (1..)], 1) => Transform::Truncate(width),
            _ => {
                let error = ErrorKind::Invalid.error(format!("{first}(…) is not a partition transform"));
                return Err(error
                    .hint("Use year(c), month(c), day(c), hour(c), bucket(n, c) or truncate(n, c).")
                    .at(start));
            }
        };
        Ok((columns.remove(0), transform))
    }

    pub fn insert(&mut self) -> Result<Insert> {
        let overwrites = self.has(&[OVERWRITE]);
        if !self.has(&[INTO]) && !overwrites {
            return Err(unsupported(format!("INSERT {}", self.parser.peek_token_ref()))
                .hint("INSERT INTO appends rows, and INSERT OVERWRITE replaces them."));
        }
        self.has(&[TABLE]);
        let name = self.name()?;
        if self.has(&[PARTITION]) {
            return Err(unsupported("INSERT with PARTITION")
                .hint("Rows find their partitions by themselves, and INSERT OVERWRITE replaces every one."));
        }
        let has_columns = self.is_at_bracket() && !self.is_at_query(0);
        let columns = if has_columns { self.list(|reader| Ok(reader.parser.parse_identifier()?))? } else { Vec::new() };
        Ok(Insert { name, overwrites, by_name: !has_columns && self.has(&[BY, NAME]), columns, query: self.query()? })
    }

    pub fn alteration(&mut self) -> Result<Alteration> {
        if self.has(&[ROLLBACK, TO]) {
            let _ = self.has(&[SNAPSHOT]) || self.has(&[VERSION]);
            self.snapshot_id().map(Alteration::RollBack)
        } else if self.has(&[EXECUTE]) && self.has_word("rollback_to_snapshot") {
            Ok(Alteration::RollBack(self.list(Self::snapshot_id)?[0]))
        } else if self.has_word("UNDO") {
            self.parser.expect_keyword(SNAPSHOT)?;
            self.snapshot_id().map(Alteration::Undo)
        } else if self.has(&[SET, TBLPROPERTIES]) {
            Ok(Alteration::Properties { set: self.list(Self::property)?, unset: Vec::new() })
        } else if self.has(&[UNSET, TBLPROPERTIES]) {
            Ok(Alteration::Properties { set: Vec::new(), unset: self.list(Self::text)? })
        } else {
            let mut edits = self.column_edits()?;
            while self.parser.consume_token(&Token::Comma) {
                edits.extend(self.column_edits()?);
            }
            Ok(Alteration::Columns(edits))
        }
    }

    fn snapshot_id(&mut self) -> Result<i64> {
        let (start, typed) = (self.here(), self.parser.parse_expr()?.to_string());
        typed
            .trim_matches('\'')
            .parse()
            .map_err(|_| ErrorKind::Invalid.error(format!("{typed} is not a snapshot id")).at(start))
    }

    fn column_edits(&mut self) -> Result<Vec<(Name, ColumnEdit)>> {
        let verb = self.parser.parse_one_of_keywords(&[ADD, DROP, RENAME]);
        let is_column = self.has(&[COLUMN]) || self.has(&[COLUMNS]);
        match verb {
            Some(RENAME) if self.has(&[TO]) => Err(unsupported("Renaming a table")),
            Some(ADD | DROP) if !is_column && self.has(&[PARTITION]) => {
                Err(unsupported("Changing the partitions of a table")
                    .hint("CREATE OR REPLACE TABLE can write it again with others."))
            }
            Some(ADD) => self.one_or_list(|reader| {
                let (if_not_exists, path) = (reader.has(&[IF, NOT, EXISTS]), reader.name()?);
                let data_type = reader.parser.parse_data_type()?;
                if reader.has(&[NOT, NULL]) || reader.has(&[DEFAULT]) {
                    return Err(
                        unsupported("NOT NULL or DEFAULT on an added column").hint("The rows that are there get NULL.")
                    );
                }
                Ok((path, ColumnEdit::Add { data_type, if_not_exists }))
            }),
            Some(DROP) => {
                let if_exists = self.has(&[IF, EXISTS]);
                self.one_or_list(|reader| Ok((reader.name()?, ColumnEdit::Drop { if_exists })))
            }
            Some(_) => {
                let path = self.name()?;
                self.parser.expect_keyword(TO)?;
                Ok(vec![(path, ColumnEdit::Rename(self.word()?))])
            }
            None => self.expected("ADD, RENAME or DROP COLUMN, SET TBLPROPERTIES, or ROLLBACK TO SNAPSHOT"),
        }
    }
}
