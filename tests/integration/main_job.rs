//! The main job through the window, against a real SeaweedFS.

use std::io::Read;
use std::net::TcpListener;
use std::path::Path;

use egui::{Key, Modifiers};

use crate::driver::{Driver, addresses, oracle};

pub const SEAWEEDFS_KEYS: [&str; 2] = ["lakelens-test-key", "lakelens-test-secret"];
const S3_TABLES_KEYS: [&str; 2] = ["AKIAFRONTEXAMPLE", "front-secret-key"];

pub fn fill_keys(window: &mut Driver, [id, secret]: [&str; 2]) {
    window.click("Access key");
    window.fill("Access key id", id);
    window.fill("Secret access key", secret);
}

fn fill_seaweedfs(window: &mut Driver, name: &str, [catalog, s3]: [String; 2]) {
    window.click("New connection");
    window.click("SeaweedFS");
    window.fill("ARN or URL", &catalog);
    window.fill("Name", name);
    window.fill("S3 endpoint", &s3);
    window.fill("Table bucket", "analytics");
    fill_keys(window, SEAWEEDFS_KEYS);
}

/// From the wizard's test to a saved table that PyIceberg and DuckDB read.
fn do_the_main_job(window: &mut Driver, home: &Path, connection: &str, namespace: &str) {
    window.click("Read and write");
    window.click("Test");
    window.wait_for("Load a table: passed");
    window.wait_until("the last step", |window| {
        window.shows("Read a file: passed") || window.shows("Read a file: skipped")
    });
    window.click("Save");

    window.click("sales");
    window.click("Expand orders");
    window.wait_for("amount double");
    window.click("orders");
    window.click("Preview");
    window.wait_for("6 rows");
    window.wait_until("the preview", |window| window.cells().starts_with(&["1", "NA", "12.5"].map(String::from)));
    window.run(&format!(
        "SELECT region, sum(amount) AS total FROM {connection}.sales.orders GROUP BY region ORDER BY total DESC"
    ));
    window.wait_for_cells(&["EU", "108.25", "APAC", "99.9", "NA", "16.0"]);

    window.click("Returns by product");
    window.click("Run");
    window.click("Save as table…");
    window.click("Connection");
    window.click(connection);
    window.fill("Namespace", namespace);
    window.fill("Table name", "daily_product_performance");
    window.click("Create table");
    window.wait_for(&format!("Created {connection}.{namespace}.daily_product_performance"));
    let rows = oracle(&["check-retail", home.to_str().unwrap(), namespace, "daily_product_performance"]);
    assert!(window.shows(&format!("with {} rows", lakelens_core::quantity::grouped(rows.as_u64().unwrap()))));
    window.click("Done");

    window.run(&format!("CREATE TABLE {connection}.{namespace}.daily_product_performance AS SELECT 1 AS one"));
    window.wait_for("already exists");
}

#[test]
fn the_main_job_works_on_seaweedfs() {
    let home = tempfile::tempdir().unwrap();
    let mut window = Driver::open(home.path(), None);
    fill_seaweedfs(&mut window, "weed", addresses("LAKELENS_TEST_SEAWEEDFS"));
    do_the_main_job(&mut window, home.path(), "weed", "window_retail");

    let saved = std::fs::read_to_string(home.path().join("config/connections.json")).unwrap();
    assert!(saved.contains(SEAWEEDFS_KEYS[0]) && !saved.contains(SEAWEEDFS_KEYS[1]));
    let mut window = Driver::open(home.path(), None);
    window.fill("Secret access key for weed", SEAWEEDFS_KEYS[1]);
    window.click("Continue");
    window.run("SELECT count(*) FROM weed.sales.orders");
    window.wait_for_cells(&["6"]);
}

#[test]
fn the_main_job_works_through_the_strict_s3_tables_front() {
    let ([catalog, s3], home) = (addresses("LAKELENS_TEST_S3TABLES"), tempfile::tempdir().unwrap());
    let mut window = Driver::open(home.path(), None);
    window.click("Connect a catalog…");
    window.fill("ARN or URL", "arn:aws:s3tables:eu-west-1:111122223333:bucket/analytics");
    assert_eq!([window.value_of("Name"), window.value_of("Region")], ["analytics", "eu-west-1"]);
    fill_keys(&mut window, S3_TABLES_KEYS);
    window.click("Private endpoints");
    window.fill("Catalog URL", &catalog);
    window.fill("S3 endpoint", &s3);

    window.fill("Table bucket", "");
    window.click("Find buckets");
    window.click("Choose a table bucket");
    window.wait_for("bucket/analytics-archive");
    window.click("arn:aws:s3tables:eu-west-1:111122223333:bucket/analytics");
    do_the_main_job(&mut window, home.path(), "analytics", "window_s3tables");
}

