"""Reads HDF5's version 1 B-tree nodes and symbol table nodes, which index groups and chunks in the default format.

Any bytes may be passed in. What is not a sound node, or is not in memory, gives None.
"""

import enum
import re
import struct
from dataclasses import dataclass

from warmfs.cache.prefetch.hints import Peek

SIGNATURES = re.compile(b"TREE|SNOD")

_SUPERBLOCK = b"\x89HDF\r\n\x1a\n"
_USER_BLOCKS = (0, 512, 1024, 2048)  # the sizes that are looked past; MATLAB writes 512
_TREE_HEAD, _SYMBOLS_HEAD = 24, 8
_MOST_CHILDREN = 512  # the library writes at most 64 unless told otherwise
_MOST_DIMENSIONS = 8
_METADATA = 2**13  # a node, or an object's header and the small structures that are written after it


class Kind(enum.Enum):
    """What a node's children are."""

    GROUP_NODES = enum.auto()
    OBJECTS = enum.auto()
    CHUNK_NODES = enum.auto()
    CHUNKS = enum.auto()


@dataclass(slots=True, eq=False)
class Node:
    address: int
    kind: Kind
    children: list[tuple[int, int]]  # the offset and size of each, in the order of names or of the array


def base_address(head: bytes) -> int | None:
    """Where addresses count from, given a file's first bytes. None unless it is HDF5 with addresses of 8 bytes."""
    for base in _USER_BLOCKS:
        if head.startswith(_SUPERBLOCK, base):
            widths = base + (13 if head[base + 8 : base + 9] < b"\2" else 9)
            return base if head[widths : widths + 2] == b"\x08\x08" else None
    return None


def read_node(peek: Peek, address: int, base: int, file_size: int) -> Node | None:
    if (head := peek(address, _SYMBOLS_HEAD)) is None:
        return None
    signature, variant, level, count = struct.unpack("<4sBBH", head)
    if not 0 < count <= _MOST_CHILDREN:
        return None
    if (signature, variant) == (b"SNOD", 1):
        kind, children = Kind.OBJECTS, _addresses(peek, address + _SYMBOLS_HEAD, count, "<8xQ24x")
    elif (signature, variant) == (b"TREE", 0):
        kind, children = Kind.GROUP_NODES, _addresses(peek, address + _TREE_HEAD, count, "<8xQ")
    elif (signature, variant) == (b"TREE", 1):
        kind, children = Kind.CHUNKS, _chunks(peek, address + _TREE_HEAD, count, file_size - base)
        if level:
            kind, children = Kind.CHUNK_NODES, [(child, _METADATA) for child, _ in children]
    else:
        return None
    if (
        not children
        or len(dict(children)) < len(children)
        or not all(0 < child < file_size - base for child, _ in children)
    ):
        return None
    return Node(address, kind, [(base + child, size) for child, size in children])


def _addresses(peek: Peek, at: int, count: int, layout: str) -> list[tuple[int, int]]:
    data = peek(at, count * struct.calcsize(layout)) or b""
    return [(child, _METADATA) for (child,) in struct.iter_unpack(layout, data)]


def _chunks(peek: Peek, at: int, count: int, end: int) -> list[tuple[int, int]]:
    """A key's length depends on the array's rank, which only its header gives. So this takes the first that fits."""
    for rank in range(1, _MOST_DIMENSIONS + 1):
        layout = f"<I{4 + 8 * rank}xQQ"  # the size, the filters and coordinates, a last coordinate of 0, the address
        chunks = []
        for size, zero, child in struct.iter_unpack(layout, peek(at, count * struct.calcsize(layout)) or b""):
            if zero or not size or not 0 < child < end:
                break
            chunks.append((child, size))
        if len(chunks) == count:
            return chunks
    return []
