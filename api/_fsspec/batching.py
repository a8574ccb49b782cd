"""Runs the adapter's calls on many files in parallel, and sorts out their results."""

import itertools
from collections.abc import Callable, Iterable, Sized
from typing import Any, SupportsIndex

from warmfs._ops.parallel import map_in_parallel
from warmfs._ops.tree import MISSING
from warmfs.core.errors import InvalidArgumentError
from warmfs.core.process import signals

_CALLS_AT_ONCE = 32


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


def _checked_ranges(paths: list[str], starts: Any, ends: Any) -> list[tuple[str, Any, Any]]:
    starts, ends = (each if isinstance(each, Sized) else [each] * len(paths) for each in (starts, ends))
    if not isinstance(paths, list | tuple) or not len(paths) == len(starts) == len(ends):
        raise InvalidArgumentError("paths must be a list, with as many starts and ends")
    return list(zip(paths, starts, ends, strict=True))


class RangeGroups:
    """The ranges of `cat_ranges`, by path. One that is not of whole numbers stands alone, so as to fail alone."""

    def __init__(self, paths: list[str], starts: Any, ends: Any) -> None:
        self._keys: list[tuple[str, int]] = []
        self._slices: dict[tuple[str, int], list[tuple[int, int | None]]] = {}
        for number, (path, start, end) in enumerate(_checked_ranges(paths, starts, ends), 1):
            is_sound = all(each is None or isinstance(each, SupportsIndex) for each in (start, end))
            self._keys.append(key := (path, 0 if is_sound else number))
            self._slices.setdefault(key, []).append((start or 0, end))
        self.groups = [(path, slices) for (path, _), slices in self._slices.items()]

    def in_order(self, outcomes: list[Any]) -> list[Any]:
        """Each range's bytes or exception, from each group's list of bytes or exception."""
        pieces = (itertools.repeat(each) if isinstance(each, Exception) else iter(each) for each in outcomes)
        by_key = dict(zip(self._slices, pieces, strict=True))
        return [next(by_key[key]) for key in self._keys]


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
