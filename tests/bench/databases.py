"""Fetches every row of a table in each database into a Parquet file, with zstd. No connection uses TLS."""

from __future__ import annotations

import http.client
import os
import tempfile
from pathlib import Path

import duckdb_extensions
import pyarrow as pa
import pyarrow.parquet as pq

from bench import engines, jobs
from bench.engines import Rows
from support import databases, oracles
from support.clickhouse import ClickHouse
from support.databases import DATABASE, HOST, PASSWORD, PASSWORD_VARIABLE, USER, Database

ROWS = 3_000_000
LABELS = {"clickhouse": "ClickHouse", "postgres": "PostgreSQL", "mysql": "MySQL"}
COLUMNS = "id BIGINT PRIMARY KEY, customer INTEGER, price DECIMAL(12, 2), weight DOUBLE PRECISION, day DATE, note TEXT"
SUMMARY = "SELECT count(*), sum(hash(id, customer, price, weight, day, note)) FROM "


def items(day: str) -> str:
    """The same rows from `n` in every dialect, given how it adds `n % 2000` days to the start of 2020."""
    price = "CAST(n * 31 % 99991 AS DECIMAL(12, 2)) / 100"
    note = "concat('order ', n * 7919 % 1000003, ' of the day')"
    return (
        f"n AS id, n * 13 % 50021 AS customer, {price} AS price, n % 1000 / 8e0 AS weight, {day} AS day, {note} AS note"
    )


def fill(database: Database, rows: int) -> None:
    if database.kind == "clickhouse":
        source = f"""SELECT {items("toDate('2020-01-01') + n % 2000")} FROM (SELECT number AS n FROM numbers({rows}))"""
        database.create_table("orders", COLUMNS.replace(" PRIMARY KEY", ""), source)
    elif database.kind == "postgres":
        day = "DATE '2020-01-01' + (n % 2000)::int"
        database.create_table("orders", COLUMNS, f"SELECT {items(day)} FROM generate_series(0, {rows - 1}::bigint) n")
        database.execute("VACUUM ANALYZE orders")
    else:
        numbers = f"WITH RECURSIVE numbers(n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM numbers WHERE n < {rows - 1})"
        day = "DATE '2020-01-01' + INTERVAL n % 2000 DAY"
        database.create_table("orders", COLUMNS)
        database.execute(
            f"SET cte_max_recursion_depth = {rows}", f"INSERT INTO orders {numbers} SELECT {items(day)} FROM numbers"
        )


def table(kind: str) -> str:
    return f"db.{'public' if kind == 'postgres' else DATABASE}.orders"


def with_duckdb(kind: str, port: int, target: Path) -> jobs.Outcome:
    duck = oracles.duck()
    duckdb_extensions.import_extension(f"{kind}_scanner", con=duck)
    duck.execute(f"LOAD {kind}_scanner; SET enable_progress_bar = false")
    rest = f"dbname={DATABASE} sslmode=disable" if kind == "postgres" else f"database={DATABASE} ssl_mode=disabled"
    attach = f"ATTACH 'host={HOST} port={port} user={USER} password={PASSWORD} {rest}' AS db (TYPE {kind}, READ_ONLY)"
    copy = f"COPY (FROM {table(kind)}) TO '{target}' (CODEC zstd)"
    return jobs.timed(lambda: [list(*duck.execute(f"{attach}; {copy}").fetchall())])


def with_pyarrow(_: str, port: int, target: Path) -> jobs.Outcome:
    def fetch() -> Rows:
        connection = http.client.HTTPConnection(HOST, port)
        headers = {"X-ClickHouse-User": USER, "X-ClickHouse-Key": PASSWORD, "X-ClickHouse-Database": DATABASE}
        connection.request("POST", "/?default_format=ArrowStream", "SELECT * FROM orders", headers)
        batches = pa.ipc.open_stream(connection.getresponse())
        with pq.ParquetWriter(target, batches.schema, compression="zstd") as writer:
            for batch in batches:
                writer.write(batch)
        return []

    return jobs.timed(fetch)


def measure(database: Database, folder: Path, rows: int) -> bool:
    fill(database, rows)
    peer, work = ("HTTP and PyArrow", with_pyarrow) if database.kind == "clickhouse" else ("DuckDB", with_duckdb)
    ours, theirs = folder / "lakelens.parquet", folder / "peer.parquet"
    engines.run(folder, "connection", "add", "db", *database.options(ca_file=None, no_tls=True))
    # The server's own caches are filled first, so that no engine pays for that.
    database.execute("SELECT max(note) FROM orders")
    outcomes = {
        "Lakelens": jobs.lakelens(folder, f"COPY (FROM {table(database.kind)}) TO '{ours}' (CODEC zstd)"),
        peer: jobs.fresh(work, database.kind, database.port, theirs),
    }
    for engine, outcome in outcomes.items():
        ratio = outcome.seconds / outcomes["Lakelens"].seconds
        print(f"| {LABELS[database.kind]} | {engine} | {outcome.seconds:.2f} | {outcome.peak_mib} | {ratio:.1f}x |")

    duck, made = oracles.duck(), items("DATE '2020-01-01' + (n % 2000)::int")
    expected = f"(SELECT * REPLACE (price::DECIMAL(12, 2) AS price) FROM (SELECT {made} FROM range({rows}) t(n)))"
    wanted, *found = (duck.execute(SUMMARY + source).fetchall() for source in (expected, f"'{ours}'", f"'{theirs}'"))
    for engine, summary in zip(outcomes, found, strict=True):
        if summary != wanted:
            print(f"{engine} fetched other rows than {LABELS[database.kind]} holds: {summary} for {wanted}")
    return found[0] == wanted


def report(data: Path, rows: int = ROWS) -> bool:
    os.environ[PASSWORD_VARIABLE] = PASSWORD
    print(f"\n| Fetching {rows:,} rows | Engine | Seconds | Peak MiB | Over Lakelens |\n|---|---|--:|--:|--:|")
    is_right = True
    for start in (ClickHouse, databases.running_postgres, databases.running_mysql):
        with start() as database, tempfile.TemporaryDirectory(dir=data) as folder:
            is_right &= measure(database, Path(folder), rows)
    return is_right
