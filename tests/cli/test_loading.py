"""COPY INTO loads each file exactly once, whatever happens around it."""

import json
import random
import time
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from conftest import Lakelens

from support import oracles
from support.seaweedfs import BUCKET, KEYS
from support.signing import send
from support.writes import new_place

RECORD = "lakelens.loaded-files"


class Inbox:
    """File n holds the ids 10n and 10n + 1."""

    def __init__(self, folder):
        self.folder = folder
        self.pattern = f"'{folder}/*.csv'"
        self.copy = f"COPY INTO @t FROM {self.pattern}"
        folder.mkdir()

    def add(self, *numbers):
        for number in numbers:
            self.write(f"{number:04}.csv", csv_of(number))

    def write(self, name, text):
        (self.folder / name).write_text(text)


def csv_of(number):
    return f"id,word\n{number * 10},a\n{number * 10 + 1},b\n"


def rows_of(*numbers):
    return sorted((row for n in numbers for row in [(n * 10, "a"), (n * 10 + 1, "b")]), key=repr)


def held(place):
    """As `place.rows`, by PyIceberg alone."""
    return sorted((tuple(row.values()) for row in place.table().scan().to_arrow().to_pylist()), key=repr)


def expire(place):
    table = place.table()
    old = [each.snapshot_id for each in table.snapshots() if each.snapshot_id != table.metadata.current_snapshot_id]
    table.maintenance.expire_snapshots().by_ids(old).commit()
    assert len(place.table().snapshots()) == 1


def append(place, number):
    table = place.table()
    rows = [{"id": key, "word": word} for key, word in rows_of(number)]
    table.append(pa.Table.from_pylist(rows, table.schema().as_arrow()))


def on_disk(location):
    return Path(location.removeprefix("file://"))


@pytest.fixture
def place(local):
    return local


@pytest.fixture
def inbox(tmp_path):
    return Inbox(tmp_path / "inbox")


def test_each_file_loads_once_in_any_order_of_arrival(place, inbox):
    inbox.add(5, 7)
    assert "Loaded 4 rows from 2 files" in place.run(inbox.copy)
    first = place.snapshot()
    assert "No new file" in place.run(inbox.copy)
    assert place.snapshot() == first
    inbox.add(9, 1, 6)
    assert "Loaded 6 rows from 3 files" in place.run(inbox.copy)
    assert place.rows() == rows_of(1, 5, 6, 7, 9)
    assert [RECORD in each.summary.additional_properties for each in place.table().snapshots()] == [True, True]


def test_an_empty_file_waits_until_it_is_written(place, inbox):
    assert "nothing matches" in place.run(f"CREATE TABLE @t (id bigint, word string); {inbox.copy}")
    inbox.write("0001.csv", "")
    place.run(inbox.copy)
    inbox.add(1)
    place.run(inbox.copy)
    assert held(place) == rows_of(1)


