//! What the user asks for. Views queue these, and the window carries them out after drawing.

use egui::{Key, KeyboardShortcut, Modifiers};
use lakelens_core::{Connection, TableName};

use crate::state::Branch;

#[derive(Clone, Debug)]
pub enum Command {
    NewTab,
    /// Opens a tab with this statement, and runs it.
    RunInNewTab(String),
    SelectTab(usize),
    CloseTab(usize),
    OpenTable(TableName),
    Run,
    Cancel,
    Export,
    SaveAsTable,
    /// `None` refreshes every connection.
    Refresh(Option<Branch>),
    NewConnection,
    EditConnection(Box<Connection>),
    RemoveConnection(String),
    /// Reads the saved connections again, and opens the named one in the tree.
    ConnectionsChanged(Option<String>),
    EnterSecrets,
    CloseDialog,
    ToggleTheme,
    Settings,
}

pub const RUN: KeyboardShortcut = KeyboardShortcut::new(Modifiers::COMMAND, Key::Enter);

/// Active while no dialog is open.
pub const SHORTCUTS: [(KeyboardShortcut, Command); 5] = [
    (RUN, Command::Run),
    (KeyboardShortcut::new(Modifiers::NONE, Key::Escape), Command::Cancel),
    (KeyboardShortcut::new(Modifiers::COMMAND, Key::T), Command::NewTab),
    (KeyboardShortcut::new(Modifiers::COMMAND, Key::E), Command::Export),
    (KeyboardShortcut::new(Modifiers::NONE, Key::F5), Command::Refresh(None)),
];
