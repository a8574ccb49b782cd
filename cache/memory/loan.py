"""Lending blocks to a lower tier, which copies them in the background."""

from collections.abc import Callable

from warmfs.cache.memory.blocks import Block
from warmfs.cache.memory.table import BlockTable


class BlockLoan:
    """The `Loan` of blocks that adjoin in memory. Any thread may call it, without the engine's lock."""

    __slots__ = ("_blocks", "_table", "offset", "size")

    def __init__(self, table: BlockTable, blocks: list[Block]) -> None:
        self._table, self._blocks = table, blocks
        self.offset, self.size = blocks[0].start, blocks[-1].end - blocks[0].start

    def pin(self) -> None:
        self._table.mutex.run(self._lease, self)

    def unpin(self) -> None:
        self._table.mutex.post(self._table.memory.release, self)

    def read(self, action: Callable[[memoryview], object]) -> None:
        reading = object()  # a lease of its own, since another thread may unpin meanwhile
        try:
            if self._table.mutex.run(self._lease, reading):
                start = self.offset + self._blocks[0].shift
                action(memoryview(self._blocks[0].data)[start : start + self.size])
        finally:
            self._table.mutex.post(self._table.memory.release, reading)

    def _lease(self, holder: object) -> bool:
        if intact := all(block.cached or block.leases > 0 for block in self._blocks):
            for block in self._blocks:
                self._table.memory.lease(holder, block)
        return intact
