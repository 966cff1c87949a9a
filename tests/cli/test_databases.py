"""ClickHouse, PostgreSQL and MySQL as connections: signing in, names, read-only mode, errors and cancelling."""

import contextlib
import signal
import threading
import time
from decimal import Decimal

import pyarrow as pa
import pytest

from support.clickhouse import RESTRICTED_USER, ClickHouse
from support.databases import DATABASE, PASSWORD, PASSWORD_VARIABLE, USER, Certificates, Databases
from support.seaweedfs import KEYS, free_ports

KINDS = ["clickhouse", "postgres", "mysql"]
MYSQL_NUMBERS = "WITH RECURSIVE r(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM r WHERE n < 999)"
FAILS_LATE = "SELECT cityHash64(number) AS n, throwIf(number = 400000, 'late trouble') AS t FROM numbers(500000)"


@pytest.fixture
def clickhouse(tmp_path):
    with ClickHouse(Certificates.create(tmp_path)) as front:
        yield front


@pytest.fixture
def databases(clickhouse):
    servers = Databases.from_environment()
    return {"clickhouse": clickhouse, "postgres": servers.postgres, "mysql": servers.mysql}


@pytest.fixture(params=KINDS)
def database(request, databases, lake):
    """With a connection named db."""
    lake.connect("db", *databases[request.param].options())
    return databases[request.param]


@pytest.fixture
def items(database, namespace):
    database.create_namespace(namespace)
    database.create_table(f"{namespace}.items", "id INTEGER, label VARCHAR(20)", "VALUES (1, 'one'), (2, 'two')")
    return f"{namespace}.items"


@pytest.fixture(params=[USER, RESTRICTED_USER])
def house(request, clickhouse, lake):
    """With a connection named db, for a user who may change settings and for one who may not."""
    lake.connect("db", *clickhouse.options(user=request.param))
    return clickhouse


def call(database, sql):
    return f"{database.function}('db', $sql${sql}$sql$)"


def runs(front, marker):
    """How often a query was sent to be run. A restricted user's first try is refused before it starts."""
    sent = [request for request in front.requests if marker in request.sql and not request.sql.startswith("DESCRIBE")]
    return sum(request.user == USER or request.method == "GET" for request in sent)


def wait_until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@contextlib.contextmanager
def started(lake, *arguments):
    with lake.start(*arguments) as process:
        watchdog = threading.Timer(60, process.kill)
        watchdog.start()
        try:
            yield process
        finally:
            watchdog.cancel()
            process.kill()


def test_five_sources_join_into_a_table_that_pyiceberg_reads(weed, catalog, databases, namespace, tmp_path):
    catalog.create_namespace(namespace)
    orders = pa.table({"id": [1, 2, 3, 4], "customer": [10, 20, 10, 30], "product": ["a", "b", "b", "a"]})
    catalog.create_table(f"{namespace}.orders", orders.schema).append(orders)
    (tmp_path / "returns.csv").write_text("id,reason\n1,late\n3,broken\n4,late\n")
    for kind, table, columns, rows in [
        ("postgres", "customers", "id int, name text", "(10, 'Zoë'), (20, 'Bo'), (30, 'O''Hara')"),
        ("mysql", "products", "code varchar(5), price decimal(8, 2)", "('a', 12.50), ('b', 0.99)"),
        ("clickhouse", "clicks", "customer UInt32, page LowCardinality(String)", "(10, 'x'), (10, 'y'), (30, 'x')"),
    ]:
        databases[kind].create_namespace(namespace)
        databases[kind].create_table(f"{namespace}.{table}", columns, f"VALUES {rows}")
        weed.connect(kind, *databases[kind].options())
    weed.run(
        "query",
        f"""CREATE TABLE weed.{namespace}.joined AS
            SELECT o.id, c.name, p.price, r.reason, k.clicks
            FROM weed.{namespace}.orders o
            JOIN '{tmp_path}/returns.csv' r ON r.id = o.id
            JOIN postgres.{namespace}.customers c ON c.id = o.customer
            JOIN mysql.{namespace}.products p ON p.code = o.product
            JOIN clickhouse_query(
                'clickhouse', 'SELECT customer, count() AS clicks FROM {namespace}.clicks GROUP BY customer'
            ) k ON k.customer = o.customer""",
    )
    saved = catalog.load_table(f"{namespace}.joined").scan().to_arrow().sort_by("id").to_pylist()
    assert [tuple(row.values()) for row in saved] == [
        (1, "Zoë", Decimal("12.50"), "late", 2),
        (3, "Zoë", Decimal("0.99"), "broken", 2),
        (4, "O'Hara", Decimal("12.50"), "late", 1),
    ]


