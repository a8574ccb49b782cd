"""Where bytes arrive: room in the budget and buffers for a few neighbouring blocks."""

from collections.abc import Callable, Iterable

from warmfs.cache.memory.blocks import Block, CachedFile, make_block
from warmfs.cache.memory.buffers import BufferPool
from warmfs.cache.memory.tier import MemoryTier
from warmfs.core.sync.completion import Completion


class ReceiveBuffer:
    """For up to `most` blocks from `index`. One thread uses it, in a `with` block, which gives back what is left."""

    def __init__(self, memory: MemoryTier, pool: BufferPool, file: CachedFile, index: int, most: int) -> None:
        self._memory, self._pool, self._file, self._index = memory, pool, file, index
        self._most = min(most, pool.group)
        self._filled = self._made = 0  # bytes, and blocks

    def __enter__(self) -> "ReceiveBuffer":
        try:
            self._memory.reserve(self, self._bytes_in(self._most), self._pool.shortfall)
            self._buffers = self._pool.take(self._most)
            self.size, (_, slab, start) = self._bytes_in(len(self._buffers)), self._buffers[0]
            self._memory.hold(self, self.size)
            self._view = memoryview(slab)[start : start + self.size]
        except BaseException:  # Ctrl-C, or no memory: `__exit__` will not run
            self._memory.release(self)
            raise
        return self

    def __exit__(self, *exception: object) -> None:
        self._memory.release(self)
        for buffer in self._buffers[self._made :]:
            self._pool.give(buffer)

    def _bytes_in(self, blocks: int) -> int:
        size, file_size = self._pool.size, self._file.size
        return blocks * size if file_size is None else max(min(blocks * size, file_size - self._index * size), 0)

    def fill(self, readinto: Callable[[memoryview], int], progress: Callable[[int], None] | None = None) -> list[Block]:
        """Reads until some blocks are complete, and returns them. Empty once the room or the bytes are used up."""
        size, view = self._pool.size, self._view
        complete = self._made
        while complete == self._made and self._filled < len(view):
            count = readinto(view[self._filled :])
            self._filled += count
            if count and progress:
                progress(count)
            if not count:
                view = self._view = view[: self._filled]
            complete = -(-self._filled // size) if self._filled == len(view) else self._filled // size
        blocks = []
        for at in range(self._made, complete):
            self._made += 1  # first: a buffer may be lost to Ctrl-C, but must never have two owners
            length = min(size, self._filled - at * size)
            blocks.append(make_block(self._file, self._index + at, self._buffers[at], length, self._pool))
        return blocks

    def store(self, arrivals: Iterable[tuple[Block, Completion[Block] | None]]) -> None:
        self._memory.put_all(arrivals, self)
