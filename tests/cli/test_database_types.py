"""Values from ClickHouse, PostgreSQL and MySQL arrive exact, or else the query fails and says why."""

import datetime as dt
import uuid
from decimal import Decimal

import pyarrow as pa
import pytest

from support import oracles
from support.clickhouse import ClickHouse
from support.databases import Databases

ID = uuid.UUID("00112233-4455-6677-8899-aabbccddeeff")
DAY = dt.date(2024, 2, 29)
CLOCK = dt.datetime(2024, 2, 29, 23, 30, 15, 123456)
INSTANT = CLOCK.replace(tzinfo=dt.UTC)
SECOND = INSTANT.replace(microsecond=0)
UTC = pa.timestamp("us", "UTC")
TEXT = pa.string()
DIGITS = "1234567890123456789012345678.0123456789"
MORE_DIGITS = "-1234567890123456789012345678901234567890123456789012345.0123456789"
ODD = 'it\'s "a" \\ 日本 🦆 '
ENUM = r"Enum8('low, (or) \'so\'' = 2, 'high' = -1)"

# Each is the declared type, a value in the server's SQL, the type that it should have here, and the value.
TYPES = {
    "clickhouse": [
        ("Bool", "true", pa.bool_(), True),
        ("Int8", "-128", pa.int8(), -128),
        ("UInt8", "255", pa.uint8(), 255),
        ("UInt32", "4294967295", pa.uint32(), 2**32 - 1),
        ("Int64", "-9223372036854775808", pa.int64(), -(2**63)),
        ("UInt64", "18446744073709551615", pa.uint64(), 2**64 - 1),
        ("Int128", f"'{-(2**127)}'", pa.decimal256(39, 0), -(2**127)),
        ("UInt256", f"'{2**256 - 1}'", TEXT, str(2**256 - 1)),
        ("Float32", "1.5", pa.float32(), 1.5),
        ("Float64", "-inf", pa.float64(), -float("inf")),
        ("Decimal(9, 2)", "'-0.05'", pa.decimal128(9, 2), Decimal("-0.05")),
        ("Decimal(38, 10)", f"'{DIGITS}'", pa.decimal128(38, 10), Decimal(DIGITS)),
        ("Decimal(76, 10)", f"'{MORE_DIGITS}'", pa.decimal256(76, 10), Decimal(MORE_DIGITS)),
        ("String", r"""'it\'s "a" \\ 日本 🦆 '""", TEXT, ODD),
        ("FixedString(2)", "'FR'", TEXT, "FR"),
        ("LowCardinality(String)", "'low'", TEXT, "low"),
        ("LowCardinality(Nullable(String))", "NULL", TEXT, None),
        (ENUM, "2", TEXT, "low, (or) 'so'"),
        (f"Nullable({ENUM})", "NULL", TEXT, None),
        ("UUID", f"'{ID}'", pa.uuid(), ID),
        ("Nullable(UUID)", "NULL", pa.uuid(), None),
        ("IPv4", "'192.0.2.1'", TEXT, "192.0.2.1"),
        ("IPv6", "'2001:db8::1'", TEXT, "2001:db8::1"),
        ("Date", "'2149-06-06'", pa.date32(), dt.date(2149, 6, 6)),
        ("Date32", "'1900-01-01'", pa.date32(), dt.date(1900, 1, 1)),
        ("DateTime('UTC')", "'2024-02-29 23:30:15'", UTC, SECOND),
        ("DateTime('Asia/Tokyo')", "'2024-03-01 08:30:15'", pa.timestamp("us", "Asia/Tokyo"), SECOND),
        ("Nullable(DateTime('UTC'))", "NULL", UTC, None),
        ("DateTime64(0, 'UTC')", "'2024-02-29 23:30:15'", UTC, SECOND),
        ("DateTime64(6, 'Asia/Tokyo')", "'2024-03-01 08:30:15.123456'", pa.timestamp("us", "Asia/Tokyo"), INSTANT),
        ("DateTime64(9, 'UTC')", "'2024-02-29 23:30:15.123456789'", pa.timestamp("ns", "UTC"), 1709249415123456789),
        ("Array(Nullable(Int32))", "[1, NULL]", pa.list_(pa.int32()), [1, None]),
        ("Array(Array(LowCardinality(String)))", "[['a'], []]", pa.list_(pa.list_(TEXT)), [["a"], []]),
        (f"Array({ENUM})", "['high']", pa.list_(TEXT), ["high"]),
        ("Array(UUID)", f"['{ID}']", pa.list_(pa.uuid()), [ID]),
        ("Map(String, UInt64)", "map('a', 1, 'b', 2)", pa.map_(TEXT, pa.uint64()), [("a", 1), ("b", 2)]),
        (
            "Map(LowCardinality(String), Array(Date))",
            "map('a', ['2024-02-29'])",
            pa.map_(TEXT, pa.list_(pa.date32())),
            [("a", [DAY])],
        ),
        ("Tuple(Int8, String)", "(1, 'a')", pa.struct({"1": pa.int8(), "2": TEXT}), {"1": 1, "2": "a"}),
        (
            r"Tuple(at DateTime('UTC'), `a, \`b` IPv4)",
            "('2024-02-29 23:30:15', '192.0.2.1')",
            pa.struct({"at": UTC, "a, `b": TEXT}),
            {"at": SECOND, "a, `b": "192.0.2.1"},
        ),
        ("SimpleAggregateFunction(max, Int32)", "7", pa.int32(), 7),
        ("JSON", """'{"a": {"b": "c"}}'""", TEXT, '{"a":{"b":"c"}}'),
        ("Variant(Int64, String)", "'a'", TEXT, "a"),
        ("Dynamic", "NULL", TEXT, None),
    ],
    "postgres": [
        ("boolean", "true", pa.bool_(), True),
        ("smallint", "-32768", pa.int16(), -32768),
        ("integer", "-2147483648", pa.int32(), -(2**31)),
        ("bigint", "-9223372036854775808", pa.int64(), -(2**63)),
        ("real", "1.5", pa.float32(), 1.5),
        ("double precision", "'-infinity'", pa.float64(), -float("inf")),
        ("numeric(9, 2)", "-0.05", pa.decimal128(9, 2), Decimal("-0.05")),
        ("numeric(12, 0)", "100000000", pa.decimal128(12, 0), 10**8),
        ("numeric(38, 10)", DIGITS, pa.decimal128(38, 10), Decimal(DIGITS)),
        ("numeric(65, 10)", MORE_DIGITS, TEXT, MORE_DIGITS),
        ("numeric", "1234.00005", None, Decimal("1234.00005")),
        ("text", "'it''s \"a\" \\ 日本 🦆 '", TEXT, ODD),
        ("varchar(5)", "''", TEXT, ""),
        ("char(4)", "'ab'", TEXT, "ab  "),
        ("bytea", r"'\x00ff'", pa.binary(), b"\0\xff"),
        ("uuid", f"'{ID}'", pa.uuid(), ID),
        ("json", """'{"b":  1.10, "a": null}'""", TEXT, '{"b":  1.10, "a": null}'),
        ("jsonb", f"'[{DIGITS}]'", TEXT, f"[{DIGITS}]"),
        ("date", "'0001-01-01'", pa.date32(), dt.date.min),
        ("time", "'23:30:15.123456'", pa.time64("us"), CLOCK.time()),
        ("timetz", "'23:30:15+02'", TEXT, "23:30:15+02"),
        (
            "timestamp",
            "'1969-12-31 23:59:59.999999'",
            pa.timestamp("us"),
            dt.datetime(1969, 12, 31, 23, 59, 59, 999999),
        ),
        ("timestamptz", "'2024-03-01 08:30:15.123456+09'", UTC, INSTANT),
        ("interval", "'1 year -2 days 3 us'", pa.month_day_nano_interval(), (12, -2, 3000)),
        ("inet", "'192.0.2.0/24'", TEXT, "192.0.2.0/24"),
        ("int4range", "'[1,5)'", TEXT, "[1,5)"),
        ("{namespace}.mood", "'glad'", TEXT, "glad"),
        ("{namespace}.price", "12.50", pa.decimal128(8, 2), Decimal("12.50")),
        ("integer[]", "'{1,NULL}'", pa.list_(pa.int32()), [1, None]),
        ("text[]", "'{}'", pa.list_(TEXT), []),
        ("numeric(5, 2)[]", "'{1.25}'", pa.list_(pa.decimal128(5, 2)), [Decimal("1.25")]),
        ("timestamptz[]", "ARRAY[timestamptz '2024-02-29 23:30:15.123456+00']", pa.list_(UTC), [INSTANT]),
        ("date[]", "'{2024-02-29}'", pa.list_(pa.date32()), [DAY]),
        ("boolean[]", "'{t,f}'", pa.list_(pa.bool_()), [True, False]),
        ("uuid[]", f"'{{{ID}}}'", pa.list_(pa.uuid()), [ID]),
        ("jsonb[]", "ARRAY[jsonb '[1]']", pa.list_(TEXT), ["[1]"]),
        ("{namespace}.mood[]", "'{sad}'", pa.list_(TEXT), ["sad"]),
    ],
    "mysql": [
        ("tinyint", "-128", pa.int8(), -128),
        ("tinyint unsigned", "255", pa.uint8(), 255),
        ("smallint unsigned", "65535", pa.uint16(), 65535),
        ("mediumint", "-8388608", pa.int32(), -(2**23)),
        ("int unsigned", "4294967295", pa.uint32(), 2**32 - 1),
        ("bigint", "-9223372036854775808", pa.int64(), -(2**63)),
        ("bigint unsigned", "18446744073709551615", pa.uint64(), 2**64 - 1),
        ("bit(10)", "b'1000000001'", pa.uint64(), 513),
        ("float", "1.5", pa.float32(), 1.5),
        ("double", "0.1", pa.float64(), 0.1),
        ("decimal(9, 2)", "-0.05", pa.decimal128(9, 2), Decimal("-0.05")),
        ("decimal(4, 4) unsigned", "0.9999", pa.decimal128(4, 4), Decimal("0.9999")),
        ("decimal(38, 10)", DIGITS, pa.decimal128(38, 10), Decimal(DIGITS)),
        ("decimal(65, 10)", MORE_DIGITS, pa.decimal256(65, 10), Decimal(MORE_DIGITS)),
        ("text", r"""'it\'s "a" \\ 日本 🦆 '""", TEXT, ODD),
        ("varchar(9) CHARSET latin1", "'café'", TEXT, "café"),
        ("varchar(9) COLLATE utf8mb4_bin", "'café'", TEXT, "café"),
        ("varbinary(9)", "x'00ff'", pa.binary(), b"\0\xff"),
        ("blob", "x'00ff'", pa.binary(), b"\0\xff"),
        ("enum('sad', 'glad')", "'glad'", TEXT, "glad"),
        ("set('a', 'b')", "'a,b'", TEXT, "a,b"),
        ("json", """'{"a": [18446744073709551615, "é"]}'""", TEXT, '{"a": [18446744073709551615, "é"]}'),
        ("year", "2024", pa.uint16(), 2024),
        ("date", "'9999-12-31'", pa.date32(), dt.date.max),
        ("time(6)", "'23:30:15.123456'", pa.time64("us"), CLOCK.time()),
        ("datetime(6)", "'2024-02-29 23:30:15.123456'", pa.timestamp("us"), CLOCK),
        ("timestamp(6)", "'2024-03-01 08:30:15.123456+09:00'", UTC, INSTANT),
    ],
}


