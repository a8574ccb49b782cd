"""The inodes that the kernel knows. Each is one version of a file, so each has a page cache of its own."""

import itertools
import threading
from dataclasses import dataclass

from warmfs._mount.protocol import ROOT
from warmfs.core.file_info import FileInfo, is_same_version


def serial_of(key: str) -> int:
    return hash(key) % 2**63 or ROOT


@dataclass(slots=True, eq=False)
class Inode:
    number: int
    parent: int
    key: str  # a folder's is empty or ends in "/"
    info: FileInfo
    references: int = 0  # the kernel's
    was_listed: bool = False

    @property
    def serial(self) -> int:
        """What programs see as its number. All versions of a name have the same, or `cp` would refuse to copy."""
        return serial_of(self.key)

    @property
    def name(self) -> str:
        return self.key.removesuffix("/").rpartition("/")[2]


class Inodes:
    """Any thread may call it. An inode stays until the kernel has forgotten it as often as it was told of it."""

    def __init__(self, top: FileInfo) -> None:
        self._lock = threading.Lock()
        self._numbers = itertools.count(ROOT + 1)
        self._by_number = {ROOT: Inode(ROOT, ROOT, "", top, 1)}
        self._by_name: dict[tuple[int, str], Inode] = {}  # the latest version, and the oldest name first

    def __getitem__(self, number: int) -> Inode:
        return self._by_number[number]

    def latest(self, parent: Inode, name: str) -> Inode | None:
        return self._by_name.get((parent.number, name))

    def refer(self, parent: Inode, name: str, info: FileInfo) -> Inode:
        """The inode of this version, counted for a reply that names it."""
        with self._lock:
            inode = self._by_name.pop((parent.number, name), None)
            if not inode or not (inode.info.is_dir if info.is_dir else is_same_version(inode.info, info)):
                inode = Inode(next(self._numbers), parent.number, parent.key + name + "/" * info.is_dir, info)
                self._by_number[inode.number] = inode
            self._by_name[parent.number, name] = inode
            inode.references += 1
            return inode

    def forget(self, number: int, count: int) -> None:
        with self._lock:
            if number == ROOT or (inode := self._by_number.get(number)) is None:
                return
            inode.references -= count
            if inode.references <= 0:
                del self._by_number[number]
                if self._by_name.get((inode.parent, inode.name)) is inode:
                    del self._by_name[inode.parent, inode.name]

    def oldest_files(self, kept: int) -> list[Inode]:
        """Those beyond so many names."""
        with self._lock:
            files = (inode for inode in self._by_name.values() if not inode.info.is_dir)
            return list(itertools.islice(files, max(len(self._by_name) - kept, 0)))
