//! Typing, running and keeping SQL in the window.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use egui::{Key, Modifiers, Role};
use lakelens_core::{Home, Lakelens};

use crate::driver::{Driver, SHIFTED, fresh};

#[test]
fn the_statement_at_the_cursor_the_selection_or_all_is_run() {
    let (mut window, _home) = fresh();
    window.run("SELECT 'first';\nCREATE TEMP TABLE t AS SELECT 1 AS n;\nSELECT 'a;b'");
    window.wait_for_cells(&["a;b"]);
    window.press(Modifiers::NONE, Key::ArrowUp);
    window.press(Modifiers::NONE, Key::ArrowUp);
    window.click("Run");
    window.wait_for_cells(&["first"]);
    window.click("Run all");
    window.wait_for_cells(&["a;b"]);
    window.click("Messages");
    window.wait_for("Created the temporary table t with 1 row");

    window.click("Results");
    window.fill("SQL editor", "nonsense SELECT 7");
    (0..8).for_each(|_| window.press(Modifiers::SHIFT, Key::ArrowLeft));
    window.click("Run selection");
    window.wait_for_cells(&["7"]);
}

#[test]
fn tabs_survive_a_crash_as_plain_files_without_typed_keys() {
    let (mut window, home) = fresh();
    window.press(Modifiers::COMMAND, Key::T);
    window.type_text("-- kept\nFROM s3('s3://b/k.csv', 'AKIAPLANTED', 'planted-secret')");
    let stored = || {
        let files = std::fs::read_dir(home.path().join("data/tabs")).into_iter().flatten().flatten();
        files.filter_map(|file| std::fs::read_to_string(file.path()).ok()).collect::<String>()
    };
    window.wait_until("the tab's file", |_| stored().contains("-- kept"));
    assert!(!stored().to_lowercase().contains("planted"));
    window.wait_until("the list of tabs", |_| {
        std::fs::read_to_string(home.path().join("config/workspace.json")).is_ok_and(|list| list.contains("Query 1"))
    });
    // The first window is never told to close.
    let mut second = Driver::open(home.path(), None);
    assert_eq!(second.value_of("SQL editor"), "-- kept\nFROM s3('s3://b/k.csv', '[hidden]', '[hidden]')");
    assert!(second.shows("Returns by product"));

    second.press(Modifiers::COMMAND, Key::W);
    second.wait_until("the closed tab's file to move", |_| !stored().contains("-- kept"));
    second.press(SHIFTED, Key::T);
    assert!(second.value_of("SQL editor").starts_with("-- kept"));
}

#[test]
fn a_script_is_saved_and_opened_but_never_written_over_unseen() {
    let (mut window, home) = fresh();
    let path = home.path().join("report.sql");
    window.fill("SQL editor", "SELECT 1");
    window.press(Modifiers::COMMAND, Key::S);
    window.fill("File", path.to_str().unwrap());
    window.click("Save");
    window.wait_for("Close report.sql");
    assert_eq!(std::fs::read_to_string(&path).unwrap(), "SELECT 1");

    std::fs::write(&path, "SELECT 'theirs'").unwrap();
    window.press(Modifiers::COMMAND, Key::S);
    window.wait_for("Another program has changed");
    window.click("Dismiss");
    window.click("Close report.sql");
    window.click("Open…");
    window.fill("File", path.to_str().unwrap());
    window.click("Open");
    window.wait_until("the file's text", |window| window.value_of("SQL editor") == "SELECT 'theirs'");
}

#[test]
fn tables_aliased_columns_and_functions_are_completed_in_unfinished_sql() {
    let (mut window, _home) = fresh();
    let complete = |window: &mut Driver, typed: &str, offered: &str| {
        window.type_text(typed);
        window.wait_until(offered, |window| {
            window.labels(Role::ListBoxOption).first().is_some_and(|first| first == offered)
        });
        window.press(Modifiers::NONE, Key::Tab);
    };
    window.press(Modifiers::COMMAND, Key::T);
    complete(&mut window, "SELECT * FROM purch", "purchases");
    complete(&mut window, " AS p WHERE (p.reg", "region");
    complete(&mut window, " = lowe", "lower");
    assert_eq!(window.value_of("SQL editor"), "SELECT * FROM local.retail.purchases AS p WHERE (p.region = lower(");
}

