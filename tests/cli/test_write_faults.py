"""Whatever fails in a write, the table holds exactly the old rows or exactly the new, and the message is true."""

import itertools
import random
import time
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyiceberg.exceptions import NoSuchTableError
from pyiceberg.types import StringType

from support import oracles
from support.fronts import refuse
from support.writes import Faults, faulty_connection

OPERATIONS = ["create", "append", "replace", "alter"]
EMPTY = (["id"], [])
# Enough rows for a copy to keep their row group as it is.
COPIED = list(range(70_000))


class Subject:
    """A table that is written again and again, each time with rows or a column that it has not had."""

    def __init__(self, catalog, connection, namespace, operation):
        self.catalog, self.connection, self.namespace, self.operation = catalog, connection, namespace, operation
        self.name, self.turn, self.held = connection, 0, None
        if operation != "create":
            rows = pa.table({"id": [0]})
            catalog.create_table((namespace, self.name), rows.schema).append(rows)
            self.held = (["id"], [0])
        if operation == "copy":
            catalog.create_table((namespace, f"{self.name}_source"), rows.schema).append(pa.table({"id": COPIED}))

    def state(self):
        try:
            table = self.catalog.load_table((self.namespace, self.name))
        except NoSuchTableError:
            return None
        rows = table.scan().to_arrow()
        return rows.column_names, sorted(rows["id"].to_pylist())

    def next(self):
        """A statement, and what the table holds before it and after."""
        self.turn += 1
        if self.operation == "create":
            self.name, self.held = f"{self.connection}_{self.turn}", None
        name, ids = f"{self.connection}.{self.namespace}.{self.name}", [self.turn * 2, self.turn * 2 + 1]
        rows = f"SELECT value AS id FROM range({ids[0]}, {ids[1] + 1})"
        columns, old_ids = self.held or EMPTY
        sql, new = {
            "create": (f"CREATE TABLE {name} PARTITIONED BY (id) AS {rows}", (columns, ids)),
            "append": (f"INSERT INTO {name} {rows}", (columns, old_ids + ids)),
            "copy": (f"INSERT INTO {name} FROM {name}_source", (columns, sorted(old_ids + COPIED))),
            "replace": (f"CREATE OR REPLACE TABLE {name} AS {rows}", (columns, ids)),
            "alter": (f"ALTER TABLE {name} ADD COLUMN c{self.turn} int", ([*columns, f"c{self.turn}"], old_ids)),
        }[self.operation]
        return sql, self.held, new

    def has_kept_row_groups(self):
        def chunks(name):
            table = self.catalog.load_table((self.namespace, name))
            files = [table.io.new_input(task.file.file_path).open() for task in table.scan().plan_files()]
            return {pq.read_metadata(file).row_group(0).column(0).total_compressed_size for file in files}

        return chunks(f"{self.name}_source") < chunks(self.name)

    def look(self):
        self.held = self.state()
        return self.held


def states_allowed_by(done, old, new):
    if done.returncode == 0:
        return [new]
    may_be_empty = old is None and ("may have been left behind" in done.stderr or "may or may not" in done.stderr)
    may_be_new = "may or may not" in done.stderr and "An empty table" not in done.stderr
    return [old] + [EMPTY] * may_be_empty + [new] * may_be_new


def untruths(lake, faults, subject, cases):
    """Runs the subject's statement under each case: a test of the request's number, and a kind of fault."""
    found = []
    for is_hit, kind in cases:
        faults.plan(is_hit, kind)
        sql, old, new = subject.next()
        done = lake.attempt("query", sql)
        if subject.look() not in states_allowed_by(done, old, new):
            found.append(f"{kind} at {faults.hit[:1]}: {done.stderr!r}, with {subject.held} after {old}")
    return found


def count_requests(lake, faults, subject):
    faults.plan(lambda _: False)
    sql, _, new = subject.next()
    lake.run("query", sql)
    assert subject.look() == new
    assert subject.operation != "copy" or subject.has_kept_row_groups()
    assert subject.operation == "alter" or any(request.endswith(".parquet") for request in faults.seen)
    return len(faults.seen)


def run_side_by_side(weed, server, catalog, namespace, operation, lanes, cases_of):
    """Most of a faulty write is waiting. Each lane has a connection and a table of its own."""

    def run(lane):
        with faulty_connection(weed, server, f"c{lane}") as faults:
            subject = Subject(catalog, f"c{lane}", namespace, operation)
            return untruths(weed, faults, subject, cases[lane::lanes])

    catalog.create_namespace(namespace)
    with faulty_connection(weed, server, "c") as faults:
        cases = cases_of(count_requests(weed, faults, Subject(catalog, "c", namespace, operation)))
    with ThreadPoolExecutor(lanes) as pool:
        return [untruth for found in pool.map(run, range(lanes)) for untruth in found]


