"""The async file for mode "rb"."""

import os

from warmfs._aio.file import AsyncFile
from warmfs._files.positions import read_limit, seek_target, size_limit
from warmfs._files.version_pin import VersionPin
from warmfs._loop import loops, reads
from warmfs._loop.offload import in_thread
from warmfs.cache.block_cache import check_range
from warmfs.cache.block_reader import BlockReader
from warmfs.core.file_info import LARGEST_FILE, FileInfo

_LINE_BATCH = 2**15
_MOST_BATCHES_ON_A_LOOP = 64  # to join; on a thread, that releases the GIL


class AsyncReader(AsyncFile[bytes]):
    """One version of a file. A call that is cancelled leaves the position as it was."""

    def __init__(self, version: VersionPin, name: str) -> None:
        super().__init__(name, "rb")
        self._version = version
        self._position = self._run_start = 0
        self._batch, self._batch_start = b"", 0  # the bytes that lines are being cut from

    @property
    def info(self) -> FileInfo:
        self._check_open()
        return self._version.settle()

    async def read(self, size: int | None = -1, /) -> bytes:
        self._check_open()
        position, limit, run_start = self._position, read_limit(size), self._run_start
        if limit == 0:
            return b""
        data = await reads.read_pinned(self._version, lambda reader: reader.read(position, limit, run_start))
        self._position = position + len(data)
        return data

    async def pread(self, offset: int, size: int) -> bytes:
        self._check_open()
        offset, size = check_range(offset, size)
        return await reads.read_pinned(self._version, lambda reader: reader.read(offset, size, offset))

    async def readline(self, size: int | None = -1, /) -> bytes:
        self._check_open()
        await loops.take_turns()
        position, limit, pieces = self._position, size_limit(size), []
        stop = LARGEST_FILE if limit is None else position + limit
        while position < stop:
            if not 0 <= position - self._batch_start < len(self._batch) and not await self._read_batch(position):
                break
            start, end = position - self._batch_start, stop - self._batch_start
            found = self._batch.find(b"\n", start, end) + 1
            pieces.append(self._batch[start : found or end])
            position += len(pieces[-1])
            if found:
                break
        is_long = len(pieces) > _MOST_BATCHES_ON_A_LOOP
        line = await in_thread(lambda: b"".join(pieces)) if is_long else b"".join(pieces)
        self._position = position
        return line

    async def seek(self, offset: int, whence: int = os.SEEK_SET, /) -> int:
        self._check_open()
        size = await reads.read_pinned(self._version, BlockReader.size) if whence == os.SEEK_END else 0
        if (offset := seek_target(self.name, offset, whence, self._position, size)) != self._position:
            self._position = self._run_start = offset
        return offset

    def tell(self) -> int:
        self._check_open()
        return self._position

    async def close(self) -> None:
        self._close()

    def __del__(self) -> None:
        self._close()

    def _close(self) -> None:
        if not self.closed:
            self.closed = True
            self._version.close()

    async def _read_batch(self, position: int) -> bytes:
        batch = await reads.read_pinned(
            self._version, lambda reader: reader.read_in_block(position, _LINE_BATCH, self._run_start)
        )
        self._batch, self._batch_start = batch, position
        return batch
