"""Parses one HTTP/1.1 reply from the bytes that it is fed. It does no I/O.

http.client is not used for this: it parses headers as e-mail, which costs more than all the rest of a small request,
its buffered reader holds a lock, and it takes a cut body for a complete one.
"""

import re
import sys
from collections.abc import Mapping
from typing import NamedTuple

MAX_HEAD = 2**18
UNTIL_CLOSE = sys.maxsize  # the length of a body that only the close of the connection ends
_MAX_INTERIM_REPLIES = 16

_STATUS_LINE = re.compile(r"HTTP/1\.([01]) +([1-9][0-9][0-9])(?: .*)?")
_END_OF_HEAD = re.compile(rb"\n\r?\n")
_PLAIN_FIELD = re.compile(r"\n([0-9A-Za-z-]+): ([!-~](?:[ -~]*[!-~])?)\r(?![^\n])")
_LENGTH = re.compile(r"([0-9]{1,19})(?:[ \t]*,[ \t]*\1)*")
_CHUNK_SIZE = re.compile(rb"([0-9A-Fa-f]{1,16})[ \t]*(?:;.*)?\r?")


class ProtocolError(Exception):
    """The bytes are no valid reply."""


class Head(NamedTuple):
    status: int
    headers: dict[str, str]  # names in lower case; repeated ones are joined by commas, and cookies by line feeds
    length: int | None  # of the body, if it was announced


class ReplyParser:
    """Call `head` until it gives one, and then `expected` until it gives 0. None from either asks for a `feed`.

    So that a body is not copied twice, the caller may receive the bytes that `expected` announces itself, once `take`
    has no more, and report them to `advance`.
    """

    __slots__ = ("_chunk_ended", "_chunked", "_interim", "_left", "_method", "_unread", "keep_alive", "runs_to_close")

    def __init__(self, method: str) -> None:
        self._method = method
        self._unread = b""
        self._interim = 0
        self._left = 0  # of the body, or of its current chunk
        self._chunked = False  # more chunks follow
        self._chunk_ended = False  # the line end after a chunk's bytes comes next
        self.keep_alive = self.runs_to_close = False

    def feed(self, data: bytes) -> None:
        self._unread += data

    def head(self) -> Head | None:
        """The final reply's head. Interim replies are skipped."""
        while end := _END_OF_HEAD.search(self._unread):
            first, line_feed, fields = self._unread[: end.start()].decode("latin-1").partition("\n")
            self._unread = self._unread[end.end() :]
            if not (line := _STATUS_LINE.fullmatch(first.rstrip())):
                raise ProtocolError("the reply is not HTTP")
            if (status := int(line[2])) >= 200:
                headers = _headers(line_feed + fields)
                wish = headers.get("connection", "").lower()
                self.keep_alive = "close" not in wish and (line[1] == "1" or "keep-alive" in wish)
                return Head(status, headers, self._frame_body(status, headers))
            self._interim += 1
            if self._interim >= _MAX_INTERIM_REPLIES:
                raise ProtocolError("it sends only interim replies")
        if not b"HTTP/".startswith(self._unread[:5]):
            raise ProtocolError("the reply is not HTTP")
        if len(self._unread) > MAX_HEAD:
            raise ProtocolError(f"the reply's headers are longer than the limit of {MAX_HEAD} bytes")
        return None

    def expected(self) -> int | None:
        """How many of the next bytes are the body's own. 0 at its end."""
        while self._chunked and not self._left:
            if not self._next_chunk():
                return None
        return self._left

    def take(self, view: memoryview) -> int:
        """Moves bytes of the body that were fed into `view`, and counts them."""
        if count := min(len(view), len(self._unread), self._left):
            view[:count], self._unread = self._unread[:count], self._unread[count:]
            self._left -= count
        return count

    def advance(self, count: int) -> None:
        self._left -= count

    @property
    def least_left(self) -> int:
        """How many more bytes the body is known to have."""
        return self._left

    @property
    def ended(self) -> bool:
        return not (self._left or self._chunked)

    @property
    def has_surplus(self) -> bool:
        """Once the body has ended: whether bytes followed it."""
        return bool(self._unread)

    def _frame_body(self, status: int, headers: Mapping[str, str]) -> int | None:
        if self._method == "HEAD" or status in (204, 304):
            return 0
        if (coding := headers.get("transfer-encoding", "identity").lower()) != "identity":
            if coding != "chunked":
                raise ProtocolError("the reply has a Transfer-Encoding other than chunked")
            self._chunked = True
            return None
        if "content-length" not in headers:
            self._left, self.runs_to_close, self.keep_alive = UNTIL_CLOSE, True, False
            return None
        if (length := content_length(headers)) is None:
            raise ProtocolError("the reply has an invalid Content-Length")
        self._left = length
        return length

    def _next_chunk(self) -> bool:
        """Consumes the lines before a chunk's bytes, or after the last. False if they have not all arrived."""
        wanted = 1 + self._chunk_ended
        *lines, rest = self._unread.split(b"\n", wanted)
        if self._chunk_ended and lines and lines[0].rstrip(b"\r"):
            raise ProtocolError("the reply's chunks are malformed")
        if len(lines) < wanted:
            return self._wait_for_line()
        if not (match := _CHUNK_SIZE.fullmatch(lines[-1])):
            raise ProtocolError("the reply's chunks are malformed")
        if not (size := int(match[1], 16)):
            trailer, found, rest = rest.partition(b"\n")
            if not found:
                return self._wait_for_line()
            self._chunked = False
            self.keep_alive &= not trailer.rstrip(b"\r")  # nothing needs trailers, so they are left unread
        self._unread, self._left, self._chunk_ended = rest, size, True
        return True

    def _wait_for_line(self) -> bool:
        if len(self._unread) > MAX_HEAD:
            raise ProtocolError(f"the reply has a header longer than the limit of {MAX_HEAD} bytes")
        return False


def _headers(text: str) -> dict[str, str]:
    """`text` has a line feed before each line."""
    headers = {name.lower(): value for name, value in _PLAIN_FIELD.findall(text)}
    return headers if len(headers) == text.count("\n") else _unusual_headers(text.split("\n")[1:])


def _unusual_headers(lines: list[str]) -> dict[str, str]:
    """Some are repeated, folded, empty or oddly spaced."""
    headers: dict[str, str] = {}
    name = ""
    for line in lines:
        if name and line[:1] in " \t":
            headers[name] = (headers[name] + " " + line.strip(" \t\r")).strip(" ")
            continue
        name, _, value = line.partition(":")
        name, value = name.rstrip().lower(), value.strip(" \t\r")
        if name in headers:
            value = headers[name] + ("\n" if name == "set-cookie" else ", ") + value
        headers[name] = value
    return headers


def content_length(headers: Mapping[str, str]) -> int | None:
    """The Content-Length, if there is a valid one."""
    match = _LENGTH.fullmatch(headers.get("content-length", ""))
    return int(match[1]) if match else None
