"""One client's hold on a cache folder: how files get into it, and out of it."""

import contextlib
import io
import os
from collections.abc import Callable, Sequence

from warmfs.cache.disk import layout, probation, scan
from warmfs.cache.disk.cap import Cap
from warmfs.cache.disk.folder import Folder
from warmfs.cache.disk.ledger import LEDGER_TIMEOUT, Ledger
from warmfs.cache.writer import Write, Writer
from warmfs.core.metrics import Recorder
from warmfs.core.sync.locks import StalledError

Finder = Callable[[Folder], list[scan.Item]]


class Storage:
    """Any thread may call it. Files are written in the current format, and read and removed in both."""

    def __init__(self, path: str, max_bytes: int, recorder: Recorder) -> None:
        self.folder = Folder(path, recorder, layout.VERSION_2)
        self.old_folder = Folder(path, recorder, layout.VERSION_1)
        self.ledgers = Ledger(self.folder), Ledger(self.old_folder)
        self.cap = Cap(*self.ledgers, max_bytes)
        self.writer = Writer(self.folder.root, self.folder.report)
        self.slow_loads = 0  # in a row

    def publish(self, write: Write, name: str, parts: Sequence[bytes | memoryview], *, keep: bool = True) -> bool:
        """Writes a file whole or not at all. No fsync: the checksums catch what a power cut leaves.

        Without `keep`, it may go on probation.
        """
        home, published = self.folder.home(write.key), False
        write.temporary = temporary = os.path.join(os.path.dirname(home), layout.temporary_name())
        try:
            if (allotment := self.cap.allot(write.key, name, temporary, sum(map(len, parts)))) is None:
                return False
            with io.FileIO(allotment.descriptor, "w") as file:
                for part in parts:
                    rest = memoryview(part)
                    while rest:
                        rest = rest[file.write(rest) :]
            if not write.cancelled:
                os.replace(temporary, os.path.join(home, name))
                published = True
                if allotment.on_probation and not keep:
                    probation.put_on_probation(os.path.join(home, name))
        except FileNotFoundError:
            pass  # cleared, forgotten or evicted meanwhile
        finally:
            if not published:
                with contextlib.suppress(OSError):
                    os.unlink(temporary)
        return published

    def remove(self, find: Finder) -> None:
        for ledger in reversed(self.ledgers):  # the old one first, so that its info never outlives a newer one
            try:
                if ledger.folder.readable() and (items := find(ledger.folder)):
                    self._remove(ledger, items)
            except OSError as error:
                self.folder.report(error)
            except StalledError:
                pass  # the ledger stays too high until the next recount

    def close(self) -> None:
        with contextlib.closing(self.folder), contextlib.closing(self.old_folder):
            self.writer.close()

    def _remove(self, ledger: Ledger, items: list[scan.Item]) -> None:
        before, removed = None, []
        with contextlib.suppress(OSError, StalledError):  # a broken lock file must not keep stale bytes alive
            before = ledger.balance()
        for item in items:
            try:
                if scan.remove(item):
                    removed.append(item)
                elif item.is_whole_file:
                    scan.discard(item.path)
            except OSError as error:
                self.folder.report(error)
        if before and not ledger.refund(removed, before, 0):
            self.writer.submit(Write("", "", lambda _: ledger.refund(removed, before, LEDGER_TIMEOUT)))
