//! The grid, the side panel, charts and the plan.

use egui::{Key, Modifiers, Role};

use crate::driver::{Driver, fresh};

const ROWS: &str = "SELECT value AS id, 'kind ' || value % 3 AS kind, CASE WHEN value % 10 > 0 THEN value % 7 END AS score FROM range(100000)";

fn with_rows(sql: &str) -> (Driver, tempfile::TempDir) {
    let (mut window, home) = fresh();
    window.run(sql);
    window.wait_until("the result", |window| window.is_enabled("Export…"));
    (window, home)
}

#[test]
fn sort_and_filter_cover_the_whole_result() {
    let (mut window, _home) = with_rows(ROWS);
    window.click("Menu of id");
    window.click("Sort descending");
    window.wait_for_first_cells(&["99999", "kind 0", "4"]);
    window.fill("Filter rows", "KIND 1");
    window.wait_for("33,333 of 100,000");
    window.wait_for_first_cells(&["99997"]);

    window.click("Filter by a SQL condition");
    window.wait_for("Syntax error");
    window.fill("Filter rows", "id < 4");
    window.press(Modifiers::NONE, Key::Enter);
    window.wait_for("4 of 100,000");
    window.right_click_cell("kind 0");
    window.click("Keep rows with this value");
    window.wait_for_cells(&["3", "kind 0", "3", "0", "kind 0", "NULL"]);
    window.click("Export…");
    window.wait_for("Export 2 rows");
}

#[test]
fn columns_are_hidden_pinned_and_resized() {
    let (mut window, _home) = with_rows(ROWS);
    window.click("Menu of score");
    window.click("Pin or unpin column");
    window.click("Menu of id");
    window.click("Hide column");
    assert_eq!(window.labels(Role::ColumnHeader), ["score", "kind"]);
    window.command("show all columns");
    assert_eq!(window.labels(Role::ColumnHeader), ["score", "id", "kind"]);

    let before = window.rect_of("score").width();
    window.press(Modifiers::NONE, Key::F6);
    window.press(Modifiers::ALT, Key::ArrowRight);
    assert!(window.rect_of("score").width() > before);
}

#[test]
fn a_range_is_selected_by_keys_summed_exactly_and_copied() {
    let (mut window, _home) = with_rows(
        "FROM (VALUES (9007199254740993, CAST(0.1 AS decimal(5, 2)), '=1+1'), (1, NULL, ''), (5, 1, 'a,b')) AS t(n, d, text)",
    );
    window.press(Modifiers::NONE, Key::F6);
    for key in [Key::ArrowDown, Key::ArrowRight, Key::ArrowRight] {
        window.press(Modifiers::SHIFT, key);
    }
    window.wait_for("6 selected   Count 5   Sum 9007199254740994.10");
    for (command, expected) in [
        ("copy", "9007199254740993\t0.10\t\"'=1+1\"\n1\t\t\"\"\n"),
        ("copy as csv", "n,d,text\n9007199254740993,0.10,=1+1\n1,,\"\"\n"),
        (
            "copy as json",
            "[{\"n\":9007199254740993,\"d\":0.10,\"text\":\"=1+1\"},{\"n\":1,\"d\":null,\"text\":\"\"}]\n",
        ),
        (
            "copy as markdown",
            "| n | d | text |\n| ---: | ---: | --- |\n| 9007199254740993 | 0.10 | =1+1 |\n| 1 | *NULL* |  |\n",
        ),
    ] {
        window.command(command);
        window.wait_until(expected, |window| window.clipboard() == expected);
    }
}

#[test]
fn values_show_as_they_are() {
    let (mut window, _home) = with_rows(
        "SELECT NULL::text AS nothing, '' AS empty, 18446744073709551615 AS big, timestamptz '2026-03-01 12:00:00+01' AS t,
         CAST('0e2f5d1c-6c3a-4f0b-9a57-1d2e3f4a5b6c' AS uuid) AS id, X'00ff' AS bytes",
    );
    window.wait_for_cells(&[
        "NULL",
        "",
        "18446744073709551615",
        "2026-03-01 11:00:00+00:00",
        "0e2f5d1c-6c3a-4f0b-9a57-1d2e3f4a5b6c",
        "00ff",
    ]);
}

