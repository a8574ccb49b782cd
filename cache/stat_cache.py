"""The client's stat results."""

from collections import OrderedDict
from collections.abc import Callable
from typing import NamedTuple

from warmfs.cache.invalidations import StatKey as StatKey
from warmfs.core.file_info import FileInfo, is_same_version

_ENTRY_OVERHEAD = 640  # about what an entry takes besides its path


class Stat(NamedTuple):
    info: FileInfo
    credentials: object
    asked_at: float
    max_age: float
    readable_at: float | None  # when these credentials were last known to read it; a listing does not show that
    reader: int | None = None  # a hash of the identity that they turned out to have

    def is_fresh(self, max_age: float, now: float, *, to_read: bool) -> bool:
        since = self.readable_at if to_read else self.asked_at
        return since is not None and now <= since + min(max_age, self.max_age)


class StatCache:
    """What stores said about files, never about folders or missing files. The engine's lock guards it.

    An entry serves only the credentials that fetched it, so it never stands in for permission. They are not part
    of the key, so that deleting a key removes it for all of them. The least recently used entries go first.
    """

    def __init__(self, max_entries: int = 0, max_bytes: int = 0) -> None:
        self._entries: OrderedDict[StatKey, Stat] = OrderedDict()
        self.size = 0  # in bytes, roughly
        self.resize(max_entries, max_bytes)

    def resize(self, max_entries: int, max_bytes: int) -> None:
        self._max_entries, self._max_bytes = max_entries, max_bytes
        self._trim(float("-inf"))

    def get(self, key: StatKey, credentials: object) -> Stat | None:
        """It may be out of date."""
        entry = self._entries.get(key)
        if entry is None or entry.credentials != credentials:
            return None
        self._entries.move_to_end(key)
        return entry

    def peek(self, key: StatKey) -> Stat | None:
        """Whoever asked. It changes nothing, so any thread may call it."""
        return self._entries.get(key)

    def put(self, key: StatKey, new: Stat) -> None:
        if old := self._entries.get(key):
            if old.credentials == new.credentials and is_same_version(old.info, new.info):
                times = [each.readable_at for each in (old, new) if each.readable_at is not None]
                readable_at = max(times, default=None)
                reader = new.reader if new.readable_at == readable_at else old.reader
                new = max(new, old, key=lambda each: each.asked_at)
                new = new._replace(readable_at=readable_at, reader=reader)
            elif old.asked_at > new.asked_at:
                return  # a later question was answered first
            self.delete(key)
        if new.max_age and not new.info.is_dir:
            self._entries[key] = new
            self.size += _ENTRY_OVERHEAD + len(key[1])
            self._trim(new.asked_at)

    def delete(self, key: StatKey) -> None:
        if self._entries.pop(key, None):
            self.size -= _ENTRY_OVERHEAD + len(key[1])

    def delete_matching(self, matches: Callable[[StatKey], bool]) -> None:
        self._entries = OrderedDict(item for item in self._entries.items() if not matches(item[0]))
        self.size = sum(_ENTRY_OVERHEAD + len(path) for _, path in self._entries)

    def _trim(self, now: float) -> None:
        while self._entries:
            key, oldest = next(iter(self._entries.items()))
            fits = len(self._entries) <= self._max_entries and self.size <= self._max_bytes
            if fits and now <= oldest.asked_at + oldest.max_age:
                return
            self.delete(key)