#[test]
fn sql_is_formatted_searched_and_commented() {
    let (mut window, _home) = fresh();
    window.fill("SQL editor", "select Cost,cost   from t where x='a  b'");
    window.click("Format");
    assert_eq!(window.value_of("SQL editor"), "select Cost, cost\nfrom t\nwhere x = 'a  b'");
    window.press(Modifiers::COMMAND, Key::Slash);
    assert!(window.value_of("SQL editor").ends_with("\n-- where x = 'a  b'"));
    window.press(Modifiers::COMMAND, Key::Slash);

    window.press(Modifiers::COMMAND, Key::F);
    window.type_text("cost");
    window.wait_for("1 of 2");
    window.click("Next match");
    window.fill("Replace with", "costs");
    window.click("Replace");
    assert!(window.value_of("SQL editor").starts_with("select Cost, costs\n"));
    window.click("Match case");
    window.fill("Replace with", "price");
    window.click("Replace all");
    assert_eq!(window.value_of("SQL editor"), "select Cost, prices\nfrom t\nwhere x = 'a  b'");
}

#[test]
fn an_error_says_where_and_offers_its_fix() {
    let (mut window, _home) = fresh();
    window.run("SELECT 'é',\n  r.valeu FROM range(1) r");
    window.wait_for("There is no column r.valeu (line 2, column 3)");
    window.click("Change to value");
    window.press(Modifiers::COMMAND, Key::Enter);
    window.wait_for_cells(&["é", "0"]);
}

#[test]
fn the_history_is_searched_and_outlasts_the_window() {
    let (mut window, home) = fresh();
    window.run("SELECT value AS needle FROM range(3)");
    window.wait_for("3 rows");
    window.run("SELECT nothing");
    window.wait_for("Failed");
    // A run is stored after it has shown its outcome.
    let stored = Lakelens::open(Home::under(home.path()), None, std::sync::Arc::new(|| {})).unwrap();
    window.wait_until("both entries", |_| stored.history(String::new()).wait().is_ok_and(|all| all.len() == 2));
    let mut window = Driver::open(home.path(), None);
    window.click("History…");
    window.wait_for("failed");
    window.type_text("RANGE needle");
    window.wait_until("one entry", |window| window.labels(Role::ListBoxOption).len() == 1);
    assert!(window.texts().iter().any(|text| text.starts_with("3 rows") && text.contains("s  ·")));
    window.press(Modifiers::NONE, Key::Enter);
    assert_eq!(window.value_of("SQL editor"), "SELECT value AS needle FROM range(3)");

    window.command("clear hist");
    window.click("Remove");
    window.click("History…");
    window.wait_for("Nothing yet");
}

#[test]
fn an_open_history_lists_a_run_once_it_ends() {
    let ((mut window, _home), server) = (fresh(), TcpListener::bind("127.0.0.1:0").unwrap());
    window.run(&format!("FROM url('http://{}/late.csv')", server.local_addr().unwrap()));
    window.click("History…");
    window.wait_for("Nothing yet");
    std::thread::spawn(move || {
        for mut request in server.incoming().flatten() {
            BufReader::new(&request).lines().map_while(Result::ok).find(String::is_empty);
            request.write_all(b"HTTP/1.1 404 Not Found\r\nContent-Length: 0\r\nConnection: close\r\n\r\n").ok();
        }
    });
    window.wait_until("its entry", |window| window.labels(Role::ListBoxOption).len() == 1);
}

#[test]
fn closing_during_a_write_asks_first() {
    let (mut window, home) = fresh();
    let path = home.path().join("endless.csv");
    window.run(&format!("COPY (FROM range(1000000000000) WHERE value % 1000000 = 0) TO '{}'", path.display()));
    window.wait_for("Writing");
    assert!(!window.try_to_close());
    window.click("Keep writing");
    window.press(Modifiers::COMMAND, Key::W);
    window.wait_for("Close this tab during a write?");
    window.click("Stop and close");
    assert!(window.try_to_close() && !path.exists());
}
