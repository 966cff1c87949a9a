"""PyIceberg and DuckDB, as independent writers and readers. The window's tests call this as a program."""

from __future__ import annotations

import json
import os
import sys
import tempfile
from pathlib import Path
from typing import Any

import duckdb
import duckdb_extensions
import pyarrow as pa
from pyiceberg.catalog import Catalog, load_catalog
from pyiceberg.catalog.rest import RestCatalog
from pyiceberg.table import Table
from requests import PreparedRequest, Session

from support.seaweedfs import BUCKET, KEYS, SeaweedFs, cache_folder
from support.signing import REGION, signer

ORDERS = pa.table(
    {
        "id": [1, 2, 3, 4, 5, 6],
        "region": ["NA", "EU", "EU", "APAC", "NA", "EU"],
        "amount": [12.5, 40, 7.25, 99.9, 3.5, 61],
    }
)
RETAIL_QUERY = (Path(__file__).parents[2] / "core/src/engine/sample_query.sql").read_text()


class SignedCatalog(RestCatalog):
    """PyIceberg's own SigV4 needs boto3 and its credential chain."""

    def _create_session(self) -> Session:
        from botocore.awsrequest import AWSRequest

        def sign(request: PreparedRequest) -> PreparedRequest:
            signed = AWSRequest(request.method, request.url, data=request.body)
            signer(KEYS, "s3tables", REGION).add_auth(signed)
            request.headers.update(signed.headers)
            return request

        session = Session()
        session.auth = sign
        session.headers["Content-Type"] = "application/json"
        return session


def rest_catalog(server: SeaweedFs) -> Catalog:
    storage = {"s3.endpoint": server.s3, "s3.region": REGION}
    keys = {"s3.access-key-id": KEYS.id, "s3.secret-access-key": KEYS.secret}
    return SignedCatalog("weed", uri=server.catalog, prefix=BUCKET, **storage, **keys)


def local_catalog(home: Path) -> Catalog:
    lakehouse = home / "data" / "lakehouse"
    lakehouse.mkdir(parents=True, exist_ok=True)
    return load_catalog("local", type="sql", uri=f"sqlite:///{lakehouse}/catalog.db", warehouse=f"file://{home}/other")


def duck(server: SeaweedFs | None = None) -> duckdb.DuckDBPyConnection:
    extensions = cache_folder() / "duckdb-extensions"
    connection = duckdb.connect(config={"extension_directory": str(extensions), "autoinstall_known_extensions": False})
    for name in ("httpfs", "avro", "iceberg"):
        duckdb_extensions.import_extension(name, con=connection)
        connection.execute(f"LOAD {name}")
    connection.execute("SET TimeZone = 'UTC'")
    if server is not None:
        connection.execute(
            f"CREATE SECRET (TYPE s3, KEY_ID '{KEYS.id}', SECRET '{KEYS.secret}', REGION '{REGION}', "
            f"ENDPOINT '{server.s3.removeprefix('http://')}', URL_STYLE 'path', USE_SSL false)"
        )
    return connection


def scan(table: Table) -> str:
    return f"iceberg_scan('{table.metadata_location.removeprefix('file://')}')"


def write_orders(catalog: Catalog, namespace: str = "sales") -> Table:
    if not catalog.table_exists((namespace, "orders")):
        catalog.create_namespace_if_not_exists(namespace)
        catalog.create_table((namespace, "orders"), ORDERS.schema).append(ORDERS)
    return catalog.load_table((namespace, "orders"))


def retail_answer(home: Path) -> pa.Table:
    """DuckDB's answer to the sample query, on the sample in `home`."""
    query, catalog = RETAIL_QUERY, local_catalog(home)
    for name in ("purchases", "returns", "products"):
        query = query.replace(f"local.retail.{name}", scan(catalog.load_table(("retail", name))))
    return duck().execute(query).to_arrow_table()


def assert_same_rows(found: pa.Table, expected: pa.Table) -> None:
    assert found.column_names == expected.column_names
    order = [(name, "ascending") for name in found.column_names]
    assert found.cast(expected.schema).sort_by(order).equals(expected.sort_by(order))


def check_saved_retail(server: SeaweedFs, home: Path, table: Table) -> int:
    expected = retail_answer(home)
    assert_same_rows(table.scan().to_arrow(), expected)
    assert_same_rows(duck(server).execute(f"FROM {scan(table)}").to_arrow_table(), expected)
    assert len(table.snapshots()) == 1
    return int(expected.num_rows)


def main(command: str, *arguments: str) -> Any:
    server = SeaweedFs.from_environment()
    match command, arguments:
        case "check-retail", (home, namespace, name):
            return check_saved_retail(server, Path(home), rest_catalog(server).load_table((namespace, name)))
        case "read-file", (path,):
            return duck().execute("SELECT COLUMNS(*)::varchar FROM query_table(?)", [path]).fetchall()
    raise SystemExit(f"Unknown command: {command}")


if __name__ == "__main__":
    os.chdir(tempfile.gettempdir())
    print(json.dumps(main(*sys.argv[1:])))
