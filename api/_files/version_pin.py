"""Finds out which version of a file to read, and holds a reader to it."""

import dataclasses
from collections.abc import Callable
from typing import TypeVar

from warmfs._runtime import ResolvedUri, Runtime
from warmfs.cache import file_reader
from warmfs.cache.file_reader import FileReader
from warmfs.cache.read_options import ReadOptions
from warmfs.core.errors import FileChangedError, IsDirectoryError, NotFoundError
from warmfs.core.file_info import FileInfo, same_file
from warmfs.core.sync.once import FirstWins

T = TypeVar("T")

MOST_FRESH_STARTS = 4  # a file that changes faster than it can be read must still end in an error


def stat(runtime: Runtime, file: ResolvedUri) -> FileInfo:
    if not file.remote.handle.kind.cacheable:
        return file.remote.stat()
    return file_reader.stat(runtime.engine, file.remote, file.read_options)


def stat_with_size(runtime: Runtime, file: ResolvedUri) -> FileInfo:
    """If the store gives no size, the file is read to learn it."""
    if (info := stat(runtime, file)).size is not None:
        return info
    return read_once(runtime, file, 0, None, lambda reader: dataclasses.replace(reader.file.info, size=reader.size()))


def read_once(
    runtime: Runtime, file: ResolvedUri, offset: int, size: int | None, action: Callable[[FileReader], T]
) -> T:
    """Runs `action` on one version, starting over if the file changes meanwhile."""
    tries_left = MOST_FRESH_STARTS
    while True:
        reader = None
        try:
            reader = _open_reader(runtime, file, offset, size)
            return action(reader)
        except FileChangedError:
            runtime.forget(file)
            if not (tries_left := tries_left - 1):
                raise
        finally:
            if reader:
                reader.close()


def _open_reader(
    runtime: Runtime, file: ResolvedUri, offset: int = 0, size: int | None = None, *, may_block: bool = True
) -> FileReader:
    is_cacheable = file.remote.handle.kind.cacheable
    engine, options = (runtime.engine, file.read_options) if is_cacheable else (runtime.direct_engine, ReadOptions())
    return file_reader.open_file(engine, file.remote, options, offset, size, may_block=may_block)


class VersionPin:
    """The one version that a handle reads. Any thread may call it.

    The first result that any caller gets settles it. Until then, a change of the file is mended by opening it again.
    With `expected`, the version is known already and the file is opened on first use. With `opened`, it is open.
    """

    def __init__(
        self,
        runtime: Runtime,
        locate: Callable[[], ResolvedUri],
        expected: FileInfo | None = None,
        *,
        opened: FileReader | None = None,
        may_block: bool = True,
    ) -> None:
        self._runtime, self._locate, self._expected, self._may_block = runtime, locate, expected, may_block
        self._file = locate() if opened else None
        self._settled: FirstWins[FileReader] = FirstWins()
        self._candidate = None if expected else opened or self._open()  # the one to try, until one is settled

    @property
    def reader(self) -> FileReader | None:
        """The reader of the settled version."""
        return self._settled.get()

    def settle(self) -> FileInfo:
        """Settles on the version that the next read would try."""
        if reader := self._settled.get() or self._candidate:
            return self._settled.offer(reader).file.info
        assert self._expected
        return self._expected

    def current(self) -> FileReader:
        """The reader to try next. It makes a request only for an `expected` version that is not yet open."""
        return self._settled.get() or self._candidate or self._reopen()

    def settles_on(self, reader: FileReader) -> bool:
        """Call it when a reader has a result. False if another version was first, so that the result is void."""
        return self._settled.offer(reader) is reader

    def run(self, action: Callable[[FileReader], T]) -> T:
        tries_left = MOST_FRESH_STARTS
        while True:
            reader = self.current()
            try:
                result = action(reader)
            except FileChangedError:
                self._forget(reader)
                if self._settled.get() is reader or self._expected or not (tries_left := tries_left - 1):
                    raise
                if self._settled.get() is None and self._candidate is reader:
                    self._reopen()
            else:
                if self.settles_on(reader):
                    return result
            if self._settled.get() is not reader:
                reader.close()

    def close(self) -> None:
        for reader in {self._settled.get(), self._candidate}:
            if reader:
                reader.close()

    def _open(self) -> FileReader:
        file = self._file = self._file or self._locate()
        tries_left = MOST_FRESH_STARTS
        while True:
            try:
                return _open_reader(self._runtime, file, may_block=self._may_block)
            except FileChangedError:
                if not (tries_left := tries_left - 1):
                    raise

    def _reopen(self) -> FileReader:
        try:
            reader = self._open()
            if not self._is_expected(reader):
                self._forget(reader)  # it may be this process's stat that is out of date
                reader.close()
                reader = self._open()
            if self._is_expected(reader):
                self._candidate = reader
                return reader
            reader.close()
        except (NotFoundError, IsDirectoryError):
            pass
        assert self._file
        raise self._file.remote.changed()

    def _is_expected(self, reader: FileReader) -> bool:
        return self._expected is None or same_file(self._expected, reader.file.info)

    def _forget(self, reader: FileReader) -> None:
        assert self._file
        self._runtime.engine.forget_stat(self._file.remote.stat_key)
        if self._file.options.immutable:  # the disk would vouch for the old version again
            self._runtime.forget(self._file)
        reader.drop()
