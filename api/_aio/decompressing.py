"""The async file that decompresses what it reads."""

import importlib
import os
import zlib
from typing import Any

from warmfs._aio import loops
from warmfs._aio.file import AsyncFile
from warmfs._aio.offload import Call
from warmfs._files.decoding import COMPRESSION_MODULES, damaged
from warmfs._files.positions import read_limit, seek_target, size_limit
from warmfs.core.file_info import LARGEST_FILE
from warmfs.core.process import forking

_PIECE = 2**18


class _Decompressor:
    """Takes one stream after another, and treats what follows the last as the standard library's files do."""

    def __init__(self, name: str, compression: str) -> None:
        self._name, self._compression = name, compression
        self._input, self._at_end = b"", False
        self._stream: Any = None
        self._streams_done = 0
        self._bad_data: tuple[type[Exception], ...] = ()

    def feed(self, data: bytes) -> None:
        """Call it after `take` has given None. No bytes mean the end."""
        self._input, self._at_end = data, not data

    def take(self) -> bytes | None:
        """The next piece: empty at the end, and None if it needs input."""
        is_gzip = self._compression == "gzip"
        while True:
            if is_new := self._stream is None:
                if is_gzip and self._streams_done:
                    self._input = self._input.lstrip(b"\0")
                if not self._input and (is_gzip or self._streams_done):
                    return b"" if self._at_end else None
                self._begin_stream()
            stream = self._stream
            try:
                piece: bytes = stream.decompress(self._input, _PIECE)
            except self._bad_data as error:
                if is_gzip or not (is_new and self._streams_done):
                    raise damaged(self._name, self._compression, error) from error
                self._input, self._at_end, self._stream = b"", True, None
                return b""
            self._input = stream.unused_data if stream.eof else stream.unconsumed_tail if is_gzip else b""
            if stream.eof:
                self._stream, self._streams_done = None, self._streams_done + 1
            if piece:
                return piece
            if self._stream and not self._input:
                if self._at_end:
                    raise damaged(self._name, self._compression, "it ends inside a stream")
                return None

    def _begin_stream(self) -> None:
        module = forking.delaying_forks(lambda: importlib.import_module(COMPRESSION_MODULES[self._compression]))
        self._bad_data = (OSError, EOFError, getattr(module, "LZMAError", zlib.error))
        if self._compression == "gzip":
            self._stream = zlib.decompressobj(wbits=31)
        else:
            self._stream = module.BZ2Decompressor() if self._compression == "bz2" else module.LZMADecompressor()


class DecompressedReader(AsyncFile):
    """It waits for bytes on the loop, and decompresses them on a thread. A read that is cancelled loses nothing."""

    def __init__(self, below: AsyncFile, compression: str) -> None:
        super().__init__(below.name, "rb")
        self._below, self._compression = below, compression
        self._rewind()

    async def read(self, size: int | None = -1, /) -> bytes:
        self._check_open()
        await loops.take_turns()
        wanted = LARGEST_FILE if (limit := read_limit(size)) is None else limit
        await self._fill(wanted)
        return self._take(wanted)

    async def readline(self, size: int | None = -1, /) -> bytes:
        self._check_open()
        await loops.take_turns()
        wanted = LARGEST_FILE if (limit := size_limit(size)) is None else limit
        if not (end := self._buffer.find(b"\n", self._at) + 1):
            await self._fill(wanted, to_line_end=True)
            end = self._buffer.find(b"\n", self._at) + 1
        return self._take(min(end - self._at, wanted) if end else wanted)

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
        self._decompressor = _Decompressor(self.name, self._compression)
        self._taking: Call[bytes | None] | None = None  # stays until its outcome has been acted on
        self._fed = 0
        self._buffer = b""
        self._start = self._at = 0  # the buffer's position in the file, and the reader's in the buffer

    def _take(self, size: int) -> bytes:
        data = self._buffer[self._at : self._at + size]
        self._at += len(data)
        return data

    async def _fill(self, wanted: int, *, to_line_end: bool = False) -> bool:
        """Buffers `wanted` unread bytes. False if it added nothing."""
        pieces, unread = [], len(self._buffer) - self._at
        try:
            while unread < wanted and (piece := await self._next_piece()):
                pieces.append(piece)
                if to_line_end and b"\n" in piece:
                    break
                unread += len(piece)
        finally:
            if pieces:
                self._buffer = b"".join([self._buffer[self._at :], *pieces])
                self._start, self._at = self._start + self._at, 0
        return bool(pieces)

    async def _skip_to(self, target: int) -> None:
        while True:
            self._at = min(target - self._start, len(self._buffer))
            if self._start + self._at == target or not await self._fill(1):
                return

    async def _next_piece(self) -> bytes:
        while True:
            self._taking = self._taking or Call(self._decompressor.take)
            if (piece := await self._taking.outcome()) is not None:
                self._taking = None
                return piece
            await self._below.seek(self._fed)
            data = await self._below.read(_PIECE)
            self._decompressor.feed(data)
            self._fed, self._taking = self._fed + len(data), None
