"""Turns wanted blocks into fetches, and failures into errors."""

import copy
import functools
from collections.abc import Callable
from typing import TypeVar

from warmfs.cache.fetch.fetch import Fetch
from warmfs.cache.fetch.range_fetch import RangeFetch
from warmfs.cache.fetch.scheduler import Scheduler
from warmfs.cache.fetch.sequential_download import SequentialDownload
from warmfs.cache.fetch.services import FetchServices
from warmfs.cache.fetch.store_fetch import StoreFetch
from warmfs.cache.memory.blocks import CachedFile, PendingBlock
from warmfs.cache.task import CancelToken, ReadSteps, Task, TaskResult
from warmfs.core.errors import Error, UnavailableError
from warmfs.core.source import Reason, Source

T = TypeVar("T")

_LONG_WAIT = 2.0


def request_blocks(
    services: FetchServices,
    file: CachedFile,
    source: Source,
    blocks: range,
    run_length: int,
    reason: Reason,
    token: CancelToken,
) -> None:
    """Starts the blocks that are neither cached nor pending, at most `run_length` to a request. Hold the lock."""
    new_fetch: Callable[[], Fetch] = functools.partial(RangeFetch, services, source, token, reason, file)
    if reason == "guess" and not services.scheduler.slots.has_room_for_guess(file.key.host):
        return
    if file.sequential or file.size is None:
        if reason == "guess":
            return
        new_fetch = functools.partial(SequentialDownload, services, source, token, file)
    run: list[int] = []
    for index in blocks:
        pending = file.pending.get(index)
        if missing := pending is None and index not in file.blocks:
            run.append(index)
        elif pending and pending.task and reason == "demand":
            join(services.scheduler, pending.task, token)
        if run and (not missing or len(run) == run_length or index == blocks[-1]):
            start(services.scheduler, new_fetch(), run)
            run = []


def start(scheduler: Scheduler, fetch: Fetch, indexes: range | list[int]) -> None:
    """Gives a new fetch its blocks. Hold the lock."""
    fetch.assign([PendingBlock(fetch, index) for index in indexes])
    # In this order, an interruption cannot leave others waiting for a fetch that was never queued.
    scheduler.submit(fetch)
    for pending in fetch.blocks:
        fetch.file.pending[pending.index] = pending


def join(scheduler: Scheduler, task: Task, token: CancelToken) -> None:
    """Makes someone else's task, perhaps a guess, as good as this reader's own. Hold the lock."""
    if token not in task.tokens:
        task.tokens.append(token)
        scheduler.promote(task)


class Waiter:
    """Waits for one thing that a reader needs, perhaps from several fetches in turn, and decides whose errors count.

    The reader gets the error of a fetch that it started. After another's fails, it asks again, since that request may
    have been sent too early or with other credentials. But readers must not take turns to fail, so it also accepts an
    outage that it has waited through, and a second failure under its own credentials.
    """

    def __init__(self, services: FetchServices, source: Source, token: CancelToken) -> None:
        self._now, self._source, self._token = services.now, source, token
        self._began = services.now()
        self._has_failed = False

    def wait(self, result: TaskResult[T]) -> ReadSteps[T | None]:
        """None if the reader should ask again."""
        task = result.task
        yield result
        if result.value is None:
            if self._token.error:
                raise self._token.error
            if isinstance(error := result.error, Error) and self._accepts(error, task):
                raise copy.copy(error)
            self._has_failed |= error is not None
        return result.value

    def _accepts(self, error: Error, task: Task | None) -> bool:
        if isinstance(error, UnavailableError) and self._now() - self._began > _LONG_WAIT:
            return True
        return self._has_failed and isinstance(task, StoreFetch) and task.source.credentials == self._source.credentials
