//! Parses a script. Queries go to `sqlparser`; the statements around them are ours.

use datafusion::sql::sqlparser::keywords::Keyword::{self, *};
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::{Location, Token, TokenWithSpan, Tokenizer, Whitespace};

use super::ast::{Ident, Query, SetExpr, TableFactor, TableFunctionArgs};
use super::parse_export::{take_outfile, to_file};
use super::statement::{Action, CreateView, Load, Name, Statement};
use super::time_travel::TimeTravel;
use super::tokens::{Offsets, check_depth, complete_from_first, is_word, parser};
use super::unsupported;
use crate::error::{ErrorKind, Result};

const MAX_SCRIPT_BYTES: usize = 16 << 20;

pub(crate) fn parse_script(sql: &str) -> Result<Vec<Statement>> {
    if sql.len() > MAX_SCRIPT_BYTES {
        return Err(ErrorKind::Invalid.error("The script is larger than the limit of 16 MiB"));
    }
    let sql = sql.trim_start_matches('\u{feff}');
    let mut tokens =
        Tokenizer::new(&super::dialect::Lakelens, sql).tokenize_with_location().map_err(ParserError::from)?;
    if let Some(comment) = tokens.iter().find(|token| hides_lines(&token.token)) {
        return Err(ErrorKind::Invalid
            .error("A line ends in a lone carriage return, which does not end the comment on it")
            .hint("Save the script with LF or CRLF line ends.")
            .at(comment.span.start));
    }
    tokens.retain(|token| !matches!(token.token, Token::Whitespace(_)));
    let statements = tokens.split(|token| token.token == Token::SemiColon).filter(|tokens| !tokens.is_empty());
    statements.map(|tokens| parse_statement(sql, tokens.to_vec())).collect()
}

fn hides_lines(token: &Token) -> bool {
    matches!(token, Token::Whitespace(Whitespace::SingleLineComment { comment, .. }) if comment.trim_end().contains('\r'))
}

fn parse_statement(script: &str, mut tokens: Vec<TokenWithSpan>) -> Result<Statement> {
    let (start, end) = (tokens[0].span.start, tokens[tokens.len() - 1].span.end);
    check_depth(&tokens)?;
    let outfile = take_outfile(&mut tokens)?;
    let time_travel = TimeTravel::extract(&mut tokens)?;
    let mut reader = Reader::new(complete_from_first(tokens), time_travel);
    // Only the end of the input has no position of its own.
    let action = reader
        .action()
        .and_then(|action| reader.finish().map(|()| action))
        .map_err(|error| error.at(if reader.is_at_end() { end } else { start }))?;
    let kept_text = || {
        let mut offsets = Offsets::new(script);
        script
            [offsets.advance_to(reader.text_start.unwrap_or(start))..offsets.advance_to(reader.text_end.unwrap_or(end))]
            .to_owned()
    };
    let action = match (action, outfile) {
        (Action::Load(load), None) => Action::Load(Load { text: kept_text(), ..load }),
        (Action::CreateTable(mut create), None) => {
            create.view.iter_mut().for_each(|view| view.text = kept_text());
            Action::CreateTable(create)
        }
        (Action::CreateView(view), None) => {
            let text = kept_text();
            if reader.view_columns.is_empty() {
                Action::CreateView(CreateView { text, ..view })
            } else {
                let text = format!("SELECT * FROM ({text}) AS named ({})", reader.view_columns.join(", "));
                Action::CreateView(CreateView { query: Box::new(super::parse_query(&text)?), text, ..view })
            }
        }
        (action, None) => action,
        (Action::Query(query), Some(arguments)) => Action::Export(to_file(query, arguments)),
        (_, Some(_)) => return Err(unsupported("INTO OUTFILE on anything but a query").at(start)),
    };
    Ok(Statement { action, start })
}

pub(super) struct Reader {
    pub parser: Parser<'static>,
    time_travel: TimeTravel,
    /// The part of the statement that is stored as text, where that is not all of it.
    pub text_start: Option<Location>,
    pub text_end: Option<Location>,
    view_columns: Vec<String>,
}

impl Reader {
    pub fn new(tokens: Vec<TokenWithSpan>, time_travel: TimeTravel) -> Self {
        Self { parser: parser(tokens), time_travel, text_start: None, text_end: None, view_columns: Vec::new() }
    }

    pub fn has(&mut self, keywords: &[Keyword]) -> bool {
        self.parser.parse_keywords(keywords)
    }

    pub fn has_word(&mut self, text: &str) -> bool {
        is_word(self.parser.peek_token_ref(), text) && self.parser.next_token().token != Token::EOF
    }

    pub fn is_at_end(&self) -> bool {
        self.parser.peek_token_ref().token == Token::EOF
    }

    pub fn here(&self) -> Location {
        self.parser.peek_token_ref().span.start
    }

    pub fn expected<T>(&self, what: &str) -> Result<T> {
        Ok(self.parser.expected_ref(what, self.parser.peek_token_ref())?)
    }

