"""Finishes writers that were never closed, on pool threads so that finalisers wait for no lock."""

import contextlib
import gc
import io
import os
import sys
import threading
import time
import traceback
import weakref
from collections.abc import Callable
from typing import Protocol

from warmfs.core.process import forking
from warmfs.core.process.exiting import AtExit
from warmfs.core.sync.background import Background
from warmfs.core.sync.completion import Completion

ABORT_WAIT_SECONDS = 1.0  # how long a finaliser, or the exit, waits for an abort


class Unclosed(Protocol):
    commit_if_dropped: bool

    @property
    def closed(self) -> bool: ...

    def dropped(self, *, wait: bool) -> None: ...


class _Leftovers:
    """One for the process. Any thread or finaliser may call it."""

    def __init__(self) -> None:
        self.after_fork()
        self._inside = threading.local()
        forking.watch(self)
        self._exit = AtExit(self._at_exit)

    def after_fork(self) -> None:
        self.under_way: dict[Completion[None], tuple[float, str]] = {}  # when waiting for it ends, and its host
        self._writers: weakref.WeakValueDictionary[int, Unclosed] = weakref.WeakValueDictionary()

    def watch(self, writer: Unclosed) -> None:
        self._writers[id(writer)] = writer
        self._exit.arrange()

    def start(self, action: Callable[[], None], timeout: float, path: str) -> Completion[None]:
        """Runs `action` in the background. Others wait for it for at most `timeout` seconds from now."""

        def run() -> None:
            self._inside.pid = os.getpid()
            try:
                action()
            except Exception:
                traceback.print_exc()  # the writer is gone, so there is no caller to raise it to
            finally:
                self._inside.pid = None
                self.under_way.pop(work, None)

        work = Background(run)
        self.under_way[work] = time.monotonic() + timeout, path.partition("/")[0]
        work.start()
        return work

    def wait(self, path: str | None = None) -> None:
        """Waits for what is under way, so that a dropped writer's file shows to the next call."""
        if getattr(self._inside, "pid", None) != os.getpid():
            for work, (deadline, host) in self.under_way.copy().items():
                if path is None or path.partition("/")[0] == host:
                    work.wait_through_stalls(deadline - time.monotonic())

    def _at_exit(self) -> None:
        for reference in self._writers.valuerefs():
            if (writer := reference()) is not None:
                writer.commit_if_dropped = (
                    writer.commit_if_dropped and not writer.closed and not _has_open_wrapper(writer)
                )
                with contextlib.suppress(Warning):  # under -W error
                    writer.dropped(wait=False)
        self.wait()


def _has_open_wrapper(writer: Unclosed) -> bool:
    """A text, archive or Parquet file of the program's own holds bytes back, so the file would be cut short."""
    holders = gc.get_referrers(writer)
    holders += gc.get_referrers(*(each for each in holders if isinstance(each, dict)))  # whose attributes those are
    return any(map(_is_open_wrapper, holders))


def _is_open_wrapper(holder: object) -> bool:
    modules = {kind.__module__ for kind in type(holder).__mro__}
    if "pyarrow.parquet.core" in modules:
        return bool(getattr(holder, "is_open", False))
    is_their_file = isinstance(holder, io.IOBase) and not type(holder).__module__.startswith("warmfs.")
    if "tarfile" in modules and hasattr(sys, "last_value"):  # an exception marks it closed, but leaves it unfinished
        return True
    try:
        return bool(is_their_file or modules & {"tarfile", "zipfile"}) and not getattr(holder, "closed", False)
    except ValueError:  # a part of it is detached or was never set up
        return True


leftovers = _Leftovers()
