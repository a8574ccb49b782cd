"""Signature Version 4 for requests whose path and query are already in canonical form."""

import hashlib
import time
from types import SimpleNamespace
from typing import Any

from botocore.auth import EMPTY_SHA256_HASH, SIGV4_TIMESTAMP, S3SigV4Auth
from botocore.credentials import ReadOnlyCredentials

from warmfs.fs_plugins.s3.account import Route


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

    botocore's `add_auth` spends most of its time parsing the URL and headers back into the canonical request, and
    then logs that with the session token in it. So the canonical request is joined here, and botocore signs it.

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

    signer = S3SigV4Auth(credentials, route.service, route.region)
    request: Any = SimpleNamespace(context={"timestamp": timestamp})
    signature = signer.signature(signer.string_to_sign(request, canonical), request)
    headers["authorization"] = (
        f"AWS4-HMAC-SHA256 Credential={signer.scope(request)}, SignedHeaders={signed}, Signature={signature}"
    )
