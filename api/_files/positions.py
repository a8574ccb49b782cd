"""The sizes and offsets that the methods of a file take."""

import operator
import os

from warmfs.core.errors import InvalidArgumentError


def size_limit(size: int | None) -> int | None:
    """None for no limit."""
    return None if size is None or (size := operator.index(size)) < 0 else size


def read_limit(size: int | None) -> int | None:
    """As `size_limit`, but of the negative numbers `read` takes only -1."""
    limit = size_limit(size)
    if limit is None and size is not None and size < -1:
        raise InvalidArgumentError(f"read length must be non-negative or -1, not {size}")
    return limit


def seek_target(name: str, offset: int, whence: int, position: int, size: int) -> int:
    if whence not in (os.SEEK_SET, os.SEEK_CUR, os.SEEK_END):
        raise InvalidArgumentError(f"whence must be 0, 1 or 2, not {whence!r}")
    offset = operator.index(offset) + (position if whence == os.SEEK_CUR else size if whence else 0)
    if offset < 0:
        raise InvalidArgumentError(f"{name}: cannot seek to {offset}, before the start", filename=name)
    return offset
