"""Lists a large tree in parts, several at a time, and gives its keys in the order of one flat listing."""

import functools
import itertools
import operator
import os
from collections.abc import Callable, Iterator
from typing import NamedTuple

from warmfs._ops.parallel import in_order
from warmfs.core.file_info import FileInfo

Pairs = Iterator[tuple[str, FileInfo]]

_SAMPLE = 2000  # keys that are listed plainly, to see whether the tree is large and how it is shaped
_FEWEST_KEYS_PER_CHILD = 8  # below this, listing the children would cost much of what it saves
_KEYS_PER_PART = 4000
_MOST_HELD = 5000  # keys of one part
_PARTS_AT_ONCE = 8
_MOST_CHILDREN = 50_000


class _Part(NamedTuple):
    """All of a folder's children that start with `prefix`. Names are relative to the top; a folder's ends in "/"."""

    prefix: str
    children: dict[str, FileInfo]


class SplitListing:
    """`keys(prefix)` gives the keys that start so, and `children(folder)` the names in a folder, which ends in "/".

    A folder that is not empty may lack its marker.
    """

    def __init__(self, keys: Callable[[str], Pairs], children: Callable[[str], Pairs]) -> None:
        self._keys, self._children = keys, children

    def go_on(
        self, keys: Pairs, given: list[str], folder: str = "", children: dict[str, FileInfo] | None = None
    ) -> Pairs:
        """The rest of a listing of `folder`, or of some `children` of it, of which the keys `given` have come."""
        for pair in itertools.islice(keys, max(_SAMPLE - len(given), 0)):
            given.append(pair[0])
            yield pair
        if len(given) < _SAMPLE or (following := next(keys, None)) is None:
            return
        given.append(following[0])
        yield following
        begun = {_child(folder, key) for key in given}
        if len(begun) * _FEWEST_KEYS_PER_CHILD > len(given) or not (children := children or self._children_of(folder)):
            yield from keys
            return
        parts = list(_split(children, begun, max(_KEYS_PER_PART * len(begun) // len(given), 1)))
        starts = in_order((functools.partial(self._start, part) for part in parts), lambda: _PARTS_AT_ONCE)
        if (current := _child(folder, given[-1])).endswith("/") and current != folder:
            inside = itertools.takewhile(lambda pair: pair[0].startswith(current), keys)
            yield from self.go_on(inside, [key for key in given if key.startswith(current)], current)
        for part, (first, rest) in zip(parts, starts, strict=True):
            yield from first
            if len(first) >= _MOST_HELD:
                yield from self.go_on(rest, [key for key, _ in first], folder, part.children)
            else:  # a store may keep an empty folder under a name that the prefix misses
                listed = {_child(folder, key) for key, _ in first}
                yield from ((name, info) for name, info in part.children.items() if info.is_dir and name not in listed)

    def _children_of(self, folder: str) -> dict[str, FileInfo] | None:
        pairs = list(itertools.islice(self._children(folder), _MOST_CHILDREN + 1))
        return (
            {folder + name + "/" * info.is_dir: info for name, info in pairs} if len(pairs) <= _MOST_CHILDREN else None
        )

    def _start(self, part: _Part) -> tuple[list[tuple[str, FileInfo]], Pairs]:
        if not any(info.is_dir for info in part.children.values()):
            return list(part.children.items()), iter(())
        keys = self._keys(part.prefix)
        return list(itertools.islice(keys, _MOST_HELD)), keys


def _child(folder: str, key: str) -> str:
    return key[: key.find("/", len(folder)) + 1 or None]


def _split(children: dict[str, FileInfo], begun: set[str], most_folders: int) -> Iterator[_Part]:
    """The children that are not begun, in order, as parts whose prefixes take in no other child."""
    groups = [sorted(children)]
    while groups:
        names = groups.pop()
        left = {name: children[name] for name in names if name not in begun}
        folders, prefix = sum(info.is_dir for info in left.values()), os.path.commonprefix(names)  # noqa: RUF071 (names)
        if folders and (len(left) < len(names) or folders > most_folders):
            by_next_letter = itertools.groupby(names, operator.itemgetter(slice(len(prefix) + 1)))
            groups += reversed([list(group) for _, group in by_next_letter])
        elif left:
            yield _Part(prefix, left)
