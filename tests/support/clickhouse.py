"""ClickHouse's HTTP interface, imitated over chdb.

The SQL, the Arrow bytes, the messages and read-only mode are the engine's own. Signing in and the framing of errors
follow ClickHouse's documentation. A client that hangs up does not stop a silent query; only `KILL QUERY` does.
"""

from __future__ import annotations

import atexit
import contextlib
import dataclasses
import functools
import itertools
import json
import re
import secrets
import ssl
import threading
from collections.abc import Generator, Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Literal, Self
from urllib.parse import parse_qsl, urlsplit

from support.databases import DATABASE, HOST, PASSWORD, USER, Certificates, Database

# Has `readonly = 1`, and so may change no setting.
RESTRICTED_USER = "restricted"
VARIABLE = "LAKELENS_TEST_CLICKHOUSE"
END_MARKER = b"\xff\xff\xff\xff\0\0\0\0"
# The server holds back this much, so an early failure still gets its own status.
BUFFER_BYTES = 1 << 20
STATUSES = {47: 404, 60: 404, 62: 400, 81: 404, 516: 403}
STARTING = threading.Lock()


def connect() -> Any:
    import chdb

    return chdb.connect(":memory:")  # type: ignore[no-untyped-call]


@functools.cache
def engine() -> Any:
    """A process has one engine, whose data lasts as long as this connection."""
    keeper = connect()
    atexit.register(keeper.close)
    keeper.query(f"CREATE DATABASE {DATABASE}")
    return keeper


@contextlib.contextmanager
def session() -> Iterator[Any]:
    with STARTING:
        engine()
    with contextlib.closing(connect()) as connection:
        yield connection


def arrow_stream(connection: Any, sql: str) -> Generator[bytes]:
    """chdb gives each block as a whole stream, and none for no rows. The server gives one stream."""
    is_first = True
    with connection.send_query(sql, "ArrowStream") as blocks:
        for block in blocks:
            data = block.bytes()
            yield data[0 if is_first else 8 + int.from_bytes(data[4:8], "little") : -len(END_MARKER)]
            is_first = False
    yield connection.query(f"SELECT * FROM ({sql}\n) LIMIT 0", "ArrowStream").bytes() if is_first else END_MARKER


def message_of(error: RuntimeError) -> str:
    return str(error).removeprefix("Streaming query failed: ")


@dataclasses.dataclass
class Request:
    method: str
    target: str
    user: str
    sql: str


