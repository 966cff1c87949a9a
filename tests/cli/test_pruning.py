"""A seeded property: pruning, statistics and caches never change an answer.

Each random query runs with statistics, without them, and in DuckDB on the rows that a model of the table holds.
"""

import collections
import datetime as dt
import itertools
import math
import os
import random

import duckdb
import pyarrow as pa
import pytest

from support.forge import Forge, field

SEEDS = range(int(os.environ.get("LAKELENS_TEST_SEEDS", "12")))
DAY_US = 86_400_000_000
LONG = "prefix-shared-by-long-"
# A column's values cluster in each file, so that bounds have something to rule out.
DOMAINS = {
    "int": [-(2**31) + 50, -11, -10, -1, 0, 1, 9, 10, 19, 500, 2**31 - 1],
    "double": [-math.inf, -1.5, -0.0, 0.0, 0.25, 7.0, math.inf, math.nan],
    "string": ["", "a", "ab", "abc", "b", LONG, LONG + "a", LONG + "b", "é", "\U0001f600z"],
    "date": [-366, -31, -1, 0, 30, 31, 365, 20_000],
    "timestamp": [-DAY_US - 1, -1, 0, 1, 3_600_000_000, DAY_US - 1, DAY_US, 400 * DAY_US],
}
DOMAINS["long"] = [-(2**40), *DOMAINS["int"], 2**40]
TRANSFORMS = {
    "int": ["identity", "bucket[3]", "truncate[10]", "void"],
    "string": ["identity", "bucket[4]", "truncate[2]"],
    "date": ["identity", "year", "month", "day", "bucket[2]"],
    "timestamp": ["year", "month", "day", "hour", "identity"],
}
ARROW_TYPES = {"int": pa.int32(), "long": pa.int64(), "double": pa.float64(), "string": pa.string()}
ARROW_TYPES |= {"date": pa.date32(), "timestamp": pa.timestamp("us")}


class RandomTable:
    def __init__(self, folder, chance):
        self.chance = chance
        kinds = ["int", "double", "string", "date", "timestamp"]
        columns = [field(number, f"c{number}", kind) for number, kind in enumerate(kinds, 2)]
        self.forge = Forge(folder, field(1, "id", "long"), *columns, version=3)
        # Each live row, by field id, with its file and position.
        self.live = []
        self.ids = itertools.count(1)
        self.vectored = set()
        self.repartition()
        self.append()
        steps = [self.append, self.append, self.append, self.repartition, self.evolve]
        steps += [self.delete_positions, self.delete_equal] if chance.random() < 0.6 else []
        for _ in range(9):
            chance.choice(steps)()
        self.forge.commit()

    @property
    def columns(self):
        return self.forge.fields[1:]

    def repartition(self):
        sources = [column for column in self.columns if column["type"] in TRANSFORMS]
        chosen = self.chance.sample(sources, min(len(sources), self.chance.randrange(3)))
        self.forge.set_spec(*((column["id"], self.chance.choice(TRANSFORMS[column["type"]])) for column in chosen))

    def evolve(self):
        columns = [dict(column) for column in self.columns]
        column, other = self.chance.sample(columns, 2)
        partitioned = {part["source-id"] for part in self.forge.metadata["partition-specs"][-1]["fields"]}
        action = self.chance.choice(["swap", "promote", "replace"])
        if action == "swap":
            column["name"], other["name"] = other["name"], column["name"]
        elif action == "promote":
            columns = [each | {"type": "long"} if each["type"] == "int" else each for each in columns]
        elif column["id"] not in partitioned:
            column["id"] = 100 + len(self.forge.metadata["schemas"])
        self.forge.set_schema(self.forge.fields[0], *columns)

    def append(self):
        def pool(column):
            domain = DOMAINS[column["type"]]
            start = self.chance.randrange(len(domain))
            return self.chance.choice([[], [], [None]]) + domain[start : start + self.chance.choice([0, 1, 1, 2, 4])]

        pools = {column["name"]: pool(column) or [None] for column in self.columns}
        partitions = collections.defaultdict(list)
        for _ in range(self.chance.randint(1, 12)):
            row = {"id": next(self.ids)} | {name: self.chance.choice(values) for name, values in pools.items()}
            partitions[self.forge.partition_of(row)].append(row)
        files = []
        for rows in partitions.values():
            metrics = [metric for metric in ("nulls", "nans", "bounds") if self.chance.random() < 0.85]
            files.append(self.forge.parquet(rows, metrics=metrics, group_rows=self.chance.choice([2, 100])))
            by_id = [{each["id"]: row[each["name"]] for each in self.forge.fields} for row in rows]
            self.live += [(row, files[-1], position) for position, row in enumerate(by_id)]
        self.forge.commit(*files)

    def delete_positions(self):
        if self.live and (victim := self.chance.choice(self.live))[1].path not in self.vectored:
            _, file, position = victim
            if self.chance.random() < 0.5:
                self.forge.commit(
                    self.forge.position_deletes([(file, position)], metrics=self.chance.choice([[], ["bounds"]]))
                )
            else:
                self.vectored.add(file.path)
                self.forge.commit(self.forge.deletion_vector(file, [position]))
            self.live = [entry for entry in self.live if entry is not victim]

    def delete_equal(self):
        candidates = [entry for entry in self.live if entry[1].spec_id == self.forge.spec_id]
        if not candidates:
            return
        row, file, _ = self.chance.choice(candidates)
        key = self.chance.choice([column for column in self.forge.fields if column["type"] != "double"])
        value, partition = row.get(key["id"]), file.entry["partition"]
        self.forge.commit(
            self.forge.equality_deletes([{key["name"]: value}], [key["id"]], partition=list(partition.values()))
        )
        is_global = all(part["transform"] == "void" for part in self.forge.metadata["partition-specs"][-1]["fields"])

        def is_deleted(other, holder):
            in_scope = is_global or (holder.spec_id == file.spec_id and holder.entry["partition"] == partition)
            return in_scope and other.get(key["id"]) == value

        self.live = [entry for entry in self.live if not is_deleted(*entry[:2])]

    def model(self):
        def array(column):
            return pa.array([row.get(column["id"]) for row, _, _ in self.live], ARROW_TYPES[column["type"]])

        return pa.table({column["name"]: array(column) for column in self.forge.fields})


