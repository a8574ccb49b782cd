"""The queue of a lower tier's writes, which a pool thread works through so that no reader has to."""

import contextlib
import os
import time
from collections import OrderedDict
from collections.abc import Callable
from typing import NamedTuple

from warmfs.cache.tier import Loan
from warmfs.core.process import forking
from warmfs.core.process.exiting import AtExit
from warmfs.core.sync.completion import Completion
from warmfs.core.sync.locks import Mutex, StalledError
from warmfs.core.sync.threads import pool

MOST_PINNED = 32 * 2**20
MOST_QUEUED = 4096  # of loans, and of other writes
CLOSING_SECONDS = 1.0
_MOST_IN_BATCH = 256


class Write(Completion[None]):
    """One queued change to the file `key`. It is done once it is made, skipped or cancelled.

    A vital one is never skipped for want of room, so whoever submits those must limit how many are unfinished.
    """

    __slots__ = ("action", "cancelled", "is_vital", "key", "label", "loan", "pinned", "temporary")

    def __init__(
        self,
        key: str,
        label: str,
        action: Callable[["Write"], object],
        loan: Loan | None = None,
        *,
        is_vital: bool = False,
    ) -> None:
        super().__init__()
        self.is_vital = is_vital
        self.key, self.label, self.action, self.loan = key, label, action, loan
        self.cancelled = self.pinned = False
        self.temporary: str | None = None  # set before the file is made; `cancelled` is checked before its rename


class Batching(NamedTuple):
    """Writes of about `size` bytes are made together. `end` follows their actions, and only then are they done."""

    size: int
    end: Callable[[], None]


_ONE_BY_ONE = Batching(0, lambda: None)


class Writer:
    """Any thread may call it. Writes without a block go first.

    The first MOST_PINNED bytes of queued blocks are kept in memory. A later block is written only if it is still
    cached when its turn comes.
    """

    def __init__(
        self,
        destination: object,
        report: Callable[[object], None],
        batching: Batching = _ONE_BY_ONE,
        closing_seconds: float | None = None,
    ) -> None:
        self._destination, self._report = destination, report
        self._batch_bytes, self._end_batch = batching
        self.closing_seconds = closing_seconds or CLOSING_SECONDS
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
        """Once it returns, no matching write of any client to this destination, in this process, can still appear."""
        for writer in _all_writers():
            if writer._destination == self._destination:
                writer._mutex.apply(writer._cancel, matches, True)

    def flush(self, timeout: float) -> bool:
        deadline = time.monotonic() + timeout
        try:
            return all(write.wait(deadline - time.monotonic()) for write in self._mutex.run(list, self._unfinished))
        except StalledError:
            return False

    def close(self) -> None:
        try:
            self.flush(self.closing_seconds)
        finally:
            self._mutex.apply(self._cancel, lambda _: True, False)  # the disk may be stuck, so nothing is unlinked here

    def _enqueue(self, write: Write) -> None:
        queue = self._blocks if write.loan else self._records
        if write.done or (write not in self._unfinished and len(queue) >= MOST_QUEUED and not write.is_vital):
            self._finish(write)
            return
        if write not in self._unfinished:
            self._unfinished[write] = queue[write] = None
            if loan := write.loan:
                self.backlog += loan.size
                write.pinned = write.is_vital or self._pinned + loan.size <= MOST_PINNED
                self._pinned += loan.size * write.pinned
        if write.loan and not write.pinned:
            write.loan.unpin()
        if not self._working:
            pool.submit(self._work)
            self._working = True

    def _cancel(self, matches: Callable[[Write], bool], unlinks: bool) -> None:
        for write in list(filter(matches, self._unfinished)):
            write.cancelled = True
            if unlinks and write.temporary:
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
                if not (batch := self._mutex.run(self._next_batch)):
                    return
                self._perform(batch)

    def _next_batch(self) -> list[Write]:
        batch, size = list[Write](), 0
        while (queue := self._records or self._blocks) and len(batch) < _MOST_IN_BATCH:
            batch.append(write := queue.popitem(last=False)[0])
            if (size := size + (write.loan.size if write.loan else 0)) >= self._batch_bytes:
                break
        self._working = bool(batch)
        return batch

    def _perform(self, batch: list[Write]) -> None:
        try:
            for write in batch:
                write.action(write)
            self._end_batch()
        except StalledError:
            pass  # skipped, through no fault of the tier's
        except Exception as error:
            if not batch[0].cancelled:  # as by `close`, which takes the lock file from under it
                self._report(error)
        finally:
            for write in batch:
                self._mutex.post(self._finish, write)


def _all_writers() -> list[Writer]:
    return [subject for subject in forking.subjects() if isinstance(subject, Writer)]


def _flush_all() -> None:
    """All writers' time counts from the first call, however often the process's end makes one."""
    began = _exit_times.setdefault(os.getpid(), time.monotonic())
    for writer in _all_writers():
        writer.flush(began + writer.closing_seconds - time.monotonic())


_exit_times: dict[int, float] = {}
_exit = AtExit(_flush_all)
