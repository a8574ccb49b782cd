"""Keeps a cache folder within its cap, whichever formats it holds."""

import contextlib
import errno
import os
import shutil
import stat

from warmfs.cache.disk import layout, scan
from warmfs.cache.disk.ledger import LEDGER_TIMEOUT, Balance, Ledger
from warmfs.cache.disk.locks import LockFile

_EVICT_TO = 0.9
_MOST_LEFT_FREE = 2**28  # a twentieth of a small disk, or this, is left for other programs
_FOLDERS_COST = 2 * scan.FOLDER_COST  # a file's and its shard's


class Cap:
    """Only writer threads call it. Methods may raise OSError.

    Invariant: no shard's charge is below what its files occupy. A file is charged, then made at its full size, both
    under the ledger's lock; so a recount, which holds the lock too, sees every write that is under way. The old
    ledger's lock is taken after the current one's.
    """

    def __init__(self, ledger: Ledger, old_ledger: Ledger, max_bytes: int) -> None:
        self._ledger, self._old = ledger, old_ledger
        self.max_bytes = max_bytes

    def allot(self, key: str, temporary: str, size: int) -> int | None:
        """Makes a temporary file of `size` bytes and the folder it is bound for. Its descriptor, or None if no room."""
        ledger, folder, cost = self._ledger, self._ledger.folder, scan.file_cost(size)
        if scan.EMPTY_COST + _FOLDERS_COST + scan.file_cost(1) + cost > self.max_bytes:
            return None
        with ledger.turn(LEDGER_TIMEOUT) as file:
            if not file:
                return None
            disk = shutil.disk_usage(folder.root)
            if disk.free - cost < min(disk.total // 20, _MOST_LEFT_FREE) and disk.total:
                raise OSError(errno.ENOSPC, "the disk is nearly full")
            if not (balance := self._make_room(file, cost + _FOLDERS_COST)):
                return None
            home = folder.home(key)
            missing = [path for path in (os.path.dirname(home), home) if not _is_there(path)]
            balance.charges[folder.format.shard_of(key)] += cost + scan.FOLDER_COST * len(missing)
            ledger.write(file, balance)
            for path in missing:
                os.makedirs(path, 0o700, exist_ok=True)
            descriptor = os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL | layout.BINARY, 0o600)
            try:
                os.ftruncate(descriptor, size)
            except BaseException:
                os.close(descriptor)
                raise
            return descriptor

    def _make_room(self, file: LockFile, wanted: int) -> Balance | None:
        """The balance, once `wanted` more bytes fit."""
        balance, old_total = self._ledger.balance(file), self._old_total()
        if balance is None and file.read(1):
            self._ledger.folder.report("its lock file was damaged")
        if balance and old_total is not None and scan.EMPTY_COST + balance.total + old_total + wanted <= self.max_bytes:
            return balance
        if old_total == 0:
            return self._recount({self._ledger: file}, wanted)
        with self._old.turn(LEDGER_TIMEOUT) as old_file:
            return self._recount({self._ledger: file, self._old: old_file}, wanted) if old_file else None

    def _old_total(self) -> int | None:
        """What the older format's part occupies: 0 if there is none, and None if it has yet to be counted."""
        with contextlib.suppress(OSError):  # a broken older part must not stop the current one
            if self._old.folder.readable():
                balance = self._old.balance()
                return balance.total + scan.EMPTY_COST if balance else None
        return 0

    def _recount(self, ledgers: dict[Ledger, LockFile], wanted: int) -> Balance | None:
        """Finds the true total, and evicts the least recently used if that is near the cap."""
        items = {item: ledger for ledger in ledgers for item in scan.scan(ledger.folder)}
        total = scan.EMPTY_COST * len(ledgers) + sum(item.cost for item in items)
        target = min(int(self.max_bytes * _EVICT_TO), self.max_bytes - wanted)
        for item in sorted(items):
            if total <= target:
                break
            if removed := scan.remove(item):
                self._ledger.folder.recorder.add(("evicted_bytes_total", "disk"), item.contents[1])
            # If another was first, an entry is gone all the same, whereas a temporary may have been renamed.
            if removed or item.kind in (scan.ENTRY, scan.INFO):
                total -= item.cost
                del items[item]
        balances = {
            ledger: ledger.count(item for item, owner in items.items() if owner is ledger) for ledger in ledgers
        }
        for ledger, file in ledgers.items():
            ledger.write(file, balances[ledger])
        return balances[self._ledger] if total + wanted <= self.max_bytes else None


def _is_there(folder: str) -> bool:
    """OSError for a link, since what is written through one would be neither counted nor removed."""
    try:
        mode = os.lstat(folder).st_mode
    except FileNotFoundError:
        return False
    if not stat.S_ISDIR(mode):
        raise NotADirectoryError(errno.ENOTDIR, "it is not a folder", folder)
    return True
