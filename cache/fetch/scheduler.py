"""The threads that fetch, demand before guesses."""

import _thread
import sys
from collections import deque
from collections.abc import Callable

from warmfs.core.process import forking
from warmfs.core.sync.threads import start_thread

Task = Callable[[], None]

_IDLE_SECONDS = 10.0
_MOST_GUESSING = 32  # enough to fill 10 Gbit/s from an object store; more only contend for the interpreter


class Scheduler:
    """A pool with no lock that a stopped thread could hold. Any thread may call it. Tasks must not raise.

    Threads start on need, end when idle, and never hold up the process's exit. At most `width` run guesses, which
    leaves the rest for demand. Limits are lists of tokens, since taking one from a list is atomic.
    """

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self._closed = False
        self.after_fork()
        forking.watch(self)

    def after_fork(self) -> None:
        self._demand: deque[Task] = deque()
        self._guesses: deque[Task] = deque()
        self._idle: list[_thread.LockType] = []
        self.resize(self.limit)

    def resize(self, limit: int) -> None:
        """Threads that were started under the old limit end after their task."""
        self.limit = limit
        self.width = max(1, min(_MOST_GUESSING, limit * 3 // 4))
        self._lanes = [None] * self.width
        self._unstarted = [None] * limit
        while self._ring():
            pass

    def close(self) -> None:
        self._closed = True
        self.resize(self.limit)

    def submit(self, task: Task, *, urgent: bool) -> bool:
        """Queues a task. False if no thread can be started, as at interpreter shutdown."""
        if sys.is_finalizing():  # any other thread would end as soon as it woke
            return False
        (self._demand if urgent else self._guesses).append(task)
        return self._wake() if urgent or self._lanes else True

    def _ring(self) -> bool:
        try:
            self._idle.pop().release()
        except IndexError:
            return False
        return True

    def _wake(self) -> bool:
        unstarted = self._unstarted
        if self._ring() or not _take(unstarted):
            return True
        if not (started := start_thread(lambda: self._work(unstarted))):
            unstarted.append(None)
        return started

    def _work(self, unstarted: list[None]) -> None:
        bell = _thread.allocate_lock()
        bell.acquire()
        try:
            while unstarted is self._unstarted and (self._run_next() or self._rest(bell)):
                pass
        finally:
            unstarted.append(None)
            if self._has_work():
                self._wake()

    def _run_next(self) -> bool:
        lanes = self._lanes
        if _run_first(self._demand):
            return True
        if not self._guesses or not _take(lanes):
            return False
        try:
            return _run_first(self._guesses)
        finally:
            lanes.append(None)
            if self._demand and self._guesses:
                self._wake()  # this thread is about to leave its lane empty

    def _has_work(self) -> bool:
        return bool(self._demand or (self._guesses and self._lanes))

    def _rest(self, bell: _thread.LockType) -> bool:
        """Waits for work. False if the thread should end."""
        self._idle.append(bell)
        missed = self._has_work()  # queued before the bell could be rung
        if not missed and not self._closed and bell.acquire(timeout=_IDLE_SECONDS):
            return True
        try:
            self._idle.remove(bell)
        except ValueError:  # it is being rung right now, unless Ctrl-C stopped the ringer
            return bell.acquire(timeout=_IDLE_SECONDS)
        return missed


def _take(tokens: list[None]) -> bool:
    try:
        tokens.pop()
    except IndexError:
        return False
    return True


def _run_first(tasks: deque[Task]) -> bool:
    try:
        task = tasks.popleft()
    except IndexError:
        return False
    task()
    return True
