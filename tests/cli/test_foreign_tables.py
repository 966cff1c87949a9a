"""Tables that Spark, Trino, Flink, Athena and others wrote. They are other projects' data, kept outside."""

import json
import os
import uuid
from pathlib import Path

import pyarrow.parquet as pq
import pytest

FOLDER = Path(os.environ.get("LAKELENS_FOREIGN_TABLES") or Path(__file__).parents[3] / "shared" / "iceberg-tables")
CASES = {case["name"]: case for case in json.loads((FOLDER / "cases.json").read_text())} if FOLDER.exists() else {}

pytestmark = pytest.mark.skipif(not CASES, reason=f"no tables from other engines in {FOLDER}")


def scan(name):
    return f"iceberg_scan('{FOLDER / name / CASES[name]['metadata']}')"


def comparable(table):
    def cell(value):
        return value.bytes if isinstance(value, uuid.UUID) else value

    def nested(value):
        if isinstance(value, dict):
            return {key: nested(inner) for key, inner in value.items()}
        return [nested(inner) for inner in value] if isinstance(value, list | tuple) else cell(value)

    return table.column_names, sorted(repr(nested(row)) for row in table.to_pylist())


@pytest.mark.parametrize("name", CASES or ["none"])
def test_rows_and_count_match(lake, name):
    expected = pq.read_table(FOLDER / name / "expected.parquet")
    assert comparable(lake.arrow(f"SELECT * FROM {scan(name)}")) == comparable(expected)
    assert lake.column(f"SELECT count(*) FROM {scan(name)}") == [expected.num_rows]


@pytest.mark.parametrize("name", CASES or ["none"])
def test_each_columns_statistics_agree_with_its_rows(lake, name):
    """Finds each column's extremes and NULLs with and without the bounds that the writer recorded."""
    expected = pq.read_table(FOLDER / name / "expected.parquet")
    queries = []
    for column in (f'"{field.name}"' for field in expected.schema if field.type.num_fields == 0):
        queries.append(f"SELECT count({column}) AS n, min({column}) AS low, max({column}) AS high FROM t")
        queries.append(f"SELECT count(*) FROM t WHERE {column} IS NULL")
        queries.append(f"SELECT {column} FROM t ORDER BY 1 DESC LIMIT 1")
        queries.append(f"SELECT count(*) FROM t JOIN (SELECT min({column}) AS low FROM t) ON {column} = low")
    script = ";".join([f"CREATE TEMP VIEW t AS FROM {scan(name)}", *queries])
    assert lake.results(script) == lake.results(f"SET use_statistics = false; {script}")[1:]
