"""See tests/benchmark. Cold is a new process with empty caches, warm a second pass in it, restart a new process."""

from __future__ import annotations

import contextlib
import dataclasses
import datetime as dt
import math
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from decimal import Decimal
from pathlib import Path
from typing import Any

from bench import cluster, databases, engines, files, interfaces, memory, scale, window, write
from bench.engines import Answer, Rows, Setting
from bench.workloads import WORKLOADS, Workload
from support import oracles, seaweedfs
from support.seaweedfs import SeaweedFs


@contextlib.contextmanager
def delayed(server: SeaweedFs, delay_ms: int) -> Iterator[SeaweedFs]:
    if not delay_ms:
        yield server
        return
    ports = seaweedfs.free_ports(2)
    routes = [f"{port}:{url.rsplit(':', 1)[1]}" for port, url in zip(ports, (server.catalog, server.s3), strict=True)]
    with subprocess.Popen(
        [sys.executable, "-m", "bench.relay", str(delay_ms), *routes], stdout=subprocess.PIPE
    ) as relay:
        try:
            assert relay.stdout and relay.stdout.readline()
            yield SeaweedFs(*(f"http://127.0.0.1:{port}" for port in ports))
        finally:
            relay.kill()


def same_value(found: Any, expected: Any) -> bool:
    if isinstance(expected, dt.date):
        return type(expected).fromisoformat(found) == expected if isinstance(found, str) else bool(found == expected)
    if isinstance(expected, float | Decimal) and found is not None:
        # ClickHouse cuts a quotient of decimals to their scale.
        return math.isclose(
            float(found), float(expected), rel_tol=1e-9, abs_tol=0.011 if isinstance(expected, float) else 0
        )
    return bool(found == expected)


def same_rows(name: str, found: Rows, expected: Rows) -> bool:
    if len(found) != len(expected) or name == "preview":
        return len(found) == len(expected)
    return all(len(a) == len(b) and all(map(same_value, a, b)) for a, b in zip(found, expected, strict=True))


def prepare(server: SeaweedFs, workload: Workload, data: Path) -> list[str]:
    """Builds the workload's tables unless an earlier run finished them, and returns their names."""
    catalog, done = oracles.rest_catalog(server), data / f"{workload.namespace}.done"
    if not done.exists():
        print(f"Building {workload.namespace}…", file=sys.stderr)
        catalog.create_namespace_if_not_exists(workload.namespace)
        for leftover in catalog.list_tables(workload.namespace):
            catalog.purge_table(leftover)
        workload.build(catalog)
        done.touch()
    return [table[-1] for table in catalog.list_tables(workload.namespace)]


def measure(setting: Setting, count: int) -> dict[str, list[Answer]]:
    # The server's own caches are filled first, so that no engine pays for that, or for flushing this run's files.
    with tempfile.TemporaryDirectory(dir=seaweedfs.cache_folder()) as scratch:
        engines.lakelens(setting, Path(scratch))
    with tempfile.TemporaryDirectory(dir=seaweedfs.cache_folder()) as scratch:
        runs = {"Lakelens": engines.lakelens(setting, Path(scratch))}
        runs["restart"] = engines.lakelens(dataclasses.replace(setting, queries=setting.queries[:count]), Path(scratch))
    for name in engines.PEERS:
        runs[name] = engines.peer(name, setting)
        runs[f"{name}, 32 threads"] = engines.peer(name, dataclasses.replace(setting, threads=32))
    return runs


def report(workload: Workload, names: list[str], runs: dict[str, list[Answer]]) -> bool:
    """Prints the workload's table. Returns whether every answer from Lakelens was DuckDB's."""
    is_right = True
    for engine, answers in runs.items():
        for name, answer, expected in zip(names * 2, answers, runs["DuckDB"], strict=False):
            if not same_rows(name, answer.rows, expected.rows):
                print(f"{engine} disagrees with DuckDB on {name}: {answer.rows[:2]} for {expected.rows[:2]}")
                is_right &= engine not in ("Lakelens", "restart")

    peers = [engine for engine in runs if engine not in ("Lakelens", "restart")]

    def row(label: str, ours: str, picked: slice) -> None:
        seconds = [sum(answer.seconds for answer in runs[engine][picked]) for engine in (ours, *peers)]
        print(
            f"| {label} | "
            + " | ".join(f"{each:.3f}" for each in seconds)
            + f" | {min(seconds[1:]) / seconds[0]:.1f}x |"
        )

    print(f"\n| {workload.name}, seconds | Lakelens | {' | '.join(peers)} | Fastest peer / Lakelens |")
    print("|---" + "|--:" * (len(peers) + 2) + "|")
    for label, start in (("cold", 0), ("warm", len(names))):
        for index, name in enumerate(names, start):
            row(f"{name}, {label}", "Lakelens", slice(index, index + 1))
        row(f"**Total, {label}**", "Lakelens", slice(start, start + len(names)))
    row("**Total after a restart**", "restart", slice(len(names)))
    return is_right


def main(chosen: list[str]) -> int:
    on_disk = {
        "scale": scale.report,
        "dump": files.report_dump,
        "formats": files.report_formats,
        "memory": memory.report,
        "window": window.report,
        "databases": databases.report,
        "interfaces": interfaces.report,
    }
    if unknown := set(chosen) - {*on_disk, "write", "cluster", *(workload.name for workload in WORKLOADS)}:
        raise SystemExit(f"No such workload: {', '.join(unknown)}")
    data = seaweedfs.cache_folder() / "benchmark-data"
    data.mkdir(parents=True, exist_ok=True)
    is_right = True
    for name in chosen or on_disk:
        is_right &= name not in on_disk or on_disk[name](data)
    # DuckDB cannot sign catalog requests for SeaweedFS.
    with seaweedfs.running(data, checks_catalog_keys=False) as server:
        for workload in WORKLOADS:
            if chosen and workload.name not in chosen:
                continue
            tables, cold, warm = prepare(server, workload, data), workload.queries(0), workload.queries(1)
            with delayed(server, workload.delay_ms) as distant:
                setting = Setting(distant, workload.namespace, tables, [*cold.values(), *warm.values()])
                is_right &= report(workload, list(cold), measure(setting, len(cold)))
        tpch = next(workload for workload in WORKLOADS if workload.name == "tpch")
        if "write" in chosen or not chosen:
            prepare(server, tpch, data)
            is_right &= write.report(server, data)
        if "cluster" in chosen or not chosen:
            setting = Setting(server, tpch.namespace, prepare(server, tpch, data), list(tpch.queries(0).values()))
            is_right &= cluster.report(setting, data, same_rows)
    return 0 if is_right else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
