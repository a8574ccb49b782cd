"""Keeps a cache folder within its cap, whichever formats it holds."""

import errno
import os
import shutil
import stat
from typing import NamedTuple

from warmfs.cache.disk import layout, scan
from warmfs.cache.disk.eviction import Evictor
from warmfs.cache.disk.ledger import LEDGER_TIMEOUT, Balance, Ledger
from warmfs.cache.disk.locks import LockFile
from warmfs.core.process import forking
from warmfs.core.sync.locks import StalledError
from warmfs.core.sync.threads import pool

_MOST_LEFT_FREE = 2**28  # a twentieth of a small disk, or this, is left for other programs
_FOLDERS_COST = 2 * scan.FOLDER_COST  # a file's and its shard's
_MOST_ROUNDS = 16  # of eviction, for one write
_LEAST_FREED = 4 * 2**20  # by a round in a large folder; a whole file may need many


class Allotment(NamedTuple):
    descriptor: int
    on_probation: bool


class Cap:
    """Writer threads call it, and those that download a whole file. Methods may raise OSError.

    Invariant: no shard's charge is below what its files occupy. A file is charged, then made at its full size, both
    under the ledger's lock; so a recount, which holds the lock too, sees every write that is under way. The locks are
    taken in this order: eviction's, the current ledger's, the old ledger's.
    """

    def __init__(self, ledger: Ledger, old_ledger: Ledger, max_bytes: int) -> None:
        self._ledger, self.max_bytes = ledger, max_bytes
        self._evictor = Evictor(ledger, old_ledger, max_bytes)
        self.after_fork()
        forking.watch(self)

    def after_fork(self) -> None:
        self._is_evicting_ahead = False

    def could_hold(self, size: int) -> bool:
        return scan.EMPTY_COST + scan.file_cost(1) + scan.file_cost(size) + _FOLDERS_COST <= self.max_bytes

    def allot(self, key: str, name: str, temporary: str, size: int) -> Allotment | None:
        """Makes a temporary file of `size` bytes and the folder that it is bound for. None if there is no room."""
        ledger, wanted = self._ledger, scan.file_cost(size) + _FOLDERS_COST
        if not self.could_hold(size):
            return None
        for _ in range(_MOST_ROUNDS + size // _LEAST_FREED):
            with ledger.turn(LEDGER_TIMEOUT) as file:
                if not file:
                    return None
                balance = self._balance(file)
                room = self.max_bytes - scan.EMPTY_COST - balance.total - self._evictor.old_total() - wanted
                if room >= 0:
                    self._check_free_space(wanted)
                    if room < self._evictor.round_size and not self._is_evicting_ahead:
                        self._is_evicting_ahead = True
                        pool.submit(self._evict_ahead)
                    is_block = name not in (layout.INFO, layout.WHOLE)
                    on_probation = is_block and self._evictor.loops.is_looping(file, name, size)
                    return Allotment(self._make(file, balance, key, temporary, size), on_probation)
            if not self._evictor.evict(wanted, LEDGER_TIMEOUT):
                break
        return None

    def _check_free_space(self, wanted: int) -> None:
        disk = shutil.disk_usage(self._ledger.folder.root)
        if disk.free - wanted < min(disk.total // 20, _MOST_LEFT_FREE) and disk.total:
            raise OSError(errno.ENOSPC, "the disk is nearly full")

    def _balance(self, file: LockFile) -> Balance:
        if (balance := self._ledger.balance(file)) is None and file.read(1):
            self._ledger.folder.report("its lock file was damaged")
        return balance or self._ledger.recount(file)

    def _make(self, file: LockFile, balance: Balance, key: str, temporary: str, size: int) -> int:
        folder = self._ledger.folder
        missing = [path for path in (os.path.dirname(temporary), folder.home(key)) if not _is_there(path)]
        balance.charges[folder.format.shard_of(key)] += scan.file_cost(size) + scan.FOLDER_COST * len(missing)
        self._ledger.write(file, balance)
        for path in missing:
            os.makedirs(path, 0o700, exist_ok=True)
        descriptor = os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL | layout.OWN_FILE, 0o600)
        try:
            os.ftruncate(descriptor, size)
        except BaseException:
            os.close(descriptor)
            raise
        return descriptor

    def _evict_ahead(self) -> None:
        """In a large folder a round takes a while, and other processes' readers may be waiting for queued writes."""
        try:
            self._evictor.evict(self._evictor.round_size + _FOLDERS_COST, 0)
        except StalledError:
            pass
        except OSError as error:
            if error.errno != errno.EBADF:  # the lock file was replaced meanwhile
                self._ledger.folder.report(error)
        finally:
            self._is_evicting_ahead = False


def _is_there(folder: str) -> bool:
    """OSError for a link, since what is written through one would be neither counted nor removed."""
    try:
        mode = os.lstat(folder).st_mode
    except FileNotFoundError:
        return False
    if not stat.S_ISDIR(mode):
        raise NotADirectoryError(errno.ENOTDIR, "it is not a folder", folder)
    return True
