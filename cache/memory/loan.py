"""Lending a block to a lower tier, which copies it in the background."""

from collections.abc import Callable

from warmfs.cache.memory.blocks import Block
from warmfs.cache.memory.table import BlockTable


class BlockLoan:
    """The `Loan` of a block. Any thread may call it, without the engine's lock."""

    __slots__ = ("_block", "_table", "index", "size")

    def __init__(self, table: BlockTable, block: Block) -> None:
        self._table, self._block = table, block
        self.index, self.size = block.index, block.size

    def pin(self) -> None:
        self._table.mutex.run(self._lease, self)

    def unpin(self) -> None:
        self._table.mutex.post(self._table.memory.release, self)

    def read(self, action: Callable[[memoryview], object]) -> None:
        reading = object()  # a lease of its own, since another thread may unpin meanwhile
        try:
            if self._table.mutex.run(self._lease, reading):
                action(self._block.view())
        finally:
            self._table.mutex.post(self._table.memory.release, reading)

    def _lease(self, holder: object) -> bool:
        if intact := self._block.cached or self._block.leases > 0:
            self._table.memory.lease(holder, self._block)
        return intact
