"""Turns wanted blocks into fetches, and failures into errors."""

import copy
import functools
from collections.abc import Callable

from warmfs.cache.fetch.fetch import Fetch
from warmfs.cache.fetch.range_fetch import RangeFetch
from warmfs.cache.fetch.scheduler import Scheduler
from warmfs.cache.fetch.sequential_download import SequentialDownload
from warmfs.cache.fetch.services import FetchServices
from warmfs.cache.memory.blocks import CachedFile, PendingBlock
from warmfs.cache.task import CancelToken, Task
from warmfs.core.errors import UnavailableError
from warmfs.core.source import Reason, Source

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
    fetch.blocks = [PendingBlock(fetch, index) for index in indexes]
    # In this order, an interruption cannot leave others waiting for a fetch that was never queued.
    scheduler.submit(fetch)
    fetch.file.pending.update((pending.index, pending) for pending in fetch.blocks)


def join(scheduler: Scheduler, task: Task, token: CancelToken) -> None:
    """Makes someone else's task, perhaps a guess, as good as this reader's own. Hold the lock."""
    if token not in task.tokens:
        task.tokens.append(token)
        scheduler.promote(task)


def raise_failure(token: CancelToken, error: BaseException | None, waited: float) -> None:
    """After a wait that brought nothing, raises unless the reader should ask again.

    A reader gets the errors of the fetches that it started. It gets another's only if that is an outage which it has
    already waited through, since asking again would be to wait out the time-out a second time.
    """
    if token.error:
        raise token.error
    if isinstance(error, UnavailableError) and waited > _LONG_WAIT:
        raise copy.copy(error)
