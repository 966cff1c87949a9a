"""Renewal, remote signing, retries, proxies, TLS, and where credentials may go."""

import itertools
import os
import sys
import time
import uuid

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from support.fronts import ARN, AWS_KEYS, AWS_REGION, DROP, BrokenOff, S3TablesFront, answer, refuse
from support.lenders import Authority, KeyServer, LeasedStorage, LendingCatalog, Proxy, by_other_name, s3_error
from support.seaweedfs import free_ports
from support.signing import Keys, Reply

ORDERS = "SELECT sum(id) FROM c.sales.orders"
SECRET = "planted-client/secret+="
SIGNING = {"s3.remote-signing-enabled": "true"}


@pytest.fixture(autouse=True)
def no_way_to_aws(lake):
    lake.environment["AWS_ENDPOINT_URL"] = f"http://127.0.0.1:{free_ports(1)[0]}"
    lake.environment["NO_PROXY"] = "127.0.0.1,localhost"


@pytest.fixture
def files(server):
    with LeasedStorage(server) as files:
        yield files


@pytest.fixture
def front(server, files):
    with LendingCatalog(server, files) as front:
        front.client = Keys("client", SECRET)
        yield front


@pytest.fixture
def other(server, files):
    with LendingCatalog(server, files, "none") as other:
        yield other


@pytest.fixture
def c(lake, front):
    """With a writable connection named c, which signs in with OAuth2 and is lent its storage keys."""
    return connect(lake, front)


def connect(lake, front, **settings):
    lake.environment["S"] = SECRET
    lake.connect("c", "--writable", kind="rest", uri=front.url, client_id="client", secret_env="S", **settings)
    return lake


@pytest.fixture(scope="module")
def authority(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("authority"))


@pytest.fixture(scope="module")
def space(catalog):
    """A namespace whose table `parts` has the numbers below 12, in six files."""
    name, rows = f"n{uuid.uuid4().hex[:10]}", pa.table({"id": range(12), "part": [*range(6)] * 2})
    catalog.create_namespace(name)
    table = catalog.create_table((name, "parts"), rows.schema)
    table.update_spec().add_identity("part").commit()
    table.append(rows)
    return name


@pytest.fixture
def empty(catalog, space, namespace):
    return catalog.create_table((space, namespace), pa.schema([("id", pa.int64())]))


def name_of(table):
    return "c." + ".".join(table.name())


def insert(table):
    return f"INSERT INTO {name_of(table)} VALUES (1), (2)"


def ids(table):
    return sorted(table.refresh().scan().to_arrow()["id"].to_pylist())


def scan(space):
    return f"SELECT id FROM c.{space}.parts ORDER BY id"


def is_data(request):
    return request.path.endswith(".parquet")


def is_manifest(request):
    return request.path.endswith(".avro")


def is_upload(request):
    return request.method == "PUT"


def is_commit(request):
    return request.method == "POST" and "/tables/" in request.path


def is_grant(request):
    return request.path.endswith("/tokens")


def is_load(request):
    return request.method == "GET" and "/tables/" in request.path


def is_signing(request):
    return request.path.endswith("/sign")


def at_first(front, matches, action, times=1):
    """Calls `action` on the first matching requests. What it returns, if anything, is the reply."""
    seen = itertools.count()
    front.intercept = lambda request: action(request) if matches(request) and next(seen) < times else None


def count(front, matches):
    return sum(map(matches, front.requests))


def credentials_sent_to(front):
    sent = [
        request.headers.get(name) for request in front.requests for name in ("authorization", "x-amz-security-token")
    ]
    return [*filter(None, sent), *(request.body for request in front.requests if b"planted" in request.body)]


def around(lake, server, first, action, second):
    """The results of two statements of one run, with `action` between them."""
    with LeasedStorage(server) as pause:
        at_first(pause, bool, lambda _: action())
        pause.handle = lambda _: Reply(200, b"x\n1\n")
        results = lake.results(f"{first}; FROM url('{pause.url}/pause.csv'); {second}")
    return [[next(iter(row.values())) for row in result] for result in (results[0], results[-1])]


def test_a_token_is_renewed_before_its_stated_expiry(c, server, front):
    def grant(_):
        front.tokens[token := uuid.uuid4().hex] = time.monotonic() + 3600
        return answer({"access_token": token, "token_type": "bearer", "expires_in": 1})

    at_first(front, is_grant, grant)
    show = "SHOW TABLES FROM c.sales"
    assert around(c, server, ORDERS, lambda: time.sleep(1), f"{show}; {ORDERS}") == [[21], [21]]
    assert count(front, is_grant) == 2


