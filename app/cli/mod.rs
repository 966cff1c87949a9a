//! The command line. Results go to standard output, and all else to standard error.

mod cluster;
mod connection;
mod mcp;
mod query;
mod watch;

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use clap::{CommandFactory, Parser, Subcommand};
use lakelens_core::quantity::{bytes, parse_bytes};
use lakelens_core::{Home, Lakelens};

const EXAMPLES: &str = "Examples:
  lakelens orders.csv
  lakelens query 'SELECT region, sum(units) FROM local.retail.purchases GROUP BY ALL'
  lakelens query --format parquet -f report.sql > report.parquet
  lakelens connection add lake --kind seaweedfs --uri http://127.0.0.1:8181 \\
      --warehouse s3://analytics --s3-endpoint http://127.0.0.1:8333 --writable
  lakelens mcp --allow-write local.findings
  lakelens completions bash > ~/.local/share/bash-completion/completions/lakelens";

/// Explore Iceberg lakehouses. With no command, opens the window.
#[derive(Parser)]
#[command(name = "lakelens", version, args_conflicts_with_subcommands = true, after_help = EXAMPLES)]
struct Arguments {
    #[command(subcommand)]
    command: Option<Command>,
    /// SQL scripts to open, and data files to preview
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Memory for queries and caches, such as 512MiB [default: 60% of this machine's]
    #[arg(long, value_name = "SIZE", value_parser = parse_bytes)]
    memory_limit: Option<usize>,
}

#[derive(Subcommand)]
enum Command {
    /// Run SQL statements separated by ";"
    #[command(
        after_help = "Example:\n  lakelens query 'SELECT region, sum(units) FROM local.retail.purchases GROUP BY ALL'"
    )]
    Query(query::Arguments),
    /// Add, edit, list, test and remove connections
    #[command(subcommand)]
    Connection(Box<connection::Command>),
    /// Serve an agent over the Model Context Protocol, on standard input and output
    Mcp(mcp::Arguments),
    /// Run the scheduled loads and refreshes, until Ctrl+C
    Watch {
        /// Memory for queries and caches, such as 512MiB [default: 60% of this machine's]
        #[arg(long, value_name = "SIZE", value_parser = parse_bytes)]
        memory_limit: Option<usize>,
    },
    /// Start a part of a cluster
    #[command(subcommand)]
    Cluster(cluster::Command),
    /// Print the completion script for a shell
    Completions { shell: clap_complete::Shell },
    /// Show how much the disk cache holds
    Cache {
        /// Empty it
        #[arg(long, conflicts_with = "limit")]
        clear: bool,
        /// Set its limit, such as 10GiB; 0 turns it off
        #[arg(long, value_name = "SIZE", value_parser = parse_bytes)]
        limit: Option<usize>,
    },
}

pub fn main() -> ExitCode {
    let arguments = Arguments::parse();
    Home::locate().iter().for_each(crate::log_file::start);
    let outcome = match arguments.command {
        None => crate::window::run(arguments.files, arguments.memory_limit),
        Some(Command::Query(arguments)) => query::run(arguments),
        Some(Command::Connection(command)) => connection::run(*command),
        Some(Command::Watch { memory_limit }) => watch::run(memory_limit),
        Some(Command::Cluster(command)) => cluster::run(command),
        Some(Command::Mcp(arguments)) => mcp::run(arguments),
        Some(Command::Completions { shell }) => {
            clap_complete::generate(shell, &mut Arguments::command(), "lakelens", &mut std::io::stdout());
            Ok(())
        }
        Some(Command::Cache { clear, limit }) => cache(clear, limit),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("Error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn cache(clears: bool, limit: Option<usize>) -> anyhow::Result<()> {
    let lakelens = open(None)?;
    if let Some(limit) = limit {
        lakelens.change_settings(move |settings| settings.cache_limit_bytes = limit as u64).wait()?;
    }
    let usage = lakelens.cache(clears).wait()?;
    println!("{} of {}", bytes(usage.used_bytes), bytes(usage.limit_bytes));
    Ok(())
}

fn open(memory_limit: Option<usize>) -> lakelens_core::Result<Lakelens> {
    Lakelens::open(Home::locate()?, memory_limit, Arc::new(|| {}))
}
