"""Copies TPC-H's lineitem into a new table, with zstd."""

from __future__ import annotations

import tempfile
from pathlib import Path

from bench import engines, jobs
from bench.engines import Rows
from support import oracles
from support.seaweedfs import BUCKET, SeaweedFs

SUMMARY = "SELECT count(*), sum(hash(l_orderkey, l_extendedprice, l_shipdate, l_comment)) FROM "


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
    with tempfile.TemporaryDirectory(dir=data) as folder:
        engines.connect(home := Path(folder), server)
        copy = "CREATE TABLE lake.copies.lakelens AS FROM lake.tpch.lineitem"
        outcomes = {"Lakelens": jobs.lakelens(home, copy, "--memory-limit=1GiB")}
    outcomes["PyIceberg"] = jobs.fresh(with_pyiceberg, server)
    outcomes["DuckDB"] = jobs.fresh(with_duckdb, server, source)

    duck = oracles.duck(server)
    print("\n| Copying lineitem | Seconds | Peak MiB | Written MiB | Over Lakelens |\n|---|--:|--:|--:|--:|")
    for engine, outcome in outcomes.items():
        files = "pyiceberg/data/duckdb" if engine == "DuckDB" else f"{engine.lower()}/data/*-*"
        [(size,)] = duck.execute(f"SELECT sum(size) FROM read_blob('s3://{BUCKET}/copies/{files}.parquet')").fetchall()
        ratio = outcome.seconds / outcomes["Lakelens"].seconds
        print(f"| {engine} | {outcome.seconds:.2f} | {outcome.peak_mib} | {size >> 20} | {ratio:.1f}x |")
    copied = oracles.scan(catalog.load_table("copies.lakelens"))
    is_right = duck.execute(SUMMARY + copied).fetchall() == duck.execute(SUMMARY + source).fetchall()
    for table in catalog.list_tables("copies"):
        catalog.purge_table(table)
    return is_right
