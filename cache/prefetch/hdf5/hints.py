"""Hints for HDF5 and netCDF-4: once the children of an index node are read in order, advises those that follow.

That covers a walk over a group's members, and a whole array or an even slice of one, wherever their bytes lie.
"""

import itertools
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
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
_MOST_RUNS = 64
_NODES_AHEAD = 4  # that are fetched when the children to advise lie in them
_INDEX_WITHIN = 2**9  # a group's root node is written just after its header
_LOOKS_PER_READ = 16
_LONGEST_GAP = 2**14  # between children that share a request
_STREAM = 8 * 2**20  # past this, chunks that adjoin are left to the policy for streams, whose requests are longer
_INTERLEAVED_STREAM = 2**19  # the same, for the chunks of several arrays that are read in turn
_MOST_NODES_SEARCHED = 16  # after one read; the first block may have eight times as many
_RECENT_READS = 32
_MOST_WARY = 16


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
    """Reads on one level of one tree, in order and at even steps."""

    latest: _Child
    adjoining_from: int
    step: int = 0  # from the read before the latest
    count: int = 0  # of the children that were read in step
    ahead: int = 0  # of those that were advised and are not yet read
    unopened: deque[_Child] = field(default_factory=lambda: deque(maxlen=_MOST_AHEAD))  # advised, not looked into
    descends: bool = False  # the children are groups, and the reader goes into them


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
        self._runs: dict[tuple[Kind, int], _Run] = {}  # by their tree's root too; the last used is last
        self._known = 0  # children of `_nodes`
        self._recent: deque[int] = deque(maxlen=_RECENT_READS)  # the roots of the last chunks' trees
        self._adjoining = (0, 0)  # what the last chunks cover, with short gaps, whichever arrays they are of
        self._least_count = 1  # of a run of chunks, before any is advised; it grows when advice goes unused

    def advise(self, offset: int, end: int, limit: int) -> list[tuple[int, int]] | None:
        if not self._possible or (self._base is None and not self._recognise()):
            return None
        if self._unsearched:
            self._search(*self._unsearched)
        self._unsearched = (offset, end) if end - offset <= _SEARCHED else None
        if (child := self._children.get(offset) or self._find_after_runs(offset)) is None:
            return None
        run, was_advised = self._learn(child)
        least_count = sharers = 1
        if child.node.kind is Kind.CHUNKS:
            least_count, sharers = self._least_count, self._note_chunk(run, offset, end)
        if offset - run.adjoining_from > _STREAM or (sharers > 1 and end - self._adjoining[0] > _INTERLEAVED_STREAM):
            return None
        wanted = self._top_up(run, limit // sharers, _MOST_AHEAD // sharers) if run.count >= least_count else []
        if outer := run if child.node.kind is Kind.OBJECTS else self._run_around(child.node):
            wanted += self._look_into_groups(outer)
        return _merged(wanted) if wanted or was_advised else None

    def _note_chunk(self, run: _Run, offset: int, end: int) -> int:
        """Returns how many arrays are being read in turn."""
        start, last_end = self._adjoining
        self._adjoining = start if start <= offset and abs(offset - last_end) <= 4 * self._block_size else offset, end
        self._recent.append(self._root_of(run.latest.node))
        if run.count > 2 * _MOST_WARY:
            self._least_count = 1
        turns = [each for each, _ in itertools.groupby(self._recent)]
        return len(set(turns)) if len(set(turns)) < len(turns) else 1

    def _recognise(self) -> bool:
        if (head := self._peek(0, _HEAD)) is not None:
            self._base = base_address(head)
            self._possible = self._base is not None
        if self._base is not None:
            self._search(0, min(self._block_size, self._size), 8 * _MOST_NODES_SEARCHED)
        return self._base is not None

    def _search(self, offset: int, end: int, most: int = _MOST_NODES_SEARCHED) -> None:
        wider = min(max(end, offset + _SEARCHED), self._size)
        data = self._peek(offset, wider - offset) or self._peek(offset, end - offset) or b""
        for match in itertools.islice(SIGNATURES.finditer(data), most):
            self._node_at(offset + match.start())

    def _node_at(self, address: int) -> Node | None:
        if (node := self._nodes.get(address)) is None:
            if (node := read_node(self._peek, address, self._base or 0, self._size)) is None:
                return None
            self._known += len(node.children)
            while self._known > _MOST_KNOWN:
                for offset, _ in self._nodes.pop(next(iter(self._nodes))).children:
                    self._children.pop(offset, None)
                    self._known -= 1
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
        for run in self._latest_runs(4):
            for child in itertools.islice(self._after(run.latest), max(run.step, _LOOKS_PER_READ) if run.count else 0):
                if child.offset == offset:
                    return child
        return None

    def _latest_runs(self, count: int) -> Iterator[_Run]:
        return itertools.islice(reversed(self._runs.values()), count)

    def _root_of(self, node: Node) -> int:
        for _ in range(_DEEPEST):
            if (parent := self._children.get(node.address)) is None:
                break
            node = parent.node
        return node.address

    def _learn(self, child: _Child) -> tuple[_Run, bool]:
        """The run that a read belongs to, and whether it had been advised."""
        run = self._runs.pop(key := (child.node.kind, self._root_of(child.node)), None)
        if run and run.latest == child:
            was_advised = run.count > 0
        elif run and (skipped := self._between(run.latest, child)) is not None:
            was_advised = (len(skipped) + 1) % max(run.step, 1) == 0 and len(skipped) < run.ahead * run.step
            self._go_on(run, child, skipped)
        else:
            self._break_off(run)
            was_advised, count = False, self._head_start(child)
            run = _Run(child, child.offset, min(count, 1), count)
        self._runs[key] = run
        if len(self._runs) > _MOST_RUNS:
            del self._runs[next(iter(self._runs))]
        return run, was_advised

    def _go_on(self, run: _Run, child: _Child, skipped: list[_Child]) -> None:
        # Only the first read in a block is seen. Headers and nodes lie in blocks that were read for others.
        before, step, offset = run.latest, len(skipped) + 1, child.offset
        seen_to = round_up(before.offset + before.size, self._block_size)
        is_index = child.node.kind is not Kind.CHUNKS
        if all(before.offset < each.offset < seen_to or (is_index and self._peek(each.offset, 1)) for each in skipped):
            run.step, run.count, run.ahead = 1, run.count + step, max(run.ahead - step, 0) if run.step == 1 else 0
        elif step == run.step:
            run.count, run.ahead = run.count + 1, max(run.ahead - 1, 0)
        else:
            self._break_off(run)
            run.step, run.count, run.ahead = step, 0, 0
        if run.step > 1 or not before.offset < offset <= seen_to + self._block_size:
            run.adjoining_from = offset
        run.latest = child

    def _break_off(self, run: _Run | None) -> None:
        if run and run.latest.node.kind is Kind.CHUNKS and run.ahead > 2 * run.count:
            self._least_count = min(2 * max(self._least_count, run.count), _MOST_WARY)

    def _between(self, earlier: _Child, later: _Child) -> list[_Child] | None:
        skipped: list[_Child] = []
        for each in itertools.islice(self._after(earlier), _LONGEST_STEP):
            if each == later:
                return skipped
            skipped.append(each)
        return None

    def _head_start(self, child: _Child) -> int:
        """How many reads to credit a new run with."""
        if child.number:  # those before it may have been read unseen, from the file's first block
            return int(all(offset < self._block_size for offset, _ in child.node.children[: child.number]))
        last_run = next((run for run in self._latest_runs(_MOST_RUNS) if run.latest.node.kind is Kind.CHUNKS), None)
        if child.node.kind is not Kind.CHUNKS or last_run is None or last_run.step != 1:
            return 0
        # A reader that took all of one array is likely to take all of the next.
        seen_to = round_up(last_run.latest.offset + last_run.latest.size, self._block_size)
        left = itertools.islice(self._after(last_run.latest), _LONGEST_STEP)
        return last_run.count // _GAIN + 1 if last_run.count and all(each.offset < seen_to for each in left) else 0

    def _top_up(self, run: _Run, limit: int, most: int) -> list[_Child]:
        most = min(_GAIN * (run.count + 1), most, 4 * _MOST_AHEAD // run.step)
        if run.ahead > most // 2:  # so that requests stay large
            return []
        wanted, child, is_cut_short = [], run.latest, False
        for number, child in enumerate(itertools.islice(self._after(run.latest), run.step - 1, None, run.step)):
            limit -= child.size
            if number == most or limit < 0:
                break
            if number >= run.ahead:
                wanted.append(child)
        else:
            is_cut_short = True
        run.ahead += len(wanted)
        if run.latest.node.kind is Kind.OBJECTS:
            run.unopened += wanted
        if is_cut_short and (parent := self._children.get(child.node.address)):
            later_nodes = itertools.islice(self._after(parent), _NODES_AHEAD)
            wanted += [each for each in later_nodes if each.offset not in self._nodes]
        return wanted

    def _run_around(self, node: Node) -> _Run | None:
        """The walk whose latest member is the group that has this root node."""
        for run in self._latest_runs(4):
            if run.latest.node.kind is Kind.OBJECTS and 0 < node.address - run.latest.offset < _INDEX_WITHIN:
                run.descends = True
                return run
        return None

    def _look_into_groups(self, run: _Run) -> list[_Child]:
        """The first symbol table node of each group whose header has come. It often lies after the group's data."""
        wanted = []
        for _ in range(min(len(run.unopened), _LOOKS_PER_READ) if run.descends else 0):
            if (data := self._peek(offset := run.unopened[0].offset, min(_INDEX_WITHIN, self._size - offset))) is None:
                break
            run.unopened.popleft()
            node = self._node_at(offset + data.find(b"TREE"))
            if node and node.kind is Kind.GROUP_NODES:
                wanted.append(_Child(node, 0))
        return wanted


def _merged(children: list[_Child]) -> list[tuple[int, int]]:
    ranges: list[tuple[int, int]] = []
    for child in children:
        offset, end = child.offset, child.offset + child.size
        if ranges and ranges[-1][0] <= offset <= sum(ranges[-1]) + _LONGEST_GAP:
            offset, end = ranges[-1][0], max(end, sum(ranges.pop()))
        ranges.append((offset, end - offset))
    return ranges
