"""Takes the kernel's requests on a number of threads, and answers each."""

import contextlib
import errno
import itertools
import logging
import os
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

from warmfs._mount import protocol
from warmfs._mount.files import OpenFile
from warmfs._mount.filesystem import Filesystem, Listing
from warmfs._mount.inodes import serial_of
from warmfs._mount.protocol import Operation
from warmfs.core import errors
from warmfs.core.file_info import FOLDER

log = logging.getLogger("warmfs")

_THREADS = 64  # each waits for the store itself, so this is how many requests can
_MOST_NAMES = 100_000  # the kernel would keep them for as long as it has memory to spare
_TIDY_EVERY = 1.0
_ERRNOS: dict[type[Exception], int] = {
    errors.NotFoundError: errno.ENOENT,
    errors.NotDirectoryError: errno.ENOTDIR,
    errors.PermissionDeniedError: errno.EACCES,
    errors.FileChangedError: errno.ESTALE,
}


@dataclass
class _OpenFolder:
    listing: Listing | None = None


class Session:
    """The kernel makes no request about a handle before its open is answered, or after its release."""

    def __init__(self, device: int, filesystem: Filesystem) -> None:
        self._device, self._filesystem, self._inodes = device, filesystem, filesystem.inodes
        self._handles = itertools.count(1)
        self._lock = threading.Lock()  # for taking a handle's number
        self._files: dict[int, OpenFile] = {}
        self._folders: dict[int, _OpenFolder] = {}
        self._ended = threading.Event()
        self._can_map_uncached = False
        self._operations: dict[int, Callable[[int, bytes], bytes | None]] = {
            Operation.INIT: self._initialise,
            Operation.STATFS: lambda *_: protocol.statistics(),
            Operation.GETATTR: self._describe,
            Operation.FORGET: lambda inode, body: self._inodes.forget(inode, *protocol.NUMBER.unpack_from(body)),
            Operation.BATCH_FORGET: self._forget_many,
            Operation.LOOKUP: self._look_up,
            Operation.OPEN: self._open,
            Operation.READ: self._read,
            Operation.RELEASE: self._release,
            Operation.OPENDIR: self._open_folder,
            Operation.READDIRPLUS: self._read_folder,
            Operation.RELEASEDIR: self._release_folder,
        }

    def run(self, ready: Callable[[], None]) -> None:
        """Returns once the folder is unmounted."""
        for _ in range(_THREADS):
            threading.Thread(target=self._serve, name="warmfs-mount", daemon=True).start()
        ready()
        while not self._ended.wait(_TIDY_EVERY):
            self._filesystem.close_unused()
            for inode in self._inodes.oldest_files(_MOST_NAMES):
                with contextlib.suppress(OSError):  # the kernel has dropped the name itself
                    os.write(self._device, protocol.forget_name(inode.parent, _encoded(inode.name)))

    def _serve(self) -> None:
        while True:
            try:
                request = os.read(self._device, protocol.LONGEST_REQUEST)
            except FileNotFoundError:  # the request was withdrawn
                continue
            except OSError:
                self._ended.set()
                return
            _, operation, number, inode = protocol.REQUEST.unpack_from(request)
            failure, reply = 0, None
            try:
                if (answer := self._operations.get(operation)) is None:
                    failure = errno.ENOSYS
                elif (reply := answer(inode, request[protocol.REQUEST.size :])) is None:
                    continue
            except Exception as error:
                failure = _errno_for(error)
            head = protocol.REPLY.pack(protocol.REPLY.size + len(reply or b""), -failure, number)
            with contextlib.suppress(OSError):  # nobody waits for it any more
                os.writev(self._device, (head, reply or b""))

    def _initialise(self, _: int, body: bytes) -> bytes:
        self._can_map_uncached = protocol.can_map_uncached(body)
        return protocol.initialised(body)

    def _describe(self, number: int, _: bytes) -> bytes:
        inode = self._inodes[number]
        return protocol.attributes(inode.serial, inode.info)

    def _forget_many(self, _: int, body: bytes) -> None:
        for inode, count in protocol.FORGOTTEN.iter_unpack(body[protocol.NUMBER.size :]):
            self._inodes.forget(inode, count)

    def _look_up(self, parent: int, body: bytes) -> bytes:
        name = body.partition(b"\0")[0].decode(errors="surrogateescape")
        inode, valid_for = self._filesystem.look_up(self._inodes[parent], name)
        return protocol.entry(inode.number, inode.serial, inode.info, valid_for)

    def _new_handle(self) -> int:
        with self._lock:
            return next(self._handles)

    def _open(self, inode: int, _: bytes) -> bytes:
        pin, is_cached = self._filesystem.open(self._inodes[inode])
        file = self._files[handle := self._new_handle()] = OpenFile(pin)
        if self._can_map_uncached and file.is_parquet():
            is_cached = False  # the kernel's readahead would run into the next column, and so pass for a use of it
        return protocol.opened(handle, is_cached=is_cached)

    def _read(self, _: int, body: bytes) -> bytes:
        handle, offset, size = protocol.READ.unpack_from(body)
        return self._files[handle].read(offset, size)

    def _release(self, _: int, body: bytes) -> bytes:
        self._files.pop(*protocol.NUMBER.unpack_from(body)).pin.close()
        return b""

    def _open_folder(self, _: int, __: bytes) -> bytes:
        self._folders[handle := self._new_handle()] = _OpenFolder()
        return protocol.opened(handle)

    def _read_folder(self, inode: int, body: bytes) -> bytes:
        """Each entry comes with its attributes, so that `ls -l` needs nothing but the listing."""
        handle, offset, room = protocol.READ.unpack_from(body)
        folder, opened = self._inodes[inode], self._folders[handle]
        if opened.listing is None or not offset:
            opened.listing = self._filesystem.listing(folder)
        (entries, valid_until), parts = opened.listing, []
        valid_for = valid_until - time.monotonic()
        for position in range(offset, len(entries) + 2):
            name, info = entries[position - 2] if position >= 2 else ("." * (position + 1), FOLDER)
            if (room := room - protocol.folder_entry_size(_encoded(name))) < 0:
                break
            is_described = position >= 2 and valid_for > 0 and (info.is_dir or (info.version and info.size is not None))
            child = self._inodes.refer(folder, name, info) if is_described else None
            number, info = (child.number, child.info) if child else (0, info)
            serial = serial_of(folder.key + name + "/" * info.is_dir)
            parts.append(protocol.folder_entry(_encoded(name), position + 1, number, serial, info, valid_for))
        return b"".join(parts)

    def _release_folder(self, _: int, body: bytes) -> bytes:
        del self._folders[protocol.NUMBER.unpack_from(body)[0]]
        return b""


def _encoded(name: str) -> bytes:
    return name.encode(errors="surrogateescape")


def _errno_for(error: Exception) -> int:
    """A program sees only the number, so the cause goes to the log."""
    if type(error) is OSError and error.errno:
        return error.errno
    number = next((number for kind, number in _ERRNOS.items() if isinstance(error, kind)), errno.EIO)
    if number not in (errno.ENOENT, errno.ENOTDIR):
        log.warning("%s", error, exc_info=not isinstance(error, errors.Error))
    return number
