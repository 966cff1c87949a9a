"""One process runs thousands of mixed statements, and holds no more at the end than after its warm-up."""

import collections
import contextlib
import os
import random
import sqlite3
import statistics
import time
from pathlib import Path

from support.agent import connected
from support.seaweedfs import KEYS
from support.signing import send

SEED = 7
ROUNDS = 20
WARM_UP_ROUNDS = 5
STATEMENTS_PER_ROUND = 100
MEMORY_LIMIT = "16MiB"
PATIENCE_SECONDS = 30
ROWS = 50
# Few rows, and wide ones, keep an unoptimised build quick.
SPILLING = """SELECT max(length(before)), count(*) FROM (SELECT lag(text) OVER (ORDER BY value * 7919 % 30011) AS before
    FROM (SELECT value, repeat(md5(value::text), 250) AS text FROM range(3000)))"""
ENDLESS = "SELECT max(value % 7) FROM generate_series(1, 1000000000000000)"
# How far the last rounds may lie above the first ones after the warm-up. Idle threads come and go.
SLACK = {"memory_kib": 4 * 1024, "threads": 5, "open_files": 2, "scratch_files": 0}
# Otherwise half of the resident size is freed memory that the allocator keeps, in steps of 2 MiB for each thread.
EXACT_MEMORY = {"MIMALLOC_ALLOW_THP": "0", "MIMALLOC_PURGE_DELAY": "0"}


class Soak:
    """Each kind of statement checks its own answer. Literals vary, so that no cache can hide a leak."""

    def __init__(self, agent, home, bucket):
        self.agent, self.home, self.bucket, self.random = agent, home, bucket, random.Random(SEED)
        self.count, self.written = 0, None

    def some(self):
        return self.random.randrange(1, ROWS)

    def constant(self):
        assert self.agent.rows(f"SELECT {self.count} + 1 AS n{self.count}") == [(self.count + 1,)]

    def table(self):
        n = self.some()
        sql = self.random.choice(
            [
                f"SELECT count(*) FROM main.items WHERE id < {n}",
                f"SELECT count(*) FROM main.items WHERE id < {n} AND label <> 'x{self.count}'",
                f"SELECT id FROM main.items WHERE id >= {n} ORDER BY id LIMIT 1",
                f"SELECT max(id) FROM main.items WHERE id <= {n} GROUP BY id < {ROWS + self.count}",
            ]
        )
        assert self.agent.rows(sql) == [(n,)]

    def join(self):
        n = self.some()
        assert self.agent.rows(f"SELECT b.id FROM main.items a JOIN main.items b USING (label) WHERE a.id = {n}") == [
            (n,)
        ]

    def file(self):
        n, form = self.some(), self.random.choice(["csv", "jsonl.gz", "parquet"])
        assert self.agent.rows(f"SELECT id FROM 's3://{self.bucket}/items.{form}' WHERE id = {n}") == [(n,)]

    def metadata(self):
        assert self.agent.rows(
            self.random.choice(["DESCRIBE main.items", "FROM main.items$files", "FROM main.items$snapshots"])
        )

    def cut_short(self):
        assert "truncated" in self.agent.query(f"FROM range({10**12 + self.count})")

    def temporary(self):
        kind = self.random.choice(["TABLE", "VIEW"])
        self.agent.query(f"CREATE OR REPLACE TEMP {kind} a_{kind} AS SELECT {self.count} AS n")

    def write(self):
        """A table's life, one step at a time."""
        self.written = self.written or [
            f"CREATE TABLE main.t{self.count} AS SELECT 1 AS id",
            f"INSERT INTO main.t{self.count} VALUES (2)",
            f"ALTER TABLE main.t{self.count} ADD COLUMN note string",
            f"INSERT OVERWRITE main.t{self.count} VALUES (3, 'three')",
            f"DROP TABLE main.t{self.count}",
        ]
        self.agent.query(self.written.pop(0))

    def failure(self):
        sql, words = self.random.choice(
            [
                (f"SELECT ({self.count} +", "Syntax error"),
                (f"FROM missing_{self.count}", f"missing_{self.count}"),
                (f"SELECT missing_{self.count} FROM main.items", f"missing_{self.count}"),
                (f"SELECT {self.count} // (id - id) FROM main.items", "zero"),
                (f"FROM 's3://{self.bucket}/missing_{self.count}.csv'", f"missing_{self.count}"),
                (f"FROM 's3://{self.bucket}/broken.parquet'", "broken.parquet"),
                (f"CREATE SCHEMA closed_{self.count}", "An agent may not"),
                ("CREATE TABLE main.never AS SELECT 1 // value AS n FROM range(2)", "zero"),
            ]
        )
        assert words in self.agent.error(sql)

    def spill(self):
        assert self.agent.rows(SPILLING) == [(8000, 3000)]

    def cancel(self):
        sql = f"{self.random.choice(['', 'CREATE TABLE main.never AS '])}{ENDLESS} AS s{self.count}"
        call = self.agent.start("query", sql=sql)
        # Calls are read in order, so the endless one has begun once the next is answered.
        self.agent.query("SELECT 1")
        call.cancel()
        deadline = time.monotonic() + PATIENCE_SECONDS
        with contextlib.closing(sqlite3.connect(self.home / "data" / "history.db")) as history:
            while not (ended := history.execute("SELECT error FROM history WHERE sql = ?", [sql]).fetchall()):
                assert time.monotonic() < deadline, sql
                time.sleep(0.01)
        [(error,)] = ended
        # A cancel can meet the making of the table. The test's end checks that none was left.
        assert error == "Cancelled" or (sql.startswith("CREATE") and error.startswith("Cancelled while committing"))

    def round(self):
        """Every round has the same mix, so each ends with no table half-way through its life."""
        mix = {self.constant: 25, self.table: 22, self.join: 3, self.file: 10, self.metadata: 8, self.cut_short: 2}
        mix |= {self.temporary: 6, self.write: 5, self.failure: 16, self.spill: 1, self.cancel: 2}
        steps = list(collections.Counter(mix).elements())
        assert len(steps) == STATEMENTS_PER_ROUND
        self.random.shuffle(steps)
        for step in steps:
            self.count += 1
            step()