@pytest.mark.parametrize("operation", [*OPERATIONS, "copy"])
def test_each_request_fails_once(weed, server, catalog, namespace, operation):
    def cases(count):
        return [(number.__eq__, kind) for number in range(count) for kind in Faults.KINDS]

    assert run_side_by_side(weed, server, catalog, namespace, operation, 3, cases) == []


@pytest.mark.parametrize("operation", OPERATIONS)
def test_every_request_fails_from_one_on(weed, server, catalog, namespace, operation):
    """The last requests are the commit and its confirmation. Of the others, it takes a sample."""

    def cases(count):
        chance = random.Random(operation)
        sample = [(number, chance.choice(Faults.KINDS)) for number in chance.sample(range(count - 2), 2)]
        last = [(count - 2, "error before"), (count - 2, "dropped after"), (count - 1, "error before")]
        return [(number.__le__, kind) for number, kind in sample + last]

    assert run_side_by_side(weed, server, catalog, namespace, operation, 6, cases) == []


@pytest.mark.parametrize("operation", [*OPERATIONS, "copy"])
def test_a_kill_at_a_request_leaves_the_old_rows_or_the_new(weed, server, catalog, namespace, operation):
    catalog.create_namespace(namespace)
    subject, running = Subject(catalog, "c", namespace, operation), []
    with faulty_connection(weed, server, "c") as faults:
        count = count_requests(weed, faults, subject)
        for number in [*random.Random(operation).sample(range(count - 2), 2), count - 2]:
            faults.plan(number.__eq__, "dropped after", lambda: running[-1].kill())
            sql, old, new = subject.next()
            running.append(weed.start("query", sql))
            running[-1].communicate()
            assert subject.look() in [old, new] + [EMPTY] * (operation == "create"), faults.hit
        count_requests(weed, faults, subject)


@pytest.mark.parametrize("operation", OPERATIONS)
def test_a_kill_at_a_random_moment_leaves_a_local_table_old_or_new(lake, operation):
    catalog, chance = oracles.local_catalog(lake.home), random.Random(operation)
    catalog.create_namespace("s")
    subject = Subject(catalog, "local", "s", operation)

    def write_whole():
        (sql, _, new), start = subject.next(), time.monotonic()
        lake.run("query", sql)
        seconds = time.monotonic() - start
        assert subject.look() == new
        return seconds

    seconds = write_whole()
    for _ in range(8):
        sql, old, new = subject.next()
        process = lake.start("query", sql)
        time.sleep(seconds * chance.uniform(0.2, 1))
        process.kill()
        _, said = process.communicate()
        assert subject.look() in ([new] if said else [old, new]), said
    write_whole()


@pytest.mark.parametrize("place", ["local", "weed"])
def test_eight_writers_at_once_lose_nothing(weed, catalog, namespace, place):
    name = f"{place}.{namespace}.t"
    weed.results(f"CREATE SCHEMA {place}.{namespace}; CREATE TABLE {name} (writer int, turn int)")
    scripts = ["".join(f"INSERT INTO {name} VALUES ({writer}, {turn});" for turn in range(3)) for writer in range(8)]
    said = [process.communicate()[1].decode() for process in [weed.start("query", script) for script in scripts]]
    table = (catalog if place == "weed" else oracles.local_catalog(weed.home)).load_table((namespace, "t"))
    rows = sorted(tuple(row.values()) for row in table.scan().to_arrow().to_pylist())
    assert rows == [(writer, turn) for writer in range(8) for turn in range(3)], said
    assert [text.count("Added 1 row") for text in said] == [3] * 8
    assert table.current_snapshot().summary["total-records"] == "24"


def test_changes_to_one_table_reach_the_catalog_one_at_a_time(weed, server, catalog, namespace):
    """SeaweedFS 4.18 can lose either of two that overlap. Each is held up here, so that any two would."""
    spans = []

    def held_up(request):
        if request.method != "POST":
            return None
        start = time.monotonic()
        time.sleep(0.15)
        reply = faults.catalog.handle(request)
        spans.append((start, time.monotonic()))
        return reply

    catalog.create_namespace(namespace)
    with faulty_connection(weed, server, "c") as faults:
        faults.catalog.intercept, name = held_up, f"c.{namespace}.t"
        script = f"CREATE TABLE IF NOT EXISTS {name} (writer int); INSERT INTO {name} VALUES "
        writers = [weed.start("query", f"{script} ({writer})") for writer in range(4)]
        said = [process.communicate()[1].decode() for process in writers]
    assert [(first, second) for first, second in itertools.pairwise(sorted(spans)) if second[0] < first[1]] == []
    rows = catalog.load_table((namespace, "t")).scan().to_arrow()["writer"].to_pylist()
    assert sorted(rows) == [0, 1, 2, 3], "\n".join(said)


def test_of_several_creating_one_local_table_exactly_one_wins(lake):
    writers = [lake.start("query", f"CREATE TABLE t AS SELECT {number} AS n") for number in range(4)]
    said = [process.communicate()[1].decode() for process in writers]
    assert sum("already exists" in text for text in said) == 3
    assert lake.column("FROM t") == [number for number, text in enumerate(said) if "Created" in text]
    assert len(list(lake.home.rglob("*.parquet"))) == 1


