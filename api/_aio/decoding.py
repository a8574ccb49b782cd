"""The async files that decompress or decode what they read."""

import codecs
import functools
import io
import os
import re
from collections.abc import Callable
from typing import Any, BinaryIO

from warmfs._aio import loops
from warmfs._aio.file import AsyncFile
from warmfs._aio.offload import Call
from warmfs._files.modes import Mode
from warmfs._files.positions import read_limit, seek_target, size_limit
from warmfs.core.file_info import LARGEST_FILE
from warmfs.core.sync.completion import Completion

_TEXT_PIECE = 2**16
_DECOMPRESSED_PIECE = 2**18


class _BufferedReader(AsyncFile):
    """Reads bytes or text that come a piece at a time from the start. A call that is cancelled loses nothing."""

    def __init__(self, name: str, mode: str, empty: Any, line_end: Any) -> None:
        super().__init__(name, mode)
        self._empty, self._find_line_end = empty, re.compile(line_end).search
        self._restart()

    async def _next_piece(self) -> Any:
        """Empty only at the end."""
        raise NotImplementedError

    async def _rewind(self) -> None:
        """It must not wait, so that it cannot be cancelled half way."""
        raise NotImplementedError

    async def read(self, size: int | None = -1, /) -> Any:
        self._check_open()
        await loops.take_turns()
        wanted = LARGEST_FILE if (limit := read_limit(size)) is None else limit
        await self._fill(wanted, lambda _: False)
        return self._take(wanted)

    async def readline(self, size: int | None = -1, /) -> Any:
        self._check_open()
        await loops.take_turns()
        wanted = LARGEST_FILE if (limit := size_limit(size)) is None else limit
        while not (found := self._find_line_end(self._buffer, self._at)) and await self._fill(
            wanted, self._find_line_end
        ):
            pass
        return self._take(min(found.end() - self._at, wanted) if found else wanted)

    async def seek(self, offset: int, whence: int = os.SEEK_SET, /) -> int:
        position = self.tell()
        if whence == os.SEEK_END:
            await self._skip_to(LARGEST_FILE)
        target = seek_target(self.name, offset, whence, position, self.tell())
        if target < self._start:
            await self._rewind()
            self._restart()
        await self._skip_to(target)
        return self.tell()

    def tell(self) -> int:
        self._check_open()
        return self._start + self._at

    def _restart(self) -> None:
        self._buffer = self._empty
        self._start = self._at = 0  # the buffer's position in the file, and the reader's in the buffer

    def _take(self, size: int) -> Any:
        data = self._buffer[self._at : self._at + size]
        self._at += len(data)
        return data

    async def _fill(self, wanted: int, is_enough: Callable[[Any], object]) -> bool:
        """Buffers `wanted` unread items, or up to a piece that is enough. False if it added nothing."""
        pieces, unread, last = [], len(self._buffer) - self._at, self._buffer[-1:]
        try:
            while unread < wanted and (piece := await self._next_piece()):
                pieces.append(piece)
                if is_enough(last + piece):  # a line end may lie across two
                    break
                unread, last = unread + len(piece), piece[-1:]
        finally:
            if pieces:
                self._buffer = self._empty.join([self._buffer[self._at :], *pieces])
                self._start, self._at = self._start + self._at, 0
        return bool(pieces)

    async def _skip_to(self, target: int) -> None:
        while True:
            self._at = min(target - self._start, len(self._buffer))
            if self._start + self._at == target or not await self._fill(1, bool):
                return


class DecompressedReader(_BufferedReader):
    """Reads the plain file object on a thread, since decompressing would hold up the loop."""

    def __init__(self, file: BinaryIO) -> None:
        super().__init__(file.name, "rb", b"", b"\n")
        self._file = file
        self._last: Completion[Any] | None = None  # each call on `_file` waits for the one before
        self._piece: Call[bytes] | None = None  # asked for, and not yet taken
        self._must_rewind = False

    async def close(self) -> None:
        if not self.closed:
            self.closed = True
            Call(self._file.close, self.name, self._last)

    async def _next_piece(self) -> bytes:
        if not (call := self._piece):
            read, self._must_rewind = functools.partial(self._read, self._must_rewind), False
            call = self._last = self._piece = Call(read, self.name, self._last)
        try:
            piece = await call.outcome()
        except Exception:
            self._piece = None
            raise
        self._piece = None
        return piece

    async def _rewind(self) -> None:
        self._piece, self._must_rewind = None, True

    def _read(self, from_the_start: bool) -> bytes:
        if from_the_start:
            self._file.seek(0)
        return self._file.read1(_DECOMPRESSED_PIECE)  # type: ignore[attr-defined, no-any-return]


class TextReader(_BufferedReader):
    """Its positions count characters."""

    def __init__(self, below: AsyncFile, mode: Mode) -> None:
        super().__init__(below.name, "r", "", "\r\n?|\n" if mode.newline == "" else mode.newline or "\n")
        self._below = below
        self._decoder: Any = codecs.getincrementaldecoder(str(mode.encoding))(mode.errors or "strict")
        if not mode.newline:
            self._decoder = io.IncrementalNewlineDecoder(self._decoder, translate=mode.newline is None)

    async def close(self) -> None:
        self.closed = True
        await self._below.close()

    async def _next_piece(self) -> Any:
        while True:
            data = await self._below.read(_TEXT_PIECE)
            if (text := self._decoder.decode(data, not data)) or not data:
                return text

    async def _rewind(self) -> None:
        await self._below.seek(0)
        self._decoder.reset()
