"""Runs a command while SeaweedFS, the strict S3 Tables front and the databases are up, and stops them afterwards."""

import os
import signal
import subprocess
import sys

from support import databases, oracles, seaweedfs
from support.clickhouse import ClickHouse
from support.fronts import S3TablesFront, StorageFront


def main(command: list[str]) -> int:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
    with (
        seaweedfs.running() as server,
        S3TablesFront(server) as catalog,
        StorageFront(server) as storage,
        databases.running() as others,
        ClickHouse() as clickhouse,
    ):
        oracles.write_orders(oracles.rest_catalog(server))
        # Installs DuckDB's extensions before tests that run at the same time would.
        oracles.duck().close()
        fronts = {"LAKELENS_TEST_S3TABLES": f"{catalog.url}/iceberg {storage.url}"}
        places = server.to_environment() | others.to_environment() | clickhouse.to_environment() | fronts
        return subprocess.run(command, env=os.environ | places, check=False).returncode


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
