"""Installs SeaweedFS from conda-forge, and runs it on free loopback ports."""

from __future__ import annotations

import asyncio
import contextlib
import dataclasses
import json
import os
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from support.signing import Keys, send

VERSION = "4.18"
BUCKET = "analytics"
KEYS = Keys("lakelens-test-key", "lakelens-test-secret")
START_SECONDS = 90
VARIABLE = "LAKELENS_TEST_SEAWEEDFS"


@dataclasses.dataclass(frozen=True)
class SeaweedFs:
    catalog: str
    s3: str

    @classmethod
    def from_environment(cls) -> SeaweedFs:
        if VARIABLE not in os.environ:
            raise RuntimeError("No SeaweedFS is running; start the tests with tests/run")
        return cls(*os.environ[VARIABLE].split())

    def to_environment(self) -> dict[str, str]:
        return {VARIABLE: f"{self.catalog} {self.s3}"}


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "lakelens-tests"


def install() -> Path:
    prefix = cache_folder() / f"seaweedfs-{VERSION}"
    weed = prefix / "bin" / "weed"
    if not weed.exists():
        import rattler

        async def fetch() -> None:
            machine = rattler.VirtualPackage.detect()
            records = await rattler.solve(["conda-forge"], [f"seaweedfs =={VERSION}"], virtual_packages=machine)
            await rattler.install(records, prefix, show_progress=False)

        asyncio.run(fetch())
    return weed


def free_ports(count: int) -> list[int]:
    with contextlib.ExitStack() as held:
        sockets = [held.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in sockets]


@contextlib.contextmanager
def running(data: Path | None = None, *, checks_catalog_keys: bool = True) -> Iterator[SeaweedFs]:
    """Starts a server with one table bucket. Its data is thrown away unless `data` is given."""
    weed = install()
    with tempfile.TemporaryDirectory(dir=cache_folder()) as scratch:
        folder = data or Path(scratch)
        identity = {
            "name": "admin",
            "credentials": [{"accessKey": KEYS.id, "secretKey": KEYS.secret}],
            "actions": ["Admin", "Read", "Write", "List", "Tagging"],
        }
        (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
        names = [f"{part}.port{grpc}" for part in ("master", "volume", "filer", "s3") for grpc in ("", ".grpc")]
        ports = dict(zip([*names, "s3.port.iceberg"], free_ports(len(names) + 1), strict=True))
        command = [
            *(str(weed), "server", f"-dir={folder}", "-ip=127.0.0.1", "-ip.bind=127.0.0.1"),
            *("-master.telemetry=false", "-master.volumeSizeLimitMB=256", "-volume.max=200"),
            *("-s3", f"-s3.config={folder / 's3.json'}", f"-s3.iam={str(not checks_catalog_keys).lower()}"),
            *(f"-{name}={port}" for name, port in ports.items()),
        ]
        server = SeaweedFs(f"http://127.0.0.1:{ports['s3.port.iceberg']}", f"http://127.0.0.1:{ports['s3.port']}")
        log = folder / "weed.log"
        with log.open("wb") as output:
            # DuckDB sends no prefix, so it reaches only the default bucket.
            environment = os.environ | {"S3TABLES_DEFAULT_BUCKET": BUCKET}
            process = subprocess.Popen(command, stdout=output, stderr=output, env=environment, cwd=folder)
        try:
            wait_until_usable(server, process, log)
            yield server
        finally:
            if data is not None:
                process.terminate()
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(30)
            process.kill()
            process.wait()


def wait_until_usable(server: SeaweedFs, process: subprocess.Popen[bytes], log: Path) -> None:
    deadline = time.monotonic() + START_SECONDS
    bucket = json.dumps({"name": BUCKET}).encode()
    while process.poll() is None and time.monotonic() < deadline:
        with contextlib.suppress(OSError):
            send("PUT", f"{server.s3}/buckets", KEYS, "s3tables", bucket, {"Content-Type": "application/json"})
            send("PUT", f"{server.s3}/plain", KEYS, "s3")
            lists = send("GET", f"{server.catalog}/v1/{BUCKET}/namespaces", KEYS, "s3tables").status == 200
            if lists and send("PUT", f"{server.s3}/plain/ready", KEYS, "s3", b"x" * 4096).status == 200:
                return
        time.sleep(0.3)
    raise RuntimeError(f"SeaweedFS did not start:\n{log.read_text()[-3000:]}")
