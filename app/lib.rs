//! The window and the command line: two thin clients of `lakelens_core`.

pub mod cli;
mod command;
mod state;
mod views;
mod widgets;
pub mod window;
