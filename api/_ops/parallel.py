"""Runs one function over many items, a few at a time."""

import functools
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Generic, TypeVar

from warmfs.cache.task import CancelToken as CancelToken
from warmfs.core.process import forking, signals
from warmfs.core.sync.background import Background
from warmfs.core.sync.completion import Event
from warmfs.core.sync.locks import StalledError
from warmfs.core.sync.threads import pool

T = TypeVar("T")
R = TypeVar("R")

_CLEANING_UP = 3.0  # seconds


def map_in_parallel(
    action: Callable[[T], R],
    items: Iterable[T],
    width: int,
    *,
    repeatable: bool = False,
    token: CancelToken | None = None,
) -> list[R]:
    """The results, in order. After an error no further item is begun, and those under way are waited for.

    If `action` is `repeatable`, the caller redoes an item whose thread the collector has stopped. Not
    concurrent.futures, whose threads are joined at exit: a stalled store would then hold the process up.
    After Ctrl-C it cancels `token`, and gives the items that heed it a moment to clean up.
    """
    batch = _Batch[R](repeatable)
    try:
        for number, item in enumerate(items):  # lazily, since they may come from a listing
            batch.wait_until_fewer_than(width)
            if batch.errors:
                break
            batch.start(number, functools.partial(action, item))
        batch.wait_until_fewer_than(1)
    except BaseException:
        if token:
            token.cancelled = True
            batch.wait_briefly()
        raise
    if batch.errors:
        raise batch.errors[min(batch.errors)]
    return [batch.results[number] for number in range(len(batch.results))]


def in_order(calls: Iterable[Callable[[], R]], width: Callable[[], int]) -> Iterator[R]:
    """Each call's result, while up to `width()` calls run ahead. The first ones start now, and must be repeatable.

    An error, of a call or of `calls` itself, is raised in its turn. A forked child makes its parent's calls again.
    """
    remaining, running, failures = iter(calls), deque[tuple[Background[R], Callable[[], R], int]](), list[Exception]()

    def start_more() -> None:
        try:
            while len(running) < width() and (call := next(remaining, None)):
                running.append((work := Background(call), call, forking.generation))
                pool.try_submit(work.run)
        except Exception as error:
            if signals.raised_by_handler(error):
                raise
            failures.append(error)

    def results() -> Iterator[R]:
        try:
            while running:
                work, call, generation = running.popleft()
                try:
                    if generation != forking.generation:
                        work = Background(call)
                    work.run()  # unless a thread has begun it
                    work.wait()
                except StalledError:
                    yield call()
                else:
                    yield work.result()
                if not failures:
                    start_more()
        finally:
            for work, _, _ in running:
                work.cancel()
        if failures:
            raise failures[0]

    start_more()
    return results()


class _Batch(Generic[R]):
    """Only the calling thread uses it."""

    def __init__(self, repeatable: bool) -> None:
        self.results: dict[int, R] = {}
        self.errors: dict[int, BaseException] = {}
        self._repeatable = repeatable
        self._running: dict[int, tuple[Background[R], Callable[[], R]]] = {}
        self._one_ended = Event()

    def start(self, number: int, call: Callable[[], R]) -> None:
        work = Background(call)
        self._running[number] = work, call
        work.on_done(self._one_ended.set)
        work.start()

    def wait_until_fewer_than(self, count: int) -> None:
        while self._collect() >= count:
            try:
                self._one_ended.wait()
            except StalledError:
                if self._repeatable:
                    number = next(iter(self._running))
                    self.results[number] = self._running.pop(number)[1]()

    def wait_briefly(self) -> None:
        deadline = time.monotonic() + _CLEANING_UP
        for work, _ in self._running.values():
            work.wait_through_stalls(deadline - time.monotonic())

    def _collect(self) -> int:
        """Takes the results that are in, and returns how many items are still running."""
        for number, (work, _) in list(self._running.items()):
            if work.done:
                del self._running[number]
                if work.error:
                    self.errors[number] = work.error
                else:
                    self.results[number] = work.result()
        return len(self._running)
