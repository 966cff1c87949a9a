"""Each kind of catalog and sign-in, failed tests of a connection, and where secrets go."""

import json
import os
import subprocess
import textwrap

import pytest

from support.fronts import ARN, AWS_KEYS, AWS_REGION, GlueFront, RestFront, S3TablesFront, StorageFront
from support.seaweedfs import KEYS, free_ports
from support.signing import Keys

COUNT = "SELECT count(DISTINCT region) FROM c.sales.orders"


@pytest.mark.parametrize("auth", ["none", "bearer", "oauth2", "sigv4"])
def test_a_rest_catalog_signs_in_and_vends_storage_keys(lake, server, auth):
    vended = Keys("VENDEDKEY", "vended-secret")
    with StorageFront(server, vended) as storage, RestFront(server, auth, storage) as front:
        secret = {"bearer": front.TOKEN, "oauth2": front.client.secret}.get(auth)
        settings = {"secret_env": "THE_SECRET"} if secret else {}
        if auth == "oauth2":
            settings["client_id"] = front.client.id
        if auth == "sigv4":
            lake.use_keys(AWS_KEYS)
        lake.environment["THE_SECRET"] = secret or ""
        lake.connect("c", kind="rest", uri=front.url, auth=auth, region=AWS_REGION, **settings)
        assert lake.column(COUNT) == [3]
        plan = lake.run("query", f"EXPLAIN ANALYZE {COUNT}").stdout.decode()
    for hidden in filter(None, [secret, vended.secret, AWS_KEYS.secret]):
        assert not lake.files_holding(hidden) and hidden not in plan


def test_an_expired_token_is_replaced(lake, server):
    with StorageFront(server) as storage, RestFront(server, "oauth2", storage) as front:
        lake.environment["S"] = front.client.secret
        lake.connect("c", kind="rest", uri=front.url, client_id=front.client.id, secret_env="S")
        storage.intercept = lambda _: front.tokens.clear()
        assert lake.column(f"{COUNT}; {COUNT}") == [3]
        assert sum(request.path.endswith("/tokens") for request in front.requests) == 2


def test_newer_seaweedfs_trades_the_key_pair_for_a_token(lake, server):
    with RestFront(server, "oauth2") as front:
        front.client = KEYS
        lake.use_keys(KEYS)
        lake.connect("c", kind="seaweedfs", uri=front.url, warehouse="analytics", s3_endpoint=server.s3)
        assert lake.column(COUNT) == [3] and front.tokens


def test_glue_gets_a_location_and_no_purge(lake, server, namespace):
    with GlueFront(server) as front, StorageFront(server) as storage:
        lake.use_keys(AWS_KEYS)
        settings = {"uri": f"{front.url}/iceberg", "s3_endpoint": storage.url, "region": AWS_REGION}
        lake.connect("c", "--writable", kind="glue", warehouse=front.ACCOUNT, **settings)
        table = f"c.{namespace}.t"
        script = (
            f"CREATE SCHEMA c.{namespace}; CREATE TABLE {table} AS FROM c.sales.orders; SELECT max(id) FROM {table}"
        )
        assert lake.column(script) == [6]
        assert "keep its files" in lake.run("query", f"DROP TABLE {table}").stderr


def test_a_profile_wins_over_the_environment(lake, server, tmp_path):
    profiles = tmp_path / "credentials"
    profiles.write_text(f"[lake]\naws_access_key_id = {AWS_KEYS.id}\naws_secret_access_key = {AWS_KEYS.secret}\n")
    lake.environment["AWS_SHARED_CREDENTIALS_FILE"] = str(profiles)
    lake.use_keys(Keys("OTHER", "other-secret"))
    with S3TablesFront(server) as front, StorageFront(server) as storage:
        lake.connect("c", "--writable", warehouse=ARN, uri=f"{front.url}/iceberg", s3_endpoint=storage.url)
        assert "signature we calculated does not match" in lake.error(COUNT)
        lake.run("connection", "edit", "c", "--profile", "lake")
        assert lake.column(COUNT) == [3]
        assert "a-z" in lake.error('CREATE TABLE c.sales."Bad-Name" (x int)')
        assert "no nested namespaces" in lake.error("CREATE SCHEMA c.sales.inner")


