"""Deletes, schema evolution, file formats and moved tables, on tables built for the purpose."""

import datetime as dt
import json
import shutil

import pyarrow as pa
import pyarrow.orc
import pyarrow.parquet as pq
import pytest

from support import oracles
from support.forge import Forge, field, list_of, map_of, optional, struct_of, write_avro
from support.fronts import AWS_REGION
from support.seaweedfs import KEYS
from support.signing import send

ID, COLOUR = field(1, "id", "int"), field(2, "colour", "string")


@pytest.fixture
def table(tmp_path):
    return Forge(tmp_path / "t", ID, COLOUR)


def rows(*pairs):
    return [{"id": key, "colour": colour} for key, colour in pairs]


def ids(lake, table, rest=""):
    found = lake.results(f"SELECT id FROM {table.sql} {rest} ORDER BY id; SELECT count(*) AS n FROM {table.sql} {rest}")
    assert found[1] == [{"n": len(found[0])}]
    return [row["id"] for row in found[0]]


def test_absent_null_counts_prove_nothing(lake, table):
    table.commit(table.parquet(rows((7, "a"), (None, "a"), (9, "a")), metrics=["bounds"]))
    assert (ids(lake, table, "WHERE id IS NULL"), ids(lake, table, "WHERE id IS NOT NULL")) == ([None], [7, 9])
    assert lake.rows(f"SELECT count(id), count(*) FROM {table.sql}") == [(2, 3)]


def test_a_null_filter_does_not_bring_a_deleted_row_back(lake, table):
    table.commit(data := table.parquet(rows((1, None), (2, None))))
    table.commit(table.position_deletes([(data, 0)]))
    assert ids(lake, table, "WHERE colour IS NULL") == [2]


def test_very_many_equality_deletes(lake, table):
    table.commit(table.parquet(rows(*((key, "a") for key in range(1, 60_001))), group_rows=25_000))
    table.commit(table.equality_deletes([{"id": key} for key in range(1, 60_001) if key % 10_000], [1]))
    assert ids(lake, table) == list(range(10_000, 60_001, 10_000))


def test_an_equality_delete_spares_nulls_and_rows_older_than_its_column(lake, tmp_path):
    table = Forge(tmp_path / "t", ID)
    table.commit(table.parquet([{"id": 0}]))
    table.set_schema(ID, COLOUR)
    table.commit(table.parquet(rows((1, "red"), (2, "blue"), (3, None))))
    table.commit(table.equality_deletes([{"colour": "red"}], [2]), table.parquet(rows((4, "red"))))
    assert ids(lake, table) == [0, 2, 3, 4]
    table.commit(table.equality_deletes([{"colour": None}], [2]))
    table.set_schema(ID)
    table.commit()
    assert ids(lake, table) == [2, 4]


def test_an_equality_delete_stays_in_its_partition_unless_it_has_none(lake, table):
    table.set_spec((2, "identity"))
    table.commit(table.parquet(rows((1, "a"), (2, "a"))), table.parquet(rows((1, "b"), (2, "b"))))
    table.commit(table.equality_deletes([{"id": 1}], [1], partition=["a"]))
    assert lake.rows(f"FROM {table.sql} ORDER BY ALL") == [(1, "b"), (2, "a"), (2, "b")]
    table.set_spec()
    table.commit(table.equality_deletes([{"id": 2}], [1]))
    assert lake.rows(f"FROM {table.sql}") == [(1, "b")]


def test_equality_deletes_on_a_nested_and_promoted_key(lake, tmp_path):
    key = field(3, "key", struct_of(field(4, "n", "int")))
    table = Forge(tmp_path / "t", ID, key)
    table.commit(table.parquet([{"id": 1, "key": {"n": 5}}, {"id": 2, "key": {"n": 6}}, {"id": 3, "key": None}]))
    table.commit(table.equality_deletes([{"key": {"n": 5}}], [4], fields=[key]))
    table.set_schema(ID, field(3, "k", struct_of(field(5, "extra", "string"), field(4, "m", "long"))))
    table.commit()
    assert ids(lake, table) == [2, 3]