@pytest.mark.parametrize("status", [401, 419])
def test_a_token_that_runs_out_before_the_commit_is_renewed(c, front, empty, status):
    at_first(front, is_commit, lambda _: front.tokens.clear() or refuse(status, "Expired"))
    c.results(insert(empty))
    assert ids(empty) == [1, 2] and count(front, is_grant) == 2


def test_requests_that_are_refused_together_share_one_new_token(c, front, space):
    front.table_config = lambda: SIGNING
    at_first(front, lambda request: b".parquet" in request.body, lambda _: front.tokens.clear() or time.sleep(0.1))
    assert c.column(scan(space)) == list(range(12))
    assert count(front, is_grant) == 2


@pytest.fixture(params=["vended", "process", "role", "web identity"])
def leased(request, lake, front, files, tmp_path):
    """With a connection c whose storage keys are short-lived, from each source in turn."""
    if request.param == "vended":
        front.states_expiry = True
        yield connect(lake, front)
        return
    front.table_config = dict
    role, config, identity = "arn:aws:iam::111122223333:role/reader", tmp_path / "config", tmp_path / "identity"
    identity.write_text("planted-identity")
    with KeyServer(files) as keys:
        script = tmp_path / "keys.py"
        script.write_text(
            f"import http.client\nserver = http.client.HTTPConnection('127.0.0.1', {keys.server.server_port})\n"
            "server.request('GET', '/')\nprint(server.getresponse().read().decode())\n"
        )
        source = {
            "process": f"credential_process = {sys.executable} -IS {script}",
            "role": f"role_arn = {role}\nsource_profile = base",
            "web identity": f"role_arn = {role}\nweb_identity_token_file = {identity}",
        }[request.param]
        base = f"aws_access_key_id = {AWS_KEYS.id}\naws_secret_access_key = {AWS_KEYS.secret}"
        config.write_text(f"[profile lake]\nregion = {AWS_REGION}\n{source}\n[profile base]\n{base}\n")
        lake.environment |= {"AWS_CONFIG_FILE": str(config), "AWS_ENDPOINT_URL_STS": keys.url}
        yield connect(lake, front, profile="lake", s3_endpoint=files.url)


def test_keys_are_renewed_during_a_scan_before_their_stated_expiry(leased, files, space):
    files.seconds = 1
    at_first(files, is_manifest, lambda _: time.sleep(1))
    assert leased.column(scan(space)) == list(range(12))
    assert len(files.tokens_seen()) > 1 and files.refusals == 0
    assert not leased.files_holding("planted")


def test_refused_keys_are_renewed_once_in_a_scan_and_once_in_a_write(leased, files, space, empty):
    at_first(files, is_data, lambda _: files.revoke())
    assert leased.column(scan(space)) == list(range(12))
    assert len(files.tokens_seen()) == 2
    at_first(files, lambda request: is_upload(request) and is_manifest(request), lambda _: files.revoke())
    leased.results(insert(empty))
    assert ids(empty) == [1, 2]


@pytest.mark.parametrize("leased", ["vended", "process"], indirect=True)
def test_keys_are_renewed_between_statements(leased, server, files, space):
    assert around(leased, server, ORDERS, files.revoke, f"{ORDERS}; {scan(space)}") == [[21], list(range(12))]


def test_keys_with_no_expiry_and_the_token_run_out_together(c, front, files, space, namespace, catalog):
    at_first(files, is_data, lambda _: front.tokens.clear() or files.revoke())
    assert c.column(scan(space)) == list(range(12))
    at_first(files, is_upload, lambda _: front.tokens.clear() or files.revoke())
    c.results(f"CREATE TABLE c.{space}.{namespace} AS SELECT id FROM c.{space}.parts")
    assert ids(catalog.load_table((space, namespace))) == list(range(12))


def test_a_brief_failure_to_renew_spares_keys_that_are_still_good(c, front, files, space):
    def wait_until_due(_):
        time.sleep(max(0, files.leases[-1].expiry - 0.4 - time.time()))
        front.intercept = lambda _: refuse(400, "The key service is busy")

    front.states_expiry, files.seconds = True, 2
    at_first(files, lambda request: is_manifest(request) and "/snap-" not in request.path, wait_until_due)
    assert c.column(scan(space)) == list(range(12))


def test_a_renewal_that_is_refused_is_named(c, front, files):
    def withdraw(_):
        files.revoke()
        front.intercept = lambda request: refuse(403, "The grant was withdrawn") if is_load(request) else None

    at_first(files, is_data, withdraw)
    error = c.error(ORDERS)
    assert "Cannot renew the storage keys" in error and "withdrawn" in error


