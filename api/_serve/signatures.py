"""Checks Signature Version 4, in headers and in queries, and signs URLs for this endpoint."""

import hashlib
import hmac
import re
import time
from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from typing import NamedTuple
from urllib.parse import quote, unquote_to_bytes

from warmfs._serve.refusals import Refusal

Query = list[tuple[str, str]]

REGION = "us-east-1"  # any other in a signature will do too
_now = time.time
_ALGORITHM = "AWS4-HMAC-SHA256"
_TIME = "%Y%m%dT%H%M%SZ"
_LONGEST_SKEW = 15 * 60
_LONGEST_LIFE = 7 * 24 * 3600
_UNSIGNED_PAYLOAD, _NO_PAYLOAD = "UNSIGNED-PAYLOAD", hashlib.sha256().hexdigest()
_HEADER = re.compile(rf"{_ALGORITHM} +Credential=([^, ]+), *SignedHeaders=([^, ]+), *Signature=([0-9a-f]{{64}})")
_CREDENTIAL = re.compile(r"([^/]+)/(([0-9]{8})/[^/]*/s3/aws4_request)")


class Keys(NamedTuple):
    access_key: str
    secret_key: str

    def __repr__(self) -> str:
        return "Keys(***)"


class _Claim(NamedTuple):
    credential: str
    signed_headers: str
    signature: str
    timestamp: str
    payload: str
    life: int | None  # seconds, for a presigned URL


def verify(keys: Keys, method: str, raw_path: str, query: Query, headers: Callable[[str], list[str]]) -> None:
    """Raises a Refusal unless the request is signed with `keys`, and lately. `headers` gives the values of a name."""
    claim = _claim_in_header(headers) if headers("authorization") else _claim_in_query(dict(query))
    credential, names = _CREDENTIAL.fullmatch(claim.credential), claim.signed_headers.split(";")
    if not credential or credential[3] != claim.timestamp[:8] or "host" not in names:
        raise Refusal(403, "AccessDenied", "The signature must be for S3 and the request's date, and cover the host.")
    if not _equal(credential[1], keys.access_key):
        raise Refusal(403, "InvalidAccessKeyId", "The access key is not this endpoint's; each run makes new keys.")
    lines = "".join(f"{name}:{','.join(' '.join(value.split()) for value in headers(name))}\n" for name in names)
    signed_query = _canonical_query(pair for pair in query if claim.life is None or pair[0] != "X-Amz-Signature")
    rest = f"{signed_query}\n{lines}\n{claim.signed_headers}\n{claim.payload}"
    # Clients differ on whether they sign the path as it is sent. Both spellings name the same key.
    paths = {raw_path, quote(unquote_to_bytes(raw_path.encode(errors="surrogateescape")))}
    expected = (_signature(keys, claim.timestamp, credential[2], f"{method}\n{path}\n{rest}") for path in paths)
    if not any(_equal(each, claim.signature) for each in expected):
        raise Refusal(403, "SignatureDoesNotMatch", "The signature does not match the request and the secret key.")
    _check_time(claim)


def presigned_query(keys: Keys, host: str, path: str) -> str:
    """The path and query of a URL for GET."""
    timestamp = time.strftime(_TIME, time.gmtime(_now()))
    scope = f"{timestamp[:8]}/{REGION}/s3/aws4_request"
    fields = {"Algorithm": _ALGORITHM, "Credential": f"{keys.access_key}/{scope}", "Date": timestamp}
    fields |= {"Expires": str(_LONGEST_LIFE), "SignedHeaders": "host"}
    query = _canonical_query((f"X-Amz-{name}", value) for name, value in fields.items())
    request = f"GET\n{quote(path)}\n{query}\nhost:{host}\n\nhost\n{_UNSIGNED_PAYLOAD}"
    return f"{quote(path)}?{query}&X-Amz-Signature={_signature(keys, timestamp, scope, request)}"


def _claim_in_header(headers: Callable[[str], list[str]]) -> _Claim:
    if not (match := _HEADER.fullmatch(headers("authorization")[0].strip())):
        raise _not_version_4()
    payload = "".join(headers("x-amz-content-sha256")) or _NO_PAYLOAD
    return _Claim(match[1], match[2], match[3], "".join(headers("x-amz-date")), payload, None)


def _claim_in_query(query: dict[str, str]) -> _Claim:
    if query.get("X-Amz-Algorithm") != _ALGORITHM:
        raise _not_version_4()
    life = query.get("X-Amz-Expires", "")
    if not re.fullmatch(r"[0-9]{1,6}", life) or int(life) > _LONGEST_LIFE:
        raise Refusal(400, "AuthorizationQueryParametersError", f"X-Amz-Expires must be from 0 to {_LONGEST_LIFE}.")
    credential, names, signature, timestamp = (
        query.get(f"X-Amz-{name}", "") for name in ("Credential", "SignedHeaders", "Signature", "Date")
    )
    return _Claim(credential, names, signature, timestamp, _UNSIGNED_PAYLOAD, int(life))


def _not_version_4() -> Refusal:
    return Refusal(403, "AccessDenied", f"Sign the request with this endpoint's keys and {_ALGORITHM} (s3v4).")


def _check_time(claim: _Claim) -> None:
    try:
        age = _now() - datetime.fromisoformat(claim.timestamp).astimezone(UTC).timestamp()
    except (ValueError, OverflowError):
        raise Refusal(403, "AccessDenied", "The request needs a valid X-Amz-Date.") from None
    if age < -_LONGEST_SKEW or (claim.life is None and age > _LONGEST_SKEW):
        raise Refusal(403, "RequestTimeTooSkewed", "The request's time is over 15 minutes from the endpoint's.")
    if claim.life is not None and age > claim.life:
        raise Refusal(403, "AccessDenied", "Request has expired.")


def _canonical_query(query: Iterable[tuple[str, str]]) -> str:
    encoded = sorted([quote(part, safe="", errors="surrogateescape") for part in pair] for pair in query)
    return "&".join(map("=".join, encoded))


def _signature(keys: Keys, timestamp: str, scope: str, request: str) -> str:
    key = f"AWS4{keys.secret_key}".encode()
    for part in (
        *scope.split("/"),
        f"{_ALGORITHM}\n{timestamp}\n{scope}\n{hashlib.sha256(_bytes(request)).hexdigest()}",
    ):
        key = hmac.digest(key, _bytes(part), "sha256")
    return key.hex()


def _bytes(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def _equal(one: str, other: str) -> bool:
    return hmac.compare_digest(_bytes(one), _bytes(other))
