"""Random joins, subqueries and filters, which Lakelens reorders, give DuckDB's answers."""

import random

import duckdb
import pytest

SIZES = {"small": 12, "medium": 150, "large": 900}
FILTERS = [
    "{t}.n > 3",
    "{t}.n IS NULL",
    "{t}.tag = 'label number 1'",
    "{t}.tag IS NULL",
    "coalesce({t}.tag, '') NOT LIKE '%2'",
    "{t}.tag NOT IN ('label number 0', '')",
    "({t}.n < 2 OR {t}.tag = '')",
    "{t}.n < 7 AND 12 % nullif({t}.n, 0) = 0",
    "{t}.id BETWEEN 5 AND 11",
]


def rows_of(size):
    tag = "CASE WHEN i % 7 = 0 THEN NULL WHEN i % 7 = 1 THEN '' ELSE 'label number ' || (i % 3) END"
    return f"SELECT i AS id, nullif(i * 7 % 41, 3) AS link, nullif(i * 5 % 9, 8) AS n, {tag} AS tag FROM range({size}) r(i)"


def random_source(chance):
    table, other = chance.choice([*SIZES]), chance.choice([*SIZES])
    derived = [
        f"SELECT link AS id, id AS link, n, tag FROM {table}",
        f"SELECT id, link, n, tag FROM {table} UNION ALL SELECT link, id, n, tag FROM small",
        f"SELECT link AS id, max(id) AS link, count(n) AS n, min(tag) AS tag FROM {table} GROUP BY 1",
        f"SELECT DISTINCT n AS id, link, n, tag FROM {table}",
        f"FROM {table} ORDER BY link, id LIMIT 20",
        f"SELECT id, row_number() OVER (PARTITION BY n ORDER BY id) AS link, n, tag FROM {table}",
        f"SELECT link AS id, n AS link, count(*) AS n, min(tag) AS tag FROM {table} GROUP BY ROLLUP (link, n)",
        f"SELECT b.id, a.link, b.n, a.tag FROM {table} a JOIN {other} b ON a.id = b.link",
    ]
    return f"({chance.choice(derived)})" if chance.random() < 0.3 else table


def random_query(chance):
    names = [f"t{number}" for number in range(chance.randint(2, 4))]
    joined = f"{random_source(chance)} t0"
    for place, name in enumerate(names[1:], 1):
        kind = chance.choice(["", "", "", "", "LEFT", "RIGHT", "FULL"])
        joined += f" {kind} JOIN {random_source(chance)} {name} ON {name}.id = {chance.choice(names[:place])}.link"
    tests = ["true"] + [chance.choice(FILTERS).format(t=chance.choice(names)) for _ in range(chance.randint(0, 2))]
    for _ in range(chance.randint(0, 2)):
        inner = f"FROM {chance.choice([*SIZES])} s WHERE {chance.choice(FILTERS).format(t='s')}"
        one, other, negation = chance.choice(names), chance.choice(names), chance.choice(["", "", "NOT"])
        subqueries = [
            f"{one}.link {negation} IN (SELECT s.id {inner})",
            f"{one}.id NOT IN (SELECT s.{chance.choice(['id', 'link'])} {inner})",
            f"{one}.id {negation} IN (SELECT s.link {inner} GROUP BY 1 HAVING count(*) > 1)",
            f"{one}.n >= (SELECT count(s.n) {inner} AND s.id = {other}.link)",
            f"({one}.n = 1 OR {one}.link {negation} IN (SELECT s.link {inner}))",
            f"{negation} EXISTS (SELECT 1 {inner} AND s.id = {one}.link AND s.n <> {other}.n)",
        ]
        tests.append(chance.choice(subqueries))
    if chance.random() < 0.15:
        low, high = chance.choice(names), chance.choice(names)
        return f"SELECT min({low}.id), max({high}.link) FROM {joined} WHERE {' AND '.join(tests)}"
    if chance.random() < 0.3:
        keys = [f"{name}.{column}" for name in names for column in ("id", "link")]
        chance.shuffle(keys)
        listed = ", ".join(keys)
        return f"SELECT {listed} FROM {joined} WHERE {' AND '.join(tests)} ORDER BY {listed} LIMIT 3"
    sums = ", ".join(f"sum({name}.id), count({name}.tag)" for name in names)
    return f"SELECT count(*), {sums} FROM {joined} WHERE {' AND '.join(tests)}"


@pytest.mark.parametrize("seed", range(2))
def test_random_joins_give_duckdbs_answers(lake, seed):
    chance = random.Random(seed)
    tables = [f"CREATE TABLE {name} AS {rows_of(size)}" for name, size in SIZES.items()]
    queries = [random_query(chance) for _ in range(60)]
    duck = duckdb.connect()
    duck.execute(";".join(tables))
    lake.run("query", ";".join(tables))
    for query, rows in zip(queries, lake.results(";".join(queries)), strict=True):
        assert [tuple(row.values()) for row in rows] == duck.execute(query).fetchall(), query


@pytest.mark.parametrize(
    ("outer", "inner", "is_plain"),
    [
        ("medium", "id FROM small", True),
        ("(SELECT b.id FROM medium a JOIN large b ON a.link = b.id)", "id FROM small WHERE n > 1", True),
        ("medium", "link FROM large", False),
        ("(SELECT link AS id, id AS link FROM medium)", "id FROM small", False),
        ("(SELECT b.id FROM large a LEFT JOIN medium b ON a.id = b.id)", "id FROM small", False),
        ("medium", "b.id FROM large a LEFT JOIN small b ON a.id = b.id", False),
        ("medium", "added FROM small", False),
    ],
)
def test_not_in_is_a_plain_anti_join_only_where_no_key_can_be_null(lake, outer, inner, is_plain):
    tables = [f"CREATE TABLE {name} AS {rows_of(size)}" for name, size in SIZES.items()]
    script = ";".join([*tables, "ALTER TABLE small ADD COLUMN added bigint"])
    query = f"SELECT count(*) FROM {outer} t WHERE id NOT IN (SELECT {inner})"
    *_, plan, [counted] = lake.results(f"{script}; EXPLAIN {query}; {query}")
    assert tuple(counted.values()) == duckdb.connect().execute(f"{script}; {query}").fetchone()
    assert ("null_aware" not in str(plan)) == is_plain