@pytest.fixture(params=TYPES)
def database(request, lake, namespace):
    """With a connection named db."""
    with ClickHouse() as clickhouse:
        server = getattr(Databases.from_environment(), request.param, clickhouse)
        server.create_namespace(namespace)
        lake.connect("db", *server.options())
        yield server


@pytest.fixture
def table(database, namespace):
    """A column of each type, with a row of values and, where columns take it, a row of NULLs."""
    if database.kind == "postgres":
        database.execute(
            f"CREATE TYPE {namespace}.mood AS ENUM ('sad', 'glad')", f"CREATE DOMAIN {namespace}.price numeric(8, 2)"
        )
    cases = TYPES[database.kind]
    columns = ", ".join(f"c{place} {case[0].format(namespace=namespace)}" for place, case in enumerate(cases))
    rows = [[case[1] for case in cases]] + [["NULL"] * len(cases)] * (database.kind != "clickhouse")
    database.create_table(f"{namespace}.t", columns, "VALUES " + ", ".join(f"({', '.join(row)})" for row in rows))
    return f"{namespace}.t"


def plain(data_type):
    """Without the differences that a user does not see."""
    if pa.types.is_map(data_type):
        return pa.map_(plain(data_type.key_type), plain(data_type.item_type))
    if pa.types.is_list(data_type):
        return pa.list_(plain(data_type.value_type))
    if pa.types.is_struct(data_type):
        return pa.struct({field.name: plain(field.type) for field in data_type})
    if pa.types.is_timestamp(data_type) and data_type.tz == "+00:00":
        return pa.timestamp(data_type.unit, "UTC")
    return {pa.string_view(): TEXT, pa.binary_view(): pa.binary()}.get(data_type, data_type)


