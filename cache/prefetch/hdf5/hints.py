"""Hints for HDF5 and netCDF-4: once the children of an index node are read in order, advises those that follow.

That covers a walk over a group's members, and a whole array or an even slice of one, wherever their bytes lie.
"""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from warmfs.cache.prefetch.hdf5.nodes import SIGNATURES, Kind, Node, base_address, read_node
from warmfs.cache.prefetch.hints import Peek
from warmfs.core.arithmetic import round_up

_HEAD = 2**12
_SEARCHED = 3 * 2**12  # for nodes, from a small read on: as much as its fragment is sure to hold
_MOST_KNOWN = 2**14  # children
_DEEPEST = 8  # levels of a tree, so that a damaged one with a cycle ends
_GAIN = 16  # children that may lie ahead, for each one read
_MOST_AHEAD = 256
_LONGEST_STEP = 128
_LONGEST_GAP = 2**14  # between children that share a request
_STREAM = 8 * 2**20  # past this, chunks that adjoin are left to the policy for streams, whose requests are longer


class _Child(NamedTuple):
    node: Node
    number: int

    @property
    def offset(self) -> int:
        return self.node.children[self.number][0]

    @property
    def size(self) -> int:
        return self.node.children[self.number][1]


@dataclass(slots=True)
class _Run:
    """Reads of children of one kind, in order and at even steps."""

    latest: _Child
    adjoining_from: int
    step: int = 0  # from the read before the latest
    count: int = 0  # of the children that were read in step
    ahead: int = 0  # of those that were advised and are not yet read


class Hdf5Hints:
    """One handle's `Hints`. It finds nodes by their signatures, in the bytes after each small read."""

    columns_read: frozenset[int] = frozenset()

    def __init__(self, size: int, block_size: int, peek: Peek) -> None:
        self._size, self._block_size, self._peek = size, block_size, peek
        self._possible = size > _HEAD
        self._base: int | None = None
        self._unsearched: tuple[int, int] | None = None  # a small read, whose bytes were not there when it was seen
        self._nodes: dict[int, Node] = {}  # by address, oldest first
        self._children: dict[int, _Child] = {}  # by offset
        self._runs: dict[Kind, _Run] = {}

    def advise(self, offset: int, end: int, limit: int) -> list[tuple[int, int]] | None:
        if not self._possible or (self._base is None and not self._recognise()):
            return None
        if self._unsearched:
            self._search(*self._unsearched)
        self._unsearched = (offset, end) if end - offset <= _SEARCHED else None
        if (child := self._children.get(offset) or self._find_after_runs(offset)) is None:
            return None
        run = self._learn(child)
        if not run.count or offset - run.adjoining_from > _STREAM:
            return None
        return _merged(self._top_up(run, limit))

    def _recognise(self) -> bool:
        if (head := self._peek(0, _HEAD)) is not None:
            self._base = base_address(head)
            self._possible = self._base is not None
        if self._base is not None:
            self._search(0, min(self._block_size, self._size))
        return self._base is not None

    def _search(self, offset: int, end: int) -> None:
        wider = min(max(end, offset + _SEARCHED), self._size)
        data = self._peek(offset, wider - offset) or self._peek(offset, end - offset) or b""
        for match in itertools.islice(SIGNATURES.finditer(data), _MOST_AHEAD):
            self._node_at(offset + match.start())

    def _node_at(self, address: int) -> Node | None:
        if (node := self._nodes.get(address)) is None:
            if (node := read_node(self._peek, address, self._base or 0, self._size)) is None:
                return None
            while len(self._children) > _MOST_KNOWN or len(self._nodes) > _MOST_KNOWN // 4:
                for offset, _ in self._nodes.pop(next(iter(self._nodes))).children:
                    self._children.pop(offset, None)
            self._nodes[address] = node
            self._children.update((offset, _Child(node, number)) for number, (offset, _) in enumerate(node.children))
        return node

    def _after(self, child: _Child, depth: int = 0) -> Iterator[_Child]:
        """The children that follow, through later nodes for as long as those are in memory."""
        node = child.node
        yield from (_Child(node, number) for number in range(child.number + 1, len(node.children)))
        if depth < _DEEPEST and (parent := self._children.get(node.address)):
            for sibling in self._after(parent, depth + 1):
                if (later := self._node_at(sibling.offset)) is None:
                    return
                yield from (_Child(later, number) for number in range(len(later.children)))

    def _find_after_runs(self, offset: int) -> _Child | None:
        """A run may have gone on into a node whose own read went unseen."""
        for run in self._runs.values():
            for child in itertools.islice(self._after(run.latest), run.step if run.count else 0):
                if child.offset == offset:
                    return child
        return None

    def _learn(self, child: _Child) -> _Run:
        kind, offset = child.node.kind, child.offset
        run = self._runs.get(kind)
        if run and run.latest == child:
            return run
        if not run or (skipped := self._between(run.latest, child)) is None:
            count = self._head_start(child, run)
            run = self._runs[kind] = _Run(child, offset, min(count, 1), count)
            return run
        # Only the first read in a block is seen.
        before, step = run.latest, len(skipped) + 1
        seen_to = round_up(before.offset + before.size, self._block_size)
        if all(before.offset < each.offset < seen_to for each in skipped):
            run.step, run.count, run.ahead = 1, run.count + step, max(run.ahead - step, 0) if run.step == 1 else 0
        elif step == run.step:
            run.count, run.ahead = run.count + 1, max(run.ahead - 1, 0)
        else:
            run.step, run.count, run.ahead = step, 0, 0
        if run.step > 1 or not before.offset < offset <= seen_to + self._block_size:
            run.adjoining_from = offset
        run.latest = child
        return run

    def _between(self, earlier: _Child, later: _Child) -> list[_Child] | None:
        skipped: list[_Child] = []
        for each in itertools.islice(self._after(earlier), _LONGEST_STEP):
            if each == later:
                return skipped
            skipped.append(each)
        return None

    def _head_start(self, child: _Child, last_run: _Run | None) -> int:
        """How many reads to credit a new run with."""
        if child.number:  # those before it may have been read unseen, from the file's first block
            return int(all(offset < self._block_size for offset, _ in child.node.children[: child.number]))
        if last_run is None or last_run.step != 1:
            return 0
        # A reader that took all of one array is likely to take all of the next.
        seen_to = round_up(last_run.latest.offset + last_run.latest.size, self._block_size)
        left = itertools.islice(self._after(last_run.latest), _LONGEST_STEP)
        return last_run.count // _GAIN + 1 if last_run.count and all(each.offset < seen_to for each in left) else 0

    def _top_up(self, run: _Run, limit: int) -> list[_Child]:
        most = min(_GAIN * (run.count + 1), _MOST_AHEAD, 4 * _MOST_AHEAD // run.step)
        if run.ahead > most // 2:  # so that requests stay large
            return []
        wanted = []
        for number, child in enumerate(itertools.islice(self._after(run.latest), run.step - 1, None, run.step)):
            limit -= child.size
            if number == most or limit < 0:
                break
            if number >= run.ahead:
                wanted.append(child)
        run.ahead += len(wanted)
        return wanted


def _merged(children: list[_Child]) -> list[tuple[int, int]]:
    ranges: list[tuple[int, int]] = []
    for child in children:
        offset, end = child.offset, child.offset + child.size
        if ranges and ranges[-1][0] <= offset <= sum(ranges[-1]) + _LONGEST_GAP:
            offset, end = ranges[-1][0], max(end, sum(ranges.pop()))
        ranges.append((offset, end - offset))
    return ranges