def test_schemas_tables_views_and_columns_are_listed(lake, database, items, namespace):
    database.execute(f"CREATE VIEW {namespace}.firsts AS SELECT label FROM {items} WHERE id = 1")
    schemas, tables, columns, view, _, short = lake.results(
        f"""SHOW SCHEMAS FROM db; SHOW TABLES FROM db.{namespace}; DESCRIBE db.{items}; FROM db.{namespace}.firsts;
            USE db.{namespace}; SELECT label FROM ITEMS WHERE ID = 2"""
    )
    assert any(namespace in row.values() for row in schemas)
    assert [name for row in tables for name in row.values() if name in ("firsts", "items")] == ["firsts", "items"]
    assert [tuple(row.values())[:2] for row in columns] == [("id", "int"), ("label", "string")]
    assert (view, short) == ([{"label": "one"}], [{"label": "two"}])


def test_a_missing_table_or_column_gets_a_suggestion(lake, items, namespace):
    assert "items" in lake.error(f"FROM db.{namespace}.itemz")
    assert "label" in lake.error(f"SELECT lable FROM db.{items}")


def test_a_connection_passes_its_test_and_is_listed(lake, database, items):
    report = lake.run("connection", "test", "db").stdout.decode()
    assert "ok" in report and "FAIL" not in report
    listed = f"db\t{database.kind}\tread-only\t127.0.0.1:{database.port}\t{DATABASE}"
    assert listed in lake.run("connection", "list").stdout.decode().splitlines()


@pytest.mark.parametrize("kind", ["postgres", "mysql"])
def test_a_url_fills_in_a_connection_and_its_password_is_not_kept(lake, databases, kind):
    database = databases[kind]
    url = f"{kind}://{USER}:{PASSWORD}@127.0.0.1:{database.port}/{DATABASE}"
    lake.connect("db", uri=url, ca_file=database.ca_file, secret_env=PASSWORD_VARIABLE)
    assert lake.rows(f"FROM {call(database, 'SELECT 7 AS n')}") == [(7,)]
    assert not lake.files_holding(PASSWORD)


@pytest.mark.parametrize("database", ["postgres", "mysql"], indirect=True)
def test_a_table_function_takes_a_table_or_a_query(lake, database, items, namespace):
    bare = f"{'public' if database.kind == 'postgres' else DATABASE}.{namespace}"
    database.create_table(bare, "label text", "VALUES ('two')")
    sources = [f"'{items}') WHERE id = 2", f"'{namespace}', 'items') WHERE id = 2", f"'{namespace}')"]
    sources += [f"'SELECT * FROM {items} WHERE id = 2; ')", f"'SELECT * FROM {items} -- all') WHERE id = 2"]
    script = "; ".join(f"SELECT label FROM {database.function}('db', {source}" for source in sources)
    assert lake.results(script) == [[{"label": "two"}]] * len(sources)


