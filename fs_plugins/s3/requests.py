"""Sending one S3 request: addressed, signed, sent again if the bucket is in another region, and its refusal read."""

import re
from collections.abc import Mapping
from typing import NamedTuple, TypeVar
from urllib.parse import quote

from botocore.credentials import ReadOnlyCredentials

from warmfs.core import errors
from warmfs.core.errors import printable
from warmfs.fs_plugins._objectstore.objects import Location
from warmfs.fs_plugins._transport.replies import masked, status_error
from warmfs.fs_plugins._transport.sharing import per_account
from warmfs.fs_plugins._transport.transport import Response, Transport
from warmfs.fs_plugins.s3.account import REGION, Account, Route, S3Options
from warmfs.fs_plugins.s3.headers import Headers, content_md5
from warmfs.fs_plugins.s3.signing import presign, sign
from warmfs.fs_plugins.s3.xml import error_fields
from warmfs.registry.retry import Context

T = TypeVar("T")

_MAX_DETAIL = 300
_MAX_RESULT_BYTES = 16 * 2**20  # room for an error about each of 1,000 long keys
_PATH = re.compile(
    r"([A-Za-z0-9_][A-Za-z0-9._-]{0,254}"
    r"|arn:[a-z-]+:s3[a-z-]*:[a-z0-9-]*:[0-9]{12}:(?:outpost[:/][A-Za-z0-9-]+[:/])?accesspoint[:/][A-Za-z0-9.-]+)"
    r"(?:/([^\ud800-\udfff]*))?"
)
_REDIRECTS = (301, 302, 307, 308)
_MISPLACED = ("AuthorizationHeaderMalformed", "IllegalLocationConstraintException")
_KIND_OF_CODE: dict[str, type[errors.Error]] = {
    "AuthorizationHeaderMalformed": errors.PermissionDeniedError,
    "ExpiredToken": errors.PermissionDeniedError,
    "InvalidToken": errors.PermissionDeniedError,
    "InvalidTokenId": errors.PermissionDeniedError,
    "TokenRefreshRequired": errors.PermissionDeniedError,
    "InvalidObjectState": errors.FailedPreconditionError,
    "NoSuchUpload": errors.FailedPreconditionError,
    "EntityTooLarge": errors.ResourceExhaustedError,
    "BadDigest": errors.UnavailableError,
    "IncompleteBody": errors.UnavailableError,
    "OperationAborted": errors.UnavailableError,
    "XAmzContentSHA256Mismatch": errors.UnavailableError,
    "NoSuchBucket": errors.NotFoundError,
    "NoSuchKey": errors.NotFoundError,
    "NoSuchVersion": errors.NotFoundError,
    "KMS.ThrottlingException": errors.ThrottledError,
    "RequestTimeout": errors.UnavailableError,
    "SlowDown": errors.ThrottledError,
    "SlowDownRead": errors.ThrottledError,
    "SlowDownWrite": errors.ThrottledError,
    "Throttling": errors.ThrottledError,
    "ThrottlingException": errors.ThrottledError,
}
# An error inside a 200 has no status of its own.
_KIND_WITHIN: dict[str, type[errors.Error]] = {
    "AccessDenied": errors.PermissionDeniedError,
    "InternalError": errors.UnavailableError,
    "ServiceUnavailable": errors.UnavailableError,
}


class Result(NamedTuple):
    """A success, read to its end."""

    headers: Mapping[str, str]
    body: bytes


class Refusal(NamedTuple):
    """Any answer but a success. `code` is S3's, and is empty if the body gave none, as a HEAD's never does."""

    status: int
    code: str
    region: str | None  # the bucket's, if the answer names it
    error: errors.Error


def accepted(answer: T | Refusal) -> T:
    if isinstance(answer, Refusal):
        raise answer.error
    return answer


def split_path(path: str) -> tuple[str, str]:
    """The bucket or access point, and the literal key. Both are empty for the list of buckets."""
    if match := _PATH.fullmatch(path):
        return match[1], match[2] or ""
    if path:
        raise errors.InvalidArgumentError(
            "expected s3://BUCKET/KEY, where BUCKET is letters, digits, '.', '-' and '_' or an access point's ARN, "
            "and KEY is valid Unicode; credentials go in the options"
        )
    return "", ""


