"""Turns a plugin's replies into the exact bytes of one range of one version."""

import zlib
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager

from warmfs.core.errors import (
    DataLossError,
    FileChangedError,
    IsDirectoryError,
    NotDirectoryError,
    NotFoundError,
    OutOfRangeError,
    ThrottledError,
    UnavailableError,
    kind_of,
)
from warmfs.core.file_info import LARGEST_FILE, FileInfo, is_unmarked, same_file
from warmfs.core.process import signals
from warmfs.core.source import FileKey, Reason
from warmfs.registry.dispatch.plugin_handle import PluginHandle
from warmfs.registry.plugin import FileSystem, Reply
from warmfs.registry.retry import Attempts, Label

CHANGED = "the file was replaced or removed while it was being read; open it again"
_SKIP_BUFFER = 2**18

ReadInto = Callable[[memoryview], int]


class ResumingBody:
    """A `Body` that checks every reply's range and version, and asks for the rest when one ends early."""

    info: FileInfo

    def __init__(
        self,
        handle: PluginHandle,
        key: FileKey,
        offset: int,
        size: int,
        known: FileInfo | None,
        reason: Reason,
        queued_at: float,
    ) -> None:
        self._tail, offset = -min(offset, 0), max(offset, 0)
        self.position = offset
        self.whole = False
        self.latency = 0.0
        self.streamed = True
        self._handle, self._path, self._uri = handle, key.path, key.label
        self.end: int | None = offset + size  # None: to the end of a file of unknown size
        self._known = known
        self.reason = reason
        self._attempts = Attempts(handle.context, Label("read", key.label, key.host, reason == "guess"), queued_at)
        self._open_reply: AbstractContextManager[Reply] | None = None
        self._read: ReadInto | None = None  # of the open reply
        self._reply_start: int | None = None  # where the open or last reply took over
        self._reply_is_whole = False
        self._checksum: int | None = None  # of the bytes so far, when nothing else could show a change

    def connect(self) -> None:
        self._handle.call(lambda: self._try(self._connect), self._path, self._uri)

    def readinto(self, view: memoryview) -> int:
        self._attempts.began = self._attempts.now()  # time that the body spent paused is not the store's silence
        return self._handle.call(lambda: self._try(self._read_some, view), self._path, self._uri)

    def close(self) -> None:
        self._read = None
        try:
            self._close_reply()
        except Exception as error:  # the bytes are checked already, or not wanted
            if original := signals.raised_by_handler(error):
                raise original from None

    def _enter(self, stream: AbstractContextManager[Reply]) -> Reply:
        self._close_reply()
        reply, self._open_reply = stream.__enter__(), stream
        return reply

    def _close_reply(self) -> None:
        stream, self._open_reply = self._open_reply, None
        if stream is not None:
            stream.__exit__(None, None, None)

    def _try(self, step: Callable[..., int], *args: memoryview) -> int:
        try:
            return step(*args)
        except BaseException as error:
            self.close()
            if not isinstance(error, Exception):
                raise
            signals.pass_on(error)
            if self._known and issubclass(kind_of(error), NotFoundError | IsDirectoryError | NotDirectoryError):
                raise FileChangedError(CHANGED) from None
            self._attempts.fail(error)

    def _read_some(self, view: memoryview) -> int:
        while self.end is None or self.position < self.end:
            if self._read is None:
                self._connect()
            elif count := self._read(view if self.end is None else view[: self.end - self.position]):
                if self._checksum is not None:
                    self._checksum = zlib.crc32(view[:count], self._checksum)
                self.position += count
                self._received(count)
                self._attempts.progressed()
                if self.position == self.end:
                    self.close()  # now, so that the connection is free before anyone can act on these bytes
                return count
            else:
                self._reply_ended()
        self.close()
        return 0

    def _received(self, count: int) -> None:
        self._attempts.recorder.add(("fetched_bytes_total", self._handle.scheme, self.reason), count)
        self._attempts.heard()

    def _reply_ended(self) -> None:
        self.close()
        gave_nothing = self.position == self._reply_start
        if self.info.size is None and (gave_nothing or self._reply_is_whole):
            self.end = self.position
        elif gave_nothing:
            raise UnavailableError(f"the store sent no bytes at offset {self.position}, which is inside the file")

    def _connect(self) -> int:
        size = max(self.end - self.position if self.end is not None else LARGEST_FILE, 1)
        detail = f" bytes {self.position}+{size}"
        try:
            reply = self._attempts.attempt(lambda: self._ask(size))
        except Exception as error:
            self._attempts.count(error, detail)
            raise
        self._attempts.count(None, detail)
        self.latency = self._attempts.now() - self._attempts.began
        self._attempts.recorder.observe("first_byte_seconds", self._handle.scheme, self.latency)
        self._accept(reply)
        return 0

    def _ask(self, size: int) -> Reply:
        plugin, version = self._handle.plugin, self._known.version if self._known else None
        if self._tail and (reply := self._ask_for_tail(plugin)):
            return reply
        try:
            return self._enter(plugin.stream(self._path, self.position, size, version=version))
        except OutOfRangeError:
            return Reply(info=plugin.stat(self._path), offset=self.position, chunks=())

    def _ask_for_tail(self, plugin: FileSystem) -> Reply | None:
        size, self._tail = self._tail, 0
        if type(plugin).stream_tail is FileSystem.stream_tail:
            return None
        try:
            reply = self._enter(plugin.stream_tail(self._path, size))
        except (FileNotFoundError, ThrottledError, TimeoutError):
            raise
        except Exception as error:
            signals.pass_on(error)
            if self._attempts.now() - self._attempts.began >= self._handle.context.timeout:
                raise  # this try has had its time, as when a connection is never accepted
            self._attempts.count(error, " tail")
            return None
        if reply.info.version and reply.info.size and reply.offset == max(reply.info.size - size, 0):
            self.position, self.end = reply.offset, reply.info.size
            return reply
        self._attempts.count(None, " tail")
        self._close_reply()
        return None

    def _accept(self, reply: Reply) -> None:
        read, info, known = reply.readinto or _reader_of(reply.chunks or ()), reply.info, self._known
        if info.is_dir:
            raise IsDirectoryError("it is a folder")
        if reply.offset < 0:
            raise DataLossError(f"the plugin's reply starts at offset {reply.offset}")
        if known and None not in (known.size, info.size) and known.size != info.size:
            raise FileChangedError(CHANGED)
        empty = False
        if is_unmarked(info) and not (known and is_unmarked(known)):
            # A refused range says nothing about the version, so see whether there are bytes to vouch for.
            first = bytearray(1)
            empty = not read(memoryview(first))
            read = read if empty else _after(bytes(first), read)
        if known and not empty and not same_file(known, info):
            raise FileChangedError(CHANGED)
        size = known.size if known and known.size is not None else info.size
        if (empty or reply.offset > self.position) and size is not None and self.position < size:
            raise UnavailableError(f"the store did not send offset {self.position}, which is inside the file")
        if reply.offset > self.position and size is None and not empty:
            raise UnavailableError(f"the store sent offset {reply.offset} when asked for {self.position}")

        if self._reply_start is None:
            self._begin(reply, known or info)
        if size is not None:
            self.end = size if self.end is None else min(self.end, size)
        self._reply_start, self._reply_is_whole = self.position, reply.whole
        if not empty and (self.end is None or self.position < self.end):
            self._skip(read, reply.offset)
        self._read = read

    def _begin(self, reply: Reply, info: FileInfo) -> None:
        self.info = self._known = info
        self.streamed = not isinstance(reply.chunks, tuple | list)
        fits = self.position == 0 and info.size is not None and self.end is not None and info.size <= self.end
        if reply.whole and reply.offset == 0 and not fits:
            self.whole, self.position, self.end = True, 0, None
        if self.position == 0 and reply.whole and info.version is None and info.validator is None:
            self._checksum = 0

    def _skip(self, read: ReadInto, start: int) -> None:
        """Reads past the bytes of a reply that starts too early."""
        left, checksum = self.position - start, 0
        if left <= 0:
            return
        scratch = memoryview(bytearray(min(left, _SKIP_BUFFER)))
        while left and (count := read(scratch[:left])):
            checksum = zlib.crc32(scratch[:count], checksum)
            left -= count
            # Not progress: a server that is always cut short of this point must run out of retries.
            self._received(count)
        if self._checksum is not None and start == 0 and (left or checksum != self._checksum):
            raise FileChangedError(CHANGED)


def _reader_of(chunks: Iterable[bytes]) -> ReadInto:
    remaining, chunk = iter(chunks), memoryview(b"")

    def read(view: memoryview) -> int:
        nonlocal chunk
        while not chunk:
            if (following := next(remaining, None)) is None:
                return 0
            chunk = memoryview(following).cast("B")
        count = min(len(view), len(chunk))
        view[:count], chunk = chunk[:count], chunk[count:]
        return count

    return read


def _after(first: bytes, rest: ReadInto) -> ReadInto:
    start = _reader_of([first])
    return lambda view: start(view) or rest(view)
