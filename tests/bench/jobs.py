"""Runs one script in a fresh process of one engine, and returns its seconds, its peak memory and its last rows."""

from __future__ import annotations

import dataclasses
import json
import multiprocessing
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

from bench.engines import Rows, run
from support import oracles


@dataclasses.dataclass
class Outcome:
    seconds: float
    peak_mib: int
    rows: Rows
    spilled_mib: int = 0


def lakelens(home: Path, sql: str, *options: str) -> Outcome:
    """The time runs from process start to exit."""
    started = time.perf_counter()
    done = run(home, "query", "--format=json", "--stats", *options, sql, prefix=("time", "--format=%M"))
    seconds = time.perf_counter() - started
    *_, stats, peak = done.stderr.splitlines()
    rows = [list(row.values()) for row in json.loads(done.stdout.splitlines()[-1])]
    return Outcome(seconds, int(peak) >> 10, rows, json.loads(stats)["spilled_bytes"] >> 20)


def timed(work: Callable[[], Rows]) -> Outcome:
    started = time.perf_counter()
    rows = work()
    seconds = time.perf_counter() - started
    # Unlike getrusage, this does not count what the parent process held.
    peak = next(line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith("VmHWM"))
    return Outcome(seconds, int(peak.split()[1]) >> 10, rows)


def duckdb(sql: str, memory_limit: str | None = None) -> Outcome:
    with tempfile.TemporaryDirectory() as spill:
        duck = oracles.duck()
        duck.execute(f"SET enable_progress_bar = false; SET temp_directory = '{spill}'")
        if memory_limit:
            duck.execute(f"SET memory_limit = '{memory_limit}'")
        return timed(lambda: [list(row) for row in duck.execute(sql).fetchall()])


def clickhouse(sql: str) -> Outcome:
    from chdb.session import Session

    with tempfile.TemporaryDirectory() as folder:
        session: Any = Session(folder)  # type: ignore[no-untyped-call]
        return timed(lambda: list(session.query(sql).bytes().splitlines()))


def fresh(work: Callable[..., Outcome], *arguments: Any) -> Outcome:
    """A peer's time leaves out the start of Python and of its libraries."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(work, *arguments).result()


def built(path: Path, build: Callable[[Path], Any]) -> Path:
    """Builds the file unless an earlier run finished it."""
    if not (done := path.with_name(f"{path.name}.done")).exists():
        build(path)
        done.touch()
    return path


def copy_of(query: str, options: str = "") -> Callable[[Path], Any]:
    return lambda path: duckdb(f"COPY ({query}) TO '{path}' {options}")
