"""A fetch that downloads neighbouring blocks with one request, and hands them to the lower tiers."""

import dataclasses
import sys

from warmfs.cache.fetch.services import FetchServices
from warmfs.cache.fetch.store_fetch import StoreFetch
from warmfs.cache.memory.blocks import DEMANDED, GUESSED, Block, CachedFile, PendingBlock
from warmfs.cache.memory.loan import BlockLoan
from warmfs.cache.memory.receive_buffer import ReceiveBuffer
from warmfs.cache.spans import Span, first_run
from warmfs.cache.task import CancelToken, TaskSteps
from warmfs.cache.tier import NO_TIER_FILE, TierFile
from warmfs.core.source import Body, Reason, Source


class Claims:
    """The blocks that one fetch has claimed in one tier, and has not yet handed to it."""

    __slots__ = ("_indexes", "_tier")

    def __init__(self) -> None:
        self._tier = NO_TIER_FILE
        self._indexes: set[int] = set()

    def take(self, tier: TierFile, blocks: range) -> range:
        self.give_up()  # any that a duplicate brought
        self._tier = tier
        self._indexes = set(claimed := tier.claim(blocks))
        return claimed

    def give_up(self) -> None:
        if indexes := self._indexes:
            self._indexes = set()
            self._tier.unclaim(indexes)

    def hand_over(self, tier: TierFile, blocks: list[Block], loan: BlockLoan) -> None:
        if tier is self._tier:
            self._indexes.difference_update(block.index for block in blocks)
        tier.save(loan)


class BlockDownload(StoreFetch):
    """Each block is readable as soon as it has arrived."""

    __slots__ = (
        "_claims",
        "_duplicate",
        "_first_guess",
        "_shared_claims",
        "awaited_bytes",
        "duplicates",
        "in_tier_since",
    )

    def __init__(
        self, services: FetchServices, source: Source, token: CancelToken, reason: Reason, file: CachedFile | None
    ) -> None:
        super().__init__(services, source, token, reason)
        if file:
            self.file = file
        self.awaited_bytes = self.duplicates = 0
        self._duplicate: StoreFetch | None = None  # the latest
        self.in_tier_since: float | None = None
        self._first_guess = 0 if reason == "guess" else sys.maxsize  # the first block that nobody asked for
        self._claims, self._shared_claims = Claims(), Claims()

    def is_awaited(self) -> bool:
        return any(pending.waiters for pending in self.remaining())

    def finish(self, error: BaseException | None) -> None:
        self._claims.give_up()
        self._shared_claims.give_up()
        super().finish(error)

    def _wanted(self, among: range | None = None) -> range:
        """The first neighbouring blocks that are left for this fetch to bring."""
        left = [pending.index for pending in self.remaining() if among is None or pending.index in among]
        return range(0) if self.file.sequential else first_run(left)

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
        file = self.file
        for block in blocks:
            block.state, block.is_unread_guess = state, state == GUESSED
            self.services.refetches.fetched(block)
            if (
                file.checksums is not None
                and block.home is file.blocks
                and not file.agrees_with(block.index, block.view())
            ):
                raise self.source.changed()
        self._save(self._claims, file.tier, blocks)
        self._save(self._shared_claims, file.shared_tier, blocks)

    def _save(self, claims: Claims, tier: TierFile, blocks: list[Block]) -> None:
        if tier is not NO_TIER_FILE:
            claims.hand_over(tier, blocks, BlockLoan(self.table, blocks))
