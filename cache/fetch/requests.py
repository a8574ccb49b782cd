"""Turns wanted blocks into fetches, and failures into errors."""

import copy
from collections.abc import Iterable
from typing import NamedTuple, TypeVar

from warmfs.cache.fetch.fetch import Fetch
from warmfs.cache.fetch.range_fetch import RangeFetch
from warmfs.cache.fetch.scheduler import Scheduler
from warmfs.cache.fetch.sequential_download import SequentialDownload
from warmfs.cache.fetch.services import FetchServices
from warmfs.cache.fetch.store_fetch import StoreFetch
from warmfs.cache.memory.blocks import CachedFile, PendingBlock
from warmfs.cache.spans import Span, fragment_of
from warmfs.cache.task import CancelToken, ReadSteps, Task, TaskResult
from warmfs.core.errors import Error, NotFoundError, UnavailableError
from warmfs.core.source import Reason, Source

T = TypeVar("T")

_LONG_WAIT = 2.0


class Wish(NamedTuple):
    """How some blocks are to be fetched."""

    needed: Span  # a fragment that holds its block's part of this will do
    wanted: Span | None  # what to fetch, if the blocks at its ends may be fragments
    run_length: int  # the most blocks in one request
    width: int | None = None  # a guess waits while its host has this many under way


def request_blocks(
    services: FetchServices,
    file: CachedFile,
    source: Source,
    blocks: range,
    wish: Wish,
    reason: Reason,
    token: CancelToken,
) -> None:
    """Starts the blocks that are neither cached nor pending. Hold the lock."""
    scheduler, is_sequential = services.scheduler, file.sequential or file.size is None
    if reason == "guess" and (is_sequential or not scheduler.slots.has_room_for_guess(file.key.host)):
        return
    run: list[tuple[int, Span | None]] = []
    last, has_fragments = blocks[-1] if blocks else 0, bool(file.fragments or file.pending_fragments)
    wanted = None if is_sequential or file.checksums is not None else wish.wanted
    for index in blocks:
        if has_fragments:
            found = file.cached(index, wish.needed) or file.on_its_way(index, wish.needed)
        else:
            found = file.blocks.get(index) or file.pending.get(index)
        if found is None:
            is_first_miss = not has_fragments or not (index in file.fragments or index in file.pending_fragments)
            run.append((index, fragment_of(wanted, file.bounds_of(index)) if wanted and is_first_miss else None))
        elif reason == "demand" and isinstance(found, PendingBlock) and found.task:
            join(scheduler, found.task, token)
        if run and (found or len(run) == wish.run_length or index == last):
            fetch: Fetch
            if is_sequential:
                fetch = SequentialDownload(services, source, token, file)
            else:
                fetch = RangeFetch(services, source, token, reason, file)
            fetch.width = wish.width
            start(scheduler, fetch, run)
            run = []


def start(scheduler: Scheduler, fetch: Fetch, blocks: Iterable[tuple[int, Span | None]]) -> None:
    """Gives a new fetch its blocks, each as an index and perhaps a fragment's span. Hold the lock."""
    fetch.assign([PendingBlock(fetch, index, span) for index, span in blocks])
    # In this order, an interruption cannot leave others waiting for a fetch that was never queued.
    scheduler.submit(fetch)
    fetch.list_as_pending()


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
        if not (self._has_failed and isinstance(task, StoreFetch)) or (
            task.reason == "guess" and isinstance(error, NotFoundError)
        ):
            return False  # a guess does not find out whether a missing name is a folder
        return task.source.credentials == self._source.credentials
