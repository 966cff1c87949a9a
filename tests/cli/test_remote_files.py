"""Files on S3 and the web: globs, whose keys are used, where typed keys end up, buckets, and views over files."""

import base64
import contextlib
import gzip
import io
import signal
import sqlite3
import time
from urllib.parse import quote

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from support import oracles
from support.fronts import Front
from support.seaweedfs import KEYS
from support.signing import REGION, Keys, Reply, send

TYPED = Keys("AKIATYPEDEXAMPLE", "typed/Secret+0123456789")
OTHER = Keys("AKIAOTHEREXAMPLE", "other-secret")
DENIED = Reply(403, b"<Error><Code>AccessDenied</Code><Message>Access Denied</Message></Error>")
LARGE = "SELECT repeat('x', 100000) AS s FROM range(120)"


class Gate(Front):
    """S3 that takes only these keys; or, with none, only unsigned requests."""

    def __init__(self, upstream, keys):
        super().__init__(upstream)
        self.keys = keys

    def handle(self, request):
        if not (request.is_signed_by(self.keys, "s3", REGION) if self.keys else "authorization" not in request.headers):
            return DENIED
        passed = {name: value for name, value in request.headers.items() if name in ("range", "if-match")}
        return send(request.method, self.upstream.s3 + request.target, KEYS, "s3", request.body, passed)


class Site(Front):
    """A web server with fixed pages."""

    def __init__(self, pages):
        super().__init__(None)
        self.pages = pages

    def handle(self, request):
        page = self.pages.get(request.path, Reply(404))
        return page if isinstance(page, Reply) else Reply(200, page)


class Folder:
    """A prefix of the plain bucket."""

    def __init__(self, server, name):
        self.server, self.path, self.url = server, f"plain/{name}", f"s3://plain/{name}"

    def request(self, method, key, body=b""):
        return send(method, f"{self.server.s3}/{self.path}/{quote(key)}", KEYS, "s3", body)

    def put(self, objects):
        for key, body in objects.items():
            assert self.request("PUT", key, body).status == 200

    def get(self, key):
        reply = self.request("GET", key)
        return reply.body if reply.status == 200 else None


@pytest.fixture
def lake(lake):
    """Here a URL that no connection covers leads to a server that refuses everything, and never to AWS."""
    with Site({}) as nowhere:
        nowhere.intercept = lambda _: DENIED
        lake.environment["AWS_ENDPOINT_URL"] = nowhere.url
        yield lake


@pytest.fixture
def folder(server, namespace):
    folder = Folder(server, namespace)
    folder.put({"one.csv": b"n\n1\n"})
    return folder


@pytest.fixture
def chain(lake, server):
    """With the server's address and keys in the environment."""
    lake.use_keys(KEYS)
    lake.environment["AWS_ENDPOINT_URL"] = server.s3
    return lake


@pytest.fixture
def gate(lake, server):
    """The default endpoint, for which only the typed keys work."""
    with Gate(server, TYPED) as gate:
        lake.environment["AWS_ENDPOINT_URL"] = gate.url
        yield gate


def save(lake, name, endpoint, keys, *options, **settings):
    lake.environment[f"SECRET_{name}"] = keys.secret
    pair = {"access_key_id": keys.id, "secret_key_env": f"SECRET_{name}"}
    lake.connect(name, *options, kind="s3", s3_endpoint=endpoint, **pair, **settings)


def parquet(**columns):
    out = io.BytesIO()
    pq.write_table(pa.table(columns), out)
    return out.getvalue()


def first_columns(lake, statements):
    return [[next(iter(row.values())) for row in rows] for rows in lake.results(";".join(statements))]


def names_in(lake, namespace):
    """Marks the sample as made, since a listing of local would first make it, which is slow."""
    with contextlib.closing(sqlite3.connect(lake.home / "data/lakehouse/catalog.db")) as db:
        db.executescript("INSERT OR IGNORE INTO lakelens_published VALUES ('lakelens-sample')")
    return [row["name"] for row in lake.results(f"SHOW TABLES FROM {namespace}")[0]]


