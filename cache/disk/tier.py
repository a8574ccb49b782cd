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
from collections.abc import Callable
from time import monotonic

from warmfs.cache.disk import layout, scan
from warmfs.cache.disk.folder import Folder
from warmfs.cache.disk.layout import SEAL_SIZE, seal
from warmfs.cache.disk.ledger import LEDGER_BYTE, Ledger
from warmfs.cache.disk.locks import Unlock
from warmfs.cache.disk.writer import Write, Writer
from warmfs.cache.memory.blocks import Block, FileKey
from warmfs.core.file_info import FileInfo
from warmfs.core.metrics import Recorder
from warmfs.core.sync.locks import STALL_TIMEOUT

_READING = os.O_RDONLY | layout.BINARY
_TOUCH_SECONDS = 1.0  # a block's time of use is written at most this often
_FIRST_LOCK = LEDGER_BYTE + 1

if sys.platform == "win32":

    def _readv(descriptor: int, buffers: tuple[memoryview, bytearray], /) -> int:
        return sum(map(io.FileIO(descriptor, closefd=False).readinto, buffers))

else:
    _readv = os.readv


class DiskTier:
    """One client's use of a cache folder, which is first touched when it is needed."""

    def __init__(self, folder: str, max_bytes: int, recorder: Recorder) -> None:
        self._folder = Folder(folder, recorder)
        self._ledger = Ledger(self._folder, max_bytes)
        self._writer = Writer(self._folder.root, self._folder.report)

    def known_info(self, name: FileKey) -> FileInfo | None:
        """The info that was last remembered, by any process."""
        record = self._folder.readable() and self._folder.read_record(layout.file_key(name))
        return layout.decode_info(record)[1] if record else None

    def file(self, name: FileKey, info: FileInfo, block_size: int) -> "DiskFile":
        """`info` must have a version and a size."""
        return DiskFile(self, name, info, block_size)

    def try_lock_opening(self, name: FileKey) -> Unlock | None:
        """The function that unlocks, or None if another thread or process holds the name. Dropping it unlocks too."""
        return self._folder.try_lock(_FIRST_LOCK + layout.info_seed(layout.file_key(name)))

    def forget(self, name: FileKey) -> None:
        """Removes a file's info and blocks, and cancels its queued writes."""
        key = layout.file_key(name)
        self._writer.cancel(lambda write: write.key == key)
        self._remove(lambda root: scan.scan_file(root, key))

    def forget_matching(self, matches: Callable[[str], bool]) -> None:
        """Forgets the files whose label matches, and those whose label is lost, since it might have."""

        def find(root: str) -> list[scan.Item]:
            items = []
            for key in scan.file_keys(root):
                record = self._folder.read_record(key)
                if record is None or matches(layout.decode_info(record)[0]):
                    items += scan.scan_file(root, key)
            return items

        self._writer.cancel(lambda write: bool(write.key) and matches(write.label))
        self._remove(find)

    def clear(self) -> None:
        self._writer.cancel(lambda write: bool(write.key))
        self._remove(scan.scan)

    def size(self) -> int:
        """What the ledger says the files occupy. After a crash it is too high, until the next eviction."""
        try:
            balance = self._folder.readable() and self._ledger.balance()
        except OSError:  # looking at a gauge should not move a counter
            return 0
        return balance.total - scan.EMPTY_COST if balance else 0

    def census(self) -> tuple[int, int, int]:
        """How many files and blocks there are, and the bytes that they occupy."""
        try:
            items = scan.scan(self._folder.root) if self._folder.readable() else []
        except OSError as error:
            self._folder.report(error)
            items = []
        kinds = [item.kind for item in items]
        return kinds.count(scan.FOLDER), kinds.count(scan.BLOCK), sum(item.cost for item in items)

    @property
    def backlog(self) -> int:
        """Payload bytes that are waiting to be written."""
        return self._writer.backlog

    def flush(self, timeout: float) -> bool:
        """Waits for the writes queued so far. False if that takes more than `timeout` seconds."""
        return self._writer.flush(timeout)

    def close(self) -> None:
        """Gives queued writes a second, and drops the rest."""
        self._writer.close()

    def _remove(self, find: Callable[[str], list[scan.Item]]) -> None:
        folder, before, freed = self._folder, None, 0
        try:
            if not (folder.readable() and (items := find(folder.root))):
                return
            with contextlib.suppress(OSError):  # a broken lock file must not keep stale bytes alive
                before = self._ledger.balance()
            for item in items:
                try:
                    freed += item.cost if scan.remove(item) else 0
                except OSError as error:
                    folder.report(error)
            if before and not self._ledger.refund(freed, before, 0):
                self._writer.submit(Write("", "", lambda _: self._ledger.refund(freed, before, STALL_TIMEOUT)))
        except OSError as error:
            folder.report(error)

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


