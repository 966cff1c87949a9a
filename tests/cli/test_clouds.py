"""Tables on GCS and Azure, with tokens that their catalog lends."""

import time

import pyarrow.parquet as pq
import pytest

from support.clouds import Azure, CloudCatalog, Gcs
from support.fronts import DROP
from support.signing import Reply

IDS = "SELECT id FROM c.n.t ORDER BY id"


@pytest.fixture(params=[Gcs, Azure])
def cloud(request, server, tmp_path):
    with request.param(server, tmp_path / "cloud") as cloud:
        yield cloud


@pytest.fixture
def front(lake, cloud):
    with CloudCatalog(cloud) as front:
        lake.connect("c", "--writable", kind="rest", uri=front.url)
        yield front


def once(cloud, ending, action):
    pending = [action]
    cloud.intercept = lambda request: pending.pop()() if request.path.endswith(ending) and pending else None


def test_a_table_is_read(lake, front):
    assert lake.column(IDS) == [1, 2, 3, 4]


def test_a_table_is_appended_to(lake, cloud, front):
    front.metadata |= {"snapshots": [], "snapshot-log": [], "refs": {}, "current-snapshot-id": None}
    assert lake.column(f"INSERT INTO c.n.t VALUES (5); INSERT INTO c.n.t VALUES (6); {IDS}") == [5, 6]
    written = [pq.read_table(path)["id"].to_pylist() for path in cloud.folder.rglob("*.parquet")]
    assert sorted(written) == [[1, 2], [3, 4], [5], [6]]
    assert front.metadata["snapshots"][-1]["manifest-list"].startswith(f"{cloud.ROOT}/t/metadata/")
    assert "planted" not in lake.run("query", f"EXPLAIN ANALYZE {IDS}").stdout.decode()
    assert not lake.files_holding("planted")


def test_a_token_is_renewed_during_a_scan_before_its_stated_expiry(lake, cloud, front):
    front.token_seconds = 1
    once(cloud, "avro", lambda: time.sleep(1))
    assert lake.column(IDS) == [1, 2, 3, 4]
    assert cloud.token_of(cloud.requests[0]) != cloud.token_of(cloud.requests[-1])


def test_a_refused_token_is_renewed_during_a_scan(lake, cloud, front):
    once(cloud, "parquet", cloud.revoke)
    assert lake.column(IDS) == [1, 2, 3, 4]


@pytest.mark.parametrize("fault", [Reply(429), Reply(503), DROP], ids=["429", "503", "drop"])
def test_a_fault_is_retried(lake, cloud, front, fault):
    once(cloud, "parquet", lambda: fault)
    assert lake.column(IDS) == [1, 2, 3, 4]


@pytest.mark.parametrize("status", [400, 403, 404])
def test_a_failure_shows_no_token_and_does_not_speak_of_s3(lake, cloud, front, status):
    cloud.intercept = lambda _: Reply(status)
    error = lake.error(IDS)
    assert cloud.ROOT in error and "planted" not in error
    assert "S3" not in error


def test_a_server_that_echoes_the_token_does_not_leak_it(lake, cloud, front):
    cloud.intercept = lambda request: Reply(403, f"Bad token {cloud.token_of(request)}".encode())
    assert "planted" not in lake.error(IDS)