def test_each_spelling_reads_an_object(chain, server, folder):
    folder.put({"a.parquet": parquet(n=[1]), "dump": gzip.compress(b'{"n":1,"x":2}\n'), "a b+é%20.csv": b"n\n1\n"})
    sources = [
        f"'{folder.url}/one.csv'",
        f"'{folder.url}/a b+é%20.csv'",
        f"s3('{folder.url}/one.csv', CSVWithNames)",
        f"s3('{folder.url}/dump', 'JSONEachRow', 'n UInt64', 'gzip')",
        f"s3('{server.s3}/{folder.path}/a.parquet')",
        f"s3('{server.s3}/{folder.path}/{quote('a b+é%20.csv')}')",
        f"read_parquet(['{folder.url.replace('s3:', 's3a:')}/a.parquet'])",
        f"read_csv('{folder.url}/one.csv')",
    ]
    assert chain.results(";".join(f"FROM {source}" for source in sources)) == [[{"n": 1}]] * len(sources)


def test_globs(chain, folder):
    keys = ["g/01.csv", "g/02.csv", "g/10.csv", "g/x/3.csv", "g/x/y/4.csv", "g2/5.csv", "g/[6] é.csv"]
    folder.put({key: b"n\n%d\n" % number for key, number in zip(keys, [1, 2, 10, 3, 4, 5, 6], strict=True)})
    folder.put({"g/_SUCCESS": b"", "g/.01.csv.crc": b"junk"})
    expected = {
        "g/*.csv": [1, 2, 6, 10],
        "g/*": [1, 2, 6, 10],
        "g/0?.csv": [1, 2],
        "g/*/*.csv": [3],
        "g/**/*.csv": [1, 2, 3, 4, 6, 10],
        "g/**.csv": [1, 2, 3, 4, 6, 10],
        "g": [1, 2, 3, 4, 6, 10],
        "g/x/": [3, 4],
        "g*/5.csv": [5],
        "g/{01,10,01}.csv": [1, 10],
        "g/{01..09}.csv": [1, 2],
        "g/{01..99}.csv": [1, 2, 10],
        "{g/x,g2}/*.csv": [3, 5],
        "g/[6]*": [6],
    }
    found = first_columns(chain, (f"SELECT n FROM s3('{folder.url}/{glob}') ORDER BY n" for glob in expected))
    assert dict(zip(expected, found, strict=True)) == expected


def test_hive_folders_paths_and_columns_by_name(chain, folder):
    folder.put({"h/day=1/a.parquet": parquet(a=[1], b=["x"]), "h/day=2/b.parquet": parquet(c=[True], a=[2])})
    assert chain.rows(f"SELECT a, b, c, day, _file, _path FROM '{folder.url}/h/*/*.parquet' ORDER BY a") == [
        (1, "x", None, 1, "a.parquet", f"{folder.url}/h/day=1/a.parquet"),
        (2, None, True, 2, "b.parquet", f"{folder.url}/h/day=2/b.parquet"),
    ]


@pytest.mark.parametrize(
    ("path", "words"), [("*.json", "No file matches"), ("two.csv", "There is no file"), ("bad.csv", "line 3")]
)
def test_what_cannot_be_read_is_named(chain, folder, path, words):
    folder.put({"bad.csv": b"n\n1\nx\n"})
    message = chain.error(f"FROM s3('{folder.url}/{path}', CSVWithNames, 'n Int32')").splitlines()[0]
    assert words in message and f"{folder.url}/{path}" in message


def test_a_missing_bucket_is_named(chain):
    assert "no-such-bucket" in chain.error("FROM 's3://no-such-bucket/*.csv'").splitlines()[0]


def test_a_replaced_object_is_read_afresh(chain, folder):
    for number in (1, 2):
        folder.put({"a.parquet": parquet(n=[number])})
        assert chain.column(f"FROM '{folder.url}/a.parquet'") == [number]
    for name in ("b.parquet", "b.csv"):
        steps = [f"COPY (SELECT {n} AS n) TO '{folder.url}/{name}'; FROM '{folder.url}/{name}'" for n in (3, 4)]
        assert first_columns(chain, steps) == [[], [3], [], [4]]


