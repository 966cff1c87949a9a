"""Replacing, altering and rolling back tables, as PyIceberg and DuckDB see it afterwards."""

import datetime as dt

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyiceberg.transforms import BucketTransform
from pyiceberg.types import LongType, StringType

from support import oracles
from support.forge import File, Forge, field
from support.fronts import ARN, AWS_KEYS, RestFront, S3TablesFront, StorageFront
from support.writes import LocalFront, commit_deletes, data_files, new_place

TWO = "SELECT * FROM (VALUES (1, 'a'), (2, 'b')) v(id, k)"
TWO_ROWS = [(1, "a"), (2, "b")]


@pytest.fixture(params=["local", "weed"])
def place(request, weed, catalog, namespace, duck):
    return new_place(weed, request.param, namespace, catalog, duck)


def layout(table):
    def named(fields):
        return [f"{field.transform}({table.schema().find_column_name(field.source_id)})" for field in fields]

    return named(field for field in table.spec().fields if str(field.transform) != "void"), named(
        table.sort_order().fields
    )


def totals(table):
    summary = table.current_snapshot().summary
    return [int(summary[f"total-{name}"]) for name in ("records", "data-files", "delete-files")]


@pytest.mark.parametrize("version", [1, 2, 3])
def test_overwrite_replace_and_rollback_keep_the_history(place, version):
    place.run(f"CREATE TABLE @t PARTITIONED BY (k) ORDER BY (id) WITH ('format-version' = '{version}') AS {TWO}")
    first = place.table()
    assert first.format_version == version

    place.run("INSERT OVERWRITE @t VALUES (3, 'a'); INSERT INTO @t VALUES (4, 'c')")
    assert place.rows() == [(3, "a"), (4, "c")] and totals(place.table()) == [2, 2, 0]

    place.run("CREATE OR REPLACE TABLE @t PARTITIONED BY (bucket(2, n)) AS SELECT id * 10 AS n, k FROM @t")
    table = place.table()
    assert place.rows() == [(30, "a"), (40, "c")] and layout(table) == (["bucket[2](n)"], [])
    assert table.metadata.table_uuid == first.metadata.table_uuid and len(table.snapshots()) == 4
    assert table.scan(snapshot_id=first.metadata.current_snapshot_id).to_arrow().num_rows == 2

    place.run(f"ALTER TABLE @t ROLLBACK TO SNAPSHOT {first.metadata.current_snapshot_id}")
    assert place.rows() == TWO_ROWS and layout(place.table()) == (["identity(k)"], ["identity(id)"])
    place.run("INSERT INTO @t VALUES (5, 'e')")
    assert place.rows() == [*TWO_ROWS, (5, "e")] and totals(place.table()) == [3, 3, 0]


@pytest.mark.parametrize("version", [1, 2])
def test_a_replace_can_leave_out_the_partition_column(place, version):
    place.run(f"CREATE TABLE @t PARTITIONED BY (k) WITH ('format-version' = '{version}') AS {TWO}")
    place.run("CREATE OR REPLACE TABLE @t AS SELECT id FROM @t; INSERT INTO @t VALUES (3)")
    assert place.rows() == [(1,), (2,), (3,)]
    place.table().append(place.table().scan("id = 3").to_arrow())
    assert place.rows() == [(1,), (2,), (3,), (3,)]


def test_a_replace_can_change_the_type_of_the_partition_column(place):
    place.run(f"CREATE TABLE @t PARTITIONED BY (id) AS {TWO}")
    place.run("CREATE OR REPLACE TABLE @t PARTITIONED BY (id) AS SELECT k AS id FROM @t; INSERT INTO @t VALUES ('c')")
    assert place.rows() == [("a",), ("b",), ("c",)]


