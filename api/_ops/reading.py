"""Reads that need no file object. Each is of one version, and starts over if the file changes meanwhile."""

from collections.abc import Callable, Iterable, Iterator
from typing import Generic, NamedTuple, TypeVar

from warmfs._files import version_pin
from warmfs._runtime import ResolvedUri, Runtime
from warmfs.cache.block_cache import check_range
from warmfs.cache.block_reader import BlockReader
from warmfs.cache.file_reader import FileReader
from warmfs.cache.spans import RANGES_AT_ONCE, batches, merged_spans
from warmfs.cache.task import ReadSteps
from warmfs.core.errors import InvalidArgumentError, OutOfRangeError
from warmfs.core.file_info import LARGEST_FILE

T = TypeVar("T")

_PIECE_SIZE = 2**21

Ranges = list[tuple[int, int]]  # offsets and sizes


class Read(NamedTuple, Generic[T]):
    """One read, for a thread or a loop to carry out. `offset` and `size` say what its first request should bring."""

    offset: int
    size: int
    steps: Callable[[BlockReader], ReadSteps[T]]

    def run(self, runtime: Runtime, file: ResolvedUri) -> T:
        return version_pin.read_once(runtime, file, self.offset, self.size, lambda reader: reader.run(self.steps))


def checked_ranges(ranges: Iterable[tuple[int, int]]) -> Ranges:
    return [each for batch in checked_batches(ranges) for each in batch]


def checked_batches(ranges: Iterable[tuple[int, int]]) -> Iterator[Ranges]:
    return ([check_range(*pair) for pair in batch] for batch in batches(_pairs(ranges)))


def _pairs(ranges: Iterable[tuple[int, int]]) -> Iterator[tuple[int, int]]:
    for pair in ranges if isinstance(ranges, Iterable) else [None]:
        try:
            offset, size = pair
        except (TypeError, ValueError):
            raise InvalidArgumentError("ranges must be pairs of (offset, size)") from None
        yield offset, size


def to_end(offset: int) -> Read[bytes]:
    offset, _ = check_range(offset, 0)
    return Read(offset, LARGEST_FILE, lambda reader: reader.read(offset, None, offset))


def of_ranges(uri: str, ranges: Ranges) -> Read[list[bytes]] | None:
    """None if no range has a byte."""

    def steps(reader: BlockReader) -> ReadSteps[list[bytes]]:
        pieces = yield from reader.read_ranges(ranges)
        for (offset, size), piece in () if all(pieces) else zip(ranges, pieces, strict=True):
            if size and not piece:
                raise OutOfRangeError(f"{uri}: offset {offset} is at or past the end of the file", filename=uri)
        return pieces

    if not any(size for _, size in ranges):
        return None
    return Read(*_first_request(ranges), steps)


def of_slice(start: int, end: int | None) -> Read[bytes]:
    """As `data[start:end]`: a negative bound counts from the end, and none is out of range."""
    from_the_end = start < 0 or (end or 0) < 0

    def steps(reader: BlockReader) -> ReadSteps[bytes]:
        offset, stop = slice(start, end).indices((yield from reader.size()))[:2] if from_the_end else (start, end)
        return (yield from reader.read(offset, None if stop is None else max(stop - offset, 0), offset))

    size = 1 if from_the_end else LARGEST_FILE if end is None else end - start
    return Read(max(start, 0), max(size, 1), steps)


def of_slices(slices: list[tuple[int, int | None]]) -> Read[list[bytes]]:
    """As `of_slice` for each, with nearby ones in one request."""

    def steps(reader: BlockReader) -> ReadSteps[list[bytes]]:
        ranges: Ranges = []
        for batch in batches(slices):
            ranges += _as_ranges(batch, (yield from reader.size()) if _any_from_the_end(batch) else LARGEST_FILE)
            yield None
        return (yield from reader.read_ranges(ranges))

    first = slices[:RANGES_AT_ONCE]
    return Read(*_first_request([] if _any_from_the_end(first) else _as_ranges(first, LARGEST_FILE)), steps)


def _any_from_the_end(slices: list[tuple[int, int | None]]) -> bool:
    return any(start < 0 or (end or 0) < 0 for start, end in slices)


def _as_ranges(slices: list[tuple[int, int | None]], size: int) -> Ranges:
    bounds = (slice(*each).indices(size)[:2] for each in slices)
    return [(offset, max(stop - offset, 0)) for offset, stop in bounds]


def _first_request(ranges: Ranges) -> tuple[int, int]:
    offset, end = next(merged_spans(ranges[:RANGES_AT_ONCE], LARGEST_FILE, 1, LARGEST_FILE), (0, 1))
    return offset, end - offset


def read_in_order(runtime: Runtime, file: ResolvedUri, consume: Callable[[Iterable[bytes]], T]) -> T:
    """Passes the file's bytes to `consume` in pieces. It is called again, from the start, if the file changes."""

    def pieces(reader: FileReader) -> Iterable[bytes]:
        offset = 0
        while data := reader.read(offset, _PIECE_SIZE, 0):
            yield data
            offset += len(data)

    return version_pin.read_once(runtime, file, 0, None, lambda reader: consume(pieces(reader)))