def test_keys_that_never_work_are_not_asked_for_without_end(c, files):
    files.intercept = lambda _: s3_error(400, "ExpiredToken", "The provided token has expired.")
    error = c.error(ORDERS)
    assert len(files.leases) <= 3 and "ExpiredToken" in error
    assert "server is running" not in error


@pytest.mark.parametrize("leased", ["role"], indirect=True)
def test_role_keys_that_sign_for_the_catalog_are_renewed(leased, server, files):
    def check(request):
        if not any(request.is_signed_by(lease.keys, "s3tables") for lease in files.leases[files.revoked :]):
            return answer({"message": "The security token included in the request is expired"}, 403)
        if request.path.endswith("/config"):
            return answer({"defaults": {"prefix": "p"}})
        return tables.forward_to_catalog(request, request.path.removeprefix("/v1/p/"))

    with S3TablesFront(server) as tables:
        tables.intercept = check
        leased.connect("t", kind="s3tables", warehouse=ARN, uri=tables.url, s3_endpoint=files.url, profile="lake")
        orders = ORDERS.replace("c.", "t.")
        assert around(leased, server, orders, files.revoke, f"SHOW TABLES FROM t.sales; {orders}") == [[21], [21]]
    assert len(files.leases) == 2


@pytest.mark.parametrize("path", [None, "v1/main/tabular-id/1/v1/aws/s3/sign"])
def test_remote_signing_reads_and_writes(c, front, files, space, namespace, catalog, path):
    front.table_config = lambda: (
        SIGNING | ({"s3.signer.uri": f"{front.url}/", "s3.signer.endpoint": path} if path else {})
    )
    table = f"c.{space}.{namespace}"
    assert c.column(
        f"CREATE TABLE {table} AS SELECT id FROM c.{space}.parts; INSERT INTO {table} VALUES (12); SELECT sum(id) FROM {table}"
    ) == [78]
    assert ids(catalog.load_table((space, namespace))) == list(range(13))
    assert {request.path for request in front.requests if is_signing(request)} == {f"/{path or 'v1/aws/s3/sign'}"}
    assert files.refusals == 0


def test_remote_signing_needs_no_keys_of_the_users(c, front, tmp_path):
    (tmp_path / "config").write_text("[default]\ncredential_process = false\n")
    c.environment |= {"AWS_CONFIG_FILE": str(tmp_path / "config")}
    assert c.column(ORDERS) == [21]
    front.table_config = lambda: SIGNING
    assert c.column(ORDERS) == [21]


def test_remote_signing_uploads_in_parts(c, front, files, space, namespace, catalog):
    front.table_config = lambda: SIGNING
    rows = pa.table({"noise": [os.urandom(1 << 20) for _ in range(11)]})
    pq.write_table(rows, source := c.home / "noise.parquet")
    c.results(f"CREATE TABLE c.{space}.{namespace} AS FROM '{source}'")
    assert count(files, lambda request: "partNumber" in request.query) == 2
    assert catalog.load_table((space, namespace)).scan().to_arrow()["noise"].to_pylist() == rows["noise"].to_pylist()


def test_a_refusal_to_sign_is_named(c, front):
    front.table_config = lambda: SIGNING
    front.intercept = lambda request: refuse(403, "Not your table") if is_signing(request) else None
    error = c.error(ORDERS)
    assert "did not sign" in error and "Not your table" in error


FAULTS = {"429": refuse(429, "Slow down"), "500": refuse(500, "Oops"), "503": refuse(503, "Busy"), "drop": DROP}


@pytest.mark.parametrize("fault", FAULTS)
def test_every_request_that_can_be_repeated_survives_a_fault(c, front, files, empty, fault):
    seen = set()

    def fail_once(request):
        key = (request.method, request.target)
        if not is_commit(request) and key not in seen:
            seen.add(key)
            return FAULTS[fault]

    front.table_config = lambda: SIGNING
    front.intercept = files.intercept = fail_once
    assert c.column(f"{insert(empty)}; SELECT sum(id) FROM {name_of(empty)}") == [3]
    assert ids(empty) == [1, 2]


def test_a_download_that_breaks_off_is_resumed(c, files):
    def half(request):
        whole = files.handle(request)
        return BrokenOff(whole.status, whole.body, whole.headers)

    at_first(files, lambda request: request.method == "GET" and is_data(request), half)
    assert c.column(ORDERS) == [21]


