"""Keeps the cache of use when a program loops over more than fits.

Plain LRU then evicts each entry just before its next use. So the lock file remembers a sample of what was evicted,
called ghosts, as in ARC. While those keep coming back, new entries go on probation: they are evicted first, unless
they are read again.
"""

import os
import re
import struct
import time
from collections.abc import Iterable

import xxhash

from warmfs.cache.disk import layout, scan
from warmfs.cache.disk.locks import LockFile

_BACKDATED = 2**29 * 10**9  # nanoseconds, about 17 years: how an entry's time of use shows that it is on probation
_SAME_USE = 2 * 10**9  # workers that read an entry this soon after it was written are on the same pass
_OFFSET = 2064  # in the lock file, after the ledger
_MOST_GHOSTS = 160
_SAMPLED_PER_CAP = 24  # so the ghosts reach back over six caps' worth of evictions
_MOST_VOTES = 6
_UNUSED_FOR = 2.5  # passes, after which what the cache holds is no part of the loop
_HEAD = struct.Struct("<QQ")  # the votes, and when the least recently used entry was used
_GHOST = struct.Struct("<IQ")  # a hash of the entry's name, and when it was last used
_SIZE = _HEAD.size + _MOST_GHOSTS * _GHOST.size
_FIRST_BLOCK = re.compile(r"[^-]*(?:-[0-9]+){0,2}")  # the same for a segment and its first block


def put_on_probation(path: str) -> None:
    os.utime(path, ns=(now := time.time_ns(), now - _BACKDATED))


def mark_used(path: str) -> None:
    if not 0 <= time.time_ns() - os.stat(path).st_mtime_ns - _BACKDATED < _SAME_USE:
        os.utime(path)


class LoopDetector:
    """Hold the ledger's lock to call it. Methods may raise OSError."""

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes

    def is_looping(self, file: LockFile, name: str, size: int) -> bool:
        """Takes an entry that is about to be written."""
        if (record := _read(file)) is None:
            return False
        votes, oldest = _HEAD.unpack_from(record)
        if (ghost := self._hash_if_sampled(name, size)) is not None:
            ghosts, now = _ghosts(record), time.time_ns()
            used = ghosts.pop(ghost, None)
            is_in_loop = used is not None and now - oldest < _UNUSED_FOR * (now - used)
            votes = min(votes + 2, _MOST_VOTES) if is_in_loop else max(votes - 1, 0)
            _write(file, votes, oldest, ghosts)
        return bool(votes)

    def evicted(self, file: LockFile, gone: Iterable[scan.Item], kept: Iterable[scan.Item]) -> None:
        record, now = _read(file) or bytes(_SIZE), time.time_ns()
        ghosts, long_ago = _ghosts(record), now - _BACKDATED // 2
        for item in gone:
            if item.kind == scan.ENTRY and (ghost := self._hash_if_sampled(os.path.basename(item.path), item.size)):
                ghosts[ghost] = max(item.used + _BACKDATED * (item.used < long_ago), 0)
        oldest = min((item.used for item in kept if item.kind == scan.ENTRY and item.used >= long_ago), default=now)
        _write(file, _HEAD.unpack_from(record)[0], oldest, ghosts)

    def _hash_if_sampled(self, name: str, size: int) -> int | None:
        start = _FIRST_BLOCK.match(name)
        digest = xxhash.xxh32_intdigest(os.fsencode(start[0] if start else name)) or 1
        return digest if digest * self._max_bytes < 2**32 * _SAMPLED_PER_CAP * scan.file_cost(size) else None


def _read(file: LockFile) -> bytes | None:
    record = layout.unseal(file.read(_SIZE + layout.SEAL_SIZE, _OFFSET), 1)
    return record if record and len(record) == _SIZE else None


def _ghosts(record: bytes) -> dict[int, int]:
    return {ghost: used for ghost, used in _GHOST.iter_unpack(record[_HEAD.size :]) if ghost}


def _write(file: LockFile, votes: int, oldest: int, ghosts: dict[int, int]) -> None:
    latest = [_GHOST.pack(*each) for each in list(ghosts.items())[-_MOST_GHOSTS:]]
    record = (_HEAD.pack(votes, oldest) + b"".join(latest)).ljust(_SIZE, b"\0")
    file.write(record + layout.seal(record, 1), _OFFSET)
