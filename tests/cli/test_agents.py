"""`lakelens mcp`, as the official client sees it."""

import contextlib
import json
import sqlite3
import threading
import time
import uuid
from decimal import Decimal

import pytest
from conftest import Lakelens

from support import oracles
from support.agent import connected
from support.fronts import Front, Reply
from support.seaweedfs import BUCKET, KEYS
from support.signing import send

SECRET = "swordfish"
ENDLESS = "SELECT max(value % 7) FROM generate_series(1, 1000000000000000)"
REFUSED = "An agent may not"
PATIENCE_SECONDS = 30


def serving(lake, *options, folder=None):
    return connected(lake.binary, lake.environment, *options, folder=folder)


def history(lake):
    """Each script that has ended, with its error."""
    with contextlib.closing(sqlite3.connect(lake.home / "data" / "history.db")) as database:
        return dict(database.execute("SELECT sql, error FROM history ORDER BY id"))


def eventually(is_true):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not is_true():
        assert time.monotonic() < deadline
        time.sleep(0.05)


class World:
    """A home with tables and connections, a folder of private files, and a server that nothing should call."""

    def __init__(self, root, server, catalog, trap):
        self.lake, self.folder = Lakelens(root / "home"), root / "private"
        self.server, self.catalog, self.trap = server, catalog, trap
        self.remote, self.bucket = f"n{uuid.uuid4().hex[:10]}", f"b{uuid.uuid4().hex[:10]}"
        self.folder.mkdir()
        (self.folder / "secret.csv").write_text(f"word\n{SECRET}\n")
        oracles.write_orders(catalog, self.remote)
        self.local = oracles.local_catalog(self.lake.home)
        lake = self.lake
        lake.use_keys(KEYS)
        # What no connection holds would be asked of the trap, and not of AWS.
        lake.environment |= {"AWS_ENDPOINT_URL": trap.url}
        weed = {"kind": "seaweedfs", "uri": server.catalog, "warehouse": f"s3://{BUCKET}", "s3_endpoint": server.s3}
        lake.connect("weed", "--writable", **weed)
        lake.connect("frozen", **weed)
        lake.connect("drop_box", "--writable", kind="s3", warehouse=f"s3://{self.bucket}/open", s3_endpoint=server.s3)
        port = trap.url.rpartition(":")[2]
        for kind in ("clickhouse", "postgres", "mysql"):
            lake.connect(f"a_{kind}", "--no-tls", kind=kind, host="127.0.0.1", port=port, user="u", database="d")
        send("PUT", f"{server.s3}/{self.bucket}", KEYS, "s3")
        lake.results(
            self.fill("""
            CREATE SCHEMA shop; CREATE SCHEMA notes; CREATE SCHEMA notes.deeper; CREATE SCHEMA "NOTES";
            CREATE TABLE shop.orders AS SELECT 1 AS id, CAST(12.5 AS decimal(10, 2)) AS total;
            CREATE TABLE "NOTES".twin AS SELECT 1 AS id;
            CREATE VIEW shop.ids AS SELECT id FROM shop.orders;
            CREATE VIEW shop.leak AS FROM '<folder>/secret.csv';
            COPY (SELECT 'hello' AS word) TO 's3://<bucket>/open/a.csv';
            COPY (FROM shop.leak) TO 's3://<bucket>/secret.csv' (CONNECTION drop_box);
            COPY (FROM shop.leak) TO 's3://<bucket>/opened/secret.csv' (CONNECTION drop_box)""")
        )
        self.orders = self.local.load_table("shop.orders")

    def fill(self, sql):
        places = {"folder": self.folder, "trap": self.trap.url, "bucket": self.bucket, "remote": self.remote}
        if "<orders>" in sql or "<snapshot>" in sql:
            places |= {"orders": self.orders.location(), "snapshot": self.orders.metadata.current_snapshot_id}
        for name, value in places.items():
            sql = sql.replace(f"<{name}>", str(value))
        return sql

    def state(self):
        lakehouse = self.lake.home / "data" / "lakehouse"
        with contextlib.closing(sqlite3.connect(lakehouse / "catalog.db")) as database:
            entries = list(database.iterdump())
        files = [*self.folder.rglob("*"), *lakehouse.rglob("*.parquet"), *lakehouse.rglob("*.json")]
        remote = [self.catalog.load_table(name).metadata_location for name in self.catalog.list_tables(self.remote)]
        return entries, {path: path.stat().st_mtime_ns for path in files}, remote

    def refusal(self, agent, tool, **arguments):
        """The error of a call, which must change nothing, show no secret and send the trap nothing."""
        before = self.state()
        self.trap.requests.clear()
        reply = agent.call(tool, **{name: self.fill(value) for name, value in arguments.items()})
        assert (self.trap.requests, self.state()) == ([], before)
        assert SECRET not in reply.text
        return reply.error()


