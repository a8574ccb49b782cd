"""Chooses what to ask for when a file's size and version are not yet known."""

from collections.abc import Callable
from typing import NamedTuple

from warmfs.cache.fetch.link_estimator import Speed
from warmfs.cache.spans import blocks_of, run_length

_FOOTER = 2**16  # what readers of such formats ask for first


class FirstRequest(NamedTuple):
    block_size: int
    blocks: range
    guesses: int = 0  # how many of the last `blocks` nobody asked for
    tail: int = 0  # bytes at the end of the file to ask for in place of `blocks`, if the store can send them


def for_range(offset: int, size: int, block_size: int, measure: Callable[[], Speed]) -> FirstRequest:
    blocks = blocks_of(offset, offset + max(size, 1), block_size)
    return FirstRequest(block_size, blocks[: _most_blocks(block_size, measure)] if len(blocks) > 1 else blocks)


def for_scan(block_size: int, measure: Callable[[], Speed]) -> FirstRequest:
    most = _most_blocks(block_size, measure)
    return FirstRequest(block_size, range(most), guesses=most - 1)


def for_footer(block_size: int) -> FirstRequest:
    """A block more than the footer, since the bytes before the first whole block are of no use."""
    return FirstRequest(block_size, range(1), tail=block_size + min(_FOOTER, block_size))


def _most_blocks(block_size: int, measure: Callable[[], Speed]) -> int:
    """About what one connection brings before requests for the rest, sent on its reply, would have."""
    speed = measure()
    return run_length(int(1.5 * speed.latency * speed.single) // block_size, block_size, 1)
