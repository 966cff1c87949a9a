"""SigV4 by botocore: for talking to SeaweedFS, and for checking the signatures that Lakelens makes."""

from __future__ import annotations

import dataclasses
import hashlib
import http.client
import re
from collections.abc import Mapping
from urllib.parse import urlsplit

from botocore.auth import S3SigV4Auth, SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

REGION = "us-east-1"
AUTHORIZATION = re.compile(r"AWS4-HMAC-SHA256 Credential=[^,]+, ?SignedHeaders=([^,]+), ?Signature=(\w+)")


@dataclasses.dataclass(frozen=True)
class Keys:
    id: str
    secret: str


@dataclasses.dataclass
class Reply:
    status: int
    body: bytes = b""
    headers: dict[str, str] = dataclasses.field(default_factory=dict)


def signer(keys: Keys, service: str, region: str) -> SigV4Auth:
    """S3 signs the path as sent; every other service encodes it a second time."""
    kind = S3SigV4Auth if service == "s3" else SigV4Auth
    return kind(Credentials(keys.id, keys.secret), service, region)


def send(
    method: str, url: str, keys: Keys, service: str, body: bytes = b"", headers: Mapping[str, str] | None = None
) -> Reply:
    request = AWSRequest(method, url, data=body, headers=dict(headers or {}))
    request.headers["X-Amz-Content-SHA256"] = hashlib.sha256(body).hexdigest()
    signer(keys, service, REGION).add_auth(request)
    parts = urlsplit(url)
    connection = http.client.HTTPConnection(parts.netloc, timeout=60)
    try:
        connection.request(method, url.split(parts.netloc, 1)[1], body, dict(request.headers))
        answer = connection.getresponse()
        return Reply(answer.status, answer.read(), dict(answer.getheaders()))
    finally:
        connection.close()


def is_signed(
    method: str, path: str, headers: Mapping[str, str], body: bytes, keys: Keys, service: str, region: str
) -> bool:
    """Whether botocore gets the same signature for this request. Header names are in lower case."""
    claim = AUTHORIZATION.fullmatch(headers.get("authorization", ""))
    if claim is None or f"Credential={keys.id}/" not in claim[0] or f"/{region}/{service}/" not in claim[0]:
        return False
    digest = headers.get("x-amz-content-sha256", hashlib.sha256(body).hexdigest())
    if digest != hashlib.sha256(body).hexdigest() and (service != "s3" or digest != "UNSIGNED-PAYLOAD"):
        return False
    signed = {name: headers[name] for name in claim[1].split(";")}
    request = AWSRequest(method, f"http://{headers['host']}{path}", data=body, headers=signed)
    request.context["timestamp"] = headers["x-amz-date"]
    auth = signer(keys, service, region)
    # botocore leaves these out of its own signatures, but a server takes whatever the client lists.
    auth.headers_to_sign = lambda request: request.headers
    return bool(auth.signature(auth.string_to_sign(request, auth.canonical_request(request)), request) == claim[2])
