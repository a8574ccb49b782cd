"""The fetch that brings neighbouring blocks, from the lower tier or with one request."""

import dataclasses
import sys

from warmfs.cache.fetch.hedging import TIER_TIMEOUT
from warmfs.cache.fetch.services import FetchServices
from warmfs.cache.fetch.store_fetch import StoreFetch
from warmfs.cache.memory.blocks import DEMANDED, GUESSED, Block, CachedFile, PendingBlock
from warmfs.cache.memory.loan import BlockLoan
from warmfs.cache.memory.receive_buffer import ReceiveBuffer
from warmfs.cache.spans import Span
from warmfs.cache.task import CancelToken, TaskSteps
from warmfs.cache.tier import NO_TIER_FILE
from warmfs.core.source import Body, Reason, Source

FIRST_POLL, LONGEST_POLL = 0.002, 0.016  # seconds between looks for what another user of the tier is fetching


class RangeFetch(StoreFetch):
    """Each block is readable as soon as it has arrived. It is `Hedgeable`."""

    def __init__(
        self, services: FetchServices, source: Source, token: CancelToken, reason: Reason, file: CachedFile | None
    ) -> None:
        super().__init__(services, source, token, reason)
        if file:
            self.file = file
        self.in_tier_since: float | None = None
        self.awaited_bytes = self.duplicates = 0
        self._first_guess = 0 if reason == "guess" else sys.maxsize  # the first block that nobody asked for
        self._claimed: set[int] = set()  # in `_tier`, and not yet handed to it
        self._tier = NO_TIER_FILE

    def is_awaited(self) -> bool:
        return any(pending.waiters for pending in self.remaining())

    def duplicate(self, reason: Reason) -> "RangeFetch":
        duplicate = RangeFetch(self.services, self.source, self.token, reason, self.file)
        duplicate.assign(self.blocks)
        duplicate.tokens, duplicate.is_duplicate = self.tokens, True
        return duplicate

    def steps(self) -> TaskSteps[None]:
        if not self.is_duplicate:  # the lower tier may be what is stuck
            self.services.hedger.watch(self)
            if self.file.tier is not NO_TIER_FILE and not (yield from self._share_through_tier()):
                return
        if blocks := self._wanted():
            yield from self._download(blocks)

    def finish(self, error: BaseException | None) -> None:
        claimed, self._claimed = self._claimed, set()
        self._tier.unclaim(claimed)
        super().finish(error)

    def _end(self, error: BaseException | None) -> None:
        self.services.hedger.forget(self)
        super()._end(error)

    def _wanted(self) -> range:
        """The blocks that are left for this fetch to bring."""
        remaining = self.remaining()
        return (
            range(remaining[0].index, remaining[-1].index + 1) if remaining and not self.file.sequential else range(0)
        )

    def _share_through_tier(self) -> TaskSteps[bool]:
        """Takes what the tier's other users have fetched or are fetching, and fetches the rest, until one stalls.

        False if it is a guess that another user is making too. Its reader will find the blocks in the tier.
        """
        now = self.services.now
        progress_at, pause = now(), FIRST_POLL
        while (blocks := self._wanted()) and now() - progress_at < TIER_TIMEOUT:
            self.silent_since, self.in_tier_since = None, now()
            # The second look is for a block that was stored between the first and the claim.
            loaded = self._load(blocks.start)
            claimed = range(0) if loaded else self._claim(blocks)
            loaded = loaded or (bool(claimed) and self._load(blocks.start))
            self.in_tier_since = None
            if loaded:
                self._tier.unclaim(self._claimed)
                self._claimed.clear()
                yield None
            elif claimed:
                yield from self._download(claimed)
            elif self.reason == "guess" and not self.is_awaited() and self.file.tier.is_quick():
                return False
            else:
                yield pause
                pause = min(2 * pause, LONGEST_POLL)
                continue
            progress_at, pause = now(), FIRST_POLL
        return True

    def _claim(self, blocks: range) -> range:
        self._tier.unclaim(self._claimed)  # any that a duplicate brought
        self._tier, outer = self.file.tier, self.in_tier_since
        self.in_tier_since = outer or self.services.now()
        self._claimed = set(claimed := self._tier.claim(blocks))
        self.in_tier_since = outer
        return claimed

    def _load(self, index: int) -> bool:
        tier, mutex = self.file.tier, self.table.mutex
        if not tier.has(index):
            return self._by_index[index].span is not None and self._load_fragment(index)
        (block,) = mutex.run(self.table.memory.reserve, self, self.file, index)
        block.state = GUESSED
        loaded = tier.readinto(index, block.view())
        mutex.run(self._deliver, [block] if loaded else [], True)
        return loaded

    def _load_fragment(self, index: int) -> bool:
        if (found := self.file.tier.fragment(index)) is None:
            return False
        start, data = found
        (block,) = self.table.mutex.run(self.table.memory.reserve_fragment, self, self.file, (start, start + len(data)))
        block.view()[:], block.state = data, GUESSED
        self.table.mutex.run(self._deliver, [block], True)
        return True

    def _bounds_of(self, pending: PendingBlock) -> Span:
        return pending.span or self.file.bounds_of(pending.index)

    def _download(self, blocks: range) -> TaskSteps[None]:
        file = self.file
        offset, end = self._bounds_of(self._by_index[blocks[0]])[0], self._bounds_of(self._by_index[blocks[-1]])[1]
        # Without a size that was learned since, the body would take an early end for the file's.
        known = file.info if file.info.size is not None else dataclasses.replace(file.info, size=file.size)
        self.awaited_bytes = 0
        body = yield from self._connect(offset, end - offset, known)
        if body.whole:
            self.table.mutex.run(self._pause_download, body)
        else:
            yield from self._receive_blocks(body, end)

    def _receive_blocks(self, body: Body, end: int) -> TaskSteps[None]:
        file, mutex, memory, size = self.file, self.table.mutex, self.table.memory, end - body.position
        while (position := body.position) < end:
            index, stop = position // file.block_size, end // file.block_size
            first, last = file.bounds_of(index)
            if index >= self._first_guess:
                body.reason = "guess"
            else:
                stop = min(stop, self._first_guess)
            if position > first or end < last:
                buffer = ReceiveBuffer(mutex.run(memory.reserve_fragment, self, file, (position, min(end, last))))
            else:
                buffer = ReceiveBuffer(mutex.run(memory.reserve, self, file, index, max(stop - index, 1)))
            self.awaited_bytes = buffer.size
            while view := buffer.free:
                if not (count := (yield from self._receive(body, view))):
                    raise self.source.changed()
                if blocks := buffer.advance(count):
                    self._check_and_save(blocks, GUESSED if body.reason == "guess" else DEMANDED)
                    mutex.run(self._deliver, blocks, count == len(view))
        self._measure_transfer(size)
        self.body = None
        body.close()

    def _check_and_save(self, blocks: list[Block], state: int) -> None:
        """Comes before their delivery, so that a flush after the read finds them queued."""
        file, tier = self.file, self.file.tier
        for block in blocks:
            block.state, block.is_unread_guess = state, state == GUESSED
            self.services.refetches.fetched(block)
            if (
                file.checksums is not None
                and block.home is file.blocks
                and not file.agrees_with(block.index, block.view())
            ):
                raise self.source.changed()
        if tier is not NO_TIER_FILE:
            if tier is self._tier:
                self._claimed.difference_update(block.index for block in blocks)
            tier.save(BlockLoan(self.table, blocks))
