"""What the mount answers, in terms of inodes and open files."""

import contextlib
import dataclasses
import errno
import functools
import logging
import threading
import time
from typing import NamedTuple

from warmfs._files import version_pin
from warmfs._files.version_pin import VersionPin
from warmfs._mount.inodes import Inode, Inodes
from warmfs._mount.protocol import LONGEST_NAME
from warmfs._ops.subtree import Subtree
from warmfs._ops.tree import MISSING, Pairs
from warmfs._runtime import ResolvedUri
from warmfs.cache.file_reader import FileReader
from warmfs.core.errors import (
    FailedPreconditionError,
    IsDirectoryError,
    NotFoundError,
    PermissionDeniedError,
    printable,
)
from warmfs.core.file_info import FileInfo, same_file
from warmfs.fs_plugins._objectstore.store import ObjectStore
from warmfs.registry.options.core import ScopedOptions

log = logging.getLogger("warmfs")

_MOST_WAITING = 64  # files that a look-up has opened, for the open that usually follows


class Listing(NamedTuple):
    entries: list[tuple[str, FileInfo]]
    valid_until: float


class _Waiting(NamedTuple):
    pin: VersionPin
    valid_until: float


class Filesystem:
    """Any thread may call it.

    The kernel keeps a look-up's answer for half of `stat_max_age`, and the client's own answer is as old as the other
    half at most. So a change shows within the whole.
    """

    def __init__(self, tree: Subtree) -> None:
        self._tree, self._runtime = tree, tree.locate.runtime
        self._folder = FileInfo(size=0, is_dir=True, mtime=time.time())  # a store's folders have no time of their own
        self._has_literal_keys = issubclass(tree.top.remote.handle.kind, ObjectStore)
        self.inodes = Inodes(self._folder)
        self._lock = threading.Lock()  # guards the rest
        self._waiting: dict[int, _Waiting] = {}
        self._has_warned = False

    def look_up(self, parent: Inode, name: str) -> tuple[Inode, float]:
        """The inode, counted, and for how long the name may be taken to lead to it."""
        if len(name.encode(errors="surrogateescape")) > LONGEST_NAME:
            raise OSError(errno.ENAMETOOLONG, "the name is too long")
        if self._has_literal_keys and name != name.encode(errors="replace").decode():
            raise NotFoundError("a key is always Unicode")
        file, began = self._file(parent.key + name), time.monotonic()
        known, pin = self.inodes.latest(parent, name), None
        if self._is_folder(parent.key + name, was_one=bool(known and known.info.is_dir)):
            info = self._folder
        else:
            # A name that no listing gave is nearly always opened next, and one request can do for both.
            pin = self._try_to_open(file) if not (parent.was_listed or (known and known.info.version)) else None
            info = _sized(pin) if pin else version_pin.stat_with_size(self._runtime, file)
            if info.is_dir or (
                info.size == 0 and self._has_literal_keys and self._is_folder(parent.key + name, was_one=True)
            ):
                info = self._folder  # Hadoop marks a folder with an empty file of its name
        inode, valid_until = self.inodes.refer(parent, name, info), began + file.options.stat_max_age
        if pin:
            self._keep_waiting(inode, _Waiting(pin, valid_until))
        return inode, valid_until - time.monotonic() if info.is_dir or info.version else 0

    def open(self, inode: Inode) -> tuple[VersionPin, bool]:
        """The inode's version, and whether the kernel may cache its pages.

        ESTALE if that version is gone, upon which the kernel looks the name up again.
        """
        with self._lock:
            waiting = self._waiting.pop(inode.number, None)
        if waiting and (time.monotonic() < waiting.valid_until or not inode.info.version):
            return waiting.pin, True
        if waiting:
            waiting.pin.close()
        file = self._file(inode.key)
        try:
            pin = VersionPin(self._runtime, lambda: file)
        except (*MISSING, IsDirectoryError):
            raise OSError(errno.ESTALE, "the file is gone") from None
        if inode.info.version and not (same_file(inode.info, info := pin.settle()) and info.version):
            pin.close()
            raise OSError(errno.ESTALE, "the file has been replaced")
        return pin, bool(inode.info.version)  # without a version, two opens may read different bytes

    def listing(self, folder: Inode) -> Listing:
        valid_until = time.monotonic() + self._tree.file(folder.key).options.stat_max_age
        found: dict[str, FileInfo] = {}
        for name, info in self._children(folder):
            if (
                name in ("", ".", "..")
                or "\0" in name
                or "/" in name
                or len(name.encode(errors="surrogateescape")) > LONGEST_NAME
            ):
                self._leave_out(folder.key + name + "/" * info.is_dir)
            elif (other := found.setdefault(name, info)) is not info and other.is_dir != info.is_dir:
                file = other if info.is_dir else info
                found[name] = file if file.size else self._folder
                if file.size:
                    self._leave_out(f"{folder.key}{name}/")
        entries = [
            (name, self._folder if info.is_dir else info) for name, info in sorted(found.items(), key=lambda it: it[0])
        ]
        self._tree.expect(folder.key + name for name, info in entries if not info.is_dir)
        folder.was_listed = True
        return Listing(entries, valid_until)

    def close_unused(self) -> None:
        """Closes the files that were looked up and have not been opened."""
        now = time.monotonic()
        with self._lock:
            late = [self._waiting.pop(key) for key, each in list(self._waiting.items()) if each.valid_until + 1 < now]
        for each in late:
            each.pin.close()

    def _children(self, folder: Inode) -> Pairs:
        try:
            return self._tree.children(folder.key)
        except MISSING:
            if folder.key:
                raise
        self._tree.require_top()
        return iter(())  # the top of the mount stays, though its last key has gone

    def _file(self, key: str) -> ResolvedUri:
        file = self._tree.file(key)
        return file._replace(options=_with_half_the_age(file.options))

    def _is_folder(self, key: str, *, was_one: bool) -> bool:
        """False also if only a look at the name itself can tell."""
        if was_one and self._has_literal_keys:
            with contextlib.suppress(*MISSING, PermissionDeniedError):
                return self._tree.file(key + "/").remote.stat().is_dir
        return self._tree.is_web_folder(key)

    def _try_to_open(self, file: ResolvedUri) -> VersionPin | None:
        if file.options.readahead == "auto" and file.remote.handle.kind.cacheable:
            with contextlib.suppress(FailedPreconditionError, PermissionDeniedError):  # a stat may still describe it
                return VersionPin(self._runtime, lambda: file)
        return None

    def _keep_waiting(self, inode: Inode, waiting: _Waiting) -> None:
        with self._lock:
            closed = [self._waiting.pop(inode.number, None)]
            self._waiting[inode.number] = waiting
            if len(self._waiting) > _MOST_WAITING:
                closed.append(self._waiting.pop(next(iter(self._waiting))))
        for each in filter(None, closed):
            each.pin.close()

    def _leave_out(self, key: str) -> None:
        with self._lock:
            is_first, self._has_warned = not self._has_warned, True
        if is_first:
            log.warning("keys that no path can name are left out of the mount, such as '%s'", printable(key))


@functools.lru_cache(maxsize=16)
def _with_half_the_age(options: ScopedOptions) -> ScopedOptions:
    return dataclasses.replace(options, stat_max_age=options.stat_max_age / 2)


def _sized(pin: VersionPin) -> FileInfo:
    try:
        size = pin.run(FileReader.size)
    except BaseException:
        pin.close()
        raise
    return dataclasses.replace(pin.settle(), size=size)
