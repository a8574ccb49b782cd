"""Files on a web server, read-only.

A file is the bytes that the server sends when asked for `Accept-Encoding: identity`. Nothing is decoded: if it sends
gzip all the same, then the size, whole reads and ranges are all of the gzip stream.

No precondition is sent. Servers refuse or ignore If-Match too often to rely on, and every reply is compared anyway.
"""

import contextlib
import hashlib
import re
import time
from collections.abc import Iterator, Mapping
from typing import NamedTuple
from urllib.parse import unquote

from warmfs.core.abilities import Ability
from warmfs.core.errors import (
    Error,
    InvalidArgumentError,
    NotDirectoryError,
    NotFoundError,
    ThrottledError,
    UnavailableError,
    UnsupportedError,
)
from warmfs.core.file_info import FileInfo
from warmfs.fs_plugins._transport.memo import Memo
from warmfs.fs_plugins._transport.parser import content_length
from warmfs.fs_plugins._transport.replies import (
    parse_content_range,
    parse_http_date,
    range_reply,
    status_error,
    whole_reply,
)
from warmfs.fs_plugins._transport.routes import Address
from warmfs.fs_plugins._transport.transport import Response, Transport, clean_headers
from warmfs.fs_plugins.http.index_page import IndexPage, read_index
from warmfs.fs_plugins.http.logins import Cookies, netrc_logins
from warmfs.fs_plugins.http.urls import Target, follow, parse_target, without_secrets
from warmfs.registry import options as typed_options
from warmfs.registry.appending import look_up
from warmfs.registry.options import option
from warmfs.registry.plugin import FileSystem, Reply
from warmfs.registry.retry import Context

MAX_REDIRECTS = 10
_SETTLED_AFTER = 2  # a younger whole-second mtime may yet be shared by another write
_REDIRECTS = (301, 302, 303, 307, 308)
_ANSWERS = (200, 203, 204, 206, 416)
_HEAD_REFUSED = (400, 401, 403, 405, 501)  # a presigned URL is signed for GET alone
_OWN_HEADERS = ("range", "if-range", "content-length", "transfer-encoding")
_SIGNED = re.compile(r"[?&](sig|(x-amz-|x-goog-)?signature)=", re.I)  # a store refuses a second proof
_MTIME_ETAG = re.compile(r'"([0-9a-f]{8})-[0-9a-f]{1,16}"')  # nginx's: the mtime and the size


class _Marks(NamedTuple):
    version: str | None
    validator: str | None
    mtime: float | None


