"""Single flight: one thread does a piece of work, and the others that need it wait for the result."""

import time
from collections.abc import Callable, Hashable
from typing import TypeVar

from warmfs.core.sync.completion import Completion
from warmfs.core.sync.locks import STALL_TIMEOUT

K = TypeVar("K", bound=Hashable)
T = TypeVar("T")


def leave(flights: dict[K, Completion[T]], key: K, flight: Completion[T]) -> None:
    """Stops later callers from joining `flight`."""
    if flights.get(key) is flight:
        flights.pop(key, None)


def share(
    flights: dict[K, Completion[T]],
    key: K,
    work: Callable[[], T],
    keep: Callable[[Completion[T], T], None] | None = None,
    patience: float | None = STALL_TIMEOUT,
) -> T:
    """The result of `work()`, never None, run by this caller or by one that is already at it.

    `work` must first look in its cache again: a flight may have ended since the caller looked. `keep` stores the
    result before later callers stop joining. A waiter whose `patience` runs out does the work too. That is for all
    its waits together, or callers would take turns to find out that a store is down.
    """
    mine: Completion[T] = Completion()
    began = time.monotonic()
    try:
        while (flight := flights.setdefault(key, mine)) is not mine:
            if not flight.done:  # one that is listed though it has ended was left by Ctrl-C, and may be old
                if not flight.wait(patience and patience - (time.monotonic() - began)):
                    break
                if flight.value is not None:
                    return flight.value
            leave(flights, key, flight)
        mine.value = value = work()
        if keep:
            keep(mine, value)
        return value
    finally:
        try:
            leave(flights, key, mine)
        finally:
            mine.done = True  # before any call, since a call is where Ctrl-C can land
            mine.end()
