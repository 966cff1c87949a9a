"""The same SQL on a scheduler and two executors, against the embedded engine."""

import json
import os
import random
import signal
import subprocess
import time

import pytest
from conftest import Lakelens

from bench.workloads import tpch_queries
from support import cluster as clusters
from support.forge import Forge, field
from support.seaweedfs import BUCKET, KEYS, free_ports
from support.signing import send

ENDLESS = "SELECT count(*) FROM lineitem a, lineitem b WHERE a.l_comment < b.l_comment"

pytestmark = pytest.mark.xdist_group("cluster")


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with clusters.running(tmp_path_factory.mktemp("cluster")) as running:
        yield running


@pytest.fixture(scope="module")
def tpch(tmp_path_factory, server):
    lake, folder = Lakelens(tmp_path_factory.mktemp("home")), tmp_path_factory.mktemp("tpch")
    lake.use_keys(KEYS)
    places = {"uri": server.catalog, "warehouse": f"s3://{BUCKET}", "s3_endpoint": server.s3}
    lake.connect("weed", "--writable", kind="seaweedfs", **places)
    lake.connect("plain", "--writable", kind="s3", warehouse="s3://plain", s3_endpoint=server.s3)
    subprocess.run(["tpchgen-cli", "parquet", "-s", "0.02", f"--output-dir={folder}"], check=True)
    layouts = {"lineitem": "PARTITIONED BY (bucket(4, l_partkey))"}
    script = "".join(
        f"CREATE TABLE weed.tpch.{path.stem} {layouts.get(path.stem, '')} AS FROM '{path}';"
        for path in folder.iterdir()
    )
    lake.run("query", f"CREATE SCHEMA weed.tpch; {script}")
    return lake


def arguments(url, script):
    prepared = f"USE weed.tpch; SET cluster_partitions = 3; {script}"
    return ["query", "--format=json", *([f"--cluster={url}"] if url else []), prepared]


def answers(lake, url, script):
    lines = lake.run(*arguments(url, script)).stdout.splitlines()[2:]
    return [json.loads(line, parse_float=lambda text: float(f"{float(text):.10g}")) for line in lines]


def assert_same(lake, cluster, queries):
    script = ";\n".join(queries)
    for sql, there, here in zip(queries, answers(lake, cluster.url, script), answers(lake, None, script), strict=True):
        assert there == here, sql


def wait_for_a_task(executor, before):
    while executor.tasks() == before:
        time.sleep(0.02)


def test_tpch_gives_the_same_answers_and_both_executors_work(tpch, cluster):
    before = [executor.tasks() for executor in cluster.executors]
    assert_same(tpch, cluster, list(tpch_queries(0).values()))
    assert all(executor.tasks() > count + 10 for executor, count in zip(cluster.executors, before, strict=True))


def test_our_functions_and_every_kind_of_plan_give_the_same_answers(tpch, cluster):
    values = """n_nationkey + 1, n_nationkey // 2, n_nationkey % 3, n_nationkey << 2, len(n_name), n_nationkey::text,
        regexp_extract(n_name, '(.)A', 1), INTERVAL 1 DAY * n_nationkey > INTERVAL 3 DAY, to_timestamp(n_nationkey),
        from_unixtime(n_nationkey * 86400)::date, try_cast(n_name AS uuid), [n_name], {'k': n_regionkey},
        json_extract_string('{"a": ' || n_nationkey || '}', '$.a')"""
    queries = [
        "SET TIME ZONE 'Asia/Kolkata'",
        f"SELECT {values} FROM nation WHERE n_nationkey * 2 > 3 ORDER BY 1",
        "SELECT count(*), min(l_shipdate) FROM lineitem",
        "SELECT count(*) FROM (FROM lineitem LIMIT 70000)",
        (
            "SELECT l_linestatus, count(DISTINCT l_partkey), count(DISTINCT l_suppkey), sum(l_orderkey), "
            "max(l_tax::double), median(l_quantity) FROM lineitem GROUP BY ALL ORDER BY 1"
        ),
        "SELECT avg(v) OVER (ORDER BY i ROWS 1 PRECEDING) FROM (VALUES (1, 1e20), (2, 1), (3, 2)) r(i, v) ORDER BY i",
        "SELECT count(DISTINCT o_custkey), sum(o_shippriority) FROM orders",
        "SELECT sum(place) FROM (SELECT rank() OVER (PARTITION BY l_suppkey ORDER BY l_tax) AS place FROM lineitem)",
        "SELECT count(*), count(o_orderkey) FROM customer FULL JOIN orders ON c_custkey = o_custkey",
        "SELECT count(*) FROM nation LEFT JOIN lineitem ON n_nationkey > l_orderkey",
        "SELECT count(*) FROM customer WHERE c_custkey NOT IN (SELECT nullif(l_partkey, -1) FROM lineitem)",
        "SELECT sum(k) FROM (SELECT l_orderkey AS k FROM lineitem UNION ALL SELECT 5 UNION ALL FROM range(9))",
        "SELECT l_tax, l_linestatus, count(*) FROM lineitem GROUP BY ROLLUP (l_tax, l_linestatus) ORDER BY 1, 2",
        "SELECT r_name, unnest([1, 2]) FROM region ORDER BY 1, 2",
        "SELECT (SELECT max(l_orderkey) FROM lineitem) - (SELECT r_regionkey FROM region WHERE false) AS gap",
        "SELECT l_orderkey, l_linenumber FROM lineitem ORDER BY l_comment, 1, 2 LIMIT 5 OFFSET 3",
        'SELECT count(*) FROM "lineitem$files"',
        "FROM lineitem WHERE l_orderkey < 0",
    ]
    assert_same(tpch, cluster, queries)
    assert "more than one row" in tpch.fail(*arguments(cluster.url, "SELECT (SELECT r_name FROM region)"))
    message = tpch.fail(*arguments(cluster.url, "SELECT 1 // r_regionkey FROM region"))
    assert "Divide by zero" in message and len(message) < 300, message


