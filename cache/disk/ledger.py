"""Keeps a cache folder within its cap, by a count in the lock file that all processes share."""

import contextlib
import errno
import os
import shutil
import struct
import time
from collections.abc import Iterator
from typing import NamedTuple

from warmfs.cache.disk import layout, scan
from warmfs.cache.disk.folder import Folder
from warmfs.cache.disk.locks import LockFile

LEDGER_BYTE = 0  # of the lock file
LEDGER_TIMEOUT = 2.0  # seconds of waiting for its lock, whose holder may be a stopped process
_RECORD = struct.Struct("<QQ")
_EVICT_TO = 0.9
_MOST_LEFT_FREE = 2**28  # a twentieth of a small disk, or this, is left for other programs


class Balance(NamedTuple):
    total: int
    counted_at: int  # tells one recount from the next


class Ledger:
    """Any thread may call it, but only a writer thread should pass a time-out. Methods may raise OSError.

    Invariant: the total is never below what the files occupy. A file is charged, then made at its full size, both
    under the ledger's lock; so a recount, which holds the lock too, sees every write that is under way.
    """

    def __init__(self, folder: Folder, max_bytes: int) -> None:
        self._folder = folder
        self._max_bytes = max_bytes

    def balance(self) -> Balance | None:
        """None if the folder has yet to be counted. It does not lock the ledger."""
        return _read(self._folder.lock_file())

    def allot(self, key: str, temporary: str, size: int) -> int | None:
        """Makes a temporary file of `size` bytes and the folder it is bound for. Its descriptor, or None if no room."""
        cost = scan.file_cost(size)
        least = scan.EMPTY_COST + scan.FOLDER_COST + scan.file_cost(1)
        if least + cost > self._max_bytes:
            return None
        file, home = self._folder.lock_file(), os.path.join(self._folder.root, key)
        disk = shutil.disk_usage(self._folder.root)
        if disk.free - cost < min(disk.total // 20, _MOST_LEFT_FREE) and disk.total:
            raise OSError(errno.ENOSPC, "the disk is nearly full")
        with _turn(file, LEDGER_TIMEOUT) as ours:
            if not ours:
                return None
            most = cost + scan.FOLDER_COST
            balance = _read(file)
            if balance is None and file.read(1):
                self._folder.report("its lock file was damaged")
            if balance is None or balance.total + most > self._max_bytes:
                _write(file, balance := self._recount(most))
                if balance.total + most > self._max_bytes:
                    return None
            housed = os.path.isdir(home)
            _write(file, Balance(balance.total + (cost if housed else most), balance.counted_at))
            if not housed:
                os.makedirs(home, 0o700, exist_ok=True)
            descriptor = os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL | layout.BINARY, 0o600)
            try:
                os.ftruncate(descriptor, size)
            except BaseException:
                os.close(descriptor)
                raise
            return descriptor

    def refund(self, amount: int, before: Balance, timeout: float) -> bool:
        """Takes off what was removed since the balance was `before`. False if the ledger is busy."""
        file = self._folder.lock_file()
        with _turn(file, timeout) as ours:
            # A recount in between may have left those files out already.
            if ours and (balance := _read(file)) and balance.counted_at == before.counted_at:
                _write(file, Balance(max(balance.total - amount, scan.EMPTY_COST), balance.counted_at))
            return ours

    def _recount(self, wanted: int) -> Balance:
        """Finds the true total, and evicts the least recently used if that is near the cap."""
        items = scan.scan(self._folder.root)
        total = scan.total_cost(items)
        target = min(int(self._max_bytes * _EVICT_TO), self._max_bytes - wanted)
        for item in sorted(items):
            if total <= target:
                break
            if scan.remove(item):
                total -= item.cost
                if item.kind == scan.BLOCK:
                    payload = max(item.size - layout.SEAL_SIZE, 0)
                    self._folder.recorder.add(("evicted_bytes_total", "disk"), payload)
            elif item.kind in (scan.BLOCK, scan.INFO):
                total -= item.cost  # gone all the same, whereas a temporary may have been renamed
        return Balance(total, time.time_ns())


@contextlib.contextmanager
def _turn(file: LockFile, timeout: float) -> Iterator[bool]:
    """Holds the ledger's lock, if it can be had in time. It polls, since the holder may be a stopped process."""
    deadline, pause = time.monotonic() + timeout, 0.0001
    while (unlock := file.try_lock(LEDGER_BYTE)) is None and time.monotonic() < deadline:
        time.sleep(pause)
        pause = min(pause * 2, 0.002)
    try:
        yield unlock is not None
    finally:
        if unlock:
            unlock()


def _read(file: LockFile) -> Balance | None:
    record = layout.unseal(file.read(_RECORD.size + layout.SEAL_SIZE), 0)
    return Balance(*_RECORD.unpack(record)) if record and len(record) == _RECORD.size else None


def _write(file: LockFile, balance: Balance) -> None:
    record = _RECORD.pack(*balance)
    file.write(record + layout.seal(record, 0))
