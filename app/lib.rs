//! The window, the command line and the MCP server: three thin clients of `lakelens_core`.

pub mod cli;
mod command;
mod log_file;
mod state;
mod views;
mod widgets;
pub mod window;