def test_deletes_and_renamed_columns_give_the_same_answers(tpch, cluster, server, tmp_path):
    table = Forge(tmp_path / "t", field(1, "id", "long"), field(2, "old", "string"))
    files = [table.parquet([{"id": 10 * file + row, "old": str(row)} for row in range(10)]) for file in range(3)]
    table.commit(*files)
    table.commit(table.position_deletes([(files[0], 1), (files[2], 9)]), table.equality_deletes([{"id": 15}], [1]))
    table.set_schema(field(2, "new", "string"), field(1, "id", "long"), field(3, "old", "long"))
    table.commit(table.parquet([{"id": 99, "new": "x", "old": 7}]))
    for path in filter(lambda path: path.is_file(), (tmp_path / "t").rglob("*")):
        url = f"{server.s3}/plain/moved/{path.relative_to(tmp_path / 't')}"
        assert send("PUT", url, KEYS, "s3", path.read_bytes()).status == 200
    tpch.environment["AWS_ENDPOINT_URL"] = server.s3
    scan = "FROM iceberg_scan('s3://plain/moved')"
    assert answers(tpch, cluster.url, f"SELECT count(*) AS n, sum(old) AS old {scan}") == [[{"n": 28, "old": 7}]]
    assert_same(tpch, cluster, [f"{scan} ORDER BY id", f"{scan} FOR VERSION AS OF 102 WHERE old > '3' ORDER BY id"])


def test_files_on_s3_are_read_and_results_are_exported_and_saved(tpch, cluster, catalog, tmp_path):
    script = f"""COPY (SELECT l_orderkey, l_comment, l_linenumber FROM lineitem) TO 's3://plain/lines'
            (FORMAT csv, PARTITION_BY l_linenumber);
        CREATE TABLE saved PARTITIONED BY (l_linenumber) AS
            SELECT l_linenumber, count(*) AS n FROM 's3://plain/lines/**' WHERE l_linenumber > 5 GROUP BY ALL;
        COPY (FROM saved ORDER BY 1) TO '{tmp_path}/out.jsonl'"""
    answers(tpch, cluster.url, script)
    [expected] = answers(tpch, None, "SELECT l_linenumber, count(*) AS n FROM lineitem GROUP BY 1 ORDER BY 1 OFFSET 5")
    assert list(map(json.loads, (tmp_path / "out.jsonl").read_text().splitlines())) == expected
    assert catalog.load_table("tpch.saved").scan().to_arrow().sort_by("l_linenumber").to_pylist() == expected
    stats = tpch.stats("SELECT max(l_comment) FROM weed.tpch.lineitem", f"--cluster={cluster.url}")
    assert (stats["rows"], stats["files_read"]) == (1, 4)