class ClickHouse(Database):
    """Serves on a free loopback port while in a `with` block. All fronts of a process share their tables."""

    kind = "clickhouse"
    function = "clickhouse_query"

    def __init__(self, certificates: Certificates | None = None) -> None:
        self.requests: list[Request] = []
        # How many more requests get a 503, as from a service that is waking.
        self.naps = 0
        # How an error follows a 200: as from 25.11, as before that, or not at all.
        self.late_errors: Literal["framed", "bare", "silent"] = "framed"
        self.ca_file = str(certificates.authority) if certificates else ""
        self.server = Server(self, certificates)
        self.port = self.server.server_port

    def __enter__(self) -> Self:
        threading.Thread(target=self.server.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.server.shutdown()
        self.server.server_close()
        if self.requests:
            # Finding nothing to stop is an error.
            with contextlib.suppress(RuntimeError):
                self.execute(f"KILL QUERY WHERE startsWith(Settings['log_comment'], '{self.port} ') SYNC")

    def to_environment(self) -> dict[str, str]:
        return {VARIABLE: str(self.port)}

    def execute(self, *statements: str) -> list[tuple[Any, ...]]:
        with session() as connection:
            connection.query(f"USE {DATABASE}")
            *_, last = (connection.query(statement, "JSONCompactEachRow").bytes() for statement in statements)
        return [tuple(json.loads(line)) for line in last.splitlines()]

    def running(self, marker: str) -> int:
        others = self.execute("SELECT query FROM system.processes WHERE query_id != queryID()")
        return sum(marker in query and not query.startswith(("DESCRIBE", "SELECT formatQuery")) for (query,) in others)

    def name(self, name: str) -> str:
        return "`" + name.replace("\\", "\\\\").replace("`", "\\`") + "`"

    def answer(self, request: Request, database: str, settings: dict[str, str]) -> Generator[bytes]:
        """Gives the name of the format, then the body."""
        # chdb takes no query id, so a setting stands in for it.
        tag, form = f"{self.port} {settings.pop('query_id', '')}", settings.pop("default_format", "TabSeparated")
        with session() as connection:
            # Like the server, this refuses more than one statement.
            tidy = connection.query(f"SELECT formatQuerySingleLine({self.text(request.sql)})", "RawBLOB").bytes()
            connection.query(f"USE {self.name(database)}")
            connection.query(f"SET log_comment = {self.text(tag)}")
            if level := 1 if request.user == RESTRICTED_USER else 2 if request.method == "GET" else 0:
                connection.query(f"SET readonly = {level}")
            if settings:
                changes = (f"{self.name(name)} = {self.text(value)}" for name, value in settings.items())
                connection.query(f"SET {', '.join(changes)}")
            clause = re.search(rb" FORMAT (\w+)(?: SETTINGS .*)?$", tidy)
            yield clause[1] if clause else form.encode()
            if form == "ArrowStream" and not clause and tidy.startswith((b"SELECT", b"WITH", b"(")):
                yield from arrow_stream(connection, request.sql)
            else:
                kill = rf"\1Settings['log_comment'] = '{self.port} "
                yield connection.query(re.sub(r"^(KILL QUERY WHERE )query_id = '", kill, request.sql), form).bytes()


class Server(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self, front: ClickHouse, certificates: Certificates | None) -> None:
        super().__init__((HOST, 0), Handler)
        self.front = front
        if certificates:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificates.certificate, certificates.key)
            self.socket = context.wrap_socket(self.socket, server_side=True, do_handshake_on_connect=False)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Server

    def handle(self) -> None:
        # A client may refuse the certificate, or hang up.
        with contextlib.suppress(OSError):
            super().handle()

    def serve(self) -> None:
        front, settings = self.server.front, dict(parse_qsl(urlsplit(self.path).query))
        sql = settings.pop("query", "") + self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        request = Request(self.command, self.path, self.headers.get("X-ClickHouse-User", "default"), sql)
        front.requests.append(request)
        if front.naps:
            front.naps -= 1
            self.whole(503, b"The service is waking up", {})
        elif request.user not in (USER, RESTRICTED_USER) or self.headers.get("X-ClickHouse-Key") != PASSWORD:
            self.refuse(
                f"Code: 516. DB::Exception: {request.user}: Authentication failed: password is incorrect, "
                "or there is no user with such name. (AUTHENTICATION_FAILED)"
            )
        else:
            database = self.headers.get("X-ClickHouse-Database", "default")
            with contextlib.closing(front.answer(request, database, settings)) as parts:
                self.stream(parts)

    do_GET = do_POST = serve

    def stream(self, parts: Iterator[bytes]) -> None:
        held, tag, framing = b"", secrets.token_hex(8), self.server.front.late_errors
        try:
            form = next(parts).decode()
            while len(held) < BUFFER_BYTES and (part := next(parts, None)) is not None:
                held += part
        except RuntimeError as error:
            return self.refuse(message_of(error))
        tagged = {"X-ClickHouse-Exception-Tag": tag} if framing == "framed" else {}
        self.begin(200, {"X-ClickHouse-Format": form, "Transfer-Encoding": "chunked"} | tagged)
        try:
            for part in filter(None, itertools.chain([held], parts)):
                self.chunk(part)
        except RuntimeError as error:
            message = message_of(error) + "\n"
            if framing == "framed":
                block = f"\r\n__exception__\r\n{tag}\r\n{message}{len(message.encode())} {tag}\r\n__exception__\r\n"
                self.chunk(block.encode())
                # It leaves out the last chunk, so that any client notices.
                self.close_connection = True
                return
            if framing == "bare":
                self.chunk(message.encode())
        self.chunk(b"")

    def refuse(self, message: str) -> None:
        code = int(found[1]) if (found := re.match(r"Code: (\d+)", message)) else 1001
        self.whole(STATUSES.get(code, 500), f"{message}\n".encode(), {"X-ClickHouse-Exception-Code": str(code)})

    def whole(self, status: int, body: bytes, headers: dict[str, str]) -> None:
        self.begin(status, headers | {"Content-Length": str(len(body))})
        self.wfile.write(body)

    def begin(self, status: int, headers: dict[str, str]) -> None:
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def chunk(self, data: bytes) -> None:
        self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))

    def log_message(self, format: str, *args: Any) -> None:
        pass
