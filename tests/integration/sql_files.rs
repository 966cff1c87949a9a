//! Runs each `tests/sql/*.slt` file in a session and a lakehouse of its own.

use std::io::{Read, Seek};
use std::sync::Arc;
use std::time::Duration;

use lakelens_core::{Caller, Error, Format, Home, Lakelens, Output};
use sqllogictest::{DB, DBOutput, DefaultColumnType, Runner};

struct Session(Lakelens);

impl DB for Session {
    type Error = Error;
    type ColumnType = DefaultColumnType;

    fn run(&mut self, sql: &str) -> Result<DBOutput<DefaultColumnType>, Error> {
        let (mut file, mut text) = (tempfile::tempfile()?, String::new());
        let job = self.0.run(sql, Output::Write(Format::Tsv, Box::new(file.try_clone()?)), Caller::CommandLine);
        assert!(job.wait(Duration::from_secs(120)), "no end to {sql}");
        job.outcome().unwrap()?;
        file.rewind()?;
        file.read_to_string(&mut text)?;
        let cells =
            |line: &str| line.split('\t').map(|cell| if cell.is_empty() { "NULL" } else { cell }.to_owned()).collect();
        Ok(match text.is_empty() {
            true => DBOutput::StatementComplete(0),
            false => DBOutput::Rows { types: Vec::new(), rows: text.lines().skip(1).map(cells).collect() },
        })
    }
}

#[test]
fn sql_means_what_the_files_say() {
    let files: Vec<_> = std::fs::read_dir("tests/sql").unwrap().map(|entry| entry.unwrap().path()).collect();
    assert!(!files.is_empty());
    let mut failures = Vec::new();
    for file in files {
        let home = tempfile::tempdir().unwrap();
        let lakelens = Lakelens::open(Home::under(home.path()), None, Arc::new(|| {})).unwrap();
        let mut runner = Runner::new(|| async { Ok(Session(lakelens.clone())) });
        let records = sqllogictest::parse_file(&file).unwrap();
        failures.extend(
            records
                .into_iter()
                .filter_map(|record| runner.run(record).err())
                .map(|failure| failure.display(false).to_string()),
        );
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}
