"""The block cache's public face: the engine, over a fetcher of the caller's own."""

import contextlib
import operator
import threading
import time
import weakref
from collections import OrderedDict
from collections.abc import Callable

from warmfs.cache.engine import Engine
from warmfs.cache.expiring import check_amount
from warmfs.cache.fetch import requests
from warmfs.cache.fetch.fetch import Fetch
from warmfs.cache.fetch.scheduler import CallerScheduler
from warmfs.cache.memory.blocks import Block, CachedFile, PendingBlock
from warmfs.cache.memory.table import BlockTable
from warmfs.cache.spans import blocks_of
from warmfs.cache.task import CancelToken, TaskSteps
from warmfs.core.errors import DataLossError, FailedPreconditionError, InvalidArgumentError, OutOfRangeError
from warmfs.core.file_info import FileInfo
from warmfs.core.process import forking
from warmfs.core.source import FileKey
from warmfs.core.sync.locks import StalledError
from warmfs.core.sync.once import FirstWins

_MOST_SIGNATURES = 65_536
_PRUNE_EVERY = 1.0
_ONLY_VERSION = FileInfo(size=None, version="")


def check_range(offset: int, size: int) -> tuple[int, int]:
    """The pair as plain ints. InvalidArgumentError unless both are whole numbers, 0 or more."""
    try:
        offset, size = operator.index(offset), operator.index(size)
    except TypeError:
        raise InvalidArgumentError(f"offset and size must be whole numbers, not {offset!r} and {size!r}") from None
    if offset < 0 or size < 0:
        raise InvalidArgumentError(f"offset and size cannot be negative: offset {offset}, size {size}")
    return offset, size


