"""Counts of distinct numbers give DuckDB's answers, whether they take one grouping in memory or two that can spill."""

import json
from collections import Counter

import duckdb
import pytest

TABLE = """CREATE TABLE t AS SELECT i AS id, nullif(i * 7919 % 30011, 5) - 15000 AS many, (i % 9)::int AS few,
    DATE '2024-01-01' + (i % 400)::int AS day, CASE WHEN i % 11 > 0 THEN 'a long label ' || (i % 7) END AS tag,
    CASE WHEN i % 7 > 0 THEN i % 13 END AS sparse FROM range(150000) r(i)"""
IN_MEMORY = [
    "SELECT tag, count(DISTINCT many) FROM t GROUP BY tag",
    "SELECT tag, count(*), count(DISTINCT few), count(DISTINCT day), max(id) FROM t WHERE id > 99 GROUP BY tag",
    "SELECT tag, count(DISTINCT sparse), count(DISTINCT many) FILTER (WHERE sparse > 6) FROM t GROUP BY tag",
    "SELECT few, tag, count(DISTINCT many % 1000) + 1 AS n FROM t GROUP BY ALL HAVING count(DISTINCT day) > 1",
    "SELECT n, count(*) FROM (SELECT count(DISTINCT sparse) AS n FROM t GROUP BY id // 2 + id % 3) GROUP BY n",
    "SELECT n, count(*) FROM (SELECT count(DISTINCT sparse) AS n FROM t GROUP BY id) GROUP BY n",
    "SELECT count(DISTINCT id) FROM t GROUP BY id > 5",
    "SELECT few, count(DISTINCT day::timestamp) FROM t WHERE many % 2 = 7 GROUP BY few",
]
OTHERS = [
    "SELECT count(DISTINCT many), count(*) FROM t",
    "SELECT 1 AS one, count(DISTINCT many) FROM t WHERE few = 3 GROUP BY few",
    "SELECT few, count(DISTINCT many), count(DISTINCT tag) FROM t GROUP BY few",
    "SELECT few, count(DISTINCT sparse), sum(DISTINCT sparse) FROM t GROUP BY few",
    "SELECT few, count(DISTINCT sparse) FROM t GROUP BY ROLLUP (few)",
    "SELECT few, count(DISTINCT CASE WHEN id % 2 = 0 THEN few ELSE sparse / 4 END) FROM t GROUP BY few",
    "SELECT b.few, count(DISTINCT a.sparse) FROM t a JOIN t b ON a.id = b.many GROUP BY b.few",
]


def plan(lake, sql, limit):
    return lake.run("query", "--format", "csv", "--memory-limit", limit, f"EXPLAIN {sql}").stdout.decode()


@pytest.fixture
def table(lake):
    lake.run("query", TABLE)


@pytest.mark.parametrize("limit", ["32MiB", "8GiB"])
def test_answers_are_duckdbs(lake, table, limit):
    duck, queries = duckdb.connect(), IN_MEMORY + OTHERS
    duck.execute(TABLE)
    done = lake.run("query", "--format", "json", "--memory-limit", limit, ";".join(queries))
    for sql, line in zip(queries, done.stdout.splitlines(), strict=True):
        rows = [tuple(row.values()) for row in json.loads(line)]
        assert Counter(rows) == Counter(duck.execute(sql).fetchall()), sql


def test_counts_by_group_take_one_grouping(lake, table):
    for sql in IN_MEMORY:
        assert "count_distinct" in plan(lake, sql, "8GiB"), sql


def test_only_rows_that_fit_are_counted_in_memory(lake, table):
    lake.run("query", "INSERT INTO t SELECT * REPLACE (-1 - id AS id) FROM t LIMIT 1000")
    sql = "SELECT few, count(DISTINCT many), count(DISTINCT day) FROM t {} GROUP BY few"
    assert "count_distinct" not in plan(lake, sql.format(""), "16MiB")
    assert "count_distinct" in plan(lake, sql.format("WHERE id < 0"), "16MiB")
    assert lake.stats(sql.format("WHERE id < 0"))["files_pruned"] == lake.stats("FROM t WHERE id < 0")["files_pruned"]
