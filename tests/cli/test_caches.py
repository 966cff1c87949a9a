"""The disk cache saves requests to a real SeaweedFS, and never changes an answer."""

import json
import random
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from support import oracles
from support.fronts import Front, refuse
from support.seaweedfs import BUCKET, KEYS
from support.signing import Reply, send
from support.writes import faulty_connection

ROWS = 20_000


class CountingStorage(Front):
    """Passes every request on to S3."""

    def handle(self, request):
        passed = {name: value for name, value in request.headers.items() if name == "range"}
        return send(request.method, self.upstream.s3 + request.target, KEYS, "s3", request.body, passed)

    def take_reads(self):
        """The paths asked for since the last call."""
        requests, self.requests = self.requests, []
        return sorted(request.path for request in requests)


@pytest.fixture
def storage(lake, server):
    """What the connection named weed reads its files through."""
    with CountingStorage(server) as front:
        lake.use_keys(KEYS)
        lake.connect("weed", kind="seaweedfs", uri=server.catalog, warehouse=f"s3://{BUCKET}", s3_endpoint=front.url)
        yield front


class TextFront(Front):
    def handle(self, request):
        return Reply(200, b"x\n1\n", {"Content-Length": "4"})


class Events:
    """A table with one file that is read in ranges, and small ones that are read whole."""

    def __init__(self, catalog, namespace):
        chance = random.Random(1)
        texts = [chance.randbytes(64).hex() for _ in range(ROWS)]
        data = pa.table({"id": range(ROWS), "text": texts})
        catalog.create_namespace(namespace)
        table = catalog.create_table((namespace, "events"), data.schema)
        table.append(data.slice(600))
        for start in range(0, 600, 100):
            table.append(data.slice(start, 100))
        assert max(task.file.file_size_in_bytes for task in table.scan().plan_files()) > 2**20
        self.name = f"weed.{namespace}.events"
        self.sql = f"FROM {self.name} ORDER BY id"
        self.rows = list(enumerate(texts))


@pytest.fixture(scope="module")
def events(catalog):
    return Events(catalog, f"n{uuid.uuid4().hex[:10]}")


def entries(lake):
    return sorted(path for path in (lake.home / "cache").glob("files-*/*") if path.name != "ledger")


def test_a_second_process_fetches_nothing_again(lake, storage, events):
    assert lake.rows(events.sql) == events.rows
    kinds = [path.rpartition(".")[2] for path in set(storage.take_reads())]
    assert sorted(kinds) == ["avro"] * 8 + ["parquet"] * 7
    assert lake.rows(events.sql) == events.rows
    assert lake.column(f"SELECT sum(id) FROM {events.name}") == [sum(range(ROWS))]
    assert storage.take_reads() == []


def flip_bit(path, at):
    content = bytearray(path.read_bytes())
    content[at] ^= 1
    path.write_bytes(content)


