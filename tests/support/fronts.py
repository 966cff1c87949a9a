"""HTTP fronts before a real SeaweedFS. Each enforces the documented rules of another service."""

from __future__ import annotations

import dataclasses
import json
import re
import threading
import time
import uuid
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self
from urllib.parse import parse_qs, quote, unquote

from support.seaweedfs import BUCKET, KEYS, SeaweedFs
from support.signing import Keys, Reply, is_signed, send

AWS_KEYS = Keys("AKIAFRONTEXAMPLE", "front-secret-key")
AWS_REGION = "eu-west-1"
ARN = f"arn:aws:s3tables:{AWS_REGION}:111122223333:bucket/{BUCKET}"
PAGE_SIZE = 2
# In place of a reply: closes the connection without a word.
DROP = Reply(0)


class BrokenOff(Reply):
    """A reply whose connection closes halfway through the body."""


@dataclasses.dataclass
class Request:
    method: str
    target: str
    headers: dict[str, str]
    body: bytes

    @property
    def path(self) -> str:
        return self.target.partition("?")[0]

    @property
    def query(self) -> dict[str, str]:
        return {key: values[0] for key, values in parse_qs(self.target.partition("?")[2], True).items()}

    def is_signed_by(self, keys: Keys, service: str, region: str = AWS_REGION) -> bool:
        return is_signed(self.method, self.target, self.headers, self.body, keys, service, region)


def answer(body: Any, status: int = 200) -> Reply:
    return Reply(status, json.dumps(body).encode(), {"Content-Type": "application/json"})


def refuse(status: int, message: str) -> Reply:
    return answer({"error": {"message": message, "type": "Refused", "code": status}}, status)


