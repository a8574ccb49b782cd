"""ListObjects, in both versions."""

import base64
import itertools
import re
import secrets
import time
from collections.abc import Iterator, Mapping
from typing import NamedTuple
from urllib.parse import quote

from aiohttp import web

from warmfs._files.version_pin import stat_with_size
from warmfs._loop.offload import in_thread
from warmfs._ops.subtree import TopMissingError
from warmfs._ops.tree import MISSING, Pairs
from warmfs._serve.buckets import Bucket
from warmfs._serve.documents import document, element, etag_of, time_of
from warmfs._serve.refusals import Refusal
from warmfs.core.file_info import FOLDER, FileInfo

PARAMETERS = frozenset(
    (
        "continuation-token",
        "delimiter",
        "encoding-type",
        "fetch-owner",
        "list-type",
        "marker",
        "max-keys",
        "prefix",
        "start-after",
    )
)
_MOST_KEYS = 1000
_MOST_CURSORS = 32

Item = tuple[str, FileInfo | None]  # None for a common prefix


class _Cursor(NamedTuple):
    rest: Iterator[Item]
    left_at: float


class Listings:
    """For one loop. Stores cannot start at a key, so a listing is kept open for its next page, or else begun again."""

    def __init__(self) -> None:
        self._cursors: dict[tuple[str, ...], _Cursor] = {}

    async def page(self, bucket: Bucket, query: Mapping[str, str]) -> web.Response:
        prefix, delimiter = query.get("prefix", ""), query.get("delimiter", "")
        is_second_version, token = query.get("list-type") == "2", query.get("continuation-token", "")
        if query.get("encoding-type", "url") != "url" or not re.fullmatch(r"[0-9]{1,10}", query.get("max-keys", "0")):
            raise Refusal(400, "InvalidArgument", "max-keys must be a whole number, and encoding-type must be url.")
        most = min(int(query.get("max-keys", _MOST_KEYS)), _MOST_KEYS)
        start = query.get("start-after" if is_second_version else "marker", "")
        after = _key_in(token) if token else start
        listing = bucket.name, prefix, delimiter
        cursor = self._cursors.pop((*listing, token or after), None)
        # A bare marker may be that of another client, who must not get an old listing.
        if cursor and not token and time.monotonic() > cursor.left_at + bucket.top.options.stat_max_age:
            cursor = None
        rest = cursor.rest if cursor else (item for item in _items(bucket, prefix, delimiter, after) if item[0] > after)
        items = await in_thread(lambda: _take(bucket, rest, most and most + 1), bucket.top.address)
        page, following = items[:most], items[most:]
        last = page[-1][0] if following else ""
        next_token = _token_for(last) if following and is_second_version else ""
        if following:
            self._cursors[(*listing, next_token or last)] = _Cursor(_Resumed(following, rest), time.monotonic())
            if len(self._cursors) > _MOST_CURSORS:
                del self._cursors[next(iter(self._cursors))]

        def name(tag: str, text: str) -> str:
            return element(tag, quote(text, errors="surrogateescape") if "encoding-type" in query else text)

        parts = [element("Name", bucket.name), name("Prefix", prefix), element("MaxKeys", most)]
        parts += [name("Delimiter", delimiter)] * bool(delimiter)
        parts += [element("EncodingType", "url")] * ("encoding-type" in query)
        parts.append(element("IsTruncated", str(bool(following)).lower()))
        if is_second_version:
            parts += [element("KeyCount", len(page)), *[name("StartAfter", start)] * bool(start)]
            parts += [
                element(tag, text)
                for tag, text in (("ContinuationToken", token), ("NextContinuationToken", next_token))
                if text
            ]
        else:
            parts += [name("Marker", start), *[name("NextMarker", last)] * bool(following)]
        parts += [f"<Contents>{name('Key', key)}{_facts(info)}</Contents>" for key, info in page if info]
        parts += [f"<CommonPrefixes>{name('Prefix', key)}</CommonPrefixes>" for key, info in page if not info]
        return document("ListBucketResult", "".join(parts))


