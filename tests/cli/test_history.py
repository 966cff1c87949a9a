"""Time travel, metadata tables and views."""

import pyarrow as pa
import pytest

from support import oracles
from support.forge import FIRST_COMMIT_MS, HOUR_MS, Forge, field
from support.fronts import RestFront


@pytest.fixture
def table(tmp_path):
    """Snapshots 101 to 103 at 00:00, 01:00 and 02:00, a rename, and at 03:00 a rollback to 102."""
    table = Forge(tmp_path / "t", field(1, "n", "int"))
    for number in (1, 2, 3):
        table.commit(table.parquet([{"n": number}]))
    table.set_schema(field(1, "renamed", "int"))
    table.metadata["refs"] = {
        "first": {"snapshot-id": 101, "type": "tag"},
        "audit": {"snapshot-id": 103, "type": "branch"},
    }
    table.metadata["current-snapshot-id"] = 102
    table.metadata["snapshot-log"].append({"snapshot-id": 102, "timestamp-ms": FIRST_COMMIT_MS + 3 * HOUR_MS})
    table.commit()
    return table


@pytest.mark.parametrize(
    ("clause", "expected"),
    [
        ("", {"renamed": 2}),
        ("FOR VERSION AS OF 103", {"n": 3}),
        ("VERSION AS OF 'first' AS t", {"n": 1}),
        ("t FOR VERSION AS OF 'audit'", {"renamed": 3}),
        ("AS t AT (VERSION => 101)", {"n": 1}),
        ("FOR TIMESTAMP AS OF '2026-01-01 01:00:00'", {"n": 2}),
        ("FOR TIMESTAMP AS OF TIMESTAMP '2026-01-01 02:30:00' - INTERVAL 2 HOUR", {"n": 1}),
        ("AT (TIMESTAMP => TIMESTAMPTZ '2026-01-01 04:30:00+02')", {"n": 3}),
        ("FOR SYSTEM_TIME AS OF now()", {"n": 2}),
    ],
)
def test_each_spelling_reads_the_right_snapshot_and_schema(lake, table, clause, expected):
    assert lake.results(f"SELECT * FROM {table.sql} {clause} ORDER BY 1 DESC LIMIT 1") == [[expected]]


@pytest.mark.parametrize(
    ("clause", "words"),
    [
        ("FOR VERSION AS OF 7", "no snapshot 7"),
        ("FOR VERSION AS OF 'frist'", "Did you mean first"),
        ("FOR TIMESTAMP AS OF '2020-01-01'", "no snapshot at or before 2020"),
        ("FOR TIMESTAMP AS OF NULL", "NULL"),
    ],
)
def test_a_state_that_does_not_exist_is_an_error(lake, table, clause, words):
    assert words in lake.error(f"FROM {table.sql} {clause}")


def test_metadata_tables_agree_with_pyiceberg(lake):
    catalog = oracles.local_catalog(lake.home)
    table = oracles.write_orders(catalog, "s")
    first = table.current_snapshot().snapshot_id
    table.manage_snapshots().create_tag(first, "v1").commit()
    with table.update_spec() as spec:
        spec.add_identity("region")
    table.append(oracles.ORDERS)

    for name, columns in {
        "snapshots": ["snapshot_id", "parent_id", "operation", "manifest_list"],
        "history": ["snapshot_id", "parent_id", "is_current_ancestor"],
        "refs": ["name", "type", "snapshot_id"],
        "manifests": ["path", "length", "partition_spec_id", "added_snapshot_id"],
        "files": ["file_path", "content", "file_format", "spec_id", "record_count", "file_size_in_bytes"],
    }.items():
        expected = getattr(table.inspect, name)().select(columns).to_pylist()
        [found] = lake.results(f'SELECT {", ".join(columns)} FROM s."orders${name}"')
        assert sorted(found, key=repr) == sorted(expected, key=repr), name
    partitions = lake.rows('SELECT "partition", record_count, file_count FROM s.orders$partitions ORDER BY ALL')
    assert partitions == [("region=APAC", 1, 1), ("region=EU", 3, 1), ("region=NA", 2, 1), (None, 6, 1)]
    assert lake.column("""SELECT count(*) FROM s."orders$files" FOR VERSION AS OF 'v1'""") == [1]
    oldest = '(SELECT snapshot_id FROM s."orders$snapshots" WHERE parent_id IS NULL)'
    added = f"FROM s.orders EXCEPT ALL FROM s.orders FOR VERSION AS OF {oldest}"
    assert lake.column(f"SELECT count(*) FROM ({added})") == [6]


def view(sql, *columns, dialect="spark"):
    version = {"version-id": 1, "schema-id": 0, "default-catalog": "prod", "default-namespace": ["sales"]}
    return {
        "current-version-id": 1,
        "versions": [version | {"representations": [{"type": "sql", "sql": sql, "dialect": dialect}]}],
        "schemas": [{"schema-id": 0, "fields": [{"name": name} for name in columns]}],
    }


def test_views_are_listed_and_run_where_their_sql_does(weed, server):
    with RestFront(server, "none") as front:
        front.views = {
            ("sales", "totals"): view("SELECT `region`, sum(amount) FROM orders GROUP BY 1", "area", "total"),
            ("sales", "best"): view("SELECT max(total) FROM prod.sales.totals", "most"),
            ("sales", "odd"): view("SELECT sentences(region) FROM orders", "words"),
        }
        weed.connect("c", kind="rest", uri=front.url, s3_endpoint=server.s3)
        kinds = {name: kind for _, name, kind in weed.rows("SHOW TABLES FROM c.sales")}
        assert kinds == {"orders": "table", "totals": "view", "best": "view", "odd": "view"}
        assert weed.results("FROM c.sales.best") == [[{"most": 108.25}]]
        assert "View c.sales.odd cannot run: There is no function sentences" in weed.error("FROM c.sales.odd")


def test_a_statement_loads_a_table_once_and_the_next_sees_new_commits(weed, server, catalog, namespace):
    table = oracles.write_orders(catalog, namespace)

    def is_load(request):
        return request.path.endswith("/orders")

    def commit_before_each_load(request):
        if is_load(request):
            table.append(pa.table({"id": [0], "region": ["NA"], "amount": [0.0]}))

    with RestFront(server, "none") as front:
        front.intercept = commit_before_each_load
        weed.connect("c", kind="rest", uri=front.url, s3_endpoint=server.s3)
        both = f"SELECT count(id + 1) AS a, (SELECT count(*) FROM c.{namespace}.orders) AS b FROM c.{namespace}.orders;"
        assert weed.results(both * 2) == [[{"a": 7, "b": 7}], [{"a": 8, "b": 8}]]


def test_changes_lists_rows_added_and_removed_by_each_kind_of_commit(lake, tmp_path):
    table = Forge(tmp_path / "t", field(1, "id", "long"))
    file = table.parquet([{"id": key} for key in (1, 2, 2, 3)])
    table.commit(file)
    table.commit(table.position_deletes([(file, 1)]), table.parquet([{"id": 4}]))
    table.commit(table.equality_deletes([{"id": 3}], [1]))
    catalog = oracles.local_catalog(lake.home)
    catalog.create_namespace("s")
    catalog.register_table(
        "s.t", str(max((tmp_path / "t" / "metadata").glob("*.json"), key=lambda path: int(path.name[1:].split(".")[0])))
    )
    found = [sorted(lake.rows(f'FROM s."t$changes" FOR VERSION AS OF {snapshot}')) for snapshot in (101, 102, 103)]
    assert found == [[("added", key) for key in (1, 2, 2, 3)], [("added", 4), ("removed", 2)], [("removed", 3)]]
