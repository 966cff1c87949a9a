"""Files written to disk, read back by other programs; and what a failed export leaves behind."""

import bz2
import csv
import gzip
import io
import json
import lzma
import math
import resource
import signal
import stat
import time
import zipfile
from datetime import UTC, date, datetime
from datetime import time as clock
from decimal import Decimal
from xml.etree import ElementTree

import chdb
import fastavro
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from support import oracles

AWKWARD = 'a,"b"\t\\ é😀\r\nend '
# Each column's type, its value, and that value in JSON.
COLUMNS = {
    "flag": (pa.bool_(), True, True),
    "tiny": (pa.int8(), -128, -128),
    "whole": (pa.int32(), 2**31 - 1, 2**31 - 1),
    "long": (pa.int64(), -(2**63), -(2**63)),
    "unsigned": (pa.uint64(), 2**64 - 1, 2**64 - 1),
    "single": (pa.float32(), 1.5, Decimal("1.5")),
    "double": (pa.float64(), 0.1 + 0.2, Decimal("0.30000000000000004")),
    "money": (pa.decimal128(38, 3), Decimal("-12345678901234567890.120"), Decimal("-12345678901234567890.120")),
    "text": (pa.string(), AWKWARD, AWKWARD),
    "blank": (pa.string(), "", ""),
    "bytes": (pa.binary(), b"\x00\xffA", "00ff41"),
    "day": (pa.date32(), date(1899, 12, 31), "1899-12-31"),
    "clock": (pa.time64("us"), clock(1, 2, 3, 456789), "01:02:03.456789"),
    "moment": (pa.timestamp("us"), datetime(1969, 1, 2, 3, 4, 5, 123456), "1969-01-02T03:04:05.123456"),
    "instant": (pa.timestamp("us", "UTC"), datetime(2024, 1, 2, 3, 4, 5, tzinfo=UTC), "2024-01-02T03:04:05Z"),
    "list": (pa.list_(pa.int64()), [1, None], [1, None]),
    "record": (pa.struct({"a": pa.string(), "b": pa.list_(pa.int64())}), {"a": '"', "b": []}, {"a": '"', "b": []}),
    "map": (pa.map_(pa.string(), pa.int64()), {"k": 1, "n": None}, {"k": 1, "n": None}),
    "records": (pa.list_(pa.struct({"a": pa.int64()})), [{"a": 1}, None], [{"a": 1}, None]),
}
NESTED = ["list", "record", "map", "records"]
EVERY_TYPE = pa.table({name: pa.array([value, None], kind) for name, (kind, value, _) in COLUMNS.items()})
AS_JSON = [{name: value for name, (_, _, value) in COLUMNS.items()}, dict.fromkeys(COLUMNS)]
UNPACK = {
    "gz": gzip.decompress,
    "zst": lambda data: pa.input_stream(pa.py_buffer(data), compression="zstd").read(),
    "bz2": bz2.decompress,
    "xz": lzma.decompress,
    "lz4": lambda data: pa.input_stream(pa.py_buffer(data), compression="lz4").read(),
}
SALES = "FROM (VALUES (1, 'EU', 2024), (2, 'NA', 2024), (3, 'EU', 2025), (4, 'EU', 2024)) t(id, region, year)"
ENDLESS = "SELECT value AS n FROM range(100000000000)"
FAILS_LATE = "SELECT value % 2 AS k, 1 % (20000 - value) AS n FROM range(30000)"


@pytest.fixture
def out(tmp_path, monkeypatch):
    """An empty folder, which is also where relative paths start."""
    folder = tmp_path / "out"
    folder.mkdir()
    monkeypatch.chdir(folder)
    return folder


@pytest.fixture
def every_type(tmp_path):
    """A query for a row with a value of each type, and a row of NULLs."""
    with pa.ipc.new_file(tmp_path / "in.arrow", EVERY_TYPE.schema) as writer:
        writer.write_table(EVERY_TYPE)
    return f"SELECT * FROM '{tmp_path}/in.arrow'"


@pytest.fixture(scope="module")
def duck():
    with oracles.duck() as connection:
        yield connection


