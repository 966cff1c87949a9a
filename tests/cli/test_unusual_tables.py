"""Tables as other writers and imports leave them, and columns as the memory cache packs them."""

import datetime as dt
import json
import random
import struct
import uuid
from decimal import Decimal
from pathlib import Path

import fastavro
import pyarrow as pa
import pyarrow.orc
import pyarrow.parquet as pq
import pytest

from support.forge import Forge, field, list_of, map_of, optional, record, struct_of, write_avro

ID = field(1, "id", "int")
EPOCH = dt.datetime(1970, 1, 1)


@pytest.fixture
def forge(tmp_path):
    return lambda *fields, **options: Forge(tmp_path / "t", *fields, **options)


def orc_file(table, columns, **entry):
    path, recorded = table.place("data/imported.orc")
    pyarrow.orc.write_table(data := pa.table(columns), path)
    return table.describe(path, recorded, len(data), [], **entry)


def parquet_file(table, columns, schema=None, int96=False, **entry):
    """Without field ids, unless `schema` has them."""
    path, recorded = table.place(f"data/{next(table.numbers)}.parquet")
    pq.write_table(data := pa.table(columns, schema), path, use_deprecated_int96_timestamps=int96)
    return table.describe(path, recorded, len(data), [], **entry)


def avro_file(table, schema, rows):
    path, recorded = table.place("data/imported.avro")
    write_avro(path, schema, rows)
    return table.describe(path, recorded, len(rows), [])


def metrics(field_id, lower, upper):
    values = {"lower_bounds": lower, "upper_bounds": upper, "null_value_counts": 0}
    return {name: [{"key": field_id, "value": value}] for name, value in values.items()}


def mapped(field_id, name, *children):
    return {"field-id": field_id, "names": [name], "fields": list(children)}


def set_name_mapping(table, *fields):
    table.metadata["properties"]["schema.name-mapping.default"] = json.dumps(fields)


def spec_fields(table):
    return table.metadata["partition-specs"][-1]["fields"]


def rewrite_partition(table, *columns):
    """Replaces the partition in the last manifest. A column is a field id, an Avro type and a value."""

    def type_of(schema, name):
        return next(each["type"] for each in schema["fields"] if each["name"] == name)

    path = Path(table.manifests[-1]["manifest_path"])
    with path.open("rb") as stored:
        reader = fastavro.reader(stored)
        schema, (entry,) = json.loads(reader.metadata["avro.schema"]), list(reader)
    type_of(type_of(schema, "data_file"), "partition")["fields"] = [
        {"name": f"f{field_id}", "field-id": field_id, "type": kind} for field_id, kind, _ in columns
    ]
    entry["data_file"]["partition"] = {f"f{field_id}": value for field_id, _, value in columns}
    write_avro(path, schema, [entry])


def only_metadata_file(table):
    (path,) = table.folder.glob("metadata/*.json")
    return path


@pytest.mark.parametrize("bounds", [(123_000, 123_000), (123_000, 123_999), (124_000, 124_000)])
def test_orc_bounds_rounded_to_milliseconds_neither_answer_nor_prune(lake, forge, bounds):
    table, second = forge(field(1, "at", "timestamp")), 1_600_000_000_000_000
    moments = pa.array([second + 123_456, second + 123_457], pa.timestamp("us"))
    table.commit(orc_file(table, {"at": moments}, **metrics(1, *(struct.pack("<q", second + at) for at in bounds))))
    early, late = "2020-09-13T12:26:40.123456", "2020-09-13T12:26:40.123457"
    assert lake.rows(f"SELECT min(at), max(at) FROM {table.sql}") == [(early, late)]
    assert lake.column(f"FROM {table.sql} WHERE at > '{early}'") == [late]
    assert lake.column(f"FROM {table.sql} WHERE at < '{late}'") == [early]
    assert lake.column(f"SELECT count(*) FROM {table.sql} WHERE at <= '{early}'") == [1]
    assert lake.stats(f"FROM {table.sql} WHERE at > '2020-09-13 12:26:41'")["files_read"] == 0