class _Resumed(Iterator[Item]):
    """Unlike a chain of chains, it does not grow deeper with each page."""

    def __init__(self, first: list[Item], rest: Iterator[Item]) -> None:
        self._first = first
        self._rest: Iterator[Item] = rest._rest if isinstance(rest, _Resumed) else rest

    def __next__(self) -> Item:
        return self._first.pop(0) if self._first else next(self._rest)


def _take(bucket: Bucket, items: Iterator[Item], count: int) -> list[Item]:
    if not (taken := list(itertools.islice(items, count))):
        try:
            bucket.require_top()
        except TopMissingError:
            raise Refusal(404, "NoSuchBucket", "The folder behind this bucket does not exist.") from None
    bucket.expect(key for key, info in taken if info and not info.is_dir)
    return taken


def _items(bucket: Bucket, prefix: str, delimiter: str, after: str) -> Iterator[Item]:
    folder = prefix[: prefix.rfind("/") + 1]
    rest, keys = prefix.removeprefix(folder), iter(list[tuple[str, FileInfo]]())
    try:
        if not folder or (bucket.admits(folder) and not bucket.leads_outside(folder)):
            keys = _begun(_level(bucket, folder, rest) if delimiter == "/" else _all_below(bucket, folder, rest, after))
    except MISSING:
        return
    previous = None
    for key, info in keys:
        head, found, _ = key[len(prefix) :].partition(delimiter) if delimiter else ("", "", "")
        if not found:
            yield key, info
        elif (common := prefix + head + found) != previous:
            yield (previous := common), None


def _begun(keys: Pairs) -> Pairs:
    """Only before its first key may a listing's failure mean that the folder is missing."""
    return itertools.chain(list(itertools.islice(keys, 1)), keys)


def _level(bucket: Bucket, folder: str, prefix: str) -> Pairs:
    """A folder's own keys. An empty one has a marker."""
    is_empty = True
    for key, info in bucket.children_in_order(folder, prefix):
        if bucket.lists(key, info):
            try:
                sized = _with_size(bucket, key, info)
            except MISSING:  # a dead link of an index page
                continue
            is_empty = False
            yield key, sized
    if is_empty and folder and not prefix:
        yield folder, FOLDER


def _all_below(bucket: Bucket, folder: str, prefix: str, after: str) -> Pairs:
    if (keys := bucket.flat(folder, prefix)) is not None:
        yield from (pair for pair in keys if pair[0] and bucket.lists(*pair))
        return
    for key, info in _level(bucket, folder, prefix):
        if not info.is_dir or key == folder:
            yield key, info
        elif key > after or after.startswith(key):
            try:
                below = _begun(_all_below(bucket, key, "", after))
            except MISSING:  # it has vanished since it was listed
                continue
            yield from below


def _with_size(bucket: Bucket, key: str, info: FileInfo) -> FileInfo:
    """Clients trust a listed size, and an index page gives none."""
    return info if info.size is not None else stat_with_size(bucket.locate.runtime, bucket.file(key))


def has_marker(bucket: Bucket, folder: str) -> bool:
    return next(_items(bucket, folder, "", ""), ("", None))[0] == folder


def _facts(info: FileInfo) -> str:
    moment = time.strftime("%Y-%m-%dT%H:%M:%S.000Z", time.gmtime(time_of(info)))
    fields = {"LastModified": moment, "ETag": etag_of(info), "Size": info.size, "StorageClass": "STANDARD"}
    return "".join(element(name, value) for name, value in fields.items() if value is not None)


def _token_for(key: str) -> str:
    return f"{secrets.token_hex(8)}.{base64.urlsafe_b64encode(key.encode()).decode()}"


def _key_in(token: str) -> str:
    try:
        if key := base64.urlsafe_b64decode(token.split(".")[1]).decode():
            return key
    except (IndexError, ValueError):
        pass
    raise Refusal(400, "InvalidArgument", "The continuation token provided is incorrect.")
