"""The lock file: one byte of it for each thing that processes and threads take turns at."""

import errno
import os
import sys
import weakref
from collections.abc import Callable

from warmfs.cache.disk.layout import BINARY
from warmfs.core.process import forking

Unlock = Callable[[], None]

if sys.platform == "win32":

    def _lock_byte(descriptor: int, offset: int) -> bool:
        return True

    def _unlock_byte(descriptor: int, offset: int) -> None:
        pass

    def _read_start(descriptor: int, size: int) -> bytes:
        os.lseek(descriptor, 0, os.SEEK_SET)
        return os.read(descriptor, size)

    def _write_start(descriptor: int, data: bytes) -> None:
        os.lseek(descriptor, 0, os.SEEK_SET)
        os.write(descriptor, data)

else:
    import fcntl

    def _lock_byte(descriptor: int, offset: int) -> bool:
        try:
            # Not flock, which a forked child would keep after its holder died.
            fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, offset)
        except OSError as error:  # any other error means a file system without locks, where all go ahead
            return error.errno not in (errno.EACCES, errno.EAGAIN)
        return True

    def _unlock_byte(descriptor: int, offset: int) -> None:
        fcntl.lockf(descriptor, fcntl.LOCK_UN, 1, offset)

    def _read_start(descriptor: int, size: int) -> bytes:
        return os.pread(descriptor, size, 0)

    def _write_start(descriptor: int, data: bytes) -> None:
        os.pwrite(descriptor, data, 0)


class LockFile:
    """Any thread may call it, and none waits. Get it from `open_lock_file`.

    Closing any descriptor of a file drops all of a process's locks on it. So a process has one LockFile for each,
    which closes only when nothing refers to it. `holders` keeps threads apart, which lockf does not.
    """

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        self.holders: dict[int, object] = {}
        self.spares: list[LockFile] = []  # opened by threads that lost the race to be first
        self.identity = _identity(os.fstat(descriptor))
        # Not __del__, which runs while `_opened` can still hand this object to another thread.
        self.closer = weakref.finalize(self, os.close, descriptor)
        self.closer.atexit = False
        forking.watch(self)

    def after_fork(self) -> None:
        self.holders = {}

    def is_at(self, path: str) -> bool:
        try:
            return _identity(os.stat(path)) == self.identity
        except FileNotFoundError:
            return False

    def try_lock(self, offset: int) -> Unlock | None:
        """The function that unlocks, or None if the byte is taken. Dropping the function unlocks too."""
        hold = _Hold(self, offset)
        if self.holders.setdefault(offset, hold.token) is hold.token and _lock_byte(self.descriptor, offset):
            return hold.release
        hold.release()
        return None

    def read(self, size: int) -> bytes:
        return _read_start(self.descriptor, size)

    def write(self, data: bytes) -> None:
        _write_start(self.descriptor, data)


class _Hold:
    __slots__ = ("_file", "_offset", "token")

    def __init__(self, file: LockFile, offset: int) -> None:
        self._file, self._offset = file, offset
        self.token = [None]  # emptied by the one call that releases

    def release(self) -> None:
        holders = self._file.holders
        if holders.get(self._offset) is not self.token:
            return
        try:
            self.token.pop()
        except IndexError:
            return
        try:
            if self._file.closer.alive:
                _unlock_byte(self._file.descriptor, self._offset)
        except OSError:
            pass  # it was never locked
        finally:
            holders.pop(self._offset, None)

    __del__ = release


_opened: dict[tuple[int, int], weakref.ref[LockFile]] = {}


def _identity(status: os.stat_result) -> tuple[int, int]:
    return status.st_dev, status.st_ino


def open_lock_file(path: str) -> LockFile:
    """This process's LockFile for a path, however it is spelt. The file is made if it is missing."""
    try:
        if (file := _opened[_identity(os.stat(path))]()) is not None:
            return file
    except (FileNotFoundError, KeyError):
        pass
    mine = LockFile(os.open(path, os.O_RDWR | os.O_CREAT | BINARY, 0o600))
    key, forget = mine.identity, _opened.pop
    first = _opened.setdefault(key, weakref.ref(mine, lambda _: forget(key, None)))() or mine
    if first is not mine:
        first.spares.append(mine)
    return first
