"""The queue of disk writes, which a pool thread works through so that no reader has to."""

import contextlib
import os
import time
from collections import OrderedDict
from collections.abc import Callable

from warmfs.cache.tier import Loan
from warmfs.core.process import forking
from warmfs.core.process.exiting import AtExit
from warmfs.core.sync.completion import Completion
from warmfs.core.sync.locks import Mutex, StalledError
from warmfs.core.sync.threads import pool

MOST_PINNED = 32 * 2**20
MOST_QUEUED = 4096  # of loans, and of other writes
CLOSING_SECONDS = 1.0


class Write(Completion[None]):
    """One queued change to the file `key`. It is done once it is made, skipped or cancelled."""

    __slots__ = ("action", "cancelled", "key", "label", "loan", "pinned", "temporary")

    def __init__(self, key: str, label: str, action: Callable[["Write"], object], loan: Loan | None = None) -> None:
        super().__init__()
        self.key, self.label, self.action, self.loan = key, label, action, loan
        self.cancelled = self.pinned = False
        self.temporary: str | None = None  # set before the file is made; `cancelled` is checked before its rename


class Writer:
    """Any thread may call it. Writes without a block go first.

    The first MOST_PINNED bytes of queued blocks are kept in memory. A later block is written only if it is still
    cached when its turn comes.
    """

    def __init__(self, root: str, report: Callable[[object], None]) -> None:
        self._root, self._report = root, report
        self._mutex = Mutex(self._recount)
        self.after_fork()
        forking.watch(self)

    def after_fork(self) -> None:
        self._records: OrderedDict[Write, None] = OrderedDict()
        self._blocks: OrderedDict[Write, None] = OrderedDict()
        self._unfinished: dict[Write, None] = {}  # queued or under way
        self._working = False
        self.backlog = self._pinned = 0  # payload bytes

    def submit(self, write: Write) -> None:
        """Queues a write, or skips it if the queue is full. A block must be leased by the caller."""
        _exit.arrange()
        try:
            if write.loan:
                write.loan.pin()  # given up again if too much is pinned already
        finally:
            self._mutex.post(self._enqueue, write)

    def cancel(self, matches: Callable[[Write], bool]) -> None:
        """Once it returns, no matching write of any client of this folder, in this process, can still appear."""
        for writer in _all_writers():
            if writer._root == self._root:
                writer._mutex.apply(writer._cancel, matches)

    def flush(self, timeout: float) -> bool:
        deadline = time.monotonic() + timeout
        try:
            return all(write.wait(deadline - time.monotonic()) for write in self._mutex.run(list, self._unfinished))
        except StalledError:
            return False

    def close(self) -> None:
        try:
            self.flush(CLOSING_SECONDS)
        finally:
            self._mutex.apply(self._cancel, lambda _: True)

    def _enqueue(self, write: Write) -> None:
        queue = self._blocks if write.loan else self._records
        if write.done or (write not in self._unfinished and len(queue) >= MOST_QUEUED):
            self._finish(write)
            return
        if write not in self._unfinished:
            self._unfinished[write] = queue[write] = None
            if loan := write.loan:
                self.backlog += loan.size
                write.pinned = self._pinned + loan.size <= MOST_PINNED
                self._pinned += loan.size * write.pinned
        if write.loan and not write.pinned:
            write.loan.unpin()
        if not self._working:
            pool.submit(self._work)
            self._working = True

    def _cancel(self, matches: Callable[[Write], bool]) -> None:
        for write in list(filter(matches, self._unfinished)):
            write.cancelled = True
            if write.temporary:
                with contextlib.suppress(OSError):
                    os.unlink(write.temporary)
            self._finish(write)

    def _finish(self, write: Write) -> None:
        if loan := write.loan:
            loan.unpin()
        write.finish()
        self._records.pop(write, None)
        self._blocks.pop(write, None)
        if self._unfinished.pop(write, True) is None and loan:
            self.backlog -= loan.size
            self._pinned -= loan.size * write.pinned

    def _recount(self) -> None:
        sizes = [(write.loan.size, write.pinned) for write in self._unfinished if write.loan]
        self.backlog, self._pinned = sum(size for size, _ in sizes), sum(size * pinned for size, pinned in sizes)

    def _work(self) -> None:
        while True:
            with contextlib.suppress(StalledError):
                if (write := self._mutex.run(self._next)) is None:
                    return
                self._perform(write)

    def _next(self) -> Write | None:
        queue = self._records or self._blocks
        self._working = bool(queue)
        return queue.popitem(last=False)[0] if queue else None

    def _perform(self, write: Write) -> None:
        try:
            write.action(write)
        except StalledError:
            pass  # skipped, through no fault of the disk's
        except Exception as error:
            if not write.cancelled:  # as by `close`, which takes the lock file from under it
                self._report(error)
        finally:
            self._mutex.post(self._finish, write)


def _all_writers() -> list[Writer]:
    return [subject for subject in forking.subjects() if isinstance(subject, Writer)]


def _flush_all() -> None:
    """Gives the queued writes of all clients one second in all, however often the process's end calls it."""
    deadline = _exit_deadlines.setdefault(os.getpid(), time.monotonic() + CLOSING_SECONDS)
    for writer in _all_writers():
        writer.flush(deadline - time.monotonic())


_exit_deadlines: dict[int, float] = {}
_exit = AtExit(_flush_all)
