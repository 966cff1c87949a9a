//! Uses the window as a person would, through its accessibility tree.

use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use egui::{Key, Modifiers, Role};
use egui_kittest::kittest::{NodeT, Queryable};
use egui_kittest::{Harness, Node};
use lakelens::window::Window;
use lakelens_core::Home;

const PATIENCE: Duration = Duration::from_secs(100);

pub struct Driver {
    harness: Harness<'static, Option<Window>>,
}

/// The catalog's and the storage's addresses, as `tests/run` announces them.
pub fn addresses(variable: &str) -> [String; 2] {
    let both = std::env::var(variable).expect("these tests need the servers that tests/run starts");
    <[&str; 2]>::try_from(both.split(' ').collect::<Vec<_>>()).unwrap().map(String::from)
}

/// Asks PyIceberg or DuckDB.
pub fn oracle(arguments: &[&str]) -> serde_json::Value {
    let output = Command::new("python").args(["-m", "support.oracles"]).args(arguments).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice(&output.stdout).unwrap()
}

impl Driver {
    pub fn open(home: &Path, memory_limit: Option<usize>) -> Self {
        let home = Home::under(home);
        let app = move |ui: &mut egui::Ui, window: &mut Option<Window>| match window {
            Some(window) => window.show(ui),
            // The fonts take effect from the next frame.
            None => *window = Some(Window::new(ui.ctx(), home.clone(), memory_limit, Vec::new()).unwrap()),
        };
        let mut driver = Self {
            harness: Harness::builder().with_size([1400.0, 1000.0]).with_max_steps(100).build_ui_state(app, None),
        };
        driver.settle();
        driver
    }

    pub fn settle(&mut self) {
        self.harness.run_steps(4);
    }

    /// Everything that a screen reader could say.
    pub fn texts(&self) -> Vec<String> {
        self.harness
            .root()
            .children_recursive()
            .flat_map(|node| [node.accesskit_node().label(), node.value()])
            .flatten()
            .collect()
    }

    pub fn shows(&self, text: &str) -> bool {
        self.texts().iter().any(|shown| shown.contains(text))
    }

    pub fn wait_until(&mut self, what: &str, is_ready: impl Fn(&Self) -> bool) {
        let started = Instant::now();
        while !is_ready(self) {
            assert!(started.elapsed() < PATIENCE, "never saw {what} among {:#?}", self.texts());
            std::thread::sleep(Duration::from_millis(10));
            self.harness.step();
        }
    }

    pub fn wait_for(&mut self, text: &str) {
        self.wait_until(text, |driver| driver.shows(text));
    }

    /// The last match is the topmost, so a dialog's control wins over one behind it.
    fn control<'a>(&'a self, label: &'a str) -> Option<Node<'a>> {
        let is_control = |node: &Node| {
            !matches!(node.accesskit_node().role(), Role::Label | Role::Cell | Role::ColumnHeader)
                && !node.accesskit_node().is_disabled()
        };
        self.harness.query_all_by_label(label).rfind(is_control)
    }

    fn act(&mut self, label: &str, action: impl FnOnce(Node)) {
        self.wait_until(label, |driver| driver.control(label).is_some());
        self.settle();
        action(self.control(label).unwrap());
        self.settle();
    }

    pub fn click(&mut self, label: &str) {
        self.act(label, |node| node.click());
    }

    pub fn right_click(&mut self, label: &str) {
        self.act(label, |node| node.click_secondary());
    }

    /// Replaces what a field holds.
    pub fn fill(&mut self, label: &str, text: &str) {
        self.act(label, |node| node.focus());
        self.press(Modifiers::COMMAND, Key::A);
        self.press(Modifiers::NONE, Key::Backspace);
        self.act(label, |node| node.type_text(text));
    }

    pub fn value_of(&self, label: &str) -> String {
        self.control(label).and_then(|node| node.value()).unwrap_or_default()
    }

    pub fn press(&mut self, modifiers: Modifiers, key: Key) {
        self.harness.key_press_modifiers(modifiers, key);
        self.settle();
    }

    /// Types `sql` in a new tab, and starts it.
    pub fn run(&mut self, sql: &str) {
        self.press(Modifiers::COMMAND, Key::T);
        self.fill("SQL editor", sql);
        self.press(Modifiers::COMMAND, Key::Enter);
    }

    /// The grid's visible cells, row by row.
    pub fn cells(&self) -> Vec<String> {
        self.harness.query_all_by_role(Role::Cell).filter_map(|node| node.accesskit_node().label()).collect()
    }

    pub fn wait_for_cells(&mut self, expected: &[&str]) {
        self.wait_until(&expected.join(" "), |driver| driver.cells() == expected);
    }
}
