"""The benchmark's tables, written by PyIceberg, and its queries."""

from __future__ import annotations

import dataclasses
import datetime as dt
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path

import duckdb_extensions
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pyiceberg.catalog import Catalog
from pyiceberg.transforms import DayTransform

from support import oracles
from support.seaweedfs import cache_folder

Queries = dict[str, str]


@dataclasses.dataclass(frozen=True)
class Workload:
    name: str
    namespace: str
    delay_ms: int
    build: Callable[[Catalog], None]
    # Given 0 for the cold pass and 1 for the warm one.
    queries: Callable[[int], Queries]


FIRST_DAY = dt.date(2020, 1, 1)
DAYS, DAYS_PER_COMMIT, EVENTS_PER_DAY = 2000, 10, 10_000


def build_events(catalog: Catalog) -> None:
    chance = np.random.default_rng(1)
    size = DAYS_PER_COMMIT * EVENTS_PER_DAY

    def pick(values: list[str]) -> pa.Array:
        return pa.array(values).take(np.minimum(chance.integers(len(values), size=(2, size)).min(axis=0), len(values)))

    for commit in range(DAYS // DAYS_PER_COMMIT):
        ids = np.arange(commit * size, (commit + 1) * size)
        step = 86_400_000_000 // EVENTS_PER_DAY
        micros = ids * step + chance.integers(step // 1000, size=size) * 1000
        events = pa.table(
            {
                "event_id": ids,
                "ts": np.datetime64(FIRST_DAY, "us") + micros.astype("timedelta64[us]"),
                "user_id": chance.integers(5_000_000, size=size),
                "country": pick([first + second for first in "ABCDEF" for second in "RSTUVWX"]),
                "kind": pick(["view", "click", "search", "cart", "purchase", "refund"]),
                "page": pick([f"/catalog/section-{number % 40}/item-{number}" for number in range(2000)]),
                "amount": np.round(chance.exponential(40, size=size), 2),
            }
        )
        if commit == 0:
            table = catalog.create_table("explore.events", events.schema)
            with table.update_spec() as spec:
                spec.add_field("ts", DayTransform())
        table.append(events)


def explore_queries(turn: int) -> Queries:
    def period(start: int, days: int) -> str:
        first = FIRST_DAY + dt.timedelta(start + 411 * turn)
        return f"ts >= '{first} 00:00:00' AND ts < '{first + dt.timedelta(days)} 00:00:00'"

    return {
        # Any rows are a right preview, so only their number is checked.
        "preview": f"SELECT * FROM events LIMIT {100 + turn}",
        "count": "SELECT count(*) FROM events",
        "time range": "SELECT min(ts), max(ts) FROM events",
        "latest rows": f"SELECT * FROM events ORDER BY ts DESC LIMIT {20 + 30 * turn}",
        "sorted key": f"SELECT * FROM events WHERE event_id = {4_321_987 + 9_000_000 * turn}",
        "unsorted key": f"SELECT * FROM events WHERE user_id = {1_234_567 + 1111 * turn} ORDER BY ts",
        "week": f"SELECT kind, count(*), sum(amount) FROM events WHERE {period(700, 7)} GROUP BY kind ORDER BY kind",
        "quarter": f"SELECT country, count(DISTINCT user_id) FROM events WHERE {period(900, 91)} "
        "GROUP BY country ORDER BY country",
        "everything": f"SELECT country, count(*), avg(amount) FROM events WHERE kind = '{['cart', 'click'][turn]}' "
        "GROUP BY country ORDER BY country",
        "top pages": f"SELECT page, count(*) AS n FROM events WHERE amount > {50 + 10 * turn} "
        "GROUP BY page ORDER BY n DESC, page LIMIT 10",
    }


def build_tpch(catalog: Catalog) -> None:
    with tempfile.TemporaryDirectory(dir=cache_folder()) as folder:
        subprocess.run(["tpchgen-cli", "parquet", "-s", "3", f"--output-dir={folder}"], check=True)
        for path in sorted(Path(folder).glob("*.parquet")):
            rows = pq.read_table(path)
            # Iceberg has no string views, and PyIceberg takes required columns from the schema.
            fields = [pa.field(f.name, pa.string() if f.type == pa.string_view() else f.type) for f in rows.schema]
            rows = rows.cast(pa.schema(fields))
            catalog.create_table(("tpch", path.stem), rows.schema).append(rows)


def tpch_queries(_turn: int) -> Queries:
    duck = oracles.duck()
    duckdb_extensions.import_extension("tpch", con=duck)
    listed = duck.execute("LOAD tpch; FROM tpch_queries()").fetchall()
    return {f"Q{number}": sql.strip().removesuffix(";") for number, sql in listed}


def build_shapes(catalog: Catalog) -> None:
    wide = ", ".join(f"(hash(i, {number}) % {10 ** (1 + number % 6)})::bigint AS c{number}" for number in range(500))
    logs = """i AS id, (hash(i) % 50000)::bigint AS account, (hash(i, 1) % 1000000)::bigint AS cost,
        'GET /api/' || md5(i::text)[:20] || '?status=' || (200 + hash(i, 2) % 300) AS line,
        {'os': 'system ' || hash(i, 3) % 9, 'width': (hash(i, 4) % 4000)::bigint} AS device,
        range((hash(i, 5) % 5)::bigint) AS flags"""
    for name, columns, count in (("wide", wide, 100_000), ("logs", logs, 4_000_000)):
        rows = oracles.duck().execute(f"SELECT {columns} FROM range({count}) r(i)").to_arrow_table()
        catalog.create_table(("shapes", name), rows.schema).append(rows)


def shapes_queries(turn: int) -> Queries:
    ranked = "SELECT cost, row_number() OVER (PARTITION BY account ORDER BY cost DESC, id) AS place FROM logs"
    return {
        "preview": f"SELECT * FROM wide LIMIT {100 + turn}",
        "3 of 500 columns": f"SELECT c0, sum(c251), max(c499) FROM wide WHERE c251 > {turn} GROUP BY c0 ORDER BY c0",
        "window": f"SELECT sum(cost) FROM ({ranked}) AS ranked WHERE place <= {3 + turn}",
        "LIKE": f"SELECT count(*) FROM logs WHERE line LIKE '%ab{turn}%status=404'",
        "struct": f"SELECT device.os AS os, max(device.width) FROM logs WHERE id > {turn} GROUP BY os ORDER BY os",
        "list": f"SELECT count(*) FROM logs WHERE flags[{2 + turn}] > 0",
    }


def reports_queries(turn: int) -> Queries:
    orders, lines = f"orders WHERE o_orderkey > {turn}", f"lineitem WHERE l_orderkey > {turn}"
    moving = "avg(CAST(o_totalprice AS double)) OVER (ORDER BY o_orderkey ROWS BETWEEN 99 PRECEDING AND CURRENT ROW)"
    before = "lag(o_totalprice) OVER (PARTITION BY o_custkey ORDER BY o_orderkey)"
    return {
        "by month": f"SELECT year(l_shipdate) AS y, month(l_shipdate) AS m, count(*) FROM {lines} "
        "GROUP BY y, m ORDER BY y, m",
        "rollup": "SELECT count(*), sum(n) FROM "
        f"(SELECT count(*) AS n FROM {lines} GROUP BY ROLLUP (l_returnflag, l_shipmode)) AS totals",
        "distinct by group": f"SELECT l_shipmode, count(*), count(DISTINCT l_partkey) FROM {lines} "
        "GROUP BY l_shipmode ORDER BY l_shipmode",
        "two distincts": f"SELECT count(*), count(DISTINCT o_custkey), count(DISTINCT o_clerk) FROM {orders}",
        "moving average": f"SELECT max(mean) FROM (SELECT {moving} AS mean FROM {orders}) AS means",
        "lag": f"SELECT max(step) FROM (SELECT o_totalprice - {before} AS step FROM {orders}) AS steps",
        "latest by key": "SELECT count(*), max(clerk) FROM "
        f"(SELECT argMax(o_clerk, o_orderkey) AS clerk FROM {orders} GROUP BY o_custkey) AS latest",
        "deep page": f"SELECT l_orderkey, l_linenumber FROM {lines} "
        "ORDER BY l_extendedprice DESC, l_orderkey, l_linenumber LIMIT 10 OFFSET 100000",
        "repeated text": f"SELECT count(*) FROM (SELECT 1 FROM {orders} GROUP BY o_comment HAVING count(*) > 1) AS d",
    }


WORKLOADS = [
    Workload("explore", "explore", 30, build_events, explore_queries),
    Workload("tpch", "tpch", 0, build_tpch, tpch_queries),
    Workload("shapes", "shapes", 0, build_shapes, shapes_queries),
    Workload("reports", "tpch", 0, build_tpch, reports_queries),
]
