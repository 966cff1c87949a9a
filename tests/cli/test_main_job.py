"""Connect, browse, query, export and write back, through the command line."""

import json
import os
import pty
import signal
import threading
import time
from pathlib import Path

import pytest

from support import oracles
from support.fronts import ARN, AWS_KEYS, RestFront, S3TablesFront, StorageFront
from support.seaweedfs import KEYS


@pytest.fixture(params=["seaweedfs", "s3tables"])
def connection(request, sample, server):
    name = request.param
    if name == "seaweedfs":
        sample.use_keys(KEYS)
        sample.connect(name, "--writable", kind=name, uri=server.catalog, warehouse="analytics", s3_endpoint=server.s3)
        yield name
        return
    with S3TablesFront(server) as front, StorageFront(server) as storage:
        sample.use_keys(AWS_KEYS)
        sample.connect(name, "--writable", warehouse=ARN, uri=f"{front.url}/iceberg", s3_endpoint=storage.url)
        yield name
        assert any("%3A" in request.path for request in front.requests) and storage.requests


def test_the_main_job(sample, connection, server, catalog, namespace):
    steps = sample.run("connection", "test", connection).stdout.decode().splitlines()
    assert [step.split()[0] for step in steps[:4]] == ["ok"] * 4 and len(steps) == 5
    assert "sales" in sample.column(f"SHOW SCHEMAS FROM {connection}")
    assert sample.rows(f"SHOW TABLES FROM {connection}.sales") == [("sales", "orders", "table")]
    assert sample.column(f"USE {connection}.sales; DESCRIBE orders") == ["id", "region", "amount"]
    totals = sample.rows(f"SELECT region, sum(amount) FROM {connection}.sales.orders GROUP BY 1 ORDER BY 2 DESC")
    assert totals == [("EU", 108.25), ("APAC", 99.9), ("NA", 16)]
    joined = f"FROM {connection}.sales.orders JOIN local.retail.products ON id = product_id"
    assert sample.rows(f"SELECT product_name, amount {joined} WHERE id = 2") == [("Alpine Kettle", 40)]

    name = f"{namespace}.daily_product_performance"
    saved = f"{connection}.{name}"
    sample.results(f"CREATE SCHEMA {connection}.{namespace}; CREATE TABLE {saved} AS {oracles.RETAIL_QUERY}")
    assert oracles.check_saved_retail(server, sample.home, catalog.load_table(name)) > 0
    assert "already exists" in sample.error(f"CREATE TABLE {saved} AS SELECT 1 AS one")
    assert len(catalog.load_table(name).snapshots()) == 1
    assert "deleted its files" in sample.run("query", f"DROP TABLE {saved}").stderr
    assert not catalog.table_exists(name)


def test_the_retail_query_gives_duckdbs_answer(sample):
    found = sample.arrow(oracles.RETAIL_QUERY)
    oracles.assert_same_rows(found, oracles.retail_answer(sample.home))
    assert 0 < sum(found["return_rate"].to_pylist()) / found.num_rows < 0.2


def test_the_sample_is_a_real_partitioned_table(sample):
    assert sample.column("SELECT count(*) FROM retail.purchases") == [1_000_000]
    purchases = oracles.local_catalog(sample.home).load_table("retail.purchases")
    assert (len(purchases.snapshots()), str(purchases.spec().fields[0].transform)) == (4, "month")
    assert len(purchases.inspect.partitions()) == 12
    stats = sample.stats("SELECT sum(units) FROM retail.purchases WHERE purchased_at >= '2026-12-01'")
    assert stats["files_read"] == 1 and stats["files_pruned"] >= 11 and stats["bytes_fetched"] > 0


def test_two_first_uses_at_once_make_one_sample(lake):
    both = [lake.start("query", "--format", "json", "SELECT count(*) AS n FROM retail.purchases") for _ in range(2)]
    assert [json.loads(process.communicate()[0]) for process in both] == [[{"n": 1_000_000}]] * 2
    assert "does not exist" in lake.error("DROP TABLE retail.returns; FROM retail.returns")


def test_the_reader_of_a_file_does_not_inherit_the_low_priority_of_a_query(lake, tmp_path):
    (tmp_path / "a.csv").write_text("n\n1\n")
    script = f"FROM '{tmp_path}/a.csv'; SELECT sum(value % 7) FROM range(1000000000000)"
    with lake.start("query", "--format", "json", script) as process:
        try:
            assert json.loads(process.stdout.readline()) == [{"n": 1}]
            threads = Path(f"/proc/{process.pid}/task").iterdir()
            nice = {(t / "comm").read_text().strip(): os.getpriority(os.PRIO_PROCESS, int(t.name)) for t in threads}
        finally:
            process.kill()
    assert nice["lakelens-read"] == os.getpriority(os.PRIO_PROCESS, 0) <= nice["lakelens-cpu"]


def test_a_sort_several_times_the_memory_limit_spills_and_is_right(lake, tmp_path):
    sql = "SELECT value * 7919 % 1000003 AS k, repeat('x', 120) || value AS pad FROM range(1000000) ORDER BY k, pad"
    stats = lake.stats(f"COPY ({sql}) TO '{tmp_path}/sorted.parquet'", "--memory-limit", "32MiB")
    assert stats["spilled_bytes"] > 3 * 2**25 and stats["peak_memory_bytes"] <= 2**25
    found = oracles.duck().execute(f"SELECT k FROM '{tmp_path}/sorted.parquet'").to_arrow_table()["k"].to_pylist()
    assert found == sorted(value * 7919 % 1000003 for value in range(1000000))
    assert sum(path.stat().st_size for path in (lake.home / "cache").rglob("*") if path.is_file()) == 0


def test_a_terminal_shows_progress_and_ctrl_c_cancels_a_hanging_request(lake, server):
    with RestFront(server, "none") as front:
        front.intercept = lambda _: front.hang()
        lake.connect("stuck", kind="rest", uri=front.url)
        lake.environment["TERM"] = "xterm"
        ours, theirs = pty.openpty()
        process = lake.start("query", "FROM stuck.sales.orders", stderr=theirs)
        watchdog = threading.Timer(60, process.kill)
        watchdog.start()
        os.close(theirs)
        shown = b""
        while b"Planning" not in shown:
            shown += os.read(ours, 4096)
        while not front.requests and process.poll() is None:
            time.sleep(0.05)
        process.send_signal(signal.SIGINT)
        assert process.wait() == 1
        watchdog.cancel()
        assert b"Cancelled" in os.read(ours, 65536)