class HttpFileSystem(FileSystem):
    """The http and https schemes. No name is ever guessed here, since a GET can have effects."""

    abilities = Ability.IDENTITY

    class Options(typed_options.Options):
        headers: Mapping[str, str] = option(
            {},
            description="Headers for every request, such as Authorization. A redirect to another origin drops them.",
            per_file=True,
            secret=True,
        )
        ca_bundle: str | None = option(
            None, description="A PEM file of the certificate authorities to trust, in place of the system's."
        )

    def __init__(self, scheme: str, options: Options, context: Context) -> None:
        super().__init__(scheme, options, context)
        self._headers = _checked_headers(options.headers)
        self._transport = Transport(context, ca_bundle=options.ca_bundle)
        self._redirected = Memo[tuple[str, str], Target]()  # by path and version
        self._logins, self._cookies = netrc_logins(), Cookies()

    def stat(self, path: str) -> FileInfo:
        with self._resolve("HEAD", path, {})[0] as response:
            if response.status not in (*_ANSWERS, *_HEAD_REFUSED):
                raise status_error(response.status, headers=response.headers)
            size = content_length(response.headers)
            # Servers give 0 for a body that they have not made, and may encode a whole file but not its ranges.
            if response.status == 200 and size and not _encoding(response):
                return FileInfo(size=size, **_marks(response)._asdict())
        with self._read(path, 0, 1, None, for_bytes=False) as reply:
            return reply.info

    def stream(
        self, path: str, offset: int, size: int, *, version: str | None = None
    ) -> contextlib.AbstractContextManager[Reply]:
        return self._read(path, offset, size, version, for_bytes=True)

    @contextlib.contextmanager
    def stream_tail(self, path: str, size: int) -> Iterator[Reply]:
        with self._get(path, {"Range": f"bytes=-{size}"}, None) as response:
            yield range_reply(response, 0, **_marks(response)._asdict())

    def scandir(self, path: str, *, prefix: str = "") -> Iterator[tuple[str, FileInfo]]:
        """A folder is a URL that, with a final slash, gives an HTML page. The page does not give sizes."""
        if "?" in path or "#" in path:
            raise UnsupportedError("a URL with a query or a fragment cannot be listed")
        folder = path.removesuffix("/") + "/"
        try:
            yield from self._index(folder).entries.items()
            return
        except FileNotFoundError:
            pass
        if path != folder and look_up(self, path):
            raise NotDirectoryError("it is a file")
        # A server that makes no index pages says 404 too, so it takes the page above to show that nothing is there.
        if self._is_absent_from_parent(folder):
            raise NotFoundError("no such folder")
        raise UnsupportedError("the server has no index page for this folder (HTTP 404)")

    def _is_absent_from_parent(self, folder: str) -> bool:
        parent, _, name = folder[:-1].rpartition("/")
        try:
            above = self._index(f"{parent}/") if parent else None
        except (FileNotFoundError, NotADirectoryError, UnsupportedError):
            return False
        return above is not None and above.is_generated and unquote(name) not in map(unquote, above.entries)

    def _index(self, path: str) -> IndexPage:
        def attempt() -> IndexPage:
            response, found_at = self._resolve("GET", path, {})
            with response:
                return read_index(response, parse_target(self._url_scheme, path), found_at)

        return self.retry(attempt)

    def close(self) -> None:
        self._transport.close()

    def redact(self, path: str) -> str:
        return without_secrets(self._url_scheme, path)

    def identity(self, path: str) -> str:
        # The URL may hold a password or a signature, and a redirect may lead to any host that has a login.
        return ascii((path, sorted(self._headers.items()), *sorted(self._logins.items()))) + self._cookies.mark

    @property
    def store_id(self) -> str:
        # Headers may select the content, or say who is asking.
        return hashlib.sha256(ascii((self._url_scheme, sorted(self._headers.items()))).encode()).hexdigest()

    @property
    def _url_scheme(self) -> str:
        return "http" if self.scheme == "http" else "https"

    @contextlib.contextmanager
    def _read(self, path: str, offset: int, size: int, version: str | None, *, for_bytes: bool) -> Iterator[Reply]:
        with self._get(path, {"Range": f"bytes={offset}-{offset + size - 1}"}, version) as response:
            marks = _marks(response)
            if not _is_unclear(response, offset):
                reply = range_reply(response, offset, **marks._asdict())
                # With nothing to compare, two ranges could be of two different bodies.
                if marks.validator or not for_bytes or not _is_part(response):
                    yield reply
                    return
        with self._get(path, {}, version) as response:
            if response.status == 416 or _is_part(response):
                raise UnavailableError(f"the server answered HTTP {response.status} when asked for the whole file")
            yield whole_reply(response, **_marks(response)._asdict())

    def _get(self, path: str, headers: dict[str, str], version: str | None) -> Response:
        """An answer from where this version was last found or, failing that, from wherever the path leads now.

        A read with no version starts from the path, so that it sees a link that was moved or revoked.
        """
        if version is not None and (target := self._redirected.get((path, version))):
            try:
                response = self._send("GET", parse_target(self._url_scheme, path), target, headers)
            except OSError:
                self._redirected.discard((path, version))
                raise
            if response.status in _ANSWERS:
                return response
            response.close()  # most likely its signature has expired
            if isinstance(error := status_error(response.status, headers=response.headers), ThrottledError):
                raise error
            self._redirected.discard((path, version))
        response, _ = self._resolve("GET", path, headers)
        if response.status not in _ANSWERS:
            response.close()
            raise status_error(response.status, headers=response.headers)  # not the body, which may quote a signature
        return response

    def _resolve(self, method: str, path: str, headers: dict[str, str]) -> tuple[Response, Target]:
        start = target = parse_target(self._url_scheme, path)
        for _ in range(MAX_REDIRECTS + 1):
            response = self._send(method, start, target, headers)
            if response.status not in _REDIRECTS or not response.headers.get("location"):
                if target is not start and response.status in _ANSWERS and (version := _marks(response).version):
                    self._redirected.put((path, version), target)
                return response, target
            response.close()
            target = follow(target, response.headers["location"])
        raise Error(f"the server redirects more than the limit of {MAX_REDIRECTS} times")

    def _send(self, method: str, start: Target, target: Target, headers: dict[str, str]) -> Response:
        authorization = target.authorization
        if _may_see_credentials(start.address, target.address):
            headers, authorization = self._headers | headers, authorization or start.authorization
        is_downgrade = (start.address.scheme, target.address.scheme) == ("https", "http")
        if not (authorization or "Authorization" in headers or is_downgrade or _SIGNED.search(target.query)):
            authorization = self._logins.get(target.address.host)
        if authorization:
            headers = headers | {"Authorization": authorization}
        if cookies := self._cookies.header_for(start.authorization, target, headers.get("Cookie")):
            headers = headers | {"Cookie": cookies}
        response = self._transport.request(method, target.url, headers)
        if lines := response.headers.get("set-cookie"):
            self._cookies.keep(start.authorization, target, lines.split("\n"))
        return response