def test_a_table_function_needs_a_saved_connection_of_its_kind(lake, databases):
    lake.connect("db", *databases["mysql"].options())
    assert "not a PostgreSQL connection" in lake.error("FROM postgresql('db', 'SELECT 1')")
    assert "nowhere" in lake.error("FROM clickhouse_query('nowhere', 'SELECT 1')")
    assert "saved connection" in lake.error("FROM mysql('db')")
    message = lake.error(f"FROM mysql('127.0.0.1:{databases['mysql'].port}', 'shop', 't', '{USER}', '{PASSWORD}')")
    assert "saved connection" in message
    assert PASSWORD not in message and not lake.files_holding(PASSWORD)


def test_a_query_may_end_in_a_semicolon_and_a_comment(lake, database):
    value = {"clickhouse": "toIPv4('192.0.2.1')", "postgres": "inet '192.0.2.1/8'", "mysql": "'192.0.2.1'"}
    assert "192.0.2.1" in lake.column(f"FROM {call(database, f'SELECT {value[database.kind]}; -- done')}")[0]


@pytest.mark.parametrize("database", ["postgres", "mysql"], indirect=True)
def test_a_query_with_a_parameter_does_not_blame_the_network(lake, database):
    message = lake.error("FROM " + call(database, "SELECT $1::int" if database.kind == "postgres" else "SELECT ?"))
    assert "parameter" in message and "No answer" not in message


def test_a_result_without_rows_keeps_its_columns(lake, database, items):
    found = lake.arrow(f"FROM {call(database, f'SELECT id, label FROM {items} WHERE id < 0')}")
    assert (found.num_rows, found.column_names) == (0, ["id", "label"])


def test_nothing_writes_through_a_connection(lake, database, items, namespace):
    for sql in (f"INSERT INTO db.{items} VALUES (3, 'x')", f"DROP TABLE db.{items}"):
        assert "read-only" in lake.error(sql), sql
    assert "read-only" in lake.error(f"CREATE TABLE db.{namespace}.more AS SELECT 1 AS n")
    for sql in (f"INSERT INTO {items} VALUES (3, 'x')", f"DROP TABLE {items}", f"SELECT 1; DROP TABLE {items}"):
        lake.error(f"FROM {call(database, sql)}")
    assert database.execute(f"SELECT count(*) FROM {items}") == [(2,)]


def test_a_connection_cannot_be_made_writable(lake, databases):
    assert "read-only" in lake.fail("connection", "add", "db", "--writable", *databases["postgres"].options())


@pytest.mark.parametrize("database", ["postgres"], indirect=True)
def test_postgres_itself_refuses_a_query_that_writes(lake, database, items):
    delete = f"DELETE FROM {items} RETURNING id"
    assert "read-only transaction" in lake.error(f"FROM {call(database, delete)}")
    unlock = call(database, "SELECT set_config('default_transaction_read_only', 'off', false)")
    assert "read-only transaction" in lake.error(f"FROM {unlock}; FROM {call(database, delete)}")
    assert database.execute(f"SELECT count(*) FROM {items}") == [(2,)]


@pytest.mark.parametrize("database", ["mysql"], indirect=True)
def test_mysql_itself_refuses_a_query_that_writes(lake, database, items, namespace):
    database.execute(
        f"CREATE FUNCTION {namespace}.wipe() RETURNS int BEGIN DELETE FROM {items}; RETURN 1; END",
        f"CREATE FUNCTION {namespace}.unlock() RETURNS int BEGIN SET SESSION transaction_read_only = 0; RETURN 1; END",
    )
    wipe, unlock = (f"FROM {call(database, f'SELECT {namespace}.{name}()')}" for name in ("wipe", "unlock"))
    assert "READ ONLY" in lake.error(wipe)
    lake.attempt("query", f"{unlock}; {wipe}")
    assert database.execute(f"SELECT count(*) FROM {items}") == [(2,)]


