"""Keeps prefetches from outrunning the lower tiers."""

import functools
import weakref
from collections.abc import Callable, Hashable
from typing import Any

from warmfs.cache.fetch.hedging import TIER_TIMEOUT
from warmfs.cache.fetch.services import FetchServices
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

    A batch whose store keeps it waiting loses its slot to a waiter, so a silent host holds up no other for long. Once
    it has arrived it counts again, even past the limit. So each host's downloads have a limit of their own too.
    """

    def __init__(self, now: Callable[[], float]) -> None:
        self.slots, self._now = Slots(1), now
        self._by_host: weakref.WeakValueDictionary[Hashable, Slots] = weakref.WeakValueDictionary()
        self.after_fork()
        forking.watch(self)

    def after_fork(self) -> None:
        self._downloading: dict[SlotClaim, float] = {}  # since when

    def resize(self, block_size: int, max_bytes: int) -> None:
        held = min(max(max_bytes // 8, _LEAST_HELD), _MOST_HELD)
        self.slots.resize(max(held // max(block_size, BATCH), 1))

    def downloads_from(self, host: Hashable) -> Slots:
        """Their holders never lose these."""
        slots = self._by_host.get(host) or self._by_host.setdefault(host, Slots(1))
        slots.resize(2 * self.slots.limit)
        return slots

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
    """For one file. One thread at a time may use it, and must close it. A file that waits here holds no block.

    If none of its host's batches arrives for twice `timeout` it goes ahead, since their plugin may be waiting for it.
    """

    def __init__(
        self, services: FetchServices, batches: BatchSlots, host: Hashable, timeout: float, token: CancelToken
    ) -> None:
        self._longest_standstill = 2 * timeout
        self._table, self._batches, self._host, self._token = services.table, batches, host, token
        self._is_in_plugin = services.scheduler.slots.held_by_caller  # so one of its host's downloads may wait for it
        self._releases: list[Callable[[], None]] = []

    def wait_for_room(self) -> None:
        """For the next batch. FailedPreconditionError once the token is cancelled."""
        self._stop_if_cancelled()
        if self._table.tier.backlog > _MOST_UNWRITTEN:
            self._table.tier.flush(TIER_TIMEOUT)
        if not self._releases and self._table.shared_tier.is_available():
            downloads = self._batches.downloads_from(self._host)
            claim = self._new_claim(downloads.release, exempt=self._is_in_plugin)
            downloads.acquire(claim, self._longest_standstill, self._stop_if_cancelled)
            self._batches.acquire(self._new_claim(self._batches.release), self._stop_if_cancelled)

    def offered(self, written: Completion[Any] | None) -> None:
        """Takes the last write of the batch, if it has any."""
        if written:
            self._batches.hold_until(written, self._host)
        self.close()

    def close(self) -> None:
        for release in self._releases:
            release()
        self._releases = []

    def _new_claim(self, release: Callable[[SlotClaim], None], *, exempt: bool = False) -> SlotClaim:
        claim = SlotClaim(self._host, exempt=exempt)
        self._releases.append(functools.partial(release, claim))
        return claim

    def _stop_if_cancelled(self) -> None:
        if self._token.cancelled:
            raise FailedPreconditionError("the prefetch was interrupted")
