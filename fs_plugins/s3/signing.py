"""Signature Version 4 for requests whose path and query are already in canonical form."""

import functools
import hashlib
import hmac
import time
from collections.abc import Mapping

from botocore.auth import EMPTY_SHA256_HASH, SIGV4_TIMESTAMP, S3SigV4QueryAuth
from botocore.awsrequest import AWSRequest
from botocore.credentials import ReadOnlyCredentials

from warmfs.fs_plugins.s3.account import Route

_ALGORITHM = "AWS4-HMAC-SHA256"


def sign(
    credentials: ReadOnlyCredentials,
    route: Route,
    method: str,
    path: str,
    query: str,
    headers: dict[str, str],
    body: bytes | memoryview | None = None,
) -> None:
    """Adds the signature to `headers`, whose names must be in lower case and include "host".

    botocore's signer parses the URL and headers back into the canonical request, logs that with the session token in
    it, and derives the day's key anew each time. It would cost as much as all the rest of a small request.

    The body's SHA-256 is also the upload's integrity check, and the only pass over its bytes. Every store takes it,
    unlike the CRC headers, and a processor with SHA instructions computes it as fast as a CRC-32.
    """
    headers["x-amz-date"] = timestamp = time.strftime(SIGV4_TIMESTAMP, time.gmtime())
    headers["x-amz-content-sha256"] = payload = hashlib.sha256(body).hexdigest() if body else EMPTY_SHA256_HASH
    if credentials.token:
        headers["x-amz-security-token"] = credentials.token
    names = sorted(headers)
    signed = ";".join(names)
    lines = "".join([f"{name}:{' '.join(headers[name].split())}\n" for name in names])
    canonical = f"{method}\n{path}\n{query}\n{lines}\n{signed}\n{payload}"

    scope = f"{timestamp[:8]}/{route.region}/{route.service}/aws4_request"
    signature = _signer(credentials.secret_key, scope).copy()
    signature.update(f"{_ALGORITHM}\n{timestamp}\n{scope}\n{hashlib.sha256(canonical.encode()).hexdigest()}".encode())
    headers["authorization"] = (
        f"{_ALGORITHM} Credential={credentials.access_key}/{scope}, SignedHeaders={signed}, "
        f"Signature={signature.hexdigest()}"
    )


def presign(
    credentials: ReadOnlyCredentials, route: Route, method: str, url: str, query: Mapping[str, str], seconds: int
) -> str:
    request = AWSRequest(method, url, params=query)
    S3SigV4QueryAuth(credentials, route.service, route.region, seconds).add_auth(request)
    return str(request.url)


@functools.lru_cache(maxsize=64)
def _signer(secret: str, scope: str) -> hmac.HMAC:
    key = f"AWS4{secret}".encode()
    for part in scope.split("/"):
        key = hmac.digest(key, part.encode(), "sha256")
    return hmac.new(key, digestmod="sha256")
