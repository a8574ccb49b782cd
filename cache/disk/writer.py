"""The queue of disk writes, and the thread that works through it so that no reader has to."""

import contextlib
import functools
import os
import time
import weakref
from collections import deque
from collections.abc import Callable

from warmfs.cache.fetch.scheduler import Scheduler
from warmfs.cache.memory.blocks import Block
from warmfs.core.process import forking
from warmfs.core.process.exiting import AtExit

MOST_PINNED = 32 * 2**20
MOST_QUEUED = 4096  # of blocks, and of other writes
CLOSING_SECONDS = 1.0


class Write:
    """One queued change to the file `key`. `then` is called once, whether it is made, skipped or cancelled."""

    __slots__ = ("_then", "action", "block", "cancelled", "key", "label", "pin", "temporary")

    def __init__(
        self, key: str, label: str, action: Callable[["Write"], object], then: Callable[[], None] | None = None
    ) -> None:
        self.key, self.label, self.action = key, label, action
        self.block: Callable[[], Block | None] | None = None
        self.pin: Block | None = None
        self.cancelled = False
        self.temporary: str | None = None  # set before the file is made; `cancelled` is checked before its rename
        self._then = [then] if then else []

    def finish(self) -> None:
        self.pin = None
        try:
            then = self._then.pop()
        except IndexError:
            return
        then()


class Writer:
    """Any thread may call it. It has no lock: each change to its queues and tables is one atomic step."""

    def __init__(self, root: str, report: Callable[[object], None]) -> None:
        self._root, self._report = root, report
        self._thread = Scheduler(1)
        self.after_fork()
        forking.watch(self)
        key, forget = id(self), _writers.pop
        _writers[key] = weakref.ref(self, lambda _: forget(key, None))

    def after_fork(self) -> None:
        self._records: deque[Write] = deque()
        self._blocks: deque[Write] = deque()
        self._pending: dict[Write, int] = {}  # queued or under way -> payload bytes
        self._pinned: dict[Write, int] = {}

    @property
    def backlog(self) -> int:
        return sum(self._pending.copy().values())

    def submit(self, write: Write, block: Block | None = None) -> None:
        """Queues a write, or skips it if the queue is full. Those without a block go first."""
        queue = self._blocks if block else self._records
        if len(queue) >= MOST_QUEUED:
            write.finish()
            return
        _exit.arrange()
        try:
            if block:
                # Not a weak reference, which could revive a block whose buffer is already being reused.
                write.block = functools.partial(block.file.blocks.get, block.index)
                if sum(self._pinned.copy().values()) + block.size <= MOST_PINNED:
                    write.pin, self._pinned[write] = block, block.size
            self._pending[write] = block.size if block else 0
            queue.append(write)
            if not self._thread.submit(self._write_next, urgent=True):
                self._cancel(write)
        except BaseException:  # Ctrl-C
            self._cancel(write)
            raise

    def cancel(self, matches: Callable[[Write], bool]) -> None:
        """Once it returns, no matching write of any client of this folder, in this process, can still appear."""
        for writer in _all_writers():
            if writer._root == self._root:
                for write in filter(matches, writer._pending.copy()):
                    writer._cancel(write)

    def flush(self, timeout: float) -> bool:
        deadline = time.monotonic() + timeout
        for write in self._pending.copy():
            while write in self._pending:
                if time.monotonic() >= deadline:
                    return False
                time.sleep(0.001)
        return True

    def close(self) -> None:
        try:
            self.flush(CLOSING_SECONDS)
        finally:
            for write in self._pending.copy():
                self._cancel(write)
            self._thread.close()

    def _cancel(self, write: Write) -> None:
        write.cancelled = True
        if write.temporary:
            with contextlib.suppress(OSError):
                os.unlink(write.temporary)
        self._finish(write)

    def _finish(self, write: Write) -> None:
        try:
            write.finish()
        finally:
            self._pinned.pop(write, None)
            self._pending.pop(write, None)

    def _write_next(self) -> None:
        """Takes one write: there is a call for each that was queued."""
        try:
            write = (self._records or self._blocks).popleft()
        except IndexError:
            return
        try:
            if not write.cancelled:
                write.action(write)
        except Exception as error:
            self._report(error)
        finally:
            self._finish(write)


_writers: dict[int, weakref.ref[Writer]] = {}


def _all_writers() -> list[Writer]:
    return [writer for reference in _writers.copy().values() if (writer := reference()) is not None]


def _flush_all() -> None:
    """Gives the queued writes of all clients one second in all, however often the process's end calls it."""
    deadline = _exit_deadlines.setdefault(os.getpid(), time.monotonic() + CLOSING_SECONDS)
    for writer in _all_writers():
        writer.flush(deadline - time.monotonic())


_exit_deadlines: dict[int, float] = {}
_exit = AtExit(_flush_all)
