"""Frees room in a cache folder, in rounds whose cost does not grow with the folder."""

import contextlib
import itertools
import os
import time
from collections import deque

from warmfs.cache.disk import scan
from warmfs.cache.disk.ledger import EVICTION_BYTE, LEDGER_TIMEOUT, Balance, Ledger
from warmfs.cache.disk.probation import LoopDetector

_EVICT_TO = 0.9
SAMPLE = 4096  # items that one round looks at
_ITEMS_PER_TURN = 512  # at the ledger, for which other writers wait


class Evictor:
    """Methods may raise OSError. One process evicts at a time.

    A round recounts the next few shards, and removes the least recently used tenth of what they hold. Shards go by a
    hash, so they are a fair sample. In a small folder they are all of it, and the order is exact.
    """

    def __init__(self, ledger: Ledger, old_ledger: Ledger, max_bytes: int) -> None:
        self._ledger, self._old, self._max_bytes = ledger, old_ledger, max_bytes
        self.loops = LoopDetector(max_bytes)
        self.round_size = 0  # what the last round freed, if the folder is too large for one
        self._next_shard = os.urandom(1)[0]

    def old_total(self) -> int:
        """What the older format's part occupies. A broken one must not stop the current one, and counts as none."""
        with contextlib.suppress(OSError):
            if self._old.folder.readable():
                if (balance := self._old.balance()) is None:
                    with self._old.turn(LEDGER_TIMEOUT) as file:
                        balance = self._old.recount(file) if file else None
                return scan.EMPTY_COST + balance.total if balance else self._max_bytes
        return 0

    def evict(self, wanted: int, timeout: float) -> bool:
        """One round, unless `wanted` more bytes fit by its turn. False if trying again would not help."""
        with self._ledger.turn(timeout, EVICTION_BYTE) as turn:
            if not turn:
                return False
            if self._total() + wanted <= self._max_bytes:
                return True
            items: dict[scan.Item, Ledger] = {}
            is_all = all([self._sample_old(items), self._sample(items)])
            total, sampled = self._total(), sum(item.cost for item in items)
            excess = total - min(int(self._max_bytes * _EVICT_TO), self._max_bytes - wanted)
            if not is_all:
                excess = max(excess * sampled // total, min(total + wanted - self._max_bytes, sampled // 4))
            freed = self._remove(items, excess)
            self.round_size = 0 if is_all else freed
            return freed > 0 or total + wanted <= self._max_bytes

    def _total(self) -> int:
        balance = self._ledger.balance()  # read without its lock, so it may be caught in a write
        if balance is None:
            with self._ledger.turn(LEDGER_TIMEOUT) as file:
                balance = self._ledger.balance(file)
        return scan.EMPTY_COST + (balance.total if balance else 0) + self.old_total()

    def _sample(self, items: dict[scan.Item, Ledger]) -> bool:
        """Adds whole shards, and corrects their charges. True if it got to all of them."""
        ledger, count, goal = self._ledger, self._ledger.folder.format.shards, len(items) + SAMPLE
        shards = deque((self._next_shard + step) % count for step in range(count))
        while True:
            with ledger.turn(LEDGER_TIMEOUT) as file:
                if not file or (balance := ledger.balance(file)) is None:
                    return False
                stop = min(len(items) + _ITEMS_PER_TURN, goal)
                while shards and len(items) < stop:
                    found = list(scan.scan_shard(ledger.folder, shard := shards.popleft()))
                    balance.charges[shard], self._next_shard = sum(item.cost for item in found), shard + 1
                    items.update(dict.fromkeys(found, ledger))
                ledger.write(file, Balance(balance.charges, time.time_ns()))
            if not shards or len(items) >= goal:
                return not shards
            time.sleep(0.002)  # writers poll for the ledger

    def _sample_old(self, items: dict[scan.Item, Ledger]) -> bool:
        if not self.old_total():
            return True
        with self._old.turn(LEDGER_TIMEOUT) as file:
            found = list(itertools.islice(scan.scan_shard(self._old.folder, 0), SAMPLE))
            if file and len(found) < SAMPLE:
                self._old.write(file, self._old.count(found))
        items.update(dict.fromkeys(found, self._old))
        return len(found) < SAMPLE

    def _remove(self, items: dict[scan.Item, Ledger], excess: int) -> int:
        before = {ledger: ledger.balance() for ledger in set(items.values())}
        kept, removed, freed = deque(sorted(items)), list[scan.Item](), 0
        # A file's info and folder follow its last entry, rather than stay behind alone.
        while kept and (freed < excess or (removed and kept[0].kind > scan.ENTRY and kept[0].used == removed[-1].used)):
            if scan.remove(item := kept.popleft()):
                self._ledger.folder.recorder.add(("evicted_bytes_total", "disk"), item.contents[1])
                removed.append(item)
                freed += item.cost
        for ledger, balance in before.items():
            if balance:
                ledger.refund([item for item in removed if items[item] is ledger], balance, LEDGER_TIMEOUT)
        with self._ledger.turn(LEDGER_TIMEOUT) as file:
            if file and removed:
                self.loops.evicted(file, removed, kept)
        return freed
