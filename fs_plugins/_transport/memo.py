"""A small table of results that can always be worked out again."""

import contextlib
from collections.abc import Hashable
from typing import Generic, TypeVar

from warmfs.core.sync.locks import Mutex, StalledError

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")

_MOST_ENTRIES = 1024


class Memo(Generic[K, V]):
    """Any thread may call it. A change is skipped if the lock is stalled. When full, the oldest entry goes."""

    def __init__(self) -> None:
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
        if len(self._entries) > _MOST_ENTRIES:
            del self._entries[next(iter(self._entries))]
