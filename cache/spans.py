"""Turns byte ranges into blocks, and blocks into requests of a good size."""

from collections.abc import Iterable, Iterator

from warmfs.core.arithmetic import ceil_div

_LONGEST_GAP = 2**18  # bytes that may be fetched unasked to save a request
_SHORTEST_RUN = 2**20  # below this, a request costs more than splitting gains
LONGEST_RUN = 4 * 2**20
_MOST_BLOCKS_IN_RUN = 64  # so that tiny blocks cannot swell the bookkeeping


def blocks_of(offset: int, end: int, block_size: int) -> range:
    return range(offset // block_size, ceil_div(end, block_size)) if end > offset else range(0)


def longest_run(block_size: int) -> int:
    return max(1, min(LONGEST_RUN // block_size, _MOST_BLOCKS_IN_RUN))


def blocks_in_run(size: int, block_size: int) -> int:
    """The length of a request of about `size` bytes."""
    blocks = max(size // block_size, 1)
    return run_length(blocks, block_size, 1) if size >= _SHORTEST_RUN else min(blocks, longest_run(block_size))


def run_length(blocks: int, block_size: int, connections: int) -> int:
    """How many of `blocks` wanted blocks to ask for in one request."""
    unit = max(_SHORTEST_RUN // block_size, 1)  # whole units keep the buffers' groups whole
    return min(max(ceil_div(blocks, connections * unit), 1) * unit, longest_run(block_size))


def merged_spans(
    ranges: Iterable[tuple[int, int | None]], file_size: int, block_size: int, longest: int
) -> Iterator[range]:
    """The blocks that hold `(offset, size)` ranges, in order, near ones joined, in spans of at most `longest`."""
    first = stop = 0
    for offset, size in sorted(ranges, key=lambda each: each[0]):
        end = file_size if size is None else min(offset + size, file_size)
        if end > offset:
            if first == stop or (offset // block_size - stop) * block_size > _LONGEST_GAP:
                yield from split(range(first, stop), longest)
                first = offset // block_size
            stop = max(stop, ceil_div(end, block_size))
    yield from split(range(first, stop), longest)


def split(blocks: range, longest: int) -> Iterator[range]:
    return (blocks[start : start + longest] for start in range(0, len(blocks), longest))
