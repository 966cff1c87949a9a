"""What is sent to a database gives the answer that Lakelens would have worked out from all its rows."""

import json
import math
import os
import random
import re

import pytest

from support.clickhouse import ClickHouse
from support.databases import Databases

SEED = int(os.environ.get("LAKELENS_TEST_SEED", "1"))
QUERIES = 60
ROWS = 120
ODD_NAME = 'it\'s "a" `b` \\ ?'
WORDS = ["a", "A", "a ", "a\t", "", " ", "b", "B", "é", "e", "ß", "ss", "🦆", "it's", "a\\", "\\'", "50%", "a_b", "?"]
MOODS = ["sad", "ok", "Glad", "it's"]
ENUM = "('sad', 'ok', 'Glad', 'it''s')"
TIMES = ["1970-01-02 00:00:00", "2024-03-31 00:59:59", "2024-03-31 01:00:00", "2024-10-27 01:30:00"]
FINE_TIMES = [*TIMES, "2024-03-31 01:00:00.000001"]
WHOLE = ["0", "1", "-1", "2", "127", "-128", "300", "1.5", "-0.5", "4294967296", "9007199254740993", "1e0"]

# Each column's family, its values, and its type in ClickHouse, PostgreSQL and MySQL.
COLUMNS = {
    "small": ("number", [0, 1, -1, 2, 127, -128], "Int8", "smallint", "tinyint"),
    "big": ("number", [0, -1, 2**53, 2**53 + 1, 2**55, -(2**55)], "Int64", "bigint", "bigint"),
    "huge": ("number", [0, 1, 2**32, 2**63, 2**64 - 1], "UInt64", "numeric(20, 0)", "bigint unsigned"),
    "price": ("number", ["0", "0.10", "1.50", "-0.50", "2", "99999.99"], "Decimal(7, 2)", *["decimal(7, 2)"] * 2),
    "fine": ("number", ["0", "1.5", "0.1", "0.100000000000000001"], "Decimal(24, 18)", "numeric", "decimal(24, 18)"),
    "ratio": ("number", ["0", "-0.0", "0.1", "1.5", "-2", "NaN", "Infinity"], "Float64", "float8", "double"),
    "rough": ("number", ["0", "0.1", "1.5", "-2", "NaN"], "Float32", "real", "float"),
    "word": ("text", WORDS, "String", "text", "varchar(9)"),
    ODD_NAME: ("text", WORDS, "LowCardinality", "varchar(9) COLLATE {namespace}.loose", "text COLLATE utf8mb4_bin"),
    "code": ("text", ["a", "A", "ab", "é"], "FixedString(2)", "char(2)", "char(2) CHARSET latin1"),
    "mood": ("text", MOODS, f"Enum8{ENUM}", "{namespace}.mood", f"enum{ENUM}"),
    "day": ("date", ["1970-01-01", "2024-02-29", "2024-03-31", "2100-01-01"], "Date", "date", "date"),
    "seen": ("time", TIMES, "DateTime('Europe/Paris')", "timestamptz", "timestamp"),
    "clock": ("time", FINE_TIMES, "DateTime64(6, 'America/New_York')", "timestamp", "datetime(6)"),
    "flag": ("flag", [0, 1], "Bool", "boolean", "boolean"),
}
LITERALS = {
    "number": [*WHOLE, "0.1", "0.105", "99999.99", "18446744073709551615", "0.1::double", "'NaN'::double", "0e0"],
    "text": ["'" + word.replace("'", "''") + "'" for word in [*WORDS, *MOODS, "glad", "ab"]],
    "date": [f"DATE '{day}'" for day in ["1969-12-31", "2024-02-29", "2024-03-31", "2200-01-01", "9999-12-31"]],
    "time": [
        *(f"TIMESTAMP '{time}'" for time in [*FINE_TIMES, "1960-01-01 00:00:00", "2200-01-01 00:00:00"]),
        *(f"TIMESTAMPTZ '{time}+00'" for time in FINE_TIMES),
        *("TIMESTAMPTZ '2024-03-31 03:00:00+02'", "DATE '2024-03-31'", "'2024-03-31 01:00:00'"),
    ],
    "flag": ["true", "false"],
}
PATTERNS = ["'a%'", "'A%'", "'%'", "''", "'_'", "'a_'", "'%''%'", "'% '", "'50\\%'", "'%é'", "'%s%'", "'a\\\\'"]


