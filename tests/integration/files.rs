//! Data files in the window: their preview, and saving them as tables.

use crate::driver::{Driver, addresses, fresh};

fn open(window: &mut Driver, path: &std::path::Path) {
    window.press(egui::Modifiers::COMMAND, egui::Key::O);
    window.fill("File", path.to_str().unwrap());
    window.click("Open");
}

#[test]
fn a_file_is_previewed_corrected_and_saved_as_a_table() {
    let (mut window, home) = fresh();
    let path = home.path().join("Shop Sales.csv");
    std::fs::write(&path, "Sales in March\n\nid;day;price\n007;01/02/2026;1,50\n012;03/02/2026;2,25\n").unwrap();
    open(&mut window, &path);
    window.wait_for("day first or month first");
    window.click("Dates");
    window.click("31/12/2026");
    window.wait_for_cells(&["007", "2026-02-01", "1.5", "012", "2026-02-03", "2.25"]);
    window.click("Type of id");
    window.click("long");
    window.wait_for_first_cells(&["7"]);

    window.click("Save as table…");
    assert_eq!(window.value_of("Table name"), "shop_sales");
    window.fill("Namespace", "imports");
    window.wait_for("CREATE SCHEMA IF NOT EXISTS local.imports");
    window.press(egui::Modifiers::NONE, egui::Key::Enter);
    window.wait_for("Created local.imports.shop_sales with 2 rows");
    window.click("Done");
    window.run("SELECT sum(id), max(day) FROM local.imports.shop_sales");
    window.wait_for_cells(&["19", "2026-02-03"]);
}

#[test]
fn a_bucket_is_browsed_and_exported_to() {
    let ((mut window, _home), [_, s3]) = (fresh(), addresses("LAKELENS_TEST_SEAWEEDFS"));
    window.click("New connection");
    window.fill("ARN or URL", "s3://plain/window");
    window.fill("Name", "files");
    window.fill("S3 endpoint", &s3);
    crate::main_job::fill_keys(&mut window, crate::main_job::SEAWEEDFS_KEYS);
    window.click("Read and write");
    window.click("Save");

    window.run("SELECT 41 + 1 AS answer");
    window.click("Export…");
    window.fill("File", "s3://plain/window/reports/answer.jsonl.gz");
    window.click("Export");
    window.wait_for("Wrote 1 row");
    window.click("Done");
    window.press(egui::Modifiers::NONE, egui::Key::F5);
    window.click("reports");
    window.click("answer.jsonl.gz");
    window.wait_for("First rows");
    window.wait_for_cells(&["42"]);
}

#[test]
fn typed_keys_reach_neither_history_nor_tabs() {
    let (mut window, home) = fresh();
    window.run("SELECT nope FROM s3('http://127.0.0.1:1/b/k.csv', 'AKIAPLANTED', 'planted/secret', 'CSV', 'oops')");
    window.wait_for("Failed");
    window.press(egui::Modifiers::COMMAND, egui::Key::H);
    window.wait_for("[hidden]");
    let stored = || {
        let tabs = std::fs::read_dir(home.path().join("data/tabs")).into_iter().flatten();
        let files = tabs.chain(std::fs::read_dir(home.path().join("data")).unwrap());
        files
            .filter_map(|file| std::fs::read(file.ok()?.path()).ok())
            .map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
    };
    window.wait_until("the tab and the history", |_| stored().filter(|text| text.contains("[hidden]")).count() >= 2);
    assert!(!stored().any(|text| text.contains("planted/secret")));
}
