"""Servers that lend short-lived keys or check them, a forward proxy, and TLS for any front."""

from __future__ import annotations

import contextlib
import dataclasses
import datetime
import json
import select
import socket
import socketserver
import ssl
import subprocess
import threading
import time
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self
from urllib.parse import parse_qs, urlsplit

from botocore.awsrequest import AWSRequest

from support.fronts import AWS_KEYS, AWS_REGION, Front, Request, RestFront, answer, refuse
from support.seaweedfs import KEYS, SeaweedFs
from support.signing import Keys, Reply, send, signer


def s3_error(status: int, code: str, message: str) -> Reply:
    return Reply(status, f"<Error><Code>{code}</Code><Message>{message}</Message></Error>".encode())


def by_other_name(front: Front) -> str:
    """The same server, as another host."""
    return front.url.replace("127.0.0.1", "localhost")


@dataclasses.dataclass
class Lease:
    keys: Keys
    token: str
    expiry: float


class LeasedStorage(Front):
    """S3 that takes `AWS_KEYS` and the keys it has lent. Those work until revoked, so a slow machine fails no test."""

    def __init__(self, upstream: SeaweedFs) -> None:
        super().__init__(upstream)
        self.leases: list[Lease] = []
        self.revoked = 0
        self.refusals = 0
        self.seconds = 3600.0

    def lend(self) -> Lease:
        mark = uuid.uuid4().hex
        keys = Keys(f"ASIA{mark[:16].upper()}", f"planted-key-{mark}")
        lease = Lease(keys, f"planted-session/{mark}+=", time.time() + self.seconds)
        self.leases.append(lease)
        return lease

    def revoke(self) -> None:
        self.revoked = len(self.leases)

    def tokens_seen(self) -> set[str]:
        return {token for request in self.requests if (token := request.headers.get("x-amz-security-token"))}

    def handle(self, request: Request) -> Reply:
        token = request.headers.get("x-amz-security-token")
        live = {None: AWS_KEYS} | {lease.token: lease.keys for lease in self.leases[self.revoked :]}
        if token not in live:
            self.refusals += 1
            return s3_error(400, "ExpiredToken", "The provided token has expired.")
        if not request.is_signed_by(live[token], "s3"):
            self.refusals += 1
            return s3_error(403, "AccessDenied", "Access Denied")
        passed = {name: value for name, value in request.headers.items() if name in ("range", "content-type")}
        return send(request.method, self.upstream.s3 + request.target, KEYS, "s3", request.body, passed)


class LendingCatalog(RestFront):
    """Gives each table the settings that `table_config` returns, and signs S3 requests for a client."""

    def __init__(self, upstream: SeaweedFs, files: LeasedStorage, auth: str = "oauth2") -> None:
        super().__init__(upstream, auth)
        self.files = files
        self.states_expiry = False
        self.table_config: Callable[[], dict[str, str]] = self.lent_keys

    def lent_keys(self) -> dict[str, str]:
        lease = self.files.lend()
        keys = {"s3.access-key-id": lease.keys.id, "s3.secret-access-key": lease.keys.secret}
        expiry = {"s3.session-token-expires-at-ms": str(int(lease.expiry * 1000))} if self.states_expiry else {}
        return keys | {"s3.session-token": lease.token} | expiry

    def sign(self, request: Request) -> Reply:
        """As the Java signer does, leaves the payload unsigned."""
        if not self.is_signed_in(request):
            return refuse(401, "Not authorized")
        asked = json.loads(request.body)
        signed = AWSRequest(asked["method"], asked["uri"])
        auth = signer(AWS_KEYS, "s3", asked["region"])
        auth._should_sha256_sign_payload = lambda _: False
        auth.add_auth(signed)
        headers = asked["headers"] | {name: [value] for name, value in signed.headers.items()}
        return answer({"uri": asked["uri"], "headers": headers})

    def handle(self, request: Request) -> Reply:
        if request.path.endswith("/sign"):
            return self.sign(request)
        reply = super().handle(request)
        if reply.status != 200 or "metadata" not in (body := json.loads(reply.body)):
            return reply
        return answer(body | {"config": {"s3.endpoint": self.files.url, "s3.region": AWS_REGION} | self.table_config()})


