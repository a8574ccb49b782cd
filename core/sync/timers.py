"""Actions that are due later."""

import heapq
import itertools
import threading
import time
from collections.abc import Callable

from warmfs.core.sync.executor import Job


class Timers:
    """Runs them on one thread, which it keeps only while some are waiting.

    Only pool threads call it, so its lock needs no care for signal handlers and no way out.
    """

    def __init__(self, submit: Callable[[Job], None]) -> None:
        self._submit = submit
        self._changed: threading.Condition = threading.Condition(threading.Lock())
        self._due: list[tuple[float, int, Callable[[], object]]] = []
        self._order = itertools.count()
        self._running = False

    def add(self, seconds: float, action: Callable[[], object]) -> None:
        with self._changed:
            heapq.heappush(self._due, entry := (time.monotonic() + seconds, next(self._order), action))
            if self._due[0] is entry:
                self._changed.notify()
            running, self._running = self._running, True
        if not running:
            self._submit(self._run)

    def _run(self) -> None:
        try:
            while action := self._next():
                action()
        except BaseException:
            self._submit(self._run)  # the other timers must still fire
            raise

    def _next(self) -> Callable[[], object] | None:
        with self._changed:
            while self._due:
                if (delay := self._due[0][0] - time.monotonic()) <= 0:
                    return heapq.heappop(self._due)[2]
                self._changed.wait(delay)
            self._running = False
            return None