class Front:
    """Serves on a free loopback port while in a `with` block."""

    def __init__(self, upstream: SeaweedFs) -> None:
        self.upstream = upstream
        self.requests: list[Request] = []
        self.closing = threading.Event()
        # A test may answer in the front's place, or return None to let the request through.
        self.intercept: Callable[[Request], Reply | None] = lambda _: None
        front = self

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"
            disable_nagle_algorithm = True

            def serve(self) -> None:
                body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                request = Request(self.command, self.path, {k.lower(): v for k, v in self.headers.items()}, body)
                front.requests.append(request)
                reply = front.intercept(request) or front.handle(request)
                if reply is DROP:
                    self.close_connection = True
                    return
                self.send_response(reply.status)
                for name, value in reply.headers.items():
                    if name.lower() not in ("content-length", "transfer-encoding", "date", "server", "connection"):
                        self.send_header(name, value)
                length = reply.headers.get("Content-Length", "0") if self.command == "HEAD" else len(reply.body)
                self.send_header("Content-Length", str(length))
                self.end_headers()
                if isinstance(reply, BrokenOff):
                    self.close_connection = True
                    self.wfile.write(reply.body[: len(reply.body) // 2])
                else:
                    self.wfile.write(reply.body)

            do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = serve

            def log_message(self, format: str, *args: Any) -> None:
                pass

        class Server(ThreadingHTTPServer):
            request_queue_size = 256

        self.server = Server(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server.server_port}"

    def __enter__(self) -> Self:
        threading.Thread(target=self.server.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.closing.set()
        self.server.shutdown()
        self.server.server_close()

    def handle(self, request: Request) -> Reply:
        raise NotImplementedError

    def hang(self) -> Reply:
        self.closing.wait(120)
        return Reply(503)

    def forward_to_catalog(self, request: Request, rest: str) -> Reply:
        """Sends the request on, and cuts a listing into pages."""
        url = f"{self.upstream.catalog}/v1/{BUCKET}/{rest}"
        reply = send(request.method, url, KEYS, "s3tables", request.body, {"Content-Type": "application/json"})
        key = {"namespaces": "namespaces", "tables": "identifiers"}.get(rest.rsplit("/", 1)[-1])
        if request.method != "GET" or key is None or reply.status != 200:
            return reply
        items = json.loads(reply.body)[key] or []
        start = int(request.query.get("pageToken", "").removeprefix("at/") or 0)
        token = f"at/{start + PAGE_SIZE}" if start + PAGE_SIZE < len(items) else None
        return answer({key: items[start : start + PAGE_SIZE], "next-page-token": token})


class StorageFront(Front):
    """S3 with its own keys. A table's bucket in S3 Tables allows no list, delete or copy."""

    def __init__(self, upstream: SeaweedFs, keys: Keys = AWS_KEYS) -> None:
        super().__init__(upstream)
        self.keys = keys

    def handle(self, request: Request) -> Reply:
        def denied(code: str, message: str) -> Reply:
            return Reply(403, f"<Error><Code>{code}</Code><Message>{message}</Message></Error>".encode())

        if not request.is_signed_by(self.keys, "s3"):
            return denied("SignatureDoesNotMatch", "The signature does not match")
        is_on_bucket = request.path.strip("/").count("/") == 0
        is_delete = request.method == "DELETE" and "uploadId" not in request.query
        if is_on_bucket or is_delete or "x-amz-copy-source" in request.headers:
            return denied("AccessDenied", "Only object reads and writes are allowed")
        passed = {name: value for name, value in request.headers.items() if name in ("range", "content-type")}
        return send(request.method, self.upstream.s3 + request.target, KEYS, "s3", request.body, passed)


class S3TablesFront(Front):
    """Amazon S3 Tables. The catalog is under /iceberg, and the bucket list beside it."""

    PREFIX = quote(ARN, safe="")

    def handle(self, request: Request) -> Reply:
        if not request.is_signed_by(AWS_KEYS, "s3tables"):
            return answer({"message": "The request signature we calculated does not match"}, 403)
        if request.path == "/buckets":
            if "continuationToken" in request.query:
                return answer({"tableBuckets": [{"arn": ARN + "-archive", "name": BUCKET + "-archive"}]})
            return answer({"tableBuckets": [{"arn": ARN, "name": BUCKET}], "continuationToken": "next+page="})
        if request.path == "/iceberg/v1/config":
            if request.query.get("warehouse") != ARN:
                return refuse(404, "The specified bucket does not exist")
            return answer({"defaults": {"prefix": self.PREFIX}, "overrides": {}})
        rest = request.path.removeprefix(f"/iceberg/v1/{self.PREFIX}/")
        if rest == request.path:
            return refuse(400, "The prefix must be the encoded ARN")
        return self.broken_rule(request, rest) or self.forward_to_catalog(request, rest)

    @staticmethod
    def broken_rule(request: Request, rest: str) -> Reply | None:
        body = json.loads(request.body or b"{}")
        names = [*body.get("namespace", []), *([body["name"]] if "name" in body else [])]
        if "/views" in rest or "%1F" in rest or "parent" in request.query or len(body.get("namespace", [])) > 1:
            return refuse(400, "Views and nested namespaces are not supported")
        if any(not re.fullmatch(r"[a-z0-9]([a-z0-9_]*[a-z0-9])?", name) for name in names):
            return refuse(400, "The specified name is not valid")
        if request.method == "POST" and rest.endswith("/tables") and body.get("stage-create") is not False:
            return refuse(400, "Stage-create is not supported")
        if request.method == "DELETE" and "/tables/" in rest and request.query.get("purgeRequested") != "true":
            return refuse(400, "DropTable is supported only with purge")
        return None


class GlueFront(Front):
    """AWS Glue, for tables on plain S3: a slash in the prefix, a location on create, and no purge."""

    ACCOUNT = "111122223333"

    def handle(self, request: Request) -> Reply:
        if not request.is_signed_by(AWS_KEYS, "glue"):
            return answer({"message": "The request signature we calculated does not match"}, 403)
        if request.path == "/iceberg/v1/config":
            return answer({"defaults": {"prefix": f"catalogs/{request.query['warehouse']}"}, "overrides": {}})
        rest = request.path.removeprefix(f"/iceberg/v1/catalogs/{self.ACCOUNT}/")
        if request.method == "POST" and rest.endswith("/tables") and not json.loads(request.body).get("location"):
            return refuse(400, "Location information cannot be null while creating an iceberg table")
        if request.query.get("purgeRequested") == "true":
            return refuse(400, "PurgeRequested cannot be true for Glue iceberg tables")
        if request.method == "GET" and (namespace := re.fullmatch(r"namespaces/(\w+)", rest)):
            return answer({"namespace": [namespace[1]], "properties": {"location": f"s3://{BUCKET}/{namespace[1]}"}})
        return self.forward_to_catalog(request, rest)


class RestFront(Front):
    """A catalog by the REST specification, with a choice of sign-in, vended keys and views."""

    TOKEN = "static-bearer-token"
    CLIENT = Keys("client-id", "client-secret-value")

    def __init__(self, upstream: SeaweedFs, auth: str, storage: StorageFront | None = None) -> None:
        super().__init__(upstream)
        self.auth, self.storage, self.client = auth, storage, self.CLIENT
        self.token_seconds = 3600.0
        self.tokens: dict[str, float] = {}
        self.views: dict[tuple[str, str], Any] = {}

    def is_signed_in(self, request: Request) -> bool:
        token = request.headers.get("authorization", "").removeprefix("Bearer ")
        return {
            "none": True,
            "bearer": token == self.TOKEN,
            "oauth2": self.tokens.get(token, 0) > time.monotonic(),
            "sigv4": request.is_signed_by(AWS_KEYS, "execute-api"),
        }[self.auth]

    def grant(self, request: Request) -> Reply:
        form = {key: values[0] for key, values in parse_qs(request.body.decode()).items()}
        if Keys(form["client_id"], form["client_secret"]) != self.client:
            return answer({"error": "invalid_client", "error_description": f"Bad {form['client_secret']}"}, 401)
        token = uuid.uuid4().hex
        self.tokens[token] = time.monotonic() + self.token_seconds
        return answer({"access_token": token, "token_type": "bearer", "expires_in": 3600})

    def handle(self, request: Request) -> Reply:
        if request.path == "/v1/oauth/tokens":
            return self.grant(request)
        if not self.is_signed_in(request):
            return refuse(401, f"Not authorized: {request.headers.get('authorization')}")
        if request.path == "/v1/config":
            endpoints = ["GET /v1/{prefix}/namespaces/{namespace}/views"]
            return answer({"defaults": {}, "overrides": {"prefix": "main"}, "endpoints": endpoints})
        rest = request.path.removeprefix("/v1/main/")
        if view := re.fullmatch(r"namespaces/([^/]+)/views(?:/(.+))?", rest):
            if view[2] is None:
                names = [{"namespace": [space], "name": name} for space, name in self.views if space == view[1]]
                return answer({"identifiers": names})
            metadata = self.views.get((view[1], unquote(view[2])))
            return answer({"metadata": metadata}) if metadata else refuse(404, "No such view")
        reply = self.forward_to_catalog(request, rest)
        if self.storage is None or reply.status != 200 or "metadata" not in (body := json.loads(reply.body)):
            return reply
        body["config"] = {"s3.endpoint": self.storage.url, "s3.region": AWS_REGION}
        if "vended-credentials" in request.headers.get("x-iceberg-access-delegation", ""):
            keys = {"s3.access-key-id": self.storage.keys.id, "s3.secret-access-key": self.storage.keys.secret}
            body["storage-credentials"] = [{"prefix": body["metadata"]["location"], "config": keys}]
        return answer(body)