def test_orc_timestamps_keep_far_years_and_nanoseconds(lake, forge):
    inner = struct_of(field(4, "at", "timestamp"))
    table = forge(field(1, "far", "timestamp"), field(2, "fine", "timestamp_ns"), field(3, "inner", inner), version=3)
    far = [dt.datetime(1, 1, 1), dt.datetime(1600, 2, 29, 1, 2, 3), dt.datetime(9999, 12, 31, 23, 59, 59, 999_999)]
    fine = pa.array([1_600_000_000_123_456_789] * 3, pa.timestamp("ns"))
    table.commit(orc_file(table, {"far": far, "fine": fine, "inner": [{"at": at} for at in far]}))
    expected = [(at.isoformat(), "2020-09-13T12:26:40.123456789", {"at": at.isoformat()}) for at in far]
    assert lake.rows(f"FROM {table.sql} ORDER BY far") == expected


def test_uuid_bounds_in_javas_signed_order_lose_no_row(lake, forge):
    table = forge(field(1, "key", "uuid"))
    positive, negative = uuid.UUID(int=1 << 124), uuid.UUID(int=9 << 124)
    keys = pa.array([positive.bytes, negative.bytes], pa.binary(16))
    table.commit(parquet_file(table, {"key": keys}, **metrics(1, negative.bytes, positive.bytes)))
    for key in (positive, negative):
        assert lake.column(f"FROM {table.sql} WHERE key = '{key}'") == [str(key)]


def test_nested_int96_timestamps_keep_far_years(lake, forge):
    inner = struct_of(field(2, "n", "long"), field(3, "at", "timestamp"))
    table = forge(field(1, "s", inner), field(4, "l", list_of(5, "timestamp")), field(6, "m", map_of(7, "timestamp")))
    first, last = dt.datetime(1, 1, 1), dt.datetime(9999, 12, 31)
    named = pa.array([[("k", last)]], pa.map_(pa.string(), pa.timestamp("us")))
    table.commit(parquet_file(table, {"s": [{"n": 7, "at": last}], "l": [[first]], "m": named}, int96=True))
    expected = ({"n": 7, "at": last.isoformat()}, [first.isoformat()], {"k": last.isoformat()})
    assert lake.rows(f"FROM {table.sql}") == [expected]


def test_partition_values_are_matched_by_id_and_a_void_field_may_be_absent(lake, forge):
    table = forge(ID, field(2, "a", "string"), field(3, "b", "string"))
    table.set_spec((2, "identity"), (3, "identity"), (1, "void"))
    table.commit(table.parquet([{"id": 1, "a": "A", "b": "B"}]))
    a, b, _ = (each["field-id"] for each in spec_fields(table))
    rewrite_partition(table, (b, optional("string"), "B"), (a, optional("string"), "A"))
    assert lake.rows(f"FROM {table.sql} WHERE a = 'A' AND b = 'B'") == [(1, "A", "B")]
    rewrite_partition(table, (b, optional("string"), "B"))
    assert "no values for the partition field p0" in lake.error(f"FROM {table.sql}")


def test_partition_values_may_use_named_avro_types_and_any_union(lake, forge):
    key, money = uuid.UUID(int=7), "decimal(9, 2)"
    fixed = {"type": "fixed", "name": "money", "size": 4, "logicalType": "decimal", "precision": 9, "scale": 2}
    columns = [
        (money, optional(fixed), Decimal("-1.25")),
        (money, ["money", "null"], Decimal("2.50")),
        ("uuid", optional("string"), str(key)),
        ("int", ["int"], 4),
    ]
    table = forge(ID, *(field(2 + at, f"c{at}", kind) for at, (kind, _, _) in enumerate(columns)))
    table.commit(table.parquet([{"id": 1}], [ID]))
    spec_fields(table).extend(
        {"source-id": 2 + at, "field-id": 1000 + at, "name": f"p{at}", "transform": "identity"} for at in range(4)
    )
    table.commit()
    rewrite_partition(table, *((1000 + at, kind, value) for at, (_, kind, value) in enumerate(columns)))
    assert lake.rows(f"FROM {table.sql}") == [(1, -1.25, 2.5, str(key), 4)]


def test_a_partition_field_may_list_its_one_source(lake, forge):
    table = forge(ID, field(2, "a", "string"), version=3)
    table.set_spec((2, "identity"))
    table.commit(table.parquet([{"id": 1}], [ID], partition=["A"]))
    spec_fields(table)[0]["source-ids"] = [spec_fields(table)[0].pop("source-id")]
    table.commit()
    assert lake.rows(f"FROM {table.sql}") == [(1, "A")]


