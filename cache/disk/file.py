"""The blocks, segments and fragments that the disk holds of one version of one file."""

import functools
import io
import os
import sys
from collections.abc import Callable, Iterable
from time import monotonic
from typing import NamedTuple

from warmfs.cache.disk import layout, probation
from warmfs.cache.disk.info import InfoFile
from warmfs.cache.disk.layout import OFFSET_SIZE, SEAL_SIZE, seal
from warmfs.cache.disk.ledger import LEDGER_BYTE
from warmfs.cache.disk.storage import Storage
from warmfs.cache.spans import blocks_of
from warmfs.cache.tier import Loan, TierFile, Unlock
from warmfs.cache.writer import Write
from warmfs.core.file_info import FileInfo
from warmfs.core.process import signals
from warmfs.core.source import FileKey

FIRST_CLAIM_BYTE = LEDGER_BYTE + 1
_TOUCH_SECONDS = 1.0  # an entry's time of use is written at most this often
_SLOW_LOAD = 0.002  # seconds for a block: the system's own cache takes a tenth of that
_SLOW_LOADS_IN_A_ROW = 4
_FEWEST_SEGMENTS = 16  # a smaller cap is evicted block by block
_HIT, _MISS = ("lookups_total", "disk", "hit"), ("lookups_total", "disk", "miss")

if sys.platform == "win32":

    def _read_into(descriptor: int, view: memoryview, offset: int) -> memoryview:
        os.lseek(descriptor, offset, os.SEEK_SET)
        return view[: io.FileIO(descriptor, closefd=False).readinto(view)]

    def _read_bytes(descriptor: int, size: int, offset: int, /) -> bytes:
        os.lseek(descriptor, offset, os.SEEK_SET)
        return os.read(descriptor, size)

else:
    _read_bytes = os.pread

    def _read_into(descriptor: int, view: memoryview, offset: int) -> memoryview:
        return view[: os.preadv(descriptor, (view,), offset)]


class _Entry(NamedTuple):
    """A file that may hold `length` blocks from `first` on."""

    path: str
    first: int
    length: int


