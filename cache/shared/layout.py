"""The shared tier's keys and values, as docs/clusters.md specifies them."""

import hashlib
import json
import mmap
from collections.abc import Iterable
from struct import Struct

import xxhash

from warmfs.cache.tier import Piece
from warmfs.core.file_info import FileInfo
from warmfs.core.source import FileKey

FORMAT = 1
_GROUP = 8 * 2**20  # bytes that lie on one node of a cluster, so that one command can ask for them
_HEAD = Struct("<BQ8s")  # format, offset in the file, checksum
HEAD_SIZE = _HEAD.size
_LARGEST_ON_THE_HEAP = 2**20  # malloc would keep a freed value for each thread that has made one

Value = bytes | memoryview


def _digest(*parts: object) -> bytes:
    return hashlib.blake2b(json.dumps(parts).encode(), digest_size=16).hexdigest().encode()


def record_key(key: FileKey) -> bytes:
    """It is there once a machine has opened the file, in any version."""
    return b"warmfs:%d:{%b}:opened" % (FORMAT, _digest(key.store, key.path))


def lease_key(key: bytes) -> bytes:
    return key + b":lease"


def fragment_key(block_key: bytes) -> bytes:
    return block_key + b":part"


def by_node(keys: Iterable[bytes]) -> Iterable[list[bytes]]:
    """Groups that one command may name."""
    groups: dict[bytes, list[bytes]] = {}
    for key in keys:
        groups.setdefault(key.partition(b"}")[0], []).append(key)
    return groups.values()


class BlockKeys:
    """Of one version of one file."""

    def __init__(self, key: FileKey, info: FileInfo, block_size: int) -> None:
        self._version = _digest(key.store, key.path, info.version, info.size, block_size)
        self._group_length = max(_GROUP // block_size, 1)

    def __getitem__(self, index: int) -> bytes:
        return b"warmfs:%d:{%b:%d}:%d" % (FORMAT, self._version, index // self._group_length, index)

    def on_one_node(self, blocks: range) -> range:
        """The leading blocks whose keys one command may name."""
        return blocks[: self._group_length - blocks.start % self._group_length]


def head_of(key: bytes, offset: int, data: memoryview) -> bytes:
    return _HEAD.pack(FORMAT, offset, _checksum(key, offset, data))


def encode(key: bytes, offset: int, data: memoryview) -> Value:
    head = head_of(key, offset, data)
    if len(data) <= _LARGEST_ON_THE_HEAP:
        return head + data
    value = memoryview(mmap.mmap(-1, len(head) + len(data), access=mmap.ACCESS_COPY))
    value[: len(head)], value[len(head) :] = head, data
    return value


def decode(key: bytes, value: bytes) -> Piece | None:
    """None if the value is damaged, or was made for another key."""
    if len(value) <= HEAD_SIZE:
        return None
    offset, data = _HEAD.unpack_from(value)[1], memoryview(value)[HEAD_SIZE:]
    return Piece(offset, data) if value.startswith(head_of(key, offset, data)) else None


def _checksum(key: bytes, offset: int, data: memoryview) -> bytes:
    return xxhash.xxh3_64_digest(data, xxhash.xxh3_64_intdigest(key, offset))
