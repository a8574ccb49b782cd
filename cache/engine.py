"""The engine behind every read: its parts, its settings, and what it forgets."""

from collections.abc import Callable
from typing import TypeVar

from warmfs.cache.fetch.lookups import Lookups
from warmfs.cache.fetch.scheduler import Scheduler
from warmfs.cache.fetch.services import FetchServices
from warmfs.cache.memory.table import BlockTable
from warmfs.cache.memory.tier import MemoryTier, cost_of_one_block
from warmfs.cache.pacing import BatchSlots
from warmfs.cache.prefetch.access_history import AccessHistory
from warmfs.cache.prefetch.files.readahead import FileReadahead
from warmfs.cache.stat_cache import StatKey
from warmfs.cache.task import ReadSteps
from warmfs.cache.tier import NO_TIER, NO_TIER_FILE, Tier
from warmfs.core.source import FileKey, Source

T = TypeVar("T")

_UNCACHED_BLOCK = 2**16
_LARGEST_UNCACHED_BLOCK = 2**20
_UNCACHED_BYTES = 48 * 2**20  # with the cache off: for blocks on their way, and each handle's latest


class Engine:
    """Any thread may call it, without its lock. It caches nothing until `configure` says so."""

    def __init__(self, scheduler: Scheduler, *, payload_only: bool = False) -> None:
        self.scheduler = scheduler
        self.memory = MemoryTier(payload_only=payload_only)
        self.table = BlockTable(self.memory)
        self.mutex = self.table.mutex
        self.services = FetchServices(self.table, scheduler)
        self.lookups = Lookups(self.services)
        self.history = AccessHistory()
        self.next_files = FileReadahead(self.services, self.lookups)
        self.batches = BatchSlots(self.services.now)
        self._block_size = _UNCACHED_BLOCK
        self.configure(0, 0, 0)

    @property
    def tier(self) -> Tier:
        return self.table.tier

    @property
    def shared_tier(self) -> Tier:
        return self.table.shared_tier

    @property
    def block_size(self) -> int:
        """For files that are opened now. If no tier keeps blocks, large ones would only crowd out other handles'."""
        is_kept = self.table.cache_enabled or self.tier is not NO_TIER or self.shared_tier is not NO_TIER
        return self._block_size if is_kept else min(self._block_size, _LARGEST_UNCACHED_BLOCK)

    def run(self, steps: ReadSteps[T]) -> T:
        """Carries out a read on this thread. StalledError if it must be made on another engine instead."""
        try:
            while True:
                try:
                    result = next(steps)
                except StopIteration as end:
                    value: T = end.value
                    return value
                if result is not None:
                    began = self.services.now()
                    self.scheduler.wait(result)
                    self.services.waited(result, began)
        except BaseException:
            steps.close()
            raise

    def configure(self, block_size: int, max_bytes: int, stat_max_entries: int) -> None:
        """Open files keep the block size that they have."""
        self.mutex.apply(self._configure, block_size, max_bytes, stat_max_entries)
        self.batches.resize(block_size, max_bytes)

    def use_tier(self, tier: Tier) -> None:
        """Open files go on without a lower tier."""
        old = self.tier
        self.mutex.apply(self._use_tier, tier)
        old.close()

    def use_shared_tier(self, tier: Tier) -> None:
        """Open files go on without one."""
        old = self.shared_tier
        self.mutex.apply(self._use_shared_tier, tier)
        old.close()

    def forget(self, source: Source) -> None:
        """Drops what is cached about one file, on this machine."""
        self.mutex.apply(self._forget, source.key, source.stat_key)
        self.tier.forget(source.key)
        self.forget_stat(source.stat_key)  # again, since with `immutable` the tier's record may have refilled it

    def forget_stat(self, key: StatKey) -> None:
        self.mutex.apply(self.lookups.forget, key)

    def forget_stats(self, matches: Callable[[StatKey], bool]) -> None:
        self.mutex.apply(self.lookups.forget_matching, matches)

    def forget_in_memory(self, matches: Callable[[StatKey], bool]) -> None:
        """Drops the stat results and blocks of the files whose scheme and path match."""
        self.forget_stats(matches)
        self.mutex.apply(self._drop_matching, matches)

    def close(self) -> None:
        self.next_files.close()
        self.use_tier(NO_TIER)
        self.use_shared_tier(NO_TIER)
        self.forget_in_memory(lambda _: True)
        self.configure(0, 0, 0)
        self.mutex.apply(self.services.paused.leave, None)

    def _configure(self, block_size: int, max_bytes: int, stat_max_entries: int) -> None:
        self._block_size = block_size or _UNCACHED_BLOCK
        one_block = cost_of_one_block(self._block_size)
        self.table.cache_enabled = block_size > 0 and one_block <= max_bytes
        self.services.checks.resize(stat_max_entries, max_bytes if self.table.cache_enabled else 0)
        if not self.table.cache_enabled:
            self.memory.resize(0)
            max_bytes = max(_UNCACHED_BYTES, one_block)
        self.memory.resize(max_bytes)
        self.history.budget.debt = 0

    def _use_tier(self, tier: Tier) -> None:
        self.table.tier = tier
        for file in self.table.files():
            file.tier = NO_TIER_FILE

    def _use_shared_tier(self, tier: Tier) -> None:
        self.table.shared_tier = tier
        for file in self.table.files():
            file.shared_tier = NO_TIER_FILE

    def _forget(self, key: FileKey, stat_key: StatKey) -> None:
        self.lookups.forget(stat_key)
        if file := self.table.latest(key):
            self.table.drop(file)

    def _drop_matching(self, matches: Callable[[StatKey], bool]) -> None:
        self.table.drop_matching(lambda key: matches((key.label.partition("://")[0], key.path)))
        if not self.memory.size:
            self.history.budget.debt = 0
