"""The names and contents of the disk tier's files. Any change to them needs a new ROOT; see docs/caching.md."""

import dataclasses
import hashlib
import json
import os
import re

import xxhash

from warmfs.core.file_info import FileInfo
from warmfs.core.source import FileKey

ROOT = "warmfs-v1"
LOCK = "lock"
INFO = "info"
SEAL_SIZE = 8
BINARY = getattr(os, "O_BINARY", 0)

# Whatever has another name is someone else's, and is neither counted nor removed.
is_file_key = re.compile(r"[0-9a-f]{32}").fullmatch
is_block = re.compile(r"[0-9a-f]{16}-[0-9]+-[0-9]+").fullmatch
is_temporary = re.compile(r"[0-9a-f]{24}\.tmp").fullmatch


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


def info_seed(key: str) -> int:
    return int(key[:15], 16)


def block_seed(key: str, info: FileInfo, block_size: int) -> int:
    """Plus a block's index, it seeds the checksum, so that bytes under the wrong name fail their check."""
    return int.from_bytes(_digest(8, key, info.version, info.size, block_size), "little") >> 2


seal = xxhash.xxh3_64_digest  # of data and a seed: the bytes that follow the data in its file


def unseal(stored: bytes, seed: int) -> bytes | None:
    data = stored[:-SEAL_SIZE]
    return data if seal(data, seed) == stored[-SEAL_SIZE:] else None


def encode_info(label: str, info: FileInfo) -> bytes:
    return json.dumps({"label": label, **dataclasses.asdict(info)}).encode()


def decode_info(record: bytes) -> tuple[str, FileInfo]:
    fields = json.loads(record)
    return fields.pop("label"), FileInfo(**fields)
