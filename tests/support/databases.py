"""Installs PostgreSQL and MySQL from conda-forge, and runs them on free loopback ports with passwords and TLS."""

from __future__ import annotations

import asyncio
import contextlib
import dataclasses
import datetime as dt
import fcntl
import ipaddress
import json
import os
import pwd
import shutil
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, ClassVar

import psycopg
import pymysql
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from support.seaweedfs import START_SECONDS, cache_folder, free_ports

POSTGRES_VERSION = "18.6"
MYSQL_VERSION = "8.4.2"
HOST = "127.0.0.1"
# This user may do anything, so that only Lakelens keeps a connection read-only.
USER = "lakelens"
PASSWORD = "planted-Pa55word-7c1e"
PASSWORD_VARIABLE = "LAKELENS_TEST_PASSWORD"
DATABASE = "shop"
VARIABLE = "LAKELENS_TEST_DATABASES"


@dataclasses.dataclass(frozen=True)
class Certificates:
    """A throw-away authority, and a certificate from it that is good for 127.0.0.1 and not for localhost."""

    authority: Path
    certificate: Path
    key: Path

    @classmethod
    def create(cls, folder: Path) -> Certificates:
        made = cls(folder / "authority.pem", folder / "certificate.pem", folder / "key.pem")
        signer, own = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
        issuer, now = x509.Name.from_rfc4514_string("CN=Lakelens test authority"), dt.datetime.now(dt.UTC)

        def signed(name: x509.Name, key: ec.EllipticCurvePrivateKey, extension: x509.ExtensionType) -> bytes:
            builder = x509.CertificateBuilder(issuer, name, key.public_key(), x509.random_serial_number())
            builder = builder.not_valid_before(now - dt.timedelta(1)).not_valid_after(now + dt.timedelta(7))
            certificate = builder.add_extension(extension, critical=False).sign(signer, hashes.SHA256())
            return certificate.public_bytes(serialization.Encoding.PEM)

        names = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address(HOST))])
        made.authority.write_bytes(signed(issuer, signer, x509.BasicConstraints(ca=True, path_length=None)))
        made.certificate.write_bytes(signed(x509.Name.from_rfc4514_string("CN=Lakelens test server"), own, names))
        made.key.touch(0o600)
        made.key.write_bytes(
            own.private_bytes(
                serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
            )
        )
        return made


class Database:
    """What a test needs of any of the three servers. A namespace is a schema in PostgreSQL, and else a database."""

    kind: ClassVar[str]
    # Lakelens's table function for it.
    function: ClassVar[str]
    port: int
    ca_file: str

    def execute(self, *statements: str) -> list[tuple[Any, ...]]:
        """Runs them without Lakelens and free to write. Returns the last one's rows."""
        raise NotImplementedError

    def running(self, marker: str) -> int:
        """How many other queries that hold this text the server is running."""
        raise NotImplementedError

    def name(self, name: str) -> str:
        raise NotImplementedError

    def text(self, text: str) -> str:
        return "'" + text.replace("\\", "\\\\").replace("'", "''") + "'"

    def create_namespace(self, name: str) -> None:
        self.execute(f"CREATE DATABASE {self.name(name)}")

    def create_table(self, table: str, columns: str, rows: str = "") -> None:
        """`rows` is a `VALUES` or a `SELECT`."""
        engine = " ENGINE = MergeTree ORDER BY ()" if self.kind == "clickhouse" else ""
        self.execute(f"CREATE TABLE {table} ({columns}){engine}", *([f"INSERT INTO {table} {rows}"] if rows else []))

    def options(self, **changes: object) -> list[str]:
        """For `lakelens connection add`. `True` is a bare flag, and `None` leaves one out."""
        place = {"kind": self.kind, "host": HOST, "port": self.port, "database": DATABASE}
        trust: dict[str, object] = {"ca_file": self.ca_file} if self.ca_file else {"no_tls": True}
        settings = place | {"user": USER, "secret_env": PASSWORD_VARIABLE} | trust | changes
        flags = {f"--{key.replace('_', '-')}": value for key, value in settings.items() if value is not None}
        return [flag if value is True else f"{flag}={value}" for flag, value in flags.items()]


