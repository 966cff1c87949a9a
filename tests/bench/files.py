"""Plain files: the dump workload, and each reader and writer beside DuckDB."""

from __future__ import annotations

import filecmp
from pathlib import Path

import fastavro
import pyarrow.feather
import pyarrow.orc
import pyarrow.parquet as pq

from bench import jobs
from support import oracles

EVENTS = """SELECT {'$oid': md5(i::text)[:24]} AS _id, 'user-' || hash(i) % 18000000 AS user_id,
    ['view', 'click', 'cart', 'refund', 'search'][(hash(i, 1) % 5)::int + 1] AS kind,
    TIMESTAMP '2025-01-01' + to_seconds(i) AS ts,
    {'amount': hash(i, 2) % 10000, 'os': 'system ' || hash(i, 3) % 9, 'tags': ['a', 'b' || i % 7]} AS detail
    FROM range(10000000) r(i)"""
TOTALS = """SELECT user_id, count(*) AS n, sum(detail.amount) AS total FROM {} WHERE kind <> 'search'
    GROUP BY user_id ORDER BY total DESC, user_id"""
CLICKHOUSE_LIMITS = (
    "max_bytes_before_external_group_by = '256Mi', max_bytes_before_external_sort = '256Mi', "
    "engine_file_truncate_on_insert = 1"
)

ORDERS = """SELECT i AS id, 'customer ' || hash(i) % 100000 AS name, (hash(i, 1) % 100000) / 100 AS amount,
    DATE '2020-01-01' + (i % 2000)::int AS day, md5(i::text) AS note FROM range(3000000) r(i)"""
SUMMARY = "SELECT count(*), sum(id), max(name), max(amount), max(day)::text, min(note) FROM "
TEXT_FORMATS = ["csv", "csv.gz", "csv.zst", "tsv", "jsonl", "json"]


def report_dump(data: Path) -> bool:
    dump = jobs.built(data / "dump.jsonl.gz", jobs.copy_of(EVENTS, "(FORMAT json)"))
    ours, ducks, clicks = (data / f"totals-{engine}.csv" for engine in ("lakelens", "duckdb", "clickhouse"))
    query, call = TOTALS.format(f"'{dump}'"), f"file('{dump}', JSONEachRow)"
    outcomes = {
        "Lakelens": jobs.lakelens(data / "jobs-home", f"COPY ({query}) TO '{ours}'", "--memory-limit=512MiB"),
        "DuckDB": jobs.fresh(jobs.duckdb, f"COPY ({query}) TO '{ducks}'", "512MiB"),
        "ClickHouse": jobs.fresh(
            jobs.clickhouse,
            f"INSERT INTO FUNCTION file('{clicks}', CSVWithNames) {TOTALS.format(call)} SETTINGS {CLICKHOUSE_LIMITS}",
        ),
    }
    print("\n| Dump | Seconds | Peak MiB | Over Lakelens |\n|---|--:|--:|--:|")
    for engine, outcome in outcomes.items():
        ratio = outcome.seconds / outcomes["Lakelens"].seconds
        print(f"| {engine} | {outcome.seconds:.2f} | {outcome.peak_mib} | {ratio:.1f}x |")
    return filecmp.cmp(ours, ducks, shallow=False)


def write_avro(source: Path, path: Path) -> None:
    types = ["long", "string", "double", {"type": "int", "logicalType": "date"}, "string"]
    rows = pq.read_table(source)
    fields = [{"name": name, "type": kind} for name, kind in zip(rows.column_names, types, strict=True)]
    with path.open("wb") as out:
        records = (row for batch in rows.to_batches() for row in batch.to_pylist())
        fastavro.writer(out, {"type": "record", "name": "orders", "fields": fields}, records)


def duck_options(extension: str) -> str:
    return {"tsv": "(DELIMITER '\t')", "json": "(ARRAY)", "parquet": "(COMPRESSION zstd)"}.get(extension, "")


def report_formats(data: Path) -> bool:
    home, source = data / "jobs-home", jobs.built(data / "orders.parquet", jobs.copy_of(ORDERS))
    builders = {name: jobs.copy_of(f"FROM '{source}'", duck_options(name)) for name in ["parquet", *TEXT_FORMATS]} | {
        "avro": lambda path: write_avro(source, path),
        "arrow": lambda path: pyarrow.feather.write_feather(pq.read_table(source), path),
        "orc": lambda path: pyarrow.orc.write_table(pq.read_table(source), path),
    }
    expected, verdicts = jobs.duckdb(f"{SUMMARY}'{source}'").rows, list[bool]()
    print("\n| 3 million rows | Read | DuckDB | Ratio | Write | DuckDB | Ratio |\n|---" + "|--:" * 6 + "|")

    def cells(sql: str, duck_sql: str | None) -> str:
        ours = min((jobs.lakelens(home, sql) for _ in range(3)), key=lambda outcome: outcome.seconds)
        verdicts.append(ours.rows in ([], expected))
        if duck_sql is None:
            return f"{ours.seconds:.2f} | | "
        theirs = min(jobs.duckdb(duck_sql).seconds for _ in range(3))
        return f"{ours.seconds:.2f} | {theirs:.2f} | {theirs / ours.seconds:.1f}x"

    for name, build in builders.items():
        path, out = jobs.built(data / f"formats.{name}", build), data / f"out.{name}"
        is_ducks = name not in ("arrow", "orc")
        duck_source = f"read_avro('{path}')" if name == "avro" else f"'{path}'"
        read, write = cells(f"{SUMMARY}'{path}'", SUMMARY + duck_source if is_ducks else None), " | | "
        if name != "orc":
            copy = f"COPY (FROM '{source}') TO '{out}' "
            write = cells(copy, copy + duck_options(name) if is_ducks else None)
            jobs.lakelens(home, copy)
            reader = duck_source.replace(str(path), str(out)) if is_ducks else "rows"
            duck = oracles.duck()
            if not is_ducks:
                duck.register("rows", pyarrow.feather.read_table(out))
            verdicts.append([list(row) for row in duck.execute(SUMMARY + reader).fetchall()] == expected)
            out.unlink()
        print(f"| {name} | {read} | {write} |", flush=True)
    return all(verdicts)