def test_the_name_mapping_reaches_into_a_struct_that_alone_lacks_ids(lake, forge):
    table = forge(field(1, "s", struct_of(field(2, "renamed", "int"))))
    set_name_mapping(table, mapped(1, "s", mapped(2, "x")))
    stored = pa.field("s", pa.struct({"x": pa.int32()}), metadata={"PARQUET:field_id": "1"})
    table.commit(parquet_file(table, {"s": [{"x": 7}]}, pa.schema([stored])))
    assert lake.column(f"FROM {table.sql}") == [{"renamed": 7}]


def test_the_name_mapping_prefers_the_exact_case(lake, forge):
    table = forge(ID, field(2, "Other", "int"))
    set_name_mapping(table, mapped(1, "id"), mapped(2, "Other"))
    table.commit(parquet_file(table, {"ID": [9], "id": [1], "other": [2]}))
    assert lake.rows(f"FROM {table.sql}") == [(1, 2)]


@pytest.mark.parametrize(
    ("mapping", "expected"), [(None, "v"), ("", "v"), (json.dumps([mapped(1, "id"), mapped(2, "renamed")]), None)]
)
def test_a_renamed_column_is_found_by_position_only_without_a_name_mapping(lake, forge, mapping, expected):
    table = forge(ID, field(2, "renamed", "string"), version=1)
    if mapping is not None:
        table.metadata["properties"]["schema.name-mapping.default"] = mapping
    table.commit(parquet_file(table, {"id": [1], "old": ["v"]}))
    assert lake.rows(f"FROM {table.sql}") == [(1, expected)]


def test_mapped_avro_reads_named_records_enums_and_maps_of_pairs(lake, forge):
    def point(field_id):
        return struct_of(field(field_id, "n", "int"))

    by_number = map_of(6, point(8)) | {"key": "int"}
    table = forge(field(1, "a", point(2)), field(3, "b", point(4)), field(5, "m", by_number), field(9, "e", "string"))
    points = mapped(1, "a", mapped(2, "x")), mapped(3, "b", mapped(4, "x"))
    set_name_mapping(
        table, *points, mapped(5, "m", mapped(6, "key"), mapped(7, "value", mapped(8, "x"))), mapped(9, "e")
    )
    pairs = {"type": "array", "logicalType": "map", "items": record("pair", key="int", value="point")}
    suit = {"type": "enum", "name": "suit", "symbols": ["CLUBS", "HEARTS"]}
    schema = record("row", a=record("point", x="int"), b="point", m=pairs, e=suit)
    row = {"a": {"x": 1}, "b": {"x": 2}, "m": [{"key": 5, "value": {"x": 3}}], "e": "HEARTS"}
    table.commit(avro_file(table, schema, [row]))
    assert lake.rows(f"FROM {table.sql}") == [({"n": 1}, {"n": 2}, {"5": {"n": 3}}, "HEARTS")]


def test_an_avro_file_of_many_blocks_keeps_its_order_for_deletes(lake, forge):
    table = forge(ID, field(2, "text", "string"))
    set_name_mapping(table, mapped(1, "id"), mapped(2, "text"))
    rows = [{"id": key, "text": f"{key:0100}"} for key in range(30_000)]
    table.commit(data := avro_file(table, record("row", id="int", text="string"), rows))
    table.commit(table.position_deletes([(data, at) for at in range(len(rows)) if at % 9_999]))
    assert lake.results(f"FROM {table.sql} ORDER BY id")[0] == rows[::9_999]


def test_an_empty_avro_record_does_not_shift_the_columns_after_it(lake, forge):
    table = forge(field(1, "e", struct_of()), field(2, "a", "int"), field(3, "b", "int"))
    table.commit(avro_file(table, record("row", e=record("e"), a="int", b="int"), [{"e": {}, "a": 1, "b": 2}]))
    assert lake.rows(f"SELECT a, b FROM {table.sql}") == [(1, 2)]


def test_a_file_with_a_record_count_of_minus_one_is_counted_by_reading_it(lake, forge):
    table = forge(ID)
    imported = avro_file(table, record("row", id="int"), [{"id": 1}, {"id": 2}, {"id": 3}])
    imported.entry["record_count"] = -1
    table.commit(imported, table.parquet([{"id": 4}]))
    assert lake.column(f"SELECT count(*) FROM {table.sql}") == [4]
    assert lake.rows(f"SELECT min(id), count(id) FROM {table.sql}") == [(1, 4)]
    assert lake.column(f"FROM {table.sql} WHERE id > 1 ORDER BY id") == [2, 3, 4]


