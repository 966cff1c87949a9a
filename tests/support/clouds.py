"""Just enough of GCS and Azure Blob Storage over a folder, and a catalog of one table there."""

from __future__ import annotations

import json
import re
import time
import uuid
from pathlib import Path
from urllib.parse import quote, unquote

from pyiceberg.table import CommitTableRequest
from pyiceberg.table.metadata import TableMetadataUtil
from pyiceberg.table.update import update_table_metadata

from support.forge import FIRST_COMMIT_MS, Forge, field
from support.fronts import Front, Request, answer, refuse
from support.lenders import s3_error
from support.seaweedfs import SeaweedFs
from support.signing import Reply


class Cloud(Front):
    """The bucket or container `lake`, for the holders of a token that it has lent."""

    ROOT: str

    def __init__(self, upstream: SeaweedFs, folder: Path) -> None:
        super().__init__(upstream)
        self.folder = folder
        self.tokens: list[str] = []
        self.revoked = 0

    def lend(self, expires_at_ms: str | None) -> dict[str, str]:
        """Always names this server too, so that no request can go to the real cloud."""
        raise NotImplementedError

    def token_of(self, request: Request) -> str:
        raise NotImplementedError

    def refusal(self) -> Reply:
        raise NotImplementedError

    def new_token(self) -> str:
        self.tokens.append(f"planted/{uuid.uuid4().hex}+=")
        return self.tokens[-1]

    def revoke(self) -> None:
        self.revoked = len(self.tokens)

    def handle(self, request: Request) -> Reply:
        if self.token_of(request) not in self.tokens[self.revoked :]:
            return self.refusal()
        path = self.folder / unquote(request.path).removeprefix("/lake/").lstrip("/")
        headers = {"ETag": '"1"', "Last-Modified": "Thu, 01 Jan 2026 00:00:00 GMT"}
        if request.method == "PUT":
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(request.body)
            return Reply(201, b"", headers)
        if request.method not in ("GET", "HEAD") or not path.is_file():
            return s3_error(404, "NotFound", "No such object")
        body = path.read_bytes()
        if request.method == "HEAD":
            return Reply(200, b"", headers | {"Content-Length": str(len(body))})
        if not (span := re.fullmatch(r"bytes=(\d*)-(\d*)", request.headers.get("range", ""))):
            return Reply(200, body, headers)
        start = int(span[1]) if span[1] else max(0, len(body) - int(span[2]))
        end = min(int(span[2]), len(body) - 1) if span[1] and span[2] else len(body) - 1
        return Reply(206, body[start : end + 1], headers | {"Content-Range": f"bytes {start}-{end}/{len(body)}"})


class Gcs(Cloud):
    ROOT = "gs://lake"

    def lend(self, expires_at_ms: str | None) -> dict[str, str]:
        expiry = {"gcs.oauth2.token-expires-at": expires_at_ms} if expires_at_ms else {}
        return {"gcs.oauth2.token": self.new_token(), "gcs.service.host": self.url} | expiry

    def token_of(self, request: Request) -> str:
        return request.headers.get("authorization", "").removeprefix("Bearer ")

    def refusal(self) -> Reply:
        return s3_error(401, "AuthenticationRequired", "Authentication required.")


class Azure(Cloud):
    HOST = "account.dfs.core.windows.net"
    ROOT = f"abfss://lake@{HOST}"

    def lend(self, expires_at_ms: str | None) -> dict[str, str]:
        expiry = {f"adls.sas-token-expires-at-ms.{self.HOST}": expires_at_ms} if expires_at_ms else {}
        token = f"sv=2024-11-04&sp=rw&sig={quote(self.new_token(), safe='')}"
        return {f"adls.sas-token.{self.HOST}": token, f"adls.connection-string.{self.HOST}": self.url} | expiry

    def token_of(self, request: Request) -> str:
        return request.query.get("sig", "")

    def refusal(self) -> Reply:
        return s3_error(403, "AuthenticationFailed", "Server failed to authenticate the request.")


class CloudCatalog(Front):
    """Holds `n.t`, with the ids 1 to 4 in two files."""

    def __init__(self, cloud: Cloud) -> None:
        super().__init__(cloud.upstream)
        self.cloud = cloud
        self.token_seconds: float | None = None
        table = Forge(cloud.folder / "t", field(1, "id", "long"), recorded_as=f"{cloud.ROOT}/t")
        table.commit(table.parquet([{"id": 1}, {"id": 2}]), table.parquet([{"id": 3}, {"id": 4}]))
        totals = {"last-column-id": 1, "last-sequence-number": 1, "last-updated-ms": FIRST_COMMIT_MS}
        layout = {"last-partition-id": 999, "sort-orders": [{"order-id": 0, "fields": []}]}
        complete = TableMetadataUtil.parse_obj(table.metadata | totals | layout)
        self.metadata = json.loads(complete.model_dump_json())
        self.version = 1

    def handle(self, request: Request) -> Reply:
        if request.path == "/v1/config":
            return answer({"defaults": {}, "overrides": {}})
        if request.path != "/v1/namespaces/n/tables/t":
            return refuse(404, "Not found")
        if request.method == "POST":
            commit = CommitTableRequest.model_validate_json(request.body)
            updated = update_table_metadata(TableMetadataUtil.parse_obj(self.metadata), commit.updates)
            self.metadata, self.version = json.loads(updated.model_dump_json()), self.version + 1
        expiry = str(int((time.time() + self.token_seconds) * 1000)) if self.token_seconds else None
        location = f"{self.cloud.ROOT}/t/metadata/{self.version}.metadata.json"
        return answer({"metadata-location": location, "metadata": self.metadata, "config": self.cloud.lend(expiry)})
