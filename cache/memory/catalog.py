"""Finds the cached blocks of a file by its name and version."""

import weakref
from collections.abc import Callable
from typing import TypeVar

from warmfs.cache.memory.blocks import CachedFile, FileKey
from warmfs.cache.memory.tier import MemoryTier
from warmfs.core.file_info import FileInfo
from warmfs.core.process import forking
from warmfs.core.sync.locks import Mutex, StalledError

T = TypeVar("T")


class Catalog:
    """The latest known version of each file. Any thread may call it. Finding a listed file takes no lock.

    A file is listed only while a block, handle or fetch refers to it, so the catalog needs no limit of its own.
    """

    def __init__(self, memory: MemoryTier) -> None:
        self._memory = memory
        self._guard = Mutex()  # for changes to `_shared`, whose `setdefault` is not atomic
        self._shared: weakref.WeakValueDictionary[FileKey, CachedFile] = weakref.WeakValueDictionary()
        self._all: weakref.WeakValueDictionary[int, CachedFile] = weakref.WeakValueDictionary()
        forking.watch(self)

    def after_fork(self) -> None:
        for file in self.files():
            file.flights.clear()
            file.parked = {}
            if file.rent:
                file.rent.under_way = 0

    def get(self, name: FileKey) -> CachedFile | None:
        return self._shared.get(name)

    def file(self, name: FileKey, info: FileInfo, block_size: int) -> CachedFile:
        """The file that all readers of this version share. Its other versions are dropped."""
        if info.version is None:
            return self.private_file(name, info, block_size)
        while True:
            if (file := self._shared.get(name)) is None:
                file = self.private_file(name, info, block_size)
                file.shared = True
                file = self._change(self._list, file)
            if (file.info.version, file.info.size, file.block_size) == (info.version, info.size, block_size):
                return file
            self.drop(file)

    def private_file(self, name: FileKey, info: FileInfo, block_size: int) -> CachedFile:
        file = CachedFile(name, info, block_size)
        self._all[id(file)] = file
        return file

    def drop(self, file: CachedFile) -> None:
        """Frees its blocks. Handles that have it go on with it alone; later opens start afresh."""
        file.shared, file.disk = False, None
        self._change(self._unlist, file)
        self._memory.drop(file)

    def forget(self, name: FileKey) -> None:
        if (file := self._shared.get(name)) is not None:
            self.drop(file)

    def forget_matching(self, matches: Callable[[FileKey], bool]) -> None:
        for file in self.files():
            if matches(file.name):
                self.drop(file)

    def _change(self, action: Callable[[CachedFile], T], file: CachedFile) -> T:
        try:
            return self._guard.run(action, file)
        except StalledError:
            return action(file)  # at worst, a block is fetched twice

    def _list(self, file: CachedFile) -> CachedFile:
        return self._shared.setdefault(file.name, file)

    def _unlist(self, file: CachedFile) -> None:
        if self._shared.get(file.name) is file:
            self._shared.pop(file.name, None)

    def files(self) -> list[CachedFile]:
        return [file for reference in self._all.valuerefs() if (file := reference()) is not None]