def quoted(name):
    return '"' + name.replace('"', '""') + '"'


@pytest.fixture(params=["clickhouse", "postgres", "mysql"])
def database(request, lake, namespace):
    """With a connection named db."""
    with ClickHouse() as clickhouse:
        server = getattr(Databases.from_environment(), request.param, clickhouse)
        server.create_namespace(namespace)
        lake.connect("db", *server.options())
        yield server


@pytest.fixture
def table(database, namespace):
    """Its name here. A sixth of its values are NULL."""
    chance, kind = random.Random(SEED), database.kind
    if kind == "postgres":
        database.execute(
            f"CREATE TYPE {namespace}.mood AS ENUM {ENUM}",
            f"CREATE COLLATION {namespace}.loose (provider = icu, locale = 'und-u-ks-level1', deterministic = false)",
        )

    def declared(clickhouse, postgres, mysql):
        if kind != "clickhouse":
            return (postgres if kind == "postgres" else mysql).format(namespace=namespace)
        return "LowCardinality(Nullable(String))" if clickhouse == "LowCardinality" else f"Nullable({clickhouse})"

    def cell(family, values):
        value = str(chance.choice(values))
        if chance.random() < 1 / 6 or (kind == "mysql" and value in ("NaN", "Infinity")):
            return "NULL"
        if family == "time" and kind == "clickhouse":
            return f"toDateTime64('{value}', 6, 'UTC')"
        return database.text(value + "+00:00" * (family == "time"))

    columns = "".join(f", {database.name(name)} {declared(*column[2:])}" for name, column in COLUMNS.items())
    rows = [f"({row}, {', '.join(cell(*column[:2]) for column in COLUMNS.values())})" for row in range(ROWS)]
    name = f"{namespace}.{database.name(ODD_NAME)}"
    database.create_table(name, f"id INTEGER{columns}")
    database.execute(*["SET time_zone = '+00:00'"] * (kind == "mysql"), f"INSERT INTO {name} VALUES {', '.join(rows)}")
    return f"db.{namespace}.{quoted(ODD_NAME)}"


class Writer(random.Random):
    """Writes queries whose answers do not depend on the order in which rows come."""

    def column(self, *families):
        return self.choice([name for name, column in COLUMNS.items() if column[0] in (families or LITERALS)])

    def test(self):
        name = self.column("number", "text", "date", "time")
        column, family = quoted(name), COLUMNS[name][0]
        one, two = (self.choice(LITERALS[family]) for _ in range(2))
        operator, maybe_not = self.choice(["=", "=", "<>", "<", "<=", ">", ">="]), self.choice(["", "NOT "])
        many = ", ".join(self.sample(LITERALS[family], 4) + ["NULL"] * (self.random() < 0.1))
        forms = [
            *[f"{column} {operator} {one}"] * 4,
            f"{one} {operator} {column}",
            f"{column} {operator} {quoted(self.column(family))}",
            f"{column} {maybe_not}BETWEEN {one} AND {two}",
            f"{column} {maybe_not}IN ({many})",
            f"{column} IS {maybe_not}NULL",
            f"{column} IS {maybe_not}DISTINCT FROM {one}",
            f"{maybe_not}flag::boolean",
            *[f"{column} {maybe_not}{self.choice(['LIKE'] * 4 + ['ILIKE'])} {self.choice(PATTERNS)}"]
            * (2 if family == "text" else 0),
        ]
        return self.choice(forms)

    def condition(self, depth=2):
        roll = self.random()
        if depth == 0 or roll < 0.6:
            return self.test()
        if roll < 0.7:
            return f"NOT ({self.condition(depth - 1)})"
        return f"({self.condition(depth - 1)} {self.choice(['AND', 'OR', 'OR'])} {self.condition(depth - 1)})"

    def aggregate(self):
        anything, number = quoted(self.column()), self.column("number")
        calls = [f"{name}({anything})" for name in ("count", "min", "max")]
        return self.choice([*calls, "count(*)", f"count(DISTINCT {anything})", f"sum({number})", f"avg({number})"])

    def query(self, table):
        where = f" WHERE {self.condition()}" if self.random() < 0.4 else ""
        keys = list(dict.fromkeys(quoted(self.column()) for _ in range(self.randint(1, 2))))
        results = ", ".join(f"{self.aggregate()} AS r{place}" for place in range(self.randint(1, 2)))
        order = ", ".join(key + self.choice(["", " DESC", " NULLS FIRST", " DESC NULLS LAST"]) for key in keys)
        limit = f"LIMIT {self.randint(1, 70)}" + self.choice(["", "", " OFFSET 9"])
        forms = [
            *[f"SELECT id FROM {table} WHERE {self.condition()}"] * 4,
            f"SELECT {results} FROM {table}{where}",
            *[f"SELECT {', '.join(keys)}, {results} FROM {table}{where} GROUP BY ALL"] * 2,
            f"SELECT DISTINCT {', '.join(keys)} FROM {table}{where}",
            *[f"SELECT id, {keys[0]} FROM {table}{where} ORDER BY {order}, id {limit}"] * 2,
            f"SELECT count(*) FROM (SELECT id FROM {table}{where} {limit})",
        ]
        return self.choice(forms)