def server_process():
    """The MCP client does not say which child it started."""
    tasks = Path("/proc/self/task").iterdir()
    children = [Path("/proc", child) for task in tasks for child in (task / "children").read_text().split()]
    [process] = [child for child in children if b"mcp" in (child / "cmdline").read_bytes().split(b"\0")]
    return process


def holdings(process, home):
    status = dict(line.split(":", 1) for line in (process / "status").read_text().splitlines())
    scratch, opened = home / "cache" / "scratch", []
    for descriptor in (process / "fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            opened.append(os.readlink(descriptor))
    # Spill files have no names, so only their descriptors show them.
    nameless = [target for target in opened if target.startswith(str(scratch)) and target.endswith("(deleted)")]
    return {
        # Without the pages of the program itself, which the kernel maps and drops as it likes.
        "memory_kib": int(status["RssAnon"].split()[0]),
        "threads": int(status["Threads"]),
        "open_files": len(opened),
        "scratch_files": len(nameless) + sum(len(files) for _, _, files in os.walk(scratch)),
    }


def test_a_long_session_holds_no_more_than_a_short_one(lake, server, namespace):
    # An agent reads files only from a saved bucket.
    lake.use_keys(KEYS)
    lake.environment["AWS_ENDPOINT_URL"] = server.s3
    send("PUT", f"{server.s3}/{namespace}", KEYS, "s3")
    send("PUT", f"{server.s3}/{namespace}/broken.parquet", KEYS, "s3", b"PAR1 and no more")
    lake.connect("files", "--writable", kind="s3", warehouse=f"s3://{namespace}", s3_endpoint=server.s3)
    lake.results(
        f"CREATE TABLE main.items AS SELECT value AS id, 'item ' || value AS label FROM range({ROWS});"
        + "".join(f"COPY main.items TO 's3://{namespace}/items.{form}';" for form in ("csv", "jsonl.gz", "parquet"))
    )
    assert lake.stats(SPILLING, "--memory-limit", MEMORY_LIMIT)["spilled_bytes"] > 0

    options, samples = ("--allow-write", "local.main", "--memory-limit", MEMORY_LIMIT), []
    with connected(lake.binary, lake.environment | EXACT_MEMORY, *options) as agent:
        soak, process = Soak(agent, lake.home, namespace), server_process()
        for _ in range(ROUNDS):
            soak.round()
            samples.append(holdings(process, lake.home))
    assert lake.column("SELECT count(*) FROM main.items") == [ROWS]
    assert "never" in lake.error("FROM main.never")

    series = {name: [sample[name] for sample in samples] for name in SLACK}
    print(*(f"{name}: {values}" for name, values in series.items()), sep="\n")
    for name, values in series.items():
        early, late = values[WARM_UP_ROUNDS : WARM_UP_ROUNDS + 5], values[-5:]
        assert statistics.median(late) <= statistics.median(early) + SLACK[name], (name, values)