def test_an_empty_export_can_be_read_back(chain, folder):
    url = f"{folder.url}/none.jsonl"
    script = f"COPY (SELECT 1 AS n WHERE false) TO '{url}'; SELECT count(*) FROM s3('{url}', JSONEachRow, 'n Int32')"
    assert chain.column(script) == [0]


def test_exports_to_s3_are_read_by_duckdb(chain, server, folder):
    query = "SELECT value AS n, value % 2 AS k FROM range(5)"
    script = f"""
        COPY ({query}) TO '{folder.url}/a.parquet';
        {query} INTO OUTFILE '{folder.url}/a b.csv.gz';
        INSERT INTO FUNCTION s3('{folder.url}/a.jsonl.zst', JSONEachRow) {query};
        COPY ({query} UNION ALL SELECT 9, 9) TO '{folder.url}/p' (PARTITION_BY k);
        COPY ({query}) TO '{folder.url}/p' (PARTITION_BY k, OVERWRITE);
        INSERT INTO FUNCTION s3('{server.s3}/{folder.path}/by/{{_partition_id}}.csv') PARTITION BY k {query}"""
    chain.run("query", script)
    with oracles.duck(server) as duck:
        for name in ("a.parquet", "a b.csv.gz", "a.jsonl.zst", "p/*/*.parquet", "by/*.csv"):
            rows = duck.sql(f"SELECT n, k FROM '{folder.url}/{name}' ORDER BY n").fetchall()
            assert rows == [(n, n % 2) for n in range(5)], name


def test_escaped_partition_values_on_s3(chain, folder):
    query = "FROM (VALUES (1, 'a/b'), (2, 'é 5%'), (3, NULL)) t(n, k)"
    copy = f"COPY ({query}) TO '{folder.url}/p' (FORMAT csv, PARTITION_BY k, OVERWRITE)"
    assert chain.column(f"{copy}; {copy}; SELECT k FROM '{folder.url}/p' ORDER BY n") == ["a/b", "é 5%", None]
    assert folder.get("p/k=a%2Fb/data_0.csv") == b"n\n1\n"


def test_a_failed_export_leaves_the_old_object(chain, folder):
    url = f"{folder.url}/one.csv"
    assert "zero" in chain.error(f"COPY (SELECT 1 % (20000 - value) FROM range(30000)) TO '{url}'")
    assert "exists" in chain.error(f"INSERT INTO FUNCTION s3('{url}') SELECT 2 AS n")
    assert folder.get("one.csv") == b"n\n1\n"


@pytest.mark.parametrize("url", ["s3://plain", "{folder}/sub/"])
def test_an_export_needs_the_name_of_an_object(lake, gate, folder, url):
    lake.use_keys(TYPED)
    lake.error(f"COPY (SELECT 1) TO '{url.format(folder=folder.url)}' (FORMAT csv)")
    assert "PUT" not in [request.method for request in gate.requests]


def test_a_large_export_goes_up_in_parts(lake, gate, folder):
    lake.use_keys(TYPED)
    lake.run("query", f"COPY ({LARGE}) TO '{folder.url}/one.csv'")
    assert folder.get("one.csv") == b"s\n" + (b"x" * 100000 + b"\n") * 120
    assert sum("partNumber" in request.query for request in gate.requests) > 1


def test_a_refused_part_aborts_the_upload(lake, gate, folder):
    lake.use_keys(TYPED)
    gate.intercept = lambda request: DENIED if request.query.get("partNumber") == "1" else None
    assert f"Cannot write {folder.url}/one.csv" in lake.error(f"COPY ({LARGE}) TO '{folder.url}/one.csv'")
    assert folder.get("one.csv") == b"n\n1\n"
    assert any(request.method == "DELETE" and "uploadId" in request.query for request in gate.requests)


