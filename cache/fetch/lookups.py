"""Answers which version a file has: from a fresh stat result, from a lookup under way, or by starting one."""

import functools
from collections.abc import Callable

from warmfs.cache.fetch import requests
from warmfs.cache.fetch.first_request import FirstRequest
from warmfs.cache.fetch.open_fetch import Lookup, OpenFetch
from warmfs.cache.fetch.services import FetchServices
from warmfs.cache.memory.blocks import CachedFile
from warmfs.cache.stat_cache import StatCache, StatKey
from warmfs.cache.task import CancelToken, ReadSteps
from warmfs.core.file_info import FileInfo
from warmfs.core.process import forking
from warmfs.core.source import Source

_FREE_STAT_BYTES = 16 * 2**20  # stat results past this count against the memory budget

Planner = Callable[[], FirstRequest]


class Lookups:
    """The engine's lock guards it. Call `look_up` without that lock, and the rest with it."""

    def __init__(self, services: FetchServices) -> None:
        self._services = services
        self._stats = StatCache()
        self.after_fork()
        forking.watch(self)

    def after_fork(self) -> None:
        self._under_way: dict[StatKey, list[Lookup]] = {}
        self.hits = self.misses = 0
        self.forget_matching(lambda _: True)

    def resize(self, max_entries: int, max_bytes: int) -> None:
        self._stats.resize(max_entries, _FREE_STAT_BYTES + max_bytes // 4)
        self._charge()

    def forget(self, key: StatKey) -> None:
        for lookup in self._under_way.get(key, ()):
            lookup.invalidated = True
        self._stats.delete(key)
        self._charge()

    def forget_matching(self, matches: Callable[[StatKey], bool]) -> None:
        for key in filter(matches, self._under_way):
            self.forget(key)
        self._stats.delete_matching(matches)
        self._charge()

    def look_up(
        self, source: Source, max_age: float, trusts_tier: bool, planner: Planner | None
    ) -> ReadSteps[FileInfo | CachedFile]:
        """What the store said at most `max_age` seconds before this call.

        With `planner` it is for an open, and gives the file itself if it had to ask for the first bytes.
        """
        services, token = self._services, CancelToken()
        waiter, may_share = requests.Waiter(services, source, token), max_age > 0
        try:
            while True:
                ask = functools.partial(self._start, source, token, max_age, trusts_tier, planner)
                found, mine = services.table.mutex.run(self._find, source, token, max_age, planner, may_share, ask)
                if isinstance(found, FileInfo):
                    return found
                if info := (yield from waiter.wait(found)):
                    if mine:
                        return found.file or info
                    if _serves(info, planner):
                        return info
                    may_share = False
        finally:
            token.cancelled = True

    def _find(
        self,
        source: Source,
        token: CancelToken,
        max_age: float,
        planner: Planner | None,
        may_share: bool,
        ask: Callable[[], Lookup],
    ) -> tuple[FileInfo | Lookup, bool]:
        """An answer or the lookup to wait for, and whether that is the caller's own."""
        key, credentials, now = source.stat_key, source.credentials, self._services.now()
        if may_share:
            if (info := self._stats.get(key, credentials, max_age, now)) and _serves(info, planner):
                self.hits += 1
                return info, False
            for lookup in self._under_way.get(key, ()):
                fresh = not lookup.invalidated and (lookup.asked_at is None or now <= lookup.asked_at + max_age)
                if fresh and lookup.task and lookup.source.credentials == credentials:
                    requests.join(self._services.scheduler, lookup.task, token)
                    self.hits += 1
                    return lookup, False
        self.misses += 1
        return ask(), True

    def _start(
        self, source: Source, token: CancelToken, max_age: float, trusts_tier: bool, planner: Planner | None
    ) -> Lookup:
        fetch = OpenFetch(self._services, source, token)
        lookup = fetch.lookup = Lookup(fetch, planner and planner(), trusts_tier)
        lookup.on_answer = functools.partial(self._answered, max_age)
        lookup.invalidated = True  # until it is listed, since nothing could invalidate it before that
        self._services.scheduler.submit(fetch)
        self._under_way.setdefault(source.stat_key, []).append(lookup)
        lookup.invalidated = False
        return lookup

    def _answered(self, max_age: float, lookup: Lookup) -> None:
        key = lookup.source.stat_key
        if others := [each for each in self._under_way.get(key, ()) if each is not lookup]:
            self._under_way[key] = others
        else:
            self._under_way.pop(key, None)
        if lookup.value and lookup.asked_at is not None and not lookup.invalidated:
            self._stats.put(key, lookup.source.credentials, lookup.value, lookup.asked_at, max_age)
            self._charge()

    def _charge(self) -> None:
        memory = self._services.table.memory
        memory.set_aside = max(self._stats.size - _FREE_STAT_BYTES, 0)
        memory.make_room()


def _serves(info: FileInfo, planner: Planner | None) -> bool:
    """Whether another caller's answer will do. An open with no version must have a reply of its own."""
    return not info.is_dir and (planner is None or info.version is not None)
