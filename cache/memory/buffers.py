"""Memory for blocks. Touching fresh memory costs more than the network read that fills it, so buffers are reused."""

import contextlib
import functools
import heapq
import mmap
from collections import OrderedDict, defaultdict
from typing import NamedTuple

from warmfs.core.arithmetic import round_up

_LARGE_SLAB = 16 * 2**20  # for whole blocks: large enough for huge pages, which fault in four times as fast
_SMALL_SLAB = 2**20
_MOST_IN_LARGE_SLAB = 64
_SMALLEST_ON_HUGE_PAGES = 2**16
_MOST_IDLE = 16 * 2**20  # idle buffers past this give their pages back to the system
_GROUP = 2**20  # filled by one system call: waking up for each 256 KiB made a stream take a third longer


@functools.lru_cache(maxsize=64)
def capacity_for(size: int) -> int:
    """The size class that holds `size` bytes. There are eight for each doubling, so that buffers are often reused."""
    return round_up(size, 256 if size <= mmap.PAGESIZE else max(mmap.PAGESIZE, 1 << size.bit_length() - 4))


@functools.lru_cache(maxsize=64)
def group_length(size: int) -> int:
    """How many blocks of `size` bytes can be received together."""
    return max(1, min(_GROUP // size, 16)) if capacity_for(size) == size else 1


class Slab:
    """One mapping, cut into buffers of one size. It is unmapped once nothing refers to it."""

    __slots__ = ("capacity", "cold", "count", "data")

    def __init__(self, capacity: int, for_whole_blocks: bool) -> None:
        large = for_whole_blocks and capacity >= _SMALLEST_ON_HUGE_PAGES
        self.capacity = capacity
        self.count = max(min(_LARGE_SLAB // capacity, _MOST_IN_LARGE_SLAB) if large else _SMALL_SLAB // capacity, 1)
        self.data = mmap.mmap(-1, self.count * capacity, access=mmap.ACCESS_COPY)  # private: a child must not share it
        self.cold = list(range(self.count))  # a heap of the free positions that are not kept warm
        with contextlib.suppress(AttributeError, OSError):
            self.data.madvise(mmap.MADV_HUGEPAGE if large else mmap.MADV_NOHUGEPAGE)


class Buffer(NamedTuple):
    slab: Slab
    position: int

    @property
    def start(self) -> int:
        return self.position * self.slab.capacity


class BufferPool:
    """The engine's lock guards it. Each step takes a buffer from one place before it puts it in the next, so an
    interruption can lose a buffer but never give it two owners.

    Neighbours are handed out only from one aligned group, so that groups stay whole however often they are reused.
    """

    def __init__(self) -> None:
        self._warm: defaultdict[int, OrderedDict[Buffer, None]] = defaultdict(OrderedDict)  # by capacity, oldest first
        self._with_cold: defaultdict[int, dict[Slab, None]] = defaultdict(dict)
        self._warm_bytes = 0

    def recount(self) -> None:
        self._warm_bytes = sum(capacity * len(warm) for capacity, warm in self._warm.items())
        for capacity, slabs in self._with_cold.items():
            self._with_cold[capacity] = {slab: None for slab in slabs if slab.cold}

    def shortfall(self, size: int) -> int:
        """How many more idle buffers it takes for the next `take` to find a whole group."""
        return max(2 * group_length(size) - len(self._warm[capacity_for(size)]), 0)

    def has_free(self, size: int) -> bool:
        """False if `take` would have to map more memory."""
        return bool(self._warm[capacity := capacity_for(size)] or self._with_cold[capacity])

    def take(self, size: int, most: int = 1, *, whole_blocks: bool = False) -> list[Buffer]:
        """At least one buffer, and up to `most` that follow each other in memory. OSError if none can be mapped."""
        capacity, group = capacity_for(size), group_length(size)
        if self._warm[capacity]:
            return self._take_warm(capacity, most, group)
        slabs = self._with_cold[capacity]
        if not slabs:
            slabs[Slab(capacity, whole_blocks)] = None
        slab = next(iter(slabs))
        buffers = [Buffer(slab, position := heapq.heappop(slab.cold))]
        while len(buffers) < most and slab.cold and slab.cold[0] == position + 1 and (position + 1) % group:
            buffers.append(Buffer(slab, position := heapq.heappop(slab.cold)))
        if not slab.cold:
            del slabs[slab]
        return buffers

    def give(self, buffer: Buffer) -> None:
        """Nothing may use the buffer any more."""
        capacity = buffer.slab.capacity
        if capacity > _MOST_IDLE:
            self._cool(buffer)
            return
        self._warm[capacity][buffer] = None
        self._warm_bytes += capacity
        while self._warm_bytes > _MOST_IDLE:
            # Other sizes go first, since this one is in use.
            size = next((size for size, warm in self._warm.items() if warm and size != capacity), capacity)
            self._warm_bytes -= size
            self._cool(self._warm[size].popitem()[0])

    def release_idle(self) -> None:
        for warm in self._warm.values():
            while warm:
                self._cool(warm.popitem()[0])
        self._warm_bytes = 0

    def _take_warm(self, capacity: int, most: int, group: int) -> list[Buffer]:
        warm = self._warm[capacity]
        slab, position = oldest = warm.popitem(last=False)[0]
        buffers, first = [oldest], position - position % group
        for neighbours in range(position - 1, first - 1, -1), range(position + 1, first + group):
            for neighbour in neighbours:
                if len(buffers) == most or (buffer := Buffer(slab, neighbour)) not in warm:
                    break
                del warm[buffer]
                buffers.append(buffer)
        self._warm_bytes -= capacity * len(buffers)
        return sorted(buffers)  # of one slab, so by position

    def _cool(self, buffer: Buffer) -> None:
        slab = buffer.slab
        if slab.capacity % mmap.PAGESIZE == 0:
            with contextlib.suppress(AttributeError, OSError):
                slab.data.madvise(mmap.MADV_DONTNEED, buffer.start, slab.capacity)
        heapq.heappush(slab.cold, buffer.position)
        if len(slab.cold) < slab.count:
            self._with_cold[slab.capacity][slab] = None
        else:
            self._with_cold[slab.capacity].pop(slab, None)
