"""What an engine holds under its lock: the files that it knows, their blocks, and the blocks on their way."""

import weakref
from collections.abc import Callable, Iterable

from warmfs.cache.memory.blocks import Block, CachedFile, PendingBlock
from warmfs.cache.memory.tier import MemoryTier
from warmfs.cache.spans import SMALLEST_FRAGMENT
from warmfs.cache.tier import NO_TIER, NO_TIER_FILE
from warmfs.core.file_info import FileInfo
from warmfs.core.process import forking
from warmfs.core.source import FileKey
from warmfs.core.sync.locks import Mutex


class BlockTable:
    """`mutex` is the engine's lock. Hold it to call a method here or of `memory`, unless that says otherwise.

    A file is listed only while a block, handle or fetch refers to it, so the lists need no limit of their own.
    """

    def __init__(self, memory: MemoryTier) -> None:
        self.memory = memory
        self.mutex = Mutex(memory.recount)
        self.tier = self.shared_tier = NO_TIER  # this machine's, and the one below that
        self.cache_enabled = True  # False while the cache is off: each handle then has a file of its own
        self.smallest_fragment = SMALLEST_FRAGMENT
        self._latest: weakref.WeakValueDictionary[FileKey, CachedFile] = weakref.WeakValueDictionary()
        self._others: weakref.WeakValueDictionary[int, CachedFile] = weakref.WeakValueDictionary()
        forking.watch(self)

    def after_fork(self) -> None:
        self.memory.after_fork()
        for file in self.files():
            file.pending, file.pending_fragments, file.download = {}, {}, None

    def latest(self, key: FileKey) -> CachedFile | None:
        """The version that later opens share. It needs no lock."""
        return self._latest.get(key)

    def ready(self, key: FileKey, info: FileInfo, block_size: int) -> CachedFile | None:
        """What `file` would give, if that takes no change. It needs no lock."""
        file = self._latest.get(key) if self.cache_enabled else None
        if not (file and file.is_version(info, block_size)):
            return None
        lacks_shared_tier = file.shared_tier is NO_TIER_FILE and self.shared_tier is not NO_TIER
        return None if lacks_shared_tier or (file.tier is NO_TIER_FILE and self.tier is not NO_TIER) else file

    def files(self) -> list[CachedFile]:
        references = self._latest.valuerefs() + self._others.valuerefs()
        return [file for reference in references if (file := reference()) is not None]

    def file(self, key: FileKey, info: FileInfo, block_size: int) -> CachedFile:
        """The file that all readers of this version share, if they can share one. Other versions are dropped."""
        shared = self.cache_enabled and info.version is not None
        file = self._latest.get(key) if shared else None
        if file and not file.is_version(info, block_size):
            self.drop(file)
            file = None
        if file is None:
            file = CachedFile(key, info, block_size, private=not shared)
            if shared:
                self._latest[key] = file
            else:
                self.add(file)
        if info.version is not None and info.size is not None:
            if file.tier is NO_TIER_FILE and self.tier is not NO_TIER:
                file.tier = self.tier.file(key, info, block_size)
                file.tier.remember()
            if file.shared_tier is NO_TIER_FILE and self.shared_tier is not NO_TIER:
                file.shared_tier = self.shared_tier.file(key, info, block_size)
        return file

    def add(self, file: CachedFile) -> None:
        """Lets `drop_matching` find a file that no later open will."""
        self._others[id(file)] = file

    def drop(self, file: CachedFile) -> None:
        """Frees its blocks, and keeps fetches under way from caching theirs. Its handles go on with it alone."""
        if self._latest.get(file.key) is file:
            self.add(file)
            del self._latest[file.key]
        file.tier = file.shared_tier = NO_TIER_FILE
        file.pending, file.pending_fragments = {}, {}
        for block in file.in_memory():
            self.memory.remove(block)

    def drop_matching(self, matches: Callable[[FileKey], bool]) -> None:
        for file in self.files():
            if matches(file.key):
                self.drop(file)

    def deliver(self, block: Block, pending: PendingBlock, *, keep: bool = True) -> None:
        """Hands a block that has arrived to its waiters, and caches it. Call `memory.make_room` afterwards."""
        if pending.done:
            return  # a duplicate request was first
        if self._withdraw(block.file, pending) and keep:
            self.memory.put(block)
        for waiter in pending.waiters:
            self.memory.lease(waiter, block)
        pending.finish(block)

    def fail(self, file: CachedFile, blocks: Iterable[PendingBlock], error: BaseException | None) -> None:
        """Ends blocks that will not arrive. With no error, their waiters ask again."""
        for pending in blocks:
            self._withdraw(file, pending)
            pending.finish(error=error)

    def _withdraw(self, file: CachedFile, pending: PendingBlock) -> bool:
        """False if the file was dropped since the block was asked for."""
        table = file.pending_like(pending)
        if listed := table.get(pending.index) is pending:
            del table[pending.index]
        return listed