def test_a_throttled_commit_waits_as_told_and_is_sent_again(c, front, empty):
    times = []
    replies = iter([Reply(429, b"", {"Retry-After": "1"}), None])
    front.intercept = lambda request: times.append(time.monotonic()) or next(replies) if is_commit(request) else None
    c.results(insert(empty))
    assert ids(empty) == [1, 2] and times[1] - times[0] >= 1


@pytest.mark.parametrize("fault", ["500", "503", "drop"])
def test_a_commit_that_took_effect_is_not_sent_again(c, front, empty, fault):
    at_first(front, is_commit, lambda request: front.handle(request) and FAULTS[fault])
    c.results(insert(empty))
    assert ids(empty) == [1, 2] and count(front, is_commit) == 1


def test_a_drop_with_an_unknown_outcome_is_not_sent_again(c, front, empty):
    at_first(front, lambda request: request.method == "DELETE", lambda request: front.handle(request) and DROP)
    c.attempt("query", f"DROP TABLE {name_of(empty)}")
    assert count(front, lambda request: request.method == "DELETE") == 1


@pytest.mark.parametrize(("status", "tries"), [(400, 1), (503, 5)])
def test_retries_end_with_the_servers_words(c, front, status, tries):
    front.intercept = lambda request: refuse(status, "Come back later") if is_load(request) else None
    assert "Come back later" in c.error(ORDERS) and count(front, is_load) == tries


def test_a_token_server_that_is_down_is_not_blamed_on_the_secret(c, front):
    front.intercept = lambda _: refuse(503, "Down for upkeep")
    error = c.error(ORDERS)
    assert "Down for upkeep" in error and "client secret" not in error


def use_proxy(lake, **variables):
    kept = {name: value for name, value in lake.environment.items() if not name.lower().endswith("_proxy")}
    lake.environment = kept | variables


def ports(*fronts):
    return {front.server.server_port for front in fronts}


@pytest.mark.parametrize("variable", ["HTTP_PROXY", "HTTPS_PROXY"])
def test_a_proxy_carries_catalog_and_storage_requests(lake, front, files, authority, empty, variable):
    if variable == "HTTPS_PROXY":
        authority.secure(front, files)
        lake.environment["SSL_CERT_FILE"] = str(authority.file)
    with Proxy(front, files) as proxy:
        use_proxy(connect(lake, front), **{variable: proxy.url}, NO_PROXY="127.0.0.1")
        assert lake.column(ORDERS) == [21] and not proxy.reached
        use_proxy(lake, **{variable: proxy.url})
        lake.results(insert(empty))
    assert proxy.reached == ports(front, files) and ids(empty) == [1, 2]


@pytest.mark.parametrize("leased", ["role"], indirect=True)
def test_sts_is_reached_through_the_proxy_and_trusts_the_same_authority(leased, front, files, authority):
    with KeyServer(files) as sts, Proxy(sts) as proxy:
        authority.secure(sts)
        use_proxy(leased, HTTPS_PROXY=proxy.url, SSL_CERT_FILE=str(authority.file), AWS_ENDPOINT_URL_STS=sts.url)
        assert leased.column(ORDERS) == [21] and proxy.reached == ports(sts)


def test_a_dead_proxy_is_named_without_its_password(c):
    use_proxy(c, HTTP_PROXY=f"http://me:planted@127.0.0.1:{free_ports(1)[0]}")
    error = c.error(ORDERS)
    assert "planted" not in error and "proxy" in error.lower()


@pytest.mark.parametrize("secured", ["catalog", "storage"])
def test_an_unknown_authority_is_refused_with_the_fix(lake, front, files, authority, secured):
    authority.secure(target := front if secured == "catalog" else files)
    error = connect(lake, front).error(ORDERS)
    assert "certificate" in error and not target.requests
    assert "SSL_CERT_FILE" in error


def test_a_certificate_for_another_host_is_refused(lake, front, authority):
    authority.secure(front)
    front.url, lake.environment["SSL_CERT_FILE"] = by_other_name(front), str(authority.file)
    assert "certificate" in connect(lake, front).error(ORDERS) and not front.requests


def move_catalog(front, uri):
    moved = answer({"defaults": {}, "overrides": {"prefix": "main", "uri": uri}})
    front.intercept = lambda request: moved if request.path == "/v1/config" else None


def test_a_catalog_may_move_to_another_port_but_not_to_another_host(c, front, other):
    move_catalog(front, by_other_name(other))
    assert "another host" in c.error(ORDERS) and not other.requests
    move_catalog(front, other.url)
    assert c.column(ORDERS) == [21]


