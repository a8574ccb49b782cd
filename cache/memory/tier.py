"""The memory tier: which blocks stay within one budget, and who may use their buffers."""

import heapq
import itertools
import math
from collections import OrderedDict

from warmfs.cache.memory.blocks import GUESSED, SPENT, Block, CachedFile
from warmfs.cache.memory.buffers import Buffer, BufferPool, capacity_for, group_length
from warmfs.cache.spans import Span
from warmfs.core.process import address_space

_BLOCK_OVERHEAD = 512  # about what a block's own objects take
_FILE_OVERHEAD = 1536
# Python's heap seldom shrinks. So bookkeeping has a limit of its own, and its peak stays charged, but for this much.
_FORGIVEN_OVERHEAD = 32 * 2**20
_MOST_GHOSTS = 8192  # files remembered after their eviction
_ADDRESS_SPACE_TO_LEAVE = 512 * 2**20
_ADDRESS_SPACE_TO_GROW = 640 * 2**20
_SMALLEST_SHRUNK = 32 * 2**20


def cost_of_one_block(block_size: int) -> int:
    """The smallest budget that holds a block."""
    return capacity_for(block_size) + _BLOCK_OVERHEAD + _FILE_OVERHEAD


class MemoryTier:
    """The engine's lock guards it, and every file's tables. A hit takes no lock: it sets the block's `used_at` to
    `tick()`, and adds to `hits`.

    Invariants:
    - What cached blocks cost, plus `arriving` and `set_aside`, is within `max_bytes`, unless nothing is cached.
    - A buffer goes back to the pool only when its block is neither cached nor leased.

    Blocks that a scan has spent are evicted first, oldest first, and then the least recently used.
    """

    def __init__(self, max_bytes: int = 0, *, payload_only: bool = False) -> None:
        self.max_bytes = self._configured_bytes = max_bytes  # the first is less while address space is short
        self.size = 0  # payload bytes of the cached blocks
        self.arriving = 0  # bytes of the blocks that are reserved and not cached yet
        self.set_aside = 0  # for other users of the budget
        self.hits = self.misses = self.evicted = 0
        self.read = self.guesses_read = 0  # bytes; as with the hits, a race only loses a count
        self.tick = itertools.count(1).__next__
        self._payload_only = payload_only
        self._buffer_bytes = self._overhead = self._peak_overhead = 0  # of the cached blocks
        self._pool = BufferPool()
        self._cached: dict[int, Block] = {}  # by serial
        self._by_age: list[tuple[int, int]] = []  # a heap of (used_at, serial), which lags behind hits and removals
        self._arriving: set[Block] = set()
        self._leases: dict[object, list[Block]] = {}  # by holder
        self._spent: OrderedDict[Block, None] = OrderedDict()
        self._disposable: OrderedDict[Block, None] = OrderedDict()  # spent, and evicted even while there is room
        self._ghosts: OrderedDict[int, int] = OrderedDict()  # a key's hash -> `evicted` when it lost a spent block

    def after_fork(self) -> None:
        """The holders of leases are gone. Their buffers are never reused, which is safe."""
        self._leases, self._arriving = {}, set()
        self.hits = self.misses = self.evicted = self.read = self.guesses_read = 0
        self.recount()

    def recount(self) -> None:
        """Makes all else agree with `_cached`, after a change that was cut short."""
        self._cached = {serial: block for serial, block in self._cached.items() if block.cached}
        blocks = self.blocks()
        for block in blocks:
            block.home[block.index] = block
        self.size = sum(block.size for block in blocks)
        self._buffer_bytes = sum(capacity_for(block.size) for block in blocks)
        self._overhead = _BLOCK_OVERHEAD * len(blocks) + _FILE_OVERHEAD * len({block.file for block in blocks})
        self._peak_overhead = max(self._peak_overhead, self._overhead)
        self._arriving &= {block for leased in self._leases.values() for block in leased if not block.serial}
        self.arriving = sum(block.size for block in self._arriving)
        self._sort_by_age()
        self._pool.recount()

    def blocks(self) -> list[Block]:
        return list(self._cached.values())

    def resize(self, max_bytes: int) -> None:
        self.max_bytes = self._configured_bytes = max_bytes
        self._peak_overhead = max(min(self._peak_overhead, max_bytes // 4), self._overhead)
        self.make_room()
        self._pool.release_idle()

    def reserve(self, holder: object, file: CachedFile, index: int, most: int = 1) -> list[Block]:
        """Empty blocks from `index` on, leased to `holder`: at least one, and up to `most` that adjoin in memory."""
        size = file.size_of(index)
        whole = size == file.block_size
        if not whole or file.size is None or self.arriving > self.max_bytes // 2:
            most = 1
        else:
            group = group_length(size)
            most = min(most, group - index % group, file.size // size - index)
        buffers = self._take(size, most, whole)
        return self._hand_out(holder, [Block(file, at, size, buffer) for at, buffer in enumerate(buffers, index)])

    def reserve_fragment(self, holder: object, file: CachedFile, span: Span) -> list[Block]:
        """As `reserve`, for one fragment."""
        start, end = span
        (buffer,) = self._take(end - start, 1, False)
        return self._hand_out(holder, [Block(file, start // file.block_size, end - start, buffer, start)])

    def lease(self, holder: object, block: Block) -> None:
        """The block must be cached, or leased already."""
        block.leases += 1  # first, so that an interruption cannot leave the count too low
        self._leases.setdefault(holder, []).append(block)

    def release(self, holder: object) -> None:
        """Ends all of a holder's leases."""
        for block in self._leases.pop(holder, ()):
            block.leases -= 1
            if not block.cached:
                self._stop_arriving(block)
                self._recycle(block)

    def put(self, block: Block) -> None:
        """Caches a block that has arrived, unless its place is taken. Call `make_room` afterwards."""
        self._stop_arriving(block)
        file, index = block.file, block.index
        if block.serial or index in file.blocks or index in block.home:
            return
        if fragment := file.fragments.get(index):
            self.remove(fragment)
        block.serial = block.used_at = serial = self.tick()
        block.cached = True
        self._cached[serial] = block
        self._charge(block, 1)
        block.home[index] = block
        heapq.heappush(self._by_age, (serial, serial))

    def put_copy(self, file: CachedFile, data: memoryview, state: int) -> Block:
        """Caches all of a file that is one block long. It needs no lease, since the lock is held throughout."""
        (buffer,) = self._take(len(data), 1, len(data) == file.block_size)
        block = Block(file, 0, len(data), buffer)
        block.view()[:], block.state, block.is_unread_guess = data, state, state == GUESSED
        self.put(block)
        self._recycle(block)  # if its place was taken
        self.make_room()
        return block

    def remove(self, block: Block) -> None:
        if not block.cached:
            return
        block.home.pop(block.index, None)
        block.cached = False
        del self._cached[block.serial]
        self._charge(block, -1)
        self._spent.pop(block, None)
        self._disposable.pop(block, None)
        self._recycle(block)
        if len(self._by_age) > 2 * len(self._cached) + 1024:
            self._sort_by_age()

    def spend(self, block: Block, *, dispose: bool) -> None:
        """Puts a block first in line for eviction, unless it is read again."""
        if block.cached:
            block.state = SPENT
            (self._disposable if dispose else self._spent)[block] = None

    def would_have_kept(self, file: CachedFile) -> bool:
        """Whether this file lost spent blocks so lately that plain LRU would still hold it. It needs no lock."""
        evicted_then = self._ghosts.get(hash(file.key))
        return evicted_then is not None and self.evicted - evicted_then + (file.size or 0) < self.max_bytes

    def make_room(self, size: int = 0) -> None:
        room = self.max_bytes - self.arriving - self.set_aside - size
        if self._buffer_bytes + self._peak_overhead <= room and self._overhead <= _FORGIVEN_OVERHEAD:
            return  # as on most calls; the cost is at most that sum
        most_overhead = math.inf if self._payload_only else max(_FORGIVEN_OVERHEAD, self.max_bytes // 4)
        while self._cached and (self._cost() > room or self._overhead > most_overhead):
            if not (self._evict_spent(self._disposable) or self._evict_spent(self._spent)):
                self._evict(self._least_recently_used())

    def _hand_out(self, holder: object, blocks: list[Block]) -> list[Block]:
        for block in blocks:
            self.lease(holder, block)
            self._arriving.add(block)
            self.arriving += block.size
        return blocks

    def _take(self, size: int, most: int, whole: bool) -> list[Buffer]:
        if self.max_bytes < self._configured_bytes and not address_space.is_below(_ADDRESS_SPACE_TO_GROW):
            self.max_bytes = min(self.max_bytes + _SMALLEST_SHRUNK, self._configured_bytes)
        for _ in range(self._pool.shortfall(size) if self._disposable else 0):
            self._evict_spent(self._disposable)
        self.make_room(most * size)
        if not self._pool.has_free(size) and address_space.is_below(_ADDRESS_SPACE_TO_LEAVE):
            self._shrink(self._cost() * 7 // 8, size)
        try:
            return self._pool.take(size, most, whole_blocks=whole)
        except OSError:
            self._shrink(self._cost() // 2, size)
            self._pool.release_idle()
        try:
            return self._pool.take(size, most)
        except OSError as error:
            raise MemoryError(f"no memory is left for a block of {size} bytes") from error

    def _shrink(self, max_bytes: int, block_size: int) -> None:
        """Makes room for a block. It stops at that block's size, or each small read would fetch its block again."""
        self.max_bytes = min(self.max_bytes, max(max_bytes, _SMALLEST_SHRUNK, cost_of_one_block(block_size)))
        self.make_room(block_size)

    def _least_recently_used(self) -> Block:
        while True:
            used_at, serial = self._by_age[0]
            if (block := self._cached.get(serial)) is None:
                heapq.heappop(self._by_age)
            elif block.used_at != used_at:
                heapq.heapreplace(self._by_age, (block.used_at, serial))
            else:
                return block

    def _sort_by_age(self) -> None:
        self._by_age = sorted((block.used_at, serial) for serial, block in self._cached.items())

    def _evict_spent(self, queue: OrderedDict[Block, None]) -> bool:
        while queue:
            block = queue.popitem(last=False)[0]
            if block.state == SPENT and block.cached:
                self._evict(block)
                self._ghosts[hash(block.file.key)] = self.evicted
                if len(self._ghosts) > _MOST_GHOSTS:
                    self._ghosts.popitem(last=False)
                return True
        return False

    def _evict(self, block: Block) -> None:
        self.evicted += block.size
        self.remove(block)

    def _stop_arriving(self, block: Block) -> None:
        if block in self._arriving:
            self._arriving.remove(block)
            self.arriving -= block.size

    def _recycle(self, block: Block) -> None:
        if not block.cached and not block.leases and (buffer := block.buffer):
            block.buffer = None
            self._pool.give(buffer)

    def _charge(self, block: Block, sign: int) -> None:
        """Call it while the block is not among its file's."""
        self.size += sign * block.size
        self._buffer_bytes += sign * capacity_for(block.size)
        self._overhead += sign * (
            _BLOCK_OVERHEAD + (0 if block.file.blocks or block.file.fragments else _FILE_OVERHEAD)
        )
        if self._overhead > self._peak_overhead:
            self._peak_overhead = self._overhead

    def _cost(self) -> int:
        if self._payload_only:
            return self.size
        return self._buffer_bytes + max(self._overhead, self._peak_overhead - _FORGIVEN_OVERHEAD)
