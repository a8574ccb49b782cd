"""A fetch that talks to a store: its retries, its measurements, and its body."""

import contextlib
from collections.abc import Callable
from typing import TypeVar, TypeVarTuple

from warmfs.cache.fetch.fetch import Fetch
from warmfs.cache.fetch.paused_downloads import Download
from warmfs.cache.fetch.services import FetchServices
from warmfs.cache.task import CancelToken, TaskSteps
from warmfs.cache.tier import NO_TIER
from warmfs.core.file_info import FileInfo
from warmfs.core.source import Body, Reason, RetryLater, Source

T = TypeVar("T")
Args = TypeVarTuple("Args")


class StoreFetch(Fetch):
    """It owns `body`, and closes it at the end unless it has been handed on."""

    __slots__ = (
        "_proves_at",
        "_queued_at",
        "_requests_at_start",
        "_retried",
        "_timed_from",
        "body",
        "key",
        "link",
        "reason",
        "services",
        "silent_since",
        "source",
    )

    def __init__(self, services: FetchServices, source: Source, token: CancelToken, reason: Reason) -> None:
        self.key = key = source.key
        super().__init__(services.table, key.host, token, is_guess=reason == "guess")
        self.services, self.source, self.reason = services, source, reason
        self.link = services.link(key)
        self.body: Body | None = None
        self.silent_since: float | None = None
        self._queued_at = services.now()
        self._retried = False
        self._timed_from = (0.0, 0)  # when its body began, and the link's count of bytes then
        self._requests_at_start = 0
        self._proves_at: float | None = None  # when a body was asked for whose first byte will prove the right to read

    def finish(self, error: BaseException | None) -> None:
        self.silent_since = None
        body, self.body = self.body, None
        if body:
            with contextlib.suppress(BaseException):  # a plugin may raise anything, and the blocks must still be ended
                body.close()
        if error is not None and not isinstance(error, Exception | KeyboardInterrupt):
            error = self.source.explain(error)  # a plugin's SystemExit or CancelledError is not the reader's own
        super().finish(error)

    def _retrying(self, call: Callable[[*Args], T], *args: *Args) -> TaskSteps[T]:
        """Makes a call into the store until it succeeds, and lets the scheduler wait out each back-off."""
        while True:
            try:
                result = call(*args)
                break
            except RetryLater as retry:
                pause = retry.seconds
            self._retried, self.silent_since = True, None  # a hedge would only add to a store's trouble
            yield pause
        yield None
        return result

    def _connect(self, offset: int, size: int, known: FileInfo | None) -> TaskSteps[Body]:
        now, link, received = self.services.now, self.link, self.link.received
        body = self.body = self.source.body(offset, size, known, self.reason, self._queued_at)
        self.silent_since = now()
        self._proves_at = None if self.table.shared_tier is NO_TIER else self.silent_since
        yield from self._retrying(body.connect)
        self._retried, self.silent_since = False, now()
        self._queued_at, self._requests_at_start = self.silent_since, self._requests_under_way()
        link.replied(body.latency)
        link.demand_used(self.services.scheduler.slots.held_for_demand(self.host), self._queued_at)
        # A reply that came whole can only be timed together with its latency.
        self._timed_from = (now(), link.received) if body.streamed else (now() - body.latency, received)
        return body

    def _receive(self, body: Body, view: memoryview) -> TaskSteps[int]:
        count = yield from self._retrying(body.readinto, view)
        self.link.received += count
        if count and self._proves_at is not None:
            self.table.mutex.post(self.services.proofs.add, self.source, body.info, self._proves_at)
            self._proves_at = None
        self.silent_since = None if self._retried else self.services.now()
        return count

    def _measure_transfer(self, size: int) -> None:
        if not self._retried:
            (began, received), now = self._timed_from, self.services.now()
            requests = max(self._requests_at_start, self._requests_under_way())
            self.link.transferred(size, now - began, self.link.received - received, requests, now)

    def _requests_under_way(self) -> int:
        return self.services.scheduler.slots.held_for(self.host)

    def _pause_download(self, body: Body) -> None:
        """Hands on a body that cannot be cut into ranges, for a SequentialDownload to go on with. Hold the lock."""
        self.body = None
        self.file.sequential |= body.whole
        self.services.paused.pause(Download(self.file, body, [self.source]))