def test_version_1_keeps_its_partition_fields_in_place(local):
    """Version 1 matches partition fields by position, so the specification has a dropped one turn into void."""
    local.run(f"CREATE TABLE @t PARTITIONED BY (k) WITH ('format-version' = '1') AS {TWO}")
    local.run("CREATE OR REPLACE TABLE @t PARTITIONED BY (id) AS FROM @t")
    assert local.rows() == TWO_ROWS
    fields = [(field.field_id, str(field.transform)) for field in local.table().spec().fields]
    assert fields == [(1000, "void"), (1001, "identity")]


def test_a_replace_keeps_properties_and_a_failed_one_keeps_everything(place):
    place.run(f"CREATE OR REPLACE TABLE @t TBLPROPERTIES ('a' = '1', 'b' = '1', 'c' = '1') AS {TWO}")
    place.run("""CREATE OR REPLACE TABLE @t TBLPROPERTIES ('b' = '2') AS FROM @t;
        ALTER TABLE @t SET TBLPROPERTIES ('d' = '3'); ALTER TABLE @t UNSET TBLPROPERTIES ('c', 'absent')""")
    before = place.table()
    assert [before.properties.get(key) for key in "abcd"] == ["1", "2", None, "3"]
    assert "Divide by zero" in place.error("CREATE OR REPLACE TABLE @t AS SELECT 1 // (id - 2) AS x FROM @t")
    assert place.table().metadata_location == before.metadata_location and place.rows() == TWO_ROWS


def test_replacing_with_no_rows_empties_the_table(place):
    place.run(f"CREATE TABLE @t PARTITIONED BY (k) AS {TWO}; INSERT OVERWRITE @t FROM @t WHERE false")
    assert place.rows() == [] and totals(place.table()) == [0, 0, 0]
    place.run("INSERT INTO @t VALUES (1, 'a'); CREATE OR REPLACE TABLE @t (x string)")
    assert place.rows() == [] and place.columns() == ["x"]


def test_columns_are_added_renamed_and_dropped(place):
    place.run("""CREATE TABLE @t PARTITIONED BY (k) AS SELECT 1 AS id, 'a' AS k, 'old' AS gone, {'x': 1, 'y': 2} AS s;
        ALTER TABLE @t DROP COLUMN gone; ALTER TABLE @t ADD COLUMN gone string, ADD COLUMN s.z string;
        ALTER TABLE @t RENAME COLUMN k TO kind, RENAME COLUMN s.x TO w, DROP COLUMN s.y;
        INSERT INTO @t BY NAME SELECT 'new' AS gone, {'z': 'z', 'w': 5} AS s, 'b' AS kind, 2 AS id""")
    assert place.columns() == ["id", "kind", "s", "gone"]
    assert place.rows() == [(1, "a", {"w": 1, "z": None}, None), (2, "b", {"w": 5, "z": "z"}, "new")]


def test_other_engines_see_an_altered_table_before_its_next_write(place):
    place.run(f"CREATE TABLE @t AS {TWO}; ALTER TABLE @t ADD COLUMN n int; ALTER TABLE @t DROP COLUMN n")
    assert place.rows() == TWO_ROWS
    place.run("ALTER TABLE @t RENAME id TO x, RENAME k TO id, RENAME x TO k; ALTER TABLE @t ADD COLUMN m int")
    assert place.columns() == ["k", "id", "m"] and place.rows() == [(1, "a", None), (2, "b", None)]
    ids = {field.field_id for schema in place.table().metadata.schemas for field in schema.fields}
    assert len(ids) == 4