class Requests:
    """Any thread may call it, from within an attempt."""

    def __init__(self, options: S3Options, context: Context) -> None:
        self.account = per_account(context, options, lambda: Account(options))
        self._transport = Transport(context, ca_bundle=self.account.ca_bundle, verify=options.verify)
        self.headers = Headers(options)
        self._has_region = bool(options.region)
        self._sends_md5 = options.anonymous  # with no signature, nothing else checks a body

    def send(
        self,
        method: str,
        location: Location,
        *,
        query: Mapping[str, str] | None = None,
        headers: Mapping[str, str] | None = None,
        body: bytes | memoryview | None = None,
    ) -> Response | Refusal:
        """A success, which the caller closes, or a refusal. Header names must be in lower case."""
        bucket, key = location.bucket, location.key
        route = self.account.routes.get(bucket) or self._remember(bucket, self.account.region)
        answer = self._exchange(route, method, key, query, headers, body)
        if (
            isinstance(answer, Refusal)
            and (region := self._region_in(answer, route, method))
            and region != route.region
        ):
            answer = self._exchange(self._remember(bucket, region), method, key, query, headers, body)
        return answer

    def read(self, method: str, location: Location, headers: Mapping[str, str]) -> Response | Refusal:
        """A GET or HEAD of an object, with the customer's key unless the object turns out to have none."""
        query = {"versionId": location.version_id} if location.version_id else None
        if not self.headers.customer_key:
            return self.send(method, location, query=query, headers=headers)
        answer = self.send(method, location, query=query, headers={**headers, **self.headers.customer_key})
        if isinstance(answer, Refusal) and answer.status == 400:
            plain = self.send(method, location, query=query, headers=headers)
            if isinstance(plain, Response) or plain.status != 400:
                return plain
        return answer

    def call(
        self,
        method: str,
        location: Location,
        *,
        query: Mapping[str, str] | None = None,
        headers: Mapping[str, str] = {},
        body: bytes | memoryview | None = None,
    ) -> Result | Refusal:
        """As `send`, for a request that changes something. A 200 that holds an error is a refusal."""
        digest = {"content-md5": content_md5(body)} if self._sends_md5 and method == "PUT" and body is not None else {}
        answer = self.send(method, location, query=query, headers={**headers, **digest}, body=body)
        if isinstance(answer, Response):
            with answer:
                result = Result(answer.headers, answer.read(_MAX_RESULT_BYTES))
            if result.body and (fields := error_fields(result.body.decode(errors="replace"))):
                return Refusal(answer.status, fields.get("Code", ""), None, self.error_within(fields))
            return result
        if method == "PUT" and body is not None and not digest and "content-md5" in str(answer.error).lower():
            self._sends_md5 = True  # Object Lock demands it. It is slow, so other buckets are spared.
            return self.call(method, location, query=query, headers=headers, body=body)
        return answer

    def signed_url(self, location: Location, method: str, seconds: int) -> str:
        """On AWS it first asks where the bucket is, unless that is known: a URL cannot follow it to its region."""
        if not (credentials := self.account.credentials()):
            raise errors.UnsupportedError("a URL cannot be signed without credentials; the option 'anonymous' is set")
        is_known = self.account.endpoint or self._has_region or self.account.routes.get(location.bucket)
        if not is_known and isinstance(answer := self.send("HEAD", location), Response):
            answer.close()
        route = self.account.routes.get(location.bucket) or self.account.route(location.bucket, self.account.region)
        url = f"{route.origin}{route.path}/{quote(location.key)}"
        return presign(credentials, route, method, url, self.headers.every_call, seconds)

    def error_within(self, fields: Mapping[str, str]) -> errors.Error:
        """The error that the body of a 200 describes."""
        code = fields.get("Code", "")
        kind = _KIND_WITHIN.get(code) or _KIND_OF_CODE.get(code, errors.Error)
        return kind(f"the store reported {printable(_detail(fields, self.account.credentials(), ''))}")

    def close(self) -> None:
        self._transport.close()

    def _remember(self, bucket: str, region: str) -> Route:
        return self.account.routes.put(bucket, self.account.route(bucket, region))

    def _region_in(self, refusal: Refusal, route: Route, method: str) -> str | None:
        """The bucket's region, if the refusal may be about that."""
        misplaced = refusal.status in _REDIRECTS or refusal.code in _MISPLACED
        misplaced |= refusal.status == 400 and method == "HEAD"  # it has no body to say why
        if refusal.region or not misplaced:
            return refusal.region if misplaced or refusal.status == 400 else None
        answer = self._exchange(route, "HEAD", "", None, None, None)
        if isinstance(answer, Refusal):
            return answer.region
        with answer:
            return _valid_region(answer.headers.get("x-amz-bucket-region"))

    def _exchange(
        self,
        route: Route,
        method: str,
        key: str,
        query: Mapping[str, str] | None,
        headers: Mapping[str, str] | None,
        body: bytes | memoryview | None,
    ) -> Response | Refusal:
        path = f"{route.path}/{quote(key)}" if key else route.path or "/"
        canonical = "&".join(f"{name}={quote(query[name], safe='')}" for name in sorted(query)) if query else ""
        fields = {"host": route.host, **self.headers.every_call, **(headers or {})}
        if credentials := self.account.credentials():
            sign(credentials, route, method, path, canonical, fields, body)
        url = f"{route.origin}{path}?{canonical}" if canonical else route.origin + path
        response = self._transport.request(method, url, fields, body)
        if response.status < 300:
            return response
        with response:
            return _read_refusal(response, method, credentials, fields.get("authorization", "").rpartition("=")[2])


def _valid_region(text: str | None) -> str | None:
    return text if text and REGION.fullmatch(text) else None  # it becomes part of a host name


def _detail(fields: Mapping[str, str], credentials: ReadOnlyCredentials | None, signature: str) -> str:
    detail = ": ".join(filter(None, (fields.get("Code"), fields.get("Message"))))
    if credentials:
        detail = masked(detail, (credentials.token, credentials.secret_key, credentials.access_key, signature))
    return detail[:_MAX_DETAIL]


def _read_refusal(response: Response, method: str, credentials: ReadOnlyCredentials | None, signature: str) -> Refusal:
    status, fields = response.status, error_fields(response.error_text())
    code = fields.get("Code", "")
    kind = _KIND_OF_CODE.get("SlowDown" if status == 503 and method == "HEAD" else code)  # a HEAD's has no body
    if status >= 500 and kind is not errors.ThrottledError:
        kind = None
    error = status_error(status, _detail(fields, credentials, signature), response.headers, kind)
    if status == 405 and response.headers.get("x-amz-delete-marker") == "true":
        return Refusal(404, code, None, errors.NotFoundError("that version only marks a deletion"))
    if not kind and isinstance(error, errors.NotFoundError):
        # A proxy or a web server says 404 too, and knows nothing of the object.
        error = errors.Error(f"{error}, but not that the key or bucket is missing; check the option 'endpoint_url'")
    region = _valid_region(response.headers.get("x-amz-bucket-region") or fields.get("Region"))
    return Refusal(status, code, region, error)
