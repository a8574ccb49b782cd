"""Recognises jumps of about equal length, forward or back. Pure: no I/O, no clock, no threads."""

import math
from collections import deque
from itertools import pairwise

_FEWEST_STOPS = 4
_MOST_AHEAD = 32


class Strides:
    """For a slice through an array, or a walk over records of one size. Not thread-safe."""

    def __init__(self, block_size: int) -> None:
        self._block_size = block_size
        self._stops: deque[int] = deque(maxlen=17)
        self._detour: int | None = None  # one read off the path, such as an index node, does not end the walk

    @property
    def walking(self) -> bool:
        return len(self._stops) >= _FEWEST_STOPS

    def observe(self, offset: int, size: int, limit: int) -> list[tuple[int, int]]:
        """Takes the read after a seek. Gives the `(offset, size)` ranges that come next, `limit` bytes at most."""
        stops = self._stops
        if len(stops) >= 2 and abs(offset - stops[-1] - self._stride()) > abs(self._stride()) / 8:
            if self.walking and self._detour is None:
                self._detour = offset
                return []
            last = stops[-1] if self._detour is None else self._detour
            stops.clear()
            stops.append(last)
        self._detour = None
        stops.append(offset)
        if not self.walking:
            return []
        stride, ranges = self._stride(), []
        wobble = max(abs(after - before - stride) for before, after in pairwise(stops))
        for step in range(1, min(2 * len(stops), _MOST_AHEAD) + 1):
            margin = math.ceil(wobble * math.sqrt(step))  # errors add up as in a random walk
            start = offset + round(step * stride) - margin
            limit -= size + 2 * margin + self._block_size
            if margin > max(size, self._block_size // 2) or start < 0 or limit < 0:
                break
            ranges.append((start, size + 2 * margin))
        return ranges

    def _stride(self) -> float:
        return (self._stops[-1] - self._stops[0]) / (len(self._stops) - 1)
