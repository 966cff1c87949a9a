"""What Lakelens writes, other engines read; and a failed write leaves the table as it was."""

import datetime as dt
import json
import uuid
from decimal import Decimal

import fastavro
import pyarrow as pa
import pytest
from pyiceberg.schema import Schema

from support import oracles
from support.fronts import RestFront, refuse

EVERY_TYPE = """SELECT true AS flag, CAST(value AS int) AS i, value * 5000000000 AS l, CAST(1.5 AS float) AS f,
    CASE value WHEN 1 THEN CAST('NaN' AS double) ELSE -2.5 END AS d, CAST(-12.34 AS decimal(9, 2)) AS money,
    DATE '1969-12-31' AS day, TIME '01:02:03.000004' AS clock, TIMESTAMP '9999-12-31 23:59:59' AS far,
    TIMESTAMPTZ '2026-01-02 03:00:00+02' AS zoned, repeat('é', 100) || value AS text, CAST('ab' AS blob) AS bytes,
    CAST('550e8400-e29b-41d4-a716-446655440000' AS uuid) AS id, MAP(['k'], [value]) AS pairs,
    CASE value WHEN 0 THEN [{'a': 'x'}] WHEN 1 THEN NULL ELSE [] END AS items FROM range(3)"""
PARTITIONS = "(hour(zoned), year(day), bucket(3, i), truncate(2, text), money, truncate(10, l))"


@pytest.mark.parametrize("place", ["local", "weed"])
def test_every_type_and_transform_reads_back_in_pyiceberg_and_duckdb(weed, server, catalog, namespace, place):
    name = f"{place}.{namespace}.t"
    weed.results(f"CREATE SCHEMA {place}.{namespace}; CREATE TABLE {name} PARTITIONED BY {PARTITIONS} AS {EVERY_TYPE}")
    table = (catalog if place == "weed" else oracles.local_catalog(weed.home)).load_table((namespace, "t"))
    rows = sorted(table.scan().to_arrow().to_pylist(), key=lambda row: row["i"])
    assert [row["items"] for row in rows] in ([[{"a": "x"}], None, []], [[{"a": "x"}], [], []])
    assert rows[0] | {"items": None} == {
        "flag": True,
        "i": 0,
        "l": 0,
        "f": 1.5,
        "d": -2.5,
        "money": Decimal("-12.34"),
        "day": dt.date(1969, 12, 31),
        "clock": dt.time(1, 2, 3, 4),
        "far": dt.datetime(9999, 12, 31, 23, 59, 59),
        "zoned": dt.datetime(2026, 1, 2, 1, tzinfo=dt.UTC),
        "text": "é" * 100 + "0",
        "bytes": b"ab",
        "id": uuid.UUID("550e8400-e29b-41d4-a716-446655440000"),
        "pairs": [("k", 0)],
        "items": None,
    }
    for condition in ["i = 2", "l > 5000000000", f"text = '{'é' * 100}2'"]:
        assert table.scan(condition, ("i",)).to_arrow()["i"].to_pylist() == [2]
    duck = oracles.duck(server)
    assert duck.execute(f"SELECT i, items, isnan(d) FROM {oracles.scan(table)} ORDER BY i").fetchall() == [
        (0, [{"a": "x"}], False),
        (1, None, True),
        (2, [], False),
    ]


@pytest.mark.parametrize("version", [1, 2])
def test_an_append_to_pyicebergs_table_keeps_totals_and_a_valid_manifest(lake, version):
    catalog = oracles.local_catalog(lake.home)
    catalog.create_namespace("s")
    table = catalog.create_table("s.t", oracles.ORDERS.schema, properties={"format-version": str(version)})
    with table.update_spec() as spec:
        spec.add_identity("region")
    table.append(oracles.ORDERS)
    lake.results("INSERT INTO s.t SELECT id + 6, region, amount FROM s.t WHERE id <= 4")
    table = catalog.load_table("s.t")
    assert table.current_snapshot().summary["total-records"] == "10"
    assert sorted(table.scan("region = 'EU'").to_arrow()["id"].to_pylist()) == [2, 3, 6, 8, 9]
    with open(table.current_snapshot().manifests(table.io)[0].manifest_path.removeprefix("file://"), "rb") as manifest:
        header = json.loads(fastavro.reader(manifest).metadata["schema"])
    assert [field["name"] for field in header["fields"]] == ["id", "region", "amount"]


