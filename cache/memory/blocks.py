"""Blocks, and the files that they belong to."""

import mmap
import zlib

from warmfs.cache.memory.buffers import Buffer
from warmfs.cache.spans import blocks_of
from warmfs.cache.task import Task, TaskResult
from warmfs.cache.tier import NO_TIER_FILE
from warmfs.core.arithmetic import ceil_div
from warmfs.core.file_info import LARGEST_FILE, FileInfo
from warmfs.core.source import FileKey
from warmfs.core.sync.completion import Completion

# A block's state. Any but READ keeps it off the readers' hit path, which is how readahead learns of a read.
# It is only advice, so readers set it without the lock.
READ = 0
DEMANDED = 1  # fetched for a read that has yet to take it
GUESSED = 2  # fetched ahead, and not read yet
SPENT = 3  # read once, by a scan that has moved on


class CachedFile:
    """The blocks of one version of one file. Other versions are other objects, so their bytes cannot mix.

    `blocks` and `pending` change under the engine's lock, and `blocks` may be read without it.
    """

    __slots__ = (
        "__weakref__",
        "block_count",
        "block_size",
        "blocks",
        "checksums",
        "download",
        "downloaded_to",
        "info",
        "key",
        "pending",
        "private",
        "scanned_to",
        "sequential",
        "size",
        "tier",
    )

    def __init__(self, key: FileKey, info: FileInfo, block_size: int, *, private: bool = True) -> None:
        self.key = key
        self.info = info
        self.block_size = block_size
        self.private = private  # it was made for one handle
        self.size: int | None = None  # learned at the end, if the store does not say
        self.block_count = LARGEST_FILE // block_size  # until the size is known, at most this many
        if info.size is not None:
            self.set_size(info.size)
        self.blocks: dict[int, Block] = {}
        self.pending: dict[int, PendingBlock] = {}
        # By block, where nothing else could show that a block which is fetched again has changed.
        self.checksums: dict[int, int] | None = {} if info.version is None and info.validator is None else None
        self.tier = NO_TIER_FILE
        self.scanned_to = 0  # the first block that no scan has yet discarded
        # The rest is for files that can only be read from front to back.
        self.sequential = False
        self.download: Completion[None] | None = None  # the turn of the one download that is running
        self.downloaded_to = 0  # how many full blocks have passed in order from the start

    def set_size(self, size: int) -> None:
        self.size, self.block_count = size, ceil_div(size, self.block_size)

    def is_version(self, info: FileInfo, block_size: int) -> bool:
        return self.info.version == info.version and self.info.size == info.size and self.block_size == block_size

    def size_of(self, index: int) -> int:
        """A block's length, or the most that it can be if the file's size is not known."""
        return self.block_size if self.size is None else min(self.block_size, self.size - index * self.block_size)

    def agrees_with(self, index: int, data: memoryview) -> bool:
        """False if other bytes have been seen for this block."""
        if self.checksums is None:
            return True
        checksum = zlib.crc32(data)
        return self.checksums.setdefault(index, checksum) == checksum

    def peek(self, offset: int, size: int) -> bytes | None:
        """A range, if all of it is in memory."""
        blocks = []
        for index in blocks_of(offset, offset + size, self.block_size):
            if (block := self.blocks.get(index)) is None:
                return None
            blocks.append(block)
        data = copy_if_cached(blocks, offset, offset + size)
        return data if data is not None and len(data) == size else None


class Block:
    """File offset `n` is `data[n + shift]`, for `n` below `end`.

    Its buffer is reused once it is neither cached nor leased. So hold a lease while using `data`, or else copy the
    bytes and keep them only if `cached` is still true afterwards. A block is cached at most once.
    """

    __slots__ = (
        "born",
        "buffer",
        "cached",
        "data",
        "end",
        "file",
        "index",
        "leases",
        "serial",
        "shift",
        "size",
        "state",
        "used_at",
    )

    def __init__(self, file: CachedFile, index: int, size: int, memory: Buffer | bytes) -> None:
        offset = index * file.block_size
        self.file = file
        self.index = index
        self.size = size
        self.end = offset + size
        self.buffer = None if isinstance(memory, bytes) else memory
        self.data: bytes | mmap.mmap = memory if isinstance(memory, bytes) else memory.slab.data
        self.shift = (self.buffer.start if self.buffer else 0) - offset
        self.state = READ
        self.cached = False
        self.leases = 0
        self.serial = self.used_at = 0  # ticks of the memory tier: when it was cached, and last read
        self.born = 0.0

    def view(self, offset: int = 0, end: int = LARGEST_FILE) -> memoryview:
        """The part of the file range that lies in this block."""
        return memoryview(self.data)[max(offset, self.end - self.size) + self.shift : min(end, self.end) + self.shift]


def copy_if_cached(blocks: list[Block], offset: int, end: int) -> bytes | None:
    """A range of blocks that are not leased. None if the buffer of any may have been reused meanwhile."""
    data = b"".join([block.view(offset, end) for block in blocks])
    for block in blocks:
        if not block.cached:
            return None
    return data


class PendingBlock(TaskResult[Block]):
    """A block that is being fetched. Each of its `waiters` gets a lease on it when it arrives."""

    __slots__ = ("index", "waiters")

    def __init__(self, task: Task, index: int) -> None:
        super().__init__(task)
        self.index = index
        self.waiters: list[object] = []
