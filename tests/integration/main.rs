//! The tests that run in one process with the engine. Those of the command line are in `tests/cli`.

mod databases;
mod driver;
mod editor;
mod files;
mod inspector;
mod jobs;
mod looks;
mod main_job;
mod results;
mod saving;
mod sql_files;
