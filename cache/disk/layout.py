"""The names and contents of the disk tier's files, as docs/disk-format.md specifies them."""

import dataclasses
import hashlib
import json
import os
import re
from collections.abc import Callable
from typing import NamedTuple

import xxhash

from warmfs.core.file_info import FileInfo
from warmfs.core.source import FileKey

LOCK = "lock"
INFO = "info"
WHOLE = "whole"
SEAL_SIZE = 8
OFFSET_SIZE = 8  # a fragment's file starts with its offset
CHECKS_SIZE = 128  # an info file ends with a table of checks
# Flags for every open: a link is refused, and a pipe does not block.
OWN_FILE = getattr(os, "O_BINARY", 0) | getattr(os, "O_NOFOLLOW", 0) | getattr(os, "O_NONBLOCK", 0)
_SEGMENT = 2**20
_MOST_IN_SEGMENT = 16

# Whatever has another name is someone else's, and is neither counted nor removed.
is_shard = re.compile(r"[0-9a-f]{2}").fullmatch
is_file_key = re.compile(r"[0-9a-f]{32}").fullmatch
is_temporary = re.compile(r"[0-9a-f]{24}\.tmp").fullmatch
is_whole_file = re.compile(r"[0-9a-f]{16}-whole-([0-9a-f]{16})-[0-9a-f]{8}(.*)").fullmatch  # checksum and suffix
_BLOCKS = re.compile(r"[0-9a-f]{16}-[0-9]+-[0-9]+(?:-([0-9]+)|-(part))?")
_INFO_MEMBERS = {field.name for field in dataclasses.fields(FileInfo)}


class Format(NamedTuple):
    """What differs between the versions."""

    root: str
    shards: int  # how many charges the ledger keeps; with more than one, each has a folder
    is_entry: Callable[[str], object]  # whether a name in a file's folder is warmfs's, besides the info
    checks_size: int

    def shard_of(self, key: str) -> int:
        return int(key[:2], 16) % self.shards


VERSION_1 = Format("warmfs-v1", 1, re.compile(r"[0-9a-f]{16}-[0-9]+-[0-9]+").fullmatch, 0)
VERSION_2 = Format("warmfs-v2", 256, re.compile(r"[0-9a-f]{16}-.+").fullmatch, CHECKS_SIZE)


def open_own(path: str, flags: int) -> int:
    """Another user may have made the folder again since it was found to be this one's."""
    descriptor = os.open(path, flags | OWN_FILE)
    try:
        if hasattr(os, "geteuid") and os.fstat(descriptor).st_uid != os.geteuid():
            raise PermissionError(f"{path} belongs to another user")
    except BaseException:
        os.close(descriptor)
        raise
    return descriptor


def segment_length(block_size: int) -> int:
    """How many blocks share a file when they are stored together."""
    return max(1, min(_SEGMENT // block_size, _MOST_IN_SEGMENT))


def contents(name: str, size: int) -> tuple[int, int]:
    """How many whole blocks an entry of `size` bytes holds, and how many bytes of the remote file."""
    if not (match := _BLOCKS.fullmatch(name)):
        return 0, size if is_whole_file(name) else 0
    blocks = 0 if match[2] else int(match[1] or 1)
    return blocks, max(size - (blocks * SEAL_SIZE or SEAL_SIZE + OFFSET_SIZE), 0)


def _digest(size: int, *parts: object) -> bytes:
    return hashlib.blake2b(json.dumps(parts).encode(), digest_size=size).digest()


def file_key(key: FileKey) -> str:
    """The name of the folder that holds one file's info and blocks."""
    return _digest(16, key.store, key.path).hex()


def version_key(key: str, info: FileInfo) -> str:
    """How the names of one version's blocks begin."""
    return _digest(8, key, info.version, info.size).hex()


def temporary_name() -> str:
    return f"{os.urandom(12).hex()}.tmp"


def download_name(key: str, info: FileInfo) -> str:
    """Of a whole file's temporary. It is always the same, so that the next download finds what a killed one left."""
    return f"{_digest(12, key, info.version, info.size).hex()}.tmp"


def whole_file_name(version: str, checksum: str, suffix: str) -> str:
    """Each download has a name of its own, since a discarded one may still be in use."""
    return f"{version}{WHOLE}-{checksum}-{os.urandom(4).hex()}{suffix}"


def info_seed(key: str) -> int:
    return int(key[:15], 16)


def block_seed(key: str, info: FileInfo, block_size: int) -> int:
    """Plus a block's index, it seeds the checksum, so that bytes under the wrong name fail their check."""
    return int.from_bytes(_digest(8, key, info.version, info.size, block_size), "little") >> 2


def fragment_seed(seed_of_block: int) -> int:
    return seed_of_block | 1 << 63


seal = xxhash.xxh3_64_digest  # of data and a seed: the bytes that follow the data in its file


def unseal(stored: bytes, seed: int) -> bytes | None:
    data = stored[:-SEAL_SIZE]
    return data if seal(data, seed) == stored[-SEAL_SIZE:] else None


def encode_info(label: str, info: FileInfo) -> bytes:
    members = {name: value for name, value in dataclasses.asdict(info).items() if name != "version_id" or value}
    return json.dumps({"label": label, **members}).encode()


def decode_info(record: bytes) -> tuple[str, FileInfo]:
    """Members that a later release may have added are passed over."""
    fields = json.loads(record)
    return fields["label"], FileInfo(**{name: fields[name] for name in _INFO_MEMBERS & fields.keys()})
