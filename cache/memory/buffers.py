"""Memory for blocks. Touching fresh memory costs more than the network read that fills it, so buffers are reused."""

import contextlib
import itertools
import mmap
from collections import OrderedDict
from typing import NamedTuple

_SLAB = 16 * 2**20  # large enough for huge pages, which fault in four times as fast
_MOST_IN_SLAB = 64
_MOST_IDLE = 16 * 2**20  # idle buffers past this give their pages back to the system
_GROUP = 2**20  # filled by one system call: waking up for each 256 KiB made a stream take a third longer


class Buffer(NamedTuple):
    number: int  # neighbours in a slab have consecutive numbers
    slab: mmap.mmap
    start: int


class BufferPool:
    """Buffers of one size. Any thread or finaliser may call it; it holds no lock.

    Neighbours are handed out only from one aligned group, so that groups stay whole however often they are reused.
    """

    def __init__(self, size: int) -> None:
        self.size = size
        self.group = max(1, min(_GROUP // size, 16)) if size % mmap.PAGESIZE == 0 else 1
        self._stride = -(-size // mmap.PAGESIZE) * mmap.PAGESIZE
        self._warm: OrderedDict[int, Buffer] = OrderedDict()
        self._untouched: OrderedDict[int, Buffer] = OrderedDict()
        self._slab_numbers = itertools.count()

    @property
    def shortfall(self) -> int:
        """How many more idle buffers it takes for the next `take` to find a whole group."""
        return max(2 * self.group - len(self._warm), 0)

    def take(self, most: int = 1) -> list[Buffer]:
        """At least one buffer, and up to `most` that follow each other in memory."""
        while True:
            free = self._warm or self._untouched
            try:
                number, buffer = free.popitem(last=False)
                break
            except KeyError:
                if not self._untouched:
                    self._add_slab()
        buffers, first = [buffer], number - number % self.group
        for neighbour in range(number - 1, first - 1, -1):
            if len(buffers) == most or (found := free.pop(neighbour, None)) is None:
                break
            buffers.insert(0, found)
        for neighbour in range(number + 1, first + self.group):
            if len(buffers) == most or (found := free.pop(neighbour, None)) is None:
                break
            buffers.append(found)
        return buffers

    def give(self, buffer: Buffer) -> None:
        """The caller must be the last to hold the buffer."""
        if len(self._warm) * self._stride < _MOST_IDLE:
            self._warm[buffer.number] = buffer
            return
        with contextlib.suppress(AttributeError, OSError):
            buffer.slab.madvise(mmap.MADV_DONTNEED, buffer.start, self._stride)
        self._untouched[buffer.number] = buffer

    def _add_slab(self) -> None:
        count = min(max(_SLAB // self._stride, 1), _MOST_IN_SLAB)
        slab = mmap.mmap(-1, count * self._stride, access=mmap.ACCESS_COPY)  # private: a child must not share it
        with contextlib.suppress(AttributeError, OSError):
            slab.madvise(mmap.MADV_HUGEPAGE)
        first = next(self._slab_numbers) * _MOST_IN_SLAB * self.group  # no group spans two slabs
        self._untouched.update({first + at: Buffer(first + at, slab, at * self._stride) for at in range(count)})