def comparable(rows):
    """Sums of doubles depend on their order, and either zero may stand for a group."""

    def value(found):
        return float(f"{found:.11e}") + 0.0 if isinstance(found, float) and math.isfinite(found) else found

    return sorted(repr([value(found) for found in row.values()]) for row in rows)


def answers(lake, queries, *settings):
    """Each query's rows and the bytes that it fetched. For one that fails, its error."""
    found = []
    while len(found) < len(queries):
        script = ";\n".join([*settings, *queries[len(found) :]])
        done = lake.attempt("query", "--format=json", "--stats", stdin=script.encode())
        stats = [json.loads(line) for line in done.stderr.splitlines() if line.startswith('{"')]
        for line, figures in list(zip(done.stdout.splitlines(), stats, strict=True))[len(settings) :]:
            found.append((comparable(json.loads(line)), figures["bytes_fetched"]))
        if done.returncode:
            found.append((done.stderr[done.stderr.index("Error") :].splitlines()[0], 0))
    return found


def compare(lake, queries, *settings):
    """Returns how many of the queries fetched less for being pushed down."""
    pushed, local = (answers(lake, queries, f"SET use_pushdown = {use}", *settings) for use in ("true", "false"))
    wrong = [
        f"{sql}\n  pushed: {str(ours)[:300]}\n  local:  {str(expected)[:300]}"
        for sql, (ours, _), (expected, _) in zip(queries, pushed, local, strict=True)
        if ours != expected and not (isinstance(ours, str) and isinstance(expected, str))
    ]
    assert not wrong, "\n".join(wrong)
    failures = {sql: rows for sql, (rows, _) in zip(queries, local, strict=True) if isinstance(rows, str)}
    assert all("Overflow in sum" in error for error in failures.values()), failures
    return sum(less < more for (_, less), (_, more) in zip(pushed, local, strict=True))


def test_random_queries_give_the_same_answers_pushed_or_not(lake, table):
    writer = Writer(SEED)
    queries = [writer.query(table) for _ in range(QUERIES)]
    assert compare(lake, queries, "SET timezone = 'Europe/Paris'") > QUERIES // 3


def test_hard_cases_give_the_same_answers(lake, table):
    queries = [
        f"SELECT id FROM {table} WHERE price > huge",
        f"SELECT id FROM {table} WHERE price = big",
        f"SELECT id FROM {table} WHERE ratio > 1 OR rough <= 0.1::double",
        f"SELECT id FROM {table} WHERE ratio = 0",
        f"SELECT id FROM {table} WHERE word NOT IN ('a', 'ss', '', 'e') AND mood > 'ok'",
        f"SELECT id FROM {table} ORDER BY ratio, id LIMIT 23",
        f"SELECT id FROM {table} ORDER BY mood, word DESC, id LIMIT 23",
        f"SELECT DISTINCT {quoted(ODD_NAME)}, ratio FROM {table}",
        f"SELECT clock, min(rough), max(rough) FROM {table} GROUP BY ALL",
        f"SELECT ratio, min(ratio), max(ratio) FROM {table} GROUP BY ALL",
        f"SELECT count(*), count(DISTINCT word), sum(small), avg(price), min(day), max(word) FROM {table} WHERE id < 0",
    ]
    compare(lake, queries)


