"""Writing a local file all or nothing: into a temporary sibling, which takes its place at commit."""

import contextlib
import errno
import io
import os
import re
import stat
from collections.abc import Iterator

from warmfs.core.errors import (
    AlreadyExistsError,
    FailedPreconditionError,
    IsDirectoryError,
    PermissionDeniedError,
)
from warmfs.core.file_info import FileInfo
from warmfs.core.process.exiting import AtExit
from warmfs.fs_plugins.local.status import describe

# The name holds nothing of the file's own, which may already be as long as a name can be.
STAGED_NAME = re.compile(r"\.warmfs-[0-9a-f]{32}\.tmp")
_NO_HARD_LINKS = {errno.EPERM, errno.ENOTSUP, errno.EOPNOTSUPP, errno.ENOSYS, errno.EINVAL}  # FAT, SMB, FUSE

_unfinished: dict[str, int] = {}  # staged files, with the process that made each


def _remove_unfinished() -> None:
    """A copy on another thread is cut off by the exit, with no chance to abort."""
    for path, pid in _unfinished.copy().items():
        if pid == os.getpid():
            with contextlib.suppress(OSError):
                os.unlink(path)


_at_exit = AtExit(_remove_unfinished)


@contextlib.contextmanager
def removed_at_exit(writer: object) -> Iterator[None]:
    """For a writer that no file object of the client's stands for. Those are finished at exit in their own way."""
    path = writer.staged if isinstance(writer, StagedFile) else ""
    _at_exit.arrange()
    _unfinished[path] = os.getpid()
    try:
        yield
    finally:
        _unfinished.pop(path, None)


class StagedFile:
    """A `Writer`. It buffers nothing, so a forked child has nothing to flush into its parent's file."""

    def __init__(self, path: str, *, exclusive: bool) -> None:
        if exclusive and os.path.lexists(path):
            raise AlreadyExistsError("it already exists")
        old = replaceable(path)
        if old and not os.access(path, os.W_OK):  # replacing it would only need the folder's permission
            raise PermissionDeniedError("the file is read-only")
        self._exclusive = exclusive
        self._path = os.path.realpath(path) if os.path.islink(path) else path
        self.staged = os.path.join(os.path.dirname(self._path), f".warmfs-{os.urandom(16).hex()}.tmp")
        mode = old.st_mode & 0o700 if old else 0o666  # less the umask; never more open than the old file
        self._file = io.FileIO(self.staged, "x", opener=lambda name, flags: os.open(name, flags, mode))

    def write(self, data: bytes, /) -> None:
        rest = memoryview(data)
        while rest:
            rest = rest[self._file.write(rest) :]

    def commit(self) -> FileInfo:
        if not self._exclusive and (old := replaceable(self._path)):
            self._inherit(old)
            os.fsync(self._file.fileno())  # else a crash could leave neither the old bytes nor the new
        self._file.close()
        info = describe(os.stat(self.staged))
        if self._exclusive:
            self._claim()
        else:
            os.replace(self.staged, self._path)
        return info

    def _inherit(self, old: os.stat_result) -> None:
        """Takes on the old file's group, owner and mode, as far as this user and this filesystem allow."""
        if hasattr(os, "fchown"):
            with contextlib.suppress(OSError):
                os.fchown(self._file.fileno(), -1, old.st_gid)
                os.fchown(self._file.fileno(), old.st_uid, -1)
        with contextlib.suppress(OSError):
            os.chmod(self.staged, old.st_mode & 0o777)  # writing clears set-user-ID in any case

    def _claim(self) -> None:
        try:
            os.link(self.staged, self._path)
        except OSError as error:
            if error.errno not in _NO_HARD_LINKS:
                raise
            io.FileIO(self._path, "x").close()
            os.replace(self.staged, self._path)
        else:
            os.unlink(self.staged)

    def abort(self) -> None:
        with contextlib.suppress(OSError):
            self._file.close()
        with contextlib.suppress(FileNotFoundError):
            os.unlink(self.staged)


class Discard:
    """The `Writer` of the null device."""

    def write(self, data: bytes, /) -> None:
        pass

    def commit(self) -> None:
        pass

    def abort(self) -> None:
        pass


def is_null_device(path: str) -> bool:
    try:
        status = os.stat(path)
        return stat.S_ISCHR(status.st_mode) and status.st_rdev == os.stat(os.devnull).st_rdev
    except OSError:
        return False


def replaceable(path: str) -> os.stat_result | None:
    """The regular file that `path` leads to, or None if there is nothing. Anything else is refused."""
    try:
        status = os.stat(path)
    except FileNotFoundError:
        if not os.path.basename(path):
            raise IsDirectoryError("a name that ends in a slash is a folder") from None
        return None
    require_regular(status)
    return status


def require_regular(status: os.stat_result) -> None:
    if stat.S_ISDIR(status.st_mode):
        raise IsDirectoryError("it is a folder")
    if not stat.S_ISREG(status.st_mode):
        raise FailedPreconditionError("it is a pipe, socket or device, not a regular file; use Python's own open()")