def export(lake, query, *targets):
    """Each target is a name, and after a space any options."""
    parts = [target.partition(" ") for target in targets]
    return lake.run("query", ";".join(f"COPY ({query}) TO '{name}' {options}" for name, _, options in parts))


def files(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def scratch_files(lake):
    return [path for path in lake.home.rglob(".tmp*") if path.is_file()]


def values(table):
    return table.to_pylist(maps_as_pydicts="strict")


def sheet(path):
    """The rows of a workbook, each from column letter to text, flag, number or date."""
    with zipfile.ZipFile(path) as book:
        cells, styles = (
            ElementTree.fromstring(book.read(f"xl/{name}.xml")) for name in ("worksheets/sheet1", "styles")
        )
    assert cells.find(".//{*}f") is None
    dates = {each.get("numFmtId") for each in styles.findall(".//{*}numFmt") if "yyyy" in each.get("formatCode")}
    is_date = [style.get("numFmtId") in dates for style in styles.find("{*}cellXfs")]

    def value(cell):
        text = "".join(cell.itertext())
        if cell.get("t"):
            return {"inlineStr": text, "b": text == "1"}[cell.get("t")]
        if is_date[int(cell.get("s", 0))]:
            return datetime.fromtimestamp(round((float(text) - 25569) * 86400, 3), UTC).replace(tzinfo=None)
        return float(text)

    return [{cell.get("r").rstrip("0123456789"): value(cell) for cell in row} for row in cells.find("{*}sheetData")]


def test_parquet_and_arrow_keep_every_type(lake, out, duck, every_type):
    export(lake, every_type, "a.parquet", "a.arrow")
    for table in (pq.read_table("a.parquet"), pa.ipc.open_file("a.arrow").read_all()):
        assert table.schema.types == EVERY_TYPE.schema.types and values(table) == values(EVERY_TYPE)
    assert values(duck.sql("FROM 'a.parquet'").to_arrow_table()) == values(EVERY_TYPE)


def snappy_block(file):
    """fastavro has no Snappy of its own. A block starts with its unpacked size, and ends with a checksum."""
    block = fastavro.schemaless_reader(file, "bytes")[:-4]
    width = next(index for index, byte in enumerate(block, 1) if byte < 128)
    size = sum((byte & 127) << 7 * index for index, byte in enumerate(block[:width]))
    return io.BytesIO(pa.decompress(block, size, "snappy", asbytes=True))


def test_avro_keeps_every_value(lake, out, every_type, monkeypatch):
    export(lake, every_type, "a.avro")
    monkeypatch.setitem(fastavro.read.BLOCK_READERS, "snappy", snappy_block)
    assert list(fastavro.reader(io.BytesIO(files(out)["a.avro"]))) == values(EVERY_TYPE)


def test_json_keeps_every_value(lake, out, every_type):
    export(lake, every_type, "a.json", "a.jsonl")
    assert json.loads((out / "a.json").read_bytes(), parse_float=Decimal) == AS_JSON
    assert [json.loads(line, parse_float=Decimal) for line in (out / "a.jsonl").read_bytes().splitlines()] == AS_JSON


def test_delimited_text_keeps_every_value_and_nests_as_json(lake, out, duck, every_type):
    export(lake, every_type, "a.csv", "a.tsv")
    texts = {name: str(value) for name, value in AS_JSON[0].items()} | {"flag": "true"}
    for name in ("a.csv", "a.tsv"):
        table = duck.sql(f"FROM read_csv('{name}', all_varchar = true, allow_quoted_nulls = false)").to_arrow_table()
        first, nulls = table.to_pylist()
        assert first | {name: str(json.loads(first[name])) for name in NESTED} == texts and nulls == AS_JSON[1]


def test_lakelens_reads_its_own_typed_files(lake, out, every_type):
    names = ["a.parquet", "a.arrow", "a.avro"]
    export(lake, every_type, *names)
    first, *others = lake.results(";".join([every_type, *(f"FROM '{name}'" for name in names)]))
    assert others == [first] * len(names)


def test_an_empty_result_is_a_whole_file_with_its_columns(lake, out, duck):
    kinds = ["csv", "tsv", "json", "jsonl", "md", "parquet", "arrow", "avro", "xlsx", "jsonl.gz"]
    export(lake, "SELECT 1 AS n, 'x' AS s WHERE false", *(f"a.{kind}" for kind in kinds))
    written = files(out)
    assert [written[f"a.{kind}"] for kind in kinds[:4]] == [b"n,s\n", b"n\ts\n", b"[]\n", b""]
    assert written["a.md"] == b"| n | s |\n| ---: | --- |\n"
    assert written["a.jsonl.gz"] and gzip.decompress(written["a.jsonl.gz"]) == b""
    avro = duck.sql("FROM read_avro('a.avro')").to_arrow_table()
    for table in (pq.read_table("a.parquet"), pa.ipc.open_file("a.arrow").read_all(), avro):
        assert (table.column_names, table.num_rows) == (["n", "s"], 0)
    assert sheet("a.xlsx") == [{"A": "n", "B": "s"}]


def test_many_batches_keep_their_order(lake, out, duck):
    query = "SELECT value AS n FROM range(30000) ORDER BY n DESC"
    export(lake, query, "a.csv", "a.json", "a.jsonl", "a.parquet", "a.avro")
    for source in ("'a.csv'", "'a.json'", "'a.jsonl'", "'a.parquet'", "read_avro('a.avro')"):
        assert duck.sql(f"FROM {source}").to_arrow_table()["n"].to_pylist() == list(range(29999, -1, -1)), source


def test_floats_that_are_not_finite(lake, out, duck):
    export(lake, "FROM (VALUES ('NaN'::DOUBLE, 'inf'::DOUBLE, '-inf'::DOUBLE)) t(a, b, c)", "a.csv", "a.json", "a.xlsx")
    for source in ("read_csv('a.csv', header = true", "read_json('a.json'"):
        nan, *others = duck.sql(f"FROM {source}, columns = {{a: DOUBLE, b: DOUBLE, c: DOUBLE}})").fetchone()
        assert math.isnan(nan) and others == [math.inf, -math.inf]
    assert sheet("a.xlsx")[1] == {"A": "NaN", "B": "inf", "C": "-inf"}


@pytest.mark.parametrize("kind", ["parquet", "avro"])
def test_times_in_whole_seconds_stay_times(lake, out, duck, kind):
    moment, noon = "'2024-01-02 03:04:05'::TIMESTAMP(0)", "make_time(12, 0, 0)"
    day = "arrow_cast(DATE '2024-01-02', 'Date64')"
    export(lake, f"SELECT {moment} AS a, [{moment}] AS b, {noon} AS c, {day} AS d", f"a.{kind}")
    expected = datetime(2024, 1, 2, 3, 4, 5)
    *times, written_day = duck.sql(f"FROM read_{kind}('a.{kind}')").fetchone()
    assert times == [expected, [expected], clock(12)] and str(written_day).startswith("2024-01-02")


@pytest.mark.parametrize("kind", ["parquet", "avro"])
def test_an_interval_is_written(lake, out, duck, kind):
    export(lake, "SELECT INTERVAL 3 DAY AS a", f"a.{kind}")
    assert duck.sql(f"SELECT a::INTERVAL = INTERVAL 3 DAY FROM read_{kind}('a.{kind}')").fetchall() == [(True,)]


def test_avro_respells_column_names(lake, out, duck):
    export(lake, """SELECT 1 AS "a b", 2 AS "a-b", 3 AS "4th", count(*), NULL AS n, MAP {1: 'x'} AS m""", "a.avro")
    table = duck.sql("FROM read_avro('a.avro')")
    assert table.fetchall() == [(1, 2, 3, 1, None, {"1": "x"})] and table.columns[0:3:2] == ["a_b", "_4th"]


def test_avro_respells_nested_names(lake, out, duck):
    export(lake, "SELECT {'first name': 1} AS s", "a.avro")
    assert duck.sql("FROM read_avro('a.avro')").fetchall() == [({"first_name": 1},)]


def test_avro_takes_two_structs_whose_fields_share_a_name(lake, out, duck):
    export(lake, "SELECT {'x': {'a': 1}} AS s, {'x': {'b': 'two'}} AS t, [{'a': 1}] AS u, [{'b': 2}] AS v", "a.avro")
    assert duck.sql("FROM read_avro('a.avro')").fetchall() == [
        ({"x": {"a": 1}}, {"x": {"b": "two"}}, [{"a": 1}], [{"b": 2}])
    ]


@pytest.mark.parametrize("kind", ["json", "parquet"])
def test_columns_of_one_name_both_survive(lake, out, kind):
    export(lake, "FROM (SELECT 1 AS id) a JOIN (SELECT 2 AS id) b ON true", f"a.{kind}")
    rows = json.loads((out / "a.json").read_text()) if kind == "json" else pq.read_table("a.parquet").to_pylist()
    assert list(rows[0].values()) == [1, 2]


def test_a_lone_null_is_still_a_row(lake, out, duck):
    export(lake, "FROM (VALUES ('a'), (NULL), ('b'), (NULL)) t(s)", "a.csv")
    expected = [("a",), (None,), ("b",), (None,)]
    assert duck.sql("FROM read_csv('a.csv', header = true)").fetchall() == expected
    assert lake.rows("FROM read_csv('a.csv', header => true)") == expected


def test_header_and_delimiter(lake, out):
    query = "SELECT 1.5 AS \"a;b\", 'x;y' AS s, '\\N' AS t"
    options = ["(HEADER false)", "(DELIMITER ';', HEADER)", "(DELIMITER '.')", "(DELIMITER '\\t')"]
    export(lake, query, *(f"{number}.csv {each}" for number, each in enumerate(options)))
    assert [(out / f"{number}.csv").read_text() for number in range(4)] == [
        '1.5,x;y,"\\N"\n',
        '"a;b";s;t\n1.5;"x;y";"\\N"\n',
        'a;b.s.t\n"1.5".x;y."\\N"\n',
        'a;b\ts\tt\n1.5\tx;y\t"\\N"\n',
    ]


def test_clickhouse_reads_the_formats_that_bear_its_names(lake, out):
    formats = ["CSVWithNames", "JSONEachRow", "TabSeparatedWithNames"]
    query = "FROM (VALUES ('a' || chr(9) || chr(10) || '\"b\"', 'C:\\new', NULL::VARCHAR)) t(a, b, c)"
    export(lake, query, *(f"{name} (FORMAT {name})" for name in formats))
    for name in formats:
        read = chdb.query(
            f"FROM file('{out}/{name}', {name}, 'a String, b String, c Nullable(String)') SELECT *", "JSON"
        )
        assert json.loads(read.bytes())["data"] == [{"a": 'a\t\n"b"', "b": "C:\\new", "c": None}], name


def test_markdown_escapes_what_would_break_a_cell(lake, out):
    export(lake, "SELECT 1 AS \"a|b\", 'x|<b>' || chr(10) || '*y*' AS s, NULL AS n, [1] AS l", "a.md")
    assert (out / "a.md").read_text().splitlines() == [
        r"| a\|b | s | n | l |",
        "| ---: | --- | --- | --- |",
        r"| 1 | x\|\<b><br>\*y\* | *NULL* | \[1] |",
    ]


def test_spreadsheet_csv_keeps_formulas_as_text(lake, out):
    texts = ["=1+1", "+1", "-x", "@A1", "\t=1", 'a="b"']
    query = f"""SELECT unnest({"['" + "', '".join(texts) + "']"}) AS "=s", -5 AS n, -1.5 AS f"""
    export(lake, query, "safe.csv (FORMAT spreadsheet)", "plain.csv")
    safe, plain = (
        list(csv.reader(files(out)[name].decode("utf-8-sig").splitlines())) for name in ("safe.csv", "plain.csv")
    )
    assert (out / "safe.csv").read_bytes().startswith(b"\xef\xbb\xbf")
    assert safe == [["'=s", "n", "f"], *([f"'{text}", "-5", "-1.5"] for text in texts[:-1]), [texts[-1], "-5", "-1.5"]]
    assert [row[0] for row in plain] == ["=s", *texts]


def test_xlsx_uses_a_cell_type_only_where_it_is_exact(lake, out):
    cells = {
        "'=1+1'": "=1+1",
        "'007'": "007",
        "' a <&> '": " a <&> ",
        "true": True,
        "999999999999999": 999999999999999.0,
        "-999999999999999": -999999999999999.0,
        "9007199254740993": "9007199254740993",
        "1234567890123456": "1234567890123456",
        "12.5::DECIMAL(38, 20)": 12.5,
        "'0.12345678901234567'::DECIMAL(38, 17)": "0.12345678901234567",
        "0.1::DOUBLE": 0.1,
        "DATE '2024-02-29'": datetime(2024, 2, 29),
        "DATE '1900-02-28'": "1900-02-28",
        "TIMESTAMP '2024-01-02 03:04:05.123'": datetime(2024, 1, 2, 3, 4, 5, 123000),
        "TIMESTAMP '2024-01-02 03:04:05.123456'": "2024-01-02 03:04:05.123456",
        "TIMESTAMPTZ '2024-01-02 03:04:05+02'": "2024-01-02 01:04:05+00:00",
        "{'a': [1, NULL]}": '{"a":[1,null]}',
    }
    columns = ", ".join(f'{sql} AS "=c{number}"' for number, sql in enumerate(cells))
    export(lake, f"SELECT {columns}, NULL AS nothing", "a.xlsx", "bare.xlsx (HEADER false)")
    header, row = sheet("a.xlsx")
    assert header["A"] == "=c0" and list(row.values()) == list(cells.values()) and sheet("bare.xlsx") == [row]


def test_xlsx_keeps_every_type(lake, out, every_type):
    export(lake, f"SELECT * EXCLUDE (text, blank) FROM ({every_type})", "a.xlsx")
    header, first, *nulls = sheet("a.xlsx")
    row = {header[letter]: value for letter, value in first.items()}
    assert {name: json.loads(row[name]) for name in NESTED} == {name: AS_JSON[0][name] for name in NESTED}
    assert [row[name] for name in ("long", "unsigned", "money", "day", "bytes")] == [
        str(AS_JSON[0][name]) for name in ("long", "unsigned", "money", "day", "bytes")
    ]
    assert [row[name] for name in ("tiny", "whole", "double")] == [-128, 2**31 - 1, 0.1 + 0.2] and not any(nulls)


@pytest.mark.parametrize(
    ("query", "words"),
    [
        ("SELECT NULL::INT AS n FROM range(1048576)", "1,048,576 rows"),
        ("SELECT repeat('x', 32768) AS essay", "essay has more in row 2"),
    ],
)
def test_what_a_sheet_cannot_hold_is_an_error(lake, out, query, words):
    assert words in lake.error(f"COPY ({query}) TO 'a.xlsx'") and not files(out)


def test_the_extension_or_an_option_compresses(lake, out):
    export(lake, SALES, "a.csv", "b.csv (COMPRESSION gzip)", "a.jsonl.GZ", *(f"a.csv.{each}" for each in UNPACK))
    written = files(out)
    assert {unpack(written[f"a.csv.{each}"]) for each, unpack in UNPACK.items()} == {written["a.csv"]}
    assert gzip.decompress(written["b.csv"]) == written["a.csv"]
    assert json.loads(gzip.decompress(written["a.jsonl.GZ"]).splitlines()[0]) == {"id": 1, "region": "EU", "year": 2024}


def test_a_compressed_file_of_several_parts_reads_whole(lake, out, duck):
    export(lake, "SELECT value AS n, repeat('x', 1000) AS s FROM range(4500)", "a.csv.gz", "a.csv.zst", "a.csv.lz4")
    expected = b"n,s\n" + b"".join(b"%d,%s\n" % (number, b"x" * 1000) for number in range(4500))
    for each in ("gz", "zst", "lz4"):
        assert UNPACK[each]((out / f"a.csv.{each}").read_bytes()) == expected
    for each in ("gz", "zst"):
        assert duck.sql(f"SELECT count(*) FROM 'a.csv.{each}'").fetchall() == [(4500,)]


def test_compressed_arrow_and_avro_are_whole(lake, out, duck):
    export(lake, SALES, "a.arrow.gz", "a.avro.gz")
    assert pa.ipc.open_file(gzip.decompress((out / "a.arrow.gz").read_bytes())).read_all().num_rows == 4
    (out / "a.avro").write_bytes(gzip.decompress((out / "a.avro.gz").read_bytes()))
    assert len(duck.sql("FROM read_avro('a.avro')").fetchall()) == 4


@pytest.mark.parametrize("codec", ["snappy", "gzip", "zstd", "lz4", "uncompressed", "none"])
def test_parquet_takes_a_codec(lake, out, codec):
    export(lake, SALES, f"a.parquet (COMPRESSION {codec})")
    written = pq.read_metadata("a.parquet").row_group(0).column(0).compression
    assert written.startswith(codec.replace("none", "uncompressed").upper()) and len(pq.read_table("a.parquet")) == 4


@pytest.mark.parametrize("target", ["'a.arrows'", "'a.bin' (FORMAT ArrowStream)"])
def test_an_arrow_stream_is_a_stream(lake, out, target):
    lake.run("query", f"COPY ({SALES}) TO {target}")
    [written] = files(out).values()
    assert pa.ipc.open_stream(written).read_all().num_rows == 4


def test_each_spelling_writes_the_same_file(lake, out):
    script = f"""
        CREATE TEMP TABLE t AS {SALES};
        COPY t TO '0.ndjson';
        COPY t TO '1' (FORMAT jsonl);
        COPY t TO '2.csv' WITH (FORMAT 'JSONEachRow');
        COPY t TO '3' STORED AS jsonl;
        SELECT * FROM t INTO OUTFILE '4.jsonl';
        SELECT * FROM t INTO OUTFILE '5' TRUNCATE FORMAT JSONEachRow;
        INSERT INTO FUNCTION file('6.jsonl') SELECT * FROM t;
        INSERT INTO TABLE FUNCTION file('7', JSONEachRow) SELECT * FROM t"""
    assert "Wrote 4 rows to 0.ndjson" in lake.run("query", script).stderr
    written = files(out)
    assert len(written) == 8 and len(set(written.values())) == 1 and written["7"].count(b"\n") == 4


def test_a_structure_names_and_casts_the_columns(lake, out, duck):
    lake.run("query", "INSERT INTO FUNCTION file('a.parquet', Parquet, 'n UInt8, t DateTime') VALUES (1, '2024-01-02')")
    assert duck.sql("SELECT n, typeof(n), t::DATE FROM 'a.parquet'").fetchall() == [(1, "UTINYINT", date(2024, 1, 2))]


def test_a_file_can_be_rewritten_from_itself_through_a_link(lake, out):
    (out / "a.csv").write_text("n\n1\n2\n")
    (out / "a.csv").chmod(0o600)
    (out / "link.csv").symlink_to("a.csv")
    assert lake.column("COPY (SELECT n * 10 AS n FROM 'a.csv') TO 'link.csv'; FROM 'a.csv'") == [10, 20]
    assert (out / "link.csv").is_symlink() and stat.S_IMODE((out / "a.csv").stat().st_mode) == 0o600


@pytest.mark.parametrize(
    ("statement", "words"),
    [
        ("COPY (SELECT 1) TO 'a.dat'", "does not show a format"),
        ("COPY (SELECT 1) TO 'a.orc'", "ORC can be read, but not written"),
        ("COPY (SELECT 1) TO 'a.parquet.gz'", "compressed inside"),
        ("COPY (SELECT 1) TO 'a.csv' (COMPRESSION rar)", "no compression rar"),
        ("COPY (SELECT 1) TO 'a.csv' (DELIMITER '\"')", "delimiter"),
        ("COPY (SELECT 1) TO 'a.csv' (ROWS 5)", "COPY option ROWS"),
        ("COPY (SELECT 1) TO 'missing/a.csv'", "missing"),
        ("COPY (SELECT 1) TO '.' (FORMAT csv)", "Not a regular file"),
        (f"COPY ({SALES}) TO 'p' (PARTITION_BY regoin)", "Did you mean region"),
        ("COPY (SELECT 1 AS k) TO 'p' (PARTITION_BY k)", "every column"),
        ("INSERT INTO FUNCTION file('old.csv') SELECT 1", "exists"),
        ("INSERT INTO FUNCTION file(['a.csv', 'b.csv']) SELECT 1", "one"),
        ("INSERT INTO FUNCTION file('a.csv', nullstr => 'NA') SELECT 1", "nullstr"),
        ("COPY (SELECT 1) TO 'old.csv' (OVERWRITE false)", "exists"),
    ],
    ids=lambda text: text[-30:],
)
def test_a_refusal_says_why_and_writes_nothing(lake, out, statement, words):
    (out / "old.csv").write_bytes(b"old")
    assert words in lake.error(statement).replace(statement, "")
    assert files(out) == {"old.csv": b"old"}


def test_partitions_are_hive_folders(lake, out, duck):
    done = export(lake, SALES, "p (PARTITION_BY (region, year))", "c (FORMAT csv, COMPRESSION gzip, PARTITION_BY year)")
    folders = ["region=EU/year=2024", "region=EU/year=2025", "region=NA/year=2024"]
    assert sorted(files(out / "p")) == [f"{folder}/data_0.parquet" for folder in folders] and "3 files" in done.stderr
    assert gzip.decompress(files(out / "c")["year=2025/data_0.csv.gz"]) == b"id,region\n3,EU\n"
    query = "SELECT id, region, year FROM 'p/**/*.parquet' ORDER BY id"
    assert duck.sql(query).fetchall() == lake.rows(query) == lake.rows(SALES)


def test_any_text_can_be_a_partition_value(lake, out, duck):
    keys = ["a/b", "..", "a b", "50%", "x=y", "é", "", None, "A", "a"]
    rows = ", ".join(f"({number}, {'NULL' if key is None else repr(key)})" for number, key in enumerate(keys))
    export(lake, f"FROM (VALUES {rows}) t(n, k)", "p (PARTITION_BY k)")
    assert [name.count("/") for name in files(out)] == [2] * len(keys)
    query = "SELECT k FROM 'p/*/*.parquet' ORDER BY n"
    assert [row[0] for row in duck.sql(query).fetchall()] == keys and lake.column(query) == keys


def test_a_partition_keeps_the_order_of_the_query(lake, out):
    query = "SELECT value % 3 AS k, value * 7919 % 30011 AS n FROM range(30000) ORDER BY n DESC"
    export(lake, query, "p (PARTITION_BY k)")
    for key in range(3):
        expected = sorted((value * 7919 % 30011 for value in range(key, 30000, 3)), reverse=True)
        assert pq.read_table(f"p/k={key}/data_0.parquet")["n"].to_pylist() == expected


def test_overwrite_replaces_all_partitions_and_nothing_else(lake, out):
    export(lake, SALES, "p (FORMAT csv, PARTITION_BY region)")
    (out / "p" / "notes.txt").write_bytes(b"mine")
    before, again = files(out), "COPY (SELECT 9 AS id, 'NA' AS region) TO 'p' (FORMAT csv, PARTITION_BY region"
    assert "OVERWRITE" in lake.error(f"{again})") and files(out) == before
    lake.run("query", f"{again}, OVERWRITE)")
    assert files(out) == {"p/notes.txt": b"mine", "p/region=NA/data_0.csv": b"id\n9\n"}


def test_overwrite_also_replaces_partitions_by_another_column(lake, out):
    export(lake, SALES, "p (PARTITION_BY region)", "p (PARTITION_BY year, OVERWRITE)")
    assert lake.column("SELECT id FROM 'p' ORDER BY id") == [1, 2, 3, 4]


def test_overwrite_or_ignore_keeps_other_partitions_as_in_duckdb(lake, out, duck):
    for run, folder in ((duck.execute, "duck"), (lambda sql: lake.run("query", sql), "ours")):
        options = f"TO '{folder}' (FORMAT csv, PARTITION_BY region, OVERWRITE_OR_IGNORE)"
        run(f"COPY ({SALES}) {options}; COPY (SELECT 9 AS id, 'NA' AS region) {options}")
    assert files(out / "ours") == files(out / "duck")


def test_overwrite_does_not_delete_through_a_link(lake, out):
    (out / "archive").mkdir()
    (out / "archive" / "keep.csv").write_bytes(b"mine")
    (out / "p").mkdir()
    (out / "p" / "region=OLD").symlink_to(out / "archive")
    lake.attempt("query", f"COPY ({SALES}) TO 'p' (PARTITION_BY region, OVERWRITE)")
    assert files(out / "archive") == {"keep.csv": b"mine"}


def test_partitions_named_by_their_id(lake, out):
    statement = f"INSERT INTO FUNCTION file('by_{{_partition_id}}.csv') PARTITION BY year SELECT * {SALES} WHERE id < 4"
    lake.run("query", statement)
    assert sorted(files(out)) == ["by_2024.csv", "by_2025.csv"]
    assert files(out)["by_2025.csv"] == b"id,region,year\n3,EU,2025\n" and "exists" in lake.error(statement)


@pytest.mark.parametrize("name", ["a.csv.gz", "a.parquet", "a.xlsx"])
def test_a_failed_export_leaves_the_old_file(lake, out, name):
    (out / name).write_bytes(b"old")
    assert "zero" in lake.error(f"COPY ({FAILS_LATE}) TO '{name}'")
    assert files(out) == {name: b"old"} and not scratch_files(lake)


@pytest.mark.parametrize(
    "query", [FAILS_LATE, "FROM (VALUES ('0', 1), (repeat('x', 300), 2)) t(k, n)"], ids=["query", "name"]
)
def test_a_failed_export_leaves_the_old_partitions(lake, out, query):
    export(lake, "SELECT 0 AS k, 'old' AS n", "p (PARTITION_BY k)")
    before = files(out)
    lake.error(f"COPY ({query}) TO 'p' (PARTITION_BY k, OVERWRITE)")
    assert files(out) == before and not scratch_files(lake)


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda stop: stop.name)
def test_a_stopped_export_leaves_the_old_file_and_no_litter(lake, out, stop):
    (out / "a.csv").write_bytes(b"old")
    with lake.start("query", f"COPY ({ENDLESS}) TO 'a.csv'") as process:
        try:
            deadline = time.monotonic() + 60
            while bytes_written(process) < 300_000:
                assert process.poll() is None and time.monotonic() < deadline
                time.sleep(0.02)
            process.send_signal(stop)
            assert process.wait(30) != 0
        finally:
            process.kill()
        assert stop != signal.SIGINT or b"Cancelled" in process.stderr.read()
    assert (out / "a.csv").read_bytes() == b"old"
    if stop != signal.SIGINT:
        export(lake, "SELECT 1", "a.csv")
    assert list(files(out)) == ["a.csv"] and not scratch_files(lake)