def test_listings_follow_pages_and_nested_namespaces(weed, server, namespace):
    tables = [f"t{number}" for number in range(5)]
    creates = "".join(f"CREATE TABLE weed.{namespace}.{table} (x int);" for table in tables)
    inner = f"CREATE SCHEMA weed.{namespace}.inner; CREATE TABLE weed.{namespace}.inner.deep AS SELECT 7 AS x"
    weed.results(f"CREATE SCHEMA weed.{namespace}; {creates} {inner}")
    with RestFront(server, "none") as front:
        weed.connect("paged", kind="rest", uri=front.url, s3_endpoint=server.s3)
        assert [row[1] for row in weed.rows(f"SHOW TABLES FROM paged.{namespace}")] == tables
    assert weed.column(f"SHOW SCHEMAS FROM weed.{namespace}") == [f"{namespace}.inner"]
    assert weed.column(f"FROM WEED.{namespace.upper()}.Inner.DEEP") == [7]


@pytest.mark.parametrize(
    ("fault", "step", "words"),
    [
        ("port", "Reach the server", "server is running"),
        ("secret", "Sign in", "Check the access key"),
        ("bucket", "List namespaces", "table bucket exists"),
        ("storage", "Read a file", "Check the storage endpoint"),
    ],
)
def test_a_failed_test_names_the_step_and_the_fix(lake, server, fault, step, words):
    dead = f"http://127.0.0.1:{free_ports(1)[0]}"
    lake.use_keys(Keys(KEYS.id, "wrong") if fault == "secret" else KEYS)
    with RestFront(server, "none") as front:
        front.intercept = lambda request: only_sales(request) if fault == "storage" else None
        lake.connect(
            "c",
            kind="seaweedfs",
            uri={"port": dead, "storage": front.url}.get(fault, server.catalog),
            warehouse="missing" if fault == "bucket" else "analytics",
            s3_endpoint=dead if fault == "storage" else server.s3,
        )
        error = lake.fail("connection", "test", "c")
    assert step in error and words in error
    assert lake.column("SELECT 1") == [1]


def only_sales(request):
    from support.fronts import answer

    return answer({"namespaces": [["sales"]]}) if request.path.endswith("/namespaces") else None


@pytest.mark.parametrize("auth", ["bearer", "oauth2"])
def test_a_server_that_echoes_a_secret_does_not_leak_it(lake, server, auth):
    with RestFront(server, auth) as front:
        lake.environment["S"] = "planted-secret"
        lake.connect("c", kind="rest", uri=front.url, auth=auth, client_id="someone", secret_env="S")
        error = lake.error(COUNT)
    assert "401" in error and "[hidden]" in error and "planted" not in error


def test_a_secret_goes_to_the_keychain_and_leaves_with_its_connection(lake, server, tmp_path):
    desktop = {"HOME": str(tmp_path), "XDG_DATA_HOME": str(tmp_path), "XDG_RUNTIME_DIR": str(tmp_path)}
    add = f"add c --kind seaweedfs --uri {server.catalog} --warehouse analytics --s3-endpoint {server.s3}"
    script = f"""
        printf password | gnome-keyring-daemon --unlock --components=secrets >/dev/null
        echo {KEYS.secret} | "$0" connection {add} --access-key-id {KEYS.id} || exit
        "$0" query --format csv '{COUNT}' || exit
        cp "$LAKELENS_HOME/config/connections.json" "$HOME/saved.json"
        "$0" connection remove c
        cp "$HOME/saved.json" "$LAKELENS_HOME/config/connections.json"
        "$0" query '{COUNT}'
    """
    command = ["dbus-run-session", "--", "sh", "-c", script, lake.binary]
    done = subprocess.run(
        command, check=False, env=lake.environment | desktop, capture_output=True, text=True, timeout=120
    )
    assert done.stdout.splitlines()[-1:] == ["3"] and "keychain failed" in done.stderr, done.stderr
    assert not [path for path in tmp_path.rglob("*") if path.is_file() and KEYS.secret.encode() in path.read_bytes()]


