"""Runs the adapter's calls on many files in parallel.

fsspec's `get`, `put`, `copy` and `pipe` work out which file goes where, and call a one-file method for each in turn.
Inside `batch`, those methods only queue their work, and it all runs in parallel when the block ends.
"""

import contextlib
import itertools
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from warmfs._ops.parallel import map_in_parallel
from warmfs._ops.tree import MISSING
from warmfs.core.errors import InvalidArgumentError
from warmfs.core.process import signals

_CALLS_AT_ONCE = 32
_TRANSFERS_AT_ONCE = 16


class _Batch(threading.local):
    calls: list[Callable[[], object]] | None = None  # None outside a batch
    moved_folders: list[str] | None = None  # in a move, the source folders to remove once they are empty


current_batch = _Batch()


@contextlib.contextmanager
def batch(*, moved_folders: list[str] | None = None, ignore: tuple[type[Exception], ...] = ()) -> Iterator[None]:
    def run(call: Callable[[], object]) -> None:
        with contextlib.suppress(*ignore):
            call()

    calls: list[Callable[[], object]] = []
    current_batch.calls, current_batch.moved_folders = calls, moved_folders
    try:
        yield
    finally:
        current_batch.calls, current_batch.moved_folders = None, None
    if len(calls) == 1:
        run(calls[0])
    else:
        map_in_parallel(run, calls, _TRANSFERS_AT_ONCE)


def run_or_queue(call: Callable[[], object]) -> None:
    if current_batch.calls is None:
        call()
    else:
        current_batch.calls.append(call)


def outcomes(action: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]:
    """Each item's result or exception."""

    def outcome(item: Any) -> Any:
        try:
            return action(item)
        except Exception as error:
            if signals.raised_by_handler(error):
                raise
            return error

    items = list(items)
    return map_in_parallel(outcome, items, _CALLS_AT_ONCE) if len(items) > 1 else [*map(outcome, items)]


def checked_ranges(paths: list[str], starts: Any, ends: Any) -> list[tuple[str, Any, Any]]:
    starts, ends = (each if isinstance(each, list | tuple) else [each] * len(paths) for each in (starts, ends))
    if not isinstance(paths, list | tuple) or not len(paths) == len(starts) == len(ends):
        raise InvalidArgumentError("paths must be a list, with as many starts and ends")
    return list(zip(paths, starts, ends, strict=True))


def slices_by_path(ranges: list[tuple[str, Any, Any]]) -> dict[str, list[tuple[int, int | None]]]:
    slices: dict[str, list[tuple[int, int | None]]] = {}
    for path, start, end in ranges:
        slices.setdefault(path, []).append((start or 0, end))
    return slices


def in_order_of(ranges: list[tuple[str, Any, Any]], by_path: Iterable[tuple[str, Any]]) -> list[Any]:
    """Each range's bytes or exception, from each path's list of bytes or exception."""
    results = {path: itertools.repeat(each) if isinstance(each, Exception) else iter(each) for path, each in by_path}
    return [next(results[path]) for path, _, _ in ranges]


def raise_first(results: list[Any]) -> list[Any]:
    if error := next((each for each in results if isinstance(each, Exception)), None):
        raise error
    return results


def kept_results(paths: list[str], results: list[Any], on_error: str) -> dict[str, Any]:
    """What `cat` returns. Only what is not there may be left out: to Zarr, an absent chunk is one of fill values."""
    kept = {}
    for path, result in zip(paths, results, strict=True):
        if not isinstance(result, Exception) or on_error == "return":
            kept[path] = result
        elif not isinstance(result, IsADirectoryError) and not (on_error == "omit" and isinstance(result, MISSING)):
            raise result
    return kept