def test_a_change_that_would_break_the_table_is_refused(local):
    local.run("CREATE TABLE @t (id int NOT NULL, k string, ts timestamp) PARTITIONED BY (k, day(ts)) ORDER BY (id)")
    before = local.table().metadata_location
    for statement, message in {
        "ALTER TABLE @t DROP COLUMN k": "partitioned by it",
        "ALTER TABLE @t DROP COLUMN id": "sorted by it",
        "ALTER TABLE @t ADD COLUMN n int, ADD COLUMN K int": "already a column k",
        "ALTER TABLE @t RENAME COLUMN id TO k": "already a column k",
        "ALTER TABLE @t ADD COLUMN ts_day int": "ts_day",
        "ALTER TABLE @t ADD COLUMN n int NOT NULL": "NOT NULL",
        "ALTER TABLE @t SET TBLPROPERTIES ('format-version' = '1')": "cannot be changed",
        "ALTER TABLE @t ROLLBACK TO SNAPSHOT 5": "5",
        "INSERT OVERWRITE @t (k) VALUES ('a')": "id",
    }.items():
        assert message in local.error(statement)
    local.run("ALTER TABLE @t ADD COLUMN IF NOT EXISTS k int; ALTER TABLE @t DROP COLUMN IF EXISTS absent")
    assert local.table().metadata_location == before


def test_a_renamed_column_is_still_found_in_files_without_field_ids(local, tmp_path):
    rows = pa.table({"id": [1], "k": ["a"]})
    pq.write_table(rows, tmp_path / "plain.parquet")
    local.catalog.create_table((local.namespace, "t"), rows.schema).add_files([str(tmp_path / "plain.parquet")])
    local.run("ALTER TABLE @t RENAME COLUMN k TO kind; INSERT INTO @t VALUES (2, 'b')")
    assert local.rows() == TWO_ROWS


def test_undo_takes_back_only_the_latest_change(place):
    place.run(
        f"CREATE TABLE @t AS {TWO}; INSERT INTO @t VALUES (3, 'c'); CREATE OR REPLACE TABLE @t AS SELECT 'x' AS x"
    )
    created, appended, replaced = (entry.snapshot_id for entry in place.table().history())
    assert "no longer the latest" in place.error(f"ALTER TABLE @t UNDO SNAPSHOT {appended}")
    place.run(f"ALTER TABLE @t UNDO SNAPSHOT {replaced}; ALTER TABLE @t UNDO SNAPSHOT {appended}")
    assert place.rows() == TWO_ROWS
    assert "not one that the current rows grew from" in place.error(f"ALTER TABLE @t ROLLBACK TO SNAPSHOT {replaced}")
    place.run(f"ALTER TABLE @t UNDO SNAPSHOT {created}")
    assert place.rows() == [] and place.columns() == ["id", "k"]


def test_undoing_a_replace_does_not_discard_a_later_change_of_columns(local):
    local.run(f"CREATE TABLE @t AS {TWO}; CREATE OR REPLACE TABLE @t AS SELECT 1 AS x; ALTER TABLE @t ADD COLUMN y int")
    assert "no longer the latest" in local.error(f"ALTER TABLE @t UNDO SNAPSHOT {local.snapshot()}")


def test_a_rollback_restores_columns_that_were_dropped_only_by_a_replace(local):
    local.run(f"CREATE TABLE @t AS {TWO}")
    first = local.snapshot()
    local.run(f"""ALTER TABLE @t ADD COLUMN n int; INSERT INTO @t VALUES (3, 'c', 3);
        CREATE OR REPLACE TABLE @t AS SELECT 1 AS x; CREATE OR REPLACE TABLE @t AS SELECT 2 AS y;
        ALTER TABLE @t ROLLBACK TO SNAPSHOT {first}""")
    assert local.rows() == [(1, "a", None), (2, "b", None)]


def test_drop_schema_takes_its_tables_only_with_cascade(place):
    schema = f"{place.connection}.{place.namespace}"
    assert "is not empty: it holds t" in place.error(f"CREATE TABLE @t AS {TWO}; DROP SCHEMA {schema}")
    assert place.rows() == TWO_ROWS
    place.run(f"DROP SCHEMA {schema} CASCADE; DROP SCHEMA IF EXISTS {schema}")
    assert (place.namespace,) not in place.catalog.list_namespaces()
    place.run(f"CREATE SCHEMA {schema}; CREATE TABLE @t AS SELECT 9 AS n")
    assert place.rows() == [(9,)]


