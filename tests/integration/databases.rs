//! A database in the wizard, the tree, completion and a tab's Run on menu.

use egui::{Key, Modifiers};

use crate::driver::fresh;

#[test]
fn clickhouse_is_connected_browsed_and_run_on() {
    let variable = |name| std::env::var(name).expect("this test needs the servers that tests/run starts");
    let (mut window, _home) = fresh();
    window.click("New connection");
    window.click("ClickHouse");
    let (port, password) = (variable("LAKELENS_TEST_CLICKHOUSE"), variable("LAKELENS_TEST_PASSWORD"));
    for (label, text) in
        [("Name", "ch"), ("Host", "127.0.0.1"), ("Port", &port), ("User", "lakelens"), ("Password", &password)]
    {
        window.fill(label, text);
    }
    window.click("No encryption");
    window.click("Save");
    window.click("Expand system");
    window.fill("Filter tables", "time_zones");
    window.click("Expand time_zones");
    window.wait_for("time_zone string");

    window.press(Modifiers::COMMAND, Key::T);
    window.type_text("FROM ch.system.one SELECT dum");
    window.wait_for("dummy");
    window.click("Run on");
    window.click("ch");
    window.fill("SQL editor", "SELECT toTypeName(number) AS kind FROM numbers(1)");
    window.press(Modifiers::COMMAND, Key::Enter);
    window.wait_for_cells(&["UInt64"]);
    window.click("Save as table…");
    window.fill("Namespace", "found");
    window.fill("Table name", "kinds");
    window.click("Create table");
    window.wait_for("Created local.found.kinds with 1 row");
}
