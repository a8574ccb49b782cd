"""What all the fetches of one engine use."""

from collections.abc import Hashable
from typing import Any

from warmfs.cache.fetch.checks import Checks
from warmfs.cache.fetch.hedging import Hedger
from warmfs.cache.fetch.link_estimator import LinkEstimator
from warmfs.cache.fetch.paused_downloads import PausedDownloads
from warmfs.cache.fetch.read_proofs import ReadProofs
from warmfs.cache.fetch.refetches import Refetches
from warmfs.cache.fetch.scheduler import Scheduler
from warmfs.cache.memory.table import BlockTable
from warmfs.cache.spans import LONGEST_RUN
from warmfs.cache.task import Cause, TaskResult
from warmfs.core.process import forking
from warmfs.core.source import FileKey

_MOST_LINKS = 256


class FetchServices:
    def __init__(self, table: BlockTable, scheduler: Scheduler) -> None:
        self.table = table
        self.scheduler = scheduler
        self.now = scheduler.executor.now
        self.checks = Checks(table, scheduler)
        self._links: dict[Hashable, LinkEstimator] = {}
        self.after_fork()
        forking.watch(self)

    def after_fork(self) -> None:
        self.hedger = Hedger(self.table.mutex, self.scheduler)
        self.paused = PausedDownloads(self.scheduler.executor)
        self.refetches = Refetches()
        self.proofs = ReadProofs()
        self.wait_seconds: dict[Cause, float] = {"check": 0.0, "data": 0.0}

    def waited(self, result: TaskResult[Any], since: float) -> None:
        """It needs no lock: a race only loses a count."""
        seconds = self.now() - since
        self.wait_seconds[result.cause] += seconds

    def width(self, key: FileKey, request_size: int = LONGEST_RUN) -> int:
        """How many requests of one size to have under way. It needs no lock."""
        return min(self.link(key).width(request_size, self.now()), self.scheduler.width)

    def link(self, key: FileKey) -> LinkEstimator:
        """It needs no lock."""
        if len(self._links) > _MOST_LINKS:
            self._links = {}
        return self._links.get(key.host) or self._links.setdefault(key.host, LinkEstimator())
