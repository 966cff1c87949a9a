"""Random schemas, values and partition specs: PyIceberg and DuckDB read back the rows that went in."""

import datetime as dt
import math
import os
import random
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyiceberg import expressions

from support import oracles
from support.writes import check_manifests, new_place

SEEDS = int(os.environ.get("LAKELENS_WRITE_SEEDS", "10"))
ROWS = 16
EPOCH = dt.datetime(1970, 1, 1)
MOMENTS = [EPOCH + dt.timedelta(microseconds=count) for count in (-1, 0, -3_600_000_000, 1_767_225_599_999_999)]
MOMENTS += [dt.datetime(1600, 2, 29, 5), dt.datetime(9999, 12, 31, 23, 59, 59)]
REALS = [0.0, -1.5, 2.0**100, 2.0**-100, math.inf, -math.inf, math.nan]
TEXTS = ["", " ", "a", "a/b=c%20", "null", "it's", "é" * 70, "é" * 70 + "z", "日本語", "😀😀😀", "\U0010ffff" * 20]
CUTS = ["identity({})", "bucket(3, {})", "truncate(2, {})"]
DAYS = ["identity({})", "bucket(5, {})", "year({})", "month({})", "day({})"]
# Each type, its awkward values and its partition transforms.
PRIMITIVES = [
    (pa.bool_(), [True, False], CUTS[:1]),
    (pa.int32(), [0, -1, 7, 2**31 - 1, -(2**31)], CUTS),
    (pa.int64(), [0, -1, 2**53 + 1, 2**63 - 1, -(2**63)], CUTS),
    (pa.float32(), REALS, []),
    (pa.float64(), [*REALS, 0.1], []),
    (pa.decimal128(9, 2), [Decimal(text) for text in ("0.00", "-0.01", "1.28", "-1.29", "9999999.99")], CUTS),
    (pa.decimal128(18, 0), [Decimal(number) for number in (0, -1, 255, 10**18 - 1)], CUTS),
    (pa.decimal128(38, 10), [Decimal(text) for text in ("-0.0000000001", "9" * 17 + ".0000000001")], CUTS),
    (pa.date32(), [moment.date() for moment in MOMENTS], DAYS),
    (pa.time64("us"), [moment.time() for moment in MOMENTS], CUTS[:2]),
    (pa.timestamp("us"), MOMENTS, [*DAYS, "hour({})"]),
    (pa.timestamp("us", "UTC"), [moment.replace(tzinfo=dt.UTC) for moment in MOMENTS], [*DAYS, "hour({})"]),
    (pa.string(), TEXTS, CUTS),
    (pa.binary(), [b"", b"\0", b"abc", b"\xff" * 70, b"\x80\x01\x02"], CUTS),
    (pa.binary(3), [b"\0\0\0", b"abc", b"\xff\xff\xff"], CUTS[:2]),
]
COMPARISONS = {
    "=": expressions.EqualTo,
    "<": expressions.LessThan,
    ">=": expressions.GreaterThanOrEqual,
}


def random_type(chance, depth=0):
    """A type, a maker of its values, and its transforms."""

    def or_null(make):
        return lambda: None if chance.random() < 0.2 else make()

    if depth == 2 or chance.random() < 0.75:
        kind, values, transforms = chance.choice(PRIMITIVES)
        return kind, or_null(lambda: chance.choice(values)), transforms
    (kind, make, _), (other, make_other, _) = random_type(chance, depth + 1), random_type(chance, depth + 1)
    kind, outer = chance.choice(
        [
            (pa.list_(kind), lambda: [make() for _ in range(chance.randrange(3))]),
            (pa.map_(pa.string(), kind), lambda: [(key, make()) for key in "ab"[: chance.randrange(3)]]),
            (pa.struct({"x": kind, "y": other}), lambda: {"x": make(), "y": make_other()}),
        ]
    )
    return kind, or_null(outer), []


