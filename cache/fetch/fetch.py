"""What all fetches share: they end the blocks that they were given, whatever happens."""

from collections.abc import Callable, Hashable

from warmfs.cache.memory.blocks import Block, CachedFile, PendingBlock
from warmfs.cache.memory.table import BlockTable
from warmfs.cache.task import CancelToken, Task


class Fetch(Task):
    """Brings neighbouring blocks of `file`. It is also the holder of the leases on the blocks that it is filling."""

    file: CachedFile

    def __init__(self, table: BlockTable, host: Hashable, token: CancelToken, *, is_guess: bool = False) -> None:
        super().__init__(host, token, is_guess=is_guess)
        self.table = table
        self.blocks: list[PendingBlock] = []  # in order; it does not change once the fetch runs
        self.is_duplicate = False  # its blocks are another fetch's, which alone may fail them
        self.on_end: Callable[[int], None] | None = None  # told, under the lock, how many blocks did not arrive

    def is_needed(self) -> bool:
        return super().is_needed() and not all(pending.done for pending in reversed(self.blocks))

    def remaining(self) -> list[PendingBlock]:
        return [pending for pending in self.blocks if not pending.done]

    def finish(self, error: BaseException | None) -> None:
        self.table.mutex.post(self._end, error)

    def _deliver(self, blocks: list[Block], last: bool) -> None:
        """Call it under the lock. With `last`, these are all that is left of what was reserved."""
        arrived = {block.index: block for block in blocks}
        for pending in self.blocks:
            if block := arrived.get(pending.index):
                self.table.deliver(block, pending)
        if last:
            self.table.memory.release(self)
        self.table.memory.make_room()

    def _end(self, error: BaseException | None) -> None:
        self.table.memory.release(self)
        if (unfinished := self.remaining()) and not self.is_duplicate:
            self.token.error = self.token.error or error
            self.table.fail(self.file, unfinished, error)
        on_end, self.on_end = self.on_end, None
        if on_end:
            on_end(len(unfinished))
