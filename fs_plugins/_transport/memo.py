"""A small table of results that can always be worked out again."""

import contextlib
from collections.abc import Hashable
from typing import Generic, TypeVar

from warmfs.core.sync.locks import Mutex, StalledError

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")


class Memo(Generic[K, V]):
    """Any thread may call it. A change is skipped if the lock is stalled. When full, the oldest entry goes."""

    def __init__(self, most_entries: int = 1024) -> None:
        self._most_entries = most_entries
        self._lock = Mutex()
        self._entries: dict[K, V] = {}

    def get(self, key: K) -> V | None:
        return self._entries.get(key)

    def put(self, key: K, value: V) -> V:
        with contextlib.suppress(StalledError):
            self._lock.run(self._insert, key, value)
        return value

    def discard(self, key: K) -> None:
        with contextlib.suppress(StalledError):
            self._lock.run(lambda: self._entries.pop(key, None))

    def _insert(self, key: K, value: V) -> None:
        self._entries[key] = value
        if len(self._entries) > self._most_entries:
            del self._entries[next(iter(self._entries))]
