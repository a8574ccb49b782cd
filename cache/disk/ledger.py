"""The count of what a folder's files occupy, which all processes share through its lock file."""

import contextlib
import struct
import time
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from warmfs.cache.disk import layout, scan
from warmfs.cache.disk.folder import Folder
from warmfs.cache.disk.locks import LockFile

LEDGER_BYTE = 0  # of the lock file
EVICTION_BYTE = 3 << 61  # past those of files and blocks
LEDGER_TIMEOUT = 2.0  # seconds of waiting for its lock, whose holder may be a stopped process


class Balance(NamedTuple):
    charges: list[int]  # by shard
    counted_at: int  # tells one recount from the next

    @property
    def total(self) -> int:
        return sum(self.charges)


class Ledger:
    """Any thread may call it, but only a writer thread should pass a time-out. Methods may raise OSError."""

    def __init__(self, folder: Folder) -> None:
        self.folder = folder
        self._record = struct.Struct(f"<{folder.format.shards}QQ")
        # Version 1 charges for the empty folder too, which a `Balance` leaves out.
        self._base_charge = scan.EMPTY_COST if folder.format is layout.VERSION_1 else 0

    def balance(self, file: LockFile | None = None) -> Balance | None:
        """None if the folder has yet to be counted. It does not lock the ledger."""
        record = layout.unseal((file or self.folder.lock_file()).read(self._record.size + layout.SEAL_SIZE), 0)
        if not record or len(record) != self._record.size:
            return None
        *charges, counted_at = self._record.unpack(record)
        charges[0] = max(charges[0] - self._base_charge, 0)
        return Balance(charges, counted_at)

    @contextlib.contextmanager
    def turn(self, timeout: float, byte: int = LEDGER_BYTE) -> Iterator[LockFile | None]:
        """Holds a lock, if it can be had in time. It polls, since the holder may be a stopped process."""
        file, deadline, pause = self.folder.lock_file(), time.monotonic() + timeout, 0.0001
        while (unlock := file.try_lock(byte)) is None and time.monotonic() < deadline:
            time.sleep(pause)
            pause = min(pause * 2, 0.002)
        try:
            yield file if unlock else None
        finally:
            if unlock:
                unlock()

    def write(self, file: LockFile, balance: Balance) -> None:
        """Hold the turn."""
        first, *rest = balance.charges
        record = self._record.pack(first + self._base_charge, *rest, balance.counted_at)
        file.write(record + layout.seal(record, 0))

    def count(self, items: Iterable[scan.Item]) -> Balance:
        charges = [0] * self.folder.format.shards
        for item in items:
            charges[item.shard] += item.cost
        return Balance(charges, time.time_ns())

    def recount(self, file: LockFile) -> Balance:
        """Scans all of the folder. Hold the turn."""
        self.write(file, balance := self.count(scan.scan(self.folder)))
        return balance

    def refund(self, removed: list[scan.Item], before: Balance, timeout: float) -> bool:
        """Takes off what was removed since the balance was `before`. False if the ledger is busy."""
        with self.turn(timeout) as file:
            # A recount in between may have left those files out already.
            if file and (balance := self.balance(file)) and balance.counted_at == before.counted_at:
                for item in removed:
                    balance.charges[item.shard] = max(balance.charges[item.shard] - item.cost, 0)
                self.write(file, balance)
            return file is not None
