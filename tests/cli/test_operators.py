"""What Lakelens computes its own way gives DuckDB's answers, over many batches, with much memory and with little."""

import json
from collections import Counter

import duckdb
import pytest

TABLE = """CREATE TABLE t AS SELECT i AS id, nullif(i * 7919 % 30011, 5) - 15000 AS many, (i % 9)::int AS few,
    CASE WHEN i % 97 > 0 THEN DATE '1969-06-01' + (i % 400 + i // 100)::int END AS day,
    DATE '2024-01-01' + (i % 900)::int AS since, i // 30000 AS part,
    CASE WHEN i % 11 > 0 THEN 'a long label ' || (i % 7) END AS tag,
    CASE WHEN i % 7 > 0 THEN i % 13 END AS sparse,
    'one of many labels: ' || nullif(i * 7919 % 50021, 3) AS label FROM range(70000) r(i)"""
DISTINCTS = [
    "SELECT tag, count(DISTINCT many) FROM t GROUP BY tag",
    "SELECT tag, count(*), count(DISTINCT few), count(DISTINCT day), max(id) FROM t WHERE id > 99 GROUP BY tag",
    "SELECT tag, count(DISTINCT sparse), count(DISTINCT many) FILTER (WHERE sparse > 6) FROM t GROUP BY tag",
    "SELECT few, tag, count(DISTINCT many % 1000) + 1 AS n FROM t GROUP BY ALL HAVING count(DISTINCT day) > 1",
    "SELECT n, count(*) FROM (SELECT count(DISTINCT sparse) AS n FROM t GROUP BY id // 2 + id % 3) GROUP BY n",
    "SELECT n, count(*) FROM (SELECT count(DISTINCT sparse) AS n FROM t GROUP BY id) GROUP BY n",
    "SELECT count(DISTINCT id) FROM t GROUP BY id > 5",
    "SELECT few, count(DISTINCT day::timestamp) FROM t WHERE many % 2 = 7 GROUP BY few",
    "SELECT count(DISTINCT many), count(*), count(DISTINCT day) FILTER (WHERE few = 2), count(DISTINCT sparse) FROM t",
    "SELECT count(DISTINCT many) FROM t WHERE many % 2 = 7",
]
OTHER_DISTINCTS = [
    "SELECT count(DISTINCT many * 1000003), count(*) FROM t",
    "SELECT 1 AS one, count(DISTINCT many) FROM t WHERE few = 3 GROUP BY few",
    "SELECT few, count(DISTINCT many), count(DISTINCT tag) FROM t GROUP BY few",
    "SELECT few, count(DISTINCT sparse), sum(DISTINCT sparse) FROM t GROUP BY few",
    "SELECT few, count(DISTINCT sparse) FROM t GROUP BY ROLLUP (few)",
    "SELECT few, count(DISTINCT CASE WHEN id % 2 = 0 THEN few ELSE sparse / 4 END) FROM t GROUP BY few",
    "SELECT b.few, count(DISTINCT a.sparse) FROM t a JOIN t b ON a.id = b.many GROUP BY b.few",
]
SEVERAL_READS = [
    "SELECT count(*), count(DISTINCT many), count(DISTINCT tag), max(tag) FROM t WHERE id % 3 > 0",
    "SELECT count(DISTINCT tag), count(DISTINCT day), sum(DISTINCT sparse) FILTER (WHERE few = 2) FROM t",
    "SELECT tag, sparse, count(DISTINCT few::text), count(*) FILTER (WHERE id < 9), median(id) FROM t GROUP BY 1, 2",
    "SELECT count(DISTINCT tag), count(*), sum(id), count(DISTINCT tag || 'x') FROM t WHERE many % 2 = 7",
    "SELECT tag, count(DISTINCT tag), count(DISTINCT few) FROM t GROUP BY tag HAVING count(*) > 9000",
]
ONE_READ = [
    "SELECT count(DISTINCT tag), count(DISTINCT few) FROM t WHERE random() < 0.5",
    "SELECT count(DISTINCT part), count(DISTINCT few) FROM (FROM t LIMIT 69999)",
]
TEXT_GROUPS = [
    f"""SELECT count(*), sum(n * hash), max(mean), max(least) FROM (SELECT count(*) AS n, sum(id) % 999 AS hash,
        avg(few) AS mean, min(tag) AS least FROM t GROUP BY {keys})"""
    for keys in ("label", "label, day, id % 2 = 0", "tag, many", "tag, few / 2", "ROLLUP (label, few)")
]
SLOTS = [
    f"""SELECT count(*), sum(n * hash), max(mean), max(least), sum(odd) FROM (SELECT count(*) AS n, sum(id) % 999 AS hash,
        avg(few) AS mean, min(tag) AS least, count(*) FILTER (WHERE sparse % 2 = 1) AS odd FROM t GROUP BY {keys})"""
    for keys in (
        "many",
        "id // 3 * 99",
        "-id // 3, few < 5",
        "day, sparse",
        "tag, few::tinyint, part",
        "since::timestamp, tag",
        "(sparse - 9)::decimal(20, 1), few / 2",
        "CASE WHEN id > 50000 THEN id * 99991 ELSE few END",
        "CASE WHEN id > 30000 THEN sparse END, tag || few",
    )
]
# Each side has enough rows to be numbered.
PAIRS = [
    f"SELECT count(*), sum(a.id), {sums} FROM t a {kind} JOIN (FROM t WHERE part < 2) b ON {keys}"
    for kind, sums in [(kind, "sum(b.id), max(b.tag)") for kind in ("", "LEFT", "RIGHT", "FULL")]
    + [(kind, "max(a.tag)") for kind in ("SEMI", "ANTI")]
    for keys in (
        "a.many = b.many AND a.sparse = b.few",
        "a.id + 900 = b.id AND a.since = b.since AND a.few = b.few AND a.sparse < b.sparse",
        "a.day::timestamp = b.day::timestamp AND a.many = -b.many",
    )
] + [
    "SELECT count(*) FROM t a JOIN t b ON a.many IS NOT DISTINCT FROM b.many AND a.sparse IS NOT DISTINCT FROM b.sparse",
    "SELECT count(*) FROM t a JOIN t b ON a.id * 99999999999 = b.id * 99999999999 AND a.id * 99999 = b.id * 99999",
]
PAGES = [
    f"SELECT id, tag FROM t ORDER BY {keys} LIMIT 9 OFFSET {offset}"
    for offset in (4100, 9000, 69995)
    for keys in (
        "many, id",
        "id DESC",
        "tag DESC, id",
        "tag NULLS FIRST, id DESC",
        "day DESC NULLS FIRST, id",
        "nullif(few, 0) / 4 - 1, -id",
        "CASE WHEN id % 30 = 0 THEN many END, id",
        "[few, id % 13] DESC, id",
    )
]
JOINS = [
    f"""SELECT a.few, count(*), count(b.id), sum(b.id), max(b.tag)
        FROM (SELECT t.* FROM t, range(5)) a {kind} JOIN (SELECT t.* FROM t, range(4)) b
        ON a.many = b.many AND b.day BETWEEN a.day AND a.day + INTERVAL 70 DAY GROUP BY 1"""
    for kind in ("", "FULL")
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
TEXTS = [
    "SELECT regexp_extract(tag, 'label (.)', 1) AS a, upper(tag) AS b, lower(tag), count(*) FROM t GROUP BY ALL",
    "SELECT CASE WHEN tag LIKE '%3' THEN 'x' WHEN tag IS NULL THEN 'y' ELSE md5(tag) END, count(*) FROM t GROUP BY 1",
    "SELECT id, string_split(tag, ' ')[3:4], replace(label, '1', ''), coalesce(reverse(tag), '') FROM t WHERE few = 1",
    "SELECT sum(100 // (split_part(tag, ' ', 4)::int - 3)), max(upper(label)) FROM t WHERE id % 7 <> 3",
    "SELECT max(CASE WHEN id % 7 <> 3 THEN 100 // (split_part(tag, ' ', 4)::int - 3) END) FROM t",
    "SELECT few, array_agg(DISTINCT upper(tag) ORDER BY upper(tag)), count(DISTINCT lower(tag)) FROM t GROUP BY few",
    "SELECT upper(b.tag), count(*) FROM t a LEFT JOIN t b ON a.many = b.id AND lower(a.tag) < upper(b.tag) GROUP BY 1",
]
BANDS = [
    f"SELECT {keys}, count(*), sum(id), count(DISTINCT few) FROM t GROUP BY ALL"
    for keys in (
        "CASE WHEN many < 0 THEN 'low' WHEN many < 9000 THEN 'a name that is long' ELSE 'high' END",
        "CASE WHEN sparse > 9 THEN 'a' WHEN tag LIKE '%3' THEN NULL WHEN day IS NULL OR few IN (1, 2) THEN 'a' END",
        "part, CASE WHEN few BETWEEN 2 AND 4 THEN '' ELSE 'b' END AS a, CASE WHEN many > id THEN 'c' END AS b",
    )
]
TOP_GROUPS = [
    "SELECT CASE WHEN few < 3 THEN 'z' WHEN few < 6 THEN 'm' ELSE 'a' END FROM t GROUP BY 1 ORDER BY 1 LIMIT 2",
    "SELECT -few AS few FROM t GROUP BY t.few ORDER BY 1 LIMIT 2",
    "SELECT few, count(*) OVER () FROM t GROUP BY few ORDER BY few LIMIT 2",
    "SELECT few, max(id) AS last, count(*) OVER () FROM t GROUP BY few ORDER BY last DESC LIMIT 2",
]
NO_BANDS = [
    "SELECT CASE WHEN few = 0 THEN 'none' WHEN 9 // few > 2 THEN 'some' END, count(*) FROM t GROUP BY 1",
    "SELECT CASE WHEN few = 0 THEN 'none' ELSE tag END, count(*) FROM t GROUP BY 1",
    "SELECT CASE WHEN few = 0 THEN 'none' END AS k, part, count(*) FROM t GROUP BY ROLLUP (1, 2)",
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
        ("ORDER BY tag, few", ", rank() OVER w AS g, dense_rank() OVER w AS h"),
        ("PARTITION BY tag ORDER BY part", ", rank() OVER w AS g, dense_rank() OVER w AS h"),
        ("PARTITION BY day ORDER BY id DESC", ", row_number() OVER w AS g, rank() OVER (PARTITION BY day) AS h"),
        ("PARTITION BY tag ORDER BY part", ", rank() OVER w AS g, max(few) OVER w AS h, dense_rank() OVER w AS i"),
        ("ORDER BY id", ", row_number() OVER (ORDER BY id DESC) AS g"),
        ("PARTITION BY id % 5 ORDER BY -id", ", row_number() OVER w AS g"),
        ("PARTITION BY sparse ORDER BY id ROWS 0 PRECEDING", ""),
        ("PARTITION BY tag ORDER BY id ROWS 3 PRECEDING", ", sum(id) FILTER (WHERE few = 1) OVER w AS g"),
    ]
]
SPANS = [
    f"""FROM (SELECT id, sum(sparse) OVER w AS a, count(tag) OVER w AS b, avg(few / 2) OVER w AS c, max(tag) OVER w AS d,
        min(sparse / 4) OVER w AS e, max(many) OVER w AS f FROM t WINDOW w AS ({window})) WHERE id % 20 = 0"""
    for window in (
        "PARTITION BY day",
        "PARTITION BY many ORDER BY few",
        "PARTITION BY tag ORDER BY sparse DESC RANGE BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING",
        "PARTITION BY day ORDER BY id ROWS BETWEEN 2 PRECEDING AND 3 FOLLOWING",
        "PARTITION BY day ORDER BY id DESC ROWS BETWEEN 9 PRECEDING AND 4 PRECEDING",
        "PARTITION BY day ORDER BY id ROWS BETWEEN 2 FOLLOWING AND 70 FOLLOWING",
        "PARTITION BY many ORDER BY id ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING",
        "ORDER BY many, id ROWS BETWEEN 1 PRECEDING AND 1 FOLLOWING",
        "ORDER BY many RANGE BETWEEN 3 PRECEDING AND 1 FOLLOWING",
        "PARTITION BY day ORDER BY sparse DESC NULLS FIRST RANGE BETWEEN 1 FOLLOWING AND 4 FOLLOWING",
        "PARTITION BY day ORDER BY sparse RANGE BETWEEN 5 PRECEDING AND 2 PRECEDING",
        "PARTITION BY few, tag ORDER BY day RANGE BETWEEN INTERVAL 30 DAY PRECEDING AND CURRENT ROW",
        "PARTITION BY few, tag ORDER BY day DESC RANGE BETWEEN CURRENT ROW AND INTERVAL 1 MONTH FOLLOWING",
    )
]
# A column is packed once it has been read, so each runs twice.
FILTERS = 2 * [
    f"SELECT count(*), sum(id) FROM t WHERE {test}"
    for test in (
        *("few % 4 <> 1", "few IN (0, 2, 8, 11)", "month(day) = 3", "month(since) = 3", "sparse % 2 = 0"),
        *("label LIKE '%77%'", "label NOT LIKE '%: 4_7%1' AND few > 0", "label LIKE '%1one%'", "label ILIKE '%S: 12%'"),
    )
]
KINDS = {
    "distinct": DISTINCTS + OTHER_DISTINCTS + SEVERAL_READS + ONE_READ,
    "text groups": TEXT_GROUPS,
    "slots": SLOTS,
    "pairs": PAIRS,
    "pages": PAGES,
    "joins": JOINS,
    "days": DAYS,
    "filters": FILTERS,
    "bands": BANDS + NO_BANDS,
    "top groups": TOP_GROUPS,
    "firsts": FIRSTS,
    "lists": LISTS,
    "rollups": ROLLUPS,
    "texts": TEXTS,
    "spans": SPANS,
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
    ways = {"count_distinct(": DISTINCTS, "by_day(": DAYS, "by_text(": TEXTS, "sorted(": LISTS, "first_by(": FIRSTS}
    for function, queries in (ways | {"band(": BANDS}).items():
        assert [sql for sql in queries if function not in plan(lake, sql)] == []
    assert [sql for sql in SEVERAL_READS + ONE_READ if "UnionExec" in plan(lake, sql)] == SEVERAL_READS


def test_a_join_on_two_keys_skips_the_files_that_either_rules_out(lake):
    rows = "SELECT value // 50000 AS p, value % 50000 AS k FROM range(400000)"
    lake.run("query", f"CREATE TABLE a PARTITIONED BY (p) AS {rows}; CREATE TABLE b AS FROM ({rows}) WHERE p = 3")
    sql = "SELECT count(*) AS n FROM a JOIN b ON a.k = b.k AND a.p = b.p"
    assert (lake.results(sql), lake.stats(sql)["files_pruned"]) == ([[{"n": 50000}]], 7)


def test_explain_analyze_counts_the_rows_of_our_own_operators(lake, table):
    steps = plan(lake, "ANALYZE SELECT few, count(*) FROM t GROUP BY few ORDER BY 2").splitlines()
    own = [step for step in steps if "Sort" in step or "mode=Final" in step or "mode=Single" in step]
    assert len(own) >= 2 and all("output_rows=9," in step for step in own), steps


@pytest.mark.parametrize("size", [200, 5000])
def test_a_sample_takes_the_rows_of_every_file_alike(lake, size):
    lake.run("query", "CREATE TABLE s PARTITIONED BY (p) AS SELECT value // 20000 AS p FROM range(400000)")
    done = lake.run("query", "--format", "json", f"SELECT p FROM s ORDER BY random() LIMIT {size}")
    counts = Counter(row["p"] for row in json.loads(done.stdout))
    # Each of the 20 files is due a twentieth. Chance gives one a fifth less than once in 10^11 runs.
    assert counts.total() == size and max(counts.values()) < size / 5, counts


def test_only_rows_that_fit_are_counted_in_memory(lake, table):
    lake.run("query", "INSERT INTO t SELECT * REPLACE (-1 - id AS id) FROM t LIMIT 1000")
    sql = "SELECT few, count(DISTINCT many), count(DISTINCT day) FROM t {} GROUP BY few"
    assert "count_distinct" not in plan(lake, sql.format(""), "16MiB")
    assert "count_distinct" in plan(lake, sql.format("WHERE id < 0"), "16MiB")
    assert lake.stats(sql.format("WHERE id < 0"))["files_pruned"] == lake.stats("FROM t WHERE id < 0")["files_pruned"]