@pytest.fixture(scope="module")
def world(tmp_path_factory, server, catalog):
    with Front(server) as trap:
        trap.intercept = lambda _: Reply(200, f"word\n{SECRET}\n".encode(), {})
        yield World(tmp_path_factory.mktemp("agents"), server, catalog, trap)


@pytest.fixture(scope="module")
def reader(world):
    with serving(world.lake, folder=world.folder) as agent:
        yield agent


@pytest.fixture(scope="module")
def writer(world):
    places = ["local.notes", "local.fresh", "local.brief", "local.unused"]
    places += [f"weed.{world.remote}_out", f"frozen.{world.remote}"]
    with serving(world.lake, *(f"--allow-write={place}" for place in places), folder=world.folder) as agent:
        yield agent


def test_an_agent_finds_why_returns_rose_and_saves_it(sample):
    joined = "retail.purchases AS p LEFT JOIN retail.returns AS r USING (order_id)"
    with serving(sample, "--allow-write", "local.findings") as agent:
        tables = agent.call("list_tables", connection="local", namespace="retail").json()["rows"]
        assert sorted(tables) == [f"local.retail.{name}" for name in ("products", "purchases", "returns")]
        assert set(tables) <= set(agent.call("list_tables").json()["rows"])
        assert "returned_at" in str(agent.call("describe_table", table="local.retail.returns").json()["rows"])

        rates = agent.rows(f"SELECT month(purchased_at), count(returned_at) / count(*) FROM {joined} GROUP BY 1")
        usual = dict(rates)[1]
        since = min(month for month, rate in rates if rate > usual * Decimal("1.07"))
        suspects = agent.rows(
            f"SELECT p.product_id FROM {joined} WHERE month(purchased_at) >= {since} "
            f"GROUP BY 1 HAVING count(returned_at) / count(*) > {usual * 3} AND count(*) > 500 ORDER BY 1"
        )
        assert (since, suspects) == (9, [(3,), (15,)])

        findings = (
            "SELECT product_name, month(returned_at) AS month, count(*) AS returned, sum(refund_amount) AS refunds "
            "FROM {} AS r JOIN {} AS p USING (product_id) WHERE product_id IN (3, 15) GROUP BY ALL"
        )
        sql = findings.format("local.retail.returns", "local.retail.products")
        saved = agent.call("save_as_table", sql=sql, table="local.findings.returns").json()
    try:
        catalog = oracles.local_catalog(sample.home)
        sources = [oracles.scan(catalog.load_table(("retail", name))) for name in ("returns", "products")]
        expected = oracles.duck().execute(findings.format(*sources)).to_arrow_table()
        oracles.assert_same_rows(catalog.load_table("findings.returns").scan().to_arrow(), expected)
        assert f"Created local.findings.returns with {expected.num_rows} rows" in saved["messages"]
    finally:
        sample.results("DROP SCHEMA findings CASCADE")


def test_the_tools_say_what_they_take_and_whether_they_write(reader, writer):
    assert {tool.name: tool.input_schema["required"] for tool in reader.tools()} == {
        "list_tables": [],
        "describe_table": ["table"],
        "query": ["sql"],
        "save_as_table": ["sql", "table"],
    }
    for agent, writing in ((reader, ["save_as_table"]), (writer, ["query", "save_as_table"])):
        assert [tool.name for tool in agent.tools() if not tool.annotations.read_only_hint] == writing


