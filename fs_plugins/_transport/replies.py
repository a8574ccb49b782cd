"""What an HTTP response means: its range, its dates and its error. Shared by the plugins that speak HTTP."""

import email.utils
import functools
import http
import re
import time
from collections.abc import Callable, Iterable, Mapping
from datetime import UTC
from typing import NamedTuple

from warmfs.core import errors
from warmfs.core.errors import printable
from warmfs.core.file_info import FileInfo
from warmfs.fs_plugins._transport.response import Response
from warmfs.registry.options import MASK
from warmfs.registry.plugin import Reply

_CONTENT_RANGE = re.compile(r"(?:bytes[ =]*)?(?:([0-9]{1,19})-(-1|[0-9]{1,19})|\*) */ *(?:([0-9]{1,19})|\*)", re.I)
_PHRASES = {status.value: status.phrase for status in http.HTTPStatus}
_KIND_OF_STATUS: dict[int, type[errors.Error]] = {
    400: errors.InvalidArgumentError,
    401: errors.PermissionDeniedError,
    403: errors.PermissionDeniedError,
    404: errors.NotFoundError,
    405: errors.UnsupportedError,
    407: errors.PermissionDeniedError,
    408: errors.UnavailableError,
    409: errors.FailedPreconditionError,
    410: errors.NotFoundError,
    412: errors.FileChangedError,
    413: errors.ResourceExhaustedError,
    414: errors.InvalidArgumentError,
    429: errors.ThrottledError,
    431: errors.InvalidArgumentError,
    451: errors.PermissionDeniedError,
    501: errors.UnsupportedError,
    503: errors.DeclinedError,
}


class ContentRange(NamedTuple):
    """The bytes from `start` up to but not including `stop`, both None in a 416, of a file of `size`, if known."""

    start: int | None
    stop: int | None
    size: int | None


def parse_content_range(text: str | None) -> ContentRange | None:
    """None if the header is missing or makes no sense."""
    if not (match := _CONTENT_RANGE.fullmatch(text or "")):
        return None
    size = int(match[3]) if match[3] else None
    if not match[1]:
        return ContentRange(None, None, size)
    start, stop = int(match[1]), int(match[2]) + 1
    if size is not None:
        stop = min(stop, max(start, size))  # some servers repeat the range that was asked for
    return ContentRange(start, stop, size) if start <= stop else None


@functools.lru_cache(maxsize=256)  # every reply for a file has the same date
def parse_http_date(text: str | None) -> float | None:
    """Unix seconds, or None if the header is missing or makes no sense."""
    try:
        moment = email.utils.parsedate_to_datetime(text or "")
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    except (ValueError, OverflowError):
        return None


def status_error(
    status: int, detail: str = "", headers: Mapping[str, str] = {}, kind: type[errors.Error] | None = None
) -> errors.Error:
    """The error that a status stands for, unless the store's own code gives its `kind`.

    `detail` is added to its message, so it must hold no secret.
    """
    kind = kind or _KIND_OF_STATUS.get(status, errors.UnavailableError if 500 <= status < 600 else errors.Error)
    wait = _retry_after(headers) if issubclass(kind, errors.DeclinedError) else None
    message = f"the server answered HTTP {status} {_PHRASES.get(status, '')}".rstrip()
    error = (errors.ThrottledError if wait else kind)(f"{message}: {printable(detail)}" if detail else message)
    if isinstance(error, errors.ThrottledError):
        error.retry_after = wait
    return error


def _retry_after(headers: Mapping[str, str]) -> float | None:
    """In seconds. A date is counted from the server's own clock."""
    text = headers.get("retry-after", "").strip()
    if re.fullmatch(r"[0-9]{1,12}(\.[0-9]+)?", text):
        return float(text)
    moment = parse_http_date(text) if text else None
    return max(moment - (parse_http_date(headers.get("date")) or time.time()), 0) if moment else None


def masked(text: str, secrets: Iterable[str | None]) -> str:
    """What a server said, without the secrets that it may quote. Only whole words, as a dummy key may be one letter."""
    for secret in filter(None, secrets):
        text = re.sub(rf"(?<![A-Za-z0-9]){re.escape(secret)}(?![A-Za-z0-9])", MASK, text)
    return text


def range_reply(
    response: Response,
    offset: int,
    *,
    version: str | None = None,
    validator: str | None = None,
    mtime: float | None = None,
) -> Reply:
    """Describes a 200, 206 or 416 that answers a GET from `offset`. The caller still closes the response."""
    describe = functools.partial(FileInfo, version=version, validator=validator, mtime=mtime)
    span = parse_content_range(response.headers.get("content-range"))
    if response.status == 416:
        return Reply(info=describe(size=span.size if span else None), offset=offset, chunks=())
    if span is None or span.start is None or span.stop is None:
        if response.status == 206:
            raise errors.UnavailableError("the server sent part of the file without a valid Content-Range")
        return whole_reply(response, version=version, validator=validator, mtime=mtime)
    length = span.stop - span.start
    if response.status == 200 and response.length != length and response.length in (span.size, None):
        # Some servers send a range with the status 200, and others a Content-Range with the whole file.
        if response.length is None and span.start:
            raise errors.UnavailableError("the server's reply does not show whether it is a range or the whole file")
        return Reply(info=describe(size=span.size), offset=0, readinto=response.readinto, whole=bool(response.length))
    if response.length is not None and response.length > length:
        raise errors.UnavailableError("the server sent more bytes than its Content-Range holds")
    readinto = response.readinto if response.length == length else _exactly(response, length)
    return Reply(info=describe(size=span.size), offset=span.start, readinto=readinto)


def whole_reply(response: Response, *, version: str | None, validator: str | None, mtime: float | None) -> Reply:
    """Describes a 200 that holds the whole file."""
    if response.may_end_early:  # without a version, later opens do not reuse a size that nothing confirmed
        version, validator = None, validator or version
    info = FileInfo(size=response.length, version=version, validator=validator, mtime=mtime)
    return Reply(info=info, offset=0, readinto=response.readinto, whole=True)


def _exactly(response: Response, length: int) -> Callable[[memoryview], int]:
    """Holds a body to the length of its Content-Range."""

    def readinto(view: memoryview) -> int:
        nonlocal length
        count = response.readinto(view[:length])
        if length and view and not count:
            raise ConnectionError("the body ended before its Content-Range did")
        length -= count
        return count

    return readinto