def test_without_a_keychain_a_secret_is_asked_for_and_never_stored(lake, server):
    added = lake.connect("c", kind="rest", uri=server.catalog, auth="bearer")
    assert "no OS keychain" in added.stderr
    assert "c needs its token" in lake.error(COUNT)
    assert "password" in lake.fail("connection", "add", "d", "--kind", "rest", "--uri", "http://u:hunter2@127.0.0.1")
    assert not lake.files_holding("hunter2")


def test_connections_are_listed_edited_and_removed(weed):
    assert "already a connection" in weed.fail("connection", "add", "WEED", "--warehouse", ARN)
    weed.run("connection", "edit", "weed", "--rename", "c", "--read-only")
    assert weed.run("connection", "list").stdout.decode().splitlines()[1].startswith("c\tseaweedfs\tread-only")
    for write in [
        "CREATE SCHEMA c.x",
        "CREATE TABLE c.sales.x (a int)",
        "INSERT INTO c.sales.orders FROM c.sales.orders",
    ]:
        assert "read-only" in weed.error(write)
    assert "read-only" in weed.error("DROP TABLE c.sales.orders")
    assert weed.column(COUNT) == [3]
    weed.run("connection", "remove", "c")
    assert weed.column("SHOW CONNECTIONS") == ["local"]


def test_stored_connections_of_version_1_open_and_a_newer_file_is_left_alone(lake):
    path = lake.home / "config" / "connections.json"
    os.makedirs(path.parent)
    saved = {"id": "1", "name": "old", "kind": "rest", "uri": "http://127.0.0.1:1", "auth": "bearer"}
    path.write_text(json.dumps({"version": 1, "connections": [saved | {"catalog_secret": {"env": "T"}}]}))
    assert "variable T is not set" in lake.error("SHOW TABLES FROM old")
    path.write_text(newer := json.dumps({"version": 2, "connections": {"other": "shape"}}))
    assert "newer Lakelens" in lake.fail("connection", "add", "c", "--warehouse", ARN)
    assert path.read_text() == newer


def test_a_url_that_decides_the_kind_is_saved_tidied(lake):
    lake.run("connection", "add", "pasted", "--uri", "http://127.0.0.1:9/api/v1/config?warehouse=w")
    [saved] = json.loads((lake.home / "config" / "connections.json").read_text())["connections"]
    assert (saved["uri"], saved["warehouse"]) == ("http://127.0.0.1:9/api", "w")


def saved_in(lake):
    connections = json.loads((lake.home / "config" / "connections.json").read_text())["connections"]
    return {connection["name"]: connection for connection in connections}


HOST = "http://127.0.0.1:9"
UNITY = f"{HOST}/api/2.1/unity-catalog/iceberg-rest"
R2 = "https://catalog.cloudflarestorage.com/abc/sales"


