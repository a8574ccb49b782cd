"""Keeps a prefetch from outrunning the lower tiers."""

import functools
from collections.abc import Hashable
from typing import Any

from warmfs.cache.engine import Engine
from warmfs.cache.fetch.hedging import TIER_TIMEOUT
from warmfs.cache.task import CancelToken
from warmfs.core.errors import FailedPreconditionError
from warmfs.core.sync.completion import Completion
from warmfs.core.sync.slots import SlotClaim

_MOST_UNWRITTEN = 16 * 2**20  # bytes by which it may outrun the disk
_LONGEST_STANDSTILL = 30.0  # seconds; the holders may be waiting for a plugin that waits for this thread


class Pacer:
    """For one file. One thread at a time may use it, and must close it.

    A batch stays in memory until the shared tier has it. So each takes one of the engine's `offers` before its blocks
    are leased, and a file that waits for one holds no block.
    """

    def __init__(self, engine: Engine, host: Hashable, token: CancelToken) -> None:
        self._engine, self._host, self._token = engine, host, token
        self._claim: SlotClaim | None = None

    def before_batch(self) -> None:
        """Waits for room. FailedPreconditionError once the token is cancelled."""
        engine = self._engine
        self.close()
        self._stop_if_cancelled()
        if engine.tier.backlog > _MOST_UNWRITTEN:
            engine.tier.flush(TIER_TIMEOUT)
        if engine.shared_tier.is_available():
            self._claim = SlotClaim(self._host, exempt=engine.scheduler.slots.held_by_caller)
            engine.offers.acquire(self._claim, _LONGEST_STANDSTILL, self._stop_if_cancelled)

    def offered(self, written: Completion[Any]) -> None:
        """Takes the batch's last write, which then holds the slot."""
        if self._claim:
            written.on_done(functools.partial(self._engine.offers.release, self._claim))
            self._claim = None

    def close(self) -> None:
        if self._claim:
            self._engine.offers.release(self._claim)
            self._claim = None

    def _stop_if_cancelled(self) -> None:
        if self._token.cancelled:
            raise FailedPreconditionError("the prefetch was interrupted")
