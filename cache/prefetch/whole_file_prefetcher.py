"""Fetches a whole file when its policy says so, a few requests at a time."""

import functools
import math

from warmfs.cache.fetch import requests
from warmfs.cache.fetch.link_estimator import SHORTEST_HEDGE_DELAY
from warmfs.cache.fetch.range_fetch import RangeFetch
from warmfs.cache.fetch.services import FetchServices
from warmfs.cache.memory.blocks import CachedFile
from warmfs.cache.prefetch.access_history import AccessHistory
from warmfs.cache.spans import blocks_in_run, run_unit
from warmfs.cache.task import CancelToken
from warmfs.core.source import Source


class _Part(RangeFetch):
    """One request of a download. It may be long, so it is hedged early."""

    download: "set[_Part]"  # the requests that are under way

    def is_worth_a_hedge(self) -> bool:
        if self.duplicates:
            return self.is_awaited()
        lately = self.services.now() - SHORTEST_HEDGE_DELAY
        # A reader that waits for one part will probably want this one too. But if several are late, the link is full.
        unanswered = [
            part for part in self.download if not part.awaited_bytes and (part.silent_since or math.inf) < lately
        ]
        return any(part.is_awaited() for part in (self.download if unanswered == [self] else [self]))


class WholeFilePrefetcher:
    """One handle's part in fetching its file. The engine's lock guards it, except for `close`.

    Blocks become pending only as requests start, so a read elsewhere in the file never queues behind the rest.
    """

    def __init__(self, services: FetchServices, history: AccessHistory, file: CachedFile, source: Source) -> None:
        self._services, self._history, self._file, self._source = services, history, file, source
        self._token = CancelToken()
        self._parts: set[_Part] = set()
        self._own_misses = 0
        self._mostly_mine = False
        self._next = 0
        self._unseen = 0  # blocks that this pass has yet to look at, so that it ends even while some are evicted

    def missed(self, blocks: range) -> None:
        policy = self._history.policy(self._file)
        policy.missed(len(blocks) * self._file.block_size)
        self._own_misses += 1
        self._mostly_mine = 2 * self._own_misses > policy.misses
        self._next, self._unseen = blocks.stop, self._file.block_count  # most readers move forward
        self._go_on()

    def close(self) -> None:
        """Stops, unless the download is mostly for other handles, as on a server that opens for each request."""
        self._token.cancelled = self._mostly_mine
        if self._mostly_mine:
            self._services.table.mutex.post(lambda: self._history.policy(self._file).abandoned())

    def _go_on(self) -> None:
        services, file = self._services, self._file
        policy, width = self._history.policy(file), services.width(file.key)
        missing = (file.block_count - len(file.blocks) - len(file.pending)) * file.block_size
        if self._token.cancelled or not policy.allows(file.size or 0, missing, services.table.memory.max_bytes):
            return
        if not services.scheduler.slots.has_room_for_guess(file.key.host):
            return
        count, size = policy.plan(missing, services.link(file.key).speed(width, services.now()), width)
        for _ in range(count):
            if not (run := self._next_run(blocks_in_run(size, file.block_size))):
                policy.complete()
                return
            part = _Part(services, self._source, self._token, "guess", file)
            part.download, part.on_end = self._parts, functools.partial(self._finished, part)
            requests.start(services.scheduler, part, [(index, None) for index in run])
            self._parts.add(part)
            policy.started(len(run) * file.block_size)

    def _next_run(self, length: int) -> list[int]:
        """The next missing blocks that adjoin, going round to the start of the file."""
        file, run, unit = self._file, list[int](), run_unit(self._file.block_size)
        length -= self._next % unit if length > unit else 0
        while self._unseen > 0 and len(run) < length and not (run and self._next >= file.block_count):
            index = self._next % file.block_count
            self._next, self._unseen = index + 1, self._unseen - 1
            if index not in file.blocks and index not in file.pending:
                run.append(index)
            elif run:
                break
        return run

    def _finished(self, part: _Part, unfetched_blocks: int) -> None:
        self._parts.discard(part)
        self._history.policy(self._file).finished(unfetched_blocks * self._file.block_size)
        if not unfetched_blocks:
            self._go_on()