@pytest.mark.parametrize(
    ("preset", "given", "expected"),
    [
        (
            "polaris",
            {"client_id": "i"},
            {"uri": f"{HOST}/api/catalog", "auth": "oauth2", "scope": "PRINCIPAL_ROLE:ALL"},
        ),
        ("polaris", {"client_id": "i", "uri": f"{HOST}/api/catalog/v1"}, {"uri": f"{HOST}/api/catalog"}),
        ("polaris", {"client_id": "i", "scope": "PRINCIPAL_ROLE:r"}, {"scope": "PRINCIPAL_ROLE:r"}),
        ("lakekeeper", {"client_id": "i"}, {"uri": f"{HOST}/catalog", "auth": "oauth2", "scope": "lakekeeper"}),
        ("lakekeeper", {"auth": "none"}, {"auth": "none"}),
        ("nessie", {}, {"uri": f"{HOST}/iceberg", "auth": "none", "prefix": ""}),
        ("nessie", {"uri": f"{HOST}/iceberg/dev"}, {"uri": f"{HOST}/iceberg/dev"}),
        ("unity", {}, {"uri": UNITY, "auth": "bearer"}),
        ("unity", {"client_id": "i"}, {"auth": "oauth2", "scope": "all-apis", "token_uri": f"{HOST}/oidc/v1/token"}),
        ("r2", {"uri": R2}, {"uri": R2, "auth": "bearer", "warehouse": "abc_sales"}),
    ],
)
def test_a_preset_fills_in_what_its_service_needs(lake, preset, given, expected):
    lake.connect("c", preset=preset, **{"uri": HOST} | given)
    assert {key: saved_in(lake)["c"][key] for key in expected} == expected


def test_a_preset_asks_for_what_it_cannot_know(lake):
    assert "Replace HOST" in lake.fail("connection", "add", "c", "--preset", "nessie")
    assert "Replace ACCOUNT" in lake.fail("connection", "add", "c", "--preset", "r2")
    assert "client id" in lake.fail("connection", "add", "c", "--preset", "polaris", "--uri", HOST)


def test_a_token_url_that_a_preset_derived_follows_the_catalog_to_a_new_host(lake):
    lake.connect("c", preset="unity", uri=HOST, client_id="i", secret_env="S")
    lake.run("connection", "edit", "c", "--uri", UNITY.replace("127.0.0.1", "localhost"))
    assert saved_in(lake)["c"]["token_uri"] == "http://localhost:9/oidc/v1/token"


def test_a_preset_signs_in_at_its_path_with_its_scope(lake, server):
    def unmount(request):
        assert request.target.startswith("/api/catalog/")
        request.target = request.target.removeprefix("/api/catalog")

    with StorageFront(server) as storage, RestFront(server, "oauth2", storage) as front:
        front.intercept, lake.environment["S"] = unmount, front.client.secret
        lake.connect("c", preset="polaris", uri=front.url, warehouse="w", client_id=front.client.id, secret_env="S")
        assert lake.column(COUNT) == [3]
    assert b"scope=PRINCIPAL_ROLE%3AALL" in front.requests[0].body


def import_file(lake, text):
    lake.home.parent.joinpath(".pyiceberg.yaml").write_text(text)
    done = lake.attempt("connection", "import", lake.home.parent / ".pyiceberg.yaml")
    assert "planted" not in done.stderr + done.stdout.decode() and not lake.files_holding("planted")
    return done


IMPORTS = {
    "credential": (
        (
            f"uri: {HOST}/api/catalog/\ncredential: id:planted:more\nwarehouse: w\nscope: PRINCIPAL_ROLE:ALL\n"
            f"oauth2-server-uri: {HOST}/token\nheader.X-Iceberg-Access-Delegation: vended-credentials"
        ),
        {"kind": "rest", "auth": "oauth2", "client_id": "id", "warehouse": "w", "token_uri": f"{HOST}/token"},
    ),
    "token": (f"type: rest\nuri: {HOST}\ntoken: planted", {"auth": "bearer", "writable": False}),
    "auth block": (
        (
            f"uri: {HOST}\nauth:\n  type: oauth2\n  oauth2:\n    client_id: id\n    client_secret: planted\n"
            f"    token_url: {HOST}/token\n    scope: read"
        ),
        {"auth": "oauth2", "client_id": "id", "token_uri": f"{HOST}/token", "scope": "read"},
    ),
    "nested keys": (
        f"uri: {HOST}\ns3:\n  endpoint: {HOST}\n  access-key-id: admin\n  secret-access-key: planted\n  region: r-1",
        {"auth": "none", "s3_endpoint": HOST, "access_key_id": "admin", "region": "r-1"},
    ),
    "port 8181": ("uri: http://localhost:8181", {"kind": "rest", "s3_endpoint": ""}),
    "S3 Tables": (
        (
            f"type: rest\nuri: https://s3tables.{AWS_REGION}.amazonaws.com/iceberg\nwarehouse: {ARN}\n"
            f"rest.sigv4-enabled: true\nrest.signing-name: s3tables\nrest.signing-region: {AWS_REGION}"
        ),
        {"kind": "s3tables", "warehouse": ARN, "region": AWS_REGION},
    ),
    "Glue": (
        "type: glue\nglue.id: 111122223333\nglue.region: eu-west-1\nglue.profile-name: lake\nwarehouse: s3://b/w",
        {"kind": "glue", "warehouse": "111122223333", "region": "eu-west-1", "profile": "lake"},
    ),
    "Glue id with a zero": ("type: glue\nglue.id: 011122223333\nglue.region: r-1", {"warehouse": "011122223333"}),
    "Glue endpoint": (f"type: glue\nglue.endpoint: {HOST}\nglue.region: r-1", {"uri": f"{HOST}/iceberg"}),
}


