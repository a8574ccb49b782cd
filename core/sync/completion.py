"""The result of work that another thread is doing."""

import _thread
import math
import time
from collections.abc import Callable
from typing import Generic, TypeVar

from warmfs.core.process import collector

T = TypeVar("T")


class Completion(Generic[T]):
    """Finishes with a value, with an error, or with neither if the work was given up. Any thread may wait for it.

    The first result stands. Threads that could finish it at the same time must hold one lock.
    """

    __slots__ = ("_callbacks", "done", "error", "value")

    def __init__(self) -> None:
        self.done = False
        self.value: T | None = None
        self.error: BaseException | None = None
        self._callbacks: list[Callable[[], object]] = []

    def finish(self, value: T | None = None, error: BaseException | None = None) -> None:
        if not self.done:
            self.value, self.error, self.done = value, error, True
        callbacks = self._callbacks
        for callback in callbacks:
            callback()
        self._callbacks = []

    def on_done(self, callback: Callable[[], object]) -> None:
        """Calls `callback` once it is done, at least once, on any thread and perhaps under a lock."""
        self._callbacks.append(callback)
        if self.done:
            callback()

    def wait(self, timeout: float | None = None, on_poll: Callable[[], object] | None = None) -> bool:
        """Whether it was done within `timeout`. Calls `on_poll` now and then. Raises StalledError as a lock does."""
        if not self.done:
            event = Event()
            self.on_done(event.set)
            event.wait(timeout, lambda: self._poll(on_poll))
        return self.done

    def _poll(self, on_poll: Callable[[], object] | None) -> bool:
        """Looks at `done` too, since a signal handler may have stopped the finisher before its callbacks."""
        if on_poll and not self.done:
            on_poll()
        return self.done

    def wait_through_stalls(self, timeout: float = math.inf) -> bool:
        """As `wait`, with no StalledError, for a waiter that cannot do the work itself."""
        event, deadline = Event(), time.monotonic() + timeout
        self.on_done(event.set)
        while not self.done and (left := deadline - time.monotonic()) > 0:
            event.wait_plainly(min(left, collector.POLL))
        return self.done


class Event:
    """Wakes one thread, and is then unset again. Setting it never waits, as that of a `threading.Event` may."""

    __slots__ = ("_lock",)

    def __init__(self) -> None:
        self._lock = _thread.allocate_lock()
        self._lock.acquire()

    def set(self) -> None:
        try:  # noqa: SIM105 (on the path of every block)
            self._lock.release()
        except RuntimeError:
            pass  # it is set already

    def wait(self, timeout: float | None = None, give_up: Callable[[], object] | None = None) -> bool:
        """As `collector.acquire`."""
        return collector.acquire(self._lock, timeout, give_up)

    def wait_plainly(self, timeout: float) -> bool:
        """With no StalledError."""
        return self._lock.acquire(timeout=timeout)
