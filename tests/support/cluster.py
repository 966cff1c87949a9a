"""A scheduler and its executors, as processes on loopback."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

from support.seaweedfs import KEYS, free_ports


@dataclasses.dataclass
class Member:
    process: subprocess.Popen[bytes]
    log: Path

    def tasks(self) -> int:
        return self.log.read_text().count("Running task")


@dataclasses.dataclass
class Cluster:
    url: str
    executors: list[Member]


@contextlib.contextmanager
def member(home: Path, *arguments: str, keys: dict[str, str]) -> Iterator[Member]:
    home.mkdir(parents=True)
    command, log = [os.environ["LAKELENS_BINARY"], "cluster", *arguments], home / "log"
    with log.open("wb") as output:
        process = subprocess.Popen(command, env=os.environ | keys | {"LAKELENS_HOME": str(home)}, stderr=output)
    try:
        while "listens on" not in log.read_text():
            assert process.poll() is None, log.read_text()
            time.sleep(0.05)
        yield Member(process, log)
    finally:
        process.kill()
        process.wait()


@contextlib.contextmanager
def running(folder: Path, executors: int = 2, secret: str = KEYS.secret) -> Iterator[Cluster]:
    """Each executor has one core. The scheduler has no storage keys."""
    [port] = free_ports(1)
    url, keys = f"http://127.0.0.1:{port}", {"AWS_ACCESS_KEY_ID": KEYS.id, "AWS_SECRET_ACCESS_KEY": secret}
    with contextlib.ExitStack() as stack:
        stack.enter_context(member(folder / "scheduler", "scheduler", f"--port={port}", keys={}))
        options = ["executor", f"--scheduler={url}", "--cores=1"]
        yield Cluster(
            url, [stack.enter_context(member(folder / str(n), *options, keys=keys)) for n in range(executors)]
        )
