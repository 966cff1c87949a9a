//! Stores the tabs and the layout soon after they change.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use lakelens_core::{Error, Lakelens, Task, Workspace};

use super::{Content, Tabs};

/// Typing is stored this often.
const INTERVAL: Duration = Duration::from_millis(700);

pub struct Keeper {
    /// Of the window and its panels.
    pub sizes: BTreeMap<String, f32>,
    stored: Workspace,
    /// Of the state that was last sent to be stored.
    fingerprint: egui::Id,
    storing: Option<Task<Workspace>>,
    next_turn: Instant,
}

impl Keeper {
    pub fn new(stored: Workspace) -> Self {
        Self {
            sizes: stored.sizes.clone(),
            stored,
            fingerprint: egui::Id::NULL,
            storing: None,
            next_turn: Instant::now(),
        }
    }

    fn fingerprint(&self, tabs: &Tabs) -> egui::Id {
        let revision = |content: &Content| match content {
            Content::Query(query) => Some((query.editor.revision(), query.has_unsaved_edits())),
            _ => None,
        };
        let texts: Vec<_> = tabs.all.iter().map(|tab| (tab.id, &tab.title, revision(&tab.content))).collect();
        egui::Id::unique((texts, tabs.active, Vec::from_iter(self.sizes.values().map(|size| *size as i32))))
    }

    fn start(&mut self, lakelens: &Lakelens, tabs: &Tabs) -> Task<Workspace> {
        (self.fingerprint, self.next_turn) = (self.fingerprint(tabs), Instant::now() + INTERVAL);
        let workspace = Workspace {
            tabs: tabs.all.iter().filter_map(super::Tab::saved).collect(),
            active_tab: tabs.all[tabs.active].saved().map(|tab| tab.id),
            sizes: self.sizes.clone(),
        };
        lakelens.store_workspace(workspace, self.stored.clone())
    }

    pub fn poll(&mut self, ctx: &egui::Context, lakelens: &Lakelens, tabs: &Tabs) -> Result<(), Error> {
        if let Some(answer) = self.storing.as_ref().and_then(Task::poll) {
            self.storing = None;
            self.stored = answer.map_err(|error| error.context("The tabs cannot be kept"))?;
        }
        if self.storing.is_none() && self.fingerprint(tabs) != self.fingerprint {
            match self.next_turn.checked_duration_since(Instant::now()) {
                Some(wait) => ctx.request_repaint_after(wait),
                None => self.storing = Some(self.start(lakelens, tabs)),
            }
        }
        Ok(())
    }

    /// Blocks, as the window closes.
    pub fn finish(&mut self, lakelens: &Lakelens, tabs: &Tabs) -> Result<(), Error> {
        if let Some(Ok(stored)) = self.storing.take().map(Task::wait) {
            self.stored = stored;
        }
        self.start(lakelens, tabs).wait().map(drop)
    }
}
