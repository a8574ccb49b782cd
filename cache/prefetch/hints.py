"""The interface through which knowledge of a file format tells the cache what will be read."""

from collections.abc import Callable
from typing import Protocol

Peek = Callable[[int, int], bytes | None]
"""`peek(offset, size)` gives a range of the file if all of it is in memory, else None. It never fetches."""


class Hints(Protocol):
    """One handle's source of hints. One thread at a time calls it. It does no I/O and never raises."""

    columns_read: frozenset[int]

    def advise(self, offset: int, end: int, limit: int) -> list[tuple[int, int]] | None:
        """Takes a read that missed, or was the first in a block, before its bytes have arrived.

        None if the format does not explain the read, which leaves it to the general policies. Otherwise the
        `(offset, size)` ranges that are now worth fetching, most urgent first, such that at most `limit` advised
        bytes lie ahead of the reader. Bytes are given again only as part of a wider range in the same block.
        """
