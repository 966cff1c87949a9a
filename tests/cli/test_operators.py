"""What Lakelens computes its own way gives DuckDB's answers, over many batches, with much memory and with little."""

import json
from collections import Counter

import duckdb
import pytest

TABLE = """CREATE TABLE t AS SELECT i AS id, nullif(i * 7919 % 30011, 5) - 15000 AS many, (i % 9)::int AS few,
    CASE WHEN i % 97 > 0 THEN DATE '1969-06-01' + (i % 400 + i // 100)::int END AS day,
    DATE '2024-01-01' + (i % 900)::int AS since, i // 30000 AS part,
    CASE WHEN i % 11 > 0 THEN 'a long label ' || (i % 7) END AS tag,
    CASE WHEN i % 7 > 0 THEN i % 13 END AS sparse FROM range(70000) r(i)"""
DISTINCTS = [
    "SELECT tag, count(DISTINCT many) FROM t GROUP BY tag",
    "SELECT tag, count(*), count(DISTINCT few), count(DISTINCT day), max(id) FROM t WHERE id > 99 GROUP BY tag",
    "SELECT tag, count(DISTINCT sparse), count(DISTINCT many) FILTER (WHERE sparse > 6) FROM t GROUP BY tag",
    "SELECT few, tag, count(DISTINCT many % 1000) + 1 AS n FROM t GROUP BY ALL HAVING count(DISTINCT day) > 1",
    "SELECT n, count(*) FROM (SELECT count(DISTINCT sparse) AS n FROM t GROUP BY id // 2 + id % 3) GROUP BY n",
    "SELECT n, count(*) FROM (SELECT count(DISTINCT sparse) AS n FROM t GROUP BY id) GROUP BY n",
    "SELECT count(DISTINCT id) FROM t GROUP BY id > 5",
    "SELECT few, count(DISTINCT day::timestamp) FROM t WHERE many % 2 = 7 GROUP BY few",
]
OTHER_DISTINCTS = [
    "SELECT count(DISTINCT many), count(*) FROM t",
    "SELECT 1 AS one, count(DISTINCT many) FROM t WHERE few = 3 GROUP BY few",
    "SELECT few, count(DISTINCT many), count(DISTINCT tag) FROM t GROUP BY few",
    "SELECT few, count(DISTINCT sparse), sum(DISTINCT sparse) FROM t GROUP BY few",
    "SELECT few, count(DISTINCT sparse) FROM t GROUP BY ROLLUP (few)",
    "SELECT few, count(DISTINCT CASE WHEN id % 2 = 0 THEN few ELSE sparse / 4 END) FROM t GROUP BY few",
    "SELECT b.few, count(DISTINCT a.sparse) FROM t a JOIN t b ON a.id = b.many GROUP BY b.few",
]
DAYS = [
    "SELECT year(day) AS y, dayofweek(day) AS d, count(*), max(strftime(day, '%d.%m')) FROM t GROUP BY 1, 2",
    "SELECT coalesce(strftime(day, '%Y-%m'), 'none') AS m, sum(month(day) * few) FROM t GROUP BY 1",
    "SELECT id, date_trunc('week', day)::date::text AS w, CASE WHEN few > 3 THEN day(day) END FROM t WHERE id % 3 = 0",
    "SELECT sum(100 // (day(day) - 15)) FROM t WHERE day(day) <> 15",
    """SELECT max(day + INTERVAL 1 MONTH)::date::text, sum(date_diff('month', DATE '1970-01-05', day)),
        sum(date_diff(['month', 'Days', 'quarter', 'hour', 'year'][few], day, day + many::int)) FROM t""",
    "SELECT year(b.day), count(*) FROM t a LEFT JOIN t b ON a.many = b.id GROUP BY 1",
]
LISTS = [
    "SELECT few, array_agg(sparse ORDER BY tag DESC NULLS FIRST, many, id), count(*) FROM t GROUP BY few",
    "SELECT id // 5 AS k, string_agg(tag, ', ' ORDER BY id DESC) FILTER (WHERE few < 4) FROM t GROUP BY 1",
    "SELECT few, string_agg(left(tag, (id % 2)::int), '|' ORDER BY -id), list(id ORDER BY id)[2] FROM t GROUP BY few",
    "SELECT array_agg(id ORDER BY many DESC, id) FILTER (WHERE few = 1), string_agg(tag ORDER BY id) FROM t",
    "SELECT array_agg(id ORDER BY day) AS a, string_agg(tag, '' ORDER BY id) AS b FROM t WHERE many % 2 = 7",
    "SELECT few, list({'n': id} ORDER BY id DESC), count(DISTINCT tag) FROM t WHERE id < 99 GROUP BY ROLLUP (few)",
]
FIRSTS = [
    "SELECT many, arg_max(tag, id), arg_min([id, sparse], -id / 3 + 9000), count(*) FROM t GROUP BY many",
    "SELECT few, arg_max(repeat(tag, 9) || id, id::decimal(20, 2)), arg_min({'n': id}, -id) FROM t GROUP BY few",
    "SELECT id // 4 AS k, first(tag ORDER BY nullif(id, id // 4 * 4 + 1) DESC NULLS FIRST) FROM t GROUP BY 1",
    "SELECT id // 2 AS k, first(id ORDER BY sparse) FILTER (WHERE sparse > 3 OR few = 1) FROM t GROUP BY 1",
    "SELECT DISTINCT ON (many) many, id, tag FROM t ORDER BY many, id DESC",
    "SELECT tag, few, arg_min(since::text, since) FROM t WHERE id % 5 < 3 GROUP BY CUBE (tag, few)",
    "SELECT few, arg_max(tag, id) FROM t WHERE many % 2 = 7 GROUP BY ROLLUP (few)",
]
ROLLUPS = [
    "SELECT tag, few, grouping(tag, few), count(*), sum(many), min(day)::text FROM t GROUP BY ROLLUP (1, 2)",
    "SELECT tag, sparse + 1, count(*) FILTER (WHERE few = 2), median(id) FROM t GROUP BY CUBE (1, 2)",
    "SELECT tag, few, count(*) FROM t GROUP BY GROUPING SETS ((tag, few), (few), (few), (), ())",
    "SELECT tag, count(*), sum(id) FROM t WHERE many % 2 = 7 GROUP BY ROLLUP (tag)",
    "SELECT n, count(*) FROM (SELECT count(*) AS n FROM t GROUP BY few, ROLLUP (tag, many)) GROUP BY n",
]
FRAMES = [
    f"""FROM (SELECT id, sum(sparse) OVER w AS a, count(tag) OVER w AS b, count(*) OVER w AS c, avg(few / 2) OVER w AS d,
        sum(many / 4) OVER w AS e, (sum(many::decimal(9, 2)) OVER w * 100)::bigint AS f {extra}
        FROM t WINDOW w AS ({window})) WHERE id % 20 = 0"""
    for window, extra in [
        ("ORDER BY id ROWS 2 PRECEDING", ""),
        ("ORDER BY id DESC ROWS UNBOUNDED PRECEDING", ""),
        ("PARTITION BY tag, few ORDER BY id ROWS 900 PRECEDING", ""),
        ("PARTITION BY day ORDER BY many, id ROWS UNBOUNDED PRECEDING", ""),
        ("ORDER BY many", ""),
        ("ORDER BY part", ""),
        ("PARTITION BY tag ORDER BY sparse DESC", ""),
        ("PARTITION BY few ORDER BY id", ", sum(id) OVER (PARTITION BY few ORDER BY id ROWS 1 PRECEDING) AS g"),
        (
            "PARTITION BY day ORDER BY id",
            ", first_value(sparse) OVER w AS g, first_value(tag IGNORE NULLS) OVER w AS h",
        ),
        ("PARTITION BY day ORDER BY id", ", lag(tag) OVER w AS g, lead(many, 3) OVER w AS h, lag(id, -2) OVER w AS i"),
        (
            "PARTITION BY day ORDER BY id",
            ", lag(NULL) OVER w AS g, lead(many, 1, 7) OVER w AS h, lag(id, 0) OVER w AS i",
        ),
        ("PARTITION BY day ORDER BY id", ", lag(many) OVER (PARTITION BY day ORDER BY id DESC) AS g"),
        ("PARTITION BY sparse ORDER BY id ROWS 0 PRECEDING", ""),
        ("PARTITION BY tag ORDER BY id ROWS 3 PRECEDING", ", sum(id) FILTER (WHERE few = 1) OVER w AS g"),
    ]
]
# A column is packed once it has been read, so each runs twice.
FILTERS = 2 * [
    f"SELECT count(*), sum(id) FROM t WHERE {test}"
    for test in ("few % 4 <> 1", "few IN (0, 2, 8, 11)", "month(day) = 3", "month(since) = 3", "sparse % 2 = 0")
]
KINDS = {
    "distinct": DISTINCTS + OTHER_DISTINCTS,
    "days": DAYS,
    "filters": FILTERS,
    "firsts": FIRSTS,
    "lists": LISTS,
    "rollups": ROLLUPS,
    "frames": FRAMES,
}


