"""The one way out of a wait: noticing that the garbage collector has stopped a thread.

A collection runs finalisers on whichever thread set it off. One of them may wait for a lock that a reader holds, as
h5py's do. If that reader in turn waits for the stopped thread, neither would ever go on.
"""

import gc
import os
import sys
import time
from collections.abc import Callable
from typing import Protocol

POLL = 0.25  # seconds between a waiter's looks
_LOOKS_AT_A_STALL = 7  # under two seconds, and long enough for a finaliser that is only slow

# The collector's latest phase is the last key. Both callbacks are C functions, because a signal handler could run
# inside a Python one, and the collector would swallow what it raised.
_phases: dict[str, object] = {}
gc.callbacks.extend([_phases.pop, _phases.__setitem__])
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_phases.clear)

_stalled: object = None  # the last collection that outlasted a wait


class StalledError(Exception):
    """What the caller waits for may never happen, so it must do without. Never reaches users."""


class Lock(Protocol):
    def acquire(self, *, timeout: float) -> bool: ...


def _running_collection() -> object:
    phases = _phases.copy()
    return phases["start"] if next(reversed(phases), None) == "start" else None


def is_stalled() -> bool:
    """Whether a collection that has held up a waiter is still running."""
    return _stalled is not None and _running_collection() is _stalled


class StallWatch:
    """One waiter's looks at the collector, which come `POLL` seconds apart."""

    __slots__ = ("_looks", "_seen")

    def __init__(self) -> None:
        self._seen: object = None
        self._looks = 0

    def look(self) -> None:
        """StalledError if one collection has lasted through many looks."""
        global _stalled
        running = _running_collection()
        self._seen, self._looks = running, self._looks + 1 if running is self._seen else 1
        if running is not None and (self._looks >= _LOOKS_AT_A_STALL or running is _stalled):
            _stalled = running
            raise StalledError


def acquire(lock: Lock, timeout: float | None = None, give_up: Callable[[], object] | None = None) -> bool:
    """Waits for a lock. False after `timeout` seconds, or once `give_up()` is true.

    StalledError if the collector has stalled, or the interpreter has ended its other threads.
    """
    deadline, watch = None if timeout is None else time.monotonic() + timeout, None
    while not (give_up and give_up()):
        if sys.is_finalizing():
            raise StalledError
        left = POLL if deadline is None else deadline - time.monotonic()
        if lock.acquire(timeout=max(min(left, POLL), 0)):
            return True
        if left < POLL:
            break
        (watch := watch or StallWatch()).look()
    return False
