"""The client's stat results."""

import math
import time
from collections.abc import Callable
from typing import Any, NamedTuple

from warmfs.cache.expiring import ExpiringCache
from warmfs.core.file_info import FileInfo
from warmfs.core.metrics import Recorder
from warmfs.core.sync.locks import STALL_TIMEOUT

Key = tuple[str, str]


class _Entry(NamedTuple):
    info: FileInfo
    credentials: object
    asked_at: float
    max_age: float


class StatCache(ExpiringCache[Key, _Entry]):
    """Holds what stores said about files, never about folders or missing files. Any thread may call it.

    An entry serves only the credentials that fetched it, so it never stands in for permission. They are not part
    of the key, so that deleting a key removes it for all of them.
    """

    def __init__(self, max_entries: int, recorder: Recorder, clock: Callable[[], float] = time.monotonic) -> None:
        super().__init__(math.inf, max_entries, clock=clock)
        self._recorder = recorder

    def _lifetime(self) -> Callable[[_Entry], float]:
        return lambda entry: entry.max_age

    def info(
        self, key: Key, credentials: object, max_age: float, ask: Callable[[], FileInfo], *, versioned: bool = False
    ) -> FileInfo:
        """What `ask` says, or said within `max_age`. With `versioned`, only an answer with a version is reused."""
        began, result = self._clock(), "hit"

        def compute() -> _Entry:
            nonlocal result
            result, asked_at = "miss", self._clock()
            return _Entry(ask(), credentials, asked_at, max_age)

        def usable(entry: _Entry) -> bool:
            fresh = began <= entry.asked_at + max_age and entry.credentials == credentials
            return fresh and not entry.info.is_dir and not (versioned and entry.info.version is None)

        try:
            return (self._share(key, compute, usable, STALL_TIMEOUT) if max_age else compute()).info
        finally:
            self._recorder.add(("lookups_total", "stat", result))

    def delete_matching(self, matches: Callable[[Key], bool]) -> None:
        def disown(flights: dict[Key, Any]) -> None:
            for key in filter(matches, flights.copy()):
                flights.pop(key, None)

        self._state.overrule(disown, lambda table: [table.pop(key, None) for key in list(table) if matches(key)])
