"""Runs a list of queries in a fresh process of one engine, and returns each one's seconds and rows."""

from __future__ import annotations

import dataclasses
import json
import multiprocessing
import os
import subprocess
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

from support import oracles
from support.seaweedfs import BUCKET, KEYS, SeaweedFs

Rows = list[list[Any]]


@dataclasses.dataclass
class Answer:
    seconds: float
    rows: Rows


@dataclasses.dataclass
class Setting:
    server: SeaweedFs
    namespace: str
    tables: list[str]
    queries: list[str]
    threads: int | None = None


def environment(home: Path) -> dict[str, str]:
    return os.environ | {"AWS_ACCESS_KEY_ID": KEYS.id, "AWS_SECRET_ACCESS_KEY": KEYS.secret, "LAKELENS_HOME": str(home)}


def run(home: Path, *arguments: str, prefix: tuple[str, ...] = ()) -> subprocess.CompletedProcess[str]:
    command = [*prefix, os.environ["LAKELENS_BINARY"], *arguments]
    done = subprocess.run(command, env=environment(home), capture_output=True, text=True, check=False)
    if done.returncode:
        raise RuntimeError(done.stderr)
    return done


def connect(home: Path, server: SeaweedFs) -> None:
    places = [f"--uri={server.catalog}", f"--s3-endpoint={server.s3}", f"--warehouse={BUCKET}"]
    run(home, "connection", "add", "lake", "--kind=seaweedfs", "--writable", *places)


def lakelens(setting: Setting, home: Path, *options: str) -> list[Answer]:
    if not (home / "config").exists():
        connect(home, setting.server)
    script = ";\n".join([f"USE lake.{setting.namespace}", *setting.queries])
    done = run(home, "query", "--format=json", "--stats", *options, script)
    lines = list(zip(done.stderr.splitlines(), done.stdout.splitlines(), strict=True))[1:]
    return [
        Answer(json.loads(stats)["elapsed_ms"] / 1000, [list(row.values()) for row in json.loads(rows)])
        for stats, rows in lines
    ]


def timed(queries: list[str], fetch: Callable[[str], Any], to_rows: Callable[[Any], Rows]) -> list[Answer]:
    answers = []
    for sql in queries:
        started = time.perf_counter()
        result = fetch(sql)
        answers.append(Answer(time.perf_counter() - started, to_rows(result)))
    return answers


def duckdb_here(setting: Setting) -> list[Answer]:
    duck = oracles.duck(setting.server)
    duck.execute("SET enable_progress_bar = false")
    if setting.threads:
        duck.execute(f"SET threads = {setting.threads}")
    options = f"ENDPOINT '{setting.server.catalog}', authorization_type 'none', access_delegation_mode 'none'"
    duck.execute(f"ATTACH '{BUCKET}' AS lake (TYPE iceberg, {options}); USE lake.{setting.namespace}")
    return timed(
        setting.queries,
        lambda sql: duck.execute(sql).to_arrow_table(),
        lambda table: [list(row) for row in zip(*(column.to_pylist() for column in table.columns), strict=True)],
    )


def clickhouse_here(setting: Setting) -> list[Answer]:
    from chdb.session import Session

    with tempfile.TemporaryDirectory() as folder:
        session: Any = Session(folder)  # type: ignore[no-untyped-call]
        # Standard SQL's answers to outer joins and to aggregates of no rows.
        session.query("SET join_use_nulls = 1, output_format_json_quote_64bit_integers = 0")
        if setting.threads:
            session.query(f"SET max_threads = {setting.threads}")
        for table in setting.tables:
            url = f"{setting.server.s3}/{BUCKET}/{setting.namespace}/{table}"
            session.query(f"CREATE TABLE {table} ENGINE = IcebergS3('{url}', '{KEYS.id}', '{KEYS.secret}')")
        return timed(
            setting.queries,
            lambda sql: session.query(sql, "JSONCompactEachRow"),
            lambda result: [json.loads(line) for line in result.bytes().splitlines()],
        )


PEERS = {"DuckDB": duckdb_here, "ClickHouse": clickhouse_here}


def peer(name: str, setting: Setting) -> list[Answer]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
        return fresh.submit(PEERS[name], setting).result()
