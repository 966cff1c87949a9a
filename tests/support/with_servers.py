"""Runs a command while SeaweedFS and the strict S3 Tables front are up, and stops them afterwards."""

import os
import signal
import subprocess
import sys

from support import oracles, seaweedfs
from support.fronts import S3TablesFront, StorageFront


def main(command: list[str]) -> int:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
    with seaweedfs.running() as server, S3TablesFront(server) as catalog, StorageFront(server) as storage:
        oracles.write_orders(oracles.rest_catalog(server))
        # Installs DuckDB's extensions before tests that run at the same time would.
        oracles.duck().close()
        fronts = {"LAKELENS_TEST_S3TABLES": f"{catalog.url}/iceberg {storage.url}"}
        return subprocess.run(command, env=os.environ | server.to_environment() | fronts, check=False).returncode


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
