//! What the user asks for. Views queue these, and the window carries them out after drawing.

use std::path::PathBuf;
use std::sync::Arc;

use egui::{ColorImage, Context, Key, KeyboardShortcut, Modifiers};
use lakelens_core::{Connection, ScriptFile, TableName};

use crate::state::{Branch, Pane, Scope};
use crate::widgets::grid::GridAction;

#[derive(Clone, Debug)]
pub enum Command {
    Tab(TabCommand),
    NewTab,
    /// Opens a tab with this script.
    OpenInNewTab(String),
    RunInNewTab(String),
    /// Runs a statement with no tab, and says only if it fails.
    RunQuietly(String),
    SelectTab(usize),
    /// Moves this many tabs to the right, round and round.
    StepTab(isize),
    /// `None` is the one that shows.
    CloseTab(Option<usize>),
    /// Closes it even in the middle of a write.
    DiscardTab(egui::Id),
    ReopenTab,
    OpenTable(TableName),
    ChooseFile,
    OpenFile(PathBuf),
    /// A file or a folder in a bucket: its URL, and the connection.
    OpenData(String, String),
    Save,
    SaveAs,
    Saved(egui::Id, ScriptFile),
    Export,
    SaveAsTable,
    SaveImage(Arc<ColorImage>),
    /// `None` refreshes every connection.
    Refresh(Option<Branch>),
    NewConnection,
    EditConnection(Box<Connection>),
    RemoveConnection(String),
    /// Reads the saved connections again, and opens the named one in the tree.
    ConnectionsChanged(Option<String>),
    EnterSecrets,
    ShowCommands,
    GoToTable,
    ShowHistory,
    ShowJobs,
    ClearHistory,
    /// From the tree to the editor to the result.
    MoveFocus,
    Notify(lakelens_core::Result<String>),
    CloseDialog,
    ToggleTheme,
    Settings,
    /// Even in the middle of a write.
    Quit,
}

/// For the tab that shows.
#[derive(Clone, Debug)]
pub enum TabCommand {
    Run(Scope),
    Cancel,
    /// Closes the suggestions or the find bar, or else cancels.
    Escape,
    Format,
    Find,
    ToggleComment,
    Suggest,
    /// Puts this name in place of the one that the error points at.
    Correct(String),
    Show(Pane),
    Grid(GridAction),
}

impl From<TabCommand> for Command {
    fn from(command: TabCommand) -> Self {
        Self::Tab(command)
    }
}

const NONE: Modifiers = Modifiers::NONE;
const COMMAND: Modifiers = Modifiers::COMMAND;
const SHIFTED: Modifiers = Modifiers::COMMAND.plus(Modifiers::SHIFT);

const fn keys(modifiers: Modifiers, key: Key) -> Option<KeyboardShortcut> {
    Some(KeyboardShortcut::new(modifiers, key))
}

/// What the palette lists, with the keys that work while no dialog is open.
pub const NAMED: [(&str, Option<KeyboardShortcut>, Command); 32] = [
    ("Run", keys(COMMAND, Key::Enter), Command::Tab(TabCommand::Run(Scope::AtCursor))),
    ("Run all", keys(SHIFTED, Key::Enter), Command::Tab(TabCommand::Run(Scope::All))),
    ("Cancel", keys(NONE, Key::Escape), Command::Tab(TabCommand::Escape)),
    ("Go to table…", keys(COMMAND, Key::P), Command::GoToTable),
    ("History…", keys(COMMAND, Key::H), Command::ShowHistory),
    ("Jobs…", keys(COMMAND, Key::J), Command::ShowJobs),
    ("New query", keys(COMMAND, Key::T), Command::NewTab),
    ("Open…", keys(COMMAND, Key::O), Command::ChooseFile),
    ("Save", keys(COMMAND, Key::S), Command::Save),
    ("Save as…", keys(SHIFTED, Key::S), Command::SaveAs),
    ("Format", keys(SHIFTED, Key::F), Command::Tab(TabCommand::Format)),
    ("Find and replace", keys(COMMAND, Key::F), Command::Tab(TabCommand::Find)),
    ("Toggle comment", keys(COMMAND, Key::Slash), Command::Tab(TabCommand::ToggleComment)),
    ("Suggest", keys(Modifiers::CTRL, Key::Space), Command::Tab(TabCommand::Suggest)),
    ("Export…", keys(COMMAND, Key::E), Command::Export),
    ("Save as table…", None, Command::SaveAsTable),
    ("Show the results", keys(COMMAND, Key::Num1), Command::Tab(TabCommand::Show(Pane::Results))),
    ("Show the chart", keys(COMMAND, Key::Num2), Command::Tab(TabCommand::Show(Pane::Chart))),
    ("Show the plan", keys(COMMAND, Key::Num3), Command::Tab(TabCommand::Show(Pane::Plan))),
    ("Show the messages", keys(COMMAND, Key::Num4), Command::Tab(TabCommand::Show(Pane::Messages))),
    ("Show all columns", None, Command::Tab(TabCommand::Grid(GridAction::ShowAllColumns))),
    ("Close tab", keys(COMMAND, Key::W), Command::CloseTab(None)),
    ("Reopen closed tab", keys(SHIFTED, Key::T), Command::ReopenTab),
    ("Next tab", keys(COMMAND, Key::PageDown), Command::StepTab(1)),
    ("Previous tab", keys(COMMAND, Key::PageUp), Command::StepTab(-1)),
    ("Move to the next area", keys(NONE, Key::F6), Command::MoveFocus),
    ("New connection", None, Command::NewConnection),
    ("Refresh all", keys(NONE, Key::F5), Command::Refresh(None)),
    ("Switch the theme", None, Command::ToggleTheme),
    ("Settings", keys(COMMAND, Key::Comma), Command::Settings),
    ("Clear the history", None, Command::ClearHistory),
    ("Commands", keys(COMMAND, Key::K), Command::ShowCommands),
];

/// The keys of the command with this name, as this platform writes them.
pub fn keys_of(ctx: &Context, name: &str) -> String {
    NAMED
        .iter()
        .find(|(known, ..)| *known == name)
        .and_then(|(_, keys, _)| Some(ctx.format_shortcut(keys.as_ref()?).replace("Comma", ",").replace("Slash", "/")))
        .unwrap_or_default()
}

pub fn pressed(ctx: &Context) -> Vec<Command> {
    let mut bound: Vec<_> = NAMED.into_iter().filter_map(|(_, keys, command)| Some((keys?, command))).collect();
    // A shortcut without Shift would also take the keys with it.
    bound.sort_by_key(|(keys, _)| !keys.modifiers.shift);
    bound
        .into_iter()
        .filter(|(keys, _)| ctx.input_mut(|input| input.consume_shortcut(keys)))
        .map(|(_, command)| command)
        .collect()
}
