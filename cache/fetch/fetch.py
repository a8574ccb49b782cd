"""What all fetches share: they end the blocks that they were given, whatever happens."""

from collections.abc import Callable, Hashable

from warmfs.cache.memory.blocks import Block, CachedFile, PendingBlock
from warmfs.cache.memory.table import BlockTable
from warmfs.cache.task import CancelToken, Task


class Fetch(Task):
    """Brings neighbouring blocks of `file`. It is also the holder of the leases on the blocks that it is filling."""

    __slots__ = ("_by_index", "blocks", "file", "is_duplicate", "on_end", "table")

    file: CachedFile

    def __init__(self, table: BlockTable, host: Hashable, token: CancelToken, *, is_guess: bool = False) -> None:
        super().__init__(host, token, is_guess=is_guess)
        self.table = table
        self.blocks: list[PendingBlock] = []  # in order
        self._by_index: dict[int, PendingBlock] = {}
        self.is_duplicate = False  # its blocks are another fetch's, which alone may fail them
        self.on_end: Callable[[int], None] | None = None  # told, under the lock, how many blocks did not arrive

    def assign(self, blocks: list[PendingBlock]) -> None:
        """Gives it its blocks, once."""
        self.blocks, self._by_index = blocks, {pending.index: pending for pending in blocks}

    def list_as_pending(self) -> None:
        """Lets other readers wait for its blocks. Hold the lock."""
        for pending in self.blocks:
            self.file.pending_like(pending)[pending.index] = pending

    def is_needed(self) -> bool:
        return (not self.blocks[-1].done or bool(self.remaining())) and super().is_needed()

    def remaining(self) -> list[PendingBlock]:
        return [pending for pending in self.blocks if not pending.done]

    def finish(self, error: BaseException | None) -> None:
        self.table.mutex.post(self._end, error)

    def _deliver(self, blocks: list[Block], last: bool) -> None:
        """Call it under the lock. With `last`, these are all that is left of what was reserved."""
        for block in blocks:
            if pending := self._by_index.get(block.index):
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