def first(column):
    return column[0].value if getattr(column.type, "unit", "") == "ns" else column[0].as_py()


@pytest.mark.parametrize("source", ["db.{table}", "{function}('db', 'SELECT * FROM {table}')"], ids=["name", "query"])
def test_every_type_arrives_exact(lake, database, table, source):
    found = lake.arrow("FROM " + source.format(function=database.function, table=table))
    wrong = {
        declared: (column.type, column.to_pylist())
        for (declared, _, data_type, value), column in zip(TYPES[database.kind], found.columns, strict=True)
        if first(column) != value or data_type not in (None, plain(column.type)) or column.null_count < len(column) - 1
    }
    assert not wrong


def test_what_arrives_can_be_saved_as_an_iceberg_table(lake, database, table):
    def fits_iceberg(data_type):
        is_too_fine = data_type == pa.timestamp("ns", "UTC")
        return not (
            is_too_fine or isinstance(data_type, pa.Decimal256Type) or data_type == pa.month_day_nano_interval()
        )

    cases = {f"c{place}": case for place, case in enumerate(TYPES[database.kind]) if fits_iceberg(case[2])}
    columns = [f"{name}::decimal(20, 0) AS {name}" if case[2] == pa.uint64() else name for name, case in cases.items()]
    lake.run("query", f"CREATE SCHEMA local.s; CREATE TABLE local.s.t AS SELECT {', '.join(columns)} FROM db.{table}")
    saved = oracles.local_catalog(lake.home).load_table("s.t").scan().to_arrow()
    assert not {case[0]: saved[name] for name, case in cases.items() if first(saved[name]) != case[3]}


