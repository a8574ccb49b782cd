"""One format's part of the cache folder: whose it is, its lock file, and what is said when it fails."""

import contextlib
import errno
import os
import weakref
from typing import NamedTuple

from warmfs.cache.disk import layout
from warmfs.cache.disk.locks import LockFile, open_lock_file
from warmfs.cache.tier import Unlock, warn_of
from warmfs.core.file_info import FileInfo
from warmfs.core.metrics import Recorder
from warmfs.core.process import signals

_warned: dict[str, object] = {}  # by folder, whatever the client


class Record(NamedTuple):
    label: str
    info: FileInfo
    checks: bytes


class Folder:
    """Any thread may call it. It is a user of the lock file until it is closed or collected.

    The part of an older format is used while it is there, and is never made.
    """

    def __init__(self, path: str, recorder: Recorder, format: layout.Format) -> None:
        self.path, self.format = path, format
        self.root = os.path.join(path, format.root)
        self._is_current = format is layout.VERSION_2
        self.recorder = recorder
        self.trusted = False  # it exists, and is this user's
        self._lock_path = os.path.join(self.root, layout.LOCK)
        self._lock_file: LockFile | None = None
        self._user = object()
        self._is_closed = False

    def home(self, key: str) -> str:
        """The folder of one remote file."""
        return f"{self.root}{os.sep}{key[:2] + os.sep if self.format.shards > 1 else ''}{key}"

    def report(self, problem: object) -> None:
        """Counts a problem, and warns of the folder's first."""
        if isinstance(problem, BaseException) and (original := signals.raised_by_handler(problem)):
            raise original
        if self._is_closed:
            return  # what was still under way has lost its lock file
        self.recorder.add(("disk_errors_total",))
        if _warned.setdefault(self.path, token := object()) is token:
            warn_of(f"the disk cache in {self.path} has a problem: {problem}", "disk_errors_total")

    def readable(self) -> bool:
        """Whether there is anything here that may be believed. Makes nothing."""
        if not self.trusted:
            try:
                _check_owner(self.path, root_may_own=True)
                _check_owner(self.root)
                self.trusted = True
            except FileNotFoundError:
                pass
            except OSError as error:
                if self._is_current or signals.raised_by_handler(error):
                    self.report(error)
        return self.trusted

    def lock_file(self) -> LockFile:
        """The lock file that other processes see now. Makes it and the folder if need be; may raise OSError."""
        if self._is_closed:
            raise OSError(errno.EBADF, "the disk cache is closed")
        if (file := self._lock_file) is not None and file.is_open():
            if file.is_at(self._lock_path):
                return file
            self._leave_lock_file()
            self.trusted = False
            if self._is_current:
                self.report("it or its lock file was deleted while in use")
        for path in self.path, self.root:
            if self._is_current:
                os.makedirs(path, 0o700, exist_ok=True)
            _check_owner(path, root_may_own=path is self.path)
        self.trusted = True
        self._lock_file = file = open_lock_file(self._lock_path, self._user)
        weakref.finalize(self, file.leave, self._user).atexit = False  # queued writes may still need the file then
        return file

    def close(self) -> None:
        self._is_closed = True
        self._leave_lock_file()

    def _leave_lock_file(self) -> None:
        file, self._lock_file = self._lock_file, None
        if file:
            file.leave(self._user)

    def try_lock(self, offset: int) -> Unlock | None:
        """As `LockFile.try_lock`, but everyone wins if the folder is broken."""
        try:
            return self.lock_file().try_lock(offset)
        except OSError as error:
            self.report(error)
            return lambda: None

    def read_record(self, key: str) -> Record | None:
        """What a file's info says, if it is sound."""
        path = os.path.join(self.home(key), layout.INFO)
        try:
            if os.path.islink(self.home(key)):
                return None
            with open(path, "rb", buffering=0, opener=layout.open_own) as file:
                stored = file.read() or b""
        except FileNotFoundError:
            return None
        except OSError as error:
            self.report(error)
            return None
        end = max(len(stored) - self.format.checks_size, 0)
        if (record := layout.unseal(stored[:end], layout.info_seed(key))) is None:
            self.discard_damaged(path)
            return None
        return Record(*layout.decode_info(record), stored[end:])

    def discard_damaged(self, path: str) -> None:
        """Its charge stays until the next recount, since its size is no longer the one that was charged."""
        self.report(f"{os.path.relpath(path, self.path)} was damaged")
        with contextlib.suppress(OSError):
            os.unlink(path)


def _check_owner(path: str, *, root_may_own: bool = False) -> None:
    """Root may own the folder that was named, as it does a mounted volume: all our files are a level down."""
    owner = os.stat(path).st_uid
    if hasattr(os, "geteuid") and owner != os.geteuid() and not (root_may_own and owner == 0):
        raise PermissionError(f"{path} belongs to another user (uid {owner}); give each user a cache_dir of their own")