#[test]
fn the_side_panel_shows_a_cell_as_a_tree_and_a_column_in_figures() {
    let (mut window, _home) = with_rows(&format!(
        r#"SELECT '{{"user": {{"id": 12345678901234567890123, "tags": ["a"]}}}}' AS json, * FROM ({ROWS})"#
    ));
    window.press(Modifiers::NONE, Key::F6);
    window.press(Modifiers::NONE, Key::Enter);
    window.wait_for("id: 12345678901234567890123");
    window.click("tags: [1]");
    assert!(!window.shows("0: a"));

    window.click("Menu of score");
    window.click("Profile column");
    for figure in [
        "Nulls: 10,000 (10.0%)",
        "Distinct: 7",
        "Least: 0",
        "Greatest: 6",
        "1: 12,858",
        "Chart of rows by score, 7 bars",
    ] {
        window.wait_for(figure);
    }
}

#[test]
fn charts_guess_their_columns_and_are_saved_as_png() {
    let (mut window, home) =
        with_rows(&format!("SELECT date '2026-01-01' + CAST(id % 50 AS int) AS day, * FROM ({ROWS})"));
    window.click("Chart");
    window.wait_for("Chart of sum of score by day, 45 points");
    window.click("Split by");
    window.click("kind");
    window.wait_for("Chart of sum of score by day, 135 points");
    window.click("Scatter");
    window.wait_for("90,000 points, merged where they overlap");
    window.click("Histogram");
    window.wait_for("Chart of rows by score, 7 bars");
    window.click("Bar");
    window.wait_for("Chart of sum of score by kind, 3 bars");

    let path = home.path().join("chart.png");
    window.click("Save as PNG…");
    window.fill("File", path.to_str().unwrap());
    window.click("Save");
    window.wait_for("Saved");
    let image = image::open(path).unwrap().into_rgb8();
    let in_bars = image.pixels().filter(|pixel| pixel.0 == [0x3c, 0xcf, 0xbc]).count();
    assert!(in_bars > image.pixels().len() / 3, "{in_bars}");
}

#[test]
fn the_plan_counts_rows_live_and_marks_the_costliest_step() {
    let (mut window, _home) = fresh();
    window.run("SELECT value % 7, count(*) FROM range(1000000000000) GROUP BY 1");
    window.click("Plan");
    let steps = |window: &Driver| {
        window.labels(Role::TreeItem).into_iter().filter(|step| step.contains(" rows")).collect::<Vec<_>>()
    };
    window.wait_until("rows at the source", |window| {
        steps(window).last().is_some_and(|step| step.starts_with("Rows: ") && !step.contains(": 0 rows"))
    });
    let earlier = steps(&window);
    window.wait_until("more rows", |window| steps(window) != earlier);
    window.press(Modifiers::NONE, Key::Escape);
    assert_eq!(steps(&window).iter().filter(|step| step.ends_with("costliest")).count(), 1);
}

#[test]
fn the_last_of_very_many_rows_is_reached_exactly() {
    // Beyond 2 to the 24th, an `f32` no longer counts in ones.
    let (mut window, _home) = with_rows("SELECT CAST(value AS int) AS n FROM generate_series(1, 20000003)");
    window.press(Modifiers::NONE, Key::F6);
    window.press(Modifiers::NONE, Key::End);
    window.wait_until("the last row", |window| window.cells().last().is_some_and(|last| last == "20000003"));
    window.press(Modifiers::NONE, Key::ArrowUp);
    window.command("copy");
    window.wait_until("the row before it", |window| window.clipboard() == "20000002");
}