def bytes_written(process):
    with open(f"/proc/{process.pid}/io") as counters:
        return int(dict(line.split(": ") for line in counters)["wchar"])


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl.zst", "a.parquet", "a.arrow", "a.avro", "a.xlsx", "p"])
def test_a_full_disk_is_an_error_that_names_the_file(lake, out, name):
    def limit_files():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    old, options = ({}, "(PARTITION_BY k)") if name == "p" else ({name: b"old"}, "")
    for each in old:
        (out / each).write_bytes(b"old")
    statement = f"COPY (SELECT 1 AS k, md5(value::VARCHAR) AS s FROM range(10000)) TO '{name}' {options}"
    with lake.start("query", statement, preexec_fn=limit_files, text=True) as process:
        message = process.communicate(timeout=120)[1]
    assert process.returncode == 1 and "panicked" not in message, message
    assert files(out) == old and not scratch_files(lake)
    assert f"Cannot write {name}" in message and "File too large" in message, message


@pytest.mark.parametrize("kind", ["csv", "parquet", "arrow", "avro", "xlsx"])
def test_a_full_standard_output_is_an_error(lake, kind):
    with open("/dev/full", "wb") as full, lake.start("query", "--format", kind, "SELECT 1", stdout=full) as process:
        message = process.communicate(timeout=120)[1].decode()
    assert process.returncode == 1 and "No space left" in message and "panicked" not in message, message