@pytest.mark.parametrize("version", [1, 2])
def test_writing_to_a_table_that_pyiceberg_evolved(place, version):
    old = pa.table({"id": pa.array([1], pa.int32()), "k": ["a"], "gone": [1.5]})
    table = place.catalog.create_table((place.namespace, "t"), old.schema, properties={"format-version": str(version)})
    table.update_spec().add_identity("id").commit()
    table.append(old)
    table.update_schema().update_column("id", LongType()).delete_column("gone").commit()
    table.update_schema().add_column("note", StringType()).move_first("note").commit()
    table.update_spec().remove_field("id").add_field("k", BucketTransform(4), "k_bucket").commit()
    place.run("INSERT INTO @t VALUES ('n', 5000000000, 'b')")
    assert place.rows() == [("n", 5000000000, "b"), (None, 1, "a")]
    assert place.table().scan("k = 'b' AND id > 1").to_arrow().num_rows == 1
    place.run("INSERT OVERWRITE @t SELECT 'm', id, k FROM @t")
    assert place.rows() == [("m", 1, "a"), ("m", 5000000000, "b")] and totals(place.table())[0] == 2


@pytest.mark.parametrize(("version", "kind"), [(2, "equality"), (3, "equality"), (3, "vector")])
def test_an_append_keeps_other_writers_deletes_and_escapes_them(local, tmp_path, version, kind):
    """PyIceberg cannot read equality deletes."""

    def rows():
        by_duckdb = local.duck.execute(f"FROM {oracles.scan(local.table())} ORDER BY ALL").fetchall()
        assert local.lake.rows(local.sql("FROM @t ORDER BY ALL")) == by_duckdb
        return by_duckdb

    local.run(f"CREATE TABLE @t WITH ('format-version' = '{version}') AS {TWO}")
    forge, [data] = Forge(tmp_path / "deletes", field(1, "id", "long")), data_files(local.table())
    target = File({"file_path": data.file_path, "partition": {}}, 0)
    deletes = forge.deletion_vector(target, [0]) if kind == "vector" else forge.equality_deletes([{"id": 1}], [1])
    commit_deletes(local, deletes)
    assert rows() == [(2, "b")]
    local.run("INSERT INTO @t VALUES (1, 'again')")
    assert rows() == [(1, "again"), (2, "b")] and totals(local.table()) == [3, 2, 1]
    local.run("INSERT OVERWRITE @t SELECT id, k || '!' FROM @t")
    assert rows() == [(1, "again!"), (2, "b!")] and totals(local.table()) == [2, 1, 0]


@pytest.mark.parametrize("options", ["", "PARTITIONED BY (bucket(1, id))"])
def test_writing_to_a_table_from_which_duckdb_deleted(lake, server, options):
    place = new_place(lake, "local", "s", None, oracles.duck())
    place.run(f"CREATE TABLE @t {options} AS {TWO}")
    with LocalFront(server, place.catalog) as front:
        access = f"ENDPOINT '{front.url}', AUTHORIZATION_TYPE 'none', ACCESS_DELEGATION_MODE 'none'"
        place.duck.execute(f"ATTACH '' AS local (TYPE iceberg, {access})")
        place.duck.execute(place.sql("DELETE FROM @t WHERE id = 1"))
    place.run("INSERT INTO @t VALUES (1, 'again')")
    assert place.rows() == [(1, "again"), (2, "b")] and totals(place.table()) == [3, 2, 1]
    place.run("INSERT OVERWRITE @t SELECT id + 1, k FROM @t")
    assert place.rows() == [(2, "again"), (3, "b")] and totals(place.table()) == [2, 1, 0]
    place.run(f"ALTER TABLE @t UNDO SNAPSHOT {place.snapshot()}")
    assert place.rows() == [(1, "again"), (2, "b")]