def add_row(table):
    table.append(pa.table({"id": [8], "region": ["NA"], "amount": [1.0]}))


def add_column(table):
    table.update_schema().add_column("note", StringType()).commit()


def drop_column(table):
    table.update_schema().delete_column("amount").commit()


def partition(table):
    table.update_spec().add_identity("region").commit()


def delete_row(table):
    table.delete("id = 1")


def make_again(table):
    table.catalog.drop_table(table.name())
    oracles.write_orders(table.catalog, table.name()[0])


OLD = [1, 2, 3, 4, 5, 6]
APPEND = "INSERT INTO {t} VALUES (7, 'EU', 1)"
OVERWRITE = "INSERT OVERWRITE {t} VALUES (7, 'EU', 1)"
REPLACE = "CREATE OR REPLACE TABLE {t} AS SELECT 7 AS id"
RACES = [
    (APPEND, add_column, [*OLD, 7], "Added 1 row"),
    (APPEND, partition, [*OLD, 7], "Added 1 row"),
    (APPEND, delete_row, [*OLD[1:], 7], "Added 1 row"),
    (APPEND, drop_column, OLD, "Someone else changed the columns"),
    (APPEND, make_again, OLD, "was dropped during the write"),
    (OVERWRITE, add_row, [*OLD, 8], "Someone else added or changed rows"),
    (REPLACE, add_row, [*OLD, 8], "Someone else added or changed rows"),
    (REPLACE, add_column, OLD, "Someone else changed the columns"),
    ("ALTER TABLE {t} ADD COLUMN mine int", add_row, [*OLD, 8], "Changed the columns"),
    ("ALTER TABLE {t} ADD COLUMN mine int", add_column, OLD, "Someone else changed the table"),
    ("ALTER TABLE {t} UNDO SNAPSHOT {id}", add_row, [*OLD, 8], "Someone else"),
]


def is_commit(request):
    return request.method == "POST" and "/tables/" in request.path


@pytest.mark.parametrize(("sql", "rival", "ids", "message"), RACES)
def test_a_rival_commits_first(weed, server, catalog, namespace, sql, rival, ids, message):
    table, rivals = oracles.write_orders(catalog, namespace), [rival]
    with faulty_connection(weed, server, "c") as faults:
        faults.catalog.intercept = lambda request: rivals.pop()(table) if is_commit(request) and rivals else None
        done = weed.attempt("query", sql.format(t=f"c.{namespace}.orders", id=table.metadata.current_snapshot_id))
    assert sorted(catalog.load_table(table.name()).scan().to_arrow()["id"].to_pylist()) == ids
    assert message in done.stderr and (done.returncode == 0) == message.startswith(("Added", "Changed"))
    assert "may or may not" not in done.stderr


@pytest.mark.parametrize("sql", [APPEND, OVERWRITE])
def test_a_gateway_that_repeats_a_commit_doubles_nothing(weed, server, catalog, namespace, sql):
    table = oracles.write_orders(catalog, namespace)
    with faulty_connection(weed, server, "c") as faults:
        front = faults.catalog
        front.intercept = lambda request: (
            front.handle(request) and front.handle(request) if is_commit(request) else None
        )
        weed.run("query", sql.format(t=f"c.{namespace}.orders"))
    assert sorted(table.refresh().scan().to_arrow()["id"].to_pylist()) == ([*OLD, 7] if sql == APPEND else [7])
    assert len(table.snapshots()) == 2


def test_a_commit_that_lands_after_lakelens_gave_up_finds_its_files(weed, server, catalog, namespace):
    table = oracles.write_orders(catalog, namespace)
    with faulty_connection(weed, server, "c") as faults:
        faults.catalog.intercept = lambda request: refuse(504, "timed out") if is_commit(request) else None
        said = weed.error(OVERWRITE.format(t=f"c.{namespace}.orders"))
        (held,) = filter(is_commit, faults.catalog.requests)
        assert faults.catalog.handle(held).status == 200
    assert table.refresh().scan().to_arrow()["id"].to_pylist() == [7]
    assert "may or may not" in said and str(table.metadata.current_snapshot_id) in said


def test_a_failed_create_keeps_a_table_that_someone_else_has_filled(weed, server, catalog, namespace):
    def fill_and_refuse(request):
        if is_commit(request):
            catalog.load_table((namespace, "t")).append(pa.table({"id": [8]}))
            return refuse(403, "not allowed")

    catalog.create_namespace(namespace)
    with faulty_connection(weed, server, "c") as faults:
        faults.catalog.intercept = fill_and_refuse
        assert "not allowed" in weed.error(f"CREATE TABLE c.{namespace}.t AS SELECT CAST(1 AS bigint) AS id")
    assert catalog.load_table((namespace, "t")).scan().to_arrow()["id"].to_pylist() == [8]