def test_position_deletes_without_field_ids_apply(lake, forge):
    table = forge(ID)
    table.commit(data := table.parquet([{"id": 1}, {"id": 2}, {"id": 3}]))
    table.commit(parquet_file(table, {"file_path": [data.path] * 2, "pos": [0, 2]}, content=1))
    assert lake.column(f"FROM {table.sql}") == [2]


def test_timestamp_defaults_are_read_in_other_spellings(lake, forge):
    table = forge(ID, version=3)
    table.commit(table.parquet([{"id": 1}]))
    table.set_schema(
        ID,
        field(2, "zoned", "timestamptz", initial_default="2020-01-01T00:00:00Z"),
        field(3, "short", "timestamp", initial_default="2020-01-01T10:00"),
        field(4, "for_writers", "timestamp", write_default="2020-01-01 00:00:00"),
    )
    table.commit()
    assert lake.rows(f"FROM {table.sql}") == [(1, "2020-01-01T00:00:00Z", "2020-01-01T10:00:00", None)]


@pytest.mark.parametrize(("recorded", "location"), [("/old/t", "/old/other"), (".", "."), ("/old/t/", "/old/t")])
def test_a_moved_table_opens_when_its_location_and_paths_disagree(lake, forge, recorded, location):
    table = forge(ID, recorded_as=recorded)
    table.metadata["location"] = location
    table.commit(table.parquet([{"id": 1}]))
    assert lake.column(f"FROM {table.sql}") == [1]


def test_metadata_kept_outside_the_table_does_not_move_it(lake, forge, tmp_path):
    table = forge(ID)
    table.commit(table.parquet([{"id": 1}]))
    (tmp_path / "backups").mkdir()
    kept = only_metadata_file(table).rename(tmp_path / "backups" / "v1.metadata.json")
    assert lake.column(f"FROM iceberg_scan('{kept}')") == [1]


def test_a_linked_metadata_file_finds_the_table_around_the_link(lake, forge, tmp_path):
    table = forge(ID, recorded_as="/old/t")
    table.commit(table.parquet([{"id": 1}]))
    link = only_metadata_file(table)
    link.symlink_to(link.rename(tmp_path / "blob"))
    assert lake.column(f"FROM iceberg_scan('{link}')") == [1]


def test_the_version_hint_breaks_a_tie_but_does_not_hide_a_later_commit(lake, forge):
    table = forge(ID)
    folder = table.folder / "metadata"

    def commit_as(name, key):
        table.commit(table.parquet([{"id": key}]))
        next(folder.glob("v?.metadata.json")).rename(folder / name)

    (folder / "version-hint.text").write_text("50\n")
    commit_as("v50.metadata.json", 1)
    commit_as("00050-abandoned.metadata.json", 2)
    assert lake.column(f"FROM {table.sql}") == [1]
    commit_as("v51.metadata.json", 3)
    assert lake.column(f"FROM {table.sql} ORDER BY id") == [1, 2, 3]


def test_digits_that_start_a_uuid_are_not_a_version(lake, forge):
    table = forge(ID)
    folder, newer = table.folder / "metadata", "0198123a-aaaa-7bbb-8ccc-000000000000"
    for key, name in enumerate(["01981234-aaaa-7bbb-8ccc-000000000000", newer]):
        table.commit(table.parquet([{"id": key}]))
        next(folder.glob("v*.metadata.json")).rename(folder / f"{name}.metadata.json")
    assert "could be the current metadata" in lake.error(f"FROM {table.sql}")
    (folder / "version-hint.text").write_text(newer)
    assert lake.column(f"FROM {table.sql} ORDER BY id") == [0, 1]


# Each type's lowest and highest stored integer, and the value that one stands for.
NUMBERS = {
    "int": (-(2**31), 2**31 - 1, int),
    "long": (-(2**63), 2**63 - 1, int),
    "decimal(9, 2)": (1 - 10**9, 10**9 - 1, lambda number: Decimal(f"{number}e-2")),
    "decimal(38, 2)": (1 - 10**38, 10**38 - 1, lambda number: Decimal(f"{number}e-2")),
    "date": (-719_162, 2_932_896, lambda days: (EPOCH + dt.timedelta(days)).date()),
    "timestamp": (-62_135_596_800 * 10**6, 253_402_300_800 * 10**6 - 1, lambda at: EPOCH + dt.timedelta(0, 0, at)),
}
# On both sides of each width that a column can be narrowed to.
SPREADS = [0, 2**8 - 1, 2**8, 2**16 - 1, 2**16, 2**32 - 1, 2**32, 2**128]
GROUP_ROWS = 600


