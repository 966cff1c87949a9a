"""A copy of a table keeps its row groups as they are if it can, and has the same rows whether or not it does."""

import pyarrow.parquet as pq
import pytest

from support import oracles
from support.writes import data_files, new_place

ROWS = 70_000
SOURCE = """SELECT i AS id, i::int AS small, CASE WHEN i % 7 > 0 THEN 'text ' || i % 90 END AS label,
    CASE WHEN i = 5 THEN 'NaN'::double ELSE i / 4 END AS ratio, (i / 100)::decimal(15, 2) AS money,
    DATE '2020-01-01' + (i % 900)::int AS day, i % 2 = 0 AS flag, NULL::bigint AS nothing FROM range({}, {}) r(i)"""
ALL = "id, small, label, ratio, money, day, flag, nothing"


def write_source(place, files=2, rows=ROWS, properties=None):
    parts = [place.duck.execute(SOURCE.format(at * rows, (at + 1) * rows)).to_arrow_table() for at in range(files)]
    table = place.catalog.create_table((place.namespace, "source"), parts[0].schema, properties=properties or {})
    for part in parts:
        table.append(part)
    return table


def chunks(table):
    """The bytes of each column of each row group."""
    found = set()
    for file in data_files(table):
        with table.io.new_input(file.file_path).open() as stream:
            footer = pq.read_metadata(stream)
            for group in map(footer.row_group, range(footer.num_row_groups)):
                for column in map(group.column, range(group.num_columns)):
                    stream.seek(column.dictionary_page_offset or column.data_page_offset)
                    found.add(stream.read(column.total_compressed_size))
    return found


def check_rows(place, select=ALL, where="true"):
    """PyIceberg and DuckDB read from t what DuckDB finds in the source. Returns whether its bytes are the source's."""
    source, copy = place.table("source"), place.table()
    expected = f"SELECT {select} FROM {oracles.scan(source)} WHERE {where}"
    place.duck.register("by_pyiceberg", copy.scan().to_arrow())
    for reader in ("by_pyiceberg", oracles.scan(copy)):
        for first, second in ((f"FROM {reader}", expected), (expected, f"FROM {reader}")):
            assert place.duck.execute(f"({first}) EXCEPT ALL ({second}) LIMIT 3").fetchall() == []
    return chunks(copy) <= chunks(source)


def test_a_copy_on_seaweedfs_has_the_same_bytes_and_its_own_ids_and_bounds(weed, catalog, namespace, duck):
    place = new_place(weed, "weed", namespace, catalog, duck)
    write_source(place)
    select = "label AS name, ratio, id, money, day, id AS again"
    stats = weed.stats(place.sql(f"CREATE TABLE @t AS SELECT {select} FROM @source"))
    assert (stats["rows"], stats["files_read"]) == (2 * ROWS, 2)
    assert check_rows(place, select)
    [bounds] = place.table().inspect.files()["readable_metrics"].to_pylist()
    assert (bounds["again"]["lower_bound"], bounds["again"]["upper_bound"]) == (0, 2 * ROWS - 1)
    assert (bounds["name"]["null_value_count"], bounds["name"]["upper_bound"]) == (20_000, "text 9")
    assert bounds["ratio"]["nan_value_count"] is None
    assert weed.rows(place.sql("SELECT id FROM @t WHERE ratio > 1e9")) == [(5,)]
    assert place.table().scan(row_filter="again = 70001").to_arrow()["name"].to_pylist() == ["text 71"]


@pytest.mark.parametrize(
    ("statement", "select", "where", "is_kept"),
    [
        ("CREATE TABLE @t AS FROM @source", ALL, "true", True),
        ("CREATE TABLE @t AS FROM @source WHERE id >= 70000", ALL, "id >= 70000", True),
        ("CREATE TABLE @t AS FROM @source WHERE id > 70000", ALL, "id > 70000", False),
        ("CREATE TABLE @t AS SELECT id + 1 AS next FROM @source", "id + 1", "true", False),
        (
            "CREATE TABLE @t (a int, b bigint); INSERT INTO @t (b, a) SELECT id, small FROM @source",
            "small, id",
            "true",
            True,
        ),
        ("CREATE TABLE @t (a bigint); INSERT INTO @t SELECT small FROM @source", "small", "true", False),
        ("CREATE TABLE @t (a decimal(15, 3)); INSERT INTO @t SELECT money FROM @source", "money", "true", False),
        ("CREATE TABLE @t (a bigint NOT NULL); INSERT INTO @t SELECT id FROM @source", "id", "true", False),
        ("CREATE TABLE @t (a bigint, b int); INSERT INTO @t (a) SELECT id FROM @source", "id, NULL", "true", False),
        ("CREATE TABLE @t PARTITIONED BY (flag) AS SELECT id, flag FROM @source", "id, flag", "true", False),
        ("CREATE TABLE @t ORDER BY (id DESC) AS SELECT id FROM @source", "id", "true", False),
        (
            "CREATE TABLE @t WITH ('write.parquet.compression-codec' = 'lz4') AS SELECT id FROM @source",
            "id",
            "true",
            False,
        ),
        (
            "ALTER TABLE @source ADD COLUMN added int; CREATE TABLE @t AS SELECT id, added FROM @source",
            "id, NULL",
            "true",
            False,
        ),
    ],
)
def test_row_groups_are_kept_only_where_the_new_table_would_store_them_alike(local, statement, select, where, is_kept):
    write_source(local)
    local.run(statement)
    assert check_rows(local, select, where) == is_kept


def test_a_null_still_cannot_enter_a_required_column(local):
    write_source(local, files=1)
    assert "is required" in local.error("CREATE TABLE @t (a string NOT NULL); INSERT INTO @t SELECT label FROM @source")


def test_an_unsigned_number_that_the_source_cannot_hold_is_not_copied_as_a_negative_one(local, tmp_path):
    numbers = f"SELECT if(i = 5, 4e9, i)::uinteger AS x FROM range({ROWS}) r(i)"
    local.duck.execute(f"COPY ({numbers}) TO '{tmp_path}/unsigned.parquet' (COMPRESSION zstd)")
    local.run("CREATE TABLE @source (x int) WITH ('write.metadata.metrics.default' = 'counts')")
    local.table("source").add_files([f"{tmp_path}/unsigned.parquet"])
    assert "4000000000" in local.error("CREATE TABLE @t AS FROM @source")


def test_small_row_groups_are_merged(local):
    write_source(local, files=1, properties={"write.parquet.row-group-limit": "10000"})
    local.run("CREATE TABLE @t AS FROM @source")
    assert not check_rows(local)


def test_a_copy_is_split_at_the_target_size(local):
    size = max(file.file_size_in_bytes for file in data_files(write_source(local, files=3)))
    local.run(f"CREATE TABLE @t WITH ('write.target-file-size-bytes' = '{size * 5 // 2}') AS FROM @source")
    assert check_rows(local)
    assert sorted(file.record_count for file in data_files(local.table())) == [ROWS, 2 * ROWS]


def test_a_copy_of_our_own_table_keeps_its_count_of_nan_only_if_that_is_zero(local):
    numbers = "value / 2.0 AS plain, CASE value WHEN 3 THEN CAST('NaN' AS double) ELSE value END AS odd"
    local.run(f"CREATE TABLE @source AS SELECT {numbers} FROM range({ROWS}); CREATE TABLE @t AS FROM @source")
    assert check_rows(local, "*")
    assert [file.nan_value_counts for file in data_files(local.table())] == [{1: 0}]