def test_files_follow_the_sort_order(local):
    local.run("""CREATE TABLE @t (a int, ts timestamp) ORDER BY (a DESC NULLS FIRST, day(ts));
        INSERT INTO @t VALUES (1, '2026-01-01'), (2, '2026-01-03'), (NULL, '2026-01-04'), (2, '2026-01-02')""")
    table = local.table()
    assert layout(table) == ([], ["identity(a)", "day(ts)"])
    assert [row["ts"].day for row in table.scan().to_arrow().to_pylist()] == [4, 2, 3, 1]
    assert [file.sort_order_id for file in data_files(table)] == [table.sort_order().order_id]


def test_files_are_zstd_and_near_the_target_size(local):
    target = 300_000
    local.run(f"""CREATE TABLE @t WITH ('write.target-file-size-bytes' = '{target}')
        AS SELECT md5(CAST(value AS string)) AS text FROM range(80000)""")
    files = data_files(local.table())
    sizes = sorted(file.file_size_in_bytes for file in files)
    assert sum(file.record_count for file in files) == 80000
    assert target / 2 < sizes[1] and sizes[-1] < target * 1.5, sizes
    assert pq.read_metadata(files[0].file_path.removeprefix("file://")).row_group(0).column(0).compression == "ZSTD"


def test_2000_partitions_fit_in_a_small_memory_limit(local):
    rows = "SELECT value % 2000 AS k, value AS n FROM range(20000)"
    local.run(f"CREATE TABLE @t PARTITIONED BY (k) AS {rows}", "--memory-limit", "64MiB")
    assert totals(local.table()) == [20000, 2000, 0]
    assert local.table().scan("k = 1999").to_arrow()["n"].to_pylist() == list(range(1999, 20000, 2000))


def test_generated_names_become_usable_ones(local):
    columns = 'sum(value), count(*), 1 + 1, max(value) AS sum_value, min(value) AS "min(x)" FROM range(3)'
    said = local.run(f"CREATE TABLE @t AS SELECT {columns}")
    names = local.columns()
    assert all(name.isidentifier() for name in names[:3]) and names[3:] == ["sum_value", "min(x)"]
    assert f"is named {names[0]}" in said and local.rows() == [(3, 3, 2, 2, 0)]
    local.run(
        "CREATE TABLE @u AS SELECT sum(value) FROM range(3); INSERT INTO @u BY NAME SELECT sum(value) FROM range(4)"
    )
    assert local.rows("u") == [(3,), (6,)]


def test_types_that_iceberg_lacks_are_mapped_and_lost_precision_is_reported(local, tmp_path):
    columns = {
        "small": pa.array([255], pa.uint8()),
        "wide": pa.array([2**32 - 1], pa.uint32()),
        "huge": pa.array([2**63 - 1], pa.uint64()),
        "nanos": pa.array([1_999], pa.timestamp("ns")),
        "zoned": pa.array([0], pa.timestamp("ms", "Asia/Tokyo")),
        "coded": pa.array(["a"]).dictionary_encode(),
        "nothing": pa.nulls(1),
    }
    pq.write_table(pa.table(columns), tmp_path / "odd.parquet")
    said = local.run(f"CREATE TABLE @t AS FROM '{tmp_path}/odd.parquet'")
    assert "Column nanos lost precision" in said and said.count("lost precision") == 1
    types = [str(field.field_type) for field in local.table().schema().fields]
    assert types == ["int", "long", "long", "timestamp", "timestamptz", "string", "string"]
    moments = dt.datetime(1970, 1, 1, microsecond=1), dt.datetime(1970, 1, 1, tzinfo=dt.UTC)
    assert list(local.table().scan().to_arrow().to_pylist()[0].values()) == [
        *(255, 2**32 - 1, 2**63 - 1),
        *(*moments, "a", None),
    ]
    pq.write_table(pa.table({"huge": pa.array([2**63], pa.uint64())}), tmp_path / "huge.parquet")
    assert "Column huge" in local.error(f"INSERT INTO @t BY NAME FROM '{tmp_path}/huge.parquet'")


