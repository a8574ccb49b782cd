"""Reading one HTTP/1.1 response from a connection.

http.client is not used for this: it parses headers as e-mail, which costs more than all the rest of a small request,
its buffered reader holds a lock, and it takes a cut body for a complete one.
"""

import contextlib
import os
import re
from collections.abc import Callable, Mapping
from time import monotonic
from typing import Self

from warmfs.core.errors import ResourceExhaustedError
from warmfs.fs_plugins._transport.connections import Connection

MAX_HEAD = 2**18
_MAX_INTERIM_REPLIES = 16
_MAX_ERROR_TEXT = 2**14
_ERROR_TEXT_SECONDS = 1.0
_MAX_DRAIN = 2**14
_DRAIN_SECONDS = 0.05  # about what a new connection costs

_STATUS_LINE = re.compile(r"HTTP/1\.([01]) +([1-9][0-9][0-9])(?: +(.*))?")
_END_OF_HEAD = re.compile(rb"\n\r?\n")
_LENGTH = re.compile(r"([0-9]{1,19})(?:, *\1)*")
_CHUNK_SIZE = re.compile(rb"([0-9A-Fa-f]{1,16})[ \t]*(?:;.*)?\r?")


class Response:
    """A status, headers and an undecoded body. One thread at a time may use it.

    `headers` has lower-case names, with repeated ones joined by commas. `length` is the body's, if it was announced.
    """

    def __init__(self, connection: Connection, method: str, release: Callable[[Connection], None]) -> None:
        self._connection = connection
        self._release = release
        self._closed = False
        for _ in range(_MAX_INTERIM_REPLIES):
            self._read_head()
            if self.status >= 200:
                break
        else:
            raise connection.broken("it sends only interim replies")
        self._chunked = self._in_chunks = False
        self.length: int | None = None
        if method == "HEAD" or self.status in (204, 304):
            self.length = 0
        elif (coding := self.headers.get("transfer-encoding", "identity").lower()) != "identity":
            if coding != "chunked":
                raise connection.broken("the reply has a Transfer-Encoding other than chunked")
            self._chunked = True
        elif "content-length" in self.headers:
            self.length = content_length(self.headers)
            if self.length is None:
                raise connection.broken("the reply has an invalid Content-Length")
        else:
            self._keep_alive = False
        self._left = 0 if self._chunked else self.length  # of the body or the chunk; None if it runs to the close

    @property
    def may_end_early(self) -> bool:
        """Whether a cut would look like the end of the body: only the close of a plain connection marks that."""
        return self._left is None and self._connection.route.address.scheme == "http"

    def _read_head(self) -> None:
        connection = self._connection
        while not (end := _END_OF_HEAD.search(connection.unread)):
            if not b"HTTP/".startswith(connection.unread[:5]):
                raise connection.broken("the reply is not HTTP")
            if len(connection.unread) > MAX_HEAD:
                raise connection.broken(f"the reply's headers are longer than the limit of {MAX_HEAD} bytes")
            connection.receive_more()
        first, *lines = connection.unread[: end.start()].decode("latin-1").split("\n")
        connection.unread = connection.unread[end.end() :]
        if not (status := _STATUS_LINE.fullmatch(first.rstrip())):
            raise connection.broken("the reply is not HTTP")
        headers: dict[str, str] = {}
        name = ""
        for line in lines:
            if name and line.startswith((" ", "\t")):
                headers[name] += " " + line.strip(" \t\r")
                continue
            name, _, value = line.partition(":")
            name, value = name.rstrip().lower(), value.strip(" \t\r")
            headers[name] = f"{headers[name]}, {value}" if name in headers else value
        self.status, self.reason, self.headers = int(status[2]), status[3] or "", headers
        wish = headers.get("connection", "").lower()
        self._keep_alive = "close" not in wish and (status[1] == "1" or "keep-alive" in wish)

    def readinto(self, view: memoryview) -> int:
        """Stores at least one byte, or returns 0 at the end. ConnectionError if the body is cut."""
        connection = self._connection
        if self._closed:
            raise connection.broken("the response is closed")
        try:
            if self._left == 0 and self._chunked:
                self._start_chunk()
            left = self._left
            if left is None:
                return connection.readinto(view)
            if not left or not view:
                return 0
            count = connection.readinto(view[:left])
            if not count:
                raise connection.broken("it was closed before the body was complete")
            self._left = left - count
            return count
        except BaseException:
            self._closed = True
            connection.close()
            raise

    def _start_chunk(self) -> None:
        connection = self._connection
        surplus = self._in_chunks and connection.read_until(b"\n", MAX_HEAD).rstrip(b"\r")
        if surplus or not (size := _CHUNK_SIZE.fullmatch(connection.read_until(b"\n", MAX_HEAD))):
            raise connection.broken("the reply's chunks are malformed")
        self._in_chunks, self._left = True, int(size[1], 16)
        if not self._left:
            self._chunked = False
            if connection.read_until(b"\n", MAX_HEAD).rstrip(b"\r"):
                self._keep_alive = False  # trailers follow, and nothing needs them

    def read(self, limit: int) -> bytes:
        """The rest of the body. ResourceExhaustedError if that is more than `limit` bytes."""
        data = bytearray()
        view = memoryview(bytearray(min(limit + 1, 2**18, self.length or 2**16)))
        while len(data) + (self._left or 0) <= limit:
            if not (count := self.readinto(view)):
                return bytes(data)
            data += view[:count]
        raise ResourceExhaustedError(f"the reply is longer than the limit of {limit} bytes")

    def error_text(self) -> str:
        """As much of the start of the body as comes promptly. Never raises. It may quote the request's secrets."""
        return self._read_briefly(_MAX_ERROR_TEXT, _ERROR_TEXT_SECONDS).decode(errors="replace")

    def _read_briefly(self, limit: int, seconds: float) -> bytes:
        view, filled = memoryview(bytearray(limit)), 0
        # A forked child may drop a response before it has closed the sockets that are its parent's.
        if not self._closed and self._connection.pid == os.getpid():
            self._connection.timeout = seconds = min(seconds, self._connection.timeout)
            deadline = monotonic() + seconds
            with contextlib.suppress(OSError):
                while filled < limit and monotonic() < deadline and (count := self.readinto(view[filled:])):
                    filled += count
        return bytes(view[:filled])

    def forbid_reuse(self) -> None:
        self._keep_alive = False

    def close(self) -> None:
        """Keeps the connection for another request only if the body is read to its end."""
        if self._keep_alive and (self._left or self._chunked) and (self._left or 0) <= _MAX_DRAIN:
            self._read_briefly(_MAX_DRAIN, _DRAIN_SECONDS)
        if self._closed:
            return
        self._closed, connection = True, self._connection
        if self._keep_alive and self._left == 0 and not (self._chunked or connection.unread or connection.closed):
            self._release(connection)
        else:
            connection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def content_length(headers: Mapping[str, str]) -> int | None:
    """The Content-Length, if there is a valid one."""
    match = _LENGTH.fullmatch(headers.get("content-length", ""))
    return int(match[1]) if match else None
