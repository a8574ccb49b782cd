"""A limit on how many of something are in use."""

import queue
import time
from collections.abc import Callable

from warmfs.core.process import forking
from warmfs.core.sync.locks import STALL_TIMEOUT


class Slots:
    """A limit on how many of something are in use. Any thread may call it; it holds no lock.

    `take` returns the function that gives the slot back. With `overdraft`, a taker goes ahead without a slot once
    no holder has shown progress for STALL_TIMEOUT seconds. A slot that passes down a queue is no progress: each holder
    may be failing.
    """

    def __init__(self, limit: int, *, overdraft: bool = False) -> None:
        self._overdraft = overdraft
        self.resize(limit)
        forking.watch(self)

    def resize(self, limit: int) -> None:
        """Starts afresh with `limit` slots. Those in use go back to the old set."""
        free: queue.SimpleQueue[None] = queue.SimpleQueue()
        for _ in range(limit):
            free.put(None)
        self.limit = limit
        self.progress_at = time.monotonic()  # holders may set it
        self._waiting: set[object] = set()
        self._free = free

    def after_fork(self) -> None:
        self.resize(self.limit)

    def take(self, waiting: Callable[[], None] | None = None) -> Callable[[], None]:
        """Waits for a slot, calling `waiting` now and then meanwhile."""
        me, queued = object(), self._waiting
        try:
            if self._free.empty():
                queued.add(me)
            while True:
                free = self._free
                try:
                    free.get(timeout=0.05)
                except queue.Empty:
                    if self._overdraft and time.monotonic() - self.progress_at > STALL_TIMEOUT:
                        return lambda: None
                    queued.add(me)
                    if waiting:
                        waiting()
                else:
                    if not queued:
                        self.progress_at = time.monotonic()
                    return lambda: free.put(None)
        finally:
            queued.discard(me)