def plan(lake, sql, limit="8GiB"):
    return lake.run("query", "--format", "csv", "--memory-limit", limit, f"EXPLAIN {sql}").stdout.decode()


@pytest.fixture
def table(lake):
    lake.run("query", TABLE)


@pytest.mark.parametrize("kind", KINDS)
def test_answers_are_duckdbs(lake, table, kind):
    duck, queries = duckdb.connect(), KINDS[kind]
    duck.execute(TABLE)
    for limit in ("24MiB", "8GiB"):
        done = lake.run("query", "--format", "json", "--memory-limit", limit, ";".join(queries))
        for sql, line in zip(queries, done.stdout.splitlines(), strict=True):
            found = Counter(repr(tuple(row.values())) for row in json.loads(line))
            expected = Counter(map(repr, duck.execute(sql).fetchall()))
            assert [str(list(rows)[:2])[:300] for rows in (found - expected, expected - found)] == ["[]"] * 2, sql


def test_plans_take_the_faster_way(lake, table):
    ways = {"count_distinct(": DISTINCTS, "by_day(": DAYS, "sorted(": LISTS, "first_by(": FIRSTS}
    for function, queries in ways.items():
        assert [sql for sql in queries if function not in plan(lake, sql)] == []


def test_only_rows_that_fit_are_counted_in_memory(lake, table):
    lake.run("query", "INSERT INTO t SELECT * REPLACE (-1 - id AS id) FROM t LIMIT 1000")
    sql = "SELECT few, count(DISTINCT many), count(DISTINCT day) FROM t {} GROUP BY few"
    assert "count_distinct" not in plan(lake, sql.format(""), "16MiB")
    assert "count_distinct" in plan(lake, sql.format("WHERE id < 0"), "16MiB")
    assert lake.stats(sql.format("WHERE id < 0"))["files_pruned"] == lake.stats("FROM t WHERE id < 0")["files_pruned"]
