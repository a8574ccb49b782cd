"""One range that is being read: what to request for it, and which of its blocks to wait for."""

from collections.abc import Callable

from warmfs.cache.engine import Engine
from warmfs.cache.fetch import requests
from warmfs.cache.memory.blocks import DEMANDED, READ, Block, CachedFile, PendingBlock
from warmfs.cache.prefetch.readahead import Readahead
from warmfs.cache.spans import Span, blocks_of, run_length
from warmfs.cache.task import CancelToken
from warmfs.core.source import Source

_UNCACHED_REQUEST = 8 * 2**20
_SEQUENTIAL_WINDOW = 16  # blocks


class Demand(CancelToken):
    """The token of one call's fetches."""

    __slots__ = ("counted",)

    def __init__(self) -> None:
        super().__init__()
        self.counted = False  # as a miss: ranges that are fetched together cost one round trip


class ReadPlan:
    """It is the holder of the leases on its blocks. Hold the engine's lock to call it."""

    def __init__(
        self,
        engine: Engine,
        file: CachedFile,
        source: Source,
        readahead: Callable[[], Readahead],
        span: Span,
        token: Demand,
    ) -> None:
        self._engine, self._file, self._source, self._readahead = engine, file, source, readahead
        self.span, self.token = span, token
        self.wanted: Span | None = None  # what to fetch around `span`, if less than whole blocks
        self.blocks = blocks_of(*span, file.block_size)
        self.index = self.planned_to = self.blocks.start  # the next block to take, and the first not yet requested
        self.awaited: PendingBlock | None = None
        self.unread = self.missed = self.observed = False  # what readahead is told of, and whether it has been

    def next_blocks(self, stop: int) -> list[Block] | PendingBlock:
        """Keeps a window of blocks on their way, and leases the next ones before `stop` or says which to wait for."""
        file, memory, index, span = self._file, self._engine.memory, self.index, self.span
        if not (file.cached(index, span) or file.on_its_way(index, span)):  # not yet requested, or failed, or evicted
            if self.token.error:
                return []
            self.planned_to = index
        if self.planned_to < self.blocks.stop:
            self._extend_window()
        blocks = []
        while index < stop and (block := file.blocks.get(index) or file.cached(index, span)):
            memory.lease(self, block)
            if block.state == DEMANDED:
                memory.misses += 1
            else:
                memory.hits += 1
            blocks.append(block)
            index += 1
        if blocks or (pending := file.on_its_way(index, span)) is None:
            return blocks
        if pending.task:
            requests.join(self._engine.scheduler, pending.task, self.token)
        self.awaited = pending
        pending.waiters.append(self)
        return pending

    def end(self) -> None:
        if self.awaited and self in self.awaited.waiters:
            self.awaited.waiters.remove(self)
        self._engine.memory.release(self)
        self._engine.history.long_reads.discard(self)

    def _extend_window(self) -> None:
        file = self._file
        first, stop = max(self.planned_to, self.index), min(self.blocks.stop, file.block_count)
        window, length = self._window(stop - self.index) if stop - self.index > 1 else (1, 1)
        blocks = range(first, min(stop, self.index + window))
        if not blocks or not (first == self.index or len(blocks) >= length or blocks.stop == stop):
            return
        if blocks.stop < stop and len(blocks) > length:
            blocks = blocks[: len(blocks) - len(blocks) % length]  # whole runs only, so that requests stay large
        wish = requests.Wish(self.span, self.wanted, length)
        requests.request_blocks(self._engine.services, file, self._source, blocks, wish, "demand", self.token)
        self.planned_to = blocks.stop
        for index in blocks:
            if (block := file.cached(index, self.span)) is None or block.state != READ:
                self.unread = True
                task = pending.task if (pending := file.on_its_way(index, self.span)) else None
                self.missed |= task is not None and task.token is self.token

    def _window(self, left: int) -> tuple[int, int]:
        """How many blocks may be on their way, and how many go in one request."""
        engine, file, readahead = self._engine, self._file, self._readahead()
        engine.history.long_reads.add(self)
        window = max(readahead.window_limit(), 1)
        if file.sequential or file.size is None:
            window = min(window, _SEQUENTIAL_WINDOW)
        elif engine.table.cache_enabled:
            length = run_length(min(left, window), file.block_size, engine.services.width(file.key))
            return window, (left if left <= length + 1 else length)  # an unaligned range touches one block more
        else:
            window = max(min(readahead.share(), _UNCACHED_REQUEST // file.block_size, 1024), 1)
        return window, window
