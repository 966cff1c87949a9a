//! The table inspector, and the settings.

use egui::{Key, Modifiers};

use crate::driver::{Driver, fresh};

#[test]
fn a_table_is_inspected_without_opening_a_data_file() {
    let (mut window, home) = fresh();
    window.run_all(
        "CREATE TABLE events PARTITIONED BY (k) TBLPROPERTIES ('owner' = 'finance') AS SELECT value AS id, least(value, 2) AS k FROM range(10);
         INSERT INTO events VALUES (10, 0), (11, 0)",
    );
    window.wait_for("Added 2 rows");
    let mut tables =
        std::fs::read_dir(home.path().join("data/lakehouse/warehouse")).unwrap().map(|entry| entry.unwrap().path());
    let table = tables.find(|folder| folder.to_string_lossy().contains("main_events")).unwrap();
    let (data, aside) = (table.join("data"), table.join("aside"));
    std::fs::rename(&data, &aside).unwrap();
    window.press(Modifiers::COMMAND, Key::P);
    window.type_text("evts");
    window.press(Modifiers::NONE, Key::Enter);
    window.wait_for("Iceberg v2");
    for (section, expected) in [
        ("Schema", "Began with 2 columns"),
        ("Partitions", "The largest holds 2.7 times the median"),
        ("Files", "4 data files by size"),
        ("Properties", "finance"),
        ("Health", "4 of 4 files under 32.0 MiB"),
        ("Snapshots", "12 rows in all"),
    ] {
        window.click(section);
        window.wait_for(expected);
    }

    std::fs::rename(&aside, &data).unwrap();
    window.click("Query as of here");
    window.wait_for("10 rows");
    window.press(Modifiers::COMMAND, Key::W);
    window.click_first("Rows changed");
    window.wait_for_cells(&["added", "10", "0", "added", "11", "0"]);
    window.press(Modifiers::COMMAND, Key::W);
    window.click("Preview");
    window.wait_until("the preview", |window| window.cells().len() == 24);
}

#[test]
fn health_gives_advice_on_many_small_files() {
    let (mut window, _home) = fresh();
    window.run("CREATE TABLE crumbs PARTITIONED BY (value) AS FROM range(120)");
    window.click("main");
    window.click("crumbs");
    window.click("Health");
    window.wait_for("The partitions are too fine");
}

#[test]
fn settings_take_effect_and_are_remembered_with_the_layout() {
    let (mut window, home) = fresh();
    let spill = home.path().join("elsewhere");
    window.click("Settings");
    window.click("Light");
    window.click("110%");
    window.fill("Memory limit", "32 MiB");
    window.fill("Spill folder", spill.to_str().unwrap());
    window.fill("Spill limit", "5 MiB");
    window.fill("Time zone", "Asia/Tokio");
    window.click("Save");
    window.wait_for("Did you mean Asia/Tokyo?");
    window.fill("Time zone", "Asia/Tokyo");
    window.click("Save");
    window.wait_for("Memory limit 32.0 MiB");
    window.run("SELECT timestamptz '2026-01-01 00:00:00+00'");
    window.wait_for_cells(&["2026-01-01 09:00:00+09:00"]);
    window.run(
        "SELECT count(*), min(n) FROM (SELECT row_number() OVER (ORDER BY value * 7 % 1001) AS n FROM range(500000000))",
    );
    window.wait_for("the spill limit of 5.0 MiB");
    assert!(spill.join("scratch").is_dir());

    window.drag([272.0, 400.0], [400.0, 400.0]);
    let width = window.rect_of("Filter tables").width();
    assert!(width > 350.0);
    window.wait_until("the stored layout", |_| {
        std::fs::read_to_string(home.path().join("config/workspace.json")).is_ok_and(|text| text.contains("sidebar"))
    });
    let window = Driver::open(home.path(), None);
    assert!(window.shows("Use the dark theme") && window.shows("Time zone Asia/Tokyo"));
    assert_eq!(
        (window.harness.ctx.zoom_factor(), window.rect_of("Filter tables").width().round()),
        (1.1, width.round())
    );
}

#[test]
fn settings_limit_and_clear_the_disk_cache() {
    let (mut window, home) = fresh();
    let entry = home.path().join("cache/files-1/entry");
    std::fs::create_dir_all(entry.parent().unwrap()).unwrap();
    std::fs::write(&entry, [0; 8192]).unwrap();
    window.click("Settings");
    window.wait_for("8.0 KiB");
    window.click("Clear cache");
    window.wait_until("an empty cache", |_| !entry.exists());
    window.fill("Cache limit", "2048 MiB");
    window.click("Save");
    window.wait_until("the dialog to close", |window| !window.shows("Cache limit"));
    window.click("Settings");
    assert_eq!(window.value_of("Cache limit"), "2.0 GiB");
}

#[test]
fn an_idle_window_draws_nothing() {
    let (mut window, _home) = fresh();
    window.run("SELECT 1");
    window.wait_for_cells(&["1"]);
    window.wait_for("Expand purchases");
    window.wait_until("a frame that asks for no other", Driver::is_idle);
}