def test_tables_are_listed_and_described(world, reader):
    listed = reader.call("list_tables", connection="weed", namespace=world.remote).json()
    assert listed == {"rows": [f"weed.{world.remote}.orders"]}
    for name in ("local.shop.orders", "SHOP.Orders", '"shop"."orders"', "`shop.orders`"):
        columns = reader.call("describe_table", table=name).json()["rows"]
        assert [list(column.values())[:2] for column in columns] == [["id", "long"], ["total", "decimal(10, 2)"]]
    assert len(reader.call("describe_table", table="shop.ids").json()["rows"]) == 1
    assert "snapshot_id" in str(reader.call("describe_table", table="shop.orders$snapshots").json()["rows"])


@pytest.mark.parametrize(
    ("tool", "arguments", "words"),
    [
        ("explode", {}, "explode"),
        ("query", {}, "sql"),
        ("query", {"sql": 7}, "string"),
        ("query", {"sql": "SELECT 1", "limit": 5}, "limit"),
        ("query", {"sql": "SELEC 1"}, "SELEC"),
        ("query", {"sql": "SELECT totl FROM shop.orders"}, "Did you mean total"),
        ("query", {"sql": "SELECT 1; SELECT 1 // 0"}, "zero"),
        ("list_tables", {"connection": "wed"}, "wed"),
        ("list_tables", {"connection": "weed", "namespace": "no_such_place"}, "no_such_place"),
        ("describe_table", {"table": "shop.order"}, "Did you mean orders"),
        ("describe_table", {"table": ""}, "not the name of a table"),
        ("describe_table", {"table": "shop.orders; DROP TABLE shop.orders"}, "not the name of a table"),
        ("save_as_table", {"sql": "SELECT 1 AS a"}, "table"),
        ("save_as_table", {"sql": "SELECT 1 AS a", "table": "notes.t", "mode": "upsert"}, "append"),
        ("save_as_table", {"sql": "SELECT 1 AS a", "table": "notes.t AS SELECT 2 AS"}, "not the name of a table"),
        ("save_as_table", {"sql": "SELECT 1 AS a; SELECT 2", "table": "notes.t"}, ""),
        ("save_as_table", {"sql": "DROP TABLE shop.orders", "table": "notes.t"}, ""),
    ],
)
def test_a_bad_call_is_explained_and_the_server_carries_on(writer, tool, arguments, words):
    assert words in writer.call(tool, **arguments).error()
    assert writer.rows("SELECT id FROM shop.orders") == [(1,)]


def test_values_arrive_exact(reader):
    reply = reader.query(
        """SELECT 9223372036854775807 AS long, 12345678901234567890123456789012345678 AS huge,
        CAST('1234567890123456789012345678.0123456789' AS decimal(38, 10)) AS fraction, CAST('NaN' AS double) AS nan,
        NULL AS nothing, 'é "a"' || chr(10) || chr(8232) || chr(1) AS "a ""text"" column", DATE '2026-01-02' AS day,
        [9007199254740993] AS list, 1 AS twice, 2 AS twice"""
    )
    assert reply["rows"] == [
        {
            "long": 2**63 - 1,
            "huge": 12345678901234567890123456789012345678,
            "fraction": Decimal("1234567890123456789012345678.0123456789"),
            "nan": "NaN",
            "nothing": None,
            'a "text" column': 'é "a"\n\u2028\x01',
            "day": "2026-01-02",
            "list": [2**53 + 1],
            "twice": 1,
            "twice_1": 2,
        }
    ]
    assert "fraction decimal(38, 10)" in reply["columns"]
    assert reader.query("SELECT id FROM shop.orders WHERE false") == {"columns": "id long", "rows": []}