def test_long_texts_are_compared_to_their_ends(lake, database, namespace):
    rows = ", ".join(f"({place}, concat(repeat('a', 9000), '{end}'))" for place, end in enumerate("cdeabab"))
    database.create_table(f"{namespace}.t", "id INTEGER, body TEXT", f"VALUES {rows}")
    queries = [
        f"SELECT id FROM db.{namespace}.t ORDER BY body, id LIMIT 1",
        f"SELECT count(DISTINCT body), right(min(body), 1) AS least FROM db.{namespace}.t",
        f"SELECT right(body, 1), count(*), count(DISTINCT id) FROM db.{namespace}.t GROUP BY body",
    ]
    compare(lake, queries)


def sent(lake, *queries):
    """The SQL that each query's plan shows."""
    plans = lake.results(";".join(f"EXPLAIN {sql}" for sql in queries))
    texts = ["\n".join(str(value) for row in plan for value in row.values()) for plan in plans]
    return [" | ".join(re.findall(r"RemoteScan: (.*)", text)) for text in texts]


def test_the_plan_shows_what_is_sent(lake, table):
    columns, filtered, limited, grouped, top, mixed, joined = sent(
        lake,
        f"SELECT small FROM {table}",
        f"SELECT id FROM {table} WHERE small > 1 AND word = 'it''s' AND day >= DATE '2024-01-01' AND price < 1.5",
        f"SELECT id FROM {table} LIMIT 5",
        f"SELECT word, count(*), sum(price), max(day) FROM {table} WHERE seen > '2024-01-01' GROUP BY ALL",
        f"SELECT id FROM {table} ORDER BY big DESC LIMIT 3",
        f"SELECT id FROM {table} WHERE small > 1 AND reverse(word) = 'a' LIMIT 5",
        f"SELECT count(*) FROM {table} a JOIN (VALUES (1), (2)) b(id) USING (id) WHERE a.small > 1",
    )
    assert re.match(r"SELECT .small. FROM ", columns)
    assert all(part in filtered.partition("WHERE")[2] for part in ("small", "'it''s'", "2024-01-01", "price"))
    assert limited.endswith("LIMIT 5")
    assert all(part in grouped for part in ("count(*)", "sum", "max", "WHERE", "GROUP BY"))
    assert "ORDER BY" in top and top.endswith("LIMIT 3")
    assert "WHERE" in mixed and "reverse" not in mixed and "LIMIT" not in mixed
    assert "WHERE" in joined and "count" not in joined


@pytest.mark.parametrize("database", ["clickhouse"], indirect=True)
def test_what_the_plan_shows_is_what_the_server_gets(lake, database, table):
    sql = f"SELECT word, count(*) FROM {table} WHERE small > 1 GROUP BY ALL"
    [shown] = sent(lake, sql)
    lake.run("query", sql)
    assert database.requests[-1].sql == shown


def test_quotes_and_backslashes_in_names_and_values_find_their_rows(lake, database, namespace):
    values = [*WORDS, "' OR 1 = 1 --", "\\' OR 1 = 1 --", "$1", "{a:String}", ":name", "a\nb"]
    name = database.name(ODD_NAME)
    rows = ", ".join(f"({place}, {database.text(value)})" for place, value in enumerate(values))
    database.create_namespace(namespace + ODD_NAME)
    database.create_table(f"{database.name(namespace + ODD_NAME)}.{name}", f"id INTEGER, {name} TEXT", f"VALUES {rows}")
    source = f"SELECT id FROM db.{quoted(namespace + ODD_NAME)}.{quoted(ODD_NAME)} WHERE {quoted(ODD_NAME)}"
    queries = [f"{source} = $v${value}$v$" for value in values]
    assert lake.results(";".join(queries)) == [[{"id": place}] for place in range(len(values))]
    assert all("WHERE" in sql for sql in sent(lake, *queries[-6:]))
