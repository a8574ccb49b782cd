"""The memory tier: which blocks stay, within one budget."""

from collections import OrderedDict, deque
from collections.abc import Callable, Iterable

from warmfs.cache.memory.blocks import SPENT, Block, CachedFile
from warmfs.core.process import forking
from warmfs.core.sync.completion import Completion
from warmfs.core.sync.locks import Mutex, StalledError

_MOST_GHOSTS = 8192


class MemoryTier:
    """Any thread may call it. If its lock is stuck, nothing is stored and reads go on.

    Invariant: cached bytes, their `overhead` and the room reserved for arriving blocks stay within `max_bytes`.
    Blocks that a scan has spent go first, oldest first; then the least recently used.

    The lock guards `size`, the queues and every file's `blocks`. A hit takes no lock: it calls `touch`, one atomic
    step that raises KeyError if the block has just been evicted, and adds to `hits`.
    """

    def __init__(self, max_bytes: int, overhead: int = 0) -> None:
        self.max_bytes = max_bytes
        self.size = 0
        self.hits = self.misses = self.evicted = 0
        self._overhead = overhead  # charged for each block, so that tiny files cannot outgrow the budget
        self._guard = Mutex()
        self._order: OrderedDict[Block, None] = OrderedDict()  # every block, least recently used first
        self._spent: OrderedDict[Block, None] = OrderedDict()
        self._disposable: OrderedDict[Block, None] = OrderedDict()  # spent, and evicted even while there is room
        self._newly_spent: deque[tuple[Block, bool]] = deque()  # not under the lock: finalisers add to it
        self._ghosts: OrderedDict[int, int] = OrderedDict()  # a name's hash -> `evicted` when it lost a spent block
        self._reserved: dict[object, int] = {}  # not under the lock: releasing must never wait
        self.touch = self._order.move_to_end
        forking.watch(self)

    def after_fork(self) -> None:
        self._reserved = {}
        self.hits = self.misses = self.evicted = 0
        self._recount()

    @property
    def reserved(self) -> int:
        return sum(self._reserved.copy().values())

    def blocks(self) -> list[Block]:
        return list(self._order)

    def reserve(self, holder: object, size: int, buffers_wanted: int = 1) -> None:
        """Makes room for blocks that are about to arrive, and frees some disposable blocks for their buffers."""
        self.hold(holder, size)
        self._change(self._make_room, buffers_wanted)

    def hold(self, holder: object, size: int) -> None:
        """Sets how much room `holder` has, without evicting."""
        self._reserved[holder] = size

    def release(self, holder: object) -> None:
        self._reserved.pop(holder, None)

    def put(self, block: Block, flight: Completion[Block] | None, holder: object = None) -> None:
        """Turns `holder`'s room into a cached block, unless the file was dropped since `flight` began."""
        self.put_all([(block, flight)], holder)

    def put_all(self, arrivals: Iterable[tuple[Block, Completion[Block] | None]], holder: object) -> None:
        self._change(self._put_all, arrivals, holder)

    def spend(self, block: Block, *, dispose: bool) -> None:
        """Puts a block first in line for eviction, unless it is read again. Takes no lock."""
        if block in self._order:
            block.state = SPENT
            self._newly_spent.append((block, dispose))

    def would_have_kept(self, file: CachedFile) -> bool:
        """Whether this file lost spent blocks so lately that plain LRU would still hold it."""
        evicted_then = self._ghosts.get(hash(file.name))
        return evicted_then is not None and self.evicted - evicted_then + (file.size or 0) < self.max_bytes

    def drop(self, file: CachedFile) -> None:
        """Removes a file's blocks, and keeps the fetches under way from storing theirs."""
        file.flights.clear()
        if not self._change(self._drop, file):
            file.blocks.clear()  # they leave the queues by eviction

    def resize(self, max_bytes: int) -> None:
        self.max_bytes = max_bytes
        self._change(self._make_room, 0)

    def _change(self, action: Callable[..., None], *args: object) -> bool:
        """False, with nothing done, if the lock is stuck."""
        try:
            self._guard.run(self._consistently, action, args)
        except StalledError:
            return False
        return True

    def _consistently(self, action: Callable[..., None], args: tuple[object, ...]) -> None:
        try:
            action(*args)
        except BaseException:  # Ctrl-C, half way through
            self._recount()
            raise

    def _recount(self) -> None:
        blocks = self.blocks()
        self.size = sum(block.size for block in blocks)
        for file in {block.file for block in blocks}:
            for block in list(file.blocks.values()):
                if block not in self._order:
                    file.blocks.pop(block.index, None)

    def _put_all(self, arrivals: Iterable[tuple[Block, Completion[Block] | None]], holder: object) -> None:
        for block, flight in arrivals:
            file = block.file
            if holder in self._reserved:
                self._reserved[holder] = max(self._reserved[holder] - block.size, 0)
            if block.index not in file.blocks and (flight is None or file.flights.get(block.index) is flight):
                self._order[block] = None
                self.size += block.size
                file.blocks[block.index] = block
        self._make_room(0)

    def _drop(self, file: CachedFile) -> None:
        self._sort_spent()
        for block in list(file.blocks.values()):
            self._remove(block)

    def _sort_spent(self) -> None:
        while self._newly_spent:
            block, dispose = self._newly_spent.popleft()
            if block in self._order:
                (self._disposable if dispose else self._spent)[block] = None

    def _make_room(self, buffers_wanted: int) -> None:
        self._sort_spent()
        while buffers_wanted and self._evict_spent(self._disposable):
            buffers_wanted -= 1
        room = self.max_bytes - self.reserved
        while self._order and self.size + self._overhead * len(self._order) > room:
            if not (self._evict_spent(self._disposable) or self._evict_spent(self._spent)):
                block = self._order.popitem(last=False)[0]
                self.size -= block.size
                self._evict(block)

    def _evict_spent(self, queue: OrderedDict[Block, None]) -> bool:
        while queue:
            block = queue.popitem(last=False)[0]
            if block.state == SPENT:
                self._evict(block)
                self._ghosts[hash(block.file.name)] = self.evicted
                if len(self._ghosts) > _MOST_GHOSTS:
                    self._ghosts.popitem(last=False)
                return True
        return False

    def _evict(self, block: Block) -> None:
        self.evicted += block.size
        self._remove(block)

    def _remove(self, block: Block) -> None:
        if block in self._order:
            del self._order[block]
            self.size -= block.size
        self._spent.pop(block, None)
        self._disposable.pop(block, None)
        if block.file.blocks.get(block.index) is block:
            block.file.blocks.pop(block.index, None)
