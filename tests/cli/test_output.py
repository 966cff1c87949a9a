"""Formats, COPY, scripts, and what goes to which stream."""

import csv
import io
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

AWKWARD = """SELECT 'a,"b"' || chr(10) || 'é' AS text, '' AS empty, NULL AS nothing, 9007199254740993 AS id,
    CAST('12345678901234567890.12' AS decimal(22, 2)) AS money, CAST('NaN' AS double) AS nan, DATE '2026-01-02' AS day,
    TIMESTAMPTZ '2026-01-02 03:04:05.678+01' AS at, {'k': [1, NULL]} AS nested, MAP([1], ['x']) AS pairs"""


def test_json_is_one_exact_line_per_statement(lake):
    output = lake.run("query", "--format", "json", f"CREATE SCHEMA s; {AWKWARD}; SELECT 1 WHERE false").stdout
    empty, [row], none = [json.loads(line, parse_float=str) for line in output.splitlines()]
    assert empty == none == []
    assert row == {
        "text": 'a,"b"\né',
        "empty": "",
        "nothing": None,
        "id": 9007199254740993,
        "money": "12345678901234567890.12",
        "nan": "NaN",
        "day": "2026-01-02",
        "at": "2026-01-02T02:04:05.678Z",
        "nested": {"k": [1, None]},
        "pairs": {"1": "x"},
    }


@pytest.mark.parametrize(("name", "delimiter"), [("csv", ","), ("tsv", "\t")])
def test_delimited_text_reads_back_and_keeps_null_apart_from_empty(lake, name, delimiter):
    output = lake.run("query", "--format", name, AWKWARD).stdout.decode()
    [row] = csv.DictReader(io.StringIO(output), delimiter=delimiter)
    assert (row["text"], row["id"], json.loads(row["nested"])) == ('a,"b"\né', "9007199254740993", {"k": [1, None]})
    assert f'{delimiter}""{delimiter}{delimiter}9007' in output


def test_the_other_formats(lake):
    sql = "SELECT 'a|b' AS t, 1 AS n, 1 AS n, '=1+1' || chr(27) AS f"
    output = {name: lake.run("query", "--format", name, sql).stdout for name in ("parquet", "arrow", "jsonl")}
    expected = [{"t": "a|b", "n": 1, "n_1": 1, "f": "=1+1\x1b"}]
    assert pq.read_table(io.BytesIO(output["parquet"])).to_pylist() == expected
    assert pa.ipc.open_file(output["arrow"]).read_all().to_pylist() == [json.loads(output["jsonl"])] == expected
    assert "| a\\|b | 1 | 1 |" in lake.run("query", "--format", "markdown", sql).stdout.decode()
    assert "│ a|b │ 1 │   1 │ =1+1\\u{1b} │" in lake.run("query", sql).stdout.decode()
    assert ",\"'=1+1" in lake.run("query", "--format", "spreadsheet", sql).stdout.decode()
    assert "several queries" in lake.fail("query", "--format", "parquet", "SELECT 1; SELECT 2")


def test_copy_replaces_a_file_only_on_success(lake, tmp_path):
    path = tmp_path / "out" / "rows.csv"
    path.parent.mkdir()
    lake.run("query", f"SELECT 1 AS n INTO OUTFILE '{path}' FORMAT CSVWithNames")
    assert "Divide by zero" in lake.error(f"COPY (SELECT 1 // (50000 - value) FROM range(99999)) TO '{path}'")
    assert (path.read_text(), list(path.parent.iterdir())) == ("n\n1\n", [path])


def test_a_script_stops_at_its_first_failure(lake):
    done = lake.attempt("query", "--format", "json", "--stats", "-- first\nSELECT 1 AS a;\nSELECT b; SELECT 3")
    assert (done.returncode, done.stdout) == (1, b'[{"a":1}]\n')
    stats, *error = done.stderr.splitlines()
    figures = "elapsed_ms rows requests bytes_fetched files_read files_pruned peak_memory_bytes spilled_bytes"
    assert set(json.loads(stats)) == set(figures.split())
    assert error == ["Error: There is no column b (line 3, column 8)", "  SELECT b; SELECT 3", "         ^"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_script_as_editors_save_it(lake, tmp_path, encoding):
    (tmp_path / "q.sql").write_bytes("-- a; b\r\nSELECT 'é;' AS x;\r\n".encode(encoding))
    assert lake.run("query", "--format", "csv", "-f", tmp_path / "q.sql").stdout.decode() == "x\né;\n"
    assert "save it as UTF-8" in lake.fail("query", stdin="SELECT 'é'".encode("cp1252"))
    assert "LF or CRLF" in lake.fail("query", stdin=b"SELECT 1 -- one\r+ 1")


@pytest.mark.parametrize(
    ("sql", "words"),
    [
        ("SELECT " + "(" * 5000 + "1" + ")" * 5000, "200 levels"),
        ("SELECT " + "1 + " * 500_000 + "1", "2000 operators"),
        (" UNION ALL ".join(["SELECT 1"] * 5000), "2000 operators"),
        ("SELECT " + "NOT " * 5000 + "true", "2000 operators"),
        ("SELECT " + "max_by(" * 40 + "1" + ", 1)" * 40, "too large"),
    ],
    ids=range(5),
)
def test_sql_past_a_limit_is_refused(lake, sql, words):
    assert words in lake.fail("query", stdin=sql.encode())