@dataclasses.dataclass
class Postgres(Database):
    kind = "postgres"
    function = "postgresql"
    port: int
    ca_file: str

    def connect(self, database: str = DATABASE) -> psycopg.Connection[tuple[Any, ...]]:
        return psycopg.connect(
            host=HOST, port=self.port, user=USER, password=PASSWORD, dbname=database, autocommit=True
        )

    def execute(self, *statements: str) -> list[tuple[Any, ...]]:
        with self.connect() as connection, connection.cursor() as cursor:
            for statement in statements:
                cursor.execute(statement.encode())
            return cursor.fetchall() if cursor.description else []

    def running(self, marker: str) -> int:
        others = "SELECT query FROM pg_stat_activity WHERE state = 'active' AND pid != pg_backend_pid()"
        return sum(marker in query for (query,) in self.execute(others))

    def name(self, name: str) -> str:
        return '"' + name.replace('"', '""') + '"'

    def text(self, text: str) -> str:
        return "E" + super().text(text)

    def create_namespace(self, name: str) -> None:
        self.execute(f"CREATE SCHEMA {self.name(name)}")


@dataclasses.dataclass
class MySql(Database):
    kind = "mysql"
    function = "mysql"
    port: int
    ca_file: str

    def execute(self, *statements: str) -> list[tuple[Any, ...]]:
        connection = pymysql.connect(
            host=HOST, port=self.port, user=USER, password=PASSWORD, database=DATABASE, autocommit=True
        )
        with connection, connection.cursor() as cursor:
            for statement in statements:
                cursor.execute(statement)
            return list(cursor.fetchall())

    def running(self, marker: str) -> int:
        others = "SELECT info FROM information_schema.processlist WHERE info IS NOT NULL AND id != connection_id()"
        return sum(marker in query for (query,) in self.execute(others))

    def name(self, name: str) -> str:
        return "`" + name.replace("`", "``") + "`"


@dataclasses.dataclass(frozen=True)
class Databases:
    postgres: Postgres
    mysql: MySql

    @classmethod
    def from_environment(cls) -> Databases:
        if VARIABLE not in os.environ:
            raise RuntimeError("No databases are running; start the tests with tests/run")
        found = json.loads(os.environ[VARIABLE])
        return cls(Postgres(**found["postgres"]), MySql(**found["mysql"]))

    def to_environment(self) -> dict[str, str]:
        return {VARIABLE: json.dumps(dataclasses.asdict(self)), PASSWORD_VARIABLE: PASSWORD}


def unprivileged() -> dict[str, Any]:
    """Options for `subprocess`, since neither server will run as root."""
    if os.geteuid():
        return {}
    nobody = pwd.getpwnam("nobody")
    return {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}


def hand_over(folder: Path) -> None:
    if account := unprivileged():
        for path in (folder, *folder.rglob("*")):
            os.chown(path, account["user"], account["group"])


def call(*command: object) -> None:
    words = list(map(str, command))
    done = subprocess.run(words, cwd="/", capture_output=True, text=True, check=False, **unprivileged())
    if done.returncode:
        raise RuntimeError(f"{command[0]} failed:\n{done.stdout}{done.stderr}")


