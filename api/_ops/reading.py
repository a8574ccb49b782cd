"""Reads that need no file object. Each is of one version, and starts over if the file changes meanwhile."""

from collections.abc import Callable, Iterable

from warmfs._files import version_pin
from warmfs._locator import Locator
from warmfs._ops.parallel import map_in_parallel
from warmfs._runtime import ResolvedUri, Runtime
from warmfs.cache.block_cache import check_range
from warmfs.cache.file_reader import FileReader
from warmfs.cache.spans import merged_spans
from warmfs.cache.task import CancelToken
from warmfs.core.errors import InvalidArgumentError, OutOfRangeError
from warmfs.core.file_info import LARGEST_FILE
from warmfs.core.uri import UriLike

_PIECE_SIZE = 2**21

Ranges = list[tuple[int, int]]  # offsets and sizes


def checked_ranges(ranges: Iterable[tuple[int, int]]) -> Ranges:
    try:
        pairs = [(offset, size) for offset, size in ranges]
    except (TypeError, ValueError):
        raise InvalidArgumentError("ranges must be pairs of (offset, size)") from None
    return [check_range(*pair) for pair in pairs]


def read_to_end(runtime: Runtime, file: ResolvedUri, offset: int) -> bytes:
    return version_pin.read_once(runtime, file, offset, LARGEST_FILE, lambda reader: reader.read(offset, None, offset))


def read_ranges(runtime: Runtime, file: ResolvedUri, ranges: Ranges) -> list[bytes]:
    def read_all(reader: FileReader) -> list[bytes]:
        pieces = reader.read_ranges(ranges)
        for (offset, size), piece in zip(ranges, pieces, strict=True):
            if size and not piece:
                uri = file.remote.uri
                raise OutOfRangeError(f"{uri}: offset {offset} is at or past the end of the file", filename=uri)
        return pieces

    if not any(size for _, size in ranges):
        return [b""] * len(ranges)
    offset, end = next(merged_spans(ranges, LARGEST_FILE, 1, LARGEST_FILE), (0, 1))
    return version_pin.read_once(runtime, file, offset, end - offset, read_all)


def read_slice(runtime: Runtime, file: ResolvedUri, start: int, end: int | None) -> bytes:
    """As `data[start:end]`: a negative bound counts from the end, and none is out of range."""
    from_the_end = start < 0 or (end or 0) < 0

    def read(reader: FileReader) -> bytes:
        offset, stop = slice(start, end).indices(reader.size())[:2] if from_the_end else (start, end)
        return reader.read(offset, None if stop is None else max(stop - offset, 0), offset)

    size = 1 if from_the_end else LARGEST_FILE if end is None else end - start
    return version_pin.read_once(runtime, file, max(start, 0), max(size, 1), read)


def read_in_order(runtime: Runtime, file: ResolvedUri, consume: Callable[[Iterable[bytes]], None]) -> None:
    """Passes the file's bytes to `consume` in pieces. It is called again, from the start, if the file changes."""

    def pieces(reader: FileReader) -> Iterable[bytes]:
        offset = 0
        while data := reader.read(offset, _PIECE_SIZE, 0):
            yield data
            offset += len(data)

    version_pin.read_once(runtime, file, 0, None, lambda reader: consume(pieces(reader)))


def load_all(locate: Locator, uris: Iterable[UriLike]) -> None:
    """Brings whole files into the cache. One that is never cached is only opened, so that its errors show."""
    runtime, token = locate.runtime, CancelToken()

    def load(uri: UriLike) -> None:
        if (file := locate(uri)).remote.handle.kind.cacheable:
            version_pin.read_once(runtime, file, 0, LARGEST_FILE, lambda reader: reader.load(token))
        else:
            version_pin.read_once(runtime, file, 0, 1, FileReader.size)

    try:
        map_in_parallel(load, uris, runtime.engine.scheduler.width, repeatable=True)
    finally:
        token.cancelled = True  # after Ctrl-C, some are still under way
