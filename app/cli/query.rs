//! `lakelens query`

use std::io::{IsTerminal, Write};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use indicatif::{ProgressBar, ProgressStyle};
use lakelens_core::quantity::{bytes, counted, parse_bytes};
use lakelens_core::{Caller, Error, Format, Job, Output, Progress, ScriptFile, hide_keys_of, read_script};

const TICK: Duration = Duration::from_millis(100);
const BAR_STEPS: u64 = 1000;
/// How long an interrupted write may take to clear away its files.
pub const CLEANUP_TIMEOUT: Duration = Duration::from_secs(3);
/// What a shell reports for a program that a closed pipe ended.
const CLOSED_PIPE_STATUS: i32 = 141;

#[derive(clap::Args)]
pub struct Arguments {
    /// The statements [default: standard input]
    #[arg(conflicts_with = "file", allow_hyphen_values = true)]
    sql: Option<String>,
    /// Read the statements from a file
    #[arg(short, long)]
    file: Option<PathBuf>,
    #[arg(long, default_value = "table", value_parser = PossibleValuesParser::new(Format::names()).try_map(|name| Format::named(&name)))]
    format: Format,
    /// Memory for queries and caches, such as 512MiB [default: 60% of this machine's]
    #[arg(long, value_name = "SIZE", value_parser = parse_bytes)]
    memory_limit: Option<usize>,
    /// Print each statement's figures to standard error, as a line of JSON
    #[arg(long)]
    stats: bool,
    /// Run the queries on the cluster with this scheduler
    #[arg(long, value_name = "URL")]
    cluster: Option<String>,
}

pub fn run(arguments: Arguments) -> Result<()> {
    let script = match (arguments.sql, &arguments.file) {
        // Only a comment may start with hyphens.
        (Some(flag), _) if flag.starts_with('-') && !flag.contains(char::is_whitespace) => {
            bail!("There is no option {flag}; see --help")
        }
        (Some(sql), _) => sql,
        (None, Some(path)) => ScriptFile::open(path)?.1,
        (None, None) => read_script(std::io::stdin()).context("Cannot read standard input")?,
    };
    if arguments.format.is_binary() && std::io::stdout().is_terminal() {
        bail!("{} is not text; redirect standard output to a file", arguments.format.name());
    }
    let lakelens = super::open(arguments.memory_limit)?.on_cluster(arguments.cluster);
    if std::io::stderr().is_terminal() {
        let named = |name: &str| script.to_lowercase().contains(&name.to_lowercase());
        for connection in lakelens.connections().wait()?.iter().filter(|connection| named(&connection.name)) {
            super::connection::ask_for_missing_secrets(&lakelens, connection)?;
        }
    }

    let bar = ProgressBar::new(BAR_STEPS);
    let interrupt = lakelens.interrupt();
    let job = lakelens.run(
        script.as_str(),
        Output::Write(arguments.format, Box::new(Stdout { bar: bar.clone() })),
        Caller::CommandLine,
    );
    let mut reported = 0;
    loop {
        let mut is_over = job.wait(TICK);
        if interrupt.poll().is_some() {
            job.cancel();
            job.wait(CLEANUP_TIMEOUT);
            is_over = true;
        }
        reported += bar.suspend(|| print_reports(&job, reported, arguments.stats));
        if is_over {
            break;
        }
        draw(&bar, &job.progress());
    }
    bar.finish_and_clear();
    lakelens.prepare_to_exit();
    job.outcome().context("Interrupted")?.map_err(|error| with_excerpt(&error, &script))
}

/// Keeps the progress bar out of the way of rows that go to the same terminal.
struct Stdout {
    bar: ProgressBar,
}

impl Write for Stdout {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        let write = || std::io::stdout().write_all(bytes).and_then(|()| std::io::stdout().flush());
        match if !self.bar.is_hidden() && std::io::stdout().is_terminal() { self.bar.suspend(write) } else { write() } {
            Err(error) if error.kind() == std::io::ErrorKind::BrokenPipe => std::process::exit(CLOSED_PIPE_STATUS),
            written => written.map(|()| bytes.len()),
        }
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

fn print_reports(job: &Job, first: usize, with_stats: bool) -> usize {
    let reports = job.reports(first);
    for report in &reports {
        let progress = &report.progress;
        if with_stats {
            let mut stats = serde_json::json!({
                "elapsed_ms": progress.elapsed.as_micros() as f64 / 1000.0,
                "rows": progress.rows,
                "requests": progress.requests,
                "bytes_fetched": progress.bytes_fetched,
                "files_read": progress.files_read,
                "files_pruned": progress.files_pruned,
                "peak_memory_bytes": progress.peak_memory_bytes,
                "spilled_bytes": progress.spilled_bytes,
            });
            if !progress.notes.is_empty() {
                stats["notes"] = progress.notes.clone().into();
            }
            eprintln!("{stats}");
        } else {
            progress.notes.iter().chain(&report.message).for_each(|line| eprintln!("{line}"));
        }
    }
    reports.len()
}

fn draw(bar: &ProgressBar, progress: &Progress) {
    let template = if progress.fraction.is_some() {
        "{prefix} {bar:24.cyan/dim} {percent:>3}% {wide_msg}"
    } else {
        "{prefix} {spinner} {wide_msg}"
    };
    if let Ok(style) = ProgressStyle::with_template(template) {
        bar.set_style(style.progress_chars("━╸─"));
    }
    let mut figures = vec![
        lakelens_core::quantity::duration(progress.elapsed),
        counted(progress.rows_scanned, "row") + " read",
        bytes(progress.bytes_fetched),
        bytes(progress.memory_bytes) + " in memory",
    ];
    figures.extend((progress.spilled_bytes > 0).then(|| {
        format!(
            "{} spilled in {}",
            bytes(progress.spilled_bytes),
            progress.spiller.as_deref().unwrap_or("an earlier step").to_lowercase()
        )
    }));
    bar.set_prefix(progress.phase.label());
    bar.set_position((progress.fraction.unwrap_or(0.0) * BAR_STEPS as f32) as u64);
    bar.set_message(figures.join(" · "));
    bar.tick();
}

/// The error, with the line it points at and a caret under the place.
fn with_excerpt(error: &Error, script: &str) -> anyhow::Error {
    const REACH: usize = 50;
    let excerpt = error.position.and_then(|position| {
        let (line, column) = (script.lines().nth(position.line as usize - 1)?, position.column as usize - 1);
        if hide_keys_of(script, line) != line {
            return None;
        }
        let skipped = column.saturating_sub(REACH);
        let shown: String =
            line.chars().skip(skipped).take(2 * REACH).map(|c| if c.is_control() { ' ' } else { c }).collect();
        Some(format!("\n  {shown}\n  {}^", " ".repeat(column - skipped)))
    });
    anyhow!("{error}{}", excerpt.unwrap_or_default())
}
