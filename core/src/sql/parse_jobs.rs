//! Parses the statements that keep a table fresh: loads, materialized views and their jobs.

use datafusion::sql::sqlparser::keywords::Keyword::*;
use datafusion::sql::sqlparser::tokenizer::Token;

use super::parse::Reader;
use super::statement::{Action, CreateTable, JobVerb, Load, Materialized};
use crate::error::{ErrorKind, Result};

const UNITS: [(&str, u64); 5] = [("second", 1), ("minute", 60), ("hour", 3600), ("day", 86_400), ("week", 604_800)];

/// The largest unit that gives a whole number, as in `90 minutes`.
pub fn interval_text(seconds: u64) -> String {
    let (unit, length) = UNITS.into_iter().rfind(|(_, length)| seconds.is_multiple_of(*length)).unwrap_or(UNITS[0]);
    crate::quantity::counted(seconds / length, unit)
}

impl Reader {
    /// In seconds.
    fn schedule(&mut self) -> Result<Option<u64>> {
        if !(self.has_word("EVERY") || self.has(&[REFRESH, EVERY])) {
            return Ok(None);
        }
        let (start, count, unit) = (self.here(), self.parser.parse_literal_uint()?, self.word()?.to_lowercase());
        let length = UNITS.into_iter().find(|(name, _)| *name == unit.trim_end_matches('s'));
        match length.and_then(|(_, length)| count.checked_mul(length)) {
            Some(seconds @ 1..=315_360_000) => Ok(Some(seconds)),
            _ => Err(ErrorKind::Invalid
                .error("A schedule is a whole number of seconds, minutes, hours, days or weeks, up to ten years")
                .at(start)),
        }
    }

    /// What follows `COPY INTO`.
    pub fn load(&mut self) -> Result<Load> {
        let name = self.name()?;
        self.parser.expect_keyword(FROM)?;
        let is_plain = !self.is_at_query(0);
        let is_bracketed = self.parser.consume_token(&Token::LParen);
        let query = if is_plain { self.all_of_table()? } else { self.query()? };
        is_bracketed.then(|| self.parser.expect_token(&Token::RParen)).transpose()?;
        if query.limit_clause.is_some() || query.fetch.is_some() {
            return Err(
                ErrorKind::Invalid.error("With a LIMIT, files would count as loaded although their rows were not")
            );
        }
        self.text_end = Some(self.parser.get_current_token().span.end);
        Ok(Load { name, query, is_plain, every_seconds: self.schedule()?, text: String::new() })
    }

    /// What follows `CREATE MATERIALIZED VIEW`.
    pub fn materialized_view(&mut self, or_replace: bool) -> Result<CreateTable> {
        let (mut create, every_seconds) = (self.table_name(or_replace, false)?, self.schedule()?);
        self.text_start = Some(self.here());
        self.table_body(&mut create)?;
        if create.query.is_none() {
            return self.expected("AS and a query");
        }
        Ok(CreateTable { view: Some(Materialized { every_seconds, ..Materialized::default() }), ..create })
    }

    pub fn job_action(&mut self) -> Result<Option<Action>> {
        if self.has(&[REFRESH, MATERIALIZED, VIEW]) {
            return Ok(Some(Action::Refresh(self.name()?)));
        }
        if self.has(&[ALTER, MATERIALIZED, VIEW]) {
            let (name, is_on) = (self.name()?, self.has(&[ENABLE]));
            return if is_on || self.has(&[DISABLE]) {
                Ok(Some(Action::SwitchView { name, is_on }))
            } else {
                self.expected("ENABLE or DISABLE")
            };
        }
        let verbs =
            [("RUN", JobVerb::Run), ("PAUSE", JobVerb::Pause), ("RESUME", JobVerb::Resume), ("DROP", JobVerb::Drop)];
        let is_about_a_job = matches!(&self.parser.peek_nth_token_ref(1).token, Token::Word(word) if word.value.eq_ignore_ascii_case("JOB"));
        let Some((_, verb)) = verbs.into_iter().find(|(word, _)| is_about_a_job && self.has_word(word)) else {
            return Ok(None);
        };
        self.parser.next_token();
        Ok(Some(Action::Job { id: self.parser.parse_literal_uint()?, verb }))
    }
}
