//! The tests that run in one process with the engine. Those of the command line are in `tests/cli`.

mod driver;
mod sql_files;
mod window;