def one_catalog(settings):
    return "catalog:\n  c:\n" + textwrap.indent(settings, "    ")


@pytest.mark.parametrize("case", IMPORTS)
def test_a_pyiceberg_catalog_is_imported(lake, case):
    settings, expected = IMPORTS[case]
    assert "Saved c" in import_file(lake, one_catalog(settings)).stderr
    assert {key: saved_in(lake)["c"][key] for key in expected} == expected


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ("type: sql\nuri: postgresql://me:planted@localhost/db", "a sql catalog"),
        ("uri: thrift://localhost:9083", "not a REST catalog"),
        ("uri: http://me:planted@127.0.0.1:9", "password"),
        (f"uri: {HOST}\ncredential: planted", "no client id"),
        (f"uri: {HOST}\nheader.Authorization: Bearer planted", "header.authorization"),
        (f"uri: {HOST}\nssl:\n  cabundle: ca.pem", "ssl.cabundle"),
        (f"uri: {HOST}\nauth:\n  type: basic\n  basic:\n    username: me\n    password: planted", "basic"),
        (
            f"uri: {HOST}\ns3.access-key-id: a\ns3.secret-access-key: planted\ns3.session-token: planted",
            "session-token",
        ),
        (f'uri: {HOST}\ntoken: "planted', "not valid YAML"),
    ],
    ids=["sql", "hive", "password", "credential", "header", "ssl", "basic", "session", "syntax"],
)
def test_what_cannot_be_imported_is_named(lake, settings, words):
    done = import_file(lake, one_catalog(settings))
    assert words in done.stderr and done.returncode != 0


def test_an_import_follows_yaml_merge_keys(lake):
    import_file(lake, f"catalog:\n  a: &a\n    uri: {HOST}\n    token: planted\n  b:\n    <<: *a\n    warehouse: w\n")
    assert {name: connection["auth"] for name, connection in saved_in(lake).items()} == {"a": "bearer", "b": "bearer"}


def test_an_import_keeps_existing_connections_and_what_it_saves_works(lake, server):
    lake.connect("mine", kind="rest", uri=HOST)
    with StorageFront(server) as storage, RestFront(server, "bearer", storage) as front:
        text = "".join(f"  {name}:\n    uri: {front.url}\n    token: planted\n" for name in ("mine", "c", "my.lake"))
        assert "Skipped mine" in import_file(lake, f"catalog:\n{text}").stderr
        assert list(saved_in(lake)) == ["mine", "c", "my_lake"] and saved_in(lake)["mine"]["uri"] == HOST
        lake.environment |= {"T": front.TOKEN, "PYICEBERG_HOME": str(lake.home.parent)}
        lake.run("connection", "edit", "c", "--secret-env", "T")
        assert lake.column(COUNT) == [3]
    assert "Skipped c" in lake.fail("connection", "import")
