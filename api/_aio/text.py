"""The async file that decodes what it reads."""

import contextlib
import io
import os
from collections.abc import Callable, Iterator
from typing import Any

from warmfs._aio.file import AsyncFile
from warmfs._files.modes import Mode
from warmfs._files.positions import read_limit, size_limit
from warmfs._loop import loops, strings
from warmfs.core.errors import InvalidArgumentError
from warmfs.core.file_info import LARGEST_FILE, FileInfo

_PIECE = 2**17
_CHUNK = 2**13  # the least that a TextIOWrapper asks for


class _NotLoaded(Exception):
    pass


class _Window(io.BufferedIOBase):
    """A file of which only a stretch is at hand. A read outside that raises `_NotLoaded`."""

    def __init__(self) -> None:
        self.data, self.start, self.reaches_end = b"", 0, False
        self.size = 0  # set before a seek to the end
        self.sought = self._position = 0

    def read1(self, size: int = -1, /) -> bytes:
        """Chunks end at fixed places, so reading text again never decodes further than the first time did."""
        return self.read(min(size, _CHUNK - self._position % _CHUNK))

    def read(self, size: int | None = -1, /) -> bytes:
        at, size = self._position - self.start, size or 0
        if at < 0 or (at + size > len(self.data) and not self.reaches_end):
            raise _NotLoaded
        data = self.data[at : at + size]
        self._position += len(data)
        return data

    def seek(self, offset: int, whence: int = os.SEEK_SET, /) -> int:
        self.sought = self._position = self.size if whence == os.SEEK_END else offset
        return self._position

    def tell(self) -> int:
        return self._position

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True


class AsyncTextReader(AsyncFile[str]):
    """An `io.TextIOWrapper` over a window, so that lines, errors and positions are those of the plain file.

    A call that runs out of the window is undone, and made again once the window has grown. The position to return to
    is `_since` characters after `_mark`, because `tell` is too slow to call for each line.
    """

    def __init__(self, below: AsyncFile[bytes], mode: Mode) -> None:
        super().__init__(below.name, "r")
        self._below, self._window, self._mode = below, _Window(), mode
        self._text = self._wrap()
        self._mark = self._since = 0
        self._is_displaced = False  # the wrapper has yet to return to the position

    @property
    def info(self) -> FileInfo:
        return self._below.info

    async def read(self, size: int | None = -1, /) -> str:
        self._check_open()
        left = LARGEST_FILE if (limit := read_limit(size)) is None else limit
        if left <= _PIECE:
            return await self._take(io.TextIOWrapper.read, left)
        pieces = []
        with self._all_or_nothing():
            while left and (piece := await self._take(io.TextIOWrapper.read, min(left, _PIECE))):
                pieces.append(piece)
                left -= len(piece)
            return await strings.join(pieces)

    async def readline(self, size: int | None = -1, /) -> str:
        self._check_open()
        left = LARGEST_FILE if (limit := size_limit(size)) is None else limit
        line = await self._take(io.TextIOWrapper.readline, min(left, _PIECE))
        if len(line) < _PIECE:
            return line
        self._put_back(line)
        return await self._long_line(left)

    async def seek(self, offset: int, whence: int = os.SEEK_SET, /) -> int:
        self._check_open()
        if whence == os.SEEK_END:
            self._window.size = await self._below.seek(0, whence)
        if whence == os.SEEK_CUR and not offset:
            return self.tell()
        try:
            self._mark, self._is_displaced = self._seek(offset, whence), False
        except _NotLoaded:  # the position lies inside the bytes of one decoding step
            self._mark, self._is_displaced = offset, True
        self._since = 0
        return self._mark

    def tell(self) -> int:
        self._check_open()
        if self._is_displaced and self._since:  # an error handler has answered differently the second time
            try:
                self._return_to_position()
            except _NotLoaded:
                raise InvalidArgumentError(f"{self.name}: `errors` gave different text for the same bytes") from None
        return self._mark if self._is_displaced else self._text.tell()

    async def close(self) -> None:
        self.closed = True
        await self._below.close()

    async def _long_line(self, left: int) -> str:
        pieces = []
        with self._all_or_nothing():
            while left:
                piece = await self._take(io.TextIOWrapper.readline, min(left, _PIECE))
                if (goes_on := len(piece) == _PIECE) and piece.endswith(("\r", "\n")):
                    # Whether that ends the line depends on `newline` and on what follows, so let the wrapper say.
                    self._put_back(piece)
                    piece = await self._take(io.TextIOWrapper.readline, min(left, _PIECE + 2))
                    if goes_on := len(piece) == _PIECE + 2:
                        self._put_back(piece[_PIECE:])
                pieces.append(piece[:_PIECE] if goes_on else piece)
                left = left - _PIECE if goes_on else 0
            return await strings.join(pieces)

    @contextlib.contextmanager
    def _all_or_nothing(self) -> Iterator[None]:
        window = self._window
        before = self._mark, self._since, window.data, window.start, window.reaches_end
        try:
            yield
        except BaseException:
            self._mark, self._since, window.data, window.start, window.reaches_end = before
            self._undo()
            raise

    def _put_back(self, text: str) -> None:
        """Takes the end of what was last read."""
        self._since -= len(text)
        self._undo()

    async def _take(self, read: "Callable[[io.TextIOWrapper, int], str]", size: int) -> str:
        await loops.take_turns()
        while True:
            try:
                if self._is_displaced:
                    self._return_to_position()
                elif self._since > 2 * _PIECE:
                    self._move_mark()
                text = read(self._text, size)
                self._since += len(text)
                return text
            except _NotLoaded:
                self._undo()
            except Exception:  # of the decoder or its error handler, after which the wrapper has dropped a chunk
                self._undo()
                raise
            await self._grow_window()

    def _undo(self) -> None:
        self._is_displaced = True
        with contextlib.suppress(_NotLoaded):  # then nothing has been read since a seek
            self._return_to_position()

    def _return_to_position(self) -> None:
        self._seek(self._mark)
        self._text.read(self._since)
        if self._since > io.DEFAULT_BUFFER_SIZE:  # soon after a seek, CPython's `tell` can misjudge its own buffer
            self._move_mark()
        self._is_displaced = False

    def _move_mark(self) -> None:
        with contextlib.suppress(OverflowError):  # some states of ISO-2022 do not fit a position, so try later
            self._mark, self._since = self._text.tell(), 0
            self._text.seek(self._mark)

    def _seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        if not (position := self._text.seek(offset, whence)):
            # That only resets the decoder, which leaves ISO-2022 inside an unknown escape.
            self._text.detach()
            self._text = self._wrap()
        return position

    def _wrap(self) -> io.TextIOWrapper:
        window: Any = self._window
        return io.TextIOWrapper(window, self._mode.encoding, self._mode.errors, self._mode.newline)

    async def _grow_window(self) -> None:
        """Drops what lies before the position, and at least doubles the rest."""
        window = self._window
        kept = window.data[window.sought - window.start :] if window.sought >= window.start else b""
        await self._below.seek(window.sought + len(kept))
        more = await self._below.read(max(_PIECE, len(kept)))
        window.data, window.start, window.reaches_end = kept + more, window.sought, not more
