"""Blocks, and the files that they belong to."""

import mmap
from typing import TYPE_CHECKING, NamedTuple

from warmfs.cache.memory.buffers import Buffer, BufferPool
from warmfs.cache.prefetch.whole_file_policy import WholeFilePolicy
from warmfs.cache.spans import blocks_of
from warmfs.core.file_info import Body, FileInfo
from warmfs.core.sync.completion import Completion

if TYPE_CHECKING:
    from warmfs.cache.disk.tier import DiskFile

# A block's state. Any but READ keeps it off the readers' hit path, which is how readahead learns of a read.
READ = 0
DEMANDED = 1  # fetched for a read that has yet to take it
GUESSED = 2  # fetched ahead, and not read yet
SPENT = 3  # read once, by a scan that has moved on


class FileKey(NamedTuple):
    """Which file, whatever its version. The cache only compares these texts."""

    store: str
    path: str
    label: str  # the file's address with no secret in it
    site: str = ""  # equal for files that are reached over the same link


class CachedFile:
    """The blocks of one version of one file. Other versions are other objects, so their bytes cannot mix.

    `blocks` changes under the memory tier's lock and may be read without it. A fetch may store a block only while
    its flight is in `flights`, and dropping the file empties that.
    """

    __slots__ = (
        "__weakref__",
        "block_size",
        "blocks",
        "checksums",
        "disk",
        "flights",
        "info",
        "name",
        "parked",
        "rent",
        "scanned_to",
        "shared",
        "size",
        "whole",
        "wound",
    )

    def __init__(self, name: FileKey, info: FileInfo, block_size: int) -> None:
        self.name = name
        self.info = info
        self.size = info.size  # learned at the end, if the store does not say
        self.block_size = block_size
        self.blocks: dict[int, Block] = {}
        self.flights: dict[int, Completion[Block]] = {}
        self.shared = False  # whether later opens find it
        self.whole = False  # only a tape may read it, as when its store sends no ranges
        self.parked: dict[None, Body] = {}  # an open download of such a file, for the first reader to take
        self.wound = 0  # how many blocks such downloads have brought, which shows a waiter their progress
        self.checksums: dict[int, int] | None = None  # by block, where nothing else could show a change
        self.scanned_to = 0  # the first block that no scan has yet discarded
        self.disk: DiskFile | None = None
        self.rent: WholeFilePolicy | None = None

    def peek(self, offset: int, size: int) -> bytes | None:
        """A range, if all of it is in memory."""
        blocks = []
        for index in blocks_of(offset, offset + size, self.block_size):
            if (block := self.blocks.get(index)) is None:
                return None
            blocks.append(block)
        data = b"".join([block.view(offset, offset + size) for block in blocks])
        return data if len(data) == size else None


class Block:
    """Bytes that never change. File offset `n` is `data[n + shift]`, for `n` below `end`.

    Whoever touches `data` must hold the block meanwhile: its buffer is reused once the last reference is gone.
    """

    __slots__ = ("born", "data", "end", "file", "index", "shift", "size", "state")

    def __init__(self, file: CachedFile, index: int, data: bytes | mmap.mmap, size: int, start: int = 0) -> None:
        offset = index * file.block_size
        self.file = file
        self.index = index
        self.data = data
        self.size = size
        self.shift = start - offset
        self.end = offset + size
        self.state = READ
        self.born = 0.0

    def view(self, offset: int, end: int) -> memoryview:
        """The part of the file range that lies in this block."""
        return memoryview(self.data)[max(offset, self.end - self.size) + self.shift : min(end, self.end) + self.shift]


class PooledBlock(Block):
    __slots__ = ("_buffer", "_pool")

    def __init__(self, file: CachedFile, index: int, buffer: Buffer, pool: BufferPool) -> None:
        self._buffer, self._pool = buffer, pool
        super().__init__(file, index, buffer.slab, pool.size, buffer.start)

    def __del__(self) -> None:
        del self.data  # another finaliser in the same cycle gets an error, not some other block's bytes
        self._pool.give(self._buffer)


_SMALLEST_POOLED = 2**16


def make_block(file: CachedFile, index: int, buffer: Buffer, size: int, pool: BufferPool) -> Block:
    """The block for a buffer's first `size` bytes. It takes the buffer over."""
    if size == pool.size >= _SMALLEST_POOLED:
        return PooledBlock(file, index, buffer, pool)
    block = Block(file, index, buffer.slab[buffer.start : buffer.start + size], size)
    pool.give(buffer)
    return block