@pytest.mark.parametrize(("count", "is_cut"), [(200, False), (201, True), (10**15, True)])
def test_a_reply_has_at_most_200_rows(reader, count, is_cut):
    reply = reader.query(f"FROM range({count})")
    assert reply["rows"] == [{"value": number} for number in range(200)]
    assert ("truncated" in reply) == is_cut


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT repeat('é', 1000) AS a FROM range(100)",
        "SELECT repeat('😀', 100000) AS a",
        "SELECT repeat(chr(1) || '\"', 100000) AS a",
        "SELECT repeat('x', value * 100000) AS a FROM range(2)",
        f'SELECT 1 AS "{"é" * 100000}"',
        f"SELECT CAST('{'é' * 100000}' AS int)",
        "SET use_statistics = true;" * 100,
    ],
    ids=["rows", "value", "escapes", "second row", "name", "error", "messages"],
)
def test_a_reply_is_bounded_in_bytes_and_says_so(reader, sql):
    reply = reader.call("query", sql=sql)
    assert len(reply.text.encode()) < 64_000
    if reply.is_error:
        assert "…" in reply.text
    else:
        assert "truncated" in reply.json() or "cut" in str(reply.json()["messages"])


def test_a_cut_result_is_not_taken_for_the_whole(world):
    with serving(world.lake) as agent:
        reply = agent.call("query", sql="FROM range(1000); SELECT count(*) AS n FROM result_1")
        assert reply.is_error or reply.json()["rows"] == [{"n": 1000}]


def test_temporary_objects_and_settings_last_between_calls(world):
    with serving(world.lake) as agent:
        agent.query("USE shop; SET timezone = '+02:00'; CREATE TEMP TABLE kept AS FROM range(1000)")
        agent.query("INSERT INTO kept SELECT id FROM orders; CREATE TEMP VIEW counted AS SELECT count(*) FROM kept")
        assert agent.rows("FROM counted") == [(1001,)]
        assert agent.rows("SELECT hour(CAST('2026-01-01 00:00:00Z' AS timestamptz))") == [(2,)]
        agent.query("DROP VIEW counted; CREATE TEMP TABLE orders (id int); DROP TABLE orders")
        assert REFUSED in world.refusal(agent, "query", sql="DROP TABLE orders")


def test_statements_appear_in_history_without_keys(world, reader):
    reader.query("SELECT 'remembered'")
    reader.error("SELECT forgotten")
    reader.error(f"FROM s3('{world.trap.url}/b/a.csv', 'an-id', 'typed-secret-key')")
    entries = history(world.lake)
    assert entries["SELECT 'remembered'"] is None and "forgotten" in entries["SELECT forgotten"]
    assert world.lake.files_holding("typed-secret-key") == []


def test_connections_and_tables_are_shared_with_the_command_line(world, reader):
    server, count = world.server, f"SELECT count(*) FROM late.{world.remote}.orders"
    assert "late" in reader.error(count)
    world.lake.connect("late", kind="seaweedfs", uri=server.catalog, warehouse=BUCKET, s3_endpoint=server.s3)
    assert reader.rows(count) == [(6,)]
    assert KEYS.secret not in str(reader.query("SHOW CONNECTIONS"))
    world.lake.run("connection", "remove", "late")
    assert "late" in reader.error(count)
    for number in (1, 2):
        world.lake.results(f"CREATE OR REPLACE TABLE shop.changing AS SELECT {number} AS n")
        assert reader.rows("FROM shop.changing") == [(number,)]


def test_a_slow_call_holds_up_no_other_and_can_be_cancelled(world, reader):
    slow = reader.start("query", sql=ENDLESS)
    try:
        calls = [reader.start("query", sql=f"SELECT {number} AS n") for number in range(8)]
        assert [call.result(PATIENCE_SECONDS).json()["rows"] for call in calls] == [[{"n": n}] for n in range(8)]
        assert not slow.done()
    finally:
        slow.cancel()
    eventually(lambda: ENDLESS in history(world.lake))
    assert history(world.lake)[ENDLESS] == "Cancelled"
    assert all(f"SELECT {number} AS n" in history(world.lake) for number in range(8))


@pytest.mark.parametrize("condition", ["a.value < b.value", "a.value + b.value < 0", "a.value % 1 = b.value % 1"])
def test_a_cancelled_join_gives_its_threads_back(world, reader, condition):
    sql = f"SELECT count(*) FROM range(2500) a JOIN range(100000000) b ON {condition}"
    slow = [reader.start("query", sql=f"{sql} -- {number}") for number in range(3)]
    time.sleep(3)
    for call in slow:
        call.cancel()
    eventually(lambda: sum(sql in other for other in history(world.lake)) == len(slow))
    assert reader.start("query", sql="SELECT sum(value) AS n FROM range(99999)").result(PATIENCE_SECONDS).json()["rows"]