def plain(value):
    if isinstance(value, dict):
        return {key: plain(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return [plain(inner) for inner in value]
    return "NaN" if isinstance(value, float) and math.isnan(value) else value


def by_id(table):
    return plain(sorted(table.to_pylist(), key=lambda row: row["id"]))


def without_null_lists(value):
    """PyIceberg reads a NULL list of structs as an empty one."""
    if isinstance(value, dict):
        return {key: without_null_lists(inner) for key, inner in value.items()}
    return ([without_null_lists(inner) for inner in value] or None) if isinstance(value, list) else value


def check_filters(place, rows, column, values):
    table = place.table()
    filters = [("IS NULL", [], expressions.IsNull(column), lambda cell: cell is None)]
    for value in values:
        tests = {"=": value.__eq__, "<": value.__gt__, ">=": value.__le__}
        for sign, build in COMPARISONS.items():
            test = tests[sign]
            filters.append((f"{sign} ?", [value], build(column, value), lambda c, test=test: c is not None and test(c)))
    for condition, parameters, expression, holds in filters:
        expected, where = [row["id"] for row in rows if holds(row[column])], f"{column} {condition}"
        found = sorted(table.scan(expression, ("id",)).to_arrow()["id"].to_pylist())
        assert found == expected, f"PyIceberg: {where} {parameters} in {table.spec()}"
        # DuckDB 1.5 fails on a filter over a negative decimal partition, whoever wrote it.
        is_decimal = any(isinstance(row[column], Decimal) for row in rows) and table.spec().fields
        query = f"SELECT id FROM {oracles.scan(table)} WHERE {f'coalesce({where}, random() < 0)' if is_decimal else where} ORDER BY id"
        found = [row[0] for row in place.duck.execute(query, parameters).fetchall()]
        assert found == expected, f"DuckDB: {where} {parameters} in {table.spec()}"


@pytest.mark.parametrize("seed", range(SEEDS))
def test_random_tables_read_back(weed, catalog, namespace, duck, tmp_path, seed):
    chance = random.Random(seed)
    place = new_place(weed, "weed" if seed % 4 == 3 else "local", namespace, catalog, duck)
    columns = {f"c{number}": random_type(chance) for number in range(chance.randint(3, 7))}
    rows = [{"id": number} | {name: make() for name, (_, make, _) in columns.items()} for number in range(ROWS)]
    given = pa.Table.from_pylist(rows, pa.schema({"id": pa.int64()} | {name: of[0] for name, of in columns.items()}))
    pq.write_table(given, tmp_path / "given.parquet")

    keys = [name for name, (_, _, transforms) in columns.items() if transforms]
    chance.shuffle(keys)
    fields = [chance.choice(columns[name][2]).format(name) for name in keys]
    count = chance.randint(0, 2)
    options = f"PARTITIONED BY ({', '.join(fields[:count])})" if fields[:count] else ""
    options += f" ORDER BY ({fields[-1]} DESC)" if fields and chance.random() < 0.5 else ""
    options += f" WITH ('format-version' = '{chance.randint(1, 3)}')" if place.connection == "local" else ""
    source = f"FROM '{tmp_path}/given.parquet'"
    print(given.schema, options)
    place.run(f"CREATE TABLE @t {options} AS {source} WHERE id < 9; INSERT INTO @t {source} WHERE id >= 9")

    table = place.table()
    check_manifests(table)
    assert by_id(weed.arrow(place.sql("FROM @t"))) == by_id(given)
    assert by_id(duck.execute(f"FROM {oracles.scan(table)}").to_arrow_table()) == by_id(given)
    assert without_null_lists(by_id(table.scan().to_arrow())) == without_null_lists(by_id(given))
    for name in keys[:2]:
        check_filters(place, rows, name, [row[name] for row in rows if row[name] is not None][:1])


@pytest.mark.parametrize(
    ("kind", "values", "transforms"), [pytest.param(*of, id=str(of[0])) for of in PRIMITIVES if of[2]]
)
def test_each_transform_gives_the_partition_that_pyiceberg_would(lake, duck, tmp_path, kind, values, transforms):
    place = new_place(lake, "local", "s", None, duck)
    columns = {f"c{number}": pa.array([*values, None], kind) for number in range(len(transforms))}
    given = pa.table({"id": range(len(values) + 1)} | columns)
    pq.write_table(given, tmp_path / "given.parquet")
    fields = ", ".join(transform.format(name) for transform, name in zip(transforms, columns, strict=True))
    place.run(f"CREATE TABLE @t PARTITIONED BY ({fields}) AS FROM '{tmp_path}/given.parquet'")
    table = place.table()
    check_manifests(table)
    source = table.schema().find_type("c0")
    for task in table.scan().plan_files():
        value = pq.read_table(task.file.file_path.removeprefix("file://"))["c0"][0].as_py()
        stored = None if value is None else expressions.literal(value).to(source).value
        expected = [field.transform.transform(source)(stored) for field in table.spec().fields]
        assert [task.file.partition[index] for index in range(len(expected))] == expected
    assert by_id(table.scan().to_arrow()) == by_id(given)
    assert by_id(duck.execute(f"FROM {oracles.scan(table)}").to_arrow_table()) == by_id(given)


@pytest.mark.parametrize(
    ("column", "value", "field"),
    [
        ("k", "CAST('NaN' AS double)", "k"),
        ("k", "CAST(-1.5 AS float)", "k"),
        ("k", "{'inner': 'a'}", "k.inner"),
        ("k", "1", "void(k)"),
        ("k", "1", "bucket(2, k), bucket(3, k)"),
        ('"order date"', "DATE '2026-01-01'", 'month("order date")'),
        ('"1st-é"', "'a'", '"1st-é"'),
    ],
)
def test_unusual_partition_fields_read_back(lake, duck, column, value, field):
    place = new_place(lake, "local", "s", None, duck)
    rows = f"SELECT value AS id, CASE WHEN value < 2 THEN {value} END AS {column} FROM range(3)"
    place.run(f"CREATE TABLE @t PARTITIONED BY ({field}) AS {rows}; INSERT OVERWRITE @t FROM @t")
    table = place.table()
    check_manifests(table)
    check_manifests(table)
    assert lake.rows(f"SELECT count(*), count({column}) FROM s.t") == [(3, 2)]
    assert duck.execute(f"SELECT count(*), count({column}) FROM {oracles.scan(table)}").fetchall() == [(3, 2)]
    assert [table.scan().to_arrow().column(1).null_count, len(table.scan().to_arrow())] == [1, 3]


@pytest.mark.parametrize("field", ["k", "bucket(4, k)"])
def test_a_uuid_can_be_a_partition_field(lake, duck, field):
    place, value = new_place(lake, "local", "s", None, duck), "f79c3e09-677c-4bbd-a479-3f349cb785e7"
    place.run(f"CREATE TABLE @t (k uuid) PARTITIONED BY ({field}); INSERT INTO @t VALUES ('{value}'), (NULL)")
    check_manifests(place.table())
    assert lake.column(f"FROM s.t WHERE k = '{value}'") == [value]
    # DuckDB prunes away the right bucket of a uuid, so it reads without a filter.
    rows = duck.execute(f"SELECT k::text FROM {oracles.scan(place.table())} ORDER BY k").fetchall()
    assert rows == [(value,), (None,)]
    if field != "k":
        assert {task.file.partition[0] for task in place.table().scan().plan_files()} == {1488055340 % 4, None}


def test_a_partition_value_beyond_its_type_is_refused(lake):
    assert "too small" in lake.error(
        "CREATE TABLE t PARTITIONED BY (truncate(10, k)) AS SELECT (-2147483648)::int AS k"
    )


def test_each_zero_keeps_its_sign_in_a_partition_column(lake):
    lake.results("CREATE TABLE t PARTITIONED BY (f) AS SELECT * FROM (VALUES (1, 0.0), (2, -0.0)) v(id, f)")
    assert [math.copysign(1, zero) for zero in lake.column("SELECT f FROM t ORDER BY id")] == [1, -1]