#[test]
fn a_wrong_secret_fails_at_sign_in_and_can_be_edited_or_removed() {
    let home = tempfile::tempdir().unwrap();
    let mut window = Driver::open(home.path(), None);
    fill_seaweedfs(&mut window, "weed", addresses("LAKELENS_TEST_SEAWEEDFS"));
    window.fill("Secret access key", "not-the-secret");
    window.click("Test");
    window.wait_for("Check the access key");
    window.wait_for("Sign in: failed");
    assert!(window.shows("Reach the server: passed") && window.shows("403"));
    window.click("Save");

    window.right_click("weed");
    window.click("Edit connection…");
    window.fill("Secret access key", SEAWEEDFS_KEYS[1]);
    window.click("Save");
    window.fill("Filter tables", "ORDER");
    window.wait_until("only the match", |window| window.shows("Expand orders") && !window.shows("Expand products"));

    window.right_click("weed");
    window.click("Remove connection…");
    window.click("Remove");
    window.wait_until("the connection to go", |window| !window.shows("Collapse weed"));
}

#[test]
fn a_hanging_catalog_blocks_nothing_and_escape_cancels() {
    let (silent, home) = (TcpListener::bind("127.0.0.1:0").unwrap(), tempfile::tempdir().unwrap());
    let address = format!("http://{}", silent.local_addr().unwrap());
    let mut window = Driver::open(home.path(), None);
    fill_seaweedfs(&mut window, "stuck", [address.clone(), address]);
    window.click("Save");
    window.click("Collapse stuck");

    window.run("SELECT * FROM stuck.sales.orders");
    window.wait_for("Planning");
    window.run("SELECT 40 + 2");
    window.wait_for_cells(&["42"]);
    window.click("Query 1");
    window.press(Modifiers::NONE, Key::Escape);
    assert!(window.shows("Cancelled"), "the frames that take the key already show it");

    // The request itself is dropped too: reading ends, where an open one would time out.
    let (mut request, _) = silent.accept().unwrap();
    request.set_read_timeout(Some(std::time::Duration::from_secs(30))).unwrap();
    assert!(request.read_to_end(&mut Vec::new()).unwrap() > 0);
}

#[test]
fn a_sort_beyond_the_memory_limit_shows_its_spill_and_every_row() {
    let home = tempfile::tempdir().unwrap();
    let mut window = Driver::open(home.path(), Some(32 << 20));
    // About 150 MiB of rows.
    window.run("SELECT value, repeat('x', 120) || value AS padding FROM generate_series(1, 1000000) ORDER BY value * 7919 % 1000003, padding");
    window.wait_for("Spilling");
    window.wait_for("MiB in sort");
    window.wait_for("Spilled");
    // The query can end in the middle of a frame, whose first half then shows it running.
    window.settle();
    window.wait_for("1,000,000 rows");
    assert!(window.shows("Memory limit 32.0 MiB"));
    window.click("Result rows");
    window.press(Modifiers::NONE, Key::End);
    let last = (1..=1_000_000u64).max_by_key(|value| value * 7919 % 1_000_003).unwrap().to_string();
    window.wait_until("the last row", |window| window.cells().iter().rev().nth(1) == Some(&last));
}

#[test]
fn rows_appear_while_the_query_runs() {
    let home = tempfile::tempdir().unwrap();
    let mut window = Driver::open(home.path(), None);
    window.run("SELECT value FROM generate_series(1, 1000000000000)");
    window.wait_until("the first rows", |window| {
        window.cells().starts_with(&["1".into(), "2".into()]) && window.shows("rows so far")
    });
    window.press(Modifiers::NONE, Key::Escape);
    window.wait_for("only the rows that came before");
}

#[test]
fn exports_come_from_the_kept_result() {
    let home = tempfile::tempdir().unwrap();
    let mut window = Driver::open(home.path(), None);
    window.run("SELECT uuid() AS drawn, 'a,\"b\"' AS text FROM generate_series(1, 3)");
    window.wait_until("the rows", |window| window.cells().len() == 6);
    let shown = serde_json::json!(window.cells().chunks(2).collect::<Vec<_>>());
    for name in ["it's.csv", "out.jsonl", "out.parquet"] {
        let path = home.path().join(name).display().to_string();
        window.click("Export…");
        window.fill("File", &path);
        window.click("Export");
        window.wait_for("Wrote 3 rows");
        window.click("Done");
        assert_eq!(oracle(&["read-file", &path]), shown, "{name}");
    }
}

#[test]
fn a_drop_asks_first_and_says_what_happens_to_the_files() {
    let home = tempfile::tempdir().unwrap();
    let mut window = Driver::open(home.path(), None);
    window.run("CREATE TABLE doomed AS SELECT 1 AS one");
    window.click("main");
    for (answer, ending) in [("Keep it", "Cancelled"), ("Drop table", "Dropped local.main.doomed")] {
        window.right_click("doomed");
        window.click("Drop table…");
        window.wait_for("This also deletes the table's files.");
        window.click(answer);
        window.wait_for(ending);
    }
    window.wait_for("No tables yet");
}

#[test]
fn a_refresh_shows_a_table_that_another_process_made() {
    let home = tempfile::tempdir().unwrap();
    let mut window = Driver::open(home.path(), None);
    window.run("CREATE TABLE first_table AS SELECT 1 AS one");
    window.click("main");
    window.wait_for("Expand first_table");
    let mut other = std::process::Command::new(env!("CARGO_BIN_EXE_lakelens"));
    other.env("LAKELENS_HOME", home.path()).args(["query", "CREATE TABLE second_table (id int)"]);
    assert!(other.status().unwrap().success());
    window.press(Modifiers::NONE, Key::F5);
    window.wait_for("Expand second_table");
}