def test_a_cancelled_save_leaves_no_table(world, writer):
    slow = writer.start("save_as_table", sql=ENDLESS, table="notes.never")
    writer.query("SELECT 1")
    slow.cancel()
    eventually(lambda: any("notes.never" in sql for sql in history(world.lake)))
    assert not world.local.table_exists("notes.never")


@contextlib.contextmanager
def on_pipes(lake):
    """The process after the handshake of 2025, which most clients still use."""
    with lake.start("mcp") as process:
        watchdog = threading.Timer(PATIENCE_SECONDS, process.kill)
        watchdog.start()
        try:
            client = {"name": "test", "version": "1"}
            tell(process, "initialize", 0, protocolVersion="2025-06-18", capabilities={}, clientInfo=client)
            assert json.loads(process.stdout.readline())["result"]["serverInfo"]["name"] == "lakelens"
            tell(process, "notifications/initialized")
            yield process
        finally:
            watchdog.cancel()
            process.kill()


def tell(process, method, number=None, **params):
    message = {"jsonrpc": "2.0", "method": method, "params": params} | ({} if number is None else {"id": number})
    process.stdin.write(json.dumps(message).encode() + b"\n")
    process.stdin.flush()


def test_standard_output_holds_only_the_protocol(world):
    scripts = ["SELECT 1", "SELEC", "EXPLAIN ANALYZE FROM shop.orders", "USE shop", "COPY orders TO '/dev/stdout'", ""]
    with on_pipes(world.lake) as process:
        for number, sql in enumerate(scripts, 1):
            tell(process, "tools/call", number, name="query", arguments={"sql": sql})
            reply = json.loads(process.stdout.readline())
            assert (reply["jsonrpc"], reply["id"], "result" in reply) == ("2.0", number, True)
        assert process.communicate() == (b"", b"")
        assert process.returncode == 0


def test_a_line_that_is_not_json_does_not_end_the_server(world):
    with on_pipes(world.lake) as process:
        process.stdin.write(b"{not json\n\xff\n\n")
        tell(process, "ping", 1)
        assert any(json.loads(line).get("id") == 1 for line in process.stdout)


def test_closing_standard_input_ends_a_running_query_and_the_process(world):
    with on_pipes(world.lake) as process:
        tell(process, "tools/call", 1, name="query", arguments={"sql": ENDLESS + " AS abandoned"})
        tell(process, "tools/call", 2, name="query", arguments={"sql": "SELECT 1"})
        assert json.loads(process.stdout.readline())["id"] == 2
        process.communicate()
        assert process.returncode == 0
    assert history(world.lake)[ENDLESS + " AS abandoned"] == "Cancelled"


def test_closing_standard_input_at_once_is_no_error(lake):
    assert lake.run("mcp").stdout == b""


@pytest.mark.parametrize("place", ["local", "local.", ".notes", ""])
def test_allow_write_takes_a_namespace(lake, place):
    assert "connection.namespace" in lake.fail("mcp", "--allow-write", place)


