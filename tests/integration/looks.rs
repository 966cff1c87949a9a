//! Images of the window. `UPDATE_SNAPSHOTS=1` accepts a new look, and `tests/screenshots` makes those in the docs.

use egui::{Key, Modifiers};
use egui_kittest::SnapshotOptions;

use crate::driver::Driver;

fn in_both_themes(name: &str, arrange: impl Fn(&mut Driver)) {
    let home = tempfile::tempdir().unwrap();
    let mut window = Driver::sized(home.path(), Some(1 << 30), [1000.0, 600.0]);
    window.wait_for("Expand purchases");
    arrange(&mut window);
    for (theme, suffix) in [(egui::Theme::Dark, "dark"), (egui::Theme::Light, "light")] {
        window.harness.ctx.set_theme(theme);
        window.rest();
        // The run's timings differ each time.
        window.harness.mask(egui::Rect::from_x_y_ranges(380.0..=1000.0, 544.0..=572.0));
        let options = SnapshotOptions::new().output_path("tests/snapshots").threshold(2.0).max_failed_pixels(40);
        window.harness.snapshot_options(format!("{name}_{suffix}"), &options);
    }
}

#[test]
fn the_first_screen_keeps_its_look() {
    in_both_themes("first_screen", |_| {});
}

#[test]
fn the_grid_keeps_its_look() {
    in_both_themes("grid", |window| {
        window.run("SELECT value AS id, nullif(value % 3, 0) AS n, {'tags': [value]} AS nested,\n  'text' AS note -- a comment\nFROM range(20)");
        window.wait_for("20 rows");
        window.press(Modifiers::NONE, Key::F6);
        (0..2).for_each(|_| window.press(Modifiers::SHIFT, Key::ArrowRight));
        window.press(Modifiers::NONE, Key::Enter);
        window.wait_for("tags: [1]");
        window.wait_for("Count 2");
    });
}

#[test]
#[ignore = "it rewrites the pictures in docs/images; tests/screenshots runs it"]
fn the_tour_is_photographed() {
    let home = tempfile::Builder::new().prefix("lakelens").rand_bytes(0).tempdir().unwrap();
    let mut window = Driver::sized(home.path(), Some(8 << 30), [1360.0, 820.0]);
    let photograph = |window: &mut Driver, name: &str| {
        window.rest();
        window.harness.render().unwrap().save(format!("docs/images/{name}.png")).unwrap();
    };
    window.wait_for("Expand purchases");
    window.click("Expand purchases");
    window.click("Run");
    window.click("Menu of units_sold");
    window.click("Profile column");
    window.wait_for("Distinct:");
    photograph(&mut window, "query");
    window.click("Plan");
    photograph(&mut window, "plan");

    window.click("Use the light theme");
    window.run("SELECT date_trunc('week', purchased_at) AS week, region, sum(units) AS units\nFROM local.retail.purchases\nGROUP BY ALL");
    window.click("Chart");
    window.click("Split by");
    window.click("region");
    window.wait_for("Chart of sum of units");
    photograph(&mut window, "chart");
    window.click("purchases");
    window.click("Snapshots");
    photograph(&mut window, "inspector");
}
