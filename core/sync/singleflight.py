"""Single flight: one thread does a piece of work, and the others that need it wait for the result."""

import contextlib
import time
from collections.abc import Callable, Hashable
from typing import TypeVar

from warmfs.core.process.collector import StalledError
from warmfs.core.sync.completion import Completion

K = TypeVar("K", bound=Hashable)
T = TypeVar("T")


def share(
    flights: dict[K, Completion[T]],
    key: K,
    work: Callable[[], T],
    keep: Callable[[Completion[T], T], None] | None = None,
    patience: float = 2.0,
) -> T:
    """The result of `work()`, never None, run by this caller or by one that is already at it.

    `work` must first look in its cache again, since a flight may have ended after the caller looked. `keep` stores
    the result while later callers can still join. After a failure one waiter tries again, but those that have waited
    `patience` seconds all try at once, or they would take turns to find out that a service is down.
    """
    mine: Completion[T] = Completion()
    began = time.monotonic()
    try:
        with contextlib.suppress(StalledError):
            while (flight := flights.setdefault(key, mine)) is not mine:
                if not flight.done:  # one that is listed though it is done was left by Ctrl-C, and may be old
                    flight.wait()
                    if flight.value is not None:
                        return flight.value
                    if time.monotonic() - began > patience:
                        break
                _leave(flights, key, flight)
        mine.value = value = work()
        if keep:
            keep(mine, value)
        return value
    finally:
        try:
            _leave(flights, key, mine)
        finally:
            mine.done = True  # before any call, since a call is where a signal handler can raise
            mine.finish()


def _leave(flights: dict[K, Completion[T]], key: K, flight: Completion[T]) -> None:
    if flights.get(key) is flight:
        flights.pop(key, None)