def install(package: str, version: str, initialise: Callable[[Path, Path], None]) -> Path:
    """Returns the prefix. Its `blank` is a new data folder, which is far quicker to copy than to make."""
    # The servers cannot get into root's home.
    cache = Path("/var/cache/lakelens-tests") if unprivileged() else cache_folder()
    prefix = cache / f"{package}-{version}"
    prefix.mkdir(parents=True, exist_ok=True)
    with (prefix / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (prefix / "blank").exists():
            import rattler

            async def fetch() -> None:
                machine = rattler.VirtualPackage.detect()
                records = await rattler.solve(["conda-forge"], [f"{package} =={version}"], virtual_packages=machine)
                await rattler.install(records, prefix, show_progress=False)

            asyncio.run(fetch())
            with tempfile.TemporaryDirectory(dir=prefix) as scratch:
                hand_over(Path(scratch))
                initialise(prefix, Path(scratch) / "data")
                (Path(scratch) / "data").rename(prefix / "blank")
    return prefix


def initialise_postgres(prefix: Path, data: Path) -> None:
    (password := data.with_name("password")).write_text(PASSWORD)
    # Its text sorts as a dictionary does, and not by bytes.
    locale = ("--encoding=UTF8", "--locale=C", "--locale-provider=icu", "--icu-locale=en-US")
    sign_in = (f"--username={USER}", f"--pwfile={password}", "--auth=scram-sha-256")
    call(prefix / "bin/initdb", "--no-sync", *locale, *sign_in, data)


def mysqld(prefix: Path, data: Path) -> list[object]:
    # MySQL's own default, which conda-forge's build changes.
    text = ("--character-set-server=utf8mb4", "--collation-server=utf8mb4_0900_ai_ci")
    return [prefix / "bin/mysqld", "--no-defaults", f"--datadir={data}", "--innodb-redo-log-capacity=32M", *text]


def initialise_mysql(prefix: Path, data: Path) -> None:
    (script := data.with_name("users.sql")).write_text(
        f"CREATE DATABASE {DATABASE} CHARACTER SET utf8mb4;\n"
        f"CREATE USER {USER} IDENTIFIED BY '{PASSWORD}';\n"
        f"GRANT ALL ON *.* TO {USER} WITH GRANT OPTION;\n"
    )
    call(*mysqld(prefix, data), "--initialize", f"--init-file={script}")


@contextlib.contextmanager
def serving(command: list[object], folder: Path, stop: signal.Signals, ping: Callable[[], object]) -> Iterator[None]:
    log = folder / "server.log"
    with log.open("wb") as output:
        process = subprocess.Popen(list(map(str, command)), stdout=output, stderr=output, cwd=folder, **unprivileged())
    try:
        deadline = time.monotonic() + START_SECONDS
        while True:
            with contextlib.suppress(psycopg.OperationalError, pymysql.OperationalError):
                ping()
                break
            if process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"{command[0]} did not start:\n{log.read_text()[-3000:]}")
            time.sleep(0.1)
        yield
    finally:
        process.send_signal(stop)
        process.wait()


@contextlib.contextmanager
def scratch_copy(prefix: Path) -> Iterator[tuple[Path, Certificates]]:
    with tempfile.TemporaryDirectory(dir=prefix.parent) as scratch:
        shutil.copytree(prefix / "blank", Path(scratch) / "data")
        certificates = Certificates.create(Path(scratch))
        hand_over(Path(scratch))
        yield Path(scratch), certificates


@contextlib.contextmanager
def running_postgres() -> Iterator[Postgres]:
    prefix = install("postgresql", POSTGRES_VERSION, initialise_postgres)
    with scratch_copy(prefix) as (folder, certificates):
        server = Postgres(free_ports(1)[0], str(certificates.authority))
        settings = {
            "listen_addresses": HOST,
            "port": server.port,
            "unix_socket_directories": "",
            "ssl": "on",
            "ssl_cert_file": certificates.certificate,
            "ssl_key_file": certificates.key,
            "fsync": "off",
            "wal_level": "minimal",
            "max_wal_senders": 0,
            # Not UTC, so that a reader which takes that for granted is found out.
            "timezone": "Asia/Kolkata",
        }
        command = [prefix / "bin/postgres", "-D", folder / "data", *(f"--{k}={v}" for k, v in settings.items())]

        def ping() -> None:
            with server.connect("postgres") as connection:
                connection.execute(f"CREATE DATABASE {DATABASE}")

        with serving(command, folder, signal.SIGQUIT, ping):
            yield server


@contextlib.contextmanager
def running_mysql() -> Iterator[MySql]:
    prefix = install("mysql-server", MYSQL_VERSION, initialise_mysql)
    with scratch_copy(prefix) as (folder, certificates):
        server = MySql(free_ports(1)[0], str(certificates.authority))
        command = [
            *mysqld(prefix, folder / "data"),
            *(f"--bind-address={HOST}", f"--port={server.port}", "--socket=mysql.sock", "--mysqlx=off"),
            *(f"--ssl-cert={certificates.certificate}", f"--ssl-key={certificates.key}", f"--tmpdir={folder}"),
            *("--skip-log-bin", "--performance-schema=off", "--skip-name-resolve", "--default-time-zone=+05:30"),
            *("--innodb-flush-method=nosync", "--innodb-flush-log-at-trx-commit=0", "--innodb-doublewrite=off"),
        ]
        with serving(command, folder, signal.SIGKILL, lambda: server.execute("SELECT 1")):
            yield server


@contextlib.contextmanager
def running() -> Iterator[Databases]:
    """Starts both at once. Their data is thrown away."""
    with contextlib.ExitStack() as started:
        with ThreadPoolExecutor() as threads:
            postgres = threads.submit(lambda: started.enter_context(running_postgres()))
            mysql = threads.submit(lambda: started.enter_context(running_mysql()))
        yield Databases(postgres.result(), mysql.result())
