"""The disk tier: a capped, checksummed folder of blocks that any number of processes share.

Any thread may call anything here. A disk problem is never raised: it is a miss, a count and one warning. Only `flush`
and `close` wait for the writer thread, and nothing waits for another process.
Import this module only once a folder is named, since it loads the hash library.
"""

import contextlib
import functools
import io
import os
import sys
from collections.abc import Callable, Iterable
from time import monotonic

from warmfs.cache.disk import layout, scan
from warmfs.cache.disk.folder import Folder
from warmfs.cache.disk.layout import SEAL_SIZE, seal
from warmfs.cache.disk.ledger import LEDGER_BYTE, LEDGER_TIMEOUT, Ledger
from warmfs.cache.disk.writer import Write, Writer
from warmfs.cache.tier import Loan, Tier, TierFile, Unlock
from warmfs.core.file_info import FileInfo
from warmfs.core.metrics import Recorder
from warmfs.core.process import signals
from warmfs.core.source import FileKey
from warmfs.core.sync.locks import StalledError

_READING = os.O_RDONLY | layout.BINARY
_TOUCH_SECONDS = 1.0  # a block's time of use is written at most this often
_SLOW_LOAD = 0.002  # seconds for a block: the system's own cache takes a tenth of that
_SLOW_LOADS_IN_A_ROW = 4
_HIT, _MISS = ("lookups_total", "disk", "hit"), ("lookups_total", "disk", "miss")
_FIRST_LOCK = LEDGER_BYTE + 1

if sys.platform == "win32":

    def _readv(descriptor: int, buffers: tuple[memoryview, bytearray], /) -> int:
        return sum(map(io.FileIO(descriptor, closefd=False).readinto, buffers))

else:
    _readv = os.readv


class DiskTier(Tier):
    """One client's use of a cache folder, which is first touched when it is needed."""

    def __init__(self, folder: str, max_bytes: int, recorder: Recorder) -> None:
        self._folder = Folder(folder, recorder)
        self._ledger = Ledger(self._folder, max_bytes)
        self._writer = Writer(self._folder.root, self._folder.report)
        self._slow_loads = 0  # in a row

    def known_info(self, key: FileKey) -> FileInfo | None:
        record = self._folder.readable() and self._folder.read_record(layout.file_key(key))
        return layout.decode_info(record)[1] if record else None

    def file(self, key: FileKey, info: FileInfo, block_size: int) -> "DiskFile":
        return DiskFile(self, key, info, block_size)

    def try_lock_opening(self, key: FileKey) -> Unlock | None:
        return self._folder.try_lock(_FIRST_LOCK + layout.info_seed(layout.file_key(key)))

    def forget(self, key: FileKey) -> None:
        name = layout.file_key(key)
        self._writer.cancel(lambda write: write.key == name)
        self._remove(lambda root: scan.scan_file(root, name))

    def forget_matching(self, matches: Callable[[str], bool] | None) -> None:
        """It also forgets the files whose label is lost, since it might have matched."""

        def find(root: str) -> list[scan.Item]:
            if matches is None:
                return scan.scan(root)
            items = []
            for name in scan.file_keys(root):
                record = self._folder.read_record(name)
                if record is None or matches(layout.decode_info(record)[0]):
                    items += scan.scan_file(root, name)
            return items

        self._writer.cancel(lambda write: bool(write.key) and (matches is None or matches(write.label)))
        self._remove(find)

    def size(self) -> int:
        """What the ledger says the files occupy. After a crash it is too high, until the next eviction."""
        try:
            balance = self._folder.readable() and self._ledger.balance()
        except (OSError, StalledError):  # looking at a gauge should not move a counter
            return 0
        return balance.total - scan.EMPTY_COST if balance else 0

    def census(self) -> tuple[int, int, int]:
        try:
            items = scan.scan(self._folder.root) if self._folder.readable() else []
        except OSError as error:
            self._folder.report(error)
            items = []
        kinds = [item.kind for item in items]
        return kinds.count(scan.FOLDER), kinds.count(scan.BLOCK), sum(item.cost for item in items)

    @property
    def backlog(self) -> int:
        return self._writer.backlog

    def flush(self, timeout: float) -> bool:
        return self._writer.flush(timeout)

    def close(self) -> None:
        try:
            self._writer.close()
        finally:
            self._folder.close()

    def _remove(self, find: Callable[[str], list[scan.Item]]) -> None:
        folder, before, freed = self._folder, None, 0
        try:
            if not (folder.readable() and (items := find(folder.root))):
                return
            with contextlib.suppress(OSError, StalledError):  # a broken lock file must not keep stale bytes alive
                before = self._ledger.balance()
            for item in items:
                try:
                    freed += item.cost if scan.remove(item) else 0
                except OSError as error:
                    folder.report(error)
            if before and not self._ledger.refund(freed, before, 0):
                self._writer.submit(Write("", "", lambda _: self._ledger.refund(freed, before, LEDGER_TIMEOUT)))
        except OSError as error:
            folder.report(error)
        except StalledError:
            pass  # the ledger stays too high until the next recount

    def _publish(self, write: Write, path: str, data: bytes | memoryview, seed: int) -> bool:
        """Writes a file whole or not at all. No fsync: the checksum catches what a power cut leaves."""
        write.temporary = temporary = os.path.join(self._folder.root, layout.temporary_name())
        published = False
        try:
            if (descriptor := self._ledger.allot(write.key, temporary, len(data) + SEAL_SIZE)) is None:
                return False
            with io.FileIO(descriptor, "w") as file:
                for part in (memoryview(data), memoryview(seal(data, seed))):
                    while part:
                        part = part[file.write(part) :]
            if not write.cancelled:
                os.replace(temporary, path)
                published = True
        except FileNotFoundError:
            pass  # cleared, forgotten or evicted meanwhile
        finally:
            if not published:
                with contextlib.suppress(OSError):
                    os.unlink(temporary)
        return published