def test_a_merge_on_read_update_is_counted_once(lake, table):
    table.commit(old := table.parquet(rows(*((key, "old") for key in range(50)))))
    new = table.parquet(rows(*((key, "new") for key in range(50))))
    table.commit(new, table.position_deletes([(old, position) for position in range(50)]))
    assert ids(lake, table) == ids(lake, table, "WHERE colour = 'new'") == list(range(50))


@pytest.mark.parametrize("kind", ["file", "vector"])
def test_deleted_positions_hold_when_row_groups_and_batches_are_skipped(lake, tmp_path, kind):
    table = Forge(tmp_path / "t", ID, COLOUR, version=3)
    table.commit(data := table.parquet(rows(*((key, str(key)) for key in range(60_000))), group_rows=50_000))
    gone = [0, 8191, 8192, 41_000, 50_000, 59_999]
    table.commit(
        table.deletion_vector(data, gone) if kind == "vector" else table.position_deletes([(data, at) for at in gone])
    )
    assert lake.column(f"SELECT count(*) FROM {table.sql}") == [59_994]
    for low in (8190, 40_999, 49_999, 59_998):
        expected = [str(key) for key in range(low, min(low + 4, 60_000)) if key not in gone]
        query = f"SELECT colour FROM {table.sql} WHERE id + 0 BETWEEN {low} AND {low + 3} AND id >= {low} ORDER BY id;"
        assert [[row["colour"] for row in run] for run in lake.results(query * 2)] == [expected] * 2


def test_a_deleted_row_cannot_fail_a_query(lake, table):
    table.commit(data := table.parquet(rows((1, "5"), (2, "oops"), (3, "6"))))
    table.commit(table.position_deletes([(data, 1)]))
    assert ids(lake, table, "WHERE CAST(colour AS int) > 5") == [3]


def test_a_column_added_again_is_a_new_column(lake, table):
    first = table.commit(table.parquet(rows((1, "red"))))
    table.set_schema(field(3, "colour", "string"), field(1, "id", "long"), field(4, "size", "int", initial_default=9))
    table.commit(table.parquet([{"id": 2**40, "colour": "blue", "size": None}]))
    script = f"FROM {table.sql} FOR VERSION AS OF {first}; FROM {table.sql} ORDER BY id"
    assert lake.results(script) == [
        [{"id": 1, "colour": "red"}],
        [{"colour": None, "id": 1, "size": 9}, {"colour": "blue", "id": 2**40, "size": None}],
    ]
    assert ids(lake, table, "WHERE colour = 'red'") == [] and ids(lake, table, "WHERE size = 9") == [1]


def nested_schema(*point):
    return [ID, field(2, "path", list_of(3, struct_of(*point))), field(4, "named", map_of(5, list_of(7, "float")))]


def test_nested_fields_are_renamed_swapped_promoted_and_added(lake, tmp_path):
    table = Forge(tmp_path / "t", *nested_schema(field(8, "x", "int"), field(9, "y", "int"), field(10, "z", "int")))
    values = [([{"x": 1, "y": 2, "z": 3}, None], [("k", [0.5])]), ([], []), (None, None)]
    first = table.commit(
        table.parquet([{"id": key, "path": path, "named": named} for key, (path, named) in enumerate(values)])
    )
    table.set_schema(
        *nested_schema(field(9, "x", "long"), field(8, "y", "int"), field(11, "z", "int", initial_default=7))
    )
    table.commit()
    script = f"FROM {table.sql} FOR VERSION AS OF {first}; FROM {table.sql} ORDER BY id"
    assert lake.rows(script) == [(0, [{"x": 2, "y": 1, "z": 7}, None], {"k": [0.5]}), (1, [], {}), (2, None, None)]


def test_nan_lies_outside_the_bounds(lake, tmp_path):
    table = Forge(tmp_path / "t", ID, field(2, "x", "double"))
    table.commit(table.parquet([{"id": 1, "x": 1.0}, {"id": 2, "x": float("nan")}], metrics=["bounds", "nulls"]))
    table.commit(table.parquet([{"id": 3, "x": 1.0}, {"id": 4, "x": float("nan")}, {"id": 5, "x": -0.0}], group_rows=2))
    assert ids(lake, table, "WHERE x > 5") == ids(lake, table, "WHERE x = CAST('NaN' AS double)") == [2, 4]
    assert ids(lake, table, "WHERE x <> 1") == [2, 4, 5] and ids(lake, table, "WHERE x = 0") == [5]


