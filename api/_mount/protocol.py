"""The messages of the kernel's FUSE protocol, version 7.31, that a read-only filesystem needs. It does no I/O."""

import enum
import functools
import os
import stat
import sys
from struct import Struct

from warmfs.core.arithmetic import ceil_div
from warmfs.core.file_info import FileInfo

ROOT = 1
LONGEST_NAME = 255
LONGEST_REQUEST = 2**14  # nothing is written, so only names and lists of forgotten inodes come

REQUEST = Struct("=IIQQ16x")  # length, operation, number, inode
REPLY = Struct("=IiQ")  # length, negative errno, number
READ = Struct("=QQI")  # handle, offset, size
NUMBER = Struct("=Q")
FORGOTTEN = Struct("=QQ")  # inode, count

_INIT_REQUEST, _INIT_REPLY = Struct("=IIII"), Struct("=IIIIHHIIH2xI28x")
_ATTRIBUTES = Struct("=6Q10I")
_ENTRY, _VALIDITY = Struct("=QQQQII"), Struct("=QI4x")
_DIRENT, _OPENED, _STATFS, _FORGET_NAME = Struct("=QQII"), Struct("=QI4x"), Struct("=40xIII28x"), Struct("=QI4x")

_ASYNC_READ, _READDIRPLUS, _PARALLEL_DIROPS, _MAX_PAGES = 1, 1 << 13, 1 << 18, 1 << 22
_MORE_FLAGS, _DIRECT_IO_ALLOW_MMAP = 1 << 30, 1 << 4  # the second is among those further flags
_DIRECT_IO, _KEEP_CACHE = 1, 2
_INVALIDATE_ENTRY = 3
_FOR_EVER = 2**31  # seconds; an inode is one version, so its attributes never change
_BLOCK = 2**17
_MOST_IN_BACKGROUND = 48


class Operation(enum.IntEnum):
    LOOKUP = 1
    FORGET = 2
    GETATTR = 3
    OPEN = 14
    READ = 15
    STATFS = 17
    RELEASE = 18
    INIT = 26
    OPENDIR = 27
    RELEASEDIR = 29
    BATCH_FORGET = 42
    READDIRPLUS = 44


def can_map_uncached(request: bytes) -> bool:
    """Whether the kernel that sent this INIT can map a file whose reads pass its page cache by. Linux 6.6 can."""
    more = int.from_bytes(request[_INIT_REQUEST.size :][:4], sys.byteorder)
    return bool(_INIT_REQUEST.unpack_from(request)[3] & _MORE_FLAGS and more & _DIRECT_IO_ALLOW_MMAP)


def initialised(request: bytes) -> bytes:
    _, _, readahead, offered = _INIT_REQUEST.unpack_from(request)
    wanted = offered & (_ASYNC_READ | _READDIRPLUS | _PARALLEL_DIROPS | _MAX_PAGES | _MORE_FLAGS)
    more = _DIRECT_IO_ALLOW_MMAP * can_map_uncached(request)
    return _INIT_REPLY.pack(7, 31, readahead, wanted, _MOST_IN_BACKGROUND, _MOST_IN_BACKGROUND, 4096, 1, 256, more)


def attributes(serial: int, info: FileInfo) -> bytes:
    return _VALIDITY.pack(_FOR_EVER, 0) + _attributes(serial, info)


def entry(inode: int, serial: int, info: FileInfo, valid_for: float) -> bytes:
    """With the inode 0, it tells the kernel nothing."""
    seconds, nanoseconds = _split(valid_for)
    return _ENTRY.pack(inode, 0, seconds, _FOR_EVER, nanoseconds, 0) + _attributes(serial, info)


def folder_entry(name: bytes, next_offset: int, inode: int, serial: int, info: FileInfo, valid_for: float) -> bytes:
    head = _DIRENT.pack(serial, next_offset, len(name), _mode(info) >> 12)
    return entry(inode, serial, info, valid_for) + head + name + bytes(-len(name) % 8)


def folder_entry_size(name: bytes) -> int:
    return _ENTRY.size + _ATTRIBUTES.size + _DIRENT.size + len(name) + -len(name) % 8


def opened(handle: int, *, is_cached: bool | None = None) -> bytes:
    return _OPENED.pack(handle, {None: 0, True: _KEEP_CACHE, False: _DIRECT_IO}[is_cached])


def statistics() -> bytes:
    return _STATFS.pack(_BLOCK, LONGEST_NAME, _BLOCK)


def forget_name(parent: int, name: bytes) -> bytes:
    """A whole message, which answers no request."""
    body = _FORGET_NAME.pack(parent, len(name)) + name + b"\0"
    return REPLY.pack(REPLY.size + len(body), _INVALIDATE_ENTRY, 0) + body


def _attributes(serial: int, info: FileInfo) -> bytes:
    size, (seconds, nanoseconds) = 0 if info.is_dir else info.size or 0, _split(info.mtime or 0)
    times = (seconds,) * 3 + (nanoseconds,) * 3
    return _ATTRIBUTES.pack(serial, size, ceil_div(size, 512), *times, _mode(info), 1, *_owner(), 0, _BLOCK, 0)


@functools.cache
def _owner() -> tuple[int, int]:
    return os.getuid(), os.getgid()


def _mode(info: FileInfo) -> int:
    """With the owner's write bit, so that copies can be changed. The mount itself refuses writes."""
    return stat.S_IFDIR | 0o755 if info.is_dir else stat.S_IFREG | 0o644


def _split(seconds: float) -> tuple[int, int]:
    return divmod(int(min(max(seconds, 0), 2**40) * 10**9), 10**9)
