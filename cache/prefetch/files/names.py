"""Where a path stands among others: in a recent listing, or by a number in it. Pure: no I/O, clock or threads."""

import functools
import os
import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Hashable, Iterable
from typing import NamedTuple

_CHUNK = 64  # paths that are packed into one string
_MOST_LISTS = 64
_MOST_BYTES = 16 * 2**20
_MOST_NUMBERS = 4  # the last ones of a path
_NUMBER = re.compile(r"[0-9]+")
_LONGEST_NUMBER = 18


class Place(NamedTuple):
    """A position on a track, which is an ordered set of paths."""

    track: Hashable
    shape: Hashable  # equal for tracks that probably end at the same position, as the rows of an array do
    position: int
    path_at: Callable[[int], str | None]


def suffix_of(path: str) -> str:
    """Files with one suffix are taken to be read alike, and apart from the others."""
    suffix = path[path.rfind(".") + 1 :]
    return suffix if len(suffix) <= 8 and suffix.isalnum() and suffix[0].isalpha() else ""


def numbered_places(scheme: str, path: str) -> list[Place]:
    """The first segment names the bucket or host, which is never guessed."""
    if not (start := path.find("/") + 1) or not (numbers := list(_NUMBER.finditer(path, start))):
        return []
    places, letters = [], _NUMBER.sub("", path)
    for index, number in enumerate(numbers[-_MOST_NUMBERS:]):
        if len(digits := number[0]) <= _LONGEST_NUMBER:
            before, after = path[: number.start()], path[number.end() :]
            path_at = functools.partial(_numbered, before, len(digits), after)
            places.append(Place((scheme, before, after), (letters, index), int(digits), path_at))
    return places


def _numbered(before: str, width: int, after: str, number: int) -> str | None:
    return f"{before}{number:0{width}}{after}" if number >= 0 else None


class _SortedPaths:
    """Ascending paths, packed so that a million take a few tens of MiB."""

    def __init__(self, kind: tuple[str, str], first: str) -> None:
        self.kind, self.first, self.last = kind, first, first
        self.token = object()  # names its track, without keeping the paths alive
        self.size = 0  # in bytes, roughly
        self._chunks: list[tuple[str, str, str]] = []  # the first path, the common start, and the rests
        self._tail = [first]

    def append(self, path: str) -> None:
        if len(self._tail) >= _CHUNK:
            tail, self._tail = self._tail, []
            start = os.path.commonprefix([tail[0], tail[-1]])  # noqa: RUF071 (any start will do)
            self._chunks.append(chunk := (tail[0], start, "\0".join([each[len(start) :] for each in tail])))
            self.size += sum(map(len, chunk)) + 256
        self._tail.append(path)
        self.last = path

    def position(self, path: str) -> int | None:
        if not self.first <= path <= self.last:
            return None
        if self._tail and path >= self._tail[0]:
            number, names = len(self._chunks), self._tail
        else:
            number = bisect_right(self._chunks, path, key=lambda chunk: chunk[0]) - 1
            if number < 0 or not path.startswith(start := self._chunks[number][1]):
                return None
            names, path = self._chunks[number][2].split("\0"), path[len(start) :]
        index = bisect_left(names, path)
        return number * _CHUNK + index if names[index : index + 1] == [path] else None

    def path_at(self, position: int) -> str | None:
        number, index = divmod(position, _CHUNK)
        if 0 <= number < len(self._chunks):
            _, start, rests = self._chunks[number]
            return start + rests.split("\0", index + 1)[index]
        return self._tail[index] if number == len(self._chunks) and index < len(self._tail) else None


class ListedOrder:
    """The files of recent listings, in sorted order, with a track for each suffix. Not thread-safe."""

    def __init__(self) -> None:
        self._lists: list[_SortedPaths] = []  # the most recently used last

    def add(self, scheme: str, paths: Iterable[str], *, continues: bool) -> None:
        """Paths that ascend from an earlier listing's extend it, if it `continues` or was of a neighbouring folder."""
        current: dict[str, _SortedPaths] = {}
        for path in paths:
            if "\0" in path:
                continue
            if (paths_so_far := current.get(suffix := suffix_of(path))) is None:
                paths_so_far = self._latest((scheme, suffix))
                if paths_so_far and not continues and _grandparent(paths_so_far.last) != _grandparent(path):
                    paths_so_far = None
            if paths_so_far is None or path <= paths_so_far.last:
                self._lists.append(paths_so_far := _SortedPaths((scheme, suffix), path))
                del self._lists[:-_MOST_LISTS]
            elif paths_so_far.size < _MOST_BYTES:
                paths_so_far.append(path)
            current[suffix] = paths_so_far
        while len(self._lists) > 1 and sum(each.size for each in self._lists) > _MOST_BYTES:
            del self._lists[0]

    def place(self, scheme: str, path: str) -> Place | None:
        kind = scheme, suffix_of(path)
        for paths in reversed(self._lists):
            if paths.kind == kind and (position := paths.position(path)) is not None:
                if paths is not self._lists[-1]:
                    self._lists = [*(each for each in self._lists if each is not paths), paths]
                return Place(paths.token, paths.token, position, paths.path_at)
        return None

    def _latest(self, kind: tuple[str, str]) -> _SortedPaths | None:
        return next((each for each in reversed(self._lists) if each.kind == kind), None)


def _grandparent(path: str) -> str:
    return path.rsplit("/", 2)[0]