DAMAGE = {
    "emptied": lambda path, _: path.write_bytes(b""),
    "truncated": lambda path, _: path.write_bytes(path.read_bytes()[:-1]),
    "flipped in its offset": lambda path, _: flip_bit(path, 4),
    "flipped in its bytes": lambda path, _: flip_bit(path, path.stat().st_size * 3 // 4),
    "swapped for another": lambda path, other: path.write_bytes(other),
    "deleted": lambda path, _: path.unlink(),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_entry_is_fetched_again_and_replaced(lake, storage, events, damage):
    lake.run("query", f"SELECT max(id + 1), max(text) FROM {events.name}")
    cold, paths = storage.take_reads(), entries(lake)
    contents = [path.read_bytes() for path in paths]
    for at, path in enumerate(paths):
        DAMAGE[damage](path, contents[at - 1])
    assert lake.rows(events.sql) == events.rows
    assert storage.take_reads() == cold
    assert [path.read_bytes() for path in paths] == contents


def test_a_tiny_limit_is_honoured_and_gives_the_same_answer(lake, storage, events):
    def bytes_used():
        return sum(path.stat().st_size for path in entries(lake))

    limit = 80 * 1024
    assert lake.rows(events.sql) == events.rows and bytes_used() > 10 * limit
    lake.run("cache", "--limit", "80KiB")
    assert bytes_used() <= limit
    lake.run("cache", "--clear")
    for _ in range(2):
        assert lake.rows(events.sql) == events.rows
        assert 0 < bytes_used() <= limit
    assert lake.run("cache").stdout.decode().endswith(" of 80.0 KiB\n")


def test_a_limit_of_zero_turns_the_cache_off(lake, storage, events):
    lake.run("cache", "--limit", "0")
    assert lake.rows(events.sql) == events.rows
    assert entries(lake) == []


def test_clearing_empties_the_cache(lake, storage, events):
    assert lake.rows(events.sql) == events.rows
    cold = storage.take_reads()
    assert " MiB of " in lake.run("cache").stdout.decode()
    assert lake.run("cache", "--clear").stdout.startswith(b"0 B of ")
    assert entries(lake) == []
    assert lake.rows(events.sql) == events.rows
    assert storage.take_reads() == cold


def test_processes_that_fill_the_cache_at_once_agree_and_leave_it_whole(lake, storage, events):
    # Neither gets a byte of data until both have missed the cache.
    both = threading.Barrier(2, timeout=60)

    def meet_at_the_manifest_list(request):
        if "/snap-" in request.path:
            both.wait()

    storage.intercept = meet_at_the_manifest_list
    with ThreadPoolExecutor() as pool:
        assert list(pool.map(lake.rows, [events.sql] * 2)) == [events.rows] * 2
    storage.take_reads()
    assert lake.rows(events.sql) == events.rows
    assert storage.take_reads() == []


def test_another_writers_commit_shows_and_only_its_files_are_fetched(lake, storage, catalog, namespace):
    table, ids = oracles.write_orders(catalog, namespace), f"SELECT id FROM weed.{namespace}.orders ORDER BY id"
    assert lake.column(ids) == [1, 2, 3, 4, 5, 6]
    old = storage.take_reads()
    table.append(pa.table({"id": [7], "region": ["NA"], "amount": [1.0]}))
    assert lake.column(ids) == [1, 2, 3, 4, 5, 6, 7]
    new = storage.take_reads()
    assert len(new) == 3 and not set(new) & set(old)
    table.delete("region = 'EU'")
    assert lake.column(ids) == [1, 4, 5, 7]


def test_a_recreated_table_shows_its_new_rows_even_from_files_of_the_same_name_and_size(
    lake, storage, catalog, namespace
):
    catalog.create_namespace(namespace)
    files = set()
    for number in (1, 2):
        data = pa.table({"n": [number]})
        table = catalog.create_table((namespace, "t"), data.schema)
        path = f"{table.location()}/data/same.parquet"
        with table.io.new_output(path).create(overwrite=True) as output:
            pq.write_table(data, output)
        table.add_files([path])
        files |= {(task.file.file_path, task.file.file_size_in_bytes) for task in table.scan().plan_files()}
        assert lake.column(f"FROM weed.{namespace}.t") == [number]
        catalog.drop_table((namespace, "t"))
    assert len(files) == 1


@pytest.mark.parametrize("is_offered", [True, False])
def test_each_change_shows_in_the_next_statement_of_a_process(lake, server, catalog, namespace, is_offered):
    """SeaweedFS is asked by GetTable whether a table with much metadata has changed."""

    def create(number):
        rows = pa.table({"n": [number]})
        catalog.create_table(name, rows.schema, properties={"padding": "x" * 20_000}).append(rows)

    def append():
        catalog.load_table(name).append(pa.table({"n": [2]}))

    def rename():
        catalog.load_table(name).update_schema().rename_column("n", "m").commit()

    def recreate():
        catalog.drop_table(name)
        create(7)

    def before(request):
        """Each statement on the table is followed by one on a file, which makes the next change."""
        if request.path.endswith(".csv") and request.path not in seen:
            seen.add(request.path)
            changes.pop(0)()
        return refuse(403, "planted") if request.path == "/get-table" and not is_offered else None

    name, seen = (namespace, "t"), set()
    changes = [lambda: None, append, lambda: None, rename, recreate, lambda: catalog.drop_table(name)]
    catalog.create_namespace(namespace)
    create(1)
    read = f"FROM c.{namespace}.t ORDER BY 1"
    with faulty_connection(lake, server, "c") as faults, TextFront(server) as files:
        faults.storage.intercept = files.intercept = before
        script = "".join(f"{read}; FROM url('{files.url}/{step}.csv');" for step in range(len(changes)))
        lake.use_keys(KEYS)
        done = lake.attempt("query", "--format", "json", script + read)
    one, two = [{"n": 1}], [{"n": 1}, {"n": 2}]
    expected = [one, one, two, two, [{"m": 1}, {"m": 2}], [{"n": 7}]]
    assert [json.loads(line) for line in done.stdout.splitlines()[::2]] == expected
    assert "does not exist" in done.stderr
    checks = sum(request.path == "/get-table" for request in faults.storage.requests)
    loads = sum(request.path.endswith("/tables/t") for request in faults.catalog.requests)
    assert (checks, loads) == ((6, 6) if is_offered else (1, 8))
