"""Keeps a file from being removed while any process uses it.

A pin is a shared `flock` on the file itself. It ends when the last descriptor is closed, so a forked child keeps its
parent's, and a killed process leaves none. HDF5 takes the same kind of lock to read, and the two agree.
"""

import contextlib
import errno
import io
import os
import sys

from warmfs.cache.disk.layout import open_own

if sys.platform == "win32":

    def _lock(file: io.FileIO, *, alone: bool) -> bool:
        return True  # there, an open file cannot be removed

    def unpin(file: io.FileIO) -> None:
        pass

else:
    import fcntl

    def _lock(file: io.FileIO, *, alone: bool) -> bool:
        try:
            fcntl.flock(file, (fcntl.LOCK_EX if alone else fcntl.LOCK_SH) | fcntl.LOCK_NB)
        except OSError as error:  # any other error means a file system without locks
            return error.errno not in (errno.EACCES, errno.EAGAIN)
        return True

    def unpin(file: io.FileIO) -> None:
        """Unlike closing, it also ends the pin of a child that was forked meanwhile."""
        with contextlib.suppress(OSError):
            fcntl.flock(file, fcntl.LOCK_UN)


def pin(path: str) -> io.FileIO | None:
    """The file, open for reading and pinned until it is closed. None if it is gone, or is being removed."""
    with contextlib.suppress(FileNotFoundError), contextlib.ExitStack() as undo:
        file = undo.enter_context(io.FileIO(open_own(path, os.O_RDONLY)))
        if _lock(file, alone=False) and os.path.samestat(os.fstat(file.fileno()), os.stat(path)):
            undo.pop_all()
            return file
    return None


def unlink_unless_pinned(path: str) -> bool:
    with io.FileIO(open_own(path, os.O_RDONLY)) as file:
        if not _lock(file, alone=True):
            return False
        if sys.platform != "win32":
            os.unlink(path)
            return True
    with contextlib.suppress(PermissionError):
        os.unlink(path)
        return True
    return False
