"""Materialized views, the jobs that repeat them and loads, and `lakelens watch`."""

import contextlib
import json
import signal
import time

import pyarrow as pa
import pytest
from conftest import Lakelens

from support import oracles
from support.agent import connected
from support.seaweedfs import BUCKET, KEYS
from support.writes import new_place

DEFINITION = "lakelens.view"
SOURCE = "CREATE TABLE @t AS SELECT CAST(1 AS bigint) AS id"
TOTAL = "AS SELECT sum(id) AS total FROM @t"
REFRESH = "REFRESH MATERIALIZED VIEW @v"
PATIENCE_SECONDS = 60


@pytest.fixture
def place(local):
    return local


@pytest.fixture
def inbox(tmp_path):
    (tmp_path / "inbox").mkdir()
    arrive(tmp_path / "inbox", 1)
    return tmp_path / "inbox"


def arrive(inbox, number):
    (inbox / "partial").write_text(f"id\n{number}\n")
    (inbox / "partial").rename(inbox / f"{number}.csv")


def values(place, name="v"):
    return sorted(place.table(name).scan().to_arrow().column(0).to_pylist())


def add(place, number):
    place.table().append(pa.table({"id": [number]}))


def redefine(place, /, **changes):
    """As someone else with access to the catalog would."""
    table = place.table("v")
    definition = json.loads(table.properties[DEFINITION]) | changes
    table.transaction().set_properties({DEFINITION: json.dumps(definition)}).commit_transaction()


def jobs(lake, first=""):
    return lake.results(f"{first}; SHOW JOBS" if first else "SHOW JOBS")[-1]


def jobs_file(lake):
    return lake.home / "config" / "jobs.json"


def last_runs(lake):
    return [job["last_run"] or {} for job in json.loads(jobs_file(lake).read_text())["jobs"]["all"]]


def eventually(is_true):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not is_true():
        assert time.monotonic() < deadline
        time.sleep(0.1)


@contextlib.contextmanager
def watching(lake, log):
    with log.open("wb") as output, lake.start("watch", stderr=output, cwd=lake.home) as process:
        try:
            eventually(lambda: "Watching" in log.read_text())
            yield
            process.send_signal(signal.SIGINT)
            assert process.wait(PATIENCE_SECONDS) == 0, log.read_text()
        finally:
            process.kill()


def test_a_refresh_is_one_commit_and_only_when_a_table_changed(place):
    place.run(f"{SOURCE}; CREATE MATERIALIZED VIEW @v REFRESH EVERY 1 HOUR {TOTAL}")
    before = place.table("v")
    assert "up to date" in place.run(REFRESH)
    assert place.table("v").metadata_location == before.metadata_location
    add(place, 2)
    assert "Refreshed" in place.run(REFRESH)
    after = place.table("v")
    assert len(after.snapshots()) == len(before.snapshots()) + 1
    assert after.metadata.metadata_log[-1].metadata_file == before.metadata_location
    assert after.properties[DEFINITION] == before.properties[DEFINITION]
    assert place.rows("v") == [(3,)]


def test_a_table_in_a_subquery_is_a_source(place):
    place.run(f"{SOURCE}; CREATE MATERIALIZED VIEW @v AS SELECT (SELECT max(id) FROM @t) AS top")
    add(place, 2)
    place.run(REFRESH)
    assert values(place) == [2]


def test_files_are_sources(place, inbox):
    assert "up to date" in place.run(f"CREATE MATERIALIZED VIEW @v AS FROM '{inbox}/*.csv'; {REFRESH}")
    for change, expected in [
        (lambda: arrive(inbox, 2), [1, 2]),
        (lambda: (inbox / "1.csv").write_text("id\n3\n"), [2, 3]),
        ((inbox / "2.csv").unlink, [3]),
    ]:
        change()
        place.run(REFRESH)
        assert values(place) == expected


@pytest.mark.parametrize(
    ("query", "old", "new", "total"),
    [
        ("SELECT id * {} AS id FROM @t", 1, 5, 5),
        ("FROM (VALUES (1), (1), (1), (1), (1), (1), ({})) AS rows(id)", 1, 5, 11),
        ("FROM read_csv('FILE', nullstr => '{}')", 1, 2, 1),
    ],
    ids=["expression", "values", "file option"],
)
def test_a_stored_view_is_a_source(place, tmp_path, query, old, new, total):
    (tmp_path / "a.csv").write_text("id,word\n1,a\n2,b\n")
    view = f"CREATE OR REPLACE VIEW @s AS {query}".replace("FILE", str(tmp_path / "a.csv"))
    create = "CREATE MATERIALIZED VIEW @v AS SELECT sum(id) AS total FROM @s"
    assert "up to date" in place.run(f"{SOURCE}; {view.format(old)}; {create}; {REFRESH}")
    place.run(f"{view.format(new)}; {REFRESH}")
    assert values(place) == [total]


