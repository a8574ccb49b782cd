"""Turns byte ranges into blocks, and blocks into requests of a good size."""

import heapq
import itertools
from collections.abc import Generator, Iterable, Iterator, Sequence
from typing import TypeVar

from warmfs.core.arithmetic import ceil_div, round_up

T = TypeVar("T")

Span = tuple[int, int]  # the offset of a range's first byte, and of the byte after its last

_LONGEST_GAP = 2**18  # bytes that may be fetched unasked to save a request
_SHORTEST_RUN = 2**20  # below this, a request costs more than splitting gains
LONGEST_RUN = 8 * 2**20
_MOST_BLOCKS_IN_RUN = 64  # so that tiny blocks cannot swell the bookkeeping
BATCH = 2**20  # a long read leases this many bytes at a time, or one block
SMALLEST_FRAGMENT = 2**14  # fewer bytes arrive no sooner
RANGES_AT_ONCE = 1024  # can be worked through in about a millisecond


def batches(ranges: Iterable[T]) -> Iterator[list[T]]:
    """Few enough at a time that an event loop can go on between them."""
    remaining = iter(ranges)
    while batch := list(itertools.islice(remaining, RANGES_AT_ONCE)):
        yield batch


def in_file_order(ranges: Sequence[tuple[int, int | None]]) -> Generator[None, None, list[int]]:
    """The numbers of the ranges, by offset. One call of `sorted` on very many would hold up an event loop."""
    runs, order = [], list[int]()

    def offset(number: int) -> int:
        return ranges[number][0]

    for batch in batches(range(len(ranges))):
        runs.append(sorted(batch, key=offset))
        yield None
    for batch in batches(heapq.merge(*runs, key=offset)):
        order += batch
        yield None
    return order


def blocks_of(offset: int, end: int, block_size: int) -> range:
    return range(offset // block_size, (end - 1) // block_size + 1) if end > offset else range(0)


def first_run(indexes: Sequence[int]) -> range:
    """The leading ones that adjoin, of indexes in rising order."""
    length = sum(index == indexes[0] + count for count, index in enumerate(indexes))
    return range(indexes[0], indexes[0] + length) if indexes else range(0)


def widened(offset: int, end: int, smallest: int) -> Span:
    """A range, rounded out to quarters of `smallest` and made at least that long."""
    start = offset - offset % (smallest // 4)
    return start, max(round_up(end, smallest // 4), start + smallest)


def fragment_of(span: Span, block: Span) -> Span | None:
    """The part of `span` that lies in a block, or None if that is so much of it that the rest may as well come."""
    start, end = max(span[0], block[0]), min(span[1], block[1])
    return (start, end) if 0 < 4 * (end - start) <= 3 * (block[1] - block[0]) else None


def run_unit(block_size: int) -> int:
    """Long requests are whole multiples of this many blocks, which keeps buffers and disk files in whole groups."""
    return min(max(_SHORTEST_RUN // block_size, 1), _MOST_BLOCKS_IN_RUN)


def longest_run(block_size: int) -> int:
    return max(1, min(LONGEST_RUN // block_size, _MOST_BLOCKS_IN_RUN))


def blocks_in_run(size: int, block_size: int) -> int:
    """The length of a request of about `size` bytes. It may be three times as long as a scan's."""
    blocks = max(size // block_size, 1)
    return min(round_up(blocks, run_unit(block_size)) if size >= _SHORTEST_RUN else blocks, 3 * longest_run(block_size))


def run_length(blocks: int, block_size: int, connections: int) -> int:
    """How many of `blocks` wanted blocks to ask for in one request."""
    unit = run_unit(block_size)
    return min(max(ceil_div(blocks, connections * unit), 1) * unit, longest_run(block_size))


def merged_spans(
    ranges: Iterable[tuple[int, int | None]], file_size: int, block_size: int, longest: int
) -> Iterator[Span]:
    """What holds `(offset, size)` ranges: in order, near ones joined, each span within `longest` blocks."""
    start = stop = 0
    for offset, size in sorted(ranges, key=lambda each: each[0]):
        end = file_size if size is None else min(offset + size, file_size)
        if end > offset:
            if start == stop or (offset // block_size - ceil_div(stop, block_size)) * block_size > _LONGEST_GAP:
                yield from _split(start, stop, block_size, longest)
                start = offset
            stop = max(stop, end)
    yield from _split(start, stop, block_size, longest)


def _split(start: int, stop: int, block_size: int, longest: int) -> Iterator[Span]:
    for index in blocks_of(start, stop, block_size)[::longest]:
        yield max(start, index * block_size), min(stop, (index + longest) * block_size)