class BlockCache:
    """Caches files in aligned blocks, evicting the least recently used. Any thread may call it.

    `fetcher(name, offset, size)` returns bytes as read(2) does: fewer than `size` only at the end of the file, and
    b"" or OutOfRangeError past it. It is asked for one block a call, on the reader's thread, with no lock held.
    Callers of one block share one fetch, however long it takes; if that fails, one of the waiters fetches again.

    A block older than `max_staleness` seconds by `clock` (0 is no limit) is dropped with the rest of its file, by
    the next read of it or by a thread that looks every second. InvalidArgumentError for a negative limit.
    """

    def __init__(
        self,
        block_size: int,
        max_bytes: int,
        fetcher: Callable[[str, int, int], bytes],
        *,
        max_staleness: float = 0,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        check_amount("block_size", block_size, whole=True)
        check_amount("max_bytes", max_bytes, whole=True)
        check_amount("max_staleness", max_staleness)
        if not callable(fetcher):
            raise InvalidArgumentError(f"fetcher must be a function of (name, offset, size), not {fetcher!r}")
        self._block_size, self._max_bytes, self._fetcher = block_size, max_bytes, fetcher
        self._max_staleness, self._clock = max_staleness, clock
        self._engine = Engine(CallerScheduler(), payload_only=True)
        self._table, self._mutex = self._engine.table, self._engine.mutex
        self._table.cache_enabled = True
        self._table.memory.resize(max_bytes)
        self._signatures: OrderedDict[str, object] = OrderedDict()  # under the engine's lock
        self._pruner = _Pruner(self) if max_staleness and self.enabled else None

    @property
    def block_size(self) -> int:
        """As given."""
        return self._block_size

    @property
    def max_bytes(self) -> int:
        """As given: the most payload bytes that are kept."""
        return self._max_bytes

    @property
    def fetcher(self) -> Callable[[str, int, int], bytes]:
        """As given."""
        return self._fetcher

    @property
    def max_staleness(self) -> float:
        """As given."""
        return self._max_staleness

    @property
    def clock(self) -> Callable[[], float]:
        """As given."""
        return self._clock

    @property
    def size(self) -> int:
        """The payload bytes that are cached now."""
        return self._table.memory.size

    @property
    def enabled(self) -> bool:
        """False if `block_size` is 0 or `max_bytes` is below it. Reads then go straight to the fetcher."""
        return 0 < self._block_size <= self._max_bytes

    def read(self, name: str, offset: int, size: int) -> bytes:
        """Reads a range. `size` 0 gives b"" with no fetch; otherwise there are four outcomes:

        1. The fetcher's own exception, which is not cached; or DataLossError if it returned too much.
        2. FailedPreconditionError: a short or empty block lies below cached bytes of the file, which is dropped.
        3. OutOfRangeError: the file does not extend past `offset`.
        4. At least one byte; fewer than `size` only at the end of the file.

        A read larger than `max_bytes` goes straight to the fetcher. InvalidArgumentError for a negative number.
        """
        offset, size = check_range(offset, size)
        if size == 0:
            return b""
        cached = self.enabled and size <= self._max_bytes
        data = self._read_blocks(name, offset, offset + size) if cached else self._fetch(name, offset, size)
        if not data:
            raise OutOfRangeError(f"{name}: offset {offset} is at or past the end of the file", filename=name)
        return data

    def validate_signature(self, name: str, signature: object) -> bool:
        """False, with the file dropped, if its signature differs from the last one given; else True.

        The signatures of the 65,536 files validated last are kept. Forgetting one drops its file.
        """
        unchanged: list[bool] = []
        self._mutex.apply(lambda: unchanged.append(self._validate(name, signature)))
        return bool(unchanged) and all(unchanged)

    def remove_file(self, name: str) -> None:
        """Drops a file's blocks. A fetch that is under way does not put its bytes back."""
        self._mutex.apply(self._drop, name)

    def clear(self) -> None:
        """Drops every file."""
        self._mutex.apply(self._table.drop_matching, lambda _: True)

    def close(self) -> None:
        """Drops every file and ends the pruning thread. Later reads still work."""
        if self._pruner:
            self._pruner.stop()
        self.clear()

    def __enter__(self) -> "BlockCache":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _read_blocks(self, name: str, offset: int, end: int) -> bytes:
        if self._pruner:
            self._pruner.start()
        indexes, pieces = blocks_of(offset, end, self._block_size), []
        if self._max_staleness:
            self._drop_if_stale(name, indexes)
        for index in indexes:
            block = self._block(name, index)
            pieces.append(block.view(offset, end))
            if block.size < self._block_size:
                self._check_is_last(block)
                break
        return b"".join(pieces)

    def _drop_if_stale(self, name: str, indexes: range) -> None:
        """Comes before any block is taken, so that a read does not join dropped bytes to new ones."""
        file = self._table.latest(_key(name))
        if file and any(block and self._is_stale(block) for block in map(file.blocks.get, indexes)):
            self._mutex.apply(self._table.drop, file)

    def _check_is_last(self, block: Block) -> None:
        file, name = block.file, block.file.key.path
        if max(file.blocks.copy(), default=0) > block.index:
            self._mutex.apply(self._table.drop, file)
            message = f"{name}: the block at {block.index * self._block_size} is short, but later bytes are cached"
            raise FailedPreconditionError(f"{message}; the file has changed, so read it again", filename=name)

    def _block(self, name: str, index: int) -> Block:
        """These blocks are plain bytes, which are never reused, so they need no lease."""
        token = CancelToken()
        try:
            while True:
                found = self._mutex.run(self._find, name, index, token)
                if isinstance(found, PendingBlock):
                    self._engine.scheduler.wait(found)
                    if found.value:
                        return found.value
                elif self._is_stale(found):
                    self._mutex.apply(self._table.drop, found.file)
                else:
                    return found
        except StalledError:
            return self._fetch_block(CachedFile(_key(name), _ONLY_VERSION, self._block_size), index)

    def _find(self, name: str, index: int, token: CancelToken) -> Block | PendingBlock:
        file = self._table.file(_key(name), _ONLY_VERSION, self._block_size)
        if block := file.blocks.get(index):
            block.used_at = self._table.memory.tick()
            return block
        if index not in file.pending:
            requests.start(
                self._engine.scheduler, _FetcherCall(self._table, token, file, self._fetch_block), [(index, None)]
            )
        return file.pending[index]

    def _fetch_block(self, file: CachedFile, index: int) -> Block:
        data = self._fetch(file.key.path, index * self._block_size, self._block_size)
        block = Block(file, index, len(data), data)
        block.born = self._clock()
        if block.size < self._block_size:
            self._check_is_last(block)  # before it is stored, which could evict the later bytes
        return block

    def _validate(self, name: str, signature: object) -> bool:
        if not (unchanged := self._signatures.setdefault(name, signature) == signature):
            self._drop(name)
            self._signatures[name] = signature
        self._signatures.move_to_end(name)
        if len(self._signatures) > _MOST_SIGNATURES:
            self._drop(self._signatures.popitem(last=False)[0])
        return unchanged

    def _drop(self, name: str) -> None:
        if file := self._table.latest(_key(name)):
            self._table.drop(file)

    def _fetch(self, name: str, offset: int, size: int) -> bytes:
        try:
            data = self._fetcher(name, offset, size)
        except OutOfRangeError:
            return b""
        if not isinstance(data, bytes | bytearray | memoryview):
            raise DataLossError(f"{name}: the fetcher returned {type(data).__name__}, not bytes", filename=name)
        if len(data := bytes(data)) > size:
            raise DataLossError(f"{name}: the fetcher returned {len(data)} bytes when asked for {size}", filename=name)
        return data

    def _is_stale(self, block: Block) -> bool:
        return bool(self._max_staleness) and self._clock() - block.born > self._max_staleness

    def _prune(self) -> None:
        with contextlib.suppress(StalledError):
            for file in {block.file for block in self._mutex.run(self._table.memory.blocks) if self._is_stale(block)}:
                self._mutex.apply(self._table.drop, file)


def _key(name: str) -> FileKey:
    return FileKey("", name, name)


class _FetcherCall(Fetch):
    """Fetches one block with the caller's own function."""

    def __init__(
        self, table: BlockTable, token: CancelToken, file: CachedFile, fetch: Callable[[CachedFile, int], Block]
    ) -> None:
        super().__init__(table, None, token)
        self.file, self._fetch = file, fetch

    def steps(self) -> TaskSteps[None]:
        self.table.mutex.post(self._store, self._fetch(self.file, self.blocks[0].index))
        yield None

    def _store(self, block: Block) -> None:
        self.table.deliver(block, self.blocks[0], keep=block.size > 0)
        self.table.memory.make_room()


class _Pruner:
    """The thread that frees stale blocks. It starts with the first read, and ends when its cache is collected."""

    def __init__(self, cache: BlockCache) -> None:
        self._prune = weakref.WeakMethod(cache._prune)
        self._stopped = threading.Event()
        self._thread: FirstWins[threading.Thread] = FirstWins()
        forking.watch(self)

    def after_fork(self) -> None:
        if not self._stopped.is_set():
            self._stopped, self._thread = threading.Event(), FirstWins()

    def start(self) -> None:
        if not self._thread.get() and not self._stopped.is_set():
            thread = threading.Thread(target=self._run, name="warmfs-pruner", daemon=True)
            if self._thread.offer(thread) is thread:
                with contextlib.suppress(RuntimeError):  # no thread to be had: reads still drop stale blocks
                    thread.start()

    def stop(self) -> None:
        if not self._stopped.is_set():
            self._stopped.set()
        if thread := self._thread.get():
            with contextlib.suppress(RuntimeError):  # it never started, or this is that thread
                thread.join(_PRUNE_EVERY)

    def _run(self) -> None:
        while not self._stopped.wait(_PRUNE_EVERY) and (prune := self._prune()):
            prune()
            del prune