class DiskFile(TierFile):
    def __init__(self, storage: Storage, key: FileKey, info: FileInfo, block_size: int) -> None:
        self._storage, self._folder, self._writer = storage, storage.folder, storage.writer
        self._label, self._block_size, self._size = key.label, block_size, info.size or 0
        self._info_file = InfoFile(storage, key, info)
        self._key, self._home = self._info_file.key, self._info_file.home
        self._prefix = f"{self._info_file.version}{block_size}-"
        self._seed = layout.block_seed(self._key, info, block_size)
        self._keep = False
        self._segment_length = layout.segment_length(block_size)
        self._old_home: str | None = None  # empty if version 1 has nothing of this file; None until that is known
        self._unlocks: dict[int, Unlock] = {}  # an entry is used only by whoever holds that block's lock
        self._touched: set[str] = set()
        self._touched_until = 0.0

    def has(self, index: int) -> bool:
        return any(os.access(entry.path, os.F_OK) for entry in self._entries(index))

    def is_quick(self) -> bool:
        return self._storage.slow_loads < _SLOW_LOADS_IN_A_ROW

    def is_behind(self) -> bool:
        return self._writer.backlog > 0

    def readinto(self, index: int, view: memoryview) -> bool:
        return any(self._load(entry, index, len(view), view) for entry in self._entries(index))

    def read_run(self, index: int, view: memoryview) -> int:
        for entry in self._entries(index):
            count = min(len(view) // self._block_size, entry.first + entry.length - index)
            if self._load(entry, index, count * self._block_size, view):
                return count
        return 0

    def read_bytes(self, blocks: range) -> bytes | None:
        for entry in self._entries(blocks.start):
            if blocks.stop <= entry.first + entry.length:
                data = self._load(entry, blocks.start, len(blocks) * self._block_size, None)
                if isinstance(data, bytes):
                    return data
        return None

    def fragment(self, index: int) -> tuple[int, bytes] | None:
        path, seed = f"{self._home}{self._prefix}{index}-part", layout.fragment_seed(self._seed + index)

        def read(descriptor: int) -> bytes | None:
            return layout.unseal(_read_bytes(descriptor, OFFSET_SIZE + self._block_size + SEAL_SIZE, 0), seed)

        if not (self._folder.readable() and (record := self._read_checked(path, 1, read))):
            return None
        return int.from_bytes(record[:OFFSET_SIZE], "little"), bytes(record[OFFSET_SIZE:])

    def claim(self, blocks: range) -> range:
        for count, index in enumerate(blocks):
            if (unlock := self._folder.try_lock(FIRST_CLAIM_BYTE + self._seed + index)) is None:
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
        write = Write(self._key, self._label, self._write_loan, loan)
        for index in blocks_of(loan.offset, loan.offset + loan.size, self._block_size):
            self._folder.recorder.add(_MISS)
            if unlock := self._unlocks.pop(index, None):
                write.on_done(unlock)
        self._writer.submit(write)

    def keep(self) -> None:
        self._keep = True

    def remember(self, then: Unlock | None = None) -> None:
        write = Write(self._key, self._label, self._info_file.replace)
        if then:
            write.on_done(then)
        self._writer.submit(write)

    def _entries(self, index: int) -> list[_Entry]:
        """The files that could hold a block."""
        entries, length = [], self._segment_length
        if self._folder.readable():
            first = index - index % length
            if length > 1 and (first + length) * self._block_size <= self._size:
                entries.append(_Entry(f"{self._home}{self._prefix}{first}-{length}", first, length))
            entries.append(_Entry(f"{self._home}{self._prefix}{index}", index, 1))
        if self._old_home is None:
            old = self._storage.old_folder
            self._old_home = (
                old.home(self._key) + os.sep if old.readable() and os.path.isdir(old.home(self._key)) else ""
            )
        if self._old_home:
            entries.append(_Entry(f"{self._old_home}{self._prefix}{index}", index, 1))
        return entries

    def _load(self, entry: _Entry, index: int, size: int, view: memoryview | None) -> bytes | memoryview | None:
        """`size` checked bytes from a block's start on, in `view` if one is given."""
        step, skipped = self._block_size, index - entry.first
        seals_at = entry.length * step if entry.length > 1 else size

        def read(descriptor: int) -> bytes | memoryview | None:
            offset = skipped * step
            data = (
                _read_bytes(descriptor, size, offset) if view is None else _read_into(descriptor, view[:size], offset)
            )
            seals = _read_bytes(descriptor, entry.length * SEAL_SIZE + 1, seals_at)  # one more shows a file that grew
            whole, seed = memoryview(data), self._seed + index
            found = b"".join([seal(whole[at : at + step], seed + at // step) for at in range(0, size, step)])
            is_whole = len(data) == size and len(seals) == entry.length * SEAL_SIZE
            return data if is_whole and seals.startswith(found, skipped * SEAL_SIZE) else None

        return self._read_checked(entry.path, (size - 1) // step + 1, read)

    def _read_checked(
        self, path: str, blocks: int, read: Callable[[int], bytes | memoryview | None]
    ) -> bytes | memoryview | None:
        """What `read` makes of an entry's descriptor. If that is None, the entry is damaged."""
        folder, storage, began = self._folder, self._storage, monotonic()
        try:
            descriptor = layout.open_own(path, os.O_RDONLY)
            try:
                data = read(descriptor)
            finally:
                os.close(descriptor)
        except FileNotFoundError:
            return None
        except OSError as error:
            folder.report(error)
            return None
        if data is None:
            folder.discard_damaged(path)
            return None
        now = monotonic()
        storage.slow_loads = storage.slow_loads + 1 if now - began > _SLOW_LOAD * blocks else 0
        folder.recorder.add(_HIT, blocks)
        self._touch(path, now)
        return data

    def _touch(self, path: str, now: float) -> None:
        if now > self._touched_until:
            self._touched, self._touched_until = set(), now + _TOUCH_SECONDS
        if path not in self._touched:
            self._touched.add(path)
            try:
                probation.mark_used(path)
            except OSError as error:  # evicted just now, or a read-only folder, which still serves what it has
                if signals.raised_by_handler(error):
                    raise

    def _write_loan(self, write: Write) -> None:
        assert write.loan
        write.loan.read(functools.partial(self._write_bytes, write, write.loan.offset))

    def _write_bytes(self, write: Write, offset: int, data: memoryview) -> None:
        step, length, end = self._block_size, self._segment_length, offset + len(data)
        blocks = blocks_of(offset, end, step)
        missing = [index for index in blocks if not self.has(index)]
        if offset % step or (end % step and end < self._size):
            name = f"{self._prefix}{blocks.start}-part"
            if missing and not os.access(self._home + name, os.F_OK):
                record = offset.to_bytes(OFFSET_SIZE, "little") + data
                self._publish(write, name, record, seal(record, layout.fragment_seed(self._seed + blocks.start)))
            return
        pieces = {index: data[index * step - offset :][:step] for index in missing}
        seals = {index: seal(piece, self._seed + index) for index, piece in pieces.items()}
        is_segment = len(missing) == length > 1 and blocks.start % length == 0 and len(data) == length * step
        if is_segment and _FEWEST_SEGMENTS * len(data) <= self._storage.cap.max_bytes:
            self._publish(write, f"{self._prefix}{blocks.start}-{length}", data, b"".join(seals.values()))
        else:
            for index, piece in pieces.items():
                self._publish(write, f"{self._prefix}{index}", piece, seals[index])

    def _publish(self, write: Write, name: str, *parts: bytes | memoryview) -> None:
        if not write.cancelled and self._info_file.ensure(write):
            self._storage.publish(write, name, parts, keep=self._keep)
