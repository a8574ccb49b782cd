"""Appending on a store whose files can only be replaced whole."""

import functools
from collections.abc import Callable
from typing import Protocol, TypeVar

from warmfs.core.errors import FileChangedError, IsDirectoryError
from warmfs.core.file_info import FileInfo, same_file
from warmfs.registry.writer import Writer

T = TypeVar("T")

_PIECE = 8 * 2**20
CHANGED = "the file changed while it was being appended to; nothing was written"
NOT_AT_VERSION = "the file is not at the version that 'if_version' names; nothing was written"


class _Plugin(Protocol):
    """The members of `FileSystem` that appending uses."""

    def stat(self, path: str) -> FileInfo: ...
    def read(self, path: str, offset: int, size: int) -> bytes: ...
    def create(self, path: str, *, exclusive: bool) -> Writer: ...
    def retry(self, call: Callable[[], T]) -> T: ...


def look_up(plugin: _Plugin, path: str) -> FileInfo | None:
    try:
        return plugin.retry(lambda: plugin.stat(path))
    except FileNotFoundError:
        return None


class CheckedAppend:
    """A `Writer` that starts with the old bytes.

    `create(old)` makes the writer below, given the old file's info if there is one. A store that takes
    preconditions should make its commit depend on that version, which closes the gap after the check made here.
    """

    def __init__(
        self,
        plugin: _Plugin,
        path: str,
        create: Callable[[FileInfo | None], Writer] | None = None,
        read: Callable[[int, int, FileInfo], bytes] | None = None,
    ) -> None:
        self._plugin, self._path = plugin, path
        self._read = read or (lambda offset, size, _: plugin.read(path, offset, size))
        self._old = old = look_up(plugin, path)
        if old and old.is_dir:
            raise IsDirectoryError("it is a folder")
        self._writer = create(old) if create else plugin.create(path, exclusive=old is None)
        try:
            if old:
                self._copy(old)
        except BaseException:
            self.abort()
            raise

    def _copy(self, old: FileInfo) -> None:
        plugin, offset = self._plugin, 0
        while old.size is None or offset < old.size:
            try:
                piece = plugin.retry(functools.partial(self._read, offset, _PIECE, old))
            except (EOFError, FileNotFoundError):
                piece = b""
            if not piece:
                break
            self._writer.write(piece)
            offset += len(piece)
        if old.size not in (None, offset):
            raise FileChangedError(CHANGED)

    def write(self, data: bytes, /) -> None:
        self._writer.write(data)

    def commit(self) -> FileInfo | None:
        if self._old and not ((now := look_up(self._plugin, self._path)) and same_file(self._old, now)):
            raise FileChangedError(CHANGED)
        try:
            return self._writer.commit()
        except FileExistsError:
            raise FileChangedError(CHANGED) from None

    def abort(self) -> None:
        self._writer.abort()
