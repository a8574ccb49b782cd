"""Where bytes arrive: a few empty blocks that adjoin in memory."""

from warmfs.cache.memory.blocks import Block


class ReceiveBuffer:
    """Over the blocks of one `MemoryTier.reserve`, for as long as their lease lasts. One thread at a time uses it."""

    def __init__(self, blocks: list[Block]) -> None:
        first = blocks[0]
        start = first.start + first.shift
        self.size = first.size * len(blocks)
        self._blocks = blocks
        self._view = memoryview(first.data)[start : start + self.size]
        self._filled = 0

    @property
    def free(self) -> memoryview:
        """Where the next bytes go. Empty once it is full."""
        return self._view[self._filled :]

    def advance(self, count: int) -> list[Block]:
        """Notes that `count` more bytes are in, and returns the blocks that they complete."""
        size, before = self._blocks[0].size, self._filled
        self._filled += count
        return self._blocks[before // size : self._filled // size]

    def remainder(self) -> Block | None:
        """The bytes of the block that is not complete, as the short last block of a file."""
        complete, size = divmod(self._filled, self._blocks[0].size)
        if not size:
            return None
        block = self._blocks[complete]
        return Block(block.file, block.index, size, bytes(block.view()[:size]))
