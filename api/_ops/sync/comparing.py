"""Whether two files of one size hold the same bytes."""

import contextlib
import hashlib
import os
import re
import time
from collections.abc import Callable
from typing import NamedTuple

from warmfs._files.version_pin import VersionPin
from warmfs._runtime import ResolvedUri, Runtime
from warmfs.core.errors import FileChangedError, NotFoundError, PermissionDeniedError
from warmfs.core.file_info import FileInfo, same_file

_FIRST_PIECE, _PIECE = 2**16, 2**21
_COARSE_TIME = 2.0  # seconds within which two changes may get one time
_MD5_ETAG = re.compile(r"[0-9a-f]{32}(-[0-9]+)?")


class Listed(NamedTuple):
    file: ResolvedUri
    info: FileInfo


def mark_of(file: ResolvedUri, info: FileInfo) -> object | None:
    """What will differ in a later listing if the bytes do. None if nothing is sure to."""
    if file.remote.handle.scheme == "file":
        try:
            status = os.stat(file.remote.path)
        except OSError:
            return None
        is_same = (status.st_size, status.st_mtime) == (info.size, info.mtime)
        return (info.version, status.st_ctime_ns) if is_same else None  # a program may set the other time back
    if info.version is not None:
        return info.version, info.size
    is_settled = info.mtime is not None and time.time() - info.mtime > _COARSE_TIME
    return (info.validator, info.size, info.mtime) if is_settled else None


def are_equal(runtime: Runtime, one: Listed, other: Listed, check_cancelled: Callable[[], None]) -> bool:
    """False if it cannot be told, as when a file may be written but not read, or is no longer as it was listed."""
    with contextlib.suppress(FileChangedError, NotFoundError, PermissionDeniedError):
        return (
            one.info.size == 0
            or _has_etag(one, _etag_of(other))
            or _has_etag(other, _etag_of(one))
            or _have_equal_bytes(runtime, one, other, check_cancelled)
        )
    return False


def _etag_of(listed: Listed) -> str | None:
    """S3's ETag is mostly an MD5 of the bytes or of their parts. A match proves equality, and a mismatch nothing."""
    version = listed.info.version or ""
    return version if listed.file.remote.handle.scheme == "s3" and _MD5_ETAG.fullmatch(version) else None


def _has_etag(listed: Listed, etag: str | None) -> bool:
    if etag is None or "-" in etag or listed.file.remote.handle.scheme != "file":
        return etag is not None and etag == _etag_of(listed)
    with contextlib.suppress(OSError), open(listed.file.remote.path, "rb") as file:
        return hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False)).hexdigest() == etag
    return False


def _have_equal_bytes(runtime: Runtime, one: Listed, other: Listed, check_cancelled: Callable[[], None]) -> bool:
    def pinned(listed: Listed) -> VersionPin:
        pin = VersionPin(runtime, lambda: listed.file._replace(purpose="bulk"))
        pins.callback(pin.close)
        if not same_file(listed.info, pin.settle()):
            raise FileChangedError("it is not as it was listed")
        return pin

    def piece(pin: VersionPin, offset: int) -> bytes:
        return pin.run(lambda reader: reader.read(offset, _PIECE if offset else _FIRST_PIECE, 0))

    with contextlib.ExitStack() as pins:
        first, second, offset = pinned(one), pinned(other), 0
        while (data := piece(first, offset)) == piece(second, offset):
            if not data:
                return True
            offset += len(data)
            check_cancelled()
    return False