def _checked_headers(given: Mapping[str, str]) -> dict[str, str]:
    headers = {name.title(): value for name, value in clean_headers(given).items()}
    for name in headers:
        if name.lower() in _OWN_HEADERS:
            raise InvalidArgumentError(f"option 'headers' cannot hold {name}, which warmfs sets itself")
    headers.pop("Accept-Encoding", None)  # copied from a browser, it would turn every file into gzip
    return headers


def _may_see_credentials(start: Address, target: Address) -> bool:
    """True for the same origin, and for its move from http to https on the standard ports."""
    return target == start or (start == ("http", target.host, 80) and target == ("https", start.host, 443))


def _encoding(response: Response) -> str:
    encoding = response.headers.get("content-encoding", "").lower()
    return "" if encoding == "identity" else encoding


def _is_part(response: Response) -> bool:
    span = parse_content_range(response.headers.get("content-range"))
    if span is None or response.status == 416:
        return response.status == 206
    return span != (0, span.size, span.size) and (response.length is None or response.length != span.size)


def _is_unclear(response: Response, offset: int) -> bool:
    """Whether only a request for the whole file can show what this answer to a range means."""
    if response.status == 416:  # an empty file, or a server that refuses ranges
        return offset == 0 and parse_content_range(response.headers.get("content-range")) is None
    if response.status == 206 and _encoding(response):  # a range of the gzip stream, or a range that was then gzipped
        span = parse_content_range(response.headers.get("content-range"))
        return span is None or response.length != (span.stop or 0) - (span.start or 0)
    return False


def _marks(response: Response) -> _Marks:
    headers = response.headers
    etag, mtime = headers.get("etag"), parse_http_date(headers.get("last-modified"))
    if response.status == 416:  # its headers may be those of an error page
        return _Marks(None, None, None)
    if etag:
        validator = etag
        settled = not etag.startswith(("W/", "w/"))
        if settled and (stamp := _MTIME_ETAG.fullmatch(etag)) and mtime in (None, int(stamp[1], 16)):
            settled = (parse_http_date(headers.get("date")) or time.time()) - int(stamp[1], 16) >= _SETTLED_AFTER
    elif mtime is not None:
        validator = f"modified {mtime:.0f}"
        now = parse_http_date(headers.get("date"))
        settled = now is not None and now - mtime >= _SETTLED_AFTER
    else:
        return _Marks(None, None, None)
    if encoding := _encoding(response):  # some servers give both forms one ETag
        validator += f" {encoding}"
    return _Marks(validator if settled else None, validator, mtime)
