"""The disk tier: a capped, checksummed folder of blocks that any number of processes share.

Any thread may call anything here. A disk problem is never raised: it is a miss, a count and one warning. Only `flush`
and `close` wait for the writer thread, and only `hold_whole` waits for another process.
Import this module only once a folder is named, since it loads the hash library.
"""

import contextlib
import os
from collections.abc import Callable

from warmfs.cache.disk import layout, scan
from warmfs.cache.disk.checks import CheckTable
from warmfs.cache.disk.file import FIRST_CLAIM_BYTE, DiskFile
from warmfs.cache.disk.folder import Folder
from warmfs.cache.disk.info import InfoFile
from warmfs.cache.disk.storage import Storage
from warmfs.cache.disk.whole import WholeFile
from warmfs.cache.task import CancelToken
from warmfs.cache.tier import Check, Download, Held, Tier, Unlock
from warmfs.cache.writer import Write
from warmfs.core.file_info import FileInfo
from warmfs.core.metrics import Recorder
from warmfs.core.source import FileKey
from warmfs.core.sync.locks import StalledError


class DiskTier(Tier):
    """One client's use of a cache folder, which is first touched when it is needed."""

    def __init__(self, folder: str, max_bytes: int, recorder: Recorder) -> None:
        self._storage = storage = Storage(folder, max_bytes, recorder)
        self._folders, self._writer = (storage.folder, storage.old_folder), storage.writer

    def known_info(self, key: FileKey) -> FileInfo | None:
        name = layout.file_key(key)
        records = [record for folder in self._folders if folder.readable() and (record := folder.read_record(name))]
        infos = {record.info for record in records}
        return infos.pop() if len(infos) == 1 else None  # they differ once an older release has seen a change

    def last_check(self, key: FileKey, identity: Callable[[], str | None]) -> Check | None:
        folder, name = self._storage.folder, layout.file_key(key)
        if not (folder.readable() and (record := folder.read_record(name))):
            return None
        if not (table := CheckTable(name, record.info, record.checks)) or (who := identity()) is None:
            return None
        return None if (time := table.time_of(who)) is None else Check(record.info, time)

    def share_check(self, key: FileKey, identity: str, check: Check) -> None:
        file = InfoFile(self._storage, key, check.info)
        self._writer.submit(Write(file.key, key.label, lambda write: file.replace(write, (identity, check.asked_at))))

    def file(self, key: FileKey, info: FileInfo, block_size: int) -> DiskFile:
        return DiskFile(self._storage, key, info, block_size)

    def hold_whole(
        self, key: FileKey, info: FileInfo, suffix: str, download: Download, patience: float, token: CancelToken
    ) -> Held | None:
        return WholeFile(self._storage, key, info, suffix).hold(download, patience, token)

    def try_lock_opening(self, key: FileKey) -> Unlock | None:
        return self._storage.folder.try_lock(FIRST_CLAIM_BYTE + layout.info_seed(layout.file_key(key)))

    def forget(self, key: FileKey) -> None:
        name = layout.file_key(key)
        self._writer.cancel(lambda write: write.key == name)
        self._storage.remove(lambda folder: scan.scan_file(folder, name))

    def forget_matching(self, matches: Callable[[str], bool] | None) -> None:
        """It also forgets the files whose label is lost, since it might have matched."""

        def find(folder: Folder) -> list[scan.Item]:
            if matches is None:
                return scan.scan(folder)
            items = []
            for name in scan.file_keys(folder):
                record = folder.read_record(name)
                if record is None or matches(record.label):
                    items += scan.scan_file(folder, name)
            return items

        self._writer.cancel(lambda write: bool(write.key) and (matches is None or matches(write.label)))
        self._storage.remove(find)

    def size(self) -> int:
        """What the ledgers say the files occupy. After a crash it is too high, until the next eviction."""
        total = 0
        for ledger in self._storage.ledgers:
            with contextlib.suppress(OSError, StalledError):  # looking at a gauge should not move a counter
                total += balance.total if ledger.folder.readable() and (balance := ledger.balance()) else 0
        return total

    def census(self) -> tuple[int, int, int]:
        try:
            items = [item for folder in self._folders if folder.readable() for item in scan.scan(folder)]
        except OSError as error:
            self._storage.folder.report(error)
            items = []
        files = {os.path.basename(item.path) for item in items if item.kind == scan.FOLDER}
        return len(files), sum(item.contents[0] for item in items), sum(item.cost for item in items)

    @property
    def backlog(self) -> int:
        return self._writer.backlog

    def flush(self, timeout: float) -> bool:
        return self._writer.flush(timeout)

    def close(self) -> None:
        self._storage.close()
