"""Blocks, fragments of blocks, and the files that they belong to."""

import mmap
import zlib

from warmfs.cache.memory.buffers import Buffer
from warmfs.cache.spans import Span, blocks_of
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

    Its tables are by block index. They change under the engine's lock, and may be read without it. A block that is
    not cached may have one fragment.
    """

    __slots__ = (
        "__weakref__",
        "block_count",
        "block_size",
        "blocks",
        "checked",
        "checksums",
        "download",
        "downloaded_to",
        "fragments",
        "info",
        "key",
        "pending",
        "pending_fragments",
        "private",
        "scanned_to",
        "sequential",
        "shared_tier",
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
        self.fragments: dict[int, Block] = {}
        self.pending: dict[int, PendingBlock] = {}
        self.pending_fragments: dict[int, PendingBlock] = {}
        # By block, where nothing else could show that a block which is fetched again has changed.
        self.checksums: dict[int, int] | None = {} if info.version is None and info.validator is None else None
        self.checked: tuple[object, float] | None = None  # the credentials that last read or checked it, and when
        self.tier = self.shared_tier = NO_TIER_FILE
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

    def bounds_of(self, index: int) -> Span:
        return (start := index * self.block_size), start + self.size_of(index)

    def cached(self, index: int, span: Span) -> "Block | None":
        """The block, or a fragment that has all of its bytes that lie in `span`."""
        if (block := self.blocks.get(index)) is None and (block := self.fragments.get(index)):
            return block if self.covers((block.start, block.end), index, span) else None
        return block

    def on_its_way(self, index: int, span: Span) -> "PendingBlock | None":
        """As `cached`, for what is being fetched."""
        fragment = self.pending_fragments.get(index)
        if fragment and fragment.span and self.covers(fragment.span, index, span):
            return fragment
        return self.pending.get(index)

    def covers(self, fragment: Span, index: int, span: Span) -> bool:
        start, end = self.bounds_of(index)
        return fragment[0] <= max(span[0], start) and min(span[1], end) <= fragment[1]

    def all_cached(self, offset: int, end: int) -> "list[Block] | None":
        """What holds a range, if all of it is in memory."""
        blocks = []
        for index in blocks_of(offset, end, self.block_size):
            if (block := self.blocks.get(index) or self.cached(index, (offset, end))) is None:
                return None
            blocks.append(block)
        return blocks

    def pending_like(self, pending: "PendingBlock") -> "dict[int, PendingBlock]":
        """The table that lists `pending`."""
        return self.pending if pending.span is None else self.pending_fragments

    def in_memory(self) -> "list[Block]":
        return [*self.blocks.values(), *self.fragments.values()]

    def agrees_with(self, index: int, data: memoryview) -> bool:
        """False if other bytes have been seen for this block."""
        if self.checksums is None:
            return True
        checksum = zlib.crc32(data)
        return self.checksums.setdefault(index, checksum) == checksum

    def peek(self, offset: int, size: int) -> bytes | None:
        """A range, if all of it is in memory."""
        blocks = self.all_cached(offset, offset + size)
        data = None if blocks is None else copy_if_cached(blocks, offset, offset + size)
        return data if data is not None and len(data) == size else None


class Block:
    """A block, or with `start` a fragment of one. File offset `n` is `data[n + shift]`, from `start` up to `end`.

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
        "home",
        "index",
        "is_unread_guess",
        "leases",
        "serial",
        "shift",
        "size",
        "start",
        "state",
        "used_at",
    )

    def __init__(
        self, file: CachedFile, index: int, size: int, memory: Buffer | bytes, start: int | None = None
    ) -> None:
        self.file = file
        self.home = file.blocks if start is None else file.fragments  # the table that lists it while it is cached
        self.index = index
        self.size = size
        self.start = start = index * file.block_size if start is None else start
        self.end = start + size
        self.buffer: Buffer | None
        self.data: bytes | mmap.mmap
        if isinstance(memory, bytes):
            self.buffer, self.data, self.shift = None, memory, -start
        else:
            slab, position = self.buffer = memory
            self.data, self.shift = slab.data, position * slab.capacity - start
        self.state = READ
        self.cached = self.is_unread_guess = False  # the second only if its bytes were counted as a guess
        self.leases = 0
        self.serial = self.used_at = 0  # ticks of the memory tier: when it was cached, and last read
        self.born = 0.0

    def view(self, offset: int = 0, end: int = LARGEST_FILE) -> memoryview:
        """The part of the file range that lies in this block."""
        return memoryview(self.data)[
            (offset if offset > self.start else self.start) + self.shift : (end if end < self.end else self.end)
            + self.shift
        ]


def copy_if_cached(blocks: list[Block], offset: int, end: int) -> bytes | None:
    """A range of blocks that are not leased. None if the buffer of any may have been reused meanwhile."""
    data = b"".join([block.view(offset, end) for block in blocks])
    for block in blocks:
        if not block.cached:
            return None
    return data


class PendingBlock(TaskResult[Block]):
    """A block that is being fetched, or with `span` a fragment. Each of its `waiters` gets a lease on what arrives.

    In place of a fragment, a lower tier may give the block or another fragment of it.
    """

    __slots__ = ("index", "span", "waiters")

    def __init__(self, task: Task, index: int, span: Span | None = None) -> None:
        super().__init__(task)
        self.index, self.span = index, span
        self.waiters: list[object] = []
