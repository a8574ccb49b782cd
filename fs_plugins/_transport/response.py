"""Reading one HTTP/1.1 response from a connection."""

import contextlib
import os
from collections.abc import Callable
from time import monotonic
from typing import Self

from warmfs.core.errors import ResourceExhaustedError
from warmfs.fs_plugins._transport.connections import Connection
from warmfs.fs_plugins._transport.parser import ProtocolError, ReplyParser

_MAX_ERROR_TEXT = 2**14
_ERROR_TEXT_SECONDS = 1.0
_MAX_DRAIN = 2**14
_DRAIN_SECONDS = 0.05  # about what a new connection costs


class Response:
    """A status, headers and an undecoded body, as in `Head`. One thread at a time may use it."""

    def __init__(self, connection: Connection, method: str, release: Callable[[Connection], None]) -> None:
        self._connection = connection
        self._release = release
        self._closed = False
        self._parser = parser = ReplyParser(method)
        head = None
        try:
            while head is None:
                parser.feed(connection.receive())
                head = parser.head()
        except ProtocolError as error:
            raise connection.broken(str(error)) from None
        self.status, self.headers, self.length = head

    @property
    def may_end_early(self) -> bool:
        """Whether a cut would look like the end of the body: only the close of a plain connection marks that."""
        return self._parser.runs_to_close and self._connection.route.address.scheme == "http"

    def readinto(self, view: memoryview) -> int:
        """Stores at least one byte, or returns 0 at the end. ConnectionError if the body is cut."""
        connection, parser = self._connection, self._parser
        if self._closed:
            raise connection.broken("the response is closed")
        try:
            while (expected := parser.expected()) is None:
                parser.feed(connection.receive())
            filled, view = parser.take(view), view[:expected]
            if filled == len(view):
                return filled
            count = connection.readinto(view, filled)
            if not count and not parser.runs_to_close:
                raise connection.broken("it was closed before the body was complete")
            parser.advance(count - filled)
            return count
        except BaseException as error:
            self._closed = True
            connection.close()
            if isinstance(error, ProtocolError):
                raise connection.broken(str(error)) from None
            raise

    def read(self, limit: int) -> bytes:
        """The rest of the body. ResourceExhaustedError if that is more than `limit` bytes."""
        data, parser = bytearray(), self._parser
        view = memoryview(bytearray(min(limit + 1, 2**18, self.length or 2**16)))
        while len(data) + (0 if parser.runs_to_close else parser.least_left) <= limit:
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
        self._parser.keep_alive = False

    def close(self) -> None:
        """Keeps the connection for another request only if the body is read to its end."""
        connection, parser = self._connection, self._parser
        if not parser.ended and parser.keep_alive and parser.least_left <= _MAX_DRAIN:
            self._read_briefly(_MAX_DRAIN, _DRAIN_SECONDS)
        if self._closed:
            return
        self._closed = True
        if parser.keep_alive and parser.ended and not (parser.has_surplus or connection.closed):
            self._release(connection)
        else:
            connection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
