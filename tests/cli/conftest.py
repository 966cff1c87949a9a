import json
import os
import subprocess
import uuid
from pathlib import Path

import pyarrow as pa
import pytest

from support import oracles
from support.seaweedfs import BUCKET, KEYS, SeaweedFs
from support.writes import new_place


class Lakelens:
    """The built program, with a home folder of its own."""

    def __init__(self, home):
        self.home = home
        self.environment = os.environ | {"LAKELENS_HOME": str(home)}
        self.binary = os.environ["LAKELENS_BINARY"]

    def use_keys(self, keys):
        self.environment |= {"AWS_ACCESS_KEY_ID": keys.id, "AWS_SECRET_ACCESS_KEY": keys.secret}

    def start(self, *arguments, **options):
        streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen([self.binary, *map(str, arguments)], env=self.environment, **streams | options)

    def attempt(self, *arguments, stdin=b""):
        process = self.start(*arguments)
        try:
            stdout, stderr = process.communicate(stdin, timeout=240)
        finally:
            process.kill()
        assert b"panicked" not in stderr and process.returncode >= 0, stderr.decode()
        return subprocess.CompletedProcess(arguments, process.returncode, stdout, stderr.decode())

    def run(self, *arguments, stdin=b""):
        done = self.attempt(*arguments, stdin=stdin)
        assert done.returncode == 0, done.stderr
        return done

    def fail(self, *arguments, stdin=b""):
        done = self.attempt(*arguments, stdin=stdin)
        assert done.returncode != 0, done.stdout
        return done.stderr

    def results(self, script):
        """Each statement's rows, as dictionaries."""
        done = self.run("query", "--format", "json", stdin=script.encode())
        return [json.loads(line) for line in done.stdout.splitlines()]

    def rows(self, script):
        """The last statement's rows, as tuples."""
        return [tuple(row.values()) for row in self.results(script)[-1]]

    def column(self, script):
        return [row[0] for row in self.rows(script)]

    def arrow(self, sql):
        return pa.ipc.open_file(self.run("query", "--format", "arrow", sql).stdout).read_all()

    def stats(self, sql, *options):
        return json.loads(self.run("query", "--stats", *options, sql).stderr.splitlines()[-1])

    def error(self, sql):
        return self.fail("query", sql)

    def connect(self, name, *options, **settings):
        flags = [f"--{key.replace('_', '-')}={value}" for key, value in settings.items()]
        return self.run("connection", "add", name, *options, *flags)

    def files_holding(self, text):
        return [path for path in self.home.rglob("*") if path.is_file() and text.encode() in path.read_bytes()]


@pytest.fixture
def lake(tmp_path):
    return Lakelens(tmp_path / "home")


@pytest.fixture(scope="session")
def sample(tmp_path_factory):
    """A home whose sample is shared between tests, since making it is slow without optimisation."""
    return Lakelens(Path(tmp_path_factory.mktemp("sample")))


@pytest.fixture(scope="session")
def server():
    return SeaweedFs.from_environment()


@pytest.fixture(scope="session")
def catalog(server):
    return oracles.rest_catalog(server)


@pytest.fixture
def namespace():
    return f"n{uuid.uuid4().hex[:10]}"


@pytest.fixture(scope="module")
def duck(server):
    return oracles.duck(server)


@pytest.fixture
def local(lake, namespace, duck):
    return new_place(lake, "local", namespace, None, duck)


@pytest.fixture
def weed(lake, server):
    """With a writable connection named weed."""
    lake.use_keys(KEYS)
    lake.connect(
        "weed", "--writable", kind="seaweedfs", uri=server.catalog, warehouse=f"s3://{BUCKET}", s3_endpoint=server.s3
    )
    return lake