def test_truncate_bucket_and_void_prune_without_column_bounds(lake, table):
    table.set_spec((1, "truncate[10]"), (2, "truncate[2]"), (2, "void"), (1, "bucket[64]"))
    data = rows((-1, "ab"), (9, "abz"), (10, "ac"), (11, "ac"), (None, "é"), (25, None))
    table.commit(*(table.parquet([row], metrics=[]) for row in data))
    for condition, expected, files in [
        ("id < 0", [-1], 1),
        ("id = 11", [11], 1),
        ("colour LIKE 'abz%'", [9], 2),
        ("colour IS NULL", [25], 1),
        ("colour > 'b'", [None], 1),
    ]:
        assert ids(lake, table, f"WHERE {condition}") == expected
        assert lake.stats(f"FROM {table.sql} WHERE {condition}")["files_read"] == files, condition


def test_date_promoted_to_timestamp(lake, tmp_path):
    table = Forge(tmp_path / "t", ID, field(2, "at", "date"), version=3)
    table.commit(table.parquet([{"id": 1, "at": 20_000}]))
    table.set_schema(ID, field(2, "at", "timestamp"))
    table.commit()
    assert lake.rows(f"FROM {table.sql} WHERE at > '2024-01-01'") == [(1, "2024-10-04T00:00:00")]


@pytest.mark.parametrize("int96", [False, True])
def test_nanoseconds_under_a_microsecond_column_keep_their_year(lake, tmp_path, int96):
    table = Forge(tmp_path / "t", field(1, "at", "timestamp"))
    path, recorded = table.place("data/imported.parquet")
    moment = pa.array([1_709_208_000_123_456_789], pa.timestamp("ns"))
    pq.write_table(pa.table({"at": moment}), path, use_deprecated_int96_timestamps=int96)
    table.commit(table.describe(path, recorded, 1, []))
    assert lake.column(f"FROM {table.sql}") == ["2024-02-29T12:00:00.123456"]


def test_avro_and_orc_files_are_matched_by_id_and_take_deletes(lake, tmp_path):
    fields = [
        ID,
        field(2, "at", "timestamp"),
        field(3, "tags", map_of(4, "int")),
        field(6, "in", struct_of(field(7, "a", "string"))),
    ]
    table = Forge(tmp_path / "t", *fields)
    data = [
        {"id": key, "at": dt.datetime(1960, 1, 2, 3, 4, 5), "tags": {"k": key}, "in": {"a": "x"}} for key in range(4)
    ]

    avro, recorded_avro = table.place("data/a.avro")
    inner = {"type": "record", "name": "r6", "fields": [{"name": "a", "type": "string", "field-id": 7}]}
    kinds = [
        "int",
        {"type": "long", "logicalType": "timestamp-micros"},
        {"type": "map", "values": "int"},
        optional(inner),
    ]
    columns = [
        {"name": each["name"], "type": kind, "field-id": each["id"]} for each, kind in zip(fields, kinds, strict=True)
    ]
    in_utc = [row | {"at": row["at"].replace(tzinfo=dt.UTC)} for row in data[:2]]
    write_avro(avro, {"type": "record", "name": "table", "fields": columns}, in_utc)

    def tagged(name, kind, field_id):
        return pa.field(name, kind, metadata={"iceberg.id": str(field_id)})

    orc, recorded_orc = table.place("data/b.orc")
    kinds = [pa.int32(), pa.timestamp("us"), pa.map_(pa.string(), pa.int32()), pa.struct([tagged("a", pa.string(), 7)])]
    schema = pa.schema(tagged(each["name"], kind, each["id"]) for each, kind in zip(fields, kinds, strict=True))
    pyarrow.orc.write_table(pa.Table.from_pylist(data[2:], schema), orc, compression="zstd")

    files = table.describe(avro, recorded_avro, 2, []), table.describe(orc, recorded_orc, 2, [])
    table.commit(*files, table.position_deletes([(files[0], 0), (files[1], 1)]))
    table.set_schema(field(6, "id", struct_of(field(7, "b", "string"))), field(1, "key", "long"), *fields[1:3])
    table.commit()
    expected = [({"b": "x"}, key, "1960-01-02T03:04:05", {"k": key}) for key in (1, 2)]
    assert lake.rows(f"FROM {table.sql} ORDER BY key") == expected
    assert lake.column(f"SELECT count(*) FROM {table.sql}") == [2]


