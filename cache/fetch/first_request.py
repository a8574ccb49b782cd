"""Chooses what to ask for when a file's size and version are not yet known."""

import sys
from collections.abc import Callable
from typing import NamedTuple

from warmfs.cache.fetch.link_estimator import Speed
from warmfs.cache.spans import blocks_of, fragment_of, run_length, widened

FOOTER = 2**16  # what readers of such formats ask for first
_LONGEST = 4 * 2**20


class FirstRequest(NamedTuple):
    block_size: int
    offset: int
    end: int
    first_guess: int = sys.maxsize  # the first block that nobody asked for
    tail: int = 0  # bytes at the end of the file to ask for in place of the range, if the store can send them
    is_awaited: bool = False  # the opener needs these bytes before it can go on
    expected_size: int = 1  # of a guess's reply


def for_start(block_size: int) -> FirstRequest:
    return FirstRequest(block_size, 0, block_size)


def for_range(offset: int, size: int, block_size: int, smallest: int, measure: Callable[[], Speed]) -> FirstRequest:
    """The start of a range. `smallest` is the size of a fragment, or 0 for whole blocks."""
    if len(blocks := blocks_of(offset, offset + max(size, 1), block_size)) > 1:
        blocks = blocks[: _most_blocks(block_size, measure) + (offset % block_size > 0)]
    return for_span(offset, min(size, blocks.stop * block_size - offset), block_size, smallest)


def for_span(offset: int, size: int, block_size: int, smallest: int) -> FirstRequest:
    """All of a range."""
    blocks = blocks_of(offset, offset + max(size, 1), block_size)
    start, end = blocks.start * block_size, blocks.stop * block_size
    if smallest and (start < offset or offset + size < end):
        wanted = widened(offset, offset + size, smallest)
        first, last = fragment_of(wanted, (start, start + block_size)), fragment_of(wanted, (end - block_size, end))
        start, end = first[0] if first else start, last[1] if last else end
    return FirstRequest(block_size, start, end, is_awaited=True)


def for_scan(block_size: int, measure: Callable[[], Speed]) -> FirstRequest:
    return FirstRequest(block_size, 0, _most_blocks(block_size, measure) * block_size, first_guess=1)


def for_footer(block_size: int) -> FirstRequest:
    return FirstRequest(block_size, 0, block_size, tail=block_size + min(FOOTER, block_size))


def _most_blocks(block_size: int, measure: Callable[[], Speed]) -> int:
    """About what one connection brings before requests for the rest, sent on its reply, would have."""
    speed = measure()
    return run_length(min(int(1.5 * speed.latency * speed.single), _LONGEST) // block_size, block_size, 1)
