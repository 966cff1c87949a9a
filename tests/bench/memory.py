"""Jobs on ten times the memory limit. Each must give DuckDB's answer."""

from __future__ import annotations

import json
from pathlib import Path

from bench import jobs

LIMIT_MIB = 512
ROWS = 40_000_000
TALL = f"""SELECT i AS id, (hash(i) % {ROWS})::bigint AS k, (hash(i, 1) % 100000)::bigint AS g,
    CASE WHEN i % 1000 > 0 THEN (hash(i, 2) % {2 * ROWS})::bigint END AS maybe,
    md5(i::text) || sha256(i::text) || 'tail' AS text FROM range({ROWS}) r(i)"""
WIDE = "SELECT i AS id, repeat(md5(i::text), 8192) AS text FROM range(20480) r(i)"


def join(kind: str) -> str:
    return f"SELECT count(*), count(a.id), count(b.id), max(a.text), min(b.text) FROM t a {kind} t b ON a.maybe = b.k"


QUERIES = {
    "sort": "FROM t ORDER BY text",
    "group by": "SELECT count(*), sum(n), max(text) FROM (SELECT text, count(*) AS n FROM t GROUP BY text)",
    "three count(DISTINCT)": "SELECT count(DISTINCT text), count(DISTINCT k), count(DISTINCT maybe) FROM t",
    **{f"{kind.lower()} join": join(f"{kind} JOIN") for kind in ("INNER", "LEFT", "RIGHT", "FULL")},
    "semi join": "SELECT count(*), max(text) FROM t WHERE text IN (SELECT text FROM t WHERE g > 10)",
    "anti join": "SELECT count(*) FROM t a WHERE NOT EXISTS (FROM t b WHERE a.text = b.text AND b.g > 10)",
    "NOT IN": "SELECT count(*), max(text) FROM t WHERE maybe NOT IN (SELECT k FROM t)",
    "NOT IN, with NULLs": "SELECT count(*), max(text) FROM t WHERE k NOT IN (SELECT maybe FROM t)",
    "window": "SELECT sum(place * (id % 7)), max(before) FROM (SELECT id, row_number() OVER w AS place, "
    "lag(text) OVER w AS before FROM t WINDOW w AS (PARTITION BY g ORDER BY text))",
    "export of 256 KiB rows": "FROM wide",
}
# These are written to a file, which DuckDB then sums up in its order.
EXPORTS = {"sort": "parquet", "export of 256 KiB rows": "csv"}


def report(data: Path, chosen: list[str] | None = None) -> bool:
    tall = jobs.built(data / "tall.parquet", jobs.copy_of(TALL, "(COMPRESSION uncompressed)"))
    wide = jobs.built(data / "wide.parquet", jobs.copy_of(WIDE, "(ROW_GROUP_SIZE 2048)"))
    views = f"CREATE TEMP VIEW t AS FROM '{tall}'; CREATE TEMP VIEW wide AS FROM '{wide}'; "
    print(f"\n| Under {LIMIT_MIB} MiB, on {tall.stat().st_size >> 20:,} MiB | Seconds | Peak MiB | Spilled MiB |")
    print("|---|--:|--:|--:|")
    is_right = True
    for name in chosen or QUERIES:
        query = check = QUERIES[name]
        if name in EXPORTS:
            out = data / f"out.{EXPORTS[name]}"
            digest = (
                "SELECT count(*), sum(hash(n, id, text))::text FROM (SELECT row_number() OVER () AS n, * FROM ({}))"
            )
            query, check = f"COPY ({query}) TO '{out}'", digest.format(query)
        ours = jobs.lakelens(data / "jobs-home", views + query, f"--memory-limit={LIMIT_MIB}MiB")
        if name in EXPORTS:
            ours.rows = jobs.fresh(jobs.duckdb, digest.format(f"FROM '{out}'")).rows
            out.unlink()
        answer = jobs.built(
            data / f"answer to {name}.json",
            lambda path, sql=views + check: path.write_text(json.dumps(jobs.fresh(jobs.duckdb, sql).rows)),  # type: ignore[misc]
        )
        if ours.rows != json.loads(answer.read_text()):
            print(f"Lakelens disagrees with DuckDB on {name}: {ours.rows} for {answer.read_text()}")
            is_right = False
        print(f"| {name} | {ours.seconds:.1f} | {ours.peak_mib} | {ours.spilled_mib:,} |", flush=True)
    return is_right