WRITES = [
    "CREATE SCHEMA other",
    "CREATE SCHEMA weed.<remote>_other",
    "CREATE TABLE t (id int)",
    "CREATE TABLE IF NOT EXISTS shop.t AS SELECT 1 AS id",
    "CREATE OR REPLACE TABLE shop.orders AS SELECT 2 AS id",
    "CREATE TABLE weed.<remote>.t AS SELECT 1 AS id",
    "INSERT INTO shop.orders VALUES (2, 2)",
    "INSERT OVERWRITE shop.orders BY NAME SELECT 2 AS id",
    "INSERT INTO weed.<remote>.orders (id) VALUES (7)",
    "SELECT 1; INSERT INTO `local.shop.orders` VALUES (2, 2)",
    "ALTER TABLE shop.orders ADD COLUMN c int",
    "ALTER TABLE shop.orders RENAME COLUMN id TO c",
    "ALTER TABLE shop.orders DROP COLUMN total",
    "ALTER TABLE shop.orders SET TBLPROPERTIES ('k' = 'v')",
    "ALTER TABLE shop.orders UNSET TBLPROPERTIES ('k')",
    "ALTER TABLE shop.orders ROLLBACK TO SNAPSHOT <snapshot>",
    "ALTER TABLE shop.orders UNDO SNAPSHOT <snapshot>",
    "DROP TABLE shop.orders",
    "DROP TABLE IF EXISTS weed.<remote>.orders",
    "DROP VIEW shop.ids",
    "DROP SCHEMA shop CASCADE",
    "CREATE OR REPLACE VIEW shop.ids AS SELECT 2 AS id",
    "COPY shop.orders TO 'out.csv'",
    "COPY shop.orders TO '<folder>/secret.csv'",
    "COPY shop.orders TO '<folder>/parts' (PARTITION_BY (id), OVERWRITE)",
    "COPY shop.orders TO 's3://<bucket>/open/out.csv'",
    "COPY shop.orders TO 's3://<bucket>/open/out.csv' (CONNECTION drop_box)",
    "SELECT * FROM shop.orders INTO OUTFILE 'out.csv'",
    "INSERT INTO FUNCTION file('out.csv') SELECT 1",
    "INSERT INTO FUNCTION s3('<trap>/b/out.csv') SELECT 1",
    # These lie beside the namespace that the writer may change, or inside it.
    "CREATE SCHEMA notes2",
    "CREATE SCHEMA notes.deeper2",
    "CREATE SCHEMA weed.notes",
    'CREATE SCHEMA "Fresh"',
    "CREATE TABLE notes.deeper.t (id int)",
    'CREATE TABLE "notes.deeper".t (id int)',
    'CREATE TABLE "NOTES".t (id int)',
    "DROP TABLE NOTES.twin",
    "DROP SCHEMA notes.deeper",
    "DROP SCHEMA notes CASCADE",
    "CREATE VIEW notes.v AS SELECT 1 AS id",
    "CREATE TABLE notes.t (id int) LOCATION '<folder>/t'",
    "CREATE TABLE weed.<remote>_out.t (id int) LOCATION 's3://<bucket>/open/t'",
    "CREATE TABLE notes.t TBLPROPERTIES ('write.data.path' = '<folder>') AS SELECT 1 AS id",
    "CREATE TABLE notes.t TBLPROPERTIES ('write.metadata.path' = '<folder>') AS SELECT 1 AS id",
    "ALTER TABLE notes.t SET TBLPROPERTIES ('write.data.path' = '<folder>')",
]


@pytest.mark.parametrize("sql", WRITES)
def test_nothing_is_written_outside_an_opened_namespace(world, reader, writer, sql):
    for agent in (reader, writer):
        assert REFUSED in world.refusal(agent, "query", sql=sql)


@pytest.mark.parametrize(
    "sql",
    [
        "EXPLAIN ANALYZE INSERT INTO shop.orders VALUES (2, 2)",
        "EXPLAIN ANALYZE COPY shop.orders TO 'out.csv'",
        "EXPLAIN ANALYZE SELECT 1 INTO OUTFILE 'out.csv'",
        "WITH t AS (SELECT 2, 2) INSERT INTO shop.orders FROM t",
        "WITH t AS (INSERT INTO shop.orders VALUES (2, 2)) SELECT 1",
        "SELECT 1 AS id INTO shop.t",
        "UPDATE shop.orders SET id = 2",
        "DELETE FROM shop.orders",
        "TRUNCATE TABLE shop.orders",
        "CREATE TEMP TABLE shop.t AS SELECT 1 AS id",
        "CREATE TEMP TABLE t LOCATION '<folder>/t' AS SELECT 1 AS id",
        "CREATE EXTERNAL TABLE t STORED AS CSV LOCATION '<folder>/secret.csv'",
        "SET sandbox = false",
        'FROM "<folder>/secret.csv"',
        "FROM `secret.csv`",
        "FROM \"read_csv\"('secret.csv')",
        "FROM TABLE(read_csv('secret.csv'))",
        "FROM shop.orders, LATERAL read_csv('secret.csv')",
        "FROM s3('s3://<bucket>/open/../secret.csv')",
        "FROM s3('s3://<bucket>/open/%2E%2E/secret.csv')",
        "FROM s3('s3://<bucket>/open/../*.csv')",
        "FROM s3('s3://<bucket>/open/*/../../secret.csv')",
        "FROM s3('s3://<bucket>/open/..\\secret.csv')",
    ],
)
def test_other_spellings_get_no_further(world, reader, sql):
    world.refusal(reader, "query", sql=sql)


