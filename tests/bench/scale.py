"""How Lakelens alone grows with files, deletes and tables."""

from __future__ import annotations

import sqlite3
import statistics
import tempfile
from collections.abc import Callable
from pathlib import Path

import pyarrow as pa

from bench import engines, jobs
from bench.engines import Rows
from support import oracles, seaweedfs
from support.forge import Forge, field

ID = field(1, "id", "long")
ROWS_PER_FILE = 100_000


def many_files(folder: Path, count: int) -> None:
    table = Forge(folder, ID)
    for start in range(0, count, 1000):
        table.commit(*(table.parquet([{"id": key}]) for key in range(start, start + 1000)))


def many_deletes(folder: Path, count: int) -> None:
    """Of `2 * count` rows, a quarter are deleted by position and a quarter by key."""
    table = Forge(folder, ID)
    for start in range(0, 2 * count, ROWS_PER_FILE):
        file = table.parquet([{"id": start + row} for row in range(ROWS_PER_FILE)])
        table.commit(file)
        keys = [{"id": start + row} for row in range(1, ROWS_PER_FILE, 4)]
        positions = [(file, row) for row in range(0, ROWS_PER_FILE, 4)]
        table.commit(table.position_deletes(positions), table.equality_deletes(keys, [1]))


def many_csv_files(folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    for number in range(100_000):
        (folder / f"{number}.csv").write_text(f"id\n{number}\n")


def home_with_many_tables(data: Path) -> Path:
    home = data / "scale-home"
    jobs.lakelens(home, "CREATE SCHEMA IF NOT EXISTS big; CREATE TABLE IF NOT EXISTS big.t0 (id long)")
    with sqlite3.connect(home / "data" / "lakehouse" / "catalog.db") as catalog:
        *before, _, location, previous, kind = catalog.execute("SELECT * FROM iceberg_tables").fetchone()
        copies = [(*before, f"t{number}", location, previous, kind) for number in range(10_000)]
        catalog.executemany("INSERT OR IGNORE INTO iceberg_tables VALUES (?, ?, ?, ?, ?, ?)", copies)
    return home


def many_rest_tables(server: seaweedfs.SeaweedFs) -> None:
    catalog = oracles.rest_catalog(server)
    catalog.create_namespace_if_not_exists("big")
    for number in range(len(catalog.list_tables("big")), 10_000):
        catalog.create_table(f"big.t{number}", pa.schema({"id": pa.int64()}))


def report(data: Path) -> bool:
    """Prints the table. Returns whether every answer was right."""
    home, verdicts = home_with_many_tables(data), list[bool]()

    def row(label: str, sql: str, is_right: Callable[[Rows], bool]) -> None:
        runs = [jobs.lakelens(home, sql) for _ in range(5)]
        verdicts.extend(is_right(run.rows) for run in runs)
        seconds = statistics.median(run.seconds for run in runs)
        print(f"| {label} | {seconds:.3f} | {max(run.peak_mib for run in runs)} |")

    def sum_over(build: Callable[[Path, int], None], count: int, expected: int) -> None:
        folder = jobs.built(data / f"{build.__name__}-{count}", lambda folder: build(folder, count))
        label = f"sum over {count:,} {build.__name__.removeprefix('many_')}"
        row(label, f"SELECT sum(id) FROM iceberg_scan('{folder}')", lambda rows: rows == [[expected]])

    print("\n| From process start | Seconds | Peak MiB |\n|---|--:|--:|")
    row("SELECT 1", "SELECT 1", lambda rows: rows == [[1]])
    for files in (5_000, 20_000):
        sum_over(many_files, files, sum(range(files)))
    for deletes in (250_000, 1_000_000):
        sum_over(many_deletes, deletes, sum(key for key in range(2 * deletes) if key % 4 > 1))

    row("SHOW TABLES, 10,000 in `local`", "SHOW TABLES FROM local.big", lambda rows: len(rows) == 10_000)
    (stored := data / "many-tables").mkdir(exist_ok=True)
    with seaweedfs.running(stored, checks_catalog_keys=False) as server:
        jobs.built(data / "many-tables-made", lambda _: many_rest_tables(server))
        engines.connect(home, server)
        try:
            row("SHOW TABLES, 10,000 in SeaweedFS", "SHOW TABLES FROM lake.big", lambda rows: len(rows) == 10_000)
            row("count(*) of one of those", "SELECT count(*) FROM lake.big.t7777", lambda rows: rows == [[0]])
        finally:
            engines.run(home, "connection", "remove", "lake")
    inbox = jobs.built(data / "inbox-100000", many_csv_files)
    with tempfile.TemporaryDirectory(dir=data) as folder:
        for label in ("COPY INTO of 100,000 new files", "The same again, with nothing new"):
            run = jobs.lakelens(Path(folder), f"COPY INTO t FROM '{inbox}/*.csv'; SELECT count(DISTINCT id) FROM t")
            verdicts.append(run.rows == [[100_000]])
            print(f"| {label} | {run.seconds:.3f} | {run.peak_mib} |")
        print(
            f"\nIts metadata.json: {max(path.stat().st_size for path in Path(folder).rglob('*.metadata.json'))} bytes"
        )
    return all(verdicts)