def test_what_cannot_run_there_is_refused_by_name(tpch, cluster, tmp_path):
    (path := tmp_path / "here.csv").write_text("a\n1\n")
    tpch.run("query", "CREATE TABLE local.main.near (a int)")
    for sql, words in {
        f"FROM '{path}'": f"the local file {path}",
        "FROM local.main.near": "local.main.near, whose files are local",
        "CREATE TEMP TABLE scrap AS FROM region; FROM scrap": "scrap, which is a temporary table",
        f"FROM s3('s3://plain/ready', '{KEYS.id}', '{KEYS.secret}', 'CSV')": "executors use their own",
    }.items():
        assert words in tpch.fail(*arguments(cluster.url, sql))
    assert "No answer from the cluster" in tpch.fail(*arguments(f"http://127.0.0.1:{free_ports(1)[0]}", "FROM region"))


def test_executors_use_their_own_keys(tpch, tmp_path):
    with clusters.running(tmp_path, executors=1, secret="not-the-secret") as other:
        message = tpch.fail(*arguments(other.url, "FROM region"))
    assert "Cannot read s3://" in message and "not-the-secret" not in message, message


def test_cancelling_frees_the_executors(tpch, cluster):
    before = cluster.executors[0].tasks()
    endless = tpch.start(*arguments(cluster.url, ENDLESS))
    wait_for_a_task(cluster.executors[0], before)
    time.sleep(1.5)
    endless.send_signal(signal.SIGINT)
    assert b"Cancelled" in endless.communicate()[1]
    # Each executor has one core, so one that is still busy would hold up its share.
    assert_same(tpch, cluster, ["SELECT max(l_comment) FROM lineitem"] * 3)


@pytest.mark.parametrize("survivors", [1, 0])
def test_killing_an_executor_gives_the_answer_or_a_clear_error(tpch, tmp_path, survivors):
    sql = tpch_queries(0)["Q9"]
    with clusters.running(tmp_path, executors=1 + survivors) as own:
        query = tpch.start(*arguments(own.url, sql))
        wait_for_a_task(own.executors[0], 0)
        own.executors[0].process.kill()
        rows, message = query.communicate(timeout=200)
    if query.returncode == 0:
        assert survivors and rows == tpch.run(*arguments(None, sql)).stdout
    else:
        assert b"executor" in message and len(message) < 700, message


def test_random_joins_give_the_same_answers(tpch, cluster):
    def table(name, rows, layout):
        columns = "i AS id, nullif(i * 7 % 23, 3) AS k, nullif(i * 5 % 9, 8) AS n"
        return f"CREATE TABLE {name} {layout} AS SELECT {columns} FROM range({rows}) r(i);"

    spread = "PARTITIONED BY (bucket(12, id))"
    answers(tpch, None, table("one", 40, "") + table("few", 60, spread) + table("many", 400, spread))
    chance = random.Random(int(os.environ.get("LAKELENS_TEST_SEED", "1")))

    def query():
        a, b, c = (
            chance.choice(["one", "few", "many", "(SELECT min(id) id, k, n FROM many GROUP BY ALL)"]) for _ in "abc"
        )
        kind, other = (chance.choice(["", "LEFT", "RIGHT", "FULL"]) for _ in "ab")
        on = chance.choice(["a.k = b.k", "a.id = b.k AND a.n < b.n", "a.id < b.n", "a.k IS NOT DISTINCT FROM b.n"])
        no = chance.choice(["", "NOT"])
        return chance.choice(
            [
                f"SELECT count(*), sum(a.id), sum(b.id) FROM {a} a {kind} JOIN {b} b ON {on}",
                f"SELECT b.k, b.n, count(a.id) FROM {a} a {kind} JOIN {b} b ON {on} GROUP BY ALL ORDER BY 1, 2",
                f"SELECT count(*), sum(c.id) FROM {a} a {kind} JOIN {b} b ON {on} {other} JOIN {c} c ON b.k = c.id",
                f"SELECT count(*), sum(id) FROM {a} a WHERE {no} EXISTS (FROM {b} b WHERE {on}) {chance.choice(['', 'OR n = 1'])}",
                f"SELECT n, count(*) FROM {a} WHERE k {no} IN (SELECT id FROM {b} WHERE id > 9) GROUP BY n ORDER BY n",
                f"SELECT count(*) FROM (SELECT a.k FROM {a} a {kind} JOIN {b} b ON {on} UNION ALL SELECT k FROM {c})",
                f"SELECT count(*), sum(k) FROM (SELECT k FROM {a} UNION ALL SELECT 5 UNION ALL FROM (VALUES (1), (2)) LIMIT 999)",
            ]
        )

    assert_same(tpch, cluster, [query() for _ in range(40)])
