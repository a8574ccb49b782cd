"""What is known of when each file was last checked, and so whether a lookup needs a request."""

import functools
import math
from collections import OrderedDict
from collections.abc import Callable
from typing import Any

from warmfs.cache.fetch.folder_checks import FolderChecks, FolderListing
from warmfs.cache.fetch.scheduler import Scheduler
from warmfs.cache.invalidations import Invalidations
from warmfs.cache.memory.table import BlockTable
from warmfs.cache.read_options import ReadOptions
from warmfs.cache.stat_cache import Stat, StatCache, StatKey
from warmfs.cache.tier import Check
from warmfs.core.abilities import Ability
from warmfs.core.errors import NotFoundError, PermissionDeniedError
from warmfs.core.file_info import FileInfo, is_same_version
from warmfs.core.process import forking
from warmfs.core.source import Source
from warmfs.core.sync.completion import Completion

_FREE_STAT_BYTES = 16 * 2**20  # stat results past this count against the memory budget
_MOST_FOLDERS = 4096


def credentials_of(source: Source) -> object:
    """A forked child looks for credentials anew, and the same options may lead it to others."""
    return source.credentials, forking.generation


def _reader_of(source: Source, identity: str) -> int:
    return hash((source.key.store, identity))


class Checks:
    """The engine's lock guards it. A forked child relies on its parent's checks if it has the same identity.

    A listing shows a file's version, but not the right to read it. So it lets an open through only if the same
    credentials read or checked that file within `permission_max_age`, and any file of its folder within `max_age`.
    Nothing counts that was asked before the file was last invalidated.
    """

    def __init__(self, table: BlockTable, scheduler: Scheduler) -> None:
        self._table, self._scheduler, self._now = table, scheduler, scheduler.executor.now
        self._stats = StatCache()
        self.invalidations = Invalidations()
        self.after_fork()
        forking.watch(self)

    def after_fork(self) -> None:
        self._folders: OrderedDict[StatKey, FolderChecks] = OrderedDict()

    def resize(self, max_entries: int, max_bytes: int) -> None:
        self._stats.resize(max_entries, _FREE_STAT_BYTES + max_bytes // 4)
        self._charge()

    def forget(self, key: StatKey) -> None:
        self.invalidations.add(key, self._now())
        self._stats.delete(key)
        self._charge()

    def forget_matching(self, matches: Callable[[StatKey], bool]) -> None:
        self.invalidations.add_matching(matches, self._now())
        self._stats.delete_matching(matches)
        self._charge()

    def fresh(self, key: StatKey, credentials: object, max_age: float, *, to_read: bool) -> FileInfo | None:
        stat = self._stats.get(key, credentials)
        return stat.info if stat and stat.is_fresh(max_age, self._now(), to_read=to_read) else None

    def answered(self, source: Source, options: ReadOptions, check: Check, identity: str | None) -> None:
        """Takes a lookup's result, wherever it came from."""
        reader = None if identity is None else _reader_of(source, identity)
        stat = Stat(check.info, credentials_of(source), check.asked_at, options.max_age, check.asked_at, reader)
        self._stats.put(source.stat_key, stat)
        self._charge()

    def may_inherit(self, key: StatKey) -> bool:
        """It needs no lock."""
        return bool(forking.generation and (stat := self._stats.peek(key)) and stat.reader)

    def inherited(self, source: Source, options: ReadOptions, identity: str) -> Check | None:
        stat = self._stats.peek(source.stat_key)
        if stat and stat.reader == _reader_of(source, identity) and stat.readable_at is not None:
            is_fresh = stat.is_fresh(options.max_age, self._now(), to_read=True)
            return Check(stat.info, stat.readable_at) if is_fresh else None
        return None

    def checked(self, source: Source, check: Check, identity: str | None) -> None:
        """Takes a result that the store itself gave. With `identity`, the lower tier shares it."""
        if check.info.is_dir or check.info.version is None:
            return
        if Ability.STAT_BY_LISTING in source.abilities:
            folder = self._folder(source)
            folder.checked_at = max(folder.checked_at, check.asked_at)
            if (file := self._table.latest(source.key)) and is_same_version(file.info, check.info):
                file.checked = folder.credentials, check.asked_at
        if identity is not None:
            # The clocks are read in the order that makes the check seem older, here and in `confirm`.
            unix_time = self._scheduler.executor.wall_time() - (self._now() - check.asked_at)
            self._table.tier.share_check(source.key, identity, Check(check.info, unix_time))

    def failed(self, source: Source, error: BaseException) -> None:
        if isinstance(error, NotFoundError):
            if self._stats.peek(source.stat_key) or self._table.latest(source.key):
                self.forget(source.stat_key)
        elif isinstance(error, PermissionDeniedError):
            self.invalidations.add(source.stat_key, self._now())
            self._folder(source).checked_at = -math.inf

    def listing_sink(self, folder: Source, max_age: float) -> Callable[[str, FileInfo, float], None]:
        """A function that takes a listed path, its info, and when the listing began. Neither needs the lock."""
        scheme, credentials, post = folder.stat_key[0], credentials_of(folder), self._table.mutex.post

        def take(path: str, info: FileInfo, began: float) -> None:
            if info.version is not None and not info.is_dir and self._now() <= began + max_age:
                post(self._listed, (scheme, path), Stat(info, credentials, began, max_age, None))

        return take

    def confirm(
        self, source: Source, options: ReadOptions, shared: Check | None, opening: Completion[Any] | None
    ) -> Check | Completion[Any] | None:
        """An earlier check that will do, or another lookup after which one may. None if the store must be asked.

        `shared` is the lower tier's, in Unix time. `opening` is the caller's lookup, if that is for an open.
        """
        now, credentials, max_age = self._now(), credentials_of(source), options.max_age
        age = self._scheduler.executor.wall_time() - shared.asked_at if shared else -1
        known = [Check(shared.info, now - age)] if shared and age >= 0 else []  # one from the future is stale
        if opening and (file := self._table.latest(source.key)) and file.checked and file.checked[0] == credentials:
            known.append(Check(file.info, file.checked[1]))
        if not known or not max_age:
            return None
        last, stat = max(known, key=lambda each: each.asked_at), self._stats.get(source.stat_key, credentials)
        has_changed = stat and stat.asked_at >= last.asked_at and not is_same_version(stat.info, last.info)
        if has_changed or self.invalidations.since(source.stat_key, last.asked_at):
            return None
        if now <= last.asked_at + max_age:
            return last
        permitted_until = last.asked_at + options.permission_max_age
        if not opening or now > permitted_until or Ability.STAT_BY_LISTING not in source.abilities:
            return None
        folder = self._folder(source)
        folder.needs_check(now, max_age)
        if not (stat and stat.is_fresh(max_age, now, to_read=False)):
            self._list_if_cheaper(source, folder, max_age)
        elif now <= folder.checked_at + max_age:
            return Check(stat.info, min(stat.asked_at, folder.checked_at, permitted_until - max_age))
        elif folder.checking and not folder.checking.done and folder.checking is not opening:
            return folder.checking
        else:
            folder.checking = opening
            opening.on_done(functools.partial(setattr, folder, "checking", None))
        return None

    def _list_if_cheaper(self, source: Source, folder: FolderChecks, max_age: float) -> None:
        if pages := folder.pages_to_list(self._now(), max_age):
            on_entry, post = self.listing_sink(source, max_age), self._table.mutex.post

            def on_end(began: float, pages: int | None) -> None:
                post(folder.listed, began, pages)

            self._scheduler.submit(FolderListing(source, self._now, pages, max_age / 2, on_entry, on_end))

    def _listed(self, key: StatKey, stat: Stat) -> None:
        if not self.invalidations.since(key, stat.asked_at):
            self._stats.put(key, stat)
            if self._stats.size > _FREE_STAT_BYTES or self._table.memory.set_aside:
                self._charge()

    def _folder(self, source: Source) -> FolderChecks:
        scheme, path = source.stat_key
        key, credentials = (scheme, path.rpartition("/")[0]), credentials_of(source)
        if (folder := self._folders.get(key)) is None or folder.credentials != credentials:
            folder = self._folders[key] = FolderChecks(credentials)
            if len(self._folders) > _MOST_FOLDERS:
                self._folders.popitem(last=False)
        self._folders.move_to_end(key)
        return folder

    def _charge(self) -> None:
        memory = self._table.memory
        memory.set_aside = max(self._stats.size - _FREE_STAT_BYTES, 0)
        memory.make_room()
