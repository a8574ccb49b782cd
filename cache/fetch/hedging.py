"""Sends a request again when a reader waits for it and it is far later than usual."""

from typing import Protocol

from warmfs.cache.fetch.link_estimator import SHORTEST_HEDGE_DELAY, LinkEstimator
from warmfs.cache.fetch.scheduler import Scheduler
from warmfs.cache.task import Task
from warmfs.core.source import Reason
from warmfs.core.sync.locks import Mutex, StalledError

TIER_TIMEOUT = 2.0  # seconds for which a fetch waits for a lower tier, or for another of its users
_LOOK_EVERY = 0.02
_MOST_HEDGES = 2  # of one fetch: the first hedge may be unlucky too


class Hedgeable(Protocol):
    link: LinkEstimator
    silent_since: float | None  # None unless it is waiting for the store, on a try that is no retry
    in_tier_since: float | None
    awaited_bytes: int  # that must arrive before it next shows progress
    duplicates: int

    def is_awaited(self) -> bool: ...

    def last_progress_of_duplicate(self) -> float | None:
        """When the latest one last heard from the store, if it is waiting for it."""

    def is_worth_a_hedge(self) -> bool:
        """If it is late."""

    def duplicate(self, reason: Reason) -> Task:
        """A fetch of what is left, straight from the store. Whichever is first delivers each block."""


class Hedger:
    """Looks at the running fetches on a timer, which ticks only while there are some. The engine's lock guards it."""

    def __init__(self, mutex: Mutex, scheduler: Scheduler) -> None:
        self._mutex, self._scheduler = mutex, scheduler
        self._running: dict[Hedgeable, None] = {}
        self._ticking = False

    def watch(self, fetch: Hedgeable) -> None:
        """Call it from the fetch, without the lock. It does not wait for the lock, which would delay the request."""
        if self._scheduler.runs_in_background:
            self._mutex.post(self._add, fetch)

    def forget(self, fetch: Hedgeable) -> None:
        self._running.pop(fetch, None)

    def _add(self, fetch: Hedgeable) -> None:
        self._running[fetch] = None
        if not self._ticking:
            self._scheduler.executor.submit(self._tick)  # only pool threads may set a timer
            self._ticking = True

    def _tick(self) -> None:
        try:
            go_on = self._mutex.run(self._look)
        except StalledError:
            go_on = True
        if go_on:
            self._scheduler.executor.call_later(_LOOK_EVERY, self._tick)

    def _look(self) -> bool:
        now = self._scheduler.executor.now()
        for fetch in self._running:
            if (reason := self._reason_to_duplicate(fetch, now)) is not None:
                fetch.duplicates += 1
                if reason == "hedge":
                    fetch.link.hedged()
                self._scheduler.submit(fetch.duplicate(reason))
        self._ticking = bool(self._running)
        return self._ticking

    def _reason_to_duplicate(self, fetch: Hedgeable, now: float) -> Reason | None:
        if (since := fetch.in_tier_since) is not None:
            return "demand" if now - since >= TIER_TIMEOUT and not fetch.duplicates and fetch.is_awaited() else None
        since = fetch.silent_since
        if since is None or now - since < SHORTEST_HEDGE_DELAY or fetch.duplicates >= _MOST_HEDGES:
            return None
        if (progress := fetch.last_progress_of_duplicate()) is not None and now - progress < SHORTEST_HEDGE_DELAY:
            return None  # the first hedge is arriving
        delay = fetch.link.hedge_delay(fetch.awaited_bytes) if fetch.is_worth_a_hedge() else None
        return "hedge" if delay is not None and now - since >= delay * (1 + 2 * fetch.duplicates) else None