class DiskFile:
    """The blocks of one version of one file."""

    def __init__(self, tier: DiskTier, name: FileKey, info: FileInfo, block_size: int) -> None:
        self._tier, self._folder = tier, tier._folder
        self._label, self._info = name.label, info
        self._key = key = layout.file_key(name)
        self._home = f"{self._folder.root}{os.sep}{key}{os.sep}"
        self._version = f"{self._home}{layout.version_key(key, info)}-"
        self._prefix = f"{self._version}{block_size}-"
        self._seed = layout.block_seed(key, info, block_size)
        self._unlocks: dict[int, Unlock] = {}
        self._touched: set[int] = set()
        self._touched_until = 0.0

    def has(self, index: int) -> bool:
        """Whether the block is there now. It may yet fail its check."""
        return self._folder.readable() and os.access(f"{self._prefix}{index}", os.F_OK)

    def readinto(self, index: int, view: memoryview) -> bool:
        """Fills `view`, which is exactly the block's length. After False, its contents mean nothing."""
        folder, path = self._folder, f"{self._prefix}{index}"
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
        if (now := monotonic()) > self._touched_until:
            self._touched, self._touched_until = set(), now + _TOUCH_SECONDS
        if index not in self._touched:
            self._touched.add(index)
            try:  # noqa: SIM105 (`suppress` is slow for this path)
                os.utime(path)
            except OSError:
                pass  # evicted just now, or a read-only folder, which still serves what it has
        return True

    def try_lock(self, index: int) -> bool:
        """Claims a block's download against all other threads and processes, without waiting."""
        if (unlock := self._folder.try_lock(_FIRST_LOCK + self._seed + index)) is None:
            return False
        self._unlocks[index] = unlock
        return True

    def unlock(self, index: int) -> None:
        if unlock := self._unlocks.pop(index, None):
            unlock()

    def save(self, block: Block) -> None:
        """Queues the block. Its lock, if held here, is released once it has been written or skipped."""
        unlock = functools.partial(self.unlock, block.index)
        self._tier._writer.submit(Write(self._key, self._label, self._write_block, unlock), block)

    def remember(self, then: Callable[[], None] | None = None) -> None:
        """Queues the info ahead of all blocks, in place of other versions. `then` follows, whatever the outcome."""
        self._tier._writer.submit(Write(self._key, self._label, self._replace_info, then))

    def _write_block(self, write: Write) -> None:
        if (block := write.pin or (write.block and write.block())) is None or self.has(block.index):
            return
        # `forget_matching` finds blocks by the label in the info, which may have been evicted or cleared.
        if os.access(self._home + layout.INFO, os.F_OK) or self._write_info(write):
            path, seed = f"{self._prefix}{block.index}", self._seed + block.index
            self._tier._publish(write, path, block.view(0, block.end), seed)

    def _write_info(self, write: Write) -> bool:
        record = layout.encode_info(self._label, self._info)
        return self._tier._publish(write, self._home + layout.INFO, record, layout.info_seed(self._key))

    def _replace_info(self, write: Write) -> None:
        record = self._folder.readable() and self._folder.read_record(self._key)
        if record != layout.encode_info(self._label, self._info):
            # An old record goes even if the new finds no room. One that has only just appeared is as good as ours.
            kinds = (scan.BLOCK, scan.INFO) if record else (scan.BLOCK,)
            self._tier._remove(functools.partial(self._outdated, kinds))
            self._write_info(write)

    def _outdated(self, kinds: tuple[int, ...], root: str) -> list[scan.Item]:
        items = scan.scan_file(root, self._key)
        return [item for item in items if item.kind in kinds and not item.path.startswith(self._version)]