class KeyServer(Front):
    """STS, and the source of what a `credential_process` prints."""

    def __init__(self, files: LeasedStorage) -> None:
        super().__init__(files.upstream)
        self.files = files

    def handle(self, request: Request) -> Reply:
        lease = self.files.lend()
        fields = {
            "AccessKeyId": lease.keys.id,
            "SecretAccessKey": lease.keys.secret,
            "SessionToken": lease.token,
            "Expiration": datetime.datetime.fromtimestamp(lease.expiry, datetime.UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ"),
        }
        if request.method == "GET":
            return answer({"Version": 1, **fields})
        [action] = parse_qs(request.body.decode())["Action"]
        keys = "".join(f"<{name}>{value}</{name}>" for name, value in fields.items())
        result = f"<{action}Result><Credentials>{keys}</Credentials></{action}Result>"
        return Reply(200, f"<{action}Response>{result}</{action}Response>".encode())


class Proxy:
    """A forward proxy that reaches the given fronts and nothing else."""

    def __init__(self, *fronts: Front) -> None:
        ports = {front.server.server_port for front in fronts}
        self.reached: set[int] = set()
        reached = self.reached

        class Handler(socketserver.BaseRequestHandler):
            def handle(self) -> None:
                client, head = self.request, b""
                while b"\r\n\r\n" not in head and (more := client.recv(65536)):
                    head += more
                method, target, rest = head.split(b" ", 2)
                port = urlsplit(b"//" + target if method == b"CONNECT" else target).port
                if port is None or port not in ports:
                    client.sendall(b"HTTP/1.1 403 Forbidden\r\nContent-Length: 0\r\n\r\n")
                    return
                reached.add(port)
                with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)) as server:
                    if method == b"CONNECT":
                        client.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
                    else:
                        path = b"/" + target.split(b"/", 3)[3]
                        server.sendall(b" ".join([method, path, rest.replace(b"\r\n", CLOSE, 1)]))
                    while data := (source := select.select([client, server], [], [])[0][0]).recv(65536):
                        if source is client:
                            server.sendall(data)
                        elif method != b"CONNECT" and data.startswith(b"HTTP/1.1 "):
                            client.sendall(data.replace(b"\r\n", CLOSE, 1))
                        else:
                            client.sendall(data)

        self.server = socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler)
        self.server.daemon_threads = True
        self.url = f"http://127.0.0.1:{self.server.server_address[1]}"

    def __enter__(self) -> Self:
        threading.Thread(target=self.server.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.server.shutdown()
        self.server.server_close()


CLOSE = b"\r\nConnection: close\r\n"


class Authority:
    """A certificate authority, and a certificate from it for 127.0.0.1 alone."""

    def __init__(self, folder: Path) -> None:
        self.file = folder / "ca.pem"
        new = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
        leaf = "-addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE"
        for options in (
            "-subj /CN=authority -keyout ca.key -out ca.pem",
            f"-subj /CN=front -keyout front.key -out front.pem -CA ca.pem -CAkey ca.key {leaf}",
        ):
            subprocess.run(f"{new} {options}".split(), cwd=folder, check=True, capture_output=True)
        self.context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.context.load_cert_chain(folder / "front.pem", folder / "front.key")

    def secure(self, *fronts: Front) -> None:
        """Makes each front speak HTTPS from its next connection on."""
        for front in fronts:
            server: Any = front.server

            def accept(listener: socket.socket = server.socket) -> tuple[socket.socket, Any]:
                connection, address = listener.accept()
                return self.context.wrap_socket(connection, server_side=True), address

            server.get_request = accept
            front.url = front.url.replace("http:", "https:")