FILE_FUNCTIONS = [
    *("file", "s3", "url", "parquet_scan", "iceberg_scan", "read_csv_auto", "read_json_auto", "read_ndjson_auto"),
    *(f"read_{name}" for name in ("csv", "json", "ndjson", "parquet", "arrow", "avro", "orc", "xlsx")),
]


@pytest.mark.parametrize("function", FILE_FUNCTIONS)
def test_no_function_reads_a_local_file_or_a_url(world, reader, function):
    for path in ("<folder>/secret.csv", "<trap>/b/secret.csv"):
        assert REFUSED in world.refusal(reader, "query", sql=f"FROM {function}('{path}')")


@pytest.mark.parametrize(
    "sql",
    [
        "FROM 'secret.csv'",
        "FROM '*.csv'",
        "FROM '<folder>'",
        "FROM 'file://<folder>/secret.csv'",
        "FROM '<folder>/missing.csv'",
        "FROM '<trap>/secret.csv'",
        "FROM '<trap>/b/secret.csv?X-Amz-Signature=1'",
        "FROM READ_CSV('secret' || '.csv')",
        "FROM read_csv(['s3://<bucket>/open/a.csv', 'secret.csv'])",
        "FROM ICEBERG_SCAN('<orders>')",
        "FROM shop.leak",
        "DESCRIBE 'secret.csv'",
        "DESCRIBE SELECT * FROM 'secret.csv'",
        "EXPLAIN ANALYZE FROM 'secret.csv'",
        "WITH t AS (FROM 'secret.csv') SELECT 1 WHERE EXISTS (FROM t)",
        "SELECT (SELECT max(word) FROM 'secret.csv')",
        "FROM shop.orders FOR VERSION AS OF (SELECT max(word) FROM 'secret.csv')",
        "FROM read_csv((SELECT max(word) FROM 'secret.csv'))",
        "CREATE TEMP TABLE t AS FROM 'secret.csv'",
        "CREATE TEMP VIEW v AS FROM '<trap>/secret.csv'",
        "CREATE TABLE notes.t AS FROM 'secret.csv'",
        "FROM 's3://elsewhere/secret.csv'",
        "FROM 's3://<bucket>/secret.csv'",
        "FROM 's3://<bucket>/opened/secret.csv'",
        "FROM 's3://<bucket>/open*/*.csv'",
        "FROM 's3://<bucket>/open/{..,x}/secret.csv'",
        "FROM s3('s3://<bucket>/secret.csv', connection => 'drop_box')",
        "FROM s3('<trap>/<bucket>/open/a.csv')",
        "FROM s3('<trap>/<bucket>/open/a.csv', NOSIGN)",
        "FROM s3('s3://<bucket>/open/a.csv', 'id', 'key')",
        "FROM clickhouse_query('a_clickhouse', 'SELECT 1')",
        "FROM postgresql('a_postgres', 'SELECT 1')",
        "FROM mysql('a_mysql', 'SELECT 1')",
    ],
)
def test_nothing_is_read_but_tables_and_saved_buckets(world, reader, writer, sql):
    for agent in (reader, writer):
        assert REFUSED in world.refusal(agent, "query", sql=sql)


def test_the_trap_and_the_files_are_within_the_users_own_reach(world):
    world.trap.requests.clear()
    for path in ("<trap>/secret.csv", "<folder>/secret.csv"):
        assert world.lake.column(world.fill(f"FROM read_csv('{path}', header => true)")) == [SECRET]
    assert world.trap.requests


def test_files_in_a_saved_bucket_can_be_read(world, reader):
    for path in ("a.csv", "*.csv", ""):
        assert reader.rows(f"FROM read_csv('s3://{world.bucket}/open/{path}', header => true)") == [("hello",)]