def test_a_token_never_drops_from_https_to_http(lake, front, other, authority):
    authority.secure(front)
    lake.environment["SSL_CERT_FILE"] = str(authority.file)
    move_catalog(front, other.url)
    assert other.url in connect(lake, front).error(ORDERS) and not other.requests


@pytest.mark.parametrize("key", ["s3.signer.uri", "s3.signer.endpoint"])
def test_a_signer_on_another_host_gets_no_token(c, front, other, key):
    front.table_config = lambda: SIGNING | {key: by_other_name(other)}
    assert "another host" in c.error(ORDERS) and not other.requests


@pytest.mark.parametrize("matches", [is_grant, is_load, is_data])
def test_a_redirect_is_named_and_not_followed(c, front, files, other, matches):
    moved = Reply(307, b"", {"Location": f"{by_other_name(other)}/elsewhere"})
    front.intercept = files.intercept = lambda request: moved if matches(request) else None
    assert "redirect" in c.error(ORDERS).lower() and not other.requests


def test_the_users_session_token_goes_only_to_an_endpoint_that_the_user_named(c, front, files):
    lease = files.lend()
    c.use_keys(lease.keys)
    c.environment["AWS_SESSION_TOKEN"] = lease.token
    front.table_config = lambda: {"s3.endpoint": by_other_name(files)}
    error = c.error(ORDERS)
    assert not credentials_sent_to(files)
    c.run("connection", "edit", "c", "--s3-endpoint", by_other_name(files))
    assert c.column(ORDERS) == [21]
    assert "S3 endpoint" in error


def test_a_signed_request_carries_none_of_the_users_keys(c, front, files):
    c.use_keys(Keys("OWN", "planted-own"))
    c.environment["AWS_SESSION_TOKEN"], front.table_config = "planted-session", lambda: SIGNING
    assert c.column(ORDERS) == [21] and not files.tokens_seen()
    assert not [request for request in front.requests if is_signing(request) and b"planted" in request.body]


def test_the_catalogs_token_never_goes_to_storage(c, front, files):
    assert c.column(ORDERS) == [21]
    assert not [sent for sent in credentials_sent_to(files) for token in front.tokens if token in sent]


def test_no_secret_of_a_whole_session_is_kept_or_shown(c, front, files, empty):
    done = c.run(
        "query",
        "--stats",
        f"{insert(empty)}; EXPLAIN ANALYZE FROM {name_of(empty)}; SHOW CONNECTIONS; DESCRIBE {name_of(empty)}",
    )
    tested = c.attempt("connection", "test", "c")
    shown = (done.stdout + tested.stdout + c.run("connection", "list").stdout).decode() + done.stderr + tested.stderr
    for secret in ["planted", *front.tokens]:
        assert secret not in shown and not c.files_holding(secret)


def echo(request):
    return (
        f"{request.body.decode()} {request.headers.get('authorization')} {request.headers.get('x-amz-security-token')}"
    )


@pytest.mark.parametrize("place", ["token form", "catalog", "S3 message", "S3 detail", "gateway"])
def test_a_server_that_echoes_the_request_leaks_nothing(c, front, files, place):
    target, matches, reply = {
        "token form": (front, is_grant, lambda request: refuse(400, echo(request))),
        "catalog": (front, is_load, lambda request: refuse(400, echo(request))),
        "S3 message": (files, bool, lambda request: s3_error(403, "InvalidToken", echo(request))),
        "S3 detail": (
            files,
            bool,
            lambda request: s3_error(403, "InvalidToken", f"Bad</Message><Message>{echo(request)}"),
        ),
        "gateway": (files, bool, lambda request: Reply(400, echo(request).encode())),
    }[place]
    target.intercept = lambda request: reply(request) if matches(request) else None
    error = c.error(ORDERS)
    for secret in ["planted", *front.tokens]:
        assert secret not in error and not c.files_holding(secret)


@pytest.mark.parametrize(
    "output", ['{"Version": 1, "AccessKeyId": "A", "SecretAccessKey": "planted', '{"Version": "planted"}', "planted"]
)
def test_a_garbled_credential_process_is_named_and_not_quoted(lake, front, files, tmp_path, output):
    (tmp_path / "output").write_text(output)
    (tmp_path / "config").write_text(f"[profile lake]\ncredential_process = cat {tmp_path / 'output'}\n")
    lake.environment["AWS_CONFIG_FILE"], front.table_config = str(tmp_path / "config"), dict
    error = connect(lake, front, profile="lake", s3_endpoint=files.url).error(ORDERS)
    assert "profile lake" in error and "planted" not in error