def test_a_value_that_does_not_fit_is_an_error_and_a_rounded_one_is_reported(local):
    local.run("CREATE TABLE @t (i int, money decimal(4, 2), f float, day date)")
    for column, value in [("i", "2147483648"), ("i", "1.5"), ("i", "'x'"), ("money", "100"), ("f", "1e300")]:
        assert f"Column {column}" in local.error(f"INSERT INTO @t ({column}) VALUES ({value})")
    assert local.snapshot() is None
    rounded = [("money", "1.005"), ("f", "16777217"), ("day", "TIMESTAMP '2026-01-01 12:00:00'"), ("money", "'1.005'")]
    rounded += [("day", "'2026-01-01 12:00:00'")]
    said = {value: local.run(f"INSERT INTO @t ({column}) VALUES ({value})") for column, value in rounded}
    assert [value for value, text in said.items() if "lost precision" not in text] == []


def test_s3_tables_rules_are_checked_before_anything_is_written(lake, server, catalog, namespace, duck):
    place = new_place(lake, "c", namespace, catalog, duck)
    lake.use_keys(AWS_KEYS)
    with S3TablesFront(server) as front, StorageFront(server) as storage:
        lake.connect(
            "c", "--writable", kind="s3tables", warehouse=ARN, uri=f"{front.url}/iceberg", s3_endpoint=storage.url
        )
        for statement in [
            'CREATE TABLE @"Big" AS SELECT 1 AS n',
            "CREATE TABLE @_t AS SELECT 1 AS n",
            'CREATE TABLE @t ("Big" int)',
            "CREATE TABLE @t WITH ('gc.enabled' = 'false') AS SELECT 1 AS n",
            "CREATE SCHEMA c.aws_things",
        ]:
            assert "does not accept" in place.error(statement)
        assert {request.method for request in front.requests + storage.requests} == {"GET"}
        assert "is named big" in place.run('CREATE TABLE @t PARTITIONED BY ("Big") AS SELECT 1 AS "Big"')
        assert "does not accept" in place.error('ALTER TABLE @t RENAME COLUMN big TO "Big"')
        place.run("CREATE OR REPLACE TABLE @t AS SELECT big + 1 AS big FROM @t; INSERT INTO @t VALUES (3)")
        assert "Divide by zero" in place.error("CREATE TABLE @u AS SELECT 1 // (big - 3) AS x FROM @t")
        assert place.rows() == [(2,), (3,)] and catalog.list_tables(namespace) == [(namespace, "t")]


def test_a_read_only_connection_refuses_every_write(weed, server, catalog, namespace):
    table, name = oracles.write_orders(catalog, namespace), f"c.{namespace}.orders"
    with RestFront(server, "none") as front:
        weed.connect("c", kind="rest", uri=front.url, s3_endpoint=server.s3)
        for statement in [
            f"CREATE TABLE {name}_2 (x int)",
            f"CREATE OR REPLACE TABLE {name} AS SELECT 1 AS x",
            f"INSERT INTO {name} FROM {name}",
            f"INSERT OVERWRITE {name} FROM {name}",
            f"ALTER TABLE {name} ADD COLUMN x int",
            f"ALTER TABLE {name} SET TBLPROPERTIES ('a' = 'b')",
            f"ALTER TABLE {name} ROLLBACK TO SNAPSHOT {table.metadata.current_snapshot_id}",
            f"ALTER TABLE {name} UNDO SNAPSHOT {table.metadata.current_snapshot_id}",
            f"DROP TABLE {name}",
            f"CREATE VIEW {name}_view AS SELECT 1",
            f"CREATE SCHEMA c.{namespace}_2",
            f"DROP SCHEMA c.{namespace} CASCADE",
        ]:
            assert "read-only" in weed.error(statement), statement
        assert {request.method for request in front.requests} == {"GET"}
