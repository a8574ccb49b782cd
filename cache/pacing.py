"""Keeps prefetches from outrunning the lower tiers."""

import functools
from collections.abc import Callable, Hashable
from typing import Any

from warmfs.cache.fetch.hedging import TIER_TIMEOUT
from warmfs.cache.memory.table import BlockTable
from warmfs.cache.spans import BATCH
from warmfs.cache.task import CancelToken
from warmfs.core.errors import FailedPreconditionError
from warmfs.core.process import forking
from warmfs.core.sync.completion import Completion
from warmfs.core.sync.slots import SlotClaim, Slots

_MOST_UNWRITTEN = 16 * 2**20  # bytes by which they may outrun the disk
_LEAST_HELD, _MOST_HELD = 32 * 2**20, 64 * 2**20  # for the shared tier, by the size of the cache
_PATIENCE = 0.5  # seconds


class BatchSlots:
    """One slot for each batch on its way from a store to the shared tier. Any thread may call it.

    A batch whose store keeps it waiting loses its slot to a waiter, so a silent download holds up no other for long.
    Once it has arrived it counts again, even past the limit.
    """

    def __init__(self, now: Callable[[], float]) -> None:
        self.slots, self._now = Slots(1), now
        self.after_fork()
        forking.watch(self)

    def after_fork(self) -> None:
        self._downloading: dict[SlotClaim, float] = {}  # since when

    def resize(self, block_size: int, max_bytes: int) -> None:
        held = min(max(max_bytes // 8, _LEAST_HELD), _MOST_HELD)
        self.slots.resize(max(held // max(block_size, BATCH), 1))

    def acquire(self, claim: SlotClaim, waiting: Callable[[], None]) -> None:
        """Calls `waiting` now and then. Release the claim, even if that raises."""

        def look() -> None:
            waiting()
            for other, since in self._downloading.copy().items():
                if self._now() - since > _PATIENCE:
                    self.release(other)

        self.slots.acquire(claim, None, look)
        self._downloading[claim] = self._now()

    def hold_until(self, written: Completion[Any], host: Hashable) -> None:
        claim = SlotClaim(host, exempt=True)
        written.on_done(functools.partial(self.slots.release, claim))  # first, so that Ctrl-C cannot leave it held
        self.slots.request(claim)

    def release(self, claim: SlotClaim) -> None:
        self.slots.release(claim)
        self._downloading.pop(claim, None)


class Pacer:
    """For one file. One thread at a time may use it, and must close it. A file that waits here holds no block."""

    def __init__(self, table: BlockTable, batches: BatchSlots, host: Hashable, token: CancelToken) -> None:
        self._table, self._batches, self._host, self._token = table, batches, host, token
        self._claim: SlotClaim | None = None

    def wait_for_room(self) -> None:
        """For the next batch. FailedPreconditionError once the token is cancelled."""
        self._stop_if_cancelled()
        if self._table.tier.backlog > _MOST_UNWRITTEN:
            self._table.tier.flush(TIER_TIMEOUT)
        if self._claim is None and self._table.shared_tier.is_available():
            self._claim = SlotClaim(self._host)
            self._batches.acquire(self._claim, self._stop_if_cancelled)

    def offered(self, written: Completion[Any] | None) -> None:
        """Takes the last write of the batch, if it has any."""
        if written:
            self._batches.hold_until(written, self._host)
        self.close()

    def close(self) -> None:
        if self._claim:
            self._batches.release(self._claim)
            self._claim = None

    def _stop_if_cancelled(self) -> None:
        if self._token.cancelled:
            raise FailedPreconditionError("the prefetch was interrupted")