def test_an_upload_can_be_cancelled(lake, gate, folder):
    lake.use_keys(TYPED)
    gate.intercept = lambda request: gate.hang() if "partNumber" in request.query else None
    with lake.start("query", f"COPY ({LARGE}) TO '{folder.url}/one.csv'") as process:
        try:
            while not any("partNumber" in request.query for request in gate.requests):
                assert process.poll() is None
                time.sleep(0.02)
            process.send_signal(signal.SIGINT)
            assert process.wait(5) == 1 and b"Cancelled" in process.stderr.read()
        finally:
            process.kill()
    assert folder.get("one.csv") == b"n\n1\n"
    assert any(request.method == "DELETE" and "uploadId" in request.query for request in gate.requests)


def test_url_reads_each_kind_of_page_and_sends_no_keys(chain):
    pages = {
        "/1.csv": b"n\n1\n",
        "/2.csv": b"n\n2\n",
        "/a.jsonl.gz": gzip.compress(b'{"n":3}\n'),
        "/a.parquet": parquet(n=[4]),
        "/api": b'[{"n":5}]',
        "/moved": Reply(302, headers={"Location": "/1.csv"}),
    }
    with Site(pages) as site:
        sources = ["url('@/{1..2}.csv')", "'@/a.jsonl.gz?v=1'", "read_parquet('@/a.parquet')", "url('@/api')"]
        sources += ["url('@/moved', CSVWithNames, 'n Int32')"]
        found = first_columns(chain, (f"FROM {source.replace('@', site.url)} ORDER BY n" for source in sources))
        assert found == [[1, 2], [3], [4], [5], [1]]
        assert "404" in chain.error(f"FROM url('{site.url}/none.csv')")
        assert "can only be read" in chain.error(f"COPY (SELECT 1) TO '{site.url}/1.csv'")
    assert all(request.method == "GET" and "authorization" not in request.headers for request in site.requests)


def test_a_password_in_a_url_goes_to_that_server_alone(lake):
    with (
        Site({"/a.csv": b"n\n1\n"}) as far,
        Site({"/a.csv": Reply(302, headers={"Location": f"{far.url}/a.csv"})}) as near,
    ):
        assert lake.column(f"FROM url('{near.url.replace('//', '//me:hunter22@')}/a.csv')") == [1]
    assert near.requests[0].headers["authorization"] == f"Basic {base64.b64encode(b'me:hunter22').decode()}"
    assert not any("authorization" in request.headers or "hunter22" in str(request) for request in far.requests)


def test_a_public_bucket_needs_no_keys(lake, server, folder):
    with Gate(server, None) as public:
        lake.environment["AWS_ENDPOINT_URL"] = public.url
        assert lake.column(f"FROM '{folder.url}/*.csv'") == [1]
        lake.use_keys(OTHER)
        assert lake.column(f"FROM s3('{folder.url}/*.csv', NOSIGN, CSVWithNames)") == [1]


def test_a_profile_of_the_chain_signs(lake, gate, folder, tmp_path):
    (tmp_path / "keys").write_text(f"[p]\naws_access_key_id = {TYPED.id}\naws_secret_access_key = {TYPED.secret}\n")
    lake.environment |= {"AWS_SHARED_CREDENTIALS_FILE": str(tmp_path / "keys"), "AWS_PROFILE": "p"}
    assert lake.column(f"FROM '{folder.url}/one.csv'") == [1]


def test_the_connection_that_covers_a_url_gives_its_server_and_keys(lake, server, folder):
    lake.use_keys(OTHER)
    with Gate(server, TYPED) as gate:
        save(lake, "anywhere", gate.url, OTHER)
        save(lake, "sibling", gate.url, OTHER, warehouse=folder.url[:-1])
        save(lake, "right", gate.url, TYPED, warehouse=folder.url)
        sources = [f"'{folder.url}/one.csv'", f"s3('{gate.url}/{folder.path}/*.csv')"]
        assert first_columns(lake, (f"FROM {source}" for source in sources)) == [[1], [1]]
        assert "storage keys" in lake.error(f"FROM s3('{folder.url}/one.csv', connection => 'anywhere')")
    assert not lake.files_holding(TYPED.secret)


