//! Save as table, Undo, and the ways to fill in a connection.

use crate::driver::{Driver, fresh};

fn save(window: &mut Driver, sql: &str, mode: &str) {
    window.run(sql);
    window.click("Save as table…");
    window.click(mode);
    window.fill("Namespace", "shop");
    window.fill("Table name", "totals");
}

fn assert_rows(window: &mut Driver, expected: &[&str]) {
    window.run("FROM local.shop.totals ORDER BY 1");
    window.wait_for_cells(expected);
}

#[test]
fn a_table_is_designed_added_to_replaced_and_brought_back() {
    let (mut window, _home) = fresh();
    save(&mut window, "SELECT DATE '2026-03-01' AS day, sum(value) FROM range(4)", "A new table");
    window.wait_for("was sum(value)");
    window.click("Partition by day");
    window.click("month");
    window.click("Sort by sum(value)");
    window.click("descending");
    window.click("Add a property");
    window.fill("Property 1", "owner");
    window.fill("Value of property 1", "the shop's team");
    window.wait_for(
        "PARTITIONED BY (month(day))\nORDER BY (\"sum(value)\" DESC)\nTBLPROPERTIES ('owner' = 'the shop''s team')",
    );
    window.click("Create table");
    window.wait_for("Column sum(value) is named sum_value");
    window.click("Done");

    save(&mut window, "SELECT DATE '2026-04-01' AS day", "A new table");
    window.wait_for("already exists");
    window.click("More rows in a table");
    window.wait_for("This adds to its 1 row, partitioned by month(day).");
    window.wait_for("Left empty");
    window.click("Append");
    window.click("Done");

    save(&mut window, "SELECT 'other' AS text", "A replacement");
    window.wait_for("This replaces its 2 rows and 2 columns, partitioned by month(day).");
    window.click("Replace table");
    window.click("Undo");
    window.wait_for("Undid the write to local.shop.totals");
    assert_rows(&mut window, &["2026-03-01", "6", "2026-04-01", "NULL"]);

    window.run("INSERT OVERWRITE local.shop.totals VALUES ('2020-01-01', 0)");
    window.click("Undo");
    window.wait_for("Undid the write");
    assert_rows(&mut window, &["2026-03-01", "6", "2026-04-01", "NULL"]);
}

#[test]
fn undoing_a_new_table_asks_before_it_drops_it() {
    let (mut window, _home) = fresh();
    save(&mut window, "SELECT 1 AS n", "A new table");
    window.click("Create table");
    window.click("Undo");
    window.click("Drop table");
    window.wait_for("Dropped local.shop.totals");
}

#[test]
fn the_wizard_has_presets_and_reads_pyicebergs_file() {
    let (mut window, home) = fresh();
    window.click("New connection");
    window.click("REST catalog");
    window.fill("Catalog URL", "http://127.0.0.1:1");
    window.click("Polaris");
    assert_eq!(
        [window.value_of("Catalog URL"), window.value_of("Scope")],
        ["http://127.0.0.1:1/api/catalog", "PRINCIPAL_ROLE:ALL"]
    );

    let file = home.path().join(".pyiceberg.yaml");
    std::fs::write(
        &file,
        "catalog:\n  prod:\n    uri: http://127.0.0.1:1/catalog\n    credential: me:planted\n  old:\n    type: hive\n",
    )
    .unwrap();
    window.fill("ARN or URL", file.to_str().unwrap());
    window.click("prod");
    assert!(!window.is_enabled("old"));
    assert_eq!([window.value_of("Name"), window.value_of("Client id")], ["prod", "me"]);
    window.click("Save");
    window.wait_for("No answer from http://127.0.0.1:1");
    assert!(!std::fs::read_to_string(home.path().join("config/connections.json")).unwrap().contains("planted"));
}
