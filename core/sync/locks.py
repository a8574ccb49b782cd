"""Locks and slots that a reader never waits on for ever.

The garbage collector can stop any thread anywhere, to run a finaliser that waits for a lock which the reader holds
(h5py does this). So a reader gives up on whatever shows no progress for STALL_TIMEOUT seconds, and does without it.
The locks and their order are listed in docs/architecture.md.
"""

import threading
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from warmfs.core.process import forking

STALL_TIMEOUT = 1.9  # just under the promised 2 s
_GLANCE = 0.005  # the wait for a lock that is already known to be stuck

P = ParamSpec("P")
T = TypeVar("T")


class StalledError(Exception):
    """A lock's holder makes no progress. Never reaches users."""


class Mutex:
    """A lock that runs a function, so that Ctrl-C cannot come between taking it and the promise to release it."""

    def __init__(self) -> None:
        self.after_fork()
        forking.watch(self)

    def after_fork(self) -> None:
        self._lock = threading.RLock()  # for its owner check: releasing it unheld is an error, not a theft
        self._entered = False
        self._stuck = False

    def run(self, action: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Runs `action` under the lock. StalledError if the lock is stuck, or a finaliser came back in for it."""
        lock = self._lock
        try:
            if not lock.acquire(timeout=_GLANCE if self._stuck else STALL_TIMEOUT):
                self._stuck = True
                raise StalledError
            if self._entered:
                raise StalledError
            try:
                self._entered, self._stuck = True, False
                return action(*args, **kwargs)
            finally:
                self._entered = False
        finally:
            try:  # noqa: SIM105 (a call to `suppress` is a place where Ctrl-C could land)
                lock.release()
            except RuntimeError:
                pass
