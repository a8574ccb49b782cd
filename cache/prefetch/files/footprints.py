"""What was read of recent files, and so will be of the next. Pure: no I/O, clock or threads."""

from collections.abc import Iterable
from typing import NamedTuple

from warmfs.cache.prefetch.files.names import suffix_of
from warmfs.cache.spans import Span
from warmfs.core.arithmetic import round_up

_MOST_SPANS = 64
_RECENT_FILES = 6
_MOST_SUFFIXES = 64


class Footprint(NamedTuple):
    size: int  # the bytes that were read
    is_whole: bool = False
    head: int = 0  # how many bytes at the start
    tail: int = 0
    middle: tuple[Span, ...] = ()
    columns: frozenset[int] = frozenset()  # of Parquet


class Visit:
    """One handle's reads. Any thread may call it: a race only blurs a guess."""

    __slots__ = ("_file_size", "_spans", "_unseen", "suffix")

    def __init__(self, suffix: str, file_size: int, block_size: int, one_shot: bool) -> None:
        self.suffix, self._file_size = suffix, file_size
        self._unseen = 0 if one_shot else block_size  # a handle's reads go unseen up to the next block
        self._spans: list[Span] = []

    def add(self, offset: int, end: int) -> None:
        spans = self._spans
        if spans and spans[-1][0] <= offset <= spans[-1][1] + self._unseen:
            spans[-1] = spans[-1][0], max(spans[-1][1], end)
        elif len(spans) < _MOST_SPANS:
            spans.append((offset, end))

    def footprint(self, columns: Iterable[int] = ()) -> Footprint:
        size, unseen, head, rest = self._file_size, self._unseen, 0, []
        for start, end in sorted(self._spans):
            if start <= head + unseen and (head or not start or unseen):
                head = max(head, end)
            else:
                rest.append((start, end))
        head = min(round_up(head, unseen or 1), size)
        if head == size:
            return Footprint(size, is_whole=True)
        tail_start = size
        while rest and rest[-1][1] + (unseen if tail_start == size else 0) >= tail_start:
            tail_start = rest.pop()[0]
        read = head + size - tail_start + sum(end - start for start, end in rest)
        return Footprint(read, False, head, size - tail_start, tuple(rest), frozenset(columns))


class Footprints:
    """By suffix. Any thread or finaliser may call it: it takes no lock, and a race only blurs a guess."""

    def __init__(self) -> None:
        self._closed: dict[str, tuple[Footprint, ...]] = {}  # the latest last
        self._open: dict[str, Visit] = {}

    def begin(self, path: str, file_size: int, block_size: int, one_shot: bool) -> Visit:
        if len(self._open) > _MOST_SUFFIXES:
            self._closed, self._open = {}, {}
        suffix = suffix_of(path)
        visit = self._open[suffix] = Visit(suffix, file_size, block_size, one_shot)
        return visit

    def end(self, visit: Visit, columns: Iterable[int]) -> None:
        earlier = self._closed.get(visit.suffix, ())
        self._closed[visit.suffix] = (*earlier[1 - _RECENT_FILES :], visit.footprint(columns))

    def expected(self, path: str) -> Footprint | None:
        """The last file's, or an open one's. Its size is the largest of late, since files differ."""
        if not (recent := self._closed.get(suffix := suffix_of(path))):
            return visit.footprint() if (visit := self._open.get(suffix)) else None
        last, before = recent[-1], recent[max(len(recent) - 2, 0)]
        if last.is_whole:
            # A reader of heads reads all of a short file. That must not make it fetch all of a long one.
            last = next((each for each in reversed(recent) if max(each.head, each.tail) >= last.size), last)
        size = max([each.size for each in recent if each.is_whole == last.is_whole])
        # Only what two files had in common is likely to be in a third.
        middle = last.middle if last.middle == before.middle and not last.columns else ()
        return Footprint(size, last.is_whole, last.head, last.tail, middle, last.columns | before.columns)