def test_clickhouse_itself_refuses_a_query_that_writes(lake, house, namespace):
    house.create_table(namespace, "n Int32", "VALUES (1)")
    for sql in (f"INSERT INTO {namespace} SELECT 2", f"TRUNCATE TABLE {namespace}", "SELECT 1 SETTINGS readonly = 0"):
        assert "READONLY" in lake.error(f"FROM {call(house, sql)}"), sql
    assert lake.rows(f"FROM db.{DATABASE}.{namespace}") == [(1,)]


@pytest.mark.parametrize("house", [USER], indirect=True)
def test_a_format_clause_is_refused(lake, house):
    for clause in ("FORMAT CSV", "format ArrowStream;", "FORMAT JSON SETTINGS max_threads = 1", "FORMAT `CSV` -- x"):
        assert "cannot have a FORMAT" in lake.error(f"FROM {call(house, f'SELECT 41 {clause}')}"), clause
    assert "cannot have a FORMAT" in lake.error(f"FROM {call(house, 'SHOW DATABASES FORMAT CSV')}")
    assert not runs(house, "SELECT 41")
    harmless = [
        "SELECT 'FORMAT CSV' AS format",
        "SELECT format('{} CSV', 'FORMAT') AS format ORDER BY format DESC",
        "SELECT format FROM (SELECT 'FORMAT CSV' AS format) /* FORMAT CSV */",
    ]
    assert lake.results(";".join(f"FROM {call(house, sql)}" for sql in harmless)) == [[{"format": "FORMAT CSV"}]] * 3


def test_two_clickhouse_tables_can_be_the_first_thing_read(lake, house):
    first, second = (call(house, f"SELECT 1 AS n, '{name}' AS {name}") for name in "ab")
    assert lake.rows(f"FROM {first} x JOIN {second} y USING (n)") == [(1, "a", "b")]


def test_clickhouse_query_runs_exactly_once(lake, house):
    def rows(marker):
        return call(house, f"SELECT generateUUIDv4() AS id, '{marker}' AS marker FROM numbers(3)")

    uses = {
        "plain": f"SELECT count(*) AS n FROM {rows('plain')}",
        "joined": f"WITH r AS (FROM {rows('joined')}) SELECT count(*) AS n FROM r a JOIN r b USING (id)",
        "united": f"WITH r AS (FROM {rows('united')}) SELECT count(DISTINCT id) AS n FROM (FROM r UNION ALL FROM r)",
        "nested": f"WITH r AS (FROM {rows('nested')}) SELECT count(*) AS n FROM r WHERE id IN (SELECT id FROM r)",
        "looped": f"""WITH RECURSIVE s(i) AS (SELECT 1 UNION ALL SELECT DISTINCT i + 1 FROM s, {rows("looped")}
                      WHERE i < 3) SELECT count(*) AS n FROM s""",
        "saved": f"""CREATE SCHEMA local.s; CREATE TABLE local.s.t AS FROM {rows("saved")};
                     SELECT count(*) AS n FROM local.s.t""",
    }
    found = [result for result in lake.results(";".join(uses.values())) if result and "n" in result[0]]
    assert {marker: runs(house, f"'{marker}'") for marker in uses} == dict.fromkeys(uses, 1)
    assert found == [[{"n": 3}]] * len(uses)


@pytest.mark.parametrize("house", [USER], indirect=True)
def test_explain_and_describe_run_nothing(lake, house):
    rows = call(house, "SELECT 'marker' AS m")
    plan, _ = lake.results(f"EXPLAIN FROM {rows}; DESCRIBE SELECT * FROM {rows}")
    assert "SELECT 'marker' AS m" in str(plan) and not runs(house, "marker")


def test_clickhouse_statements_other_than_select_give_their_rows(lake, house, namespace):
    house.create_table(namespace, "n Int32")
    statements = ["SHOW TABLES", f"DESCRIBE {namespace}", "EXPLAIN SELECT 1", "-- why\nWITH 1 AS n SELECT n"]
    tables, columns, plan, commented = lake.results(";".join(f"FROM {call(house, sql)}" for sql in statements))
    assert {"name": namespace} in tables and columns[0]["type"] == "Int32" and plan and commented == [{"n": 1}]


