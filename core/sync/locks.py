"""The lock that warmfs uses. docs/architecture.md lists each one, and their order."""

import threading
import time
from collections import deque
from collections.abc import Callable
from typing import Any, TypeVar, TypeVarTuple

from warmfs.core.process import collector, forking
from warmfs.core.process.collector import StalledError as StalledError

T = TypeVar("T")
Args = TypeVarTuple("Args")

_TRIES_BEFORE_BLOCKING = 20
_WAIT_IN_A_STALL = 0.01  # seconds; actions are short, so a holder that takes longer is probably the stopped thread


def _wait_for(lock: "threading.RLock") -> bool:
    """A blocked thread is handed the lock before it has the GIL, which keeps every later taker waiting too.

    So it first lets the holder run, and tries again.
    """
    for _ in range(_TRIES_BEFORE_BLOCKING):
        time.sleep(0)
        if lock.acquire(False):
            return True
    if not collector.is_stalled():
        return collector.acquire(lock)
    if not lock.acquire(timeout=_WAIT_IN_A_STALL):
        raise StalledError
    return True


class Mutex:
    """A lock that runs a function, so that a signal handler cannot come between taking it and the promise to release.

    Actions must be short, and must not wait. If one is cut short by an exception, `repair` is called under the lock.
    A forked child gets a free lock, and drops what was posted.
    """

    def __init__(self, repair: Callable[[], object] | None = None) -> None:
        self.repair = repair
        self.after_fork()
        forking.watch(self)

    def after_fork(self) -> None:
        self._lock = threading.RLock()  # for its owner check: releasing it unheld is an error, and frees nobody else's
        self._entered = False
        self._posted: deque[tuple[Callable[..., object], tuple[Any, ...]]] = deque()

    def run(self, action: Callable[[*Args], T], *args: *Args) -> T:
        """Runs `action` under the lock, after all that was posted.

        StalledError, with nothing done, if the collector has stopped the holder or if this thread is the holder.
        """
        try:
            result: T = self._hold(True, action, args)
            if self._posted:
                self._flush()
            return result
        except BaseException:
            self._flush()
            raise

    def post(self, action: Callable[[*Args], object], *args: *Args) -> None:
        """Runs `action` now if the lock is free, and else leaves it to the holder. A finaliser may call this.

        The action must be safe to run twice, since it is run again if a signal handler cuts it short.
        """
        try:
            self._posted.append((action, args))
            while self._posted and self._hold(False, None, ()):
                pass
        except BaseException:
            self._flush()
            raise

    def apply(self, action: Callable[[*Args], object], *args: *Args) -> None:
        """Posts `action`, and waits until it has run unless the lock is stalled."""
        self.post(action, *args)
        try:
            self.run(bool)  # does nothing itself, but comes after all that was posted
        except StalledError:
            return

    def run_if_free(self, action: Callable[[*Args], object], *args: *Args) -> None:
        """Runs `action` under the lock, or skips it if the lock is taken."""
        try:
            self._hold(False, action, args)
        finally:
            self._flush()

    def _flush(self) -> None:
        while self._posted and self._hold(False, None, ()):
            pass

    def _hold(self, wait: bool, action: Callable[..., Any] | None, args: tuple[Any, ...]) -> Any:
        """Runs the posts, and gives the action's result or True. None if the lock is taken and `wait` is false."""
        lock = self._lock
        try:
            if not (lock.acquire(False) or (wait and _wait_for(lock))):
                return None
            if self._entered:
                if wait:
                    raise StalledError
                return None
            try:
                self._entered = True
                while self._posted:
                    self._run_oldest_post()
                return action(*args) if action else True
            except BaseException:
                if self.repair:
                    self.repair()
                raise
            finally:
                self._entered = False
        finally:
            try:  # noqa: SIM105 (a call to `suppress` is a place where a signal handler could raise)
                lock.release()
            except RuntimeError:
                pass

    def _run_oldest_post(self) -> None:
        action, args = self._posted[0]
        try:
            action(*args)
        except BaseException:
            if self.repair:
                self.repair()
            action(*args)
            raise
        finally:
            self._posted.popleft()
