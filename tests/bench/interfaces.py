"""Each feature through the window, the command line and MCP, on a small and a large input, beside DuckDB."""

from __future__ import annotations

import json
import os
import sqlite3
import subprocess
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

from bench import engines, jobs
from support import agent, oracles

SIZES = [1_000, 4_000_000]
SALES = """SELECT i AS id, 'shop ' || hash(i) % 900 AS shop, (hash(i, 1) % 9000)::int AS cents,
    TIMESTAMP '2026-01-01' + to_seconds(i * 5) AS sold_at FROM range({}) r(i)"""
WEEKLY = "SELECT shop, date_trunc('week', sold_at) AS week, sum(cents) AS cents FROM sales GROUP BY ALL"
SAME = "the same"
# Our statement, DuckDB's on a table in its memory, and whether an agent may run it.
STEPS: dict[str, tuple[str, str | None, bool]] = {
    "Load a CSV file": ("COPY INTO sales FROM '{source}'", "CREATE TABLE sales AS FROM '{source}'", False),
    "Group": (f"{WEEKLY} ORDER BY cents DESC, shop, week LIMIT 9", SAME, True),
    "Join": ("SELECT count(*) FROM sales a JOIN sales b ON a.id = b.id + 7 AND a.shop < b.shop", SAME, True),
    "Running total": (
        "SELECT max(c) FROM (SELECT sum(cents) OVER (PARTITION BY shop ORDER BY id) c FROM sales)",
        SAME,
        True,
    ),
    "Save, partitioned": ("CREATE TABLE kept PARTITIONED BY (month(sold_at)) AS FROM sales", None, True),
    "Export to Parquet": ("COPY sales TO '{folder}/out.parquet' (CODEC zstd)", SAME, False),
    "Export 100,000 rows to Excel": ("COPY (FROM sales LIMIT 100000) TO '{folder}/out.xlsx'", None, False),
    "Make a materialized view": (f"CREATE MATERIALIZED VIEW weekly AS {WEEKLY}", None, False),
    "Refresh it, with nothing new": ("REFRESH MATERIALIZED VIEW weekly", None, False),
}


def on_the_command_line(home: Path, statements: list[str]) -> list[float]:
    lines = engines.run(home, "query", "--format=json", "--stats", ";".join(statements)).stderr.splitlines()
    return [json.loads(line)["elapsed_ms"] for line in lines]


def in_the_window(home: Path, statements: list[str]) -> list[float]:
    """Its frames are built at 60 a second, and not drawn."""
    subprocess.run([Path(os.environ["LAKELENS_BINARY"]).with_name("frames"), home, *statements], check=True)
    with sqlite3.connect(home / "data" / "history.db") as history:
        rows = history.execute("SELECT elapsed_us / 1000.0, error FROM history ORDER BY id").fetchall()
    assert not any(error for _, error in rows), rows
    return [elapsed for elapsed, _ in rows]


def over_mcp(home: Path, load: str, statements: list[str | None]) -> list[float | None]:
    engines.run(home, "query", load)
    with agent.connected(
        os.environ["LAKELENS_BINARY"], engines.environment(home), "--allow-write=local.main"
    ) as client:

        def milliseconds(sql: str) -> float:
            started = time.perf_counter()
            client.query(sql)
            return (time.perf_counter() - started) * 1000

        return [milliseconds(sql) if sql else None for sql in statements]


def in_duckdb(statements: list[str | None]) -> jobs.Outcome:
    duck = oracles.duck()
    duck.execute("SET enable_progress_bar = false")

    def milliseconds(sql: str) -> float:
        return jobs.timed(lambda: [list(row) for row in duck.execute(sql).fetchall()]).seconds * 1000

    return jobs.Outcome(0, 0, [[milliseconds(sql) if sql else None for sql in statements]])


def report(data: Path) -> bool:
    for rows in SIZES:
        source = jobs.built(data / f"sales-{rows}.csv", jobs.copy_of(SALES.format(rows)))
        with tempfile.TemporaryDirectory(dir=data) as name:
            folder, places = Path(name), {"source": source, "folder": name}
            ours = [sql.format(**places) for sql, _, _ in STEPS.values()]
            ducks = [
                sql if step[1] == SAME else step[1] and step[1].format(**places)
                for sql, step in zip(ours, STEPS.values(), strict=True)
            ]
            agents = [sql if step[2] else None for sql, step in zip(ours, STEPS.values(), strict=True)]
            engines.run(folder / "window", "query", "SHOW TABLES FROM local.retail")
            columns: list[Sequence[float | None]] = [
                in_the_window(folder / "window", ours),
                on_the_command_line(folder / "cli", ours),
                over_mcp(folder / "mcp", ours[0], agents),
                jobs.fresh(in_duckdb, ducks).rows[0],
            ]
        print(f"\n| {rows:,} rows, ms | Window | Command line | MCP | DuckDB |\n|---|--:|--:|--:|--:|")
        for step, *times in zip(STEPS, *columns, strict=True):
            print(f"| {step} | " + " | ".join("" if each is None else f"{each:.0f}" for each in times) + " |")
    return True