def test_the_narrowest_connection_wins(lake, server, folder):
    with Gate(server, TYPED) as gate:
        save(lake, "all", gate.url, OTHER, warehouse="s3://plain")
        save(lake, "narrow", gate.url, TYPED, warehouse=folder.url)
        assert lake.column(f"FROM '{folder.url}/one.csv'") == [1]


def test_a_connections_keys_go_to_no_other_server(lake, server, folder):
    save(lake, "b", server.s3, KEYS, warehouse="plain")
    with Gate(server, None) as other:
        url = f"{other.url}/{folder.path}/one.csv"
        assert "another server" in lake.error(f"FROM s3('{url}', connection => 'b')")
        lake.use_keys(OTHER)
        lake.environment["AWS_SESSION_TOKEN"] = "session-token"
        assert lake.column(f"FROM s3('{url}')") == [1]


def test_a_read_only_connection_refuses_exports(lake, server, folder):
    save(lake, "b", server.s3, KEYS, warehouse="plain")
    copy = f"COPY (SELECT 2 AS n) TO '{folder.url}/one.csv'"
    assert "read-only" in lake.error(copy) and folder.get("one.csv") == b"n\n1\n"
    save(lake, "w", server.s3, KEYS, "--writable", warehouse="plain")
    assert "read-only" in lake.error(f"{copy} (CONNECTION b)")
    lake.run("query", copy)
    assert folder.get("one.csv") == b"n\n2\n"


def test_a_bucket_is_browsed_as_schemas_and_tables(lake, server, folder):
    folder.put({"logs/a.csv": b"n\n2\n", "logs/2024/b c.csv": b"n\n3\n", "v1.0/d.csv": b"n\n4\n"})
    save(lake, "b", server.s3, KEYS, warehouse=folder.url)
    lake.run("connection", "test", "b")
    assert b"s3" in lake.run("connection", "list").stdout
    shown = ["SCHEMAS FROM b", "TABLES FROM b.logs", 'TABLES FROM b.logs."2024"', 'TABLES FROM b."v1.0"']
    schemas, *tables = lake.results(";".join(f"SHOW {what}" for what in shown))
    assert {"logs", "v1.0"} <= {row["namespace"] for row in schemas}
    assert [rows[0]["name"] for rows in tables] == ["a.csv", "b c.csv", "d.csv"]


def test_files_at_the_top_of_a_bucket_are_listed(lake, server, folder):
    save(lake, "b", server.s3, KEYS, warehouse=folder.url)
    assert [row["name"] for row in lake.results("SHOW TABLES FROM b")[0]] == ["one.csv"]


def test_a_bucket_holds_no_tables(lake, server, folder):
    folder.put({"x/one.csv": b"n\n1\n"})
    save(lake, "b", server.s3, KEYS, "--writable", warehouse=folder.url)
    for statement in ("CREATE TABLE b.x.t AS SELECT 1 AS n", "CREATE SCHEMA b.y", 'DROP TABLE b.x."one.csv"'):
        assert "plain files" in lake.error(statement)


def test_the_test_of_a_bucket_fails_on_wrong_keys(lake, server):
    save(lake, "b", server.s3, OTHER, warehouse="plain")
    assert lake.attempt("connection", "test", "b").returncode == 1


KEY_SPELLINGS = {
    "positions": "s3('{url}', '{id}', '{secret}', 'CSVWithNames')",
    "names": "read_csv('{url}', access_key_id => '{id}', secret_access_key => '{secret}')",
    "double quotes": """s3('{url}', "{id}", "{secret}")""",
    "dollars": "s3('{url}', $${id}$$, $${secret}$$)",
    "escapes": "s3('{url}', E'{id}', E'{secret}')",
    "comment": "s3('{url}', -- Ann's keys\n'{id}', '{secret}')",
}