def packable_groups(chance):
    """Row groups whose numbers span each spread, at the bottom of their type, around zero and at the top."""
    for spread in SPREADS:
        for place in range(4):
            columns = {}
            for kind, (lowest, highest, convert) in NUMBERS.items():
                width = min(spread, highest - lowest)
                # The last place crosses the top of a long, in the one type that can.
                low = max(lowest, min([lowest, -width // 2, highest, 2**63 - 1 - width // 2][place], highest - width))
                numbers = [low, low + width, *(low + chance.randint(0, width) for _ in range(GROUP_ROWS - 2))]
                columns[kind] = list(map(convert, numbers))
            words = ["", "é", *(f"{number} {'long ' * (number % 5)}" for number in range([0, 254, 255, 598][place]))]
            columns["string"] = (words * GROUP_ROWS)[:GROUP_ROWS]
            null_share = chance.choice([0, 0, 0.3, 0.99])
            for values in columns.values():
                values[2:] = [None if chance.random() < null_share else value for value in values[2:]]
                chance.shuffle(values)
            yield columns
    yield {kind: [None] * GROUP_ROWS for kind in [*NUMBERS, "string"]}


def test_columns_from_the_memory_cache_equal_what_was_written(lake, forge):
    kinds = [*NUMBERS, "string"]
    table = forge(ID, *(field(2 + at, f"c{at}", kind) for at, kind in enumerate(kinds)))
    values = [row for group in packable_groups(random.Random(1)) for row in zip(*group.values(), strict=True)]
    names = [each["name"] for each in table.fields]
    written = [dict(zip(names, (key, *row), strict=True)) for key, row in enumerate(values)]
    table.commit(table.parquet(written, metrics=[], group_rows=GROUP_ROWS))

    def parse_row(row):
        times = {"c4": dt.date.fromisoformat, "c5": dt.datetime.fromisoformat}
        return row | {name: parse(row[name]) for name, parse in times.items() if row[name] is not None}

    everything = f"FROM {table.sql} ORDER BY id;"
    script = f"{everything} {everything} FROM {table.sql} WHERE id % 7 = 3 ORDER BY id"
    done = lake.run("query", "--format", "json", "--stats", script)
    first, second, picked = (
        json.loads(line, parse_float=Decimal, object_hook=parse_row) for line in done.stdout.splitlines()
    )
    assert first == written
    assert second == written
    assert picked == written[3::7]
    # The later statements read the metadata file again, and nothing else.
    fetched = [json.loads(line)["bytes_fetched"] for line in done.stderr.splitlines()]
    assert fetched[1:] == [only_metadata_file(table).stat().st_size] * 2


def test_filters_and_groups_on_cached_columns_agree_with_duckdb(lake, forge, duck):
    """The files' texts overlap, so they share dictionaries. The first file's `x` is no number."""
    chance = random.Random(1)
    table = forge(ID, field(2, "word", "string"), field(3, "price", "double"), field(4, "code", "string"))

    def row(part):
        word = chance.choice([None, *(f"{'long ' * (at % 2) * 3}{at}" for at in range(part * 5, part * 5 + 60))])
        price = chance.choice([None, round(chance.uniform(-9, 9 * 10**part), part % 4)])
        return {"id": part, "word": word, "price": price, "code": chance.choice("12" if part else "12x")}

    parts = [[row(part) for _ in range(500)] for part in range(8)]
    table.commit(*(table.parquet(rows) for rows in parts))
    duck.register("given", pa.Table.from_pylist([row for rows in parts for row in rows]))
    prices = [0, 2.5, -9, 1e300, *chance.sample([row["price"] for row in parts[2] if row["price"]], 3)]
    filters = [f"price {operator} {price:e}" for price in prices for operator in ("=", "<", ">=")]
    filters += ["word LIKE '%7'", "word IS NULL", "id > 0 AND CAST(code AS int) = 2"]
    query = "SELECT word, count(*), max(price), min(code) FROM {} WHERE {} GROUP BY word ORDER BY word"
    found = lake.results(";".join(query.format(table.sql, where) for where in ["true", *filters]))
    for where, rows in zip(filters, found[1:], strict=True):
        expected = duck.execute(query.format("given", where.replace("CAST", "TRY_CAST"))).fetchall()
        assert [tuple(row.values()) for row in rows] == expected, where