@pytest.mark.parametrize("database", ["postgres"], indirect=True)
def test_a_numeric_without_a_scale_keeps_every_digit(lake, database, namespace):
    values = {"wide": "1" + "0" * 30, "fine": "0." + "0" * 29 + "1", "huge": "9" * 50 + ".5"}
    columns = ", ".join(f"{name} numeric" for name in values)
    database.create_table(f"{namespace}.t", columns, f"VALUES ({', '.join(values.values())})")
    [found] = lake.arrow(f"FROM db.{namespace}.t").to_pylist()
    assert list(map(Decimal, found.values())) == list(map(Decimal, values.values()))


@pytest.mark.parametrize("database", ["postgres"], indirect=True)
def test_numerics_that_postgres_computes_keep_every_digit(lake, database):
    sql = "SELECT avg(n), sum(n * 1.5), 1 / 3.0 AS third, 1 / 30000.0 AS less FROM generate_series(1, 4) n"
    [found] = lake.arrow(f"FROM postgresql('db', '{sql}')").to_pylist()
    assert [tuple(map(Decimal, found.values()))] == database.execute(sql)


@pytest.mark.parametrize("database", ["postgres", "mysql"], indirect=True)
def test_a_query_may_name_a_column_twice(lake, database):
    last = "inet '192.0.2.0/24'" if database.kind == "postgres" else "'192.0.2.0/24'"
    assert lake.rows(f"FROM {database.function}('db', $$SELECT 1 AS a, {last} AS a$$)") == [(1, "192.0.2.0/24")]


@pytest.mark.parametrize("database", ["clickhouse"], indirect=True)
def test_what_clickhouse_computes_arrives_exact(lake, database):
    items = {
        "toStartOfMonth(toDate('2024-02-29'))": dt.date(2024, 2, 1),
        "toStartOfHour(toDateTime('2024-02-29 23:30:15', 'UTC'))": SECOND.replace(minute=0, second=0),
        "toDateTime(1709249415)": SECOND,
        "NULL": None,
        "[]": [],
        "1 = 1": 1,
        "count()": 1,
    }
    [found] = lake.arrow(f"FROM clickhouse_query('db', $$SELECT {', '.join(items)}$$)").to_pylist()
    assert list(found.values()) == list(items.values())


@pytest.mark.parametrize("database", ["clickhouse"], indirect=True)
def test_clickhouse_computed_columns_can_be_read(lake, database, namespace):
    columns = "n Int8, kept Int8 MATERIALIZED n + 1, derived Int8 ALIAS n + 2, passing Int8 EPHEMERAL"
    database.create_table(f"{namespace}.t", columns, "VALUES (1)")
    some, everything = lake.results(f"SELECT kept, derived FROM db.{namespace}.t; FROM db.{namespace}.t")
    assert some == [{"kept": 2, "derived": 3}] and "passing" not in everything[0]


UNFIT = {
    "clickhouse": [("String", "unhex('ff')"), ("FixedString(16)", "MD5('a')")],
    "postgres": [("numeric(5, 2)", "'NaN'"), ("time", "'24:00'"), ("date", "'-infinity'"), ("int[]", "'{{1},{2}}'")],
    "mysql": [("time", "'100:00:00'"), ("time", "'-00:00:01'")],
}


def test_a_value_that_has_no_form_here_is_an_error_that_names_its_column(lake, database, namespace):
    for place, (declared, value) in enumerate(UNFIT[database.kind]):
        database.create_table(f"{namespace}.t{place}", f"awkward {declared}", f"VALUES ({value})")
        assert "Column awkward" in lake.error(f"FROM db.{namespace}.t{place}"), value
