//! Uses the window as a person would, through its accessibility tree.

use std::cell::RefCell;
use std::path::Path;
use std::process::Command;
use std::rc::Rc;
use std::time::{Duration, Instant};

use egui::{Key, Modifiers, Role, ViewportId};
use egui_kittest::kittest::{NodeT, Queryable};
use egui_kittest::{Harness, Node};
use lakelens::window::Window;
use lakelens_core::Home;

const PATIENCE: Duration = Duration::from_secs(100);

pub struct Driver {
    pub harness: Harness<'static, Option<Window>>,
    clipboard: Rc<RefCell<String>>,
}

pub const SHIFTED: Modifiers = Modifiers::COMMAND.plus(Modifiers::SHIFT);

/// A window that has never been opened before, and its folder.
pub fn fresh() -> (Driver, tempfile::TempDir) {
    let home = tempfile::tempdir().unwrap();
    (Driver::open(home.path(), None), home)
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
        Self::sized(home, memory_limit, [1400.0, 1000.0])
    }

    pub fn sized(home: &Path, memory_limit: Option<usize>, size: [f32; 2]) -> Self {
        let (home, clipboard) = (Home::under(home), Rc::<RefCell<String>>::default());
        let copied = Rc::clone(&clipboard);
        let app = move |ui: &mut egui::Ui, window: &mut Option<Window>| match window {
            Some(window) => {
                window.show(ui);
                for command in ui.output(|output| output.commands.clone()) {
                    if let egui::OutputCommand::CopyText(text) = command {
                        copied.replace(text);
                    }
                }
            }
            // The fonts take effect from the next frame.
            None => *window = Some(Window::new(ui.ctx(), home.clone(), memory_limit, Vec::new()).unwrap()),
        };
        let mut driver = Self {
            harness: Harness::builder().with_size(size).with_max_steps(100).build_ui_state(app, None),
            clipboard,
        };
        driver.settle();
        driver
    }

    pub fn clipboard(&self) -> String {
        self.clipboard.borrow().clone()
    }

    pub fn settle(&mut self) {
        self.harness.run_steps(4);
    }

    pub fn is_idle(&self) -> bool {
        self.harness.output().viewport_output[&ViewportId::ROOT].repaint_delay == Duration::MAX
    }

    /// Takes the pointer away, and waits for everything that moves.
    pub fn rest(&mut self) {
        self.harness.remove_cursor();
        self.settle();
        self.wait_until("rest", Self::is_idle);
    }

    /// As the title bar's button would. Returns whether the window lets it happen.
    pub fn try_to_close(&mut self) -> bool {
        self.harness.input_mut().viewports.entry(ViewportId::ROOT).or_default().events.push(egui::ViewportEvent::Close);
        self.harness.step();
        !self.harness.output().viewport_output[&ViewportId::ROOT].commands.contains(&egui::ViewportCommand::CancelClose)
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
            assert!(started.elapsed() < PATIENCE, "never saw {what} among {:?}", self.texts());
            std::thread::sleep(Duration::from_millis(10));
            self.harness.step();
        }
    }

    pub fn wait_for(&mut self, text: &str) {
        self.wait_until(text, |driver| driver.shows(text));
    }

    fn has_dialog(&self) -> bool {
        self.harness.ctx.memory(|memory| memory.top_modal_layer().is_some())
    }

    /// A dialog takes every click and key until it has closed, which may be long after its button was pressed.
    fn is_behind_dialog(&self, node: &Node) -> bool {
        let mut around = std::iter::successors(Some(node.accesskit_node()), |inner| inner.parent());
        self.has_dialog() && !around.any(|outer| matches!(outer.role(), Role::Dialog | Role::Menu | Role::ListBox))
    }

    fn shortcut(&mut self, key: Key) {
        self.wait_until("the dialog to close", |driver| !driver.has_dialog());
        self.press(Modifiers::COMMAND, key);
    }

    /// The last match is the topmost.
    fn control<'a>(&'a self, label: &'a str) -> Option<Node<'a>> {
        let is_control = |node: &Node| {
            !matches!(node.accesskit_node().role(), Role::Label | Role::Cell | Role::ColumnHeader)
                && !node.accesskit_node().is_disabled()
                && !self.is_behind_dialog(node)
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

    pub fn click_first(&mut self, label: &str) {
        self.harness.query_all_by_label(label).next().unwrap().click();
        self.settle();
    }

    pub fn right_click_cell(&mut self, text: &str) {
        self.wait_until(text, |driver| driver.cells().iter().any(|cell| cell == text));
        self.harness.query_all_by_role_and_label(Role::Cell, text).next().unwrap().click_secondary();
        self.settle();
    }

    pub fn drag(&mut self, from: [f32; 2], to: [f32; 2]) {
        self.harness.hover_at(from.into());
        self.harness.drag_at(from.into());
        self.settle();
        self.harness.hover_at(to.into());
        self.settle();
        self.harness.drop_at(to.into());
        self.settle();
    }

    pub fn is_enabled(&self, label: &str) -> bool {
        self.control(label).is_some()
    }

    pub fn rect_of(&self, label: &str) -> egui::Rect {
        self.harness.query_all_by_label(label).next_back().unwrap().rect()
    }

    /// Into whatever has the focus.
    pub fn type_text(&mut self, text: &str) {
        self.harness.event(egui::Event::Text(text.into()));
        self.settle();
    }

    /// Picks the palette's best match.
    pub fn command(&mut self, search: &str) {
        self.shortcut(Key::K);
        self.type_text(search);
        self.press(Modifiers::NONE, Key::Enter);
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

    /// Types `sql` in a new tab, and starts its last statement.
    pub fn run(&mut self, sql: &str) {
        self.shortcut(Key::T);
        self.type_text(sql);
        self.press(Modifiers::COMMAND, Key::Enter);
    }

    pub fn run_all(&mut self, sql: &str) {
        self.shortcut(Key::T);
        self.type_text(sql);
        self.press(SHIFTED, Key::Enter);
    }

    pub fn labels(&self, role: Role) -> Vec<String> {
        self.harness.query_all_by_role(role).filter_map(|node| node.accesskit_node().label()).collect()
    }

    /// The grid's visible cells, row by row.
    pub fn cells(&self) -> Vec<String> {
        let mut cells: Vec<_> = self.harness.query_all_by_role(Role::Cell).collect();
        cells.sort_by_key(|cell| (cell.rect().top() as i32, cell.rect().left() as i32));
        cells.iter().map(|cell| cell.accesskit_node().label().unwrap_or_default()).collect()
    }

    pub fn wait_for_first_cells(&mut self, expected: &[&str]) {
        self.wait_until(&expected.join(" "), |driver| driver.cells().iter().take(expected.len()).eq(expected));
    }

    pub fn wait_for_cells(&mut self, expected: &[&str]) {
        self.wait_until(&expected.join(" "), |driver| driver.cells() == expected);
    }
}
