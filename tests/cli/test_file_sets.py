"""Typed formats, compression, globs, Hive folders, and many files as one table."""

import bz2
import csv
import gzip
import io
import json
import lzma
import random
import uuid
from datetime import UTC, date, datetime
from decimal import Decimal

import duckdb
import fastavro
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import feather, orc


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Writes text, bytes, or columns as Parquet, in the folder that queries then run in."""
    folder = tmp_path / "files"
    folder.mkdir()
    monkeypatch.chdir(folder)

    def write(name, contents):
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(contents, dict):
            pq.write_table(pa.table(contents), path)
        else:
            path.write_bytes(contents.encode() if isinstance(contents, str) else contents)
        return path

    return write


TYPED = pa.table(
    {
        "n": [-(2**63), None, 2**63 - 1],
        "x": [0.1, None, -1e300],
        "ok": [True, None, False],
        "text": ["é\n", None, ""],
        "raw": [b"\xff\x00", None, b""],
        "money": pa.array([Decimal("-12345678901234567890.12"), None, Decimal("0.01")], pa.decimal128(22, 2)),
        "day": [date(1, 1, 1), None, date(9999, 12, 31)],
        "at": pa.array([datetime(2025, 1, 2, 3, 4, 5, 678, UTC), None, datetime(1970, 1, 1, tzinfo=UTC)]),
        "items": [[1, None], None, []],
        "point": [{"a": 1, "b": "x"}, None, {"a": None, "b": None}],
    }
)
AVRO_TYPES = [
    *("long", "double", "boolean", "string", "bytes"),
    {"type": "bytes", "logicalType": "decimal", "precision": 22, "scale": 2},
    {"type": "int", "logicalType": "date"},
    {"type": "long", "logicalType": "timestamp-micros"},
    {"type": "array", "items": ["null", "long"]},
    {
        "type": "record",
        "name": "point",
        "fields": [{"name": "a", "type": ["null", "long"]}, {"name": "b", "type": ["null", "string"]}],
    },
]


def avro(kinds, rows, **options):
    fields, out = [{"name": name, "type": kind} for name, kind in kinds.items()], io.BytesIO()
    fastavro.writer(out, {"type": "record", "name": "row", "fields": fields}, rows, **options)
    return out.getvalue()


def typed_file(kind, codec):
    out = io.BytesIO()
    match kind:
        case "parquet":
            pq.write_table(TYPED, out, compression=codec, row_group_size=2)
        case "arrow":
            feather.write_feather(TYPED, out, compression=codec, chunksize=2)
        case "arrows":
            with pa.ipc.new_stream(out, TYPED.schema, options=pa.ipc.IpcWriteOptions(compression=codec)) as stream:
                stream.write_table(TYPED, 2)
        case "orc":
            orc.write_table(TYPED, out, compression=codec)
        case "avro":
            kinds = {name: ["null", kind] for name, kind in zip(TYPED.column_names, AVRO_TYPES, strict=True)}
            return avro(kinds, TYPED.to_pylist(), codec=codec, sync_interval=1)
    return out.getvalue()


CODECS = {
    "parquet": ["none", "snappy", "gzip", "brotli", "lz4", "zstd"],
    "arrow": ["uncompressed", "lz4", "zstd"],
    "arrows": [None, "zstd"],
    "orc": ["uncompressed", "snappy", "zlib", "lz4", "zstd"],
    "avro": ["null", "deflate", "bzip2", "xz"],
}


@pytest.mark.parametrize("kind", CODECS)
def test_typed_formats_give_what_was_written(lake, write, kind):
    for codec in CODECS[kind]:
        write(f"all/{codec}.{kind}", typed_file(kind, codec))
    whole = typed_file(kind, CODECS[kind][0])
    write(f"all/packed.{kind}.gz", gzip.compress(whole))
    write("nameless", whole)
    assert lake.arrow("FROM 'all/*'").to_pylist() == TYPED.to_pylist() * (len(CODECS[kind]) + 1)
    assert lake.results(
        "SELECT point.b, n FROM file('nameless') WHERE ok; SELECT count(*) AS n FROM file('nameless')"
    ) == [
        [{"b": "x", "n": -(2**63)}],
        [{"n": 3}],
    ]


@pytest.mark.parametrize("kind", CODECS)
def test_a_typed_file_that_is_cut_short_is_named(lake, write, kind):
    write(f"cut.{kind}", typed_file(kind, CODECS[kind][0])[:-30])
    assert f"cut.{kind}" in lake.error(f"FROM 'cut.{kind}'").splitlines()[0]


def test_parquet_from_duckdb(lake, write):
    sql = """SELECT range AS n, (range / 8)::decimal(9, 3) AS d, 'k' || range % 7 AS k, [range, NULL] AS l,
        TIMESTAMP '9999-01-01' + to_seconds(range) AS t FROM range(5000)"""
    duckdb.sql(f"COPY ({sql}) TO 'd.parquet' (ROW_GROUP_SIZE 2048, PARQUET_VERSION v2)")
    query = "FROM read_parquet('d.parquet') WHERE n BETWEEN 2040 AND 2060 AND k <> 'k3' ORDER BY n"
    assert [tuple(row.values()) for row in lake.arrow(query).to_pylist()] == duckdb.sql(query).fetchall()


@pytest.mark.parametrize("kind", ["arrow", "parquet", "avro"])
def test_a_uuid_is_a_uuid(lake, write, kind):
    value = uuid.UUID(int=1)
    if kind == "avro":
        write("u.avro", avro({"u": {"type": "string", "logicalType": "uuid"}}, [{"u": value}]))
    else:
        writer = pq.write_table if kind == "parquet" else feather.write_feather
        writer(pa.table({"u": pa.array([value.bytes], pa.uuid())}), f"u.{kind}")
    assert lake.column(f"FROM 'u.{kind}'") == [str(value)]


def test_an_avro_union_is_readable(lake, write):
    write("u.avro", avro({"v": ["null", "long", "string"]}, [{"v": "x"}, {"v": None}]))
    assert lake.column("FROM 'u.avro'") == ["x", None]


def test_an_orc_time_after_2262(lake, write):
    orc.write_table(pa.table({"t": [datetime(9999, 12, 31)]}), "t.orc")
    assert lake.column("FROM 't.orc'") == ["9999-12-31T00:00:00"]


def test_a_parquet_name_that_comes_twice(lake, write):
    pq.write_table(pa.table([[1], [2]], names=["a", "a"]), "t.parquet")
    assert lake.rows("FROM 't.parquet'") == [(1, 2)]


@pytest.mark.parametrize(("value", "declared"), [(1.9, "Int32"), (Decimal("1.239"), "Decimal(5, 2)"), (300, "UInt8")])
def test_a_structure_does_not_cut_typed_values(lake, write, value, declared):
    write("t.parquet", {"v": [value]})
    assert "t.parquet" in lake.error(f"FROM file('t.parquet', 'Parquet', 'v {declared}')").splitlines()[0]


PACKERS = {
    "gz": gzip.compress,
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "zst": lambda plain: pa.compress(plain, "zstd", asbytes=True),
    "lz4": lambda plain: pa.compress(plain, "lz4", asbytes=True),
}
NUMBERS = ("n\n" + "".join(f"{n}\n" for n in range(1000))).encode()


def test_every_compression_with_one_member_or_several(lake, write):
    for extension, pack in PACKERS.items():
        write(f"one.csv.{extension}", pack(NUMBERS))
        write(f"several.csv.{extension}", pack(NUMBERS[:1001]) + pack(b"") + pack(NUMBERS[1001:]))
    rows = lake.rows("SELECT count(*), sum(n) FROM '*' GROUP BY _file")
    assert rows == [(1000, 499_500)] * 2 * len(PACKERS)


@pytest.mark.parametrize("extension", PACKERS)
def test_a_packed_file_that_is_cut_short_is_an_error(lake, write, extension):
    first, second = PACKERS[extension](NUMBERS), PACKERS[extension](NUMBERS[2:])
    for packed in (first[: len(first) // 2], first[:-4], first + second[:8]):
        write(f"t.csv.{extension}", packed)
        assert f"t.csv.{extension}" in lake.error(f"SELECT count(*) FROM 't.csv.{extension}'").splitlines()[0]


def test_a_wrong_checksum_is_an_error(lake, write):
    packed = bytearray(gzip.compress(NUMBERS))
    packed[-8] ^= 1
    write("t.csv.gz", bytes(packed))
    assert "not whole" in lake.error("SELECT count(*) FROM 't.csv.gz'")


def test_compression_can_be_named(lake, write):
    write("t.csv", gzip.compress(NUMBERS))
    assert lake.column("SELECT count(*) FROM read_csv('t.csv', compression => 'gzip')") == [1000]


def test_every_function_name(lake, write):
    write("t.csv", "a\n1\n")
    write("t.tsv", "a\tb\n1\tx,y\n")
    write("t.jsonl", '{"a":1}\n')
    write("t.log", '{"a":1}\n')
    write("t.parquet", {"a": [1]})
    sources = [
        "'t.csv'",
        "file('t.csv','CSVWithNames')",
        "read_csv('t.tsv')",
        "read_csv_auto('t.csv')",
        "read_json('t.jsonl')",
        "read_ndjson('t.log')",
        "file('t.log')",
        "file('t.log','JSONEachRow')",
        "read_parquet('t.parquet')",
        "parquet_scan(['t.parquet'])",
    ]
    assert lake.results(";".join(f"SELECT a FROM {source}" for source in sources)) == [[{"a": 1}]] * len(sources)


GLOBS = {
    "d/*.csv": "01 02 1 10 2",
    "d/?.csv": "1 2",
    "d/*/*.csv": "a b",
    "d/**/?.csv": "1 2 a b c",
    "d/x/**.csv": "a c",
    "d/{x,y}/*.csv": "a b",
    "d/{1..10}.csv": "1 10 2",
    "d/{01..03}.csv": "01 02",
    "d/{1,1,absent}.csv": "1",
    "d/x": "a c",
    "odd/[1].csv": "[1]",
    "odd/{a,b}.csv": "{a,b}",
}


def test_globs(lake, write):
    for name in [
        "d/1",
        "d/2",
        "d/10",
        "d/01",
        "d/02",
        "d/x/a",
        "d/y/b",
        "d/x/deep/c",
        "d/.hidden",
        "d/x/_temporary/e",
        "odd/[1]",
        "odd/{a,b}",
    ]:
        write(f"{name}.csv", f'k,name\nx,"{name.rpartition("/")[2]}"\n')
    write("d/x/_SUCCESS", "done")
    found = lake.results(";".join(f"SELECT _file FROM '{pattern}' ORDER BY 1" for pattern in GLOBS))
    names = [" ".join(row["_file"].removesuffix(".csv") for row in rows) for rows in found]
    assert dict(zip(GLOBS, names, strict=True)) == GLOBS


def test_a_question_mark_is_one_character(lake, write):
    write("é.csv", "a\n1\n")
    assert lake.column("FROM '?.csv'") == [1]


@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        ("*.tsv", "No file matches"),
        ("{x,y}.csv", "No file matches"),
        ("absent.csv", "There is no file"),
        ("empty.csv", "is empty"),
        ("a.*", "different formats"),
        ("{0..99999999999}.csv", "100,000 names"),
        ("{a,b}" * 20, "100,000 names"),
        ("*" * 9000, "8 KiB"),
        ("{a,{b,c}}.csv", "cannot be nested"),
    ],
    ids=lambda value: value[:20],
)
def test_a_pattern_that_gives_no_table_says_why(lake, write, pattern, message):
    write("a.csv", "a\n1\n")
    write("a.parquet", {"a": [1]})
    write("empty.csv", "")
    assert message in lake.error(f"FROM file('{pattern}')")


def test_path_columns_come_only_when_named(lake, write):
    path = write("d/t.csv", "a\n1\n")
    script = """FROM 'd/*' WHERE _file = 't.csv'; SELECT *, _file, _path FROM 'd/*';
        FROM read_csv('d/*', filename => true)"""
    assert lake.results(script) == [
        [{"a": 1}],
        [{"a": 1, "_file": "t.csv", "_path": str(path)}],
        [{"a": 1, "filename": str(path)}],
    ]


def test_hive_folders_are_typed_columns_that_skip_files(lake, write):
    write("h/day=2025-01-02/month=01/zip=01234/city=S%C3%A3o%2FPaulo/0.parquet", {"v": [1]})
    write("h/day=2025-12-31/month=12/zip=99999/city=__HIVE_DEFAULT_PARTITION__/0.parquet", {"v": [2]})
    script = "SELECT v, day + 1, month, zip, city FROM 'h/**/*.parquet' ORDER BY v"
    assert lake.rows(script) == [(1, "2025-01-03", 1, "01234", "São/Paulo"), (2, "2026-01-01", 12, "99999", None)]
    assert lake.rows("FROM file('h', hive_partitioning => false)") == [(1,), (2,)]
    assert lake.stats("SELECT v FROM 'h' WHERE month = 12")["files_read"] == 1


def test_a_folder_supplies_a_column_that_only_some_files_hold(lake, write):
    write("h/k=1/0.parquet", {"v": [1], "k": [1]})
    write("h/k=2/0.parquet", {"v": [2]})
    assert lake.column("SELECT k FROM 'h' ORDER BY v") == [1, 2]


def test_a_partitioned_folder_from_duckdb(lake, write):
    rows = "SELECT range AS v, ['a b', 'x=y', NULL][range % 3 + 1] AS k, range % 2 AS n FROM range(12)"
    duckdb.sql(f"COPY ({rows}) TO 'h' (FORMAT parquet, PARTITION_BY (k, n))")
    assert lake.rows("SELECT v, k, n FROM 'h/*/*/*.parquet' ORDER BY v") == duckdb.sql(rows).fetchall()


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        pytest.param("qty,price\n1,100\n", "price,qty\n100,2\n", [(1, 100), (2, 100)], id="order"),
        pytest.param("a,b\n1,2\n", "B;c\n3,5;x\n", [(1, 2, None), (None, 3.5, "x")], id="case and delimiter"),
        pytest.param("a,b\n1,2\n", "3,4\n", [(1, 2), (3, 4)], id="one header"),
        pytest.param("a,b\n1,2\n", "a,b\n", [(1, 2)], id="no rows"),
        pytest.param("a,b\n1,2\n", "", [(1, 2)], id="no bytes"),
        pytest.param("a,A\n1,2\n", "A,b\n3,4\n", [(1, 2, None), (None, 3, 4)], id="twins"),
    ],
)
def test_csv_files_are_matched_by_name(lake, write, first, second, expected):
    write("1.csv", first)
    write("2.csv", second)
    assert lake.rows("FROM '*.csv'") == expected


def test_a_column_of_one_file_among_many(lake, write):
    for n in range(20):
        write(f"{n:02}.csv", "a,k\n1.5,5\n" if n == 2 else "a\n1\n")
    assert lake.rows("SELECT sum(a), sum(k) FROM '*.csv'") == [(20.5, 5)]
    assert lake.rows("FROM '*.csv' WHERE a > 1") == [(1.5, 5)]


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        pytest.param({"v": pa.array([1], pa.int32())}, {"V": [2**40]}, [(1,), (2**40,)], id="widths"),
        pytest.param({"v": pa.array([2**64 - 1], pa.uint64())}, {"v": [-1]}, [(2**64 - 1,), (-1,)], id="signs"),
        pytest.param({"a": [1], "b": [2]}, {"c": [3], "a": [4]}, [(1, 2, None), (4, None, 3)], id="columns"),
        pytest.param({"v": [None]}, {"v": [1]}, [(None,), (1,)], id="nulls"),
        pytest.param({"v": ["007"]}, {"v": [1]}, [("007",), ("1",)], id="text and number"),
        pytest.param({"v": ["soon"]}, {"v": [date(2025, 1, 2)]}, [("soon",), ("2025-01-02",)], id="text and date"),
        pytest.param(
            {"v": [[{"a": 1}]]}, {"v": [[{"b": 2}]]}, [([{"a": 1, "b": None}],), ([{"a": None, "b": 2}],)], id="fields"
        ),
        pytest.param(
            {"v": [{"a": 1, "b": 1}]},
            {"v": [{"A": 2, "b": 2}]},
            [({"a": 1, "b": 1},), ({"a": 2, "b": 2},)],
            id="fields in another case",
        ),
        pytest.param({"a": [1], "A": [2]}, {"A": [3]}, [(1, 2), (None, 3)], id="twins"),
    ],
)
def test_parquet_files_are_matched_by_name(lake, write, first, second, expected):
    write("1.parquet", first)
    write("2.parquet", second)
    assert lake.rows("FROM '*.parquet'") == expected


@pytest.mark.parametrize(
    ("first", "second"),
    [(True, 1), (date(2025, 1, 2), 5), (datetime(2025, 1, 2), datetime(2025, 1, 2, tzinfo=UTC))],
    ids=["boolean", "date", "zone"],
)
def test_types_that_do_not_mix_are_named(lake, write, first, second):
    write("1.parquet", {"v": [first]})
    write("2.parquet", {"v": [second]})
    message = lake.error("FROM '*.parquet'")
    assert "Column v" in message and "2.parquet" in message


def test_a_long_id_is_not_rounded_to_suit_another_file(lake, write):
    write("1.parquet", {"v": [2**53 + 1]})
    write("2.parquet", {"v": [1.5]})
    done = lake.attempt("query", "--format", "csv", "FROM '*.parquet'")
    assert "Column v" in done.stderr or str(2**53 + 1).encode() in done.stdout


def random_text(chance):
    return "t" + "".join(chance.choices("ab ,;|\t\"'\\\n\ré日😀{}[]:0", k=chance.randrange(12)))


SCALARS = [
    random_text,
    lambda chance: chance.randrange(-(2**63), 2**63) >> chance.randrange(64),
    lambda chance: chance.uniform(-1, 1) * 10.0 ** chance.randrange(-20, 20),
    lambda chance: chance.random() < 0.5,
    lambda chance: date.fromordinal(chance.randrange(700_000, 750_000)).isoformat(),
]


def random_rows(chance, makers):
    makers = chance.choices(makers, k=chance.randrange(1, 6))
    return [
        {"id": n} | {f"c{place}": make(chance) if chance.random() < 0.8 else None for place, make in enumerate(makers)}
        for n in range(chance.randrange(1, 40))
    ]


def test_random_csv_gives_what_python_wrote(lake, write):
    chance, tables = random.Random(1), []
    for n in range(60):
        rows, out = random_rows(chance, SCALARS), io.StringIO()
        dialect = {"delimiter": chance.choice(",;|\t"), "lineterminator": "\r\n"}
        writer = csv.DictWriter(out, rows[0], **dialect)
        writer.writeheader()
        writer.writerows(rows)
        write(f"{n}.csv", out.getvalue().encode(chance.choice(["utf-8", "utf-8-sig", "utf-16"])))
        tables.append(rows)
    found = lake.results(";".join(f"FROM '{n}.csv'" for n in range(len(tables))))
    assert found == tables


def test_random_json_gives_what_python_wrote(lake, write):
    chance, tables = random.Random(2), []
    nested = [lambda chance, make=make: [make(chance) for _ in range(chance.randrange(3))] for make in SCALARS]
    nested += [lambda chance, make=make: {"é": make(chance), "n": None} for make in SCALARS + nested]
    for n in range(60):
        rows, is_ascii = random_rows(chance, SCALARS + nested), chance.random() < 0.5
        lines = "\n".join(json.dumps(row, ensure_ascii=is_ascii) for row in rows)
        write(f"{n}.json", chance.choice([lines, json.dumps(rows, ensure_ascii=is_ascii, indent=chance.randrange(3))]))
        tables.append(rows)
    found = lake.results(";".join(f"FROM '{n}.json'" for n in range(len(tables))))
    assert found == tables
