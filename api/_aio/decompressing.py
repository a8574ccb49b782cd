"""The async file that decompresses what it reads."""

import os
from collections import deque

from warmfs._aio.file import AsyncFile
from warmfs._files.decompressor import PIECE, Decompressor
from warmfs._files.positions import read_limit, seek_target, size_limit
from warmfs._loop import loops
from warmfs._loop.offload import Call, in_thread
from warmfs.core.file_info import LARGEST_FILE, FileInfo

_LARGEST_JOIN = 2**21  # on the loop; on a thread, joining bytes releases the GIL


class DecompressedReader(AsyncFile[bytes]):
    """It waits for bytes on the loop, and decompresses them on a thread. A read that is cancelled loses nothing."""

    def __init__(self, below: AsyncFile[bytes], compression: str) -> None:
        super().__init__(below.name, "rb")
        self._below, self._compression = below, compression
        self._rewind()

    @property
    def info(self) -> FileInfo:
        return self._below.info

    async def read(self, size: int | None = -1, /) -> bytes:
        self._check_open()
        await loops.take_turns()
        wanted = LARGEST_FILE if (limit := read_limit(size)) is None else limit
        while self._unread < wanted and await self._add_piece():
            pass
        return await self._take(wanted)

    async def readline(self, size: int | None = -1, /) -> bytes:
        self._check_open()
        await loops.take_turns()
        wanted = LARGEST_FILE if (limit := size_limit(size)) is None else limit
        length, number, at = 0, 0, self._at
        while length < wanted and (number < len(self._pieces) or await self._add_piece()):
            end = (piece := self._pieces[number]).find(b"\n", at) + 1
            length, number, at = length + (end or len(piece)) - at, number + 1, 0
            if end:
                break
        return await self._take(min(length, wanted))

    async def seek(self, offset: int, whence: int = os.SEEK_SET, /) -> int:
        position = self.tell()
        if whence == os.SEEK_END:
            await self._skip_to(LARGEST_FILE)
        target = seek_target(self.name, offset, whence, position, self.tell())
        if target < self._start:
            self._rewind()
        await self._skip_to(target)
        return self.tell()

    def tell(self) -> int:
        self._check_open()
        return self._start + self._at

    async def close(self) -> None:
        self.closed = True
        await self._below.close()

    def _rewind(self) -> None:
        self._decompressor = Decompressor(self.name, self._compression)
        self._taking: Call[bytes | None] | None = None  # stays until its outcome has been acted on
        self._fed = 0
        self._pieces: deque[bytes] = deque()
        self._start = self._at = 0  # the first piece's position in the file, and the reader's in that piece
        self._unread = 0

    async def _add_piece(self) -> bool:
        """False at the end."""
        if piece := await self._next_piece():
            self._pieces.append(piece)
            self._unread += len(piece)
        return bool(piece)

    async def _take(self, size: int) -> bytes:
        size = left = min(size, self._unread)
        parts, at = [], self._at
        for piece in self._pieces:
            if not left:
                break
            parts.append(piece[at : at + left])
            left, at = left - len(parts[-1]), 0
        data = await in_thread(lambda: b"".join(parts)) if size > _LARGEST_JOIN else b"".join(parts)
        self._advance(size)
        if size > _LARGEST_JOIN:
            Call(lambda: _drop_one_by_one(parts))
        return data

    def _advance(self, size: int) -> None:
        """It keeps the piece that it stops in, or after, for a short seek back."""
        self._at, self._unread = self._at + size, self._unread - size
        while self._pieces and self._at > len(self._pieces[0]):
            passed = len(self._pieces.popleft())
            self._start, self._at = self._start + passed, self._at - passed

    async def _skip_to(self, target: int) -> None:
        while True:
            self._advance(min(target - self.tell(), self._unread))
            if self.tell() == target or not await self._add_piece():
                return

    async def _next_piece(self) -> bytes:
        while True:
            self._taking = self._taking or Call(self._decompressor.take)
            if (piece := await self._taking.outcome()) is not None:
                self._taking = None
                return piece
            await self._below.seek(self._fed)
            data = await self._below.read(PIECE)
            self._decompressor.feed(data)
            self._fed, self._taking = self._fed + len(data), None


def _drop_one_by_one(parts: list[bytes]) -> None:
    """Giving their memory back in one call would hold the GIL for as long as joining them took."""
    while parts:
        parts.pop()
