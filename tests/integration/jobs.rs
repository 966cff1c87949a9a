//! Scheduled loads, materialized views and the cluster, from the window.

use std::process::{Command, Stdio};

use egui::{Key, Modifiers};

use crate::driver::{Driver, fresh};

#[test]
fn a_scheduled_load_runs_by_itself_until_it_is_paused() {
    let (mut window, home) = fresh();
    window.click("Jobs…");
    window.wait_for("No jobs yet");
    window.click("Done");
    let arrive = |name: &str, text: &str| std::fs::write(home.path().join(name), text).unwrap();
    arrive("1.csv", "n\n1\n");
    window.run(&format!("COPY INTO arrivals FROM '{}/*.csv' EVERY 1 SECOND", home.path().display()));
    window.wait_for("Job 1 repeats this every 1 second");
    arrive("2.csv", "other\n2\n");
    window.click("\u{E4E0}  1 job with errors");
    window.wait_for("2.csv was not loaded: The table has no column other");
    window.click("Pause job 1");
    window.wait_for("paused");
    arrive("2.csv", "n\n2\n3\n");
    window.click("Run now");
    window.wait_for(", 2 rows");
    window.click("Remove job 1");
    window.wait_for("No jobs yet");
    window.click("Done");
    window.run("SELECT sum(n) FROM arrivals");
    window.wait_for_cells(&["6"]);
}

#[test]
fn the_tree_marks_a_stale_view_and_the_inspector_switches_one_on() {
    let (mut window, _home) = fresh();
    window.run_all("CREATE TABLE t AS SELECT 1 AS n; CREATE MATERIALIZED VIEW total AS SELECT sum(n) AS n FROM t");
    window.click("Expand main");
    window.wait_for("Expand total");
    assert!(!window.shows("total stale"));
    window.run("INSERT INTO t VALUES (2)");
    window.right_click("total stale");
    window.click("Refresh the view");
    window.wait_for("Refreshed local.main.total with 1 row");
    window.wait_until("the mark gone", |window| !window.shows("total stale"));

    window.run("ALTER MATERIALIZED VIEW total DISABLE");
    window.wait_for("Switched off");
    window.click("total");
    window.wait_for("does not run until you switch it on");
    window.click("Switch on");
    window.wait_for("A materialized view, refreshed on request.");
}

struct Member(std::process::Child);

impl Drop for Member {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).unwrap();
    }
}

#[test]
#[cfg(feature = "cluster")]
fn a_tab_runs_on_the_cluster_and_its_result_is_sorted_here() {
    let (mut window, home): (Driver, _) = fresh();
    let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let start = |arguments: [&str; 2]| {
        let mut command = Command::new(env!("CARGO_BIN_EXE_lakelens"));
        Member(
            command
                .arg("cluster")
                .args(arguments)
                .env("LAKELENS_HOME", home.path())
                .stderr(Stdio::null())
                .spawn()
                .unwrap(),
        )
    };
    let (_scheduler, url) = (start(["scheduler", &format!("--port={port}")]), format!("http://127.0.0.1:{port}"));
    window.wait_until("the scheduler", |_| std::net::TcpStream::connect(("127.0.0.1", port)).is_ok());
    let _executor = start(["executor", &format!("--scheduler={url}")]);
    window.click("Settings");
    window.fill("Cluster", &url);
    window.click("Save");
    window.click("Run on");
    window.click("The cluster");
    window.click("Run");
    window.wait_for("whose files are local");
    window.fill("SQL editor", "FROM range(3)");
    window.press(Modifiers::COMMAND, Key::Enter);
    window.wait_for_cells(&["0", "1", "2"]);
    window.click("Menu of value");
    window.click("Sort descending");
    window.wait_for_cells(&["2", "1", "0"]);
    window.click("Plan");
    window.wait_for("Run on the cluster");
}