def test_killed_loads_leave_every_row_once(place, inbox):
    chance, rounds = random.Random(9), 12
    inbox.add(0)
    started = time.monotonic()
    place.run(inbox.copy)
    span = time.monotonic() - started
    for number in range(1, rounds + 1):
        inbox.add(number)
        with place.lake.start("query", place.sql(inbox.copy)) as process:
            time.sleep(chance.uniform(0.2, 1.1) * span)
            process.kill()
        rows = held(place)
        assert rows == rows_of(*range(len(rows) // 2))
    place.run(inbox.copy)
    assert place.rows() == rows_of(*range(rounds + 1))


def test_racing_loaders_leave_every_row_once(place, inbox):
    """In the first round they also race to create the table. Their patterns overlap, and are not the same."""
    for turn in range(4):
        inbox.add(*range(turn * 5, turn * 5 + 5))
        copies = [inbox.copy, inbox.copy.replace("*", "*{0,2,4,6,8}"), inbox.copy]
        for process in [place.lake.start("query", place.sql(copy)) for copy in copies]:
            _, errors = process.communicate(timeout=240)
            assert process.returncode == 0, errors.decode()
        assert held(place) == rows_of(*range(turn * 5 + 5))
    assert place.rows() == rows_of(*range(20))


def test_a_second_machine_loads_nothing_twice(weed, server, catalog, namespace, tmp_path):
    here = new_place(weed, "weed", namespace, catalog, oracles.duck(server))
    there = Lakelens(tmp_path / "second")
    there.use_keys(KEYS)
    settings = {"kind": "seaweedfs", "uri": server.catalog, "warehouse": f"s3://{BUCKET}", "s3_endpoint": server.s3}
    there.connect("shared", "--writable", **settings)
    for lake in (weed, there):
        lake.connect("inbox", kind="s3", warehouse="s3://plain", s3_endpoint=server.s3)

    def put(number, text=None):
        send("PUT", f"{server.s3}/plain/{namespace}/{number}.csv", KEYS, "s3", (text or csv_of(number)).encode())

    source = f"'s3://plain/{namespace}/*.csv'"
    put(2)
    here.run(f"COPY INTO @t FROM {source}")
    put(1)
    assert "from 1 file" in there.run("query", f"COPY INTO shared.{namespace}.t FROM {source}").stderr
    put(2, csv_of(3))
    assert "2.csv has changed" in here.run(f"COPY INTO @t FROM {source}")
    by_address = f"s3('{server.s3}/plain/{namespace}/*.csv', '{KEYS.id}', '{KEYS.secret}')"
    here.run(f"COPY INTO @t FROM {by_address}")
    assert here.rows() == rows_of(1, 2)
    assert weed.files_holding(KEYS.secret) == []
    assert KEYS.secret not in here.table().metadata.model_dump_json()


@pytest.mark.parametrize("spelling", ["{0}/inbox/../inbox/*.csv", "{0}/link/*.csv", "file://{0}/./inbox//*.csv"])
def test_another_spelling_of_a_path_is_the_same_file(place, inbox, tmp_path, spelling):
    inbox.add(1)
    (tmp_path / "link").symlink_to(inbox.folder)
    place.run(f"{inbox.copy}; COPY INTO @t FROM '{spelling.format(tmp_path)}'")
    assert held(place) == rows_of(1)


def test_what_would_make_the_record_untrue_is_refused(place, inbox):
    inbox.add(1)
    assert "cannot have a query" in place.error("COPY INTO @t FROM url('http://127.0.0.1:1/export.csv?day=1')")
    assert "With a LIMIT" in place.error(f"COPY INTO @t FROM (FROM {inbox.pattern} LIMIT 1)")


def test_a_table_that_is_made_anew_and_empty_loads_everything_again(place, inbox):
    inbox.add(1)
    place.run(f"{inbox.copy}; CREATE OR REPLACE TABLE @t (id bigint, word string); {inbox.copy}")
    assert held(place) == rows_of(1)


def test_the_record_survives_compaction_and_expiry(place, inbox):
    for number in (1, 2):
        inbox.add(number)
        place.run(inbox.copy)
    place.table().overwrite(place.table().scan().to_arrow())
    assert "No new file" in place.run(inbox.copy)
    expire(place)
    inbox.add(3)
    assert "from 1 file" in place.run(inbox.copy)
    assert place.rows() == rows_of(1, 2, 3)


@pytest.mark.parametrize("way", ["ROLLBACK", "UNDO", "PyIceberg"])
def test_going_back_makes_files_loadable_again(place, inbox, way):
    inbox.add(1)
    place.run(inbox.copy)
    first = place.snapshot()
    inbox.add(2)
    place.run(inbox.copy)
    if way == "PyIceberg":
        place.table().manage_snapshots().rollback_to_snapshot(first).commit()
    else:
        step = f"UNDO SNAPSHOT {place.snapshot()}" if way == "UNDO" else f"ROLLBACK TO SNAPSHOT {first}"
        place.run(f"ALTER TABLE @t {step}")
    assert held(place) == rows_of(1)
    place.run(inbox.copy)
    assert held(place) == rows_of(1, 2)


def test_undoing_the_first_load_makes_its_files_loadable_again(place, inbox):
    inbox.add(1)
    place.run(inbox.copy)
    assert "from 1 file" in place.run(f"ALTER TABLE @t UNDO SNAPSHOT {place.snapshot()}; {inbox.copy}")
    assert place.rows() == rows_of(1)


@pytest.mark.parametrize("version", [1, 2])
def test_a_rollback_to_before_any_load_makes_files_loadable_again(place, inbox, version):
    schema = pa.schema({"id": pa.int64(), "word": pa.string()})
    place.catalog.create_table((place.namespace, "t"), schema, properties={"format-version": str(version)})
    append(place, 8)
    inbox.add(1)
    place.run(f"{inbox.copy}; ALTER TABLE @t ROLLBACK TO SNAPSHOT {place.snapshot()}; {inbox.copy}")
    assert held(place) == rows_of(1, 8)


def test_a_rollback_is_remembered_after_its_snapshots_expire(place, inbox):
    inbox.add(1)
    place.run(inbox.copy)
    inbox.add(2)
    place.run(f"{inbox.copy}; ALTER TABLE @t ROLLBACK TO SNAPSHOT {place.snapshot()}")
    append(place, 8)
    expire(place)
    place.run(inbox.copy)
    assert held(place) == rows_of(1, 2, 8)


def test_metadata_does_not_grow_with_the_number_of_files(place, inbox):
    inbox.add(*range(300))
    place.run(f"COPY INTO @few FROM '{inbox.folder}/0001.csv'; {inbox.copy}")
    few, many = (on_disk(place.table(name).metadata_location).stat().st_size for name in ("few", "t"))
    assert many < few + 200
    assert "300 files loaded before" in place.run(inbox.copy)
    assert held(place) == rows_of(*range(300))


@pytest.mark.parametrize(
    "text",
    ["id,word\n20,a\nmany,b\n", "id,word\n20,a\n21.5,b\n", "id,word,more\n20,a,x\n", 'id,word\n20,a\n21,"b\n'],
    ids=["text for a number", "fraction for an integer", "extra column", "cut short"],
)
def test_a_bad_file_is_reported_and_loads_once_repaired(place, inbox, text):
    inbox.add(1, 3, 4)
    inbox.write("0002.csv", text)
    assert "0002.csv was not loaded" in place.run(f"CREATE TABLE @t (id bigint, word string); {inbox.copy}")
    assert held(place) == rows_of(1, 3, 4)
    inbox.add(2)
    assert "not loaded" not in place.run(inbox.copy)
    assert held(place) == rows_of(1, 2, 3, 4)


def test_a_damaged_first_file_does_not_keep_the_table_from_being_made(place, inbox):
    inbox.write("a.parquet", "PAR1 and no more")
    copy = inbox.copy.replace(".csv", ".parquet")
    assert "a.parquet" in place.error(copy)
    assert place.catalog.list_tables(place.namespace) == []
    pq.write_table(pa.table({"id": [1]}), inbox.folder / "b.parquet")
    assert "a.parquet was not loaded" in place.run(copy)
    assert place.rows() == [(1,)]


def test_a_file_that_fails_late_leaves_none_of_its_rows(place, inbox):
    inbox.add(1, 3)
    inbox.write("0002.csv", "id,word\n" + "20,a\n" * 40_000 + "many,b\n")
    assert "Loaded 4 rows from 2 files" in place.run(f"CREATE TABLE @t (id bigint, word string); {inbox.copy}")
    assert held(place) == rows_of(1, 3)
    assert len(list(on_disk(place.table().location()).rglob("*.parquet"))) == len(place.table().inspect.files())


def test_a_mistake_in_the_statement_fails_it(place, inbox):
    inbox.add(1)
    place.run(inbox.copy)
    inbox.add(2, 3)
    assert "wrod" in place.error(f"COPY INTO @t FROM (SELECT id, wrod FROM {inbox.pattern})")


def test_a_changed_file_is_reported_and_not_loaded(place, inbox):
    inbox.add(1)
    place.run(inbox.copy)
    inbox.write("0001.csv", csv_of(1) + "12,c\n")
    inbox.add(2)
    assert "0001.csv has changed" in place.run(inbox.copy)
    assert "0001.csv has changed" in place.run(inbox.copy)
    assert held(place) == rows_of(1, 2)


def test_a_select_transforms_only_the_new_files(place, inbox, tmp_path):
    (tmp_path / "words.csv").write_text("word,long\na,Ant\nb,Bee\n")
    copy = f"""COPY INTO @t FROM (
        SELECT id + 1 AS next, long, right(f._file, 8) AS origin
        FROM {inbox.pattern} f JOIN @words USING (word) WHERE word = 'a')"""
    inbox.add(2)
    place.run(f"CREATE VIEW @words AS FROM '{tmp_path}/words.csv'; {copy}")
    inbox.add(1)
    place.run(copy)
    assert place.rows() == [(11, "Ant", "0001.csv"), (21, "Ant", "0002.csv")]
    assert "one path" in place.error(f"COPY INTO @t FROM (FROM {inbox.pattern} UNION ALL FROM {inbox.pattern})")


def test_columns_are_matched_by_name(place, inbox):
    inbox.write("a.csv", "word,id\na,1\n")
    inbox.write("b.csv", "ID,Word\n2,b\n")
    inbox.write("c.csv", "id\n3\n")
    place.run(f"CREATE TABLE @t (id bigint, word string); {inbox.copy}")
    assert held(place) == [(1, "a"), (2, "b"), (3, None)]


@pytest.mark.parametrize(
    ("header", "form"),
    [
        ("code,price", "@t FROM {}"),
        ("Code,PRICE", "@t FROM {}"),
        ("code,price", "@t FROM (SELECT code, price FROM {})"),
    ],
    ids=["plain", "other case", "select"],
)
def test_text_that_looks_like_a_number_stays_text(place, inbox, header, form):
    inbox.write("a.csv", f"{header}\n007,1.50\n12,1e3\n")
    place.run(f"CREATE TABLE @t (code string, price string); COPY INTO {form.format(inbox.pattern)}")
    assert held(place) == [("007", "1.50"), ("12", "1e3")]


def test_numbers_keep_every_digit(place, inbox):
    inbox.write("a.csv", "id,amount\n9007199254740993,1234567890123456.789012\n")
    inbox.write("b.csv", "id,amount\n2.0,0.1\n")
    place.run(f"CREATE TABLE @t (id bigint, amount decimal(30, 6)); {inbox.copy}")
    assert (9007199254740993, Decimal("1234567890123456.789012")) in held(place)


def test_without_its_list_a_table_loads_nothing_until_it_is_reset(place, inbox):
    inbox.add(1)
    place.run(inbox.copy)
    inbox.add(2)
    listed = on_disk(json.loads(place.table().properties[RECORD])["location"])
    assert listed.parent.name == "metadata"
    listed.write_bytes(listed.read_bytes()[:-20])
    assert "UNSET TBLPROPERTIES" in place.error(inbox.copy)
    listed.unlink()
    assert "UNSET TBLPROPERTIES" in place.error(inbox.copy)
    assert held(place) == rows_of(1)
    place.run(f"ALTER TABLE @t UNSET TBLPROPERTIES ('{RECORD}'); {inbox.copy}; {inbox.copy}")
    assert held(place) == rows_of(1, 1, 2)


def test_overwriting_the_rows_keeps_the_record_and_dropping_the_table_ends_it(place, inbox):
    inbox.add(1)
    place.run(f"{inbox.copy}; INSERT OVERWRITE @t VALUES (7, 'x'); {inbox.copy}")
    assert held(place) == [(7, "x")]
    place.run(f"DROP TABLE @t; {inbox.copy}")
    assert held(place) == rows_of(1)


@pytest.mark.parametrize("record", [{"version": 2, "files": 0, "location": None}, {"version": 2, "parts": []}])
def test_a_record_of_a_newer_version_is_refused_and_left_alone(place, inbox, record):
    inbox.add(1)
    place.run(inbox.copy)
    table, newer = place.table(), {RECORD: json.dumps(record)}
    with table.transaction() as change:
        change.set_properties(newer).append(table.scan().to_arrow(), snapshot_properties=newer)
    before = place.table().metadata_location
    inbox.add(2)
    error = place.error(inbox.copy)
    assert "newer Lakelens" in error and "UNSET" not in error
    assert place.table().metadata_location == before