def test_a_manifest_names_nested_columns_as_the_table_does(lake):
    lake.results("CREATE TABLE t AS SELECT {'a': 1, 'b': ['x']} AS s, [{'c': 2}] AS items")
    table = oracles.local_catalog(lake.home).load_table("main.t")
    with table.io.new_input(table.current_snapshot().manifests(table.io)[0].manifest_path).open() as manifest:
        assert Schema.model_validate_json(fastavro.reader(manifest).metadata["schema"]) == table.schema()


def test_a_failed_create_leaves_no_table_and_no_files(weed, catalog, namespace):
    failing = "PARTITIONED BY (bucket(2, x)) AS SELECT 1 // (50000 - value) AS x FROM range(99999)"
    assert "Divide by zero" in weed.error(f"CREATE SCHEMA weed.{namespace}; CREATE TABLE weed.{namespace}.t {failing}")
    assert "Divide by zero" in weed.error(f"CREATE TABLE t {failing}")
    assert catalog.list_tables(namespace) == [] and not list(weed.home.rglob("warehouse/*"))


def is_commit(request):
    return request.method == "POST" and "/tables/" in request.path


@pytest.fixture
def faulty(weed, server, catalog, namespace):
    with RestFront(server, "none") as front:
        weed.connect("c", "--writable", kind="rest", uri=front.url, s3_endpoint=server.s3)
        front.table = oracles.write_orders(catalog, namespace)
        front.insert = f"INSERT INTO c.{namespace}.orders VALUES (7, 'EU', 1)"
        front.ids = lambda: sorted(front.table.refresh().scan().to_arrow()["id"].to_pylist())
        yield front


def test_a_conflict_is_rebased(weed, faulty):
    rivals = [pa.table({"id": [8], "region": ["NA"], "amount": [1.0]})]
    faulty.intercept = lambda request: faulty.table.append(rivals.pop()) if is_commit(request) and rivals else None
    weed.results(faulty.insert)
    assert faulty.ids() == [1, 2, 3, 4, 5, 6, 7, 8] and sum(map(is_commit, faulty.requests)) == 2


def test_an_error_after_the_commit_took_effect_is_a_success(weed, faulty):
    faulty.intercept = lambda request: faulty.handle(request) and refuse(502, "gateway") if is_commit(request) else None
    weed.results(faulty.insert)
    assert faulty.ids() == [1, 2, 3, 4, 5, 6, 7]


@pytest.mark.parametrize("status", [200, 500])
def test_a_commit_that_does_not_show_is_neither_claimed_nor_repeated(weed, faulty, status):
    faulty.intercept = lambda request: refuse(status, "lost") if is_commit(request) else None
    assert "may or may not have been added" in weed.error(faulty.insert)
    assert faulty.ids() == [1, 2, 3, 4, 5, 6] and sum(map(is_commit, faulty.requests)) == 1


def test_losing_a_race_to_create_does_not_touch_the_winners_table(weed, server, catalog, namespace):
    def create_first(request):
        if request.method == "POST" and request.path.endswith("/tables"):
            oracles.write_orders(catalog, namespace)

    with RestFront(server, "none") as front:
        front.intercept = create_first
        weed.connect("c", "--writable", kind="seaweedfs", uri=front.url, warehouse="analytics", s3_endpoint=server.s3)
        assert "already exists" in weed.error(f"CREATE SCHEMA c.{namespace}; CREATE TABLE c.{namespace}.orders (x int)")
    assert catalog.load_table((namespace, "orders")).scan().to_arrow().num_rows == 6


@pytest.mark.parametrize("version", [1, 2, 3])
def test_a_local_table_has_the_format_version_asked_for(lake, version):
    lake.results(f"CREATE TABLE t TBLPROPERTIES ('format-version' = '{version}') AS SELECT 1 AS n")
    lake.results("INSERT INTO t VALUES (2)")
    table = oracles.local_catalog(lake.home).load_table("main.t")
    assert table.format_version == version
    assert oracles.duck().execute(f"SELECT sum(n) FROM {oracles.scan(table)}").fetchall() == [(3,)]
    assert "1, 2 or 3" in lake.error("CREATE TABLE u (n int) TBLPROPERTIES ('format-version' = '9')")


def test_dropping_a_table_registered_from_elsewhere_keeps_its_files_and_says_so(lake, tmp_path):
    catalog = oracles.local_catalog(lake.home)
    catalog.create_namespace("s")
    catalog.create_table("s.t", oracles.ORDERS.schema, location=str(tmp_path / "outside")).append(oracles.ORDERS)
    assert "keep its files" in lake.run("query", "DROP TABLE s.t").stderr
    assert lake.rows(f"SELECT count(*) FROM iceberg_scan('{tmp_path / 'outside'}')") == [(6,)]