    pub fn finish(&self) -> Result<()> {
        if self.is_at_end() { self.time_travel.finish() } else { self.expected("the end of the statement") }
    }

    pub fn is_at_bracket(&self) -> bool {
        self.parser.peek_token_ref().token == Token::LParen
    }

    pub fn is_at_query(&self, ahead: usize) -> bool {
        match &self.parser.peek_nth_token_ref(ahead).token {
            Token::LParen => self.is_at_query(ahead + 1),
            Token::Word(word) => matches!(word.keyword, SELECT | WITH | FROM | VALUES),
            _ => false,
        }
    }

    pub fn query(&mut self) -> Result<Box<Query>> {
        let mut query = self.parser.parse_query()?;
        self.time_travel.attach(&mut query);
        Ok(query)
    }

    /// A path or a table function, as a query for all of its rows.
    pub fn all_of_table(&mut self) -> Result<Box<Query>> {
        let (mut query, name) = (super::parse_query("SELECT * FROM t")?, self.parser.parse_object_name(false)?);
        let args =
            self.is_at_bracket().then(|| self.list(|reader| Ok(reader.parser.parse_function_args()?))).transpose()?;
        if let SetExpr::Select(select) = &mut *query.body
            && let TableFactor::Table { name: own, args: own_args, .. } = &mut select.from[0].relation
        {
            (*own, *own_args) = (name, args.map(|args| TableFunctionArgs { args, settings: None }));
        }
        Ok(Box::new(query))
    }

    pub fn name(&mut self) -> Result<Name> {
        super::relations::parts(&self.parser.parse_object_name(false)?)
    }

    pub fn text(&mut self) -> Result<String> {
        match self.parser.peek_token_ref().token {
            Token::SingleQuotedString(_) => Ok(self.parser.parse_literal_string()?),
            _ => self.expected("text in single quotes"),
        }
    }

    /// A name, with or without quotes of any kind.
    pub fn word(&mut self) -> Result<String> {
        Ok(self.parser.parse_identifier()?.value)
    }

