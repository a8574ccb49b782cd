"""Files in this process's memory, which behave as objects in a store do."""

import contextlib
import io
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import TypeVar

from warmfs.core.abilities import Ability
from warmfs.core.errors import AlreadyExistsError, FileChangedError, IsDirectoryError, NotDirectoryError, NotFoundError
from warmfs.core.file_info import FOLDER, FileInfo
from warmfs.core.sync.locks import Mutex, StalledError
from warmfs.fs_plugins._objectstore.objects import as_folder
from warmfs.fs_plugins._objectstore.store import ObjectStore
from warmfs.registry.appending import NOT_AT_VERSION, CheckedAppend
from warmfs.registry.plugin import Reply, Writer

T = TypeVar("T")

# Shared by every client, and inherited by a forked child. Entries are immutable.
_files: dict[str, tuple[bytes, FileInfo]] = {}
_lock = Mutex()  # guards `_files`


def put(path: str, data: bytes) -> None:
    """Makes or replaces the file memory://PATH."""
    entry = _new_entry(bytes(data))
    _locked(lambda: _files.update({path: entry}))


def discard(path: str) -> None:
    """Removes the file memory://PATH, if it is there."""
    _locked(lambda: _files.pop(path, None))


class MemoryFileSystem(ObjectStore):
    """Paths are literal keys. A folder exists while a key lies below it, and `p` beside `p/q` is a file."""

    cacheable = False
    abilities = Ability.CONDITIONAL_WRITES

    def stat(self, path: str) -> FileInfo:
        if found := _file_at(path):
            return found[1]
        folder = as_folder(path)
        if not folder or any(key.startswith(folder) for key in _locked(_files.copy)):
            return FOLDER
        raise NotFoundError("no such file or folder")

    def stream(self, path: str, offset: int, size: int, *, version: str | None = None) -> AbstractContextManager[Reply]:
        data, info = self._require_file(path)
        if version is not None and version != info.version:
            raise FileChangedError("the file has changed")
        rest = memoryview(data)[offset : offset + size]

        def readinto(view: memoryview) -> int:
            nonlocal rest
            count = min(len(view), len(rest))
            view[:count], rest = rest[:count], rest[count:]
            return count

        return contextlib.nullcontext(Reply(info=info, offset=offset, readinto=readinto))

    def scantree(self, path: str, *, prefix: str = "") -> Iterator[tuple[str, FileInfo]]:
        folder = as_folder(path)
        below = {key[len(folder) :]: info for key, (_, info) in _locked(_files.copy).items() if key.startswith(folder)}
        if folder and not below:
            raise NotDirectoryError("it is a file") if _file_at(path) else NotFoundError("no such folder")
        for rest in sorted(rest for rest in below if rest.startswith(prefix)):
            yield rest, FOLDER if rest == as_folder(rest) else below[rest]

    def scandir(self, path: str, *, prefix: str = "") -> Iterator[tuple[str, FileInfo]]:
        folders = set()
        for rest, info in self.scantree(path, prefix=prefix):
            name, slash, _ = rest.partition("/")
            if slash and name not in folders:
                folders.add(name)
                yield name, FOLDER
            elif name and not slash:
                yield name, info

    def create(self, path: str, *, exclusive: bool) -> Writer:
        _require_file_name(path)
        return _Draft(path, exclusive)

    def create_if(self, path: str, version: str) -> Writer:
        _require_file_name(path)
        return _Draft(path, False, version)

    def append(self, path: str) -> Writer:
        _require_file_name(path)
        return CheckedAppend(self, path, lambda old: _Draft(path, old is None, old.version if old else None))

    def delete(self, path: str) -> None:
        discard(path)

    def remove_many(self, paths: Sequence[str]) -> Iterator[tuple[str, Exception]]:
        for path in paths:
            discard(path)
        yield from ()

    def copy(self, source: str, target: str) -> None:
        data, _ = self._require_file(source)
        _require_file_name(target)
        if source != target:
            put(target, data)

    def rename(self, source: str, target: str) -> None:
        def move() -> bool:
            if found := _files.get(source):
                _files[target] = found  # first, so that Ctrl-C cannot lose the file
                _files.pop(source, None)
            return found is not None

        while True:
            self._require_file(source)
            _require_file_name(target)
            if source == target or _locked(move):
                return

    def _require_file(self, path: str) -> tuple[bytes, FileInfo]:
        while not (found := _file_at(path)):
            if self.stat(path).is_dir:
                raise IsDirectoryError("it is a folder")
        return found

    @property
    def store_id(self) -> str:
        return "memory"


class _Draft:
    def __init__(self, path: str, exclusive: bool, version: str | None = None) -> None:
        self._path, self._exclusive, self._version = path, exclusive, version
        self._buffer = io.BytesIO()

    def write(self, data: bytes, /) -> None:
        self._buffer.write(data)

    def commit(self) -> FileInfo:
        entry = _new_entry(self._buffer.getvalue())
        if not _locked(lambda: self._put_if_allowed(entry)):
            raise AlreadyExistsError("it already exists") if self._exclusive else FileChangedError(NOT_AT_VERSION)
        return entry[1]

    def _put_if_allowed(self, entry: tuple[bytes, FileInfo]) -> bool:
        old = _files.get(self._path)
        is_allowed = old is None if self._exclusive else self._version in (None, old and old[1].version)
        if is_allowed:
            _files[self._path] = entry
        return is_allowed

    def abort(self) -> None:
        self._buffer.close()


def _locked(action: Callable[[], T]) -> T:
    try:
        return _lock.run(action)
    except StalledError:  # the holder is stopped, and there is no other copy of the files to turn to
        return action()


def _new_entry(data: bytes) -> tuple[bytes, FileInfo]:
    return data, FileInfo(size=len(data), version=uuid.uuid4().hex, mtime=time.time())


def _require_file_name(path: str) -> None:
    if path == as_folder(path):
        raise IsDirectoryError("a name that ends in a slash is a folder")


def _file_at(path: str) -> tuple[bytes, FileInfo] | None:
    return None if path == as_folder(path) else _locked(lambda: _files.get(path))  # `d/` only marks a folder
