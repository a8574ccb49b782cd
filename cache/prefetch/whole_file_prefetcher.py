"""Carries out the purchase of a whole file, a few requests at a time."""

import time

from warmfs.cache.engine import Engine
from warmfs.cache.fetch.fetch import CancelToken
from warmfs.cache.fetch.range_fetch import RangeFetch
from warmfs.cache.memory.blocks import CachedFile
from warmfs.cache.prefetch.whole_file_policy import WholeFilePolicy
from warmfs.cache.spans import blocks_in_run
from warmfs.core.file_info import Source


class WholeFilePrefetcher:
    """One handle's part in buying its file. Any thread may call it.

    Blocks are claimed only as requests start, so a read elsewhere in the file never queues behind the purchase.
    """

    def __init__(self, engine: Engine, file: CachedFile, origin: Source) -> None:
        self._engine, self._file, self._origin = engine, file, origin
        self._rent = file.rent = file.rent or WholeFilePolicy(engine.habits.purse)
        self._link = engine.link(file.name)
        self._ticket = CancelToken()
        self._own_misses = 0
        self._mostly_mine = False
        self._blocks = -(-(file.size or 0) // file.block_size)
        self._turn, self._asked = [None], False
        self._next = 0
        self._unseen = 0  # blocks that this pass has yet to look at, so that it ends even while some are evicted

    def missed(self, blocks: range) -> None:
        self._rent.missed(len(blocks) * self._file.block_size)
        self._own_misses += 1
        self._mostly_mine = 2 * self._own_misses > self._rent.misses
        self._next, self._unseen = blocks.stop, self._blocks  # most readers move forward
        self._go_on()

    def close(self) -> None:
        """Stops the purchase, unless it is mostly for other handles, as on a server that opens for each request."""
        self._ticket.cancelled = self._mostly_mine

    def _go_on(self) -> None:
        """One thread orders at a time, or they would skip each other's blocks. The rest leave it a note."""
        self._asked = True
        while self._asked:
            try:
                self._turn.pop()
            except IndexError:
                return
            try:
                self._asked = False
                self._order()
            finally:
                self._turn.append(None)

    def _order(self) -> None:
        engine, file, rent = self._engine, self._file, self._rent
        missing = (self._blocks - len(file.blocks) - len(file.flights)) * file.block_size
        if self._ticket.cancelled or not rent.may_buy(file.size or 0, missing, engine.memory.max_bytes):
            return
        requests, size = rent.order(missing, self._link.speed(engine.width, time.monotonic()), engine.width)
        length = blocks_in_run(size, file.block_size)
        for _ in range(requests):
            if not (run := self._next_run(length)).flights:
                rent.settle()
                return
            rent.started(len(run.flights) * file.block_size)
            run.after = self._finished
            engine.start(run)

    def _next_run(self, length: int) -> RangeFetch:
        run = RangeFetch(self._engine, self._origin, "guess", self._ticket, self._file)
        index = self._next
        while self._unseen > 0 and len(run.flights) < length and not (run.flights and index >= self._blocks):
            index %= self._blocks
            claimed = len(run.flights)
            run.claim(index)
            index += 1
            self._unseen -= 1
            if 0 < claimed == len(run.flights):
                break  # a request has no holes
        self._next = index
        return run

    def _finished(self, unfetched_blocks: int) -> None:
        self._rent.finished(unfetched_blocks * self._file.block_size)
        if not unfetched_blocks:
            self._go_on()