    pub fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        self.parser.expect_token(&Token::LParen)?;
        let mut items = vec![item(self)?];
        while self.parser.consume_token(&Token::Comma) {
            items.push(item(self)?);
        }
        self.parser.expect_token(&Token::RParen)?;
        Ok(items)
    }

    /// One item, or several in brackets.
    pub fn one_or_list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        if self.is_at_bracket() { self.list(item) } else { Ok(vec![item(self)?]) }
    }

    fn has_schema_word(&mut self) -> bool {
        ["SCHEMA", "NAMESPACE", "DATABASE"].iter().any(|word| self.has_word(word))
    }

    fn action(&mut self) -> Result<Action> {
        if self.is_at_query(0) {
            return self.query().map(Action::Query);
        }
        if let Some(action) = self.job_action()? {
            return Ok(action);
        }
        let first = self.parser.peek_token();
        match self
            .parser
            .parse_one_of_keywords(&[EXPLAIN, DESCRIBE, DESC, SHOW, USE, SET, CREATE, INSERT, ALTER, DROP, COPY])
        {
            Some(EXPLAIN) => Ok(Action::Explain { analyze: self.has(&[ANALYZE]), query: self.query()? }),
            Some(DESCRIBE | DESC) if self.is_at_query(0) => self.query().map(Action::Describe),
            Some(DESCRIBE | DESC) => {
                self.has(&[TABLE]);
                if self.parser.peek_nth_token_ref(1).token != Token::LParen {
                    return self.name().map(Action::DescribeTable);
                }
                self.all_of_table().map(Action::Describe)
            }
            Some(SHOW) => self.show(),
            Some(USE) => self.name().map(Action::Use),
            Some(SET) => self.set(),
            Some(CREATE) => self.create(),
            Some(INSERT) if self.has(&[INTO, FUNCTION]) || self.has(&[INTO, TABLE, FUNCTION]) => {
                self.insert_into_function().map(Action::Export)
            }
            Some(INSERT) => self.insert().map(Action::Insert),
            Some(ALTER) if self.has(&[TABLE]) => {
                Ok(Action::Alter { name: self.name()?, alteration: self.alteration()? })
            }
            Some(ALTER) => self.expected("TABLE"),
            Some(DROP) if self.has_schema_word() => {
                let (if_exists, name) = (self.has(&[IF, EXISTS]), self.name()?);
                Ok(Action::DropSchema { name, if_exists, cascades: !self.has(&[RESTRICT]) && self.has(&[CASCADE]) })
            }
            Some(DROP) if self.has(&[MATERIALIZED, VIEW]) => Ok(Action::Drop {
                is_view: false,
                is_materialized: true,
                if_exists: self.has(&[IF, EXISTS]),
                name: self.name()?,
            }),
            Some(DROP) => match self.parser.parse_one_of_keywords(&[TABLE, VIEW]) {
                Some(kind) => Ok(Action::Drop {
                    is_view: kind == VIEW,
                    is_materialized: false,
                    if_exists: self.has(&[IF, EXISTS]),
                    name: self.name()?,
                }),
                None => Err(unsupported(format!("DROP {}", self.parser.peek_token_ref()))),
            },
            Some(COPY) if self.has(&[INTO]) => self.load().map(Action::Load),
            Some(COPY) => self.copy().map(Action::Export),
            _ => {
                let known = [
                    "SELECT", "WITH", "EXPLAIN", "DESCRIBE", "SHOW", "CREATE", "INSERT", "ALTER", "DROP", "COPY",
                    "REFRESH",
                ];
                Err(unsupported(format!("A statement that starts with {first}")).suggest(&first.to_string(), known))
            }
        }
    }

    fn show(&mut self) -> Result<Action> {
        let within = |reader: &mut Self| (reader.has(&[FROM]) || reader.has(&[IN])).then(|| reader.name()).transpose();
        if self.has(&[TABLES]) {
            within(self).map(Action::ShowTables)
        } else if ["SCHEMAS", "NAMESPACES", "DATABASES"].iter().any(|word| self.has_word(word)) {
            within(self).map(Action::ShowSchemas)
        } else if self.has_word("CONNECTIONS") || self.has_word("CATALOGS") {
            Ok(Action::ShowConnections)
        } else if self.has_word("JOBS") {
            Ok(Action::ShowJobs)
        } else if self.has(&[COLUMNS, FROM]) {
            self.name().map(Action::DescribeTable)
        } else {
            self.expected("TABLES, SCHEMAS, CONNECTIONS, JOBS or COLUMNS FROM")
        }
    }

    fn set(&mut self) -> Result<Action> {
        let setting = if self.has(&[TIME, ZONE]) { Ident::new("timezone") } else { self.parser.parse_identifier()? };
        let _ = self.parser.consume_token(&Token::Eq) || self.has(&[TO]);
        Ok(Action::Set { setting, value: Box::new(self.parser.parse_expr()?) })
    }

    fn create(&mut self) -> Result<Action> {
        if self.has_schema_word() {
            return Ok(Action::CreateSchema { if_not_exists: self.has(&[IF, NOT, EXISTS]), name: self.name()? });
        }
        let (or_replace, is_temporary) = (self.has(&[OR, REPLACE]), self.has(&[TEMP]) || self.has(&[TEMPORARY]));
        if !is_temporary && self.has(&[MATERIALIZED, VIEW]) {
            return Ok(Action::CreateTable(Box::new(self.materialized_view(or_replace)?)));
        }
        if self.has(&[VIEW]) {
            let (if_not_exists, name) = (self.has(&[IF, NOT, EXISTS]), self.name()?);
            if self.is_at_bracket() {
                self.view_columns = self.list(|reader| Ok(super::quote_name(&reader.word()?)))?;
            }
            self.parser.expect_keyword(AS)?;
            self.text_start = Some(self.here());
            return Ok(Action::CreateView(CreateView {
                name,
                is_temporary,
                or_replace,
                if_not_exists,
                query: self.query()?,
                text: String::new(),
            }));
        }
        if !self.has(&[TABLE]) {
            return self.expected("TABLE, SCHEMA or VIEW");
        }
        let mut table = self.table_name(or_replace, is_temporary)?;
        self.table_body(&mut table).map(|()| Action::CreateTable(Box::new(table)))
    }
}

#[cfg(test)]
proptest::proptest! {
    #![proptest_config(crate::fuzz::seeded())]

    #[test]
    fn any_script_parses_or_gives_a_plain_error(
        script in crate::fuzz::jumbled(&[
            "COPY INTO a.t FROM (SELECT x FROM s3('s3://b/*', 'CSV')) EVERY 5 MINUTES; RUN JOB 3; SHOW JOBS",
            "CREATE OR REPLACE MATERIALIZED VIEW v REFRESH EVERY 1 HOUR PARTITIONED BY (bucket(4, a)) AS FROM t",
            "CREATE VIEW v (a) AS FROM t FOR VERSION AS OF 1, u AT (TIMESTAMP => now()); DESCRIBE file('é')",
            "ALTER TABLE t ADD COLUMN (a.b int), RENAME c TO d; ALTER TABLE t UNDO SNAPSHOT 7; DROP SCHEMA s CASCADE",
            "COPY t TO 'x' (FORMAT csv, PARTITION_BY (a), HEADER); SELECT 1 INTO OUTFILE 'y' FORMAT CSV -- end",
            "INSERT INTO FUNCTION s3('u') PARTITION BY a VALUES (1); INSERT OVERWRITE t BY NAME (FROM u); SET x = 1",
        ]),
    ) {
        assert_ne!(parse_script(&script).err().map(|error| error.kind), Some(ErrorKind::Internal));
    }
}