@pytest.mark.parametrize("spelling", KEY_SPELLINGS)
def test_typed_keys_work_and_are_neither_shown_nor_stored(lake, gate, folder, spelling):
    lake.use_keys(OTHER)
    source = KEY_SPELLINGS[spelling].format(url=f"{folder.url}/one.csv", id=TYPED.id, secret=TYPED.secret)
    script = f"FROM {source}; EXPLAIN FROM {source}; EXPLAIN ANALYZE FROM {source}; SELECT nope FROM {source}"
    done = lake.attempt("query", "--format", "json", "--stats", script)
    assert done.stdout.startswith(b'[{"n":1}]') and "nope" in done.stderr, done.stderr
    view = lake.attempt("query", f"CREATE SCHEMA local.s; CREATE VIEW local.s.v AS FROM {source}")
    assert not lake.files_holding(TYPED.secret) and "cannot hold keys" in view.stderr
    assert TYPED.secret not in done.stdout.decode() + done.stderr + view.stderr


@pytest.mark.parametrize(
    "statement",
    [
        "FROM s3('{url}', 'AKIAWRONG', '{secret}')",
        "FROM s3('{url}', '{secret}')",
        "FROM s3('{url}', '{id}' '{secret}')",
        "FROM s3('{url}', '{id}', '{secret}'",
        "FROM s3('{url}', '{id}', '{secret}",
        "FROM s3('{url}', '{id}', '{secret} ')",
        "FROM s3('{url}', 'CSV', '{id}', '{secret}')",
        "FROM s3('{url}', secret_access_key => '{secret}')",
        "SELECT s3('{url}', '{id}', '{secret}')",
        "INSERT INTO FUNCTION s3('{url}', '{id}', '{secret}') SELECT nope",
        "COPY (SELECT 1) TO '{url}' (SECRET_ACCESS_KEY '{secret}')",
        "CREATE SECRET (TYPE s3, KEY_ID '{id}', SECRET '{secret}')",
        "SET s3_secret_access_key = '{secret}'",
        "FROM 's3://{id}:{secret}@plain/one.csv'",
    ],
)
def test_no_error_repeats_a_key(lake, gate, folder, statement):
    message = lake.error(statement.format(url=f"{folder.url}/one.csv", id=TYPED.id, secret=TYPED.secret))
    assert TYPED.secret[-12:] not in message and not lake.files_holding(TYPED.secret)


def test_typed_keys_write_and_a_session_token_is_sent(lake, gate, folder):
    source = f"s3('{folder.url}/new.csv', '{TYPED.id}', '{TYPED.secret}', 'the-session-token', 'CSV')"
    script = f"""INSERT INTO FUNCTION {source} SELECT 7 AS n; CREATE TEMP VIEW v AS FROM {source};
        CREATE SCHEMA local.s; CREATE TABLE local.s.t AS FROM v; EXPLAIN FROM v; FROM local.s.t"""
    results = lake.results(script)
    assert results[-1] == [{"n": 7}] and TYPED.secret not in str(results)
    assert {request.headers["x-amz-security-token"] for request in gate.requests} == {"the-session-token"}
    assert not lake.files_holding(TYPED.secret) and not lake.files_holding("the-session-token")


@pytest.mark.parametrize("url", ["http://me:hunter22@{host}/{name}", "http://{host}/{name}?X-Amz-Signature=hunter22"])
def test_a_key_in_a_url_is_in_no_plan_path_or_error(lake, url):
    with Site({"/a.csv": b"n\n1\n", "/bad.csv": b"n\nx\n"}) as site:
        good, bad, gone = (url.format(host=site.url[7:], name=f"{name}.csv") for name in ("a", "bad", "gone"))
        script = f"EXPLAIN FROM '{good}'; EXPLAIN ANALYZE FROM url('{good}'); SELECT _path, _file FROM '{good}'"
        shown = [
            str(lake.results(script)),
            lake.error(f"FROM url('{bad}', CSVWithNames, 'n Int32')"),
            lake.error(f"FROM '{gone}'"),
            lake.error(f"CREATE SCHEMA local.s; CREATE VIEW local.s.v AS FROM '{good}'"),
        ]
    assert [text for text in shown if "hunter22" in text] == [] and not lake.files_holding("hunter22")


