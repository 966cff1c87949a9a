//! Times the building of frames, from input to triangles, while something scrolls or is typed.
//!
//! Its argument is a home folder whose `local.big` holds 10,000 tables. Given statements too, it only runs those.

use std::path::Path;
use std::time::{Duration, Instant};

use egui::{
    Context, Event, Key, Modifiers, MouseWheelUnit, PointerButton, Pos2, RawInput, Rect, TouchPhase, pos2, vec2,
};
use lakelens::window::Window;
use lakelens_core::Home;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const FRAMES: usize = 240;
const IN_GRID: Pos2 = pos2(900.0, 800.0);
const IN_EDITOR: Pos2 = pos2(900.0, 200.0);
const IN_TREE: Pos2 = pos2(120.0, 600.0);

struct Bench {
    ctx: Context,
    window: Window,
    started: Instant,
}

impl Bench {
    fn open(home: &Path) -> Self {
        std::fs::remove_file(home.join("config/workspace.json")).ok();
        std::fs::remove_dir_all(home.join("data/tabs")).ok();
        let ctx = Context::default();
        let window = Window::new(&ctx, Home::under(home), None, Vec::new()).expect("the home folder opens");
        Self { ctx, window, started: Instant::now() }
    }

    fn frame(&mut self, events: Vec<Event>) -> (Duration, egui::PlatformOutput) {
        let screen_rect = Some(Rect::from_min_size(Pos2::ZERO, vec2(1920.0, 1080.0)));
        let input =
            RawInput { events, screen_rect, time: Some(self.started.elapsed().as_secs_f64()), ..RawInput::default() };
        let start = Instant::now();
        let mut output = self.ctx.run_ui(input, |ui| self.window.show(ui));
        std::hint::black_box(self.ctx.tessellate(std::mem::take(&mut output.shapes), 1.0));
        let elapsed = start.elapsed();
        output.textures_delta.clear();
        std::thread::sleep(Duration::from_millis(16).saturating_sub(elapsed));
        (elapsed, output.platform_output)
    }

    /// Waits for an enabled control whose name starts with `label`.
    fn find(&mut self, label: &str) -> Pos2 {
        self.ctx.enable_accesskit();
        let deadline = Instant::now() + Duration::from_secs(120);
        while Instant::now() < deadline {
            let nodes = self.frame(Vec::new()).1.accesskit_update.into_iter().flat_map(|tree| tree.nodes);
            let mut found = nodes
                .filter(|(_, node)| !node.is_disabled() && node.label().is_some_and(|name| name.starts_with(label)));
            if let Some(place) = found.next().and_then(|(_, node)| node.bounds()) {
                self.ctx.disable_accesskit();
                return pos2((place.x0 + place.x1) as f32 / 2.0, (place.y0 + place.y1) as f32 / 2.0);
            }
        }
        panic!("{label} never showed");
    }

    fn click(&mut self, label: &str) {
        let pos = self.find(label);
        self.frame(vec![Event::PointerMoved(pos)]);
        for pressed in [true, false] {
            self.frame(vec![Event::PointerButton {
                pos,
                button: PointerButton::Primary,
                pressed,
                modifiers: Modifiers::NONE,
            }]);
        }
    }

    fn press(&mut self, modifiers: Modifiers, key: Key) {
        for pressed in [true, false, false] {
            self.frame(vec![Event::Key { key, physical_key: None, pressed, repeat: false, modifiers }]);
        }
    }

    fn open_tab(&mut self, sql: &str) {
        self.press(Modifiers::COMMAND, Key::T);
        self.frame(vec![Event::Paste(sql.into())]);
    }

    fn run(&mut self, sql: &str) {
        self.open_tab(sql);
        self.press(Modifiers::COMMAND, Key::Enter);
        self.find("Export…");
    }

    fn report(&mut self, name: &str, events: impl Fn(usize) -> Vec<Event>) {
        let mut times: Vec<_> = (0..FRAMES).map(|frame| self.frame(events(frame)).0.as_secs_f64() * 1000.0).collect();
        times.sort_by(f64::total_cmp);
        println!("| {name} | {:.2} | {:.2} | {:.2} |", times[FRAMES / 2], times[FRAMES * 99 / 100], times[FRAMES - 1]);
    }
}

/// Down and to the right, then back.
fn scrolling(pos: Pos2) -> impl Fn(usize) -> Vec<Event> {
    move |frame| {
        let delta = vec2(1.0, 1.0) * if frame < FRAMES / 2 { -12.0 } else { 12.0 };
        let wheel = Event::MouseWheel {
            unit: MouseWheelUnit::Point,
            delta,
            source: egui::MouseWheelSource::Trackpad,
            phase: TouchPhase::Move,
            modifiers: Modifiers::NONE,
        };
        vec![Event::PointerMoved(pos), wheel]
    }
}

fn numbers(rows: u64, columns: usize) -> String {
    let columns: Vec<_> = (0..columns)
        .map(|column| format!("CAST((value + {column}) * 7919 % 30000 AS smallint) AS measure_{column:04}"))
        .collect();
    format!("SELECT {} FROM range({rows})", columns.join(",\n"))
}

fn main() {
    let home = std::path::PathBuf::from(std::env::args().nth(1).expect("a home folder is given"));
    if std::env::args().len() > 2 {
        let mut bench = Bench::open(&home);
        for sql in std::env::args().skip(2) {
            bench.open_tab(&sql);
            bench.press(Modifiers::COMMAND, Key::Enter);
            bench.find("Run all");
        }
        // The history is written after a statement ends.
        return std::thread::sleep(Duration::from_millis(300));
    }
    println!("\n| A frame at 1920x1080, ms | Median | 99% | Slowest |\n|---|--:|--:|--:|");
    for (name, rows, columns) in
        [("100 rows by 10", 100, 10), ("100 million rows by 10", 100_000_000, 10), ("100 rows by 1,000", 100, 1000)]
    {
        let mut bench = Bench::open(&home);
        bench.run(&numbers(rows, columns));
        bench.report(name, scrolling(IN_GRID));
    }

    let mut bench = Bench::open(&home);
    bench.open_tab("SELECT count(DISTINCT md5(CAST(value % 100000 AS text))) FROM range(100000000000)");
    bench.press(Modifiers::COMMAND, Key::Enter);
    bench.run(&numbers(100, 10));
    bench.report("100 rows by 10, while a query takes every core", scrolling(IN_GRID));

    let mut bench = Bench::open(&home);
    bench.click("big");
    bench.find("t1");
    bench.report("10,000 tables in the tree", scrolling(IN_TREE));

    let mut bench = Bench::open(&home);
    bench.open_tab(
        &(0..5000)
            .map(|line| format!("SELECT region, sum(amount) + {line} FROM sales GROUP BY 1; -- note\n"))
            .collect::<String>(),
    );
    bench.report("A script of 5,000 lines, scrolled", scrolling(IN_EDITOR));
    bench.report("A script of 5,000 lines, typed in", |frame| {
        vec![Event::Text(if frame % 5 == 0 { " " } else { "x" }.into())]
    });

    let mut bench = Bench::open(&home);
    bench.run("SELECT repeat('ten bytes ', 1000000) AS text");
    bench.press(Modifiers::NONE, Key::F6);
    bench.press(Modifiers::NONE, Key::Enter);
    bench.find("Close the side panel");
    bench.report("A cell of 10 MB, in the side panel", scrolling(pos2(1800.0, 800.0)));
}