@pytest.mark.parametrize("house", [USER], indirect=True)
def test_clickhouse_reads_s3_itself_and_the_keys_are_not_kept(lake, house, server):
    arguments = f"'{server.s3}/plain/ready', '{KEYS.id}', '{KEYS.secret}', 'LineAsString'"
    sql = f"SELECT length(line) AS n FROM s3({arguments})"
    in_quotes = "clickhouse_query('db', '" + sql.replace("'", "''") + "')"
    fenced, quoted, *plans = lake.results(f"FROM {call(house, sql)}; FROM {in_quotes}; EXPLAIN FROM {in_quotes}")
    assert fenced == quoted == [{"n": 4096}]
    message = lake.error("FROM " + call(house, f"SELECT * FROM s3Cluster('nowhere', {arguments})"))
    assert "nowhere" in message
    assert KEYS.secret not in message + str(plans) and not lake.files_holding(KEYS.secret)


def test_an_error_is_in_the_servers_own_words(lake, database):
    words = {"clickhouse": "UNKNOWN_FUNCTION", "postgres": "function nonsense() does not exist", "mysql": "not exist"}
    message = lake.error(f"FROM {call(database, 'SELECT nonsense()')}")
    assert words[database.kind] in message and "nonsense" in message


@pytest.mark.parametrize("house", [USER], indirect=True)
@pytest.mark.parametrize("framing", ["framed", "bare", "silent"])
def test_an_error_after_a_200_fails_the_query(lake, house, framing):
    house.late_errors = framing
    message = lake.error(f"SELECT max(n), sum(t) FROM {call(house, FAILS_LATE)}")
    assert "ended before" in message if framing == "silent" else "Code: 395. DB::Exception: late trouble" in message
    assert "__exception__" not in message and runs(house, "late trouble") == 1


@pytest.mark.parametrize("database", ["postgres", "mysql"], indirect=True)
def test_an_error_after_many_rows_fails_the_query(lake, database):
    sql, words = {
        "postgres": ("SELECT 1 / (20000 - n) AS n FROM generate_series(1, 30000) n", "division by zero"),
        "mysql": (f"{MYSQL_NUMBERS} SELECT exp((a.n + b.n) / 1.45) AS n FROM r a, r b", "out of range"),
    }[database.kind]
    assert words in lake.error(f"SELECT max(n) FROM {call(database, sql)}")


@pytest.mark.parametrize("house", [USER], indirect=True)
def test_a_sleeping_service_is_waited_for(lake, house):
    house.naps = 3
    assert lake.rows(f"FROM {call(house, 'SELECT 41')}") == [(41,)]
    assert not house.naps and runs(house, "SELECT 41") == 1


def test_a_failed_listing_is_an_error_and_not_an_empty_catalog(lake, databases):
    [port] = free_ports(1)
    for kind, database in databases.items():
        lake.connect(kind, *database.options(port=port))
        assert f"127.0.0.1:{port}" in lake.error(f"SHOW SCHEMAS FROM {kind}")


def endless(database, marker):
    return {
        "clickhouse": f"SELECT sum(sleepEachRow(0.1)) AS {marker} FROM numbers(600) SETTINGS max_block_size = 1",
        "postgres": f"SELECT 1 AS {marker} FROM pg_sleep(60)",
        "mysql": f"SELECT sleep(60) AS {marker}",
    }[database.kind]


def interrupt(lake, database, sql, marker):
    with started(lake, "query", sql) as process:
        wait_until(lambda: database.running(marker) or process.poll() is not None)
        process.send_signal(signal.SIGINT)
        assert b"Cancelled" in process.stderr.read() and process.wait() == 1
    wait_until(lambda: not database.running(marker), seconds=4)