@pytest.mark.parametrize("call", ["now()", "random()", "current_date"])
def test_a_query_that_varies_is_always_refreshed(place, call):
    assert "Refreshed" in place.run(f"CREATE MATERIALIZED VIEW @v AS SELECT {call} AS value; {REFRESH}")


@pytest.mark.parametrize("change", ["INSERT INTO @v VALUES (7, 7)", "ALTER TABLE @v DROP COLUMN twice"])
def test_a_refresh_takes_back_changes_to_the_view_itself(place, change):
    place.run(f"{SOURCE}; CREATE MATERIALIZED VIEW @v AS SELECT id, id * 2 AS twice FROM @t; {change}; {REFRESH}")
    assert place.rows("v") == [(1, 2)]


def test_a_refresh_to_no_rows_keeps_the_layout(place):
    place.run(f"{SOURCE}; CREATE MATERIALIZED VIEW @v PARTITIONED BY (id) AS FROM @t WHERE id < 5")
    assert "up to date" in place.run(f"INSERT OVERWRITE @t VALUES (9); {REFRESH}; {REFRESH}")
    assert values(place) == []
    assert [field.name for field in place.table("v").spec().fields] == ["id"]


def test_a_failed_refresh_keeps_the_rows_and_shows_in_the_jobs(place):
    place.run(f"{SOURCE}; CREATE MATERIALIZED VIEW @v AS SELECT 10 % id AS rest FROM @t")
    add(place, 0)
    assert "zero" in place.error(REFRESH)
    assert values(place) == [0]
    assert "zero" in jobs(place.lake)[0]["error"]


def test_a_view_cannot_read_itself(place):
    assert "itself" in place.error(f"{SOURCE}; CREATE OR REPLACE MATERIALIZED VIEW @t AS FROM @t")


@pytest.mark.parametrize(
    "statement",
    [
        "CREATE MATERIALIZED VIEW @v AS FROM passing",
        "COPY INTO @v FROM (FROM '{}/*.csv' JOIN passing USING (id)) EVERY 1 HOUR",
    ],
    ids=["view", "load"],
)
def test_a_job_cannot_depend_on_a_temporary_table(place, inbox, statement):
    place.error(f"CREATE TEMP TABLE passing AS SELECT 1 AS id; {statement.format(inbox)}")
    assert jobs(place.lake) == []
    assert place.catalog.list_tables(place.namespace) == []


def test_a_job_keeps_its_folder_namespace_and_time_zone(place, inbox):
    script = f"""USE local.{place.namespace}; SET timezone = 'Asia/Tokyo';
        COPY INTO t FROM '*.csv' EVERY 1 HOUR;
        CREATE MATERIALIZED VIEW v AS SELECT id + hour(to_timestamp(0)) AS id FROM t"""
    process = place.lake.start("query", script, cwd=inbox)
    _, errors = process.communicate(timeout=240)
    assert process.returncode == 0, errors.decode()
    assert values(place) == [10]
    arrive(inbox, 2)
    place.run("RUN JOB 1; RUN JOB 2")
    assert values(place) == [10, 11]


def test_a_second_machine_runs_a_definition_only_once_it_is_enabled(weed, server, catalog, namespace, tmp_path):
    place = new_place(weed, "weed", namespace, catalog, oracles.duck(server))
    place.run(f"{SOURCE}; CREATE MATERIALIZED VIEW @v REFRESH EVERY 1 SECOND {TOTAL}; INSERT INTO @t VALUES (2)")
    second, view = Lakelens(tmp_path / "second"), f"shared.{namespace}.v"
    second.use_keys(KEYS)
    settings = {"kind": "seaweedfs", "uri": server.catalog, "warehouse": f"s3://{BUCKET}", "s3_endpoint": server.s3}
    second.connect("shared", "--writable", **settings)
    error = second.error(f"REFRESH MATERIALIZED VIEW {view}")
    assert "ENABLE" in error and "sum(id)" in error
    assert jobs(second, f"FROM {view}") == []
    with watching(second, tmp_path / "log"):
        assert "Watching 0 jobs" in (tmp_path / "log").read_text()
        assert values(place) == [1]
        second.run("query", f"ALTER MATERIALIZED VIEW {view} ENABLE")
        eventually(lambda: "Refreshed" in (tmp_path / "log").read_text())
    assert place.rows("v") == [(3,)]
    assert "up to date" in place.run(REFRESH)


