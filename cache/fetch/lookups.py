"""Answers which version a file has: from a fresh stat result, from a lookup under way, or by starting one."""

from collections.abc import Callable

from warmfs.cache.fetch import requests
from warmfs.cache.fetch.checks import credentials_of
from warmfs.cache.fetch.first_request import FirstRequest
from warmfs.cache.fetch.open_fetch import Lookup, OpenFetch
from warmfs.cache.fetch.services import FetchServices
from warmfs.cache.memory.blocks import CachedFile
from warmfs.cache.read_options import ReadOptions
from warmfs.cache.stat_cache import StatKey
from warmfs.cache.task import CancelToken, ReadSteps
from warmfs.cache.tier import Check
from warmfs.core.file_info import FileInfo
from warmfs.core.process import forking
from warmfs.core.source import Reason, Source

Planner = Callable[[], FirstRequest]
Observer = Callable[[FileInfo | Lookup, bool], object]  # is told what a caller found, and whether it had to start it


class Lookups:
    """The engine's lock guards it. Call `look_up` without that lock, and the rest with it."""

    def __init__(self, services: FetchServices) -> None:
        self._services = services
        self._checks = services.checks
        self.after_fork()
        forking.watch(self)

    def after_fork(self) -> None:
        self._under_way: dict[StatKey, list[Lookup]] = {}
        self.hits = self.misses = 0

    def forget(self, key: StatKey) -> None:
        self._invalidate(key)
        self._checks.forget(key)

    def forget_matching(self, matches: Callable[[StatKey], bool]) -> None:
        for key in filter(matches, self._under_way):
            self._invalidate(key)
        self._checks.forget_matching(matches)

    def look_up(
        self, source: Source, options: ReadOptions, planner: Planner | None, observe: Observer | None = None
    ) -> ReadSteps[FileInfo | CachedFile]:
        """What the store said at most `options.max_age` seconds before this call.

        With `planner` it is for an open, and gives the file itself if it had to ask for the first bytes.
        """
        services, token, credentials = self._services, CancelToken(), credentials_of(source)
        waiter, may_share = requests.Waiter(services, source, token), options.max_age > 0
        oldest = services.now() - options.max_age
        try:
            while True:
                found, mine = services.table.mutex.run(
                    self._find, source, credentials, token, options, planner, may_share
                )
                if observe:
                    observe(found, mine)
                    observe = None
                if isinstance(found, FileInfo):
                    return found
                if info := (yield from waiter.wait(found)):
                    if mine:
                        return found.file or info
                    if _serves(info, planner) and (found.asked_at or 0) >= oldest:
                        return info
                    may_share = False
        finally:
            token.cancelled = True

    def guess(
        self, source: Source, options: ReadOptions, planner: Planner, token: CancelToken
    ) -> FileInfo | Lookup | None:
        """Opens a file for nobody yet. None if someone is looking it up already."""
        if info := self._checks.fresh(source.stat_key, credentials_of(source), options.max_age, to_read=True):
            return info
        return None if source.stat_key in self._under_way else self._start(source, token, options, planner, "guess")

    def _find(
        self,
        source: Source,
        credentials: object,
        token: CancelToken,
        options: ReadOptions,
        planner: Planner | None,
        may_share: bool,
    ) -> tuple[FileInfo | Lookup, bool]:
        """An answer or the lookup to wait for, and whether that is the caller's own."""
        key, max_age = source.stat_key, options.max_age
        if may_share:
            info = self._checks.fresh(key, credentials, max_age, to_read=planner is not None)
            if info and _serves(info, planner):
                self.hits += 1
                return info, False
            for lookup in self._under_way.get(key, ()):
                fresh = lookup.asked_at is None or self._services.now() <= lookup.asked_at + max_age
                if fresh and not lookup.invalidated and lookup.task and credentials_of(lookup.source) == credentials:
                    requests.join(self._services.scheduler, lookup.task, token)
                    self.hits += 1
                    return lookup, False
        self.misses += 1
        return self._start(source, token, options, planner, "demand"), True

    def _start(
        self, source: Source, token: CancelToken, options: ReadOptions, planner: Planner | None, reason: Reason
    ) -> Lookup:
        fetch = OpenFetch(self._services, source, token, reason)
        lookup = fetch.lookup = Lookup(fetch, planner and planner(), options)
        if reason == "guess" and lookup.plan:
            fetch.width = self._services.width(source.key, lookup.plan.expected_size)
        lookup.on_answer = self._answered
        lookup.invalidated = True  # until it is listed, since nothing could invalidate it before that
        self._services.scheduler.submit(fetch)
        self._under_way.setdefault(source.stat_key, []).append(lookup)
        lookup.invalidated = False
        return lookup

    def _answered(self, lookup: Lookup) -> None:
        source, key = lookup.source, lookup.source.stat_key
        if others := [each for each in self._under_way.get(key, ()) if each is not lookup]:
            self._under_way[key] = others
        else:
            self._under_way.pop(key, None)
        if lookup.error:
            self._checks.failed(source, lookup.error)
        elif lookup.value and lookup.asked_at is not None and not lookup.invalidated:
            check = Check(lookup.value, lookup.asked_at)
            self._checks.answered(source, lookup.options, check, lookup.identity)
            if lookup.is_check:
                self._checks.checked(source, check, lookup.identity if lookup.is_for_tier else None)

    def _invalidate(self, key: StatKey) -> None:
        for lookup in self._under_way.get(key, ()):
            lookup.invalidated = True


def _serves(info: FileInfo, planner: Planner | None) -> bool:
    """Whether another caller's answer will do. An open with no version must have a reply of its own."""
    return not info.is_dir and (planner is None or info.version is not None)
