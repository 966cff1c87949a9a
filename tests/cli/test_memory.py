"""Jobs several times the memory limit give DuckDB's answers. Rows are wide, which keeps an unoptimised build quick."""

import json
import resource
import signal
import time
from contextlib import suppress
from pathlib import Path

import duckdb
import pytest

ROWS = """SELECT i AS id, i * 7919 % 30011 AS k, i % 50 AS g, CASE WHEN i % 100 > 0 THEN i * 31 % 60000 END AS maybe,
    repeat(md5(i::text), 100) AS text FROM range(40000) r(i)"""
ENDS = "count(*), count(a.id), count(b.id), max(a.text), min(b.text)"
QUERIES = {
    "group by": "SELECT count(*), max(n), min(last) FROM (SELECT k, count(*) n, max(text) AS last FROM t GROUP BY k)",
    "latest": "SELECT count(*), min(last) FROM (SELECT arg_max(text, id) AS last FROM t GROUP BY k)",
    "distinct": "SELECT count(DISTINCT text), count(DISTINCT k), count(DISTINCT maybe), sum(g) FROM t",
    "rollup": "SELECT count(*), sum(n), max(text) FROM (SELECT g, text, count(*) AS n FROM t GROUP BY ROLLUP (g, text))",
    **{
        kind: f"SELECT {ENDS} FROM t a {kind} JOIN t b ON a.maybe = b.k AND a.g <> b.g"
        for kind in ("inner", "left", "right", "full")
    },
    "null-safe": f"SELECT {ENDS} FROM t a JOIN t b ON a.maybe IS NOT DISTINCT FROM b.maybe AND a.k = b.k",
    "semi": "SELECT count(*), max(text) FROM t WHERE text IN (SELECT text FROM t WHERE g > 10)",
    "anti": "SELECT count(*) FROM t a WHERE NOT EXISTS (FROM t b WHERE a.text = b.text AND b.g > 10)",
    "mark": "SELECT count(*) FROM t a WHERE g = 0 OR EXISTS (FROM t b WHERE a.text = b.text AND b.g > 10)",
    "not in": "SELECT count(*), max(text) FROM t WHERE maybe NOT IN (SELECT k FROM t)",
    "not in, with nulls": "SELECT count(*), max(text) FROM t WHERE k NOT IN (SELECT maybe FROM t)",
    "ties": "SELECT max(text), sum(total) FROM (SELECT text, sum(k) OVER (ORDER BY g = 0) AS total FROM t)",
    "window": "SELECT sum(place * (id % 7)), max(before), sum(total) FROM (SELECT id, row_number() OVER w AS place, "
    "lag(text) OVER w AS before, sum(k) OVER (PARTITION BY g) AS total FROM t WINDOW w AS (PARTITION BY g ORDER BY k, id))",
}
# These hold one side whole only if it is the small one, so they need not spill.
UNEQUAL = {
    kind: f"SELECT {ENDS} FROM t a {kind} JOIN (FROM t WHERE id % 2000 = 7) b ON a.k + b.k < 9000"
    for kind in ("left", "right", "full")
}


@pytest.fixture(scope="module")
def view(tmp_path_factory):
    path = tmp_path_factory.mktemp("memory") / "t.parquet"
    duckdb.execute(f"COPY ({ROWS}) TO '{path}' (ROW_GROUP_SIZE 2048)")
    return f"CREATE OR REPLACE TEMP VIEW t AS FROM '{path}';"


def run(lake, script, limit):
    done = lake.run("query", "--format", "json", "--stats", "--memory-limit", limit, script)
    return [tuple(row.values()) for row in json.loads(done.stdout.splitlines()[-1])], json.loads(
        done.stderr.splitlines()[-1]
    )


@pytest.mark.parametrize("limit", ["16MiB", "128MiB"])
@pytest.mark.parametrize("name", QUERIES)
def test_it_spills_and_is_right(lake, view, name, limit):
    rows, stats = run(lake, view + QUERIES[name], limit)
    assert rows == duckdb.execute(view + QUERIES[name]).fetchall()
    assert stats["spilled_bytes"] > 0 and stats["peak_memory_bytes"] <= 1.25 * int(limit[:-3]) * 2**20


@pytest.mark.parametrize("name", UNEQUAL)
def test_a_join_without_equal_keys_is_right(lake, view, name):
    assert run(lake, view + UNEQUAL[name], "128MiB")[0] == duckdb.execute(view + UNEQUAL[name]).fetchall()


def test_groups_that_keep_coming_back_need_no_disk(lake):
    rows, stats = run(lake, "SELECT count(DISTINCT value * 7919 % 150001) FROM range(1500000)", "16MiB")
    assert rows == [(150001,)] and stats["spilled_bytes"] == 0


def test_a_full_disk_is_a_clear_error(lake, view):
    def limit_files():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (2**20, 2**20))

    script = view + QUERIES["distinct"]
    with lake.start("query", "--memory-limit", "16MiB", script, preexec_fn=limit_files, text=True) as process:
        message = process.communicate(timeout=120)[1]
    assert process.returncode == 1 and "Cannot keep rows on disk" in message and "File too large" in message


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_no_spill_outlives_its_query(lake, stop):
    endless = "SELECT count(DISTINCT repeat(md5(value::text), 50)) FROM range(1000000000)"
    with lake.start("query", "--memory-limit", "16MiB", endless) as process:
        deadline = time.monotonic() + 60
        while not any("scratch" in str(link) and "deleted" in str(link) for link in open_files(process)):
            assert process.poll() is None and time.monotonic() < deadline
            time.sleep(0.05)
        process.send_signal(stop)
    lake.results("SELECT 1")
    assert [path.name for path in (lake.home / "cache" / "scratch").rglob("*") if path.is_file()] == ["owner.lock"]


def open_files(process):

    for descriptor in Path(f"/proc/{process.pid}/fd").iterdir():
        with suppress(FileNotFoundError):
            yield descriptor.readlink()