def test_an_altered_definition_does_not_run_until_it_is_enabled(place, tmp_path):
    place.run(f"{SOURCE}; CREATE MATERIALIZED VIEW @v REFRESH EVERY 1 SECOND {TOTAL}")
    redefine(place, sql="AS SELECT 99 AS total")
    with watching(place.lake, tmp_path / "log"):
        eventually(lambda: "has changed since you switched it on" in (tmp_path / "log").read_text())
    for statement in (REFRESH, "RUN JOB 1", "PAUSE JOB 1; RESUME JOB 1; RUN JOB 1"):
        assert "SELECT 99" in place.error(statement)
    assert values(place) == [1]
    place.run(f"ALTER MATERIALIZED VIEW @v ENABLE; {REFRESH}")
    assert values(place) == [99]
    assert "not switched on" in place.error(f"ALTER MATERIALIZED VIEW @v DISABLE; {REFRESH}")


@pytest.mark.parametrize("change", [{"place": ["local", "other"]}, {"time-zone": "Asia/Tokyo"}, {"connection": "weed"}])
def test_whatever_gives_a_definition_its_meaning_is_part_of_it(weed, catalog, place, change):
    catalog.create_namespace(place.namespace)
    far = f"weed.{place.namespace}.t"
    place.run(f"{SOURCE}; CREATE TABLE {far} AS SELECT 5 AS id; CREATE MATERIALIZED VIEW @v AS FROM {far}")
    redefine(place, **change)
    assert "ENABLE" in place.error(REFRESH)
    assert values(place) == [5]


def test_jobs_are_listed_paused_resumed_run_and_dropped(place, inbox):
    lake, copy = place.lake, f"COPY INTO @t FROM '{inbox}/*.csv'"
    load, view = jobs(
        lake, place.sql(f"{copy} EVERY 2 HOURS; {copy} EVERY 90 MINUTES; CREATE MATERIALIZED VIEW @v {TOTAL}")
    )
    shown = ("id", "name", "type", "every", "state", "rows")
    assert [load[key] for key in shown] == [1, place.sql("@t"), "load", "90 minutes", "waiting", 0]
    assert [view[key] for key in shown] == [2, place.sql("@v"), "view", None, "on request", 1]
    assert load["next_run"] > load["last_run"] and view["next_run"] is None
    arrive(inbox, 2)
    (inbox / "bad.csv").write_text("id\nmany\n")
    load = jobs(lake, "PAUSE JOB 1; RUN JOB 1; RUN JOB 2")[0]
    assert (load["state"], load["next_run"], load["rows"]) == ("paused", None, 1)
    assert "bad.csv" in load["error"]
    assert values(place) == [3]
    assert jobs(lake, "RESUME JOB 1")[0]["state"] == "waiting"
    assert [job["id"] for job in jobs(lake, "DROP JOB 1")] == [2]
    assert "no job 1" in lake.error("RUN JOB 1")
    assert values(place, "t") == [1, 2]


def test_dropping_or_replacing_a_table_ends_its_jobs(place, inbox):
    script = f"""COPY INTO @t FROM '{inbox}/*.csv' EVERY 1 DAY;
        CREATE MATERIALIZED VIEW @v {TOTAL}; CREATE MATERIALIZED VIEW @w {TOTAL};
        CREATE OR REPLACE TABLE @v AS SELECT 1 AS id; DROP MATERIALIZED VIEW @w; DROP TABLE @t"""
    assert jobs(place.lake, place.sql(script)) == []
    assert "not a materialized view" in place.error(REFRESH)


def test_a_job_does_not_bring_back_a_table_that_someone_dropped(place, inbox):
    place.run(f"COPY INTO @t FROM '{inbox}/*.csv' EVERY 1 DAY; CREATE MATERIALIZED VIEW @v AS SELECT 1 AS id")
    for number, name in enumerate("tv", 1):
        place.catalog.drop_table((place.namespace, name))
        place.error(f"RUN JOB {number}")
    assert place.catalog.list_tables(place.namespace) == []


def test_watch_runs_loads_and_views_but_not_paused_jobs(place, inbox, tmp_path):
    place.run(f"""COPY INTO @paused FROM '{inbox}/*.csv' EVERY 1 SECOND; PAUSE JOB 1;
        COPY INTO @t FROM '{inbox}/*.csv' EVERY 1 SECOND;
        CREATE MATERIALIZED VIEW @v REFRESH EVERY 1 SECOND {TOTAL}""")
    with watching(place.lake, tmp_path / "log"):
        arrive(inbox, 2)
        eventually(lambda: values(place) == [3])
    assert "job 2: Loaded 1 row" in (tmp_path / "log").read_text()
    assert (values(place, "t"), values(place, "paused")) == ([1, 2], [1])