def test_a_type_that_cannot_be_read_blocks_only_itself(lake, tmp_path):
    table = Forge(tmp_path / "t", ID, field(3, "shape", "binary"), version=3)
    data = table.parquet([{"id": 1, "shape": b"\x01"}])
    later = [field(2, "v", "variant"), field(4, "u", "unknown"), field(5, "f", list_of(6, "future(3)"))]
    table.set_schema(ID, field(3, "shape", "geometry(srid:4326)"), *later)
    table.commit(data)
    assert lake.rows(f"SELECT * EXCLUDE (v, f) FROM {table.sql}") == [(1, "01", None)]
    assert "Column v has the type variant" in lake.error(f"FROM {table.sql}")


def test_an_unknown_kind_of_file_is_refused_by_name(lake, table):
    table.commit(data := table.parquet(rows((1, "a"))))
    deletes = table.position_deletes([(data, 0)])
    deletes.entry["file_format"] = "LANCE"
    table.commit(deletes)
    assert "LANCE is not supported" in lake.error(f"SELECT count(*) FROM {table.sql}")


@pytest.mark.parametrize(
    "recorded", ["file:/old/t", "file:///old/t", "/old/t", "./old/t", "hdfs://host:8020/old/t", "s3a://old/t"]
)
def test_a_moved_table_opens_and_its_deletes_still_match(lake, tmp_path, recorded):
    table = Forge(tmp_path / "dépôt 50%20 #1" / "t", ID, COLOUR, recorded_as=recorded)
    table.commit(data := table.parquet(rows((1, "a"), (2, "b")), folder="data/colour=a%2Fb é"))
    table.commit(table.position_deletes([(data, 0)]))
    assert ids(lake, table) == [2]
    if not recorded.startswith("s3"):
        table.metadata["location"] = "file:/old/t/"
        table.commit()
        assert ids(lake, table) == [2]


def test_odd_partition_values_read_from_disk_and_from_s3(lake, server, tmp_path, namespace):
    values = ["50%", "a b+c", "eu/west", "é"]
    catalog = oracles.local_catalog(lake.home)
    catalog.create_namespace("s")
    table = catalog.create_table("s.t", pa.schema({"k": pa.string(), "n": pa.int64()}))
    with table.update_spec() as spec:
        spec.add_identity("k")
    table.append(pa.table({"k": values, "n": range(4)}))
    assert lake.rows("FROM s.t ORDER BY n") == list(zip(values, range(4), strict=True))

    from urllib.parse import quote

    folder = lake.home / "other" / "s" / "t"
    for path in filter(lambda path: path.is_file(), folder.rglob("*")):
        key = quote(f"{namespace}/{path.relative_to(folder)}")
        assert send("PUT", f"{server.s3}/plain/{key}", KEYS, "s3", path.read_bytes()).status == 200
    shutil.rmtree(folder)
    lake.use_keys(KEYS)
    lake.environment |= {"AWS_ENDPOINT_URL": server.s3, "AWS_REGION": AWS_REGION}
    assert lake.rows(f"FROM iceberg_scan('s3://plain/{namespace}') ORDER BY n") == list(
        zip(values, range(4), strict=True)
    )


def test_two_metadata_files_of_one_version_are_not_guessed_between(lake, table):
    table.commit(table.parquet(rows((1, "a"))))
    for name in ("00099-a", "00099-b"):
        (table.folder / f"metadata/{name}.metadata.json").write_text(json.dumps(table.metadata))
    assert "could be the current metadata" in lake.error(f"FROM {table.sql}")