class DiskFile(TierFile):
    def __init__(self, tier: DiskTier, key: FileKey, info: FileInfo, block_size: int) -> None:
        self._tier, self._folder, self._writer = tier, tier._folder, tier._writer
        self._label, self._info = key.label, info
        self._name = name = layout.file_key(key)
        self._home = f"{self._folder.root}{os.sep}{name}{os.sep}"
        self._version = f"{self._home}{layout.version_key(name, info)}-"
        self._prefix = f"{self._version}{block_size}-"
        self._seed = layout.block_seed(name, info, block_size)
        self._unlocks: dict[int, Unlock] = {}  # an entry is used only by whoever holds that block's lock
        self._touched: set[int] = set()
        self._touched_until = 0.0

    def has(self, index: int) -> bool:
        return self._folder.readable() and os.access(f"{self._prefix}{index}", os.F_OK)

    def is_quick(self) -> bool:
        return self._tier._slow_loads < _SLOW_LOADS_IN_A_ROW

    def is_behind(self) -> bool:
        return self._writer.backlog > 0

    def readinto(self, index: int, view: memoryview) -> bool:
        folder, path, began = self._folder, f"{self._prefix}{index}", monotonic()
        if not (folder.trusted or folder.readable()):
            return False
        stored = bytearray(SEAL_SIZE + 1)  # one more, to notice a file that has grown
        try:
            descriptor = os.open(path, _READING)
            try:
                count = _readv(descriptor, (view, stored))
            finally:
                os.close(descriptor)
        except FileNotFoundError:
            return False
        except OSError as error:
            folder.report(error)
            return False
        if count != len(view) + SEAL_SIZE or not stored.startswith(seal(view, self._seed + index)):
            folder.discard_damaged(path)
            return False
        now = monotonic()
        self._tier._slow_loads = self._tier._slow_loads + 1 if now - began > _SLOW_LOAD else 0
        folder.recorder.add(_HIT)
        self._touch(index, path, now)
        return True

    def claim(self, blocks: range) -> range:
        for count, index in enumerate(blocks):
            if (unlock := self._folder.try_lock(_FIRST_LOCK + self._seed + index)) is None:
                return blocks[:count]
            if count and self.has(index):
                unlock()
                return blocks[:count]
            self._unlocks[index] = unlock
        return blocks

    def unclaim(self, indexes: Iterable[int]) -> None:
        for index in indexes:
            if unlock := self._unlocks.pop(index, None):
                unlock()

    def save(self, loan: Loan) -> None:
        self._folder.recorder.add(_MISS)
        write = Write(self._name, self._label, self._write_block, loan)
        if unlock := self._unlocks.pop(loan.index, None):
            write.on_done(unlock)
        self._writer.submit(write)

    def remember(self, then: Unlock | None = None) -> None:
        write = Write(self._name, self._label, self._replace_info)
        if then:
            write.on_done(then)
        self._writer.submit(write)

    def _touch(self, index: int, path: str, now: float) -> None:
        if now > self._touched_until:
            self._touched, self._touched_until = set(), now + _TOUCH_SECONDS
        if index not in self._touched:
            self._touched.add(index)
            try:
                os.utime(path)
            except OSError as error:  # evicted just now, or a read-only folder, which still serves what it has
                if signals.raised_by_handler(error):
                    raise

    def _write_block(self, write: Write) -> None:
        assert write.loan
        if not self.has(index := write.loan.index):
            write.loan.read(functools.partial(self._publish_block, write, index))

    def _publish_block(self, write: Write, index: int, data: memoryview) -> None:
        # `forget_matching` finds blocks by the label in the info, which may have been evicted or cleared.
        if os.access(self._home + layout.INFO, os.F_OK) or self._write_info(write):
            self._tier._publish(write, f"{self._prefix}{index}", data, self._seed + index)

    def _write_info(self, write: Write) -> bool:
        record = layout.encode_info(self._label, self._info)
        return self._tier._publish(write, self._home + layout.INFO, record, layout.info_seed(self._name))

    def _replace_info(self, write: Write) -> None:
        record = self._folder.readable() and self._folder.read_record(self._name)
        if record != layout.encode_info(self._label, self._info):
            # An old record goes even if the new finds no room. One that has only just appeared is as good as ours.
            kinds = (scan.BLOCK, scan.INFO) if record else (scan.BLOCK,)
            self._tier._remove(functools.partial(self._outdated, kinds))
            self._write_info(write)

    def _outdated(self, kinds: tuple[int, ...], root: str) -> list[scan.Item]:
        items = scan.scan_file(root, self._name)
        return [item for item in items if item.kind in kinds and not item.path.startswith(self._version)]
