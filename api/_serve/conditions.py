"""What a request's Range and If- headers ask of one version of an object."""

import re
from collections.abc import Mapping

from warmfs._serve.refusals import Refusal
from warmfs.fs_plugins._transport.replies import parse_http_date

_RANGE = re.compile(r"bytes=([0-9]{0,19})-([0-9]{0,19})", re.I)


def is_unchanged(headers: Mapping[str, str], etag: str | None, modified: int | None) -> bool:
    """Whether the answer is 304. A Refusal if it is 412. A tag takes precedence over a date."""
    if "If-Match" in headers:
        holds = _names(headers["If-Match"], etag)
    else:
        limit = parse_http_date(headers.get("If-Unmodified-Since"))
        holds = limit is None or modified is None or modified <= limit
    if not holds:
        raise Refusal(412, "PreconditionFailed", "At least one of the pre-conditions you specified did not hold.")
    if "If-None-Match" in headers:
        return _names(headers["If-None-Match"].replace("W/", ""), etag)
    limit = parse_http_date(headers.get("If-Modified-Since"))
    return limit is not None and modified is not None and modified <= limit


def _names(tags: str, etag: str | None) -> bool:
    return not {"*", etag and etag.strip('"')}.isdisjoint(tag.strip().strip('"') for tag in tags.split(","))


def bounds_in(headers: Mapping[str, str]) -> tuple[int, int | None] | None:
    """As those of a slice. As in S3, several ranges and a malformed one ask for the whole object."""
    match = _RANGE.fullmatch(headers.get("Range", "").strip())
    if not match or not (match[1] or match[2]):
        return None
    if not match[1]:
        return (-int(match[2]), None) if int(match[2]) else (0, 0)
    start, stop = int(match[1]), int(match[2]) + 1 if match[2] else None
    return None if stop is not None and stop <= start else (start, stop)


def span_of(headers: Mapping[str, str], size: int, etag: str | None, modified: int | None) -> tuple[int, int] | None:
    """The start and the stop of a 206, or None for the whole object. A Refusal if it is 416."""
    bounds, wanted = bounds_in(headers), headers.get("If-Range")
    holds = wanted is None or wanted.strip() == etag or (modified is not None and parse_http_date(wanted) == modified)
    if bounds is None or not holds or (bounds[0] < 0 and not size):
        return None
    start, stop, _ = slice(*bounds).indices(size)
    if start >= stop:
        raise Refusal(
            416, "InvalidRange", "The requested range is not satisfiable.", {"Content-Range": f"bytes */{size}"}
        )
    return start, stop
