"""Copies TPC-H's lineitem into a new table, with zstd."""

from __future__ import annotations

import tempfile
from pathlib import Path

from bench import engines, jobs
from bench.engines import Rows
from support import oracles
from support.seaweedfs import BUCKET, SeaweedFs

SUMMARY = "SELECT count(*), sum(hash(l_orderkey, l_extendedprice, l_shipdate, l_comment)) FROM "
# The filter keeps every row, but no bound shows that, so each row is decoded and encoded again.
COPIES = {"Lakelens": ("kept", ""), "Lakelens, encoding anew": ("encoded", "WHERE l_linenumber % 9 > 0")}


def with_lakelens(server: SeaweedFs, data: Path, table: str, where: str) -> jobs.Outcome:
    with tempfile.TemporaryDirectory(dir=data) as folder:
        engines.connect(home := Path(folder), server)
        copy = f"CREATE TABLE lake.copies.{table} AS FROM lake.tpch.lineitem {where}"
        return jobs.lakelens(home, copy, "--memory-limit=1GiB")


def with_pyiceberg(server: SeaweedFs) -> jobs.Outcome:
    def copy() -> Rows:
        catalog = oracles.rest_catalog(server)
        rows = catalog.load_table("tpch.lineitem").scan().to_arrow()
        catalog.create_table("copies.pyiceberg", rows.schema).append(rows)
        return []

    return jobs.timed(copy)


def with_duckdb(server: SeaweedFs, source: str) -> jobs.Outcome:
    """It cannot commit to SeaweedFS, so it only writes the Parquet file."""
    duck, target = oracles.duck(server), f"s3://{BUCKET}/copies/pyiceberg/data/duckdb.parquet"
    duck.execute("SET enable_progress_bar = false")
    return jobs.timed(lambda: [list(*duck.execute(f"COPY (FROM {source}) TO '{target}' (CODEC zstd)").fetchall())])


def report(server: SeaweedFs, data: Path) -> bool:
    catalog = oracles.rest_catalog(server)
    catalog.create_namespace_if_not_exists("copies")
    for leftover in catalog.list_tables("copies"):
        catalog.purge_table(leftover)
    source = oracles.scan(catalog.load_table("tpch.lineitem"))
    outcomes = {engine: with_lakelens(server, data, *copy) for engine, copy in COPIES.items()}
    outcomes["PyIceberg"] = jobs.fresh(with_pyiceberg, server)
    outcomes["DuckDB"] = jobs.fresh(with_duckdb, server, source)

    duck = oracles.duck(server)
    print("\n| Copying lineitem | Seconds | Peak MiB | Written MiB | Over Lakelens |\n|---|--:|--:|--:|--:|")
    for engine, outcome in outcomes.items():
        table = COPIES[engine][0] if engine in COPIES else "pyiceberg"
        files = f"{table}/data/{'duckdb' if engine == 'DuckDB' else '*-*'}"
        [(size,)] = duck.execute(f"SELECT sum(size) FROM read_blob('s3://{BUCKET}/copies/{files}.parquet')").fetchall()
        ratio = outcome.seconds / outcomes["Lakelens"].seconds
        print(f"| {engine} | {outcome.seconds:.2f} | {outcome.peak_mib} | {size >> 20} | {ratio:.1f}x |")
    copies = [oracles.scan(catalog.load_table(("copies", table))) for table, _ in COPIES.values()]
    is_right = len({duck.execute(SUMMARY + rows).fetchone() for rows in [source, *copies]}) == 1
    for copy in catalog.list_tables("copies"):
        catalog.purge_table(copy)
    return is_right
