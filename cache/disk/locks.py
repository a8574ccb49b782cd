"""The lock file: one byte of it for each thing that processes and threads take turns at."""

import contextlib
import errno
import os
import sys

from warmfs.cache.disk.layout import OWN_FILE
from warmfs.cache.tier import Unlock
from warmfs.core.process import forking
from warmfs.core.sync.locks import Mutex

if sys.platform == "win32":

    def _lock_byte(descriptor: int, offset: int) -> bool:
        return True

    def _unlock_byte(descriptor: int, offset: int) -> None:
        pass

    def _read_at(descriptor: int, size: int, offset: int) -> bytes:
        os.lseek(descriptor, offset, os.SEEK_SET)
        return os.read(descriptor, size)

    def _write_at(descriptor: int, data: bytes, offset: int) -> None:
        os.lseek(descriptor, offset, os.SEEK_SET)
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

    def _read_at(descriptor: int, size: int, offset: int) -> bytes:
        return os.pread(descriptor, size, offset)

    def _write_at(descriptor: int, data: bytes, offset: int) -> None:
        os.pwrite(descriptor, data, offset)


Identity = tuple[int, int]

_mutex = Mutex()  # guards `_opened`, and every LockFile with its descriptor
_opened: dict[Identity, "LockFile"] = {}


class LockFile:
    """Any thread may call it, and none waits for a byte. Get it from `open_lock_file`.

    Closing any descriptor of a file drops all of a process's locks on it. So a process has one LockFile for each,
    which closes when its last user leaves. Every use of the descriptor holds the lock that closing it does, so none
    can reach another file that has been given the same number.
    """

    def __init__(self, descriptor: int) -> None:
        self.identity = _identity(os.fstat(descriptor))
        self.users: set[object] = set()
        self.descriptors = [descriptor]  # more than one if the file was replaced as it was opened; empty once closed
        self._holders: dict[int, object] = {}  # by byte; lockf alone does not keep threads apart
        forking.watch(self)

    def after_fork(self) -> None:
        self._holders = {}

    def is_at(self, path: str) -> bool:
        return _identity_at(path) == self.identity

    def is_open(self) -> bool:
        return any(map(self._is_ours, self.descriptors[:1]))

    def try_lock(self, offset: int) -> Unlock | None:
        """The function that unlocks, or None if the byte is taken."""
        holder = object()
        try:
            if _mutex.run(self._lock, offset, holder):
                return lambda: _mutex.post(self._unlock, offset, holder)
        except BaseException:
            _mutex.post(self._unlock, offset, holder)
            raise
        return None

    def read(self, size: int, offset: int = 0) -> bytes:
        return _mutex.run(lambda: _read_at(self._descriptor(), size, offset))

    def write(self, data: bytes, offset: int = 0) -> None:
        _mutex.run(lambda: _write_at(self._descriptor(), data, offset))

    def leave(self, user: object) -> None:
        """It never waits, so a finaliser may call it."""
        _mutex.post(self._leave, user)

    def _is_ours(self, descriptor: int) -> bool:
        """A program that becomes a daemon closes all descriptors, and its own files then get their numbers."""
        try:
            return _identity(os.fstat(descriptor)) == self.identity
        except OSError as error:
            if error.errno != errno.EBADF:
                raise
            return False

    def _descriptor(self) -> int:
        if not self.is_open():
            raise OSError(errno.EBADF, "the lock file is closed")
        return self.descriptors[0]

    def _lock(self, offset: int, holder: object) -> bool:
        if self._holders.setdefault(offset, holder) is not holder:
            return False
        if not (locked := _lock_byte(self._descriptor(), offset)):
            del self._holders[offset]
        return locked

    def _unlock(self, offset: int, holder: object) -> None:
        if self._holders.get(offset) is holder:
            with contextlib.suppress(OSError):  # it is closed, or the file system has no locks
                _unlock_byte(self._descriptor(), offset)
            del self._holders[offset]

    def _leave(self, user: object) -> None:
        self.users.discard(user)
        if not self.users:
            if _opened.get(self.identity) is self:
                del _opened[self.identity]
            while self.descriptors:
                with contextlib.suppress(OSError):
                    if self._is_ours(descriptor := self.descriptors.pop()):
                        os.close(descriptor)


def open_lock_file(path: str, user: object) -> LockFile:
    """This process's LockFile for a path, however it is spelt, until `user` leaves it. A missing file is made."""
    return _mutex.run(_open, path, user)


def _open(path: str, user: object) -> LockFile:
    file = _opened.get(identity) if (identity := _identity_at(path)) else None
    if file and not file.is_open():
        file.descriptors = []
    if not (file and file.descriptors):
        new = LockFile(os.open(path, os.O_RDWR | os.O_CREAT | OWN_FILE, 0o600))
        if (file := _opened.setdefault(new.identity, new)) is not new:
            file.descriptors += new.descriptors
    file.users.add(user)
    return file


def _identity(status: os.stat_result) -> Identity:
    return status.st_dev, status.st_ino


def _identity_at(path: str) -> Identity | None:
    try:
        return _identity(os.lstat(path))
    except FileNotFoundError:
        return None
