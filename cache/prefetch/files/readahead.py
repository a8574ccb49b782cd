"""Acts on what the policies advise: opens the next files, and fetches what will be read of them."""

import contextlib
import functools
from collections.abc import Iterable
from typing import NamedTuple

from warmfs.cache.fetch import first_request
from warmfs.cache.fetch.first_request import FirstRequest
from warmfs.cache.fetch.lookups import Lookups, Planner
from warmfs.cache.fetch.open_fetch import Lookup
from warmfs.cache.fetch.services import FetchServices
from warmfs.cache.memory.blocks import CachedFile
from warmfs.cache.prefetch.files.footprints import Footprint, Footprints
from warmfs.cache.prefetch.files.names import ListedOrder, numbered_places
from warmfs.cache.prefetch.files.rest_of_file import RestOfFile, spans_of
from warmfs.cache.prefetch.files.sequences import FileSequences, Guess, Timing
from warmfs.cache.read_options import ReadOptions
from warmfs.cache.spans import blocks_of, longest_run
from warmfs.core.abilities import Ability
from warmfs.core.arithmetic import round_up
from warmfs.core.file_info import LARGEST_FILE, FileInfo
from warmfs.core.process import forking
from warmfs.core.source import Source
from warmfs.core.sync.locks import Mutex, StalledError

_SHARE_OF_MEMORY = 4  # the files ahead are expected to take at most a quarter


class _Wanted(NamedTuple):
    """What to fetch of each guessed file."""

    options: ReadOptions
    footprint: Footprint
    limit: int
    first: FirstRequest


class FileReadahead:
    """Any thread may call it, without the engine's lock. A guess never raises: the file's reader asks again."""

    def __init__(self, services: FetchServices, lookups: Lookups) -> None:
        self._services, self._lookups = services, lookups
        self.footprints = Footprints()
        self._mutex = Mutex()  # for the order and the sequences
        self._order = ListedOrder()
        self.after_fork()
        forking.watch(self)

    def after_fork(self) -> None:
        self._sequences = FileSequences()

    def listed(self, scheme: str, paths: Iterable[str], *, continues: bool = False) -> None:
        """Takes files in the order in which a listing is handed to the program."""
        self._sequences.expect_order()
        with contextlib.suppress(StalledError):
            self._mutex.run(lambda: self._order.add(scheme, paths, continues=continues))

    def opened(
        self,
        source: Source,
        options: ReadOptions,
        block_size: int,
        planner: Planner,
        found: FileInfo | Lookup,
        mine: bool,
    ) -> None:
        """Takes an open once its own lookup has begun, or has turned out to be needless."""
        if not self._sequences.is_worth_a_look(source.stat_key):
            return
        table = self._services.table
        file = table.latest(source.key)
        if isinstance(found, Lookup):
            timing = Timing.STALE if mine else Timing.LATE
        elif file and (file.blocks or file.fragments) and source.stat_key not in self._sequences.ahead:
            return
        else:
            timing = Timing.LATE if file and (file.pending or file.pending_fragments) else Timing.IN_TIME
        footprint, room = self.footprints.expected(source.key.path), table.memory.max_bytes // _SHARE_OF_MEMORY
        size = min(footprint.size if footprint else block_size, room // 2)
        with contextlib.suppress(StalledError):
            if guesses := self._mutex.run(self._advise, source, timing, size, room):
                limit = min(round_up(2 * size, block_size), max(room // 2, block_size))
                first = self._first_request(footprint, limit, block_size) if footprint else planner()
                wanted = _Wanted(options, footprint or Footprint(0), limit, first._replace(expected_size=max(size, 1)))
                for guess in guesses:
                    if (sibling := source.sibling(guess.key[1])) and sibling.key.host == source.key.host:
                        table.mutex.run(self._start, guess, sibling, wanted)
                    else:
                        self._mutex.post(self._sequences.failed, guess)

    def close(self) -> None:
        self._mutex.post(self._sequences.give_up_all)

    def _advise(self, source: Source, timing: Timing, size: int, room: int) -> list[Guess]:
        scheme, path = key = source.stat_key
        if listed := self._order.place(scheme, path):
            places = [listed]
        else:
            places = numbered_places(scheme, path) if Ability.GUESSED_NAMES in source.abilities else []
        return self._sequences.opened(key, places, timing, size, room)

    def _first_request(self, footprint: Footprint, limit: int, block_size: int) -> FirstRequest:
        if footprint.tail:  # the next file's footer may be a little longer
            tail = max(footprint.tail * 5 // 4, first_request.FOOTER)
            return FirstRequest(block_size, 0, block_size, tail=min(tail, limit))
        start, end = next(iter(spans_of(footprint, LARGEST_FILE, limit)), (0, 1))
        size = min(end - start, limit, longest_run(block_size) * block_size)
        return first_request.for_span(start, size, block_size, self._services.table.smallest_fragment)

    # The rest runs under the engine's lock.

    def _start(self, guess: Guess, source: Source, wanted: _Wanted) -> None:
        table, found = self._services.table, None
        if self._services.scheduler.slots.has_room_for_guess(source.key.host):
            found = self._lookups.guess(source, wanted.options, lambda: wanted.first, guess.token)
        if isinstance(found, Lookup):
            found.on_done(functools.partial(table.mutex.post, self._answered, guess, wanted, found))
        elif not (found and self._fetch_rest(guess, source, wanted, found, None)):
            self._mutex.post(self._sequences.unneeded, guess)

    def _answered(self, guess: Guess, wanted: _Wanted, lookup: Lookup) -> None:
        info = lookup.value
        if info is None or info.is_dir or info.version is None:
            self._mutex.post(self._sequences.failed, guess)
        elif not lookup.invalidated and not guess.token.cancelled:
            self._fetch_rest(guess, lookup.source, wanted, info, lookup.file)

    def _fetch_rest(
        self, guess: Guess, source: Source, wanted: _Wanted, info: FileInfo, file: CachedFile | None
    ) -> bool:
        """False if there is nothing to fetch."""
        services, footprint = self._services, wanted.footprint
        if not info.size or info.version is None or not services.table.cache_enabled:
            return False
        file = file or services.table.file(source.key, info, wanted.first.block_size)
        is_missing = any(
            not (file.cached(index, span) or file.on_its_way(index, span))
            for span in spans_of(footprint, info.size, wanted.limit)
            for index in blocks_of(*span, file.block_size)
        )
        if file.sequential or len(file.blocks) == file.block_count or not (is_missing or footprint.columns):
            return False
        services.scheduler.submit(RestOfFile(services, source, file, footprint, wanted.limit, guess.token))
        return True