def test_a_view_over_a_glob_is_kept_and_sees_new_files(lake, server, folder):
    save(lake, "b", server.s3, KEYS, warehouse="plain")
    lake.run("query", f"CREATE SCHEMA local.s; CREATE VIEW local.s.v AS FROM s3('{folder.url}/*.csv', connection => b)")
    folder.put({"two.csv": b"n\n2\n"})
    assert lake.column("FROM local.s.v ORDER BY n") == [1, 2]
    assert names_in(lake, "local.s") == ["v"] and not lake.files_holding(KEYS.secret)


def test_a_view_is_replaced_and_dropped_and_shares_no_name_with_a_table(lake):
    lake.run("query", "CREATE SCHEMA local.s; USE local.s; CREATE TABLE t AS SELECT 1 AS n; CREATE VIEW v AS FROM t")
    assert "exists" in lake.error("CREATE VIEW local.s.v AS SELECT 2")
    assert "exists" in lake.error("CREATE TABLE local.s.v AS SELECT 2 AS n")
    assert "exists" in lake.error("CREATE OR REPLACE VIEW local.s.t AS SELECT 2")
    assert "not a view" in lake.error("DROP VIEW local.s.t")
    assert lake.column("CREATE VIEW IF NOT EXISTS local.s.v AS SELECT 2; FROM local.s.v") == [1]
    assert lake.results("CREATE OR REPLACE VIEW local.s.v AS SELECT 3 AS m; FROM local.s.v")[-1] == [{"m": 3}]
    lake.run("query", "DROP VIEW local.s.v; DROP VIEW IF EXISTS local.s.v")
    assert names_in(lake, "local.s") == ["t"]


def test_a_view_can_name_its_columns(lake):
    assert lake.results("CREATE SCHEMA local.s; CREATE VIEW local.s.v (m) AS SELECT 3; FROM local.s.v")[-1] == [
        {"m": 3}
    ]


def test_a_view_keeps_the_folder_of_a_relative_path(lake, tmp_path, monkeypatch):
    for name in ("here", "there"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "a.csv").write_text(f"s,n\n{name},1\n")
    monkeypatch.chdir(tmp_path / "here")
    lake.run("query", "CREATE SCHEMA local.s; CREATE VIEW local.s.v AS SELECT s FROM 'a.csv' -- é\n; SELECT 1")
    monkeypatch.chdir(tmp_path / "there")
    assert lake.column("FROM local.s.v") == ["here"]


def test_a_view_cannot_be_replaced_by_one_that_reads_itself(lake):
    lake.run("query", "CREATE SCHEMA local.s; CREATE VIEW local.s.v AS SELECT 1 AS n")
    lake.error("CREATE OR REPLACE VIEW local.s.v AS SELECT n + 1 AS n FROM local.s.v")
    assert lake.column("FROM local.s.v") == [1]


def test_a_stored_view_cannot_read_a_temporary_table(lake):
    script = "CREATE SCHEMA local.s; CREATE TEMP TABLE t AS SELECT 1 AS n; CREATE VIEW local.s.v AS FROM t"
    lake.error(script)
    assert names_in(lake, "local.s") == []


def test_a_catalog_of_version_1_opens_whole_and_takes_a_view(lake):
    lake.run("query", "CREATE SCHEMA local.s; CREATE SCHEMA local.empty; CREATE TABLE local.s.t AS SELECT 7 AS n")
    with contextlib.closing(sqlite3.connect(lake.home / "data/lakehouse/catalog.db")) as db:
        db.executescript("DROP TABLE lakelens_views; PRAGMA user_version = 1")
        assert lake.column("FROM local.s.t") == [7]
        assert lake.column("CREATE VIEW local.empty.v AS SELECT n + 1 FROM local.s.t; FROM local.empty.v") == [8]
        assert db.execute("PRAGMA user_version").fetchone() == (2,)
    catalog = oracles.local_catalog(lake.home)
    assert catalog.list_tables("s") == [("s", "t")] and catalog.list_tables("empty") == []
    table = catalog.load_table("s.t")
    table.append(table.scan().to_arrow())
    assert lake.column("FROM local.empty.v") == [8, 8]
