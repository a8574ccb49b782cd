"""Writes the record of which version a remote file has."""

import contextlib
import io
import os

from warmfs.cache.disk import layout, scan
from warmfs.cache.disk.checks import CheckTable
from warmfs.cache.disk.folder import Folder
from warmfs.cache.disk.storage import Storage
from warmfs.cache.writer import Write
from warmfs.core.file_info import FileInfo, is_same_version
from warmfs.core.source import FileKey


class InfoFile:
    """One version's. Only the writer's thread, and one that downloads a whole file, call its methods."""

    def __init__(self, storage: Storage, key: FileKey, info: FileInfo) -> None:
        self._storage, self._label, self._info = storage, key.label, info
        self.key = layout.file_key(key)
        self.home = storage.folder.home(self.key) + os.sep
        self.version = f"{layout.version_key(self.key, info)}-"  # how the names of its entries begin

    def ensure(self, write: Write) -> bool:
        """Whether there is one now. `forget_matching` finds entries by its label, and it may have been evicted."""
        return os.access(self.home + layout.INFO, os.F_OK) or self._write(write, None)

    def replace(self, write: Write, check: tuple[str, float] | None = None) -> None:
        """Removes what is there of other versions. `check` is an identity and a Unix time."""
        storage, current = self._storage, self._storage.folder
        folders = [folder for folder in (current, storage.old_folder) if folder.readable()]
        records = {folder: record for folder in folders if (record := folder.read_record(self.key))}
        outdated = {folder for folder, record in records.items() if not self._agrees_with(record.label, record.info)}
        if outdated or not records:
            # An old record goes even if the new finds no room. One that has only just appeared is as good as ours.
            storage.remove(lambda folder: self._outdated(folder, folder in outdated))
        if current in records and current not in outdated:
            if check:
                self._add_check(CheckTable(self.key, self._info, records[current].checks).with_check(*check))
        elif check or outdated or not records:
            self._write(write, check)

    def _agrees_with(self, label: str, info: FileInfo) -> bool:
        """A store may give the time more exactly in one kind of reply than in another."""
        return (
            label == self._label
            and is_same_version(info, self._info)
            and int(info.mtime or 0) == int(self._info.mtime or 0)
        )

    def _write(self, write: Write, check: tuple[str, float] | None) -> bool:
        record = layout.encode_info(self._label, self._info)
        checks = CheckTable(self.key, self._info).with_check(*check) if check else bytes(layout.CHECKS_SIZE)
        sealed = record + layout.seal(record, layout.info_seed(self.key))
        return self._storage.publish(write, layout.INFO, (sealed + checks,))

    def _add_check(self, table: bytes) -> None:
        """In place, which takes no room and no lock. A race with another process can only lose a check."""
        with (
            contextlib.suppress(FileNotFoundError),
            io.FileIO(layout.open_own(self.home + layout.INFO, os.O_RDWR), "w") as file,
        ):
            file.seek(-len(table), os.SEEK_END)
            file.write(table)

    def _outdated(self, folder: Folder, with_info: bool) -> list[scan.Item]:
        return [
            item
            for item in scan.scan_file(folder, self.key)
            if (item.kind == scan.ENTRY and not os.path.basename(item.path).startswith(self.version))
            or (item.kind == scan.INFO and with_info)
        ]