def test_cancelling_stops_the_query_on_the_server(lake, database, namespace):
    interrupt(lake, database, f"FROM {call(database, endless(database, namespace))}", namespace)


@pytest.mark.parametrize("house", [RESTRICTED_USER], indirect=True)
def test_cancelling_stops_a_restricted_users_query(lake, house, namespace):
    house.execute(f"CREATE VIEW {namespace} AS SELECT sum(cityHash64(number)) AS n FROM system.numbers")
    interrupt(lake, house, f"FROM db.{DATABASE}.{namespace}", f"`n` FROM `{DATABASE}`.`{namespace}`")


def test_rows_stream_and_a_limit_stops_the_rest(lake, database, namespace):
    """Each of these queries has about a billion rows."""
    sql = {
        "clickhouse": f"SELECT number AS {namespace} FROM system.numbers",
        "postgres": f"SELECT generate_series(1, 1000000000) AS {namespace}",
        "mysql": f"{MYSQL_NUMBERS} SELECT /*+ NO_BNL() */ a.n AS {namespace} FROM r a, r b, r c",
    }[database.kind]
    assert lake.results(f"SELECT count(*) AS n FROM (FROM {call(database, sql)} LIMIT 5);" * 2) == [[{"n": 5}]] * 2
    wait_until(lambda: not database.running(namespace), seconds=4)


def test_tls_is_the_default_and_checks_the_certificate(lake, database, tmp_path):
    (tmp_path / "other").mkdir()
    untrusted = {
        "system": {"ca_file": None},
        "other": {"ca_file": Certificates.create(tmp_path / "other").authority},
        "misnamed": {"host": "localhost"},
    }
    for name, changes in untrusted.items():
        lake.connect(name, *database.options(**changes))
        assert "certificate" in lake.error(f"SHOW SCHEMAS FROM {name}"), name
    assert not getattr(database, "requests", [])


@pytest.mark.parametrize("database", ["postgres", "mysql"], indirect=True)
def test_rows_are_encrypted_unless_tls_is_turned_off(lake, database):
    sql = {
        "postgres": "SELECT coalesce(cipher, '') FROM pg_stat_ssl WHERE pid = pg_backend_pid()",
        "mysql": "SHOW SESSION STATUS LIKE 'Ssl_cipher'",
    }[database.kind]
    assert lake.rows(f"FROM {call(database, sql)}")[0][-1]
    lake.run("connection", "edit", "db", "--no-tls")
    assert lake.rows(f"FROM {call(database, sql)}")[0][-1] == ""


def test_a_server_without_tls_is_used_only_when_asked_for(lake):
    with ClickHouse() as plain:
        lake.connect("db", *plain.options(no_tls=None))
        assert "TLS" in lake.error("SHOW SCHEMAS FROM db") and not plain.requests
        lake.run("connection", "edit", "db", "--no-tls")
        assert lake.rows(f"FROM {call(plain, 'SELECT currentDatabase()')}") == [(DATABASE,)]


def test_a_wrong_password_is_named_as_the_cause(lake, database):
    lake.environment[PASSWORD_VARIABLE] = wrong = "wrong-Pa55word"
    for message in (lake.error("SHOW SCHEMAS FROM db"), lake.fail("connection", "test", "db")):
        assert "password" in message and wrong not in message


def test_the_password_is_in_no_file_message_or_url(lake, database, items):
    lake.environment["RUST_LOG"] = "trace"
    done = [
        lake.run("query", "--stats", f"FROM db.{items}; EXPLAIN ANALYZE FROM db.{items}"),
        lake.run("connection", "test", "db"),
        lake.attempt("query", f"FROM {call(database, 'SELECT nonsense')}"),
    ]
    assert not any(PASSWORD in each.stdout.decode() + each.stderr for each in done)
    assert not lake.files_holding(PASSWORD)
    assert not any(PASSWORD in request.target + request.sql for request in getattr(database, "requests", []))