def test_two_watchers_do_not_run_one_job_twice(place, tmp_path):
    """Each run of these views commits, and they fall due once."""
    names = "abc"
    place.run(";".join(f"CREATE MATERIALIZED VIEW @{n} REFRESH EVERY 1 HOUR AS SELECT random() AS r" for n in names))
    with watching(place.lake, tmp_path / "one"), watching(place.lake, tmp_path / "two"):
        stored = json.loads(jobs_file(place.lake).read_text())
        for job in stored["jobs"]["all"]:
            job["last_run"] = None
        (tmp_path / "due").write_text(json.dumps(stored))
        (tmp_path / "due").replace(jobs_file(place.lake))
        for log in (tmp_path / "one", tmp_path / "two"):
            eventually(lambda log=log: all(f"job {n}: Refreshed" in log.read_text() for n in (1, 2, 3)))
        eventually(lambda: all(run.get("message") for run in last_runs(place.lake)))
    assert [len(place.table(name).snapshots()) for name in names] == [2, 2, 2]


@pytest.mark.parametrize(
    "statement",
    [
        "CREATE MATERIALIZED VIEW @v AS FROM s3('{0}/plain/*.csv', 'someone', '{1}')",
        "CREATE MATERIALIZED VIEW @v AS /* s3('{0}/plain/a.csv', 'someone', '{1}') */ SELECT 1 AS id",
        "COPY INTO @v FROM s3('{0}/plain/*.csv', 'someone', '{1}') EVERY 1 HOUR",
        "COPY INTO @v FROM url('{0}/plain/a.csv?X-Amz-Signature={1}') EVERY 1 HOUR",
    ],
    ids=["view", "comment", "load", "signed URL"],
)
def test_keys_are_never_stored(place, server, statement):
    error = place.error(statement.format(server.s3, "swordfish"))
    assert "cannot hold keys" in error and "swordfish" not in error
    assert place.lake.files_holding("swordfish") == []
    assert place.catalog.list_tables(place.namespace) == []


def test_a_definition_of_a_newer_version_is_refused_and_left_alone(place):
    place.run(f"{SOURCE}; CREATE MATERIALIZED VIEW @v {TOTAL}; INSERT INTO @t VALUES (2)")
    redefine(place, version=2, sql={"parts": []})
    before = place.table("v").metadata_location
    for statement in (REFRESH, "RUN JOB 1", "ALTER MATERIALIZED VIEW @v ENABLE"):
        assert "newer Lakelens" in place.error(statement)
    assert place.table("v").metadata_location == before
    assert place.rows("v") == [(1,)]


def test_jobs_of_a_newer_version_are_refused_and_left_alone(place, inbox):
    place.run(SOURCE)
    newer = '{"version": 2, "jobs": "of another shape"}'
    jobs_file(place.lake).parent.mkdir(exist_ok=True)
    jobs_file(place.lake).write_text(newer)
    assert "newer Lakelens" in place.lake.fail("watch")
    scheduling = [f"CREATE MATERIALIZED VIEW @v {TOTAL}", f"COPY INTO @u FROM '{inbox}/*.csv' EVERY 1 DAY"]
    for statement in ["SHOW JOBS", "DROP JOB 1", *scheduling]:
        assert "newer Lakelens" in place.error(statement)
    assert jobs_file(place.lake).read_text() == newer
    assert place.catalog.list_tables(place.namespace) == [(place.namespace, "t")]
    dropped = place.lake.attempt("query", place.sql("DROP TABLE @t"))
    assert (dropped.returncode == 0) == (not place.catalog.table_exists((place.namespace, "t"))), dropped.stderr


def test_an_agent_cannot_schedule_enable_or_run_jobs(place, inbox):
    lake, copy = place.lake, f"COPY INTO @t FROM '{inbox}/*.csv' EVERY 1 HOUR"
    place.run(f"{copy}; CREATE MATERIALIZED VIEW @v {TOTAL}; INSERT INTO @t VALUES (5)")
    arrive(inbox, 2)
    before = jobs_file(lake).read_text()
    with connected(lake.binary, lake.environment, "--allow-write", f"local.{place.namespace}") as agent:
        for statement in [
            copy,
            f"COPY INTO @t FROM '{inbox}/*.csv'",
            f"CREATE MATERIALIZED VIEW @w {TOTAL}",
            f"CREATE OR REPLACE MATERIALIZED VIEW @v REFRESH EVERY 1 SECOND {TOTAL}",
            REFRESH,
            "ALTER MATERIALIZED VIEW @v ENABLE",
            "ALTER MATERIALIZED VIEW @v DISABLE",
            "SHOW JOBS",
            *(f"{verb} JOB 1" for verb in ("RUN", "PAUSE", "RESUME", "DROP")),
        ]:
            assert "An agent may not" in agent.error(place.sql(statement)), statement
        assert agent.rows(place.sql("FROM @v")) == [(1,)]
    assert jobs_file(lake).read_text() == before
    assert values(place, "t") == [1, 5]