def literal(chance, kind):
    value = chance.choice(DOMAINS[kind])
    if kind == "date":
        return f"DATE '{dt.date(1970, 1, 1) + dt.timedelta(days=value)}'"
    if kind == "timestamp":
        return f"{chance.choice(['', 'TIMESTAMP '])}'{dt.datetime(1970, 1, 1) + dt.timedelta(microseconds=value)}'"
    return {"double": f"CAST('{value}' AS double)", "string": f"'{value}'"}.get(kind, str(value))


def condition(chance, columns, depth=0):
    if depth < 2 and chance.random() < 0.4:
        left, right = condition(chance, columns, depth + 1), condition(chance, columns, depth + 1)
        return chance.choice([f"({left} AND {right})", f"({left} OR {right})", f"NOT ({left})"])
    column = chance.choice(columns)
    name, (one, two) = column["name"], (literal(chance, column["type"]) for _ in range(2))
    tests = [f"{name} {operator} {one}" for operator in ("=", "=", "<>", "<", "<=", ">", ">=", "IS DISTINCT FROM")]
    tests += [f"{name} IS NULL", f"{name} IS NOT NULL", f"{name} BETWEEN {one} AND {two}"]
    tests += [f"{name} IN ({one}, {two})", f"{name} NOT IN ({one}, {two})", f"{name} IN ({one}, NULL)"]
    if column["type"] == "string":
        tests += [f"{name} LIKE {one[:-1]}%'", f"{name} NOT LIKE {one[:-1]}%'"]
    return chance.choice(tests)


def query(chance, columns):
    """Every answer is made of ids and counts, which all engines print alike."""
    where = f"WHERE {condition(chance, columns)}" if chance.random() < 0.85 else ""
    name = chance.choice([column["name"] for column in columns if column["type"] != "double"])
    order = chance.choice(["", "DESC"]) + chance.choice([" NULLS FIRST", " NULLS LAST"])
    return chance.choice(
        [
            f"SELECT id FROM t {where} ORDER BY id",
            f"SELECT count(*), count({name}), min(id), max(id) FROM t {where}",
            f"SELECT count(*) FROM t {where}",
            f"SELECT id FROM t {where} ORDER BY {name} {order}, id LIMIT 3",
            f"SELECT id FROM t WHERE {name} = (SELECT {chance.choice(['min', 'max'])}({name}) FROM t {where}) ORDER BY id",
            f"SELECT count(*) FROM (SELECT {name} FROM t {where}) JOIN t USING ({name})",
            f"SELECT count(*) AS n FROM t {where} GROUP BY {name} ORDER BY n",
        ]
    )


@pytest.mark.parametrize("seed", SEEDS)
def test_statistics_never_change_an_answer(lake, tmp_path, seed):
    chance = random.Random(seed)
    table = RandomTable(tmp_path / "t", chance)
    queries = [query(chance, table.columns) for _ in range(60)]
    duck = duckdb.connect()
    duck.register("model", table.model())
    duck.execute("CREATE TABLE t AS FROM model; PRAGMA disable_optimizer")
    for setting in ("true", "false"):
        preamble = f"SET use_statistics = {setting}; CREATE TEMP VIEW t AS FROM {table.forge.sql};"
        for sql, found in zip(queries, lake.results(preamble + ";\n".join(queries))[2:], strict=True):
            assert [tuple(row.values()) for row in found] == duck.execute(sql).fetchall(), f"{setting}: {sql}"
