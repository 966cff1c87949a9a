"""A namespace that Lakelens writes to and other engines read, and fronts that fail a chosen request."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
import json
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import duckdb
import fastavro
from pyiceberg.catalog import Catalog
from pyiceberg.manifest import DataFile
from pyiceberg.table import CommitTableRequest, Table

from support import oracles
from support.forge import File
from support.fronts import Front, Request, RestFront, answer, refuse
from support.seaweedfs import BUCKET, KEYS, SeaweedFs
from support.signing import Reply, send

Row = tuple[Any, ...]


@dataclasses.dataclass
class Place:
    """In the SQL given to it, `@t` stands for the table t of its namespace."""

    lake: Any
    connection: str
    namespace: str
    catalog: Catalog
    duck: duckdb.DuckDBPyConnection

    def sql(self, text: str) -> str:
        return text.replace("@", f"{self.connection}.{self.namespace}.")

    def run(self, script: str, *options: str) -> str:
        """Returns the messages."""
        return str(self.lake.run("query", *options, stdin=self.sql(script).encode()).stderr)

    def error(self, script: str) -> str:
        return str(self.lake.error(self.sql(script)))

    def table(self, name: str = "t") -> Table:
        return self.catalog.load_table((self.namespace, name))

    def columns(self, name: str = "t") -> list[str]:
        return [field.name for field in self.table(name).schema().fields]

    def snapshot(self, name: str = "t") -> int | None:
        return self.table(name).metadata.current_snapshot_id

    def rows(self, name: str = "t") -> list[Row]:
        """The sorted rows, on which PyIceberg, DuckDB and Lakelens must agree."""
        table = self.table(name)
        rows = sorted((tuple(row.values()) for row in table.scan().to_arrow().to_pylist()), key=repr)
        by_duckdb = sorted(self.duck.execute(f"FROM {oracles.scan(table)}").fetchall(), key=repr)
        assert by_duckdb == rows, f"DuckDB reads {by_duckdb}, and PyIceberg {rows}"
        own = sorted(self.lake.rows(self.sql(f"FROM @{name}")), key=repr)
        assert own == rows, f"Lakelens reads {own}, and PyIceberg {rows}"
        return rows


def new_place(lake: Any, connection: str, namespace: str, rest: Catalog, duck: duckdb.DuckDBPyConnection) -> Place:
    catalog = oracles.local_catalog(lake.home) if connection == "local" else rest
    catalog.create_namespace(namespace)
    # SeaweedFS gives a table that is made again the same metadata paths.
    duck.execute("SET enable_external_file_cache = false")
    return Place(lake, connection, namespace, catalog, duck)


def data_files(table: Table) -> list[DataFile]:
    return [task.file for task in table.scan().plan_files()]


def check_manifests(table: Table) -> None:
    """Run before DuckDB reads a table, since an invalid Avro schema aborts the whole process."""
    snapshot = table.current_snapshot()
    for manifest in snapshot.manifests(table.io) if snapshot else []:
        with table.io.new_input(manifest.manifest_path).open() as stream:
            header = fastavro.reader(stream).metadata["avro.schema"]  # type: ignore[arg-type]
        names = re.findall(r'"name":\s*"([^"]*)"', header)
        assert [name for name in names if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII)] == [], "Not Avro names"


def commit_deletes(place: Place, deletes: File) -> None:
    """Adds a delete file to the local table t, which has one snapshot. No library at hand can commit one."""

    def beside(location: str, change: Callable[[list[Any]], list[Any]], **header: str) -> Path:
        path = Path(location.removeprefix("file://"))
        with path.open("rb") as old, (changed := path.with_stem("deletes-" + path.stem)).open("wb") as new:
            reader = fastavro.reader(old)
            kept = {key: value for key, value in reader.metadata.items() if not key.startswith("avro.")}
            fastavro.writer(
                new, json.loads(reader.metadata["avro.schema"]), change(list(reader)), metadata=kept | header
            )
        return changed

    def with_deletes(listed: list[Any]) -> list[Any]:
        entry = {"status": 1, "snapshot_id": 2, "data_file": deletes.entry}
        manifest = beside(listed[0]["manifest_path"], lambda _: [entry], content="deletes")
        where = {"manifest_path": str(manifest), "manifest_length": manifest.stat().st_size, "content": 1}
        numbers = {"sequence_number": 2, "min_sequence_number": 2, "added_snapshot_id": 2, "added_rows_count": 1}
        return [*listed, listed[0] | where | numbers | {"first_row_id": None}]

    path = Path(place.table().metadata_location.removeprefix("file://"))
    metadata = json.loads(path.read_text())
    [parent] = metadata["snapshots"]
    snapshot = parent | {"snapshot-id": 2, "parent-snapshot-id": parent["snapshot-id"], "sequence-number": 2}
    snapshot["manifest-list"] = str(beside(parent["manifest-list"], with_deletes))
    snapshot["summary"] = parent["summary"] | {"operation": "delete", "total-delete-files": "1"}
    metadata["snapshots"].append(snapshot)
    metadata["snapshot-log"].append({"snapshot-id": 2, "timestamp-ms": parent["timestamp-ms"]})
    metadata["refs"]["main"]["snapshot-id"] = 2
    path.write_text(json.dumps(metadata | {"current-snapshot-id": 2, "last-sequence-number": 2}))


class LocalFront(Front):
    """Serves the local catalog by REST, so that DuckDB, which cannot commit to SeaweedFS, can change a table."""

    def __init__(self, upstream: SeaweedFs, catalog: Catalog) -> None:
        super().__init__(upstream)
        self.catalog = catalog

    def handle(self, request: Request) -> Reply:
        if request.path == "/v1/transactions/commit":
            for change in map(CommitTableRequest.model_validate, json.loads(request.body)["table-changes"]):
                table = self.catalog.load_table((*change.identifier.namespace.root, change.identifier.name))
                self.catalog.commit_table(table, change.requirements, change.updates)
            return Reply(204)
        named = re.fullmatch(r"/v1/namespaces/(\w+)/tables/(\w+)", request.path)
        if named is None:
            return answer({"defaults": {}, "overrides": {}})
        table = self.catalog.load_table(named.groups())
        metadata = json.loads(table.metadata.model_dump_json())
        return answer({"metadata-location": table.metadata_location, "metadata": metadata})


class OpenStorageFront(Front):
    """S3 that allows everything, deletes too."""

    def handle(self, request: Request) -> Reply:
        passed = {name: value for name, value in request.headers.items() if name in ("range", "content-type")}
        return send(request.method, self.upstream.s3 + request.target, KEYS, "s3", request.body, passed)


def describe(request: Request) -> str:
    return f"{request.method} {re.sub(r'[0-9a-f-]{19,}', '*', request.path)}"


class Faults:
    """Numbers the requests to a catalog and its storage together, and fails those it is told to."""

    KINDS = ("error before", "error after", "dropped after")

    def __init__(self, catalog: Front, storage: Front) -> None:
        self.catalog, self.storage = catalog, storage
        self.plan(lambda _: False)
        for front in (catalog, storage):
            front.intercept = lambda request, front=front: self.meet(front, request)  # type: ignore[misc]
            front.server.handle_error = lambda *_: None  # type: ignore[method-assign]

    def plan(self, is_hit: Callable[[int], bool], kind: str = "", then: Callable[[], Any] = lambda: None) -> None:
        """`then` runs while the client still waits for the answer."""
        self.is_hit, self.kind, self.then, self.numbers = is_hit, kind, then, itertools.count()
        self.seen: list[str] = []
        self.hit: list[str] = []

    def meet(self, front: Front, request: Request) -> Reply | None:
        self.seen.append(describe(request))
        if not self.is_hit(next(self.numbers)):
            return None
        self.hit.append(describe(request))
        if self.kind.endswith("after"):
            front.handle(request)
        self.then()
        if self.kind.startswith("dropped"):
            raise ConnectionAbortedError
        return refuse(500 if self.kind.endswith("before") else 504, "planted fault")


@contextlib.contextmanager
def faulty_connection(lake: Any, server: SeaweedFs, name: str) -> Iterator[Faults]:
    with RestFront(server, "none") as catalog, OpenStorageFront(server) as storage:
        lake.connect(name, "--writable", kind="seaweedfs", uri=catalog.url, warehouse=BUCKET, s3_endpoint=storage.url)
        yield Faults(catalog, storage)