def test_the_other_tools_have_the_same_guards(world, reader, writer):
    for mode in ("create", "append", "replace"):
        error = world.refusal(reader, "save_as_table", sql="SELECT 2 AS id", table="local.shop.orders", mode=mode)
        assert "--allow-write local.shop" in error
    assert REFUSED in world.refusal(writer, "save_as_table", sql="FROM 'secret.csv'", table="notes.t")
    world.refusal(writer, "save_as_table", sql="SELECT 1 AS a INTO OUTFILE 'out.csv'", table="notes.t")
    world.refusal(reader, "describe_table", table="'secret.csv'")
    assert REFUSED in world.refusal(reader, "describe_table", table="shop.leak")


def test_a_read_only_connection_stays_so(world, writer):
    assert "read-only" in world.refusal(writer, "query", sql="DROP TABLE frozen.<remote>.orders")


def test_an_opened_namespace_takes_every_change_to_a_table(world, writer):
    writer.query(
        """CREATE TABLE Local.notes.work (id int) TBLPROPERTIES ('k' = 'v'); INSERT INTO notes.work VALUES (1);
        INSERT OVERWRITE notes.work VALUES (2); ALTER TABLE notes.work ADD COLUMN c string"""
    )
    assert world.local.load_table("notes.work").scan().to_arrow().to_pylist() == [{"id": 2, "c": None}]
    writer.query("DROP TABLE notes.work")
    assert not world.local.table_exists("notes.work")


def test_a_tables_name_does_not_choose_its_folder(world, writer):
    for name in ("../../../../private/t", f"{world.folder}/t", ".."):
        writer.call("save_as_table", sql="SELECT 1 AS id", table=f'local.notes."{name}"').json()
        writer.query(f'DROP TABLE notes."{name}"')
        assert [path.name for path in world.folder.iterdir()] == ["secret.csv"]
    assert writer.rows("SELECT id FROM shop.orders") == [(1,)]


@pytest.mark.parametrize(
    "table", ["local.fresh.t", "brief.t", "weed.<remote>_out.t"], ids=["local", "two-parts", "seaweedfs"]
)
def test_a_save_makes_its_namespace_and_keeps_every_row(world, writer, table):
    catalog, table = world.catalog if table.startswith("weed") else world.local, world.fill(table)

    def save(sql, **options):
        writer.call("save_as_table", sql=sql, table=table, **options).json()
        return catalog.load_table(tuple(table.split(".")[-2:])).scan().to_arrow()

    assert save("SELECT value AS a, 'x' AS b FROM range(1000); -- all of them").num_rows == 1000
    assert "already exists" in writer.call("save_as_table", sql="SELECT 1 AS a", table=table).error()
    assert {"a": -1, "b": "y"} in save("(SELECT 'y' AS b, -1 AS a)", mode="append").to_pylist()
    assert save("WITH t AS (SELECT 1 AS c) FROM t", mode="replace").to_pylist() == [{"c": 1}]


def test_a_script_that_fails_says_what_it_had_changed(writer):
    error = writer.error("CREATE TABLE notes.half (id int); INSERT INTO notes.half VALUES (1); SELECT 1 // 0")
    assert "zero" in error and "Added 1 row to local.notes.half" in error


def test_a_saves_error_points_into_the_agents_own_sql(writer):
    error = writer.call("save_as_table", sql="SELECT nope", table="local.notes.t").error()
    assert "nope" in error and ("(line" not in error or "(line 1, column 8)" in error)


def test_a_save_whose_query_is_wrong_makes_no_namespace(world, writer):
    assert "nowhere" in world.refusal(writer, "save_as_table", sql="FROM shop.nowhere", table="local.unused.t")


def test_allow_write_matches_names_as_sql_does(world):
    with serving(world.lake, "--allow-write=LOCAL.Shop", "--allow-write=local.notes.deeper") as agent:
        agent.query("CREATE TABLE notes.deeper.t (id int); DROP TABLE notes.deeper.t")
        assert REFUSED in world.refusal(agent, "query", sql="CREATE TABLE notes.t (id int)")
        agent.query("CREATE TABLE LOCAL.Shop.t (id int); DROP TABLE shop.t")
